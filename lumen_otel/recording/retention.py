"""Prune a trace directory by its retention settings, with the processes that record to it taking turns."""

from __future__ import annotations

import math
import time
from contextlib import suppress

from lumen_otel.core.config import Settings
from lumen_otel.core.system import locks
from lumen_otel.sources.directory.source import TraceDirectory
from lumen_otel.storage.deletion.delete import DeletionError, remove_runs
from lumen_otel.storage.deletion.expiry import Batch, Expiry
from lumen_otel.storage.layout import Layout
from lumen_otel.storage.recovery import settle_dead_writers

# Shares of the size limit. The room between them saves rewriting a segment for each new run.
_PRUNE_FROM, _PRUNE_TO = 0.9, 0.8
_WAIT_SECONDS = 0.2  # for a command that holds a lock. The next turn finishes the job.


def prune(layout: Layout, settings: Settings, limit: float, *, until: float = math.inf) -> int | None:
    """Returns the size that is left. None if another process is in the way, or if `until` came with more to do.

    `until` is by `time.monotonic`.
    """
    with suppress(TimeoutError, DeletionError), locks.holding(layout.journal / "retention.lock", timeout=0):
        settle_dead_writers(layout)
        before = time.time() - (settings.retention_days or math.inf) * 86400
        waiting_bytes = 0  # of deleted runs, which live writers are about to remove
        if layout.deleted_runs():  # a deletion was cut short, or waits for a writer
            waiting_bytes = _remove(layout, Batch(set(), set()))
        gone: Batch | None = None
        while True:
            expiry = Expiry(layout)
            size = expiry.size - (waiting_bytes if layout.deleted_runs() else 0)
            excess = size - limit * _PRUNE_TO if size > limit * _PRUNE_FROM else 0
            batch = expiry.next_batch(before=before, excess=excess)
            if not batch.trace_ids or batch == gone:
                return size
            if gone is not None and time.monotonic() > until:
                break
            waiting_bytes, gone = _remove(layout, batch), batch
    return None


def _remove(layout: Layout, batch: Batch) -> int:
    """Returns the bytes that wait in live writers' segments."""

    def forget(unwanted: set[str]) -> None:
        TraceDirectory(layout.root).forget(unwanted, wait_seconds=_WAIT_SECONDS)

    return remove_runs(layout, batch.trace_ids, forget, writers=batch.writers, wait_seconds=_WAIT_SECONDS).waiting_bytes
