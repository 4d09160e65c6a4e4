"""Answer HTTP, commands and recorded functions from the recording, and keep a resume from doing one twice."""

from __future__ import annotations

import copy
import threading
import time
from functools import cached_property, partial
from typing import Any, NoReturn

from lumen_otel.core.config import Settings
from lumen_otel.core.dialects import model_host
from lumen_otel.core.model import attributes as names
from lumen_otel.core.system import shell
from lumen_otel.core.system.event_loops import TASK_CANCELLATIONS
from lumen_otel.core.system.greenlets import GREENLET_CANCELLATIONS
from lumen_otel.core.system.own_code import is_programs_own
from lumen_otel.recording.callers import frames
from lumen_otel.recording.gates import Gate
from lumen_otel.recording.step_requests import IoRequest, RecordedResponse
from lumen_otel.recording.steps.io_call import stored_fields, stored_name
from lumen_otel.replay import messages
from lumen_otel.replay.allow import Allowed, canonical_host
from lumen_otel.replay.entry import Entry
from lumen_otel.replay.gate import ReplayGate
from lumen_otel.replay.handover.progress import is_in_a_unit
from lumen_otel.replay.io_script import IoEntry, io_key, likeness_of
from lumen_otel.replay.match.loose import LooseMatcher
from lumen_otel.replay.match.matcher import Match, Matcher
from lumen_otel.replay.plan import Notice
from lumen_otel.replay.serve.answers import CANCEL_MARGIN_SECONDS
from lumen_otel.replay.serve.values import rebuild
from lumen_otel.storage.journal.callees import STORE_FIELD
from lumen_otel.storage.requests.difference import Difference, differences
from lumen_otel.storage.requests.request_key import RequestKey

_MOST_COMPARED = 50


def _group_of(target: str, *, is_command: bool) -> str:
    """A program may write a script under a new name each time, and then run that."""
    return likeness_of(target) if is_command else target


def _is_the_programs_doing() -> bool:
    """Else it is a library's own thread, which the seal keeps offline without ending the replay."""
    return any(is_programs_own(frame.f_globals) for frame in frames())


class _IoMatcher(Matcher):
    """The steps' rules, over a script whose entries are I/O."""

    def target_of(self, request: IoRequest) -> str:
        return self._masker.name(request.target)

    def name_of(self, request: IoRequest) -> str:
        return stored_name(self._masker, request.name)

    def key_of_io(self, request: IoRequest) -> RequestKey:
        masked = io_key(request.api, self.target_of(request), stored_fields(self._masker, request.fields))
        return self._as_recorded(masked, masked._replace(fields=dict(request.fields)))


class IoGate(Gate):
    """Comes after the steps' gate, and stops the replay through it. I/O that is never asked for is no divergence."""

    def __init__(self, steps: ReplayGate, settings: Settings) -> None:
        self._steps = steps
        self._script, self._shared, self._plan = steps.script, steps.shared, steps.plan
        self._settings = settings
        self._allowed = Allowed(self._plan.allow)
        self._lock = threading.RLock()
        self._is_live = False
        self._has_looked = False  # at the other processes' notices, for this request

    @cached_property
    def _by_target(self) -> dict[str, list[IoEntry]]:
        found: dict[str, list[IoEntry]] = {}
        for entry in self._matcher.entries:
            assert isinstance(entry, IoEntry)
            found.setdefault(_group_of(entry.target, is_command=entry.role is not None), []).append(entry)
        return found

    @cached_property
    def _matcher(self) -> _IoMatcher:
        script = copy.copy(self._script)
        script.entries, script.has_reconstructed = [*self._script.io_entries], False
        return _IoMatcher(script, self._shared, self._settings)

    @cached_property
    def _loose(self) -> LooseMatcher:
        return LooseMatcher(self._matcher, self._shared)

    def before_io(self, request: IoRequest) -> RecordedResponse | None:
        if request.is_private:
            return None
        is_allowed = self._is_allowed(request)
        if not (is_allowed or request.is_safe) and (divergence := self._shared.divergence()):
            self._steps.stop(divergence)
        with self._lock:
            matcher = self._matcher
            match, self._has_looked = None, False
            group = _group_of(matcher.target_of(request), is_command=request.api == "io.command")
            if recorded := self._by_target.get(group):
                asked = matcher.key_of_io(request)
                match = matcher.claim(asked, self._may_answer) or self._claim_of_another_store(asked, recorded)
                if match is None and not (is_allowed or self._plan.loose):
                    self._check_is_new(request, asked, recorded)
        if match is None and recorded and self._plan.loose and not is_allowed:
            match = self._claim_loosely(request, asked, recorded)
        if match is None:
            if self._plan.mode == "replay" and not is_allowed and model_host(request.host or ""):
                self._steps.stop(  # whichever thread sends it, since it may cost money
                    f"The program sends {matcher.name_of(request)}, which the recording has no answer for.\n"
                    f"To send it for real, add --allow {request.host}"
                )
            return None
        entry = match.entry
        assert isinstance(entry, IoEntry)
        request.recorded, request.runs_again = entry.span, entry.role == "has_steps"
        if is_allowed or entry.use == "again" or self._leads_to_steps(request, entry):
            return None
        if entry.use != "answer":
            self._stop_at(entry)
        if match.tolerated is not None:
            path, before, after = match.tolerated
            self._shared.notify(Notice("tolerated", f"{entry.label} at {path}: {before} is now {after}"))
        return self._answer(entry)

    def _claim_loosely(self, request: IoRequest, asked: RequestKey, recorded: list[IoEntry]) -> Match | None:
        """I/O cannot wait for another task, so an answer that went to an unlike request is given again to its own."""
        matcher = self._matcher
        if matcher.is_handed_over and not is_in_a_unit():
            return None
        if own := next((entry for entry in self._loose.given if matcher.is_like(entry, asked)), None):
            return Match(own, None)
        name = likeness_of(matcher.loose(matcher.name_of(request)))

        def candidates() -> list[IoEntry]:
            untaken = self._untaken(recorded)
            in_reach = (entry for entry in untaken if entry.is_own or self._steps.matcher.is_same_program)
            answered = [entry for entry in in_reach if entry.has_request and entry.use == "answer"]
            return [entry for entry in answered if likeness_of(matcher.loose(entry.span.name)) == name] or answered

        claiming = self._loose.claim(asked, candidates, can_wait=False)
        try:
            while _is_the_programs_doing():
                time.sleep(next(claiming))
        except StopIteration as claimed:
            if claimed.value is not None:
                return Match(claimed.value, None)
        with self._lock:
            self._check_is_new(request, asked, recorded)
        return None

    def _claim_of_another_store(self, asked: RequestKey, recorded: list[IoEntry]) -> Match | None:
        """A program may make up its session's id, or use another class of store where the real one is out of reach."""
        if STORE_FIELD not in asked.fields or self._plan.strict or self._has_gone_live():
            return None
        waiting = (entry for entry in recorded if entry.is_own and entry.span.span_id not in self._matcher.taken)
        for store in dict.fromkeys(entry.asked().fields.get(STORE_FIELD, b"null") for entry in waiting):
            as_recorded = asked._replace(fields={**asked.fields, STORE_FIELD: store})
            if match := self._matcher.claim(as_recorded, lambda entry: entry.is_own):
                return match._replace(tolerated=next(differences(match.entry.asked(), asked), None))
        return None

    def _untaken(self, recorded: list[IoEntry]) -> list[IoEntry]:
        untaken = set(self._matcher.untaken())
        return [entry for entry in recorded if entry in untaken]

    def _is_allowed(self, request: IoRequest) -> bool:
        if request.host is not None:
            return self._allowed.host(request.host, request.port)
        return self._allowed.command(request.argv) or self._allowed.tool(request.target)

    def _leads_to_steps(self, request: IoRequest, entry: IoEntry) -> bool:
        """The program's own server made steps in answering it. So it is sent, and those are answered."""
        if request.host is None or canonical_host(request.host) != "localhost":
            return False
        if f"localhost:{request.port}" not in self._shared.notices("listening"):
            return False
        sent_ns, answered_ns = entry.span.start_ns, entry.span.end_ns or 0
        steps = (step.span for step in self._script.entries)
        return any(sent_ns < step.start_ns and (step.end_ns or step.start_ns) < answered_ns for step in steps)

    def _may_answer(self, entry: Entry) -> bool:
        """Work that goes on for real must not be given what another of a server's requests got."""
        if self._plan.mode == "replay" or entry.is_own or not self._has_gone_live():
            return True
        steps = self._steps.matcher
        return any(step.span_id in steps.taken for step in entry.run.steps)

    def _has_gone_live(self) -> bool:
        if not self._is_live and not self._has_looked:
            self._is_live = self._steps.has_gone_live or self._shared.has_gone_live()
            self._has_looked = True
        return self._is_live

    def _check_is_new(self, request: IoRequest, asked: RequestKey, recorded: list[IoEntry]) -> None:
        """A request that matches nothing may be a recorded one that has changed, or whose content was not kept."""
        matcher, is_pure = self._matcher, self._plan.mode == "replay"
        if request.is_safe and not is_pure:
            return
        if is_pure and not _is_the_programs_doing():
            return
        if all(entry.span.span_id in matcher.taken for entry in recorded):
            return
        if is_pure and matcher.is_handed_over and not is_in_a_unit():
            return  # one of the server's chores, which the seal keeps offline too
        untaken = [entry for entry in self._untaken(recorded) if self._may_answer(entry)]
        for entry in untaken:
            if not entry.has_request and entry.use != "again":
                self._stop_at(entry)
        twins = [entry for entry in untaken if entry.has_request and entry.use in ("answer", "lacking")]
        if not is_pure and self._has_gone_live():  # new work for the same host is to be expected by now
            name = likeness_of(matcher.loose(matcher.name_of(request)))
            twins = [entry for entry in twins if likeness_of(matcher.loose(entry.span.name)) == name]
        # One that is to be done again in any case may come in another form.
        again = [entry for entry in untaken if entry.use == "again" and entry.role != "helper"]
        nearest = self._nearest(asked, [*twins, *again])
        if nearest is None:
            return
        entry, difference = nearest
        if difference is not None and entry in twins:
            self._stop_at_difference(entry, difference)
        if matcher.take(entry):
            request.recorded = entry.span

    def _nearest(self, asked: RequestKey, entries: list[IoEntry]) -> tuple[IoEntry, Difference | None] | None:
        def compared(entry: IoEntry) -> list[Difference]:
            if not entry.has_request:
                return []
            return [*differences(entry.asked(), asked, self._matcher.loose)] or [*differences(entry.asked(), asked)]

        found = [(entry, compared(entry)) for entry in entries[:_MOST_COMPARED]]
        if not found:
            return None
        entry, differing = min(found, key=lambda one: len(one[1]))
        return entry, next(iter(differing), None)

    def _answer(self, entry: IoEntry) -> RecordedResponse:
        received = entry.exchanges[0].received
        assert received is not None

        def stop(why: str) -> NoReturn:
            self._steps.stop(f"{entry.label} cannot be replayed: {why}.\n{self._advice(entry)}")

        def result() -> Any:
            value = rebuild(received.body or b"null", stop)
            if received.error is None:
                return value
            if not isinstance(value, BaseException):
                stop(f"it ended in {received.error}, which a replay cannot raise")
            raise value

        served = RecordedResponse(received, result, partial(rebuild, stop=stop), stop)
        if received.error in TASK_CANCELLATIONS | GREENLET_CANCELLATIONS:
            served.patience = (entry.span.duration_ms or 0) / 1000 + CANCEL_MARGIN_SECONDS
        return served

    def _stop_at(self, entry: IoEntry) -> NoReturn:
        if entry.use == "after_fork":
            self._steps.stop(messages.would_send_again(self._script, entry))
        self._steps.stop(f"{entry.label} {entry.why}.\n{self._advice(entry)}")

    def _stop_at_difference(self, entry: IoEntry, difference: Difference) -> NoReturn:
        lines = [
            *messages.both_sides(entry.label, difference),
            f"If that difference means nothing, add --ignore REGEX. {self._advice(entry)}",
            *(messages.loose_offer(self._script) if entry.use == "answer" else ()),
        ]
        self._steps.stop("\n".join(lines))

    def _advice(self, entry: IoEntry) -> str:
        if not self._plan.is_sealed:
            return f"To do it again, add --allow {entry.handle}"
        name = entry.span.details.get(names.SERVER_ADDRESS, entry.target)
        return f"To do it for real, add --allow {shell.quote(name)}"
