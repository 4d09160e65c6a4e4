"""A re-run's private copies of the files that it changes, which go when it ends."""

from __future__ import annotations

import hashlib
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from lumen_otel.recording.effects import short_path
from lumen_otel.replay.plan import SharedState
from lumen_otel.replay.trial import log


class Scratch:
    """Paths are absolute. Once one is taken over, its copy stands for it in every process, even if that is removed."""

    def __init__(self, shared: SharedState, *, kept_folder: str) -> None:
        self._shared = shared
        self._copies, self._marks = str(shared.path / "files"), str(shared.path / "taken")
        self._left_alone = tuple(os.path.join(os.path.abspath(folder), "") for folder in (shared.path, kept_folder))

    def stands_in_for(self, path: str) -> bool:
        """False for Lumen's own folders, and so for the copies."""
        return not os.path.join(path, "").startswith(self._left_alone)

    def copy_of(self, path: str) -> str | None:
        """None for a path that has not been taken over."""
        return self._place(path) if os.access(self._mark(path), os.F_OK) else None

    def take_over(self, path: str, *, keeps_content: bool = True, is_a_database: bool = False) -> str:
        if (copy := self.copy_of(path)) is not None:
            return copy
        copy, folder = self._place(path), os.path.dirname(path)
        if os.path.isdir(self.copy_of(folder) or folder):  # else the program gets the error that it would have
            os.makedirs(os.path.dirname(copy), exist_ok=True)
        if os.path.isfile(path) and not keeps_content:
            Path(copy).touch()
        elif os.path.isfile(path):
            (_copy_database if is_a_database else shutil.copyfile)(path, copy)
        os.makedirs(self._marks, exist_ok=True)
        Path(self._mark(path)).touch()
        log.note(self._shared, log.Remark(f"The program was given a private copy of {short_path(path)}."))
        return copy

    def _place(self, path: str) -> str:
        drive, rest = os.path.splitdrive(path)
        return os.path.join(self._copies, drive.strip(":\\"), rest.lstrip(os.sep))

    def _mark(self, path: str) -> str:
        return os.path.join(self._marks, hashlib.sha256(os.fsencode(path)).hexdigest())


def _copy_database(path: str, copy: str) -> None:
    """One that is in use is whole only together with its log."""
    if not (os.path.exists(f"{path}-wal") or os.path.exists(f"{path}-journal")):
        shutil.copyfile(path, copy)
        return
    read_only = f"{Path(path).as_uri()}?mode=ro"
    with closing(sqlite3.connect(read_only, uri=True)) as real, closing(sqlite3.connect(copy)) as private:
        real.backup(private)
