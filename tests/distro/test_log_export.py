"""Events as OpenTelemetry log records. Kafka is librdkafka's mock cluster."""

import json
import sys
import time
from pathlib import Path

import pytest
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

import lumen_otel
from lumen_otel import event, scope, trace
from lumen_otel.core.config import CONTENT_EXPORT_VARIABLE
from lumen_otel.sources.kafka_events import KafkaFeed
from tests.support import replies
from tests.support.kafka import Cluster
from tests.support.processes import eventually, named_by
from tests.support.servers import attributes_of

CARD = "4242 4242 4242 4242"


@lumen_otel.tool
def refund(reason):
    event("thinking.decision", f"private {CARD}", "warning", why="private")


@pytest.fixture
def exported(instrumented, monkeypatch):
    """Call it with variables, to record one run under them."""

    def run(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        telemetry = instrumented()
        with scope(session_id="s1", tags={"plan": "pro"}), trace("support"):
            refund("private")
        telemetry.provider.force_flush()
        return telemetry

    return run


def records_at(collector):
    bodies = [request.body for request in collector.requests if request.path == "/v1/logs"]
    resources = [one for body in bodies for one in ExportLogsServiceRequest.FromString(body).resource_logs]
    return [record for resource in resources for scope in resource.scope_logs for record in scope.log_records]


@pytest.mark.parametrize("capture", ["", "SPAN_ONLY"])
def test_otlp_gets_every_event_tied_to_its_span_and_no_content(exported, collector, capture):
    variables = {"OTEL_LOGS_EXPORTER": "otlp", "OTEL_EXPORTER_OTLP_LOGS_ENDPOINT": f"{collector.url}/v1/logs"}
    tool, _ = exported(**variables, **{CONTENT_EXPORT_VARIABLE: capture}).spans
    records = records_at(collector)
    kinds = ["agent.startup", "action.dispatched", "thinking.decision", "action.completed", "agent.shutdown"]
    assert [record.event_name for record in records] == kinds
    logged = records[2]
    ids = int.from_bytes(logged.trace_id, "big"), int.from_bytes(logged.span_id, "big")
    assert (ids, logged.severity_number) == ((tool.context.trace_id, tool.context.span_id), 13)
    assert attributes_of(logged).items() >= {"gen_ai.agent.name": "support", "session.id": "s1"}.items()
    assert b"private" not in collector.received_bytes


def test_an_endpoint_alone_gets_logged_events_with_masked_content_if_asked(exported, collector):
    exported(LUMEN_OTLP_ENDPOINT=collector.url, **{CONTENT_EXPORT_VARIABLE: "EVENT_ONLY"})
    (record,) = records_at(collector)
    assert record.body.string_value.startswith("private [") and CARD.encode() not in collector.received_bytes
    assert attributes_of(record)["lumen.event.fields"] == '{"why":"private"}'


@pytest.mark.parametrize(("named", "requests", "warnings"), [("", 1, 0), ("none", 0, 0), ("otlp", 1, 1)])
def test_a_refusal_is_reported_only_where_logs_were_asked_for(exported, collector, caplog, named, requests, warnings):
    collector.answer = lambda request: replies.Reply([b""], status=404 if request.path == "/v1/logs" else 200)
    exported(OTEL_EXPORTER_OTLP_ENDPOINT=collector.url, OTEL_LOGS_EXPORTER=named)
    assert (bool(records_at(collector)), len(caplog.messages)) == (requests, warnings)
    caplog.clear()


def test_the_file_and_the_console_have_masked_content_and_obey_the_filter(exported, capsys):
    exported(OTEL_LOGS_EXPORTER="lumen_file,lumen_console", LUMEN_EVENT_EXCLUDE_TYPES="agent,action")
    (line,) = Path("otlp-logs.jsonl").read_text().splitlines()
    (record,) = json.loads(line)["resourceLogs"][0]["scopeLogs"][0]["logRecords"]
    message = record["body"]["stringValue"]
    assert message.startswith("private [") and CARD not in line
    place = f"{record['traceId'][:8]}  warning   support"
    assert capsys.readouterr().err[14:] == f'{place}  thinking.decision  {message}  {{"why":"private"}}\n'


def test_a_burst_loses_nothing_and_a_huge_event_is_cut(exported):
    telemetry = exported(OTEL_LOGS_EXPORTER="lumen_file")
    for _ in range(3000):
        event("work.done")
    event("state.snapshot", "é " * 200_000, state="é " * 200_000)
    assert telemetry.provider.force_flush()
    text = Path("otlp-logs.jsonl").read_text()
    assert (text.count('"eventName":"work.done"'), text.count("é"), "lumen.content.cut" in text) == (3000, 32768, True)


@pytest.mark.slow
def test_tail_reads_from_kafka_what_it_reads_from_the_directory(exported, lumen):
    cluster = Cluster()
    url = f"kafka://{cluster.address}/otlp_logs"
    variables = {"OTEL_LOGS_EXPORTER": "lumen_kafka", "OTEL_EXPORTER_LUMEN_KAFKA_BROKERS": cluster.address}
    telemetry = exported(**variables, **{CONTENT_EXPORT_VARIABLE: "SPAN_AND_EVENT"})
    cluster.producer.produce("otlp_logs", b"not OTLP")
    cluster.producer.flush()
    options = ("tail", "--no-follow", "--last", "all", "--format", "json")
    read = lumen(*options, "--source", url)
    assert sorted(read.stdout.splitlines()) == sorted(lumen.text(*options).splitlines()) != []
    assert read.stderr == "lumen: a message in otlp_logs was skipped: it is not OTLP logs in protobuf\n"

    feed = KafkaFeed(url, time.time_ns())
    with trace("later"):
        telemetry.provider.force_flush()
        assert [one.message for one in eventually(feed.poll, "the new event")] == ["later"]
    feed.close()


def test_kafka_gets_no_content_unasked(exported, lumen):
    cluster = Cluster()
    exported(OTEL_LOGS_EXPORTER="lumen_kafka", OTEL_EXPORTER_LUMEN_KAFKA_BROKERS=cluster.address)
    shown = lumen.text("tail", "--no-follow", "--source", "kafka://")
    assert "thinking.decision [warning]\n" in shown and 'tool="refund"' in shown and "private" not in shown
    assert "hunter2" not in lumen("tail", "--source", f"kafka://me:hunter2@{cluster.address}", status=1).stderr


@pytest.mark.parametrize("environment", [None, "oldest", "logfire"])
def test_the_programs_own_provider_gets_each_event_once_on_every_sdk(programs, collector, environment):
    """The three have different logs SDKs: the newest, 1.30 and 1.45."""
    source = """
        import warnings
        with warnings.catch_warnings(record=True):
            from opentelemetry._logs import set_logger_provider
            from opentelemetry.sdk._logs import LoggerProvider
            from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
        import lumen_otel
        from lumen_exporters.logs import FileLogExporter

        lumen_otel.instrument()
        provider = LoggerProvider()
        provider.add_log_record_processor(BatchLogRecordProcessor(FileLogExporter()))
        set_logger_provider(provider)
        with lumen_otel.trace("support") as run:
            lumen_otel.event("input.received", "private")
        print(run.trace_id)
        """
    python = environment and f"{named_by('LUMEN_TEST_ENVIRONMENTS', 'older SDKs')}/{environment}/bin/python"
    variables = {"OTEL_LOGS_EXPORTER": "lumen_file,otlp", "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
    _, script = programs.write(source, prelude="")
    trace_id = programs.execute([python or sys.executable, script], **variables).stdout.strip()
    lines = Path("otlp-logs.jsonl").read_text().splitlines()
    (line,) = [line for line in lines if "input.received" in line]
    assert trace_id in line and "private" not in line
    assert [record.trace_id.hex() for record in records_at(collector)] == [trace_id] * 3


def test_a_pools_workers_export_their_events_before_it_kills_them(programs):
    source = """
        import multiprocessing, lumen_otel
        from lumen_otel.distro.export import log_exporters

        log_exporters.DERIVE_SECONDS = 600  # so that only a task's end sends them

        def work(number):
            lumen_otel.event("work.done", number)

        with lumen_otel.trace("jobs"), multiprocessing.get_context("fork").Pool(2) as pool:
            pool.map(work, range(4))
        """
    programs.execute(programs.write(source, prelude=""), OTEL_LOGS_EXPORTER="lumen_file")
    assert (programs.folder / "otlp-logs.jsonl").read_text().count('"eventName":"work.done"') == 4
