"""What `opentelemetry-instrument` loads."""

from __future__ import annotations

import logging
import os
from collections.abc import Collection
from typing import Any, ClassVar

from opentelemetry.instrumentation.distro import BaseDistro
from opentelemetry.instrumentation.instrumentor import BaseInstrumentor
from opentelemetry.trace import get_tracer_provider

from lumen_otel.core import faults
from lumen_otel.core.system.fork_warning import adopting_threads
from lumen_otel.distro import other_distros
from lumen_otel.recording import otel_compat

_CAN_LOAD = True
try:
    import msgspec  # noqa: F401
except ImportError as error:
    # An isolated subinterpreter runs the start-up hook again. It can load neither Lumen nor the SDKs.
    if "subinterpreters" not in str(error):
        raise
    _CAN_LOAD = False
else:
    from lumen_otel.distro import activation
    from lumen_otel.distro.export.logs import event_export
    from lumen_otel.distro.metrics import setup as metrics
    from lumen_otel.recording import current


class LumenDistro(BaseDistro):
    _other: BaseDistro | None = None

    def _configure(self, **kwargs: Any) -> None:
        # With two distributions installed, the loader warns in every process about the one that it passes over.
        loader = logging.getLogger(otel_compat.LOADER_LOGGER)
        loader.addFilter(lambda record: not str(record.msg).startswith("Configuration of %s not loaded"))
        if entry := other_distros.other("opentelemetry_distro"):
            self._other = entry.load()()
            self._other.configure(**kwargs)

    def load_instrumentor(self, entry_point: Any, **kwargs: Any) -> None:
        try:
            (self._other.load_instrumentor if self._other else super().load_instrumentor)(entry_point, **kwargs)
        except ImportError:
            raise  # the loader skips these itself
        except Exception as error:  # the loader would give up on all the rest, ours included
            if type(error).__name__ == "DependencyConflictError":
                raise
            faults.report(
                f"instrumentor {entry_point.name}", f"the {entry_point.name} instrumentor failed to load: {error!r}"
            )


class LumenConfigurator:
    def configure(self, **kwargs: Any) -> None:
        if entry := other_distros.other("opentelemetry_configurator"):
            with faults.contained(f"running the {entry.name} configurator"):
                entry.load()().configure(**kwargs)
        elif os.environ.get("OTEL_CONFIG_FILE"):
            with faults.contained("applying OTEL_CONFIG_FILE"):
                otel_compat.configure_sdk()
        elif _CAN_LOAD:
            activation.activate(())
            if current.recorder is None:
                _configure_plain_sdk()
            else:
                metrics.share_meter_provider()
                _configure_logs()


def _configure_plain_sdk() -> None:
    """Lumen is switched off, but the exporters that the standard variables name are still the program's."""
    if any(os.environ.get(f"OTEL_{signal}_EXPORTER") for signal in ("TRACES", "METRICS", "LOGS")):
        with faults.contained("setting up the OpenTelemetry SDK"):
            os.environ.setdefault("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")
            otel_compat.configure_sdk()


def _configure_logs() -> None:
    if os.environ.get("OTEL_LOGS_EXPORTER"):
        with faults.contained("applying OTEL_LOGS_EXPORTER"), adopting_threads():
            os.environ.setdefault("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf")
            if otel_compat.configure_logs(getattr(get_tracer_provider(), "resource", None)):
                event_export.configured_provider = event_export.programs_provider()


class _Instrumentor(BaseInstrumentor):
    library: ClassVar[str]

    def instrumentation_dependencies(self) -> Collection[str]:
        return ()  # each library is patched if and when the program imports it

    def _instrument(self, **kwargs: Any) -> None:
        if _CAN_LOAD:
            activation.activate([self.library], kwargs.get("tracer_provider"))

    def _uninstrument(self, **kwargs: Any) -> None:
        if _CAN_LOAD:
            activation.deactivate(self.library)


class OpenAIInstrumentor(_Instrumentor):
    library = "openai"


class AnthropicInstrumentor(_Instrumentor):
    library = "anthropic"


class HttpInstrumentor(_Instrumentor):
    library = "http"


class LangChainInstrumentor(_Instrumentor):
    library = "langchain"


class LangGraphInstrumentor(_Instrumentor):
    library = "langgraph"


class LemurianInstrumentor(_Instrumentor):
    library = "lemurian"


class OpenAIAgentsInstrumentor(_Instrumentor):
    library = "openai_agents"


class PydanticAIInstrumentor(_Instrumentor):
    library = "pydantic_ai"


class CrewAIInstrumentor(_Instrumentor):
    library = "crewai"


class AutoGenInstrumentor(_Instrumentor):
    library = "autogen"


class MCPInstrumentor(_Instrumentor):
    library = "mcp"


class GoogleADKInstrumentor(_Instrumentor):
    library = "google_adk"


class StrandsInstrumentor(_Instrumentor):
    library = "strands"


class SmolagentsInstrumentor(_Instrumentor):
    library = "smolagents"


class LlamaIndexInstrumentor(_Instrumentor):
    library = "llama_index"


class DSPyInstrumentor(_Instrumentor):
    library = "dspy"


class AnthropicRunnerInstrumentor(_Instrumentor):
    library = "anthropic_runner"
