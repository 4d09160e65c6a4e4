"""Remember how each message was masked, in memory that does not depend on its size."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress

from lumen_otel.core.redaction.placeholders import PLACEHOLDER
from lumen_otel.core.system.fingerprints import SizedCache

MOST_MESSAGES = 250_000
MOST_RECIPE_BYTES = 16 * 1024 * 1024
_PART_BYTES = 160

_Recipe = list[slice | bytes]  # the masked bytes, as stretches of the original and what stands between them


class MaskCache:
    """Keys are fingerprints. Threads share it with no lock: each change is one operation on a container."""

    def __init__(self) -> None:
        self.unchanged: set[int] = set()
        self._recipes: SizedCache[_Recipe] = SizedCache(MOST_RECIPE_BYTES)

    def masked(self, key: int, raw: bytes, mask: Callable[[bytes], bytes]) -> bytes:
        """For a key that is not in `unchanged`."""
        if (recipe := self._recipes.get(key)) is not None:
            return b"".join([part if isinstance(part, bytes) else raw[part] for part in recipe])
        masked = mask(raw)
        if masked is raw:
            if len(self.unchanged) >= MOST_MESSAGES:
                with suppress(KeyError):
                    self.unchanged.pop()  # an arbitrary one, as in `SizedCache`
            self.unchanged.add(key)
            return raw
        recipe = _recipe_for(masked, raw)
        self._recipes.put(key, recipe, sum(len(part) if isinstance(part, bytes) else _PART_BYTES for part in recipe))
        return masked


def _recipe_for(masked: bytes, raw: bytes) -> _Recipe:
    recipe: _Recipe = []
    end = 0
    # The quotes around a placeholder are new where it stands for a number.
    for number, part in enumerate(re.split(b'("?%b"?)' % PLACEHOLDER.pattern.encode(), masked)):
        if number % 2:
            recipe.append(part)
        elif (start := raw.find(part, end)) < 0:
            return [masked]
        else:
            recipe.append(slice(start, end := start + len(part)))
    return recipe
