"""The routes that the front end reads."""

from __future__ import annotations

import ctypes
import json
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Literal

import msgspec
from starlette.background import BackgroundTask
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from lumen_otel.analysis.cost.tracker import CostQuestion
from lumen_otel.analysis.run.resume_chain import recovery_chain
from lumen_otel.analysis.suggested_commands import SuggestedCommands
from lumen_otel.core.config import Settings
from lumen_otel.core.model.events import EventFilter, Severity
from lumen_otel.core.model.run import Run
from lumen_otel.sources.directory.source import TraceDirectory
from lumen_otel.sources.protocol import RunNotFoundError, RunSource, SourceError
from lumen_otel.storage.trials import TrialFiles
from lumen_otel.web.documents.comparison import comparison_document
from lumen_otel.web.documents.figures import Json
from lumen_otel.web.documents.lifecycle import lifecycle_document
from lumen_otel.web.documents.listing import listing_document
from lumen_otel.web.documents.overview import budgets_document, findings_document, overview_document
from lumen_otel.web.documents.provenance import provenance
from lumen_otel.web.documents.run import run_document
from lumen_otel.web.documents.story import story_document
from lumen_otel.web.documents.trials import trial_document, trials_document
from lumen_otel.web.extension import Extension, sidecars_of
from lumen_otel.web.feed import Feed


def release_free_memory() -> None:
    """glibc keeps freed memory for the life of the process unless asked. Other C libraries have no such call."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


Params = Mapping[str, str]

_HEAVY_SECONDS = 0.1  # of CPU


class _Period(msgspec.Struct):
    last: Literal["24h", "7d", "30d", "all"] = "7d"
    by: Literal["model", "agent"] = "model"
    timezone: str | None = None

    def question(self) -> CostQuestion:
        return CostQuestion.parse(self.last, timezone=self.timezone)


class _Following(msgspec.Struct):
    after: int = 0
    severity: Severity = "trace"
    types: str = ""


class Api:
    def __init__(
        self,
        source: RunSource,
        settings: Settings,
        extensions: Sequence[Extension],
        where: SuggestedCommands,
        reopen: Callable[[], RunSource] | None,
    ) -> None:
        self._source = source
        self._reopen = reopen
        self._pages_loaded = 0
        self._opened_for_page = 1
        self._settings = settings
        self._extensions = extensions
        self._where = where
        self._feed = Feed(source.layout) if isinstance(source, TraceDirectory) else None
        # Only a directory may be read by several threads at once.
        self._turn = nullcontext() if isinstance(source, TraceDirectory) else threading.Lock()

    def note_page_load(self) -> None:
        self._pages_loaded += 1

    def routes(self) -> list[Route]:
        answers: dict[str, Callable[[Params], Json]] = {
            "/overview": self._overview,
            "/findings": self._findings,
            "/budgets": lambda params: budgets_document(self._settings),
            "/runs": lambda params: self._with_problems(listing_document(self._source, params)),
            "/runs/{run}": self._run,
            "/runs/{run}/story": self._story,
            "/runs/{run}/lifecycle": self._lifecycle,
            "/compare": self._compare,
            "/trials": lambda params: self._of_trials(trials_document),
            "/trials/{trial}": lambda params: self._of_trials(partial(trial_document, trial_id=params["trial"])),
            "/events": self._events,
        }
        return [Route(f"/api{path}", self._endpoint(answer)) for path, answer in answers.items()]

    def _endpoint(self, answer: Callable[[Params], Json]) -> Callable[[Request], Response]:
        def endpoint(request: Request) -> Response:
            began = time.thread_time()
            try:
                with self._turn:
                    self._renew_source()
                    document = answer({**request.query_params, **request.path_params})
            except SourceError as error:
                raise HTTPException(503, str(error)) from None
            except (ValueError, msgspec.ValidationError) as error:
                raise HTTPException(404 if isinstance(error, RunNotFoundError) else 400, str(error)) from None
            except OSError as error:
                raise HTTPException(503, f"The runs cannot be read: {error.strerror or error}") from None
            tidying = BackgroundTask(release_free_memory) if time.thread_time() - began > _HEAVY_SECONDS else None
            text = json.dumps(document, separators=(",", ":"))
            return Response(text, media_type="application/json", background=tidying)

        return endpoint

    def _renew_source(self) -> None:
        """Files and Jaeger are read once, so a reload of the page reads them again."""
        if self._reopen and self._opened_for_page < (page := self._pages_loaded):
            self._source, self._opened_for_page = self._reopen(), page

    def _overview(self, params: Params) -> Json:
        asked = msgspec.convert(params, _Period)
        return self._with_problems(overview_document(self._source, asked.question(), asked.by))

    def _findings(self, params: Params) -> Json:
        period = msgspec.convert(params, _Period).question().scope.period
        return findings_document(self._source, period, self._settings, self._where)

    def _run(self, params: Params) -> Json:
        run = self._find(params)
        links = [link for one in self._extensions if one.run_links for link in one.run_links(run)]
        document = run_document(run, recovery_chain(self._source, run))
        return self._with_problems({**document, "links": msgspec.to_builtins(links)})

    def _story(self, params: Params) -> Json:
        return story_document(self._source, self._find(params), self._settings, self._where)

    def _lifecycle(self, params: Params) -> Json:
        chain = recovery_chain(self._source, self._find(params))
        sidecars = sidecars_of(self._extensions, chain)
        return lifecycle_document(self._source, chain, sidecars, provenance(self._source, chain, sidecars))

    def _compare(self, params: Params) -> Json:
        return comparison_document(self._source, self._find(params, "a"), self._find(params, "b"), self._settings)

    def _of_trials(self, document_of: Callable[[TrialFiles], Json]) -> Json:
        if not isinstance(self._source, TraceDirectory):
            raise ValueError("Only a trace directory has trials.")
        problems: list[str] = []
        document = document_of(TrialFiles(self._source.layout, problems.append))
        return {**document, "problems": problems}

    def _events(self, params: Params) -> Json:
        if self._feed is None:
            raise ValueError("Only a trace directory can be followed live.")
        asked = msgspec.convert(params, _Following, strict=False)
        return self._feed.after(asked.after, EventFilter(asked.severity, asked.types.replace(",", " ").split()))

    def _find(self, params: Params, name: str = "run") -> Run:
        return self._source.find(params.get(name, ""))

    def _with_problems(self, document: Json) -> Json:
        return {**document, "problems": list(self._source.problems)}
