"""AutoGen AgentChat: a team, each agent's turn, and the tools and handoffs of an AssistantAgent."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from lumen_otel.core.faults import contained
from lumen_otel.errors import StepRefusedError
from lumen_otel.integrations.foreign import by_name, is_a
from lumen_otel.integrations.frameworks import Seams
from lumen_otel.integrations.frameworks.agent_spans import (
    Actor,
    begin_agent,
    begin_team,
    called_with,
    current_actor,
    inside,
)
from lumen_otel.integrations.frameworks.tool_steps import Use, call_async, named_arguments
from lumen_otel.integrations.patching import Wrapper
from lumen_otel.recording.conversation import HOLDS_ITS_TOOLS
from lumen_otel.recording.steps.wrapping import iterate_async, run_async


def _stream_team(wrapped: Any, team: Any, args: Any, kwargs: Any) -> Any:
    name = getattr(team, "name", type(team).__name__)
    return iterate_async(
        lambda: called_with(begin_team(name, is_resumed=True), kwargs, "task"), wrapped(*args, **kwargs)
    )


def _begin(agent: Any, args: Any, kwargs: Any, *, is_resumed: bool) -> Actor | None:
    actor = begin_agent(agent.name, is_resumed=is_resumed, holds_tools=is_a(agent, "AssistantAgent"))
    return called_with(actor, by_name(("messages",), args, kwargs), "task", "messages")


def _stream_agent(wrapped: Any, agent: Any, args: Any, kwargs: Any) -> Any:
    return iterate_async(lambda: _begin(agent, args, kwargs, is_resumed=True), wrapped(*args, **kwargs))


async def _run_agent(wrapped: Any, agent: Any, args: Any, kwargs: Any) -> Any:
    return await run_async(_begin(agent, args, kwargs, is_resumed=False), lambda: wrapped(*args, **kwargs))


def _unless_in_its_turn(wrapper: Wrapper) -> Wrapper:
    """A program may call `on_messages` itself, as `run` and a team do."""

    def choose(wrapped: Any, agent: Any, args: Any, kwargs: Any) -> Any:
        actor = current_actor()
        if actor is None or actor.is_team or actor.span.labels.agent != agent.name:
            return wrapper(wrapped, agent, args, kwargs)
        HOLDS_ITS_TOOLS.put(actor.span, True)  # a team's turn begins with only the agent's name
        return wrapped(*args, **kwargs)

    return choose


@contextmanager
def _turn_in_team(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Iterator[Any]:
    actor = begin_agent(kwargs.get("agent_name", "agent"), is_resumed=True, holds_tools=False)
    with inside(actor), wrapped(*args, **kwargs) as span:
        yield span


def _hand_off(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    response = wrapped(*args, **kwargs)
    with contained("recording a handoff"):
        if response is not None and (actor := current_actor()) is not None:
            actor.span.hands_off_to(response.chat_message.target)
    return response


async def _execute_tool(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    given = by_name(("tool_call", "workbench", "handoff_tools"), args, kwargs)
    asked, outcome = given["tool_call"], import_module("autogen_core.models").FunctionExecutionResult

    def describe() -> Use:
        tools = (tool for workbench in given["workbench"] for tool in getattr(workbench, "_tools", None) or ())
        tool = next((tool for tool in tools if getattr(tool, "name", None) == asked.name), None)
        delegates = is_a(tool, "TaskRunnerTool")
        return Use(
            asked.name,
            named_arguments(asked.arguments),
            asked.id,
            getattr(tool, "_func", None),
            runs_again=delegates or any(handoff.name == asked.name for handoff in given["handoff_tools"]),
            error_in=lambda result: result.content if isinstance(result, outcome) else None,
        )

    async def work() -> Any:
        _, result = await wrapped(*args, **kwargs)
        return result if result.is_error else result.content

    try:
        result = await call_async(describe, work)
    except StepRefusedError as refusal:  # an agent waits for ever on a tool call that raises; its span will raise this
        return asked, outcome(content=str(refusal), call_id=asked.id, name=asked.name, is_error=True)
    is_error = isinstance(result, outcome)
    content = result.content if is_error else str(result)
    return asked, outcome(content=content, call_id=asked.id, name=asked.name, is_error=is_error)


USES = {"autogen_core.models": ["FunctionExecutionResult"]}
SEAMS: Seams = {
    "autogen_agentchat.agents": {
        "BaseChatAgent.run": _run_agent,
        "BaseChatAgent.run_stream": _stream_agent,
        "AssistantAgent.on_messages": _unless_in_its_turn(_run_agent),
        "AssistantAgent.on_messages_stream": _unless_in_its_turn(_stream_agent),
        "AssistantAgent._execute_tool_call": _execute_tool,
        "AssistantAgent._check_and_handle_handoff": _hand_off,
    },
    "autogen_agentchat.teams": {"BaseGroupChat.run_stream": _stream_team},
    "autogen_agentchat.teams._group_chat._chat_agent_container": {"trace_invoke_agent_span": _turn_in_team},
}
