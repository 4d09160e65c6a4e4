"""What is measured, read from a meter provider of the program's own."""

import random

import openai
import pytest
from opentelemetry import metrics
from opentelemetry.metrics import _internal as metrics_api
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF
from opentelemetry.util._once import Once

import lumen_otel
from lumen_otel.core import faults
from lumen_otel.recording.metrics import MAX_COMBINATIONS, MAX_VALUES, BoundedLabels
from tests.support import replies
from tests.support.replies import GPT, GPT_COST, HELLO

DURATION = "gen_ai.client.operation.duration"
TOKENS = "gen_ai.client.token.usage"


def ask(model=GPT, **options):
    return openai.OpenAI(max_retries=0).chat.completions.create(model=model, messages=HELLO, **options)


class Meters:
    def __init__(self):
        self.reader = InMemoryMetricReader()
        metrics.set_meter_provider(MeterProvider([self.reader], shutdown_on_exit=False))

    def points(self, name):
        data = self.reader.get_metrics_data()
        scopes = [scope for resource in (data.resource_metrics if data else ()) for scope in resource.scope_metrics]
        found = [metric for scope in scopes for metric in scope.metrics if metric.name == name]
        return [point for metric in found for point in metric.data.data_points]

    def by(self, name, label, field="value"):
        return {point.attributes.get(label): getattr(point, field) for point in self.points(name)}


@pytest.fixture(autouse=True)
def no_global_provider(monkeypatch):
    monkeypatch.setattr(metrics_api, "_METER_PROVIDER", None)
    monkeypatch.setattr(metrics_api, "_METER_PROVIDER_SET_ONCE", Once())
    monkeypatch.setattr(metrics_api, "_PROXY_METER_PROVIDER", metrics_api._ProxyMeterProvider())


@pytest.fixture
def meters():
    return Meters()


def test_a_call_is_measured_by_the_conventions_even_when_its_span_is_dropped(meters, instrumented):
    telemetry = instrumented({"sampler": ALWAYS_OFF})
    with lumen_otel.trace("support"):
        ask()
        list(ask(stream=True, stream_options={"include_usage": True}))

    assert not telemetry.spans
    (duration,) = meters.points(DURATION)
    assert (duration.count, duration.explicit_bounds[0], duration.explicit_bounds[-1]) == (2, 0.01, 81.92)
    assert dict(duration.attributes) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": GPT,
        "gen_ai.response.model": GPT,
        "gen_ai.agent.name": "support",
    }
    assert meters.by(TOKENS, "gen_ai.token.type", "sum") == {"input": 2000, "output": 200}
    assert meters.points(TOKENS)[0].explicit_bounds[::13] == (1, 67108864)
    assert [point.count for point in meters.points("gen_ai.client.operation.time_to_first_chunk")] == [1]
    assert meters.by("lumen.cost.usd", "lumen.cost.basis") == {"list": pytest.approx(2 * GPT_COST)}


def test_failures_unknown_prices_and_estimates_are_told_apart(meters, telemetry, provider):
    provider.queue(replies.error(429), replies.chat(model="homemade"), replies.chat_stream(usage=False))
    with pytest.raises(openai.RateLimitError):
        ask()
    ask("homemade")
    list(ask(stream=True))

    assert [point.count for point in meters.points(DURATION) if "error.type" in point.attributes] == [1]
    assert meters.by("lumen.unpriced.calls", "gen_ai.request.model") == {"homemade": 1}
    assert set(meters.by("lumen.cost.usd", "gen_ai.request.model")) == {GPT}
    estimated = {
        point.attributes["gen_ai.request.model"]: point.attributes.get("lumen.usage.estimated")
        for point in meters.points(TOKENS)
    }
    assert estimated == {"homemade": None, GPT: True}


def test_a_refused_step_is_a_stop_and_not_a_call(meters, instrumented, monkeypatch):
    monkeypatch.setenv("LUMEN_TOOL_DENYLIST", "wipe")
    instrumented()

    @lumen_otel.tool
    def wipe():
        return "gone"

    @lumen_otel.tool
    def look():
        return "seen"

    look()
    with pytest.raises(lumen_otel.ToolDeniedError):
        wipe()
    with pytest.raises(lumen_otel.BudgetExceededError), lumen_otel.trace(max_cost_usd=1e-9):
        ask()

    assert sorted(meters.by("lumen.limit.stops", "lumen.refused_by").values()) == [1, 1]
    assert meters.by("gen_ai.execute_tool.duration", "gen_ai.tool.name", "count") == {"look": 1}
    assert meters.points(DURATION) == []


def test_another_librarys_span_counts_unless_lumen_saw_the_request(meters, telemetry):
    tracer = telemetry.provider.get_tracer("another")
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai", "gen_ai.request.model": GPT}
    attributes |= {"gen_ai.usage.input_tokens": 1000, "gen_ai.usage.output_tokens": 100}
    with tracer.start_as_current_span("chat", attributes=attributes):
        ask()
    tracer.start_span("chat", attributes={**attributes, "gen_ai.usage.cache_read.input_tokens": 400}).end()

    assert sum(point.count for point in meters.points(DURATION)) == 2
    assert meters.by("lumen.cache.tokens", "lumen.cache.type") == {"read": 400}
    saved = 400 * 0.075 / 1e6
    assert sum(point.value for point in meters.points("lumen.cost.usd")) == pytest.approx(2 * GPT_COST - saved)


def test_a_provider_set_later_is_used_and_the_programs_random_is_left_alone(telemetry):
    meters = Meters()
    ask()
    state = random.getstate()
    ask()
    ask()
    assert random.getstate() == state
    assert [point.count for point in meters.points(DURATION)] == [3]


def test_none_switches_them_off(meters, instrumented, monkeypatch):
    monkeypatch.setenv("OTEL_METRICS_EXPORTER", "none")
    instrumented()
    ask()
    assert meters.points(DURATION) == []


def test_lumens_own_faults_and_drops_are_counted(meters, instrumented, monkeypatch, collector, caplog):
    collector.status = 400
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", f"{collector.url}/v1/traces")
    monkeypatch.setattr("lumen_otel.distro.export.losses.dropped_spans", drops := type(faults.counts)())
    monkeypatch.setattr("lumen_otel.distro.metrics.session.dropped_spans", drops)
    telemetry = instrumented()
    with lumen_otel.trace():
        ask()
    telemetry.provider.force_flush()

    assert meters.by("lumen.spans.dropped", "lumen.drop.reason") == {"export_failed": 2}
    assert meters.by("lumen.faults", "lumen.fault.kind") == {"export": 1}
    caplog.clear()


def test_endless_names_make_bounded_series_and_the_same_total(meters, telemetry):
    @lumen_otel.tool
    def look():
        return "seen"

    for number in range(MAX_VALUES + 20):
        with lumen_otel.trace(f"agent-{number}"):
            look()
    counts = meters.by("gen_ai.execute_tool.duration", "gen_ai.agent.name", "count")
    assert (len(counts), counts["_OTHER"]) == (MAX_VALUES + 1, 20)


def test_combinations_and_lengths_are_bounded_too():
    labels = BoundedLabels()
    assert labels({"a": "\udc80" + "x" * 999}) == {"a": "?" + "x" * 99}
    series = {tuple(labels({"a": f"a{a}", "b": f"b{b}"}).items()) for a in range(50) for b in range(50)}
    assert len(series) == MAX_COMBINATIONS
