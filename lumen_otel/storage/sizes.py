"""Know how large a directory is without looking at each of its files in every process."""

from __future__ import annotations

import math
import os
import time
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from lumen_otel.storage.layout import Layout

FEW_FILES = 256  # a journal of no more is measured each time, and has no tally
LONGEST_TRUST_SECONDS = 3600
_LEAST_REST = 20  # between measurements, as a multiple of the last one's CPU
_MOST_TALLY_BYTES = 32 * 1024


class Reading(NamedTuple):
    size: int  # as measured
    added: float  # since, before compression
    age_seconds: float
    cpu_seconds: float  # that measuring took

    def is_stale(self, *, may_be_over: bool, trusted_for: float = LONGEST_TRUST_SECONDS) -> bool:
        if not 0 <= self.age_seconds < min(trusted_for, LONGEST_TRUST_SECONDS):
            return True
        return may_be_over and self.age_seconds >= _LEAST_REST * self.cpu_seconds


class Tally:
    """A file of numbers that processes share: a measurement, and what each has written since. It is a cache."""

    def __init__(self, layout: Layout, name: str) -> None:
        self._layout = layout
        self._path = layout.journal / f"{name}.tally"

    def read(self) -> Reading | None:
        try:
            with open(self._path, "rb") as file:
                size, at_ms, cpu_us = map(int, file.readline(100).split())
                rest = file.read(_MOST_TALLY_BYTES)
            added = sum(map(int, rest.split())) if len(rest) < _MOST_TALLY_BYTES else math.inf
            return Reading(size, float(added), time.time() - at_ms / 1e3, cpu_us / 1e6)
        except (OSError, ValueError, OverflowError):
            return None

    def restart(self, size: int, cpu_seconds: float) -> None:
        with suppress(OSError):
            self._layout.replace(self._path, b"%d %d %d\n" % (size, time.time() * 1e3, cpu_seconds * 1e6))

    def add(self, size: int) -> None:
        if size:
            with suppress(OSError), open(os.open(self._path, os.O_WRONLY | os.O_APPEND), "wb") as file:
                file.write(b"%d\n" % size)

    def discard(self) -> None:
        with suppress(OSError):
            self._path.unlink()


class JournalSize:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.tally = Tally(layout, "size")

    def at_a_glance(self) -> int:
        """For a call that is waiting: as last measured, or else the size of a few files."""
        size, is_whole = self._of_a_few()
        reading = None if is_whole else self.tally.read()
        return size if reading is None else reading.size

    def after_adding(self, added: int, cap: float) -> int:
        """Measures a large journal only if it may be over the cap, or no process has for an hour."""
        size, is_whole = self._of_a_few()
        if is_whole:
            return size
        self.tally.add(added)
        reading = self.tally.read()
        if reading is not None and not reading.is_stale(may_be_over=reading.size + reading.added > cap):
            return reading.size
        began = time.thread_time()
        size = self._layout.size()
        self.tally.restart(size, time.thread_time() - began)
        return size

    def _of_a_few(self) -> tuple[int, bool]:
        size, few = 0, []
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self._layout.journal) as entries:
            few = [entry.path for entry in islice(entries, FEW_FILES + 1)]
        for path in few:
            with suppress(FileNotFoundError):
                size += os.stat(path).st_size  # not the entry's own, which Windows lets lag while a file is open
        return size, len(few) <= FEW_FILES
