"""Point out the names in the settings' lists of tools that match no tool of the recorded runs."""

from __future__ import annotations

from collections.abc import Iterator
from difflib import get_close_matches

from lumen_otel.analysis.run.content import ContentReader
from lumen_otel.cli.doctor.check import Check
from lumen_otel.core.config import Settings, matches_any
from lumen_otel.core.model.run import Run
from lumen_otel.sources.directory.source import TraceDirectory

_LISTS = ("tool_allowlist", "tool_denylist", "readonly_tools")
_RUNS_OPENED = 20


def unmatched_names(settings: Settings) -> Iterator[Check]:
    lists = {setting: listed for setting in _LISTS if (listed := getattr(settings, setting))}
    if not lists:
        return
    try:
        tools = _recorded_tools(TraceDirectory(settings.trace_dir, look_only=True))
    except OSError:  # which the check of the directory reports
        return
    tools.update(function.rpartition(":")[2].rpartition(".")[2] for function in settings.tool_functions)
    for setting, listed in lists.items():
        for name in listed:
            if any(matches_any(tool, [name]) for tool in tools) or _is_another_reading(name, listed, tools):
                continue
            by_lower = {tool.lower(): tool for tool in sorted(tools)}
            hint = "".join(f" Did you mean {by_lower[one]!r}?" for one in get_close_matches(name.lower(), by_lower, 1))
            if not tools:
                hint = " No run has a tool yet."
            detail = f"{name!r} in {setting} matches no tool that a recorded run called or offered.{hint}"
            yield Check("tool name", detail, "warning")


def _is_another_reading(name: str, listed: tuple[str, ...], tools: set[str]) -> bool:
    """A denylist holds `rm mv` both whole and as two words, and only one of those readings need match."""
    whole = [other for other in listed if other != name and name in other.split()]
    words = name.replace(",", " ").split()
    return not tools.isdisjoint(whole) or (len(words) > 1 and set(words) <= set(listed))


def _recorded_tools(source: TraceDirectory) -> set[str]:
    """Those that any run called, and those that each program's latest run offered to a model."""
    tools: set[str] = set()
    latest: dict[str, Run] = {}
    for run in source.runs():
        for step in run.steps:
            tools.update([step.name] if step.kind == "tool" else step.call.tool_calls if step.call else ())
        if run.start_ns >= latest.get(run.agent_id, run).start_ns:
            latest[run.agent_id] = run
    for run in sorted(latest.values(), key=lambda run: run.start_ns)[-_RUNS_OPENED:]:
        reader = ContentReader(source.exchanges(run))
        for step in run.steps:
            tools.update(reader.read(step).tools)
    return tools
