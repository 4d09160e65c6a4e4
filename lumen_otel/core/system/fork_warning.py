"""Keep Python's warning of a fork beside threads from a program whose only other threads are Lumen's.

Stopping them first is not enough: one may be waiting for a collector, a client in C has its own, and the system
still counts a thread for a moment after it has been joined. The child renews all that they use.
"""

from __future__ import annotations

import os
import re
import sys
import threading
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from lumen_otel.core.system import fork

_PREFIX = "lumen-"  # of the name of each thread that Lumen starts
_WARNING = re.compile(r"This process \(pid=\d+\) is multi-threaded, use of fork")

_started: deque[int | None] = deque(maxlen=64)  # the system's ids of the latest, which Python forgets as they end
_adopted_names: set[str] = set()
_has_native_threads = False


def note_own_thread() -> None:
    """Called on it."""
    _started.append(threading.get_native_id())


def note_native_threads() -> None:
    """An exporter has a client in C, whose threads cannot be told from any others that Python does not know."""
    global _has_native_threads
    _has_native_threads = True


@contextmanager
def adopting_threads() -> Iterator[None]:
    """For a library that starts threads for Lumen. By name, since it starts them again in a forked child."""
    before = set(threading.enumerate())
    yield
    _adopted_names.update(thread.name for thread in threading.enumerate() if thread not in before)


def _program_has_other_threads() -> bool:
    known = [thread for thread in threading.enumerate() if thread is not threading.current_thread()]
    if not all(thread.name.startswith(_PREFIX) or thread.name in _adopted_names for thread in known):
        return True
    try:
        running = set(map(int, os.listdir("/proc/self/task")))
    except OSError:  # only Linux lists them
        return False
    unknown = running - {threading.get_native_id(), *_started, *(thread.native_id for thread in known)}
    return bool(unknown) and not _has_native_threads


class _CausedByLumen:
    """Stands for a filter's pattern, to decide as the warning is given: OpenBLAS ends its threads during the fork."""

    pattern = "(?!)"  # scikit-learn copies filters to its workers by this, and such a copy must hide nothing

    def match(self, message: str) -> bool:
        return _WARNING.match(message) is not None and not _program_has_other_threads()


_FILTER = ("ignore", _CausedByLumen(), DeprecationWarning, None, 0)


def _put_filter_first() -> None:
    """At each fork, since the program may have changed the filters. Python warns after the last hook has run."""
    has_threads = _started or _adopted_names or _has_native_threads or threading.active_count() > 1
    filters: list[object] = warnings.filters  # type: ignore[assignment]
    if has_threads and filters[:1] != [_FILTER]:
        filters[:] = [_FILTER, *(one for one in filters if one != _FILTER)]


if sys.version_info >= (3, 12):
    fork.register(fork.Part.FORK_WARNING, before=_put_filter_first, in_child=_started.clear)
