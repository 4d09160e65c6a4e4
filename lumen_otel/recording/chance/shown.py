"""Find how much of an id a run's content shows. No more is stored, since an id that no step saw may be a secret."""

from __future__ import annotations

import base64
import os
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Protocol

from lumen_otel.storage.requests.chance import UNKNOWN_DIGIT

FEWEST_IN_A_TOKEN = 6
_PIECE = 4  # characters, and the shortest id
_SURE_LENGTH = 6  # a shorter match counts only as a whole word
_LINE_BREAK = re.compile(rb"\\n(?<!\\\\n)")  # in JSON
_WORD = re.compile("[0-9a-z]+")
_HEX = re.compile(rf"[0-9a-f]{{{_PIECE},}}")
_PUNCTUATION = b"-_,./:;|'\"\\ "
_BASE_57 = "23456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"  # shortuuid's
_SEARCHES_FOR_ENCODINGS = 3  # they take longer, so an old id is looked for only by its digits


class Content:
    """Masked, and in lower case."""

    def __init__(self, parts: Iterable[bytes]) -> None:
        self._bytes = _LINE_BREAK.sub(b" ", b"\n".join(parts)).lower()

    @cached_property
    def text(self) -> str:
        return self._bytes.decode("latin-1")

    @cached_property
    def bare(self) -> str:
        return self._bytes.translate(None, _PUNCTUATION).decode("latin-1")

    @cached_property
    def words(self) -> set[str]:
        return set(_WORD.findall(self.text))

    @cached_property
    def hex_pieces(self) -> set[str]:
        return {run[at : at + _PIECE] for run in _HEX.findall(self.text) for at in range(len(run) - _PIECE + 1)}

    def longest(self, digits: str, *, from_the_end: bool = False) -> int:
        """How many of the first or last digits it shows."""
        for count in range(len(digits), _PIECE - 1, -1):
            part = digits[-count:] if from_the_end else digits[:count]
            if part in (self.bare if count >= _SURE_LENGTH else self.words):
                return count
        return 0


class Identifier(Protocol):
    def shown_in(self, content: Content) -> str | None:
        """What may be stored of it now."""


class Spelled:
    """A value that is shown if any of its spellings is."""

    def __init__(self, value: str, spellings: Iterable[str]) -> None:
        self._value = value
        self._spellings = [one.encode().lower().translate(None, _PUNCTUATION).decode("latin-1") for one in spellings]

    def shown_in(self, content: Content) -> str | None:
        return self._value if any(one and one in content.bare for one in self._spellings) else None


def number(value: str, shown: int) -> Identifier:
    return Spelled(value, (hex(shown)[2:14], str(shown) if shown.bit_length() < 4096 else hex(shown)))


def some_bytes(value: str, shown: bytes) -> Identifier:
    return Spelled(value, (shown[:4].hex(), *(encoded[:8] for encoded, _ in _encodings(shown[:6]))))


class TokenCharacter:
    """Shown if it is with enough of those that were drawn around it."""

    def __init__(self, value: str, characters: Sequence[str], at: int) -> None:
        def stretches(length: int) -> list[str]:
            starts = range(max(at - length + 1, 0), min(at, len(characters) - length) + 1)
            return ["".join(characters[start : start + length]).lower() for start in starts]

        self._value = value
        self._anywhere = Spelled(value, stretches(_SURE_LENGTH))
        self._words = [word for length in range(_PIECE, _SURE_LENGTH) for word in stretches(length)]

    def shown_in(self, content: Content) -> str | None:
        return self._anywhere.shown_in(content) if content.words.isdisjoint(self._words) else self._value


class TemporaryName:
    """With its folder, if that is shown too, since another machine has another."""

    def __init__(self, name: str, path: str) -> None:
        self._name, self._path = name, path

    def shown_in(self, content: Content) -> str | None:
        if self._name not in content.text:
            return None
        return (
            self._path if self._path.lower().replace(os.sep, "/") in content.text.replace("\\\\", "/") else self._name
        )


class Uuid:
    """Stored as 32 digits with `?` for each that is not shown, and then any last digits of its decimal form."""

    def __init__(self, number: int, *, library: str) -> None:
        self._number = number
        self._library = library  # that drew it, or "" for the program
        self._searches = 0
        self._known: set[int] = set()
        self._last_decimals = 0

    @cached_property
    def _spellings(self) -> tuple[str, str, frozenset[str], list[tuple[str, int]]]:
        digits, decimal = f"{self._number:032x}", str(self._number)
        pieces = frozenset((*(digits[at : at + _PIECE] for at in range(0, 32, _PIECE)), decimal[:4], decimal[-4:]))
        if self._library == "shortuuid":
            short = "".join(_BASE_57[self._number // 57**place % 57] for place in reversed(range(22)))
            return digits, decimal, pieces, [(short.lower(), 6)]
        return digits, decimal, pieces, [] if self._library else _encodings(bytes.fromhex(digits))

    def shown_in(self, content: Content) -> str | None:
        digits, decimal, pieces, encodings = self._spellings
        first, self._searches = 0, self._searches + 1
        for encoded, bits in encodings if self._searches <= _SEARCHES_FOR_ENCODINGS or self._known else ():
            if encoded[:_SURE_LENGTH] in content.text:
                count = max(count for count in range(len(encoded) + 1) if encoded[:count] in content.text)
                against_a_carry = 4 if self._library == "shortuuid" else 0  # its characters are no whole bits
                first = max(first, -(-count * bits // 4) + against_a_carry)
        if not first and pieces.isdisjoint(content.hex_pieces):
            return None
        if (count := content.longest(decimal)) >= _SURE_LENGTH:
            first = max(first, count + 3)  # enough that the other digits do not carry into these
        known = {*range(min(first, 32)), *range(32 - content.longest(digits, from_the_end=True), 32)}
        for start in range(0, 32, _PIECE):
            known.update(range(start, start + content.longest(digits[start:])))
        last_decimals = content.longest(decimal, from_the_end=True)
        if not known and not last_decimals:
            return None
        self._known |= known
        self._last_decimals = max(self._last_decimals, last_decimals)
        template = "".join(digit if at in self._known else UNKNOWN_DIGIT for at, digit in enumerate(digits))
        return template + (decimal[-self._last_decimals :] if self._last_decimals and len(self._known) < 32 else "")


def completed_uuid(stored: str, fresh: int) -> int:
    """With fresh digits for those that were not stored. Raises ValueError if it is no such value."""
    template, decimals = stored[:32], stored[32:]
    digits = zip(template, f"{fresh:032x}", strict=True)
    number = int("".join(new if old == UNKNOWN_DIGIT else old for old, new in digits), 16)
    unit: int = 10 ** len(decimals)
    return number - number % unit + int(decimals or 0)


def _encodings(raw: bytes) -> list[tuple[str, int]]:
    """Each with the bits that a character stands for."""
    encoders = ((base64.b64encode, 6), (base64.urlsafe_b64encode, 6), (base64.b32encode, 5))
    return [(encode(raw).decode().rstrip("=").lower(), bits) for encode, bits in encoders]
