"""LlamaIndex: an agent or an AgentWorkflow, each agent's consecutive turns in it, and their tools."""

from __future__ import annotations

import asyncio
import sys
from contextvars import ContextVar
from functools import wraps
from typing import Any

from lumen_otel.core.faults import contained
from lumen_otel.core.model.values import encode_value
from lumen_otel.errors import StepRefusedError
from lumen_otel.integrations.foreign import by_name, is_a
from lumen_otel.integrations.frameworks import Seams
from lumen_otel.integrations.frameworks.agent_spans import Actor, begin_agent, begin_team, called_with, current_actor
from lumen_otel.integrations.frameworks.tool_steps import Use, call_async
from lumen_otel.recording.open_span import CONTROL_FLOW, Slot
from lumen_otel.recording.steps.wrapping import Activity, run_async

_TEAM = "llama_index.core.agent.workflow.multi_agent_workflow"
_TYPES, _RESULTS = "llama_index.core.tools.types", "workflows.runtime.types.results"
_LOOPS_OWN = ("memory", "scratchpad", "current_reasoning", "current_tool_calls")  # in the Context's store
_TICKS_APART = 100  # of the event loop: far more than a workflow needs to collect one result

_HANDING_IN: Slot[asyncio.Lock] = Slot()
_call_id: ContextVar[str | None] = ContextVar("lumen_llama_index_call", default=None)


def _run_function(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    """`run` only starts a task. This function is what the task runs."""
    run, workflow = wrapped(*args, **kwargs), by_name(("workflow",), args, kwargs).get("workflow")
    if not is_a(workflow, "AgentWorkflow", "BaseWorkflowAgent"):
        return run

    @wraps(run)
    async def run_as_actor(*args: Any, **kwargs: Any) -> Any:
        start = by_name(("init_state", "start_event"), args, kwargs).get("start_event")
        given = getattr(start, "_data", {})
        return await run_async(
            called_with(_begin(workflow), given, "user_msg", "chat_history"), lambda: run(*args, **kwargs)
        )

    return run_as_actor


def _begin(workflow: Any) -> Actor | None:
    if is_a(workflow, "AgentWorkflow"):
        return begin_team(type(workflow).__name__, label=workflow.root_agent)
    return begin_agent(workflow.name)


async def _take_turn(wrapped: Any, workflow: Any, args: Any, kwargs: Any) -> Any:
    with contained("starting an agent's turn"):
        if (team := current_actor()) is not None and team.is_team:
            agent = workflow.agents[by_name(("ctx", "ev"), args, kwargs)["ev"].current_agent_name]
            if team.member is not None and team.member.subject is not agent:
                team.member.span.hands_off_to(agent.name)
            team.give_turn_to(agent)
    return await _as_member(wrapped, args, kwargs)


async def _answer_call(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    _call_id.set(getattr(by_name(("ctx", "ev"), args, kwargs).get("ev"), "tool_id", None))  # each step has its own task
    return await _as_member(wrapped, args, kwargs)


async def _as_member(wrapped: Any, args: Any, kwargs: Any) -> Any:
    if (team := current_actor()) is None or team.member is None:
        return await wrapped(*args, **kwargs)
    with Activity(team.member.span):  # not the member itself, which several tools would enter at once
        return await wrapped(*args, **kwargs)


class _Store:
    """The program's part of a Context's store, as a dict. The store copies on write, so it cannot be watched."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self.values: dict[str, Any] = {}
        self._read: dict[str, Any] = {}

    async def read(self) -> None:
        """Replaces only the values that differ."""
        with contained("reading a workflow's state"):
            for name, value in (await self._context.store.get_state()).items():
                held = self.values.get(name, self)
                is_new = held is not value and name not in _LOOPS_OWN
                if is_new and (held is self or encode_value(held) != encode_value(value)):
                    self.values[name] = value
            self._read = dict(self.values)

    async def write(self) -> None:
        for name, value in self.values.items():
            if self._read.get(name, self) is not value:
                await self._context.store.set(name, value)


async def _call_tool(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    given = by_name(("ctx", "tool", "tool_input"), args, kwargs)
    tool, store, outputs = given["tool"], _Store(given["ctx"]), []
    output_type = sys.modules[_TYPES].ToolOutput
    CONTROL_FLOW[sys.modules[_RESULTS].WaitingForEvent] = "paused"
    if takes_context := getattr(tool, "requires_context", False):
        await store.read()

    def describe() -> Use:
        function = getattr(tool, "_real_fn", None)
        return Use(
            tool.metadata.get_name(),
            dict(given["tool_input"]),
            _call_id.get(),
            function,
            {"store": store.values},
            runs_again=getattr(function, "__module__", None) == _TEAM,
            error_in=lambda result: result.content if isinstance(result, output_type) and result.is_error else None,
            shown=_text_of,
        )

    async def work() -> Any:
        outputs.append(output := await wrapped(*args, **kwargs))
        if isinstance(refusal := getattr(output, "exception", None), StepRefusedError):
            raise refusal  # it is no result of the tool's, for a resume to go on from
        if takes_context:
            await store.read()
        return output

    result = await call_async(describe, work)
    if not outputs:
        await store.write()
    await _wait_to_hand_in()
    if outputs:
        return outputs[0]
    if isinstance(result, output_type):
        return result
    return output_type(tool.metadata.get_name(), str(result), raw_input=given["tool_input"], raw_output=result)


async def _wait_to_hand_in() -> None:
    """The model gets results in the order that they are collected. Keep that the order of their ends, as a replay does.

    Of those that end in the same tick, a workflow would take any first.
    """
    if (actor := current_actor()) is None:
        return
    lock = _HANDING_IN.get(actor.span) or asyncio.Lock()
    _HANDING_IN.put(actor.span, lock)
    await lock.acquire()
    loop = asyncio.get_running_loop()

    def release_after(ticks: int) -> None:
        loop.call_soon(release_after, ticks - 1) if ticks else lock.release()

    release_after(_TICKS_APART)


def _text_of(output: Any) -> Any:
    blocks = output.get("blocks") if isinstance(output, dict) else None
    return "\n".join(str(block.get("text", "")) for block in blocks) if blocks else output


USES = {_TYPES: ["ToolOutput"], _RESULTS: ["WaitingForEvent"]}
SEAMS: Seams = {
    "workflows.plugins.basic": {"create_workflow_run_function": _run_function},
    "llama_index.core.agent.workflow.base_agent": {
        "BaseWorkflowAgent.call_tool": _answer_call,
        "BaseWorkflowAgent._call_tool": _call_tool,
    },
    _TEAM: {
        "AgentWorkflow.run_agent_step": _take_turn,
        "AgentWorkflow.call_tool": _answer_call,
        "AgentWorkflow._call_tool": _call_tool,
    },
}
