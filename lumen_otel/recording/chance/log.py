"""Hold a process's draws until a step follows them, and write them to that step's run just before it."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby, islice
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from opentelemetry import context as otel_context
from opentelemetry.context import Context

from lumen_otel.core.faults import contained
from lumen_otel.core.formatting import counted
from lumen_otel.recording.chance import generators, shown
from lumen_otel.recording.chance.lanes import MAIN_LANE, MOST_IN_A_SCOPE, Draw, Lane, Scope, current_lane
from lumen_otel.recording.gates import Gate
from lumen_otel.recording.inputs import Input, keeps_inputs
from lumen_otel.recording.io_log import Place
from lumen_otel.recording.open_span import OpenSpan, Slot
from lumen_otel.recording.program import program_digest
from lumen_otel.recording.steps.io_call import parent_of_io, records_io_under
from lumen_otel.recording.units import Unit
from lumen_otel.storage.journal.records import End, Note, Received, Record, Start
from lumen_otel.storage.journal.writer import SentWithContent
from lumen_otel.storage.requests.chance import CHANCE_API, Drawn, StoredDraw, Stream

if TYPE_CHECKING:
    from lumen_otel.recording.recorder import Recorder

_MOST_FROM_START_UP = 64
_MOST_SEARCHED = 10_000
_RECORDING = "recording chance"
_SCOPE: Slot[Scope] = Slot()

Owner = Unit | OpenSpan | None  # of a scope; None for the process


class ChanceSource(Gate):
    """The gate that has the recorded values, under a replay."""

    def recorded_for(self, scope: Scope, owner: Owner) -> Mapping[Stream, Mapping[int, str]]:
        """Asked once, at the scope's first draw."""
        raise NotImplementedError

    def value_of(self, scope: Scope, draw: Draw) -> str | None:
        raise NotImplementedError

    def made_uuid(self, digits: str) -> None:
        raise NotImplementedError

    def stands_for(self, path: str, recorded: str) -> None:
        """The recorded temporary path could not be had."""
        raise NotImplementedError


class ChanceLog:
    """One for each process that draws, or starts a task or thread."""

    def __init__(self, recorder: Recorder, parents: ChanceLog | None = None) -> None:
        self._recorder = recorder
        self._lock = threading.RLock()  # for what is made at a first draw, which threads may come to together
        self._process: Scope | None = None
        self._by_run: WeakValueDictionary[str, Scope] = WeakValueDictionary()
        self._run_of_process = ""
        # What was drawn before the first run goes with every run, since any may be replayed alone.
        self._start_up: list[Draw] = [] if parents is None else parents._start_up_so_far()
        self._has_start_up: set[str] = set()  # the latest runs
        self.has_counted = self._is_named = False
        self.is_for_a_test = False  # so the process has no other runs whose values are to be kept from a reader

    @property
    def has_draws(self) -> bool:
        return self.has_counted or bool(self._start_up)

    @property
    def source(self) -> ChanceSource | None:
        for gate in self._recorder.gates:
            if isinstance(gate, ChanceSource):
                return gate
        return None

    def after_fork(self) -> ChanceLog:
        MAIN_LANE.unmute()
        if self._process is not None:
            self._process.lock = threading.RLock()  # another thread may have held it
        return ChanceLog(self._recorder, self)

    @property
    def process(self) -> Scope:
        if self._process is None:
            with self._lock:
                self._process = self._process or Scope(None)
        if not self._is_named:
            self._process.root.path, self._is_named = self._process_name(), self.has_counted
        return self._process

    def _process_name(self) -> str:
        """Asked until the first draw, since a child of `multiprocessing` gets its name after Lumen has started."""
        this_process = getattr(sys.modules.get("multiprocessing"), "current_process", None)
        if this_process is not None and (name := str(this_process().name)) != "MainProcess":
            return name
        return "" if self._recorder.inherited is None else program_digest()

    def owner_in(self, context: Context) -> Owner:
        if (unit := self._recorder.unit_in(context)) is not None:
            return unit
        span = parent_of_io(self._recorder, context)
        while span is not None and span.parent is not None:
            span = span.parent
        return span if span is not None and span.kind == "agent" and span.is_open else None

    def lane_of(self, owner: Owner) -> tuple[Scope, Lane]:
        """The caller's."""
        lane = current_lane.get()
        if (scope := self._scope_of(owner)) is None:
            with self._lock:
                scope = self._scope_of(owner) or self._new_scope(owner, lane)
        return scope, lane if lane.scope is scope else scope.root

    def _scope_of(self, owner: Owner) -> Scope | None:
        if owner is None:
            return self.process
        return _SCOPE.get(owner) if isinstance(owner, OpenSpan) else owner.chance

    def _new_scope(self, owner: Owner, opener: Lane) -> Scope:
        scope = Scope(opener.path if isinstance(owner, OpenSpan) and opener.scope is self._process else "")
        if isinstance(owner, OpenSpan):
            _SCOPE.put(owner, scope)
            scope.place = Place.under(owner)
        elif owner is not None:
            owner.chance = scope
            scope.place = None if owner.room is None else owner.room.place
        if scope.place is not None:
            self._by_run[scope.place.trace_id] = scope
        return scope

    def find_recorded(self, scope: Scope, owner: Owner) -> None:
        with self._lock:
            if scope.recorded is None:
                scope.recorded = {} if (source := self.source) is None else source.recorded_for(scope, owner)

    def recorded_value(self, scope: Scope, draw: Draw) -> str | None:
        return source.value_of(scope, draw) if scope.recorded and (source := self.source) else None

    def keep(self, scope: Scope, draw: Draw) -> None:
        if not self._recorder.is_silent:
            (scope.waiting if draw.identifier is None else scope.ids).append(draw)

    def step_begins(self, parent: OpenSpan | None, context: Context) -> None:
        scope = self._scope_of(self.owner_in(context)) if self.has_counted else None
        if scope is not None and records_io_under(parent):
            scope.left = MOST_IN_A_SCOPE
            lane = current_lane.get()
            lane.unmute()
            (lane if lane.scope is scope else scope.root).renew()

    def run_ends(self, root: OpenSpan) -> None:
        """What was drawn after its last step may have shaped its output."""
        with contained(_RECORDING):
            scope = self._process if root.kind == "process" else self._by_run.get(root.trace_id)
            if self.has_draws and scope is not None and (root.totals.steps or root.has_child_processes):
                self._store(scope, Place.under(root), shown.Content(()), takes_waiting=True)

    def before_write(self, entries: Sequence[Record | SentWithContent]) -> None:
        parts: list[bytes] = []
        start, answer, span_id, trace_id = None, None, "", ""
        for entry in entries:
            if type(entry) is SentWithContent:
                if entry.record.api == CHANCE_API:
                    return
                parts += [*entry.fields.values(), *entry.history] or [b""]
                span_id = entry.record.span_id
            elif type(entry) is Start:
                start = entry
            elif type(entry) is Received:
                answer = entry
            elif type(entry) is Note or type(entry) is End:
                trace_id = entry.trace_id
        if span_id:
            self._before_request(span_id, start, parts)
        elif answer is not None and (answer is entries[-1] or answer.status is None):  # the program's own, or a tool's
            scope = self._by_run.get(trace_id) or self.process
            if scope.place is not None and scope.place.trace_id == trace_id:
                parts = [answer.body or b"", *map(str.encode, answer.headers.values())]
                self._before_content(scope, scope.place, parts, is_a_unit=scope is not self.process)

    def _before_request(self, span_id: str, start: Start | None, parts: list[bytes]) -> None:
        recorder = self._recorder
        span = recorder.open_spans.get(span_id)
        start = start if span is None else span.start
        if start is None:
            return
        near = span or recorder.open_spans.get(start.parent_id or "")
        destination = recorder.destination if near is None else near.destination
        place = Place(destination, start.trace_id, start.parent_id or span_id, start.labels)
        owner = self.owner_in(otel_context.get_current())
        scope, _ = self.lane_of(owner)
        scope.place = place
        if owner is not None:
            self._by_run[place.trace_id] = scope
        self._before_content(scope, place, parts, is_a_unit=isinstance(owner, Unit))

    def _before_content(self, scope: Scope, place: Place, parts: list[bytes], *, is_a_unit: bool) -> None:
        """A request gets no draw of the process's but from start-up: the others are no business of its own."""
        if not keeps_inputs(place):
            return
        process = self.process
        if process.runs_begun == 0:
            self._start_up = self._start_up_so_far()
        if (scope is process and place.trace_id != self._run_of_process) or len(scope.searched) > _MOST_SEARCHED:
            scope.searched.clear()
        # An id cannot be in a message that is older than itself.
        new_parts = [part for part in parts if hash(part) not in scope.searched]
        content = shown.Content(new_parts)
        from_start_up = self._start_up_for(place.trace_id)
        if scope is not process:
            self._store(scope, place, content, takes_waiting=True)
        self._store(process, place, content, from_start_up, takes_waiting=not is_a_unit)
        scope.searched.update(map(hash, new_parts))
        if place.trace_id != self._run_of_process:
            self._run_of_process = place.trace_id
            process.runs_begun += 1

    def _start_up_so_far(self) -> list[Draw]:
        process = self._process
        if process is None or process.runs_begun:
            return self._start_up
        with process.lock:
            _spell_tokens(process)
        plain, ids = (islice([*draws], _MOST_FROM_START_UP) for draws in (process.waiting, process.ids))
        return [*dict.fromkeys([*self._start_up, *plain, *ids])]

    def _start_up_for(self, trace_id: str) -> list[Draw]:
        if trace_id in self._has_start_up or not self._start_up:
            return [draw for draw in self._start_up if draw.identifier is not None]
        if len(self._has_start_up) > _MOST_SEARCHED:
            self._has_start_up.clear()
        self._has_start_up.add(trace_id)
        return self._start_up

    def _store(
        self,
        scope: Scope,
        place: Place,
        content: shown.Content,
        also: Sequence[Draw] = (),
        *,
        takes_waiting: bool,
    ) -> None:
        if not (also or scope.waiting or scope.ids or scope.hot_loops):
            return
        with scope.lock:  # another thread's step must not be written before a draw that this one has taken
            draws = [*also]
            if takes_waiting:
                _spell_tokens(scope)
                draws += [scope.waiting.popleft() for _ in range(len(scope.waiting))]
                draws += [*_ends_of_hot_loops(scope), *scope.ids]
            streams: dict[Stream, list[StoredDraw]] = {}
            for draw in dict.fromkeys(draws):
                value = draw.value if draw.identifier is None else draw.identifier.shown_in(content)
                if value is not None and draw.stored != (place.trace_id, value):
                    draw.stored = (place.trace_id, value)
                    stored = StoredDraw(draw.number, draw.since_last_run, value, is_id=draw.identifier is not None)
                    streams.setdefault(draw.stream, []).append(stored)
            if streams:
                name = f"{counted(sum(map(len, streams.values())), 'value')} drawn by chance"
                fields = Drawn(scope.opener, [*streams.items()]).fields()
                Input(CHANCE_API, name, fields, target="chance").store_in(place)


def _spell_tokens(scope: Scope) -> None:
    """Many characters in a row are an id, or a secret. A few are ordinary choices."""
    characters = sorted((draw for draw in [*scope.waiting] if draw.character), key=lambda draw: draw.stream)
    for _, group in groupby(characters, key=lambda draw: draw.stream):
        token = list(group)
        if len(token) >= shown.FEWEST_IN_A_TOKEN:
            spelling = [draw.character or "" for draw in token]
            for at, draw in enumerate(token):
                draw.identifier, draw.character = shown.TokenCharacter(draw.value, spelling, at), None
            scope.ids.extend(token)
    if characters:
        scope.stop_waiting_for(draw for draw in characters if draw.identifier is not None)


def _ends_of_hot_loops(scope: Scope) -> Iterable[Draw]:
    for loop in [*scope.hot_loops]:
        latest, count, stored_count = [*loop.latest], loop.count, loop.stored_count
        loop.stored_count = count
        for number, value in enumerate(latest, count - len(latest) + 1):
            if number > stored_count and loop.stream and loop.generator and generators.may_store(loop.generator):
                draw = Draw(loop.stream, number, number)
                draw.value = value.hex()
                yield draw


def log_of(recorder: Recorder) -> ChanceLog:
    if recorder.chance is None:
        made = ChanceLog(recorder)
        recorder.chance = recorder.chance or made  # another thread may have been quicker
    return recorder.chance


def before_write(recorder: Recorder | None, entries: Sequence[Record | SentWithContent]) -> None:
    if recorder is not None and (log := recorder.chance) is not None and log.has_draws and entries:
        with contained(_RECORDING):
            log.before_write(entries)
