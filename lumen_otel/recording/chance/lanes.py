"""Whose draw it is: of which request or run, and of which of its tasks and threads."""

from __future__ import annotations

import hashlib
import threading
from collections import deque
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Literal

from lumen_otel.storage.requests.chance import Stream

if TYPE_CHECKING:
    import random

    from lumen_otel.recording.chance.shown import Identifier
    from lumen_otel.recording.io_log import Place

Family = Literal["floats", "integers", "ids"]  # a hot loop of one leaves the others recorded

MOST_IN_A_LANE = 2000  # of each family, from one of the lane's steps to the next
MOST_IN_A_SCOPE = 10_000  # likewise
MOST_IDS = 2000  # that wait to be shown
HOT_LOOP_ENDS = 4  # of a longer loop, only the first and the last few are kept
_LONGEST_PATH = 100


class Draw:
    """One value. With an `identifier` it may be a secret, and is stored only as far as the recording shows it."""

    __slots__ = ("character", "identifier", "number", "since_last_run", "stored", "stream", "value")

    def __init__(self, stream: Stream, number: int, since_last_run: int) -> None:
        self.stream, self.number, self.since_last_run = stream, number, since_last_run
        self.value = ""
        self.identifier: Identifier | None = None
        self.character: str | None = None  # drawn from an alphabet, so with its neighbours it may spell a token
        self.stored: tuple[str, str] | None = None  # the latest trace, and the value


class Scope:
    """The draws of a server's request, of a run that the program opened, or else of the process."""

    def __init__(self, opener: str | None) -> None:
        self.opener = opener
        self.root = Lane(self, "")
        self.waiting: deque[Draw] = deque(maxlen=MOST_IN_A_SCOPE)  # for the next step
        self.ids: deque[Draw] = deque(maxlen=MOST_IDS)
        self.hot_loops: deque[HotLoop] = deque(maxlen=16)
        self.left = MOST_IN_A_SCOPE
        self.runs_begun = 0  # of the process's scope
        self.place: Place | None = None  # of its latest content
        self.searched: set[int] = set()  # the hashes of the messages that were searched for its ids
        self.recorded: Mapping[Stream, Mapping[int, str]] | None = None  # in a replay
        self.lock = threading.RLock()

    def stop_waiting_for(self, draws: Iterable[Draw]) -> None:
        """Call it with the lock. Other threads may add draws meanwhile."""
        leaving = set(draws)
        for _ in range(len(self.waiting)):
            if (draw := self.waiting.popleft()) not in leaving:
                self.waiting.append(draw)


class HotLoop:
    """The calls of `random()` past a lane's share. They are only counted, in as few instructions as can be."""

    __slots__ = ("context", "count", "generator", "latest", "recorded", "stored_count", "stream")

    def __init__(self, generator: random.Random | None, stream: Stream | None = None) -> None:
        self.generator, self.stream = generator, stream
        self.context: object = None  # OpenTelemetry's. In any other, the next call is looked at afresh.
        self.count = self.stored_count = 0
        self.latest: deque[float] = deque(maxlen=HOT_LOOP_ENDS)
        self.recorded: dict[int, float] = {}


class Lane:
    """A task or thread. Its path is the same in a replay, in whatever order the lanes run."""

    __slots__ = (
        "__weakref__", "_children", "_counts", "_spent", "hot_loop", "hot_loops", "muted", "path", "scope", "shortcut",
    )  # fmt: skip

    def __init__(self, scope: Scope | None, path: str) -> None:
        self.scope, self.path = scope, path
        self._children: dict[str, int] = {}
        self._counts: dict[Stream, tuple[int, int, int]] = {}  # all, those since the last run, and which that was
        self._spent: dict[Family, int] = {}
        self.hot_loop: HotLoop | None = None
        self.hot_loops = 0
        # For whatever runs with this as `current_lane`, in any scope:
        self.shortcut = _NO_LOOP
        self.muted: dict[Family, object] = {}  # the context in which that family passes unseen

    def child(self, name: str) -> Lane:
        number = self._children[name] = self._children.get(name, -1) + 1
        path = (
            self.path if len(self.path) < _LONGEST_PATH else hashlib.sha256(ascii(self.path).encode()).hexdigest()[:12]
        )
        return Lane(self.scope, f"{path}/{name}#{number}")

    def takes(self, family: Family, scope: Scope) -> bool:
        spent = self._spent[family] = self._spent.get(family, 0) + 1
        scope.left -= 1
        return spent <= MOST_IN_A_LANE and scope.left >= 0

    def has_just_run_out(self, family: Family) -> bool:
        return self._spent[family] == MOST_IN_A_LANE + 1

    def next_draw(self, stream: Stream, runs_begun: int) -> Draw:
        number, since_last_run, then = self._counts.get(stream, (0, 0, runs_begun))
        since_last_run = since_last_run if then == runs_begun else 0
        self._counts[stream] = (number + 1, since_last_run + 1, runs_begun)
        return Draw(stream, number, since_last_run)

    def renew(self) -> None:
        """It makes a step, so its share is whole again."""
        self._spent.clear()
        self.hot_loop = None

    def unmute(self) -> None:
        self.shortcut = _NO_LOOP
        self.muted.clear()


_NO_LOOP = HotLoop(None)
MAIN_LANE = Lane(None, "")
# A lane of another scope than the caller's stands for that scope's root.
current_lane: ContextVar[Lane] = ContextVar("lumen_lane", default=MAIN_LANE)
