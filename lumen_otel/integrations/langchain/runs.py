"""Make a chain a run when the program has named it, or passed it a `LumenTracer`. Other runnables are plumbing."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping
from types import ModuleType
from typing import Any, ClassVar

from opentelemetry import context as otel_context
from opentelemetry.context import Context

from lumen_otel.core.config import Settings
from lumen_otel.core.faults import contained
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.run import Labels
from lumen_otel.integrations.inputs.arguments import keep_arguments
from lumen_otel.integrations.patching import Patches, Wrapper
from lumen_otel.recording import current
from lumen_otel.recording.open_span import OpenSpan, labels_in, span_in
from lumen_otel.recording.recorder import Recorder
from lumen_otel.recording.steps.wrapping import Activity, iterate, iterate_async, run, run_async

_CHAINS = ("RunnableSequence", "RunnableParallel", "RunnableLambda", "RunnableBranch", "RunnableWithFallbacks", "Chain")
_METHODS = ("invoke", "ainvoke", "stream", "astream", "batch", "abatch")

Start = Callable[[Any, tuple[Any, ...], dict[str, Any]], Activity | None]


class RunMarker:
    """The part of `LumenTracer` that the wrappers look for among a run's callbacks."""

    is_in_use: ClassVar[bool] = False

    def __init__(self, settings: Settings | None, agent_name: str | None) -> None:
        RunMarker.is_in_use = True
        self.settings = settings
        self.agent_name = agent_name
        self.last_trace_id: str | None = None


def marker_in(*callbacks: Any) -> RunMarker | None:
    """Each argument is a list of handlers, a callback manager, or None."""
    if not RunMarker.is_in_use:
        return None
    handlers = (handler for group in callbacks for handler in getattr(group, "handlers", group) or ())
    return next((handler for handler in handlers if isinstance(handler, RunMarker)), None)


def begin_run(
    recorder: Recorder,
    context: Context,
    name: str | None,
    fallback_name: str,
    config: Mapping[str, Any],
    marker: RunMarker | None,
    operation: str = "invoke_workflow",
) -> OpenSpan:
    """Only a name that the program chose replaces the agent's name that is already in force."""
    is_outermost = span_in(context) is None
    if marker is not None and is_outermost:
        name = marker.agent_name or name
    agent = name or (fallback_name if is_outermost and not labels_in(context).agent else None)
    given = {**(config.get("configurable") or {}), **(config.get("metadata") or {})}
    user, session, thread = (_label(given.get(key)) for key in ("user_id", "session_id", "thread_id"))
    destination = recorder.destination_for(marker.settings) if marker and marker.settings and is_outermost else None
    shown = (destination or recorder.destination).masker.name(name or fallback_name)
    attributes: names.Attributes = {names.OPERATION: operation}
    if operation == "invoke_workflow":
        attributes[names.WORKFLOW_NAME] = shown
    labels = Labels(agent, user, session, thread)
    span = recorder.begin(
        "agent", shown, f"{operation} {shown}", attributes, context=context, labels=labels, destination=destination
    )
    if marker is not None:
        marker.last_trace_id = span.trace_id
    return span


def keep_input(span: OpenSpan, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
    """A graph or a chain has one argument, which is most often a dict with a conversation in it."""
    given = args[0] if args else kwargs.get("input", kwargs.get("inputs"))
    is_state = type(given) is dict and all(type(key) is str for key in given)
    keep_arguments(span, lambda: given if is_state else {"input": given})


def _label(value: object) -> str | None:
    return None if value is None else str(value)


def config_in(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Mapping[str, Any]:
    config = kwargs.get("config", args[1] if len(args) > 1 else None)
    if isinstance(config, list) and config:  # a batch may have one for each input
        config = config[0]
    return config if isinstance(config, dict) else {}


def around(method: str, start: Start) -> Wrapper:
    """A wrapper that runs the method inside the activity that `start` gives, if it gives one."""

    def plain(wrapped: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> Any:
        return run(start(instance, args, kwargs), lambda: wrapped(*args, **kwargs))

    async def awaited(wrapped: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> Any:
        return await run_async(start(instance, args, kwargs), lambda: wrapped(*args, **kwargs))

    def streamed(wrapped: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> Any:
        inner = wrapped(*args, **kwargs)
        if inspect.isasyncgen(inner):
            return iterate_async(lambda: start(instance, args, kwargs), inner)
        return iterate(lambda: start(instance, args, kwargs), inner) if inspect.isgenerator(inner) else inner

    return streamed if method.endswith("stream") else awaited if method.startswith("a") else plain


def patch_entry_points(module: ModuleType, kind: str, methods: Iterable[str], patches: Patches) -> None:
    """Each of these methods starts a run when it is outermost and has been asked to."""
    for method in methods:
        if method in vars(getattr(module, kind)):
            patches.wrap(module, f"{kind}.{method}", _when_asked(method, by_name=kind in _CHAINS))


def patch_runnables(module: ModuleType, patches: Patches) -> None:
    for kind in _CHAINS:
        if getattr(vars(module).get(kind), "__module__", None) == module.__name__:
            patch_entry_points(module, kind, _METHODS, patches)


def _when_asked(method: str, *, by_name: bool) -> Wrapper:
    def start(instance: Any, args: Any, kwargs: Any) -> Activity | None:
        recorder, context = current.recorder, otel_context.get_current()
        with contained("starting a LangChain run"):
            config = config_in(args, kwargs)
            marker = marker_in(config.get("callbacks"), kwargs.get("callbacks"), vars(instance).get("callbacks"))
            if (parent := span_in(context)) is not None:
                if marker is not None:
                    marker.last_trace_id = parent.trace_id
            elif recorder is not None:
                name = config.get("run_name") or (vars(instance).get("name") if by_name and marker else None)
                if marker is not None or (by_name and name and recorder.is_automatic):
                    span = begin_run(recorder, context, name, instance.get_name(), config, marker)
                    keep_input(span, args, kwargs)
                    return Activity(span, context)
        return None

    inside_a_run = around(method, start)

    def wrapper(wrapped: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> Any:
        if RunMarker.is_in_use or (by_name and "run_name" in config_in(args, kwargs)):
            return inside_a_run(wrapped, instance, args, kwargs)
        return wrapped(*args, **kwargs)

    return wrapper
