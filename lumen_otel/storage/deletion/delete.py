"""Remove runs from a trace directory, beside live writers, in steps that a kill cannot leave half seen."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from lumen_otel.core.model.run import Run
from lumen_otel.core.system import locks
from lumen_otel.core.system.files import retry_if_busy
from lumen_otel.storage.graph_threads import clear_marks_of
from lumen_otel.storage.jobs import JobFiles
from lumen_otel.storage.journal.records import NewerFormatError
from lumen_otel.storage.journal.segments import lift_tombstones, put_back, runs_in, segment_files, without_runs
from lumen_otel.storage.journal.tombstones import sole_deleter, write_tombstones
from lumen_otel.storage.layout import OPEN, SEALED, Layout, sync_folder, writer_of
from lumen_otel.storage.sizes import JournalSize
from lumen_otel.storage.trials import TrialFiles

_RESUME_MARKS = "[0-9a-f]" * 32 + ".resumed"
_OTHER_DELETER_SECONDS = 10
_LEFT_OVER_AFTER_SECONDS = 2  # a temporary file that is in use grows, or is renamed, well within this


class DeletionError(ValueError):
    """Nothing was deleted. The message says why."""


@dataclass
class Removal:
    freed_bytes: int = 0
    waiting_bytes: int = 0  # in live writers' open segments
    waiting_runs: set[str] = field(default_factory=set)
    problems: list[str] = field(default_factory=list)
    is_complete: bool = True  # False when a segment that may hold the runs was left alone


def remove_runs(
    layout: Layout,
    trace_ids: Iterable[str],
    forget: Callable[[set[str]], object],
    known_spans: Mapping[str, Set[str]] | None = None,
    *,
    writers: Set[str] | None = None,
    wait_seconds: float = _OTHER_DELETER_SECONDS,
) -> Removal:
    """Also finishes any earlier deletion. `forget` drops the runs from caches, once their files are gone.

    `known_spans` gives the runs' spans by segment, for where damage took the records that name their run.
    `writers` are those of all the runs' segments, if known, which saves a look into every other.
    """
    trace_ids = set(trace_ids)
    if not trace_ids and not layout.journal.is_dir():
        return Removal()
    layout.journal.mkdir(mode=0o700, exist_ok=True)
    if hasattr(os, "geteuid") and layout.journal.stat().st_uid != os.geteuid():
        raise DeletionError(f"{layout.root} belongs to another user, who could not read files that you rewrote")
    with ExitStack() as held:
        try:
            held.enter_context(sole_deleter(layout, wait_seconds))
        except TimeoutError:
            raise DeletionError(f"Another prune or delete is at work in {layout.root}; try again after it") from None
        if unfinished := layout.deleted_runs():
            trace_ids, writers = trace_ids | unfinished, None
        write_tombstones(layout, trace_ids, set())
        with layout.exclusive():
            pass  # whoever was writing a trace file has finished, and whoever is next sees the tombstones
        removal = _sweep(layout, trace_ids, known_spans or {}, writers, dry_run=False)
        forget(trace_ids)
        _remove_resume_marks(layout)
        clear_marks_of(layout, trace_ids)
        JobFiles(layout).forget(trace_ids)
        TrialFiles(layout).forget(trace_ids)
        _remove_leftovers(layout)
        JournalSize(layout).tally.discard()
        sync_folder(layout.root)
        sync_folder(layout.journal)
        write_tombstones(layout, set(), removal.waiting_runs)
    lift_tombstones(layout)  # a writer may have sealed meanwhile, and left
    if not (removal.waiting_runs & layout.deleted_runs()):
        removal.freed_bytes += removal.waiting_bytes
        removal.waiting_bytes, removal.waiting_runs = 0, set()
    return removal


def is_being_resumed(layout: Layout, run: Run) -> bool:
    """Its program may have yet to read it."""
    return any(locks.is_held(layout.resume_mark(writer)) for writer in {span.writer for span in run.spans})


def has_a_resume_under_way(layout: Layout) -> bool:
    return any(map(locks.is_held, layout.journal.glob(_RESUME_MARKS)))


def preview_removal(layout: Layout, trace_ids: Iterable[str]) -> Removal:
    return _sweep(layout, set(trace_ids) | layout.deleted_runs(), {}, None, dry_run=True)


def _sweep(
    layout: Layout, trace_ids: Set[str], known_spans: Mapping[str, Set[str]], writers: Set[str] | None, *, dry_run: bool
) -> Removal:
    removal = Removal()
    if not trace_ids:
        return removal
    for trace_id in trace_ids:
        layout.pause()
        for path in (layout.trace_file(trace_id), layout.sidecar_file(trace_id)):
            with suppress(FileNotFoundError):
                removal.freed_bytes += path.stat().st_size
                if not dry_run:
                    retry_if_busy(path.unlink)
    unended: dict[str, frozenset[str]] = {}
    for file in segment_files(layout, writers):
        writer = writer_of(file.stem)
        try:
            held = {trace_id for trace_id in runs_in(layout, file) if trace_id in trace_ids}
            is_holder = bool(held) or file.stem in known_spans
            if not is_holder and not unended.get(writer):
                continue
            is_live = file.suffix == OPEN and layout.is_alive(writer)  # asked first: a dead writer adds nothing
            size = file.stat().st_size
            parts, scrubbed = without_runs(layout, file, trace_ids, unended.get(writer, frozenset()))
            unended[writer] = scrubbed.unended
            if scrubbed.is_damaged and file.stem in known_spans:
                parts, scrubbed = without_runs(layout, file, trace_ids, known_spans[file.stem])
            if not (scrubbed.is_changed or (is_holder and scrubbed.is_damaged)):
                continue
            left = sum(map(len, parts or ())) if is_live or dry_run else _rewrite(layout, file, parts)
            smaller_by = max(size - left, 0)
            if is_live:
                removal.waiting_bytes += smaller_by
                removal.waiting_runs |= held
                continue
        except FileNotFoundError:
            continue  # it was sealed meanwhile, and its sealed file comes next
        except NewerFormatError as error:
            removal.problems.append(f"{error}. It was left alone, and may hold some of what was to be deleted")
            removal.is_complete = False
            continue
        removal.freed_bytes += smaller_by
        if scrubbed.is_damaged:
            removal.problems.append(
                f"journal segment {file.stem} is damaged. Its unreadable bytes may be a deleted run's, "
                f"so they {'would be' if dry_run else 'were'} removed too"
            )
    return removal


def _rewrite(layout: Layout, file: Path, parts: Iterable[bytes] | None) -> int:
    """Returns the new size."""
    # A reader seals a dead writer's segment under this lock.
    with nullcontext() if file.suffix == SEALED else layout.exclusive():
        file.stat()
        put_back(layout, file, parts)
        if file.suffix == OPEN and parts is None:
            retry_if_busy(layout.writer_lock(writer_of(file.stem)).unlink, missing_ok=True)
        return 0 if parts is None else file.stat().st_size


def _remove_resume_marks(layout: Layout) -> None:
    """`lumen resume` keeps one for each process that it continued. It serves all of that process's runs."""
    in_use = {layout.resume_mark(writer_of(segment)).stem for segment in layout.segments()}
    for path in layout.journal.glob(_RESUME_MARKS):
        if path.stem not in in_use and not locks.is_held(path):
            retry_if_busy(path.unlink, missing_ok=True)


def _remove_leftovers(layout: Layout) -> None:
    """A process that was killed while it replaced a file left a copy, of any run."""
    deadline = time.monotonic() + _LEFT_OVER_AFTER_SECONDS
    sizes = {}
    for path in layout.temporary_files():
        with suppress(FileNotFoundError):
            sizes[path] = path.stat().st_size
    for path, size in sizes.items():
        with suppress(FileNotFoundError):
            while time.time() - path.stat().st_mtime < _LEFT_OVER_AFTER_SECONDS and time.monotonic() < deadline:
                time.sleep(0.02)
            if path.stat().st_size == size:  # else a large segment is being sealed
                retry_if_busy(path.unlink)
