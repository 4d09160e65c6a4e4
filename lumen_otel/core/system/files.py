"""Make and replace files safely, and wait out another process's brief use of one, which Windows does not allow for."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

PATIENCE_SECONDS = 1.0 if sys.platform == "win32" else 0.0


def retry_if_busy(action: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Opening needs it too: a file is refused, not missing, while it is being replaced or removed."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            return action(*args, **kwargs)
        except PermissionError:
            if time.monotonic() >= deadline:
                raise
        time.sleep(0.002)


DRAFT_PATTERN = r"tmp\w{8}\.tmp"  # what a crash can leave behind


def _draft_in(folder: Path) -> Path:
    """Not `tempfile`, which on Windows tries two billion names in a folder that it may not write to."""
    return folder / f"tmp{os.urandom(4).hex()}.tmp"


def unnamed_file(folder: Path) -> int:
    """The descriptor of a private file that is gone once it is closed."""
    draft, flags = _draft_in(folder), os.O_RDWR | os.O_CREAT | os.O_EXCL
    if sys.platform == "win32":
        return os.open(draft, flags | os.O_BINARY | os.O_TEMPORARY)
    descriptor = os.open(draft, flags, 0o600)
    draft.unlink(missing_ok=True)
    return descriptor


def replace_file(
    path: Path,
    parts: Iterable[bytes | bytearray],
    *,
    private: bool = True,
    durable: bool = False,
    drafts: Path | None = None,
    check: Callable[[Path], object] | None = None,
) -> None:
    """A reader, or a crash, sees the old file or the new one, never a part.

    A file that is not `private` keeps its permissions. `check` may refuse the finished draft by raising.
    """
    draft = _draft_in(drafts or path.parent)
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
    descriptor = os.open(draft, flags, 0o600 if private else 0o666)
    try:
        with open(descriptor, "wb") as file:
            if not private and path.exists():
                draft.chmod(path.stat().st_mode)
            file.writelines(parts)
            if durable:
                file.flush()
                os.fsync(descriptor)
        if check is not None:
            check(draft)
        retry_if_busy(os.replace, draft, path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
