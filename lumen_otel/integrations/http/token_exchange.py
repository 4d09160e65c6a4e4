"""Answer a request for a token in a replay. No token was stored, and no recorded answer needs a real one."""

from __future__ import annotations

import base64
import json
import time
from contextlib import suppress
from typing import Any, NoReturn

from lumen_otel.errors import ReplayDivergedError
from lumen_otel.integrations.http.adapter import Form
from lumen_otel.integrations.http.private_traffic import parameters_of
from lumen_otel.recording import effects
from lumen_otel.recording.step_requests import IoRequest, RecordedResponse
from lumen_otel.replay.seal import seal_in_force
from lumen_otel.storage.journal.records import Received

_PATH_ENDS = ("/token", "/access_token", "/access_tokens", "/accessToken")
# A program may save its token, so this one is soon stale. Google's library renews any with under 225 seconds left.
_LIFETIME_SECONDS = 300


def placeholder_answer(request: IoRequest, method: str, path: str, body: bytes | Form) -> RecordedResponse | None:
    """For a private request. None unless it asks for a token, and the replay would refuse it."""
    asked = _parameters(body)
    if method != "POST" or not ("grant_type" in asked or path.rstrip("/").endswith(_PATH_ENDS)):
        return None
    seal = seal_in_force()
    if seal is None or not seal.blocks(effects.connection(request.host, request.port)):
        return None
    seal.note_placeholder_token(request.name)
    token = _token()
    answer: dict[str, Any] = dict.fromkeys(("access_token", "id_token", "token", "accessToken"), token)
    answer |= {"token_type": "Bearer", "expires_in": _LIFETIME_SECONDS}
    if asked.get("grant_type") != "client_credentials":
        answer["refresh_token"] = asked.get("refresh_token", token)  # the program may save it over its own
    received = Received("", 1, 0, 200, {"content-type": "application/json"}, json.dumps(answer).encode())
    return RecordedResponse(received, lambda: None, lambda encoded: None, _stop)


def _parameters(body: bytes | Form) -> dict[str, Any]:
    if not isinstance(body, bytes):
        return {name: value for name, value in body.items() if isinstance(value, str)}
    with suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(body), dict):
            return fields
    return dict(parameters_of(body.decode(errors="replace")))


def _token() -> str:
    """An unsigned JWT, since some clients read a token's expiry from it."""
    claims = {"sub": "lumen-replay-placeholder", "exp": int(time.time()) + _LIFETIME_SECONDS}
    parts = (base64.urlsafe_b64encode(json.dumps(part).encode()) for part in ({"alg": "none", "typ": "JWT"}, claims))
    return ".".join(part.decode().rstrip("=") for part in parts) + ".placeholder0"


def _stop(why: str) -> NoReturn:
    raise ReplayDivergedError(f"A placeholder token cannot be given: {why}.")
