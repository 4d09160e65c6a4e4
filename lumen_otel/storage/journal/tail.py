"""Follow a trace directory's journal as its writers append to it."""

from __future__ import annotations

import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import BinaryIO

from lumen_otel.core.system.files import retry_if_busy
from lumen_otel.storage.journal.records import (
    SPAN_RECORDS,
    NewerFormatError,
    Received,
    Record,
    Sent,
    read_frames,
    whole_frames_end,
)
from lumen_otel.storage.journal.segments import damage_in, read_segment, stretches_of
from lumen_otel.storage.layout import OPEN, SEALED, Layout

_WANTED = (*SPAN_RECORDS, Sent, Received)
_CLOCK_TICK_NS = 2 * 10**9  # the coarsest that a file system stamps changes with


@dataclass
class _Position:
    inode: int | None = None
    offset: int = 0
    # By run, since sealing or deleting rewrites the file without some runs, and moves every offset.
    delivered: Counter[str] = field(default_factory=Counter)


class JournalFollower:
    """Writes nothing and takes no lock. The directory need not exist yet."""

    def __init__(self, layout: Layout, since_ns: int, on_problem: Callable[[str], None]) -> None:
        self._layout = layout
        self._since_ns = since_ns
        self._on_problem = on_problem
        self._following: dict[str, _Position] = {}
        self._finished: set[str] = set()
        self._listed: int | None = None

    def poll(self) -> Iterator[tuple[str, Record]]:
        """Each new record, with its segment. A segment that was still being written at `since_ns` is read whole."""
        self._look_for_segments()
        for segment, position in sorted(self._following.items()):
            try:
                yield from ((segment, record) for record in self._read(segment, position))
            except FileNotFoundError:
                self._finish(segment)
            except (OSError, NewerFormatError) as error:
                self._on_problem(str(error))
                self._finish(segment)

    def _look_for_segments(self) -> None:
        changed = _changed_ns(self._layout.journal)
        if changed == self._listed:
            return
        self._listed = changed if time.time_ns() - changed > _CLOCK_TICK_NS else None
        states = self._layout.segments()
        for segment in states.keys() - self._finished - self._following.keys():
            sealed = self._layout.segment_file(segment, SEALED)
            if states[segment] == SEALED and _changed_ns(sealed) < self._since_ns - _CLOCK_TICK_NS:
                self._finished.add(segment)
            else:
                self._following[segment] = _Position()

    def _read(self, segment: str, position: _Position) -> Iterator[Record]:
        try:
            file = retry_if_busy(lambda: self._layout.segment_file(segment, OPEN).open("rb"))
        except FileNotFoundError:
            yield from _undelivered(read_segment(self._layout, segment, _WANTED, self._on_problem), position)
            self._finish(segment)
            return
        with file:
            inode = os.fstat(file.fileno()).st_ino
            if is_new_file := inode != position.inode:
                next(read_segment(self._layout, segment, _WANTED, lambda problem: None), None)  # checks its format
                position.inode, position.offset = inode, 0
            file.seek(position.offset)
            yield from _undelivered(self._records(segment, file, position), position, from_start=is_new_file)

    def _records(self, segment: str, file: BinaryIO, position: _Position) -> Iterator[Record]:
        for data in stretches_of(self._layout, file):
            position.offset += (end := whole_frames_end(data))
            yield from read_frames(data[:end], _WANTED, lambda offset: self._on_problem(damage_in(segment)))

    def _finish(self, segment: str) -> None:
        del self._following[segment]
        self._finished.add(segment)


def _undelivered(records: Iterator[Record], position: _Position, *, from_start: bool = True) -> Iterator[Record]:
    repeats = position.delivered.copy() if from_start else Counter()
    for record in records:
        if isinstance(record, SPAN_RECORDS):
            if repeats[record.trace_id]:
                repeats[record.trace_id] -= 1
                continue
            position.delivered[record.trace_id] += 1
        yield record


def _changed_ns(path: os.PathLike[str]) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except (FileNotFoundError, NotADirectoryError):
        return 0
