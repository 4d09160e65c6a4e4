"""Count what one destination did not get, and say so without repeating it."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from lumen_otel.core import faults
from lumen_otel.core.formatting import counted
from lumen_otel.core.system import fork
from lumen_otel.distro.export.exporters import ExportTarget

OUTAGE_SECONDS = 10.0  # a shorter one is not worth a warning

dropped_spans: Counter[str] = Counter()  # by reason, for metrics
fork.register(fork.Part.DROPPED_SPANS, in_child=dropped_spans.clear)


class ExportLosses:
    """It warns of the first outage and of the first loss as they happen, and gives the total at exit."""

    def __init__(self, where: ExportTarget, noun: str, *, is_quiet: bool = False) -> None:
        self._where = where
        self._noun = noun
        self._is_quiet = is_quiet
        self.reset()

    def reset(self) -> None:
        self.count = self._last_total = 0
        self._cause = ""
        self._oldest_ns = 0
        self._failing_since: float | None = None
        self._has_told_of_outage = self._has_summed_up = self._is_summing_up = False

    def note_unsent(self, time_ns: int, *, is_only_one: bool) -> None:
        if time_ns < self._oldest_ns or (is_only_one and not self.count):
            self._oldest_ns = time_ns

    def note_success(self) -> None:
        self._failing_since, self._has_summed_up = None, False

    def note_failure(self, status: str) -> None:
        self._failing_since = self._failing_since or time.monotonic()
        if not self._has_told_of_outage and time.monotonic() - self._failing_since >= OUTAGE_SECONDS:
            self._has_told_of_outage = True
            self._warn(f"{self._where.name} takes no {self._noun}s{status}. They are kept, and sent when it does.")

    def add(self, count: int, reason: str, cause: str) -> None:
        is_first = not self.count
        self.count, self._cause = self.count + count, cause
        if self._noun == "span":
            dropped_spans[reason] += count
        if is_first and not self._is_summing_up:
            self._warn(f"{self._where.name} {cause}, so some {self._noun}s were not exported. {self._advice()}")

    @contextmanager
    def summing_up(self) -> Iterator[None]:
        """A loss within the block is left to `sum_up`."""
        self._is_summing_up = True
        try:
            yield
        finally:
            self._is_summing_up = False

    def sum_up(self, unsent: int, *, is_failing: bool) -> None:
        """Once, unless the program has gone on and the destination has recovered."""
        if self._has_summed_up or (total := self.count + unsent) in (0, self._last_total):
            return
        self._has_summed_up, self._last_total = True, total
        cause, amount = self._cause, f"{counted(total, self._noun)} {'was' if total == 1 else 'were'}"
        if unsent and is_failing:
            cause = "is out of reach or failing"
        elif unsent:  # the batch that is under way may yet arrive
            cause, amount = "did not answer in time", f"up to {amount}"
        self._warn(f"{self._where.name} {cause}, so {amount} not exported. {self._advice()}")

    def _advice(self) -> str:
        if not self._where.is_otlp:
            return "The local record has the runs."
        since = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(self._oldest_ns // 10**9))
        return f"To send the recorded runs: lumen push --since {since}"

    def _warn(self, message: str) -> None:
        if not self._is_quiet:
            faults.report("export", message, repeats=True)
