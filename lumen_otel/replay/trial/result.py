"""How one re-run of a trial went, once the program has ended."""

from __future__ import annotations

from typing import Literal

import msgspec

from lumen_otel.replay.outcome import ReplayOutcome
from lumen_otel.replay.plan import SharedState
from lumen_otel.replay.script import Script
from lumen_otel.replay.trial.calls import recorded_call, tools_not_called
from lumen_otel.replay.trial.log import Acted, Began, Call, Differed, Paid, Raised, Stopped, noted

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
    unsent: tuple[Call, ...] = ()  # changed requests and writes outside tools, none of which was made
    notes: tuple[str, ...] = ()  # what else the user should know, in sentences


def result_of(script: Script, shared: SharedState, status: int) -> TrialResult:
    """`status` is the program's, as a shell would give it."""
    replay = ReplayOutcome.of(script, shared, has_finished=False)
    acts, paid = noted(shared, Acted), noted(shared, Paid)
    result = TrialResult(
        outcome="same",
        trace_id=next((began.trace_id for began in noted(shared, Began)), None),
        first_difference=next(iter(noted(shared, Differed)), None),
        free_calls=replay.model_calls,
        free_usd=replay.saved_usd,
        free_unpriced_calls=replay.unpriced_calls,
        live_calls=len(paid),
        live_usd=sum(call.usd or 0.0 for call in paid),
        live_unpriced_calls=sum(call.usd is None for call in paid),
        left_recording=any(act.fate in ("held", "ran", "borrowed") for act in acts),
        ran_tools=tuple(act.call for act in acts if act.fate == "ran"),
        borrowed_tools=tuple(act.call for act in acts if act.fate == "borrowed"),
        unsent=tuple(act.call for act in acts if act.fate == "unsent"),
    )
    with_ = msgspec.structs.replace
    if held := next((act for act in acts if act.fate == "held"), None):
        return with_(_different(result, held.recorded, held.call), has_finished=False)
    if stopped := noted(shared, Stopped):
        return with_(result, outcome="stopped", why=stopped[0].why, has_finished=False)
    if failure := replay.divergence or next((raised.why for raised in noted(shared, Raised)), None):
        return with_(result, outcome="failed", why=failure, has_finished=False)
    if status:
        return with_(result, outcome="failed", why=f"The program ended with status {status}.", has_finished=False)
    if other := next((act for act in acts if act.fate != "unsent"), None):
        return _different(result, other.recorded, other.call)
    if missed := tools_not_called(script, shared.claimed()):
        return _different(result, recorded_call(missed[0]), None)
    return with_(result, outcome="same_actions") if result.first_difference or paid else result


def _different(result: TrialResult, recorded: Call | None, new: Call | None) -> TrialResult:
    if new is None:
        why = f"It never called {recorded}."
    else:
        why = f"It called {new}, " + (
            f"where the recording has {recorded}." if recorded else "which the recording did not."
        )
    return msgspec.structs.replace(result, outcome="different_actions", why=why, recorded_call=recorded, new_call=new)
