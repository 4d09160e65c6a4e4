"""Remember how each message was masked, in memory that does not depend on its size."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress

from lumen_otel.core.redaction.placeholders import PLACEHOLDER

MOST_MESSAGES = 250_000
MOST_RECIPE_BYTES = 16 * 1024 * 1024
_PART_BYTES = 120

_Recipe = list[slice | bytes]  # the masked bytes, as stretches of the original and what stands between them


class MaskCache:
    """Keys are fingerprints. Threads share it with no lock: each change is one operation on a container."""

    def __init__(self) -> None:
        self.unchanged: set[int] = set()
        self._recipes: dict[int, _Recipe] = {}
        self._recipe_bytes = 0

    def masked(self, key: int, raw: bytes, mask: Callable[[bytes], bytes]) -> bytes:
        """For a key that is not in `unchanged`."""
        if (recipe := self._recipes.get(key)) is not None:
            return b"".join([part if isinstance(part, bytes) else raw[part] for part in recipe])
        masked = mask(raw)
        if masked is raw:
            # An arbitrary one goes. If the oldest did, conversations that take turns would all miss at once.
            if len(self.unchanged) >= MOST_MESSAGES:
                with suppress(KeyError):
                    self.unchanged.pop()
            self.unchanged.add(key)
            return raw
        if self._recipe_bytes > MOST_RECIPE_BYTES:
            self._recipes, self._recipe_bytes = {}, 0
        recipe = self._recipes[key] = _recipe_for(masked, raw)
        self._recipe_bytes += sum(_PART_BYTES + (len(part) if isinstance(part, bytes) else 0) for part in recipe)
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
