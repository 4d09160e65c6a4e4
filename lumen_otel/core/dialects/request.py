"""Split a request body into its fields and its history, without decoding the messages."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from lumen_otel.core.dialects.lenient_json import UNDECODABLE, Object, as_object, as_text, loads, repair
from lumen_otel.core.dialects.routes import Endpoint

AttributeValue = str | bool | int | float | tuple[str, ...]


class Request(msgspec.Struct, gc=False):
    model: str | None = None
    stream: bool = False
    fields: dict[str, bytes] = {}  # the raw JSON of each top-level field but the history, in order
    history_field: str | None = None
    history: list[bytes] = []
    is_json: bool = False  # the body is a JSON object
    attributes: dict[str, AttributeValue] = {}

    def value(self, path: str) -> Any:
        """The value of a field, or of one within it such as `options.num_predict`. None if there is none."""
        name, *inner = path.split(".")
        value = loads(self.fields[name]) if name in self.fields else None
        for name in inner:
            value = as_object(value).get(name)
        return value

    def user(self) -> str | None:
        """Whom the program says that it is for."""
        if self.fields.keys().isdisjoint(_USER_FIELDS):
            return None
        values = (self.value(path) for path in _USER_PATHS)
        return next((name for value in values if (name := _name(str(value) if type(value) is int else value))), None)

    def first_message(self) -> Object:
        """Empty if there is no history, or if its first item is no object."""
        return as_object(loads(self.history[0])) if self.history else {}

    def describe(self, settings: Mapping[str, Any]) -> None:
        """Set the span attributes of settings that this API spells otherwise, given under OpenAI's names."""
        for name, given in settings.items():
            attribute, check = _ATTRIBUTES[name]
            if (value := check(given)) is not None:
                self.attributes[attribute] = value


_OUTPUT_TYPE_OF_FORMAT = {"text": "text", "json": "json", "json_object": "json", "json_schema": "json"}
_MAX_NAME = 256
# OpenAI's two, DeepSeek's and Anthropic's. Bedrock and Vertex AI have only labels of the program's choosing.
_USER_PATHS = ("user", "safety_identifier", "user_id", "metadata.user_id", "requestMetadata.user_id", "labels.user_id")
_USER_FIELDS = frozenset(path.partition(".")[0] for path in _USER_PATHS)

_split_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_split_list = msgspec.json.Decoder(list[msgspec.Raw]).decode


def read_request(endpoint: Endpoint, body: bytes, content_type: str) -> Request:
    dialect = endpoint.dialect
    if content_type.startswith("multipart/"):
        request = Request(_form_value(body, content_type, "model"), _form_value(body, content_type, "stream") == "true")
    else:
        request = _read_json(body, dialect.history_field)
    dialect.amend_request(request)
    attributes = request.attributes
    if model := request.model or endpoint.model:
        attributes["gen_ai.request.model"] = request.model = model
    if request.stream or endpoint.stream:
        attributes["gen_ai.request.stream"] = request.stream = True
    return request


def split_fields(body: bytes) -> dict[str, msgspec.Raw] | None:
    """Each top-level field's raw JSON, or None when the body is not a JSON object."""
    try:
        return _split_object(body)
    except UNDECODABLE:
        try:
            return _split_object(repair(body))
        except UNDECODABLE:
            return None


def _read_json(body: bytes, history_field: str | None) -> Request:
    raw_fields = split_fields(body)
    if raw_fields is None:
        return Request()
    request = Request(is_json=True)
    fields = request.fields
    for name, raw in raw_fields.items():
        if name == history_field and memoryview(raw)[0] == ord("["):
            request.history_field, request.history = name, list(map(bytes, _split_list(raw)))
            continue
        fields[name] = bytes(raw)
        if name in _ATTRIBUTES:
            attribute, check = _ATTRIBUTES[name]
            if (value := check(loads(raw))) is not None:
                request.attributes[attribute] = value
    if "model" in fields:
        request.model = as_text(loads(fields["model"]))
    request.stream = fields.get("stream") == b"true"
    return request


def form_boundary(content_type: str) -> str:
    """Empty unless it is a multipart form's."""
    return content_type.partition("boundary=")[2].partition(";")[0].strip('" ')


def _form_value(body: bytes, content_type: str, name: str) -> str | None:
    # Anchored on the boundary, so that an uploaded file cannot pose as a field.
    boundary = form_boundary(content_type)
    opening = f'--{boundary}\r\nContent-Disposition: form-data; name="{name}"\r\n'.encode(errors="replace")
    start = body.find(opening)
    if start < 0:
        return None
    part = body[start : start + len(opening) + 4 * _MAX_NAME]
    value, ended, _ = part.partition(b"\r\n\r\n")[2].partition(b"\r\n")
    return as_text(value.decode(errors="replace")) if ended else None


def _integer(value: Any) -> int | None:
    return value if type(value) is int and -(2**63) <= value < 2**63 else None


def _number(value: Any) -> float | None:
    return float(value) if type(value) is float or _integer(value) is not None else None


def _name(value: Any) -> str | None:
    return value if type(value) is str and 0 < len(value) <= _MAX_NAME else None


def _choice_count(value: Any) -> int | None:
    return None if value == 1 else _integer(value)


def _service_tier(value: Any) -> str | None:
    return None if value == "auto" else _name(value)


def _encoding_formats(value: Any) -> tuple[str, ...] | None:
    return (value,) if _name(value) else None


def _conversation_id(value: Any) -> str | None:
    return _name(value) or _name(as_object(value).get("id"))


def _output_type(value: Any) -> str | None:
    return _OUTPUT_TYPE_OF_FORMAT.get(_name(as_object(value).get("type")) or "")


def _nested_output_type(value: Any) -> str | None:
    return _output_type(as_object(value).get("format"))


_ATTRIBUTES: dict[str, tuple[str, Callable[[Any], AttributeValue | None]]] = {
    "max_tokens": ("gen_ai.request.max_tokens", _integer),
    "max_completion_tokens": ("gen_ai.request.max_tokens", _integer),
    "max_output_tokens": ("gen_ai.request.max_tokens", _integer),
    "max_tokens_to_sample": ("gen_ai.request.max_tokens", _integer),
    "temperature": ("gen_ai.request.temperature", _number),
    "top_p": ("gen_ai.request.top_p", _number),
    "top_k": ("gen_ai.request.top_k", _number),
    "frequency_penalty": ("gen_ai.request.frequency_penalty", _number),
    "presence_penalty": ("gen_ai.request.presence_penalty", _number),
    "seed": ("gen_ai.request.seed", _integer),
    "n": ("gen_ai.request.choice.count", _choice_count),
    "encoding_format": ("gen_ai.request.encoding_formats", _encoding_formats),
    "dimensions": ("gen_ai.embeddings.dimension.count", _integer),
    "conversation": ("gen_ai.conversation.id", _conversation_id),
    "response_format": ("gen_ai.output.type", _output_type),
    "output_format": ("gen_ai.output.type", _output_type),
    "text": ("gen_ai.output.type", _nested_output_type),
    "output_config": ("gen_ai.output.type", _nested_output_type),
    "service_tier": ("openai.request.service_tier", _service_tier),
}
