"""What is stored of an HTTP request that is no model call, and of its response."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Mapping
from ipaddress import ip_address
from typing import Any

from msgspec.structs import replace

from lumen_otel.core import dialects
from lumen_otel.core.model.values import to_json
from lumen_otel.core.redaction.environment import HIDDEN
from lumen_otel.integrations.http import private_traffic as private
from lumen_otel.integrations.http.adapter import Address, Form, Upload, described_field
from lumen_otel.recording.steps.io_call import MAX_IO_BYTES, IoResult

HeaderList = list[tuple[bytes, bytes]]

# The request's headers that say what is asked for. No other is stored or compared.
_MATCHED_HEADERS = (b"range", b"soapaction", b"x-amz-target", b"x-amz-copy-source", b"x-http-method-override")
# Of the connection, of the moment, or of bytes that masking or decompressing may have changed.
_DROPPED_HEADERS = (
    *(b"connection", b"keep-alive", b"transfer-encoding", b"content-encoding", b"date"),
    *(b"content-md5", b"x-amz-crc32", b"x-amz-checksum-", b"x-goog-hash"),
)


class RequestFields(Mapping[str, bytes]):
    """Encoded when they are first read, which for a request outside any run is never."""

    __slots__ = ("_address", "_body", "_encoded", "_headers")

    def __init__(self, address: Address, headers: HeaderList, body: bytes | Form) -> None:
        self._address = address
        self._headers = headers
        self._body = body
        self._encoded: dict[str, bytes] | None = None

    @property
    def size(self) -> int:
        body = self._body
        if isinstance(body, bytes):
            return len(body)
        return sum(len((value.content or b"") if isinstance(value, Upload) else value) for value in body.values())

    def __getitem__(self, name: str) -> bytes:
        return self._fields()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields())

    def __len__(self) -> int:
        return len(self._fields())

    def _fields(self) -> dict[str, bytes]:
        if self._encoded is None:
            self._encoded, self._body = self._encode(), b""
        return self._encoded

    def _encode(self) -> dict[str, bytes]:
        address, headers = self._address, dict(self._headers)
        path, _, query = address.path_and_query.partition("?")
        # A server on this machine may have another port each time.
        port = "" if address.port is None or _is_loopback(address.host) else f":{address.port}"
        values: dict[str, Any] = {
            "url": f"{address.scheme}://{address.host}{port}{private.path_without_credentials(address.host, path)}",
            "query": by_name(
                [one for one in private.parameters_of(query) if not private.is_credential_parameter(*one)]
            ),
            "headers": {name.decode(): headers[name].decode("latin-1") for name in _MATCHED_HEADERS if name in headers},
        }
        fields = {name: to_json(value) for name, value in values.items() if value}
        if self._body:
            fields["body"] = _encoded_body(self._body, headers.get(b"content-type", b"").decode("latin-1"))
        secrets = private.secrets_in(self._headers, query)
        return fields | {name: private.without_secrets(fields[name], secrets) for name in fields.keys() & {"body"}}


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def by_name(parameters: list[tuple[str, str]]) -> dict[str, str | list[str]]:
    values: dict[str, list[str]] = {}
    for name, value in parameters:
        values.setdefault(name, []).append(value)
    return {name: found[0] if len(found) == 1 else found for name, found in values.items()}


def _encoded_body(body: bytes | Form, content_type: str) -> bytes:
    """JSON as it is, a form by its fields, other text as a string, and anything else by its digest."""
    if not isinstance(body, bytes):
        return to_json({name: _form_value(name, described_field(value)) for name, value in body.items()})
    if boundary := dialects.form_boundary(content_type):  # it is random, and would make every request differ
        body = body.replace(boundary.encode(errors="replace"), b"boundary")
    # A form in parts may have a password, whose name is too far from it for masking to see.
    if len(body) <= MAX_IO_BYTES and not boundary:
        try:
            text = body.decode()
            if is_json(text):
                return body
            is_form = "x-www-form-urlencoded" in content_type and "=" in text
            if not is_form:
                return to_json(text)
            return to_json(form_fields(text))
        except UnicodeDecodeError:
            pass
    return to_json(f"sha256:{hashlib.sha256(body).hexdigest()}")


def form_fields(text: str) -> dict[str, str | list[str]]:
    return by_name([(name, _form_value(name, value)) for name, value in private.parameters_of(text)])


def _form_value(name: str, value: Any) -> Any:
    return HIDDEN if isinstance(value, str) and private.is_credential_parameter(name, value) else value


def is_json(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return False


def for_storage(address: Address, sent: HeaderList, received: HeaderList, result: IoResult) -> IoResult:
    """The result with its headers, and with no credential of the request's or of its own."""
    secrets = private.secrets_in([*sent, *received], address.path_and_query.partition("?")[2])
    is_encoded = any(name == b"content-encoding" for name, _ in received)
    headers, is_altered = dict(result.headers), False
    for name, raw in received:
        if name.startswith(_DROPPED_HEADERS) or private.is_credential(name, raw):
            continue
        if name == b"content-length" and is_encoded:
            continue
        key, given = name.decode("latin-1"), raw.decode("latin-1")
        value = private.url_without_credentials(given) if key in ("location", "content-location") else given
        value = private.without_secrets(value.encode("latin-1"), secrets).decode("latin-1")
        is_altered = is_altered or value != given
        headers[key] = f"{headers[key]}, {value}" if key in headers else value
    result = replace(result, headers=headers, is_altered=is_altered)
    if result.error_message:
        message = result.error_message.encode(errors="replace")
        result.error_message = private.without_secrets(message, secrets).decode()
    if (body := result.body) and private.holds_tokens(body):
        result.body, result.lack = None, "it held tokens"
    elif body:
        result.body = private.without_secrets(body, secrets)
        result.is_altered = is_altered or result.body != body
    return result
