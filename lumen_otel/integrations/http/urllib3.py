"""The adapter for urllib3's pools, and so for requests and botocore. The response is left to `http.client`'s adapter.

A pool connects before it gives the request to the connection, so the gates are asked here, in `urlopen`.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from lumen_otel.core.faults import contained
from lumen_otel.integrations.foreign import by_name, defines
from lumen_otel.integrations.http.adapter import Headers, encoded_headers
from lumen_otel.integrations.http.exchange import Exchange, active_call
from lumen_otel.integrations.http.http_client import (
    CARRIES,
    SEEN,
    HttpClientAdapter,
    Request,
    Sending,
    address_of,
    claim_connection,
)
from lumen_otel.integrations.http.recognition import exchange_for, is_ordinary, records_io
from lumen_otel.integrations.http.recorded_socket import CONNECTING, SENDING
from lumen_otel.integrations.http.sending import sending_to
from lumen_otel.integrations.patching import Patches, Wrapper

_PRIVATE_NAMES = (
    "HTTPConnectionPool._make_request",
    "HTTPSConnectionPool._prepare_proxy",
    "connection.HTTPConnection._new_conn",
)


def patch_urllib3(urllib3: ModuleType, patches: Patches) -> None:
    """Wholly or not at all: with one private name gone, a replay could send a request."""
    missing = [name for name in _PRIVATE_NAMES if not defines(urllib3, name)]
    response = urllib3.HTTPResponse()
    missing += [f"HTTPResponse.{name}" for name in ("_init_decoder", "_decoder") if not hasattr(response, name)]
    if missing:
        patches.report_missing(urllib3, *missing)
        return
    adapter = _Urllib3Adapter(text_encoding="latin-1" if urllib3.__version__.startswith("1.") else "utf-8")
    patches.wrap_hot(urllib3, "HTTPConnectionPool.urlopen", _opening_with(adapter))
    patches.wrap(urllib3, "HTTPSConnectionPool._prepare_proxy", _prepare_proxy)
    patches.wrap_hot(urllib3, "HTTPConnectionPool._make_request", _make_request)
    patches.wrap_hot(urllib3, "connection.HTTPConnection._new_conn", claim_connection)
    patches.wrap(urllib3, "Retry.get_backoff_time", _wait)
    patches.wrap(urllib3, "Retry.get_retry_after", _wait)


class _Urllib3Adapter(HttpClientAdapter):
    def __init__(self, text_encoding: str) -> None:
        self.text_encoding = text_encoding

    def request_headers(self, request: Request) -> Headers:
        return encoded_headers(request.headers.items())

    def _with_length(self, request: Request, length: int) -> Any:
        others = {name: value for name, value in request.headers.items() if name.lower() != "content-length"}
        return {**others, "Content-Length": str(length)}


class _Opening:
    """One request's call of `urlopen`. The pool calls that again, from within, for each retry and each redirect."""

    def __init__(self, pool: Any, request: Request, exchange: Exchange[Request, Any]) -> None:
        self.pool = pool
        self.request = request
        self.sending = Sending(exchange)
        self.connection: Any = None
        self.is_over = False

    def take(self, connection: Any) -> None:
        if self.connection is None:
            self.connection = connection
            if self.sending.replay is not None and connection.sock is not None:
                connection.close()  # what a replay leaves on a connection must not outlast it
            self.sending.attach(connection)

    def end(self, error: BaseException | None, phase: str) -> None:
        self.is_over = True
        self.sending.detach()
        self.sending.end_unanswered(error, phase)

    def is_followed_by(self, pool: Any) -> bool:
        return self.is_over and pool is self.pool

    def is_retried_by(self, request: Request) -> bool:
        is_redirect = 300 <= (self.sending.status or 0) < 400
        return not is_redirect and request.body is self.request.body


_opening: ContextVar[_Opening | None] = ContextVar("lumen_urlopen", default=None)


def _opening_with(adapter: _Urllib3Adapter) -> Wrapper:
    def urlopen(wrapped: Callable[..., Any], pool: Any, args: Any, kwargs: Any) -> Any:
        url, earlier = args[1] if len(args) > 1 else kwargs.get("url"), _opening.get()
        method, is_plain = args[0] if args else kwargs.get("method"), type(url) is str and url[:1] == "/"
        if earlier is None and is_plain and not records_io(str(method), pool.host) and is_ordinary(pool.host, url):
            return wrapped(*args, **kwargs)
        request = None
        with contained("reading a request"):
            request = _request_to(pool, by_name(("method", "url", "body", "headers"), args, kwargs) if args else kwargs)
        if request is None:
            return wrapped(*args, **kwargs)
        with sending_to(request.address.host):
            exchange = None
            if earlier is not None and earlier.is_followed_by(pool):
                if earlier.is_retried_by(request):
                    exchange = earlier.sending.exchange.retry()
                else:
                    earlier.sending.exchange.no_more_retries(None)
            exchange = exchange or exchange_for(adapter, request, _client_of(request))
            if exchange is None:
                return wrapped(*args, **kwargs)
            if request.original_path is not None:
                given = by_name(("method", "url", "body", "headers", "retries", "redirect"), args, kwargs)
                changed = {"url": request.rewritten(given["url"]), "body": request.body, "headers": request.headers}
                args, kwargs = (), {**given, **changed}
            with exchange.retries():
                return _open(_Opening(pool, request, exchange), lambda: wrapped(*args, **kwargs))

    return urlopen


def _request_to(pool: Any, arguments: dict[str, Any]) -> Request | None:
    """None if the call is malformed, or the pool's connections are not `http.client`'s, as with HTTP/2 or vcrpy."""
    method, url, headers = arguments.get("method"), arguments.get("url"), arguments.get("headers")
    kind = pool.ConnectionCls
    is_watched = isinstance(kind, type) and hasattr(kind, CARRIES) and "HTTP2" not in kind.__name__
    if not (isinstance(method, str) and isinstance(url, str) and is_watched):
        return None
    address = address_of(method, url, pool.scheme, pool.host, pool.port)
    return Request(address, pool.headers if headers is None else headers, arguments.get("body"))


def _client_of(request: Request) -> object:
    """An SDK over urllib3 names the host of its call, since what else it sends, for credentials, looks the same."""
    call = active_call.get()
    return call.http_client if call is not None and call.http_client == request.address.host else None


def _open(opening: _Opening, urlopen: Callable[[], Any]) -> Any:
    token = _opening.set(opening)
    try:
        return urlopen()
    except BaseException as error:
        if not opening.is_over:  # it got no connection from the pool
            opening.end(error, CONNECTING)
        raise
    finally:
        _opening.reset(token)


def _step_of(pool: Any) -> _Opening | None:
    opening = _opening.get()
    return opening if opening is not None and opening.pool is pool and not opening.is_over else None


def _prepare_proxy(wrapped: Callable[..., Any], pool: Any, args: Any, kwargs: Any) -> Any:
    if (opening := _step_of(pool)) is None:
        return wrapped(*args, **kwargs)
    try:
        opening.take(args[0] if args else kwargs["conn"])
        return wrapped(*args, **kwargs)
    except BaseException as error:
        opening.end(error, CONNECTING)
        raise


def _make_request(wrapped: Callable[..., Any], pool: Any, args: Any, kwargs: Any) -> Any:
    connection = args[0] if args else kwargs["conn"]
    if _opening.get() is None or (opening := _step_of(pool)) is None:
        if not hasattr(type(connection), CARRIES):
            return wrapped(*args, **kwargs)
        connection._lumen_carries = SEEN
        try:
            return wrapped(*args, **kwargs)
        finally:
            connection._lumen_carries = None
    with opening.sending.exchange:
        try:
            opening.take(connection)
            if opening.sending.replay is not None and "Expect" in (headers := kwargs.get("headers") or {}):
                # botocore would wait on the socket's descriptor for leave to send the body.
                kwargs = {**kwargs, "headers": {name: headers[name] for name in headers if name != "Expect"}}
            response = wrapped(*args, **kwargs)
        except BaseException as error:
            opening.end(error, SENDING)
            raise
    opening.end(None, SENDING)
    return response


def _wait(wrapped: Callable[..., Any], retry: Any, args: Any, kwargs: Any) -> Any:
    """The calculation still runs, since it draws a random number that a seeded program would miss."""
    seconds, opening = wrapped(*args, **kwargs), _opening.get()
    return 0 if seconds and opening is not None and opening.sending.replay is not None else seconds
