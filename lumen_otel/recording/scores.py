"""Journal and export a score that the program gives, to the run that it is in or to an earlier one."""

from __future__ import annotations

from typing import NamedTuple

from opentelemetry import context as otel_context
from opentelemetry import trace as otel_trace
from opentelemetry.context import Context
from opentelemetry.trace import NonRecordingSpan, SpanContext, TraceFlags

from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.ids import PART_OF_ID, WHOLE_ID
from lumen_otel.core.model.run import Run
from lumen_otel.core.model.scores import Score, evaluation_attributes
from lumen_otel.core.system import fork
from lumen_otel.core.system.clock import clock_of, now_ns
from lumen_otel.recording.destination import Destination
from lumen_otel.recording.ids import PrivateIds
from lumen_otel.recording.open_span import in_force, span_in
from lumen_otel.recording.recorder import Recorder
from lumen_otel.recording.workers import without_ended_blocks
from lumen_otel.storage.scores import after_those_of, masked_score, run_to_score, score_records


class Scored(NamedTuple):
    """The span that a score goes beneath."""

    destination: Destination
    parent: SpanContext
    stored: Run | None = None  # an earlier run, as its file has it

    @property
    def trace_id(self) -> str:
        return f"{self.parent.trace_id:032x}"


def current_run(recorder: Recorder) -> Scored | None:
    """Outside any run, the one that was last at work. None if that could be any of several.

    A request or a script that has made no step yet gets its root, which makes no run until a step follows.
    """
    fork.catch_up()
    context = without_ended_blocks(in_force(otel_context.get_current()))
    has_span = span_in(context) is not None or otel_trace.get_current_span(context).get_span_context().is_valid
    if not (has_span or recorder.inherited is not None or recorder.unit_in(context) is not None):
        if (ended := recorder.implicit_run.last_at_work()) is not None:
            return Scored(*ended)
        if recorder.implicit_run.is_left_out or not recorder.is_automatic:
            return None
    parent, above, _ = recorder.place("span", "", context)
    return Scored(recorder.destination if parent is None else parent.destination, above)


def earlier_run(recorder: Recorder, name: str) -> Scored | None:
    """A whole id costs one file's reading. Only a prefix has the directory's names listed."""
    fork.catch_up()
    destination, trace_id = recorder.destination, name.strip().lower()
    layout = destination.layout
    if not (trace_id and PART_OF_ID.fullmatch(trace_id)):
        return None
    if not layout.trace_file(trace_id).exists():
        destination.flush()  # it may be one of this process's newest
    if not WHOLE_ID.fullmatch(trace_id):
        matching = [one for one in layout.trace_ids() if one.startswith(trace_id)]
        if len(matching) != 1:
            return None
        (trace_id,) = matching
    if (run := run_to_score(layout, trace_id)) is not None:
        parent = SpanContext(int(trace_id, 16), int(run.lead.span_id, 16), True, TraceFlags(TraceFlags.SAMPLED))
        return Scored(destination, parent, run)
    # One of this process's that has no step yet.
    root = next((span for span in [*recorder.open_spans.values()] if span.trace_id == trace_id), None)
    return None if root is None else Scored(root.destination, root.ids)


def record_score(recorder: Recorder, run: Scored, name: str, value: float, comment: str | None) -> None:
    destination = run.destination
    score = masked_score(destination.masker, Score(name, value, comment, now_ns()), keeps_content=True)
    if run.stored is None:
        score = score._replace(time_ns=score.time_ns + clock_of(run.parent.trace_id).shift_ns)
    else:
        score = after_those_of(run.stored, score)
    without_comment = score._replace(comment=None)
    span_id = _export(recorder, run.parent, score if recorder.exports_content else without_comment)
    ids = {"trace_id": run.trace_id, "parent_id": f"{run.parent.span_id:016x}", "span_id": f"{span_id:016x}"}
    destination.write(score_records(score if destination.keeps_content else without_comment, **ids))


def _export(recorder: Recorder, parent: SpanContext, score: Score) -> int:
    """The id of its span, which the record shares so that a reader of both has the score once."""
    span = recorder.spans.tracer.start_span(
        f"score {score.name}",
        otel_trace.set_span_in_context(NonRecordingSpan(parent), Context()),
        attributes=evaluation_attributes(score._replace(comment=None)),
        start_time=score.time_ns,
    )
    span.add_event(names.EVALUATION_EVENT, evaluation_attributes(score), score.time_ns)
    span.end(score.time_ns)
    span_id = span.get_span_context().span_id
    # A disabled tracer returns no id, or the parent's.
    return PrivateIds().generate_span_id() if span_id in (0, parent.span_id) else span_id
