"""What the processes of a trial's re-run note as they go, from which its result is made."""

from __future__ import annotations

from contextlib import suppress
from typing import Literal, TypeVar

import msgspec

from lumen_otel.replay.plan import Notice, SharedState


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
    # "unsent": a request or a write outside tools, for which the program was given the recorded answer.
    fate: Literal["held", "ran", "borrowed", "repeated", "unsent"]


class Paid(msgspec.Struct, frozen=True, tag=True):
    """A model call that the limits let go to its provider."""

    span_id: str
    usd: float | None  # None when unpriced


class Stopped(msgspec.Struct, frozen=True, tag=True):
    why: str


class Began(msgspec.Struct, frozen=True, tag=True):
    trace_id: str


class Raised(msgspec.Struct, frozen=True, tag=True):
    """The new run ended with an error."""

    why: str


Event = Differed | Acted | Paid | Stopped | Began | Raised
E = TypeVar("E", bound=Event)


def note(shared: SharedState, event: Event) -> None:
    with suppress(OSError):  # a child may outlive the re-run and its directory
        shared.notify(Notice("trial", msgspec.json.encode(event).decode()))


def noted(shared: SharedState, kind: type[E]) -> list[E]:
    events = map(msgspec.json.Decoder(Event).decode, shared.notices("trial"))
    return [event for event in events if isinstance(event, kind)]
