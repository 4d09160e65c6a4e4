"""The runs that a replay draws on: one process's, and for a resume those of the attempts before it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.run import Run
from lumen_otel.sources.protocol import Origin, RunNotFoundError, Source


@dataclass
class Generation:
    """What one execution of the program recorded."""

    run: Run
    origin: Origin
    last_seen_ns: int = 0  # as it was recorded

    def on_steady_clock(self) -> Generation:
        """For putting the steps of all its runs in one order."""
        siblings = [run.on_steady_clock() for run in self.origin.siblings]
        return Generation(self.run.on_steady_clock(), replace(self.origin, siblings=siblings), self.last_seen_ns)

    @property
    def runs(self) -> list[Run]:
        return sorted([self.run, *self.origin.siblings], key=lambda run: (run.start_ns, run.trace_id))

    @cached_property
    def own_ids(self) -> set[str]:
        """Its parts, and the other runs of its request or task, which cannot be done again without them."""
        first_of = {run.trace_id: _first_of_unit(run) for run in self.runs}
        return self.part_ids | {one for one, first in first_of.items() if first == first_of[self.run.trace_id]}

    @cached_property
    def part_ids(self) -> set[str]:
        """The run, with those that it rolled over from and into for size."""
        links = [(run.trace_id, earlier) for run in self.runs if (earlier := run.detail(names.CONTINUES_RUN))]
        found = {self.run.trace_id}
        for link in [*links, *reversed(links)]:
            if found.intersection(link):
                found.update(link)
        return found


def _first_of_unit(run: Run) -> str:
    linked = (given.details[names.FIRST_OF_UNIT] for given in run.inputs if names.FIRST_OF_UNIT in given.details)
    return str(next(linked, run.trace_id))


def generations(source: Source, run: Run, *, with_ancestors: bool) -> list[Generation]:
    """Newest first. A resume that itself died part-way has not taken over all the steps of the run before it."""
    found = [_generation_of(source, run)]
    while with_ancestors and run.detail(names.RESUMES) and (parent := run.parent_trace_id):
        if any(parent == generation.run.trace_id for generation in found):
            break
        try:
            run = source.find(parent)
        except RunNotFoundError:
            break
        found.append(_generation_of(source, run))
    return found


def _generation_of(source: Source, run: Run) -> Generation:
    origin = source.origin(run)
    return Generation(run, origin, max(one.last_seen_ns for one in (run, *origin.siblings)))
