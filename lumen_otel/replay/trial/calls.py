"""The tool calls of a recording, as a trial compares them."""

from __future__ import annotations

from lumen_otel.analysis.run import replayable
from lumen_otel.core.redaction.masker import spelled_arguments
from lumen_otel.replay.entry import Entry
from lumen_otel.replay.script import Script
from lumen_otel.replay.trial.log import Call
from lumen_otel.storage.requests.request_key import RequestKey


def call_of(name: str, asked: RequestKey, step: int | None = None) -> Call:
    arguments = {field: value for field, value in asked.fields.items() if field != "(tool)"}
    return Call(name, spelled_arguments(arguments), step)


def recorded_call(entry: Entry) -> Call:
    return call_of(entry.span.name, entry.asked(), entry.number)


def tools_not_called(script: Script, claimed: set[str]) -> list[Entry]:
    """Those that the recording made, and that the re-run has not asked for."""
    made = (entry for entry in script.entries if entry.is_own and replayable.has_acted(entry.span))
    certain = (entry for entry in made if not (entry.may_be_no_tool or entry.was_asked_before))
    return [entry for entry in certain if entry.span.span_id not in claimed]
