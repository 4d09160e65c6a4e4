"""Hold on disk, in order, what an export queue has no room for in memory."""

from __future__ import annotations

import errno
import os
import shutil
import struct
import time
from collections import deque
from contextlib import suppress

from lumen_otel.core.faults import is_from_signal_handler
from lumen_otel.core.system.files import unnamed_file
from lumen_otel.storage.layout import Layout

MAX_BYTES = 1024**3
FILE_BYTES = 16 * 1024 * 1024
RETRY_SECONDS = 1.0

_LENGTH = struct.Struct("<I")


class _File:
    def __init__(self, fd: int, room: int) -> None:
        self.room = room
        self.read_to = self.written_to = 0
        self._fd = fd
        self._status = os.fstat(fd)

    def append(self, data: bytes) -> None:
        """What a failed write leaves is never read, and the next one writes over it."""
        self._seek(self.written_to)
        if os.write(self._fd, data) < len(data):
            raise OSError(errno.ENOSPC, "the disk is full")
        self.written_to += len(data)

    def take(self, most: int, most_bytes: int) -> list[bytes]:
        """At least one entry. They are read together, since each system call must wait for the GIL again."""
        self._seek(self.read_to)
        data = os.read(self._fd, min(most_bytes + _LENGTH.size, self.written_to - self.read_to))
        data += os.read(self._fd, max(_LENGTH.size + _LENGTH.unpack_from(data)[0] - len(data), 0))
        entries: list[bytes] = []
        at = 0
        while len(entries) < most and (start := at + _LENGTH.size) <= len(data):
            if (end := start + _LENGTH.unpack_from(data, at)[0]) > len(data):
                break
            entries.append(data[start:end])
            at = end
        self.read_to += at
        return entries

    def close(self) -> None:
        with suppress(OSError):
            os.close(self._checked_fd())

    def _seek(self, offset: int) -> None:
        os.lseek(self._checked_fd(), offset, os.SEEK_SET)

    def _checked_fd(self) -> int:
        if not os.path.samestat(os.fstat(self._fd), self._status):  # a daemon may close it and reuse its number
            raise OSError(errno.EBADF, "the program closed it")
        return self._fd


class Backlog:
    """First in, first out. Its files are private and have no name, so they go with the process, however that ends.

    The caller holds a lock.
    """

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._files: deque[_File] = deque()
        self._count = 0
        self._retry_at = 0.0
        self._is_in_use = False  # a signal handler or a finaliser may end a span in the midst of it

    def __len__(self) -> int:
        return self._count

    def put(self, entry: bytes) -> bool:
        """False if the disk does not take it, or the backlog is full."""
        if self._is_in_use or time.monotonic() < self._retry_at:
            return False
        try:
            self._is_in_use = True
            if not self._files or self._files[-1].written_to >= self._files[-1].room:
                self._files.append(self._new_file())
            self._files[-1].append(_LENGTH.pack(len(entry)) + entry)
            self._count += 1
        except OSError as error:
            if is_from_signal_handler(error):  # a TimeoutError is an OSError
                raise
            self._retry_at = time.monotonic() + RETRY_SECONDS
            return False
        finally:
            self._is_in_use = False
        return True

    def take(self, most: int, most_bytes: int) -> list[bytes]:
        """The oldest entries that fit both limits, or else the oldest one. If they cannot be read, all are dropped."""
        taken: list[bytes] = []
        try:
            self._is_in_use = True
            while self._files and self._files[0].read_to == self._files[0].written_to:
                self._files.popleft().close()
            with suppress(OSError):
                taken = self._files[0].take(most, most_bytes) if self._files else []
            self._count -= len(taken)
            if not taken or self._count <= 0:
                self.clear()
        finally:
            self._is_in_use = False
        return taken

    def clear(self) -> None:
        """Also in a forked child, which shares each file's position with its parent and so must not move it."""
        self._count, self._is_in_use = 0, False
        while self._files:
            self._files.pop().close()

    def _new_file(self) -> _File:
        """Disk space comes back a file at a time. Later files are larger, so that few are open."""
        self._layout.create()
        used = sum(file.written_to for file in self._files)
        free = shutil.disk_usage(self._layout.journal).free
        allowed = min(MAX_BYTES, (used + free) // 4)  # the journal and the program need the disk more
        if used >= allowed:
            raise OSError(errno.ENOSPC, "the backlog is full")
        return _File(unnamed_file(self._layout.journal), room=min(max(FILE_BYTES, used // 4), allowed - used))
