"""A run's recorded request as it is handed over, and how that differs from what its client sent."""

from __future__ import annotations

import re
from collections.abc import Mapping

from lumen_otel.analysis.run.inputs import RecordedInput
from lumen_otel.replay.handover.exchange import with_headers
from lumen_otel.replay.plan import ReplayError
from lumen_otel.storage.requests.served import TASK_API, HttpRequest, http_request, task_call

_CSRF = re.compile("[cx]srf", re.IGNORECASE)
# With its name, in a form of either encoding.
_MASKED_CSRF_FIELD = re.compile(
    rb'(?i)((?:^|&)\w*[cx]srf\w*=)%5Bmasked%3A[^&]*|(name="\w*[cx]srf\w*"\r\n\r\n)\[masked:[^\]]*\]'
)


def prepared_request(given: RecordedInput, headers: Mapping[str, str]) -> HttpRequest | None:
    """None for a task. Raises ReplayError if the recording holds neither as it should."""
    try:
        if given.api == TASK_API:
            task_call(given.fields)
            return None
        request = http_request(given.fields)
        if any(
            map(_CSRF.search, headers)
        ):  # Django and Flask-WTF look at the header only if the form has an empty token
            request = request._replace(body=_MASKED_CSRF_FIELD.sub(rb"\1\2", request.body))
        return with_headers(request, headers)
    except ValueError as error:
        raise ReplayError(
            f"{given.span.name} cannot be handed over: {error}.\nTo send it yourself, add --no-input."
        ) from None


def enough_of(given: RecordedInput) -> int | None:
    """How much of the response its client read, if it left before the end."""
    response = given.response
    if response is None or response.complete or response.error is not None or response.body is None:
        return None
    return len(response.body)


def what_was_changed(given: RecordedInput, request: HttpRequest, *, option: str = "--header '{}: VALUE'") -> list[str]:
    """The likely reasons why an app takes it otherwise than it did."""
    found = []
    if headers := request.headers_left_out:
        found.append(
            f"These headers were not stored: {', '.join(headers)}. To give one, add {option.format(headers[0])}"
        )
    if request.query_left_out:
        found.append(f"These query parameters were not stored: {', '.join(request.query_left_out)}.")
    if _MASKED_CSRF_FIELD.search(request.body):
        found.append(f"The form's CSRF token was not stored. To give one, add {option.format('X-CSRFToken')}")
    if masked := given.masked_fields:
        found.append(f"The app got placeholders for the masked values in the request's {', '.join(masked)}.")
    return found
