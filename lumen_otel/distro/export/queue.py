"""Batch spans or events to one exporter, so that a dead or slow collector costs the program no time, and loses none."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from lumen_otel.core import faults
from lumen_otel.core.system import fork
from lumen_otel.distro.export.backlog import Backlog
from lumen_otel.distro.export.delivery import Delivery, Verdict, deliver
from lumen_otel.distro.export.exporters import ExportTarget, new_exporter
from lumen_otel.distro.export.losses import ExportLosses
from lumen_otel.distro.export.variables import whole_number
from lumen_otel.recording.background import Background, condition
from lumen_otel.storage.layout import Layout

T = TypeVar("T")

THREAD_NAME = "lumen-export"
MAX_QUEUE_BYTES = 64 * 1024 * 1024
MAX_BATCH_BYTES = 2 * 1024 * 1024  # with one more span on top, still under gRPC's usual 4 MiB
PAUSES = (0.25, 0.5, 1.0, 2.0, 5.0)  # seconds after each failure in a row; the last one repeats
MAX_DRAIN_SECONDS = 30.0
_CATCH_UP_BATCH = 4096  # a collector that is slow to answer takes as many batches a minute, whatever their size
_FLUSH_TRIES = 3
_MAX_STRIKES = 5


@dataclass
class _Batch:
    items: list[object]  # as the exporter takes them
    taken_at_failure: int | None = None  # how many batches the destination had taken when this one last failed
    strikes: int = 0  # how often it failed although another had been taken meanwhile


class BatchQueue(Generic[T]):
    """Items wait in memory, then in a backlog on disk, until the destination takes them or refuses them for good.

    The SDK's own batcher drops what it has no room for, ignores timeouts, and bounds spans but not bytes.
    """

    def __init__(
        self, where: ExportTarget, layout: Layout, losses: ExportLosses, prefix: str, *, max_waiting: int, delay_ms: int
    ) -> None:
        self.where = where
        self._losses = losses
        self._max_waiting = whole_number(f"{prefix}_MAX_QUEUE_SIZE", max_waiting)
        chosen_batch = whole_number(f"{prefix}_MAX_EXPORT_BATCH_SIZE", 0)
        self._max_batch, self._max_catch_up_batch = chosen_batch or 512, chosen_batch or _CATCH_UP_BATCH
        self._delay = whole_number(f"{prefix}_SCHEDULE_DELAY", delay_ms) / 1000
        self._background = Background(THREAD_NAME, self._send_all, self._delay)
        self._backlog = Backlog(layout)
        self.reset()

    def size_of(self, item: T) -> int:
        """About how much memory it holds."""
        raise NotImplementedError

    def sent_size_of(self, item: T) -> int:
        return self.size_of(item)

    def time_of(self, item: T) -> int:
        raise NotImplementedError

    def exportable(self, item: T) -> object:
        raise NotImplementedError

    def packed(self, item: T) -> bytes:
        raise NotImplementedError

    def unpacked(self, entry: bytes) -> object:
        """As `exportable` would have made it."""
        raise NotImplementedError

    def packs_whole(self) -> bool:
        return True

    def reset(self) -> None:
        """Also for a forked child, which must share neither its parent's spans nor its connection."""
        self._background.reset()
        self._backlog.clear()
        self._losses.reset()
        self._exporter: Any = None
        self._waiting: deque[tuple[T, int]] = deque()
        self._in_hand: deque[_Batch] = deque()
        self._changed = condition()
        self._sending = threading.Lock()
        self._bytes = self._added = self._settled = self._taken = self._failures = 0
        self._answer_seconds = 0.0
        self._has_given_up = self._is_stopped = False
        self._set_failures_in_a_row(0)

    def prepare(self) -> None:
        """Some Pythons start no thread once they are exiting, which is when a short script's spans are sent."""
        self._background.ensure_running()

    def wake(self) -> None:
        if not self._failures_in_a_row:
            self._background.wake()

    def stop(self) -> None:
        with self._changed:
            self._is_stopped = True
            self._backlog.clear()
        self._background.stop(timeout=0)

    def before_fork(self) -> None:
        """A thread that is not running holds no lock for the child to inherit."""
        if self._settled == self._added:
            self._background.stop(timeout=1.0)

    def add(self, item: T) -> None:
        fork.catch_up()
        size, time_ns = self.size_of(item), self.time_of(item)
        is_long = len(self._waiting) >= self._max_waiting and self.packs_whole()
        # Once there is a backlog, all go behind it, which keeps them in order.
        is_for_backlog = is_long or self._bytes > MAX_QUEUE_BYTES or bool(self._backlog)
        entry = self._pack(item) if is_for_backlog else None
        with self._changed:
            self._losses.note_unsent(time_ns, is_only_one=self._settled == self._added)
            is_kept = (entry is not None and self._backlog.put(entry)) or self._keep_in_memory(item, size)
            self._added += is_kept
        self._background.ensure_running()
        if not is_kept:
            self._losses.add(1, "queue_full", "is not keeping up, and there is no room for more")
        elif is_for_backlog or len(self._waiting) >= self._max_batch or self._bytes >= MAX_BATCH_BYTES:
            self.wake()

    def flush(self, timeout: float) -> bool:
        """Whether all have been taken. It does not wait out an outage."""
        fork.catch_up()
        lost = self._losses.count
        with self._changed:
            goal = self._added
            if self._has_settled(goal):
                return True
            max_failures = self._try_at_once()
            self._changed.wait_for(lambda: self._has_settled(goal) or self._failures >= max_failures, timeout)
            return self._has_settled(goal) and self._losses.count == lost

    def drain(self, timeout: float) -> None:
        """Flush while the destination keeps answering, at most `timeout` later than last time. Say what is left."""
        fork.catch_up()
        with self._losses.summing_up():
            with self._changed:
                if not self._has_given_up and self._settled < self._added:
                    self._wait_while_answered(timeout)
                    self._has_given_up = self._settled < self._added
                unsent = self._added - self._settled
            self._losses.sum_up(unsent, is_failing=bool(self._failures_in_a_row))
        self.wake()

    def _pack(self, item: T) -> bytes | None:
        with faults.contained("putting off an export"):
            return self.packed(item)
        return None

    def _keep_in_memory(self, item: T, size: int) -> bool:
        if self._bytes > MAX_QUEUE_BYTES:
            return False
        self._waiting.append((item, size))
        self._bytes += size
        return True

    def _has_settled(self, goal: int) -> bool:
        return self._settled >= goal and all(batch.taken_at_failure is None for batch in self._in_hand)

    def _try_at_once(self) -> int:
        """Returns the count of failures at which to stop waiting."""
        # During an outage, one try that begins from now on.
        tries = 1 + self._sending.locked() if self._failures_in_a_row else _FLUSH_TRIES
        max_failures = self._failures + tries
        if self._background.ensure_running():
            self._background.wake()
            return max_failures
        self._send_all()  # Python is exiting, and starts no thread
        return 0

    def _wait_while_answered(self, timeout: float) -> None:
        deadline, max_failures = time.monotonic() + MAX_DRAIN_SECONDS, self._try_at_once()
        while self._settled < self._added and self._failures < max_failures:
            patience = min(timeout + 2 * self._answer_seconds, deadline - time.monotonic())
            if not self._wait_for_progress(patience, max_failures):
                return
            max_failures = self._failures + _FLUSH_TRIES

    def _wait_for_progress(self, timeout: float, max_failures: int) -> bool:
        settled = self._settled
        self._changed.wait_for(lambda: self._settled > settled or self._failures >= max_failures, timeout)
        return self._settled > settled

    # --- The sending thread

    def _send_all(self) -> None:
        """A thread that was told to stop, as for a fork, may still be sending when the next one starts."""
        if not (sending := self._sending).acquire(blocking=False):
            return
        try:
            self._send_until_failure()
        finally:
            sending.release()
        if (self._waiting or self._backlog) and not self._is_stopped:
            self.wake()

    def _send_until_failure(self) -> None:
        while not self._is_stopped and (batch := self._next_batch()) is not None:
            began = time.monotonic()
            delivery = self._deliver(batch)
            if delivery.verdict in (Verdict.AWAY, Verdict.FAILED):
                self._put_off(batch, delivery)
                return
            self._answer_seconds = time.monotonic() - began
            self._conclude(batch, delivery)

    def _next_batch(self) -> _Batch | None:
        # Only another batch can show whether the fault is in the destination or in the one that failed.
        has_lone_suspect = len(self._in_hand) == 1 and self._in_hand[0].taken_at_failure == self._taken
        if not self._in_hand or has_lone_suspect:
            batches = self._from_memory() if self._waiting else self._from_backlog()
            with self._changed:
                self._in_hand.extendleft(reversed(batches))
        return self._in_hand[0] if self._in_hand else None

    def _from_memory(self) -> list[_Batch]:
        items: list[T] = []
        size = 0
        with self._changed:
            while self._waiting and len(items) < self._max_batch and size < MAX_BATCH_BYTES:
                item, item_size = self._waiting.popleft()
                items.append(item)
                size += item_size
            self._bytes -= size
        with faults.contained("preparing an export"):
            return [_Batch([*map(self.exportable, part)]) for part in self._in_parts(items)]
        self._lose(len(items), "could not be sent a batch")
        return []

    def _in_parts(self, items: list[T]) -> Iterator[list[T]]:
        """Content is made only now, and may be many times the size of what it is made from."""
        start = size = 0
        for end, item in enumerate(items, 1):
            size += self.sent_size_of(item)
            if size >= MAX_BATCH_BYTES or end == len(items):
                yield items[start:end]
                start, size = end, 0

    def _from_backlog(self) -> list[_Batch]:
        with self._changed:
            waiting = len(self._backlog)
            entries = self._backlog.take(self._max_catch_up_batch, MAX_BATCH_BYTES)
        if entries:
            with faults.contained("reading an export's backlog"):
                return [_Batch([*map(self.unpacked, entries)])]
        if waiting:
            self._lose(len(entries) or waiting, "could not be sent its backlog")
        return []

    def _deliver(self, batch: _Batch) -> Delivery:
        with faults.contained("exporting a batch"):
            self._exporter = self._exporter or new_exporter(self.where.make)
            return deliver(self._exporter, batch.items)
        return Delivery(Verdict.FAILED)

    def _put_off(self, batch: _Batch, delivery: Delivery) -> None:
        self._losses.note_failure(delivery.shown_status)
        with self._changed:
            if delivery.verdict is Verdict.FAILED:
                batch.strikes += batch.taken_at_failure not in (None, self._taken)
                batch.taken_at_failure = self._taken
                self._in_hand.rotate(-1)
            if batch.strikes == _MAX_STRIKES:
                self._in_hand.pop()
            self._failures += 1
            self._set_failures_in_a_row(self._failures_in_a_row + 1)
            self._changed.notify_all()
        if batch.strikes == _MAX_STRIKES:
            self._lose(len(batch.items), "keeps failing on one batch")

    def _conclude(self, batch: _Batch, delivery: Delivery) -> None:
        half = len(batch.items) // 2 if delivery.verdict is Verdict.TOO_LARGE else 0
        with self._changed:
            self._in_hand.popleft()
            if half:
                self._in_hand.extendleft([_Batch(batch.items[half:]), _Batch(batch.items[:half])])
            self._has_given_up = False
            self._set_failures_in_a_row(0)
        if delivery.verdict is Verdict.TAKEN:
            self._taken += 1
            self._losses.note_success()
            self._settle(len(batch.items))
        elif not half:
            self._lose(len(batch.items), f"refused a batch{delivery.shown_status}")

    def _lose(self, count: int, what: str) -> None:
        self._losses.add(count, "export_failed", what)
        self._settle(count)

    def _settle(self, count: int) -> None:
        with self._changed:
            self._settled += count
            self._changed.notify_all()

    def _set_failures_in_a_row(self, count: int) -> None:
        self._failures_in_a_row = count
        self._background.interval = PAUSES[min(count, len(PAUSES)) - 1] if count else self._delay
