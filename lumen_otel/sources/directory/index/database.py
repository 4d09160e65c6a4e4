"""Open the index file, one writer at a time, and throw away one that cannot be trusted."""

from __future__ import annotations

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from lumen_otel.core.system import locks
from lumen_otel.core.system.files import retry_if_busy
from lumen_otel.core.system.temporary import temporary_database
from lumen_otel.storage.layout import Layout

FORMAT = 7
_BUSY_SECONDS = 30


class IndexFile:
    def __init__(self, layout: Layout) -> None:
        # A folder of its own, so that writing it does not change the journal's modification time.
        self.folder = layout.journal / "index"
        self.path = self.folder / f"index-{FORMAT}.sqlite"
        self._rollback = Path(f"{self.path}-journal")
        self._stamp = self.folder / f"index-{FORMAT}.stamp"

    @contextmanager
    def locked(self, seconds: float) -> Iterator[None]:
        """Raises TimeoutError if another process is still indexing after `seconds`."""
        if not self.folder.is_dir():
            self.folder.parent.mkdir(mode=0o700, exist_ok=True)
            self.folder.mkdir(mode=0o700, exist_ok=True)
        with locks.holding(self.folder / "lock", seconds):
            yield

    def connect(self) -> sqlite3.Connection:
        """The caller holds the lock."""
        if not self._is_as_left():
            self.discard()
            _write_private(self.folder / ".gitignore", "*\n")
            _write_private(self.path, "")
        connection = sqlite3.connect(self.path, timeout=_BUSY_SECONDS, isolation_level=None)
        try:
            connection.executescript("PRAGMA secure_delete = ON; PRAGMA synchronous = NORMAL")
        except BaseException:
            connection.close()
            raise
        return connection

    def copy(self) -> sqlite3.Connection:
        """For a reader that may not write: whatever indexing is done already, else an empty database."""
        copied = temporary_database()
        with suppress(OSError, sqlite3.Error):
            if self._is_as_left() and not self._rollback.exists():
                with closing(sqlite3.connect(f"file:{quote(bytes(self.path), safe='')}?mode=ro", uri=True)) as stored:
                    stored.execute("BEGIN")
                    stored.execute("SELECT count(*) FROM sqlite_master")  # fails if locked; `backup` would wait
                    stored.backup(copied)
        return copied

    def vouch(self) -> None:
        """Note the file's state after a write. SQLite has no checksums, so nothing else shows another's writes."""
        if not self._rollback.exists() and not self._is_as_left():
            _write_private(self._stamp, self._state())

    def discard(self) -> None:
        self._stamp.unlink(missing_ok=True)
        for path in self.folder.glob("index-*"):
            retry_if_busy(path.unlink, missing_ok=True)

    def discard_other_formats(self) -> None:
        for path in self.folder.glob("index-*"):
            if path not in (self.path, self._stamp, self._rollback):
                retry_if_busy(path.unlink, missing_ok=True)

    def _is_as_left(self) -> bool:
        try:
            # After a kill in the middle of a write, SQLite restores the file from its rollback journal.
            return self._stamp.read_bytes() == self._state().encode() or self._rollback.exists()
        except FileNotFoundError:
            return False

    def _state(self) -> str:
        status = self.path.stat()
        return f"{status.st_mtime_ns}:{status.st_size}"


def _write_private(path: Path, text: str) -> None:
    with open(path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text)
