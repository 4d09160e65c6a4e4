"""Read runs from a trace directory: its trace files, and the journal for what they do not hold yet."""

from __future__ import annotations

import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from itertools import islice
from typing import TypeVar

from lumen_otel.core.model.attributes import IMPORTED, IMPORTED_WRITER
from lumen_otel.core.model.events import Event
from lumen_otel.core.model.ids import PART_OF_ID, WHOLE_ID
from lumen_otel.core.model.run import Run
from lumen_otel.core.system.temporary import temporary_database
from lumen_otel.sources.directory.index.database import IndexFile
from lumen_otel.sources.directory.index.run_index import Progress, RunIndex
from lumen_otel.sources.directory.index.schema import prepare
from lumen_otel.sources.directory.index.tables import Tables
from lumen_otel.sources.directory.loading import Loader
from lumen_otel.sources.protocol import Origin, Problems, find_run
from lumen_otel.sources.queries import Reports, RunFilter
from lumen_otel.storage.journal.events import read_events
from lumen_otel.storage.journal.exchanges import Description, Exchange, read_descriptions, read_exchanges
from lumen_otel.storage.journal.records import Header, NewerFormatError
from lumen_otel.storage.journal.segments import read_segment
from lumen_otel.storage.layout import Layout, writer_of
from lumen_otel.storage.recovery import may_write, settle_spare

T = TypeVar("T")

MAX_SIBLINGS = 2000  # a server records without end; a replay gets the runs nearest in time
_WORTH_A_JOURNAL = 200  # trace files; a folder of a few copies is read without leaving anything in it
_LOOKUP_WAIT_SECONDS = 2  # for another reader's indexing; after it, this one works on a private copy
_REPORT_WAIT_SECONDS = 300
_STILL_FRESH_SECONDS = 2
_IDS_AT_ONCE = 1000


class TraceDirectory:
    """Each call reads the directory as it is then. What could not be read is added to `problems`.

    With `look_only`, nothing is written and the stored index is not used: every file is read afresh.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, look_only: bool = False, progress: Progress | None = None
    ) -> None:
        self._private: sqlite3.Connection | None = None
        self.layout = Layout(path)
        self.name = str(self.layout.root)
        problems = Problems()
        self.problems: list[str] = problems
        self._note = problems.note
        self._look_only = look_only
        self._progress = progress
        self._file = IndexFile(self.layout)

    def runs(self, prefix: str = "") -> Iterator[Run]:
        """Every run whose id starts with `prefix`, one at a time, in no particular order."""
        if WHOLE_ID.fullmatch(prefix):  # a traced program asks this, and must never wait for an index
            if prefix not in self.layout.deleted_runs():
                yield from Loader(self.layout, self._note).load_alone(prefix)
        elif PART_OF_ID.fullmatch(prefix):
            yield from self.each_run(self._ask(lambda index: index.ids_starting(prefix)))

    def each_run(self, trace_ids: Iterable[str]) -> Iterator[Run]:
        """These runs, in the order given, one at a time."""
        remaining = iter(trace_ids)
        while batch := list(islice(remaining, _IDS_AT_ONCE)):
            yield from self._ask(lambda index: index.load(batch))

    def query(self, question: Callable[[Reports], T]) -> T:
        """Answer from the index, after reading the runs that have changed."""
        return self._ask(lambda index: question(Tables(index.db)), needs_facts=True)

    def find(self, name: str) -> Run:
        """The run named by a trace id, a unique prefix of one, or `last`."""
        run = find_run(
            name,
            self.layout.root,
            starting=lambda prefix: self._ask(lambda index: _two_starting(index, prefix)),
            latest=lambda: self._ask(_latest, needs_facts=True),
        )
        dead = {span.writer for span in run.spans if span.status == "unfinished"} - run.live_writers
        if not self._look_only and any(settle_spare(self.layout, writer) for writer in dead):
            return self.find(run.trace_id)
        return run

    def exchanges(self, *runs: Run) -> dict[str, list[Exchange]]:
        """What each of the runs' spans sent and received, by span id."""
        segments = {segment for run in runs for segment in run.segments}
        return read_exchanges(self.layout, segments, {span.span_id for run in runs for span in run.spans}, self._note)

    def descriptions(self, *runs: Run) -> dict[str, Description]:
        segments = {segment for run in runs for segment in run.segments}
        span_ids = {span.span_id for run in runs for span in run.spans}
        return read_descriptions(self.layout, segments, span_ids, self._note)

    def events(self, *runs: Run) -> list[Event]:
        segments = {segment for run in runs if run.has_events for segment in run.segments}
        return read_events(self.layout, segments, {run.trace_id for run in runs}, self._note)

    def origin(self, run: Run, *, with_siblings: bool = True) -> Origin:
        def ask(index: RunIndex) -> Origin:
            headers = index.headers(run.segments)
            commands = {header.command for header in headers if header.command is not None}
            segments = index.segments_of(set(map(writer_of, run.segments)), commands)
            related = index.ids_in(segments) if with_siblings else []
            at = related.index(run.trace_id) if run.trace_id in related else 0
            nearest = related[max(at - MAX_SIBLINGS // 2, 0) : at + MAX_SIBLINGS // 2]
            siblings = index.load_recorded_in(segments, [trace_id for trace_id in nearest if trace_id != run.trace_id])
            # One import holds the runs of many processes.
            siblings = [one for one in siblings if one.detail(IMPORTED_WRITER) == run.detail(IMPORTED_WRITER)]
            header = headers[0] if headers else Header(0)
            key = self.layout.existing_mask_key() if run.detail(IMPORTED) is None else None  # else another masked it
            return Origin(siblings, header.program, header.mask_presets, header.mask_patterns, key)

        return self._ask(ask)

    def runs_of_command(self, command: str) -> list[Run]:
        def ask(index: RunIndex) -> list[Run]:
            segments = index.segments_of([], [command])
            return index.load_recorded_in(segments, index.ids_in(segments))

        return self._ask(ask)

    def verify_journal(self) -> None:
        """Add any damaged segment to `problems`. Listing runs does not open the sealed ones, where the content is."""
        for segment in self.layout.segments():
            try:
                list(read_segment(self.layout, segment, [], self._note))
            except (OSError, NewerFormatError) as error:
                self._note(str(error))

    def forget(self, trace_ids: Iterable[str], wait_seconds: float = _REPORT_WAIT_SECONDS) -> None:
        """Leave no byte of these runs in the index. Call it after their files are gone, outside `exclusive()`."""
        file, unwanted = self._file, set(trace_ids)
        self.close()
        if unwanted:
            from lumen_otel.sources.ingest.dedup_across_traces import (
                ImportedCalls,  # it loads the prices, which readers do without
            )

            ImportedCalls(self.layout, self._note).forget(unwanted)
        if not (unwanted and file.folder.is_dir()):
            return
        with file.locked(wait_seconds):
            file.discard_other_formats()
            if not may_write(self.layout):  # a file made anew would have the wrong owner
                file.discard()
                return
            try:
                with closing(file.connect()) as db:
                    RunIndex(prepare(db), self.layout, self._note, file.vouch).forget(unwanted)
                file.vouch()
            except sqlite3.Error:
                file.discard()

    def close(self) -> None:
        """Drop the private index of a directory that is not written to. It is made again when needed."""
        if self._private is not None:
            self._private.close()
            self._private = None

    def __del__(self) -> None:
        self.close()

    def _ask(self, question: Callable[[RunIndex], T], *, needs_facts: bool = False) -> T:
        if self._private is None and self._keeps_an_index():
            # A full disk, a stuck reader or damage: the answer is the same without the stored index.
            with suppress(OSError, sqlite3.DatabaseError):
                return self._ask_stored(question, needs_facts)
        try:
            return self._ask_privately(
                question, needs_facts, temporary_database if self._look_only else self._file.copy
            )
        except sqlite3.DatabaseError:
            return self._ask_privately(question, needs_facts, temporary_database)

    def _ask_stored(self, question: Callable[[RunIndex], T], needs_facts: bool) -> T:
        try:
            with ExitStack() as stack:
                with self._file.locked(_REPORT_WAIT_SECONDS if needs_facts else _LOOKUP_WAIT_SECONDS):
                    db = stack.enter_context(closing(self._file.connect()))
                    try:
                        index = RunIndex(prepare(db), self.layout, self._note, self._file.vouch)
                        self._refresh(index, needs_facts, tidies=True)
                    except BaseException:
                        db.close()  # rolls back
                        raise
                    finally:
                        self._file.vouch()
                return question(index)
        except sqlite3.DatabaseError as error:
            if type(error) in (sqlite3.DatabaseError, sqlite3.IntegrityError):  # damaged, not busy or out of room
                with self._file.locked(_LOOKUP_WAIT_SECONDS):
                    self._file.discard()
            raise

    def _ask_privately(
        self, question: Callable[[RunIndex], T], needs_facts: bool, connect: Callable[[], sqlite3.Connection]
    ) -> T:
        # Taken, not shared: another thread that asks meanwhile makes its own.
        db, self._private = self._private or connect(), None
        try:
            index = RunIndex(prepare(db), self.layout, self._note, lambda: None)
            self._refresh(index, needs_facts, tidies=False)
            answer = question(index)
            db.execute("COMMIT")
        except BaseException:
            db.close()
            raise
        if self._look_only or (self.layout.journal.is_dir() and not may_write(self.layout)):
            self._private = db
        else:
            db.close()
        return answer

    def _refresh(self, index: RunIndex, needs_facts: bool, *, tidies: bool) -> None:
        began = time.monotonic()
        index.survey(tidies=tidies)
        if needs_facts:
            index.read_changed_runs(self._progress)
            if time.monotonic() - began > _STILL_FRESH_SECONDS:
                index.survey(tidies=tidies)
                index.read_changed_runs(None)
        index.commit()

    def _keeps_an_index(self) -> bool:
        if self._look_only or not may_write(self.layout):
            return False
        return self.layout.journal.is_dir() or len(self.layout.trace_ids()) >= _WORTH_A_JOURNAL


def _latest(index: RunIndex) -> Run | None:
    newest = Tables(index.db).select(RunFilter(with_trials=False), limit=1)
    return next(iter(list(index.load([run.trace_id for run in newest]))), None)


def _two_starting(index: RunIndex, prefix: str) -> list[Run]:
    """Enough to tell that a prefix is ambiguous. An id that holds no run does not make it so."""
    return list(islice(index.load(index.ids_starting(prefix)[:_IDS_AT_ONCE]), 2))
