"""The spans of a framework's agents and teams, their handoffs, and the refusals that it must not swallow."""

from __future__ import annotations

import copy
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping
from contextlib import aclosing, contextmanager
from typing import Any

from opentelemetry import context as otel_context
from opentelemetry.context import Context

from lumen_otel.core.faults import contained
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.run import Labels, SpanKind
from lumen_otel.errors import StepRefusedError
from lumen_otel.integrations.inputs.arguments import keep_arguments
from lumen_otel.recording import current
from lumen_otel.recording.conversation import HOLDS_ITS_TOOLS
from lumen_otel.recording.open_span import OpenSpan, Slot, labels_in, span_in
from lumen_otel.recording.steps.wrapping import Activity, iterate_async

_LONGEST_CHAIN = 20  # of errors that wrap errors


class Actor(Activity):
    """An agent or a team at work."""

    def __init__(self, span: OpenSpan, context: Context, subject: object, *, is_team: bool) -> None:
        super().__init__(span, context)
        _ACTOR.put(span, self)
        self.subject = subject  # the framework's own object
        self.is_team = is_team
        self.shared: Mapping[str, object] = {}  # state that its tools can change
        self.member: Actor | None = None  # a team's agent, where that stays open from turn to turn
        self.is_resumed = False  # it is entered again and again, so to leave it is not to end it
        self.was_left = False  # its caller stopped reading its stream

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """The caller gets the refusal itself, whatever the framework made of it."""
        super().__exit__(kind, error, traceback)
        if (refusal := _refusal_behind(error)) is not None:
            hold(self.span, refusal)
        if refusal is error and error is not None:
            return
        if self.span.stopped_by and (isinstance(error, Exception) or (error is None and not self.is_resumed)):
            raise copy.copy(self.span.stopped_by) from None

    def finish(self, result: Any, error: BaseException | None) -> None:
        if self.member is not None:
            self.member.finish(None, error)
        # A caller that has its answer reads no further, and frameworks leave an agent so at a handoff.
        super().finish(result, None if self.was_left and not isinstance(error, Exception) else error)

    def give_turn_to(self, agent: Any) -> Actor | None:
        """A team's member stays open for as long as the turns are its own."""
        if self.member is None or self.member.subject is not agent:
            if self.member is not None:
                self.member.finish(None, None)
            self.member = begin_agent(agent.name, agent, is_resumed=True)
            if self.member is not None:
                self.member.admit()
        return self.member


def _refusal_behind(error: BaseException | None) -> StepRefusedError | None:
    for _ in range(_LONGEST_CHAIN):
        if error is None or isinstance(error, StepRefusedError):
            return error
        error = error.__cause__
    return None


_ACTOR: Slot[Actor] = Slot()


def begin_agent(
    name: object,
    subject: object = None,
    *,
    is_resumed: bool = False,
    session_id: object = None,
    starts_run: bool = True,
    holds_tools: bool = True,
) -> Actor | None:
    """The framework's session labels the agent's steps, unless the program has named one.

    Without `holds_tools`, the agent may run tools past the framework's seam, so they must be found.
    """
    kind: SpanKind = "agent" if starts_run else "span"  # only an agent stays out of the implicit run
    actor = _begin(kind, str(name).strip(), "invoke_agent", subject, is_resumed=is_resumed, session_id=session_id)
    if actor is not None:
        HOLDS_ITS_TOOLS.put(actor.span, holds_tools)
        if not starts_run:
            actor.span.note({}, kind="agent")
    return actor


def begin_team(
    name: object, *, label: str | None = None, is_resumed: bool = False, folds: bool = False
) -> Actor | None:
    """With `folds`, a team inside another span is not shown unless it has several members."""
    kind: SpanKind = "span" if folds and span_in(otel_context.get_current()) is not None else "agent"
    return _begin(kind, str(name), "invoke_workflow", None, is_resumed=is_resumed, label=label)


def _begin(
    kind: SpanKind,
    name: str,
    operation: str,
    subject: object,
    *,
    is_resumed: bool,
    label: str | None = None,
    session_id: object = None,
) -> Actor | None:
    recorder, context = current.recorder, otel_context.get_current()
    if recorder is None or not recorder.records_in(context):
        return None
    with contained("starting an agent's span"):
        is_team, parent = operation == "invoke_workflow", span_in(context)
        shown = (recorder.destination if parent is None else parent.destination).masker.name(name)
        attributes: names.Attributes = {names.OPERATION: operation}
        if is_team:
            attributes[names.WORKFLOW_NAME] = shown
        outer = recorder.inherited_labels.overlaid(labels_in(context))
        session = outer.session_id or (str(session_id) if session_id else None)
        labels = Labels((labels_in(context).agent or label or name) if is_team else name, session_id=session)
        span = recorder.begin(kind, shown, f"{operation} {shown}", attributes, context=context, labels=labels)
        if not is_team and (delegator := _delegator(span)):
            span.note({names.DELEGATED_BY: delegator})
        actor = Actor(span, context, subject, is_team=is_team)
        actor.is_resumed = is_resumed
        return actor
    return None


def called_with(actor: Actor | None, arguments: Mapping[str, Any], *kept: str) -> Actor | None:
    """Keeps a runner's arguments as its run's input: those named, or else all."""
    if actor is not None:
        chosen = [name for name in kept or arguments if arguments.get(name) is not None]
        keep_arguments(actor.span, lambda: {name: arguments[name] for name in chosen})
    return actor


def _delegator(span: OpenSpan) -> str | None:
    """The agent whose tool this one runs in."""
    tool = next((outer for outer in span.lineage() if outer.kind == "tool"), None)
    return tool.labels.agent if tool is not None and any(_ACTOR.outwards_from(tool)) else None


def current_actor() -> Actor | None:
    return next(_ACTOR.outwards_from(span_in(otel_context.get_current())), None)


def note_handoff(target: object) -> None:
    with contained("recording a handoff"):
        if target is not None and (actor := current_actor()) is not None:
            actor.span.hands_off_to(target)


def streamed(begin: Callable[[], Actor | None], events: AsyncGenerator[Any, Any]) -> AsyncGenerator[Any, Any]:
    """An agent or a team whose work is a stream of events."""
    actor = None

    def begin_stream() -> Actor | None:
        nonlocal actor
        if (actor := begin()) is not None:
            actor.is_resumed = True
        return actor

    async def watched() -> AsyncGenerator[Any, Any]:
        async with aclosing(events):
            async for event in events:
                try:
                    yield event
                except BaseException:  # it is closed, or cancelled as the event loop ends
                    if actor is not None:
                        actor.was_left = True
                    raise

    return iterate_async(begin_stream, watched())


def hold(span: OpenSpan, refusal: StepRefusedError) -> None:
    """Frameworks retry errors, or show them to the model. Either would spend more, so every later step is refused."""
    for actor in _ACTOR.outwards_from(span):
        actor.span.stop(refusal)


@contextmanager
def inside(actor: Actor | None) -> Iterator[None]:
    """`wrapping.run`, for a framework whose seam is a context manager."""
    if actor is None:
        yield
        return
    actor.admit()
    error = None
    try:
        with actor:
            yield
    except BaseException as raised:
        error = raised
        raise
    finally:
        with contained("ending an agent's span"):
            actor.finish(None, error)
        del error
