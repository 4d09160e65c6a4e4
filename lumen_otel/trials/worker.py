"""A worker's own side: its line to the trial, and the user's functions that it is asked to load."""

from __future__ import annotations

import os
import pickle
import sys
from collections.abc import Iterator
from functools import reduce
from importlib import import_module
from typing import Any, NamedTuple


class Loaded(NamedTuple):
    """How the import of the function to call went."""

    problem: str | None = None
    has_acted: bool = False  # it made a call or wrote a file, which each re-run must then do for itself
    needs_arguments: bool = False
    can_fork: bool = False


class Line:
    """Takes over standard input and output, so that the user's code can neither read nor write it."""

    def __init__(self) -> None:
        self._questions, self._answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)

    def questions(self) -> Iterator[Any]:
        while self._questions.peek(1):
            yield pickle.load(self._questions)

    def answer(self, answer: object) -> None:
        pickle.dump(answer, self._answers)
        self._answers.flush()

    def close(self) -> None:
        self._questions.close()
        self._answers.close()


def load(name: str) -> Any:
    """What `module:qualified.name` or `path/to/file.py:name` stands for."""
    module, _, path = name.rpartition(":")
    if module.endswith(".py"):
        folder, module = os.path.split(os.path.abspath(module.removesuffix(".py")))
        sys.path.insert(0, folder)
    return reduce(getattr, path.split("."), import_module(module))


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")
