"""`TraceQuery`: find recorded runs by chaining conditions."""

from __future__ import annotations

import copy
import math
import os
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, get_args

from lumen_otel.analysis.periods import clamped, instant, period_of
from lumen_otel.analysis.query.result import FoundRun, TraceQueryResult
from lumen_otel.analysis.query.selection import UNSUCCESSFUL, Selection
from lumen_otel.analysis.reader import Reader
from lumen_otel.core.config import Settings
from lumen_otel.core.model.run import Run, RunStatus
from lumen_otel.core.model.scores import ScoreCondition
from lumen_otel.sources.queries import Period, SortKey


class TraceQuery(Reader):
    """Each condition gives a new query, so one can be the base of several. A bad value is a ValueError at once."""

    def __init__(
        self,
        trace_dir: str | os.PathLike[str] | None = None,
        *,
        source: str | os.PathLike[str] | None = None,
        use_index: bool = True,
        config: Settings | None = None,
    ) -> None:
        """`use_index` changes nothing: the index is always used."""
        super().__init__(trace_dir, source=source, config=config)
        self._selection = Selection()

    def agent(self, name: str) -> TraceQuery:
        return self._where(agent=name)

    def agent_contains(self, text: str) -> TraceQuery:
        return self._where(agent_contains=text)

    def user(self, user_id: object) -> TraceQuery:
        return self._where(user=str(user_id))

    def session(self, session_id: object) -> TraceQuery:
        return self._where(session=str(session_id))

    def tag(self, name: str, value: object = None) -> TraceQuery:
        """Without a value, any will do."""
        return self._where(tags=(*self._selection.where.tags, (name, None if value is None else str(value))))

    def project(self, name: str) -> TraceQuery:
        return self.tag("project", name)

    def environment(self, name: str) -> TraceQuery:
        return self.tag("environment", name)

    def status(self, status: str, *others: str) -> TraceQuery:
        return self._where(statuses=tuple(_one_of(each, RunStatus, "a status") for each in (status, *others)))

    def succeeded(self) -> TraceQuery:
        return self.status("completed")

    def failed(self) -> TraceQuery:
        """Ended without completing: by an error, a crash or a limit."""
        return self.status(*UNSUCCESSFUL)

    def since(self, when: str) -> TraceQuery:
        """Started within a duration such as `7d`, or from a local date or time on."""
        is_all = str(when).strip().lower() == "all"
        return self._started(Period(0 if is_all else instant(str(when), None, time.time_ns())))

    def until(self, when: str) -> TraceQuery:
        return self._started(period_of(None, None, str(when), None, time.time_ns()))

    def between(self, start_ms: float, end_ms: float) -> TraceQuery:
        """By `started_at_ms`, both ends included."""
        if _amount(start_ms, "start_ms") > _amount(end_ms, "end_ms"):
            raise ValueError(f"start_ms {start_ms} is after end_ms {end_ms}")
        return self._started(Period(clamped(int(start_ms) * 10**6), clamped((int(end_ms) + 1) * 10**6)))

    def min_cost(self, usd: float) -> TraceQuery:
        return self._where(min_cost=_amount(usd, "min_cost"))

    def max_cost(self, usd: float) -> TraceQuery:
        """A run with an unpriced call does not match: it may have cost more."""
        return self._where(max_cost=_amount(usd, "max_cost"))

    def min_steps(self, count: int) -> TraceQuery:
        return self._where(min_steps=_amount(count, "min_steps"))

    def max_steps(self, count: int) -> TraceQuery:
        return self._where(max_steps=_amount(count, "max_steps"))

    def model(self, name: str) -> TraceQuery:
        """Called a model with this in its name."""
        return self._where(models=(*self._selection.where.models, name))

    def has_tool(self, name: str) -> TraceQuery:
        return self._where(tools=(*self._selection.where.tools, name))

    def has_errors(self) -> TraceQuery:
        """A step or agent raised an error, even if the run went on to complete."""
        return self._where(has_errors=True)

    def score(self, condition: str) -> TraceQuery:
        """Has this score, such as `solved`, or has it with such a value, as in `solved<1`."""
        return self._where(scores=(*self._selection.where.scores, ScoreCondition.parse(str(condition))))

    def search(self, text: str) -> TraceQuery:
        """The text occurs, in any case, in a message, an answer, a tool's arguments or result, or an error."""
        return self._with(phrases=(*self._selection.phrases, text))

    def custom(self, predicate: Callable[[FoundRun], object]) -> TraceQuery:
        return self._with(tests=(*self._selection.tests, lambda facts: predicate(FoundRun(facts, self._load))))

    def limit(self, count: int) -> TraceQuery:
        return self._with(limit=int(_amount(count, "limit")))

    def offset(self, count: int) -> TraceQuery:
        return self._with(offset=int(_amount(count, "offset")))

    def sort_by(self, key: str, desc: bool = True) -> TraceQuery:
        return self._with(sort=_one_of(key, SortKey, "a sort key"), desc=desc)

    def execute(self) -> TraceQueryResult:
        began = time.perf_counter()
        with self._reading() as source:
            runs, matched, scanned, _ = self._selection.page(source)
        found = [FoundRun(facts, self._load) for facts in runs]
        return TraceQueryResult(found, scanned, matched or 0, (time.perf_counter() - began) * 1000)

    def count(self) -> int:
        """How many runs match, whatever the limit and offset."""
        return self.limit(0).execute().total_matched

    def first(self) -> FoundRun | None:
        with self._reading() as source:
            runs = replace(self._selection, limit=1).page(source, count_all=False).runs
        return FoundRun(runs[0], self._load) if runs else None

    def _load(self, trace_id: str) -> Run:
        with self._reading() as source:
            return source.find(trace_id)

    def _started(self, period: Period) -> TraceQuery:
        since_ns, until_ns = self._selection.where.started
        return self._where(started=Period(max(since_ns, period.since_ns), min(until_ns, period.until_ns)))

    def _where(self, **conditions: Any) -> TraceQuery:
        return self._with(where=replace(self._selection.where, **conditions))

    def _with(self, **changes: Any) -> TraceQuery:
        query = copy.copy(self)
        query._selection = replace(self._selection, **changes)
        return query


def _one_of(given: str, choices: object, what: str) -> str:
    if (name := str(given).strip().lower()) not in get_args(choices):
        raise ValueError(f"{given!r} is not {what}; choose from {', '.join(get_args(choices))}")
    return name


def _amount(given: object, name: str) -> float:
    if not (isinstance(given, int | float) and 0 <= given < math.inf):
        raise ValueError(f"{name} must be a finite number, zero or more, not {given!r}")
    return given
