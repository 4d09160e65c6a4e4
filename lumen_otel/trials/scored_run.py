"""A run as a `--score` function gets it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lumen_otel.analysis.run.content import ContentReader
from lumen_otel.analysis.run.inputs import inputs_of
from lumen_otel.analysis.run.plain_steps import Step, WithSteps, plain_step
from lumen_otel.core.model.run import Run
from lumen_otel.core.model.values import plain_value
from lumen_otel.storage.journal.callees import ARGUMENTS_API, COMMAND_API, STDIN_API
from lumen_otel.storage.journal.exchanges import Exchange
from lumen_otel.storage.requests.served import HTTP_API, TASK_API


@dataclass(frozen=True, kw_only=True)
class ScoredRun(WithSteps):
    """An original or a trial's run, in plain values and masked as it is stored."""

    trace_id: str
    status: str
    input: dict[str, Any]  # its arguments or request, `stdin` and `command`. A trial's is its original's.
    question: str  # the user's last message in its first model call
    answer: str  # the text of its last model call
    steps: list[Step]
    total_cost_usd: float | None  # with answered steps at their recorded cost; None when it is not wholly known
    original: ScoredRun | None = None  # for a trial's run


def scored_run(
    run: Run, exchanges: dict[str, list[Exchange]], cost_usd: float | None, original: ScoredRun | None = None
) -> ScoredRun:
    reader = ContentReader(exchanges)
    steps = [plain_step(span, reader) for span in run.steps]
    return ScoredRun(
        trace_id=run.trace_id,
        status=run.status,
        input=original.input if original else _input_of(run, exchanges),
        question=original.question if original else _question_of(run, reader),
        answer=next((step.text or "" for step in reversed(steps) if step.kind == "llm"), ""),
        steps=steps,
        total_cost_usd=cost_usd,
        original=original,
    )


def _input_of(run: Run, exchanges: Mapping[str, list[Exchange]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for given in inputs_of(run, exchanges):
        values = {name: plain_value(encoded) for name, encoded in given.fields.items()}
        if given.api == STDIN_API:
            found["stdin"] = f"{found.get('stdin', '')}{values.get('text', '')}"
        elif given.api == COMMAND_API:
            found.setdefault("command", values.get("command"))
        elif given.api in (ARGUMENTS_API, HTTP_API, TASK_API):
            found.update(values)
    return found


def _question_of(run: Run, reader: ContentReader) -> str:
    for step in (step for step in run.steps if step.kind == "llm"):
        for message in reversed(reader.read(step).messages):
            if message["role"] == "user":
                return "".join(part["content"] for part in message["parts"] if part["type"] == "text")
    return ""
