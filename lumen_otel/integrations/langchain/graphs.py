"""A graph's invocation is a run, or an agent within one."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from opentelemetry import context as otel_context
from opentelemetry.context import Context

from lumen_otel.core.faults import contained
from lumen_otel.core.model import attributes as names
from lumen_otel.integrations.langchain import snapshots
from lumen_otel.integrations.langchain.replay.rerouting import patch_store_access, was_read
from lumen_otel.integrations.langchain.replay.route import ROUTE_KEY, Route
from lumen_otel.integrations.langchain.runs import around, begin_run, config_in, keep_input, marker_in
from lumen_otel.integrations.patching import Patches
from lumen_otel.recording import current
from lumen_otel.recording.open_span import CONTROL_FLOW, OpenSpan, Outcome, Slot, span_in
from lumen_otel.recording.steps.wrapping import Activity
from lumen_otel.storage.graph_threads import ThreadMark

_UNNAMED = "LangGraph"


def patch_graphs(module: ModuleType, patches: Patches) -> None:
    errors = sys.modules["langgraph.errors"]
    CONTROL_FLOW.update({errors.ParentCommand: "ok", errors.GraphBubbleUp: "paused"})

    def start(graph: Any, args: Any, kwargs: Any) -> Activity | None:
        recorder, context = current.recorder, otel_context.get_current()
        with contained("starting a graph's run"):
            config = module.ensure_config(graph.config, config_in(args, kwargs))
            marker = marker_in(config.get("callbacks"))
            if recorder is not None and (marker is not None or recorder.records_in(context)):
                name = config.get("run_name") or _name_of(graph)
                is_agent = ((graph.config or {}).get("metadata") or {}).get(
                    "ls_integration"
                ) == "langchain_create_agent"
                operation = "invoke_agent" if is_agent else "invoke_workflow"
                span = begin_run(recorder, context, name, _UNNAMED, config, marker, operation)
                keep_input(span, args, kwargs)
                return GraphRun(span, context)
        return None

    for method in ("stream", "astream"):  # invoke, batch and the event streams all come through these
        patches.wrap(module, f"Pregel.{method}", around(method, start))
    patch_store_access(module, patches)
    patches.wrap(sys.modules["langgraph.pregel._loop"], "PregelLoop._first", _first_step)


def _name_of(graph: Any) -> str | None:
    if graph.name != _UNNAMED:
        return str(graph.name)
    is_entrypoint = type(graph).__name__ == "Pregel" and len(graph.nodes) == 1  # whose node is the function
    return next(iter(graph.nodes)) if is_entrypoint else None


class GraphRun(Activity):
    def __init__(self, span: OpenSpan, context: Context) -> None:
        super().__init__(span, context)
        _GRAPH.put(span, self)
        span.note({names.GRAPH: True})
        self.is_paused = False
        self._loop: Any = None
        self._mark: ThreadMark | None = None
        self._namespaces: set[str] = set()  # those that this graph and its subgraphs have loaded

    @property
    def has_checkpointer(self) -> bool:
        return self._loop is not None and bool(self._loop.checkpointer)

    def loaded(self, loop: Any) -> None:
        """The graph has read its checkpoint, and has not yet applied its input."""
        self._loop, span = loop, self.span
        if not loop.is_nested:
            span.note({names.GRAPH_IS_OUTERMOST: True})
        elif outer := graph_of(span.parent):
            self._namespaces = outer._namespaces
        if self.has_checkpointer:
            route = loop.config["configurable"].get(ROUTE_KEY) or Route()
            route.on_load(loop)
            if not span.recorder.is_silent:
                self._note_start(loop, route)
        span.write()

    def _note_start(self, loop: Any, route: Route) -> None:
        span, namespace = self.span, snapshots.namespace_of(loop)
        details: names.Attributes = {names.GRAPH_NAMESPACE: namespace}
        # What a subgraph finds when it is entered again, this run made itself.
        continues = snapshots.has_checkpoint(loop) and namespace not in self._namespaces
        self._namespaces.add(namespace)
        if continues:
            details[names.GRAPH_CHECKPOINT] = loop.checkpoint["id"]
        if not loop.is_nested:
            details.update(route.details)
            thread_id = loop.config["configurable"].get("thread_id")
            if was_read(str(thread_id)):
                details[names.GRAPH_WAS_READ] = True
            if thread_id is not None and names.GRAPH_ON_COPY not in details:
                self._mark = ThreadMark(span.destination.layout, str(thread_id))
                if (earlier := self._mark.take_over(span.trace_id)) and continues:
                    details[names.PARENT_RUN] = earlier
        span.note(details)
        if span.destination.keeps_content and (continues or not loop.is_nested):
            span.add(*snapshots.records(span, loop, loop.input if route.given is None else route.given))

    def finish(self, result: Any, error: BaseException | None) -> None:
        # The outermost graph swallows an interrupt, and a program may stop reading once it has seen one.
        stopped_early = error is None or isinstance(error, GeneratorExit)
        if stopped_early and (self.is_paused or getattr(self._loop, "status", "").startswith("interrupt")):
            self.span.recorder.end(self.span, Outcome("paused"))
            return
        self.span.end_with(error)
        if error is None and self._mark is not None:
            self._mark.clear()


_GRAPH: Slot[GraphRun] = Slot()


def graph_of(span: OpenSpan | None) -> GraphRun | None:
    return next(_GRAPH.outwards_from(span), None)


def _first_step(wrapped: Callable[..., Any], loop: Any, args: Any, kwargs: Any) -> Any:
    with contained("reading a graph's checkpoint"):
        if graph := graph_of(span_in(otel_context.get_current())):
            graph.loaded(loop)
    return wrapped(*args, **kwargs)
