"""The slow work on a trace directory, on a thread of its own that lasts only as long as there is some."""

from __future__ import annotations

import math
import os
import time
from contextlib import suppress

from lumen_otel.core import faults
from lumen_otel.core.config import Settings
from lumen_otel.core.system.greenlets import patched_by
from lumen_otel.recording.background import Background
from lumen_otel.recording.program import PLAN_VARIABLE
from lumen_otel.storage.journal.segments import seal
from lumen_otel.storage.journal.writer import MOST_SEGMENT_BYTES
from lumen_otel.storage.layout import Layout
from lumen_otel.storage.recovery import may_write
from lumen_otel.storage.sizes import LONGEST_TRUST_SECONDS, Tally

EXIT_SECONDS = 1.0  # after which an exiting process starts on no more runs
LONGEST_EXIT_SECONDS = 10.0
_SHARE_OF_THE_CAP = 0.8  # the rest is for what is written while runs are deleted
_FAR_BEHIND = 2  # times the cap
_LEAST_SEGMENTS = 8  # within the size limit, so that pruning one leaves the rest
_REST_AFTER_PRUNING = 1000  # as a multiple of its CPU, unless the directory fills first
_RETRY_SECONDS = 2.0


class _Interrupted(Exception):
    """Whatever was under way is left as a kill would leave it, for the next turn."""


class Upkeep:
    """Seals the segments that are too large to hold up trace files, and applies the retention settings."""

    def __init__(self, settings: Settings) -> None:
        self.to_seal: set[str] = set()
        self._settings = settings
        self._limit = math.inf
        if settings.retention_gb is not None:
            self._limit = min(settings.retention_gb, settings.max_size_gb * _SHARE_OF_THE_CAP) * 1e9
        # A fork's or a resume's processes have yet to read the recording.
        self._prunes = bool(settings.retention_days or settings.retention_gb) and PLAN_VARIABLE not in os.environ
        self._layout = Layout(settings.trace_dir, self._pause)
        self._tally = Tally(self._layout, "retention")
        self._background = Background("lumen-upkeep", self._work, interval=0)
        self._counted = 0
        self._retry_at = 0.0
        self._has_failed = self._is_working = False
        self._closed_at: int | None = None  # the bytes written by the last turn; a later step opens it again

    @property
    def most_segment_bytes(self) -> int:
        return int(min(self._limit / _LEAST_SEGMENTS, MOST_SEGMENT_BYTES))

    def will_make_room(self, size: int) -> bool:
        """For a journal that is over the cap: false if pruning it was not enough, or is far behind."""
        if size > _FAR_BEHIND * self._settings.max_size_gb * 1e9:
            return False
        if not self._prunes or self._limit == math.inf or self._has_failed or not may_write(self._layout):
            return False
        last = self._tally.read()
        return last is None or last.size <= self._limit or last.age_seconds > LONGEST_TRUST_SECONDS

    def tend(self, bytes_written: int) -> None:
        if bytes_written == self._closed_at:
            return
        self._closed_at = None
        self._count(bytes_written)
        if time.monotonic() >= self._retry_at and (self.to_seal or self._is_due()):
            self._background.ensure_running()

    def stop(self) -> None:
        self._background.stop(timeout=1.0)

    def take_last_turn(self, bytes_written: int) -> None:
        """A short program takes its turn here, or a directory that only those record to would never be pruned."""
        self._count(bytes_written)
        began = time.monotonic()

        def give_up_in_time() -> None:
            if time.monotonic() - began > LONGEST_EXIT_SECONDS:
                raise _Interrupted

        self._closed_at = bytes_written
        with faults.contained("deleting old runs"):
            try:
                while self._is_working:  # until its next pause
                    give_up_in_time()
                    time.sleep(0.002)
                if self._is_due():
                    self._prune(Layout(self._layout.root, give_up_in_time), until=began + EXIT_SECONDS)
            except _Interrupted:
                if self._prunes:  # so that not every exit waits
                    last = self._tally.read()
                    self._tally.restart(last.size if last else 0, LONGEST_EXIT_SECONDS)

    def _count(self, bytes_written: int) -> None:
        if self._prunes:
            added, self._counted = bytes_written - self._counted, bytes_written
            self._tally.add(2 * added)  # trace files take about as much again

    def _is_due(self) -> bool:
        if not (self._prunes and self._layout.journal.is_dir() and may_write(self._layout)):
            return False
        last = self._tally.read()
        if last is None or last.size <= self._limit < last.size + last.added:
            return True
        return last.is_stale(may_be_over=last.size > self._limit, trusted_for=_REST_AFTER_PRUNING * last.cpu_seconds)

    def _work(self) -> None:
        self._is_working, self._retry_at = True, time.monotonic() + _RETRY_SECONDS
        try:
            # The journal's own writes report a disk's trouble, and a segment is as readable unsealed.
            with suppress(_Interrupted, OSError):
                self._pause()
                is_done = not self._is_due() or self._prune(self._layout)
                for segment in sorted(self.to_seal):
                    seal(self._layout, segment)
                    self.to_seal.discard(segment)
                if is_done:
                    self._retry_at = 0
        finally:
            self._background.stop(timeout=0)
            self._is_working = False

    def _prune(self, layout: Layout, until: float = math.inf) -> bool:
        from lumen_otel.recording.retention import prune  # it loads the readers, which few programs need

        began = time.thread_time()
        try:
            size = prune(layout, self._settings, self._limit, until=until)
        except OSError as error:
            self._has_failed = True
            faults.report("retention", f"old runs in {layout.root} cannot be deleted ({error.strerror or error}).")
            return False
        self._has_failed = False
        if size is not None:
            self._tally.restart(size, time.thread_time() - began)
        return size is not None

    def _pause(self) -> None:
        if patched_by("threading"):
            time.sleep(0)  # the program's greenlets run only when this one lets them
        if self._closed_at is not None or not self._background.is_running:
            raise _Interrupted
