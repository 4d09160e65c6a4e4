"""Make model calls as the steps of a trial's run, recorded, priced and limited as a program's are."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from urllib.parse import urlsplit

import requests
from urllib3.exceptions import ConnectTimeoutError

from lumen_otel.analysis.run.content import Message
from lumen_otel.core.dialects.resending import NotSendableError
from lumen_otel.core.model import attributes as names
from lumen_otel.integrations.http.adapter import Address
from lumen_otel.integrations.http.recognition import target_of
from lumen_otel.recording.open_span import OpenSpan
from lumen_otel.recording.recorder import Recorder
from lumen_otel.recording.steps.attempt import Attempt, Target
from lumen_otel.recording.steps.model_call import ProviderCall
from lumen_otel.storage.journal.records import Received

_TIMEOUTS = (10, 600)  # seconds, to connect and to answer
_PAUSES = (1.0, 4.0, 15.0)  # before each retry, unless the provider names a time
_LONGEST_PAUSE = 60.0
_BUSY = (429, 500, 502, 503, 504, 529)


class CallFailedError(RuntimeError):
    """The model gave no answer. The message is masked."""


def target_at(url: str) -> Target:
    try:
        parts = urlsplit(url)
        address = Address("POST", parts.scheme, parts.hostname or "", parts.port, parts.path)
    except ValueError:
        address = None
    if address is None or address.scheme not in ("http", "https") or (target := target_of(address)) is None:
        raise NotSendableError("The endpoint that the environment names is no URL of this API.")
    return target


class Sender:
    """Calls beneath one span. It patches no HTTP client, so nothing else that the process does is recorded."""

    def __init__(self, recorder: Recorder, root: OpenSpan, session: requests.Session, closing: threading.Event) -> None:
        self._recorder = recorder
        self._root = root
        self.destination = root.destination
        self._session = session
        self._closing = closing

    def send(self, url: str, headers: Mapping[str, str], body: bytes, details: names.Attributes) -> list[Message]:
        """The masked answers. Raises StepRefusedError if a limit allows no call, and CallFailedError."""
        call, target = ProviderCall(self._recorder, self._root.context()), target_at(url)
        key_headers = target.endpoint.dialect.key_headers
        call.hide([value.removeprefix("Bearer ") for name, value in headers.items() if name.encode() in key_headers])
        try:
            for pause in (*_PAUSES, None):
                attempt = Attempt(target, body, "application/json")
                span = call.prepare(attempt)
                span.note(details)
                call.admit(span)
                self._post(call, attempt, url, headers, body)
                if pause is None or attempt.status not in _BUSY or self._closing.wait(_pause(attempt.headers, pause)):
                    break
        except BaseException as error:
            call.returned(error)
            raise
        call.returned(None)
        return self._answers(attempt)

    def repeat(self, url: str, body: bytes, received: Received, details: names.Attributes) -> list[Message]:
        """The same for an answer that was paid for earlier, which costs nothing now."""
        call = ProviderCall(self._recorder, self._root.context())
        attempt = Attempt(target_at(url), body, "application/json")
        span = call.prepare(attempt)
        span.replayed = True
        span.note(details)
        attempt.responded(received.status or 200, received.headers)
        attempt.take(received.body or b"")
        call.attempt_over(attempt, complete=True)
        call.returned(None)
        return self._answers(attempt)

    def _post(self, call: ProviderCall, attempt: Attempt, url: str, headers: Mapping[str, str], body: bytes) -> None:
        try:
            # With no `auth`, an entry in ~/.netrc would replace the key. A redirect would take the key elsewhere.
            response = self._session.post(
                url, body, headers=headers, timeout=_TIMEOUTS, allow_redirects=False, auth=lambda request: request
            )
        except requests.RequestException as error:
            cause = getattr(next(iter(error.args), None), "reason", None)
            attempt.reached_provider = not isinstance(cause, ConnectTimeoutError)  # as a refused connection is too
            call.attempt_over(attempt, complete=False, error=error)
            target = attempt.target
            raise CallFailedError(f"{target.host}:{target.port} did not answer ({type(error).__name__}).") from None
        kept = attempt.target.endpoint.dialect.kept_headers
        head = {name: value for name, value in response.headers.lower_items() if name.encode() in kept}
        attempt.responded(response.status_code, head)
        attempt.take(response.content)
        call.attempt_over(attempt, complete=True)

    def _answers(self, attempt: Attempt) -> list[Message]:
        reply, status = attempt.masked_reply or attempt.reply, attempt.status or 0
        if reply is None or reply.error_type or status >= 300:
            said = reply and (reply.error_message or reply.error_type)
            failure = self._root.failure_from(f"{attempt.request.model} answered with status {status}", said or None)
            raise CallFailedError(str(failure))
        return attempt.target.endpoint.dialect.output_messages(reply)


def _pause(headers: Mapping[str, str], usual: float) -> float:
    for name, seconds in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if (asked := headers.get(name, "")).isdecimal():
            return min(float(asked) * seconds, _LONGEST_PAUSE)
    return usual
