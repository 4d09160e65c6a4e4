"""The tool calls of a recording, as a trial compares them."""

from __future__ import annotations

from collections import Counter

from lumen_otel.analysis.run import replayable
from lumen_otel.core.dialects.lenient_json import as_object, as_objects, loads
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
    forms = forms_of_answers(script)
    return [entry for entry in certain if entry.span.span_id not in claimed and entry.span.name not in forms]


def forms_of_answers(script: Script) -> set[str]:
    """The names under which a model gave structured answers. Only one that was rejected got a result, and so a step."""
    own = [entry for entry in script.entries if entry.is_own]
    unanswered = Counter(tool for entry in own if entry.span.call for tool in entry.span.call.tool_calls)
    tools = [entry for entry in own if entry.span.kind == "tool" and not entry.may_be_no_tool]
    unanswered -= Counter(entry.span.name for entry in tools)
    return set(unanswered) - {entry.span.name for entry in tools if not entry.may_go_unseen or entry.made_io}


def mcp_tools(script: Script) -> dict[str, bool]:
    """Those that the recording's MCP servers listed, with whether each is read-only."""
    listings = (span for run in script.generations[0].runs for span in run.spans if span.name == "mcp tools/list")
    answers = (one.received for span in listings for one in script.exchanges.get(span.span_id, ()))
    results = (as_object(as_object(loads(one.body)).get("result")) for one in answers if one and one.body)
    tools = (tool for result in results for tool in as_objects(result.get("tools")))
    return {str(tool.get("name")): as_object(tool.get("annotations")).get("readOnlyHint") is True for tool in tools}
