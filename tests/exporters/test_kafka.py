"""The Kafka exporter, against librdkafka's mock cluster: the real protocol over TCP, but no real broker."""

import socket
import sys

import pytest
from opentelemetry.sdk.trace.export import SpanExportResult

from lumen_exporters.kafka import KafkaSpanExporter
from lumen_otel.distro.export.delivery import Verdict, deliver
from tests.support.kafka import Cluster
from tests.support.programs import LIGHT_PRELUDE
from tests.support.replies import GPT_COST
from tests.support.servers import attributes_of

pytest.importorskip("confluent_kafka")


@pytest.fixture
def cluster():
    return Cluster()


@pytest.fixture
def silent_broker():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"127.0.0.1:{listener.getsockname()[1]}"


def test_a_large_batch_is_split_and_only_an_oversized_span_is_lost(cluster, make_span, caplog):
    exporter = KafkaSpanExporter(cluster.address, topic="big")
    spans = [make_span(str(number), {"text": "x" * size}) for number, size in enumerate([600_000, 2_000_000, 600_000])]
    assert exporter.export(spans) is SpanExportResult.FAILURE
    assert exporter.force_flush() is False
    assert sorted(span.name for span in cluster.spans("big")) == ["0", "2"]
    assert ["too large" in message for message in caplog.messages] == [True]


def test_export_does_not_wait_for_the_broker_and_a_flush_tells_the_truth(silent_broker, make_span, caplog, capfd):
    exporter = KafkaSpanExporter(silent_broker, config={"queue.buffering.max.messages": 1})
    results = [exporter.export([make_span()]) for _ in range(3)]
    assert results == [SpanExportResult.SUCCESS, SpanExportResult.FAILURE, SpanExportResult.FAILURE]
    assert [exporter.force_flush(10), exporter.force_flush(10)] == [False, False]
    assert caplog.messages == ["lumen: Kafka did not take a message for otlp_spans: the queue is full"]
    assert capfd.readouterr().err == ""


def test_lumen_sends_again_what_the_broker_did_not_get_and_nothing_else(cluster, silent_broker, make_span):
    down, up = KafkaSpanExporter(silent_broker, config={"message.timeout.ms": 50}), KafkaSpanExporter(cluster.address)
    assert deliver(down, [make_span()]).verdict is Verdict.FAILED
    assert deliver(up, [make_span(), make_span("big", {"text": "x" * 2_000_000})]).verdict is Verdict.REFUSED
    assert deliver(up, [make_span()]).verdict is Verdict.TAKEN


def test_a_bad_configuration_is_named_but_not_quoted(monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_LUMEN_KAFKA_CONFIG", "sasl.password=hunter2")
    with pytest.raises(ValueError, match=r"KAFKA_CONFIG must be a JSON object of librdkafka settings$"):
        KafkaSpanExporter()


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_program_and_its_forked_child_each_deliver_once(programs, cluster):
    source = """
        import os, sys
        from opentelemetry import trace
        ask()
        assert trace.get_tracer_provider().force_flush()
        if os.fork() == 0:
            ask()
            sys.exit()
        assert os.wait()[1] == 0
        """
    variables = {"OTEL_TRACES_EXPORTER": "lumen_kafka", "OTEL_EXPORTER_LUMEN_KAFKA_BROKERS": cluster.address}
    programs.instrumented(source, PYTHONWARNINGS="ignore", **variables)
    costs = [attributes_of(span)["lumen.cost.usd"] for span in cluster.spans() if span.name.startswith("chat")]
    assert costs == pytest.approx([GPT_COST] * 2)


def test_a_silent_broker_gives_one_warning(programs, silent_broker):
    variables = {"OTEL_TRACES_EXPORTER": "lumen_kafka", "OTEL_EXPORTER_LUMEN_KAFKA_BROKERS": silent_broker}
    (warning,) = programs.instrumented("ask()", prelude=LIGHT_PRELUDE, quiet=False, **variables).stderr.splitlines()
    assert "lumen_kafka did not answer in time" in warning


CONTENT_AFTER_A_FORK = """
import itertools, os, sys
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider, id_generator
import lumen_otel

class Counted(id_generator.IdGenerator):
    numbers = itertools.count(1)

    def generate_span_id(self):
        return 0xABC << 52 | os.getpid() << 16 | next(self.numbers)

    def generate_trace_id(self):
        return self.generate_span_id() << 64

trace.set_tracer_provider(TracerProvider(id_generator=Counted()))
with lumen_otel.trace("support"):
    ask("Queued when the process forks.")
    client.close()
    client, is_child = openai.OpenAI(), os.fork() == 0
    ask("From the child, with card 4111 1111 1111 1111." if is_child else "From the parent.")
    assert is_child or os.wait()[1] == 0
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_content_goes_out_once_and_masked_after_a_fork_under_the_programs_own_ids(programs, cluster, recordings):
    programs.instrumented(
        CONTENT_AFTER_A_FORK,
        PYTHONWARNINGS="ignore",
        OTEL_TRACES_EXPORTER="lumen_kafka",
        OTEL_EXPORTER_LUMEN_KAFKA_BROKERS=cluster.address,
        OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT="SPAN_ONLY",
    )
    spans = cluster.spans()
    assert sorted(span.span_id.hex() for span in spans) == sorted(
        span.span_id for span in recordings.run.spans if span.kind != "input"
    )
    assert {span.span_id.hex()[:3] for span in spans} | {recordings.run.trace_id[:3]} == {"abc"}
    calls = [attributes_of(span) for span in spans if span.name.startswith("chat")]
    child, parent, queued = sorted(call["gen_ai.input.messages"] for call in calls)
    assert ("From the child" in child, "4111 1111" in child) == (True, False)
    assert ("From the parent" in parent, "Queued" in queued) == (True, True)
    assert ["Hello." in call["gen_ai.output.messages"] for call in calls] == [True] * 3
