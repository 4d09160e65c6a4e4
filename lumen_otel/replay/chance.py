"""Give the program what it drew by chance when it was recorded, until its work is new."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from weakref import ref

from lumen_otel.analysis.run.inputs import inputs_of
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.run import Run
from lumen_otel.recording.chance.lanes import Draw, Scope
from lumen_otel.recording.chance.log import ChanceSource, Owner
from lumen_otel.recording.open_span import OpenSpan
from lumen_otel.recording.units import Unit
from lumen_otel.replay.gate import ReplayGate
from lumen_otel.storage.requests.chance import CHANCE_API, Drawn, StoredDraw, Stream
from lumen_otel.storage.requests.served import HTTP_API, TASK_API
from lumen_otel.storage.requests.volatile import remember_uuid

Values = dict[Stream, dict[int, str]]


@dataclass(eq=False)
class _RecordedRun:
    run: Run
    is_own: bool
    is_a_units: bool
    opener: str | None = None
    inside: Values = field(default_factory=dict)
    outside: Values = field(default_factory=dict)  # the process's draws that it holds
    just_before: Values = field(default_factory=dict)  # the same, in no lane, and numbered from the run before it
    is_claimed: bool = False
    holder: ref[Unit] | None = None  # the request that has been given its values

    @property
    def is_free(self) -> bool:
        """A request that drew and made no step, such as a health check, was not the recorded one."""
        unit = None if self.holder is None else self.holder()
        return not self.is_claimed or (self.holder is not None and (unit is None or unit.ended_ns != 0))


class RecordedChance(ChanceSource):
    def __init__(self, steps: ReplayGate) -> None:
        self._steps = steps
        self._script, self._plan = steps.script, steps.plan
        self._is_over = False
        # Two processes of one command may draw at the same place.
        self._by_process: dict[tuple[Stream, int], dict[str, str]] = {}

    @cached_property
    def _runs(self) -> list[_RecordedRun]:
        """In the order in which the program is expected to come to them."""
        newest, *earlier = self._script.generations
        own_ids = newest.own_ids
        found = {run.trace_id: self._read(run, run.trace_id in own_ids) for run in newest.runs}
        own = found[newest.run.trace_id]
        for generation in earlier:  # a resume that died has not taken over all of its run's values
            for run in generation.runs:
                older = self._read(run, is_own=False)
                pairs = [(own.outside, older.outside)] if self._is_whole or run is generation.run else []
                if run is generation.run:
                    pairs += [(own.inside, older.inside), (own.just_before, older.just_before)]
                for values, fallback in pairs:
                    values.update({stream: {**drawn, **values.get(stream, {})} for stream, drawn in fallback.items()})
        return [*found.values()] if self._is_whole else sorted(found.values(), key=lambda one: not one.is_own)

    @cached_property
    def _newest_ids(self) -> set[str]:
        return {run.trace_id for run in self._script.generations[0].runs}

    @cached_property
    def _is_whole(self) -> bool:
        """Whether the program goes through all its runs again."""
        has_others = len(self._newest_ids) > 1
        is_all_expected = self._plan.owns_every_run or self._steps.matcher.is_same_program
        return has_others and is_all_expected and not self._plan.hands_over

    def _read(self, run: Run, is_own: bool) -> _RecordedRun:
        inputs = inputs_of(run, self._script.exchanges)
        is_a_units = run.detail(names.UNIT) is not None or any(given.api in (HTTP_API, TASK_API) for given in inputs)
        found = _RecordedRun(run, is_own, is_a_units)
        for given in inputs:
            drawn = Drawn.of(given.fields) if given.api == CHANCE_API else None
            if drawn is None:
                continue
            found.opener = found.opener if drawn.opener is None else drawn.opener
            is_new_work = self._script.is_past_the_fork(given.span)
            for stream, draws in drawn.streams:
                for draw in (draw for draw in draws if not (draw.is_id and is_new_work)):
                    values = found.outside if drawn.opener is None else found.inside
                    values.setdefault(stream, {})[draw.number] = draw.value
                    if drawn.opener is None:
                        self._note_outside(found, given.span.writer, stream, draw)
        return found

    def _note_outside(self, run: _RecordedRun, writer: str, stream: Stream, draw: StoredDraw) -> None:
        just_before = run.just_before.setdefault(stream._replace(lane=""), {})
        if not stream.lane or draw.since_last_run not in just_before:
            just_before[draw.since_last_run] = draw.value
        if run.is_own or (self._is_whole and run.run.trace_id in self._newest_ids):
            self._by_process.setdefault((stream, draw.number), {})[writer] = draw.value

    def recorded_for(self, scope: Scope, owner: Owner) -> Mapping[Stream, Mapping[int, str]]:
        if not any(one.inside or one.outside for one in self._runs):
            return {}
        if owner is None:
            return self._of_the_process()
        recorded = self._run_of(scope, owner)
        if recorded is None:
            return {}
        values: Values = {**recorded.outside} if self._is_a_block else {}
        # A request's draws are spread over all of its runs.
        is_spread = isinstance(owner, Unit) and recorded.is_own
        for one in [one for one in self._runs if one.is_own] if is_spread else [recorded]:
            values.update({stream: {**values.get(stream, {}), **drawn} for stream, drawn in one.inside.items()})
        return values

    @property
    def _is_a_block(self) -> bool:
        """A test may call the function without the request or the `trace()` that was around it, or within one."""
        return not self._plan.is_whole_program and not self._is_whole

    def _of_the_process(self) -> Values:
        first = self._runs[0]
        values: Values = {**first.inside} if self._is_a_block else {}
        if not self._is_whole and first.run.lead.kind != "process":
            return {**values, **first.outside, **first.just_before}
        for one in sorted(self._runs, key=lambda one: (one.is_own and not self._is_whole, one.run.start_ns)):
            for stream, drawn in one.outside.items():
                values[stream] = {**values.get(stream, {}), **drawn}
        return values

    def _run_of(self, scope: Scope, owner: Unit | OpenSpan) -> _RecordedRun | None:
        """The one whose steps it has been given. Before any, the first that nothing has begun to replay."""
        live_ids = [owner.trace_id] if isinstance(owner, OpenSpan) else [*(owner.runs or ())]
        if begun := next(filter(None, map(self._steps.run_replayed_by, live_ids)), None):
            return next((one for one in self._runs if one.run.trace_id == begun), self._own_run)
        taken = self._steps.matcher.taken
        waiting = [one for one in self._runs if one.is_free and not any(s.span_id in taken for s in one.run.steps)]
        if self._is_whole:
            is_a_unit = isinstance(owner, Unit)
            alike = (one for one in waiting if one.is_a_units == is_a_unit and one.run.lead.kind != "process")
            waiting = [one for one in alike if one.opener == scope.opener or (one.opener is None and one.run.steps)]
            if scope.opener:  # one that stored no values names no opener, and a task's own run is likelier
                waiting.sort(key=lambda one: one.opener is None)
        else:
            waiting = [one for one in waiting if one is self._own_run]
        for one in waiting:
            if one.is_claimed or self._steps.shared.claim(f"chance {one.run.trace_id}"):
                one.is_claimed, one.holder = True, ref(owner) if isinstance(owner, Unit) else None
                return one
            one.is_claimed = True  # by another process
        return None

    @cached_property
    def _own_run(self) -> _RecordedRun:
        return next(one for one in self._runs if one.run.trace_id == self._script.run.trace_id)

    def value_of(self, scope: Scope, draw: Draw) -> str | None:
        recorded, stream = scope.recorded or {}, draw.stream
        while stream not in recorded and stream.lane and self._is_a_block and scope.opener is None:
            # A test client calls the app in a thread and a task of its own.
            _, slash, inner = stream.lane[1:].partition("/")
            stream = stream._replace(lane=slash + inner)
        value = recorded.get(stream, {}).get(draw.number)
        if value is None or self._is_past_the_recording():
            return None
        writers = self._by_process.get((draw.stream, draw.number), {}) if scope.opener is None else {}
        if len(rivals := dict.fromkeys(writers.values())) > 1:
            return next((one for one in rivals if self._steps.shared.claim(f"chance {one[-64:]}")), None)
        return value

    def _is_past_the_recording(self) -> bool:
        """One branch may be live while another is still being replayed."""
        self._is_over = self._is_over or (self._steps.has_gone_live and not self._steps.still_due())
        return self._is_over

    def made_uuid(self, digits: str) -> None:
        remember_uuid(digits)

    def stands_for(self, path: str, recorded: str) -> None:
        self._script.recorded_paths[path] = recorded
