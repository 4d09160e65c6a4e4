"""Answer a trial's steps from the recording while they match, let model calls go live, and hold any tool that acts."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NoReturn

from lumen_otel.core.config import Settings, matches_any
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.arguments import Argument
from lumen_otel.errors import BudgetExceededError, ReplayDivergedError, StepRefusedError
from lumen_otel.recording.conversation import ANSWERS, IS_UNHELD
from lumen_otel.recording.gates import Decision
from lumen_otel.recording.open_span import OpenSpan
from lumen_otel.recording.step_requests import (
    ModelRequest,
    RecordedResponse,
    StepRequest,
    ToolRequest,
    UnseenConnection,
)
from lumen_otel.replay import messages
from lumen_otel.replay.entry import Entry
from lumen_otel.replay.gate import ReplayGate
from lumen_otel.replay.match.loose import fits
from lumen_otel.replay.match.matcher import Match
from lumen_otel.replay.plan import Notice, SharedState
from lumen_otel.replay.script import Script
from lumen_otel.replay.trial import log
from lumen_otel.replay.trial.borrowing import borrowed, paid_before
from lumen_otel.replay.trial.calls import (
    call_of,
    claim_as_asked,
    forms_of_answers,
    mcp_tools,
    recorded_call,
    tools_not_called,
)
from lumen_otel.replay.trial.hosted import side_effect_of
from lumen_otel.replay.trial.pairing import Pairing
from lumen_otel.storage.journal.callees import without_texts
from lumen_otel.storage.journal.records import End
from lumen_otel.storage.requests.request_key import RequestKey

# These are the program's own behaviour, as they would be in production. Any other refusal is the trial's.
_RULES_OF_A_RUN = ("max_iterations", "max_cost_per_run", "max_cost_usd", "max_repeats", "context_budget")
_TOOL_LISTS = ("tool_denylist", "tool_allowlist")


class TrialGate(ReplayGate):
    """The first gate of each process in a trial's re-run. What it lets go live still has to pass the limits."""

    is_trial = True

    def __init__(self, script: Script, shared: SharedState, settings: Settings) -> None:
        super().__init__(script, shared, settings)
        assert script.plan.trial is not None
        self.options = script.plan.trial
        self.pairing = Pairing(script, shared, self.matcher)
        self._has_differed = False
        self._paying: set[str] = set()  # the live model calls in flight
        self._recorded_refusal: StepRefusedError | None = None

    def before(self, request: StepRequest) -> Decision:
        self.check_not_ended()
        if isinstance(request, ToolRequest) and request.runs_again:
            return None
        try:
            if isinstance(request, ModelRequest) and request.number > 1:
                return self._retry(request)
            key = self.matcher.key_of(request)
            if self.matcher.is_delegating(key):
                return None  # the call that it makes in turn is the one that was recorded
            if not self.pairing.pair(request.span, key):
                return (yield from self._of_another_run(request, key))
            if isinstance(request, ModelRequest):
                return (yield from self._model_call(request, key))
            return (yield from self._tool_call(request, key))
        except StepRefusedError as refusal:
            self._recorded_refusal = refusal
            raise

    def check_not_ended(self) -> None:
        if ending := self._divergence or self.shared.divergence():
            self.stop(ending)

    def _match(self, request: StepRequest, key: RequestKey) -> Match | None:
        def is_eligible(entry: Entry) -> bool:
            return self.pairing.may_answer(request.span, entry)

        match = self.matcher.claim_for_call(key, is_eligible, ANSWERS.get(request.span))
        if match is None and isinstance(request, ModelRequest) and request.attempt.is_embedding:
            return self.matcher.claim(key._replace(fields=without_texts(key.fields)), is_eligible)
        return match or self.matcher.claim(key, is_eligible)  # a live answer may use a recorded call's id anew

    def _answer(self, request: StepRequest, entry: Entry) -> Decision:
        request.span.note({names.REPLAY_OF: entry.span.span_id})
        self._drawn.setdefault(request.span.trace_id, []).append(entry)
        self._begin_serving(request.span, entry)
        if not (self._has_differed or self.has_gone_live):  # else the steps that it would wait for may never come
            yield from self._wait_for_turn(request, entry)
        if entry.is_own:
            self.shared.notify(Notice("free", entry.span.span_id))
        return self._serve(entry, request)

    def _of_another_run(self, request: StepRequest, key: RequestKey) -> Decision:
        """It gets its recorded answers in order, however its requests have changed."""
        if not self.pairing.is_over():
            entry = match.entry if (match := self._match(request, key)) else None
            due = (one for one in self.matcher.untaken() if self.pairing.may_answer(request.span, one))
            entry = entry or next((one for one in due if fits(one, key) and self.matcher.take(one)), None)
            if entry is not None and entry.action == "serve":
                return (yield from self._answer(request, entry))
        raise ReplayDivergedError(f"This is not the run that is being tried, so {request.name} gets no answer.")

    def _model_call(self, request: ModelRequest, key: RequestKey) -> Decision:
        endpoint = request.attempt.target.endpoint
        # An embedding or a count of tokens is the same each time, so it is never worth asking again.
        is_sampled = endpoint.billable and not request.attempt.is_embedding
        must_be_live = is_sampled and self._is_live()
        match = self._match(request, key)
        if match is not None and match.entry.action == "serve" and not must_be_live:
            self._note_if_masked(match.entry)
            return (yield from self._answer(request, match.entry))
        if match is None or match.entry.action != "serve":
            self._note_difference(request, key)
        if paid := paid_before(self.script, self.matcher, key):
            log.note(self.shared, log.Paid(request.span.span_id, paid.span.cost_usd))
            self._serving[request.span.span_id] = paid
            request.span.note({names.REPLAY_OF: paid.span.span_id})
            if is_sampled:
                self._go_live(request)
            return self._serve(paid, request)
        self._check_may_go_live(request)
        self._paying.add(request.span.span_id)
        self._repeating.add(request.span.span_id)
        is_in_a_tool = self.runs_for_real(request.span.parent)
        return self._go_live(request) if is_sampled and not is_in_a_tool else None

    def _is_live(self) -> bool:
        self.has_gone_live = self.has_gone_live or self.shared.has_gone_live()
        return self.has_gone_live

    def _check_may_go_live(self, request: ModelRequest) -> None:
        attempt, wanted = request.attempt, self.options.model
        if effect := side_effect_of(attempt):
            self.stop(f"The request to {request.name} was not sent, since it {effect}.")
        if wanted and attempt.target.endpoint.takes_another_model and attempt.request.model != wanted:
            self.stop(
                f"Lumen cannot put {wanted} in place of {request.name} in this request: it is signed, or does not "
                "pass an HTTP client that Lumen knows. Change the model in the program."
            )
        if self.options.max_cost_usd is None:
            self._stop_trial(f"It needs a live call to {request.name}, and no --max-cost was given.")

    def _tool_call(self, request: ToolRequest, key: RequestKey) -> Decision:
        if IS_UNHELD.get(request.span):  # no answer can reach it, so only a call that must not run comes here
            return self._unheld_call(request, key)
        is_readonly = request.is_readonly
        if match := self._match(request, key):
            if match.entry.action == "serve":
                self._note_if_masked(match.entry)
                return (yield from self._answer(request, match.entry))
            if not is_readonly or self.options.offline:
                self.stop(f"{match.entry.label}, {match.entry.span.title}, has no recorded result that can be used.")
            return self._repeat(request, match.entry)
        call = call_of(request.span.start.name, key)
        if earlier := self._called_before(key):
            if not (is_readonly or self.script.rules.is_safe(earlier.span)):
                log.note(self.shared, log.Acted(call, None, "repeated"))
            request.span.note({names.REPLAY_OF: earlier.span.span_id})
            return self._serve(earlier, request)
        self._note_difference(request, key)
        recorded = self._nearest_call(key)
        if is_readonly and not self.options.offline:
            if not self.runs_for_real(request.span.parent):
                log.note(self.shared, log.Acted(call, recorded, "ran"))
            self._repeating.add(request.span.span_id)
            return None
        if is_readonly and (other := borrowed(self.script, self.matcher, request.name, key)):
            log.note(self.shared, log.Acted(call, recorded, "borrowed"))
            request.span.note({names.REPLAY_OF: other.span.span_id, names.BORROWED_FROM: other.run.trace_id})
            return self._serve(other, request)
        self.hold(call, recorded)

    def _unheld_call(self, request: ToolRequest, key: RequestKey) -> RecordedResponse | None:
        if (lost := self._awaited_function(request.name)) and not any(self.matcher.differences_from(lost, key)):
            self.stop(messages.function_is_gone(lost))
        self._note_difference(request, key)
        self.hold(call_of(request.span.start.name, key), self._nearest_call(key))

    def holds_back(
        self, asker: OpenSpan, name: str, arguments: Mapping[str, Any], *, has_function: bool, is_forced: bool
    ) -> bool:
        """Code that Lumen does not hold may run only as in a replay: for a recorded call, and under the seal."""
        if self.pairing.is_another_run(asker):
            return False
        key = self.matcher.key_of_tool(name, {field: Argument(value).encoded for field, value in arguments.items()})
        named = [entry for entry in self._own_tools if self.matcher.is_same_name(entry.span.name, name)]
        alike = [one for one in named if one.may_go_unseen and not any(self.matcher.differences_from(one, key))]
        if any(claim_as_asked(self.shared, entry) for entry in alike) or asker.replayed:
            return False
        is_readonly = matches_any(name, asker.destination.settings.readonly_tools)
        held = [entry for entry in named if not entry.may_go_unseen]
        has_a_seam = name in mcp_tools(self.script) or any(names.TOOL_FOUND not in one.span.details for one in held)
        if has_a_seam or (has_function and (is_readonly or held)):
            return False  # the call itself will come before this gate
        was_a_form = any(self.matcher.is_same_name(form, name) for form in forms_of_answers(self.script))
        if was_a_form or (is_forced and all(entry.may_be_no_tool for entry in named)):
            return False  # it is the form of an answer, for which nothing runs
        if is_readonly and not self.options.offline:
            call = call_of(asker.destination.masker.name(name), key)
            log.note(self.shared, log.Acted(call, self._nearest_call(key), "ran"))
            return False
        return True

    @cached_property
    def _own_tools(self) -> list[Entry]:
        return [entry for entry in self.script.entries if entry.is_own and entry.span.kind == "tool"]

    def _called_before(self, key: RequestKey) -> Entry | None:
        served = (entry for entry in reversed(self._own_tools) if entry.action == "serve")
        return next((entry for entry in served if not any(self.matcher.differences_from(entry, key))), None)

    def _nearest_call(self, key: RequestKey) -> log.Call | None:
        """Of those still to come: one of the same tool, or else the next."""
        due = tools_not_called(self.script, self.shared)
        of_its_tool = [entry for entry in due if entry.asked().fields["(tool)"] == key.fields["(tool)"]]
        nearest = self.matcher.nearest(key, of_its_tool)
        return recorded_call(nearest[0] if nearest else due[0]) if due else None

    def _note_difference(self, request: StepRequest, key: RequestKey) -> None:
        if self._has_differed:
            return
        self._has_differed = True
        differed = log.Differed(request.span.start.name)
        due = [entry for entry in self.matcher.untaken() if entry.is_own and not entry.span.is_indexing]
        if nearest := self.matcher.nearest(key, [one for one in due if one.span.kind == request.span.kind] or due):
            entry, difference = nearest
            differed = log.Differed(differed.title, entry.number, *difference)
        log.note(self.shared, differed)

    def _note_if_masked(self, entry: Entry) -> None:
        if entry.is_masked:
            self.remark("The recording has masked values, so the program was given placeholders.")

    def remark(self, text: str) -> None:
        log.note(self.shared, log.Remark(text))

    def hold(self, call: log.Call, recorded: log.Call | None, *, is_a_tool: bool = True) -> NoReturn:
        log.note(self.shared, log.Acted(call, recorded, "held", is_a_tool))
        self.stop(f"The recording has no answer for {call}, so the trial held it, and ends here.")

    def _stop_trial(self, why: str) -> NoReturn:
        log.note(self.shared, log.Stopped(why))
        self.stop(why)

    def refused(self, refusal: StepRefusedError) -> None:
        is_a_limits = isinstance(refusal, BudgetExceededError) and refusal is not self._recorded_refusal
        if is_a_limits and refusal.rule not in (*_RULES_OF_A_RUN, *_TOOL_LISTS) and self._divergence is None:
            self._divergence = str(refusal)
            log.note(self.shared, log.Stopped(self._divergence))
            self.shared.notify(Notice("diverged", self._divergence))

    def began_run(self, root: OpenSpan) -> None:
        root.note({names.TRIES: self.script.run.trace_id, names.TRIAL_ID: self.options.id})
        root.write()  # it must never pass for a production run, however its process ends
        log.note(self.shared, log.Began(root.trace_id))

    def ended(self, span: OpenSpan, end: End, result: bytes | None) -> None:
        if span.span_id in self._paying:
            self._paying.discard(span.span_id)
            if end.call is not None and (end.status != "refused" or end.call.attempts > 1):
                log.note(self.shared, log.Paid(span.span_id, end.call.cost.usd))
        elif span.span_id in self._repeating and end.failure is not None and end.status == "error":
            self.remark(f"{span.start.name} ran for real, and failed: {end.failure}. --offline keeps it from running.")
        if span.parent is None:
            has_failed = end.status in ("error", "refused")
            log.note(self.shared, log.Ended(span.trace_id, str(end.failure or end.status) if has_failed else None))
        super().ended(span, end, result)

    def unrecorded_request(self, method: str, url: str) -> None:
        if method not in ("GET", "HEAD") or self.options.offline:
            self.stop(
                f"The program sends {method} {url} through a provider's SDK. That is no model call, so it is held."
            )

    def unseen_connection(self, connection: UnseenConnection) -> None:
        if not connection.is_in_a_model_call:
            self.stop(messages.unseen_connection(connection.library, connection.host))
