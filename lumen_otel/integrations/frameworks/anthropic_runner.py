"""The tool runner of Anthropic's SDK: its loop as an agent, and its tools, the SDK's own among them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from types import SimpleNamespace
from typing import Any

from lumen_otel.core.faults import contained
from lumen_otel.integrations.foreign import by_name
from lumen_otel.integrations.frameworks import Seams
from lumen_otel.integrations.frameworks.agent_spans import Actor, begin_team, called_with, current_actor
from lumen_otel.integrations.frameworks.tool_steps import Use, call, call_async, named_arguments
from lumen_otel.integrations.patching import Wrapper
from lumen_otel.recording.steps.wrapping import Activity, iterate, iterate_async

_SPAN = "_lumen_span"


def _loop(through: Callable[..., Any]) -> Wrapper:
    def wrapper(wrapped: Any, runner: Any, args: Any, kwargs: Any) -> Any:
        def begin() -> Actor | None:
            # A runner has no name, so as a team's do, its steps keep that of any agent around it.
            actor = begin_team("tool_runner", is_resumed=True, folds=True)
            setattr(runner, _SPAN, actor and actor.span)
            with contained("reading a tool runner's messages"):
                called_with(actor, runner._params, "messages")
            return actor

        return through(begin, wrapped(*args, **kwargs))

    return wrapper


def _in_its_loop(runner: Any) -> AbstractContextManager[None]:
    """The program may have the tools run between two turns, from outside the loop."""
    span, actor = getattr(runner, _SPAN, None), current_actor()
    is_outside = span is not None and span.is_open and (actor is None or actor.span is not span)
    return Activity(span) if span is not None and is_outside else nullcontext()


def _use(asked: Any, tool: Any = None) -> Use:
    return Use(asked.name, named_arguments(asked.input), asked.id, getattr(tool, "func", None))


def _recorded(through: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Any, Any]:
    """The step is inside the runner's own handling of errors, so it sees them, and a replay raises them again."""
    given = by_name(("tool", "tool_use"), args, kwargs)
    tool, asked = given["tool"], given["tool_use"]

    def call_as_step(arguments: Any) -> Any:
        return through(lambda: _use(asked, tool), lambda: tool.call(arguments))

    return SimpleNamespace(name=tool.name, call=call_as_step), asked


def _run_tool(wrapped: Any, runner: Any, args: Any, kwargs: Any) -> Any:
    with _in_its_loop(runner):
        return wrapped(*_recorded(call, args, kwargs))


async def _run_tool_async(wrapped: Any, runner: Any, args: Any, kwargs: Any) -> Any:
    with _in_its_loop(runner):
        return await wrapped(*_recorded(call_async, args, kwargs))


def _member(asked: Any) -> Use:
    """A toolset, such as the browser's, answers with the whole block of a result."""
    use = _use(asked)
    use.error_in = lambda block: str(block.get("content")) if block.get("is_error") else None
    return use


def _run_member(wrapped: Any, runner: Any, args: Any, kwargs: Any) -> Any:
    with _in_its_loop(runner):
        return call(lambda: _member(*args), lambda: wrapped(*args, **kwargs))


async def _run_member_async(wrapped: Any, runner: Any, args: Any, kwargs: Any) -> Any:
    with _in_its_loop(runner):
        return await call_async(lambda: _member(*args), lambda: wrapped(*args, **kwargs))


SEAMS: Seams = {
    "anthropic.lib.tools._beta_runner": {
        "BaseSyncToolRunner.__run__": _loop(iterate),
        "BaseSyncToolRunner._run_tool": _run_tool,
        "BaseSyncToolRunner._run_toolset_member": _run_member,
        "BaseAsyncToolRunner.__run__": _loop(iterate_async),
        "BaseAsyncToolRunner._run_tool": _run_tool_async,
        "BaseAsyncToolRunner._run_toolset_member": _run_member_async,
    }
}
