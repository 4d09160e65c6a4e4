"""Gather what a run needs to be replayed, forked or resumed on another machine."""

from __future__ import annotations

from dataclasses import dataclass

from lumen_otel.analysis.export.lineage import Generation, generations
from lumen_otel.analysis.run.inputs import inputs_of
from lumen_otel.core.model.run import Run
from lumen_otel.sources.copying import recorded_of
from lumen_otel.sources.protocol import Source
from lumen_otel.storage.otlp.bundle.file import Execution, Manifest
from lumen_otel.storage.otlp.bundle.recorded import Recorded
from lumen_otel.storage.requests.served import HTTP_API, TASK_API


@dataclass
class ExportBundle:
    manifest: Manifest
    recorded: Recorded
    left_out: int  # other runs that a replay may need: of the same script, request or task
    is_served: bool = False  # it is a request's or a task's

    @property
    def steps_without_content(self) -> int:
        found = (self.recorded.exchanges.get(step.span_id) for run in self.recorded.runs for step in run.steps)
        return sum(not exchanges or exchanges[-1].sent.fields is None for exchanges in found)


def bundle_of(source: Source, run: Run, *related: Run, with_other_runs: bool) -> ExportBundle:
    """Always with its roll-overs, and with the attempts that it resumed, whose steps a resume must not repeat."""
    runs: dict[str, Run] = {}
    executions, left_out = [], 0
    is_served = any(given.api in (HTTP_API, TASK_API) for given in inputs_of(run, source.exchanges(run)))
    lineage = generations(source, run, with_ancestors=True)
    for generation in [*lineage, *(Generation(one, source.origin(one)) for one in related)]:
        if generation.run.trace_id in runs:
            continue
        origin = generation.origin
        chosen = {one.trace_id: one for one in generation.runs if with_other_runs or _goes_with(generation, one)}
        needed = generation.own_ids if is_served else {one.trace_id for one in generation.runs}
        left_out += len(needed - chosen.keys())
        runs.update(chosen)
        executions.append(Execution(list(chosen), origin.program, origin.mask_presets, origin.mask_patterns))
    recorded = recorded_of(source, list(runs.values()))
    segments = {segment for one in runs.values() for segment in one.segments}
    damaged = any(segment in problem for problem in source.problems for segment in segments)
    return ExportBundle(Manifest(run.trace_id, executions, damaged), recorded, left_out, is_served)


def _goes_with(generation: Generation, other: Run) -> bool:
    """A task may loop over many customers' jobs."""
    is_for_another_user = other.lead.labels.user_id not in (None, generation.run.lead.labels.user_id)
    return other.trace_id in (generation.part_ids if is_for_another_user else generation.own_ids)
