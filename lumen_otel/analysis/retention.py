"""Choose the runs that an age or a size leaves no room for, and delete runs."""

from __future__ import annotations

from bisect import bisect_left
from dataclasses import dataclass
from typing import Any, NamedTuple

from lumen_otel.core import spellings
from lumen_otel.core.model.attributes import TRIES
from lumen_otel.core.model.run import TRIAL_TAG, Run
from lumen_otel.sources.directory.source import TraceDirectory
from lumen_otel.sources.queries import RunFilter
from lumen_otel.storage.deletion.delete import (
    DeletionError,
    Removal,
    has_a_resume_under_way,
    is_being_resumed,
    preview_removal,
    remove_runs,
)
from lumen_otel.storage.deletion.footprint import fewest_to_remove, recordings_size
from lumen_otel.storage.trials import TrialFiles


class Candidate(NamedTuple):
    last_seen_ns: int
    trace_id: str
    agent_id: str


@dataclass
class Pruning:
    runs: list[Candidate]  # oldest first
    removal: Removal
    kept_runs: int
    running_runs: int
    kept_bytes: int
    dry_run: bool

    def as_json(self) -> dict[str, Any]:
        return {
            "dry_run": self.dry_run,
            **removal_json([run.trace_id for run in self.runs], self.removal),
            "kept_runs": self.kept_runs,
            "kept_bytes": self.kept_bytes,
            "running_runs": self.running_runs,
        }


def parse_size(text: str) -> int:
    """Raises ValueError. A bare number is refused: 5 meant as gigabytes would delete everything."""
    try:
        return round(spellings.size(text))
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is not a size; give one such as 500MB or 2GB") from None


def prune(
    source: TraceDirectory, *, before_ns: int | None = None, max_bytes: int | None = None, dry_run: bool = False
) -> Pruning:
    """Delete the runs last active before `before_ns`, then the oldest until the rest fit in `max_bytes`."""
    ended, running, layout = [], 0, source.layout
    resumed = set()
    if has_a_resume_under_way(layout):
        resumed = {run.trace_id for run in source.runs() if is_being_resumed(layout, run)}
    for run in source.query(lambda reports: reports.select(RunFilter())):
        if run.status == "running" or run.trace_id in resumed:
            running += 1
        else:
            ended.append(Candidate(run.start_ns + round(run.duration_ms * 1e6), run.trace_id, run.agent_id))
    ended.sort()
    trace_ids = [run.trace_id for run in ended]
    count = 0 if before_ns is None else bisect_left(ended, before_ns, key=lambda run: run.last_seen_ns)
    if max_bytes is not None:
        count = max(count, fewest_to_remove(layout, trace_ids, max_bytes))
    going = trace_ids[:count]
    removal = preview_removal(layout, going) if dry_run else remove_runs(layout, going, source.forget)
    kept_bytes = recordings_size(layout) - removal.waiting_bytes - (removal.freed_bytes if dry_run else 0)
    return Pruning(ended[:count], removal, len(ended) - count + running, running, max(kept_bytes, 0), dry_run)


def delete(source: TraceDirectory, run: Run) -> Removal:
    if run.status == "running":
        # Its next steps would make a new run with the same id, and its next request would resend every message.
        raise DeletionError(f"Run {run.trace_id[:8]} is still running; let it end or stop its program, then delete it")
    if is_being_resumed(source.layout, run):
        raise DeletionError(f"Run {run.trace_id[:8]} is being resumed; let that end or stop it, then delete the run")
    copies = _trial_runs_of(source, run)
    if any(copy.status == "running" for copy in copies):
        raise DeletionError(f"Run {run.trace_id[:8]} is being tried; let that end or stop it, then delete the run")
    spans: dict[str, set[str]] = {}
    for one in (run, *copies):
        for segment in one.segments:
            spans.setdefault(segment, set()).update(span.span_id for span in one.spans)
    return remove_runs(source.layout, [one.trace_id for one in (run, *copies)], source.forget, spans)


def _trial_runs_of(source: TraceDirectory, run: Run) -> list[Run]:
    """They repeat its content."""
    if not TrialFiles(source.layout).folder.is_dir():
        return []
    of_trials = source.query(lambda reports: reports.select(RunFilter(tags=((TRIAL_TAG, None),))))
    return [one for one in source.each_run(one.trace_id for one in of_trials) if one.detail(TRIES) == run.trace_id]


def finish_deleting(source: TraceDirectory) -> Removal:
    """Go on with deletions that were cut short, or that wait for a writer."""
    return remove_runs(source.layout, (), source.forget)


def removal_json(trace_ids: list[str], removal: Removal) -> dict[str, Any]:
    return {
        "trace_ids": trace_ids,
        "freed_bytes": removal.freed_bytes,
        "waiting_bytes": removal.waiting_bytes,
        "problems": removal.problems,
    }
