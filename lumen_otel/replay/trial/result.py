"""How one re-run of a trial went, once the program has ended."""

from __future__ import annotations

from typing import Literal

import msgspec
from msgspec.structs import replace

from lumen_otel.replay.outcome import ReplayOutcome
from lumen_otel.replay.plan import SharedState
from lumen_otel.replay.script import Script
from lumen_otel.replay.trial.calls import recorded_call, tools_not_called
from lumen_otel.replay.trial.log import Acted, Began, Call, Differed, Ended, Paid, Paired, Remark, Stopped, noted

Outcome = Literal["same", "same_actions", "different_actions", "failed", "stopped"]


class TrialResult(msgspec.Struct, frozen=True, kw_only=True):
    """All its text is masked."""

    outcome: Outcome
    why: str = ""  # a sentence or a few; empty for "same"
    trace_id: str | None = None  # of the new run; None if the program began none
    has_finished: bool = True  # False if it was cut short, so that its cost and scores are not a whole run's
    first_difference: Differed | None = None
    recorded_call: Call | None = None  # where actions differ. One of the two may be None: a call more, or one fewer.
    new_call: Call | None = None
    free_calls: int = 0  # model calls that the recording answered
    free_usd: float = 0.0  # what they, and those inside answered tools, cost when they were recorded
    free_unpriced_calls: int = 0
    live_calls: int = 0
    live_usd: float = 0.0
    live_unpriced_calls: int = 0
    left_recording: bool = False  # it made a call that its own recording has no answer for
    ran_tools: tuple[Call, ...] = ()  # read-only calls that ran for real
    borrowed_tools: tuple[Call, ...] = ()  # read-only calls that another run's recording answered
    unsent: tuple[Call, ...] = ()  # changed requests outside tools, none of which was made
    notes: tuple[str, ...] = ()  # what else the user should know, in sentences


def result_of(script: Script, shared: SharedState, status: int) -> TrialResult:
    """`status` is the program's, as a shell would give it."""
    replay = ReplayOutcome.of(script, shared, has_finished=False)
    acts = noted(shared, Acted)
    result = _facts(script, shared, replay, acts)
    if held := next((act for act in acts if act.fate == "held"), None):
        return replace(_different(result, held.recorded, held.call), has_finished=False)
    if stopped := noted(shared, Stopped):
        return replace(result, outcome="stopped", why=stopped[0].why, has_finished=False)
    has_changed = bool(result.first_difference or result.live_calls or acts)
    missed = tools_not_called(script, shared)
    unasked = _model_calls_not_made(script, shared)
    failure = replay.divergence or _failure(script, shared, result.trace_id, status)
    fails_as_recorded = script.run.status != "completed" and not (replay.divergence or has_changed or missed or unasked)
    if failure and not fails_as_recorded:
        if replay.kept_offline:
            failure += f" A library was kept from {', '.join(replay.kept_offline)}."
        return replace(result, outcome="failed", why=failure, has_finished=False)
    if other := next((act for act in acts if act.is_a_tool or act.fate == "unsent"), None):
        return _different(result, other.recorded, other.call)
    if missed:
        return _different(result, recorded_call(missed[0]), None)
    if has_changed or unasked:
        return replace(result, outcome="same_actions")
    return result


def _facts(script: Script, shared: SharedState, replay: ReplayOutcome, acts: list[Acted]) -> TrialResult:
    paid = noted(shared, Paid)
    free_ids = set(shared.notices("free"))
    free = [entry for entry in script.entries if entry.span.span_id in free_ids]
    free_calls = [entry.span for entry in free if entry.span.kind == "llm"]
    remarks = [remark.text for remark in noted(shared, Remark)]
    return TrialResult(
        outcome="same",
        trace_id=_new_run(script, shared),
        first_difference=next(iter(noted(shared, Differed)), None),
        free_calls=len(free_calls),
        free_usd=sum(entry.saved_usd for entry in free),
        free_unpriced_calls=sum(call.cost_usd is None for call in free_calls),
        live_calls=len(paid),
        live_usd=sum(call.usd or 0.0 for call in paid),
        live_unpriced_calls=sum(call.usd is None for call in paid),
        left_recording=any(act.fate != "repeated" for act in acts),
        ran_tools=tuple(act.call for act in acts if act.fate == "ran"),
        borrowed_tools=tuple(act.call for act in acts if act.fate == "borrowed"),
        unsent=tuple(act.call for act in acts if act.fate == "unsent"),
        notes=tuple(dict.fromkeys([*remarks, *filter(None, [replay.what_ran()])])),
    )


def _new_run(script: Script, shared: SharedState) -> str | None:
    """The one that took the chosen run's place. If none made a step, the last that began."""
    stands_for = {pair.trace_id: pair.recorded_id for pair in noted(shared, Paired)}
    chosen = (trace_id for trace_id, recorded in stands_for.items() if recorded == script.run.trace_id)
    stepless = (began.trace_id for began in reversed(noted(shared, Began)) if began.trace_id not in stands_for)
    return next(chosen, None) or next(stepless, None)


def _model_calls_not_made(script: Script, shared: SharedState) -> bool:
    claimed = shared.claimed()
    return any(one.is_own and one.is_required and one.span.span_id not in claimed for one in script.entries)


def _failure(script: Script, shared: SharedState, trace_id: str | None, status: int) -> str | None:
    if not shared.notices("joined"):
        return f"No Python process of the command loaded Lumen. It ended with status {status}."
    ending = next((ended for ended in noted(shared, Ended) if ended.trace_id == trace_id), None)
    if ending is not None and ending.failure:
        return f"The run failed: {ending.failure}"
    has_other_runs = any(pair.recorded_id != script.run.trace_id for pair in noted(shared, Paired))
    if status and not (ending and has_other_runs):  # which are cut short once the chosen one has ended
        return f"The program ended with status {status}."
    if trace_id is None and script.run.steps:
        return "The program never began the run. Does it still take its input as it did?"
    return None


def _different(result: TrialResult, recorded: Call | None, new: Call | None) -> TrialResult:
    if new is None:
        why = f"It never called {recorded}."
    elif recorded is None:
        why = f"It called {new}, one call more than the recording has."
    else:
        why = f"It called {new}, where the recording has {recorded}."
    return replace(result, outcome="different_actions", why=why, recorded_call=recorded, new_call=new)
