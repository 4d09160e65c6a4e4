"""The OpenAI Agents SDK: a run, each agent's consecutive turns in it, and function tools."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from lumen_otel.core.faults import contained
from lumen_otel.integrations.foreign import by_name
from lumen_otel.integrations.frameworks import Seams
from lumen_otel.integrations.frameworks.agent_spans import begin_team, called_with, current_actor
from lumen_otel.integrations.frameworks.tool_steps import Use, call_async, named_arguments
from lumen_otel.integrations.stores.conversations import cover_session
from lumen_otel.recording.steps.wrapping import run_async


async def _run(wrapped: Any, runner: Any, args: Any, kwargs: Any) -> Any:
    if (session := kwargs.get("session")) is not None:
        with contained("instrumenting a session"):
            cover_session(session)
    given = by_name(("starting_agent", "input"), args, kwargs)
    first = getattr(given.get("starting_agent"), "name", None)
    name = getattr(kwargs.get("run_config"), "workflow_name", None) or "Agent workflow"
    team = called_with(begin_team(name, label=first, folds=True), given, "input", "starting_input")
    return await run_async(team, lambda: wrapped(*args, **kwargs))


async def _take_turn(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    team, actor = current_actor(), None
    with contained("starting an agent's turn"):
        if team is not None and team.is_team:
            actor = team.give_turn_to((kwargs.get("bindings") or args[1]).public_agent)
    if team is None or actor is None:
        return await wrapped(*args, **kwargs)
    with actor:
        result = await wrapped(*args, **kwargs)
    with contained("recording a handoff"):
        if (target := getattr(result.next_step, "new_agent", None)) is not None:
            actor.span.hands_off_to(target.name)
            actor.finish(None, None)
            team.member = None
    return result


async def _invoke_tool(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    outcome = import_module("agents.tool")._FunctionToolInvocationResult

    def describe() -> Use:
        tool, context = kwargs["function_tool"], kwargs["context"]
        return Use(
            tool.name,
            named_arguments(kwargs["arguments"]),
            context.tool_call_id,
            getattr(tool, "__wrapped__", None),
            {"context": context.context},
            runs_again=tool._is_agent_tool,
            error_in=lambda result: str(result.output) if isinstance(result, outcome) else None,
        )

    async def work() -> Any:
        result = await wrapped(*args, **kwargs)
        return result if result.is_sdk_generated_error else result.output

    result = await call_async(describe, work)
    return result if isinstance(result, outcome) else outcome(result)


USES = {"agents.tool": ["_FunctionToolInvocationResult.is_sdk_generated_error"]}
SEAMS: Seams = {
    "agents.run": {
        "AgentRunner.run": _run,
        "start_streaming": _run,
        "run_single_turn": _take_turn,
    },
    "agents.run_internal.run_loop": {"run_single_turn_streamed": _take_turn},
    "agents.run_internal.tool_execution": {"_invoke_function_tool_with_metadata": _invoke_tool},
}
