"""Give each unit of work, a server's request or a worker's task, a run of its own once it makes a step."""

from __future__ import annotations

import os
from collections.abc import Callable
from contextvars import Token
from typing import TYPE_CHECKING, TypeVar, cast

from opentelemetry import context as otel_context
from opentelemetry.context import Context

from lumen_otel.core.faults import contained
from lumen_otel.core.model.attributes import FIRST_OF_UNIT, Attributes
from lumen_otel.core.model.run import Failure, SpanStatus
from lumen_otel.core.system.clock import now_ns
from lumen_otel.core.system.event_loops import place_here
from lumen_otel.recording.implicit_run import MAX_IDLE_SECONDS
from lumen_otel.recording.open_span import OpenSpan, Outcome, message_of, restore, status_after
from lumen_otel.recording.otel_compat import attach_context, get_context

if TYPE_CHECKING:
    from opentelemetry.trace import SpanContext

    from lumen_otel.recording.chance.lanes import Scope
    from lumen_otel.recording.io_log import IoLog, Place, Room
    from lumen_otel.recording.recorder import Recorder
    from lumen_otel.recording.run_labels import RunLabels

_Self = TypeVar("_Self", bound="Unit")

UNIT_KEY = otel_context.create_key("lumen-unit")
_MOST_RUNS = 100  # of one unit, which a `trace()` for each of its jobs can give many

on_begin: list[Callable[[Unit], None]] = []  # called for every request, so each must be very quick


class Unit:
    """One request or task. Until it makes a step it has no span, and nothing of it is written.

    Only its context holds it, so it is freed with the last task or thread that works on it. A subclass knows its name
    and its input.
    """

    kind = "http"  # or "websocket", or "task"
    ends_start_up = True
    room: Room | None = None  # for its I/O
    root: OpenSpan | None = None  # none if another library's span is around its steps
    servers_span: SpanContext | None = None  # another library's for it, once a step has begun beneath that
    is_written = False  # its root is in the journal
    has_agent = False
    chance: Scope | None = None  # what it has drawn
    ended_ns = 0
    status: SpanStatus = "ok"
    failure: Failure | None = None  # not masked yet
    runs: dict[str, RunLabels] | None = None  # those that hold its steps, by trace

    def __init__(self, log: IoLog) -> None:
        self.log = log  # a forked child has another
        self.started_ns = now_ns()
        self.opened_in = place_here()
        if not log.start_up.is_over and self.ends_start_up:
            log.end_start_up()
        for hook in on_begin:
            hook(self)

    def context(self) -> Context:
        """The current one, for work on this unit."""
        return Context({**get_context(), UNIT_KEY: self})

    def __enter__(self: _Self) -> _Self:
        """For a unit that is all in one block."""
        self._token: Token[Context] = attach_context(self.context())
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        restore(self._token)
        del self._token  # it would keep every earlier unit of a connection alive
        if error is not None:
            self.failed(error)
        self.end()

    def name(self) -> str:
        """Without content. It may get better with time, as when a route is found."""
        raise NotImplementedError

    def store_input(self, place: Place) -> None:
        """A run has begun at `place`, with a step or an agent that is about to be written."""

    def update_input(self) -> None:
        """Another step begins, and more of the input may have been read since the last."""

    def store_result(self) -> None:
        """The unit has a run, and has ended."""

    @property
    def has_lapsed(self) -> bool:
        """What it left running may finish its work. Long after, that is a worker which serves others."""
        return self.ended_ns != 0 and now_ns() - self.ended_ns > MAX_IDLE_SECONDS * 1e9

    def parent_for(self, recorder: Recorder, *, is_agent: bool, is_a_job: bool) -> OpenSpan | None:
        """Its root, on disk. None for an agent that is a run of its own, as each of a task's many jobs is."""
        with contained("starting a request's run"), self.log.lock:
            if is_agent and self.has_agent and (is_a_job or self.ended_ns):
                return None
            self.has_agent = self.has_agent or is_agent
            root = self.root_in(recorder)
            if not self.is_written:
                self.is_written = True
                root.write()
                if self.ended_ns:
                    self._end_run()
            return root
        return None

    def root_in(self, recorder: Recorder) -> OpenSpan:
        """Which is written only once a step is known to be beneath it."""
        with self.log.lock:
            self.root = self.root or recorder.begin_units_root(self)
            return self.root

    def link_from(self, place: Place) -> Attributes:
        """For its input's details, so that its runs are exported and replayed together."""
        first = next(iter(self.runs or ()), place.trace_id)
        return {} if first == place.trace_id else {FIRST_OF_UNIT: first}

    def labels_of(self, trace_id: str) -> RunLabels | None:
        return None if self.runs is None else self.runs.get(trace_id)

    def takes(self, trace_id: str) -> bool:
        """Whether this is a new run of the unit's. Once it has ended, only its first can be."""
        runs = self.runs or {}
        return trace_id not in runs and len(runs) < (1 if self.ended_ns else _MOST_RUNS) and not self.has_lapsed

    def failed(self, error: BaseException) -> None:
        """The first error stands. It is not kept, since it holds the program's frames."""
        if self.failure is None:
            self.status = status_after(error)
            if self.status in ("error", "cancelled"):
                self.failure = Failure(type(error).__qualname__, message_of(error))

    def end(self) -> None:
        if self.ended_ns:
            return
        self.ended_ns = now_ns()
        if self.root is not None or self.runs is not None:
            with contained("ending a request's run"), self.log.lock:
                self._end_run()

    def _end_run(self) -> None:
        root = self.root
        if root is not None and not self.is_written:  # it was begun for a child process
            if not os.path.exists(root.destination.layout.trace_file(root.trace_id)):
                root.recorder.open_spans.pop(root.span_id, None)
                self.root = None
                return
            self.is_written = True
            self.log.run_is_at(root, Context({UNIT_KEY: self}))
        if self.runs is not None:
            self.store_result()
        if root is not None and root.is_open:
            name = root.destination.masker.name(self.name())
            root.span.update_name(name)
            failure = self.failure and root.failure_from(self.failure.type, self.failure.message)
            root.recorder.end(root, Outcome(self.status, failure, name=name))


def unit_in(context: Context) -> Unit | None:
    return cast("Unit | None", context.get(UNIT_KEY))
