"""A daemon thread that starts when it is first needed, in a forked child too. Among greenlets, it is one of them."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from weakref import WeakSet

from opentelemetry import context as otel_context

from lumen_otel.core.faults import contained
from lumen_otel.core.system import fork, fork_warning
from lumen_otel.core.system.greenlets import Greenlet, patched_by
from lumen_otel.recording.otel_compat import SUPPRESS_KEY

_OURS_KEY = otel_context.create_key("lumen-background")

_all: WeakSet[Background] = WeakSet()
_greenlets: WeakSet[Greenlet] = WeakSet()
_conditions: WeakSet[threading.Condition] = WeakSet()
_is_borrowing = False


class Background:
    def __init__(self, name: str, work: Callable[[], None], interval: float) -> None:
        self._name = name
        self._work = work
        self.interval = interval  # the work may change it
        self.reset()
        _all.add(self)

    def reset(self) -> None:
        self._thread: threading.Thread | Greenlet | None = None
        self._starting = threading.Lock()
        self._wake = threading.Event()

    @property
    def is_running(self) -> bool:
        """False as soon as it has been asked to stop."""
        return self._thread is not None

    def ensure_running(self) -> bool:
        if self._thread is None and _may_start_threads() and self._starting.acquire(blocking=False):
            try:
                if self._thread is None:
                    thread = self._thread = self._new_thread()
                    thread.start()
            except RuntimeError:  # the interpreter is exiting, or is out of threads
                self._thread = None
            finally:
                self._starting.release()
        return self._thread is not None

    def wake(self) -> None:
        self._wake.set()

    def stop(self, timeout: float) -> None:
        if timeout and patched_by("threading"):
            return  # to wait would let the program's other greenlets run in the middle of a fork
        thread, self._thread = self._thread, None
        if thread is not None:
            self._wake.set()
        if isinstance(thread, threading.Thread) and thread.is_alive() and thread is not threading.current_thread():
            thread.join(timeout)

    def _new_thread(self) -> threading.Thread | Greenlet:
        def loop() -> None:
            self._loop(thread)

        thread: threading.Thread | Greenlet
        if library := patched_by("threading"):
            _greenlets.add(thread := Greenlet(library, loop))
        else:
            thread = threading.Thread(target=loop, name=self._name, daemon=True)
        return thread

    def _loop(self, thread: object) -> None:
        # What this thread does is not the program's work, so no instrumentor should trace it.
        otel_context.attach(otel_context.Context({SUPPRESS_KEY: True, _OURS_KEY: True}))
        if isinstance(thread, threading.Thread):
            fork_warning.note_own_thread()
        process = os.getpid()
        while self._thread is thread:
            self._wake.wait(self.interval)
            if os.getpid() != process:  # a greenlet that was woken just before a fork
                return
            self._wake.clear()
            with contained(f"running {self._name}"):
                self._work()


def _may_start_threads() -> bool:
    """uWSGI's master forks without the GIL, so a worker would hang if another thread had that or was waiting for it."""
    return _is_borrowing or not fork.in_uwsgi_master()


@contextmanager
def borrowed_threads() -> Iterator[None]:
    """In uWSGI's master, background work can run within the block, and is stopped after it."""
    global _is_borrowing
    was_borrowing, _is_borrowing = _is_borrowing, True
    try:
        yield
    finally:
        _is_borrowing = was_borrowing
        if not was_borrowing:
            stop_threads()


def mute_in_background(logger_name: str) -> None:
    """An exporter logs every retry; Lumen says once that the collector is failing."""
    logging.getLogger(logger_name).addFilter(_is_not_ours)


def _is_not_ours(record: logging.LogRecord) -> bool:
    return not otel_context.get_value(_OURS_KEY)


def condition() -> threading.Condition:
    """For waiting on background work."""
    _conditions.add(made := threading.Condition())
    return made


def renew_conditions() -> None:
    """Before eventlet swaps their locks, which would leave each with the methods of the old one."""
    for one in [*_conditions]:
        type(one).__init__(one)


def stop_threads() -> list[Background]:
    """Returns those that were running."""
    running = [one for one in [*_all] if isinstance(one._thread, threading.Thread)]
    for one in running:
        one.stop(timeout=1.0)
    return running


def _disown_greenlets() -> None:
    """They would finish the parent's work, on the parent's connections."""
    while _greenlets:
        with contained("recording a forked child"):
            _greenlets.pop().disown()


fork.register(fork.Part.GREENLETS, in_child=_disown_greenlets)
