"""What a run was given, as an `input` span: a request, a task, arguments, standard input or chance."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar
from weakref import ref

from opentelemetry.context import Context

from lumen_otel.core.faults import contained
from lumen_otel.core.model import attributes as names
from lumen_otel.core.redaction.environment import EnvironmentSecrets
from lumen_otel.core.redaction.masker import Masker, shortened, spelled_arguments
from lumen_otel.core.system.clock import clock_of, now_ns
from lumen_otel.recording.ids import PrivateIds
from lumen_otel.recording.io_log import Place
from lumen_otel.recording.recorder import Recorder
from lumen_otel.recording.steps.io_call import IoResult, parent_of_io, stored_answer, stored_fields, stored_name
from lumen_otel.storage.journal.callees import Attachment, sent_to
from lumen_otel.storage.journal.records import End, Note, Record, Start
from lumen_otel.storage.journal.writer import SentWithContent

_RECORDING = "recording a run's input"
_ids = PrivateIds()

_Masked = tuple[str, dict[str, bytes], str | None]  # a name, the fields and a preview


def keeps_inputs(place: Place) -> bool:
    """Ask first, if an input takes work to describe."""
    return place.destination.settings.record_io and place.destination.keeps_content


def preview_of(*shown: str) -> Callable[[dict[str, bytes]], str]:
    return lambda fields: spelled_arguments({name: fields[name] for name in shown if name in fields})


class Input:
    """One input, unmasked and in memory until it has a run. It is no OpenTelemetry span, and takes no time.

    Give it a run with `store_in`, or let it find one as I/O does with `join_run`.
    """

    __slots__ = (
        "_api",
        "_details",
        "_fields",
        "_history",
        "_history_field",
        "_name",
        "_place",
        "_preview",
        "_target",
        "_time_ns",
        "span_id",
    )

    def __init__(
        self,
        api: str,
        name: str,
        fields: Mapping[str, bytes],
        *,
        target: str = "",
        details: names.Attributes | None = None,
        time_ns: int | None = None,
        preview: Callable[[dict[str, bytes]], str] | None = None,
    ) -> None:
        """`fields` are encoded values. `target` is the name without content, and `details` must need no masking.

        `preview` makes a line for `lumen show` from the masked fields.
        """
        self._preview = preview
        self.span_id = f"{_ids.generate_span_id():016x}"
        self._api, self._name, self._fields = api, name, fields
        self._target, self._details = target or name, details or {}
        self._time_ns = time_ns or now_ns()
        self._place: Place | None = None
        self._history_field: str | None = None
        self._history: list[bytes] = []

    def keep_as_history(self, field: str, items: list[bytes]) -> None:
        """This field is a list of these items, most of which the next run may be given again."""
        self._fields = {name: value for name, value in self._fields.items() if name != field}
        self._history_field, self._history = field, items

    def join_run(self, recorder: Recorder, context: Context, *, is_bounded: bool = True) -> bool:
        """False if too much has come since the last step, and it is left out."""
        with contained(_RECORDING), recorder.io.lock:
            room = recorder.io.room_for(parent_of_io(recorder, context), context, is_safe=True, is_command=False)
            if is_bounded and not room.allowance.takes(sum(map(len, (*self._fields.values(), *self._history)))):
                return False
            if room.place is None:
                room.waiting.append(self)
            else:
                self.store_in(room.place)
        return True

    def store_in(self, place: Place) -> None:
        if not keeps_inputs(place):
            return
        masker, trace_id, span_id = place.destination.masker, place.trace_id, self.span_id
        target = masker.name(self._target)
        details = {names.IO_TARGET: target, **self._details}
        if shift_ns := clock_of(int(trace_id, 16)).shift_ns:
            details[names.CLOCK_SHIFT] = shift_ns
        time_ns = self._time_ns + shift_ns
        sent = sent_to(
            Attachment(self._api), span_id, 1, time_ns, self._history_field and masker.name(self._history_field)
        )
        history = list(map(EnvironmentSecrets.now().hide, masker.history(self._history))) if self._history else ()
        name, fields, preview = self._masked(masker, sent.history_field, history)
        records: list[Record | SentWithContent] = [
            Start(trace_id, span_id, place.parent_id, "input", name, time_ns, target, {}, place.labels, preview),
            Note(trace_id, span_id, details),
            SentWithContent(sent, fields, history),
            End(trace_id, span_id, time_ns, "ok", {}),
        ]
        place.destination.write(records)
        self._place, self._fields, self._history = place, {}, []

    def _masked(self, masker: Masker, history_field: str | None, history: Sequence[bytes]) -> _Masked:
        fields = stored_fields(masker, self._fields)
        preview = self._preview and shortened(self._preview(_with_last_item(fields, history_field, history)))
        return stored_name(masker, self._name), fields, preview

    def amend(self, fields: Mapping[str, bytes]) -> None:
        """Replace its fields, once it is stored. Any response must then be given again."""
        if (place := self._place) is not None:
            sent = sent_to(Attachment(self._api), self.span_id, 1, now_ns())
            place.destination.write([SentWithContent(sent, stored_fields(place.destination.masker, fields), ())])

    def copy_for_requests(self) -> tuple[Input, int]:
        spare = copy.copy(self)
        spare._details = {**self._details, names.IO_AT_STARTUP: True}
        spare.span_id = f"{_ids.generate_span_id():016x}"
        return spare, sum(map(len, self._fields.values()))

    def respond(self, result: IoResult) -> None:
        """Add what the program made of it, such as a request's response, once it is stored. The last one stands."""
        if (place := self._place) is None:
            return
        with contained(_RECORDING):
            details: names.Attributes = {}
            if result.status is not None:
                details[names.STATUS_CODE] = result.status
            if result.lack is not None:
                details[names.IO_LACK] = result.lack
            received = stored_answer(place.destination.masker, self.span_id, result, now_ns())
            place.destination.write([Note(place.trace_id, self.span_id, details), received])

    def abandon(self) -> None:
        """Nothing of it is left open when its process ends."""


class RepeatedInput(Input):
    """One that every run of the process has, such as its command. It is masked again only when the secrets change."""

    __slots__ = ()
    _latest: ClassVar[tuple[object, _Masked] | None] = None

    def _masked(self, masker: Masker, history_field: str | None, history: Sequence[bytes]) -> _Masked:
        key = (ref(masker), masker.secrets_added, EnvironmentSecrets.now(), self._name, {**self._fields})
        if (latest := RepeatedInput._latest) is None or latest[0] != key:
            latest = RepeatedInput._latest = (key, super()._masked(masker, history_field, history))
        return latest[1]


def _with_last_item(fields: dict[str, bytes], name: str | None, history: Sequence[bytes]) -> dict[str, bytes]:
    if name is None or not history:
        return fields
    return {name: b"[%b%b]" % ('"…",'.encode() if len(history) > 1 else b"", history[-1]), **fields}
