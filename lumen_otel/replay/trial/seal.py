"""What a trial does with I/O that its recording cannot answer: a read is made, and anything else is not."""

from __future__ import annotations

import errno
import re
from typing import NoReturn

from opentelemetry import context as otel_context

from lumen_otel.core.config import Settings, matches_any
from lumen_otel.recording import callers, effects
from lumen_otel.recording.effects import Effect
from lumen_otel.recording.gates import Decision
from lumen_otel.recording.open_span import span_in
from lumen_otel.recording.step_requests import IoRequest, RecordedResponse, StepRequest
from lumen_otel.replay.entry import Entry
from lumen_otel.replay.io_gate import IoGate
from lumen_otel.replay.io_script import IoEntry, likeness_of
from lumen_otel.replay.plan import Notice
from lumen_otel.replay.seal import Seal
from lumen_otel.replay.trial import log
from lumen_otel.replay.trial.calls import call_of, mcp_tools
from lumen_otel.replay.trial.gate import TrialGate
from lumen_otel.replay.trial.scratch import Scratch
from lumen_otel.storage.journal.callees import STORE_FIELD
from lumen_otel.storage.requests.request_key import RequestKey

# Not `google.auth.transport`, through which every request to Google's cloud passes.
_FETCHES_CREDENTIALS = re.compile(
    r"(botocore\.credentials|azure\.identity|google\.oauth2\.(_client|reauth|sts)"
    r"|google\.auth\.(compute_engine|impersonated_credentials))(\.|$)"
)


class TrialIoGate(IoGate):
    """Answers what matches, and leaves the rest to the seal, which asks it for the nearest recorded request."""

    def _check_is_new(self, request: IoRequest, asked: RequestKey, recorded: list[IoEntry]) -> None:
        """A change is what a trial is for."""

    def _may_answer(self, entry: Entry) -> bool:
        return True

    def _has_gone_live(self) -> bool:
        return False

    def call_of(self, request: IoRequest) -> log.Call:
        return call_of(self._matcher.name_of(request), self._matcher.key_of_io(request))

    def read_before(self, request: IoRequest) -> RecordedResponse | None:
        """The answer to the very same read, which the program has had already."""
        asked = self._matcher.key_of_io(request)
        for entry in reversed(self._like(request)):
            if not any(self._matcher.differences_from(entry, asked)):
                request.recorded = entry.span
                return self._answer(entry)
        return None

    def twin_of(self, request: IoRequest) -> IoEntry | None:
        """The recorded call of the same URL, program or function whose place it takes."""
        untaken = self._untaken(self._like(request))
        nearest = self._nearest(self._matcher.key_of_io(request), [one for one in untaken if one.is_own] or untaken)
        return None if nearest is None else nearest[0]

    def answer_as(self, request: IoRequest, twin: IoEntry) -> RecordedResponse | None:
        """None unless it is a write whose content the program is unlikely to need back."""
        received = twin.exchanges[0].received
        gave_nothing = received is not None and received.body == b"null" and not received.effects
        if not (request.api == "io.http" or gave_nothing) or not self._matcher.take(twin):
            return None
        request.recorded = twin.span
        return self._answer(twin)

    def _like(self, request: IoRequest) -> list[IoEntry]:
        matcher = self._matcher
        target, name = matcher.target_of(request), likeness_of(matcher.loose(matcher.name_of(request)))
        answered = (one for one in self._by_target.get(target, ()) if one.has_request and one.use == "answer")
        return [one for one in answered if request.argv or likeness_of(matcher.loose(one.span.name)) == name]


class TrialSeal(Seal):
    """A replay's seal, open for live model calls and for reads, and closed for files too."""

    def __init__(self, trial: TrialGate, io: TrialIoGate, settings: Settings) -> None:
        super().__init__(trial)
        self._trial, self._io = trial, io
        self._readonly = settings.readonly_tools
        self.scratch = Scratch(trial.shared, kept_folder=settings.trace_dir)

    def before(self, request: StepRequest) -> Decision:
        yield from ()
        if self._trial.runs_for_real(request.span):
            self._note(Notice("running", request.span.span_id))
        return None

    def before_io(self, request: IoRequest) -> RecordedResponse | None:
        is_a_read = request.is_safe or matches_any(request.name, self._readonly)
        if request.is_private or callers.caller() != "program" or self._is_let_through(request):
            return super().before_io(request)
        if is_a_read and (served := self._io.read_before(request)):
            return served
        if is_a_read and not self._trial.options.offline:
            self._trial.check_not_ended()
            self._acted(request, None, "ran")
            return None
        is_a_stores = STORE_FIELD in request.fields  # its integration leaves the write out
        twin = None if is_a_read or is_a_stores else self._io.twin_of(request)
        if twin is not None and (served := self._io.answer_as(request, twin)):
            self._acted(request, twin, "unsent")
            return served
        return super().before_io(request)

    def _is_let_through(self, request: IoRequest) -> bool:
        if request.host is None:
            return self._allowed.command(request.argv) or self._allowed.tool(request.target)
        effect = effects.connection(request.host, request.port)
        return self._is_allowed(effect) or self._is_the_programs_own_socket(effect)

    def _acted(self, request: IoRequest, twin: IoEntry | None, fate: log.Fate) -> None:
        if not self._is_in_another_run():
            log.note(self._shared, log.Acted(self._io.call_of(request), _call_of(twin), fate, is_a_tool=False))

    def _is_in_another_run(self) -> bool:
        return self._trial.pairing.is_another_run(span_in(otel_context.get_current()))

    def refuse(self, effect: Effect, act: str | None, request: IoRequest | None = None) -> NoReturn:
        if request is not None and not self._is_in_another_run():
            self._trial.check_not_ended()
            self._trial.hold(self._io.call_of(request), _call_of(self._io.twin_of(request)), is_a_tool=False)
        super().refuse(effect, act)

    def hear(self, effect: Effect) -> None:
        if effect.kind not in ("file", "sqlite"):
            super().hear(effect)
        elif self.scratch.stands_in_for(effect.target) and (caller := callers.caller()) != "tooling":
            if caller == "program":
                self._trial.stop(
                    f"The program would change {effects.short_path(effect.target)}, which a trial refuses."
                )
            raise PermissionError(errno.EROFS, "A trial changes no file", effect.target)

    def needs_server(self) -> bool:
        """Whether an MCP server may have a tool that is to run for real."""
        has_readonly_tools = self._readonly or any(mcp_tools(self._trial.script).values())
        return bool(has_readonly_tools) and not self._trial.options.offline

    def _is_allowed(self, effect: Effect) -> bool:
        """A live call may need a cloud's token first."""
        may_go_live = self._trial.options.max_cost_usd is not None
        is_for_a_token = may_go_live and any(_FETCHES_CREDENTIALS.match(callers.module_of(f)) for f in callers.frames())
        return is_for_a_token or super()._is_allowed(effect)

    def _is_in_a_tool_that_runs(self) -> bool:
        """Or in a live model call. Telemetry that either sets off would pass for production's."""
        return super()._is_in_a_tool_that_runs() and not callers.is_optional_traffic()

    def _note_ran(self, phrase: str) -> None:
        if not self._is_in_a_tool_that_runs():
            self._note(Notice("ran", phrase))

    def _allowing(self, effect: Effect) -> str:
        return f"add {effect.target} to replay_allow, side effects included, or do it in a read-only tool"


def _call_of(entry: IoEntry | None) -> log.Call | None:
    return None if entry is None else call_of(entry.span.name, entry.asked())
