"""Follow each tool call from the answer that asks for it to the request that carries its result."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import chain
from typing import Any

from opentelemetry.context import Context

from lumen_otel.core.dialects import Reply
from lumen_otel.core.system.clock import now_ns
from lumen_otel.core.system.event_loops import place_here
from lumen_otel.core.system.lru import LRU
from lumen_otel.core.system.own_code import is_programs_own
from lumen_otel.errors import StepRefusedError
from lumen_otel.integrations.frameworks.agent_spans import hold as hold_refusal
from lumen_otel.integrations.http.refusals import for_caller
from lumen_otel.integrations.patching import Patches
from lumen_otel.integrations.tools import messages
from lumen_otel.integrations.tools.agreement import agree, is_given, takes
from lumen_otel.integrations.tools.catalogue import Catalogue
from lumen_otel.integrations.tools.due import DueCall, DueCalls, nearest_first
from lumen_otel.integrations.tools.holding import HeldFunction
from lumen_otel.integrations.tools.unheld import UnheldCall
from lumen_otel.integrations.tools.watch import EffectWatch
from lumen_otel.recording import effects
from lumen_otel.recording.callers import frames
from lumen_otel.recording.conversation import HOLDS_ITS_TOOLS
from lumen_otel.recording.open_span import OpenSpan
from lumen_otel.recording.recorder import Recorder
from lumen_otel.recording.retry_loops import names_lumens_error
from lumen_otel.recording.steps.attempt import Attempt

_MOST_UNHELD = 10_000
_MOST_WITHHELD = 64
_NEWEST_CALLS = 16  # that an effect is compared with
_CUT_NAME = 256  # bytes of the chunk before, in case a name is cut between two


class _Stream:
    """An answer that is still arriving."""

    def __init__(self, attempt: Attempt, context: Context) -> None:
        self.attempt = attempt
        self.context = context
        self.calls: list[DueCall] = []  # those that it has been seen to ask for
        self.previous_chunk = b""
        self.read_to_ns = 0  # the time of the last chunk that they were read from


class Following:
    """The `Conversation` of one recorder."""

    def __init__(self, recorder: Recorder, patches: Patches, drivers: set[str]) -> None:
        self._recorder = recorder
        self._drivers = drivers  # those in C that the program has connected through
        self.catalogue = Catalogue(patches)
        self._due = DueCalls(recorder)
        self._unheld: LRU[DueCall, UnheldCall] = LRU(_MOST_UNHELD)
        self._withheld: LRU[int, StepRefusedError] = LRU(_MOST_WITHHELD)  # by the request that got no answer
        self._streams: dict[OpenSpan, _Stream] = {}
        self._watch = EffectWatch(patches, lambda: bool(self._unheld or self._streams), self._unheld_here)

    def streaming(self, span: OpenSpan, attempt: Attempt, context: Context) -> None:
        if _has_a_framework(span):
            return
        offered = messages.offered(attempt)
        self._find(span, offered)
        if not (plain := [name for name in offered if not self.catalogue[name].has_seam]):
            return
        for earlier in [*self._streams]:
            if not earlier.is_open:
                self._streams.pop(earlier, None)
        stream = self._streams[span] = _Stream(attempt, context)
        unheld = [name for name in plain if not self.catalogue[name].codes]
        if unheld:
            self._watch.start()
        if self._is_a_trial:
            attempt.inspects = partial(self._inspect_in_trial, span, stream)
        elif denied := [name for name in unheld if self._is_denied(span, attempt, name)]:
            attempt.inspects = partial(self._inspect, span, stream, [f'"{name}"'.encode() for name in denied])

    def _inspect(self, span: OpenSpan, stream: _Stream, denied: list[bytes], chunk: bytes) -> None:
        """The program may act on a call before the stream ends, so it must not see even the name."""
        text, stream.previous_chunk = stream.previous_chunk + chunk, chunk[-_CUT_NAME:]
        if any(name in text for name in denied):
            stream.read_to_ns = 0
            self._refuse_denied(self._read_ahead(span, stream), stream.attempt)

    @property
    def _is_a_trial(self) -> bool:
        return any(gate.is_trial for gate in self._recorder.gates)

    def _inspect_in_trial(self, span: OpenSpan, stream: _Stream, chunk: bytes) -> None:
        """A call is judged by its arguments, as soon as they are whole and the program could act on them."""
        if b"}" in chunk:
            stream.read_to_ns = 0
            calls = self._read_ahead(span, stream)
            self._refuse_denied([due for due in calls if due.asked.arguments.keys() - {"input"}], stream.attempt)

    def answered(self, span: OpenSpan, attempt: Attempt, context: Context) -> None:
        stream = self._streams.pop(span, None)
        if attempt.reply is None or span.kind == "span" or _has_a_framework(span):
            return
        if stream is None:
            self._find(span, attempt.reply.tool_calls)
        calls = self._expect(span, stream or _Stream(attempt, context), attempt.reply)
        if attempt.state == "complete":
            self._refuse_denied(calls, attempt)

    def _find(self, span: OpenSpan, tools: Iterable[str]) -> None:
        if span.destination.settings.find_tools:
            self.catalogue.find(set(tools), span.trace_id)

    def _read_ahead(self, span: OpenSpan, stream: _Stream) -> list[DueCall]:
        if stream.read_to_ns == stream.attempt.last_ns:
            return stream.calls
        stream.read_to_ns = stream.attempt.last_ns
        reply = stream.attempt.reply_so_far()
        return stream.calls if reply is None else self._expect(span, stream, reply)

    def _expect(self, span: OpenSpan, stream: _Stream, reply: Reply) -> list[DueCall]:
        """Make the reply's calls due, or bring them up to date if the stream was read ahead."""
        *_, root = span.lineage()
        if root.kind == "process":
            self._due.implicit_run = span.limits.origin_id
        is_polled = span.kind == "request"  # a job's answer, which the program may fetch many times
        known_ids = {due.asked.id for due in self._due.of_run(span.limits.origin_id)} - {None} if is_polled else ()
        for number, asked in enumerate(messages.asked_in(stream.attempt, reply)):
            if number < len(stream.calls):
                stream.calls[number].asked = asked
            elif asked.id not in known_ids:
                due = DueCall(asked, span, stream.context, now_ns())
                due.is_denied = self._is_denied(span, stream.attempt, asked.name)
                stream.calls.append(due)
                if (oldest := self._due.next_to_drop(due.run)) is not None:
                    self._retire(oldest)
                self._due.add(due)
                self._stand_ready(due, stream.attempt)
        return stream.calls

    def _stand_ready(self, due: DueCall, attempt: Attempt) -> None:
        known = self.catalogue[due.asked.name]
        if known.has_seam:
            return
        lacks_function = not self._could_take(due)
        is_forced = not (known.was_missed or known.is_confirmed) and messages.is_forced(attempt)
        awaits_function = not known.was_missed and bool(known.codes)
        unheld = UnheldCall(self._recorder, due, frames(), is_forced=is_forced, awaits_function=awaits_function)
        self._unheld.put(due, unheld)
        self._watch.start()
        if not known.is_confirmed and unheld.has_a_pool(has_function=False):
            unheld.may_leave_the_process()
        if lacks_function and not self._recorder.is_silent:
            self._watch.include_open_connections()
            unheld.watch_open_files()

    def _is_denied(self, span: OpenSpan, attempt: Attempt, tool: str) -> bool:
        settings = span.destination.settings
        if not any(gate.would_refuse_tool(settings, tool) for gate in self._recorder.gates):
            return False
        # An allowlist names the tools that do something, and not the schemas of structured output.
        return not (settings.tool_allowlist is not None and not settings.tool_denylist and messages.is_forced(attempt))

    def _refuse_denied(self, calls: list[DueCall], attempt: Attempt) -> None:
        for due in calls:
            unheld = self._unheld.get(due)
            if unheld is None:
                continue
            is_denied = due.is_denied and not self._could_take(due)
            if not (is_denied or self._must_be_asked(due) or self._is_held_back(due, unheld, attempt)):
                continue
            step = unheld.begin()
            try:
                step.admit()
            except StepRefusedError as refusal:
                hold_refusal(step.span, refusal)
                step.finish(None, refusal)
                for other in calls:
                    self._retire(other)
                self._withheld.put(_identity(due.run, attempt), refusal)
                raise for_caller(refusal) from None

    def _is_held_back(self, due: DueCall, unheld: UnheldCall, attempt: Attempt) -> bool:
        if not self._is_a_trial or unheld.was_judged:
            return False
        unheld.was_judged = True
        has_function = self._could_take(due) and not unheld.has_a_pool(has_function=False)
        name, arguments, is_forced = due.asked.name, due.asked.arguments, messages.is_forced(attempt)
        return any(
            gate.holds_back(due.asker, name, arguments, has_function=has_function, is_forced=is_forced)
            for gate in self._recorder.gates
        )

    def _must_be_asked(self, due: DueCall) -> bool:
        """A replay stops at a tool that was found then and is not now, since nothing would keep it from running."""
        name = due.asked.name
        if self.catalogue[name].codes or due.asker.destination.settings.tool_functions:
            return False
        return any(gate.awaits_function(name) for gate in self._recorder.gates)

    def _could_take(self, due: DueCall) -> bool:
        """Whether a held function has parameters for it. One that merely shares the name would let the tool run."""
        known = self.catalogue[due.asked.name]
        fits = known.is_confirmed or any(takes(code, due.asked.arguments) for code in known.codes)
        return fits and not known.was_missed

    def call_made_by(self, held: HeldFunction, arguments: Mapping[str, Any], context: Context) -> DueCall | None:
        if (due := self._due.claim(held.tools, arguments, context)) is None and self._streams:
            self._read_streams_ahead(context)
            due = self._due.claim(held.tools, arguments, context)
        if due is None and self._is_a_trial:  # whatever the program has made of a live answer's arguments
            live = (due for due in self._waiting(self._due.run_of(context), context) if not due.asker.replayed)
            due = next((due for due in live if due.asked.name in held.tools and due.claim()), None)
        if due is None and held.named_as is not None:
            waiting = self._waiting(self._due.run_of(context), context)
            return next((due for due in waiting if is_given(due.asked, arguments) and due.claim()), None)
        return due

    def call_made_by_fields(self, held: HeldFunction, fields: Mapping[str, Any], context: Context) -> DueCall | None:
        """As in `Refund(**arguments).run()`."""
        calls = (due for due in self._due.of_run(self._due.run_of(context)) if due.asked.name in held.tools)
        given = {name: fields[name] for due in calls for name in due.asked.arguments if name in fields}
        return self._due.claim(held.tools, given, context) if given else None

    def is_elsewhere(self, due: DueCall, context: Context) -> bool:
        """Whether another run asked for it."""
        return due.run != self._due.run_of(context)

    def _read_streams_ahead(self, context: Context) -> None:
        run = self._due.run_of(context)
        for span, stream in [*self._streams.items()]:
            if span.is_open and run in (None, span.limits.origin_id):
                self._read_ahead(span, stream)

    def _waiting(self, run: str | None, context: Context) -> list[DueCall]:
        return nearest_first(due for due in self._due.of_run(run) if due.is_waiting and due.may_run_in(context))

    def step_began(self, span: OpenSpan, name: str, arguments: Mapping[str, Any], call_id: str | None) -> None:
        above = Context() if span.parent is None else span.parent.context(Context())
        waiting = self._waiting(span.limits.origin_id, above)
        of_its_name = [due for due in waiting if due.asked.name == name]
        by_id = (due for due in waiting if call_id and due.asked.id == call_id)
        agreeing = (due for due in of_its_name if agree(due.asked.arguments, arguments))
        if due := next(filter(DueCall.claim, chain(by_id, agreeing, of_its_name)), None):
            self.catalogue[due.asked.name].has_seam = True
            self.take(due, span)
            return
        # It may be the call under another name, or only one thing that the call does, so the watch goes on.
        for due in waiting:
            if (unheld := self._unheld.get(due)) and unheld.covered_by is None and is_given(due.asked, arguments):
                unheld.covered_by = span
                return

    def take(self, due: DueCall, step: OpenSpan) -> None:
        due.begin(step)
        known = self.catalogue[due.asked.name]
        known.is_confirmed, known.was_missed = True, False
        if (unheld := self._unheld.pop(due, None)) is not None:
            unheld.give_way_to(step)

    def step_denied(self, span: OpenSpan, refusal: StepRefusedError) -> None:
        for due in self._due.of_run(span.limits.origin_id):
            if due.step is span:
                due.refusal = refusal

    def traced_by_another(self, trace_id: str, name: str) -> None:
        """Lumen's own step is the one to count, since only that says what a replay may do."""
        for due in self._due.of_run(trace_id):
            unheld = self._unheld.get(due)
            if unheld is not None and due.asked.name == name and not unheld.has_run:
                unheld.has_run = True
                unheld.begin()
                return

    def asking(self, attempt: Attempt, context: Context) -> StepRefusedError | None:
        run = self._due.run_of(context)
        withheld = self._withheld.get(_identity(run, attempt)) if self._withheld else None
        if withheld is not None and _a_library_caught(withheld):
            return withheld  # its retry would pay for the same answer
        if not (calls := self._due.of_run(run)):
            return None
        if any(due.refusal for due in calls) and (refusal := self._refusal_passed_on(attempt, calls)):
            return refusal
        # Once whoever asked goes on, a call that was made is over, even if its result is sent as a user's words.
        place = place_here()
        made = [due for due in calls if due.step is not None and not due.is_running and due.place == place]
        if len(made) < len(calls):  # else the messages need not be parsed
            for result in messages.results_in(attempt):
                if (answered := self._answered_by(result, calls)) is not None:
                    calls.remove(answered)
                    self._deliver(answered, result.response)
        for due in made:
            self._due.remove(due)
        return None

    def _refusal_passed_on(self, attempt: Attempt, calls: list[DueCall]) -> StepRefusedError | None:
        """A framework would show a denial to the model and go on spending. So that request is refused, and its retries.

        A later turn of the same conversation is not.
        """
        length = len(attempt.request.history)
        for result in messages.results_in(attempt):
            due = self._answered_by(result, calls)
            if due and due.refusal and due.passed_on_at in (None, length) and _a_library_caught(due.refusal):
                due.passed_on_at = length
                return due.refusal
        return None

    def _deliver(self, due: DueCall, response: Any) -> None:
        self._due.remove(due)
        if (unheld := self._unheld.pop(due, None)) is not None:
            known, has_function = self.catalogue[due.asked.name], self._could_take(due)
            known.was_missed = known.was_missed or unheld.covered_by is None
            known.was_ever_missed |= known.was_missed
            unheld.end_with_result(response, self._drivers, has_function=has_function or known.is_confirmed)

    def _answered_by(self, result: messages.Result, calls: list[DueCall]) -> DueCall | None:
        """Some servers give every call one id, or none, and some clients make up their own."""
        by_id = [due for due in calls if result.id is not None and due.asked.id == result.id]
        if not by_id and self._due.was_removed(result.id):
            return None
        if (repeated := result.call) is None:
            alike = by_id or [due for due in calls if due.asked.name == result.name]
        else:
            alike = [due for due in by_id or calls if due.asked[1:] == repeated[1:]] or by_id
        # Of concurrent conversations that ask alike: the one that asked from here, else one whose tool has run.
        alike = nearest_first(alike)
        made = (due for due in alike if due.step is not None and not due.is_running)
        own = (due for due in alike[:1] if due.place == place_here())
        return next(chain(own, made, alike), None)

    def began_io(self, context: Context) -> None:
        """A run's last call may get no result, and is a step all the same if a function carries it out."""
        if (unheld := self._watch.carried_out(context)) is not None and not unheld.is_in_doubt:
            unheld.has_run = True
            unheld.begin()

    def gave_input(self, command: object, is_over: Callable[[], bool]) -> None:
        self._watch.put_down(lambda: effects.command(command), is_over)

    def run_ended(self, trace_id: str) -> None:
        for due in self._due.of_run(trace_id):
            self._end_unanswered(due)
        self._due.end_run(trace_id)

    def _retire(self, due: DueCall) -> None:
        self._due.remove(due)
        self._end_unanswered(due)

    def _end_unanswered(self, due: DueCall) -> None:
        if (unheld := self._unheld.pop(due, None)) is not None:
            unheld.end_unanswered()

    def _unheld_here(self, context: Context) -> list[UnheldCall]:
        if self._streams:
            self._read_streams_ahead(context)
        newest = self._due.of_run(self._due.run_of(context))[-_NEWEST_CALLS:]
        return [unheld for due in newest if (unheld := self._unheld.get(due)) and due.may_run_in(context)]


def _identity(run: str | None, attempt: Attempt) -> int:
    return hash((run, *attempt.request.fields.items(), *attempt.request.history))


def _a_library_caught(refusal: StepRefusedError) -> bool:
    """A traceback starts at the frame that caught its error."""
    if refusal.__traceback__ is None:
        return False
    catcher = refusal.__traceback__.tb_frame
    return not (is_programs_own(catcher.f_globals) or names_lumens_error(catcher))


def _has_a_framework(span: OpenSpan) -> bool:
    """One that holds its tools. A plain loop inside one of those tools is none of its business."""
    nearest = next((outer for outer in span.lineage() if outer.kind in ("agent", "tool")), None)
    return bool(HOLDS_ITS_TOOLS.get(nearest))
