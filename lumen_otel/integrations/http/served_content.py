"""What is stored of a request that the program serves, and of its response."""

from __future__ import annotations

import base64
import re
import zlib
from collections.abc import Mapping
from typing import NamedTuple

from lumen_otel.core import dialects
from lumen_otel.core.model.values import to_json
from lumen_otel.core.redaction.environment import HIDDEN, EnvironmentSecrets
from lumen_otel.core.redaction.masker import Masker
from lumen_otel.core.redaction.split_secrets import SPLIT_LACK, splits_a_secret
from lumen_otel.integrations.http import private_traffic as private
from lumen_otel.integrations.http.adapter import Address
from lumen_otel.integrations.http.io_content import HeaderList, by_name, for_storage, form_fields, is_json
from lumen_otel.recording.steps.io_call import MAX_IO_BYTES, IoResult
from lumen_otel.storage.requests.served import base64_field

# Of the connection, of the bytes as they were sent, or of a trace that a replay must not join.
_DROPPED_HEADERS = frozenset(
    b"connection keep-alive proxy-connection te trailer transfer-encoding upgrade expect content-length "
    b"content-encoding content-md5 traceparent tracestate baggage sentry-trace".split()
)
_MEDIA = ("audio/", "image/", "video/")
_BYTES_IN_A_FIELD = 600_000  # before base64, and a multiple of 3
_LONGEST_JUDGED = 1000  # characters of a form's field
# Too short for masking to know by their looks.
_SHORT_CODES = r"(?:\w{1,20}[_-]?)?(?:t?otp|(?:mfa|2fa)[_-]?code|cv[vc]2?)"
_SHORT_CODE_FIELD = re.compile(rb'(?i)("%b"\s*:\s*)(?:"\d{3,8}"|\d{3,8}\b)' % _SHORT_CODES.encode())
_TOO_LARGE = "it was over 1 MiB"


class Head(NamedTuple):
    """A request without its body."""

    method: str
    scheme: str
    path: str  # decoded, and with the root path
    root_path: str
    query: str
    headers: HeaderList  # with names in lower case


def is_private(head: Head, body: bytes) -> bool:
    """A sign-in, or a request for a token."""
    return private.is_private(head.method, "", head.path, dict(head.headers), body)


def shown_path(head: Head, parameters: Mapping[str, object]) -> str:
    """`parameters` are those of its route, as in `/reset/{token}`."""
    path = head.path
    for name, value in parameters.items():
        if value and private.is_credential_parameter(name, str(value)):
            path = path.replace(f"/{value}", "/-")
    return private.path_without_credentials("", path)


def request_fields(head: Head, path: str, body: bytes, body_lack: str | None, masker: Masker) -> dict[str, bytes]:
    credentials = [one for one in head.headers if private.is_credential(*one)]
    secrets = private.secrets_in(head.headers, head.query)
    headers: dict[str, str] = {}
    for name, raw in head.headers:
        if name not in _DROPPED_HEADERS and (name, raw) not in credentials:
            key, value = name.decode("latin-1"), raw.decode("latin-1")
            value = private.url_without_credentials(value) if "?" in value or "://" in value else value
            headers[key] = f"{headers[key]}, {value}" if key in headers else value
    parameters = private.parameters_of(head.query)
    left_out = {
        "headers": sorted({name.decode("latin-1") for name, _ in credentials}),
        "query": sorted({name for name, value in parameters if private.is_credential_parameter(name, value)}),
    }
    values = {
        "method": head.method,
        "scheme": head.scheme,
        "path": path,
        "root_path": head.root_path,
        "query": by_name([one for one in parameters if one[0] not in left_out["query"]]),
        "headers": headers,
        "left_out": {where: names for where, names in left_out.items() if names},
    }
    fields = {name: private.without_secrets(to_json(value), secrets) for name, value in values.items() if value}
    plain, lack = _decompressed(body, head.headers)
    if plain and private.holds_tokens(plain):
        plain, lack = None, "it held tokens"
    if plain:
        fields |= _body_fields(private.without_secrets(plain, secrets), headers.get("content-type", ""), masker)
    for part in fields.keys() & {"query", "json", "form"}:
        fields[part] = _SHORT_CODE_FIELD.sub(rb"\1" + to_json(HIDDEN), fields[part])
    return fields | ({"body_lack": to_json(body_lack or lack)} if body_lack or lack else {})


def _decompressed(body: bytes, headers: HeaderList) -> tuple[bytes | None, str | None]:
    """The body, or why there is none. Compressed bytes could not be masked."""
    encoding = dict(headers).get(b"content-encoding", b"identity").strip().lower()
    if encoding == b"identity" or not body:
        return body, None
    try:
        plain = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(body, MAX_IO_BYTES + 1)
    except zlib.error:
        return None, "it was compressed, and not with gzip or deflate"
    return (plain, None) if len(plain) <= MAX_IO_BYTES else (None, _TOO_LARGE)


def _body_fields(body: bytes, content_type: str, masker: Masker) -> dict[str, bytes]:
    """As readable as it can be. Its text is masked with the other fields, and anything else here."""
    boundary = dialects.form_boundary(content_type).encode(errors="replace")
    if boundary:
        body = (b"--" + boundary).join(_masked_part(part, masker) for part in body.split(b"--" + boundary))
    try:
        text = body.decode()
    except UnicodeDecodeError:
        pass
    else:
        if is_json(text):
            return {"json": body}
        is_form = "x-www-form-urlencoded" in content_type and "=" in text
        name, encoded = ("form", to_json(form_fields(text))) if is_form else ("text", to_json(text))
        if len(encoded) <= MAX_IO_BYTES // 2:  # masks may make it longer
            return {name: encoded}
        if is_form:
            return {"form": encoded} if len(encoded) <= MAX_IO_BYTES else {"body_lack": to_json(_TOO_LARGE)}
    masked = body if boundary else _masked_bytes(body, content_type, masker)
    pieces = (masked[at : at + _BYTES_IN_A_FIELD] for at in range(0, len(masked), _BYTES_IN_A_FIELD))
    return {base64_field(index): b'"%b"' % base64.b64encode(piece) for index, piece in enumerate(pieces)}


def _masked_part(part: bytes, masker: Masker) -> bytes:
    """A field's name is too far from its value for masking to see that it is a password."""
    head, gap, content = part.partition(b"\r\n\r\n")
    described = head.decode(errors="replace")
    name = re.search(r'(?i)[; ]name="?([^";\r]*)', described)
    if gap and name and _is_secret(name[1], content[:-2], masker):
        content = HIDDEN.encode() + b"\r\n"
    content_type = re.search(r"(?i)\ncontent-type:\s*(\S*)", described)
    return (
        _masked_bytes(head, "", masker) + gap + _masked_bytes(content, content_type[1] if content_type else "", masker)
    )


def _is_secret(name: str, content: bytes, masker: Masker) -> bool:
    """By its name, as a field of any other form would be."""
    value = content.decode(errors="replace")
    if private.is_credential_parameter(name, value) or re.fullmatch(_SHORT_CODES, name, re.IGNORECASE):
        return True
    encoded = to_json(value[:_LONGEST_JUDGED])
    return masker.named_value(name, encoded) != masker.value(encoded)


def _masked_bytes(content: bytes, content_type: str, masker: Masker) -> bytes:
    is_media = content_type.startswith(_MEDIA) and "svg" not in content_type
    return EnvironmentSecrets.now().hide(content if is_media else masker.value(content))


def stored_response(head: Head, headers: HeaderList, result: IoResult, masker: Masker) -> IoResult:
    if result.body is not None:
        result.body, result.lack = _decompressed(result.body, headers)
    content_type = dict(headers).get(b"content-type", b"").decode("latin-1")
    if result.body and splits_a_secret(result.body, content_type, masker.text):
        result.body, result.lack = None, SPLIT_LACK
    address = Address(head.method, head.scheme, "", None, f"{head.path.replace('?', '')}?{head.query}")
    return for_storage(address, head.headers, headers, result)
