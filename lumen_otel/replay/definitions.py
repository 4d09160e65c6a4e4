"""Find where a program defines a function, by reading its source. Nothing is imported or run."""

from __future__ import annotations

import ast
import shlex
import sys
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

_MOST_MODULES = 300


def has_name(function: str, name: str) -> bool:
    """`function` is as `tool_functions` takes it."""
    return function.replace(":", ".").endswith(f".{name}")


def function_named(command: str, name: str) -> str | None:
    """As `tool_functions` takes it, if just one function or method of the program's own modules has the name."""
    found = [function for function in _functions(command) if has_name(function, name)]
    return found[0] if len(found) == 1 else None


@lru_cache(maxsize=8)
def _functions(command: str) -> list[str]:
    """Of the module that the command runs, and of those that it imports from the same folder."""
    try:
        root, main = _main_file(shlex.split(command, posix=sys.platform != "win32"))
    except (ValueError, StopIteration):
        return []
    found, modules = [], [("__main__", main)]
    seen = {main}
    for module, path in modules:
        try:
            tree = ast.parse(path.read_bytes())
        except (OSError, SyntaxError, ValueError, RecursionError):
            continue
        found += [f"{module}:{name}" for name in _defined_in(tree.body)]
        for imported in _imported_by(tree, package=path.relative_to(root).parts[:-1]):
            file = _file_of(root, imported, in_package="__init__.py")
            if file not in seen and len(modules) < _MOST_MODULES and file.is_file():
                seen.add(file)
                modules.append((imported, file))
    return found


def _main_file(words: list[str]) -> tuple[Path, Path]:
    """The folder that its imports start from, and the file."""
    if script := next((Path(word) for word in words if word.endswith(".py")), None):
        return script.parent, script
    module = next(word for option, word in pairwise(words) if option == "-m")
    return Path(), _file_of(Path(), module, in_package="__main__.py")


def _file_of(root: Path, module: str, *, in_package: str) -> Path:
    path = root.joinpath(*module.split("."))
    return path / in_package if path.is_dir() else path.parent / f"{path.name}.py"


def _defined_in(statements: list[ast.stmt]) -> Iterator[str]:
    for statement in statements:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
            yield statement.name
        elif isinstance(statement, ast.ClassDef):
            yield from (f"{statement.name}.{name}" for name in _defined_in(statement.body))


def _imported_by(tree: ast.Module, package: tuple[str, ...]) -> Iterator[str]:
    """Some of these name no module, but something that is in one."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else ()
            parts = [*base, *filter(None, [node.module])]
            yield from filter(None, [".".join(parts), *(".".join([*parts, alias.name]) for alias in node.names)])
