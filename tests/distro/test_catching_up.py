"""What a slow or dead collector could not take is sent later, once, and as it would have been."""

import os
import random
import re
import threading
import time
from pathlib import Path

import pytest
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.sdk.trace import SpanLimits
from opentelemetry.sdk.trace.sampling import ParentBased, TraceIdRatioBased

import lumen_otel
from lumen_otel.distro.export import backlog, losses, queue
from lumen_otel.distro.export.spans import export
from lumen_otel.recording.background import stop_threads
from lumen_otel.storage.layout import Layout
from tests.support.programs import LIGHT_PRELUDE
from tests.support.servers import attributes_of, unused_port

CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
on_linux = pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="finds unnamed files through /proc")


@lumen_otel.tool
def look_up(order):
    return "shipped"


@pytest.fixture(autouse=True)
def small_queue(monkeypatch, isolated):
    monkeypatch.setenv("OTEL_BSP_MAX_QUEUE_SIZE", "2")
    monkeypatch.setenv("OTEL_BLRP_MAX_QUEUE_SIZE", "2")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "60")  # an answer that comes too late means a second copy
    monkeypatch.setattr(queue, "PAUSES", (0.02,))


def runs(count):
    for number in range(count):
        with lumen_otel.trace("support"):
            look_up(f"PLANTED-{number}")


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def ids_at(collector):
    return [span.span_id.hex() for span in collector.spans]


def ids_of(spans):
    return [f"{span.context.span_id:016x}" for span in spans]


def backlog_on_disk():
    links = [Path("/proc/self/fd", name) for name in os.listdir("/proc/self/fd")]
    unnamed = re.compile(r".*/lumen-journal/tmp\w+\.tmp \(deleted\)")
    return b"".join(link.read_bytes() for link in links if link.is_symlink() and unnamed.match(os.readlink(link)))


def test_after_an_outage_spans_arrive_once_and_unchanged(instrumented, collector, ask, lumen, monkeypatch, caplog):
    monkeypatch.setenv(CONTENT, "SPAN_ONLY")
    collector.status = 503
    limits = SpanLimits(max_events=1, max_links=1, max_event_attributes=1)
    telemetry = instrumented({"span_limits": limits}, otlp_endpoint=collector.url)
    runs(20)
    caller = trace.SpanContext(7, 8, True, trace.TraceFlags(1), trace.TraceState([("vendor", "a")]))
    with telemetry.provider.get_tracer("web", "1.2").start_as_current_span(
        "GET /orders",
        trace.set_span_in_context(trace.NonRecordingSpan(caller)),
        trace.SpanKind.SERVER,
        {"ports": (1, 2), "share": 0.5},
        [trace.Link(caller, {"why": "retry"})] * 2,
    ) as request:
        request.set_status(trace.StatusCode.ERROR, "no such order")
        with lumen_otel.trace("support"):
            for name in ("dropped", "kept"):
                trace.get_current_span().add_event(name, {"a": 1, "b": 2})
            trace.get_current_span().set_attribute("shop.tier", "gold")
            ask()
    caplog.clear()  # the SDK has said what its limits dropped
    until(lambda: len(collector.refused) > 2)
    lumen("delete", f"{telemetry.exporter.get_finished_spans()[10].context.trace_id:032x}")
    collector.status = 200
    live = telemetry.exporter.get_finished_spans()
    until(lambda: len(collector.spans) >= len(live))  # with no flush
    assert telemetry.provider.force_flush()
    assert collector.spans == [encode_spans([span]).resource_spans[0].scope_spans[0].spans[0] for span in live]
    assert len(live) == 43 and b"1.2" in collector.received_bytes and b"Hello." in collector.received_bytes


def test_a_slow_collector_gets_larger_batches_and_only_sampled_spans(instrumented, collector):
    collector.delay = answer = threading.Event()
    telemetry = instrumented({"sampler": ParentBased(TraceIdRatioBased(0.7))}, otlp_endpoint=collector.url)
    runs(600)
    answer.set()
    assert ids_of(sampled := telemetry.spans) == ids_at(collector)
    assert 520 < len(sampled) < 1200 and len(collector.requests) <= 3
    assert b"PLANTED" not in collector.received_bytes


def test_a_destination_that_is_down_holds_no_other_up(instrumented, collector, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "otlp,lumen_file")
    collector.status = 503
    telemetry = instrumented(otlp_endpoint=collector.url)
    runs(10)
    assert telemetry.provider.force_flush() is False
    collector.status = 200
    until(lambda: len(collector.spans) == 20)
    assert Path("otlp-traces.jsonl").read_text().count('"spanId"') == 20


def test_events_catch_up_too(instrumented, collector, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "none")
    monkeypatch.setenv(CONTENT, "EVENT_ONLY")
    collector.status = 503
    telemetry = instrumented(otlp_endpoint=collector.url)
    for number in range(30):
        lumen_otel.event("order.seen", f"order {number}")
    until(lambda: collector.refused)
    collector.status = 200
    until(telemetry.provider.force_flush)
    batches = [ExportLogsServiceRequest.FromString(request.body) for request in collector.requests]
    records = [record for batch in batches for record in batch.resource_logs[0].scope_logs[0].log_records]
    assert [record.body.string_value for record in records] == [f"order {number}" for number in range(30)]


@pytest.mark.parametrize("status", [400, 401])
def test_what_is_refused_for_good_is_counted_and_not_sent_again(instrumented, collector, caplog, lumen, status):
    collector.status = status
    telemetry = instrumented(otlp_endpoint=collector.url)
    runs(5)
    until(lambda: telemetry.provider.force_flush() and caplog.messages)
    lumen_otel.uninstrument()
    first, last = caplog.messages
    caplog.clear()
    assert f"refused a batch ({status}), so some spans" in first and "so 10 spans were not exported" in last
    assert sum(request.body.count(b"execute_tool look_up") for request in collector.refused) == 5
    collector.status = 200
    lumen(*last.partition(": lumen ")[2].split(), "--endpoint", collector.url)
    assert set(ids_of(telemetry.spans)) <= set(ids_at(collector))


def test_a_batch_that_is_too_large_or_cannot_be_encoded_is_split(instrumented, collector, caplog):
    collector.status = 503
    telemetry = instrumented(otlp_endpoint=collector.url)
    runs(10)
    telemetry.provider.get_tracer("other").start_span("\ud800").end()
    runs(10)
    collector.status = lambda request: 413 if len(request.body) > 2000 else 200
    until(telemetry.provider.force_flush)
    assert ids_at(collector) == ids_of(span for span in telemetry.spans if span.name != "\ud800")
    assert len(collector.spans) == 40 and "refused a batch" in caplog.text
    caplog.clear()


def test_a_batch_that_always_fails_does_not_block_the_rest(instrumented, collector, caplog, monkeypatch):
    monkeypatch.setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1")
    collector.status = 500  # to all, which is an outage and costs no batch its place
    telemetry = instrumented(otlp_endpoint=collector.url)
    telemetry.provider.get_tracer("other").start_span("poison").end()
    runs(10)
    until(lambda: len(collector.refused) > 15)
    assert caplog.messages == []
    collector.status = lambda request: 500 if b"poison" in request.body else 200
    until(telemetry.provider.force_flush)
    assert sorted(ids_at(collector)) == sorted(ids_of(telemetry.spans[1:]))
    assert "keeps failing on one batch" in caplog.text
    caplog.clear()


def test_a_new_thread_does_not_send_what_a_stopped_one_is_still_sending(instrumented, collector):
    collector.delay = answer = threading.Event()
    telemetry = instrumented(otlp_endpoint=collector.url)
    runs(2)
    until(lambda: collector.requests)
    stop_threads()  # as when gevent patches them
    runs(2)
    assert telemetry.provider.force_flush(100) is False
    answer.set()
    assert ids_of(telemetry.spans) == ids_at(collector)


def test_a_long_outage_is_told_once(instrumented, collector, caplog, monkeypatch):
    monkeypatch.setattr(losses, "OUTAGE_SECONDS", 0)
    collector.status = 503
    telemetry = instrumented(otlp_endpoint=collector.url)
    runs(2)
    until(lambda: len(collector.refused) > 3)
    collector.status = 200
    until(telemetry.provider.force_flush)
    lumen_otel.uninstrument()
    (warning,) = caplog.messages
    assert warning.endswith("takes no spans (503). They are kept, and sent when it does.")
    caplog.clear()


def test_at_exit_a_collector_that_answers_slowly_is_waited_for(instrumented, collector, monkeypatch):
    monkeypatch.setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "4")
    collector.delay = 0.5
    telemetry = instrumented(otlp_endpoint=collector.url)
    runs(1)
    assert telemetry.provider.force_flush()
    runs(3)
    export.drain(timeout=0.45)
    assert len(collector.spans) == 8


@on_linux
@pytest.mark.parametrize("capture", ["full", "metadata_only"])
def test_the_backlog_holds_no_content_that_the_journal_may_not(instrumented, collector, monkeypatch, capture):
    monkeypatch.setenv(CONTENT, "SPAN_ONLY")
    monkeypatch.setattr(queue, "MAX_QUEUE_BYTES", 30_000)
    collector.status = 503
    telemetry = instrumented(otlp_endpoint=collector.url, content_capture=capture)
    runs(30)
    assert b"look_up" in backlog_on_disk() and (b"PLANTED" in backlog_on_disk()) == (capture == "full")
    collector.status = 200
    until(telemetry.provider.force_flush)
    tools = [attributes_of(span) for span in collector.spans if span.name == "execute_tool look_up"]
    is_whole = ["PLANTED" in tool.get("gen_ai.tool.call.arguments", "") for tool in tools]
    assert is_whole == ["lumen.content.cut" not in tool for tool in tools] and len(tools) == 30
    assert all(is_whole[:4]) and all(is_whole) == (capture == "full") and backlog_on_disk() == b""


def test_without_a_disk_memory_takes_what_it_may(instrumented, collector, recordings, monkeypatch, caplog):
    monkeypatch.setattr(queue, "MAX_QUEUE_BYTES", 60_000)
    recordings.path.write_text("a file is in the way")
    collector.delay = answer = threading.Event()
    telemetry = instrumented(otlp_endpoint=collector.url)
    runs(50)
    answer.set()
    assert telemetry.provider.force_flush()
    lumen_otel.uninstrument()
    assert 19 <= len(collector.spans) < 50
    assert f"no room for more, so {100 - len(collector.spans)} spans were not exported" in caplog.text
    caplog.clear()


def test_a_backlog_keeps_its_order_and_its_bound(tmp_path, monkeypatch):
    for name, value in {"FILE_BYTES": 500, "MAX_BYTES": 5000, "RETRY_SECONDS": 0}.items():
        monkeypatch.setattr(backlog, name, value)
    dice, held, expected, refusals = random.Random(0), backlog.Backlog(Layout(tmp_path)), [], 0
    for turn in range(3000):
        if dice.random() < (0.9 if turn // 300 % 2 else 0.4):
            is_kept = held.put(entry := dice.randbytes(dice.randrange(200)))
            expected += [entry] * is_kept
            refusals += not is_kept
        else:
            taken = held.take(most=3, most_bytes=dice.choice([1, 150, 1000]))
            assert taken == expected[: len(taken)] and bool(taken) == bool(expected) and len(taken) <= 3
            del expected[: len(taken)]
        assert len(held) == len(expected) and sum(map(len, expected)) < 5200
    held.clear()
    assert refusals and os.listdir(Layout(tmp_path).journal) == [".gitignore"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_leaves_its_parents_backlog_alone(programs, collector, provider):
    collector.status = lambda request: 200 if len(provider.requests) == 20 else 503
    source = """
        for _ in range(10):
            ask()
        if os.fork() == 0:
            for _ in range(10):
                ask()
        else:
            assert os.wait()[1] == 0
        """
    programs.instrumented(source, prelude=LIGHT_PRELUDE, OTEL_EXPORTER_OTLP_ENDPOINT=collector.url)
    calls = [span.span_id for span in collector.spans if span.name.startswith("chat")]
    assert len(calls) == len(set(calls)) == 20


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_pool_waits_for_its_idle_workers_export_and_kills_a_busy_one_at_once(programs, collector):
    collector.delay = 0.3
    source = """
        import multiprocessing, signal, lumen_otel

        def work(number):
            return lumen_otel.tool(lambda: signal.getsignal(signal.SIGTERM), name="work")()

        with lumen_otel.trace("jobs"), multiprocessing.get_context("fork").Pool(2) as pool:
            assert set(pool.map(work, range(40), chunksize=1)) == {signal.SIG_DFL}
        """
    programs.instrumented(source, prelude="", OTEL_EXPORTER_OTLP_ENDPOINT=collector.url, OTEL_BSP_MAX_QUEUE_SIZE="99")
    assert len(set(ids_at(collector))) == len(collector.spans) == 41


OVER_GRPC = """
import os, time, grpc
from concurrent.futures import ThreadPoolExecutor
from opentelemetry import trace
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages, trace_service_pb2_grpc as service
from lumen_otel import tool

codes, taken = ["UNAVAILABLE", "UNAVAILABLE"], []

class Collector(service.TraceServiceServicer):
    def Export(self, request, context):
        if codes:
            context.abort(grpc.StatusCode[codes.pop()], "not now")
        taken.extend(span.span_id for span in request.resource_spans[0].scope_spans[0].spans)
        return messages.ExportTraceServiceResponse()

server = grpc.server(ThreadPoolExecutor(1), options=[("grpc.max_receive_message_length", 5000)])
service.add_TraceServiceServicer_to_server(Collector(), server)
server.add_insecure_port(os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"].removeprefix("http://"))
server.start()
for _ in range(100):
    tool(lambda: 1)()
while not trace.get_tracer_provider().force_flush():
    pass
codes.append("UNAUTHENTICATED")
tool(lambda: 1)()
print(trace.get_tracer_provider().force_flush(), len(taken), len(set(taken)), flush=True)
os._exit(0)
"""


def test_over_grpc_an_outage_and_a_size_limit_lose_nothing_and_a_refusal_is_final(environment, programs):
    scripts = environment("distro-grpc").path / "bin"
    _, program = programs.write(OVER_GRPC, prelude="")
    variables = {"ENDPOINT": f"http://127.0.0.1:{unused_port()}", "PROTOCOL": "grpc"}
    done = programs.execute(
        [scripts / "python", "-m", "lumen_otel", "run", "--", scripts / "python", program],
        quiet=False,
        OTEL_PYTHON_EXPORTER_OTLP_GRPC_RETRYABLE_ERROR_CODES="ABORTED",  # so that it is Lumen that tries again
        **{f"OTEL_EXPORTER_OTLP_{name}": value for name, value in variables.items()},
    )
    assert done.stdout.split() == ["False", "100", "100"] and "refused a batch (UNAUTHENTICATED)" in done.stderr
