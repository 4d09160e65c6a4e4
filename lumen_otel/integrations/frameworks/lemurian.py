"""lemurian: a Swarm, each agent's turn at the Runner, and tools with the state that they share."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from lumen_otel.core.faults import contained
from lumen_otel.integrations.foreign import by_name
from lumen_otel.integrations.frameworks import Seams
from lumen_otel.integrations.frameworks.agent_spans import begin_agent, begin_team, called_with, current_actor
from lumen_otel.integrations.frameworks.tool_steps import Use, call_async
from lumen_otel.recording.steps.wrapping import run_async


async def _run_swarm(wrapped: Any, swarm: Any, args: Any, kwargs: Any) -> Any:
    team = called_with(begin_team(type(swarm).__name__), by_name(("user_message", "agent"), args, kwargs))
    return await run_async(team, lambda: wrapped(*args, **kwargs))


async def _run_agent(wrapped: Any, runner: Any, args: Any, kwargs: Any) -> Any:
    given = by_name(("agent", "session", "state"), args, kwargs)
    session_id = getattr(given.get("session"), "session_id", None)
    actor = begin_agent(getattr(given.get("agent"), "name", "agent"), session_id=session_id)
    called_with(actor, {"transcript": getattr(given.get("session"), "transcript", None)})
    if actor is None:
        return await wrapped(*args, **kwargs)
    actor.shared = {"state": given.get("state")}  # a capability's tools reach it without a `context`

    async def work() -> Any:
        result = await wrapped(*args, **kwargs)
        with contained("recording a handoff"):
            if result.hand_off is not None:
                actor.span.hands_off_to(result.hand_off.target_agent)
        return result

    return await run_async(actor, work)


async def _call_tool(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    results = []

    def describe() -> Use:
        arguments, actor = dict(kwargs), current_actor()
        shared = {} if actor is None else actor.shared
        if isinstance(kwargs.get("context"), import_module("lemurian.context").Context):
            context = arguments.pop("context")
            shared = {"state": context.state, "session": context.session}
        return Use(tool.name, arguments, function=tool.func, shared=shared)

    async def work() -> Any:
        results.append(await wrapped(*args, **kwargs))
        return results[0].output

    output = await call_async(describe, work)
    return results[0] if results else import_module("lemurian.tools").ToolCallResult(tool_name=tool.name, output=output)


USES = {"lemurian.context": ["Context"], "lemurian.tools": ["ToolCallResult"]}
SEAMS: Seams = {
    "lemurian.swarm": {"Swarm.run": _run_swarm},
    "lemurian.runner": {"Runner.run": _run_agent},
    "lemurian.tools": {"Tool.__call__": _call_tool},
}
