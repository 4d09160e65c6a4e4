"""Hand an app the request in a test's recording, and give its response beside the recorded one."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from lumen_otel.distro.hosts.asgi import serve_asgi
from lumen_otel.distro.hosts.wsgi import serve_wsgi
from lumen_otel.replay import messages
from lumen_otel.replay.handover import in_process
from lumen_otel.replay.handover.comparison import ResponseMatcher
from lumen_otel.replay.handover.recorded import enough_of, prepared_request, what_was_changed
from lumen_otel.replay.script import Script


@dataclass(frozen=True)
class HttpResponse:
    status: int | None
    headers: dict[str, str]  # by lower-case name
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode()

    def json(self) -> Any:
        return json.loads(self.body)


@dataclass(frozen=True)
class SentRequest:
    response: HttpResponse
    recorded: HttpResponse | None  # masked; None if it was not stored
    difference: str | None  # None only if the two were compared, and are the same but for what a replay tolerates


def send_recorded_request(
    script: Script, matcher: ResponseMatcher, app: Any, headers: Mapping[str, str]
) -> SentRequest:
    if (given := script.given) is None or (request := prepared_request(given, headers)) is None:
        raise ValueError("This test's recording holds no HTTP request. Export a run of your server to make one.")
    if request.body_lack:
        raise ValueError(f"The request's body was not stored: {request.body_lack}. Send it with a test client.")
    if in_process.is_asgi(app):
        response = in_process.call_asgi(partial(serve_asgi, app), request, enough_of(given))
    else:
        response = in_process.call_wsgi(partial(serve_wsgi, app), request, enough_of(given))
    comparison, then = matcher.compare(given, response), given.response
    difference = comparison.uncompared
    if comparison.difference is not None:
        hints = what_was_changed(given, request, option="headers={{'{}': ...}}")
        difference = "\n".join([*messages.both_sides("The response", comparison.difference), *hints])
    recorded = None if then is None or then.body is None else HttpResponse(then.status, then.headers, then.body)
    return SentRequest(HttpResponse(response.status, response.headers, response.body), recorded, difference)
