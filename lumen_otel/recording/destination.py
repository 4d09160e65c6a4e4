"""One trace directory as a process writes it: never failing the program, and never filling its disk."""

from __future__ import annotations

import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from lumen_otel.core import faults
from lumen_otel.core.config import Settings
from lumen_otel.core.pricing import Pricer
from lumen_otel.core.redaction.masker import Masker
from lumen_otel.core.system.clock import now_ns
from lumen_otel.recording.losses import Losses
from lumen_otel.recording.program import command_id, program_digest
from lumen_otel.recording.upkeep import Upkeep
from lumen_otel.storage import budget_marker
from lumen_otel.storage.journal.records import FORMAT, Header, Record
from lumen_otel.storage.journal.writer import SEGMENT_SECONDS, Journal, SentWithContent, check_free_space
from lumen_otel.storage.layout import Layout
from lumen_otel.storage.sizes import JournalSize
from lumen_otel.storage.trace_files import TraceFileKeeper
from lumen_otel.version import __version__

RETRY_SECONDS = 1.0
SURVEY_SECONDS = 10.0

# Each is told of every write, whether or not the disk takes it.
listeners: list[Callable[[Sequence[Record | SentWithContent]], None]] = []


class Destination:
    def __init__(self, settings: Settings, resource: Callable[[], dict[str, Any]]) -> None:
        self.settings = settings
        self.layout = Layout(settings.trace_dir)
        self.event_filter = settings.event_filter
        self.pricer = Pricer(settings.prices)
        self.prices_are_known = True  # False when lumen.toml, which may set them, cannot be read
        self.masker = Masker(settings.redact, settings.redact_patterns, self.mask_key)
        self._resource = resource
        self._key: bytes | None = None
        self._over_cap: bool | None = None
        self._size = JournalSize(self.layout)
        self._surveyed = -math.inf
        self._retry_at_ns = 0
        self._failure = ""  # why the journal last took nothing
        self._begin()

    @property
    def keeps_content(self) -> bool:
        if self.settings.content_capture != "full":
            return False
        if self._over_cap is None:
            self._check_size(at_a_glance=True)
        return not self._over_cap

    def write(self, entries: Sequence[Record | SentWithContent]) -> bool:
        for listener in listeners:
            listener(entries)
        if self._retry_at_ns and now_ns() < self._retry_at_ns:
            faults.counts["disk"] += 1
        elif self._append(entries):
            return True
        self._losses.add(entries, self._failure)
        return False

    def _append(self, entries: Sequence[Record | SentWithContent]) -> bool:
        try:
            if self._losses.is_pending:
                self._losses.catch_up()
            if entries:
                self.journal.append(entries)
        except OSError as error:
            if faults.is_from_signal_handler(error):  # a TimeoutError is an OSError
                raise
            self._cannot_write(error)
            return False
        self._retry_at_ns = 0
        return True

    def tend(self) -> None:
        """The work that is kept off the call's path."""
        self.journal.close_segment(older_than=SEGMENT_SECONDS)
        if self.journal.written and time.monotonic() - self._surveyed > SURVEY_SECONDS:
            self._check_size()
            try:
                check_free_space(self.layout)
            except FileNotFoundError:
                pass  # the user deleted the directory; the next write makes it again
            except OSError as error:
                self._cannot_write(error)
                self.journal.close_segment()
        if self._losses.is_pending and now_ns() >= self._retry_at_ns:
            self._append(())
        self.flush(everything=False)
        self.upkeep.tend(self.journal.bytes_written)

    def flush(self, *, everything: bool = True) -> bool:
        if self.journal.written:
            budget_marker.note_activity(self.layout, self.settings)
        with self._keeping:
            try:
                self._keeper.catch_up(everything=everything)
            except TimeoutError:
                return False  # other processes are writing theirs. The journal has ours, for the next try or a reader.
            except OSError as error:
                self._report(error)
                return False
        return True

    def close(self) -> None:
        if self._losses.is_pending:
            self._append(())
        self.journal.close_segment()
        self.journal.close_spare()
        self.flush()
        self.journal.release()
        if self.journal.bytes_written:
            self.upkeep.take_last_turn(self.journal.bytes_written)
            with suppress(OSError):
                self._tally_size()

    def renew_lock(self) -> None:
        """Once threads are greenlets: the old one lets them all in, while its holder waits for another process."""
        self._keeping = threading.RLock()

    def after_fork(self) -> None:
        self.journal.forget()
        self._begin()

    def _begin(self) -> None:
        self.upkeep = Upkeep(self.settings)
        self.journal = Journal(
            self.layout, self._header, keeps_a_spare=True, most_segment_bytes=self.upkeep.most_segment_bytes
        )
        self._tallied = 0
        self._losses = Losses(self.journal)
        self._keeper = TraceFileKeeper(self.journal, seal_later=self.upkeep.to_seal.add)
        self._keeping = threading.RLock()
        self.marked_parents: deque[str] = deque(maxlen=256)  # the last spans that are known to have events

    def _header(self, writer: str) -> Header:
        resource = self.masker.attributes(self._resource())
        masks = self.settings.redact, tuple(self.settings.redact_patterns)
        return Header(FORMAT, writer, __version__, *masks, resource, command_id(), program_digest())

    def mask_key(self) -> bytes:
        if self._key is None:
            try:
                self._key = self.layout.mask_key()
            except OSError:
                self._key = os.urandom(32)
        return self._key

    def _tally_size(self) -> int:
        self._surveyed, written = time.monotonic(), self.journal.bytes_written
        added, self._tallied = written - self._tallied, written
        return self._size.after_adding(added, cap=self.settings.max_size_gb * 1e9)

    def _check_size(self, *, at_a_glance: bool = False) -> None:
        try:
            size = self._size.at_a_glance() if at_a_glance else self._tally_size()
            self._over_cap = size > self.settings.max_size_gb * 1e9 and not self.upkeep.will_make_room(size)
        except OSError:
            self._over_cap = False  # the write that follows reports why
        if self._over_cap:
            faults.report(
                "size cap",
                f"{self.layout.root} holds more than {self.settings.max_size_gb:g} GB, so steps are now recorded "
                "without content. Free space there, raise LUMEN_MAX_SIZE_GB, or set LUMEN_RETENTION_GB to delete the "
                "oldest runs.",
            )

    def _cannot_write(self, error: OSError) -> None:
        self._retry_at_ns = now_ns() + int(RETRY_SECONDS * 1e9)
        self._failure = error.strerror or type(error).__name__
        self._report(error)

    def _report(self, error: OSError) -> None:
        faults.report(
            "disk",
            f"cannot write to {self.layout.root} ({error.strerror or error}). The program is not affected, but steps "
            "are not recorded until this is fixed.",
        )


class DiscardingDestination(Destination):
    """For a pure replay, which leaves no record."""

    @property
    def keeps_content(self) -> bool:
        return False

    def write(self, entries: Sequence[Record | SentWithContent]) -> bool:
        return True

    def tend(self) -> None:
        pass

    def mask_key(self) -> bytes:
        return b"discarded"
