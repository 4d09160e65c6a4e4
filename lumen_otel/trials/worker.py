"""A worker's own side: its line to the trial, and the user's functions that it is asked to load."""

from __future__ import annotations

import ast
import os
import pickle
import sys
from collections.abc import Iterator
from functools import reduce
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from lumen_otel.sources.protocol import Source


class Call(NamedTuple):
    """One run's call of the function."""

    fields: dict[str, bytes]
    thread_id: str | None
    as_script: bool
    source: Source | None  # the run, if it is loaded already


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


def load(name: str, *, as_script: bool = False) -> Any:
    """What `module:qualified.name` or `path/to/file.py:name` stands for."""
    module, _, path = name.rpartition(":")
    if module.endswith(".py"):
        folder, module = os.path.split(os.path.abspath(module.removesuffix(".py")))
        sys.path.insert(0, folder)
    return reduce(getattr, path.split("."), (as_script and _as_main(module)) or import_module(module))


def _as_main(name: str) -> ModuleType | None:
    """The recording knows a script's classes and functions as `__main__`'s. So it is loaded as that, less its guard."""
    spec = find_spec(name)
    if spec is None or spec.origin is None or not spec.origin.endswith(".py"):
        return None
    tree = ast.parse(Path(spec.origin).read_bytes(), spec.origin)
    guards = [one for one in tree.body if isinstance(one, ast.If) and ast.unparse(one.test) == "__name__ == '__main__'"]
    if not guards:
        return None
    tree.body = [statement for statement in tree.body if statement not in guards]
    main = sys.modules["__main__"]
    vars(main).update(__file__=spec.origin, __package__=spec.parent or None)
    exec(compile(tree, spec.origin, "exec", dont_inherit=True), vars(main))
    return main


def described(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".removesuffix(": ")
