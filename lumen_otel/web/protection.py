"""Refuse what another user, another site, another machine or an oversized body could do to the dashboard."""

from __future__ import annotations

import hmac
import ipaddress
import secrets
import socket
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

RECEIVER_PATH = "/v1/traces"
MAX_BODY_BYTES = 32 * 1024 * 1024
TOO_LARGE = f"The body is larger than {MAX_BODY_BYTES // 2**20} MiB. Send smaller batches."

_NO_TOKEN = (
    "The token is missing or wrong. Open the address that lumen dashboard printed when it last started, "
    "or send the header Authorization: Bearer TOKEN"
)
_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}


@dataclass(frozen=True)
class Access:
    """Who may do what. Raises ValueError for an address beyond loopback without a chosen token."""

    host: str = "127.0.0.1"
    chosen_token: str | None = field(default=None, repr=False)
    other_names: tuple[str, ...] = ()
    # New at each start: whoever takes the port of a dashboard that has ended hears from its open tabs.
    made_token: str = field(default_factory=lambda: secrets.token_hex(24), repr=False)

    def __post_init__(self) -> None:
        if not (self.chosen_token or is_loopback(self.host)):
            raise ValueError(f"Other machines can reach {self.host or 'every address'}, so a token is required")

    @property
    def token(self) -> str:
        return self.chosen_token or self.made_token

    def needs_token(self, path: str) -> bool:
        """The page and its scripts are the same for everyone, and a browser can send no header for them."""
        if path == RECEIVER_PATH:
            return bool(self.chosen_token)
        return path != "/" and not path.startswith("/static/")

    def answers_to(self, name: str) -> bool:
        """Another name may be an attacker's, pointed at this machine so that their pages share its origin."""
        if is_loopback(name) or name in map(str.lower, self.other_names):
            return True
        if is_loopback(self.host):
            return False
        return _address(name) is not None or name in (self.host.lower(), socket.gethostname().lower())


def is_loopback(host: str) -> bool:
    address = _address(host)
    return host == "localhost" if address is None else address.is_loopback


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


class Protection:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        size = 0

        async def receive_within_limit() -> Message:
            nonlocal size
            message = await receive()
            size += len(message.get("body", b""))
            if size > MAX_BODY_BYTES:
                raise HTTPException(413, TOO_LARGE)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        answer = self._instead(Request(scope)) or self._app
        return await answer(scope, receive_within_limit, send_with_headers)

    def _instead(self, request: Request) -> Response | None:
        host = request.headers.get("host", "")
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return PlainTextResponse("The Host header cannot be read.", 400)
        if not self._access.answers_to(name):
            return PlainTextResponse("Lumen does not answer to this host name. To allow it: --allow-host NAME", 403)
        opens_the_page = request.method == "GET" and request.scope["path"] == "/"
        if not opens_the_page and _is_from_elsewhere(request, host):
            return PlainTextResponse("Requests from another site are refused.", 403)
        if self._access.needs_token(request.scope["path"]) and not _carries(request, self._access.token):
            return PlainTextResponse(_NO_TOKEN, 401, {"www-authenticate": "Bearer"})
        return None


def _carries(request: Request, token: str) -> bool:
    """Never in a cookie, which a browser would also send to another user's server on another port."""
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    bearer = credentials if scheme.lower() == "bearer" else ""
    # The page escapes it, since a header cannot hold every character.
    return any(_is_same(given, token) for given in (bearer, unquote(bearer), request.query_params.get("token", "")))


def _is_from_elsewhere(request: Request, host: str) -> bool:
    """Only browsers send these headers; an exporter sends neither."""
    origin = request.headers.get("origin")
    if origin is not None and origin.partition("://")[2] != host:
        return True
    return request.headers.get("sec-fetch-site") in ("cross-site", "same-site")


def _is_same(given: str, token: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), token.encode(errors="replace"))
