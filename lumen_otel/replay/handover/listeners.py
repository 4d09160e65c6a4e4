"""Where a command's processes listen: as they say themselves, and on Linux also as the kernel shows."""

from __future__ import annotations

import glob
import os
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from lumen_otel.replay.plan import Notice, SharedState

_LISTENING = "0A"  # a socket's state in /proc/net/tcp
_MARK = "replayed"

# A "server" serves until it is stopped. An "unknown" one may be a script's own. "other" is for metrics, say.
Role = Literal["server", "unknown", "other"]


class Listener(msgspec.Struct, frozen=True):
    """A socket that one of the command's own processes has bound. A recording has no say in it."""

    pid: int
    host: str  # or a Unix socket's path
    port: int | None
    role: Role
    library: str = ""  # that bound it; none if that was done in C
    is_private: bool = False  # the command is that server and nothing else, so nobody else will send to it

    def announce(self, shared: SharedState) -> None:
        shared.notify(Notice("bound", msgspec.json.encode(self).decode()))

    def remove_socket(self) -> None:
        """Once its server has stopped. The next replay would take what is left for a real server's."""
        if self.port is None and not self.host.startswith("\0"):
            with suppress(OSError):
                os.remove(self.host)

    def connect(self, timeout: float) -> socket.socket:
        if self.port is not None:
            loopback = {"0.0.0.0": "127.0.0.1", "::": "::1"}
            return socket.create_connection((loopback.get(self.host, self.host), self.port), timeout)
        if sys.platform == "win32":
            raise OSError("Windows has no Unix sockets")
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(timeout)
            connection.connect(self.host)
            return connection.dup()


def announced(shared: SharedState) -> list[Listener]:
    return [msgspec.json.decode(text, type=Listener) for text in shared.notices("bound")]


def process_tree(pid: int) -> list[int]:
    """It and its descendants, or it alone where there is no /proc."""
    children: dict[int, list[int]] = {}
    for status in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):  # it has ended since
            parent = int(status.read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(status.parent.name))
    tree = [pid]
    for member in tree:
        tree += children.get(member, ())
    return tree


def mark_as_replayed(shared: SharedState) -> None:
    """By a file that stays open, in this process and its forks, until they exit or become another program."""
    os.open(shared.path / _MARK, os.O_RDONLY | os.O_CREAT, 0o600)


def seen_by_the_kernel(pid: int, shared: SharedState) -> list[Listener]:
    """For uWSGI and the like, which bind in C. A process that is not under the replay would do the work for real.

    A port that the system chose is higher, and less likely to be the app's.
    """
    mark = os.path.realpath(shared.path / _MARK)
    replayed = {member: files for member in process_tree(pid) if mark in (files := _open_files(member))}
    owned = set[str]().union(*replayed.values())
    found = []
    for table, family in (("tcp", socket.AF_INET), ("tcp6", socket.AF_INET6)):
        with suppress(OSError):
            for columns in map(str.split, Path("/proc/net", table).read_text().splitlines()[1:]):
                if columns[3] == _LISTENING and f"socket:[{columns[9]}]" in owned:
                    owner = next(iter(replayed))  # the outermost, which stops its own workers
                    host, _, port = columns[1].partition(":")
                    words = (int(host[at : at + 8], 16).to_bytes(4, sys.byteorder) for at in range(0, len(host), 8))
                    found.append(Listener(owner, socket.inet_ntop(family, b"".join(words)), int(port, 16), "unknown"))
    return sorted(found, key=lambda listener: listener.port or 0)


def _open_files(pid: int) -> set[str]:
    files = set()
    for descriptor in glob.glob(f"/proc/{pid}/fd/*"):
        with suppress(OSError):  # it has been closed since
            files.add(os.readlink(descriptor))
    return files
