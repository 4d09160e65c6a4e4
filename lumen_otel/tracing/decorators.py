"""`@tool`, `@recorded` and `@traced_fn`."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any, cast, overload

from opentelemetry import context as otel_context

from lumen_otel.core.config import checked_dollars
from lumen_otel.distro.activation import join_pending_replay
from lumen_otel.integrations.functions import function_beginner
from lumen_otel.integrations.inputs.arguments import keep_arguments
from lumen_otel.recording.open_span import span_in
from lumen_otel.recording.steps.parameters import argument_namer
from lumen_otel.recording.steps.tool_call import INNER_DECLARATION, Declaration, ToolCall, begin_tool
from lumen_otel.recording.steps.wrapping import Activity, F, wrapped_in_span
from lumen_otel.tracing.blocks import begin_agent, labels_from


@overload
def tool(function: F, /, *, name: str | None = None, idempotent: bool = False, readonly: bool = False) -> F: ...
@overload
def tool(
    function: str | None = None, /, *, name: str | None = None, idempotent: bool = False, readonly: bool = False
) -> Callable[[F], F]: ...
def tool(function: Any = None, /, *, name: str | None = None, idempotent: bool = False, readonly: bool = False) -> Any:
    """Make each call a step, with its arguments and its result.

    `idempotent` says that it is safe to repeat, and `readonly` that it changes nothing.
    """
    if isinstance(function, classmethod | staticmethod):
        return type(function)(tool(function.__func__, name=name, idempotent=idempotent, readonly=readonly))
    if not (function is None or isinstance(function, str) or callable(function)):
        raise TypeError(f"@tool needs a function, not a {type(function).__name__}; put it nearest to the def")
    if not callable(function):
        return lambda decorated: tool(decorated, name=name or function, idempotent=idempotent, readonly=readonly)
    join_pending_replay()
    tool_name = name or _name_of(function)
    by_name = argument_namer(function)

    declared = Declaration(idempotent, readonly=readonly, name=tool_name)

    def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Activity | None:
        context = otel_context.get_current()
        if (parent := span_in(context)) is not None and INNER_DECLARATION.get(parent) is declared:
            INNER_DECLARATION.put(parent, None)  # a framework's tool around this very function has begun the step
            return None
        return begin_tool(
            context, lambda recorder: ToolCall(recorder, tool_name, by_name(args, kwargs), context, declared)
        )

    wrapper = _annotated_as(function, wrapped_in_span(function, begin))
    setattr(wrapper, Declaration.ATTRIBUTE, declared)
    return wrapper


def recorded(function: F, /) -> F:
    """Store each call's result, so that a replay answers for it. It is no tool, and no step."""
    if isinstance(function, classmethod | staticmethod):
        return cast(F, type(function)(recorded(function.__func__)))
    if not callable(function):
        raise TypeError(f"@recorded needs a function, not a {type(function).__name__}; put it nearest to the def")
    join_pending_replay()
    return _annotated_as(function, wrapped_in_span(function, function_beginner(function)))


@overload
def traced_fn(name: F, /) -> F: ...
@overload
def traced_fn(
    name: str | None = None,
    *,
    user_id: object = None,
    session_id: object = None,
    tags: Mapping[str, object] | None = None,
    max_cost_usd: float | None = None,
) -> Callable[[F], F]: ...
def traced_fn(
    name: Any = None,
    *,
    user_id: object = None,
    session_id: object = None,
    tags: Mapping[str, object] | None = None,
    max_cost_usd: float | None = None,
) -> Any:
    """Run each call inside `trace()`, named after the function unless a name is given."""
    if callable(name) or isinstance(name, classmethod):
        return traced_fn(user_id=user_id, session_id=session_id, tags=tags, max_cost_usd=max_cost_usd)(name)
    cap = checked_dollars(max_cost_usd, "max_cost_usd")

    def decorate(function: Any) -> Any:
        if isinstance(function, classmethod | staticmethod):
            return type(function)(decorate(function.__func__))
        labels = labels_from(name or _name_of(function), user_id, session_id, tags=tags)
        by_name = argument_namer(function)

        def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Activity | None:
            if (span := begin_agent(labels, cap)) is None:
                return None
            keep_arguments(span, lambda: by_name(args, kwargs))
            return Activity(span)

        return _annotated_as(function, wrapped_in_span(function, begin))

    return decorate


def _name_of(function: Callable[..., Any]) -> str:
    return str(getattr(getattr(function, "func", function), "__name__", type(function).__name__))


def _annotated_as(function: Callable[..., Any], wrapper: F) -> F:
    """From 3.14 `functools.wraps` loses annotations that were assigned, as those of a generated tool are."""
    if sys.version_info >= (3, 14) and type(function) is FunctionType:
        from annotationlib import get_annotations

        wrapper.__annotate__ = lambda form: get_annotations(function, format=form)
    return wrapper
