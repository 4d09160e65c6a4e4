"""Settings: an argument beats the environment, which beats the nearest `lumen.toml`."""

from __future__ import annotations

import hashlib
import os
import re
import sys
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, SupportsFloat
from urllib.parse import urlsplit

import msgspec

from lumen_otel.core.model.events import EventFilter, Severity
from lumen_otel.core.model.mask_patterns import compiled_pattern
from lumen_otel.core.model.prices import CustomPrice

FILE_NAME = "lumen.toml"
FILE_VARIABLE = "LUMEN_CONFIG"
MAX_FILE_BYTES = 1_000_000
CONTENT_EXPORT_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"

_BOOLEANS = {"true": True, "1": True, "yes": True, "on": True, "false": False, "0": False, "no": False, "off": False}

# The settings that switch the limits on.
LIMITS = (
    *("max_cost_per_run", "budget_usd", "budget_usd_per_user", "budget_usd_per_agent", "user_budgets", "agent_budgets"),
    *("max_iterations", "max_repeats", "context_budget", "tool_allowlist", "tool_denylist"),
)

# The upper ends also rule out infinity and NaN.
Dollars = Annotated[float, msgspec.Meta(ge=0, le=1e9)]


class ConfigError(ValueError):
    """A setting cannot be used. The message names it."""


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """Each field is a key of `lumen.toml` and, unless it is a table, the variable `LUMEN_<FIELD>`."""

    enabled: bool = True
    trace_dir: str = "traces"  # absolute once loaded
    content_capture: Literal["full", "metadata_only"] = "full"
    max_size_gb: Annotated[float, msgspec.Meta(gt=0)] = 10.0
    retention_days: Annotated[float, msgspec.Meta(gt=0, le=1e5)] | None = None
    retention_gb: Annotated[float, msgspec.Meta(gt=0, le=1e9)] | None = None
    redact: tuple[Literal["credentials", "financial", "pii"], ...] = ("credentials", "financial")
    redact_patterns: dict[str, str] = {}
    prices: dict[str, CustomPrice] = {}
    replay_ignore: tuple[str, ...] = ()  # patterns whose differences a replay tolerates
    replay_allow: tuple[str, ...] = ()  # hosts, commands and tools that a replay lets run for real
    find_tools: bool = True
    tool_functions: tuple[str, ...] = ()  # each as `module:qualified.name`
    recorded_functions: tuple[str, ...] = ()
    readonly_tools: tuple[str, ...] = ()
    record_io: bool = True
    record_io_exclude: tuple[str, ...] = ()  # hosts
    event_min_severity: Severity = "trace"
    event_types: tuple[str, ...] | None = None
    event_exclude_types: tuple[str, ...] = ()
    otlp_enabled: bool | None = None
    otlp_endpoint: str | None = None
    max_cost_per_run: Dollars | None = None
    budget_usd: Dollars | None = None
    budget_usd_per_user: Dollars | None = None
    budget_usd_per_agent: Dollars | None = None
    user_budgets: dict[str, Dollars] = {}
    agent_budgets: dict[str, Dollars] = {}
    budget_period: Literal["daily", "monthly"] = "monthly"
    budget_store: str | None = None  # may hold a password: show only `store_address` of it
    budget_wait_seconds: Annotated[float, msgspec.Meta(ge=0, le=86400)] = 120.0
    max_iterations: Annotated[int, msgspec.Meta(ge=0, le=10**12)] | None = None
    max_repeats: Annotated[int, msgspec.Meta(ge=1)] | None = None
    context_budget: Annotated[float, msgspec.Meta(gt=0, le=1)] | None = None
    context_windows: dict[str, Annotated[int, msgspec.Meta(gt=0)]] = {}
    tool_allowlist: tuple[str, ...] | None = None
    tool_denylist: tuple[str, ...] = ()
    # Checked where they are used, so that a mistake in one never changes how a program is recorded.
    dashboard_token: str | None = None  # never shown
    kova_url: str | None = None
    kova_api_key: str | None = None  # never shown
    netdata_url: str | None = None
    netdata_charts: tuple[str, ...] = ()
    work_stamp_dir: str = ".lumen/stamps"
    work_unit_file: str = "**/{wu}.*"
    work_main_branch: str | None = None

    @property
    def has_limits(self) -> bool:
        return self.tool_allowlist is not None or any(getattr(self, name) not in (None, (), {}) for name in LIMITS)

    @property
    def store_digest(self) -> str:
        """Of the budget store's address, less any password."""
        address = (self.budget_store or "").rpartition("@")[2].partition("?")[0]
        return hashlib.sha256(ascii(address).encode()).hexdigest()[:16]

    @property
    def event_filter(self) -> EventFilter:
        return EventFilter(self.event_min_severity, self.event_types or (), self.event_exclude_types)


class UnknownLimits(Settings, frozen=True, kw_only=True):
    """Stands in for settings that cannot be read and may hold a limit. Every step is refused under them."""

    problem: str

    @property
    def has_limits(self) -> bool:
        return True


_FIELDS = {field.name: field.type for field in msgspec.structs.fields(Settings)}
_TABLES = ("redact_patterns", "prices", "user_budgets", "agent_budgets", "context_windows")
_FUNCTION_LISTS = ("tool_functions", "recorded_functions")
_FUNCTION = re.compile(r"[\w.]+:[\w.<>]+")
_SECRETS = ("budget_store", "dashboard_token", "kova_api_key")


def load_settings(**arguments: object) -> Settings:
    """Read every source. Arguments that are None are not set."""
    file = nearest_file()
    given = {name: value for name, value in arguments.items() if value is not None}
    if isinstance(given.get("trace_dir"), os.PathLike):
        given["trace_dir"] = str(given["trace_dir"])
    values = {
        **(_read_file(file) if file else {}),
        **_read_environment(),
        **{name: _checked(name, value, name) for name, value in given.items()},
    }
    values["trace_dir"] = _absolute(values.get("trace_dir", "traces"), Path())
    return Settings(**values)


def cautious_settings(trace_dir: str | os.PathLike[str] | None = None) -> Settings:
    """What to record by when the user's settings cannot be read: their mask rules are unknown, so no content."""
    directory = trace_dir or os.environ.get("LUMEN_TRACE_DIR") or "traces"
    return Settings(
        enabled=_BOOLEANS.get(os.environ.get("LUMEN_ENABLED", "").strip().lower(), not _is_sdk_disabled()),
        trace_dir=_absolute(str(directory), Path()),
        content_capture="metadata_only",
    )


def may_set_limits() -> bool:
    """For settings that cannot be loaded: False only if no variable, and no line of the file, looks like one."""
    if any(os.environ.get(f"LUMEN_{name.upper()}", "").strip() for name in LIMITS):
        return True
    try:
        file = nearest_file()
    except OSError:  # the working directory is gone, and any file in it
        return False
    if file is None:
        return False
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            return True
        text = file.read_bytes().replace(b"\0", b"").decode("ascii", "ignore")  # which reads UTF-16 too
    except OSError:
        return True
    from difflib import get_close_matches

    words = set(re.findall(r"\w+", re.sub(r"(?m)^[ \t]*#.*", "", text.lower().replace("-", "_"))))
    return any(
        re.match(r"max_cost|budget$|allowlist|denylist", word) or get_close_matches(word, LIMITS, 1, 0.8)
        for word in words
    )


def checked_dollars(value: object, source: str) -> float | None:
    if value is None:
        return None
    # float() admits a Decimal or a NumPy number.
    number = float(value) if isinstance(value, SupportsFloat) and not isinstance(value, bool) else value
    amount: float = _converted(number, Dollars, f"{source}={value!r}")
    return amount


def matches_any(name: str, patterns: Iterable[str]) -> bool:
    """For the settings that list names, in which `*` stands for any text."""
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def store_address(url: str) -> str:
    """A checked `budget_store`, without its user, password and options."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def exports_content(on: Literal["SPAN", "EVENT"] = "SPAN") -> bool:
    """Whether the standard variable asks for content on exported spans, or events."""
    return os.environ.get(CONTENT_EXPORT_VARIABLE, "").strip().upper() in (f"{on}_ONLY", "SPAN_AND_EVENT")


def otlp_endpoint(settings: Settings, signal: Literal["traces", "logs"] = "traces") -> str | None:
    """The URL that spans, or events, are sent to. None unless the user asked for OTLP."""
    if settings.otlp_enabled is False:
        return None
    exact = os.environ.get(f"OTEL_EXPORTER_OTLP_{signal.upper()}_ENDPOINT", "").strip()
    if exact and not settings.otlp_endpoint:
        return exact
    base = settings.otlp_endpoint or os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT", "").strip()
    if not base and not settings.otlp_enabled and "otlp" not in os.environ.get(f"OTEL_{signal.upper()}_EXPORTER", ""):
        return None
    return (base or "http://localhost:4318").rstrip("/").removesuffix("/v1/traces") + f"/v1/{signal}"


def nearest_file() -> Path | None:
    if named := os.environ.get(FILE_VARIABLE):
        return Path(named).absolute()
    here = Path.cwd()
    return next((file for folder in (here, *here.parents) if os.path.isfile(file := folder / FILE_NAME)), None)


def _read_file(file: Path) -> dict[str, Any]:
    if sys.version_info >= (3, 11):  # imported here, since most programs have no such file
        import tomllib
    else:
        import tomli as tomllib

    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES:,} bytes")
        table = tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ConfigError(f"{file} is not UTF-8 text; save it as UTF-8") from None
    except (OSError, ValueError, RecursionError) as error:
        raise ConfigError(f"{file} cannot be read: {error}") from None
    values = {name: _checked(name, value, f"{name} in {file}") for name, value in table.items()}
    if "trace_dir" in values:
        values["trace_dir"] = _absolute(values["trace_dir"], file.parent)
    return values


def _read_environment() -> dict[str, Any]:
    values: dict[str, Any] = {}
    if _is_sdk_disabled():
        values["enabled"] = False
    for name in _FIELDS:
        variable = f"LUMEN_{name.upper()}"
        if name not in _TABLES and (text := os.environ.get(variable, "").strip()):
            values[name] = _checked(name, text, variable if name in _SECRETS else f"{variable}={text}")
    return values


def _is_sdk_disabled() -> bool:
    return os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"


def _checked(name: str, value: object, source: str) -> Any:
    if name not in _FIELDS:
        raise ConfigError(f"{source} is not a setting; the settings are {', '.join(_FIELDS)}")
    if name == "prices" and isinstance(value, dict):
        return {model: _price(model, price, source) for model, price in value.items()}
    converted = _converted(_from_words(name, value) if isinstance(value, str) else value, _FIELDS[name], source)
    if name in LIMITS and converted is None:  # msgspec reads the word "null" so
        raise ConfigError(f"{source} is not valid; for no limit, leave it unset")
    if name == "budget_store" and not _is_redis_url(converted or ""):
        raise ConfigError(
            f"{source} is not a URL like redis://:PASSWORD@HOST:6379/0, with any punctuation in the password "
            "percent-encoded; to use the trace directory, leave it unset"
        )
    if name in _FUNCTION_LISTS and (wrong := [one for one in converted if not _FUNCTION.fullmatch(one)]):
        raise ConfigError(
            f"{source} is not valid: write {wrong[0]!r} as MODULE:FUNCTION, such as shop:refund or __main__:Shop.refund"
        )
    if name == "redact_patterns":
        for rule, pattern in converted.items():
            try:
                compiled_pattern(rule, pattern, f'"{rule}" of {source}')
            except ValueError as error:
                raise ConfigError(str(error)) from None
    return converted


def _is_redis_url(url: str) -> bool:
    """Strict, because a stray / or # would move part of the password to where messages show it."""
    try:
        parts = urlsplit(url)
        if parts.fragment or "@" in parts.path + parts.query or parts.port == 0:
            return False
    except ValueError:
        return False
    if parts.scheme == "unix":
        return bool(parts.path) and not parts.hostname
    return parts.scheme in ("redis", "rediss") and bool(parts.hostname and re.fullmatch(r"/?\d*", parts.path))


def _price(model: str, price: object, source: str) -> Any:
    if isinstance(price, dict) and (rest := next((key for key in price if key[:1].isdigit()), None)):
        raise ConfigError(f'{source}: a name with a dot needs quotes, as in [prices."{model}.{rest}"]')
    return _converted(price, CustomPrice, f'"{model}" of {source}')


def _from_words(name: str, text: str) -> object:
    if name in ("enabled", "otlp_enabled", "find_tools", "record_io"):
        return _BOOLEANS.get(text.lower(), text)
    if name == "replay_ignore":
        return [text]
    if name == "redact":
        return [word for word in text.lower().replace(",", " ").split() if word != "none"]
    if name in ("tool_allowlist", "tool_denylist", "readonly_tools", "replay_allow"):  # a tool's name may have spaces
        tools = [tool.strip() for tool in text.split(",") if tool.strip()]
        # Without a comma it could be one name or several, and denying both is the safe reading.
        return [*dict.fromkeys(tools + text.split())] if name == "tool_denylist" and "," not in text else tools
    if name in ("event_types", "event_exclude_types", "netdata_charts", "record_io_exclude", *_FUNCTION_LISTS):
        return text.replace(",", " ").split()
    if name == "context_budget" and re.fullmatch(r"\d+(\.\d+)?%", text):
        return float(text[:-1]) / 100
    if name in LIMITS and re.fullmatch(r"\.\d+", text):
        return f"0{text}"
    return text.lower() if name in ("content_capture", "budget_period", "event_min_severity") else text


def _converted(value: object, kind: Any, source: str) -> Any:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        choices = re.findall(r"'(\w+)'", str(kind)) if "Literal" in str(kind) else []
        hint = f"; choose from {', '.join(choices)}" if choices else ""
        raise ConfigError(f"{source} is not valid: {error}{hint}") from None


def _absolute(path: str, base: Path) -> str:
    return os.path.abspath(base / os.path.expanduser(path))
