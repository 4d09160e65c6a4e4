"""The index's tables. Changing them, or what goes into them, needs a new `database.FORMAT`."""

from __future__ import annotations

import sqlite3
from typing import Any

from lumen_otel.core.model.totals import COUNTERS

ROLLED_UP = ("agent", "model", "provider")  # the keys with few enough names to be worth adding up ahead
COLUMNS = ", ".join(COUNTERS)
SUMS = ", ".join(f"total({name})" for name in COUNTERS)

_SCHEMA = f"""
BEGIN;
CREATE TABLE notes (name TEXT PRIMARY KEY, value);

-- Where each run's records are.
CREATE TABLE segments (
    name TEXT PRIMARY KEY, is_open, stamp, read_to, header, command, problem
) WITHOUT ROWID;
CREATE INDEX segments_by_command ON segments (command) WHERE command IS NOT NULL;
CREATE INDEX open_segments ON segments (name) WHERE is_open;
CREATE INDEX unread_segments ON segments (name) WHERE problem IS NOT NULL OR stamp IS NULL;
CREATE TABLE members (
    trace_id TEXT, segment TEXT, position, first_byte, last_byte, PRIMARY KEY (trace_id, segment)
) WITHOUT ROWID;
CREATE INDEX members_by_segment ON members (segment, position);
CREATE TABLE traces (trace_id TEXT PRIMARY KEY, stamp, modified_ns, problem) WITHOUT ROWID;
CREATE INDEX traces_by_age ON traces (modified_ns, stamp);
CREATE INDEX unread_traces ON traces (trace_id) WHERE problem IS NOT NULL;
CREATE TABLE pending (trace_id TEXT UNIQUE);

-- What each run did.
CREATE TABLE runs (
    id INTEGER PRIMARY KEY, trace_id TEXT UNIQUE, agent, status, start_ns, duration_ms, steps, user, session,
    conversation, tag, models, tools, has_errors, last_step_ns, known_usd, parent, {COLUMNS}
);
CREATE INDEX runs_by_start ON runs (start_ns, trace_id);
CREATE INDEX runs_by_cost ON runs (known_usd, start_ns, last_step_ns);
CREATE INDEX runs_by_parent ON runs (parent, start_ns, trace_id) WHERE parent IS NOT NULL;
CREATE INDEX runs_by_status ON runs (status, start_ns);
CREATE TABLE scores (run INTEGER, name TEXT, value REAL, PRIMARY KEY (run, name)) WITHOUT ROWID;
CREATE INDEX scores_by_name ON scores (name, value);
CREATE TABLE starting_hours (at_ns INTEGER PRIMARY KEY, runs, priced, usd, last_step_ns);
CREATE TABLE unfinished (trace_id TEXT, writer TEXT, is_alive, PRIMARY KEY (trace_id, writer)) WITHOUT ROWID;
CREATE TABLE calls (
    at_ns INTEGER, run INTEGER, part INTEGER, agent, model, provider, user, session, tag, node, {COLUMNS},
    PRIMARY KEY (at_ns, run, part)
) WITHOUT ROWID;
CREATE INDEX calls_by_run ON calls (run);
CREATE TABLE rollups (
    key TEXT, width_ns INTEGER, at_ns INTEGER, name TEXT, {COLUMNS}, PRIMARY KEY (key, width_ns, at_ns, name)
) WITHOUT ROWID;
-- A new random number whenever the day's calls have changed, so that a reader can tell whether its sums still hold.
CREATE TABLE days (at_ns INTEGER PRIMARY KEY, revision);
CREATE TABLE stale_hours (at_ns INTEGER PRIMARY KEY);
COMMIT;
"""


def prepare(db: sqlite3.Connection) -> sqlite3.Connection:
    if not db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
        db.executescript(_SCHEMA)
    db.create_function("casefold", 1, str.casefold, deterministic=True)
    return db


def column(db: sqlite3.Connection, sql: str, *values: object) -> list[Any]:
    return [row[0] for row in db.execute(sql, values)]


def read_note(db: sqlite3.Connection, name: str) -> Any:
    return next(iter(column(db, "SELECT value FROM notes WHERE name = ?", name)), None)


def write_note(db: sqlite3.Connection, name: str, value: object) -> None:
    if read_note(db, name) != value:
        db.execute("REPLACE INTO notes VALUES (?, ?)", (name, value))
