"""CrewAI: a crew's kickoff, each agent's task, and tools, called natively or through a prompt."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from lumen_otel.integrations.foreign import by_name, is_a
from lumen_otel.integrations.frameworks import Seams
from lumen_otel.integrations.frameworks.agent_spans import Actor, begin_agent, begin_team, called_with, current_actor
from lumen_otel.integrations.frameworks.tool_steps import Use, call, call_async, enclosing_tool, named_arguments
from lumen_otel.integrations.patching import Wrapper
from lumen_otel.recording.steps.wrapping import run, run_async


def _crew(crew: Any) -> Actor | None:
    # A streaming crew returns at once, and kicks itself off again when the stream is read.
    return None if crew.stream else begin_team(crew.name or "crew")


def _agent(agent: Any) -> Actor | None:
    outer = current_actor()
    is_retry = outer is not None and outer.subject is agent and enclosing_tool() is None
    return None if is_retry else begin_agent(agent.role, agent)


def _lone_agent(agent: Any) -> Actor | None:
    # In an event loop, `kickoff` only returns the coroutine of `kickoff_async`.
    return None if import_module("crewai.agent.core").is_inside_event_loop() else _agent(agent)


def _kicked_off(actor: Actor | None, args: Any, kwargs: Any) -> Actor | None:
    name = "inputs" if actor is not None and actor.is_team else "messages"
    return called_with(actor, by_name((name,), args, kwargs), name)


def _within(begin: Callable[[Any], Actor | None]) -> Wrapper:
    def wrapper(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        return run(_kicked_off(begin(instance), args, kwargs), lambda: wrapped(*args, **kwargs))

    return wrapper


def _within_async(begin: Callable[[Any], Actor | None]) -> Wrapper:
    async def wrapper(wrapped: Any, instance: Any, args: Any, kwargs: Any) -> Any:
        return await run_async(_kicked_off(begin(instance), args, kwargs), lambda: wrapped(*args, **kwargs))

    return wrapper


def _use(tool: Any, arguments: Mapping[str, Any], count_use: Callable[[], object]) -> Use:
    original = getattr(tool, "_original_tool", None) or tool
    return Use(
        import_module("crewai.utilities.string_utils").sanitize_tool_name(tool.name),  # as the model knows it
        arguments,
        function=getattr(original, "func", None) or getattr(original, "_run", None),
        runs_again=is_a(original, "BaseAgentTool"),
        error_in=lambda result: result.message if type(result).__name__ == "ToolFailure" else None,
        when_served=count_use,
    )


def _direct(tool: Any, args: Any, kwargs: Any) -> Use:
    return _use(tool, {**({"args": list(args)} if args else {}), **kwargs}, getattr(tool, "_claim_usage", tuple))


def _structured(tool: Any, args: Any, kwargs: Any) -> Use:
    arguments = dict(named_arguments(args[0] if args else kwargs.get("input")))
    arguments.pop("security_context", None)  # fingerprints, which are new in every process
    return _use(tool, arguments, getattr(tool, "_increment_usage_count", tuple))


def _as_step(describe: Callable[[Any, Any, Any], Use], through: Callable[..., Any]) -> Wrapper:
    return lambda wrapped, tool, args, kwargs: through(
        lambda: describe(tool, args, kwargs), lambda: wrapped(*args, **kwargs)
    )


USES = {"crewai.agent.core": ["is_inside_event_loop"], "crewai.utilities.string_utils": ["sanitize_tool_name"]}
SEAMS: Seams = {
    "crewai.crew": {"Crew.kickoff": _within(_crew), "Crew.akickoff": _within_async(_crew)},
    "crewai.agent.core": {
        "Agent.execute_task": _within(_agent),
        "Agent.aexecute_task": _within_async(_agent),
        "Agent.kickoff": _within(_lone_agent),
        "Agent.kickoff_async": _within_async(_agent),
    },
    "crewai.tools.base_tool": {
        "BaseTool.run": _as_step(_direct, call),
        "BaseTool.arun": _as_step(_direct, call_async),
        "Tool.run": _as_step(_direct, call),
        "Tool.arun": _as_step(_direct, call_async),
    },
    "crewai.tools.structured_tool": {
        "CrewStructuredTool.invoke": _as_step(_structured, call),
        "CrewStructuredTool.ainvoke": _as_step(_structured, call_async),
    },
}
