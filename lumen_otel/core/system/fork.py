"""The one registry of what Lumen does around a fork, in a fixed order, even if Python is not told of it."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterable
from enum import Enum
from typing import NamedTuple

# With `faults` comes `logging`, whose hooks are then registered first: ours can log, in the parent and the child.
from lumen_otel.core.faults import contained

Hook = Callable[[], object]

# Its module appears only after start-up. A Python that it merely starts has the variable, but is not embedded.
IN_UWSGI = "UWSGI_RELOADS" in os.environ and not sys.orig_argv


class Part(Enum):
    """What a fork affects. After a fork, hooks run from top to bottom; before it, from bottom to top.

    So threads are stopped before the locks that they need are taken, and locks are free before threads start again.
    """

    FORK_WARNING = "the filters of warnings"
    # Locks, and the connections that they protect.
    PRICE_TABLE = "the price table"
    CHECKPOINTS = "the checkpoints"
    LEDGERS = "the ledgers"
    ACTIVATION = "the activation"
    NEW_EXPORTER = "an exporter that is being made"
    # What the child must not share with its parent.
    GREENLETS = "the background greenlets"
    IDS = "the ids"
    TRACER_PROVIDER = "the tracer provider"
    DROPPED_SPANS = "the count of dropped spans"
    # What has threads.
    RECORDER = "the recorder"
    FORK_SERVER = "the fork server's run"
    LIMITS = "the limits"
    SPAN_EXPORT = "the export of spans"
    EVENT_EXPORT = "the export of events"
    METRICS = "the metrics"


class _Hooks(NamedTuple):
    before: Hook | None
    in_parent: Hook | None
    in_child: Hook | None


_hooks: dict[Part, _Hooks] = {}
_forking = threading.local()  # two threads can be preparing to fork at once
_pid = os.getpid()  # the process for which the hooks have run
_catching_up: dict[int, threading.RLock] = {}  # by process, so that none is inherited while it is held


def register(
    part: Part, *, before: Hook | None = None, in_parent: Hook | None = None, in_child: Hook | None = None
) -> None:
    """`in_parent` runs only if `before` has. `in_child` must not count on that."""
    _hooks[part] = _Hooks(before, in_parent, in_child)


def catch_up() -> None:
    """Call before touching what a fork must renew. C code, such as uWSGI, forks without running Python's hooks."""
    if os.getpid() != _pid:
        with _catching_up.setdefault(os.getpid(), threading.RLock()):  # other threads wait until all is renewed
            if os.getpid() != _pid and not hasattr(_forking, "is_renewing"):
                _in_child()


def in_uwsgi_master() -> bool:
    """Whether this process is loading an application, which uWSGI will then fork."""
    if not IN_UWSGI:
        return False
    uwsgi = sys.modules.get("uwsgi")
    return not any(getattr(uwsgi, role, int)() for role in ("worker_id", "mule_id", "i_am_the_spooler"))


def _registered() -> list[tuple[Part, _Hooks]]:
    return [(part, _hooks[part]) for part in Part if part in _hooks]


def _before() -> None:
    catch_up()
    prepared = _forking.prepared = _registered()  # another thread may register more while these wait
    _run((part, hooks.before) for part, hooks in reversed(prepared))


def _in_parent() -> None:
    _run((part, hooks.in_parent) for part, hooks in vars(_forking).pop("prepared", ()))


def _in_child() -> None:
    global _pid
    _forking.is_renewing = True
    try:
        _run((part, hooks.in_child) for part, hooks in _registered())
    finally:
        _pid = os.getpid()
        del _forking.is_renewing


def _run(hooks: Iterable[tuple[Part, Hook | None]]) -> None:
    interruption: BaseException | None = None
    for part, hook in hooks:
        try:
            if hook is not None:
                with contained(f"taking {part.value} through a fork"):
                    hook()
        except BaseException as error:  # such as Ctrl-C, which is the program's, but must leave no lock held
            interruption = error
    if interruption is not None:
        raise interruption


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
