"""The route by which the dashboard scores a run."""

from __future__ import annotations

from contextlib import closing

import msgspec
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from lumen_otel.core.config import Settings
from lumen_otel.sources.directory.source import TraceDirectory
from lumen_otel.sources.protocol import RunNotFoundError, RunSource
from lumen_otel.storage.recovery import may_write
from lumen_otel.storage.scores import ScoreWriter
from lumen_otel.web.documents.figures import Json
from lumen_otel.web.documents.run import scores_json


class _Given(msgspec.Struct):
    name: str
    value: float | bool
    comment: str | None = None


def can_score(source: RunSource) -> bool:
    """A directory that is not there yet may be made by the first run, after the page has asked."""
    return isinstance(source, TraceDirectory) and (may_write(source.layout) or not source.layout.root.exists())


def scoring_route(source: RunSource, settings: Settings) -> Route:
    """`Protection` has checked the token and the origin. No form can send JSON, which is a third check."""

    def add(name: str, body: bytes) -> Json:
        given, run = msgspec.json.decode(body, type=_Given), source.find(name)
        with closing(ScoreWriter(settings)) as writer:
            writer.add(run, given.name, given.value, given.comment)
        return {"scores": scores_json(source.find(run.trace_id))}

    async def endpoint(request: Request) -> Response:
        if not can_score(source):
            raise HTTPException(405, "These runs cannot be written to, so they cannot be scored here.")
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise HTTPException(415, "The content type must be application/json.")
        try:
            return JSONResponse(await run_in_threadpool(add, request.path_params["run"], await request.body()))
        except RunNotFoundError as error:
            raise HTTPException(404, str(error)) from None
        except (ValueError, RecursionError) as error:
            raise HTTPException(400, f"The score was not stored: {error}") from None
        except OSError as error:
            raise HTTPException(503, f"The score was not stored: {error.strerror or error}") from None

    return Route("/api/runs/{run}/scores", endpoint, methods=["POST"])
