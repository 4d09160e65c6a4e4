"""DSPy: the program's own modules and those that use tools, as agents, and their tools."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType, TracebackType
from typing import Any

from lumen_otel.core.faults import contained
from lumen_otel.integrations.foreign import is_a
from lumen_otel.integrations.frameworks import Seams
from lumen_otel.integrations.frameworks.agent_spans import Actor, begin_agent, called_with, current_actor
from lumen_otel.integrations.frameworks.tool_steps import Use, call, call_async
from lumen_otel.recording.steps.wrapping import run, run_async

_REACT = "dspy.predict.react"
_FRAMES_TOLD = 5  # of a tool's traceback, by ReAct to the model
_TOLD = "_lumen_told"


def _begin(module: Any, args: Any, kwargs: Any) -> Actor | None:
    """An optimiser calls a module thousands of times, so it starts no run: a cap on the run must cover them all."""
    name, uses_tools = type(module).__name__, is_a(module, "ReAct", "RLM")
    if type(module).__module__.startswith("dspy."):
        if not uses_tools:
            return None
        fields = getattr(getattr(current_actor(), "subject", None), "__dict__", {})
        name = next((field for field, value in [*fields.items()] if value is module), name)
    actor = begin_agent(name, module, starts_run=False, holds_tools=uses_tools)
    return called_with(actor, {"args": args or None, **kwargs})


def _run_module(wrapped: Any, module: Any, args: Any, kwargs: Any) -> Any:
    return run(_begin(module, args, kwargs), lambda: wrapped(*args, **kwargs))


async def _run_module_async(wrapped: Any, module: Any, args: Any, kwargs: Any) -> Any:
    return await run_async(_begin(module, args, kwargs), lambda: wrapped(*args, **kwargs))


class _Call:
    """ReAct sends the model a failed tool's traceback. That must not show Lumen, or be another one in a replay."""

    def __init__(self, tool: Any, arguments: dict[str, Any], caller: FrameType) -> None:
        self._tool, self._arguments, self._caller = tool, arguments, caller
        self._told: dict[str, str] = {}

    def describe(self) -> Use:
        if getattr(self._tool.func, "__module__", None) == _REACT:  # its `submit`
            return Use(self._tool.name, self._arguments, runs_again=True, only_answers=True)
        return Use(self._tool.name, self._arguments, function=self._tool.func, shared={"error": self._told})

    @contextmanager
    def keeping_traceback(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            with contained("recording a tool's traceback"):
                self._told["traceback"] = _without_lumen(error, self._caller)
            raise

    @contextmanager
    def giving_traceback(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self._told and self._caller.f_globals.get("__name__") == _REACT:
                vars(error)[_TOLD] = self._told["traceback"]
            raise


def _without_lumen(error: Exception, caller: FrameType) -> str:
    entries, entry = [(caller, caller.f_lasti, caller.f_lineno)], error.__traceback__
    while entry is not None:
        if not str(entry.tb_frame.f_globals.get("__name__")).startswith("lumen_otel."):
            entries.append((entry.tb_frame, entry.tb_lasti, entry.tb_lineno))
        entry = entry.tb_next
    for frame, instruction, line in reversed(entries):
        entry = TracebackType(entry, frame, instruction, line)
    return "\n" + "".join(traceback.format_exception(type(error), error, entry, limit=_FRAMES_TOLD)).strip()


def _call_tool(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    this = _Call(tool, dict(kwargs), sys._getframe(1))

    def work() -> Any:
        with this.keeping_traceback():
            return wrapped(*args, **kwargs)

    with this.giving_traceback():
        return call(this.describe, work)


async def _call_tool_async(wrapped: Any, tool: Any, args: Any, kwargs: Any) -> Any:
    this = _Call(tool, dict(kwargs), sys._getframe().f_back or sys._getframe())

    async def work() -> Any:
        with this.keeping_traceback():
            return await wrapped(*args, **kwargs)

    with this.giving_traceback():
        return await call_async(this.describe, work)


def _format_error(wrapped: Any, _: Any, args: Any, kwargs: Any) -> Any:
    told = vars(args[0]).pop(_TOLD, None) if args else None
    return wrapped(*args, **kwargs) if told is None else told


SEAMS: Seams = {
    "dspy.primitives.module": {"Module.__call__": _run_module, "Module.acall": _run_module_async},
    "dspy.adapters.types.tool": {"Tool.__call__": _call_tool, "Tool.acall": _call_tool_async},
    _REACT: {"format_error_for_lm": _format_error},
}
