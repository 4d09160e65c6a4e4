"""Price, mask and record the spans of other libraries, counting each request once."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Protocol, cast

from msgspec.structs import replace
from opentelemetry import context as otel_context
from opentelemetry import trace as otel_trace
from opentelemetry.context import Context
from opentelemetry.sdk import trace as sdk
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import INVALID_SPAN_CONTEXT, Span, SpanContext

from lumen_otel.core.model import attributes as names
from lumen_otel.core.model import conventions
from lumen_otel.core.model.dedup import SCOPE_NAME, CallFingerprint, CountedSteps, names_agree
from lumen_otel.core.model.run import STEP_KINDS, Labels, ModelCall, SpanKind
from lumen_otel.core.model.run import Span as RecordedSpan
from lumen_otel.core.system.clock import clock_of, from_wall, now_ns
from lumen_otel.core.system.lru import LRU
from lumen_otel.recording.open_span import LABELS_KEY, labels_in, span_in
from lumen_otel.recording.otel_compat import replace_attributes
from lumen_otel.recording.run_labels import Lead
from lumen_otel.storage.journal.records import End, Note, Record, Settled, Start
from lumen_otel.storage.journal.writer import SentWithContent

if TYPE_CHECKING:
    from lumen_otel.recording.conversation import Conversation
    from lumen_otel.recording.destination import Destination
    from lumen_otel.recording.foreign.ended_span import EndedSpan
    from lumen_otel.recording.gates import Gate
    from lumen_otel.recording.metrics import StepMetrics
    from lumen_otel.recording.open_span import OpenSpan

MAX_OPEN = 20_000  # beyond this, the oldest were leaked by whatever started them
SERVING_KINDS = (otel_trace.SpanKind.SERVER, otel_trace.SpanKind.CONSUMER)
_MOST_WITHOUT_USAGE = 256  # the span around such a step ends right after it


class Host(Protocol):
    """What the tracker needs of the recorder."""

    is_silent: bool
    destination: Destination
    open_spans: dict[str, OpenSpan]
    counted: CountedSteps
    conversation: Conversation | None
    gates: tuple[Gate, ...]
    metrics: StepMetrics | None

    def labels_under(
        self, parent: OpenSpan | None, context: Context, destination: Destination, labels: Labels | None = None
    ) -> Labels: ...

    def add_to_totals(self, innermost: OpenSpan, call: ModelCall, times: int = 1) -> None: ...

    def keep_files_current(self) -> None: ...


class _Foreign:
    __slots__ = ("above", "beneath", "clock", "destination", "labels", "shift_ns", "span", "start_ns", "wrapped")

    def __init__(self, span: ReadableSpan, context: Context) -> None:
        self.span = span
        self.clock = clock_of(span.context.trace_id)
        self.start_ns, self.shift_ns = _steady(span.start_time), self.clock.shift_ns
        self.above = span_in(context)
        self.labels = labels_in(context)
        self.destination: Destination | None = None  # set once its start is in its journal
        self.beneath: set[str] | None = None
        self.wrapped = False  # one of Lumen's steps began inside it for the same call, or it repeats our agent


class ForeignSpans:
    """Only a trace that holds a step is stored, so a span is journalled when a step is seen beneath it."""

    def __init__(self, recorder: Host) -> None:
        self._recorder = recorder
        self.open: dict[int, _Foreign] = {}
        self._without_usage: LRU[str, tuple[_Foreign, RecordedSpan]] = LRU(_MOST_WITHOUT_USAGE)

    def started(self, span: ReadableSpan, context: Context | None) -> None:
        if len(self.open) >= MAX_OPEN:
            for span_id in [*self.open][: MAX_OPEN // 10]:
                self.open.pop(span_id, None)
        foreign = _Foreign(span, otel_context.get_current() if context is None else context)
        if foreign.above is not None and foreign.above.ids.trace_id != span.context.trace_id:
            foreign.above = None
        if foreign.above is None and span.parent is not None:  # its context may be rebuilt from a `traceparent`
            if (parent := self.open.get(span.parent.span_id)) is not None:
                foreign.above = parent.above
            else:
                foreign.above = self._recorder.open_spans.get(f"{span.parent.span_id:016x}")
            if foreign.above is not None:
                foreign.labels = foreign.above.labels.overlaid(foreign.labels)
        self.open[span.context.span_id] = foreign

    def with_agent(self, span_id: int, context: Context) -> Context:
        """The context of a span that starts beneath this one, labelled with the nearest agent of another library."""
        labels = labels_in(context)
        named = self._with_agent(self.open.get(span_id), labels)
        return context if named is labels else otel_context.set_value(LABELS_KEY, named, context)

    def _with_agent(self, innermost: _Foreign | None, labels: Labels) -> Labels:
        if innermost is None:
            return labels
        parent = innermost.span.parent
        for foreign in (innermost, *(() if parent is None else self._ancestors(parent.span_id))):
            if labels.agent is not None and labels.agent != foreign.labels.agent:
                break  # the program has named an agent further in
            if (agent := _agent_name(foreign.span.attributes or {})) and not _mirrors_langchain(foreign.span):
                return replace(labels, agent=agent)
        return labels

    def true_parent(self, current: Span, kind: SpanKind, name: str, *, has_own_parent: bool) -> SpanContext:
        """The current span's ids, unless that span is only another library's view of the same work."""
        ids = current.get_span_context()
        if not ids.is_valid or self._only_wraps(ids.span_id, kind, name):
            return INVALID_SPAN_CONTEXT
        span: Any = current
        while _mirrors_langchain(span):
            if has_own_parent or span.parent is None:
                return INVALID_SPAN_CONTEXT
            ids = span.parent
            span = getattr(self.open.get(ids.span_id), "span", None)
        return ids

    def _only_wraps(self, span_id: int, kind: SpanKind, name: str) -> bool:
        """Note the spans that are around a new step for the same call. True if there is nothing else above it."""
        if kind == "agent" and (outer := self.open.get(span_id)) is not None:
            outer.wrapped = outer.wrapped or _may_be_the_agent(outer.span.attributes or {}, name)
        if span_id not in self.open or kind not in STEP_KINDS:
            return False
        ours = CallFingerprint("", kind, SCOPE_NAME, name, 0)
        for foreign in self._ancestors(span_id):
            attributes = foreign.span.attributes or {}
            if conventions.kind_of(attributes) != kind:
                return False
            theirs = CallFingerprint("", kind, "", conventions.name_of(attributes, kind), 0)
            theirs.response_model = conventions.response_model(attributes)
            if not names_agree(ours, theirs):
                return False
            foreign.wrapped = True
            if foreign.span.parent is None:
                return True
        return False

    def unwritten_ancestors(self, span_id: int, destination: Destination, step_id: str) -> list[Record]:
        starts: list[Record] = []
        for foreign in self._ancestors(span_id):
            if conventions.kind_of(foreign.span.attributes or {}) in STEP_KINDS:
                foreign.beneath = {step_id, *(foreign.beneath or ())}
            if foreign.destination is None:
                kind = conventions.kind_of(foreign.span.attributes or {})
                foreign.wrapped = foreign.wrapped or _repeats_our_agent(foreign)
                # Whether a model span is a step of its own shows only when it ends.
                starts.append(self._start(foreign, destination, "span" if kind == "llm" or foreign.wrapped else kind))
        return starts[::-1]

    def servers_span_above(self, span_id: int) -> SpanContext | None:
        return next((one.span.context for one in self._ancestors(span_id) if one.span.kind in SERVING_KINDS), None)

    def leads_above(self, span_id: int) -> list[Lead]:
        """The outermost span, and any agent, of which one names the run."""
        above = [*self._ancestors(span_id)]
        agents = [one for one in above if conventions.kind_of(one.span.attributes or {}) == "agent"]
        return [
            Lead(cast("Span", one.span), self._labels(one, one.destination or self._recorder.destination))
            for one in (*above[-1:], *agents[-1:])
        ]

    def ended(self, span: ReadableSpan) -> None:
        foreign = self.open.pop(span.context.span_id, None)
        if self._recorder.conversation is not None and (span.parent is None or span.parent.is_remote):
            self._recorder.conversation.run_ended(_ids(span)[0])
        if foreign is None or self._recorder.is_silent:
            return
        is_genai = conventions.is_genai(span.attributes or {})
        if not is_genai and foreign.destination is None and foreign.above is None:
            return
        from lumen_otel.recording.foreign.ended_span import EndedSpan  # most programs have no such span

        destination = foreign.destination or (
            self._recorder.destination if foreign.above is None else foreign.above.destination
        )
        ended = EndedSpan(span, destination, foreign.start_ns, _steady(span.end_time))
        if ended.reading.kind == "tool" and (following := self._recorder.conversation) is not None:
            following.traced_by_another(_ids(span)[0], conventions.name_of(span.attributes or {}, "tool") or "")
        self._count_once(foreign, ended)
        step = ended.read()
        if (call := step.call) is not None:
            _note_cost(ended, call)
            if foreign.above is not None:
                self._recorder.add_to_totals(foreign.above, call)
            for gate in self._recorder.gates:
                gate.foreign_call(call, destination, _ids(span)[0], foreign.above, self._labels(foreign, destination))
        if is_genai:
            replace_attributes(span, ended.attributes)
        is_inside_a_run = foreign.above is not None and not _mirrors_langchain(span)
        if step.kind in STEP_KINDS or foreign.destination is not None or is_inside_a_run:
            self._record(foreign, destination, ended, step)

    def abandon_open(self) -> None:
        for span_id, foreign in [*self.open.items()]:
            if foreign.destination is not None:
                self.open.pop(span_id, None)
                end_ns = now_ns() + foreign.clock.shift_ns
                foreign.destination.write([End(*_ids(foreign.span), end_ns, "abandoned", {})])

    def is_in_a_model_call(self, span_id: int) -> bool:
        kinds = (conventions.kind_of(foreign.span.attributes or {}) for foreign in self._ancestors(span_id))
        return next((kind for kind in kinds if kind != "span"), None) == "llm"

    def _ancestors(self, span_id: int) -> Iterator[_Foreign]:
        foreign = self.open.get(span_id)
        for _ in range(len(self.open)):  # bounded, in case a generator of ids repeats itself
            if foreign is None:
                return
            yield foreign
            parent = foreign.span.parent
            foreign = None if parent is None else self.open.get(parent.span_id)

    def _count_once(self, foreign: _Foreign, ended: EndedSpan) -> None:
        reading, counted = ended.reading, self._recorder.counted
        if reading.kind in STEP_KINDS or reading.opens_a_stream:
            fingerprint = reading.fingerprint()
            nested_with = {*(foreign.beneath or ()), *([foreign.above.span_id] if foreign.above else ())}
            if (original := counted.original_of(fingerprint, nested_with)) is not None:
                if fingerprint.has_usage and not original.has_usage and self._lend_usage(ended, original.span_id):
                    original.input_tokens, original.output_tokens = fingerprint.input_tokens, fingerprint.output_tokens
                else:
                    ended.attributes[names.COUNTED_BY] = original.span_id
                reading.uncount()
            elif not (foreign.wrapped or reading.opens_a_stream):
                counted.add(fingerprint)
        if foreign.wrapped or _repeats_our_agent(foreign):
            reading.uncount()

    def _lend_usage(self, ended: EndedSpan, step_id: str) -> bool:
        """Price another library's step, which reported no usage, by that of a later span for the same request.

        The step has been exported already, so the later span is the one that takes the cost out.
        """
        if (known := self._without_usage.get(step_id)) is None:
            return False
        step, recorded = known
        earlier, call = recorded.call, ended.read().call
        if earlier is None or call is None or step.destination is None:
            return False
        recorder, destination, trace_id = self._recorder, step.destination, _ids(step.span)[0]
        call = replace(call, tool_calls=earlier.tool_calls or call.tool_calls, revision=1)
        writer = destination.journal.writer
        destination.write([Settled(trace_id, step_id, now_ns(), writer, call, recorded.output_preview)])
        _note_cost(ended, call)
        labels = self._labels(step, destination)
        if step.above is not None:
            recorder.add_to_totals(step.above, earlier, times=-1)
            recorder.add_to_totals(step.above, call)
        for gate in recorder.gates:
            gate.foreign_call(call, destination, trace_id, step.above, labels, is_counted=True)
        if recorder.metrics is not None:
            recorder.metrics.settled(ended.attributes, labels, earlier, call)
        recorder.keep_files_current()
        return True

    def _labels(self, foreign: _Foreign, destination: Destination) -> Labels:
        labels = self._with_agent(foreign, foreign.labels)
        return self._recorder.labels_under(foreign.above, Context(), destination, labels)

    def _start(self, foreign: _Foreign, destination: Destination, kind: SpanKind) -> Start:
        span, text = foreign.span, destination.masker.text
        foreign.destination = destination
        attributes = span.attributes or {}
        name = conventions.name_of(attributes, kind) or (kind == "llm" and conventions.response_model(attributes))
        parent_id = None if span.parent is None else f"{span.parent.span_id:016x}"
        labels = self._labels(foreign, destination)
        start_ns = foreign.start_ns + foreign.shift_ns
        return Start(*_ids(span), parent_id, kind, text(name or span.name), start_ns, text(span.name), {}, labels)

    def _record(self, foreign: _Foreign, destination: Destination, ended: EndedSpan, step: RecordedSpan) -> None:
        trace_id, span_id = _ids(foreign.span)
        parent, is_step = foreign.span.parent, step.kind in STEP_KINDS
        step, exchange = ended.with_content(step)
        records: list[Record | SentWithContent] = []
        if is_step and parent is not None:
            records += self.unwritten_ancestors(parent.span_id, destination, span_id)
        if foreign.destination is None:
            start = self._start(foreign, destination, step.kind)
            start.preview = step.input_preview
            records.append(start)
        if foreign.shift_ns:
            records.append(Note(trace_id, span_id, {names.CLOCK_SHIFT: foreign.shift_ns}))
        if exchange is not None and (request := exchange.request()) is not None:
            records += [Note(trace_id, span_id, {names.OBSERVED_ONLY: True}), SentWithContent(exchange.sent, *request)]
            if exchange.received is not None:
                records.append(exchange.received)
        # Content beside a step repeats what the step holds, once for every turn.
        keeps_content = destination.keeps_content and is_step
        end = End(
            trace_id=trace_id,
            span_id=span_id,
            time_ns=ended.reading.delivered.end_ns + (foreign.shift_ns if is_step else foreign.clock.shift_ns),
            status=step.status,
            attributes=ended.attributes if keeps_content else conventions.without_content(ended.attributes),
            call=step.call,
            failure=step.failure,
            preview=step.output_preview,
            kind=step.kind,
            name=step.name,
        )
        destination.write([*records, end, *ended.score_records()])
        if step.call is not None and not step.call.usages:
            self._without_usage.put(span_id, (foreign, step))
        if self._recorder.metrics is not None and is_step:
            self._recorder.metrics.ended(self._start(foreign, destination, step.kind), end)
        self._recorder.keep_files_current()


def _steady(time_ns: int | None) -> int:
    """The SDK reads the wall clock, through a name of its own that tests may or may not have replaced."""
    return from_wall(time_ns, vars(sdk)["time_ns"]) if time_ns else now_ns()


def _note_cost(ended: EndedSpan, call: ModelCall) -> None:
    ended.attributes[names.COST_BASIS] = call.cost.basis
    if call.cost.usd is not None:
        ended.attributes[names.COST_USD] = call.cost.usd


def _agent_name(attributes: Mapping[str, Any]) -> str | None:
    """A workflow names no agent."""
    if attributes.get("traceloop.span.kind") == "agent":
        return conventions.name_of(attributes, "agent")
    return conventions.text(attributes, *conventions.AGENT) if conventions.kind_of(attributes) == "agent" else None


def _may_be_the_agent(attributes: Mapping[str, Any], agent: str | None) -> bool:
    return conventions.kind_of(attributes) == "agent" and conventions.name_of(attributes, "agent") in (agent, None)


def _repeats_our_agent(foreign: _Foreign) -> bool:
    """Not known when it starts, since some libraries set the attributes afterwards."""
    above, parent = foreign.above, foreign.span.parent
    if above is None or above.kind != "agent" or parent is None or f"{parent.span_id:016x}" != above.span_id:
        return False
    return _may_be_the_agent(foreign.span.attributes or {}, above.labels.agent)


def _mirrors_langchain(span: object) -> bool:
    """Such spans form a second tree for the same run, and some leak as the current span after they end."""
    scope = getattr(span, "instrumentation_scope", None)
    return scope is not None and scope.name.endswith(("instrumentation.langchain", "genai.langchain", "langsmith"))


def _ids(span: ReadableSpan) -> tuple[str, str]:
    return f"{span.context.trace_id:032x}", f"{span.context.span_id:016x}"
