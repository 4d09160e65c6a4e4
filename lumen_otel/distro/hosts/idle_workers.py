"""Let a pool's idle worker finish its export when the pool kills it, as leaving `with Pool()` does."""

from __future__ import annotations

import os
import signal
import sys
import threading
import time

from lumen_otel.core.faults import contained
from lumen_otel.distro.export.spans import export
from lumen_otel.recording import current

_GRACE_SECONDS = 0.2

_has_recorded = False


def task_begins() -> None:
    """A busy worker must die at once, and Python runs no handler while a task is in C."""
    if _has_recorded and _has_handler(_export_and_die):
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def task_ended(*, has_recorded: bool) -> None:
    global _has_recorded
    if has_recorded and (export.goes_anywhere or (current.recorder and current.recorder.metrics)):
        _has_recorded = True
        export.wake()
    if _has_recorded and _has_handler(signal.SIG_DFL):
        signal.signal(signal.SIGTERM, _export_and_die)


def before_terminating() -> None:
    """In the parent. Windows kills without a signal, so all that its workers get is a moment."""
    if sys.platform == "win32" and export.goes_anywhere:
        time.sleep(_GRACE_SECONDS)


def _has_handler(handler: object) -> bool:
    return threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) == handler


def _export_and_die(number: int, frame: object) -> None:
    signal.signal(number, signal.SIG_DFL)
    try:
        with contained("exporting a worker's last spans"):
            for finish_export in current.after_close:
                finish_export()
    finally:
        os.kill(os.getpid(), number)
