"""A framework's tool call as one step, through the same hook as `@tool`."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

from opentelemetry import context as otel_context
from opentelemetry.context import Context

from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.run import Failure
from lumen_otel.errors import StepRefusedError
from lumen_otel.integrations.frameworks.agent_spans import hold
from lumen_otel.integrations.frameworks.shared_state import Snapshot, repeat
from lumen_otel.recording.open_span import span_in
from lumen_otel.recording.recorder import Recorder
from lumen_otel.recording.step_requests import RecordedResponse
from lumen_otel.recording.steps import wrapping
from lumen_otel.recording.steps.io_call import RECORDS_IO
from lumen_otel.recording.steps.tool_call import INNER_DECLARATION, Declaration, ToolCall, begin_tool


@dataclass
class Use:
    """One call of a tool, as its framework describes it."""

    name: str
    arguments: Mapping[str, Any]
    call_id: str | None = None
    function: object = None  # the program's own, which may have `@tool` as well
    shared: Mapping[str, object] = field(default_factory=dict)
    runs_again: bool = False  # it only hands off or delegates, so a replay runs it and serves the steps inside
    only_answers: bool = False  # it gives the agent's final answer, so no gate is asked about it
    error_in: Callable[[Any], str | None] = lambda result: None  # where the framework made a result of an error
    when_served: Callable[[], object] = lambda: None
    shown: Callable[[Any], Any] = lambda result: result  # the part of a plain result that a person wants to see


class AgentsToolCall(ToolCall):
    """The loop around it would show a refusal to the model and go on, so a refusal stops its agent."""

    def finish(self, result: Any, error: BaseException | None) -> None:
        if isinstance(error, StepRefusedError):
            hold(self.span, error)
        super().finish(result, error)


class ToolStep(AgentsToolCall):
    def __init__(self, recorder: Recorder, use: Use, context: Context) -> None:
        inner = getattr(use.function, Declaration.ATTRIBUTE, None)
        inner = inner if isinstance(inner, Declaration) else None
        self.use = use
        is_kept = (span_in(context) or recorder).destination.keeps_content and not use.runs_again
        self._snapshot = Snapshot(dict(use.shared)) if is_kept else None
        super().__init__(recorder, use.name, use.arguments, context, inner or Declaration(False), use.call_id)
        INNER_DECLARATION.put(self.span, inner)
        self.runs_again = use.runs_again
        if use.runs_again:
            self.span.note({names.TOOL_RUNS_AGAIN: True})
            RECORDS_IO.put(self.span, True)

    def admit(self) -> RecordedResponse | None:
        return self._go_ahead(None) if self.use.only_answers else super().admit()

    async def admit_async(self) -> RecordedResponse | None:
        return self._go_ahead(None) if self.use.only_answers else await super().admit_async()

    def shared_state_changes(self) -> list[Any]:
        return [] if self._snapshot is None else list(self._snapshot.changes())

    def restore_shared_state(self, changes: list[Any], stop: Callable[[str], NoReturn]) -> None:
        repeat(changes, dict(self.use.shared), stop)

    def shown(self, result: Any) -> Any:
        return self.use.shown(result)

    def reported_failure(self, result: Any) -> Failure | None:
        message = self.use.error_in(result)
        return None if message is None else self.span.failure_from("ToolError", message)

    def serve(self, served: RecordedResponse) -> Any:
        self.use.when_served()
        return served.result()

    async def serve_async(self, served: RecordedResponse) -> Any:
        return self.serve(served)


def _begin(describe: Callable[[], Use | None]) -> ToolStep | None:
    context = otel_context.get_current()
    step = begin_tool(context, lambda recorder: ToolStep(recorder, use, context) if (use := describe()) else None)
    return step if isinstance(step, ToolStep) else None


def call(describe: Callable[[], Use | None], work: Callable[[], Any]) -> Any:
    step = _begin(describe)
    return work() if step is None else wrapping.run(step, work, step.serve)


async def call_async(describe: Callable[[], Use | None], work: Callable[[], Awaitable[Any]]) -> Any:
    step = _begin(describe)
    return await (work() if step is None else wrapping.run_async(step, work, step.serve_async))


def enclosing_tool() -> str | None:
    """The name of the tool that is running here, with no other span of Lumen's in between."""
    span = span_in(otel_context.get_current())
    return span.start.name if span is not None and span.kind == "tool" and span.is_open else None


def named_arguments(given: object) -> Mapping[str, Any]:
    """A model's arguments, which need not be the JSON object that was asked for."""
    if isinstance(given, str):
        try:
            given = json.loads(given or "{}")
        except (ValueError, RecursionError):
            return {"input": given}
    return dict(given) if isinstance(given, dict) else {"input": given}
