"""Check that the trace directory can be written, has room, and is not damaged."""

from __future__ import annotations

import os
import shutil
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from rich.filesize import decimal

from lumen_otel.cli.doctor.check import Check
from lumen_otel.core.config import Settings
from lumen_otel.sources.directory.source import TraceDirectory

_LITTLE_ROOM = 500_000_000


def describe(settings: Settings) -> Iterator[Check]:
    source = TraceDirectory(settings.trace_dir, look_only=True)
    root, journal = source.layout.root, source.layout.journal
    existing = next(path for path in (root, *root.parents) if os.path.exists(path))
    if blocked := next((path for path in (existing, journal) if os.path.exists(path) and not _is_writable(path)), None):
        yield Check("path", f"{blocked} is not a directory that you can write to, so nothing is recorded", "problem")
    else:
        yield Check("path", f"{root} {'is writable' if existing == root else 'will be made by the first run'}")
    if (free := shutil.disk_usage(existing).free) < _LITTLE_ROOM:
        yield Check("disk", f"{decimal(free)} free; recording stops when the disk is nearly full", "warning")
    if not os.path.isdir(root):
        return
    try:
        statuses = Counter(run.status for run in source.runs())
        source.verify_journal()
        size = source.layout.size()
    except OSError as error:
        yield Check("runs", f"cannot be read: {error}", "problem")
        return
    yield Check("runs", ", ".join(f"{number:,} {status}" for status, number in statuses.most_common()) or "none yet")
    cap = int(settings.max_size_gb * 1e9) if settings.max_size_gb < 1e9 else None
    if cap is not None and size >= cap and settings.retention_gb is not None:
        advice = "content is recorded only if retention_gb can make room. Or run lumen prune"
        yield Check("size", f"{decimal(size)} is over max_size_gb; {advice}", "warning")
    elif cap is not None and size >= cap:
        yield Check("size", f"{decimal(size)} is over max_size_gb, so content is no longer recorded", "problem")
    else:
        yield Check("size", f"{decimal(size)} in the journal, of at most {settings.max_size_gb:g} GB")
    yield from [Check("damage", problem, "problem") for problem in source.problems] or [Check("damage", "none")]


def _is_writable(path: Path) -> bool:
    return os.path.isdir(path) and os.access(path, os.W_OK | os.X_OK)
