"""The one hook before every step: it goes ahead, is refused, or is answered from a recording."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NoReturn

from lumen_otel.core.faults import contained
from lumen_otel.core.system.event_loops import pause
from lumen_otel.core.system.greenlets import GREENLET_CANCELLATIONS
from lumen_otel.errors import StepRefusedError
from lumen_otel.recording.step_requests import IoRequest, RecordedResponse, StepRequest, UnseenConnection
from lumen_otel.storage.journal.records import End, Logged

if TYPE_CHECKING:
    from lumen_otel.core.config import Settings
    from lumen_otel.core.model.run import Labels, ModelCall
    from lumen_otel.recording.destination import Destination
    from lumen_otel.recording.open_span import OpenSpan
    from lumen_otel.storage.jobs import Hold, Job

_NOT_CANCELLED = "the program cancelled it when it was recorded, and does not now"

# Where an integration has put a list, it holds the latest refusal, unless a model call has gone ahead since.
last_refusal: ContextVar[list[StepRefusedError] | None] = ContextVar("lumen-last-refusal", default=None)

# Yields seconds to wait, so that sync and async callers can share it.
Decision = Generator[float, None, RecordedResponse | None]


class Gate:
    """Each method may raise StepRefusedError. Any other exception refuses the step too."""

    is_replay = False  # for integrations, which import `replay` only under a replay
    is_trial = False

    def before(self, request: StepRequest) -> Decision:
        yield from ()
        return None

    def before_io(self, request: IoRequest) -> RecordedResponse | None:
        """None lets it go on to the next gate, and then happen for real."""
        return None

    def would_refuse_tool(self, settings: Settings, name: str) -> bool:
        """Asked of a tool whose call will not come before any gate."""
        return False

    def holds_back(
        self, asker: OpenSpan, name: str, arguments: Mapping[str, Any], *, has_function: bool, is_forced: bool
    ) -> bool:
        """Asked once of each call that no seam is sure to stop: whether the program must not even see it."""
        return False

    def awaits_function(self, tool: str) -> bool:
        """Whether the next call of this tool had its function found when it was recorded."""
        return False

    def calls_asked_earlier(self) -> dict[str, str]:
        """The tool of each function, by its full name, that is still to make a call which another run asked for."""
        return {}

    def answered(self, request: StepRequest, response: RecordedResponse) -> None:
        """A gate has answered the step from a recording."""

    def answered_within(self, parent: OpenSpan, usd: float, calls: int) -> None:
        """A recorded function under `parent` was answered, and with it model calls that had cost this much."""

    def refused(self, refusal: StepRefusedError) -> None:
        """A gate has refused something."""

    def foreign_call(
        self,
        call: ModelCall,
        destination: Destination,
        trace_id: str,
        above: OpenSpan | None,
        by: Labels,
        *,
        is_counted: bool = False,
    ) -> None:
        """Another library has made a model call that no gate was asked about. If `is_counted`, only its cost is new."""

    def began_run(self, root: OpenSpan) -> None:
        """A span with no parent in this process has started."""

    def ended(self, span: OpenSpan, end: End, result: bytes | None) -> None:
        """Any of Lumen's spans has ended. `result` is a tool's, encoded."""

    def hold_of(self, span: OpenSpan) -> Hold | None:
        """What will stay presumed for a step that is about to end with its job still running."""
        return None

    def settled(self, collector: OpenSpan, job: Job, call: ModelCall) -> None:
        """A job's result has come, and `call` takes the place of `job.call`."""

    def missed_cache(self, key: str) -> bool:
        """Whether this lookup in a library's response cache missed when it was recorded."""
        return False

    def repeats(self, event: Logged) -> bool:
        """Whether the program logs it only because it is going through a recording again."""
        return False

    def unrecorded_request(self, method: str, url: str) -> None:
        """An SDK is about to send something that is no step, such as a file upload."""

    def unseen_connection(self, connection: UnseenConnection) -> None:
        """The program is about to reach a model host past every adapter."""

    def unchecked(self, activity: str) -> None:
        """A fault in Lumen kept a step from being put to this gate."""


def fail_closed(gates: Sequence[Gate], activity: str) -> None:
    for gate in gates:
        gate.unchecked(activity)


def _deciding(gates: Sequence[Gate], request: StepRequest) -> Decision:
    span, noted = request.span, last_refusal.get()
    if noted and span.kind == "llm":
        noted.clear()
    try:
        with contained("deciding on a step"):
            for gate in gates:
                if (served := (yield from gate.before(request))) is not None:
                    span.replayed = True
                    for told in gates:
                        told.answered(request, served)
                    return served
            return None
        fail_closed(gates, "deciding on a step")
    except StepRefusedError as refusal:
        span.refuse(refusal)
        if noted is not None:
            noted[:] = [refusal]
        announce_refusal(gates, refusal, span.limits.origin_id, request.identity)
        raise
    return None


def announce_refusal(gates: Sequence[Gate], refusal: StepRefusedError, run: str, what: Callable[[], Hashable]) -> None:
    """Call it as any refusal is raised. `what` gives a value that a retry of the refused request would give again."""
    with contained("noting a refusal"):
        from lumen_otel.recording.retry_loops import note_refusal

        for gate in gates:
            gate.refused(refusal)
        note_refusal(refusal, run, what())


def decide(gates: Sequence[Gate], request: StepRequest) -> RecordedResponse | None:
    decision = _deciding(gates, request)
    try:
        while True:
            time.sleep(next(decision))
    except StopIteration as done:
        served: RecordedResponse | None = done.value
        return served


async def decide_async(gates: Sequence[Gate], request: StepRequest) -> RecordedResponse | None:
    decision = _deciding(gates, request)
    try:
        while True:
            await pause(next(decision))
    except StopIteration as done:
        served: RecordedResponse | None = done.value
        return served


async def await_cancellation(served: RecordedResponse) -> NoReturn:
    """A step that the program cancelled, by a timeout or a race, is replayed by letting it do so again."""
    await pause(served.patience)
    served.stop(_NOT_CANCELLED)


def wait_if_killed(served: RecordedResponse) -> None:
    """The same for a synchronous step, which only a greenlet's timeout or kill can have cancelled."""
    if served.patience and served.received.error in GREENLET_CANCELLATIONS:
        time.sleep(served.patience)
        served.stop(_NOT_CANCELLED)
