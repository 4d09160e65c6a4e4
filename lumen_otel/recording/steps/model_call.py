"""One SDK call as one step, however many attempts it takes and however the program leaves it."""

from __future__ import annotations

import gc
from collections.abc import Sequence
from functools import partial

from opentelemetry.context import Context

from lumen_otel.core.faults import contained, is_interruption
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.dedup import SCOPE_NAME, CallFingerprint
from lumen_otel.core.model.run import Failure, ModelCall, SpanStatus
from lumen_otel.core.model.usage import Cost, Usage
from lumen_otel.core.redaction.masker import shortened
from lumen_otel.core.system.clock import now_ns
from lumen_otel.core.system.event_loops import is_cancellation
from lumen_otel.recording import conversation
from lumen_otel.recording.costs import NO_ANSWER, combined, cost_attributes, load_prices_once, price_attempt
from lumen_otel.recording.gates import decide, decide_async
from lumen_otel.recording.open_span import OpenSpan, Outcome, span_in
from lumen_otel.recording.otel_fast_path import LateContent
from lumen_otel.recording.recorder import Recorder
from lumen_otel.recording.step_requests import ModelRequest, RecordedResponse
from lumen_otel.recording.steps import vectors
from lumen_otel.recording.steps.attempt import Attempt, State
from lumen_otel.recording.steps.exported_content import model_content
from lumen_otel.storage.journal.callees import without_texts
from lumen_otel.storage.journal.records import Received
from lumen_otel.storage.journal.writer import SentWithContent

_REPLAYED = Cost(0.0, "list", note="answered from a recording")
_UNREAD = Cost(None, "unpriced", note="a fault in Lumen kept it from reading the answer")
_STATUS_AFTER: dict[State, SpanStatus] = {"complete": "ok", "failed": "error", "cancelled": "cancelled"}

# The collector's latest phase is this dict's last key. Python callbacks would swallow a Ctrl-C that arrived in one.
_gc_phases: dict[str, dict[str, int]] = {"stop": {}}
gc.callbacks.extend([_gc_phases.pop, _gc_phases.setdefault])


def in_garbage_collection() -> bool:
    return [*_gc_phases][-1:] != ["stop"]


class ProviderCall:
    """The step starts with the first attempt. It ends once the SDK has returned and the last attempt is over."""

    def __init__(
        self, recorder: Recorder, context: Context, http_client: object = None, *, is_provisional: bool = False
    ) -> None:
        self._is_provisional = is_provisional  # it gives way to any model step that turns up beneath it
        self.recorder = recorder
        self.http_client = http_client
        self.redirected: Attempt | None = None  # its next request goes to where the response pointed
        self.context = context
        self.span: OpenSpan | None = None
        self._attempts: list[Attempt] = []
        self._unrecorded: list[Attempt] = []  # those whose response has no record yet
        self._fingerprint: CallFingerprint | None = None
        self.is_alone = False
        self._has_returned = False
        self._error: Failure | None = None
        self._was_cancelled = False

    def hide(self, credentials: list[str]) -> None:
        destination = parent.destination if (parent := span_in(self.context)) else self.recorder.destination
        if "credentials" in destination.settings.redact:
            for secret in credentials:
                destination.masker.add_secret(secret)

    def prepare(self, attempt: Attempt) -> OpenSpan:
        swallowed = None
        if self.span is None and (following := self.recorder.conversation) is not None:
            with contained("reading the results of tools"):
                swallowed = following.asking(attempt, self.context)
        span = self.span = self.span or self._begin(attempt)
        if swallowed is not None:
            span.stop(swallowed)
        earlier = []
        for one in self._unrecorded[:]:
            if not one.is_answering:
                self._unrecorded.remove(one)
                earlier.append(self._received(span, one))
        self._attempts.append(attempt)
        self._unrecorded.append(attempt)
        keeps_content = span.destination.keeps_content
        if keeps_content or span.exports_content:
            attempt.mask_request(span.destination.masker)
        sent = attempt.sent(span.span_id, len(self._attempts), span.destination.masker, keeps_content)
        if not attempt.is_embedding:
            vectors.another_model_is_called(span)
        elif isinstance(sent, SentWithContent) and not self._keeps(span, attempt, attempt.request_size):
            sent.fields = without_texts(sent.fields)
        span.add(*earlier, sent)
        return span

    def admit(self, span: OpenSpan, *, is_stream: bool = False) -> RecordedResponse | None:
        """Journal the prepared attempt before it is made, unless it is refused or a recording answers it."""
        gates = self.recorder.gates
        return self._go_ahead(span, decide(gates, self._request(span, is_stream, can_wait=False)) if gates else None)

    async def admit_async(self, span: OpenSpan, *, is_stream: bool = False) -> RecordedResponse | None:
        gates = self.recorder.gates
        served = await decide_async(gates, self._request(span, is_stream, can_wait=True)) if gates else None
        return self._go_ahead(span, served)

    def _request(self, span: OpenSpan, is_stream: bool, *, can_wait: bool) -> ModelRequest:
        attempt = self._attempts[-1]
        return ModelRequest(
            span=span,
            name=attempt.request.model or attempt.target.endpoint.api,
            is_stream=is_stream or attempt.request.stream,
            can_wait=can_wait,
            attempt=attempt,
            number=len(self._attempts),
        )

    def _go_ahead(self, span: OpenSpan, served: RecordedResponse | None) -> RecordedResponse | None:
        attempt = self._attempts[-1]
        if attempt.request.stream and attempt.offers_tools:
            with contained("looking for the tools that are offered"):
                if (following := self._conversation()) is not None:
                    following.streaming(span, attempt, self.context)
        if served is None:
            attempt.reached_provider = True
            with contained("starting a model call"):
                span.write()
        return served

    def attempt_over(self, attempt: Attempt, *, complete: bool, error: BaseException | None = None) -> None:
        if attempt.state != "open":
            return
        attempt.end(complete=complete, error=error)
        # Middleware may have several answers open. The step ends with the one that is read, or the last to be closed.
        if self._has_returned and (complete or not any(one.is_answering for one in self._attempts)):
            if in_garbage_collection():  # which may have interrupted code that holds any lock
                self.recorder.finalised.append(self._finish)
            else:
                self._finish()

    def dropped(self, attempt: Attempt) -> None:
        """For finalisers: takes no lock."""
        if attempt.state == "open":
            self.recorder.finalised.append(lambda: self.attempt_over(attempt, complete=False))

    def stands_alone(self) -> None:
        """No SDK makes this call, so it has one attempt, and ends with that."""
        self.is_alone = self._has_returned = True

    def may_be_retried(self) -> None:
        """Its HTTP client may make more attempts, so it ends only after `returned`."""
        self._has_returned = False

    def returned(self, error: BaseException | None) -> None:
        """The SDK is about to give the program a result, a stream or `error`."""
        self._has_returned = True
        if self.span is None or not self._attempts:
            return
        if error is not None:
            self._error = self.span.failure(error)
            self._was_cancelled = is_cancellation(error)
        attempts = self._attempts
        if error is not None or (attempts[-1].state != "open" and not any(one.is_answering for one in attempts)):
            self._finish(now_ns())

    def _begin(self, attempt: Attempt) -> OpenSpan:
        target, request, recorder = attempt.target, attempt.request, self.recorder
        endpoint = target.endpoint
        if endpoint.billable and not recorder.is_silent:
            load_prices_once()
        model = request.model and recorder.destination.masker.name(request.model)
        attributes: names.Attributes = {
            names.OPERATION: endpoint.operation,
            names.PROVIDER: target.provider,
            **request.attributes,
        }
        if target.host is not None:
            attributes[names.SERVER_ADDRESS], attributes[names.SERVER_PORT] = target.host, target.port
        if model:
            attributes[names.REQUEST_MODEL] = model
        span = recorder.begin(
            "llm" if endpoint.billable else "request",
            model or endpoint.api,
            f"{endpoint.operation} {model}" if model else endpoint.operation,
            attributes,
            context=self.context,
            exported=endpoint.billable,
            user=request.user(),
        )
        span.on_exit, span.is_provisional = self._finish, self._is_provisional
        if endpoint.billable:
            self._fingerprint = recorder.counted.add(CallFingerprint(span.span_id, "llm", SCOPE_NAME, model, now_ns()))
        return span

    def _received(self, span: OpenSpan, attempt: Attempt) -> Received:
        keeps_content = span.destination.keeps_content
        masker = span.destination.masker if keeps_content or span.exports_content else None
        size = attempt.answer_size if keeps_content and attempt.is_embedding else 0
        if size and not self._keeps(span, attempt, size):
            span.note({names.VECTORS_DROPPED: True})
            masker = None
        record = attempt.received(span.span_id, self._attempts.index(attempt) + 1, masker)
        if not keeps_content:
            record.body, record.error_message, record.effects = None, None, {}
        return record

    def _keeps(self, span: OpenSpan, attempt: Attempt, size: int) -> bool:
        return vectors.keeps(span, self.context, request_size=attempt.request_size, size=size)

    def _finish(self, time_ns: int | None = None) -> None:
        try:
            self._end(time_ns)
        except BaseException as error:
            if is_interruption(error):
                self._end(time_ns)  # the program may live on, and the step holds part of a budget
            elif isinstance(error, Exception):
                self._end_after_fault(time_ns)
            raise

    def _end(self, time_ns: int | None) -> None:
        span = self.span
        if span is None or not span.is_open or not self._attempts:
            return
        last, unrecorded = self._end_attempts()
        received = [self._received(span, one) for one in unrecorded]
        status, failure = self._outcome(span, last)
        attributes: names.Attributes = {}
        reply, content, preview = last.reply, None, None
        if last.masked_reply is not None:
            preview = shortened(last.masked_reply.text)
            if preview and not preview.isascii():
                preview = span.destination.masker.text(preview)
        call = self._model_call(span, last) if span.kind == "llm" else None
        if span.kind == "request" or (call is not None and reply is not None and (reply.pending or reply.result_of)):
            call = self._follow_job(span, last, call, preview or None)
        if call is not None:
            attributes = self._attributes(span, call, last)
            if span.exports_content:
                exchange = (last.target.endpoint, last.fields, last.history, last.masked_reply)
                content = LateContent(last.content_size, partial(model_content, *exchange))
        self._note_result(last, call)
        if reply is not None and reply.tool_calls:
            span.note({names.TOOLS_FOLLOWED: True})
        outcome = Outcome(
            status,
            attributes=attributes,
            content=content,
            entries=received,
            call=call,
            failure=failure,
            preview=preview if call is not None and preview else None,
            kind="llm" if call is not None and span.kind != "llm" else None,
            time_ns=time_ns or last.last_ns,
        )
        self.recorder.end(span, outcome)
        if reply is not None and reply.tool_calls and not self.recorder.exiting:
            with contained("following the tools that a model asks for"):
                if (following := self._conversation()) is not None:
                    following.answered(span, last, self.context)

    def _conversation(self) -> conversation.Conversation | None:
        if self.recorder.conversation is None and conversation.follow is not None:
            made = conversation.follow(self.recorder)  # the first takes a while, and another thread may make one too
            self.recorder.conversation = self.recorder.conversation or made
        return self.recorder.conversation

    def _end_after_fault(self, time_ns: int | None) -> None:
        """End the step with as much as can still be made, since an open one holds its budget and reads as a crash."""
        span = self.span
        if span is None or not span.is_open or not self._attempts:
            return
        last, unrecorded = self._end_attempts()
        outcome = Outcome(_STATUS_AFTER.get(last.state, "abandoned"), time_ns=time_ns or last.last_ns)
        outcome.entries = [one.received_unread(span.span_id, self._attempts.index(one) + 1) for one in unrecorded]
        with contained("ending a model call"):
            outcome.entries = [self._received(span, one) for one in unrecorded]
        with contained("ending a model call"):
            outcome.status, outcome.failure = self._outcome(span, last)
        if span.kind == "llm":
            outcome.call = ModelCall(span.start.name, _REPLAYED if span.replayed else _UNREAD)
            with contained("ending a model call"):
                outcome.call = self._model_call(span, last)
                outcome.attributes = self._attributes(span, outcome.call, last)
        self._note_result(last, outcome.call)
        self.recorder.end(span, outcome)

    def _end_attempts(self) -> tuple[Attempt, list[Attempt]]:
        """The attempt whose answer the program got, and all that have yet to be recorded."""
        last = self._attempts[-1]
        if len(self._attempts) > 1 and last.state != "complete":
            last = next((one for one in self._unrecorded if one.state == "complete"), last)
        unrecorded = []
        for one in self._attempts:
            one.end(complete=False)
            if one is last or one in self._unrecorded:
                unrecorded.append(one)
        return last, unrecorded

    def _outcome(self, span: OpenSpan, last: Attempt) -> tuple[SpanStatus, Failure | None]:
        reply = last.reply
        broke = span.failure_from(last.error, last.error_message) if last.error else None
        if self._was_cancelled:
            return "cancelled", self._error
        if reply is not None and reply.error_type is not None:
            return "error", span.failure_from(reply.error_type, reply.error_message)
        if last.state == "cancelled":
            return "cancelled", broke
        is_complete = last.state == "complete"
        if broke is not None or (self._error is not None and not is_complete):
            return "error", self._error or broke
        if reply is None and (last.status or 0) >= 300:
            return "error", self._error or Failure(str(last.status))
        if reply is not None and last.is_event_stream:
            if reply.finished:
                return "ok", None
            if is_complete:
                return "error", Failure("incomplete_stream", "The stream ended before the answer did.")
        return ("ok" if is_complete else "abandoned"), None

    def _model_call(self, span: OpenSpan, last: Attempt) -> ModelCall:
        masked = span.destination.masker.name
        priced: list[tuple[Sequence[Usage], Cost]] = []
        usages: list[Usage] = []
        for attempt in self._attempts:
            reply = attempt.reply
            if not attempt.reached_provider:
                continue
            if reply is None:
                priced.append(((), NO_ANSWER if attempt.status is None else _UNREAD))
            elif reply.usages or (attempt.status or 0) < 300:
                priced.append(price_attempt(span.destination, attempt, reply))
                usages += priced[-1][0]
        reply = last.reply
        streamed = last.is_event_stream and last.first_chunk_ns
        return ModelCall(
            model=masked((reply and reply.model) or last.request.model or last.target.endpoint.api),
            cost=_REPLAYED if span.replayed else combined(priced),
            provider=last.target.provider,
            host=last.target.host,
            usages=tuple(usages),
            tool_calls=tuple(map(masked, reply.tool_calls)) if reply else (),
            finish_reasons=reply.finish_reasons if reply else (),
            attempts=len(self._attempts),
            first_chunk_ms=max(last.first_chunk_ns - span.start_ns, 0) / 1e6 if streamed else None,
        )

    def _attributes(self, span: OpenSpan, call: ModelCall, last: Attempt) -> names.Attributes:
        attributes = {} if span.replayed else cost_attributes(call)
        if (reply := last.reply) is not None:
            attributes.update(reply.attributes)
            if reply.model:
                attributes[names.RESPONSE_MODEL] = call.model
            if reply.response_id:
                attributes[names.RESPONSE_ID] = reply.response_id
            if reply.finish_reasons:
                attributes[names.FINISH_REASONS] = reply.finish_reasons
        if last.status is not None and last.status >= 300:
            attributes[names.STATUS_CODE] = last.status
        if call.first_chunk_ms is not None:
            attributes[names.TIME_TO_FIRST_CHUNK] = call.first_chunk_ms / 1000
        if call.attempts > 1:
            attributes[names.RESEND_COUNT] = call.attempts - 1
            for attempt in self._attempts[:-1]:
                reason: names.Attributes = {names.STATUS_CODE: attempt.status} if attempt.status else {}
                if attempt.error:
                    reason[names.ERROR_TYPE] = attempt.error
                span.span.add_event("lumen.retry", reason, attempt.last_ns + span.clock.shift_ns)
        return attributes

    def _follow_job(
        self, span: OpenSpan, last: Attempt, call: ModelCall | None, preview: str | None
    ) -> ModelCall | None:
        """The step's call, which a free request has if it is the first that Lumen sees of a job."""
        if last.reply is None or span.replayed or self.recorder.is_silent:
            return call
        from lumen_otel.recording.steps.jobs import JobStep, reporting_disk_faults  # few programs need it

        with contained("pricing a background job"), reporting_disk_faults(span):
            step = JobStep(self.recorder, span, last, last.reply)
            if call is None:
                return step.collected(preview)
            may_have_twin = any(one.reached_provider and one.status is None for one in self._attempts)
            return step.submitted(call, may_have_twin=may_have_twin)
        return call

    def _note_result(self, last: Attempt, call: ModelCall | None) -> None:
        reply, fingerprint = last.reply, self._fingerprint
        if fingerprint is None:
            return
        fingerprint.end_ns = now_ns()
        if reply is not None and call is not None:
            fingerprint.response_model, fingerprint.response_id = reply.model, reply.response_id
            if len(reply.usages) == 1 and not reply.usages[0].estimated:
                fingerprint.output_tokens = call.usages[0].output_tokens if call.usages else None
