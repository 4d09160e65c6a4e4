"""Find the run that a piece of I/O belongs to, and hold the I/O that comes before there is one."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, NamedTuple, Protocol

from opentelemetry import context as otel_context
from opentelemetry import trace as otel_trace
from opentelemetry.context import Context

from lumen_otel.core.faults import contained
from lumen_otel.core.model.run import NO_LABELS, STEP_KINDS, Labels
from lumen_otel.core.system.clock import now_ns
from lumen_otel.core.system.lru import LRU
from lumen_otel.recording.foreign.tracker import SERVING_KINDS, ForeignSpans
from lumen_otel.recording.implicit_run import MAX_IDLE_SECONDS, MAX_IO_CALLS, ImplicitRun
from lumen_otel.recording.open_span import CURRENT_KEY, OpenSpan
from lumen_otel.recording.run_labels import RunLabels
from lumen_otel.recording.units import UNIT_KEY, Unit, unit_in

if TYPE_CHECKING:
    from lumen_otel.recording.destination import Destination

MAX_WAITING_CALLS = 1000
MAX_WAITING_BYTES = 16 * 1024 * 1024
MAX_BYTES_BETWEEN_STEPS = 256 * 1024 * 1024
MAX_START_UP_CALLS = 100
MAX_START_UP_BYTES = 512 * 1024
_MOST_TARGETS_LEFT_OUT = 100
_MOST_RUNS_COUNTED = 4096


class Place(NamedTuple):
    """Where in a run an `io` span goes."""

    destination: Destination
    trace_id: str
    parent_id: str
    labels: Labels

    @classmethod
    def under(cls, span: OpenSpan) -> Place:
        return cls(span.destination, span.trace_id, span.span_id, span.labels)


# Each is called once for each run in which this process takes part.
at_each_run: list[Callable[[Place], None]] = []


class Call(Protocol):
    def store_in(self, place: Place) -> None: ...

    def abandon(self) -> None: ...

    def copy_for_requests(self) -> tuple[Call, int] | None:
        """If it has ended: a copy with an id of its own, marked as part of the start-up, and its size."""


class _Recorder(Protocol):
    foreign: ForeignSpans
    implicit_run: ImplicitRun
    inherited: OpenSpan | None
    io_awaits_a_step: bool
    open_spans: dict[str, OpenSpan]


class Allowance:
    """How much more may be kept: of what waits for a run, or in a run until its next step."""

    __slots__ = ("bytes_left", "calls_left", "left_out")

    def __init__(self, calls: int, size: int) -> None:
        self.calls_left = calls
        self.bytes_left = size
        self.left_out: set[str] = set()

    def takes(self, size: int) -> bool:
        self.calls_left -= 1
        return self.calls_left >= 0 and self.takes_bytes(size)

    def takes_bytes(self, size: int) -> bool:
        if size > self.bytes_left:
            return False
        self.bytes_left -= size
        return True

    def leaves_out(self, target: str) -> bool:
        """True the first time: one call without content stands for all to its target, so that a resume asks."""
        if target in self.left_out or len(self.left_out) >= _MOST_TARGETS_LEFT_OUT:
            return False
        self.left_out.add(target)
        return True


class Room:
    """Where calls go: into a run at `place`, or else they wait here for one."""

    __slots__ = ("allowance", "is_implicit", "place", "waiting")

    def __init__(self, place: Place | None = None, allowance: Allowance | None = None) -> None:
        self.place = place
        self.allowance = allowance or Allowance(MAX_WAITING_CALLS, MAX_WAITING_BYTES)
        self.waiting: list[Call] = []
        self.is_implicit = False  # in the implicit run, which is where a server may start up

    def move_to(self, place: Place) -> None:
        self.place = place
        for call in self.waiting:
            call.store_in(place)
        self.waiting.clear()


class _Cached(NamedTuple):
    original: Call
    spare: Call
    size: int


class StartUp:
    """What the process did before its first request, or has cached for all of them since.

    Each request's run gets a copy, so that it replays alone.
    """

    def __init__(self) -> None:
        self.is_over = False
        self._allowance = Allowance(MAX_START_UP_CALLS, MAX_START_UP_BYTES)
        self._spares: dict[Call, Call] = {}  # by the original. These are never stored, only copied again.
        self._cached: dict[object, _Cached] = {}  # by what was asked, since a cache may expire

    def __contains__(self, call: Call) -> bool:
        return call in self._spares

    def add(self, call: Call) -> None:
        if self.is_over or self._allowance.calls_left <= 0 or call in self:
            return
        if (copied := call.copy_for_requests()) is not None and self._allowance.takes(copied[1]):
            self._spares[call] = copied[0]

    def add_cached(self, call: Call, asked: object) -> None:
        self._cached.pop(asked, None)
        if len(self._cached) < MAX_START_UP_CALLS and (copied := call.copy_for_requests()) is not None:
            spare, size = copied
            if size + sum(one.size for one in self._cached.values()) <= MAX_START_UP_BYTES:
                self._cached[asked] = _Cached(call, spare, size)

    def store_in(self, place: Place, made_itself: Collection[Call]) -> None:
        cached = (one.spare for one in self._cached.values() if one.original not in made_itself)
        for spare in (*self._spares.values(), *cached):
            if (copied := spare.copy_for_requests()) is not None:
                copied[0].store_in(place)


class IoLog:
    """I/O never begins a run, and never keeps one going.

    Outside any run it waits, unmasked and in memory, and joins the next run that its process or request begins.
    """

    def __init__(self, recorder: _Recorder, start_up: StartUp | None = None) -> None:
        self._recorder = recorder
        self.lock = threading.RLock()
        self.unfinished: set[Call] = set()  # those whose start is on disk
        self.waiting: dict[int | None, Room] = {}  # by the trace of a server's request; None for the process's own
        self._latest_run: Place | None = None
        self._latest_is_a_requests = False
        self.start_up = start_up or StartUp()
        self._runs_seen: LRU[str, None] = LRU(_MOST_RUNS_COUNTED)
        self._allowances: dict[str, Allowance] = {}  # by trace

    def end_start_up(self) -> None:
        if not self.start_up.is_over:
            with contained("keeping the I/O of a server's start"), self.lock:
                self._add_waiting_to_start_up()
                self.start_up.is_over = True

    def start_up_for_a_child(self) -> StartUp:
        """After a fork, as of a server that loads its app first."""
        with contained("keeping the I/O of a server's start"):
            self._add_waiting_to_start_up()
        self.start_up.is_over = False
        return self.start_up

    def _add_waiting_to_start_up(self) -> None:
        if not self.start_up.is_over and (room := self.waiting.get(None)) is not None:
            for call in room.waiting:
                self.start_up.add(call)

    def unit_in(self, context: Context) -> Unit | None:
        unit = unit_in(context)
        return unit if unit is not None and unit.log is self else None

    @property
    def has_no_run(self) -> bool:
        """Whether I/O is waiting that would be dropped if the process ended now."""
        return None in self.waiting and self._latest_run is None

    def turns_away(self, context: Context, target: str, *, is_safe: bool) -> bool:
        """A short cut for a process that makes no steps: true only if `room_for` would find no room."""
        room = self.waiting.get(None)
        if room is None or room.allowance.calls_left > 0 or CURRENT_KEY in context or UNIT_KEY in context:
            return False
        return is_safe or (target in room.allowance.left_out and not self._recorder.open_spans)

    def room_for(self, parent: OpenSpan | None, context: Context, *, is_safe: bool, is_command: bool) -> Room:
        """`parent` is the nearest of Lumen's spans. Call it with the lock."""
        recorder = self._recorder
        request = self.unit_in(context)
        if recorder.io_awaits_a_step and self._latest_run is None and (request is None or recorder.inherited):
            if not is_command:
                return self._waiting_room(None)
            if (outer := recorder.inherited or recorder.implicit_run.open_root) is not None:
                self.run_is_at(outer)
        if parent is not None and _is_going_on(parent):
            return self._room_at(Place.under(parent))
        if recorder.foreign.open and (room := self._room_in_a_foreign_trace(context, request)) is not None:
            return room
        if recorder.inherited is not None:
            return self._room_at(Place.under(recorder.inherited))
        if request is not None:
            room = request.room = request.room or Room()
            if request.ended_ns and room.place is not None and room.place.parent_id not in recorder.open_spans:
                room = request.room = Room()  # a worker that it started goes on to serve others
            return room if room.place is None else self._room_at(room.place)
        root = recorder.implicit_run.open_root
        if root is not None and not is_safe and _is_shared(root):  # another process may have made steps in it
            self.run_is_at(root)
        latest = self._latest_run
        if root is not None and (root.totals.steps or (latest is not None and latest.parent_id == root.span_id)):
            recorder.implicit_run.io_calls += 1
            room = self._room_at(Place.under(root))
            room.is_implicit = True
            return room
        if not (is_safe or latest is None or self._latest_is_a_requests) and latest.parent_id in recorder.open_spans:
            return self._room_at(latest)  # a resume of that run would come here again
        return self._waiting_room(None)

    def _room_at(self, place: Place) -> Room:
        if (allowance := self._allowances.get(place.trace_id)) is None:
            if len(self._allowances) >= _MOST_RUNS_COUNTED:  # nearly all have ended
                self._allowances.clear()
            allowance = self._allowances[place.trace_id] = Allowance(MAX_IO_CALLS, MAX_BYTES_BETWEEN_STEPS)
        return Room(place, allowance)

    def _room_in_a_foreign_trace(self, context: Context, unit: Unit | None) -> Room | None:
        spans, ids = self._recorder.foreign.open, otel_trace.get_current_span(context).get_span_context()
        foreign, is_a_request = spans.get(ids.span_id), False
        for _ in range(len(spans)):  # bounded, in case a generator of ids repeats itself
            if foreign is None:
                break
            span = foreign.span
            if foreign.destination is not None:
                parent_id = f"{span.context.span_id:016x}"
                return self._room_at(Place(foreign.destination, f"{ids.trace_id:032x}", parent_id, NO_LABELS))
            is_a_request = is_a_request or (unit is None and span.kind in SERVING_KINDS)  # a unit has a room
            foreign = None if span.parent is None else spans.get(span.parent.span_id)
        if is_a_request and ids.trace_id not in self.waiting and len(self.waiting) > 2 * len(spans):
            self._forget_ended_requests()
        return self._waiting_room(ids.trace_id) if is_a_request else None

    def _forget_ended_requests(self) -> None:
        going_on = {foreign.span.context.trace_id for foreign in [*self._recorder.foreign.open.values()]}
        self.waiting = {key: room for key, room in self.waiting.items() if key is None or key in going_on}

    def _waiting_room(self, key: int | None) -> Room:
        if (room := self.waiting.get(key)) is None:
            room = self.waiting[key] = Room()
        return room

    def run_is_at(self, span: OpenSpan, context: Context | None = None) -> None:
        """A step or an outermost agent begins, so there is a run. `span` is the outermost of Lumen's spans there."""
        place = earlier = self._latest_run
        if place is None or place.parent_id != span.span_id:
            place = Place.under(span)
            if span.kind in STEP_KINDS and span.start.parent_id is not None:
                place = place._replace(parent_id=span.start.parent_id)  # another library's span is above it
            self._latest_run = place
            if place.trace_id not in self._runs_seen:
                self._runs_seen.put(place.trace_id, None)
                with contained("recording a run's input"):
                    for store in at_each_run:
                        store(place)
        if self._allowances:
            self._allowances.pop(place.trace_id, None)
        request = self.unit_in(context or otel_context.get_current())
        self._latest_is_a_requests = request is not None
        if self.waiting or request is not None:
            with contained("storing the I/O that came before a run"), self.lock:
                if request is not None and request.takes(place.trace_id):
                    self._begin_units_run(request, place, is_the_first=earlier is None)
                elif request is not None:
                    request.update_input()
                if request is None or earlier is None:  # a server's first run has all that it did before
                    self._add_waiting_to_start_up()
                    self._store(None, place)
                self._store(span.ids.trace_id, place)
                if request is not None:
                    request.room = request.room or Room()
                    request.room.move_to(place)

    def _begin_units_run(self, unit: Unit, place: Place, *, is_the_first: bool) -> None:
        unit.runs = {**(unit.runs or {}), place.trace_id: RunLabels(place.trace_id)}
        with contained("recording a run's input"):
            unit.store_input(place)
        self.end_start_up()
        if is_the_first and (room := self.waiting.get(None)) is not None:
            room.waiting = [call for call in room.waiting if call not in self.start_up]
        self.start_up.store_in(place, made_itself=unit.room.waiting if unit.room else ())

    def _store(self, key: int | None, place: Place) -> None:
        if (room := self.waiting.pop(key, None)) is not None:
            room.move_to(place)

    def close(self, last_activity_ns: int) -> None:
        """What a script did after its last run belongs to that run, unless the run was long ago."""
        with self.lock:
            latest, self._latest_run = self._latest_run, None
            root = self._recorder.implicit_run.open_root
            if latest is None and root is not None and root.has_child_processes:
                has_steps = os.path.exists(root.destination.layout.trace_file(root.trace_id))
                latest = Place.under(root) if has_steps else None
            is_recent = now_ns() - last_activity_ns < MAX_IDLE_SECONDS * 1e9
            if latest is not None and is_recent and not self._latest_is_a_requests:
                self._store(None, latest)
            self.waiting.clear()
            for call in [*self.unfinished]:
                call.abandon()


def _is_shared(root: OpenSpan) -> bool:
    return root.has_child_processes or root.kind != "process"


def _is_going_on(span: OpenSpan) -> bool:
    """A task may outlive the run that it was started in. A span that stands for another process's has no start."""
    return any(outer.is_open or not hasattr(outer, "start") for outer in span.lineage())
