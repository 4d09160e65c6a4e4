"""Prune a trace directory by its retention settings, with the processes that record to it taking turns."""

from __future__ import annotations

import math
import time
from contextlib import suppress

from lumen_otel.core.config import Settings
from lumen_otel.core.system import locks
from lumen_otel.sources.directory.source import TraceDirectory
from lumen_otel.storage.deletion.delete import DeletionError, remove_runs
from lumen_otel.storage.deletion.expiry import Expiry
from lumen_otel.storage.deletion.footprint import recordings_size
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
        size = recordings_size(layout)
        max_bytes = int(limit * _PRUNE_TO) if size > limit * _PRUNE_FROM else None
        before = time.time() - (settings.retention_days or math.inf) * 86400
        if layout.deleted_runs():  # a deletion was cut short, or waits for a writer
            size = _remove(layout, [])
        gone: list[str] = []
        while (going := Expiry(layout).next_batch(before=before, max_bytes=max_bytes)) and going != gone:
            if gone and time.monotonic() > until:
                return None
            size, gone = _remove(layout, going), going
            if size <= limit * _PRUNE_FROM:
                max_bytes = None
        return size
    return None


def _remove(layout: Layout, trace_ids: list[str]) -> int:
    """Returns the size that is left."""

    def forget(unwanted: set[str]) -> None:
        TraceDirectory(layout.root).forget(unwanted, wait_seconds=_WAIT_SECONDS)

    removal = remove_runs(layout, trace_ids, forget, wait_seconds=_WAIT_SECONDS)
    return recordings_size(layout) - removal.waiting_bytes
