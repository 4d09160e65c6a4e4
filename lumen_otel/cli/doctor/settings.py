"""Say what each setting is and where it came from, without printing a secret."""

from __future__ import annotations

import difflib
import os
import sys
from collections.abc import Iterator
from importlib.metadata import entry_points
from urllib.parse import urlsplit

from lumen_otel.cli.doctor.check import Check
from lumen_otel.cli.launch import RUN_VARIABLES
from lumen_otel.core import config
from lumen_otel.core.config import Settings
from lumen_otel.distro.export.variables import exporter_names, uses_grpc

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_TABLES = [name for name in Settings.__struct_fields__ if isinstance(getattr(Settings(), name), dict)]
_VARIABLES = {name: f"LUMEN_{name.upper()}" for name in Settings.__struct_fields__ if name not in _TABLES}
_LIMITS = ("LUMEN_MAX_", "LUMEN_BUDGET_", "LUMEN_CONTEXT_BUDGET", "LUMEN_KILL_ON_BUDGET")


def describe(settings: Settings, trace_dir: str | None) -> Iterator[Check]:
    file = config.nearest_file()
    in_file = tomllib.loads(file.read_text(encoding="utf-8-sig")) if file else {}
    yield Check("file", str(file) if file else f"no {config.FILE_NAME} here or above")
    for name in Settings.__struct_fields__:
        if name == "trace_dir" and trace_dir is not None:
            origin = "--trace-dir"
        elif name in _VARIABLES and _variable(_VARIABLES[name]):
            origin = _VARIABLES[name]
        elif name == "enabled" and _variable("OTEL_SDK_DISABLED").lower() == "true":
            origin = "OTEL_SDK_DISABLED"
        else:
            origin = file.name if file and name in in_file else "default"
        if name == "enabled" and not settings.enabled:
            yield Check(name, "false, so nothing is recorded", "warning", origin)
        else:
            yield Check(name, _spelled(name, getattr(settings, name)), origin=origin)


def unknown_variables() -> Iterator[Check]:
    known = [*_VARIABLES.values(), config.FILE_VARIABLE]
    for name in sorted(os.environ):
        if not name.startswith("LUMEN_") or name in (*known, *RUN_VARIABLES) or not _variable(name):
            continue
        hint = "".join(f" Did you mean {meant}?" for meant in difflib.get_close_matches(name, known, n=1, cutoff=0.85))
        if name.startswith(_LIMITS):
            yield Check(name, f"not a setting, so Lumen does not enforce it.{hint}", "problem")
        elif hint:
            yield Check(name, f"not a setting, so it is ignored.{hint}", "problem")
        else:
            yield Check(name, "not a setting of this version, so it is ignored.", "warning")


def empty_limits() -> Iterator[Check]:
    for variable in (_VARIABLES[name] for name in config.LIMITS if name in _VARIABLES):
        if variable in os.environ and not _variable(variable):
            yield Check(variable, "empty, so it is ignored. A shell makes $5 empty: write 5, or '$5'.", "warning")


def export(settings: Settings) -> Iterator[Check]:
    endpoint = config.otlp_endpoint(settings)
    destinations = [
        _otlp(name, endpoint or "", settings) if name in ("otlp", "otlp_proto_http") else _installed(name, name)
        for name in exporter_names("traces") or ["otlp"]
        if name.lower() != "none" and (endpoint or name not in ("otlp", "otlp_proto_http"))
    ]
    yield from destinations or [Check("destination", "none: Lumen sends nothing over the network")]
    variable = config.CONTENT_EXPORT_VARIABLE
    if config.exports_content():
        yield Check("content", "prompts and answers are put on exported spans, masked", origin=variable)
    elif _variable(variable).upper() not in ("", "NO_CONTENT", "FALSE"):
        yield Check("content", f"not exported: for that, {variable} must be SPAN_ONLY or SPAN_AND_EVENT", "warning")
    else:
        yield Check("content", "not exported")


def _otlp(name: str, endpoint: str, settings: Settings) -> Check:
    if name == "otlp" and uses_grpc(settings, "traces"):
        return _installed("otlp_proto_grpc", f"OTLP over gRPC to {_address(endpoint) or 'the endpoint that is set'}")
    if address := _address(endpoint):
        return Check("destination", f"OTLP over HTTP to {address} (not contacted)")
    return Check("destination", "the OTLP endpoint is not an http:// or https:// URL, so no span arrives", "problem")


def _installed(exporter: str, description: str) -> Check:
    if entry_points(group="opentelemetry_traces_exporter", name=exporter):
        return Check("destination", description)
    return Check("destination", f"the exporter {exporter!r} is not installed, so it gets no spans", "problem")


def _address(url: str) -> str | None:
    """Only the scheme, host and port: any other part can hold a token."""
    try:
        parts = urlsplit(url)
        is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return None
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}" if is_usable else None


def _spelled(name: str, value: object) -> str:
    if value is None:
        return "unset"
    if name in ("dashboard_token", "kova_api_key"):
        return "set"
    if name in ("otlp_endpoint", "kova_url", "netdata_url"):
        return _address(str(value)) or "set"
    if name == "budget_store":
        return config.store_address(str(value))
    if isinstance(value, dict | tuple):
        return ", ".join(value) or "none"  # a table's names only: a pattern may spell out the secret that it masks
    return str(value).lower() if isinstance(value, bool) else str(value)


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()
