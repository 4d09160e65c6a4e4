"""The stored form of what a program drew by chance."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import msgspec

CHANCE_API = "input.chance"
UNKNOWN_DIGIT = "?"  # in a UUID


class Stream(NamedTuple):
    """Draws are counted apart for each of these, so that no other code's can shift them."""

    lane: str  # the task or thread, by how it was started: "/work#2"
    caller: str  # a function of the program's, or "package:function"
    source: str  # "choice", "uuid4", "tempfile"


class StoredDraw(NamedTuple):
    number: int  # in its stream, from 0
    since_last_run: int  # the same, counted from when the process last began a run
    value: str  # numbers are hexadecimal, which no masking takes for a card's or a telephone's
    is_id: bool  # it is stored because the recording shows it


class Drawn(msgspec.Struct):
    """The fields of one `input` span."""

    opener: str | None  # the lane that began the request or run; None for draws outside any
    streams: list[tuple[Stream, list[StoredDraw]]]

    def fields(self) -> dict[str, bytes]:
        return {"opener": msgspec.json.encode(self.opener), "streams": msgspec.json.encode(self.streams)}

    @classmethod
    def of(cls, fields: Mapping[str, bytes]) -> Drawn | None:
        """None if they are damaged, or of a later form."""
        try:
            return msgspec.convert({name: msgspec.json.decode(value) for name, value in fields.items()}, cls)
        except (msgspec.DecodeError, RecursionError):
            return None
