"""Tell from a URL which model API is called."""

from __future__ import annotations

import re
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING
from urllib.parse import unquote

import msgspec

from lumen_otel.core.dialects import registry

if TYPE_CHECKING:
    from lumen_otel.core.dialects.base import Dialect


class Route(msgspec.Struct, frozen=True, gc=False):
    # A pattern for the end of the path, since a base URL can add any prefix. Its groups: `model`, `stream`, `job`.
    path: str
    operation: str  # gen_ai.operation.name
    billable: bool = True
    method: str = "POST"
    host: str = ""  # a pattern that the host must hold, where the path is another API's too


class Endpoint(msgspec.Struct, frozen=True, dict=True, cache_hash=True):
    """What a URL says of a call."""

    api: str  # stored in recordings, so never renamed
    operation: str
    billable: bool = True
    model: str | None = None  # named by the URL: an Azure deployment, a Bedrock or Vertex model
    stream: bool = False  # the URL implies streaming
    job: str | None = None  # the job, or the file, whose results it fetches

    @property
    def takes_another_model(self) -> bool:
        """Whether a trial's model takes the place of this one's. Another's vectors would fit no index."""
        return self.operation in ("chat", "generate_content", "text_completion")

    @cached_property
    def dialect(self) -> Dialect:
        return registry.dialect_of(self.api)


_hints: tuple[object, re.Pattern[str]] | None = None  # the families, and a pattern for all their hints


def may_have_route(host: str, path: str) -> bool:
    """False for nearly every URL that `classify` would not know, and much quicker to tell."""
    global _hints
    if _hints is None or _hints[0] is not registry.FAMILIES:
        hints = [re.escape(hint) for family in registry.FAMILIES for hint in family.hints]
        _hints = registry.FAMILIES, re.compile("|".join(hints))
    return _hints[1].search(host + path) is not None


@lru_cache(maxsize=512)
def classify(method: str, path: str, host: str = "") -> Endpoint | None:
    """The endpoint that a request is for, or None when it is not worth a step."""
    method, path = method.upper(), path.rstrip("/")
    address = host + path
    for family in registry.FAMILIES:
        if any(map(address.__contains__, family.hints)):
            for dialect in registry.dialects_in(family.module):
                if endpoint := _endpoint(dialect, method, path, host):
                    return endpoint
    return None


def _endpoint(dialect: Dialect, method: str, path: str, host: str) -> Endpoint | None:
    for route in dialect.routes:
        if route.method != method or (route.host and not re.search(route.host, host)):
            continue
        # Compiled on demand: most programs never get past the first few routes.
        if match := re.search(route.path + r"\Z", path):
            model, stream = dialect.model_in(match), bool(match.groupdict().get("stream"))
            model, job = (unquote(name) if name else None for name in (model, match.groupdict().get("job")))
            return Endpoint(dialect.api, route.operation, route.billable, model, stream, job)
    return None
