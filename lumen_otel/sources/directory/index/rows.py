"""Write runs into the index's tables, and keep the hourly and daily sums of their calls."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Iterator

import msgspec

from lumen_otel.core.model.calendar import DAY, END_OF_TIME, HOUR
from lumen_otel.core.model.run import Run
from lumen_otel.core.model.scores import scores_of
from lumen_otel.core.model.totals import COUNTERS, GAP_MODEL, Totals, counters_of, is_call
from lumen_otel.core.pricing.breakdown import CostBreakdown
from lumen_otel.sources.directory.index.schema import ROLLED_UP, SUMS, column

_INSERT_RUN = f"INSERT INTO runs VALUES (NULL{', ?' * (16 + len(COUNTERS))})"
_INSERT_CALL = f"INSERT INTO calls VALUES (?{', ?' * (9 + len(COUNTERS))})"
_SUM_RUNS = """INSERT INTO starting_hours SELECT :at, count(*), count(known_usd), total(known_usd), max(last_step_ns)
    FROM runs WHERE start_ns >= :at AND start_ns < :at + :width GROUP BY NULL"""
_encode = msgspec.json.Encoder(order="sorted").encode


def add_run(db: sqlite3.Connection, run: Run, breakdown: CostBreakdown) -> None:
    steps, agent, nodes = run.steps, run.agent_id, _Nodes(run)
    calls, counted, models = [], [], set()
    gaps = run.gaps
    for step in (*filter(is_call, steps), *gaps):
        labels, provider = step.labels, step.call and step.call.provider
        rest = (provider, labels.user_id, labels.session_id, _json(labels.tags), nodes.around(step.parent_id))
        shares = {GAP_MODEL: Totals(gaps=1)} if step.is_gap else breakdown.shares(run, step)
        for model, totals in shares.items():
            counted.append(counters := _storable(totals))
            calls.append((step.start_ns, (labels.agent or agent, model, *rest, *counters)))
            if not step.is_gap:
                models.add(model)
    total, labels = Totals(*map(sum, zip(*counted, strict=True))), run.lead.labels
    has_known_cost = total.calls > total.replayed and (total.usd or total.is_complete)
    facts = (
        *(run.trace_id, agent, run.status, run.start_ns, max(run.last_seen_ns - run.start_ns, 0) / 1e6, len(steps)),
        *(labels.user_id, labels.session_id, labels.conversation_id, _json(labels.tags), _json(sorted(models))),
        _json(sorted({step.name for step in steps if step.kind == "tool"})),
        run.has_errors,
        max((span.start_ns for span in (*steps[-1:], *gaps)), default=run.start_ns),
        total.usd if has_known_cost else None,
        run.parent_trace_id,
    )
    number = db.execute(_INSERT_RUN, (*facts, *_storable(total))).lastrowid
    db.executemany(_INSERT_CALL, [(at_ns, number, part, *row) for part, (at_ns, row) in enumerate(calls)])
    for score in scores_of(run).values():
        db.execute("INSERT INTO scores VALUES (?, ?, ?)", (number, score.name, score.value))
    _mark_stale(db, [run.start_ns, *(at_ns for at_ns, _ in calls)])
    for writer in {span.writer for span in run.spans if span.status == "unfinished"}:
        db.execute("INSERT INTO unfinished VALUES (?, ?, ?)", (run.trace_id, writer, writer in run.live_writers))


def remove_run(db: sqlite3.Connection, trace_id: str) -> None:
    for number, start_ns in db.execute("SELECT id, start_ns FROM runs WHERE trace_id = ?", (trace_id,)).fetchall():
        _mark_stale(db, [start_ns, *column(db, "SELECT at_ns FROM calls WHERE run = ?", number)])
        db.execute("DELETE FROM calls WHERE run = ?", (number,))
        db.execute("DELETE FROM scores WHERE run = ?", (number,))
        db.execute("DELETE FROM runs WHERE id = ?", (number,))
        db.execute("DELETE FROM unfinished WHERE trace_id = ?", (trace_id,))


def roll_up(db: sqlite3.Connection) -> Iterator[None]:
    """Add up each changed hour and day afresh, since subtracting floats would drift. Yields after each day."""
    days: dict[int, list[int]] = {}
    for hour in column(db, "SELECT at_ns FROM stale_hours"):
        days.setdefault(hour - hour % DAY, []).append(hour)
    for day, hours in days.items():
        for key in ROLLED_UP:
            for hour in hours:
                # The primary key cannot hold a NULL, so a missing name is a blob, which equals no text.
                source = f"SELECT ifnull({key}, x'00') AS name, * FROM calls WHERE true"
                _replace_sums(db, key, HOUR, hour, source)
            _replace_sums(db, key, DAY, day, f"SELECT * FROM rollups WHERE key = :key AND width_ns = {HOUR}")
        db.executemany("DELETE FROM starting_hours WHERE at_ns = ?", zip(hours))
        db.executemany(_SUM_RUNS, [{"at": hour, "width": HOUR} for hour in hours])
        db.execute("REPLACE INTO days VALUES (?, random())", (day,))
        db.executemany("DELETE FROM stale_hours WHERE at_ns = ?", zip(hours))
        yield


def _replace_sums(db: sqlite3.Connection, key: str, width: int, at_ns: int, source: str) -> None:
    values = {"key": key, "width": width, "at": at_ns, "end": min(at_ns + width, END_OF_TIME)}
    db.execute("DELETE FROM rollups WHERE key = :key AND width_ns = :width AND at_ns = :at", values)
    rows = f"{source} AND at_ns >= :at AND at_ns < :end"
    db.execute(f"INSERT INTO rollups SELECT :key, :width, :at, name, {SUMS} FROM ({rows}) GROUP BY name", values)


def _mark_stale(db: sqlite3.Connection, times_ns: Iterable[int]) -> None:
    db.executemany("INSERT OR IGNORE INTO stale_hours VALUES (?)", zip({at - at % HOUR for at in times_ns}))


def _storable(totals: Totals) -> tuple[float, ...]:
    """A provider may report a count that is too large for SQLite's integers."""
    counters: tuple[float, ...] = counters_of(totals)
    return counters if max(counters) < 2**62 and min(counters) > -(2**62) else tuple(map(float, counters))


def _json(value: object) -> str | None:
    return _encode(value).decode() if value else None


class _Nodes:
    """Finds the innermost graph node around a span, visiting each ancestor once."""

    def __init__(self, run: Run) -> None:
        self._known: dict[str | None, str | None] = {s.span_id: s.name for s in run.spans if s.kind == "node"}
        self._parents = {span.span_id: span.parent_id for span in run.spans} if self._known else {}

    def around(self, span_id: str | None) -> str | None:
        path = []
        while span_id is not None and span_id not in self._known:
            self._known[span_id] = None  # so that a cycle of parents ends
            path.append(span_id)
            span_id = self._parents.get(span_id)
        name = self._known.get(span_id)
        self._known.update(dict.fromkeys(path, name))
        return name
