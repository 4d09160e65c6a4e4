"""End a loop that swallows a refusal and asks again, by raising the refusal at the top of the loop's next turn.

No exception gets past a bare `except`, or tenacity, and a private one would get past a server's handlers too. So the
loop's frame is traced for one turn, as a debugger would do it, and the error is raised outside the loop's `try`.
"""

from __future__ import annotations

import copy
import dis
import sys
import time
from collections.abc import Hashable, Iterator
from functools import lru_cache
from itertools import pairwise
from types import CodeType, FrameType
from typing import Any

from lumen_otel.core.system.event_loops import current_task, outermost_frame
from lumen_otel.core.system.own_code import is_programs_own
from lumen_otel.errors import BudgetExceededError, ReplayDivergedError, StepRefusedError
from lumen_otel.recording.callers import module_of
from lumen_otel.recording.worker_loops import loops_around, values_named

PATIENCE_SECONDS = 3.0  # a loop that gives up sooner keeps its own fallback
OWN_LOOP_PATIENCE_SECONDS = 10.0  # under a budget that other work may still have, such as another user's
LONGEST_BACKOFF_SECONDS = 90.0  # after a longer pause the program is starting anew, not retrying

_REMEMBERED_REQUESTS = 256
_MOST_WAITERS = 20
_RETRY_WORDS = ("retry", "retries", "attempt", "backoff")
_SERVER_PACKAGES = frozenset({"socketserver", "celery", "rq", "dramatiq", "huey"})


class _Watch:
    """A looping frame's trace function, so that it dies with the frame. It is called only while one is armed."""

    def __init__(self) -> None:
        self._streaks: dict[Hashable, tuple[float, float]] = {}  # when each was first and last refused
        self._armed: tuple[StepRefusedError, int, int, float] | None = None
        self._has_left_the_call = False

    def refused_for(self, what: Hashable, now: float) -> float | None:
        """For how long this frame has been refused `what`. None the first time."""
        first, last = self._streaks.pop(what, (now, None))
        is_new = last is None or now - last > LONGEST_BACKOFF_SECONDS
        self._streaks[what] = (now if is_new else first, now)
        if len(self._streaks) > _REMEMBERED_REQUESTS:
            del self._streaks[next(iter(self._streaks))]
        return None if is_new else now - first

    def arm(self, frame: FrameType, refusal: StepRefusedError, now: float) -> None:
        deadline = now + LONGEST_BACKOFF_SECONDS
        self._armed = (copy.copy(refusal), frame.f_lasti, frame.f_lineno, deadline)
        self._has_left_the_call = False
        sys.settrace(_UntilDeadline(deadline))

    def __call__(self, frame: FrameType, event: str, argument: Any) -> _Watch:
        if event == "line" and self._armed is not None:
            refusal, call_offset, call_line, deadline = self._armed
            if time.monotonic() > deadline or not isinstance(sys.gettrace(), _UntilDeadline):
                self._armed = None  # the thread is being traced for another loop, or by a debugger
                return self
            self._has_left_the_call |= frame.f_lineno != call_line  # an `await` steps back within its line
            if self._has_left_the_call and frame.f_lasti < call_offset:
                raise refusal  # which also turns tracing off
        return self


class _UntilDeadline:
    """The thread's trace function. It traces no new frame, and leaves if the loop does not come round."""

    def __init__(self, deadline: float) -> None:
        self._deadline = deadline

    def __call__(self, frame: FrameType, event: str, argument: Any) -> None:
        if time.monotonic() > self._deadline:
            sys.settrace(None)


def note_refusal(refusal: StepRefusedError, run: str, request: Hashable) -> None:
    """Call it as `refusal` is raised. `request` is equal for requests that a retry would repeat."""
    if not isinstance(sys.gettrace(), _UntilDeadline | None):  # a debugger's, or coverage's
        return
    now, has_found_loop = time.monotonic(), False
    ends_the_run = _ends_the_run(refusal)
    for frame in _callers():
        if _serves_others(frame) or _works_off_a_queue(frame) or names_lumens_error(frame):
            return
        is_own = is_programs_own(frame.f_globals)
        if not ((is_own or _speaks_of_retries(frame)) and loops_around(frame.f_code, frame.f_lasti)):
            continue
        watch = frame.f_trace = frame.f_trace if isinstance(frame.f_trace, _Watch) else _Watch()
        # A run that is over can do nothing more, whatever it asks for. A library's loop may be serving other runs.
        seconds = watch.refused_for(run if is_own and ends_the_run else (run, request), now)
        if seconds is not None and not has_found_loop:
            has_found_loop = True
            if seconds >= (OWN_LOOP_PATIENCE_SECONDS if is_own and not ends_the_run else PATIENCE_SECONDS):
                watch.arm(frame, refusal, now)


def _ends_the_run(refusal: StepRefusedError) -> bool:
    if isinstance(refusal, BudgetExceededError):
        return refusal.scope == "run"
    return isinstance(refusal, ReplayDivergedError)


def _callers() -> Iterator[FrameType]:
    """Innermost first. Above a task's own frames come those of the tasks that wait for it, as with `gather`."""
    frame: FrameType | None = sys._getframe()
    task = current_task()
    outermost = outermost_frame(task)
    while frame is not None:
        yield frame
        if frame is outermost:
            yield from _waiting_frames(task)
        frame = frame.f_back


def _waiting_frames(future: Any) -> Iterator[FrameType]:
    for _ in range(_MOST_WAITERS):
        if (future := _waiter_of(future)) is None:
            return
        frames = []
        coroutine = future.get_coro() if hasattr(future, "get_coro") else None
        while (frame := getattr(coroutine, "cr_frame", None)) is not None:
            frames.append(frame)
            coroutine = getattr(coroutine, "cr_await", None)
        yield from reversed(frames)


def _waiter_of(future: Any) -> Any:
    """The task or future that this one wakes. Only its callbacks lead there: methods, partials and closures."""
    isfuture = sys.modules["asyncio"].isfuture
    for callback, _ in getattr(future, "_callbacks", None) or ():
        owner = getattr(callback, "__self__", None)
        held = [getattr(owner, "_parent_task", owner), *getattr(callback, "args", ())]
        held += [cell.cell_contents for cell in getattr(callback, "__closure__", None) or ()]
        for other in held:
            if isfuture(other) and other is not future:
                return other
    return None


def _serves_others(frame: FrameType) -> bool:
    """Whatever loop is further out is a server's or a worker's, and must outlive one request's refusal."""
    code = frame.f_code
    parameters = code.co_varnames[: code.co_argcount]
    if "start_response" in parameters or parameters[-2:] == ("receive", "send"):  # WSGI, ASGI
        return True
    return module_of(frame).partition(".")[0] in _SERVER_PACKAGES or "accept" in code.co_names


def _works_off_a_queue(frame: FrameType) -> bool:
    """Whoever filled the queue waits for its jobs, and would wait for ever once the worker had died."""
    if not is_programs_own(frame.f_globals):
        return False
    if "task_done" in frame.f_code.co_names:
        return True
    for name in _names_asked_to_get(frame.f_code):
        values = values_named(frame, name)
        if any("Queue" in kind.__name__ for value in values for kind in type(value).__mro__):
            return True
    return False


@lru_cache(maxsize=256)
def _names_asked_to_get(code: CodeType) -> frozenset[str]:
    """`jobs`, for `jobs.get()` or `self.jobs.get_nowait()`."""
    arguments = (one.argval for one in dis.get_instructions(code) if one.opname != "EXTENDED_ARG")
    loaded = (before for before, name in pairwise(arguments) if isinstance(name, str) and name in ("get", "get_nowait"))
    # From Python 3.13, one instruction may load two variables.
    return frozenset(str(names[-1] if isinstance(names, tuple) and names else names) for names in loaded)


def names_lumens_error(frame: FrameType) -> bool:
    """Then it handles the refusal knowingly, and how long it goes on is its own business."""
    if module_of(frame).partition(".")[0] == "lumen_otel":
        return False
    names = frame.f_code.co_names
    values = [frame.f_globals.get(name) for name in names]
    if any(type(value) is type and issubclass(value, StepRefusedError) for value in values):
        return True
    has_package = "lumen_otel" in names or any(value is sys.modules["lumen_otel"] for value in values)
    return has_package and any(kind.__name__ in names for kind in _with_subclasses(StepRefusedError))


def _with_subclasses(kind: type[StepRefusedError]) -> Iterator[type[StepRefusedError]]:
    yield kind
    for subclass in kind.__subclasses__():
        yield from _with_subclasses(subclass)


def _speaks_of_retries(frame: FrameType) -> bool:
    if module_of(frame).partition(".")[0] == "lumen_otel":
        return False
    words = " ".join((module_of(frame), frame.f_code.co_name, *frame.f_code.co_varnames)).lower()
    return any(word in words for word in _RETRY_WORDS)
