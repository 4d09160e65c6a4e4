"""The black box for AI agents, as an OpenTelemetry distribution.

PYTEST_DONT_REWRITE: a traced pytest imports this package before it finds the plugin, and would warn of that.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lumen_otel.version import __version__

if TYPE_CHECKING:
    from lumen_otel.analysis.cost.model_facts import model_facts
    from lumen_otel.analysis.cost.spend import Spend
    from lumen_otel.analysis.cost.tracker import CostTracker
    from lumen_otel.analysis.findings import Diagnosis, Finding
    from lumen_otel.analysis.findings.api import diagnose
    from lumen_otel.analysis.query.builder import TraceQuery
    from lumen_otel.analysis.query.result import FoundRun
    from lumen_otel.analysis.run.playback import ReplayEngine
    from lumen_otel.core.config import ConfigError, Settings, load_settings
    from lumen_otel.core.project_tags import ProjectTags
    from lumen_otel.core.redaction import Redactor
    from lumen_otel.distro.activation import instrument, uninstrument
    from lumen_otel.errors import BudgetExceededError, ReplayDivergedError, ToolDeniedError, UncheckableLimitError
    from lumen_otel.limits.alerts import BudgetWarning, on_budget_warning
    from lumen_otel.recording.span_processor import LumenSpanProcessor
    from lumen_otel.tracing.blocks import atrace, scope, trace
    from lumen_otel.tracing.decorators import recorded, tool, traced_fn
    from lumen_otel.tracing.events import decision, event, thinking_step
    from lumen_otel.tracing.replaying import replaying
    from lumen_otel.tracing.scores import current_run_id, score

# Imported on first use: the command line needs no OpenTelemetry, and a traced program no reports.
_HOMES = {
    "BudgetExceededError": "errors",
    "BudgetWarning": "limits.alerts",
    "ConfigError": "core.config",
    "CostTracker": "analysis.cost.tracker",
    "Diagnosis": "analysis.findings",
    "Finding": "analysis.findings",
    "FoundRun": "analysis.query.result",
    "LumenSpanProcessor": "recording.span_processor",
    "ProjectTags": "core.project_tags",
    "Redactor": "core.redaction",
    "ReplayDivergedError": "errors",
    "ReplayEngine": "analysis.run.playback",
    "Settings": "core.config",
    "Spend": "analysis.cost.spend",
    "ToolDeniedError": "errors",
    "TraceQuery": "analysis.query.builder",
    "UncheckableLimitError": "errors",
    "atrace": "tracing.blocks",
    "current_run_id": "tracing.scores",
    "decision": "tracing.events",
    "diagnose": "analysis.findings.api",
    "event": "tracing.events",
    "instrument": "distro.activation",
    "load_settings": "core.config",
    "model_facts": "analysis.cost.model_facts",
    "on_budget_warning": "limits.alerts",
    "recorded": "tracing.decorators",
    "replaying": "tracing.replaying",
    "scope": "tracing.blocks",
    "score": "tracing.scores",
    "thinking_step": "tracing.events",
    "tool": "tracing.decorators",
    "trace": "tracing.blocks",
    "traced_fn": "tracing.decorators",
    "uninstrument": "distro.activation",
}

__all__ = [
    "BudgetExceededError",
    "BudgetWarning",
    "ConfigError",
    "CostTracker",
    "Diagnosis",
    "Finding",
    "FoundRun",
    "LumenSpanProcessor",
    "ProjectTags",
    "Redactor",
    "ReplayDivergedError",
    "ReplayEngine",
    "Settings",
    "Spend",
    "ToolDeniedError",
    "TraceQuery",
    "UncheckableLimitError",
    "__version__",
    "atrace",
    "current_run_id",
    "decision",
    "diagnose",
    "event",
    "instrument",
    "load_settings",
    "model_facts",
    "on_budget_warning",
    "recorded",
    "replaying",
    "scope",
    "score",
    "thinking_step",
    "tool",
    "trace",
    "traced_fn",
    "uninstrument",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return value
