"""What a model decided to do next, so that two answers to one request can be compared."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from lumen_otel.analysis.run.content import Message
from lumen_otel.core.redaction.masker import shortened


class ToolCall(NamedTuple):
    name: str
    arguments: Any

    def __str__(self) -> str:
        if not isinstance(self.arguments, dict):  # a custom tool's text, or JSON that does not parse
            return f"{self.name}({shortened(repr(self.arguments))})"
        return f"{self.name}({shortened(', '.join(f'{name}={value!r}' for name, value in self.arguments.items()))})"


class NextAction(NamedTuple):
    """Tool calls, or else an answer in text."""

    calls: tuple[ToolCall, ...]
    text: str

    @classmethod
    def of(cls, answers: Sequence[Message]) -> NextAction:
        """Of the first of a reply's choices, which is the one that programs act on."""
        parts = answers[0]["parts"] if answers else []
        calls = (ToolCall(part["name"], part["arguments"] or {}) for part in parts if part["type"] == "tool_call")
        return cls(tuple(calls), "".join(part["content"] for part in parts if part["type"] == "text").strip())

    def agrees_with(self, other: NextAction) -> bool:
        """The same calls in any order, or both an answer: no two answers have the same words."""
        if not (self.calls or other.calls):
            return bool(self.text) == bool(other.text)
        calls = (*self.calls, *other.calls)
        return all(self.calls.count(call) == other.calls.count(call) for call in calls)

    def spelled(self, *, with_content: bool) -> str:
        if self.calls:
            return ", ".join(str(call) if with_content else f"{call.name}(…)" for call in self.calls)
        if not self.text:
            return "an empty answer"
        return f"the answer {shortened(self.text)!r}" if with_content else "an answer"
