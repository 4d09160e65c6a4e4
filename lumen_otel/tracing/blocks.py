"""`trace`, `atrace` and `scope`: blocks that name the work done inside them."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Mapping
from contextlib import suppress
from contextvars import Token
from types import FrameType, TracebackType
from typing import NamedTuple, TypeVar, cast

from opentelemetry import context as otel_context
from opentelemetry.context import Context

from lumen_otel.core.config import checked_dollars
from lumen_otel.core.faults import contained, report
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.run import Labels, Span, total_cost
from lumen_otel.core.system.event_loops import current_task
from lumen_otel.core.system.greenlets import current_thread
from lumen_otel.distro.activation import recorder_on_demand
from lumen_otel.distro.limits import enforce_limits
from lumen_otel.errors import UncheckableLimitError
from lumen_otel.recording.open_span import LABELS_KEY, OpenSpan, in_force, labels_in, restore
from lumen_otel.recording.workers import SCOPE_KEY, OpenScope, without_ended_blocks

_Self = TypeVar("_Self", bound="_Block")
_GENERATOR_FLAGS = inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR


def labels_from(
    agent: object = None,
    user_id: object = None,
    session_id: object = None,
    conversation_id: object = None,
    tags: Mapping[str, object] | None = None,
) -> Labels:
    def text(value: object) -> str | None:
        return None if value is None else str(value) or None

    named = {str(key): str(value) for key, value in (tags or {}).items()}
    return Labels(text(agent), text(user_id), text(session_id), text(conversation_id), named)


def begin_agent(labels: Labels, max_cost_usd: float | None = None) -> OpenSpan | None:
    if recorder := recorder_on_demand():
        with contained("starting a trace"):
            name = recorder.destination.masker.name(labels.agent or "agent")
            span = recorder.begin(
                "agent",
                name,
                f"invoke_agent {name}",
                {names.OPERATION: "invoke_agent"},
                labels=labels,
                max_cost_usd=max_cost_usd,
                is_a_job=True,
            )
            if max_cost_usd is not None:
                enforce_limits(recorder, span.limits.caps)
            span.write()
            return span
        if max_cost_usd is not None:
            raise UncheckableLimitError("Lumen failed to start this trace, so max_cost_usd cannot be checked.")
    elif max_cost_usd is not None:
        report("limits off", "max_cost_usd is set, but Lumen is switched off and does not enforce it.")
    return None


class _Entry(NamedTuple):
    owner: object  # the task or thread
    token: Token[Context]
    outer: Context
    inner: Context
    span: OpenSpan | None


class _Block:
    """Works with `with` and with `async with`, and in several tasks or threads at once."""

    def __init__(self, labels: Labels) -> None:
        self._labels = labels
        self._entries: list[_Entry] = []

    def __enter__(self: _Self) -> _Self:
        outer = without_ended_blocks(otel_context.get_current(), self._labels.user_id)
        inner, span = self._open(outer)
        self._entries.append(_Entry(_current_owner(), otel_context.attach(inner), outer, inner, span))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._leave(error, sys._getframe(1))

    async def __aenter__(self: _Self) -> _Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._leave(error, sys._getframe(1))

    def _open(self, outer: Context) -> tuple[Context, OpenSpan | None]:
        raise NotImplementedError

    def _close(self, inner: Context) -> None:
        """With the context that `_open` gave."""

    def _leave(self, error: BaseException | None, caller: FrameType) -> None:
        owner = _current_owner()
        entry = next((entry for entry in self._entries[::-1] if entry.owner == owner), self._entries[-1])
        self._entries.remove(entry)
        self._close(entry.inner)
        # A generator can leave its block at any time, even while its consumer is inside another one.
        if otel_context.get_current() is entry.inner or not caller.f_code.co_flags & _GENERATOR_FLAGS:
            restore(entry.token)
            if (uncovered := in_force(left := otel_context.get_current())) is not left:
                otel_context.attach(uncovered)  # or the ended block would parent the program's own spans
        elif entry.span is not None:
            entry.span.give_way_to(entry.outer)
        if entry.span is not None:
            with contained("ending a trace"):
                entry.span.end_with(error)


def _current_owner() -> object:
    return current_task() or current_thread()


class Trace(_Block):
    """A run, or an agent inside one. Its totals cover the steps that have finished inside it so far."""

    def __init__(self, labels: Labels, max_cost_usd: float | None = None) -> None:
        super().__init__(labels)
        self._max_cost_usd = max_cost_usd
        self._span: OpenSpan | None = None

    @property
    def trace_id(self) -> str:
        """Empty while Lumen is switched off."""
        return self._span.trace_id if self._span else ""

    @property
    def total_cost_usd(self) -> float:
        """Leaves out `unpriced_calls` and `gaps`."""
        return total_cost(self._elsewhere()) + self._span.totals.cost_usd if self._span else 0.0

    @property
    def unpriced_calls(self) -> int:
        others = sum(span.cost_usd is None for span in self._elsewhere() if span.call)
        return others + self._span.totals.unpriced_calls if self._span else 0

    @property
    def gaps(self) -> int:
        """One for each library and model host between which Lumen could not record the calls."""
        others = {(span.name, span.details.get(names.GAP_HOST)) for span in self._elsewhere() if span.is_gap}
        return len(others | self._span.totals.gaps) if self._span else 0

    @property
    def total_prompt_tokens(self) -> int:
        others = sum(span.call.input_tokens or 0 for span in self._elsewhere() if span.call)
        return others + self._span.totals.input_tokens if self._span else 0

    @property
    def total_completion_tokens(self) -> int:
        others = sum(span.call.output_tokens or 0 for span in self._elsewhere() if span.call)
        return others + self._span.totals.output_tokens if self._span else 0

    def hands_off_to(self, agent: str) -> None:
        """Record, inside the block, that this agent passes the conversation to another."""
        if span := self._span:
            with contained("recording a handoff"):
                span.hands_off_to(agent)

    def _elsewhere(self) -> list[Span]:
        """What child processes recorded inside this block."""
        span = self._span
        if span is None:
            return []
        span.recorder.run_finalisers()
        if span.has_child_processes:
            from lumen_otel.sources.directory.source import TraceDirectory

            with contained("reading child processes' steps"), suppress(OSError):  # the writer has reported that
                for run in TraceDirectory(span.destination.layout.root).runs(span.trace_id):
                    return [
                        step for step in run.descendants(span.span_id) if step.writer != span.destination.journal.writer
                    ]
        return []

    def _open(self, outer: Context) -> tuple[Context, OpenSpan | None]:
        span = self._span = begin_agent(self._labels, self._max_cost_usd)
        return (outer if span is None else span.context(outer)), span


class Scope(_Block):
    def _open(self, outer: Context) -> tuple[Context, OpenSpan | None]:
        outer = in_force(outer)
        labels = labels_in(outer).overlaid(self._labels)
        return Context({**outer, LABELS_KEY: labels, SCOPE_KEY: OpenScope(labels, outer)}), None

    def _close(self, inner: Context) -> None:
        cast(OpenScope, inner[SCOPE_KEY]).is_open = False


def trace(
    name: str = "agent",
    *,
    user_id: object = None,
    session_id: object = None,
    tags: Mapping[str, object] | None = None,
    max_cost_usd: float | None = None,
) -> Trace:
    """Make the block one run, or an agent within the current run. Starts recording if nothing has yet.

    A model call that could take the block past `max_cost_usd` raises BudgetExceededError and is not made.
    """
    return Trace(labels_from(name, user_id, session_id, tags=tags), checked_dollars(max_cost_usd, "max_cost_usd"))


atrace = trace


def scope(
    *,
    agent: str | None = None,
    user_id: object = None,
    session_id: object = None,
    conversation_id: object = None,
    tags: Mapping[str, object] | None = None,
) -> Scope:
    """Label every run and step that starts in the block, without adding a span."""
    return Scope(labels_from(agent, user_id, session_id, conversation_id, tags))
