"""Make one step of a call to the Bedrock runtime, however often botocore retries it. Other services are left alone."""

from __future__ import annotations

import os
from collections.abc import Callable
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from lumen_otel.core import dialects
from lumen_otel.core.faults import contained
from lumen_otel.integrations.foreign import by_name
from lumen_otel.integrations.http import recognition
from lumen_otel.integrations.http.exchange import active_call
from lumen_otel.integrations.http.sdks import Calling
from lumen_otel.integrations.patching import Patches
from lumen_otel.recording.program import PLACEHOLDER_KEY


def patch_botocore(endpoint: ModuleType, patches: Patches) -> None:
    patches.wrap(endpoint, "Endpoint._send_request", _send_request)
    patches.wrap(endpoint, "first_non_none_response", _back_off)
    patches.when_imported("botocore.auth", lambda auth: _patch_auth(auth, patches))


def _patch_auth(auth: ModuleType, patches: Patches) -> None:
    if hasattr(auth, "BearerAuth"):
        patches.wrap(auth, "BearerAuth.add_auth", _add_token)


def _add_token(wrapped: Callable[..., Any], signer: Any, args: Any, kwargs: Any) -> Any:
    """A replay sets a token so as to need no credentials.

    botocore would refuse it for an endpoint without TLS, and miss it in a client that is older than the replay.
    """
    if active_call.get() is not None and os.environ.get("AWS_BEARER_TOKEN_BEDROCK") == PLACEHOLDER_KEY:
        return None
    return wrapped(*args, **kwargs)


def _send_request(wrapped: Callable[..., Any], endpoint: Any, args: Any, kwargs: Any) -> Any:
    host = None
    with contained("reading a request"):
        arguments = by_name(("request_dict", "operation_model"), args, kwargs)
        service = arguments["operation_model"].service_model.service_name
        if service == "bedrock-runtime" and recognition.records_any_client:
            host = urlsplit(arguments["request_dict"]["url"]).hostname
            if model := recognition.trials_model():
                _swap_model(arguments["request_dict"], model)
    if host is None:
        return wrapped(*args, **kwargs)
    with Calling(host):  # by its host, urllib3's adapter tells the call from a request for credentials
        return wrapped(*args, **kwargs)


def _swap_model(request: dict[str, Any], model: str) -> None:
    """Here it is not yet signed."""
    from lumen_otel.core.dialects.swapping import path_with_model

    url = urlsplit(request["url"])
    endpoint = dialects.classify(request["method"], url.path, url.hostname or "")
    if endpoint is not None and endpoint.takes_another_model:
        request["url"] = url._replace(path=path_with_model(endpoint, url.path, model)).geturl()


def _back_off(wrapped: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> Any:
    """It picks the handlers' answer: the seconds to sleep before a retry or, elsewhere, a stubbed response."""
    answer, call = wrapped(*args, **kwargs), active_call.get()
    is_replayed = call is not None and call.span is not None and call.span.replayed
    return 0 if is_replayed and answer and isinstance(answer, (int, float)) else answer
