"""Begin and end Lumen's spans, and hold what one process shares between them."""

from __future__ import annotations

import copy
import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace
from opentelemetry import context as otel_context
from opentelemetry import trace as otel_trace
from opentelemetry.context import Context
from opentelemetry.trace import NonRecordingSpan, SpanContext, Status, StatusCode

from lumen_otel.core import faults
from lumen_otel.core.config import Settings, exports_content
from lumen_otel.core.faults import contained
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.dedup import CountedSteps
from lumen_otel.core.model.run import NO_LABELS, STEP_KINDS, TRIAL_TAG, Labels, ModelCall, SpanKind
from lumen_otel.core.project_tags import ProjectTags
from lumen_otel.core.system import fork
from lumen_otel.core.system.clock import RunClock, clock_of, now_ns
from lumen_otel.recording.background import Background
from lumen_otel.recording.destination import Destination, DiscardingDestination
from lumen_otel.recording.foreign.tracker import ForeignSpans
from lumen_otel.recording.gates import Gate
from lumen_otel.recording.ids import PrivateIds
from lumen_otel.recording.implicit_run import MAX_IDLE_SECONDS, ImplicitRun
from lumen_otel.recording.io_log import IoLog, StartUp
from lumen_otel.recording.open_span import (
    CURRENT_KEY,
    CostCap,
    LimitScope,
    OpenSpan,
    Outcome,
    Trial,
    in_force,
    labels_in,
    span_in,
)
from lumen_otel.recording.otel_fast_path import SpanStarter, set_attributes
from lumen_otel.recording.run_labels import Lead, RunLabels
from lumen_otel.recording.units import Unit
from lumen_otel.recording.workers import has_outlived, without_ended_blocks
from lumen_otel.storage.journal.records import End, Note, Start
from lumen_otel.storage.layout import file_version


class DefaultLabels:
    def __init__(self) -> None:
        self._file = ""
        with suppress(OSError):  # the working directory is gone
            self._project = ProjectTags()
            self._file = str(self._project.file)
        self._latest: tuple[object, Labels] = (None, NO_LABELS)
        self.in_place_of_the_projects: Labels | None = None  # a trial's runs belong to no unit of work

    def now(self, destination: Destination) -> Labels:
        """Masked. A server outlives any one set of tags, so each run asks again."""
        if self.in_place_of_the_projects is not None:
            return self.in_place_of_the_projects
        if not os.access(self._file, os.F_OK) or isinstance(destination, DiscardingDestination):
            return NO_LABELS
        try:
            version = (destination, file_version(self._file))
            known, labels = self._latest
            if version != known:
                labels = destination.masker.labels(Labels(tags=self._project.read()))
                self._latest = (version, labels)
                with suppress(OSError):  # a read-only project still has its tags
                    self._project.note_trace_dir(destination.settings.trace_dir)
        except FileNotFoundError:
            return NO_LABELS
        except (OSError, ValueError) as error:
            faults.report("default tags", f"runs are recorded without the project's default tags: {error}")
            return NO_LABELS
        return labels


if TYPE_CHECKING:
    from lumen_otel.recording.chance.log import ChanceLog
    from lumen_otel.recording.conversation import Conversation
    from lumen_otel.recording.metrics import StepMetrics

TEND_SECONDS = 0.5
WITHIN_KEY = otel_context.create_key("lumen-within")  # as `Recorder.commands`, inside a recorded function
_CLIENT_KINDS = dict.fromkeys(("llm", "request", "retriever"), otel_trace.SpanKind.CLIENT)
_INTERNAL = otel_trace.SpanKind.INTERNAL


class Recorder:
    """One for each recording process. It finds each span's parent, and tells the gates and metrics of each end."""

    def __init__(self, settings: Settings, *, is_silent: bool = False) -> None:
        self.is_silent = is_silent  # in a pure replay: nothing is stored or exported
        self.trial: Trial | None = None
        self.is_automatic = True  # False: only what happens inside one of Lumen's spans is recorded
        self.gates: tuple[Gate, ...] = ()  # asked in order: a replay's first, so that limits see only live steps
        self.metrics: StepMetrics | None = None
        self.provider: object = None
        self.spans = SpanStarter(otel_trace.NoOpTracer())
        self.exports_content = exports_content()
        self.inherited: OpenSpan | None = None  # the span that started this process
        self.inherited_labels = NO_LABELS
        self.commands = ""  # the `io` spans of the commands that led to this process, with commas between
        self.io_awaits_a_step = False  # a command's child: without a step, the command is answered as a whole
        self.default_labels = DefaultLabels()
        self.implicit_run = ImplicitRun(self)
        self.last_activity_ns = now_ns()
        self.finalised: deque[Callable[[], None]] = deque()  # what the garbage collector asks to be done
        self.chance: ChanceLog | None = None  # made at the first draw, task or thread
        self.exiting = False
        self.after_activity: Callable[[], None] | None = None
        self._destinations: list[Destination] = []
        self._latest_labels: tuple[Labels, names.Attributes] = (NO_LABELS, {})
        self._background = Background("lumen-recorder", self._tend, TEND_SECONDS)
        self._begin_process()
        self.destination: Destination = self.destination_for(settings)

    def _begin_process(self, start_up: StartUp | None = None) -> None:
        self.open_spans: dict[str, OpenSpan] = {}
        self._last_ended_root: tuple[Destination, str, str] | None = None  # with its trace id and span id
        self.counted = CountedSteps()
        self.foreign = ForeignSpans(self)
        self.io = IoLog(self, start_up)
        self.conversation: Conversation | None = None  # made when a model is first offered tools
        self.chores: set[Callable[[], None]] = set()  # done in the background, and before each step
        self._totals_lock = threading.RLock()

    def destination_for(self, settings: Settings) -> Destination:
        for destination in self._destinations:
            if destination.settings == settings:
                return destination
        destination = (DiscardingDestination if self.is_silent else Destination)(settings, self._resource)
        if self._destinations:
            destination.prices_are_known = self.destination.prices_are_known
        self._destinations.append(destination)
        return destination

    @property
    def may_store_all_content(self) -> bool:
        return all(one.settings.content_capture == "full" for one in self._destinations)

    def work_for(self, trial: Trial | None) -> None:
        self.trial = trial
        self.default_labels.in_place_of_the_projects = trial and Labels(tags={TRIAL_TAG: trial.id})

    def records_in(self, context: Context) -> bool:
        return self.is_automatic or span_in(context) is not None

    def begin(
        self,
        kind: SpanKind,
        name: str,
        span_name: str,
        attributes: names.Attributes,
        *,
        context: Context | None = None,
        labels: Labels | None = None,
        destination: Destination | None = None,
        exported: bool = True,
        preview: str | None = None,
        max_cost_usd: float | None = None,
        start_ns: int | None = None,
        user: str | None = None,
        is_a_job: bool = False,
    ) -> OpenSpan:
        """Start a span. The caller has masked what it passes, labels and `user` aside, and calls `write()` next.

        `user` counts only where no label names one. `is_a_job` is for the program's own `trace()`.
        """
        fork.catch_up()
        if self.finalised:
            self.run_finalisers()
        if self.chores and kind in STEP_KINDS:
            self._do_chores()
        context = without_ended_blocks(in_force(otel_context.get_current() if context is None else context))
        if self.inherited is not None and has_outlived(self.inherited, context):
            self.inherited, self.inherited_labels = None, NO_LABELS
        goes_elsewhere = destination is not None and destination is not self.destination
        parent, above, context = self.place(kind, name, context, is_a_job=is_a_job, goes_elsewhere=goes_elsewhere)
        destination = destination or (self.destination if parent is None else parent.destination)
        unit = self.io.unit_in(context)
        labels = self.labels_under(parent, context, destination, labels)
        if labels.user_id is None and (user or unit is not None):
            earlier = None if unit is None else unit.labels_of(f"{above.trace_id:032x}")
            labels = _with_user(labels, destination, user, earlier)
        clock = clock_of(above.trace_id) if parent is None else parent.clock
        start_ns = start_ns + clock.shift_ns if start_ns else clock.start_ns(self._has_step_in_flight)
        span = None
        if exported:
            labelled = attributes if labels is NO_LABELS else self._label_attributes(labels) | attributes
            span = self.spans.start(span_name, context, above, _CLIENT_KINDS.get(kind, _INTERNAL), labelled, start_ns)
        opened = OpenSpan(self, destination, kind, _with_own_ids(span, above), parent, labels, clock=clock)
        if max_cost_usd is not None:
            cap = CostCap(opened.span_id, max_cost_usd, is_outermost=parent is None or parent.is_a_units)
            opened.limits = opened.limits._replace(caps=(*opened.limits.caps, cap))
        parent_id = None
        if parent is not None and parent.ids[1] == above[1]:
            parent_id = parent.span_id
        elif above.is_valid:
            parent_id = f"{above.span_id:016x}"
            opened.add(*self.foreign.unwritten_ancestors(above.span_id, destination, opened.span_id))
        start = Start(
            opened.trace_id, opened.span_id, parent_id, kind, name, start_ns, span_name, attributes, labels, preview
        )
        if parent is not None and kind in STEP_KINDS:
            for ancestor in parent.lineage():
                ancestor.totals.steps += 1
                if ancestor.is_provisional and kind == "llm" and attributes.get(names.OPERATION) != "embeddings":
                    ancestor.is_provisional = False
                    ancestor.note({names.COUNTED_BY: opened.span_id}, kind="span")
                    ancestor.write()
            self.io.run_is_at(ancestor, context)
        self._opened(opened, start)
        if self.chance is not None and kind in STEP_KINDS:
            self.chance.step_begins(parent, context)
        if kind in STEP_KINDS and (within := context.get(WITHIN_KEY) or self.commands):
            opened.note({names.IN_COMMANDS: str(within)})
        if parent is None and (kind == "agent" or kind in STEP_KINDS):
            self.io.run_is_at(opened, context)
        elif kind == "agent" and parent is not None and parent.is_a_units:
            self.io.run_is_at(parent, context)
        if unit is not None and kind in STEP_KINDS and (run_labels := unit.labels_of(opened.trace_id)) is not None:
            with contained("labelling a request's run"), self.io.lock:
                unit.servers_span = unit.servers_span or self.foreign.servers_span_above(above.span_id)
                opened.add(*run_labels.add_step(labels, self._leads_above(opened)))
        return opened

    def _leads_above(self, step: OpenSpan) -> list[Lead]:
        lineage = [span for span in step.lineage() if hasattr(span, "start")]  # not another process's
        outermost = lineage[-1]
        agents = [span for span in lineage if span.kind == "agent"]
        leads = [
            Lead(span.span, span.labels) for span in (*agents[-1:], *([outermost] if outermost.is_a_units else ()))
        ]
        above = outermost.start.parent_id
        return leads if above is None else leads + self.foreign.leads_above(int(above, 16))

    def end(self, span: OpenSpan, outcome: Outcome) -> None:
        """Only the first end counts. A forked child ends none of its parent's spans."""
        fork.catch_up()
        if self.conversation is not None and self._ends_its_run(span):
            self.conversation.run_ended(span.trace_id)
        if self.open_spans.pop(span.span_id, None) is None:
            return
        if span.parent is None:
            if self.chance is not None:
                self.chance.run_ends(span)
            self.implicit_run.note_end(span)
            self._last_ended_root = None if span.is_never_current else (span.destination, span.trace_id, span.span_id)
        if span.refusal is not None and self.metrics is not None:
            self.metrics.refused(span.refusal.rule, span.labels)
        end = span.end_record(outcome)
        try:
            span.write(*outcome.entries, end)
        finally:  # the program may outlive a signal that lands in the write, and the call was paid for
            try:
                self._count(span, end, outcome)
            finally:
                self._end_exported(span.span, end, outcome)
                self.was_active()

    def _ends_its_run(self, span: OpenSpan) -> bool:
        if (parent := span.parent) is not None:
            return span.kind == "agent" and parent.is_a_units and not parent.is_open  # it outlived its request
        above = span.start.parent_id  # beneath another library's span, each step has no parent of Lumen's
        return above is None or (span.kind == "agent" and int(above, 16) not in self.foreign.open)

    def _count(self, span: OpenSpan, end: End, outcome: Outcome) -> None:
        if end.call is not None and span.parent is not None:
            self.add_to_totals(span.parent, end.call)
        for gate in self.gates:
            gate.ended(span, end, outcome.result)
        if self.metrics is not None:
            self.metrics.ended(span.start, end)

    def _end_exported(self, span: otel_trace.Span, end: End, outcome: Outcome) -> None:
        if span.is_recording():  # Logfire ends every open span when it exits
            set_attributes(span, end.attributes, outcome.content)
            if (failure := outcome.failure) is not None:
                span.set_status(Status(StatusCode.ERROR, str(failure) if self.exports_content else failure.type))
            span.end(end.time_ns)

    def _label_attributes(self, labels: Labels) -> names.Attributes:
        known, attributes = self._latest_labels
        if labels is not known:
            self._latest_labels = (labels, attributes := labels.attributes())
        return attributes

    def labels_under(
        self, parent: OpenSpan | None, context: Context, destination: Destination, labels: Labels | None = None
    ) -> Labels:
        """Those that a new span or event inherits, with its own on top, masked."""
        inherited = labels_in(context)
        if self.inherited_labels is not NO_LABELS:
            inherited = self.inherited_labels.overlaid(inherited)
        if parent is None or parent.is_never_current:  # any other parent has put its labels in the context
            defaults = self.default_labels.now(destination) if parent is None else parent.labels
            if defaults is not NO_LABELS:
                inherited = defaults if inherited is NO_LABELS else defaults.overlaid(inherited)
        labels = inherited if labels is None else inherited.overlaid(labels)
        if labels is not NO_LABELS and (parent is None or labels is not parent.labels):
            labels = destination.masker.labels(labels)
        return labels

    def place(
        self, kind: SpanKind, name: str, context: Context, *, is_a_job: bool = False, goes_elsewhere: bool = False
    ) -> tuple[OpenSpan | None, SpanContext, Context]:
        """A new span's nearest ancestor among Lumen's spans, its parent's ids, and the context to start it in."""
        parent = span_in(context)
        if parent is not None and parent.recorder is not self:  # from before a replay began, or ended
            parent = None
        elif parent is not None and parent.span is context.get(CURRENT_KEY):
            return parent, parent.ids, context
        elif CURRENT_KEY in context:
            current = otel_trace.get_current_span(context)
            above = self.foreign.true_parent(current, kind, name, has_own_parent=parent is not None)
            if above.is_valid:
                if parent is not None and parent.ids.trace_id != above.trace_id:
                    parent = None
                if above is not current.get_span_context():
                    context = otel_trace.set_span_in_context(NonRecordingSpan(above), context)
                return parent, above, self.foreign.with_agent(above.span_id, context)
        parent = parent or self.inherited
        if parent is None and not goes_elsewhere and (unit := self.unit_in(context)) is not None:
            if (above_it := unit.servers_span) is not None:  # which may end before the response has been streamed
                return None, above_it, otel_trace.set_span_in_context(NonRecordingSpan(above_it), context)
            parent = unit.parent_for(self, is_agent=kind == "agent", is_a_job=is_a_job)
        parent = parent or (None if kind == "agent" else self.implicit_run.root())
        if parent is None:
            return None, otel_trace.INVALID_SPAN_CONTEXT, Context({**context, CURRENT_KEY: otel_trace.INVALID_SPAN})
        return parent, parent.ids, Context({**context, CURRENT_KEY: parent.span})

    def unit_in(self, context: Context) -> Unit | None:
        """The request or task in whose run a step with no parent would be."""
        unit = self.io.unit_in(context)
        return unit if unit is not None and self.is_automatic and not unit.has_lapsed else None

    def begin_units_root(self, unit: Unit) -> OpenSpan:
        """Like a server's span from another library, it is no agent, so the program's own agent names the run."""
        clock, labels = RunClock(), self.default_labels.now(self.destination)
        name, start_ns = self.destination.masker.name(unit.name()), unit.started_ns + clock.shift_ns
        kind = otel_trace.SpanKind.CONSUMER if unit.kind == "task" else otel_trace.SpanKind.SERVER
        span = self.spans.tracer.start_span(name, Context(), kind, labels.attributes(), start_time=start_ns)
        span = _with_own_ids(span, otel_trace.INVALID_SPAN_CONTEXT)
        root = OpenSpan(self, self.destination, "span", span, None, labels, clock=clock)
        root.is_a_units = True
        self._opened(root, Start(root.trace_id, root.span_id, None, "span", name, start_ns, name, {}, labels))
        root.note({names.UNIT: unit.kind})
        return root

    def begin_root(
        self, name: str, attributes: names.Attributes, trace_id: int | None, limits: LimitScope | None
    ) -> OpenSpan:
        """Start an implicit run's root, which is never the current span. The caller calls `write()` next."""
        tracer = self.spans.tracer
        if trace_id is not None:
            tracer = copy.copy(tracer)
            tracer.id_generator = PrivateIds(trace_id)
        clock = RunClock()
        start_ns, span_name = now_ns() + clock.shift_ns, f"invoke_workflow {name}"
        labels = self.default_labels.now(self.destination)
        span = tracer.start_span(span_name, Context(), attributes=labels.attributes() | attributes, start_time=start_ns)
        span = _with_own_ids(span, otel_trace.INVALID_SPAN_CONTEXT, trace_id)
        root = OpenSpan(self, self.destination, "process", span, None, labels, limits, clock)
        start = Start(root.trace_id, root.span_id, None, "process", name, start_ns, span_name, attributes, labels)
        return self._opened(root, start)

    def _opened(self, span: OpenSpan, start: Start) -> OpenSpan:
        self.last_activity_ns = start.time_ns - span.clock.shift_ns
        span.start = start
        span.add(start)
        self.open_spans[span.span_id] = span
        self.keep_files_current()
        if span.parent is None:
            for gate in self.gates:
                gate.began_run(span)
        return span

    @property
    def exports(self) -> bool:
        return not self.is_silent and self.trial is None

    def keep_files_current(self) -> None:
        if not self.exiting and not self.is_silent:
            self._background.ensure_running()

    def was_active(self) -> None:
        """A span has ended, or an event was logged."""
        self.last_activity_ns = now_ns()
        if self.exiting and self.is_idle():
            self.close()  # the program is making calls from an exit handler that runs after ours
            return
        self.keep_files_current()
        if self.after_activity is not None:
            self.after_activity()

    def _has_step_in_flight(self, clock: RunClock) -> bool:
        return any(span.is_in_flight_on(clock) for span in [*self.open_spans.values()])

    def is_idle(self) -> bool:
        return all(span.kind == "process" for span in [*self.open_spans.values()])

    def add_to_totals(self, innermost: OpenSpan, call: ModelCall, times: int = 1) -> None:
        cost, input_tokens, output_tokens = call.cost.usd, 0, 0
        for usage in call.usages:
            input_tokens += usage.input_tokens or 0
            output_tokens += usage.output_tokens or 0
        with self._totals_lock:
            for span in innermost.lineage():
                totals = span.totals
                totals.cost_usd += (cost or 0.0) * times
                totals.unpriced_calls += (cost is None) * times
                totals.input_tokens += input_tokens * times
                totals.output_tokens += output_tokens * times
                totals.provider = totals.provider or call.provider

    def run_finalisers(self) -> None:
        fork.catch_up()  # `flush` and `close` start here too
        while self.finalised:
            with contained("ending a stream that the program dropped"):
                try:
                    finalise = self.finalised.popleft()
                except IndexError:  # another thread took it
                    return
                finalise()

    def flush(self) -> bool:
        self.run_finalisers()
        flushed = [destination.flush() for destination in self._destinations]
        return all(flushed)

    def close(self, error: BaseException | None = None) -> None:
        """End what is still open and seal the journal. A later step opens it again."""
        was_exiting, self.exiting = self.exiting, False
        try:
            self.run_finalisers()
            self._do_chores()
            if error is not None:
                self._note_failing_exit(error)
            self.io.close(self.last_activity_ns)
            for span in reversed([*self.open_spans.values()]):
                if span.kind != "process":
                    self.abandon(span)
            self.foreign.abandon_open()
            self.implicit_run.end(error)
            self._background.stop(timeout=0)
            for destination in self._destinations:
                destination.close()
        finally:
            self.exiting = was_exiting

    def _note_failing_exit(self, error: BaseException) -> None:
        """For a run that ended just before, such as a `trace()` block that caught an error and returned 1."""
        root, is_recent = self._last_ended_root, now_ns() - self.last_activity_ns < MAX_IDLE_SECONDS * 1e9
        if root is not None and is_recent and not isinstance(error, KeyboardInterrupt):
            destination, trace_id, span_id = root
            destination.write([Note(trace_id, span_id, {names.EXIT_FAILED: True})])

    def abandon(self, span: OpenSpan) -> None:
        with contained("ending a step that was left open"):
            if span.on_exit is not None:
                span.on_exit()
            self.end(span, Outcome("abandoned"))

    def before_fork(self) -> None:
        if (span := span_in(otel_context.get_current())) is not None:
            span.starts_a_process()
        if self.implicit_run.spans_command:
            self.implicit_run.root().starts_a_process()
        # A thread that is not running holds no lock for the child to inherit.
        self._background.stop(timeout=1.0)
        for destination in self._destinations:
            destination.upkeep.stop()

    def after_fork_in_child(self) -> None:
        self._background.reset()
        self.finalised.clear()
        self._begin_process(self.io.start_up_for_a_child())
        self.chance = self.chance and self.chance.after_fork()
        self.implicit_run.after_fork()
        for destination in self._destinations:
            destination.after_fork()

    def renew_locks(self) -> None:
        for destination in self._destinations:
            destination.renew_lock()

    def _tend(self) -> None:
        self.run_finalisers()
        self._do_chores()
        self.implicit_run.end_if_idle()
        for destination in self._destinations:
            destination.tend()

    def _do_chores(self) -> None:
        for chore in [*self.chores]:
            with contained("looking after a command"):
                chore()

    def _resource(self) -> dict[str, Any]:
        resource = getattr(self.spans.tracer, "resource", None)
        return {} if resource is None else dict(resource.attributes)


def _with_user(labels: Labels, destination: Destination, user: str | None, run: RunLabels | None) -> Labels:
    """The model request's own, or else the one that earlier steps of a request's run have named."""
    masked = destination.masker.labels(Labels(user_id=user)).user_id if user else run and run.user
    return replace(labels, user_id=masked) if masked else labels


def _with_own_ids(span: otel_trace.Span | None, above: SpanContext, trace_id: int | None = None) -> otel_trace.Span:
    """A disabled tracer returns no ids, or its parent's; the record needs them all the same."""
    if span is not None:
        ids = span.get_span_context()
        if ids.is_valid and ids[1] != above[1]:
            return span
    generator = PrivateIds(above.trace_id or trace_id)
    return NonRecordingSpan(
        SpanContext(generator.generate_trace_id(), generator.generate_span_id(), False, above.trace_flags)
    )
