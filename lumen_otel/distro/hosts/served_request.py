"""One HTTP request that the program serves, under any protocol: its name, and what is kept in case it makes a step."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from lumen_otel.core.faults import contained
from lumen_otel.core.model.run import Failure
from lumen_otel.recording.inputs import Input, keeps_inputs, preview_of
from lumen_otel.recording.io_log import Place
from lumen_otel.recording.steps.io_call import MAX_IO_BYTES, IoResult
from lumen_otel.recording.units import Unit
from lumen_otel.storage.requests.served import HTTP_API

if TYPE_CHECKING:
    from lumen_otel.integrations.http.served_content import Head

_MOST_CHUNKS = 1024
_WORD = r"[A-Za-z][a-z_-]{0,23}|v\d+"


class Route(NamedTuple):
    template: str  # "/orders/{id}"
    parameters: Mapping[str, object]


class Body:
    """The chunks themselves, so that a request which makes no step copies nothing."""

    __slots__ = ("_chunks", "lack", "size")

    def __init__(self) -> None:
        self._chunks: list[bytes] = []
        self.size = 0
        self.lack: str | None = None

    def add(self, chunk: object) -> None:
        if self.lack is not None:
            return
        if type(chunk) is not bytes:
            if not isinstance(chunk, bytes | bytearray | memoryview):
                return  # the server will say what is wrong with it
            chunk = bytes(chunk[: MAX_IO_BYTES + 1])
        self.size += len(chunk)
        if self.size > MAX_IO_BYTES:
            self.leave_out("it was over 1 MiB")
            return
        self._chunks.append(chunk)
        if len(self._chunks) > _MOST_CHUNKS:
            self._chunks = [self.content()]

    def leave_out(self, why: str) -> None:
        self._chunks, self.lack = [], why

    def content(self) -> bytes:
        return b"".join(self._chunks)


class ServedRequest(Unit):
    """A subclass describes the request, and fills in the bodies and the response as they pass."""

    rule: tuple[str, Mapping[str, object]] | None = None  # where a framework has told its route, with the parameters
    request_body: Body | None = None
    response_body: Body | None = None
    response_status: int | None = None
    response_headers: Iterable[tuple[Any, Any]] = ()  # as the app gave them
    is_answered = False
    _inputs: tuple[tuple[Input, Place], ...] = ()
    _stored_size = 0  # of the request's body

    def head(self) -> Head:
        raise NotImplementedError

    def find_route(self) -> Route | None:
        return None if self.rule is None else route_of(*self.rule)

    def read_so_far(self) -> Body:
        return self.request_body or Body()

    def name(self) -> str:
        head, route = self.head(), self.find_route()
        return request_name("WS" if self.kind == "websocket" else head.method, head.path, route)

    def store_input(self, place: Place) -> None:
        if self.kind == "http" and keeps_inputs(place) and (described := self._described(place)) is not None:
            given = Input(
                HTTP_API,
                *described,
                target=self.name(),
                details=self.link_from(place),
                time_ns=self.started_ns,
                preview=preview_of("query", "json", "form", "text"),
            )
            given.store_in(place)
            self._inputs = (*self._inputs, (given, place))
            if self.is_answered or self.ended_ns:
                self._store_response(given, place)

    def _described(self, place: Place) -> tuple[str, dict[str, bytes]] | None:
        from lumen_otel.integrations.http import served_content

        head, route, body = self.head(), self.find_route(), self.read_so_far()
        content, self._stored_size = body.content(), body.size
        if served_content.is_private(head, content):
            return None
        path = served_content.shown_path(head, route.parameters if route else {})
        fields = served_content.request_fields(head, path, content, body.lack, place.destination.masker)
        return f"{head.method} {path}", fields

    def update_input(self) -> None:
        if self._inputs and self.read_so_far().size != self._stored_size:
            with contained("recording a request"):
                for given, place in self._inputs:
                    if (described := self._described(place)) is None:  # only its body shows it to be a sign-in
                        given.amend({"body_lack": b'"it was a sign-in"'})
                        self._inputs = ()
                        continue
                    given.amend(described[1])
                    if self.is_answered:
                        self._store_response(given, place)

    def answered(self) -> None:
        """The whole response has passed, and the server is about to get the last of it."""
        self.update_input()
        self.is_answered = True
        for given, place in self._inputs:
            self._store_response(given, place)

    def store_result(self) -> None:
        self.update_input()
        if not self.is_answered:
            for given, place in self._inputs:
                self._store_response(given, place)

    def _store_response(self, given: Input, place: Place) -> None:
        from lumen_otel.integrations.http.served_content import stored_response

        with contained("recording a response"):
            body = self.response_body or Body()
            content = None if body.lack else body.content()
            result = IoResult(body=content, status=self.response_status, complete=self.is_answered, lack=body.lack)
            if not self.is_answered and self.failure is not None:
                result.error, result.error_message = self.failure.type, self.failure.message
            headers = header_list(self.response_headers)
            given.respond(stored_response(self.head(), headers, result, place.destination.masker))

    def end(self) -> None:
        if self.failure is None and (self.response_status or 0) >= 500:
            self.status, self.failure = "error", Failure(f"HTTP {self.response_status}")
        super().end()


def header_list(headers: Iterable[tuple[Any, Any]]) -> list[tuple[bytes, bytes]]:
    def raw(text: Any) -> bytes:
        return text.encode("latin-1", "replace") if isinstance(text, str) else bytes(text)

    return [(raw(name).lower(), raw(value)) for name, value in headers]


def request_name(method: str, path: str, route: Route | None = None) -> str:
    """Where no route is known, only the path's first word is sure to name no person or thing."""
    if route is None:
        start = re.match(rf"(/api(?=/))?(/v\d+(?=/))?(/({_WORD})(?=/|$))?", path)
        kept = start[0] if start else ""
        template = kept + ("/*" if path[len(kept) :].strip("/") else "")
    else:
        template = route.template
    return f"{method if re.fullmatch('[A-Z-]{1,16}', method) else 'HTTP'} {template or '/'}"


def route_of(rule: str, parameters: Mapping[str, object], prefix: str = "") -> Route:
    """`rule` as any framework spells it. `prefix` is the part of the real path at which the app is mounted."""
    template = re.sub(r"\(\?P<(\w+)>(?:[^()]|\([^()]*\))*\)", r"{\1}", rule).removeprefix("^").removesuffix("$")
    template = re.sub(r"<(?:[^<>]*:)?(\w+)>", r"{\1}", template)
    names = {str(value): f"{{{name}}}" for name, value in parameters.items()}
    words = [names.get(word) or (word if re.fullmatch(_WORD, word) else "*") for word in prefix.split("/") if word]
    return Route("/".join(["", *words, *filter(None, [template.removeprefix("/")])]) or "/", parameters)
