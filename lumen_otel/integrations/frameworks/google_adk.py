"""Google's Agent Development Kit: a Runner's invocation, each agent in it, transfers, and every kind of tool."""

from __future__ import annotations

from functools import partial
from typing import Any

from lumen_otel.core.faults import contained
from lumen_otel.integrations.foreign import by_name, is_a
from lumen_otel.integrations.frameworks import Seams
from lumen_otel.integrations.frameworks.agent_spans import begin_agent, begin_team, called_with, note_handoff, streamed
from lumen_otel.integrations.frameworks.tool_steps import Use, call_async

_RUNNERS_INPUT = ("user_id", "session_id", "new_message", "state_delta")
_ANSWERING_TOOLS = ("SetModelResponseTool", "FinishTaskTool")


def _run_runner(wrapped: Any, runner: Any, args: Any, kwargs: Any) -> Any:
    first = getattr(runner.agent, "name", None)
    begin = partial(begin_team, runner.app_name, label=first, folds=True)
    return streamed(lambda: called_with(begin(), kwargs, *_RUNNERS_INPUT), wrapped(*args, **kwargs))


def _run_agent(wrapped: Any, agent: Any, args: Any, kwargs: Any) -> Any:
    session = getattr(by_name(("parent_context",), args, kwargs).get("parent_context"), "session", None)
    session_id = getattr(session, "id", None)
    begin = partial(begin_agent, agent.name, session_id=session_id, holds_tools=is_a(agent, "LlmAgent"))
    return streamed(begin, wrapped(*args, **kwargs))


async def _call_tool(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    given = by_name(("tool", "args", "tool_context"), args, kwargs)
    tool, context = given["tool"], given["tool_context"]
    served: list[bool] = []

    def describe() -> Use:
        return Use(
            tool.name,
            dict(given["args"]),
            context.function_call_id,
            getattr(tool, "func", None),
            {"state": context.session.state, "actions": context.actions},
            runs_again=is_a(tool, "AgentTool", "TransferToAgentTool", *_ANSWERING_TOOLS),
            only_answers=is_a(tool, *_ANSWERING_TOOLS),
            when_served=lambda: served.append(True),
        )

    async def work() -> Any:
        result = await wrapped(*args, **kwargs)
        context.state.has_delta()  # puts changes inside a list or dict among the actions, where the step finds them
        return result

    result = await call_async(describe, work)
    with contained("reading a tool's actions"):
        if served:
            _adopt_actions(context)
        note_handoff(context.actions.transfer_to_agent or None)
    return result


def _adopt_actions(context: Any) -> None:
    """Make replayed actions this call's own."""
    # Of parallel calls that set one key, ADK keeps the value that is the very object in the state.
    context.session.state.update(context.actions.state_delta)
    # It makes up the ids of Gemini's calls, so a replayed request is filed under the recorded one.
    for requests in (context.actions.requested_tool_confirmations, context.actions.requested_auth_configs):
        for call_id in requests.keys() - {context.function_call_id}:
            requests[context.function_call_id] = requests.pop(call_id)


USES = {"google.adk.sessions.state": ["State.has_delta"]}
SEAMS: Seams = {
    "google.adk.runners": {"Runner.run_async": _run_runner},
    "google.adk.agents.base_agent": {"BaseAgent.run_async": _run_agent},
    "google.adk.flows.llm_flows.tools._caller": {"_call_tool_async": _call_tool},
}
