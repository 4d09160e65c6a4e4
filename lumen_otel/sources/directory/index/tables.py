"""Answer a report's questions from the index's tables."""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from functools import lru_cache
from itertools import takewhile
from operator import eq
from sys import intern
from typing import Any, TypeVar, cast

from lumen_otel.core.model.calendar import DAY, END_OF_TIME, HOUR, QUARTER_HOUR, Calendar
from lumen_otel.core.model.run import TRIAL_TAG, Labels, Run, RunStatus
from lumen_otel.core.model.scores import COMPARISONS, shown_value
from lumen_otel.core.model.totals import Totals
from lumen_otel.core.pricing.breakdown import CostBreakdown
from lumen_otel.core.system.temporary import temporary_database
from lumen_otel.sources.directory.index.rows import add_run, roll_up
from lumen_otel.sources.directory.index.schema import COLUMNS, ROLLED_UP, SUMS, column, prepare
from lumen_otel.sources.queries import (
    CALL_KEYS,
    SCORE_KEY,
    Names,
    Period,
    Reports,
    RunCost,
    RunCounts,
    RunFacts,
    RunFilter,
    SortKey,
)

T = TypeVar("T")
_Sums = list[tuple[Names, tuple[Any, ...]]]  # names, and the counters of a `Totals`

_MOST_REMEMBERED, _MOST_NAMES_REMEMBERED = 512, 100
_remembered: dict[tuple[object, ...], _Sums] = {}  # revisions are random, so it serves every database

_ORDERS = {
    "time": "start_ns",
    "cost": "usd",
    "tokens": "input_tokens + output_tokens",
    "duration": "duration_ms",
    "steps": "steps",
}
_SCORE_OF_CALL = "(SELECT value FROM scores WHERE scores.run = calls.run AND name = ?)"
_INSIDE = "start_ns >= :since AND last_step_ns < :until"
_WHOLE_HOUR = "at_ns >= :since AND last_step_ns < :until"  # every run that started in it is inside the period
# The period's runs that started in any other hour, with what each spent within the period.
# "+hour" has no type affinity, which would keep SQLite from seeking in the index of start_ns.
_NEAR_AN_EDGE = f"""
SELECT CASE WHEN {_INSIDE} THEN known_usd ELSE (
    SELECT CASE WHEN total(calls) > total(replayed)
        AND (total(usd) OR NOT total(no_price + in_flight + cut_off + partial + gaps)) THEN total(usd) END
    FROM calls INDEXED BY calls_by_run WHERE run = runs.id AND at_ns >= :since AND at_ns < :until
) END, trace_id, agent, {_INSIDE}
FROM (
    SELECT at_ns AS hour FROM starting_hours WHERE at_ns < :until AND last_step_ns >= :since AND NOT ({_WHOLE_HOUR})
) CROSS JOIN runs ON start_ns >= +hour AND start_ns < min(hour + {HOUR}, :until)
WHERE last_step_ns >= :since
"""


def query_runs(runs: Iterable[Run], question: Callable[[Reports], T], breakdown: CostBreakdown | None = None) -> T:
    """Ask a question of any runs, in constant memory. Each trace id must come once."""
    with closing(prepare(temporary_database())) as db:
        db.execute("BEGIN")
        breakdown = breakdown or CostBreakdown()
        for run in runs:
            add_run(db, run, breakdown)
        for _ in roll_up(db):
            pass
        return question(Tables(db))


class Tables:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._near_an_edge: dict[Period, list[tuple[float | None, str, str, bool]]] = {}

    def count(self, where: RunFilter) -> int:
        conditions, values = _conditions(where)
        return int(column(self._db, f"SELECT count(*) FROM runs {conditions}", *values)[0])

    def counts_quickly(self) -> bool:
        return True

    def select(
        self, where: RunFilter, sort: SortKey = "time", desc: bool = True, limit: int | None = None, offset: int = 0
    ) -> list[RunFacts]:
        conditions, values = _conditions(where)
        terms = dict.fromkeys((_ORDERS[sort], "start_ns", "trace_id"))
        order = ", ".join(f"{term} {'DESC' if desc else 'ASC'}" for term in terms)
        rows = self._db.execute(
            "SELECT trace_id, agent, status, start_ns, duration_ms, steps, user, session, conversation, tag, models,"
            f" {COLUMNS} FROM runs {conditions} ORDER BY {order} LIMIT ? OFFSET ?",
            (*values, -1 if limit is None else min(limit, END_OF_TIME), min(offset, END_OF_TIME)),
        )
        return list(map(_facts, rows))

    def unique_prefix(self, trace_ids: Iterable[str]) -> int:
        neighbours = (
            "SELECT max(trace_id) FROM runs WHERE trace_id < ? UNION SELECT min(trace_id) FROM runs WHERE trace_id > ?"
        )
        pairs = ((one, other) for one in trace_ids for other in column(self._db, neighbours, one, one) if other)
        return 1 + max((sum(takewhile(bool, map(eq, *pair))) for pair in pairs), default=0)

    def spend(self, keys: Sequence[str], period: Period, calendar: Calendar | None = None) -> dict[Names, Totals]:
        columns = [key if key.startswith(SCORE_KEY) else key.partition(":")[0] for key in keys]
        if unknown := {name for name in columns if name not in CALL_KEYS and not name.startswith(SCORE_KEY)}:
            raise ValueError(f"calls cannot be grouped by {', '.join(sorted(unknown))}")
        found: dict[Names, Totals] = {}
        is_stored_as_named = set(columns) <= set(CALL_KEYS) - {"tag"}
        for slot, part in self._slots(period, calendar):
            for stored, counters in self._remembered_sums(columns, part):
                names = stored + slot if is_stored_as_named else (*map(_name, keys, stored), *slot)
                totals = Totals(*counters)
                if names in found:
                    found[names].include(totals)
                else:
                    found[names] = totals
        return found

    def active_runs(self, period: Period) -> list[str]:
        sql = "SELECT trace_id FROM runs WHERE last_step_ns >= ? AND start_ns < ? ORDER BY start_ns"
        return column(self._db, sql, *period)

    def run_counts(self, period: Period) -> RunCounts:
        sql = f"SELECT total(runs), total(priced), total(usd) FROM starting_hours WHERE {_WHOLE_HOUR}"
        active, priced, usd = self._db.execute(sql, _bounds(period)).fetchone()
        others = self._runs_near_an_edge(period)
        amounts = [amount for amount, *_ in others if amount is not None]
        return RunCounts(int(active) + len(others), int(priced) + len(amounts), usd + sum(amounts))

    def score_counts(self, name: str, period: Period) -> dict[float | None, int]:
        sql = """SELECT value, count(*) FROM runs LEFT JOIN scores ON run = id AND name = ?
            WHERE last_step_ns >= ? AND start_ns < ? AND NOT EXISTS (SELECT 1 FROM json_each(tag) WHERE key = ?)
            GROUP BY value"""
        return dict(self._db.execute(sql, (name, *period, TRIAL_TAG)))

    def most_expensive_runs(self, period: Period, over_usd: float, limit: int) -> tuple[list[RunCost], int]:
        values = {**_bounds(period), "over": over_usd, "limit": limit}
        expensive = f"FROM runs INDEXED BY runs_by_cost WHERE known_usd > :over AND {_INSIDE}"
        inside = self._db.execute(f"SELECT known_usd, trace_id, agent {expensive} ORDER BY 1 DESC LIMIT :limit", values)
        crossing = [
            (usd, trace_id, agent)
            for usd, trace_id, agent, is_inside in self._runs_near_an_edge(period)
            if not is_inside and usd is not None and usd > over_usd
        ]
        most_expensive = sorted(map(RunCost._make, [*inside, *crossing]), reverse=True)[:limit]
        return most_expensive, self._db.execute(f"SELECT count(*) {expensive}", values).fetchone()[0] + len(crossing)

    def _runs_near_an_edge(self, period: Period) -> list[tuple[float | None, str, str, bool]]:
        if period not in self._near_an_edge:
            self._near_an_edge[period] = self._db.execute(_NEAR_AN_EDGE, _bounds(period)).fetchall()
        return self._near_an_edge[period]

    def _slots(self, period: Period, calendar: Calendar | None) -> Iterator[tuple[tuple[str, ...], Period]]:
        """Only the days or hours that hold a call."""
        if calendar is None:
            yield (), period
            return
        since, until = period
        first_call = "SELECT at_ns FROM calls WHERE at_ns >= ? AND at_ns < ? ORDER BY at_ns LIMIT 1"
        while found := column(self._db, first_call, since, until):
            name, end = calendar.slot(found[0])
            # No call precedes that one, so the part may start on a round hour or day, which is cheaper to add up.
            yield (name,), Period(max(since, found[0] - found[0] % DAY), min(end, until))
            since = end

    def _remembered_sums(self, columns: list[str], period: Period) -> _Sums:
        """A dashboard asks for the same days again and again, and in most zones a day is 24 hours to add up."""
        since, until = period
        revisions = column(self._db, "SELECT revision FROM days WHERE at_ns > ? AND at_ns < ?", since - DAY, until)
        if (sums := _remembered.get(key := (*columns, period, *revisions))) is None:
            rows = self._sums(columns, period)
            sums = [(row[: len(columns)], _counters(row[len(columns) :])) for row in rows]
            recurs = since % QUARTER_HOUR == 0  # unlike the start of "the last 24 hours"
            if recurs and revisions and len(sums) <= _MOST_NAMES_REMEMBERED:
                if len(_remembered) >= _MOST_REMEMBERED:
                    _remembered.clear()
                _remembered[key] = sums
        return sums

    def _sums(self, columns: list[str], period: Period) -> list[Any]:
        if len(columns) > 1 or not set(columns) <= set(ROLLED_UP):
            scores = [name.removeprefix(SCORE_KEY) for name in columns if name.startswith(SCORE_KEY)]
            names = ", ".join(_SCORE_OF_CALL if name.startswith(SCORE_KEY) else name for name in columns)
            places = ", ".join(str(place) for place in range(1, len(columns) + 1))
            sql = f"SELECT {names}, {SUMS} FROM calls WHERE at_ns >= ? AND at_ns < ? GROUP BY {places}"
            return self._db.execute(sql, (*scores, *period)).fetchall()
        key = columns[0] if columns else "provider"
        parts = [
            f"SELECT nullif(name, x'00') AS name, {COLUMNS} FROM rollups WHERE key = '{key}' AND width_ns = {width}"
            f" AND at_ns >= {since} AND at_ns < {until}"
            if width
            else f"SELECT {key} AS name, {COLUMNS} FROM calls WHERE at_ns >= {since} AND at_ns < {until}"
            for width, since, until in _cover(*period, (DAY, HOUR))
        ]
        if not parts:
            return []
        sql = f"SELECT {'name, ' * len(columns)}{SUMS} FROM ({' UNION ALL '.join(parts)}) GROUP BY name"
        return self._db.execute(sql).fetchall()


def _cover(since: int, until: int, widths: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """A period as whole days, then whole hours, then the ends that must be read call by call (width 0)."""
    if since >= until:
        return
    if not widths:
        yield 0, since, until
        return
    first, last = since + -since % widths[0], until - until % widths[0]
    if first >= last:
        yield from _cover(since, until, widths[1:])
        return
    yield widths[0], first, last
    yield from _cover(since, first, widths[1:])
    yield from _cover(last, until, widths[1:])


def _bounds(period: Period) -> dict[str, int]:
    return {"since": period.since_ns, "until": period.until_ns}


def _name(key: str, stored: str | float | None) -> str | None:
    if isinstance(stored, int | float):
        return shown_value(stored)
    if stored is None or not key.startswith("tag"):
        return stored
    tags = _tags(stored)
    return ", ".join(f"{name}={value}" for name, value in tags.items()) if key == "tag" else tags.get(key[4:])


def _counters(sums: Sequence[float]) -> tuple[Any, ...]:
    usd, estimated_usd, cache_saved_usd, *counts = sums
    return usd or 0.0, estimated_usd or 0.0, cache_saved_usd or 0.0, *map(int, counts)


def _facts(row: Sequence[Any]) -> RunFacts:
    trace_id, agent, status, start_ns, duration_ms, steps, user, session, conversation, tags, models = row[:11]
    # Runs repeat these, and a list of 100,000 runs is much smaller if they are shared.
    agent, names = intern(agent), tuple(map(intern, json.loads(models or "[]")))
    status = cast(RunStatus, intern(status))
    labels = Labels(agent, user, session, conversation, _tags(tags))
    return RunFacts(trace_id, agent, status, start_ns, duration_ms, steps, labels, names, Totals(*_counters(row[11:])))


@lru_cache(1024)
def _tags(stored: str | None) -> dict[str, str]:
    return dict(json.loads(stored or "{}"))


def _conditions(where: RunFilter) -> tuple[str, list[object]]:
    """Costs are compared as they are shown, without the noise that adding floats leaves."""
    since_ns, until_ns = where.started
    has = "EXISTS (SELECT 1 FROM json_each({}) WHERE {})".format
    tests: list[tuple[str, object]] = [
        ("start_ns >= ?", since_ns or None),
        ("start_ns < ?", None if until_ns == END_OF_TIME else until_ns),
        ("agent = ?", where.agent),
        ("instr(casefold(agent), casefold(?))", where.agent_contains),
        ("user = ?", where.user),
        ("session = ?", where.session),
        ("parent = ?", where.parent),
        ("status IN (SELECT value FROM json_each(?))", json.dumps(where.statuses) if where.statuses else None),
        *((has("models", "instr(casefold(value), casefold(?))"), model) for model in where.models),
        *((has("tools", "value = ?"), tool) for tool in where.tools),
        ("has_errors = ?", where.has_errors),
        ("round(usd, 12) >= ?", where.min_cost),
        ("round(usd, 12) <= ? AND NOT (no_price + in_flight + cut_off + partial + gaps)", where.max_cost),
        ("steps >= ?", None if where.min_steps is None else min(where.min_steps, END_OF_TIME)),
        ("steps <= ?", None if where.max_steps is None else min(where.max_steps, END_OF_TIME)),
    ]
    clauses = [clause for clause, value in tests if value is not None]
    values = [value for _, value in tests if value is not None]
    for name, value in where.tags:
        clauses.append(has("tag", "key = ? AND value = ifnull(?, value)"))
        values += [name, value]
    if not where.with_trials:
        clauses.append("NOT " + has("tag", "key = ?"))
        values.append(TRIAL_TAG)
    for name, comparison, number in where.scores:
        compared = f" AND value {comparison} ?" if comparison in COMPARISONS else ""
        clauses.append(f"id IN (SELECT run FROM scores WHERE name = ?{compared})")
        values += [name, number] if compared else [name]
    # An argument that was not UTF-8 holds surrogates, which SQLite refuses and no recorded name has.
    values = [value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value for value in values]
    return f"WHERE {' AND '.join(clauses)}" if clauses else "", values
