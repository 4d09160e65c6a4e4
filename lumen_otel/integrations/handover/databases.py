"""In a pure replay, put off connecting to a database and leave out its set-up, so that a program starts without it."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from importlib import import_module
from inspect import iscoroutinefunction
from types import ModuleType
from typing import Any

from lumen_otel.integrations.foreign import by_name
from lumen_otel.integrations.patching import Patches, Wrapper

_ON_POSTGRES = {
    "langgraph.checkpoint.postgres": "PostgresSaver",
    "langgraph.checkpoint.postgres.aio": "AsyncPostgresSaver",
    "langgraph.store.postgres.base": "PostgresStore",
    "langgraph.store.postgres.aio": "AsyncPostgresStore",
}


def start_without_databases(patches: Patches, *, creates_tables: bool) -> None:
    seams: dict[str, tuple[str, Wrapper]] = {
        "asyncpg.pool": ("Pool._initialize", _asyncpg),
        "psycopg_pool.base": ("BasePool._check_size", _psycopg),
        "psycopg2.pool": ("AbstractConnectionPool.__init__", _psycopg2),
    }
    if not creates_tables:
        seams["sqlalchemy.sql.schema"] = ("MetaData.create_all", _create_all)
    for module, (path, wrapper) in seams.items():
        patches.when_imported(module, partial(patches.wrap, path=path, wrapper=wrapper))
    for module, kind in _ON_POSTGRES.items():
        patches.when_imported(module, partial(_patch_langgraph, patches, kind, creates_tables=creates_tables))


def _patch_langgraph(patches: Patches, kind: str, module: ModuleType, *, creates_tables: bool) -> None:
    patches.wrap(module, f"{kind}.from_conn_string", _with_async_pool if kind.startswith("Async") else _with_pool)
    if not creates_tables:
        patches.wrap(module, f"{kind}.setup", _skipped)


def _skipped(wrapped: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> Any:
    return asyncio.sleep(0) if iscoroutinefunction(wrapped) else None


def _create_all(wrapped: Callable[..., Any], metadata: Any, args: Any, kwargs: Any) -> Any:
    """SQLite is not sealed, so the program may go on to use its tables."""
    bind = args[0] if args else kwargs.get("bind")
    is_a_servers = type(bind).__name__ == "Engine" and bind is not None and bind.dialect.name != "sqlite"
    return None if is_a_servers else wrapped(*args, **kwargs)


def _in_place_of_a_connection(pool_class: str, args: Any, kwargs: Any) -> tuple[Any, dict[str, Any]]:
    """A pool with the options that LangGraph gives its connection, and the arguments for whatever holds it."""
    options = by_name(("conn_string",), args, kwargs)
    connecting = {"autocommit": True, "prepare_threshold": 0, "row_factory": import_module("psycopg.rows").dict_row}
    pool = getattr(import_module("psycopg_pool"), pool_class)(options["conn_string"], kwargs=connecting, open=False)
    return pool, {name: one for name, one in options.items() if name not in ("conn_string", "pipeline", "pool_config")}


@contextmanager
def _with_pool(wrapped: Callable[..., Any], kind: Any, args: Any, kwargs: Any) -> Iterator[Any]:
    pool, options = _in_place_of_a_connection("ConnectionPool", args, kwargs)
    with pool:
        yield kind(pool, **options)


@asynccontextmanager
async def _with_async_pool(wrapped: Callable[..., Any], kind: Any, args: Any, kwargs: Any) -> AsyncIterator[Any]:
    pool, options = _in_place_of_a_connection("AsyncConnectionPool", args, kwargs)
    async with pool:
        yield kind(pool, **options)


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
