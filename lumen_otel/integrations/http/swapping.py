"""Ask a trial's model in place of the program's, before the request is recorded, matched or priced."""

from __future__ import annotations

from lumen_otel.core.dialects.swapping import body_with_model, path_with_model
from lumen_otel.integrations.http.adapter import Adapter, RequestT, ResponseT
from lumen_otel.recording.steps.attempt import Target


def swap_model(adapter: Adapter[RequestT, ResponseT], request: RequestT, target: Target, model: str) -> None:
    """A request that cannot be changed is left as it is, and the trial's gate refuses it."""
    body, headers = adapter.request_body(request), dict(adapter.request_headers(request))
    is_signed = headers.get(b"authorization", b"").startswith(b"AWS4")
    if target.endpoint.takes_another_model and isinstance(body, bytes) and body[:1] == b"{" and not is_signed:
        path = path_with_model(target.endpoint, adapter.address(request).path_and_query, model)
        adapter.rewrite(request, path, body_with_model(body, model))
