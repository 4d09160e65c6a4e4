"""Put a recording's own masks on a live request, since the release that made it may have masked more, or less."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Any

from lumen_otel.core.redaction import PLACEHOLDER
from lumen_otel.core.redaction.environment import HIDDEN, EnvironmentSecrets
from lumen_otel.core.redaction.json_text import flatten
from lumen_otel.core.redaction.masker import Masker
from lumen_otel.core.redaction.placeholders import SECRET, placeholder
from lumen_otel.storage.requests.request_key import RequestKey, parsed

_ANY_MASK = re.compile(f"({PLACEHOLDER.pattern}|{re.escape(HIDDEN)})")
_AFTER_A_NAME = r"""^$|[:=>]\s*\\*["'`]?(?:\w+ )?$"""  # or the whole of a field
_CONTEXT_CHARS = 12
_MOST_TRIED = 50  # places where one masked value may begin, or end
_PARTS_REMEMBERED = 4096


def has_masks(request: RequestKey) -> bool:
    return any(b"[masked:" in part for part in (*request.fields.values(), *request.history))


class RecordedMasks:
    """Needs no rules: the text around a placeholder says where its value is, and the hash whether it is the same."""

    def __init__(self, masker: Masker, key: bytes | None) -> None:
        self._masker = masker
        self._key = key
        self._transferred = lru_cache(_PARTS_REMEMBERED)(self._transfer)

    def restated(self, recorded: RequestKey, masked: RequestKey, unmasked: RequestKey) -> RequestKey | None:
        """The live request with only the recorded one's masks. It may hold secrets: use it only if it matches."""
        if recorded.api != masked.api or len(recorded.history) != len(masked.history):
            return None
        if recorded.fields.get("(tool)") != masked.fields.get("(tool)"):
            return None
        fields = dict(masked.fields)
        for name in recorded.fields.keys() & fields.keys() & unmasked.without_labels().fields.keys():
            fields[name] = self.part(recorded.fields[name], fields[name], unmasked.fields[name])
        history = [*map(self.part, recorded.history, masked.history, unmasked.history)]
        restated = masked._replace(fields=fields, history=history)
        return None if (fields, history) == (masked.fields, [*masked.history]) else restated

    def part(self, recorded: bytes, masked: bytes, unmasked: bytes) -> bytes:
        if recorded == masked or (masked is unmasked and b"[masked:" not in recorded):
            return masked
        return self._transferred(recorded, unmasked) or masked

    def _transfer(self, recorded: bytes, unmasked: bytes) -> bytes | None:
        try:
            value = self._value(then := parsed(recorded), parsed(unmasked))
        except (LookupError, RecursionError):
            return None
        return recorded if json.dumps(value) == json.dumps(then) else json.dumps(value).encode()

    def _value(self, recorded: Any, live: Any) -> Any:
        if type(recorded) is type(live) is dict:
            return {name: self._value(recorded.get(name), item) for name, item in live.items()}
        if type(recorded) is type(live) is list and len(recorded) == len(live):
            return [*map(self._value, recorded, live)]
        if type(recorded) is str and type(live) in (str, int) and "[masked:" in recorded:
            return self._text(recorded, str(live))
        return live

    def _text(self, recorded: str, live: str) -> str:
        """Raises LookupError if a masked value is not there."""
        pieces, kept, done = _ANY_MASK.split(recorded), list[str](), 0
        for before, mask, after in zip(pieces[::2], pieces[1::2], pieces[2::2], strict=False):
            is_last = len(kept) + 3 == len(pieces)
            places = _places(live, done, before, after, ends_the_text=is_last and not after)
            place = next((one for one in places if self._stands_for(mask, live[slice(*one)], before)), None)
            if place is None:
                raise LookupError(mask)
            kept += [live[done : place[0]], mask]
            done = place[1]
        return "".join(kept) + live[done:]

    def _stands_for(self, mask: str, value: str, before: str) -> bool:
        if value == mask:  # the replay gave the program this placeholder
            return True
        if mask == HIDDEN:
            return EnvironmentSecrets.now().hide_in_text(value) == HIDDEN
        label = mask.split(":")[1]
        if self._key is not None:  # in JSON within a string, the hash is of the value without its escapes
            return any(placeholder(label, text, self._key) == mask for text in {value, flatten(value)})
        # Without the key, any value will do that could have been masked there.
        if label == SECRET and re.search(_AFTER_A_NAME, before[-_CONTEXT_CHARS:]) and "\n" not in value:
            return True
        masked = self._masker.text(value)
        return PLACEHOLDER.fullmatch(masked) is not None and masked.split(":")[1] == label


def _places(text: str, at: int, before: str, after: str, *, ends_the_text: bool) -> Iterator[tuple[int, int]]:
    """Where a value may stand. A time or an id in the text before it may have changed."""
    starts = [at + len(before)] if text.startswith(before, at) else []
    if not starts:
        context = before[-_CONTEXT_CHARS:]
        starts = [start + len(context) for start in islice(_occurrences(text, context, at), _MOST_TRIED)]
    following = re.split(r"(?<=.)\d", after[:_CONTEXT_CHARS])[0]
    for start in starts:
        ends = [len(text)] if ends_the_text else islice(_occurrences(text, following, start + 1), _MOST_TRIED)
        yield from ((start, end) for end in ends if end > start)


def _occurrences(text: str, part: str, at: int) -> Iterator[int]:
    while (at := text.find(part, at)) >= 0:
        yield at
        at += 1
