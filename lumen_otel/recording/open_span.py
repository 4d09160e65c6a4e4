"""One of Lumen's spans between its start and its end: an OpenTelemetry span, and its journal records."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from contextvars import Token
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import msgspec
from msgspec.structs import replace
from opentelemetry import context as otel_context
from opentelemetry import trace as otel_trace
from opentelemetry.context import Context

from lumen_otel.core.faults import is_interruption
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.run import NO_LABELS, Failure, Labels, ModelCall, SpanKind, SpanStatus
from lumen_otel.core.system.clock import RunClock, clock_of, now_ns, run_clocks
from lumen_otel.core.system.event_loops import is_cancellation, place_here
from lumen_otel.errors import StepRefusedError
from lumen_otel.recording.destination import Destination
from lumen_otel.recording.exit_status import is_failure
from lumen_otel.recording.otel_fast_path import LateContent, set_attributes
from lumen_otel.storage.journal.records import End, Note, Received, Record, Sent, Start
from lumen_otel.storage.journal.writer import SentWithContent

T = TypeVar("T")

[CURRENT_KEY] = otel_trace.set_span_in_context(otel_trace.INVALID_SPAN, Context())  # OpenTelemetry's current span
SPAN_KEY = otel_context.create_key("lumen-span")
LABELS_KEY = otel_context.create_key("lumen-labels")

# Exceptions that frameworks steer with, and how they end a span. The first that fits applies.
CONTROL_FLOW: dict[type[BaseException], SpanStatus] = {}


class Trial(NamedTuple):
    """The trial that a process works for. Its runs are stored and never exported, and no user is charged for them."""

    id: str
    max_cost_usd: float | None
    model: str | None = None  # takes the place of the program's
    most_tokens: tuple[int, int] = (0, 0)  # that such a call is known to have read, and to have written


class CostCap(NamedTuple):
    """The `max_cost_usd` of one `trace()` block."""

    span_id: str
    usd: float
    is_outermost: bool


class LimitScope(NamedTuple):
    """Whose limits a span's steps count against. Its children inherit it, in other processes too."""

    origin_id: str  # the first trace of a run that was split for its size
    caps: tuple[CostCap, ...] = ()


class RunningTotals(msgspec.Struct, gc=False):
    """Of everything beneath a span, in this process."""

    steps: int = 0
    cost_usd: float = 0.0
    input_tokens: int = 0
    output_tokens: int = 0
    unpriced_calls: int = 0
    gaps: frozenset[tuple[str, str]] = frozenset()  # each library and host
    provider: str | None = None  # of the first model call


class Outcome(msgspec.Struct):
    """How a span ended. Everything in it is masked already, but for `result`."""

    status: SpanStatus
    failure: Failure | None = None
    attributes: names.Attributes = {}
    content: LateContent | None = None  # for export, where the user asked for that
    entries: Sequence[Record] = ()  # journalled in the same write as the end
    call: ModelCall | None = None
    preview: str | None = None
    kind: SpanKind | None = None  # set when only the end shows what the span was
    name: str | None = None  # or what it is called
    time_ns: int | None = None  # by `now_ns()`; None for now
    result: bytes | None = None  # a tool's, encoded, for the gates


class SpanOwner(Protocol):
    """What a span needs of the recorder that began it."""

    open_spans: dict[str, OpenSpan]
    exports_content: bool
    is_silent: bool
    trial: Trial | None

    def end(self, span: OpenSpan, outcome: Outcome) -> None: ...

    def run_finalisers(self) -> None: ...


class OpenSpan:
    """A span that the recorder has begun, and will end.

    Only `recording` writes its fields. An integration that must find something of its own again keeps it in a `Slot`.
    """

    __slots__ = (
        "_slots", "_unwritten", "clock", "destination", "gives_way_to", "has_child_processes", "has_ended", "ids",
        "is_a_units", "is_provisional", "kind", "labels", "limits", "on_exit", "opened_in", "parent", "recorder",
        "refusal", "replayed", "span", "span_id", "start", "stopped_by", "totals", "trace_id",
    )  # fmt: skip

    start: Start  # one that stands for another process's span has none

    def __init__(
        self,
        recorder: SpanOwner,
        destination: Destination,
        kind: SpanKind,
        span: otel_trace.Span,
        parent: OpenSpan | None,
        labels: Labels,
        limits: LimitScope | None = None,
        clock: RunClock | None = None,
    ) -> None:
        self.recorder = recorder
        self.destination = destination
        self.kind = kind
        self.span = span
        self.parent = parent
        self.labels = labels
        self.ids = ids = span.get_span_context()
        self.trace_id = ids[0].to_bytes(16, "big").hex()
        self.span_id = ids[1].to_bytes(8, "big").hex()
        self.limits: LimitScope = limits or (LimitScope(self.trace_id) if parent is None else parent.limits)
        self.clock: RunClock = clock or (clock_of(ids[0]) if parent is None else parent.clock)
        if parent is None:
            run_clocks.put(ids[0], self.clock)
        self.totals = RunningTotals()
        self.has_child_processes = False
        self.has_ended = False  # another process's span is neither open nor ended
        self.opened_in = None if kind == "llm" else place_here()  # the program runs nothing inside a model call
        self.is_provisional = False  # a model step that gives way to any model step beneath it
        self.is_a_units = False  # the root of a request or a task
        self.replayed = False
        self.refusal: StepRefusedError | None = None
        self.stopped_by: StepRefusedError | None = None
        self.gives_way_to: Context | None = None
        self.on_exit: Callable[[], None] | None = None  # ends it, if the process exits first
        self._unwritten: list[Record | SentWithContent] = []
        self._slots: dict[Slot[Any], Any] | None = None
        if self.clock.shift_ns:
            self.note({names.CLOCK_SHIFT: self.clock.shift_ns})

    @property
    def start_ns(self) -> int:
        """By `now_ns()`, like every time that this span is given."""
        return self.start.time_ns - self.clock.shift_ns

    @property
    def is_open(self) -> bool:
        return self.recorder.open_spans.get(self.span_id) is self

    @property
    def is_never_current(self) -> bool:
        """The root of an implicit run or of a unit of work, which no context holds."""
        return self.kind == "process" or self.is_a_units

    @property
    def exports_content(self) -> bool:
        return self.recorder.exports_content and self.span.is_recording()

    def lineage(self) -> Iterator[OpenSpan]:
        span: OpenSpan | None = self
        while span is not None:
            yield span
            span = span.parent

    def is_in_flight_on(self, clock: RunClock) -> bool:
        """Whether its duration would be wrong if that clock jumped. One that only holds others may span a jump."""
        return self.clock is clock and self.kind not in ("process", "agent", "node", "span")

    def starts_a_process(self) -> None:
        self.clock.is_shared = True
        for span in self.lineage():
            span.has_child_processes = True

    def context(self, outer: Context | None = None) -> Context:
        """The context in which this span is the parent."""
        values = otel_context.get_current() if outer is None else outer
        return Context({**values, CURRENT_KEY: self.span, SPAN_KEY: self, LABELS_KEY: self.labels})

    def add(self, *entries: Record | SentWithContent) -> None:
        """Journal the entries with the next write."""
        self._unwritten += entries

    def write(self, *entries: Record | SentWithContent) -> None:
        """Journal the entries, behind those that are waiting, such as the span's start."""
        waiting = self._unwritten[:]
        batch = [*waiting, *entries]
        if self.clock.shift_ns:
            batch = [_shifted(entry, self.clock.shift_ns) for entry in batch]
        try:
            is_written = bool(batch) and self.destination.write(batch)
        except BaseException as error:
            if is_interruption(error):
                self.destination.write(batch)  # readers take a record that came twice as one
            raise
        if is_written:
            del self._unwritten[: len(waiting)]

    def note(self, details: names.Attributes, kind: SpanKind | None = None) -> None:
        """Add details, which are journalled with the next write."""
        self._unwritten.append(Note(self.trace_id, self.span_id, details, kind))
        self.kind = kind or self.kind
        if self.span.is_recording():
            set_attributes(self.span, details)

    def hands_off_to(self, agent: object) -> None:
        self.note({names.HANDOFF_TO: self.destination.masker.name(str(agent))})
        self.write()

    def refuse(self, refusal: StepRefusedError) -> None:
        """It will end as refused, whatever the program's libraries make of the error."""
        self.refusal = refusal
        if (refusals := REFUSALS_BENEATH.get(self.parent)) is not None:
            refusals.append(refusal)

    def stop(self, refusal: StepRefusedError) -> None:
        """Limits will refuse every later step beneath it in the same way."""
        self.stopped_by = self.stopped_by or copy.copy(refusal)  # the copy holds none of the program's frames

    def give_way_to(self, outer: Context) -> None:
        """Its block has ended but could not stop it being current, so `outer` is in force in its place."""
        self.gives_way_to = outer

    def end_with(self, error: BaseException | None) -> None:
        """End as a block does that finished, or was left by `error`."""
        status = status_after(error)
        failure = self.failure(error) if error and status in ("error", "cancelled") else None
        self.recorder.end(self, Outcome(status, failure))

    def end_record(self, outcome: Outcome) -> End:
        """For the recorder, once. The span lets go of everything of the program's that it held."""
        self.on_exit = self._slots = None
        self.has_ended = True
        if self.refusal is not None:
            outcome.status, outcome.failure = "refused", self.failure(self.refusal)
            self.note({names.REFUSED_BY: self.refusal.rule})
            self.refusal = None
        status, failure, attributes, preview = outcome.status, outcome.failure, outcome.attributes, outcome.preview
        if status != "ok" and status != "error":
            attributes[names.STATUS] = status
        if self.replayed:
            attributes[names.REPLAYED] = True
        if failure is not None:
            attributes[names.ERROR_TYPE] = failure.type
        if self.kind == "agent" and self.totals.provider:
            attributes[names.PROVIDER] = self.totals.provider
        if not self.destination.keeps_content:
            preview, failure = None, failure and Failure(failure.type)
        return End(
            self.trace_id,
            self.span_id,
            time_ns=max((outcome.time_ns or now_ns()) + self.clock.shift_ns, self.start.time_ns),
            status=status,
            attributes=attributes,
            call=outcome.call,
            failure=failure,
            preview=preview,
            kind=outcome.kind,
            name=outcome.name,
            replayed=self.replayed,
        )

    def failure(self, error: BaseException) -> Failure:
        return self.failure_from(type(error).__qualname__, message_of(error))

    def failure_from(self, kind: str, message: str | None) -> Failure:
        return self.destination.masker.failure(kind, message)


class Slot(Generic[T]):
    """A place on every span for one integration's own value, which is dropped when the span ends."""

    def put(self, span: OpenSpan, value: T | None) -> None:
        span._slots = {**(span._slots or {}), self: value}

    def get(self, span: OpenSpan | None) -> T | None:
        slots = None if span is None else span._slots
        return None if slots is None else slots.get(self)

    def outwards_from(self, span: OpenSpan | None) -> Iterator[T]:
        """Its values on the span and on the span's ancestors, nearest first."""
        for outer in span.lineage() if span is not None else ():
            if (value := self.get(outer)) is not None:
                yield value


# Where an integration has put a list, the refusals of the span's own steps are added to it.
REFUSALS_BENEATH: Slot[list[StepRefusedError]] = Slot()


def _shifted(entry: Record | SentWithContent, shift_ns: int) -> Record | SentWithContent:
    if isinstance(entry, SentWithContent):
        return replace(entry, record=replace(entry.record, time_ns=entry.record.time_ns + shift_ns))
    return replace(entry, time_ns=entry.time_ns + shift_ns) if isinstance(entry, Sent | Received) else entry


def status_after(error: BaseException | None) -> SpanStatus:
    if error is None:
        return "ok"
    if isinstance(error, SystemExit):
        return "error" if is_failure(error.code) else "ok"
    if isinstance(error, GeneratorExit):
        return "abandoned"
    for kind, status in CONTROL_FLOW.items():
        if isinstance(error, kind):
            return status
    return "cancelled" if is_cancellation(error) else "error"


def message_of(error: BaseException) -> str | None:
    try:
        return str(error)
    except Exception:
        return None


def span_in(context: Context) -> OpenSpan | None:
    span = context.get(SPAN_KEY)
    return span if isinstance(span, OpenSpan) else None


def in_force(context: Context) -> Context:
    while (span := span_in(context)) is not None and span.gives_way_to is not None:
        context = span.gives_way_to
    return context


def labels_in(context: Context) -> Labels:
    labels = context.get(LABELS_KEY)
    return labels if isinstance(labels, Labels) else NO_LABELS


def restore(token: Token[Any]) -> None:
    """Like `detach`, but quiet when a generator that attached is closed from another context."""
    try:  # noqa: SIM105, since `suppress` costs more than the reset
        token.var.reset(token)
    except ValueError:
        pass
