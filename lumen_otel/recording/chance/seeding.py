"""Tell how a generator was seeded, even before Lumen began, so that one the program counts on is never seeded again."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Sequence
from itertools import pairwise, permutations
from pathlib import Path
from types import ModuleType
from typing import Literal

from lumen_otel.core.system.own_code import is_programs_own

# "system": seeded by the system, so it may be again. "guessable": its values are no secret. "clock": nor are these,
# but a replay has another seed. "secret": its seed may follow from a single value. "fixed": its state must stay as it
# is, but is out of reach of a few values.
Seeding = Literal["system", "guessable", "clock", "secret", "fixed"]

_GUESSABLE_SEEDS = range(-(10**6), 10**6)
_OLDEST_CLOCK_SECONDS = 600
_WORDS, _MASK, _TOP = 624, 2**32 - 1, 2**31
_ROUNDS_UNDONE = 8
_SEEDS = re.compile(rb"(seed\w*|setstate)\(|import .*seed", re.IGNORECASE)


def seeding_by(seed: object) -> Seeding:
    if seed is None:
        return "system"
    if type(seed) is int and seed in _GUESSABLE_SEEDS:
        return "guessable"
    return "clock" if _is_the_time(seed) else "secret"


def _is_the_time(seed: object) -> bool:
    """In seconds, or any thousandth down to nanoseconds."""
    if type(seed) is not int and type(seed) is not float:
        return False
    now = time.time()
    return any((now - _OLDEST_CLOCK_SECONDS) * unit <= seed <= (now + 1) * unit for unit in (1, 1e3, 1e6, 1e9))


def seeding_of(state: Sequence[int]) -> Seeding:
    """`state` is the generator's words, and then its place in them."""
    words = list(state[:_WORDS])
    if words[0] == _TOP and state[_WORDS] == _WORDS:  # nothing has been drawn
        return _programs_seeding(words) or "system"
    # Libraries such as Rich draw as they are imported. After many draws, only the source can tell of a seed.
    for _ in range(_ROUNDS_UNDONE):
        _undo_a_round(words)
        if seeding := _programs_seeding(words):
            return seeding
    return "fixed" if _source_may_seed() else "system"


def _programs_seeding(words: list[int]) -> Seeding | None:
    """Seeding mixes the seed's words into a constant, over and over. Only the system's seed is too long to repeat."""

    def spread(word: int, factor: int) -> int:
        return (word ^ word >> 30) * factor & _MASK

    constant = [19650218]
    for at in range(1, _WORDS):
        constant.append((spread(constant[-1], 1812433253) + at) & _MASK)
    mixed = {at: ((words[at] + at) & _MASK) ^ spread(words[at - 1], 1566083941) for at in range(3, _WORDS)}
    seed = [(mixed[at] - (constant[at] ^ spread(mixed[at - 1], 1664525))) & _MASK for at in range(4, _WORDS)]
    if len(set(seed)) == 1:
        return seeding_by(seed[0])
    if len(set(seed)) == 2:  # each word has its place added, and the hash of a float has its whole part in the first
        readings = (one for low, high in permutations(set(seed)) for one in (low, low + (high - 1 << 32)))
        return "clock" if any(map(_is_the_time, readings)) else "secret"
    *earlier, last = pairwise(seed)
    return "secret" if last in earlier else None


def _undo_a_round(words: list[int]) -> None:
    def joined(at: int) -> int:
        """The top bit of the word that was there, and the other bits of the next."""
        twisted = words[at] ^ words[(at + 397) % _WORDS]
        return (twisted ^ 0x9908B0DF) << 1 | 1 if twisted & _TOP else twisted << 1

    for at in reversed(range(_WORDS)):
        words[at] = (joined(at) & _TOP) | (joined(at - 1) & (_TOP - 1))


def _source_may_seed() -> bool:
    """True also where it cannot be read, as in a notebook."""
    modules = [vars(module) for module in [*sys.modules.values()] if type(module) is ModuleType]
    files = [module["__file__"] for module in modules if module.get("__file__") and is_programs_own(module)]
    try:
        has_a_script = bool(getattr(sys.modules.get("__main__"), "__file__", None))
        return not has_a_script or any(_SEEDS.search(Path(file).read_bytes()) for file in files)
    except OSError:
        return True
