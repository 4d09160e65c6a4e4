"""What a run cost and took, with each step that a recording answered counted as it was then."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from lumen_otel.analysis.cost.spend import rounded
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.run import STEP_KINDS, Run, Span, total_cost
from lumen_otel.core.model.scores import scores_of
from lumen_otel.storage.trials import Measures


def measures_of(run: Run, recordings: Iterable[Run] = ()) -> Measures:
    """`recordings` are the runs that its steps may have been answered from."""
    measures = measures_of_steps(list(_as_if_live(run, list(recordings))), len(run.gaps))
    return replace(measures, scores={name: score.value for name, score in scores_of(run).items()})


def measures_of_steps(all_steps: Sequence[Span], gaps: int = 0) -> Measures:
    steps = [step for step in all_steps if step.status != "refused"]
    models = [step for step in steps if step.kind == "llm"]
    calls = [step.call for step in models if step.call is not None]
    # Where the recording that answered it is gone, a step knows no more than what it saved.
    saved = [step.details.get(names.REPLAY_SAVED_USD) or 0.0 for step in steps if step.replayed]
    return Measures(
        cost_usd=rounded(total_cost(models) + sum(saved)),
        unpriced_calls=sum(map(_lacks_a_price, models)) + gaps,
        model_calls=len(models),
        tool_calls=sum(step.kind == "tool" for step in steps),
        input_tokens=sum(call.input_tokens or 0 for call in calls),
        output_tokens=sum(call.output_tokens or 0 for call in calls),
        model_ms=sum(map(_model_ms, models)),
    )


def most_tokens(run: Run) -> tuple[int, int]:
    """The most that one of its model calls read, and the most that one wrote."""
    calls = [step.call for step in run.steps if step.call is not None]
    read = max((call.input_tokens or 0 for call in calls), default=0)
    return read, max((call.output_tokens or 0 for call in calls), default=0)


def _model_ms(step: Span) -> float:
    waited_ms: float = step.details.get(names.TRIAL_WAITED_MS) or 0.0
    return max((step.duration_ms or 0.0) - waited_ms, 0.0)


def _lacks_a_price(step: Span) -> bool:
    if step.replayed:
        return not step.details.get(names.REPLAY_SAVED_USD)
    return step.call is None or step.cost_usd is None or step.call.cost.basis == "partial"


def _as_if_live(run: Run, recordings: list[Run]) -> Iterator[Span]:
    recorded = {span.span_id: (one, span) for one in recordings for span in one.steps}
    for step in run.steps:
        holder, seen = run, set()
        while step.replayed and (earlier := step.details.get(names.REPLAY_OF)) in recorded and earlier not in seen:
            seen.add(earlier)
            holder, step = recorded[earlier]
        yield step
        if holder is not run:  # an answered tool takes along the steps that were inside it
            yield from (inner for inner in holder.descendants(step.span_id) if inner.kind in STEP_KINDS)
