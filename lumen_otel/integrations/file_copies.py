"""In a trial, send the program's changes of files and SQLite databases to private copies, and its reads after them."""

from __future__ import annotations

import builtins
import errno
import io
import os
import shutil
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from lumen_otel.integrations.patching import Patches
from lumen_otel.recording import effects
from lumen_otel.replay.seal import seal_in_force
from lumen_otel.replay.trial.scratch import Scratch
from lumen_otel.replay.trial.seal import TrialSeal

_is_redirecting: ContextVar[bool] = ContextVar("lumen_is_redirecting", default=False)
_PATH_NAMES = ("file", "path", "database")


def redirect_changes(patches: Patches) -> None:
    """What gets past these, the seal refuses."""
    files = _Files()
    seams: list[tuple[ModuleType, tuple[str, ...], _Redirect]] = [
        (builtins, ("open",), files.for_open),
        (io, ("open",), files.for_open),
        (os, ("open",), files.for_descriptor),
        (os, ("stat", "lstat", "listdir", "scandir"), files.for_reading),
        (os, ("chmod", "utime", "truncate", "mkdir", "rmdir"), files.for_changing),
        (os, ("remove", "unlink"), files.for_replacing),
    ]
    for module, functions, redirect in seams:
        for function in functions:
            patches.wrap(module, function, partial(_redirected, redirect))
    for function in ("rename", "replace"):
        patches.wrap(os, function, files.move)
    for name in ("sqlite3", "sqlite3.dbapi2"):
        patches.when_imported(
            name, partial(patches.wrap, path="connect", wrapper=partial(_redirected, files.for_sqlite))
        )


# Takes the path and the other arguments. None leaves the call as it is.
_Redirect = Callable[[Any, tuple[Any, ...], dict[str, Any]], str | None]


def _is_left_alone() -> bool:
    return _is_redirecting.get() or not isinstance(seal_in_force(), TrialSeal)


def _redirected(redirect: _Redirect, wrapped: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> Any:
    keyword = None if args else next((name for name in _PATH_NAMES if name in kwargs), None)
    path = args[0] if args else kwargs.get(keyword)
    if _is_left_alone() or not isinstance(path, str | bytes | os.PathLike) or kwargs.get("dir_fd") is not None:
        return wrapped(*args, **kwargs)
    token = _is_redirecting.set(True)
    try:
        copy = redirect(path, args[1:], kwargs)
    finally:
        _is_redirecting.reset(token)
    if copy is None:
        return wrapped(*args, **kwargs)
    return wrapped(copy, *args[1:], **kwargs) if args else wrapped(**{**kwargs, keyword: copy})


class _Files:
    @property
    def _scratch(self) -> Scratch:
        """A forked child may have joined another re-run."""
        seal = seal_in_force()
        assert isinstance(seal, TrialSeal)
        return seal.scratch

    def for_open(self, path: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
        mode = str(args[0] if args else kwargs.get("mode", "r"))
        if set(mode).isdisjoint("wax+"):
            return self.for_reading(path)
        return self._taken_over(path, keeps_content="w" not in mode)

    def for_descriptor(self, path: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str | None:
        flags = args[0] if args else kwargs.get("flags", 0)
        if not flags & effects.WRITING:
            return self.for_reading(path)
        return self._taken_over(path, keeps_content=not flags & os.O_TRUNC)

    def for_reading(self, path: Any, *rest: object) -> str | None:
        return self._scratch.copy_of(os.path.abspath(os.fsdecode(path)))

    def for_changing(self, path: Any, *rest: object) -> str | None:
        return self._taken_over(path)

    def for_replacing(self, path: Any, *rest: object) -> str | None:
        return self._taken_over(path, keeps_content=False)

    def for_sqlite(self, database: Any, *rest: object) -> str | None:
        name = os.fsdecode(database)
        path = effects.database_path(name)
        is_written = effects.opened_sqlite(name) is not None
        copy = self._taken_over(path, is_a_database=True) if is_written else self.for_reading(path)
        if copy is None or not name.startswith("file:"):
            return copy
        return "".join([Path(copy).as_uri(), *name.partition("?")[1:]])

    def move(self, wrapped: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> Any:
        if _is_left_alone() or len(args) != 2 or kwargs:
            return wrapped(*args, **kwargs)
        token = _is_redirecting.set(True)
        try:
            source = None if os.path.isdir(args[0]) else self._taken_over(args[0])
            target = None if os.path.isdir(args[0]) else self._taken_over(args[1], keeps_content=False)
            paths = (source or args[0], target or args[1])
            try:
                return wrapped(*paths)
            except OSError as error:
                if error.errno != errno.EXDEV or not (source or target):
                    raise
                shutil.move(*paths)  # the copies are on another disk
        finally:
            _is_redirecting.reset(token)

    def _taken_over(self, path: Any, **how: bool) -> str | None:
        """None for what is no file of the program's, such as a temporary one, and for what is no plain file."""
        absolute = os.path.abspath(os.fsdecode(path))
        if (copy := self._scratch.copy_of(absolute)) is not None:
            return copy
        if self._scratch.copy_of(os.path.dirname(absolute)) is not None:  # its folder is no real one
            return self._scratch.take_over(absolute)
        is_plain = os.path.isfile(absolute) or not os.path.lexists(absolute)
        if not (is_plain and self._scratch.stands_in_for(absolute) and effects.is_the_programs_change(absolute)):
            return None
        return self._scratch.take_over(absolute, **how)
