"""Join the program's tracer provider, or stand in for it until it has one."""

from __future__ import annotations

import os
import uuid
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import wrapt
from opentelemetry import trace as otel_trace
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator, RandomIdGenerator
from opentelemetry.sdk.trace.sampling import Sampler

from lumen_otel.core import faults
from lumen_otel.core.model.dedup import SCOPE_NAME
from lumen_otel.core.system import fork
from lumen_otel.distro.export.sampling import KeepRecording
from lumen_otel.distro.export.spans import export
from lumen_otel.recording import current, otel_compat
from lumen_otel.recording.ids import PrivateIds
from lumen_otel.recording.otel_fast_path import SpanStarter
from lumen_otel.recording.span_processor import LumenSpanProcessor
from lumen_otel.version import __version__

_ANTHROPIC_SCOPE = "com.anthropic.sdk.python"
_OWN_PROCESSORS = 2  # those of `_join`

_joined: WeakValueDictionary[int, Any] = WeakValueDictionary()  # by id, since Logfire's cannot be hashed


class _SilentTracer(otel_trace.NoOpTracer):
    """The API's own returns its parent's ids, which Anthropic's SDK would send in a `traceparent` header."""

    def start_span(self, *args: Any, **kwargs: Any) -> otel_trace.Span:
        return otel_trace.INVALID_SPAN


class StandInProvider(otel_compat.ForkAwareTracerProvider):
    """The global provider of a program that has set none. If it sets one later, tracers move over to that."""

    def __init__(self) -> None:
        sampler, ids = _chosen_by_variables()
        super().__init__(sampler=sampler, resource=_resource(), id_generator=ids)
        self.sampler = KeepRecording(self.sampler, everything=True)
        self._successor: otel_trace.TracerProvider | None = None
        self._has_other_writers = False
        self._issued: dict[str, tuple[Any, tuple[Any, ...], dict[str, Any]]] = {}

    def get_tracer(self, *args: Any, **kwargs: Any) -> otel_trace.Tracer:
        if self._successor is not None:
            return self._successor.get_tracer(*args, **kwargs)
        key = repr((args, kwargs))
        if key not in self._issued:
            scope = str(args[0] if args else kwargs.get("instrumenting_module_name"))
            # Any provider switches Anthropic's own tracing on, and this one was not the program's choice.
            asked = os.environ.get("ANTHROPIC_OPEN_TELEMETRY", "").lower() == "true"
            silent = scope.startswith(_ANTHROPIC_SCOPE) and not asked
            self._has_other_writers = self._has_other_writers or not (silent or scope in (SCOPE_NAME, "fastapi"))
            tracer = _SilentTracer() if silent else super().get_tracer(*args, **kwargs)
            self._issued.setdefault(key, (wrapt.ObjectProxy(tracer), args, kwargs))
        issued: otel_trace.Tracer = self._issued[key][0]
        return issued

    @property
    def serves_only_the_record(self) -> bool:
        """Nothing is exported, the program has added no processor, and none of its libraries has asked for a tracer."""
        if self._has_other_writers or self._successor is not None or export.queues:
            return False
        return len(otel_compat.span_processors(self) or ()) == _OWN_PROCESSORS

    def resource_of_child(self) -> Resource:
        return Resource({"service.instance.id": str(uuid.uuid4())})

    def hand_over(self, successor: otel_trace.TracerProvider) -> None:
        self._successor = successor
        for proxy, args, kwargs in [*self._issued.values()]:
            proxy.__wrapped__ = successor.get_tracer(*args, **kwargs)


def _chosen_by_variables() -> tuple[Sampler | None, IdGenerator]:
    sampler, ids = os.environ.get("OTEL_TRACES_SAMPLER"), os.environ.get("OTEL_PYTHON_ID_GENERATOR", "random")
    if not sampler and ids == "random":
        return None, PrivateIds()
    generator: IdGenerator = PrivateIds()
    try:
        generator = generator if ids == "random" else otel_compat.id_generator_named(ids)
    except RuntimeError:  # which would otherwise leave the program unrecorded, and its limits off
        faults.report("id generator", f"OTEL_PYTHON_ID_GENERATOR={ids} is not installed, so ids are random.")
    return otel_compat.sampler_named(sampler or ""), generator


def _resource() -> Resource:
    own = {"telemetry.distro.name": "lumen", "telemetry.distro.version": __version__}
    try:
        return Resource.create(own)
    except RuntimeError:  # it uses a thread pool, and none can start once the main thread has ended
        return Resource({"service.name": "unknown_service", **own}).merge(OTELResourceDetector().detect())


def connect(chosen: otel_trace.TracerProvider | None = None) -> None:
    """Give the recorder a tracer from the chosen provider, or the global one."""
    provider = chosen or otel_trace.get_tracer_provider()
    if isinstance(provider, otel_trace.ProxyTracerProvider):
        provider = _stand_in()
    if id(provider) not in _joined:
        _joined[id(provider)] = provider
        _join(provider)
    if current.recorder is not None and current.recorder.exports:
        current.recorder.provider = provider
        current.recorder.spans = SpanStarter(_own_tracer(provider))
    current.close_first_at_exit()


def _stand_in() -> StandInProvider:
    stand_in = StandInProvider()
    fork.register(fork.Part.TRACER_PROVIDER, in_child=stand_in.after_fork_in_child)

    def set_provider(wrapped: Callable[..., Any], instance: Any, args: Any, kwargs: Any) -> None:
        provider: Any = args[0] if args else kwargs["tracer_provider"]
        if provider is stand_in:
            return
        was_standing_in = otel_compat.global_tracer_provider() is stand_in
        wrapped(*args, **kwargs)
        if was_standing_in and otel_compat.global_tracer_provider() is not stand_in:
            with faults.contained("joining the program's tracer provider"):
                stand_in.hand_over(provider)
                if current.recorder is not None and current.recorder.provider is stand_in:
                    connect()

    wrapt.wrap_function_wrapper(otel_trace, otel_compat.SET_TRACER_PROVIDER, set_provider)
    otel_compat.lend_tracer_provider(stand_in)
    return stand_in


def _join(provider: Any) -> None:
    if not hasattr(provider, "add_span_processor"):
        faults.report(
            "provider",
            f"the program's tracer provider, a {type(provider).__name__}, takes no span processor. Lumen's own "
            "steps are recorded, but other libraries' spans are not priced.",
        )
        return
    processor = LumenSpanProcessor()
    provider.add_span_processor(processor)
    provider.add_span_processor(export.processor_for(provider))
    if isinstance(provider, TracerProvider) and not isinstance(provider, StandInProvider):
        # So that a span has its cost, and a flush its last spans, before any exporter looks.
        otel_compat.move_to_front(provider, processor)
        sampler = provider.sampler = KeepRecording(provider.sampler, everything=False)
        for tracer in otel_compat.tracers_of(provider):
            tracer.sampler = sampler


def _own_tracer(provider: otel_trace.TracerProvider) -> otel_trace.Tracer:
    tracer: Any = provider.get_tracer(SCOPE_NAME, __version__)
    if isinstance(provider, StandInProvider):
        tracer = getattr(tracer, "__wrapped__", tracer)
    if type(getattr(tracer, "id_generator", None)) is RandomIdGenerator:
        tracer.id_generator = PrivateIds()
    own: otel_trace.Tracer = tracer
    return own
