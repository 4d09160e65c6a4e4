"""A recorded run and its spans, as every reader sees them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from math import fsum
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.usage import Cost, Usage

# Stored, so a new one needs a new format number. Only "llm" and "tool" are steps, which have numbers.
SpanKind = Literal[
    "llm",
    "tool",
    "agent",
    "node",
    "retriever",
    "process",  # the root of an implicit run
    "request",  # a provider call that is free
    "span",
    "io",  # an exchange with the outside that is no step
    "input",  # what the run was given
    "gap",  # something that Lumen knows it missed
    "score",  # a judgement of the run, which may come long after it
]
SpanStatus = Literal["ok", "error", "cancelled", "abandoned", "refused", "paused", "unfinished"]
RunStatus = Literal["running", "completed", "failed", "crashed", "paused", "stopped", "incomplete"]

MAX_MESSAGE_CHARS = 2000  # of a failure
STEP_KINDS = ("llm", "tool")
SIDE_KINDS = ("io", "input")  # these may begin before their run, and say nothing of how it went
_ATTACHED_KINDS = ("score", *SIDE_KINDS)  # these decide neither a run's status nor its times
IDLE_KINDS = ("process", "request", *SIDE_KINDS)  # these alone make no run


class Labels(msgspec.Struct, frozen=True, omit_defaults=True):
    """Who a span worked for. Children inherit them."""

    agent: str | None = None
    user_id: str | None = None
    session_id: str | None = None
    conversation_id: str | None = None
    tags: dict[str, str] = {}

    def overlaid(self, inner: Labels) -> Labels:
        return Labels(
            inner.agent or self.agent,
            inner.user_id or self.user_id,
            inner.session_id or self.session_id,
            inner.conversation_id or self.conversation_id,
            {**self.tags, **inner.tags},
        )

    def attributes(self) -> names.Attributes:
        named = (
            (names.AGENT_NAME, self.agent),
            (names.USER_ID, self.user_id),
            (names.SESSION_ID, self.session_id),
            (names.CONVERSATION_ID, self.conversation_id),
            *((names.TAG_PREFIX + key, value) for key, value in self.tags.items()),
        )
        return {name: value for name, value in named if value is not None}


NO_LABELS = Labels()
TRIAL_TAG = "lumen.trial"  # with its id, on every span that a trial or its scorers made


class Failure(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    type: str
    message: str | None = None  # content: absent under metadata_only

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type


class ModelCall(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """The outcome of one logical request to a model, over all its attempts."""

    model: str
    cost: Cost
    provider: str | None = None
    host: str | None = None
    usages: tuple[Usage, ...] = ()
    tool_calls: tuple[str, ...] = ()
    finish_reasons: tuple[str, ...] = ()
    attempts: int = 1
    first_chunk_ms: float | None = None
    revision: int = 0  # of a background job: how often its result has amended it. The highest stands.

    @property
    def input_tokens(self) -> int | None:
        return _known_sum([usage.input_tokens for usage in self.usages])

    @property
    def output_tokens(self) -> int | None:
        return _known_sum([usage.output_tokens for usage in self.usages])

    @property
    def cache_read_tokens(self) -> int:
        return sum([usage.cache_read_tokens for usage in self.usages])

    @property
    def cache_write_tokens(self) -> int:
        return sum([usage.cache_write_tokens for usage in self.usages])

    @property
    def reasoning_tokens(self) -> int:
        return sum([usage.reasoning_tokens for usage in self.usages])


def _known_sum(counts: list[int | None]) -> int | None:
    if len(counts) == 1:
        return counts[0]
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


class Span(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    span_id: str
    kind: SpanKind
    name: str  # a tool's or agent's name, or the model asked for
    start_ns: int
    writer: str  # the process that recorded it
    status: SpanStatus
    parent_id: str | None = None
    end_ns: int | None = None
    labels: Labels = NO_LABELS
    call: ModelCall | None = None  # None on an "llm" span until it ends
    failure: Failure | None = None
    input_preview: str | None = None  # a tool's arguments as a call would spell them: order='A1'
    output_preview: str | None = None
    replayed: bool = False
    details: dict[str, Any] = {}  # named in `attributes`

    @property
    def cost_usd(self) -> float | None:
        return self.call.cost.usd if self.call else None

    @property
    def duration_ms(self) -> float | None:
        return None if self.end_ns is None else max(self.end_ns - self.start_ns, 0) / 1e6

    @property
    def is_indexing(self) -> bool:
        return names.INDEXING in str(self.details.get(names.IN_COMMANDS, ""))

    @property
    def is_gap(self) -> bool:
        """A connection that was refused sent nothing, so nothing is missing."""
        return self.kind == "gap" and self.status != "refused"

    @property
    def is_command(self) -> bool:
        """The input that says how its run's program was started."""
        return self.kind == "input" and self.name == "command"

    @property
    def bare_name(self) -> str:
        """Without content, such as a URL's path or a command's arguments."""
        if self.kind not in SIDE_KINDS:
            return self.name
        return str(self.details.get(names.IO_TARGET, "I/O" if self.kind == "io" else "input"))

    @property
    def bare_details(self) -> dict[str, Any]:
        """Without content: a tool's effects name files and hosts."""
        return {name: value for name, value in self.details.items() if name != names.TOOL_EFFECTS}

    @property
    def title(self) -> str:
        if self.kind == "gap" and self.details.get(names.GAP_CAUSE) == names.UNSEEN_CONNECTION:
            return f"a connection from {self.name} to {self.details.get(names.GAP_HOST, 'a model host')}"
        if self.kind == "gap" and self.details.get(names.GAP_CAUSE) == names.NOT_WRITTEN:
            return f"some steps ({self.name})"
        if self.kind == "tool":
            return f"{self.name}({'…' if self.input_preview is None else self.input_preview})"
        return self.call.model if self.call else self.name


def _may_have_effects(io: Span) -> bool:
    return names.IO_SAFE not in io.details and names.COMMAND_SERVES not in io.details


def _unshifted(span: Span) -> Span:
    details = dict(span.details)
    shift_ns = details.pop(names.CLOCK_SHIFT, 0)
    end_ns = None if span.end_ns is None else span.end_ns - shift_ns
    return replace(span, start_ns=span.start_ns - shift_ns, end_ns=end_ns, details=details)


def total_cost(spans: Iterable[Span]) -> float:
    """The known cost. Unpriced and unfinished calls are left out, so show their count beside it."""
    return fsum([span.call.cost.usd or 0.0 for span in spans if span.call])


@dataclass
class Run:
    trace_id: str
    spans: list[Span]  # in start order, ties broken by span id
    live_writers: frozenset[str] = frozenset()
    segments: list[str] = field(default_factory=list)  # the journal segments that hold its content

    @property
    def steps(self) -> list[Span]:
        """Model and tool calls. Step N of every command is `steps[N - 1]`."""
        return [span for span in self.spans if span.kind in STEP_KINDS]

    @property
    def io(self) -> list[Span]:
        """HTTP requests, commands and recorded functions. They may begin before the run, and outlast it."""
        return [span for span in self.spans if span.kind == "io"]

    @property
    def inputs(self) -> list[Span]:
        """What it was given: a request, arguments, standard input, chance. Each process stores the same command."""
        command = next((span for span in self.spans if span.is_command), None)
        others = [span for span in self.spans if span.kind == "input" and not span.is_command]
        return others if command is None else [command, *others]

    @property
    def commit(self) -> str | None:
        """Of the program's code."""
        return next((str(span.details[names.COMMIT]) for span in self.inputs if names.COMMIT in span.details), None)

    @property
    def io_in_flight(self) -> list[Span]:
        """What did not end, and may have had an effect."""
        return [call for call in self.io if call.status == "unfinished" and _may_have_effects(call)]

    @property
    def has_errors(self) -> bool:
        """A 404 or an exit status of 1 is often just an answer, so I/O does not count."""
        return any(span.status == "error" for span in self._own_spans())

    def _own_spans(self) -> list[Span]:
        return [span for span in self.spans if span.kind not in _ATTACHED_KINDS] or self.spans

    @property
    def gaps(self) -> list[Span]:
        return [span for span in self.spans if span.is_gap]

    @property
    def roots(self) -> list[Span]:
        known = {span.span_id for span in self.spans}
        return [span for span in self._own_spans() if span.parent_id not in known]

    @property
    def is_empty(self) -> bool:
        """An implicit run, or a request's, in which nothing but I/O and scores was recorded."""
        is_idle = all(span.kind in (*IDLE_KINDS, "score") or names.UNIT in span.details for span in self.spans)
        return is_idle and not self.has_events

    @property
    def has_events(self) -> bool:
        return any(names.HAS_EVENTS in span.details for span in self.spans)

    @property
    def lead(self) -> Span:
        """The span that names the run: its script or outermost agent, else whatever started first."""
        return next((span for span in self.spans if span.kind in ("process", "agent")), None) or self._first()

    def _first(self) -> Span:
        return next((span for span in self.spans if span.kind not in _ATTACHED_KINDS), self.spans[0])

    @property
    def agent_id(self) -> str:
        lead = self.lead
        return lead.labels.agent or lead.name

    @property
    def start_ns(self) -> int:
        return self._first().start_ns

    @property
    def last_seen_ns(self) -> int:
        first = self._first()
        spans = (span for span in self.spans if span.kind not in _ATTACHED_KINDS or span is first)
        return max(span.end_ns or span.start_ns for span in spans)

    @property
    def total_cost_usd(self) -> float:
        return total_cost(self.spans)

    @property
    def unpriced_calls(self) -> int:
        return sum(span.kind == "llm" and span.cost_usd is None for span in self.spans)

    @property
    def status(self) -> RunStatus:
        unfinished = {
            span.writer for span in self.spans if span.status == "unfinished" and span.kind not in ("io", "score")
        }
        if unfinished:
            return "running" if unfinished & self.live_writers else "crashed"
        if self._limit_stop():
            return "stopped"
        if self._lacks_its_end():
            return "incomplete"
        if self._failed_span():
            return "failed"
        graphs = (span for span in self.spans if names.GRAPH_IS_OUTERMOST in span.details)
        latest_by_thread = {span.labels.conversation_id: span.status for span in graphs}
        return "paused" if "paused" in latest_by_thread.values() else "completed"

    @property
    def parent_trace_id(self) -> str | None:
        parent: str | None = self.detail(names.PARENT_RUN)
        return parent

    def on_steady_clock(self) -> Run:
        """With times that can be compared with those of its command's other runs, though the clock was set between."""
        if self.detail(names.CLOCK_SHIFT) is None:
            return self
        return Run(self.trace_id, list(map(_unshifted, self.spans)), self.live_writers, self.segments)

    def detail(self, name: str) -> Any:
        return next((span.details[name] for span in self.spans if name in span.details), None)

    def _lacks_its_end(self) -> bool:
        """Only some of its spans were exported. They cannot tell a crash from a run that is still going."""
        if not any(names.AWAITS_PARENT in span.details for span in self.roots):
            return False
        has_failed = self.lead.kind in ("process", "agent") and self.lead.status in ("error", "cancelled")
        return not has_failed and all(names.IMPORTED in span.details or span.kind == "score" for span in self.spans)

    def _limit_stop(self) -> Span | None:
        refused = (span for span in self.spans if span.status == "refused")
        stops = (span for span in refused if span.details.get(names.REFUSED_BY) not in names.RULES_THAT_STOP_NO_RUN)
        return next(stops, None)

    @property
    def ending(self) -> str | None:
        """Why the run did not complete: "crashed in refund(order='A1')"."""
        status = self.status
        if status == "failed" and (failed := self._failed_span()):
            return f"failed with {failed.failure}" if failed.failure else "failed"
        if status == "stopped" and (refused := self._limit_stop()):
            return f"stopped by {refused.details.get(names.REFUSED_BY)} before {refused.title}"
        if status == "incomplete":
            return "has spans missing: it crashed, is still going, or was exported only in part"
        if status != "crashed":
            return None
        steps = self.steps
        outages = (gap for gap in self.gaps if gap.details.get(names.GAP_CAUSE) == names.NOT_WRITTEN)
        if any(not steps or gap.start_ns >= steps[-1].start_ns for gap in outages):
            return "crashed, and its last steps may not be recorded"
        in_flight = [*(step for step in steps if step.status == "unfinished"), *self.io_in_flight]
        # Models last: whether the others' side effects happened is what the user must now find out.
        if titles := [span.title for span in sorted(in_flight, key=lambda span: span.kind == "llm")]:
            more = f" and {len(titles) - 3} more" if len(titles) > 3 else ""
            return f"crashed in {', '.join(titles[:3])}{more}"
        if steps:
            return f"crashed after {max(steps, key=lambda step: step.end_ns or 0).title}"
        return "crashed before its first step"

    def _failed_span(self) -> Span | None:
        # A server may answer 200 for an agent that failed, so the outermost agent has a say too.
        deciding = [*self.roots, self.lead]
        if any(names.EXIT_FAILED in span.details for span in deciding):  # the program caught an error, and gave up
            deciding += self.steps[-1:]
        return next((span for span in deciding if span.status in ("error", "cancelled")), None)

    def descendants(self, span_id: str) -> list[Span]:
        """A score is the run's, whichever span it was given in."""
        children: dict[str | None, list[Span]] = {}
        for span in self.spans:
            if span.kind != "score":
                children.setdefault(span.parent_id, []).append(span)
        found = children.pop(span_id, [])
        for span in found:
            found.extend(children.pop(span.span_id, ()))
        return found
