"""What an HTTP client must tell an exchange, and do for it."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from http import HTTPStatus
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeVar

import msgspec

if TYPE_CHECKING:
    from lumen_otel.integrations.http.body import BodyCopy, RecordedBody

RequestT = TypeVar("RequestT")
ResponseT = TypeVar("ResponseT")

Headers = Iterable[tuple[bytes, bytes]]  # names in lower case; read once


DEFAULT_PORTS = {"http": 80, "https": 443}


def encoded_headers(headers: Iterable[tuple[object, object]]) -> Headers:
    return ((_encoded(name).lower(), _encoded(value)) for name, value in headers)


def _encoded(text: object) -> bytes:
    return text if isinstance(text, bytes) else str(text).encode("latin-1", "replace")


def reason_phrase(status: int) -> str:
    """For a replayed response, since only the status is recorded."""
    return next((known.phrase for known in HTTPStatus if known == status), "")


class Address(msgspec.Struct, frozen=True, gc=False):
    method: str
    scheme: str
    host: str
    port: int | None  # None for the scheme's own
    path_and_query: str  # as sent, percent-encoded


class Upload(NamedTuple):
    filename: str | None
    content: bytes | None  # None for a file, which only the client may read


Form = Mapping[str, str | bytes | Upload]


def described_field(value: str | bytes | Upload) -> object:
    """What is stored of one field of a form."""
    if isinstance(value, Upload):
        digest = None if value.content is None else hashlib.sha256(value.content).hexdigest()
        return {"filename": value.filename, "sha256": digest}
    text = value if isinstance(value, str) else value.decode("utf-8", "replace")
    return {"true": True, "false": False}.get(text, text)


class Adapter(ABC, Generic[RequestT, ResponseT]):
    """The only code that touches one client's objects. It decides nothing, and keeps nothing between requests."""

    sends_only_model_calls = False  # then a route is enough, as within a provider's SDK

    # Describe the request.

    @abstractmethod
    def address(self, request: RequestT) -> Address:
        """All that is asked about a request that is no step, so it must be quick."""

    @abstractmethod
    def request_headers(self, request: RequestT) -> Headers: ...

    @abstractmethod
    def request_body(self, request: RequestT) -> bytes | Form:
        """The bytes as they will be sent. An upload can be read only once, so its form stands for it."""

    @abstractmethod
    def decompressor(self, encoding: str) -> Callable[[bytes], bytes]:
        """Takes one body's chunks in order. The client's own, so that whatever it can read, we can."""

    def rewrite(self, request: RequestT, path_and_query: str, body: bytes) -> None:
        """Have this sent in its place. It stays as it is if the client cannot."""

    # Tee the body.

    @abstractmethod
    def response_head(self, response: ResponseT) -> tuple[int, Headers]: ...

    @abstractmethod
    def tee(self, response: ResponseT, copy: BodyCopy, encoding: str | None) -> None:
        """Have `copy` told of each chunk as the program reads it, and of the end. Only the response may hold it."""

    # Build a response.

    @abstractmethod
    def build_response(self, request: RequestT, status: int, headers: dict[str, str], body: RecordedBody) -> ResponseT:
        """As the client would have returned it, with `body` not yet read."""

    def build_silence(self, request: RequestT, body: RecordedBody) -> ResponseT:
        """For a request that got no response. A client that receives in a later function must fail only there."""
        body.fail()

    # Build an error, and read one.

    @abstractmethod
    def build_error(self, request: RequestT, name: str, message: str) -> BaseException | None:
        """None unless `name` is the class of one of the client's own errors."""

    @abstractmethod
    def never_connected(self, error: BaseException) -> bool:
        """Whether the request cannot have reached the server, and so cannot have been billed."""
