"""Name the function that a draw is for, or find that it is some library's own affair."""

from __future__ import annotations

import re
import sys
from types import FrameType

from lumen_otel.core.system.own_code import is_programs_own

# They call a factory that the program gave them.
_PASSING_ON = re.compile(r"(uuid|pydantic|attr|wrapt|lumen_otel\.integrations\.(chance|commands|patching))(\.|$)")
_COMPREHENSIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")  # only some Pythons give them frames
# Their draws are for traces, retries and connections. Repeating them would help nothing, or join two traces.
_FOR_THEMSELVES = frozenset(
    """
    _pytest agents aiohttp anthropic anyio backoff boto3 botocore celery coverage ddtrace debugpy gunicorn httpcore
    httpcore2 httpx httpx2 hypothesis ipykernel jupyter_client kombu langchain_core langfuse langgraph langsmith litellm
    logfire lumen_exporters lumen_otel openai openinference opentelemetry posthog psycopg psycopg_pool pymongo redis
    requests sentry_sdk stamina tenacity trio urllib3 uvicorn websockets
    """.split()  # noqa: SIM905
)
_OWN_AFFAIRS = re.compile("<module>|retry|backoff|jitter|delay|sleep", re.IGNORECASE)

_packages: dict[object, str | None] = {}  # by module: "" for the program's own, None for one that is left alone
_passes_on: dict[object, bool] = {}


def caller_of(frame: FrameType | None) -> str | None:
    """The program's function by its name alone, so that an edit, or another way of starting it, changes nothing."""
    while frame is not None:
        module, name = frame.f_globals.get("__name__"), frame.f_code.co_name
        if module not in _packages:
            _passes_on[module] = bool(_PASSING_ON.match(str(module)))
            _packages[module] = "" if is_programs_own(frame.f_globals) else _library(str(module))
        if not _passes_on[module] and name not in _COMPREHENSIONS:
            package = _packages[module]
            if package == "":
                return name
            return None if package is None or _OWN_AFFAIRS.search(name) else f"{package}:{name}"
        frame = frame.f_back
    return None


def _library(module: str) -> str | None:
    package = module.partition(".")[0]
    if module.startswith(("litellm.router", "litellm.rust_bridge.host.randomness")):  # it chooses the model
        return package
    return None if package in _FOR_THEMSELVES or package in sys.stdlib_module_names else package
