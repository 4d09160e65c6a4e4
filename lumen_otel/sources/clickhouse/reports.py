"""Answer a report's questions in the database, so that only sums and ids come back."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from lumen_otel.core.model.calendar import DAY, END_OF_TIME, HOUR, Calendar
from lumen_otel.core.model.run import Labels, RunStatus
from lumen_otel.core.model.totals import Totals
from lumen_otel.core.pricing import Pricer
from lumen_otel.sources.clickhouse.connection import TABLE, Connection
from lumen_otel.sources.clickhouse.dedup import Uncounted, find_uncounted
from lumen_otel.sources.clickhouse.prices import Prices
from lumen_otel.sources.clickhouse.run_filters import NO_SCORES, ORDERS, STATUS, RunCondition
from lumen_otel.sources.clickhouse.run_rows import AMOUNTS, Scan, is_active, run_rows, totals_of
from lumen_otel.sources.clickhouse.span_columns import START_NS, traces_within
from lumen_otel.sources.clickhouse.sql import Values, pages
from lumen_otel.sources.clickhouse.sums import MOST_EXPENSIVE, Grouping, Sums, read_most_expensive, read_sums
from lumen_otel.sources.protocol import SourceError
from lumen_otel.sources.queries import (
    CALL_KEYS,
    SCORE_KEY,
    Names,
    Period,
    RunCost,
    RunCounts,
    RunFacts,
    RunFilter,
    SortKey,
)


class FactsRow(NamedTuple):
    trace_id: str
    agent: str
    status: RunStatus
    start_ns: int
    duration_ns: int
    steps: int
    labels: list[str]
    models: list[str]
    amounts: list[float]


def facts_columns(condition: RunCondition) -> str:
    """Those of a `FactsRow`. They add to the labels that `condition` needs."""
    labels = ", ".join(map(condition.of_lead, ("user", "session", "conversation", "tag")))
    calls = "arrayFilter((s, is) -> is, spans, is_call)"
    return f"""TraceId, run_agent, {STATUS}, run_start_ns, {ORDERS["duration"]}, {ORDERS["steps"]}, [{labels}],
        arraySort(arrayDistinct(arrayMap(s -> s.title, arrayFilter(s -> s.kind = 'llm', {calls})))),
        arrayReduce('sumForEach', arrayMap(s -> {AMOUNTS}, {calls}))"""


def facts_of(row: FactsRow, mask: Callable[[str], str]) -> RunFacts:
    agent, (user, session, conversation) = mask(row.agent), (mask(text) or None for text in row.labels[:3])
    labels = Labels(agent, user, session, conversation, tags_in(row.labels[3], mask))
    place = (row.start_ns, row.duration_ns / 1e6, row.steps)
    return RunFacts(
        row.trace_id, agent, row.status, *place, labels, tuple(map(mask, row.models)), totals_of(row.amounts)
    )


def tags_in(stored: str, mask: Callable[[str], str]) -> dict[str, str]:
    return {name: mask(value) for name, value in sorted(json.loads(f"[{stored}]"))}


_BY_TIME: Grouping = ((), None)  # by quarter hours, which serve every calendar
_IN_EVERY_REPORT: tuple[Grouping, ...] = ((("agent",), None), (("model",), None), _BY_TIME)
_SHORTEST_PREFIX = 8
_READ_AT_ONCE = 50_000  # spans; fewer are read in less time than a second query takes to plan


class ClickHouseReports:
    def __init__(self, connection: Connection, pricer: Pricer, mask: Callable[[str], str]) -> None:
        self._connection, self._pricer, self._mask = connection, pricer, mask
        self._prices: dict[Period, Prices] = {}
        self._uncounted: dict[Period, Uncounted] = {}
        self._counts: dict[RunFilter, int] = {}
        self._sums: dict[Period, Sums] = {}

    def count(self, where: RunFilter) -> int:
        if where not in self._counts:
            condition = RunCondition(where, values := Values())
            scan = self._scan(where.started, is_priced=condition.needs_prices)
            runs = run_rows(scan, values, condition.labels, condition.fields)
            sql = runs.select("count()", f"WHERE {condition.sql}")
            ((self._counts[where],),) = self._connection.rows(sql, values, tuple[int])
        return self._counts[where]

    def counts_quickly(self) -> bool:
        return self._extent[0] <= _READ_AT_ONCE

    def select(
        self, where: RunFilter, sort: SortKey = "time", desc: bool = True, limit: int | None = None, offset: int = 0
    ) -> list[RunFacts]:
        is_newest = sort == "time" and desc and limit is not None
        for narrowed in [*(self._recent_parts(where) if is_newest else ()), where]:
            if len(chosen := self._facts(narrowed, sort, desc, limit, offset)) == limit:
                break
        return chosen

    def unique_prefix(self, trace_ids: Iterable[str]) -> int:
        start = f"left(TraceId, {_SHORTEST_PREFIX})"
        shared = "arrayMap((a, b) -> arrayCount(n -> left(a, n) = left(b, n), range(1, 33)), ids, earlier)"
        sql = f"""SELECT max(arrayMax({shared})) FROM (
            SELECT arraySort(groupUniqArray(TraceId)) AS ids, arrayPopBack(arrayPushFront(ids, '')) AS earlier
            FROM {TABLE} WHERE {start} IN {{starts:Array(String)}} GROUP BY {start})"""
        starts = pages({trace_id[:_SHORTEST_PREFIX] for trace_id in trace_ids})
        lengths = [n + 1 for some in starts for (n,) in self._connection.rows(sql, {"starts": some}, tuple[int])]
        return max([_SHORTEST_PREFIX, *lengths])

    def spend(self, keys: Sequence[str], period: Period, calendar: Calendar | None = None) -> dict[Names, Totals]:
        if any(key.startswith(SCORE_KEY) for key in keys):
            raise SourceError(NO_SCORES)
        if unknown := {key.partition(":")[0] for key in keys} - set(CALL_KEYS):
            raise ValueError(f"calls cannot be grouped by {', '.join(sorted(unknown))}")
        grouping = (tuple(keys), calendar) if keys else _BY_TIME
        found: dict[Names, Totals] = {}
        for stored, at_ns, totals in self._sums_of(period, grouping).tables[grouping]:
            names = (*map(self._name, keys, stored), *(calendar.slot(at_ns)[:1] if calendar else ()))
            found.setdefault(names, Totals()).include(totals)
        return found

    def active_runs(self, period: Period) -> list[str]:
        values = Values()
        runs = run_rows(self._scan(period, is_priced=False), values, {}, {})
        sql = runs.select("TraceId", f"WHERE {is_active(period, values)} ORDER BY run_start_ns")
        return [trace_id for (trace_id,) in self._connection.rows(sql, values, tuple[str])]

    def run_counts(self, period: Period) -> RunCounts:
        return self._sums_of(period, _BY_TIME).counts

    def score_counts(self, name: str, period: Period) -> dict[float | None, int]:
        raise SourceError(NO_SCORES)

    def most_expensive_runs(self, period: Period, over_usd: float, limit: int) -> tuple[list[RunCost], int]:
        runs = [run for run in self._sums_of(period, _BY_TIME).most_expensive if run.usd > over_usd]
        if (count := len(runs)) == MOST_EXPENSIVE:
            runs, count = read_most_expensive(self._connection, self._scan(period), over_usd, limit)
        return [run._replace(agent_id=self._mask(run.agent_id)) for run in runs[:limit]], count

    @cached_property
    def _extent(self) -> tuple[int, int, int]:
        """How many spans the table has, and when the first and the last started."""
        sql = f"SELECT count(), min({START_NS}), max({START_NS}) FROM {TABLE}"
        (extent,) = self._connection.rows(sql, {}, tuple[int, int, int])
        return extent

    def _recent_parts(self, where: RunFilter) -> list[RunFilter]:
        """The newest runs are usually found without reading the older ones."""
        since_ns, until_ns = where.started
        spans, oldest_ns, newest_ns = self._extent
        if spans <= _READ_AT_ONCE:
            return []
        starts = (min(newest_ns, until_ns) - length for length in (HOUR, 2 * DAY))
        return [replace(where, started=Period(at, until_ns)) for at in starts if at > max(since_ns, oldest_ns)]

    def _facts(self, where: RunFilter, sort: SortKey, desc: bool, limit: int | None, offset: int) -> list[RunFacts]:
        condition = RunCondition(where, values := Values())
        terms = dict.fromkeys((ORDERS[sort], "run_start_ns", "TraceId"))
        order = ", ".join(f"{term} {'DESC' if desc else 'ASC'}" for term in terms)
        most, skipped = (values.put(min(n, 2**62), "UInt64") for n in (END_OF_TIME if limit is None else limit, offset))
        columns = facts_columns(condition)
        runs = run_rows(self._scan(where.started), values, condition.labels, condition.fields)
        sql = runs.select(columns, f"WHERE {condition.sql} ORDER BY {order} LIMIT {most} OFFSET {skipped}")
        return [facts_of(row, self._mask) for row in self._connection.rows(sql, values, FactsRow)]

    def _scan(self, period: Period, *, is_priced: bool = True) -> Scan:
        if period not in self._uncounted:
            self._uncounted[period] = find_uncounted(self._connection, period)
        if is_priced and period not in self._prices:
            where = traces_within(*period, values := Values())
            self._prices[period] = Prices().look_up(self._connection, self._pricer, where, values)
        return Scan(period, self._uncounted[period], self._prices[period] if is_priced else Prices())

    def _sums_of(self, period: Period, grouping: Grouping) -> Sums:
        """The first grouping comes with all that a report needs, so that its tables agree while spans arrive."""
        if period not in self._sums or grouping not in self._sums[period].tables:
            groupings = list(dict.fromkeys([grouping, *_IN_EVERY_REPORT]))
            self._sums[period] = read_sums(self._connection, self._scan(period), groupings)
        return self._sums[period]

    def _name(self, key: str, stored: str) -> str | None:
        if not stored:
            return None
        if key == "tag":
            return ", ".join(f"{name}={value}" for name, value in tags_in(stored, self._mask).items())
        return self._mask(stored[1:] if key.startswith("tag:") else stored)
