"""Examine the set-up for `lumen doctor`, changing nothing."""

from __future__ import annotations

from lumen_otel.cli.doctor import installation, recordings, settings
from lumen_otel.cli.doctor.check import Check
from lumen_otel.cli.doctor.tool_lists import unmatched_names
from lumen_otel.cli.doctor.unseen import unseen_libraries
from lumen_otel.core.config import ConfigError, cautious_settings, load_settings


def examine(trace_dir: str | None) -> dict[str, list[Check]]:
    """The checks, by section."""
    try:
        loaded = load_settings(trace_dir=trace_dir)
        described = list(settings.describe(loaded, trace_dir))
    except ConfigError as error:
        loaded = cautious_settings(trace_dir)
        consequence = "Until that is fixed, lumen run refuses to start, and other recordings have no content or prices."
        described = [Check("settings", f"{error}. {consequence}", "problem")]
    return {
        "Lumen": list(installation.lumen()),
        "Settings": [*described, *settings.unknown_variables(), *settings.empty_limits(), *unmatched_names(loaded)],
        "Trace directory": list(recordings.describe(loaded)),
        "Export": list(settings.export(loaded)),
        "SDKs": list(installation.sdks()),
        "Not recorded": list(unseen_libraries()),
        "Other instrumentation": list(installation.other_instrumentation()),
    }
