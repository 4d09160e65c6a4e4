"""Tell from a running function's code whether it is a worker: a loop that waits for one job after another."""

from __future__ import annotations

import dis
import sys
from collections import deque
from functools import lru_cache
from inspect import getattr_static
from itertools import pairwise
from types import CodeType, FrameType, FunctionType

from lumen_otel.core.system.event_loops import current_task, outermost_frame
from lumen_otel.core.system.own_code import is_programs_own

_SURE_SIGNS = frozenset({"task_done", "blpop", "brpop", "xreadgroup", "receive_message", "stdin"})
_TAKING = frozenset({"get", "get_nowait", "recv", "receive", "receive_nowait", "GET_ITER", "GET_AITER"})
_CHANNELS = ("Queue", "Channel", "ObjectReceiveStream", "_ConnectionBase")

_Uses = frozenset[tuple[str, str]]


def is_in_a_worker() -> bool:
    """Whether any function of this thread, or of this task if there is one, takes jobs."""
    frame: FrameType | None = sys._getframe(1)
    outermost = outermost_frame(current_task())
    while frame is not None:
        if takes_jobs(frame) or _helpers_that_take_jobs(frame):
            return True
        frame = None if frame is outermost else frame.f_back
    return False


def takes_a_job(frame: FrameType) -> bool:
    """Of a function that is reading a queue: whether it is a worker, or fetches the next job for one."""
    return takes_jobs(frame) or (frame.f_back is not None and frame.f_code in _helpers_that_take_jobs(frame.f_back))


def takes_jobs(frame: FrameType) -> bool:
    if not is_programs_own(frame.f_globals) or not (uses := _uses_in_loop(frame.f_code, frame.f_lasti)):
        return False
    words = {word for use in uses for word in use}
    if not words.isdisjoint(_SURE_SIGNS):
        return True
    if _takes_from_a_channel(frame, uses, all_uses=uses):
        return True
    popped = (value for name, action in uses if action in ("pop", "popleft") for value in values_named(frame, name))
    return not words.isdisjoint(("wait", "wait_for")) and any(issubclass(type(one), list | deque) for one in popped)


def _helpers_that_take_jobs(frame: FrameType) -> list[CodeType]:
    """The functions, and methods of `self`, that this frame's loop calls and that read a queue."""
    if not is_programs_own(frame.f_globals) or not (uses := _uses_in_loop(frame.f_code, frame.f_lasti)):
        return []
    named = (value for name in {word for use in uses for word in use} for value in values_named(frame, name))
    helpers = {one.__code__: _uses_in(one.__code__) for one in named if type(one) is FunctionType}
    all_uses = uses.union(*helpers.values())
    return [code for code, its_uses in helpers.items() if _takes_from_a_channel(frame, its_uses, all_uses=all_uses)]


def _takes_from_a_channel(frame: FrameType, uses: _Uses, *, all_uses: _Uses) -> bool:
    for name, action in uses:
        is_a_pool = not all_uses.isdisjoint({(name, "put"), (name, "put_nowait")})  # what is taken is given back
        if action in _TAKING and not is_a_pool:
            kinds = (kind.__name__ for value in values_named(frame, name) for kind in type(value).__mro__)
            if any(word in kind for kind in kinds for word in _CHANNELS):
                return True
    return False


def values_named(frame: FrameType, name: str) -> tuple[object, ...]:
    """As a local, a global and an attribute of `self`."""
    variables = frame.f_locals
    return variables.get(name), frame.f_globals.get(name), getattr_static(variables.get("self"), name, None)


@lru_cache(maxsize=1024)
def loops_around(code: CodeType, offset: int) -> tuple[tuple[int, int], ...]:
    """The first and last offset of each."""
    instructions = list(dis.get_instructions(code))
    awaits = {one.offset for one in instructions if one.opname == "SEND"}
    jumps = (one for one in instructions if one.opcode in (*dis.hasjrel, *dis.hasjabs) and one.argval not in awaits)
    return tuple((jump.argval, jump.offset) for jump in jumps if jump.argval <= offset < jump.offset)


@lru_cache(maxsize=1024)
def _uses_in_loop(code: CodeType, offset: int) -> _Uses:
    """Each name on the lines of the loops around `offset`, with the attribute or instruction that follows it."""
    if not (loops := loops_around(code, offset)):
        return frozenset()
    line_at = {at: line for start, end, line in code.co_lines() for at in range(start, end, 2)}
    lines = {line for at, line in line_at.items() if any(first <= at <= last for first, last in loops)}
    kept = [one for one in dis.get_instructions(code) if line_at[one.offset] in lines and one.opname != "EXTENDED_ARG"]
    return frozenset(pairwise(map(_word, kept)))


@lru_cache(maxsize=1024)
def _uses_in(code: CodeType) -> _Uses:
    return frozenset(pairwise(_word(one) for one in dis.get_instructions(code) if one.opname != "EXTENDED_ARG"))


def _word(instruction: dis.Instruction) -> str:
    if "LOAD" not in instruction.opname or "CONST" in instruction.opname:
        return instruction.opname
    # From Python 3.13, one instruction may load two variables.
    return str(instruction.argval[-1] if isinstance(instruction.argval, tuple) else instruction.argval)
