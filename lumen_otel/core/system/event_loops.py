"""Tasks and cancellation, alike on asyncio and on Trio. Trio is never imported: a program that uses it has done so."""

from __future__ import annotations

import asyncio
import concurrent.futures
import sys
from types import FrameType
from typing import Any

from lumen_otel.core.system.greenlets import cancels_greenlet, current_thread

Place = tuple[int, int]  # a thread or greenlet, and a task in it

_CANCELLATIONS = (asyncio.CancelledError, concurrent.futures.CancelledError, KeyboardInterrupt, SystemExit)
# As recorded, the errors with which a loop cancels a task. A Trio nursery may gather its tasks' in a group.
TASK_CANCELLATIONS = frozenset({"CancelledError", "Cancelled", "BaseExceptionGroup"})


def is_cancellation(error: BaseException | None) -> bool:
    if error is None:
        return False
    if isinstance(error, _CANCELLATIONS) or cancels_greenlet(error):
        return True
    cancelled = getattr(sys.modules.get("trio"), "Cancelled", ())
    if type(error).__name__ == "BaseExceptionGroup":  # by name, since Python 3.10 gets it from a library
        return all(isinstance(one, cancelled) for one in getattr(error, "exceptions", [None]))
    return isinstance(error, cancelled)


def current_task() -> object:
    """None outside any task."""
    if "trio" in sys.modules and (task := _trio_task()) is not None:
        return task
    return None if asyncio._get_running_loop() is None else asyncio.current_task()


def place_here() -> Place:
    return current_thread(), id(current_task())


def outermost_frame(task: Any) -> FrameType | None:
    """Where an asyncio task's own frames end. The event loop's lie beyond."""
    return getattr(task.get_coro(), "cr_frame", None) if hasattr(task, "get_coro") else None


def on_event_loop() -> bool:
    return asyncio._get_running_loop() is not None or _trio_task() is not None


async def pause(seconds: float) -> None:
    await (asyncio if _trio_task() is None else sys.modules["trio"]).sleep(seconds)


def _trio_task() -> object:
    lowlevel = getattr(sys.modules.get("trio"), "lowlevel", None)
    try:
        return None if lowlevel is None else lowlevel.current_task()
    except RuntimeError:
        return None
