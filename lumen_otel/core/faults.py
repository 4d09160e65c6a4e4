"""Keep Lumen's own failures away from the program: one warning and a counter."""

from __future__ import annotations

import logging
import signal
from collections import Counter
from functools import partial
from traceback import walk_tb
from types import TracebackType

from lumen_otel.errors import StepRefusedError

logger = logging.getLogger("lumen_otel")

counts: Counter[str] = Counter()


def report(kind: str, message: str, *, repeats: bool = False) -> None:
    """Count a fault, and log it if it is the first of its kind. With `repeats`, the caller sees to it that few are."""
    counts[kind] += 1
    if counts[kind] == 1 or repeats:
        logger.warning("lumen: %s", message)


def is_from_signal_handler(error: BaseException) -> bool:
    """Such as a task queue's time limit. It is the program's, though it surfaces in whatever code is running."""
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    codes = [_code_of(handler) for handler in handlers if callable(handler)]
    return any(frame.f_code in codes for frame, _ in walk_tb(error.__traceback__))


def is_interruption(error: BaseException) -> bool:
    """It struck at no particular line, and the program may live on, so what it cut short must still be done."""
    return isinstance(error, KeyboardInterrupt) or is_from_signal_handler(error)


def _code_of(function: object) -> object:
    while isinstance(function, partial):
        function = function.func
    return getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)


class contained:
    """Guard Lumen's own code. Cancellation, exit, deliberate refusals and what a signal raises pass through."""

    __slots__ = ("activity",)

    def __init__(self, activity: str) -> None:
        self.activity = activity

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> bool:
        if not isinstance(error, Exception) or isinstance(error, StepRefusedError) or is_from_signal_handler(error):
            return False
        # The message could quote a prompt, so only the debug log gets it.
        report(
            f"internal: {self.activity}",
            f"{type(error).__name__} while {self.activity}. The program is not affected, but its record may be "
            "incomplete. Set the 'lumen_otel' logger to DEBUG for the traceback.",
        )
        logger.debug("lumen: fault while %s", self.activity, exc_info=error)
        return True
