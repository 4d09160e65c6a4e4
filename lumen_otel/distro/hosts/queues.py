"""Carry the current span with each job that the program puts in a queue, to the worker that takes it."""

from __future__ import annotations

import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from types import CoroutineType, FrameType, ModuleType
from typing import Any

from opentelemetry.context import Context

from lumen_otel.core.faults import contained
from lumen_otel.core.system.own_code import is_programs_own
from lumen_otel.distro.hosts.child_processes import Parent, parent_here
from lumen_otel.integrations.patching import Patches
from lumen_otel.recording import current
from lumen_otel.recording.otel_compat import get_context
from lumen_otel.recording.workers import bills_someone, changes_job, take_job

_SENDERS = "_lumen_senders"  # an attribute of a queue
_MOST_ITEMS = 100_000
_PASSING_ON = ("lumen_otel.", "asyncio.", "queue", "multiprocessing.queues", "wrapt.")
_ALWAYS_BETWEEN = frozenset({__name__, Patches.__module__, "queue", "asyncio.queues"})  # the quickest to pass over

_arrived: ContextVar[Parent | None] = ContextVar("lumen-job's-sender", default=None)
# Set for the task in which wait_for reads a queue for a worker, to hand back the job's sender.
_for_the_waiter: ContextVar[list[Context | None] | None] = ContextVar("lumen-waiting-worker", default=None)


class _Senders(dict[int, list[Context]]):
    """For each item that waits in a queue, by its id, the contexts in which it was put."""

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy of the queue has other items, and a context cannot be copied."""
        return _Senders, ()


def follow_queues(common: Patches) -> None:
    patches = common.beside()

    def patch(put: str, get: str, module: ModuleType) -> None:
        patches.wrap_hot(module, f"Queue.{put}", _put)
        patches.wrap_hot(module, f"Queue.{get}", _get)

    def patch_multiprocessing(module: ModuleType) -> None:
        for kind in ("Queue", "JoinableQueue", "SimpleQueue"):
            patches.wrap_hot(module, f"{kind}.put", _send)
        for kind in ("Queue", "SimpleQueue"):
            patches.wrap_hot(module, f"{kind}.get", _receive)

    patches.when_imported("queue", partial(patch, "put", "get"))
    patches.when_imported("asyncio.queues", partial(patch, "put_nowait", "get_nowait"))
    patches.when_imported("multiprocessing.queues", patch_multiprocessing)
    if sys.version_info < (3, 12):  # later ones wait in the caller's own task
        patches.when_imported("asyncio", lambda module: patches.wrap(module, "wait_for", _wait_for))


def _put(wrapped: Callable[..., Any], queue: Any, args: Any, kwargs: Any) -> Any:
    context, senders = get_context(), vars(queue).get(_SENDERS)
    items = args or [kwargs[name] for name in kwargs.keys() & {"item"}]
    if not items or (senders is None and not (context and bills_someone(context) and _programs_call())):
        return wrapped(*args, **kwargs)
    if senders is None:
        senders = vars(queue).setdefault(_SENDERS, _Senders())
    waiting = senders.setdefault(id(items[0]), [])
    waiting.append(context)
    if len(senders) + len(waiting) > _MOST_ITEMS:  # they were taken out in some other way, or nothing takes them
        senders.clear()
    try:
        return wrapped(*args, **kwargs)
    except BaseException:  # it is full
        with suppress(IndexError):
            waiting.pop()
        if not waiting:
            senders.pop(id(items[0]), None)
        raise


def _get(wrapped: Callable[..., Any], queue: Any, args: Any, kwargs: Any) -> Any:
    item = wrapped(*args, **kwargs)
    if (senders := vars(queue).get(_SENDERS)) is not None:
        waiting = senders.get(id(item))
        try:
            sender = waiting.pop(0) if waiting else None
        except IndexError:  # another thread has taken the same item
            sender = None
        if not waiting:
            senders.pop(id(item), None)
        if (waiter := _for_the_waiter.get()) is not None:
            waiter.append(sender)
        elif changes_job(sender):
            _hand_to_worker(lambda: sender)
    return item


def _wait_for(wrapped: Callable[..., Any], instance: None, args: Any, kwargs: Any) -> Any:
    is_a_get = args and type(args[0]) is CoroutineType and args[0].__qualname__ == "Queue.get"
    waiting = wrapped(*args, **kwargs)
    return _with_its_sender(waiting) if is_a_get and get_context() else waiting


async def _with_its_sender(waiting: Awaitable[object]) -> object:
    senders: list[Context | None] = []
    token = _for_the_waiter.set(senders)
    try:
        item = await waiting
    finally:
        with suppress(ValueError):  # the garbage collector closes it in another context
            _for_the_waiter.reset(token)
    if senders and changes_job(senders[0]):
        _hand_to_worker(senders.pop)
    return item


class _Addressed:
    """A job on its way to another process, which unpickles as the job itself."""

    def __init__(self, item: object, sender: Parent) -> None:
        self._arguments = (item, sender)

    def __reduce__(self) -> tuple[object, ...]:
        return _arrive, self._arguments


def _arrive(item: object, sender: Parent) -> object:
    _arrived.set(sender)
    return item


def _send(wrapped: Callable[..., Any], queue: Any, args: Any, kwargs: Any) -> Any:
    is_plain = type(queue).__module__ == "multiprocessing.queues"  # a subclass may look at its items
    is_a_job = args and is_plain and bills_someone(get_context()) and _programs_call()
    if is_a_job and (sender := parent_here(shares_implicit_run=True)):
        return wrapped(_Addressed(args[0], sender), *args[1:], **kwargs)
    return wrapped(*args, **kwargs)


def _receive(wrapped: Callable[..., Any], queue: Any, args: Any, kwargs: Any) -> Any:
    item = wrapped(*args, **kwargs)
    sender, recorder = _arrived.get(), current.recorder
    _arrived.set(None)
    if recorder is not None:
        _hand_to_worker(lambda: None if sender is None else sender.context_in(recorder))
    return item


def _hand_to_worker(sender: Callable[[], Context | None]) -> None:
    if get_context() and (frame := _programs_call()) is not None:
        with contained("following a job to its worker"):
            from lumen_otel.recording.worker_loops import takes_a_job

            if takes_a_job(frame):
                take_job(sender())


def _programs_call() -> FrameType | None:
    """The frame that uses the queue, unless it is a library's."""
    frame: FrameType | None = sys._getframe(2)
    while frame is not None:
        if (module := str(frame.f_globals.get("__name__"))) not in _ALWAYS_BETWEEN:
            if is_programs_own(frame.f_globals):
                return frame
            if not module.startswith(_PASSING_ON):
                return None
        frame = frame.f_back
    return None
