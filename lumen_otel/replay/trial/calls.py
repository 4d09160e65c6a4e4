"""The tool calls of a recording, as a trial compares them."""

from __future__ import annotations

from lumen_otel.analysis.run import replayable
from lumen_otel.core.redaction.masker import spelled_arguments
from lumen_otel.replay.entry import Entry
from lumen_otel.replay.plan import SharedState
from lumen_otel.replay.script import Script
from lumen_otel.replay.trial.log import Call
from lumen_otel.storage.requests.request_key import RequestKey


def call_of(name: str, asked: RequestKey, step: int | None = None) -> Call:
    arguments = {field: value for field, value in asked.fields.items() if field != "(tool)"}
    return Call(name, spelled_arguments(arguments), step)


def recorded_call(entry: Entry) -> Call:
    return call_of(entry.span.name, entry.asked(), entry.number)


def claim_as_asked(shared: SharedState, entry: Entry) -> bool:
    """For a tool that Lumen did not hold. Its step stays free, in case a function turns up to be answered."""
    return shared.claim(f"asked {entry.span.span_id}")


def tools_not_called(script: Script, shared: SharedState) -> list[Entry]:
    """Those that the recording made, and that the re-run has not asked for."""
    claimed = {claim.removeprefix("asked ") for claim in shared.claimed()}
    made = (entry for entry in script.entries if entry.is_own and replayable.has_acted(entry.span))
    certain = (one for one in made if not (one.may_be_no_tool or one.was_asked_before or one.span.is_indexing))
    return [entry for entry in certain if entry.span.span_id not in claimed]
