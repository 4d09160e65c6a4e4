"""What a run's steps said, with its events and findings. Each message is in it once, however often it was sent."""

from __future__ import annotations

from collections.abc import Iterable

from lumen_otel.analysis.events.listing import logged_events
from lumen_otel.analysis.findings import diagnose
from lumen_otel.analysis.run.content import Message, value_text
from lumen_otel.analysis.run.io import tree_with_io
from lumen_otel.analysis.run.replayable import can_replay, can_resume, last_unsafe_tool
from lumen_otel.analysis.run.transcript import Turn, WholeRequest, turns
from lumen_otel.analysis.run.tree import events_by_branch
from lumen_otel.analysis.suggested_commands import HERE, SuggestedCommands
from lumen_otel.core.config import Settings
from lumen_otel.core.model.run import Run
from lumen_otel.core.pricing import Pricer
from lumen_otel.sources.protocol import Source
from lumen_otel.web.documents.figures import Json, finding_json
from lumen_otel.web.documents.io import input_documents, io_documents

_VALUES = {
    "text": "content",
    "reasoning": "content",
    "tool_call": "arguments",
    "tool_call_response": "response",
    "uri": "uri",
}


def story_document(source: Source, run: Run, settings: Settings, where: SuggestedCommands | None) -> Json:
    """`where` is None for a run that no command can name."""
    exchanges, table = source.exchanges(run), _MessageTable()
    steps = {turn.step.span_id: _turn(turn, table) for turn in turns(run, exchanges)}
    diagnosis = diagnose(run, exchanges, Pricer(settings.prices), settings.context_windows, where or HERE)
    replay, resume = ((where or HERE).rerun(verb, run, exchanges) for verb in ("replay", "resume"))
    return {
        "steps": steps,
        "inputs": input_documents(run, exchanges),
        "io": io_documents(run, exchanges),
        "messages": table.messages,
        "events": [
            {**event.as_json(), "fields": _text(event.fields) if event.fields else None, "row": row}
            for row, events in events_by_branch(run, tree_with_io(run), logged_events(source, run)).items()
            for event in events
        ],
        "findings": list(map(finding_json, diagnosis.findings)),
        "not_checked": diagnosis.not_checked,
        "replay": replay.start if where and run.steps and can_replay(run, exchanges) else None,
        "last_unsafe_tool": last_unsafe_tool(run, settings.readonly_tools),
        "resume": resume.start if where and can_resume(run, exchanges) and not where.resumed_as(run) else None,
        "program": replay.program,
    }


def _turn(turn: Turn, table: _MessageTable) -> Json:
    content, request = turn.content, turn.request
    return {
        "new": table.stretches(content.messages),
        "request": request and _request(request, table),
        "repeated_messages": content.repeated_messages,
        "answers": list(map(_message, content.answers)),
        "arguments": None if content.arguments is None else _text(content.arguments),
        "result": _text(content.result) if content.has_result else None,
        "parameters": _text(content.parameters) if content.parameters else None,
        "tools": content.tools,
        "attempts": [vars(attempt) for attempt in content.attempts],
        "notes": content.notes,
    }


def _request(request: WholeRequest, table: _MessageTable) -> Json:
    return {**request._asdict(), "opening": table.stretches(request.opening), "rest": table.stretches(request.rest)}


def _message(message: Message) -> Json:
    return {"role": message["role"], "parts": list(map(_part, message["parts"]))}


def _part(part: Json) -> Json:
    named = {key: _text(part[key]) for key in ("type", "id", "name", "modality") if part.get(key) is not None}
    if part["type"] in _VALUES:
        return {**named, "text": _text(part.get(_VALUES[part["type"]]))}
    return {**named, "text": _text({key: value for key, value in part.items() if key not in named})}


def _text(value: object) -> str:
    """Values travel as text, because JavaScript would round a long integer."""
    return value_text(value, indent=2)


class _MessageTable:
    def __init__(self) -> None:
        self.messages: dict[int, Json] = {}
        self._numbers: dict[int, int] = {}  # by identity: equal messages are one object
        self._instructions = 0

    def stretches(self, messages: Iterable[Message]) -> list[list[int]]:
        """Each is the first and last of some consecutive numbers."""
        found: list[list[int]] = []
        for message in messages:
            number = self._numbers.get(id(message)) or self._add(message)
            if found and found[-1][1] == number - 1:
                found[-1][1] = number
            else:
                found.append([number, number])
        return found

    def _add(self, message: Message) -> int:
        # Instructions count down from -1, so that one that changes every turn does not break up the conversation.
        is_instruction = message["role"] in ("system", "developer")
        self._instructions += is_instruction
        number = -self._instructions if is_instruction else len(self.messages) - self._instructions + 1
        self.messages[number], self._numbers[id(message)] = _message(message), number
        return number
