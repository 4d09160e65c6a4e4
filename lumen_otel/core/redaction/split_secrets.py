"""Tell whether a stream of events, in a form that Lumen does not know, has split something that is to be masked."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterator

SPLIT_LACK = "something to be masked came in several pieces"


def splits_a_secret(stream: bytes, content_type: str, mask: Callable[[str], str]) -> bool:
    """An app that passes on a model's answer sends it a few letters at a time, which masking would not recognise."""
    if not any(kind in content_type for kind in ("event-stream", "ndjson", "jsonl")):
        return False
    pieces: dict[str, list[str]] = defaultdict(list)
    for line in stream.decode(errors="replace").splitlines():
        if line.startswith(("event:", "id:", "retry:", ":")):
            continue
        data = line.removeprefix("data:").removeprefix(" ")
        try:
            value = json.loads(data)
        except (ValueError, RecursionError):
            value = data
        for place, text in _texts_in(value if isinstance(value, dict | list | str) else data, ""):
            pieces[place].append(text)
    for texts in pieces.values():
        joined = "".join(texts)
        if len(texts) > 1 and (masked := mask(joined)) != joined and masked != "".join(map(mask, texts)):
            return True
    return False


def _texts_in(value: object, place: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield place, value
    elif isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _texts_in(inner, f"{place}/{key}")
