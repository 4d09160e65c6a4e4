"""The tool calls that models have asked for, and whose results no request has carried yet."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from opentelemetry import trace as otel_trace
from opentelemetry.context import Context

from lumen_otel.core.system.event_loops import place_here
from lumen_otel.core.system.lru import LRU
from lumen_otel.errors import StepRefusedError
from lumen_otel.integrations.tools.agreement import agree, resemble
from lumen_otel.integrations.tools.messages import AskedCall
from lumen_otel.recording.open_span import OpenSpan, span_in
from lumen_otel.recording.recorder import Recorder

# Many calls are never answered, such as those that only carry structured output.
_MOST_RUNS = 10_000
_MOST_CALLS = 2000  # in a run
_MOST_LEFT_OVER = 64  # of one tool, from all runs


class DueCall:
    """One call that a model asked for."""

    def __init__(self, asked: AskedCall, asker: OpenSpan, context: Context, time_ns: int) -> None:
        self.asked = asked
        self.run = asker.limits.origin_id
        self.asker = asker
        self.context = context  # in which the model was called
        self.time_ns = time_ns
        self.place = place_here()
        self.step: OpenSpan | None = None  # the latest that a function or a framework began for it
        self.is_denied = False
        self.refusal: StepRefusedError | None = None  # the very one that its step raised
        self.passed_on_at: int | None = None  # the length of the history in which a framework showed that to the model
        self._claimed = threading.Lock()  # from a function's call until its step has begun

    @property
    def is_waiting(self) -> bool:
        return self.step is None and not self._claimed.locked()

    @property
    def is_running(self) -> bool:
        return self._claimed.locked() or (self.step is not None and self.step.is_open)

    def claim(self, *, again: bool = False) -> bool:
        """Of two threads that make the same call at once, only one gets it."""
        if not self._claimed.acquire(blocking=False):
            return False
        if is_taken := self.step is not None and (self.step.is_open or not again):
            self._claimed.release()
        return not is_taken

    def begin(self, step: OpenSpan) -> None:
        """After a claim."""
        self.step = step
        self._claimed.release()

    def may_run_in(self, context: Context) -> bool:
        """What another tool does inside itself is not this call."""
        tool = next((span for span in _lineage(context) if span.kind == "tool" and span.is_open), None)
        return tool is None or tool in self.asker.lineage()


class DueCalls:
    """Threads share it with no lock: each change is one operation on a container."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._by_run: LRU[str, deque[DueCall]] = LRU(_MOST_RUNS)
        self._by_tool: LRU[str, deque[DueCall]] = LRU(_MOST_CALLS)
        self._removed_ids: LRU[str, None] = LRU(_MOST_CALLS)
        self.implicit_run: str | None = None  # the latest in which a model asked for a tool

    def add(self, due: DueCall) -> None:
        for table, key, most in (
            (self._by_run, due.run, _MOST_CALLS),
            (self._by_tool, due.asked.name, _MOST_LEFT_OVER),
        ):
            calls = table.setdefault(key, deque(maxlen=most))
            calls.append(due)
            table.put(key, calls)

    def next_to_drop(self, run: str) -> DueCall | None:
        """The oldest, if the run has no room for another."""
        calls = self._by_run.get(run) or deque()
        with suppress(IndexError):  # another thread has emptied it
            return calls[0] if len(calls) >= _MOST_CALLS else None
        return None

    def remove(self, due: DueCall) -> None:
        if due.asked.id is not None:
            self._removed_ids.put(due.asked.id, None)
        for calls in (self._by_run.get(due.run), self._by_tool.get(due.asked.name)):
            with suppress(ValueError, RuntimeError, IndexError):  # it has dropped out, or another thread is at work
                if calls is not None:
                    calls.remove(due)

    def was_removed(self, call_id: str | None) -> bool:
        return call_id in self._removed_ids

    def of_run(self, run: str | None) -> list[DueCall]:
        return [*self._by_run.get(run or "", ())]

    def end_run(self, run: str) -> None:
        """A call that has not begun stays due, since a person may approve it in a later request."""
        for due in [*self._by_run.pop(run, ())]:
            if due.step is not None:
                self.remove(due)

    def run_of(self, context: Context) -> str | None:
        """The run in which a step would begin here, if that has begun."""
        if (span := span_in(context)) is not None and span.recorder is self._recorder:
            return span.limits.origin_id
        ids = otel_trace.get_current_span(context).get_span_context()
        if ids.is_valid:
            return f"{ids.trace_id:032x}"
        if (unit := self._recorder.unit_in(context)) is not None:
            return None if unit.root is None else unit.root.trace_id
        return self.implicit_run

    def claim(self, tools: Collection[str], arguments: Mapping[str, Any], context: Context) -> DueCall | None:
        """The call that a function of these tools is making. One that has been made already may be tried again."""
        run = self.run_of(context)
        here = [due for due in self.of_run(run) if due.asked.name in tools]
        elsewhere = [due for tool in tools for due in [*self._by_tool.get(tool, ())] if due.is_waiting]
        waiting = nearest_first(due for due in here if due.is_waiting)
        candidates = [(due, False) for due in waiting] + [(due, True) for due in reversed(here) if not due.is_waiting]
        candidates += ((due, False) for due in elsewhere if due.run != run)
        newest = set(here[-_MOST_LEFT_OVER:] + elsewhere)  # a looser comparison costs more
        for fits, tried in ((agree, candidates), (resemble, (one for one in candidates if one[0] in newest))):
            for due, again in tried:
                if due.may_run_in(context) and fits(due.asked.arguments, arguments) and due.claim(again=again):
                    return due
        return next((due for due in waiting if due.is_denied and due.may_run_in(context) and due.claim()), None)


def nearest_first(calls: Iterable[DueCall]) -> list[DueCall]:
    """Concurrent conversations may ask alike, and each usually runs its tools where it asked."""
    place = place_here()
    return sorted(calls, key=lambda due: due.place != place)


def _lineage(context: Context) -> Iterable[OpenSpan]:
    return () if (span := span_in(context)) is None else span.lineage()
