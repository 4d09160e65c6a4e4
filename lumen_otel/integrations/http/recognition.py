"""Decide whether an HTTP request is a model call or other I/O, whoever sends it.

Within a provider's SDK the route is enough. Elsewhere `POST /v1/surveys/7/responses` is no chat, so it also takes a
known model host or a body of the dialect's shape. Ordinary traffic must never be priced, or refused as unpriced.
"""

from __future__ import annotations

from functools import lru_cache
from urllib.parse import parse_qsl, unquote, urlencode

from opentelemetry import context as otel_context

from lumen_otel.core import dialects
from lumen_otel.core.faults import contained
from lumen_otel.core.system.lru import LRU
from lumen_otel.errors import StepRefusedError
from lumen_otel.integrations.http.adapter import Adapter, Address, RequestT, ResponseT
from lumen_otel.integrations.http.exchange import (
    Exchange,
    StepExchange,
    active_call,
    begin_exchange,
    is_inside_exchange,
    read_attempt,
)
from lumen_otel.integrations.http.io_exchange import SAFE_METHODS, io_exchange_for
from lumen_otel.integrations.http.refusals import Refused, for_caller
from lumen_otel.integrations.patching import Patches
from lumen_otel.recording import current
from lumen_otel.recording.gates import fail_closed
from lumen_otel.recording.otel_compat import is_suppressed
from lumen_otel.recording.outside import is_admitted
from lumen_otel.recording.recorder import Recorder
from lumen_otel.recording.steps.attempt import Attempt, Target
from lumen_otel.recording.steps.io_call import io_recorder
from lumen_otel.recording.steps.model_call import ProviderCall
from lumen_otel.storage.journal.callees import HttpModel

records_any_client = False  # true while the `http` integration is on
sdk_patches: dict[str, Patches] = {}  # of the SDKs that have an integration of their own, which can be left out
_SDK_BY_USER_AGENT = {b"OpenAI/Python": "openai", b"Anthropic": "anthropic"}

# Where this process has made a model call, so that a free request there, which may have no body, is known too.
_servers_called: LRU[tuple[str | None, int], None] = LRU(64)


def is_ordinary(host: str, path: str) -> bool:
    """Whether the URL alone shows that it is no step and no gap. It must cost little."""
    return active_call.get() is None and not dialects.model_host(host) and not dialects.may_have_route(host, path)


def records_io(method: str = "", host: str = "") -> bool:
    """Whether an ordinary request is to be put to `exchange_for` all the same. Without its method, it may be."""
    recorder, context = current.recorder, otel_context.get_current()
    if recorder is None or not records_any_client:
        return False
    has_no_room = recorder.io.turns_away(context, f"{method} {host}", is_safe=method in SAFE_METHODS)
    if has_no_room and not (recorder.gates and is_replaying()):
        return False
    return io_recorder(context) is not None


def may_be_a_models_websocket(url: str) -> bool:
    """Quick, so that an ordinary websocket loads none of the rest. The URL may be relative."""
    return "responses" in url or "realtime" in url


def exchange_for(
    adapter: Adapter[RequestT, ResponseT], request: RequestT, client: object = None
) -> Exchange[RequestT, ResponseT] | None:
    """None for a request that is simply to be sent. `client` tells an SDK's own requests from its hooks'."""
    recorder, call = current.recorder, active_call.get()
    if recorder is None or (call is None and not records_any_client):
        return None
    try:
        with contained("reading a request"):
            if call is not None and (call.http_client is None or client is call.http_client):
                return _of_sdk(adapter, request, call)
            return _of_its_own(adapter, request, recorder, is_in_sdk=call is not None and client is not None)
        if call is not None or _may_be_a_model_call(adapter, request):
            fail_closed(recorder.gates, "reading a request")
        elif records_io():  # no limit applies to it
            fail_closed([gate for gate in recorder.gates if gate.is_replay], "reading a request")
    except StepRefusedError as refusal:
        raise (for_caller(refusal) if call is None else Refused(refusal)) from None
    return None


def call_here(recorder: Recorder, http_client: object = None) -> ProviderCall | None:
    """None where nothing is to be recorded. Another instrumentor may suppress the record, but no limit or replay."""
    context = otel_context.get_current()
    if recorder.records_in(context) and (recorder.gates or not is_suppressed(context)):
        return ProviderCall(recorder, context, http_client)
    return None


def is_replaying() -> bool:
    recorder = current.recorder
    return recorder is not None and any(gate.is_replay for gate in recorder.gates)


def is_offline() -> bool:
    """In a pure replay, or a trial."""
    return current.recorder is not None and (current.recorder.is_silent or current.recorder.trial is not None)


def _of_sdk(
    adapter: Adapter[RequestT, ResponseT], request: RequestT, call: ProviderCall
) -> Exchange[RequestT, ResponseT] | None:
    if call.redirected is not None:  # still the same attempt, wherever it leads
        return StepExchange(adapter, request, call, call.redirected)
    address = adapter.address(request)
    if (target := target_of(address)) is None:
        return _of_a_provider(adapter, request, call.recorder, address)
    return _begin(adapter, request, call, read_attempt(adapter, request, target))


def trials_model() -> str | None:
    trial = None if current.recorder is None else current.recorder.trial
    return None if trial is None else trial.model


def _begin(
    adapter: Adapter[RequestT, ResponseT], request: RequestT, call: ProviderCall, attempt: Attempt
) -> Exchange[RequestT, ResponseT]:
    if (trial := call.recorder.trial) and trial.model and trial.model != attempt.request.model:
        from lumen_otel.integrations.http.swapping import swap_model

        swap_model(adapter, request, attempt.target, trial.model)
        attempt = read_attempt(adapter, request, target_of(adapter.address(request)) or attempt.target)
    return begin_exchange(adapter, request, call, attempt)


def _of_its_own(
    adapter: Adapter[RequestT, ResponseT], request: RequestT, recorder: Recorder, *, is_in_sdk: bool
) -> Exchange[RequestT, ResponseT] | None:
    """A call of one attempt. `is_in_sdk` if an SDK's hook sends it through a client like the SDK's own."""
    address = adapter.address(request)
    is_model_host = dialects.model_host(address.host)
    may_be_a_step = is_model_host or is_in_sdk or dialects.may_have_route(address.host, address.path_and_query)
    target = target_of(address) if may_be_a_step or adapter.sends_only_model_calls else None
    if not (target or is_model_host or is_in_sdk):
        return io_exchange_for(adapter, request, address)
    if is_inside_exchange() or (call := call_here(recorder)) is None:
        return None
    if not is_in_sdk and _is_left_out(adapter, request):
        return None
    if target is None:
        return _of_a_provider(adapter, request, recorder, address)
    server = (target.host, target.port)
    is_known = is_in_sdk or is_model_host or adapter.sends_only_model_calls
    is_known = is_known or (not target.endpoint.billable and server in _servers_called)
    if not is_known and address.method != "POST":
        return io_exchange_for(adapter, request, address)
    attempt = read_attempt(adapter, request, target)
    if not (is_known or target.endpoint.dialect.has_shape(attempt.request, target.endpoint)):
        return io_exchange_for(adapter, request, address)
    _servers_called.put(server, None)
    call.stands_alone()
    return _begin(adapter, request, call, attempt)


def _is_left_out(adapter: Adapter[RequestT, ResponseT], request: RequestT) -> bool:
    """Whether it comes from an SDK that the user has told Lumen not to record."""
    headers = dict(adapter.request_headers(request))
    user_agent = headers.get(b"user-agent", b"") if b"x-stainless-lang" in headers else b""
    sdk = next((sdk for mark, sdk in _SDK_BY_USER_AGENT.items() if mark in user_agent), None)
    return sdk is not None and not (sdk in sdk_patches and sdk_patches[sdk].is_on)


def _of_a_provider(
    adapter: Adapter[RequestT, ResponseT], request: RequestT, recorder: Recorder, address: Address
) -> Exchange[RequestT, ResponseT] | None:
    """A provider's request that is no step, such as an upload. Where it is no I/O either, a replay refuses it."""
    exchange = io_exchange_for(adapter, request, address)
    if exchange is None and not is_admitted.get():
        for gate in recorder.gates:
            gate.unrecorded_request(address.method, unquote(address.path_and_query.partition("?")[0]))
    return exchange


def _may_be_a_model_call(adapter: Adapter[RequestT, ResponseT], request: RequestT) -> bool:
    """After a fault. One in reading ordinary traffic must not have that refused."""
    with contained("reading a request's address"):
        return target_of(adapter.address(request)) is not None
    return False


@lru_cache(maxsize=256)
def target_of(address: Address) -> Target | None:
    """None for a request that cannot be a step. The URL keeps only those parameters that hold no secret."""
    method, scheme, host, port = address.method, address.scheme, address.host, address.port
    path, _, query = address.path_and_query.partition("?")
    endpoint = dialects.classify(method, path, host) or dialects.unknown_endpoint(method, path, host)
    if endpoint is None:
        return None
    query = urlencode([(name, value) for name, value in parse_qsl(query) if name in endpoint.dialect.kept_query])
    authority = (f"[{host}]" if ":" in host else host) + (f":{port}" if port else "")
    return Target(
        endpoint=endpoint,
        callee=HttpModel(endpoint.api, method, f"{scheme}://{authority}{path}{query and '?'}{query}"),
        host=host,
        port=port or (443 if scheme == "https" else 80),
        provider=dialects.provider_name(host, endpoint, path),
    )
