"""Find where each server calls its app, so that every request or task is a unit of work.

At the servers, and not the frameworks: what a script does through a test client is the script's own.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import wrapt
from opentelemetry import context as otel_context
from opentelemetry.context import Context

from lumen_otel.core.faults import contained
from lumen_otel.core.system import fork
from lumen_otel.integrations.patching import Patches
from lumen_otel.recording.units import UNIT_KEY, unit_in

# The attribute in which each server holds its app.
_APP_ATTRIBUTES = {
    "wsgi": (
        ("cheroot.wsgi", "Server", "wsgi_app"),
        ("eventlet.wsgi", "Server", "app"),
        ("gevent.pywsgi", "WSGIServer", "application"),
        ("granian.wsgi._impl._gevent", "GeventWSGIApp", "_inner"),
        ("granian.wsgi._impl._threading", "ThreadingWSGIApp", "_inner"),
        ("gunicorn.workers.base_async", "AsyncWorker", "wsgi"),
        ("gunicorn.workers.gthread", "ThreadWorker", "wsgi"),
        ("gunicorn.workers.sync", "SyncWorker", "wsgi"),
        ("hypercorn.app_wrappers", "WSGIWrapper", "app"),
        ("tornado.wsgi", "WSGIContainer", "wsgi_application"),
        ("waitress.server", "BaseWSGIServer", "application"),
        ("werkzeug.serving", "BaseWSGIServer", "app"),  # `flask run`
        ("wsgiref.simple_server", "WSGIServer", "application"),  # Django's `runserver` too
    ),
    "asgi": (
        ("daphne.server", "Server", "application"),
        ("granian.asgi._impl._asyncio", "AsyncIOASGIApp", "_inner"),
        ("granian.asgi._impl._trio", "TrioASGIApp", "_inner"),
        ("gunicorn.asgi.protocol", "ASGIProtocol", "app"),
        ("hypercorn.app_wrappers", "ASGIWrapper", "app"),
        ("mangum.adapter", "Mangum", "app"),  # AWS Lambda
        ("uvicorn.config", "Config", "loaded_app"),
    ),
}
# uWSGI calls its app from C, so there the frameworks are the first Python that a request meets.
_WSGI_FRAMEWORKS = (
    ("bottle", "Bottle.__call__"),
    ("django.core.handlers.wsgi", "WSGIHandler.__call__"),
    ("falcon.app", "App.__call__"),
    ("flask.app", "Flask.__call__"),
    ("pyramid.router", "Router.__call__"),
)
# Which of this package's modules has the `SEAMS` of a library's. It is loaded only if the library is.
_SEAMS_IN = {
    "aiohttp.web_protocol": "other_servers",
    "http.server": "other_servers",
    "tornado.web": "other_servers",
    "django.core.handlers.base": "web_frameworks",
    "django.core.handlers.exception": "web_frameworks",
    "fastapi.telemetry._asgi": "web_frameworks",
    "flask.app": "web_frameworks",
    "celery.app.trace": "celery_tasks",
}
_ABSENT: Any = object()


def follow_requests(common: Patches) -> None:
    for protocol, attributes in _APP_ATTRIBUTES.items():
        patches = common.beside()
        for module, owner, name in attributes:
            patches.when_imported(module, partial(_serve_attribute, patches, protocol, owner, name))
    patches = common.beside()
    for module, ours in _SEAMS_IN.items():
        patches.when_imported(module, partial(_wrap_seams, patches, ours))
    patches.when_imported("opentelemetry.propagate", partial(_follow_propagators, patches))
    if fork.IN_UWSGI:
        patches = common.beside()
        for module, path in _WSGI_FRAMEWORKS:
            patches.when_imported(module, partial(patches.wrap_hot, path=path, wrapper=_serve_under_uwsgi))


def _serve_attribute(patches: Patches, protocol: str, owner_name: str, name: str, module: ModuleType) -> None:
    if (owner := getattr(module, owner_name, None)) is None:
        return  # a version that holds its app elsewhere, whose steps are recorded all the same
    serve = getattr(import_module(f"{__package__}.{protocol}"), f"serve_{protocol}")
    patches.add(owner, name, _AppAttribute(name, inspect.getattr_static(owner, name, _ABSENT), serve))


class _AppAttribute:
    """Wraps the app each time that it is read, so that a server which has already loaded it is followed too."""

    def __init__(self, name: str, replaced: Any, serve: Callable[..., Any]) -> None:
        self._name = name
        self._default = replaced
        self._slot: Any = replaced if inspect.isdatadescriptor(replaced) else None
        self._latest: tuple[object, object] = (None, None)  # an app, and its wrapper
        self._call = lambda app, instance, args, kwargs: serve(app, *args, **kwargs)

    def __get__(self, server: object, owner: type | None = None) -> Any:
        if server is None:
            return self if self._default is _ABSENT else self._default
        app = vars(server).get(self._name, self._default) if self._slot is None else self._slot.__get__(server, owner)
        if app is _ABSENT:
            raise AttributeError(f"{type(server).__name__!r} object has no attribute {self._name!r}")
        is_being_loaded = self._name == "loaded_app" and not getattr(server, "loaded", False)  # uvicorn inspects it
        if is_being_loaded or not callable(app):
            return app
        latest, served = self._latest
        if latest is not app:
            self._latest = (app, served := _ServedApp(app, self._call))
        return served

    def __set__(self, server: object, app: Any) -> None:
        app = app.__wrapped__ if type(app) is _ServedApp else app
        if self._slot is None:
            vars(server)[self._name] = app
        else:
            self._slot.__set__(server, app)


class _ServedApp(wrapt.FunctionWrapper):  # type: ignore[type-arg]
    """To a server's hooks it is still the app, with its class and attributes."""


def _wrap_seams(patches: Patches, ours: str, module: ModuleType) -> None:
    for path, wrapper in import_module(f"{__package__}.{ours}").SEAMS[module.__name__].items():
        patches.wrap_hot(module, path, wrapper)


def _follow_propagators(patches: Patches, module: ModuleType) -> None:
    """A library that traces a request starts from the context that it extracts, which has nothing of ours."""
    followed: set[type] = set()

    def follow(propagator: object) -> None:
        if (kind := type(propagator)) not in followed:
            followed.add(kind)
            patches.wrap(kind, "extract", _extract)

    def set_propagator(wrapped: Callable[..., Any], instance: None, args: Any, kwargs: Any) -> None:
        wrapped(*args, **kwargs)
        with contained("following a propagator"):
            follow(module.get_global_textmap())

    follow(module.get_global_textmap())
    patches.wrap(module, "set_global_textmap", set_propagator)


def _extract(wrapped: Callable[..., Any], propagator: Any, args: Any, kwargs: Any) -> Any:
    extracted, unit = wrapped(*args, **kwargs), unit_in(otel_context.get_current())
    return extracted if unit is None else Context({**(extracted or {}), UNIT_KEY: unit})


def _serve_under_uwsgi(wrapped: Callable[..., Any], app: Any, args: Any, kwargs: Any) -> Any:
    from lumen_otel.distro.hosts.wsgi import serve_wsgi

    if len(args) != 2 or "uwsgi.version" not in args[0]:  # a test client's
        return wrapped(*args, **kwargs)
    fork.catch_up()  # a worker's first request may be the first that Python hears of the fork
    return serve_wsgi(wrapped, *args)
