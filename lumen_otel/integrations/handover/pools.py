"""In a pure replay, have database pools connect at their first use, so that a program starts with no database."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from lumen_otel.integrations.foreign import by_name
from lumen_otel.integrations.patching import Patches, Wrapper


def start_pools_empty(patches: Patches) -> None:
    seams: dict[str, tuple[str, Wrapper]] = {
        "asyncpg.pool": ("Pool._initialize", _asyncpg),
        "psycopg_pool.base": ("BasePool._check_size", _psycopg),
        "psycopg2.pool": ("AbstractConnectionPool.__init__", _psycopg2),
    }
    for module, (path, wrapper) in seams.items():
        patches.when_imported(module, partial(patches.wrap, path=path, wrapper=wrapper))


def _asyncpg(wrapped: Callable[..., Any], pool: Any, args: Any, kwargs: Any) -> Any:
    for size in ("_minsize", "_initsize"):
        if hasattr(pool, size):
            setattr(pool, size, 0)
    return wrapped(*args, **kwargs)


def _psycopg(wrapped: Callable[..., Any], pool: Any, args: Any, kwargs: Any) -> Any:
    _, largest = wrapped(*args, **kwargs)
    return 0, largest


def _psycopg2(wrapped: Callable[..., Any], pool: Any, args: Any, kwargs: Any) -> None:
    smallest = by_name(("minconn",), args[:1], kwargs).get("minconn")
    if args:
        wrapped(0, *args[1:], **kwargs)
    else:
        wrapped(**{**kwargs, "minconn": 0})
    pool.minconn = int(smallest or 0)  # as many as it keeps once they are open
