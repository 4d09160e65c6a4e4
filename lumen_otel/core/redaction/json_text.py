"""Read JSON as text, so that one value can be changed and every other byte kept."""

from __future__ import annotations

import json
import re
from functools import cache
from typing import NamedTuple

from lumen_otel.core.redaction.placeholders import Edit

_SIMPLE_ESCAPES = (
    ("\\\n", "\n"),
    ('\\"', '"'),
    ("\\n", "\n"),
    ("\\t", "\t"),
    ("\\r", "\r"),
    ("\\/", "/"),
    ("\\b", "\b"),
    ("\\f", "\f"),
)
_DEEPEST_TORN = 32
_decode = json.JSONDecoder(strict=False).decode


class Scalar(NamedTuple):
    """A key, string, number or constant. A string's offsets leave out its quotes."""

    start: int
    end: int
    value: str
    is_string: bool
    is_key: bool
    under: str  # the key of this value, or of the array that holds it
    within: str  # the key of the object that has that key
    object_start: int  # where that object begins


def flatten(text: str) -> str:
    """Undo the escapes of every level at once: good for a first look, not for editing."""
    if "\\" not in text:
        return text
    text = text.replace("\\n", "\n")
    if "\\" in text:
        text = text.replace('\\"', '"')
    if "\\" not in text:  # most messages have no other escapes
        return text
    while "\\\\" in text:
        text = text.replace("\\\\", "\\")
    if "\\u" in text:
        text = text.encode("raw_unicode_escape").decode("raw_unicode_escape", "replace")
    for escape, character in _SIMPLE_ESCAPES:
        if "\\" not in text:
            break
        text = text.replace(escape, character)
    return text


@cache
def _token_pattern() -> re.Pattern[str]:
    return re.compile(
        r'"(?P<string>[^"\\]*(?:\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt])[^"\\]*)*)'
        r'(?:"(?P<colon>\s*:)?|(?:\\(?:u[0-9a-fA-F]{0,3})?)?\Z|(?P<bad_escape>))'
        r"|(?P<literal>-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?|true|false|null|NaN|-?Infinity)"
        r"|(?P<mark>[\[\]{},])|\S",
        re.ASCII,
    )


def scalars(text: str, under: str = "") -> list[Scalar] | None:
    """The scalars of a JSON text, which may be cut short; None if it is something else."""
    found: list[Scalar] = []
    outer_keys: list[str] = []
    owners = [("", 0)]  # the key and start of each object that is open
    after_value = False
    for token in _token_pattern().finditer(text):
        string, mark = token["string"], token["mark"]
        if mark:
            if mark in "[{":
                outer_keys.append(under)
                owners.append((under, token.start()) if mark == "{" else owners[-1])
            elif mark != "," and outer_keys:
                under = outer_keys.pop()
                owners.pop()
            after_value = False
        elif after_value or token.lastgroup in (None, "bad_escape"):
            return None
        elif string is None:
            found.append(Scalar(*token.span(), token[0], False, False, under, *owners[-1]))
            after_value = True
        else:
            value = _decode(f'"{string}"') if "\\" in string else string
            after_value = token["colon"] is None
            found.append(Scalar(*token.span("string"), value, True, not after_value, under, *owners[-1]))
            if not after_value:
                under = value
    return found


def edits_in_source(text: str, string: Scalar, edits: list[Edit]) -> list[Edit]:
    """Move edits of a string's value to where they fall in `text`, among its escapes."""
    pair_or_single = r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\."
    escapes = re.compile(pair_or_single).finditer(text, string.start, string.end)
    escape, shift = next(escapes, None), string.start

    def locate(offset: int) -> int:
        nonlocal escape, shift
        while escape is not None and escape.start() < offset + shift:
            shift += len(escape[0]) - 1
            escape = next(escapes, None)
        return offset + shift

    return [(locate(start), locate(end), json.dumps(replacement)[1:-1]) for start, end, replacement in edits]


def completed(torn: str) -> str:
    """JSON that was cut short, up to its last string value, with the quote and brackets that it lacks."""
    closers: list[str] = []
    kept, expects_key = "", False
    end = 0
    for token in _token_pattern().finditer(torn):
        mark = token["mark"]
        if token["string"] is not None:
            if not expects_key and len(closers) <= _DEEPEST_TORN:
                end, kept = token.end("string"), '"' + "".join(reversed(closers))
            expects_key = False
        elif mark:
            if mark in "[{":
                closers.append("]" if mark == "[" else "}")
            elif mark != "," and closers:
                closers.pop()
            expects_key = mark in "{," and closers[-1:] == ["}"]
    return torn[:end] + kept
