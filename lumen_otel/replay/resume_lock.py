"""Let only one resume of a run go ahead, now or ever."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from lumen_otel.analysis.run.resume_chain import did_new_work, newly_refused, resumes_of
from lumen_otel.core.model.run import Run
from lumen_otel.core.system import locks
from lumen_otel.replay.plan import ReplayError, SharedState
from lumen_otel.replay.script import Script
from lumen_otel.sources.directory.source import TraceDirectory
from lumen_otel.sources.files.bundle import ExportedFile

_WENT_LIVE = "!"


@contextmanager
def sole_right_to_resume(script: Script, command_id: str, shared: SharedState) -> Iterator[tuple[list[int], set[str]]]:
    """Yields locked descriptors, for the program to inherit, and the process's runs that other resumes took on."""
    directory = TraceDirectory(script.plan.trace_dir)
    lineage = _lineage(script)
    known = _known_runs(script)
    _check_own_file(script)
    directory.layout.create()
    with ExitStack() as held:
        descriptors = []
        continued: set[str] = set()
        # By process, not by run: resuming one of a script's runs continues the others too.
        for writer in sorted({generation.run.lead.writer for generation in script.generations}):
            try:
                fd = locks.acquire(directory.layout.resume_mark(writer), timeout=0.05)
            except TimeoutError:
                raise ReplayError(f"Run {script.name} is being resumed by another process.") from None
            held.callback(os.close, fd)
            descriptors.append(fd)
            with open(fd, encoding="latin-1", closefd=False) as file:
                for line in file.read().split("\n"):
                    earlier_command, *its_lineage = line.split(" ")
                    runs = directory.runs_of_command(earlier_command.rstrip(_WENT_LIVE)) if earlier_command else []
                    if earlier_command.endswith(_WENT_LIVE) and not runs and set(lineage) & set(its_lineage):
                        raise ReplayError(
                            f"Run {script.name} was already resumed, as a run that has since been deleted. "
                            "Resuming it again would repeat that run's steps."
                        )
                    if not any(run.trace_id in known for run in runs):
                        _check_not_continued(script, runs, lineage, its_lineage)
                        if earlier_command.endswith(_WENT_LIVE) or any(map(did_new_work, runs)):
                            continued.update(its_lineage, (run.parent_trace_id or "" for run in runs))
        _append(descriptors, command_id, *lineage)
        yield descriptors, continued
        if live := len(shared.notices("live")):
            made = directory.runs_of_command(command_id)
            if live > newly_refused(made) or any(map(did_new_work, made)):  # they say so too, but can be deleted
                _append(descriptors, command_id + _WENT_LIVE, *lineage)


def check_not_resumed(script: Script) -> None:
    """Takes no lock, so it only spares the user a decision that `sole_right_to_resume` would then refuse."""
    _check_own_file(script)
    later = resumes_of(TraceDirectory(script.plan.trace_dir), script.run)
    _check_not_continued(script, later, [script.run.trace_id], [])


def _lineage(script: Script) -> list[str]:
    """To resume one run of a request or a task is to resume them all."""
    return [one for each in script.generations for one in sorted(each.own_ids - each.part_ids | {each.run.trace_id})]


def _known_runs(script: Script) -> set[str]:
    return {run.trace_id for generation in script.generations for run in generation.runs}


def _check_own_file(script: Script) -> None:
    """A page also holds the runs that continued its own."""
    if isinstance(script.source, ExportedFile):
        known, lineage = _known_runs(script), _lineage(script)
        _check_not_continued(script, [run for run in script.source.runs() if run.trace_id not in known], lineage, [])


def _append(descriptors: list[int], *words: str) -> None:
    for fd in descriptors:
        os.lseek(fd, 0, os.SEEK_END)
        os.write(fd, f"\n{' '.join(words)}".encode())


def _check_not_continued(script: Script, runs: list[Run], lineage: list[str], their_lineage: list[str]) -> None:
    """An earlier resume that only replayed, or stopped at a divergence, did nothing that could be repeated."""
    ours = [run for run in runs if run.parent_trace_id in lineage]
    # A resume of another of the script's runs may have come through ours, and gone on to what follows it.
    concerned = runs if set(lineage) & set(their_lineage) or (ours and their_lineage) else ours
    if any(map(did_new_work, concerned)):
        run = min(concerned, key=lambda run: (run.parent_trace_id not in lineage, not did_new_work(run)))
        later = run.trace_id[:8]
        advice = f"\nTo continue that: {script.command('resume', later)} -- {script.plan.command}" if run.ending else ""
        raise ReplayError(
            f"Run {script.name} was already resumed as run {later} ({run.status}). "
            f"Resuming it again would repeat that run's steps.{advice}"
        )
