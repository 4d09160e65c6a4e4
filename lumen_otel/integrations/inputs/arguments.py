"""Store the arguments of the outermost function, graph or runner of a run."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from opentelemetry.context import Context

from lumen_otel.core.faults import contained
from lumen_otel.core.model.values import encode_value
from lumen_otel.core.redaction.environment import HIDDEN
from lumen_otel.core.redaction.masker import spelled_arguments
from lumen_otel.integrations.http.private_traffic import is_credential_parameter
from lumen_otel.recording.inputs import Input, keeps_inputs
from lumen_otel.recording.io_log import Place
from lumen_otel.recording.open_span import OpenSpan, Slot
from lumen_otel.recording.recorder import Recorder
from lumen_otel.recording.steps.io_call import records_io_under
from lumen_otel.storage.journal.callees import ARGUMENTS_API

_HAS_ARGUMENTS: Slot[bool] = Slot()
_split = msgspec.json.Decoder(list[msgspec.Raw]).decode


def keep_arguments(span: OpenSpan, arguments: Callable[[], Mapping[str, Any]]) -> None:
    """`span` is the agent that has just begun. What it passes on to those within it is the program's own doing."""
    with contained("recording a run's arguments"):
        is_outermost = records_io_under(span) and not any(_HAS_ARGUMENTS.outwards_from(span))
        if not (is_outermost and keeps_inputs(Place.under(span)) and isinstance(span.recorder, Recorder)):
            return
        _HAS_ARGUMENTS.put(span, True)
        given = arguments()
        fields = {name: encode_value(HIDDEN if _is_credential(name, value) else value) for name, value in given.items()}
        if fields:
            one = Input(
                ARGUMENTS_API,
                f"arguments of {span.start.name}",
                fields,
                target="arguments",
                preview=spelled_arguments,
            )
            if lists := [name for name, value in given.items() if type(value) is list and fields[name][:1] == b"["]:
                longest = max(lists, key=lambda name: len(fields[name]))
                one.keep_as_history(longest, list(map(bytes, _split(fields[longest]))))
            one.join_run(span.recorder, span.context(Context()))


def _is_credential(name: str, value: object) -> bool:
    return type(value) is str and is_credential_parameter(name, value)
