"""Strands Agents: a Swarm or a Graph, each agent's invocation, handoffs, and every kind of tool."""

from __future__ import annotations

import re
import sys
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from opentelemetry import context as otel_context

from lumen_otel.core.faults import contained
from lumen_otel.errors import StepRefusedError
from lumen_otel.integrations.foreign import by_name, is_a
from lumen_otel.integrations.frameworks import Seams
from lumen_otel.integrations.frameworks.agent_spans import begin_agent, begin_team, called_with, note_handoff, streamed
from lumen_otel.integrations.frameworks.tool_steps import ToolStep, Use, named_arguments
from lumen_otel.recording.open_span import CONTROL_FLOW
from lumen_otel.recording.step_requests import RecordedResponse
from lumen_otel.recording.steps.tool_call import ToolCall, begin_tool
from lumen_otel.recording.steps.wrapping import iterate_async

_EXECUTOR, _INTERRUPT, _SWARM = "strands.tools.executors._executor", "strands.interrupt", "strands.multiagent.swarm"
_LOOPS_OWN = ("agent", "model", "messages", "system_prompt", "tool_config")  # in the invocation's state
_STEERING_TOOLS = (_SWARM, "strands.vended_tools.stop.stop")  # by module
_DIRECT_CALL = re.compile(r"tooluse_.+_\d{9}")  # the random id of `agent.tool.name()`, which the model is sent


def _stream_team(wrapped: Any, team: Any, args: Any, kwargs: Any) -> Any:
    given = by_name(("task",), args, kwargs)
    return streamed(lambda: called_with(begin_team(type(team).__name__), given, "task"), wrapped(*args, **kwargs))


def _stream_agent(wrapped: Any, agent: Any, args: Any, kwargs: Any) -> Any:
    given = by_name(("prompt",), args, kwargs)
    return streamed(lambda: called_with(begin_agent(agent.name), given, "prompt"), wrapped(*args, **kwargs))


def _hand_off(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    result = wrapped(*args, **kwargs)
    note_handoff(getattr(by_name(("target_node",), args, kwargs).get("target_node"), "node_id", None))
    return result


class _StreamingStep(ToolStep):
    """A tool streams its progress, and ends with an event that holds its outcome. Only the outcome is recorded."""

    def __init__(self, recorder: Any, call: Any, ending: list[Any]) -> None:
        self._call, self._ending = call, ending
        self._invocation_state = _programs_part(call.invocation_state)
        function = getattr(call.tool, "_tool_func", None)
        steers = getattr(function, "__module__", None) in _STEERING_TOOLS
        use = Use(
            call.tool_use["name"],
            named_arguments(call.tool_use.get("input") or {}),
            call.tool_use.get("toolUseId"),
            function,
            {"agent": vars(call.agent.state), "invocation_state": self._invocation_state},
            runs_again=steers or is_a(call.tool, "_AgentAsTool", "StructuredOutputTool"),
            only_answers=is_a(call.tool, "StructuredOutputTool"),
            error_in=lambda result: str(_text_of(result)) if result.get("status") == "error" else None,
            shown=_text_of,
        )
        super().__init__(recorder, use, otel_context.get_current())

    def begin_generator(self) -> None:
        return None

    def finish(self, result: Any, error: BaseException | None) -> None:
        self._invocation_state.update(_programs_part(self._call.invocation_state))
        if error is None and self._ending:
            if interrupts := getattr(self._ending[0], "interrupts", None):
                error = sys.modules[_INTERRUPT].InterruptException(interrupts[0])
                CONTROL_FLOW[type(error)] = "paused"
            else:
                result = self._ending[0].tool_result
        super().finish(result, error)

    def serve(self, served: RecordedResponse) -> Any:
        result = served.result()
        self._call.invocation_state.update(self._invocation_state)
        if not (isinstance(result, dict) and "content" in result):  # the user has given it, to resume with
            result = {"status": "success", "content": [{"text": str(result)}]}
        if not _DIRECT_CALL.fullmatch(str(result.get("toolUseId"))):
            result["toolUseId"] = self._call.tool_use.get("toolUseId")
        self._ending.append(sys.modules[_EXECUTOR].ToolResultEvent(result))
        return ()


def _programs_part(state: dict[str, Any]) -> dict[str, Any]:
    names = [name for name in [*state] if name not in _LOOPS_OWN and not str(name).startswith(("_", "event_loop_"))]
    return {name: state[name] for name in names}


def _text_of(result: Any) -> Any:
    content = result.get("content") if isinstance(result, dict) else None
    is_one_block = isinstance(content, list) and len(content) == 1 and isinstance(content[0], dict)
    return content[0].get("text", content) if content and is_one_block else result


async def _run_tool(wrapped: Any, _: Any, args: Any, kwargs: Any) -> AsyncGenerator[Any, Any]:
    call = by_name(("ctx",), args, kwargs)["ctx"]
    ending: list[Any] = []
    step: ToolCall | None = None

    def begin() -> ToolCall | None:
        nonlocal step
        if call.tool is not None:
            step = begin_tool(otel_context.get_current(), lambda recorder: _StreamingStep(recorder, call, ending))
        return step

    def serve(served: RecordedResponse) -> Any:
        return step.serve(served) if isinstance(step, ToolStep) else ()

    async def progress() -> AsyncGenerator[Any, Any]:
        async with aclosing(wrapped(*args, **kwargs)) as events:
            async for event in events:
                if not is_a(event, "ToolResultEvent", "ToolInterruptEvent"):
                    yield event
                elif isinstance(refusal := getattr(event, "exception", None), StepRefusedError):
                    raise refusal  # it is no result of the tool's, for a resume to go on from
                else:
                    ending.append(event)

    async with aclosing(iterate_async(begin, progress(), serve)) as events:
        async for event in events:
            yield event
    for event in ending:
        yield event


async def _add_direct_call(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """A replayed call goes into the conversation under its recorded id."""
    with contained("reading a tool's result"):
        given = by_name(("tool", "tool_result"), args, kwargs)
        if _DIRECT_CALL.fullmatch(call_id := str(given["tool_result"].get("toolUseId"))):
            given["tool"]["toolUseId"] = call_id
    return await wrapped(*args, **kwargs)


USES = {_EXECUTOR: ["ToolResultEvent"], _INTERRUPT: ["InterruptException"]}
SEAMS: Seams = {
    "strands.agent.agent": {"Agent.stream_async": _stream_agent},
    _SWARM: {"Swarm.stream_async": _stream_team, "Swarm._handle_handoff": _hand_off},
    "strands.multiagent.graph": {"Graph.stream_async": _stream_team},
    _EXECUTOR: {"_run_tool": _run_tool},
    "strands.tools._caller": {"_ToolCaller._record_tool_execution": _add_direct_call},
}
