"""Append one process's records to the journal, each message once, with one unbuffered write."""

from __future__ import annotations

import errno
import os
import shutil
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from lumen_otel.core.system import locks
from lumen_otel.core.system.clock import now_ns
from lumen_otel.core.system.files import retry_if_busy
from lumen_otel.core.system.fingerprints import fingerprint
from lumen_otel.storage.journal.outages import Outage
from lumen_otel.storage.journal.records import (
    SPAN_RECORDS,
    Blob,
    Header,
    History,
    Record,
    Sent,
    SpanRecord,
    filler,
    frame,
)
from lumen_otel.storage.layout import OPEN, Layout

SEGMENT_BYTES = 16 * 1024 * 1024
MOST_SEGMENT_BYTES = 2 * 10**9
MOST_ENTRIES = 1_000_000  # blobs and history positions, which bounds the memory that a segment takes
SEGMENT_SECONDS = 3600
MIN_FREE_BYTES = 100 * 1024 * 1024  # the last of a disk belongs to the program
SPARE_BYTES = 16 * 1024
_NODE_BYTES = 150  # what remembering one history position costs in memory
_NEW_IN_A_TURN = 2  # messages: the last answer, and what follows it

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND | getattr(os, "O_BINARY", 0)


class SentWithContent(msgspec.Struct, gc=False):
    """A `Sent` record whose content has yet to be given blob ids."""

    record: Sent
    fields: Mapping[str, bytes]
    history: Sequence[bytes]


class _Segment:
    """An open file, and the fingerprints of what it already holds.

    The next segment must repeat every conversation that goes on, so this one grows in proportion to those.
    """

    def __init__(self, name: str, fd: int) -> None:
        self.name = name
        self.fd = fd
        self.identity = _identity(fd)
        self.opened = time.monotonic()
        self.weight = 0
        self.blobs: dict[int, int] = {}
        self.lists: dict[int, int] = {}  # by the shorter list's id and the blob's, as one number
        self._longest_request = 0
        self._earlier_turns = 0  # the weight of those that came with a later turn

    def is_full(self, most_bytes: int) -> bool:
        if self.weight >= most_bytes or len(self.blobs) + len(self.lists) >= MOST_ENTRIES:
            return True
        return self.weight >= max(SEGMENT_BYTES, 8 * self._longest_request, 4 * self._earlier_turns)

    def sent(self, request: SentWithContent, frames: list[bytes]) -> Sent:
        sent, known = request.record, self.blobs.get
        sent.fields = {name: known(fingerprint(one)) or self.blob(one, frames) for name, one in request.fields.items()}
        sent.history = self.history(request.history, frames) if request.history else 0
        return sent

    def blob(self, data: bytes, frames: list[bytes]) -> int:
        number = self.blobs.get(key := fingerprint(data))
        if number is None:
            number = self.blobs[key] = len(self.blobs) + 1
            frames.append(frame(Blob(number, data)))
        return number

    def history(self, messages: Sequence[bytes], frames: list[bytes]) -> int:
        blobs, lists = self.blobs, self.lists
        node = known = 0
        for key in map(fingerprint, messages):
            longer = lists.get(node << 32 | blobs.get(key, 0))
            if longer is None:
                break
            node = longer
            known += 1
        if known < len(messages):
            if len(messages) - known > _NEW_IN_A_TURN:
                self._count_earlier_turns(messages)
            added = [self.blob(message, frames) for message in messages[known:]]
            frames.append(frame(History(node, len(lists) + 1, added)))
            for number in added:
                lists[node << 32 | number] = len(lists) + 1
                node = len(lists)
            self.weight += len(added) * _NODE_BYTES
            self._longest_request = max(self._longest_request, sum(map(len, messages)))
        return node

    def _count_earlier_turns(self, messages: Sequence[bytes]) -> None:
        """A history that is mostly unknown here is a conversation's that began before."""
        unknown = [message for message in messages[:-_NEW_IN_A_TURN] if fingerprint(message) not in self.blobs]
        if 2 * len(unknown) >= len(messages) - _NEW_IN_A_TURN:
            self._earlier_turns += sum(map(len, unknown)) + len(unknown) * _NODE_BYTES


class _Spare:
    """A file that is filled in advance and held open, so that writing over it needs no free space and no permission."""

    def __init__(self, path: Path, header: bytes) -> None:
        self.path = path
        self.segment: str | None = None  # once it has been renamed, for readers to find
        self.is_used = False
        self.fd = os.open(path, _CREATE & ~os.O_APPEND, 0o600)
        self.identity = _identity(self.fd)
        self._used_to = len(header)
        self._size = 0
        with suppress(OSError):  # whatever room there is will do
            self._size = os.write(self.fd, header + filler(SPARE_BYTES - len(header)))

    def take(self, frames: bytes, share: float) -> bool:
        data = frames + filler(0)
        if self._used_to + len(data) > self._size * share or _identity(self.fd) != self.identity:
            return False
        os.lseek(self.fd, self._used_to, os.SEEK_SET)
        _write_all(self.fd, data)
        self._used_to += len(frames)
        self.is_used = True
        return True


class Journal:
    """Raises OSError when it cannot write; the next append starts a new segment."""

    def __init__(
        self,
        layout: Layout,
        header: Callable[[str], Header],
        *,
        keeps_a_spare: bool = False,
        most_segment_bytes: int = MOST_SEGMENT_BYTES,
    ) -> None:
        self.layout = layout
        self.bytes_written = 0
        self._most_bytes = most_segment_bytes
        self.writer = f"{now_ns() // 1_000_000:011x}{os.urandom(3).hex()[:5]}"
        # What the trace files have yet to learn: (segment, record), or (segment, None) once it is closed.
        self.written: deque[tuple[str, SpanRecord | None]] = deque()
        self._header = header
        self._mutex = threading.RLock()  # re-entrant, because a signal handler may make a call
        self._segment: _Segment | None = None
        self._keeps_a_spare = keeps_a_spare
        self._spare: _Spare | None = None
        self._marks: list[Path] = []
        self._count = 0
        self._lock: tuple[int, tuple[int, int] | None] | None = None

    def append(self, entries: Sequence[Record | SentWithContent]) -> None:
        with self._mutex:
            segment = self._writable_segment()
            try:
                frames: list[bytes] = []
                for entry in entries:
                    frames.append(frame(segment.sent(entry, frames) if isinstance(entry, SentWithContent) else entry))
                data = b"".join(frames)
                _write_all(segment.fd, data)
            except BaseException:
                self.close_segment()  # it may now remember blobs that it never wrote
                raise
            segment.weight += len(data)
            self.bytes_written += len(data)
            for entry in entries:
                if isinstance(entry, SPAN_RECORDS):
                    self.written.append((segment.name, entry))

    def append_to_spare(self, records: Sequence[SpanRecord], *, is_vital: bool) -> bool:
        """For when `append` has failed. What is vital has half of the room to itself, and a disk's last bytes."""
        with self._mutex, suppress(OSError):
            if self._spare is None and is_vital:
                self._hold_lock()
                self._spare = _Spare(self.layout.spare_file(self.writer), frame(self._header(self.writer)))
            spare = self._spare
            if spare is None or not spare.take(b"".join(map(frame, records)), share=1 if is_vital else 0.5):
                return False
            if segment := self._show(spare):
                self.written.extend((segment, record) for record in records)
            return True
        return False

    def mark(self, outage: Outage) -> None:
        """For when not a byte can be written, even over the spare file. An empty file may still be made."""
        spare = self.layout.spare_file(self.writer)
        with self._mutex, suppress(OSError):
            self._marks.append(mark := outage.mark(spare))
            mark.touch(0o600)
            spare.touch(0o600)  # a reader looks for marks only beside one

    def remove_marks(self) -> None:
        """Once the journal has their gaps."""
        with self._mutex:
            while self._marks:
                with suppress(OSError):
                    retry_if_busy(self._marks.pop().unlink)

    def close_spare(self) -> None:
        with self._mutex:
            spare, self._spare = self._spare, None
            if spare is None:
                return
            _close_if_ours(spare.fd, spare.identity)
            if not spare.is_used:
                with suppress(OSError):
                    if not self._marks:
                        retry_if_busy(spare.path.unlink)
            elif spare.segment is not None:
                self.written.append((spare.segment, None))
            else:
                self._show(spare)  # Windows renames no open file

    def _show(self, spare: _Spare) -> str | None:
        """If the folder refuses even this, a reader does it once this process has gone."""
        if spare.segment is None:
            with suppress(OSError):
                name = self._next_name()
                spare.path.rename(self.layout.segment_file(name, OPEN))
                spare.segment = name
        return spare.segment

    def close_segment(self, older_than: float = 0) -> None:
        with self._mutex:
            segment = self._segment
            if segment is not None and time.monotonic() - segment.opened >= older_than:
                self._segment = None
                self.written.append((segment.name, None))
                _close_if_ours(segment.fd, segment.identity)

    def release(self) -> None:
        """Tell readers that this process is done."""
        with self._mutex:
            if self._segment is None and self._lock is not None:
                _close_if_ours(*self._lock)
                self._lock = None
                with suppress(OSError):
                    retry_if_busy(self.layout.writer_lock(self.writer).unlink)

    def forget(self) -> None:
        """In a forked child: drop the parent's files, so that its death can be seen."""
        if self._segment is not None:
            _close_if_ours(self._segment.fd, self._segment.identity)
        if self._spare is not None:
            _close_if_ours(self._spare.fd, self._spare.identity)
        if self._lock is not None:
            _close_if_ours(*self._lock)
        self._segment = self._spare = self._lock = None

    def _writable_segment(self) -> _Segment:
        segment = self._segment
        if segment is not None:
            if not segment.is_full(self._most_bytes) and _identity(segment.fd) == segment.identity:
                return segment
            self.close_segment()
        self.layout.create()
        check_free_space(self.layout)
        self._hold_lock()
        name = self._next_name()
        header = frame(self._header(self.writer))
        segment = self._segment = _Segment(name, os.open(self.layout.segment_file(name, OPEN), _CREATE, 0o600))
        try:
            _write_all(segment.fd, header)
        except BaseException:
            self.close_segment()
            raise
        if self._keeps_a_spare:
            self._renew_spare(header)
        return segment

    def _renew_spare(self, header: bytes) -> None:
        if self._spare is not None and (self._spare.is_used or _identity(self._spare.fd) != self._spare.identity):
            self.close_spare()
        if self._spare is None:
            with suppress(OSError):
                self._spare = _Spare(self.layout.spare_file(self.writer), header)

    def _hold_lock(self) -> None:
        if self._lock is None or _identity(self._lock[0]) != self._lock[1]:
            fd = locks.acquire(self.layout.writer_lock(self.writer))
            self._lock = (fd, _identity(fd))

    @property
    def latest_segment(self) -> str:
        return f"{self.writer}-{self._count:06}"

    def _next_name(self) -> str:
        self._count += 1
        return self.latest_segment


def check_free_space(layout: Layout) -> None:
    disk = shutil.disk_usage(layout.journal)
    if disk.free < min(MIN_FREE_BYTES, disk.total // 20):
        raise OSError(errno.ENOSPC, "the disk is nearly full")


def _write_all(fd: int, data: bytes) -> None:
    done = os.write(fd, data)
    while done < len(data):
        done += os.write(fd, data[done:])


def _identity(fd: int) -> tuple[int, int] | None:
    """A daemon may close our descriptor and reuse its number, and a user may delete the directory."""
    try:
        status = os.fstat(fd)
    except OSError:
        return None
    return (status.st_dev, status.st_ino) if status.st_nlink else None


def _close_if_ours(fd: int, identity: tuple[int, int] | None) -> None:
    with suppress(OSError):
        status = os.fstat(fd)
        if (status.st_dev, status.st_ino) == identity:
            os.close(fd)
