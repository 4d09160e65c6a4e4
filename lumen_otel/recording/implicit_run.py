"""The run that steps with no parent share, so that a plain script is one run."""

from __future__ import annotations

import threading
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple, Protocol

from lumen_otel.core.model import attributes as names
from lumen_otel.core.system import fork
from lumen_otel.core.system.clock import now_ns
from lumen_otel.recording.destination import Destination
from lumen_otel.recording.open_span import LimitScope, OpenSpan, Outcome
from lumen_otel.recording.program import command_id, program_name

if TYPE_CHECKING:
    from opentelemetry.trace import SpanContext

# A server never exits, so its implicit run must end some other way.
MAX_STEPS = 1000
MAX_EVENTS = 100_000
MAX_IO_CALLS = 5000
MAX_IDLE_SECONDS = 300


class EndedRun(NamedTuple):
    destination: Destination
    root: SpanContext


# The last run of its own that a thread or task ended, and how far which implicit run had got by then.
_ended_here: ContextVar[tuple[EndedRun, object] | None] = ContextVar("lumen-ended-run", default=None)


class _Recorder(Protocol):
    destination: Destination
    open_spans: dict[str, OpenSpan]
    last_activity_ns: int

    def begin_root(
        self, name: str, attributes: names.Attributes, trace_id: int | None, limits: LimitScope | None
    ) -> OpenSpan: ...


class ImplicitRun:
    def __init__(self, recorder: _Recorder) -> None:
        self._recorder = recorder
        self._lock = threading.RLock()
        self._root: OpenSpan | None = None
        self._paused: OpenSpan | None = None
        self.limits: LimitScope | None = None  # each of the process's implicit runs takes them over from the last
        self.events = self.io_calls = 0
        self._last_ended: tuple[EndedRun, int] | None = None  # with its steps
        self._has_others = False  # runs of their own have ended in this process
        command = command_id()
        self.spans_command = command is not None
        self._first_id = None if command is None else int(command, 16)

    @property
    def open_root(self) -> OpenSpan | None:
        return self._root

    @property
    def is_left_out(self) -> bool:
        """The process's work was all in runs of their own."""
        return self._has_others and self._progress() is None

    def note_end(self, root: OpenSpan) -> None:
        """Of any span without a parent in this process."""
        if root.kind != "process":
            self._has_others = True
            _ended_here.set((EndedRun(root.destination, root.ids), self._progress()))
        elif root.totals.steps:
            self._last_ended = (EndedRun(root.destination, root.ids), root.totals.steps)

    def last_at_work(self) -> EndedRun | None:
        """The run that has just ended in this thread or task, or the implicit one that ended. None for the open one."""
        if (here := _ended_here.get()) is not None:
            ended, progress = here
            if progress == self._progress() and ended.destination is self._recorder.destination:
                return ended
        is_busy = self._root is not None and self._root.totals.steps
        return None if is_busy or self._last_ended is None else self._last_ended[0]

    def _progress(self) -> tuple[int, int] | None:
        """The trace id of the latest implicit run with a step, and its number of steps."""
        if (root := self._root) is not None and root.totals.steps:
            return root.ids.trace_id, root.totals.steps
        return self._last_ended and (self._last_ended[0].root.trace_id, self._last_ended[1])

    def root(self) -> OpenSpan:
        fork.catch_up()
        with self._lock:
            self.end_if_idle()
            old = self._root
            has_room = self.events < MAX_EVENTS and self.io_calls < MAX_IO_CALLS
            if old is not None and old.totals.steps < MAX_STEPS and has_room:
                return old
            self.end()
            self.events = self.io_calls = 0
            name = self._recorder.destination.masker.text(program_name())
            attributes: names.Attributes = {names.OPERATION: "invoke_workflow", names.WORKFLOW_NAME: name}
            trace_id, self._first_id = self._first_id, None
            old, self._paused = old or self._paused, None
            root = self._root = self._recorder.begin_root(name, attributes, trace_id, self.limits)
            if old is not None:
                root.note({names.CONTINUES_RUN: old.trace_id})
            elif self.limits is not None:
                root.note({names.LIMITS_OF: self.limits.origin_id})
            self.limits = root.limits
            root.write()
            return root

    def adopt(self, root: OpenSpan) -> None:
        """Share the implicit run of the process that started this one."""
        with self._lock:
            self.end()
            self._root, self.limits, self._first_id = root, root.limits, None

    def end(self, error: BaseException | None = None) -> None:
        with self._lock:
            root, self._root = self._root, None
            if root is not None:
                root.end_with(error)

    def pause(self) -> None:
        """End the run. The next one continues it."""
        with self._lock:
            self._paused = self._root or self._paused
            self.end()

    def end_if_idle(self) -> None:
        last_ns = self._recorder.last_activity_ns
        if self._root is None or now_ns() - last_ns < MAX_IDLE_SECONDS * 1e9:
            return
        with self._lock:
            root = self._root
            if root is None or root.has_child_processes:
                return
            if not any(span is not root and root in span.lineage() for span in [*self._recorder.open_spans.values()]):
                self._root = None
                root.recorder.end(root, Outcome("ok", time_ns=last_ns))

    def after_fork(self) -> None:
        self._lock = threading.RLock()
        if not self.spans_command:
            self._root = self._paused = self.limits = None
