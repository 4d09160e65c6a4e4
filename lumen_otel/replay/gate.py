"""Answer each step from the recording, let it go live where the plan says so, and stop at anything else."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator, Iterable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import NoReturn

from lumen_otel.analysis.run.unrecorded_tools import as_data
from lumen_otel.core.config import Settings
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.run import Span
from lumen_otel.errors import ReplayDivergedError
from lumen_otel.recording.cache_misses import RecordedMisses
from lumen_otel.recording.conversation import ANSWERS, IS_UNHELD, RETURNS_TEXT
from lumen_otel.recording.gates import Decision, Gate
from lumen_otel.recording.open_span import OpenSpan
from lumen_otel.recording.step_requests import (
    IoRequest,
    ModelRequest,
    RecordedResponse,
    StepRequest,
    ToolRequest,
    UnseenConnection,
)
from lumen_otel.replay import messages
from lumen_otel.replay.allow import Allowed
from lumen_otel.replay.entry import Entry
from lumen_otel.replay.match.loose import LooseMatcher, fits
from lumen_otel.replay.match.matcher import Match, Matcher
from lumen_otel.replay.plan import Notice, SharedState
from lumen_otel.replay.repeats import has_same_subject
from lumen_otel.replay.script import Script
from lumen_otel.replay.serve import ordering
from lumen_otel.replay.serve.answers import answer, recorded_refusal
from lumen_otel.replay.serve.ordering import TimeoutOrdering
from lumen_otel.replay.serve.reconstructed import reply_to
from lumen_otel.sources.protocol import HoldsEvents
from lumen_otel.storage.journal.callees import without_texts
from lumen_otel.storage.journal.records import End, Logged
from lumen_otel.storage.requests.request_key import RequestKey

BRANCH_PATIENCE_SECONDS = 2.0


class ReplayGate(Gate):
    """The first gate of each process under a replay, a fork or a resume."""

    is_replay = True

    def __init__(self, script: Script, shared: SharedState, settings: Settings) -> None:
        self.script = script
        self.shared = shared
        self.plan = script.plan
        self.matcher = Matcher(script, shared, settings)
        self._loose = LooseMatcher(self.matcher, shared)
        in_reach = (entry for entry in script.entries if entry.is_own or self.plan.is_whole_program)
        expected = [one for one in in_reach if not one.may_go_unseen and one.run.trace_id not in script.other_units]
        self._order = ordering.FinishingOrder(expected)
        self._timeouts = TimeoutOrdering(expected, self._is_awaited)
        self._cache_misses = RecordedMisses((entry.span for entry in script.entries), script.origin.mask_key)
        self._serving: dict[str, Entry] = {}  # by the live span's id
        self._drawn: dict[str, list[Entry]] = {}  # by the live run's id
        self._live_provisional: set[str] = set()
        self._repeating: set[str] = set()  # the live spans of tools that run for real amid the replay
        self._divergence: str | None = None
        self._is_past_the_recording = False
        self.has_gone_live = False

    def before(self, request: StepRequest) -> Decision:
        if self._divergence is not None:
            self.stop(self._divergence)
        if isinstance(request, ToolRequest) and request.runs_again:
            return None
        if isinstance(request, ModelRequest) and request.number > 1:
            return self._retry(request)
        if IS_UNHELD.get(request.span) and (lost := self._awaited_function(request.name)):
            self.stop(messages.function_is_gone(lost))
        key = self.matcher.key_of(request)
        match = self._claim(request, key)
        if match is None and isinstance(request, ModelRequest) and request.attempt.is_embedding:
            match = self._claim(request, key._replace(fields=without_texts(key.fields)))
        if match is None and self.plan.loose and not self.matcher.is_delegating(key):
            next_due = yield from self._loose.claim(key, partial(self._loosely_due, request, key), request.can_wait)
            match = None if next_due is None else Match(next_due, None)
        if match is None:
            return (yield from self._unmatched(request, key))
        entry = match.entry
        self._link(request, entry)
        self._note_doubts(request, key, match)
        if entry.action == "live":
            self._check_is_no_repeat(request, key, entry)
            if entry.is_repeated or self.plan.mode == "replay":
                return self._repeat(request, entry)
            return self._go_live(request)
        if entry.action != "serve":
            self.stop(messages.cannot_go_on(self.script, entry))
        rules = self.script.rules
        argument = match.uncompared or rules.uncomparable_argument(entry)
        if argument and entry.given is None and rules.must_compare(entry, argument):
            if rules.is_safe(entry.span):
                return self._repeat(request, entry)
            self.stop(messages.uncompared(self.script, entry, argument))
        self._begin_serving(request.span, entry)
        yield from self._wait_for_turn(request, entry)
        return self._serve(entry, request)

    def _loosely_due(self, request: StepRequest, asked: RequestKey) -> list[Entry]:
        """The steps whose answers would do. One of a server's requests must not be given another's."""
        *_, root = request.span.lineage()
        fitting = [entry for entry in self.matcher.untaken() if fits(entry, asked) and not self._would_act(entry)]
        call_id = ANSWERS.get(request.span)
        if answering := [one for one in fitting if call_id and one.span.details.get(names.TOOL_ANSWERS) == call_id]:
            return answering
        drawn = self._drawn.get(root.trace_id, [])
        if not self.matcher.is_same_program and (not drawn or any(one.is_own for one in drawn)):
            return [entry for entry in fitting if entry.is_own]
        if not drawn or root.kind == "process":
            return fitting
        runs = {one.run.trace_id for one in drawn}
        return [entry for entry in fitting if entry.run.trace_id in runs]

    def _would_act(self, entry: Entry) -> bool:
        """An idempotent tool may run again as it was. With other arguments, that would be new work."""
        return entry.action == "live" and not self.script.rules.is_allowed(entry.span)

    def _unmatched(self, request: StepRequest, key: RequestKey) -> Decision:
        if self.matcher.is_delegating(key):
            return None  # the call that it makes in turn is the one that was recorded
        if taken := self.matcher.given_away(key):
            self.stop(messages.given_away(taken))
        yield from self._check_is_new_work(request, key)
        self._check_is_no_repeat(request, key)
        return self._go_live(request)

    def _check_is_no_repeat(self, request: StepRequest, asked: RequestKey, matched: Entry | None = None) -> None:
        """A fork's live answers may lead to what the recording has done already."""
        if self.plan.mode != "fork" or self.plan.repeat_tools or not isinstance(request, ToolRequest):
            return
        for entry in self.script.rules.unrepeatable([matched] if matched else self.script.entries):
            if self.script.is_past_the_fork(entry.span):
                is_repeat = has_same_subject(entry.asked(), asked, self.matcher.is_alike)
            else:  # it has been served, so only the very same call would undo that
                is_repeat = self.matcher.is_like(entry, asked)
            if is_repeat and (entry.is_own or entry is matched):
                self.stop(messages.would_repeat(self.script, entry))

    def _repeat(self, request: StepRequest, entry: Entry) -> RecordedResponse | None:
        """The tool runs for real, and the replay goes on after it."""
        if divergence := self.shared.divergence():  # in another process
            self.stop(divergence)
        self._repeating.add(request.span.span_id)
        self.shared.notify(Notice("live", entry.span.name))
        return None

    def runs_for_real(self, span: OpenSpan | None) -> bool:
        """Whether it is in a tool that runs for real amid the replay."""
        return span is not None and any(outer.span_id in self._repeating for outer in span.lineage())

    def _note_doubts(self, request: StepRequest, key: RequestKey, match: Match) -> None:
        """Where the match is less than exact, for the report at the end."""
        if match.tolerated is not None:
            self.shared.notify(Notice("tolerated", messages.tolerated(match.entry, match.tolerated)))
        if self.script.origin.mask_key is None and messages.holds_placeholder(key):
            self.shared.notify(Notice("masked"))
        if isinstance(request, ToolRequest) and (unseen := match.uncompared or messages.unrecorded_argument(key)):
            self.shared.notify(Notice("unseen", f"`{unseen}` of {match.entry.span.name}"))

    def _begin_serving(self, span: OpenSpan, entry: Entry) -> None:
        self._serving[span.span_id] = entry
        if entry.may_go_unseen:  # so the steps inside it could still have been asked for
            inside = {inner.span_id for inner in entry.nested}
            self.excuse(other for other in self.script.entries if inside and other.span.span_id in inside)
        span.note({names.REPLAY_SAVED_USD: entry.saved_usd})
        if span.kind == "tool" and entry.saved_calls:
            span.note({names.REPLAY_SAVED_CALLS: entry.saved_calls})

    def _wait_for_turn(self, request: StepRequest, entry: Entry) -> Generator[float, None, None]:
        # The steps that begin while a stream is open, or a returned coroutine is pending, may be its own caller's.
        if not (request.is_stream or names.TOOL_AWAITED in entry.span.details):
            yield from self._timeouts.hold(entry, request.can_wait)
        yield from self._order.turn_of(entry, request.can_wait)

    def _is_awaited(self, span_id: str) -> bool:
        return span_id not in self.matcher.taken and self._divergence is None and not self.has_gone_live

    def _retry(self, request: ModelRequest) -> RecordedResponse | None:
        entry = self._serving.get(request.span.span_id)
        if entry is None:  # its first attempt went live
            return None
        if request.number > len(entry.exchanges):
            self.stop(f"{entry.label} is tried more than the {len(entry.exchanges)} times that were recorded.")
        asked = self.matcher.key_of(request)
        if request.attempt.is_embedding and without_texts(asked.fields) == entry.asked(request.number).fields:
            return self._serve(entry, request)
        difference = next(self.matcher.differences(entry.asked(request.number), asked), None)
        if difference and not self.plan.loose:
            self.stop(messages.differs(self.script, entry, difference, request.name))
        return self._serve(entry, request)

    def _serve(self, entry: Entry, request: StepRequest) -> RecordedResponse:
        number = request.number if isinstance(request, ModelRequest) else 1
        if entry.span.status == "refused" and number == len(entry.exchanges) and entry.given is None:
            raise recorded_refusal(entry.span)

        def stop(why: str) -> NoReturn:
            self.stop(messages.cannot_be_replayed(self.script, entry, why), request.span)

        received = entry.given or entry.exchanges[number - 1].received
        if received is None:
            stop("its answer was not recorded")
        if entry.given is None and (why := entry.why_unanswerable):
            stop(why)
        if received.masked and not self.plan.is_sealed and not self.plan.accept_masked:
            self.stop(messages.needs_a_decision(self.script, entry))
        if entry.is_reconstructed and isinstance(request, ModelRequest):
            received = reply_to(request.attempt, entry.span, received, stop)
        if entry.is_derived and entry.given is None and not RETURNS_TEXT.get(request.span):
            received = as_data(received)
        response = answer(entry.span, received, request, stop)
        response.saved_usd, response.saved_calls = entry.saved_usd, entry.saved_calls
        return response

    def _check_is_new_work(self, request: StepRequest, asked: RequestKey) -> Generator[float, None, None]:
        """A request that matches nothing is a changed step, unless no recorded step is still to come."""
        can_wait = request.can_wait
        if self.plan.mode == "replay":
            due = self.matcher.untaken()
        elif self._is_past_the_recording or request.span.kind == "request":
            return
        else:
            due = self.still_due()
            if due and ordering.blocks_other_tasks(can_wait):
                due = [
                    entry for entry in due if (entry.span.kind, entry.span.name) == (request.span.kind, request.name)
                ]
            elif due and (
                ordering.others_can_run(can_wait) or len({entry.span.writer for entry in self.script.entries}) > 1
            ):
                patience = BRANCH_PATIENCE_SECONDS + self._longest_silence()
                yield from ordering.until(lambda: not self.still_due(), self.matcher.taken.__len__, patience)
                due = self.still_due()
            if not due:
                return
        if nearest := self.matcher.nearest(asked, due):
            entry, difference = nearest
            has_loose_answer = fits(entry, asked) and not self._would_act(entry)
            explanation = messages.differs(self.script, entry, difference, request.name, offers_loose=has_loose_answer)
            self.stop(explanation + messages.kept_turns(entry, asked))
        self.stop(messages.beyond_the_end(self.script, request.name))

    def still_due(self) -> list[Entry]:
        untaken = self.matcher.untaken()
        begun = {entry.run.trace_id for entry in self.script.entries if entry.span.span_id in self.matcher.taken}
        has_reached_the_run = any(entry.is_own and entry.run.trace_id in begun for entry in self.script.entries)
        awaits_earlier_runs = self.matcher.is_same_program and not has_reached_the_run
        due = [
            entry
            for entry in untaken
            if (entry.is_required or self._must_come_again(entry))
            and (entry.is_own or entry.run.trace_id in begun or awaits_earlier_runs)
        ]
        self._is_past_the_recording = not due
        return due

    def _must_come_again(self, entry: Entry) -> bool:
        """A tool that was in flight must be asked for as it was, or it could run a second time unnoticed."""
        is_tool_in_flight = entry.span.kind == "tool" and entry.was_in_flight and not entry.is_derived
        return self.plan.mode == "resume" and is_tool_in_flight and self.script.rules.will_ask(entry)

    def _longest_silence(self) -> float:
        """The longest that the recorded program went between steps, which it may do again."""
        spans = sorted((entry.span for entry in self.script.entries if entry.is_own), key=lambda span: span.start_ns)
        longest = 0
        last_ns = {span.writer: span.start_ns for span in reversed(spans)}
        for span in spans:
            longest = max(longest, span.start_ns - last_ns[span.writer])
            last_ns[span.writer] = max(last_ns[span.writer], span.end_ns or span.start_ns)
        return min(longest / 1e9, 60)

    def _go_live(self, request: StepRequest) -> RecordedResponse | None:
        if divergence := self.shared.divergence():  # in another process
            self.stop(divergence)
        span = request.span
        if span.kind == "request":
            return None
        self.has_gone_live = True
        # A LangChain model's step has become the request that turned up beneath it, and was counted already.
        replaced = {outer.span_id for outer in span.lineage() if outer.kind == "span"} & self._live_provisional
        if not replaced:
            self.shared.notify(Notice("live"))
        self._live_provisional -= replaced
        if span.is_provisional:
            self._live_provisional.add(span.span_id)
        return None

    def _claim(self, request: StepRequest, asked: RequestKey) -> Match | None:
        *_, root = request.span.lineage()
        may_answer, continued = partial(self._may_answer, root), self.plan.continued_runs
        match = self.matcher.claim_for_call(
            asked, lambda entry: entry.run.trace_id not in continued and may_answer(entry), ANSWERS.get(request.span)
        )
        if match is None and continued and (elsewhere := self.matcher.claim(asked, may_answer)):
            self.stop(messages.continued_elsewhere(elsewhere.entry))
        return match

    def _may_answer(self, root: OpenSpan, entry: Entry) -> bool:
        """A server's requests share a process. The one that goes on must not be told that another's step is its own."""
        if self.plan.mode == "replay" or entry.is_own or root.kind == "process":
            return True
        drawn = self._drawn.get(root.trace_id, [])
        if not any(one.is_own for one in drawn):
            return True
        # Concurrent runs that begin alike may have been given each other's first answers.
        start_ns = entry.span.start_ns
        earlier = (one for one in self._entries_by_run[entry.run.trace_id] if one.span.start_ns < start_ns)
        has_begun_alike = set(map(self.matcher.likeness, drawn)).issuperset(map(self.matcher.likeness, earlier))
        return has_begun_alike and any(step.start_ns < start_ns for step in entry.run.steps)

    @cached_property
    def _entries_by_run(self) -> dict[str, list[Entry]]:
        found: dict[str, list[Entry]] = {}
        for entry in self.script.entries:
            found.setdefault(entry.run.trace_id, []).append(entry)
        return found

    def _link(self, request: StepRequest, entry: Entry) -> None:
        *_, root = request.span.lineage()
        request.span.note({names.REPLAY_OF: entry.span.span_id})
        if root.trace_id not in self._drawn and root.is_open and not entry.is_own:
            root.note({names.PARENT_RUN: entry.run.trace_id})
            root.write()
        self._drawn.setdefault(root.trace_id, []).append(entry)

    def run_replayed_by(self, trace_id: str) -> str | None:
        """The recorded run whose step this live one was last given."""
        return drawn[-1].run.trace_id if (drawn := self._drawn.get(trace_id)) else None

    def excuse(self, entries: Iterable[Entry]) -> None:
        """These steps will not be asked for, because the program starts from state that they had already made."""
        for entry in entries:
            if self.matcher.take(entry):
                self._order.finished.add(entry.span.span_id)
                self.shared.notify(Notice("excused", entry.span.span_id))

    def take_along(self, entries: Iterable[Entry]) -> list[Entry]:
        """These steps are answered by the recorded function around them. Returns those that were still to come."""
        taken = [entry for entry in entries if self.matcher.take(entry)]
        self._order.finished.update(entry.span.span_id for entry in taken)
        return taken

    def stop(self, message: str, span: OpenSpan | None = None) -> NoReturn:
        """It holds for every later step, and is reported at the end even if the program swallows it."""
        if self._divergence is None:
            self._divergence = message
            with suppress(OSError):
                self.shared.notify(Notice("diverged", message))
        error = ReplayDivergedError(self._divergence)
        if span is not None:
            span.refuse(error)
        raise error

    def would_refuse_tool(self, settings: Settings, name: str) -> bool:
        """A denied tool that Lumen could not hold stopped the recording at the answer that asked for it."""
        refused = (entry for entry in self._refused_unheld if entry.span.span_id not in self.matcher.taken)
        return any(self.matcher.is_same_name(entry.span.name, name) for entry in refused)

    def awaits_function(self, tool: str) -> bool:
        return self._awaited_function(tool) is not None

    def _awaited_function(self, tool: str) -> Entry | None:
        """A call that would be done again unseen, if the function that was found for it then is not found now."""
        waiting = (entry for entry in self._of_found_functions if entry.span.span_id not in self.matcher.taken)
        entry = next((entry for entry in waiting if self.matcher.is_same_name(entry.span.name, tool)), None)
        return None if entry is None or self._was_found_later(entry) else entry

    def _was_found_later(self, found: Entry) -> bool:
        """A tool that is imported at its first call had no function until a later answer, which is still to come."""
        before = [one for one in self._entries_by_run[found.run.trace_id] if one.span.start_ns < found.span.start_ns]
        was_unheld = any(names.TOOL_UNHELD in one.span.details and one.span.name == found.span.name for one in before)
        return was_unheld and any(one.span.call and one.span.span_id not in self.matcher.taken for one in before)

    def calls_asked_earlier(self) -> dict[str, str]:
        waiting = (span for span in self._asked_earlier if span.span_id not in self.matcher.taken)
        return {span.details[names.TOOL_ASKED_EARLIER]: span.name for span in waiting}

    @cached_property
    def _asked_earlier(self) -> list[Span]:
        own = (entry.span for entry in self.script.entries if entry.is_own)
        return [span for span in own if names.TOOL_ASKED_EARLIER in span.details]

    @cached_property
    def _of_found_functions(self) -> list[Entry]:
        script = self.script
        found = (entry for entry in script.entries if entry.is_own and names.TOOL_FOUND in entry.span.details)
        is_guarded = self.plan.mode == "fork" and not self.plan.repeat_tools
        return [entry for entry in script.rules.unrepeatable(found) if entry.action != "live" or is_guarded]

    @cached_property
    def _refused_unheld(self) -> list[Entry]:
        served = (entry for entry in self.script.entries if entry.action == "serve")
        return [entry for entry in served if entry.span.status == "refused" and names.TOOL_UNHELD in entry.span.details]

    def began_run(self, root: OpenSpan) -> None:
        if self.plan.mode != "replay":
            link = names.RESUMES if self.plan.mode == "resume" else names.FORKS
            root.note({link: self.script.run.trace_id, names.PARENT_RUN: self.script.run.trace_id})

    def ended(self, span: OpenSpan, end: End, result: bytes | None) -> None:
        self._live_provisional.discard(span.span_id)
        self._repeating.discard(span.span_id)
        if entry := self._serving.pop(span.span_id, None):
            self._order.finished.add(entry.span.span_id)

    def missed_cache(self, key: str) -> bool:
        return self._cache_misses.take(key)

    def repeats(self, event: Logged) -> bool:
        key = event.type, event.message
        if self.has_gone_live or not self._events_to_come[key]:
            return False
        self._events_to_come[key] -= 1
        return True

    @cached_property
    def _events_to_come(self) -> Counter[tuple[str, str | None]]:
        """Each earlier attempt logged them from the program's start, so their counts overlap and do not add up."""
        counts: Counter[tuple[str, str | None]] = Counter()
        if isinstance(source := self.script.source, HoldsEvents):
            for generation in self.script.generations:
                counts |= Counter((event.type, event.message) for event in source.events(*generation.runs))
        return counts

    def unrecorded_request(self, method: str, url: str) -> None:
        if self.plan.mode == "replay":
            self.stop(
                f"The program sends {method} {url} through a provider's SDK. That is no model call, so it was not "
                "recorded, and a replay sends nothing.\nMake that request inside a @tool, and record again."
            )

    def unseen_connection(self, connection: UnseenConnection) -> None:
        if self._divergence is None and Allowed(self.plan.allow).host(connection.host, 443):
            return
        if self._divergence is not None or self.plan.mode == "replay" or self._is_still_replaying():
            self.stop(messages.unseen_connection(connection.library, connection.host))

    def _is_still_replaying(self) -> bool:
        if self.has_gone_live or self._is_past_the_recording:
            return False
        return bool(self.still_due()) and not self.shared.has_gone_live()

    def unchecked(self, activity: str) -> None:
        self.stop(f"A fault in Lumen while {activity} keeps this step from being matched with the recording.")


class BrokenReplay(Gate):
    """Stands in when a process cannot read the recording, so that it does not go live."""

    is_replay = True

    def __init__(self, message: str) -> None:
        self._message = message

    def before(self, request: StepRequest) -> Decision:
        raise ReplayDivergedError(self._message)

    def before_io(self, request: IoRequest) -> RecordedResponse | None:
        raise ReplayDivergedError(self._message)

    def unrecorded_request(self, method: str, url: str) -> None:
        raise ReplayDivergedError(self._message)

    def unseen_connection(self, connection: UnseenConnection) -> None:
        raise ReplayDivergedError(self._message)

    def unchecked(self, activity: str) -> None:
        raise ReplayDivergedError(self._message)


def replay_gate_in(gates: Sequence[Gate]) -> ReplayGate | None:
    return next((gate for gate in gates if isinstance(gate, ReplayGate)), None)
