"""smolagents: each agent's run, managed agents, and tools, whether the model calls them or its code does."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from lumen_otel.errors import StepRefusedError
from lumen_otel.integrations.foreign import by_name, is_a
from lumen_otel.integrations.frameworks import Seams
from lumen_otel.integrations.frameworks.agent_spans import Actor, begin_agent, called_with, current_actor
from lumen_otel.integrations.frameworks.tool_steps import Use, call
from lumen_otel.recording.open_span import REFUSALS_BENEATH
from lumen_otel.recording.steps.wrapping import iterate

_TOOLS = "smolagents.tools"
_SANITIZE = "sanitize_inputs_outputs"


def _name_of(agent: Any) -> str:
    return str(agent.name or type(agent).__name__)


def _stream_agent(wrapped: Any, agent: Any, args: Any, kwargs: Any) -> Any:
    def begin() -> Actor | None:
        return called_with(begin_agent(_name_of(agent), is_resumed=True), by_name(("task",), args, kwargs), "task")

    return iterate(begin, wrapped(*args, **kwargs))


def _last_words(wrapped: Any, agent: Any, args: Any, kwargs: Any) -> Any:
    """Out of steps, an agent asks the model once more, and would give any error as its answer."""
    if (actor := current_actor()) is None:
        return wrapped(*args, **kwargs)
    refusals: list[StepRefusedError] = []
    REFUSALS_BENEATH.put(actor.span, refusals)
    answer = wrapped(*args, **kwargs)
    if refusals:
        raise refusals[0]
    return answer


def _named(parameters: Iterable[str], args: Any, kwargs: Any) -> dict[str, Any]:
    """The model's code may pass arguments by position, and too many of them."""
    named = dict(zip(parameters, args, strict=False))
    surplus = {"args": list(args[len(named) :])} if len(args) > len(named) else {}
    return {**named, **surplus, **{name: value for name, value in kwargs.items() if name != _SANITIZE}}


def _delegate(wrapped: Any, agent: Any, args: Any, kwargs: Any) -> Any:
    def describe() -> Use | None:
        return Use(_name_of(agent), _named(("task",), args, kwargs), runs_again=True) if current_actor() else None

    return call(describe, lambda: wrapped(*args, **kwargs))


def _call_tool(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    outputs = []

    def describe() -> Use:
        answers = getattr(tool.forward, "__qualname__", None) == "FinalAnswerTool.forward"
        arguments = _named(tool.inputs, args, kwargs)
        return Use(tool.name, arguments, function=tool.forward, runs_again=answers, only_answers=answers)

    def work() -> Any:
        outputs.append(output := wrapped(*args, **kwargs))
        return output._value if kwargs.get(_SANITIZE) and is_a(output, "AgentType") else output

    result = call(describe, work)
    if outputs:
        return outputs[0]
    return sys.modules[_TOOLS].handle_agent_output_types(result, tool.output_type) if kwargs.get(_SANITIZE) else result


USES = {_TOOLS: ["handle_agent_output_types"]}
SEAMS: Seams = {
    "smolagents.agents": {
        "MultiStepAgent._run_stream": _stream_agent,
        "MultiStepAgent.provide_final_answer": _last_words,
        "MultiStepAgent.__call__": _delegate,
    },
    _TOOLS: {"Tool.__call__": _call_tool},
}
