"""Settings: an argument beats the environment, which beats the nearest `lumen.toml`."""

from __future__ import annotations

import hashlib
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, SupportsFloat, get_args, get_origin
from urllib.parse import urlsplit

import msgspec

from lumen_otel.core import spellings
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
_TOOL_LISTS = ("tool_allowlist", "tool_denylist", "readonly_tools", "replay_allow")  # a tool's name may have spaces
_NAME_LISTS = [name for name, kind in _FIELDS.items() if "tuple[" in str(kind) and name != "replay_ignore"]
_SECRETS = ("budget_store", "dashboard_token", "kova_api_key")
_QUOTES_COUNT = ("replay_ignore", "dashboard_token", "kova_api_key")
_IN_DOLLARS = ("max_cost_per_run", "budget_usd", "budget_usd_per_user", "budget_usd_per_agent")
_AMOUNTS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys((*_IN_DOLLARS, "user_budgets", "agent_budgets", "prices"), spellings.dollars),
    **dict.fromkeys(("max_iterations", "max_repeats", "context_windows"), spellings.count),
    **dict.fromkeys(("max_size_gb", "retention_gb"), lambda text: spellings.size(text, bare="gb") / 1e9),
    "retention_days": spellings.days,
    "context_budget": spellings.share,
}
_STRAY_MARKS = {
    "\\": "A backslash needs single quotes around its text",
    "\xa0": "That line has a no-break space; type a plain one",
    "“": "That line has curly quotes; type straight ones",
    "```": "Remove the lines of backticks",
    "$": "An amount with $ needs quotes",
}
# In TOML, for errors.
_EXAMPLES = {
    **{name: "true" for name, kind in _FIELDS.items() if kind in (bool, bool | None)},
    **dict.fromkeys(_IN_DOLLARS, "2.50"),
    **dict.fromkeys(("max_size_gb", "retention_gb", "max_repeats"), "5"),
    **dict.fromkeys(("retention_days", "max_iterations", "budget_wait_seconds"), "30"),
    **dict.fromkeys(_TOOL_LISTS, '["lookup", "search_*"]'),
    **dict.fromkeys(_FUNCTION_LISTS, '["shop:refund", "__main__:Shop.load"]'),
    **dict.fromkeys(("event_types", "event_exclude_types"), '["order.*", "login"]'),
    **dict.fromkeys(("dashboard_token", "kova_api_key"), '"a-long-random-text"'),
    **dict.fromkeys(("trace_dir", "work_stamp_dir"), "'data/lumen'"),
    "content_capture": '"metadata_only"',
    "redact": '["credentials", "pii"]',
    "redact_patterns": r"ticket = '\bT-\d+', beneath [redact_patterns]",
    "prices": 'input = 3.00 and output = 15.00, on two lines beneath [prices."acme-4.1"]',
    "replay_ignore": r"['req_\d+']",
    "record_io_exclude": '["billing.example.com"]',
    "event_min_severity": '"info"',
    "otlp_endpoint": '"http://localhost:4318"',
    "user_budgets": '"ann@example.com" = 50, beneath [user_budgets]',
    "agent_budgets": "research = 200, beneath [agent_budgets]",
    "budget_period": '"daily"',
    "budget_store": '"redis://:PASSWORD@localhost:6379/0"',
    "context_budget": "0.8",
    "context_windows": '"acme-4.1" = 32000, beneath [context_windows]',
    "kova_url": '"https://kova.example.com"',
    "netdata_url": '"http://localhost:19999"',
    "netdata_charts": '["system.cpu"]',
    "work_unit_file": "'units/{wu}.md'",
    "work_main_branch": '"main"',
}


def load_settings(**arguments: object) -> Settings:
    """Read every source. Arguments that are None are not set."""
    file = nearest_file()
    given = {name: value for name, value in arguments.items() if value is not None}
    if isinstance(given.get("trace_dir"), os.PathLike):
        given["trace_dir"] = str(given["trace_dir"])
    values = {
        **(_read_file(file) if file else {}),
        **_read_environment(),
        **{name: _checked(name, value, name, _in_file) for name, value in given.items()},
    }
    values["trace_dir"] = _absolute(values.get("trace_dir", "traces"), Path())
    return Settings(**values)


def cautious_settings(trace_dir: str | os.PathLike[str] | None = None) -> Settings:
    """What to record by when the user's settings cannot be read: their mask rules are unknown, so no content."""
    directory = str(trace_dir or spellings.unquoted(os.environ.get("LUMEN_TRACE_DIR", "").strip()))
    switch = spellings.unquoted(os.environ.get("LUMEN_ENABLED", "").strip().lower())
    return Settings(
        enabled=_BOOLEANS.get(switch, not _is_sdk_disabled()),
        trace_dir=_absolute(directory if directory and not _has_controls(directory) else "traces", Path()),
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
    try:
        amount: float = _converted(spellings.dollars(number) if isinstance(number, str) else number, Dollars)
    except ValueError as error:
        raise ConfigError(f"{source}={value!r} is not valid: {error}. Example: {source}=2.50") from None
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

    if _has_controls(named := os.environ.get(FILE_VARIABLE, "")):
        raise ConfigError(f"{FILE_VARIABLE}={named!r} has a control character. Example: {FILE_VARIABLE}=app/lumen.toml")
    text = ""
    try:
        if file.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"it is larger than {MAX_FILE_BYTES:,} bytes")
        table = tomllib.loads(text := file.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise ConfigError(f"{file} is not UTF-8 text; save it as UTF-8") from None
    except (OSError, ValueError, RecursionError) as error:
        raise ConfigError(f"{file} cannot be read: {error}{_example_for_line(text, str(error))}") from None
    _check_placement(text, table, file)
    values = {name: _checked(name, value, f"{name} in {file}", _in_file) for name, value in table.items()}
    if "trace_dir" in values:
        values["trace_dir"] = _absolute(values["trace_dir"], file.parent)
    return values


def _example_for_line(text: str, problem: str) -> str:
    """Of the setting on the line that TOML complains of. The line itself may hold a secret."""
    if not text:
        return ""
    number = re.search(r"at line (\d+)", problem)
    lines = text.rstrip().split("\n")[: int(number[1]) if number else None]
    tables = re.findall(r"(?m)^\s*\[\s*(\w+)", "\n".join(lines))
    meant = [_setting_named(key) for key in (*re.findall(r"^\s*(?:export )?([\w-]+)", lines[-1]), *tables[-1:])]
    hint = next((f". {cause}" for mark, cause in _STRAY_MARKS.items() if mark in lines[-1]), "")
    return f"{hint}. Example: {_in_file(next(filter(None, meant), 'max_cost_per_run'))}"


def _check_placement(text: str, table: dict[str, Any], file: Path) -> None:
    """TOML puts every key after a table's heading into that table, however many empty lines are between."""
    inner_keys = set(_keys_beneath(table))
    heading = None
    for line in text.split("\n"):
        if opening := re.fullmatch(r"\s*(\[.+\])\s*(#.*)?", line):
            heading = opening[1]
        elif heading and (key := re.match(r"\s*([\w-]+)\s*[=.]", line)):
            name = _setting_named(key[1])
            if name is not None and key[1] in inner_keys:
                raise ConfigError(
                    f"{key[1]} in {file} is inside the table {_shown(heading)}, where it has no effect. Move it up, "
                    f"above the first table, or put it in quotes if it is one of that table's names. "
                    f"Example: {_in_file(name)}"
                )


def _keys_beneath(table: dict[str, Any]) -> Iterator[str]:
    for value in table.values():
        if isinstance(value, dict):
            yield from value
            yield from _keys_beneath(value)


def _setting_named(key: str) -> str | None:
    name = key.lower().replace("-", "_").removeprefix("lumen_")
    return name if name in _FIELDS else None


def _read_environment() -> dict[str, Any]:
    values: dict[str, Any] = {}
    if _is_sdk_disabled():
        values["enabled"] = False
    for name in _FIELDS:
        variable = f"LUMEN_{name.upper()}"
        if name not in _TABLES and (text := os.environ.get(variable, "").strip()):
            source = variable if name in _SECRETS else f"{variable}={_shown(text)}"
            if value := text if name in _QUOTES_COUNT else spellings.unquoted(text):
                values[name] = _checked(name, value, source, _as_variable)
    return values


def _is_sdk_disabled() -> bool:
    return os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true"


def _checked(name: str, value: object, source: str, example: Callable[[str], str]) -> Any:
    if name not in _FIELDS:
        from difflib import get_close_matches

        if meant := _setting_named(name) or next(iter(get_close_matches(name.lower(), _FIELDS, 1)), None):
            raise ConfigError(f"{_shown(source)} is not a setting. Did you mean {meant}? Example: {example(meant)}")
        raise ConfigError(f"{_shown(source)} is not a setting; the settings are {', '.join(_FIELDS)}")
    try:
        return _usable(name, value)
    except ValueError as error:
        raise ConfigError(f"{source} is not valid: {error}. Example: {example(name)}") from None


def _usable(name: str, value: object) -> Any:
    if name in _TABLES and isinstance(value, dict):
        return {key: _table_entry(name, key, entry) for key, entry in value.items()}
    converted = _converted(_as_meant(name, value), _FIELDS[name])
    if name in LIMITS and converted is None:  # msgspec reads the word "null" so
        raise ValueError("for no limit, leave it unset")
    for text in converted if isinstance(converted, tuple) else [converted]:
        if isinstance(text, str):
            _check_escapes(text, is_pattern=name == "replay_ignore")
    if name == "budget_store" and not _is_redis_url(converted or ""):
        raise ValueError(
            "it must be a Redis URL, with any punctuation in the password percent-encoded; to use the trace "
            "directory, leave it unset"
        )
    if name in _FUNCTION_LISTS and (wrong := [one for one in converted if not _FUNCTION.fullmatch(one)]):
        raise ValueError(f"write {wrong[0]!r} as MODULE:FUNCTION, with __main__ for the script")
    return converted


def _table_entry(table: str, key: str, value: object) -> Any:
    if isinstance(value, dict) and (rest := [inner for inner in value if table != "prices" or inner[:1].isdigit()]):
        raise ValueError(f'a name with a dot needs quotes, as in "{_shown(key)}.{_shown(rest[0])}"')
    try:
        entry = _converted(_as_meant(table, value), get_args(_FIELDS[table])[1])
        if table == "redact_patterns":
            _check_escapes(entry, is_pattern=True)
            compiled_pattern(key, entry, "it")
    except ValueError as error:
        raise ValueError(f'for "{_shown(key)}", {error}') from None
    return entry


def _check_escapes(text: str, *, is_pattern: bool) -> None:
    """Within double quotes, C:\\traces holds a tab, and a pattern's \\b is a backspace."""
    if "\b" in text if is_pattern else _has_controls(text):
        raise ValueError("it has a control character, as a backslash makes within double quotes; use single quotes")


def _has_controls(text: str) -> bool:
    return not text.isprintable() and re.search(r"[\x00-\x1f\x7f-\x9f]", text) is not None


def _shown(text: str) -> str:
    return repr(text)[1:-1] if _has_controls(text) else text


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


def _as_meant(name: str, value: object) -> object:
    """A setting's value, or that of one entry if it is a table."""
    if name == "prices" and isinstance(value, dict):
        return {key: _as_meant(name, item) for key, item in value.items()}
    if name in _NAME_LISTS and isinstance(value, str | list):
        return _names(name, value)
    if not isinstance(value, str):
        return value
    if name in _AMOUNTS:
        return _AMOUNTS[name](value.strip())
    if name == "replay_ignore":
        return spellings.patterns(value)
    word = value.strip().lower().replace("-", "_")
    if _FIELDS[name] in (bool, bool | None):
        return _BOOLEANS.get(word, value)
    return {"day": "daily", "month": "monthly"}.get(word, word) if get_origin(_FIELDS[name]) is Literal else value


def _names(name: str, value: str | list[Any]) -> list[Any]:
    items = spellings.names(value, may_hold_spaces=name in _TOOL_LISTS) if isinstance(value, str) else value
    if not all(isinstance(item, str) for item in items):
        return items
    if name == "redact":
        return [item.lower() for item in items if item.lower() != "none"]
    if name == "tool_denylist":  # where one item could be several names, denying both is the safe reading
        words = items[0].split() if isinstance(value, str) and items == [value.strip()] else []
        parts = [part.strip() for item in items for part in re.split("[,;|]| #", item)]
        return [*dict.fromkeys(filter(None, [*items, *words, *parts]))]
    return items


def _converted(value: object, kind: Any) -> Any:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        choices = re.findall(r"'(\w+)'", str(kind)) if "Literal" in str(kind) else []
        hint = f"; choose from {', '.join(choices)}" if choices else ""
        raise ValueError(f"{error}{hint}") from None


def _in_file(name: str) -> str:
    return f"{name} = {_EXAMPLES[name]}" if name not in _TABLES else _EXAMPLES[name]


def _as_variable(name: str) -> str:
    value = re.sub(r"""^\[|\]$|["' ]""", "", _EXAMPLES[name])
    return f"LUMEN_{name.upper()}=" + (f"'{value}'" if re.search(r"[*\\]", value) else value)


def _absolute(path: str, base: Path) -> str:
    return os.path.abspath(base / os.path.expanduser(path))
