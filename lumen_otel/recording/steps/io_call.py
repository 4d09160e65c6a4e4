"""One HTTP request, command or recorded function outside models and tools, as an `io` span. It is no step."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import Token

import msgspec
from msgspec.structs import replace
from opentelemetry.context import Context

from lumen_otel.core.config import matches_any
from lumen_otel.core.faults import contained
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.run import Failure, Span, SpanStatus
from lumen_otel.core.model.values import to_json
from lumen_otel.core.redaction.environment import EnvironmentSecrets
from lumen_otel.core.redaction.masker import Masker, shortened
from lumen_otel.core.system import fork
from lumen_otel.core.system.clock import clock_of, now_ns
from lumen_otel.core.system.event_loops import TASK_CANCELLATIONS
from lumen_otel.core.system.greenlets import GREENLET_CANCELLATIONS
from lumen_otel.errors import StepRefusedError
from lumen_otel.recording import current
from lumen_otel.recording.callers import fills_a_shared_cache
from lumen_otel.recording.gates import announce_refusal, fail_closed
from lumen_otel.recording.ids import PrivateIds
from lumen_otel.recording.io_log import Allowance, Place
from lumen_otel.recording.open_span import OpenSpan, Slot, in_force, span_in
from lumen_otel.recording.otel_compat import is_suppressed
from lumen_otel.recording.outside import is_admitted
from lumen_otel.recording.recorder import Recorder
from lumen_otel.recording.step_requests import IoRequest, RecordedResponse
from lumen_otel.recording.units import UNIT_KEY
from lumen_otel.storage.journal.callees import Attachment, sent_to
from lumen_otel.storage.journal.io_forms import ITEMS_FIELD, items_of, without_vectors
from lumen_otel.storage.journal.records import End, Note, Received, Record, Start
from lumen_otel.storage.journal.writer import SentWithContent

MAX_IO_BYTES = 1024 * 1024  # of a body, and of each field and effect

# Overrides a span's kind: True on a tool that a replay runs again, False on what stands for another process's tool.
RECORDS_IO: Slot[bool] = Slot()

_ANSWERED_WHOLE = ("llm", "tool", "request")
_INTERRUPTIONS = TASK_CANCELLATIONS | GREENLET_CANCELLATIONS | {"KeyboardInterrupt", "SystemExit"}
_DECIDING = "deciding on I/O"
_STANDS_FOR_MANY = "it stands for every call like it past the limit on stored I/O"
_ids = PrivateIds()


class IoResult(msgspec.Struct, kw_only=True, gc=False):
    """How a call ended. Nothing in it is masked yet."""

    body: bytes | None = None  # an HTTP body or an encoded value; None if it is not to be kept
    status: int | None = None  # HTTP's
    headers: dict[str, str] = {}
    effects: dict[str, bytes] = {}  # further encoded values
    complete: bool = True
    error: str | None = None  # the class of the exception that ended it
    error_message: str | None = None
    failure: str | None = None  # why it counts as failed though nothing was raised: "503", "exit status 2"
    had_no_effect: bool = False  # it never connected, or never started
    lack: str | None = None  # why there is no body: "its output was over 1 MiB"
    is_altered: bool = False  # credentials were taken out of it
    for_storage: Callable[[IoResult], IoResult] | None = None  # work that is put off until it has a run


def records_io_under(span: OpenSpan | None) -> bool:
    """Not within what a replay answers for as a whole."""
    while span is not None:
        records = RECORDS_IO.get(span)
        if records is False or (records is None and span.kind in _ANSWERED_WHOLE):
            return False
        span = span.parent
    return True


def io_recorder(context: Context) -> Recorder | None:
    """None where I/O is not recorded. Ask first, if a request takes work to describe."""
    recorder = current.recorder
    if recorder is None or is_admitted.get() or is_suppressed(context) or not recorder.records_in(context):
        return None
    parent = parent_of_io(recorder, context)
    if not (recorder.destination if parent is None else parent.destination).settings.record_io:
        return None
    return recorder if records_io_under(parent or recorder.inherited) else None


def begin_io(request: IoRequest) -> IoCall | None:
    """None when it should simply be done."""
    recorder = io_recorder(request.context)
    return None if recorder is None else IoCall(recorder, request)


def stored_fields(masker: Masker, fields: Mapping[str, bytes]) -> dict[str, bytes]:
    """As they are written, and matched. One that is too large is known by its digest."""
    secrets = EnvironmentSecrets.now()
    without_secrets = {name: secrets.hide(value) for name, value in fields.items()}
    return {
        name: value if len(value) <= MAX_IO_BYTES else to_json(f"sha256:{hashlib.sha256(value).hexdigest()}")
        for name, value in masker.named_values(without_secrets).items()
    }


def stored_name(masker: Masker, name: str) -> str:
    return masker.preview(EnvironmentSecrets.now().hide_in_text(name))


class IoCall:
    """Call `admit`. Unless that answers it, do the work inside `with call:`, and then call `finish`.

    Its records go straight to the journal, once it has a run. It is no OpenTelemetry span, and never a parent.
    """

    __slots__ = (
        "_allowance",
        "_answer",
        "_details",
        "_end_ns",
        "_has_content",
        "_is_for_all",
        "_is_implicit",
        "_place",
        "_recorder",
        "_result",
        "_shift_ns",
        "_start_ns",
        "_tokens",
        "on_exit",
        "request",
        "span_id",
    )  # fmt: skip

    def __init__(self, recorder: Recorder, request: IoRequest) -> None:
        self.request = request
        self.span_id = f"{_ids.generate_span_id():016x}"
        self.on_exit: Callable[[], None] | None = None  # finishes it, if the process exits first
        self._recorder = recorder
        self._allowance: Allowance | None = None  # None if nothing of it is stored
        self._place: Place | None = None  # None until its start is written
        self._has_content = True
        self._is_implicit = False  # it went straight into the implicit run
        self._is_for_all = False  # one request fetches it, and the later ones get it from a cache
        self._details: names.Attributes = {}
        self._answer: Received | None = None  # from a recording
        self._result: IoResult | None = None
        self._start_ns = self._end_ns = self._shift_ns = 0
        self._tokens: list[Token[bool]] = []

    @property
    def keeps_content(self) -> bool:
        """After `admit`: whether a result is worth collecting."""
        if self._allowance is None or not self._has_content or self._answer is not None:
            return False
        return self._place is None or self._place.destination.keeps_content

    @property
    def is_stored(self) -> bool:
        """After `admit`: if not, `finish` does nothing."""
        return self._allowance is not None and self._answer is None

    def admit(self) -> RecordedResponse | None:
        """The recorded answer, which is stored again. None once the call's start is written. Raises refusals."""
        served = self._decide() if self._recorder.gates else None
        if self.request.stays_sealed and self._tokens:  # it was asked from within the block
            is_admitted.set(False)
        if not (self._recorder.is_silent or self.request.is_private):
            if self._recorder.conversation is not None:
                with contained("watching a tool that has no function"):
                    self._recorder.conversation.began_io(self.request.context)
            with contained("recording I/O"):
                self._begin(served)
        return served

    def _decide(self) -> RecordedResponse | None:
        gates, request = self._recorder.gates, self.request
        try:
            with contained(_DECIDING):
                for gate in gates:
                    if (served := gate.before_io(request)) is not None or request.runs_again:
                        return served
                return None
            fail_closed([gate for gate in gates if gate.is_replay], _DECIDING)  # no limit applies to I/O
        except StepRefusedError as refusal:
            announce_refusal(gates, refusal, "", lambda: (request.api, request.name))
            raise
        return None

    def _begin(self, served: RecordedResponse | None) -> None:
        recorder, request = self._recorder, self.request
        self._start_ns = now_ns()
        if served is not None:
            self._answer, self._end_ns = served.received, self._start_ns
        parent = parent_of_io(recorder, request.context)
        excluded = (recorder.destination if parent is None else parent.destination).settings.record_io_exclude
        if request.is_secret or (excluded and request.host is not None and _is_among(request, excluded)):
            if request.is_safe:
                return
            self._has_content = False
        size = request.size + (len(served.received.body or b"") if served else 0)
        self._is_for_all = UNIT_KEY in request.context and fills_a_shared_cache()
        with recorder.io.lock:
            is_command = request.api == "io.command"
            room = recorder.io.room_for(parent, request.context, is_safe=request.is_safe, is_command=is_command)
            if not room.allowance.takes(size if room.place is None else min(size, 2 * MAX_IO_BYTES)):
                if (request.is_safe and room.place is None) or not room.allowance.leaves_out(request.target):
                    return
                self._has_content = False
                self._details = {**self._details, names.IO_LACK: _STANDS_FOR_MANY}
            self._allowance, self._is_implicit = room.allowance, room.is_implicit
            request.context = Context()  # it would keep the program's objects alive
            if not self._has_content:
                self.request = replace(request, fields={}, name=request.target)
            if room.place is None:
                room.waiting.append(self)
            else:
                self.store_in(room.place)

    def __enter__(self) -> None:
        """Whatever is done in the block is part of this call."""
        self._tokens.append(is_admitted.set(not self.request.stays_sealed))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with suppress(ValueError):  # its coroutine was dropped, and this is another context
            is_admitted.reset(self._tokens.pop())

    def note(self, details: names.Attributes) -> None:
        """Add details to its span, which are written at once. They must need no masking."""
        with contained("recording I/O"), self._recorder.io.lock:
            self._details = {**self._details, **details}
            if (place := self._place) is not None:
                place.destination.write([Note(place.trace_id, self.span_id, details)])

    def progress(self, result: IoResult) -> None:
        """What is known so far, for a result that the program may never wait for."""
        with contained("recording I/O"), self._recorder.io.lock:
            if self.is_stored and not self._end_ns:
                self._result = result
                if (place := self._place) is not None:
                    place.destination.write([self._received(place, result, now_ns())])

    def finish(self, result: IoResult) -> None:
        """Call it before the program sees the result. Only the first counts."""
        if (allowance := self._allowance) is None:
            return
        with contained("recording I/O"):
            fork.catch_up()
            log = self._recorder.io
            with log.lock:
                if self._end_ns or (self._place is not None and self not in log.unfinished):  # the parent process's
                    return
                size = len(result.body or b"") + sum(map(len, result.effects.values()))
                if not self._has_content or not allowance.takes_bytes(size):
                    result = replace(result, body=None, effects={}, lack="too much I/O came before the next step")
                self._result, self._end_ns, self.on_exit = result, now_ns() + self._shift_ns, None
                if self._is_for_all and not (result.error or result.failure):
                    log.start_up.add_cached(self, asked=(self.request.name, *self.request.fields.values()))
                if (place := self._place) is not None:
                    log.unfinished.discard(self)
                    if self._is_implicit:
                        log.start_up.add(self)
                    self._write(place, self._ending(place))

    def abandon(self) -> None:
        """Its process is ending."""
        if self.on_exit is not None:
            with contained("ending I/O that was left open"):
                self.on_exit()
        self.finish(self._result or IoResult(complete=False))

    def copy_for_requests(self) -> tuple[IoCall, int] | None:
        if not self._end_ns:
            return None
        spare, result = copy.copy(self), self._answer or self._result
        spare.span_id = f"{_ids.generate_span_id():016x}"
        spare._details, spare._place = {**self._details, names.IO_AT_STARTUP: True}, None
        sizes = () if result is None else map(len, (result.body or b"", *result.effects.values()))
        return spare, self.request.size + sum(sizes)

    def store_in(self, place: Place) -> None:
        """For the log, with its lock."""
        self._place = place
        if shift_ns := clock_of(int(place.trace_id, 16)).shift_ns:
            self._details = {**self._details, names.CLOCK_SHIFT: shift_ns}
            self._shift_ns, self._start_ns = shift_ns, self._start_ns + shift_ns
            self._end_ns = self._end_ns and self._end_ns + shift_ns
        records = self._beginning(place)
        if self._end_ns:
            records += self._ending(place)
        else:
            self._recorder.io.unfinished.add(self)
            if self._result is not None:
                records.append(self._received(place, self._result, now_ns()))
        self._write(place, records)

    def _write(self, place: Place, records: list[Record | SentWithContent]) -> None:
        place.destination.write(records)
        self._recorder.keep_files_current()

    def _beginning(self, place: Place) -> list[Record | SentWithContent]:
        request, span_id, masker = self.request, self.span_id, place.destination.masker
        self._has_content = self._has_content and place.destination.keeps_content
        target = masker.name(request.target)
        name = stored_name(masker, request.name) if self._has_content else target
        details: names.Attributes = {names.IO_TARGET: target, **self._details}
        if request.is_safe:
            details[names.IO_SAFE] = True
        if request.recorded is not None:
            if self._answer is not None:
                details = {**_own_details(request.recorded), **details}
            details[names.REPLAY_OF] = request.recorded.span_id
        if request.host is not None:
            details[names.SERVER_ADDRESS] = masker.name(request.host)
            if request.port is not None:
                details[names.SERVER_PORT] = request.port
        sent = sent_to(Attachment(request.api), span_id, 1, self._start_ns)
        fields = stored_fields(masker, request.fields) if self._has_content else {}
        return [
            Start(place.trace_id, span_id, place.parent_id, "io", name, self._start_ns, target, {}, place.labels),
            Note(place.trace_id, span_id, details),
            SentWithContent(sent, without_vectors(fields), ()) if self._has_content else sent,
        ]

    def _ending(self, place: Place) -> list[Record | SentWithContent]:
        span_id, result, records = self.span_id, self._result, list[Record | SentWithContent]()
        if self._answer is not None:
            received = replace(self._answer, span_id=span_id, time_ns=self._end_ns)
            if not self._has_content:
                received = replace(received, body=None, effects={}, error_message=None)
            recorded = self.request.recorded
            failure = recorded.failure.type if recorded and recorded.failure else None
        else:
            assert result is not None
            result = _ready(result)
            received = self._received(place, result, self._end_ns)
            failure = result.failure
            if result.had_no_effect:
                records.append(Note(place.trace_id, span_id, {names.IO_SAFE: True}))
            if result.lack is not None and self._has_content:
                records.append(Note(place.trace_id, span_id, {names.IO_LACK: result.lack}))
        kind = received.error or failure
        status: SpanStatus = "error" if kind else "ok" if received.complete or received.status else "abandoned"
        end = End(
            place.trace_id,
            span_id,
            time_ns=max(self._end_ns, self._start_ns),
            status="cancelled" if received.error in _INTERRUPTIONS else status,
            attributes={} if received.status is None else {names.STATUS_CODE: received.status},
            failure=Failure(kind, received.error_message) if kind else None,
            replayed=self._answer is not None,
        )
        if received.status is not None:
            records.append(Note(place.trace_id, span_id, {names.STATUS_CODE: received.status}))
        self._answer, self._result = self._answer and received, None
        if self._details.get(names.IO_STORE) == "conversation" and (items := items_of(received.body)):
            listed = sent_to(Attachment(self.request.api), span_id, 2, self._end_ns, ITEMS_FIELD)
            records.append(SentWithContent(listed, {}, items))
            received = replace(received, body=None)
        return [*records, received, end]

    def _received(self, place: Place, result: IoResult, time_ns: int) -> Received:
        if self._has_content:
            return stored_answer(place.destination.masker, self.span_id, result, time_ns)
        return Received(self.span_id, 1, time_ns, result.status, {}, None, result.complete, error=result.error)


def stored_answer(masker: Masker, span_id: str, result: IoResult, time_ns: int) -> Received:
    received = Received(span_id, 1, time_ns, result.status, {}, None, result.complete, error=result.error)
    result = _ready(result)
    secrets = EnvironmentSecrets.now()  # after masking, whose placeholders match those in the model's next request
    received.headers = {name: secrets.hide_in_text(masker.text(value)) for name, value in result.headers.items()}
    if result.error_message is not None:
        received.error_message = shortened(secrets.hide_in_text(masker.text(result.error_message)))
    if result.body is not None and max(map(len, (result.body, *result.effects.values()))) <= MAX_IO_BYTES:
        content_type = result.headers.get("content-type", "")
        is_media = content_type.startswith(("audio/", "image/", "video/")) and "svg" not in content_type
        received.body = secrets.hide(result.body if is_media else masker.value(result.body))
        received.effects = {name: secrets.hide(one) for name, one in masker.named_values(result.effects).items()}
        received.masked = received.body is not result.body or received.effects != result.effects
    received.masked = received.masked or result.is_altered or received.headers != result.headers
    return received


def _ready(result: IoResult) -> IoResult:
    return result if result.for_storage is None else result.for_storage(replace(result, for_storage=None))


def parent_of_io(recorder: Recorder, context: Context) -> OpenSpan | None:
    span = span_in(context)
    if span is not None and span.gives_way_to is not None:
        span = span_in(in_force(context))
    return span if span is not None and span.recorder is recorder else None


def _own_details(recorded: Span) -> names.Attributes:
    return {name: value for name, value in recorded.details.items() if not name.startswith(names.IMPORTED)}


def _is_among(request: IoRequest, hosts: tuple[str, ...]) -> bool:
    return matches_any(str(request.host), hosts) or matches_any(f"{request.host}:{request.port}", hosts)
