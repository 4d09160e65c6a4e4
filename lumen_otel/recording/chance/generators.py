"""Keep stored draws from giving away a generator's other values.

`random` is a Mersenne Twister, whose past and future follow from some hundreds of its values.
"""

from __future__ import annotations

import _random
import random
from typing import Any
from weakref import WeakKeyDictionary, ref

from lumen_otel.recording.chance.seeding import Seeding, seeding_by, seeding_of

_MOST_OF_ONE_STATE = 100  # each is up to two words, and the nearest two that tell of a third are 227 apart


class _Standing:
    __slots__ = ("is_shared", "left", "seeding", "state", "user")

    def __init__(self, seeding: Seeding, state: tuple[int, ...] | None = None) -> None:
        self.seeding = seeding
        self.state = state  # as Lumen first saw it, until the seeding has been read from it
        self.left = _MOST_OF_ONE_STATE
        self.user: ref[Any] | None = None  # the one lane that has drawn from it
        self.is_shared = False

    def settled(self) -> _Standing:
        state, self.state = self.state, None
        if state is not None:
            self.seeding = seeding_of(state)
        return self


_standings: WeakKeyDictionary[random.Random, _Standing] = WeakKeyDictionary()


def meet(generator: random.Random) -> None:
    """Call it before a draw, which may hide how a generator from before Lumen started was seeded."""
    if generator not in _standings:
        _standings[generator] = _Standing("fixed", _random.Random.getstate(generator))


def drawn_from(generator: random.Random, lane: object, *, is_the_main: bool = False) -> None:
    """`lane` is None for a draw that a replay may not make. The process's main lane may hand it on to one other."""
    if (standing := _standings.get(generator)) is not None:
        standing.is_shared |= lane is None or (standing.user is not None and standing.user() is not lane)
        standing.user = None if lane is None or is_the_main else ref(lane)


def seeded(generator: random.Random, seed: Any) -> None:
    _standings[generator] = _Standing(seeding_by(seed))


def state_was_taken(generator: random.Random) -> None:
    """The program may come back to it, and expect the same values."""
    standing = _standings.setdefault(generator, _Standing("secret")).settled()
    if standing.seeding == "system":
        standing.seeding = "fixed"


def state_was_set(generator: random.Random) -> None:
    _standings[generator] = _Standing("secret")


def forget_all() -> None:
    """Lumen will not see what the program does to them from now on."""
    _standings.clear()


def may_store(generator: random.Random) -> bool:
    """Asked once for each value. A generator that nobody can count on gets a new state before too much is known."""
    standing = _standings.get(generator)
    if standing is None or standing.settled().seeding == "secret":
        return False
    if standing.seeding == "guessable":  # an instance that only one lane uses repeats by itself
        return standing.is_shared or generator is vars(random)["_inst"]
    if standing.seeding == "clock":
        return True
    standing.left -= 1
    if standing.left <= 0 and standing.seeding == "system":
        _random.Random.seed(generator, None)
        standing.left = _MOST_OF_ONE_STATE
    return standing.left >= 0
