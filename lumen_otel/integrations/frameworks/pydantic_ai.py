"""Pydantic AI: each agent's run, and the tools of every toolset."""

from __future__ import annotations

import copy
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from lumen_otel.integrations.frameworks import Seams
from lumen_otel.integrations.frameworks.agent_spans import begin_agent, called_with, inside
from lumen_otel.integrations.frameworks.tool_steps import Use, call_async
from lumen_otel.recording.open_span import CONTROL_FLOW

_OWN_KINDS = ("tool-search", "capability-load")  # they change which tools the run has, and nothing outside it
_EXCEPTIONS = "pydantic_ai.exceptions"
_DEFERRALS = ("ApprovalRequired", "CallDeferred")  # a tool raises these to wait for a person, or for work elsewhere


@asynccontextmanager
async def _open_run(wrapped: Any, prepared: Any, args: Any, kwargs: Any) -> AsyncIterator[Any]:
    """Not `Agent.iter`: that names an agent after a variable in its caller's frame, which would be ours."""
    given = {"user_prompt": getattr(getattr(prepared, "user_prompt_node", None), "user_prompt", None)}
    given["message_history"] = getattr(getattr(prepared, "state", None), "message_history", None) or None
    with inside(called_with(begin_agent(getattr(prepared, "agent_name", "agent")), given)):
        async with wrapped(*args, **kwargs) as agent_run:
            yield agent_run


class _RecordedToolset:
    def __init__(self, toolset: Any) -> None:
        self._toolset = toolset

    def __getattr__(self, name: str) -> Any:
        return getattr(self._toolset, name)

    async def call_tool(self, name: str, arguments: dict[str, Any], context: Any, tool: Any) -> Any:
        def describe() -> Use:
            shared = {"deps": context.deps, "usage": context.usage}  # a tool that delegates adds to the usage
            is_own = getattr(tool.tool_def, "tool_kind", None) in _OWN_KINDS
            return Use(name, dict(arguments), context.tool_call_id, _function_of(tool), shared, runs_again=is_own)

        return await call_async(describe, lambda: self._toolset.call_tool(name, arguments, context, tool))


def _function_of(tool: Any) -> object:
    while hasattr(tool, "source_tool"):
        tool = tool.source_tool
    schema = getattr(getattr(tool, "call_func", None), "__self__", None)
    return getattr(schema, "function", None)


async def _execute_tool(wrapped: Any, manager: Any, args: Any, kwargs: Any) -> Any:
    """The step is inside this method, so that it still counts calls and retries in a replay."""
    for name in _DEFERRALS:
        CONTROL_FLOW[getattr(sys.modules[_EXCEPTIONS], name)] = "paused"
    stand_in = copy.copy(manager)
    stand_in.toolset = _RecordedToolset(manager.toolset)
    return await wrapped.__func__(stand_in, *args, **kwargs)


USES = {_EXCEPTIONS: _DEFERRALS}
SEAMS: Seams = {
    "pydantic_ai.agent": {"_PreparedAgentRun.open": _open_run},
    "pydantic_ai.tool_manager": {"ToolManager._raw_execute": _execute_tool},
}
