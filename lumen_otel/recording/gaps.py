"""Put a connection that no adapter saw to the gates, and record it as a gap in its run."""

from __future__ import annotations

from opentelemetry import context as otel_context
from opentelemetry import trace as otel_trace
from opentelemetry.context import Context

from lumen_otel.core import faults
from lumen_otel.core.model import attributes as names
from lumen_otel.core.system.lru import LRU
from lumen_otel.errors import StepRefusedError
from lumen_otel.recording import current
from lumen_otel.recording.gates import announce_refusal, fail_closed
from lumen_otel.recording.open_span import LimitScope, in_force, span_in
from lumen_otel.recording.otel_compat import is_suppressed
from lumen_otel.recording.recorder import Recorder
from lumen_otel.recording.step_requests import UnseenConnection

_CHECKING = "checking a connection to a model host"

# What has been written, by run, library, host and whether it was refused.
_written: LRU[tuple[str, str, str, bool], object] = LRU(10_000)


def admit_connection(library: str, host: str) -> None:
    """Before anything is sent. Raises the refusal of a limit or a replay."""
    recorder, context = current.recorder, in_force(otel_context.get_current())
    if recorder is None or not recorder.gates or not recorder.records_in(context):
        return
    with faults.contained(_CHECKING):
        connection = _described(recorder, context, library, host)
        try:
            for gate in recorder.gates:
                gate.unseen_connection(connection)
        except StepRefusedError as refusal:
            with faults.contained("recording a refused connection"):
                _write_once(recorder, context, library, host, refusal)
            announce_refusal(recorder.gates, refusal, connection.limits.origin_id, lambda: (library, host))
            raise
        return
    fail_closed(recorder.gates, _CHECKING)


def record_connection(library: str, host: str) -> None:
    """Once it is open, since a connection that failed has cost nothing."""
    recorder, context = current.recorder, in_force(otel_context.get_current())
    if recorder is None or not recorder.records_in(context):
        return
    with faults.contained("recording a gap"):
        if is_suppressed(context) or _is_in_a_model_call(recorder, context):
            return
        _write_once(recorder, context, library, host, refusal=None)
        faults.report(
            f"gap: {library}",
            f"{library} connected to {host} in a way that Lumen cannot record. Its model calls are missing from "
            "the run and its cost, and a limit or a replay would refuse them.",
        )


def _described(recorder: Recorder, context: Context, library: str, host: str) -> UnseenConnection:
    parent, above, context = recorder.place("gap", library, context)
    destination = recorder.destination if parent is None else parent.destination
    return UnseenConnection(
        library=library,
        host=host,
        is_in_a_model_call=_is_in_a_model_call(recorder, context),
        destination=destination,
        limits=LimitScope(f"{above.trace_id:032x}") if parent is None else parent.limits,
        labels=recorder.labels_under(parent, context, destination),
    )


def _is_in_a_model_call(recorder: Recorder, context: Context) -> bool:
    """Such as a LangChain model's step, or another instrumentor's span. That step has the cost."""
    span = span_in(context)
    while span is not None and span.kind == "span":
        span = span.parent
    if span is not None and span.kind in ("llm", "request") and span.is_open:
        return True
    return recorder.foreign.is_in_a_model_call(otel_trace.get_current_span(context).get_span_context().span_id)


def _write_once(
    recorder: Recorder, context: Context, library: str, host: str, refusal: StepRefusedError | None
) -> None:
    parent, above, _ = recorder.place("gap", library, context)
    if parent is not None and refusal is None:
        for outer in parent.lineage():  # a later trace() block of the same run is incomplete too
            outer.totals.gaps |= {(library, host)}
    key, claim = (f"{above.trace_id:032x}", library, host, refusal is not None), object()
    if _written.setdefault(key, claim) is not claim:
        return
    _written.put(key, claim)
    masker = (recorder.destination if parent is None else parent.destination).masker
    name = masker.name(library)
    span = recorder.begin("gap", name, f"gap {name}", {}, context=context)
    span.note({names.GAP_CAUSE: names.UNSEEN_CONNECTION, names.GAP_HOST: masker.name(host)})
    if refusal is not None:
        span.refuse(refusal)
    span.end_with(None)
