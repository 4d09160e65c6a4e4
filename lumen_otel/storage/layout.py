"""Where each of Lumen's files lives in a trace directory, which may also hold the user's own."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import NamedTuple

from lumen_otel.core.system import locks
from lumen_otel.core.system.files import DRAFT_PATTERN, replace_file, retry_if_busy

OPEN = ".open"
SEALED = ".sealed"

_KEY_BYTES = 32
_TRACE_FILE = re.compile(r"[0-9a-f]{32}\.json")
_TOMBSTONE = re.compile(r"^[0-9a-f]{32}\b", re.MULTILINE)
_TEMPORARY_FILE = re.compile(DRAFT_PATTERN)
_SEGMENT_FILE = re.compile(r"([0-9a-f]{16}-\d+)(\.open|\.sealed)")
_IGNORE_RULES = f"# Lumen's recordings hold prompts and answers.\n/.gitignore\n/{'[0-9a-f]' * 32}.json\n"

FileVersion = tuple[int, int, int, int]  # when it last changed in any way, and its inode, modification time and size


class StoredFile(NamedTuple):
    changed_at: float
    path: str
    size: int


class Layout:
    def __init__(self, root: str | os.PathLike[str], pause: Callable[[], None] = lambda: None) -> None:
        self.root = Path(root)
        self.pause = pause  # called between the parts of long work, which it may end by raising
        self.journal = self.root / "lumen-journal"
        self.tombstones = self.journal / "deleted-runs.v1"  # each line starts with a trace id
        self._deleted: tuple[object, set[str]] = (None, set())

    def create(self) -> None:
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.journal.mkdir(mode=0o700, exist_ok=True)
        for folder, rules in ((self.root, _IGNORE_RULES), (self.journal, "*\n")):
            with suppress(FileExistsError), open(folder / ".gitignore", "x", opener=_private) as file:
                file.write(rules)

    def trace_file(self, trace_id: str) -> Path:
        return self.root / f"{trace_id}.json"

    def sidecar_file(self, trace_id: str) -> Path:
        """What Kova knows of a run that came from it."""
        return self.journal / "sidecars" / f"{trace_id}.json"

    def trace_ids(self) -> list[str]:
        return [name.removesuffix(".json") for name in _names(self.root) if _TRACE_FILE.fullmatch(name)]

    def other_json_files(self) -> list[Path]:
        """The user's own, or lumen-ai's, which kept its traces in a directory of the same name."""
        names = (name for name in _names(self.root) if name.endswith(".json") and not name.startswith("."))
        return [self.root / name for name in sorted(name for name in names if not _TRACE_FILE.fullmatch(name))]

    def segment_file(self, segment: str, state: str) -> Path:
        return self.journal / (segment + state)

    def segments(self) -> dict[str, str]:
        """Each segment's state, in the order written. One caught while being sealed counts as open."""
        found = (match for name in sorted(_names(self.journal)) if (match := _SEGMENT_FILE.fullmatch(name)))
        states: dict[str, str] = {}
        for match in found:
            states.setdefault(match[1], match[2])
        return states

    def deleted_runs(self) -> set[str]:
        """Runs that were deleted, though some of their bytes are still here. Readers hide them."""
        return self._read_tombstones().copy()

    def is_deleted(self, trace_id: str) -> bool:
        return trace_id in self._read_tombstones()

    def _read_tombstones(self) -> set[str]:
        try:
            if (version := self.tombstones_version()) is None:
                return set()
            known, trace_ids = self._deleted
            if version != known:  # a prune lists 100,000 of them, and a writer asks for each run that it ends
                trace_ids = set(_TOMBSTONE.findall(retry_if_busy(self.tombstones.read_text, "latin-1")))
                self._deleted = (version, trace_ids)
        except FileNotFoundError:
            return set()
        return trace_ids

    def tombstones_version(self) -> FileVersion | None:
        """Changes whenever the list of deleted runs does. None when there is no list."""
        return file_version(self.tombstones)

    def temporary_files(self) -> list[Path]:
        """What `replace` is writing now, or was when its process died."""
        return [self.journal / name for name in _names(self.journal) if _TEMPORARY_FILE.fullmatch(name)]

    def writer_lock(self, writer: str) -> Path:
        return self.journal / f"{writer}.lock"

    def resume_mark(self, writer: str) -> Path:
        """Locked while that process's runs are being resumed."""
        return self.journal / f"{writer.encode().hex()[:64]}.resumed"

    def spare_file(self, writer: str) -> Path:
        """Room that a writer has set aside, for saying that it could not write."""
        return self.journal / f"{writer}.spare"

    def is_alive(self, writer: str) -> bool:
        return writer.isalnum() and locks.is_held(self.writer_lock(writer))

    def exclusive(self) -> AbstractContextManager[None]:
        """Held while a file that several processes share is read and replaced."""
        return locks.holding(self.journal / "directory.lock")

    def replace(self, path: Path, *parts: bytes | bytearray, durable: bool = False) -> None:
        """Readers see the old file or the new one, never a part."""
        self.replace_with(path, parts, durable=durable)

    def replace_with(self, path: Path, parts: Iterable[bytes | bytearray], *, durable: bool) -> None:
        replace_file(path, parts, durable=durable, drafts=self.journal)
        if durable:
            sync_folder(path.parent)

    def mask_key(self) -> bytes:
        """The secret behind placeholders' hashes, made on first use."""
        if key := self.existing_mask_key():
            return key
        self.create()
        with self.exclusive():
            path = self.journal / "mask.key"
            if not path.exists() or path.stat().st_size != _KEY_BYTES:  # a cut key is one that can be guessed
                self.replace(path, os.urandom(_KEY_BYTES), durable=True)
            return retry_if_busy(path.read_bytes)

    def existing_mask_key(self) -> bytes | None:
        try:
            key = (self.journal / "mask.key").read_bytes()
        except OSError:
            return None
        return key if len(key) == _KEY_BYTES else None

    def recordings(self) -> Iterator[StoredFile]:
        """Every trace file, sidecar and segment."""
        kinds = ((self.root, _TRACE_FILE), (self.journal / "sidecars", _TRACE_FILE), (self.journal, _SEGMENT_FILE))
        for folder, pattern in kinds:
            for name in filter(pattern.fullmatch, _names(folder)):
                self.pause()
                try:
                    status = os.stat(path := f"{folder}{os.sep}{name}")
                except FileNotFoundError:
                    continue
                yield StoredFile(status.st_mtime, path, status.st_size)

    def size(self) -> int:
        """Bytes in the journal, which holds all the content."""
        total = 0
        for name in _names(self.journal):
            with suppress(FileNotFoundError):
                total += os.stat(self.journal / name).st_size
        return total


def file_version(path: str | Path) -> FileVersion | None:
    """Differs once the file has been written or replaced. None if there is no file."""
    try:
        status = retry_if_busy(os.stat, path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_ctime_ns, status.st_ino, status.st_mtime_ns, status.st_size


def writer_of(segment: str) -> str:
    return segment.partition("-")[0]


def sync_folder(folder: Path) -> None:
    """Make renames and removals survive a power cut, where the system can: Windows cannot open a folder."""
    with suppress(OSError):
        fd = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(fd)
        finally:
            os.close(fd)


def _names(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return []


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
