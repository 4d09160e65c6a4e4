"""Say whether a response, or a task's result, is the recorded one."""

from __future__ import annotations

import json
import re
from typing import NamedTuple

from lumen_otel.analysis.run.inputs import RecordedInput
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.values import to_json
from lumen_otel.recording.steps.io_call import IoResult, stored_answer
from lumen_otel.replay.handover.exchange import Response
from lumen_otel.replay.match.matcher import Matcher
from lumen_otel.storage.journal.records import Received
from lumen_otel.storage.requests.difference import Difference, differences
from lumen_otel.storage.requests.request_key import RequestKey

_COMPARED_HEADERS = ("content-type", "location")
# A number by which the app tells how long it took. A bare `duration` may be a booking's.
_TIME_TAKEN = re.compile(
    rb'(?i)("(?:(?:\w*_)?(?:took|elapsed|latency)(?:_?(?:ms|s|secs|seconds|time))?'
    rb"|(?:process|processing|response|execution|generation)_?time(?:_?(?:ms|s|secs|seconds))?|(?:duration|time)_?ms)"
    rb'\\?":\s*)\d[\d.e+-]*'
)


class Comparison(NamedTuple):
    difference: Difference | None = None  # the first
    tolerated: Difference | None = None  # a time, an id, or what `--ignore` names
    uncompared: str | None = None  # what the recording lacks, as a sentence


class ResponseMatcher(Matcher):
    """The steps' rules, for what the app answers."""

    def compare(self, given: RecordedInput, response: Response) -> Comparison:
        """The response is masked as the recorded one was."""
        if (recorded := given.response) is None:
            return Comparison(uncompared="The recording has none to compare it with.")
        if recorded.status is None and response.status is not None:  # the server made up a response, if it could
            if response.status >= 500 and recorded.error is not None:
                return Comparison(uncompared=f"The recorded request raised {recorded.error}, and has no response.")
            return Comparison(Difference("status", recorded.error or "(absent)", str(response.status)))
        headers = {name: response.headers[name] for name in _COMPARED_HEADERS if name in response.headers}
        result = IoResult(body=response.body, status=response.status, headers=headers, error=response.error)
        result.error_message = response.error_message
        now = stored_answer(self._masker, "", result, 0)
        live_body, uncompared = response.body if now.body is None else now.body, None
        if recorded.body is None and recorded.error is None:
            reason = given.span.details.get(names.IO_LACK, "it was over 1 MiB")
            uncompared = f"Its body was not compared, since the recorded one was not stored: {reason}."
        elif not recorded.complete and recorded.body is not None and recorded.error is None:
            live_body = live_body[: len(recorded.body)]
            uncompared = "The recorded one was cut off, and this one begins the same."
        has_bodies = recorded.body is not None and not (recorded.status is None and (recorded.error or now.error))
        then_key = _key(recorded, recorded.body if has_bodies else None)
        now_key = _key(now, live_body if has_bodies else None)
        untimed = [key if self._script.plan.strict else _without_time_taken(key) for key in (then_key, now_key)]
        if difference := next(differences(untimed[0], untimed[1], self.loose), None):
            return Comparison(difference)
        if recorded.complete and recorded.error is None and not response.complete:
            return Comparison(Difference("its end", "complete", "cut off"))
        return Comparison(None, next(differences(then_key, now_key, self._exact), None), uncompared)


def _key(answer: Received, body: bytes | None) -> RequestKey:
    """In the order that explains most."""
    is_task = answer.status is None
    ending = {"error": answer.error, "message": answer.error_message} if is_task else {"status": answer.status}
    fields = {name: to_json(value) for name, value in ending.items()}
    if body is not None:
        fields["result" if is_task else "body"] = _as_json(body)
    fields |= {name: to_json(answer.headers[name]) for name in _COMPARED_HEADERS if name in answer.headers}
    return RequestKey("", fields, None, ())


def _without_time_taken(key: RequestKey) -> RequestKey:
    return key._replace(fields={name: _TIME_TAKEN.sub(rb"\g<1>0", value) for name, value in key.fields.items()})


def _as_json(body: bytes) -> bytes:
    try:
        json.loads(body)
    except (ValueError, RecursionError):
        return to_json(body.decode("utf-8", "backslashreplace"))
    return body
