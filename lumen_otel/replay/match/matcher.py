"""Find the recorded step that a live one repeats, or else the one that it should have."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from functools import cache, cached_property
from itertools import islice
from typing import NamedTuple

from lumen_otel.core.config import Settings
from lumen_otel.core.dialects import key_variables
from lumen_otel.core.dialects.known_fields import ONCE_UNKNOWN
from lumen_otel.core.model import attributes as names
from lumen_otel.core.redaction import PLACEHOLDER
from lumen_otel.core.redaction.masker import Masker
from lumen_otel.recording.program import program_digest
from lumen_otel.recording.step_requests import StepRequest, ToolRequest
from lumen_otel.replay.canonical_request import canonical_request
from lumen_otel.replay.entry import Entry
from lumen_otel.replay.match.incidental import Incidental
from lumen_otel.replay.match.objects import holds_objects, reconciled, reconciled_value
from lumen_otel.replay.match.recorded_masks import RecordedMasks, has_masks
from lumen_otel.replay.match.tolerance import Tolerance
from lumen_otel.replay.plan import SharedState
from lumen_otel.replay.script import Script
from lumen_otel.storage.requests.difference import Difference, differences
from lumen_otel.storage.requests.request_key import MatchRule, RequestKey, mapped, normaliser, parsed
from lumen_otel.storage.requests.volatile import VOLATILE

_RUNS_COMPARED = 20
_STEPS_COMPARED = 50
_STEPS_RESTATED = 200


class Match(NamedTuple):
    entry: Entry
    tolerated: Difference | None
    uncompared: str | None = None  # an argument whose data may differ


class Matcher:
    def __init__(self, script: Script, shared: SharedState, settings: Settings) -> None:
        plan, origin = script.plan, script.origin
        self._shared = shared
        self.taken: set[str] = set()
        self._script = script
        self._entries: list[Entry] | None = None
        self._lock = threading.RLock()
        # A live request is masked as the recorded one was, whatever the settings are now.
        patterns = {name: rule for name, rule in settings.redact_patterns.items() if name in origin.mask_patterns}
        self._masker = Masker(origin.mask_presets, patterns, lambda: origin.mask_key or b"unknown")
        for variable in key_variables():
            self._masker.add_secret(os.environ.get(variable, ""))
        self._masks = RecordedMasks(self._masker, origin.mask_key)
        has_key = origin.mask_key is not None
        self._exact = normaliser((), has_mask_key=has_key)
        self.loose = normaliser((*plan.ignore, *(() if plan.strict else VOLATILE)), has_mask_key=has_key)
        self._tolerance = Tolerance(script)
        loosely = MatchRule(self.loose, self._tolerance.without_own_call_ids, compares_labels=False)
        # Labels still tell apart two users who ask alike.
        self._ways = [MatchRule(None), MatchRule(self._exact), MatchRule(self._exact, compares_labels=False), loosely]
        self._incidental = Incidental(self.loose, script.recorded_paths, is_strict=plan.strict)
        self._asked = cache(lambda entry: entry.asked())
        self.likeness = cache(lambda entry: self._ways[-1].key(entry.asked()))  # equal for steps that ask alike
        self._tolerated: dict[bytes, Entry] = {}  # by what each really asked
        self._indexes: dict[MatchRule, dict[bytes, deque[Entry]]] = {}

    @property
    def is_same_program(self) -> bool:
        """Whether it is expected to go through all of the process's runs again."""
        is_same = self._script.plan.is_whole_program and self._script.origin.program == program_digest()
        return is_same and not self.is_handed_over

    @property
    def is_handed_over(self) -> bool:
        return self._script.plan.hands_over and self._shared.is_handed_over()

    def _is_in_reach(self, entry: Entry) -> bool:
        """Each of a server's requests has its own copy of the start-up's I/O."""
        if entry.run.trace_id not in self._script.other_units:
            return True
        return names.IO_AT_STARTUP not in entry.span.details and not self.is_handed_over

    @cached_property
    def _for_every_process(self) -> set[str]:
        """A server's workers and its reloader each go through its start-up, whose steps are in a run of their own."""
        script = self._script
        return {
            entry.span.span_id
            for entry in script.entries
            if names.IO_AT_STARTUP in entry.span.details
            or (script.plan.hands_over and not entry.is_own and entry.run.trace_id not in script.other_units)
        }

    @property
    def entries(self) -> list[Entry]:
        """Identical requests are answered in this order. Decided late: a debugger sets `sys.argv` after start-up."""
        if self._entries is None:
            recorded = self._script.entries
            self._entries = recorded if self.is_same_program else sorted(recorded, key=lambda entry: not entry.is_own)
        return self._entries

    def key_of_tool(self, name: str, arguments: Mapping[str, bytes]) -> RequestKey:
        name = self._masker.name(name)
        masked = RequestKey.of_tool(name, self._masker.named_values(arguments))
        return self._as_recorded(masked, RequestKey.of_tool(name, arguments))

    def key_of(self, request: StepRequest) -> RequestKey:
        masker = self._masker
        if isinstance(request, ToolRequest):
            return self.key_of_tool(request.name, request.encoded_arguments)
        attempt, body = request.attempt, request.attempt.request
        known_fields = attempt.target.endpoint.dialect.known_fields
        if not ONCE_UNKNOWN.isdisjoint(body.fields):
            known_fields -= self._stored_as_hashes
        fields = masker.fields(body.fields, known_fields)
        history = masker.history(body.history)
        masked = RequestKey.of_model(attempt.target.callee, fields, body.history_field, history, attempt.digest)
        return self._as_recorded(masked, masked._replace(fields={**masked.fields, **body.fields}, history=body.history))

    def _as_recorded(self, masked: RequestKey, unmasked: RequestKey) -> RequestKey:
        """With the masks of the step that it repeats, if that was recorded under other rules than today's."""
        candidates = self._with_masks if masked == unmasked else self.entries
        with self._lock:
            if not candidates or next(self._waiting(self._ways[-1], masked), None):
                return masked
        # One that is taken counts too: it may be tried again, or be what a resume must not do twice.
        for entry in sorted(candidates, key=lambda entry: entry.span.span_id in self.taken):
            restated = self._masks.restated(recorded := self._asked(entry), masked, unmasked)
            if restated and not any(self.differences(recorded, restated)):
                return restated
        return masked

    @cached_property
    def _with_masks(self) -> list[Entry]:
        return [entry for entry in self.entries if has_masks(self._asked(entry))]

    @cached_property
    def _stored_as_hashes(self) -> set[str]:
        """The fields that are known now, and were not when this was recorded."""
        texts: dict[str, list[object]] = {}
        for asked in (entry.asked() for entry in self._script.entries if entry.span.call):
            for name in ONCE_UNKNOWN.intersection(asked.fields):
                mapped(parsed(asked.fields[name]), texts.setdefault(name, []).append)
        strings = {name: [value for value in values if value and type(value) is str] for name, values in texts.items()}
        return {name for name, values in strings.items() if values and all(map(PLACEHOLDER.fullmatch, values))}

    def is_same_name(self, recorded: str | None, live: str) -> bool:
        return recorded == live or bool(self._exact(recorded) == self._exact(self._masker.name(live)))

    def is_same_value(self, recorded: bytes, live: bytes) -> bool:
        """Whether two encoded values differ only in what is tolerated."""
        masked = self._masker.value(live)
        forms = dict.fromkeys((masked, self._masks.part(recorded, masked, live)))
        return any(self._is_same_masked_value(recorded, form) for form in forms)

    def _is_same_masked_value(self, recorded: bytes, live: bytes) -> bool:
        loosely = MatchRule(self.loose)
        live, _ = reconciled_value(recorded, live)
        live = self._incidental.part(recorded, live)
        then, now = (RequestKey("", {"": side}, None, ()) for side in (recorded, live))
        return loosely.key(then) == loosely.key(now) and self._tolerance.allows(then, now)

    def is_alike(self, recorded: bytes, live: bytes) -> bool:
        """For two masked values. Unlike a match, it lets every time and id differ."""
        return bool(self.loose(parsed(recorded)) == self.loose(parsed(live)))

    def differences(self, recorded: RequestKey, live: RequestKey) -> Iterator[Difference]:
        """Those that are never tolerated."""
        rewrite = self._tolerance.without_own_call_ids
        sides = (recorded, self._incidental.restated(recorded, live) or live)
        then, now = (side.without_labels()._replace(history=[*map(rewrite, side.history)]) for side in sides)
        return differences(then, now, self.loose)

    def _first_difference(self, recorded: RequestKey, live: RequestKey) -> Difference | None:
        """Tolerated or not."""
        return next(differences(recorded.without_labels(), live.without_labels(), self._exact), None)

    def differences_from(self, entry: Entry, asked: RequestKey) -> Iterator[Difference]:
        """For a request that did not match it. If only times and ids differ, the first of those was not tolerated."""
        recorded = entry.asked()
        live = canonical_request(asked, with_model="model" in recorded.fields) if entry.is_reconstructed else asked
        differing = self.differences(recorded, live)
        if first := next(differing, None) or self._first_difference(recorded, live):
            yield first
            yield from differing

    def is_like(self, entry: Entry, asked: RequestKey) -> bool:
        return self.likeness(entry) == self._ways[-1].key(asked)

    def claim_for_call(
        self, asked: RequestKey, is_eligible: Callable[[Entry], bool], call_id: str | None
    ) -> Match | None:
        """Two users' closures may be called alike, and only the id of the model's call tells whose result is whose."""
        if call_id is None or call_id not in self._tolerance.ids_in_answers:
            return self.claim(asked, is_eligible)
        match = self.claim(
            asked, lambda entry: entry.span.details.get(names.TOOL_ANSWERS, call_id) == call_id and is_eligible(entry)
        )
        # If that call has other arguments, conversations that ask alike were given each other's answers.
        return match or (self.claim(asked, is_eligible) if call_id in self._answered_calls else None)

    @cached_property
    def _answered_calls(self) -> set[str | None]:
        return {entry.span.details.get(names.TOOL_ANSWERS) for entry in self._script.entries}

    def claim(self, asked: RequestKey, is_eligible: Callable[[Entry], bool]) -> Match | None:
        match = self._claim(asked, is_eligible)
        for given in self._given_by_the_model if asked.is_tool and match is None else ():
            narrowed = asked._replace(fields={name: value for name, value in asked.fields.items() if name in given})
            match = match or self._claim(narrowed, lambda entry: entry.may_go_unseen and is_eligible(entry))
        if match is None and asked.is_tool:
            match = self._claim_without_ignored(asked, is_eligible)
        if match is None and holds_objects(asked):
            match = self._claim_reconciled(asked, is_eligible)
        match = match or self._claim_restated(asked, is_eligible)
        if self._script.has_reconstructed and not self.is_delegating(asked):
            for with_model in (True, False):  # some instrumentors record only the model that answered
                match = match or self._claim(canonical_request(asked, with_model=with_model), is_eligible)
        return match

    def _claim_without_ignored(self, asked: RequestKey, is_eligible: Callable[[Entry], bool]) -> Match | None:
        """With `--ignore TOOL.ARGUMENT`, that argument is taken to be as it was recorded."""
        tool = parsed(asked.fields["(tool)"])
        ignored = [name for name in asked.fields if f"{tool}.{name}" in self._script.plan.ignore]
        for entry in self.entries if ignored else ():
            if entry.span.name == tool and entry.span.span_id not in self.taken:
                recorded = {name: value for name, value in entry.asked().fields.items() if name in ignored}
                if match := self._claim(asked._replace(fields={**asked.fields, **recorded}), is_eligible):
                    return match._replace(tolerated=self._first_difference(match.entry.asked(), asked))
        return None

    def _claim_reconciled(self, asked: RequestKey, is_eligible: Callable[[Entry], bool]) -> Match | None:
        for entry in self.entries:
            is_waiting = entry.span.kind == "tool" and entry.span.span_id not in self.taken
            alike = reconciled(entry.asked(), asked) if is_waiting else None
            if alike and (match := self._claim(alike.asked, is_eligible)):
                return match._replace(uncompared=alike.uncompared)
        return None

    def _claim_restated(self, asked: RequestKey, is_eligible: Callable[[Entry], bool]) -> Match | None:
        untaken = [entry for entry in self.entries if entry.span.span_id not in self.taken]
        own = (entry for entry in untaken[_STEPS_RESTATED:] if entry.is_own)
        for entry in (*untaken[:_STEPS_RESTATED], *islice(own, _STEPS_RESTATED)):
            restated = self._incidental.restated(entry.asked(), asked)
            if restated and restated != asked and (match := self._claim(restated, is_eligible)):
                return match._replace(tolerated=self._first_difference(match.entry.asked(), asked))
        return None

    @cached_property
    def _given_by_the_model(self) -> list[frozenset[str]]:
        """The conversation shows a tool's arguments without the defaults, or any that the program adds."""
        unheld = (entry for entry in self._script.entries if entry.span.kind == "tool" and entry.may_go_unseen)
        return sorted({frozenset(entry.asked().fields) for entry in unheld}, key=len, reverse=True)

    def is_delegating(self, asked: RequestKey) -> bool:
        return "(class)" in asked.fields and parsed(asked.fields["(class)"]) in self._script.delegating

    def _claim(self, asked: RequestKey, is_eligible: Callable[[Entry], bool]) -> Match | None:
        with self._lock:
            for way in self._ways[:-1]:
                if entry := next(filter(self.take, filter(is_eligible, self._waiting(way, asked))), None):
                    return Match(entry, None)
            while entry := self._tolerance.choose(asked, filter(is_eligible, self._waiting(self._ways[-1], asked))):
                if self.take(entry):
                    self._tolerated[self._ways[1].key(entry.asked())] = entry
                    return Match(entry, self._first_difference(entry.asked(), asked))
        return None

    def _waiting(self, way: MatchRule, asked: RequestKey) -> Iterator[Entry]:
        waiting = self._index(way).get(way.key(asked), deque())
        while waiting and waiting[0].span.span_id in self.taken:
            waiting.popleft()
        return (entry for entry in waiting if entry.span.span_id not in self.taken and self._is_in_reach(entry))

    def given_away(self, asked: RequestKey) -> Entry | None:
        """The recorded step that is exactly this one, if its answer went to a step that only looked like it."""
        with self._lock:
            return self._tolerated.get(self._ways[1].key(asked)) if self._tolerated else None

    def take(self, entry: Entry) -> bool:
        span_id = entry.span.span_id
        is_free = span_id not in self.taken and (self._shared.claim(span_id) or span_id in self._for_every_process)
        self.taken.add(span_id)
        return is_free

    def untaken(self) -> list[Entry]:
        self.taken |= self._shared.claimed() - self._for_every_process
        return [entry for entry in self.entries if entry.span.span_id not in self.taken and self._is_in_reach(entry)]

    def nearest(self, asked: RequestKey, candidates: list[Entry]) -> tuple[Entry, Difference] | None:
        """Of the steps that were due next, in any run or branch, the one most like the request."""
        begun = {entry.run.trace_id for entry in self.entries if entry.span.span_id in self.taken}
        due: dict[str, list[Entry]] = {}
        for entry in candidates:
            found = due.get(entry.run.trace_id)
            if found is None and (len(due) < _RUNS_COMPARED or entry.is_own or entry.run.trace_id in begun):
                due[entry.run.trace_id] = [entry]
            elif found and len(found) < _STEPS_COMPARED and entry.span.start_ns < (found[0].span.end_ns or 2**63):
                found.append(entry)
        best, best_score = None, (False, False, -(10**9), -1.0)
        for entry in (entry for found in due.values() for entry in found):
            if differing := list(islice(self.differences_from(entry, asked), 20)):
                is_same_call = differing[0].path not in ("(api)", "(tool)")
                score = (is_same_call, entry.run.trace_id in begun, -len(differing), differing[0].likeness)
                if score > best_score:
                    best, best_score = (entry, differing[0]), score
        return best

    def _index(self, way: MatchRule) -> dict[bytes, deque[Entry]]:
        if way not in self._indexes:
            index: dict[bytes, deque[Entry]] = {}
            for entry in self.entries:
                index.setdefault(way.key(entry.asked()), deque()).append(entry)
            self._indexes[way] = index
        return self._indexes[way]
