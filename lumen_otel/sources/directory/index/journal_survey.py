"""Find which runs the journal says have changed: new segments, and the tails of open ones."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterable, Iterator
from itertools import chain

import msgspec

from lumen_otel.core.system.files import retry_if_busy
from lumen_otel.sources.directory.index.folders import FolderWatch
from lumen_otel.sources.directory.index.schema import column
from lumen_otel.storage.journal.records import (
    FORMAT,
    SPAN_RECORDS,
    Header,
    NewerFormatError,
    frame_size,
    read_frames,
)
from lumen_otel.storage.journal.segments import damage_in, read_seal, read_segment, stretches_of, summary_of
from lumen_otel.storage.layout import OPEN, SEALED, Layout, file_version, writer_of
from lumen_otel.storage.recovery import settle

RECHECKED = 100  # the newest segments are looked at on every read; a deletion tells of those that it rewrites
_STRETCH_BYTES = 32 * 1024  # a run is found again by the stretches of its segment that mention it
_HEAD_BYTES = 16


class JournalSurvey:
    def __init__(self, db: sqlite3.Connection, layout: Layout, deleted: set[str], *, tidies: bool) -> None:
        self._db = db
        self._layout = layout
        self._deleted = deleted
        self._tidies = tidies
        self.alive: set[str] = set()
        self.changed: dict[str, None] = {}  # runs that must be read again
        self.sealed: dict[str, None] = {}  # runs whose trace files are now whole, and may have changed

    def run(self) -> None:
        db, watch = self._db, FolderWatch(self._db, "journal", self._layout.journal)
        suspects = {
            name: stamp
            for sql in (
                "WHERE is_open",
                "WHERE problem IS NOT NULL OR stamp IS NULL",
                f"ORDER BY name DESC LIMIT {RECHECKED}",
            )
            for name, stamp in db.execute(f"SELECT name, stamp FROM segments {sql}")
        }
        if watch.may_have_changed:
            differing = self._layout.segments().keys() ^ set(column(db, "SELECT name FROM segments"))
            suspects.update(dict.fromkeys(differing))
        folder = str(self._layout.journal)
        for segment in sorted(suspects):
            self._check(segment, f"{folder}/{segment}", suspects[segment])
        watch.record()

    def _check(self, segment: str, stem: str, known_stamp: str | None) -> None:
        stamp = _stamp(stem, OPEN)
        if stamp is not None:
            if self._layout.is_alive(writer := writer_of(segment)):
                self.alive.add(writer)
            elif self._tidies:
                settle(self._layout, segment)
            stamp = _stamp(stem, OPEN)  # only now: it may have written more before it died
        stamp = stamp or _stamp(stem, SEALED)
        if stamp is None:
            self._drop_members(segment)
            self._db.execute("DELETE FROM segments WHERE name = ?", (segment,))
        elif stamp != known_stamp:
            self._db.execute("INSERT OR IGNORE INTO segments (name, read_to) VALUES (?, 0)", (segment,))
            is_open, problem = stamp.startswith(OPEN), None
            try:
                problem = self._read_tail(segment) if is_open else self._read_sealed(segment)
            except FileNotFoundError:  # sealed or removed just now
                self._check(segment, stem, None)
                return
            except (OSError, NewerFormatError) as error:
                problem = str(error)
            sql = "UPDATE segments SET is_open = ?, stamp = ?, problem = ? WHERE name = ?"
            self._db.execute(sql, (is_open, stamp, problem, segment))

    def _read_sealed(self, segment: str) -> str | None:
        problems: list[str] = []
        summary = read_seal(self._layout, segment) or summary_of(
            read_segment(self._layout, segment, [Header, *SPAN_RECORDS], problems.append)
        )
        trace_ids = dict.fromkeys(trace_id for trace_id in summary.trace_ids if trace_id not in self._deleted)
        self._drop_members(segment, keep=trace_ids)
        self._db.executemany(
            "REPLACE INTO members VALUES (?, ?, ?, NULL, NULL)",
            [(trace_id, segment, position) for position, trace_id in enumerate(trace_ids)],
        )
        self.sealed.update(trace_ids)
        self._keep_header(segment, summary.header)
        return damage_in(segment) if problems or summary.is_damaged else None

    def _read_tail(self, segment: str) -> str | None:
        (start,) = column(self._db, "SELECT read_to FROM segments WHERE name = ?", segment)
        with retry_if_busy(lambda: self._layout.segment_file(segment, OPEN).open("rb")) as file:
            if not 0 < start <= os.fstat(file.fileno()).st_size:
                start = 0
                self._drop_members(segment)
            file.seek(start)
            return self._add_members(segment, start, stretches_of(self._layout, file))

    def _add_members(self, segment: str, start: int, tail: Iterable[bytes]) -> str | None:
        damage: list[int] = []
        read_to = last = start
        for data, is_whole in chain.from_iterable(map(_short_stretches, tail)):
            first, last = last, last + len(data)
            summary = summary_of(read_frames(data, [Header, *SPAN_RECORDS], damage.append))
            if summary.header and summary.header.format > FORMAT:
                list(read_segment(self._layout, segment, [], lambda problem: None))  # raises, naming both formats
            self._keep_header(segment, summary.header)
            trace_ids = [trace_id for trace_id in summary.trace_ids if trace_id not in self._deleted]
            self._db.executemany(
                "INSERT INTO members VALUES (?, ?, ?, ?, ?)"
                " ON CONFLICT (trace_id, segment) DO UPDATE SET last_byte = excluded.last_byte",
                [(one, segment, first + n, first, last) for n, one in enumerate(trace_ids)],
            )
            self.changed.update(dict.fromkeys(trace_ids))
            if is_whole and not damage:
                read_to = last
        self._db.execute("UPDATE segments SET read_to = ? WHERE name = ?", (read_to, segment))
        return damage_in(segment) if damage else None

    def _keep_header(self, segment: str, header: Header | None) -> None:
        if header is not None:
            kept = msgspec.msgpack.encode(msgspec.structs.replace(header, resource={}))
            sql = "UPDATE segments SET header = ?, command = ? WHERE name = ?"
            self._db.execute(sql, (kept, header.command, segment))

    def _drop_members(self, segment: str, keep: dict[str, None] | None = None) -> None:
        known = column(self._db, "SELECT trace_id FROM members WHERE segment = ?", segment)
        gone = [trace_id for trace_id in known if trace_id not in (keep or ())]
        self._db.executemany("DELETE FROM members WHERE trace_id = ? AND segment = ?", [(id, segment) for id in gone])
        self.changed.update(dict.fromkeys(gone))


def _stamp(stem: str, state: str) -> str | None:
    version = file_version(stem + state)
    return None if version is None else f"{state}{version}"


def _short_stretches(data: bytes) -> Iterator[tuple[bytes, bool]]:
    """Cut between frames. The last stretch is not whole if it is still being written, or is damaged."""
    first = at = 0
    while (size := frame_size(data[at : at + _HEAD_BYTES])) and at + size <= len(data):
        if at - first >= _STRETCH_BYTES:
            yield data[first:at], True
            first = at
        at += size
    if first < len(data):
        yield data[first:], at == len(data)
