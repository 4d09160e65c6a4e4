"""The mean of paired differences, with an interval that assumes no distribution."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from functools import lru_cache
from itertools import compress, product
from typing import NamedTuple

_MOST_ENUMERATED = 11  # pairs, whose 2,048 subsets are all taken
_DRAWN_SUBSETS = 2000
_LOWEST_BIT = bytes(byte & 1 for byte in range(256))


class Interval(NamedTuple):
    low: float
    high: float

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0


def mean_interval(differences: Sequence[float], error_rate: float) -> Interval | None:
    """The means that a sign-flip permutation test does not reject. None if there are too few pairs to reject any.

    Those are the central means of random subsets (Hartigan, 1969). The same differences give the same interval.
    """
    means, empty = [], 0
    for size, chosen in _subsets(len(differences)):
        if size:
            means.append(sum(compress(differences, chosen)) / size)
        else:
            empty += 1  # it flips no sign, so it is as extreme as what was seen, in both tails
    rank = math.floor((len(means) + empty) * error_rate / 2) - empty
    if rank < 0:
        return None
    means.sort()
    return Interval(means[rank], means[-1 - rank])


@lru_cache(maxsize=1)  # a report's measures mostly have the same runs
def _subsets(count: int) -> list[tuple[int, bytes]]:
    """Each with its size, and a byte for each pair that is 1 where it is chosen. The empty one is always among them."""
    if count <= _MOST_ENUMERATED:
        subsets = list(map(bytes, product((0, 1), repeat=count)))
    else:
        draw = random.Random(count).randbytes
        subsets = [bytes(count), *(draw(count).translate(_LOWEST_BIT) for _ in range(_DRAWN_SUBSETS - 1))]
    return [(chosen.count(1), chosen) for chosen in subsets]
