"""What the processes of a trial's re-run note as they go, from which its result is made."""

from __future__ import annotations

from contextlib import suppress
from typing import Literal, TypeVar

import msgspec

from lumen_otel.replay.plan import Notice, SharedState

# "unsent": a request outside tools, for which the program was given the answer that the recorded one got.
Fate = Literal["held", "ran", "borrowed", "repeated", "unsent"]


class Call(msgspec.Struct, frozen=True):
    """A tool call, or a request or command that acts. It is masked."""

    name: str
    arguments: str  # as people read them: `order="A1", amount=5`
    step: int | None = None  # in the recording, for a recorded call that has a number

    def __str__(self) -> str:
        return f"{self.name}({self.arguments})"


class Differed(msgspec.Struct, frozen=True, tag=True):
    """A request that the recording has no answer for."""

    title: str  # what was asked for
    step: int | None = None  # the recorded step that was due, if any
    path: str = ""  # "messages[0].content"; empty where there is nothing to compare it with
    before: str = ""
    after: str = ""


class Acted(msgspec.Struct, frozen=True, tag=True):
    """A call that the recording does not have, and what became of it."""

    call: Call
    recorded: Call | None  # the nearest one that had not been made yet
    fate: Fate
    is_a_tool: bool = True


class Paid(msgspec.Struct, frozen=True, tag=True):
    """A model call that the limits let go to its provider."""

    span_id: str
    usd: float | None  # None when unpriced


class Stopped(msgspec.Struct, frozen=True, tag=True):
    why: str


class Began(msgspec.Struct, frozen=True, tag=True):
    trace_id: str


class Paired(msgspec.Struct, frozen=True, tag=True):
    """A new run has made its first step, which shows whose place it takes."""

    trace_id: str
    recorded_id: str  # empty if it takes the place of no one run


class Ended(msgspec.Struct, frozen=True, tag=True):
    trace_id: str
    failure: str | None


class Remark(msgspec.Struct, frozen=True, tag=True):
    text: str


Event = Differed | Acted | Paid | Stopped | Began | Paired | Ended | Remark
E = TypeVar("E", bound=Event)


def note(shared: SharedState, event: Event) -> None:
    with suppress(OSError):  # a child may outlive the re-run and its directory
        shared.notify(Notice("trial", msgspec.json.encode(event).decode()))


def noted(shared: SharedState, kind: type[E]) -> list[E]:
    events = map(msgspec.json.Decoder(Event).decode, shared.notices("trial"))
    return [event for event in events if isinstance(event, kind)]
