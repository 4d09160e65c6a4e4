"""Every private name of OpenTelemetry that Lumen uses, and the probe that says which of them are gone.

Importing this module touches none that may be missing, and loads neither the metrics SDK nor the logs SDK.
"""

from __future__ import annotations

import math
import sys
import threading
from collections.abc import Callable, ItemsView, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, Token
from importlib import import_module
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

from opentelemetry import context as otel_context
from opentelemetry import trace as otel_trace
from opentelemetry.attributes import BoundedAttributes
from opentelemetry.sdk import trace as sdk
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import sampling
from opentelemetry.sdk.trace.id_generator import IdGenerator

if TYPE_CHECKING:
    from opentelemetry.sdk.metrics import MeterProvider

# --- Set-up

# As `opentelemetry.instrumentation.utils` reads them, which takes a twentieth of Lumen's set-up to import.
PLAIN_SUPPRESS_KEY = "suppress_instrumentation"
SUPPRESS_KEY: str = getattr(otel_context, "_SUPPRESS_INSTRUMENTATION_KEY", PLAIN_SUPPRESS_KEY)

LOADER_LOGGER = "opentelemetry.instrumentation.auto_instrumentation._load"
_CONFIGURATION = "opentelemetry.sdk._configuration"  # imports the metrics and logs SDKs: a quarter of set-up
_METADATA = "opentelemetry.util._importlib_metadata"


def entry_points(group: str, name: str) -> list[Any]:
    """From OpenTelemetry's cache, without another search of every installed package."""
    return [*import_module(_METADATA).entry_points(group=group, name=name)]


def sampler_named(name: str) -> sampling.Sampler | None:
    sampler: sampling.Sampler | None = import_module(_CONFIGURATION)._import_sampler(name)
    return sampler


def id_generator_named(name: str) -> IdGenerator:
    """Raises RuntimeError if it is not installed."""
    generator: IdGenerator = import_module(_CONFIGURATION)._import_id_generator(name)
    return generator


def configure_sdk() -> None:
    """As the standard variables say, with nothing of Lumen's."""
    import_module(_CONFIGURATION)._OTelSDKConfigurator().configure()


def configure_logs(resource: Resource | None) -> bool:
    """Whether OTEL_LOGS_EXPORTER named any exporter, so that there is now a global logger provider."""
    configuration = import_module(_CONFIGURATION)
    _, _, exporters = configuration._import_exporters([], [], configuration._get_exporter_names("logs"))
    if exporters:
        configuration._init_logging(exporters, resource)
    return bool(exporters)


# --- Tracer providers

SET_TRACER_PROVIDER = "_set_tracer_provider"  # in `opentelemetry.trace`


def global_tracer_provider() -> otel_trace.TracerProvider | None:
    return otel_trace._TRACER_PROVIDER


def lend_tracer_provider(provider: otel_trace.TracerProvider) -> None:
    """Not set_tracer_provider(): that works once in a process, and the once belongs to the program."""
    otel_trace._TRACER_PROVIDER = provider


class ForkAwareTracerProvider(sdk.TracerProvider):
    def _handle_fork(self) -> None:
        """The SDK's own starts threads, and under gevent that runs the program's other greenlets in the child."""
        self._tracers_lock = threading.Lock()
        self._update_resource(self.resource_of_child())

    def after_fork_in_child(self) -> None:
        """For a fork that the SDK was not told of. Older SDKs keep the parent's resource after any fork."""
        if hasattr(self, "_update_resource"):
            self._handle_fork()

    def resource_of_child(self) -> Resource:
        raise NotImplementedError


class EarlySpanProcessor(sdk.SpanProcessor):
    def _on_ending(self, span: sdk.Span) -> None:
        self.on_ending(span)

    def on_ending(self, span: sdk.Span) -> None:
        """Newer SDKs call this before any processor's `on_end`."""


def tracers_of(provider: sdk.TracerProvider) -> Iterable[Any]:
    """Older SDKs keep none."""
    tracers: dict[object, Any] = getattr(provider, "_tracers", {})
    return tracers.values()


def span_processors(provider: object) -> Sequence[object] | None:
    """None for a vendor's provider, which hides them."""
    group = getattr(provider, "_active_span_processor", None)
    return None if group is None else getattr(group, "_span_processors", ())


def move_to_front(provider: sdk.TracerProvider, processor: sdk.SpanProcessor) -> None:
    group: Any = provider._active_span_processor
    members = group._span_processors
    group._span_processors = type(members)([processor, *(other for other in members if other is not processor)])


# --- Ended spans


def replace_attributes(span: sdk.ReadableSpan, attributes: Mapping[str, Any]) -> None:
    """`set_attribute` cannot do this: some SDK versions ignore it by now, and all drop it past 128 attributes."""
    replacement = BoundedAttributes(None, attributes, immutable=False)
    replacement.dropped = span.dropped_attributes
    span._attributes = replacement


def replace_events(span: sdk.ReadableSpan, events: Sequence[sdk.Event]) -> None:
    span._events = events


def replace_status(span: sdk.ReadableSpan, status: otel_trace.Status) -> None:
    span._status = status


# --- Short cuts, for `otel_fast_path`

_TRACER_FIELDS = frozenset(
    {"sampler", "resource", "span_processor", "id_generator", "instrumentation_info"}
    | {"_span_limits", "_instrumentation_scope", "_tracer_config", "_tracer_metrics"}
)


def tracer_settings(tracer: Any) -> tuple[object, ...]:
    """While these stay equal, so does the answer of `only_follows_parents`."""
    method = tracer.start_span  # with its type, since a wrapt proxy equals what it wraps
    return type(method), method, tracer.sampler, getattr(tracer, "_tracer_config", None)


def only_follows_parents(tracer: Any) -> bool:
    """Whether all that `start_span` would do for the child of a sampled span is `new_span`."""
    start_span = vars(sdk.Tracer)["start_span"]
    if type(start_span) is not FunctionType or start_span.__globals__ is not vars(sdk):
        return False
    if not hasattr(sdk, "_Span") or not {"_span_limits", "_instrumentation_scope"} <= vars(tracer).keys():
        return False
    if not vars(tracer).keys() <= _TRACER_FIELDS:
        return False
    if hasattr(tracer, "_tracer_config") and not tracer._tracer_config.is_enabled:
        return False
    if hasattr(tracer, "_tracer_metrics") and type(tracer._tracer_metrics).__name__ != "NoOpTracerMetrics":
        return False
    sampler = getattr(tracer.sampler, "programs_sampler", tracer.sampler)
    if type(sampler).should_sample is sampling.ParentBased.should_sample:
        sampler = getattr(sampler, "_local_parent_sampled", None)
    return sampler is sampling.ALWAYS_ON


def new_span(
    tracer: Any, name: str, ids: otel_trace.SpanContext, parent: otel_trace.SpanContext, kind: otel_trace.SpanKind
) -> sdk.Span:
    return sdk._Span(
        name,
        ids,
        parent,
        tracer.sampler,
        resource=tracer.resource,
        kind=kind,
        span_processor=tracer.span_processor,
        instrumentation_info=tracer.instrumentation_info,
        limits=tracer._span_limits,
        instrumentation_scope=tracer._instrumentation_scope,
    )


def unchecked_attributes(span: otel_trace.Span, room: int) -> dict[str, Any] | None:
    """The span's own dict, if `room` more attributes would pass the SDK's limits untouched."""
    bounded = getattr(span, "_attributes", None)
    if type(bounded) is not BoundedAttributes or bounded.max_value_len is not None:
        return None
    known: dict[str, Any] | None = getattr(bounded, "_dict", None)
    return known if known is not None and len(known) + room <= (bounded.maxlen or 0) else None


def defer_attributes(span: Any, late: Callable[[], Mapping[str, Any]]) -> None:
    """Add what `late` returns when the attributes are first read. Only for a span with `unchecked_attributes`."""
    bounded = span._attributes
    bounded.waiting = (bounded._dict, late)
    bounded.__class__ = _DeferredAttributes
    del bounded._dict


def deferred_attributes(span: sdk.ReadableSpan) -> tuple[Mapping[str, Any], Any] | None:
    """Those that are known, and what makes the rest; None once they are made."""
    return getattr(getattr(span, "_attributes", None), "waiting", None)


class _DeferredAttributes(BoundedAttributes):
    waiting: tuple[dict[str, Any], Callable[[], Mapping[str, Any]]] | None

    def __getattr__(self, name: str) -> Any:
        if name != "_dict":
            raise AttributeError(name)
        if waiting := self.waiting:  # else another thread has just made them
            known, late = waiting
            known.update(late())
            vars(self).update(_dict=known, waiting=None)
        return vars(self)[name]

    def items(self) -> ItemsView[str, Any]:
        return self._dict.copy().items()


# --- Exporters and logs


def endpoint_of(exporter: object) -> object:
    return getattr(exporter, "_endpoint", None)


def stop_retries(exporter: object) -> None:
    """Over HTTP. The SDK's backoff also draws from the global generator, which changes a seeded program's numbers."""
    if hasattr(client := getattr(exporter, "_client", None), "_compute_backoff"):
        vars(client)["_compute_backoff"] = lambda retry: math.inf
    elif hasattr(exporter, "_retryable"):  # older SDKs
        vars(exporter)["_retryable"] = lambda response: False


Answer = tuple[int | str | None, str]  # HTTP's status or gRPC's, or None if none came; and gRPC's details


@contextmanager
def answers_to(exporter: Any) -> Iterator[list[Answer] | None]:
    """One for each request that an OTLP exporter makes within the block, since it reports only that it failed.

    None for any other exporter.
    """
    client = getattr(exporter, "_client", None)
    # Over HTTP, over gRPC, and over HTTP in older SDKs.
    senders = [(client, "_submit"), (client, "Export"), (hasattr(exporter, "_session") and exporter, "_export")]
    found = [(owner, name) for owner, name in senders if hasattr(owner, name)]
    if not found or not type(exporter).__module__.startswith("opentelemetry.exporter.otlp."):
        yield None
        return
    owner, name = found[0]
    send, answers = getattr(owner, name), list[Answer]()

    def send_and_note(*args: Any, **kwargs: Any) -> Any:
        try:
            response = send(*args, **kwargs)
        except Exception as error:
            failure: Any = error
            answers.append((failure.code().name, failure.details() or "") if hasattr(error, "details") else (None, ""))
            raise
        answers.append((getattr(response, "status_code", None), ""))
        return response

    setattr(owner, name, send_and_note)
    try:
        yield answers
    finally:
        setattr(owner, name, send)


_LOGS_APIS = ("opentelemetry.logs._internal", "opentelemetry._logs._internal")  # since 1.46, and before


def global_logger_provider() -> Any:
    api = sys.modules.get(_LOGS_APIS[0]) or sys.modules.get(_LOGS_APIS[1])
    return getattr(api, "_LOGGER_PROVIDER", None)


def log_exporters_of(provider: object) -> list[object]:
    processors = getattr(getattr(provider, "_multi_log_record_processor", None), "_log_record_processors", ())
    return [getattr(getattr(one, "_batch_processor", one), "_exporter", None) for one in processors]


# --- Metrics

METRICS_API = "opentelemetry.metrics._internal"
SET_METER_PROVIDER = "_set_meter_provider"  # in that module


def global_meter_provider() -> Any:
    return getattr(sys.modules.get(METRICS_API), "_METER_PROVIDER", None)


def lend_meter_provider(provider: object) -> None:
    """Not set_meter_provider(): that works once in a process, and the once belongs to the program."""
    api: Any = import_module(METRICS_API)
    api._METER_PROVIDER = provider
    api._PROXY_METER_PROVIDER.on_set_meter_provider(provider)


def fork_aware_meter_provider(may_start_threads: Callable[[], bool]) -> type[MeterProvider]:
    """Under gevent, a thread's start runs the program's other greenlets in the child."""
    from opentelemetry.sdk.metrics import MeterProvider

    class ForkAwareMeterProvider(MeterProvider):
        def _handle_fork(self) -> None:
            self._lock, self._meter_lock = threading.Lock(), threading.Lock()
            MeterProvider._all_metric_readers_lock = threading.Lock()
            if may_start_threads():
                super()._handle_fork()  # which gives the resource the child's process id

    return ForkAwareMeterProvider


def add_to_meter_resource(provider: Any, resource: Resource) -> None:
    provider._sdk_config.resource = provider._sdk_config.resource.merge(resource)


def forget_measurements(provider: Any, scope_name: str | None) -> None:
    """In a forked child: those of one scope, or of all."""
    consumer = provider._measurement_consumer
    consumer._lock = threading.Lock()  # a thread that the child does not have may have held it
    for storage in consumer._reader_storages.values():
        storage._lock = threading.RLock()
        measured = storage._instrument_view_instrument_matches
        for instrument in [*measured]:
            if scope_name in (None, instrument.instrumentation_scope.name):
                del measured[instrument]


def preferences_of(metric_exporter: Any) -> tuple[Any, Any]:
    """Its temporality and aggregation, as a MetricReader takes them."""
    return metric_exporter._preferred_temporality, metric_exporter._preferred_aggregation


def collector_of(prometheus_reader: Any) -> Any:
    """Needed only for older readers, which take no registry."""
    return prometheus_reader._collector


# --- The probe


class Reliance(NamedTuple):
    """Private names that one feature needs. Each is `owner:attribute.attribute`; an owner is a module or a sample."""

    without_them: str
    names: tuple[str, ...]
    is_serious: bool = False  # the record, or what is kept private, depends on them
    known_since: tuple[int, int] = (1, 30)  # an older SDK may lack them, and then does not need them


def _of(owner: str, *paths: str) -> tuple[str, ...]:
    return tuple(f"{owner}:{path}" for path in paths)


RELIANCES = (
    Reliance(
        "a program with no tracer provider exports no spans, and other libraries' spans are not recorded",
        _of("opentelemetry.trace", "_TRACER_PROVIDER", SET_TRACER_PROVIDER),
        is_serious=True,
    ),
    Reliance(
        "Lumen cannot join a program's own tracer provider in full, so spans may not be exported",
        _of("TracerProvider", "_active_span_processor._span_processors"),
        is_serious=True,
    ),
    Reliance(
        "other libraries' spans are exported with no cost, and with their content unmasked",
        _of("ReadableSpan", "_attributes", "_events", "_status"),
        is_serious=True,
    ),
    Reliance(
        "other instrumentors may trace Lumen's own requests",
        _of("opentelemetry.context", "_SUPPRESS_INSTRUMENTATION_KEY"),
    ),
    Reliance("only the OTLP exporter over HTTP can be chosen", _of(_METADATA, "entry_points")),
    Reliance(
        "no spans are exported if OTEL_TRACES_SAMPLER or OTEL_PYTHON_ID_GENERATOR is set",
        _of(_CONFIGURATION, "_import_sampler", "_import_id_generator"),
    ),
    Reliance(
        "OTEL_CONFIG_FILE is ignored, as are the standard exporters while Lumen is off",
        _of(_CONFIGURATION, "_OTelSDKConfigurator"),
    ),
    Reliance(
        "the program's own logs do not reach OTEL_LOGS_EXPORTER",
        _of(_CONFIGURATION, "_import_exporters", "_get_exporter_names", "_init_logging"),
    ),
    Reliance("each process warns if another distro is installed", _of(LOADER_LOGGER, "_logger")),
    Reliance(
        "each call takes a little longer",
        (
            *_of("opentelemetry.sdk.trace", "_Span"),
            *_of("Tracer", "_span_limits", "_instrumentation_scope"),
            *_of("ParentBased", "_local_parent_sampled"),
            *_of("BoundedAttributes", "_dict"),
            *_of("opentelemetry.context", "_RUNTIME_CONTEXT._current_context"),
        ),
    ),
    Reliance(
        "each call takes a little longer", _of("Tracer", "_tracer_config", "_tracer_metrics"), known_since=(1, 46)
    ),
    Reliance(
        "other libraries' unsampled spans may be missed, and their cost may not reach every exporter",
        (*_of("TracerProvider", "_tracers"), *_of("SpanProcessor", "_on_ending")),
        known_since=(1, 46),
    ),
    Reliance(
        "a forked child may report as its parent, or run its parent's greenlets",
        (
            *_of("TracerProvider", "_handle_fork", "_tracers_lock", "_update_resource"),
            *_of("MeterProvider", "_handle_fork", "_lock", "_meter_lock", "_all_metric_readers_lock"),
        ),
        known_since=(1, 46),
    ),
    Reliance(
        "Lumen's endpoint gets no spans if the program has an OTLP exporter of its own",
        _of("OTLPSpanExporter", "_endpoint"),
    ),
    Reliance(
        "an export may change a seeded program's random numbers",
        _of("OTLPSpanExporter", "_client._compute_backoff"),
        known_since=(1, 46),
    ),
    Reliance(
        "spans that a collector has refused for good are sent again",
        _of("OTLPSpanExporter", "_client._submit"),
        known_since=(1, 46),
    ),
    Reliance("events do not reach the program's logger provider", _of("logs API", "_LOGGER_PROVIDER")),
    Reliance(
        "an event may be exported twice", _of("LoggerProvider", "_multi_log_record_processor._log_record_processors")
    ),
    Reliance(
        "an event may be exported twice",
        _of("BatchLogRecordProcessor", "_batch_processor._exporter"),
        known_since=(1, 46),
    ),
    Reliance(
        "Lumen and the program do not share a meter provider",
        _of(METRICS_API, "_METER_PROVIDER", "_PROXY_METER_PROVIDER", SET_METER_PROVIDER),
    ),
    Reliance(
        "metrics are not pushed to an exporter",
        _of("ConsoleMetricExporter", "_preferred_temporality", "_preferred_aggregation"),
    ),
    Reliance(
        "a forked child repeats its parent's metrics, or exports none",
        (
            *_of(
                "MeterProvider", "_sdk_config", "_measurement_consumer._lock", "_measurement_consumer._reader_storages"
            ),
            *_of("MetricReaderStorage", "_lock", "_instrument_view_instrument_matches"),
        ),
    ),
)


def missing_names() -> Iterator[tuple[str, Reliance]]:
    """Each private name that the installed OpenTelemetry should have, and does not."""
    from opentelemetry.sdk.version import __version__

    release = tuple(map(int, __version__.split(".")[:2]))
    with ExitStack() as cleanup:
        samples = _sample_makers(cleanup)
        for reliance in RELIANCES:
            for name in reliance.names if release >= reliance.known_since else ():
                owner, _, path = name.partition(":")
                try:
                    found = samples[owner]() if owner in samples else import_module(owner)
                    for attribute in path.split("."):
                        found = getattr(found, attribute)
                except (ImportError, AttributeError, TypeError):
                    yield f"{owner}.{path}", reliance
                except (ValueError, RuntimeError):  # a mistyped OTEL_ variable, which says nothing about the name
                    continue


def _sample_makers(cleanup: ExitStack) -> dict[str, Callable[[], Any]]:
    """Most of the names are set on instances. None of these becomes global, or sends anything."""
    from importlib.util import find_spec

    has_public_logs = find_spec("opentelemetry.sdk.logs") is not None
    logs_sdk = "opentelemetry.sdk.logs" if has_public_logs else "opentelemetry.sdk._logs"

    def made(module: str, kind: str, *args: object, **kwargs: object) -> Any:
        return getattr(import_module(module), kind)(*args, **kwargs)

    def meter_provider() -> Any:
        reader = made("opentelemetry.sdk.metrics.export", "InMemoryMetricReader")
        return made("opentelemetry.sdk.metrics", "MeterProvider", [reader], shutdown_on_exit=False)

    def log_processor() -> Any:
        exporter = made("lumen_exporters.logs", "ConsoleLogExporter")
        processor = made(f"{logs_sdk}.export", "BatchLogRecordProcessor", exporter)
        cleanup.callback(processor.shutdown)
        return processor

    def tracer() -> Any:
        provider = sdk.TracerProvider(shutdown_on_exit=False)
        provider._disabled = False  # by OTEL_SDK_DISABLED
        return provider.get_tracer("probe")

    return {
        "TracerProvider": lambda: sdk.TracerProvider(shutdown_on_exit=False),
        "Tracer": tracer,
        "SpanProcessor": sdk.SpanProcessor,
        "ReadableSpan": lambda: sdk.ReadableSpan("probe"),
        "ParentBased": lambda: sampling.ParentBased(sampling.ALWAYS_ON),
        "BoundedAttributes": BoundedAttributes,
        "OTLPSpanExporter": lambda: made("opentelemetry.exporter.otlp.proto.http.trace_exporter", "OTLPSpanExporter"),
        "logs API": lambda: import_module(_LOGS_APIS[0 if has_public_logs else 1]),
        "LoggerProvider": lambda: made(logs_sdk, "LoggerProvider", shutdown_on_exit=False),
        "BatchLogRecordProcessor": log_processor,
        "MeterProvider": meter_provider,
        "MetricReaderStorage": lambda: next(iter(meter_provider()._measurement_consumer._reader_storages.values())),
        "ConsoleMetricExporter": lambda: made("opentelemetry.sdk.metrics.export", "ConsoleMetricExporter"),
    }


def _context_accessors() -> tuple[Callable[[], otel_context.Context], Callable[[otel_context.Context], Token[Any]]]:
    """`get_current` and `attach`, without the two calls in Python that each takes."""
    variable = getattr(getattr(otel_context, "_RUNTIME_CONTEXT", None), "_current_context", None)
    if isinstance(variable, ContextVar):
        return variable.get, variable.set
    return otel_context.get_current, otel_context.attach


get_context, attach_context = _context_accessors()


def is_suppressed(context: otel_context.Context) -> bool:
    """Whether an instrumentor has asked that nothing be traced beneath it."""
    return bool(context.get(SUPPRESS_KEY) or context.get(PLAIN_SUPPRESS_KEY))
