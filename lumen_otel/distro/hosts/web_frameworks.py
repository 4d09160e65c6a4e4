"""What a request's run needs of each web framework: its route, the exception behind a 500, and no unread spans."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opentelemetry import context as otel_context

from lumen_otel.distro.hosts.asgi import AsgiRequest
from lumen_otel.distro.hosts.served_request import ServedRequest
from lumen_otel.distro.provider import StandInProvider
from lumen_otel.integrations.patching import Wrapper
from lumen_otel.recording.units import unit_in


def _resolve_request(wrapped: Callable[..., Any], handler: Any, args: Any, kwargs: Any) -> Any:
    match = wrapped(*args, **kwargs)
    request = unit_in(otel_context.get_current())
    if isinstance(request, ServedRequest) and request.rule is None:
        request.rule = (match.route, match.kwargs)
    return match


def _handle_exception(wrapped: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> Any:
    """Flask's last argument is the exception, and Django's is `sys.exc_info()`."""
    given = args[-1] if args else None
    error = given[1] if type(given) is tuple else given
    if (request := unit_in(otel_context.get_current())) is not None and isinstance(error, BaseException):
        request.failed(error)
    return wrapped(*args, **kwargs)


def _is_unconfigured(wrapped: Callable[..., Any], instance: None, args: Any, kwargs: Any) -> Any:
    """Any provider makes FastAPI trace every request, which costs more than the request. Lumen's was not its choice."""
    if args and type(provider := args[0]) is StandInProvider and provider.serves_only_the_record:
        request = unit_in(otel_context.get_current())
        if isinstance(request, AsgiRequest) and not request.continues_a_trace:
            return True
    return wrapped(*args, **kwargs)


SEAMS: dict[str, dict[str, Wrapper]] = {
    "django.core.handlers.base": {"BaseHandler.resolve_request": _resolve_request},
    "django.core.handlers.exception": {"handle_uncaught_exception": _handle_exception},
    "fastapi.telemetry._asgi": {"_unconfigured": _is_unconfigured},
    "flask.app": {"Flask.handle_exception": _handle_exception},
}
