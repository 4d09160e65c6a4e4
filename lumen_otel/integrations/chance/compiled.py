"""Keep `random.random` and `random.getrandbits` usable in Numba, which knows a function by its identity."""

from __future__ import annotations

import random
from collections.abc import Callable, Mapping
from importlib import import_module
from types import ModuleType
from typing import Any

_has_taught = False


def teach_numba(forms: Mapping[str, tuple[Callable[..., Any], ...]], module: ModuleType) -> None:
    """It has learnt the form that `random` holds now. Lumen may be switched on or off before it next compiles."""
    global _has_taught
    if _has_taught:
        return
    _has_taught = True
    overload = import_module("numba.extending").overload
    known_random, known_bits = random.random, random.getrandbits
    for form in forms["random"]:
        if form != known_random:
            overload(form)(lambda: lambda: known_random())
    for form in forms["getrandbits"]:
        if form != known_bits:
            overload(form)(lambda k: lambda k: known_bits(k))
