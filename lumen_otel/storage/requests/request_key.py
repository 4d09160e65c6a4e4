"""What a step asked for, in one form for the recorded and the live, and the ways in which two can be the same."""

from __future__ import annotations

import hashlib
import json
import re
from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from lumen_otel.core import dialects
from lumen_otel.core.model.values import portable_name, to_json
from lumen_otel.core.redaction import PLACEHOLDER
from lumen_otel.core.redaction.credentials import SIGNATURE, SIGNATURE_NAME
from lumen_otel.storage.journal.callees import Attachment, HttpModel, LangChainModel, Model, Tool
from lumen_otel.storage.journal.exchanges import Exchange

_TOOL = "(tool)"  # in place of an API
_BREAK = r"(?:\n|\\n)"  # also within JSON
_TRACEBACK = "Traceback (most recent call last):"
_CHAINED = r"(?:During handling of the above exception|The above exception was the direct cause)"
_THROUGH_A_TOOL = re.compile(r"lumen_otel[/\\]+recording[/\\]+steps[/\\]+wrapping\.py")
_END_OF_FRAMES = re.compile(rf"{_BREAK}(?! )")


class RequestKey(NamedTuple):
    """Masked raw JSON. Names in brackets stand for what the body does not say."""

    api: str
    fields: Mapping[str, bytes]
    history_field: str | None
    history: Sequence[bytes]

    @property
    def is_tool(self) -> bool:
        return self.api == _TOOL

    def without_labels(self) -> RequestKey:
        """Without the parameters that only route or label a model's request."""
        labels = dialects.dialect_of(self.api).label_fields
        if labels.isdisjoint(self.fields):
            return self
        return self._replace(fields={name: value for name, value in self.fields.items() if name not in labels})

    @classmethod
    def of(cls, exchange: Exchange, step_name: str) -> RequestKey:
        """A recorded step's. One whose content is missing asks for nothing."""
        fields, history = exchange.request() or ({}, [])
        callee, sent = exchange.callee, exchange.sent
        if isinstance(callee, Tool | Attachment):
            return cls.of_tool(step_name, fields)
        return cls.of_model(callee, fields, sent.history_field, history, sent.digest)

    @classmethod
    def of_tool(cls, name: str, arguments: Mapping[str, bytes]) -> RequestKey:
        return cls(_TOOL, {"(tool)": to_json(name), **arguments}, None, ())

    @classmethod
    def of_model(
        cls,
        callee: Model,
        fields: Mapping[str, bytes],
        history_field: str | None,
        history: Sequence[bytes],
        digest: str | None,
    ) -> RequestKey:
        api = callee.api
        outside: dict[str, object] = {"(body)": digest} if digest else {}
        if isinstance(callee, LangChainModel):
            outside["(class)"] = callee.class_name
        elif isinstance(callee, HttpModel):
            api, said = _said_by_url(callee)
            outside.update(said)
        described = {key: to_json(value) for key, value in outside.items()}
        return cls(api, {**described, **fields}, history_field, history)


def _said_by_url(callee: HttpModel) -> tuple[str, dict[str, str]]:
    """The API as this version names it, and the rest. Not the host or its prefix: a replay need not be told those."""
    url, said = urlsplit(callee.url), {}
    if endpoint := dialects.classify(callee.method, url.path, url.hostname or ""):
        if endpoint.model:
            said["(model)"] = endpoint.model
        if callee.method != "POST":
            said["(path)"] = f"{url.path.rpartition('/')[2]}?{url.query}"
    else:
        said["(path)"] = url.path.rpartition("/")[2]
    return endpoint.api if endpoint else callee.api, said


class MatchRule:
    """One way of telling that two requests are the same. Each distinct message is looked at once."""

    def __init__(
        self,
        normalise: Callable[[Any], Any] | None,
        rewrite: Callable[[bytes], bytes] | None = None,
        *,
        compares_labels: bool = True,
    ) -> None:
        self._compares_labels = compares_labels
        self.normalise = normalise  # None: the very same bytes
        self._rewrite = rewrite  # of each message, before its values are normalised
        self._forms: dict[bytes, int] = {}
        self._numbers: dict[bytes, int] = {}

    def key(self, asked: RequestKey) -> bytes:
        asked = asked if self._compares_labels else asked.without_labels()
        names = sorted(asked.fields)
        known = self._numbers.get
        history = asked.history if self._rewrite is None else map(self._rewrite, asked.history)
        parts = [*(asked.fields[name] for name in names), *history]
        numbers = array("Q", [known(part) or self._number(part) for part in parts])
        return hashlib.blake2b(to_json([asked.api, names]) + numbers.tobytes(), digest_size=16).digest()

    def _number(self, raw: bytes) -> int:
        form = raw
        if self.normalise is not None:
            canonical = json.dumps(mapped(parsed(raw), self.normalise), sort_keys=True)
            form = hashlib.blake2b(canonical.encode(), digest_size=16).digest()
        number = self._numbers[raw] = self._forms.setdefault(form, len(self._forms) + 1)
        return number


def parsed(raw: bytes) -> Any:
    try:
        return json.loads(raw)
    except (ValueError, RecursionError):
        return raw.decode("latin-1")


def mapped(node: Any, normalise: Callable[[Any], Any]) -> Any:
    if isinstance(node, dict):
        return {key: mapped(item, normalise) for key, item in node.items()}
    return [mapped(item, normalise) for item in node] if isinstance(node, list) else normalise(node)


def normaliser(patterns: Sequence[str], *, has_mask_key: bool) -> Callable[[Any], Any]:
    """Blanks out of a string or number whatever the patterns match. Without the key, placeholders' hashes too."""
    compiled = [re.compile(pattern) for pattern in patterns]

    def normalise(value: Any) -> Any:
        if isinstance(value, bool) or value is None:
            return value
        text = portable_name(str(value))
        if "sig=" in text or "ignature=" in text:
            text = _without_signatures(text)
        if _TRACEBACK in text:
            text = _without_tools_frames(text)
        if not has_mask_key:
            text = PLACEHOLDER.sub(lambda found: found[0].rpartition(":")[0], text)
        for pattern in compiled:
            text = pattern.sub("\0", text)
        return text if isinstance(value, str) or text == "\0" else value

    return normalise


def _without_tools_frames(text: str) -> str:
    """A program may show the model a tool's traceback. A replayed error has other frames, and none of its causes."""
    before, *blocks = text.split(_TRACEBACK)
    kept, causes = [before], ""
    for block in blocks:
        frames_end = _END_OF_FRAMES.search(block)
        if re.search(_CHAINED, block):
            causes += _TRACEBACK + block
        elif frames_end and _THROUGH_A_TOOL.search(block, 0, frames_end.start()):
            kept.append(_TRACEBACK + block[frames_end.start() :])
            causes = ""
        else:
            kept.append(causes + _TRACEBACK + block)
            causes = ""
    return "".join(kept) + causes


def _without_signatures(text: str) -> str:
    """A URL names the same thing however it is signed. Release 0.1 stored the signature, and later ones mask it."""
    return re.sub(rf"({SIGNATURE_NAME})(?:{SIGNATURE}|{PLACEHOLDER.pattern})", r"\1", text)
