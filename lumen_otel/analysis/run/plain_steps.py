"""A step in plain values, as a test or a scorer looks at it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

from lumen_otel.analysis.run.content import ContentReader
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.run import Span


@dataclass(frozen=True)
class Step:
    kind: str  # "llm" or "tool"
    name: str  # the model asked for, or the tool
    status: str
    cost_usd: float | None  # None when it is not wholly known
    input_tokens: int | None
    output_tokens: int | None
    text: str | None  # a model's answer
    arguments: dict[str, Any] | None  # a tool's, as plain JSON values
    result: Any


class _HasSteps(Protocol):
    @property
    def steps(self) -> list[Step]: ...


class WithSteps:
    """Views of a run's `steps`."""

    @property
    def model_calls(self: _HasSteps) -> list[Step]:
        return [step for step in self.steps if step.kind == "llm"]

    @property
    def tool_calls(self: _HasSteps) -> list[Step]:
        return [step for step in self.steps if step.kind == "tool"]

    @property
    def tool_names(self: _HasSteps) -> list[str]:
        return [step.name for step in self.steps if step.kind == "tool"]


def plain_step(span: Span, reader: ContentReader) -> Step:
    content, call = reader.read(span), span.call
    tokens = (call.input_tokens, call.output_tokens) if call else (None, None)
    text = "".join(part["content"] for part in content.answer_parts("text")) if span.kind == "llm" else None
    return Step(span.kind, span.name, span.status, _cost(span), *tokens, text, content.arguments, content.result)


def _cost(span: Span) -> float | None:
    first_cost: float = span.details.get(names.REPLAY_SAVED_USD, 0.0) if span.replayed else 0.0
    if span.kind == "tool":
        return first_cost
    if span.replayed:  # in the export of a fork or a resume, where zero also stands for unpriced
        return first_cost or None
    return span.call.cost.usd if span.call and span.call.cost.basis != "partial" else None
