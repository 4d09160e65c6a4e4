"""Spans reach a collector when one is named, and a bad collector costs the program nothing."""

import threading
import time

import openai
import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

import lumen_otel
from lumen_otel.core import faults
from lumen_otel.distro.export import queue as export_queue
from tests.support.programs import LIGHT_PRELUDE
from tests.support.replies import GPT, GPT_COST, HELLO
from tests.support.servers import attributes_of, unused_port

ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"
CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"


def ask(messages=HELLO):
    return openai.OpenAI().chat.completions.create(model=GPT, messages=messages)


def test_an_unchanged_program_exports_priced_spans_without_content(programs, collector, recordings):
    headers = {"OTEL_EXPORTER_OTLP_HEADERS": "x-team=a", "OTEL_SERVICE_NAME": "shop-agent"}
    programs.instrumented("ask()", **{ENDPOINT: collector.url}, **headers)
    chat, root = collector.spans
    assert (chat.name, root.name, chat.parent_span_id) == (f"chat {GPT}", "invoke_workflow agent", root.span_id)
    assert (chat.trace_id.hex(), chat.span_id.hex()) == (recordings.run.trace_id, recordings.step.span_id)
    assert attributes_of(chat)["lumen.cost.usd"] == pytest.approx(GPT_COST)
    request = collector.requests[0]
    assert (request.path, request.headers["x-team"]) == ("/v1/traces", "a")
    assert b"shop-agent" in request.body and b"ello" not in collector.received_bytes


def test_with_no_endpoint_nothing_but_the_model_is_contacted(programs, provider):
    done = programs.instrumented(
        """
        import atexit, sys
        sys.addaudithook(lambda event, args: event == "socket.connect" and print(args[1][1]))
        ask()
        """
    )
    assert done.stdout.split() == [str(provider.server_port)]


@pytest.mark.parametrize(
    ("variables", "exported"),
    [
        ({"LUMEN_OTLP_ENDPOINT": "{url}/"}, True),
        ({"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "{url}/v1/traces"}, True),
        ({ENDPOINT: "{url}", "OTEL_TRACES_EXPORTER": "otlp"}, True),
        ({ENDPOINT: "{url}", "OTEL_TRACES_EXPORTER": "none"}, False),
        ({ENDPOINT: "{url}", "LUMEN_OTLP_ENABLED": "false"}, False),
    ],
)
def test_the_variables_choose_the_export(variables, exported, instrumented, collector, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(url=collector.url))
    telemetry = instrumented()
    ask()
    assert telemetry.provider.force_flush()
    assert [request.path for request in collector.requests] == ["/v1/traces"] * exported


def test_one_flush_drains_every_queue(instrumented, collector, recordings):
    telemetry = instrumented(otlp_endpoint=collector.url)
    ask()
    assert telemetry.provider.force_flush()
    assert len(collector.spans) == len(recordings.trace_json()["steps"]) == 1


def test_spans_are_not_sent_twice_when_the_program_exports_to_the_same_place(instrumented, collector, monkeypatch):
    monkeypatch.setenv(ENDPOINT, collector.url)
    telemetry = instrumented()
    telemetry.provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
    ask()
    telemetry.provider.force_flush()
    assert len(collector.spans) == 1


@pytest.mark.parametrize("asked", [False, True])
def test_another_instrumentors_content_is_exported_only_when_asked(asked, instrumented, collector, monkeypatch):
    monkeypatch.setenv(CONTENT, "SPAN_ONLY" if asked else "NO_CONTENT")
    telemetry = instrumented(otlp_endpoint=collector.url)
    content = f"PROMPT 4242424242424242 data:image/png;base64,{'QUJD' * 500}"
    attributes = {"openinference.span.kind": "LLM", "llm.model_name": GPT, "input.value": content}
    with (
        pytest.raises(ValueError),
        telemetry.provider.get_tracer("other").start_as_current_span("call", attributes=attributes),
    ):
        raise ValueError(content + "\ud800")
    assert "PROMPT" in telemetry.span.attributes["input.value"]  # the program's own exporter is its own business
    assert attributes_of(collector.spans[0])["llm.model_name"] == GPT
    assert (b"PROMPT" in collector.received_bytes) == asked
    assert b"4242424242424242" not in collector.received_bytes and b"QUJDQUJD" not in collector.received_bytes


def test_batches_are_bounded_in_bytes(instrumented, collector, monkeypatch):
    monkeypatch.setenv(CONTENT, "SPAN_ONLY")
    telemetry = instrumented(otlp_endpoint=collector.url)
    for _ in range(12):
        ask([{"role": "user", "content": "long text " * 50_000}])
    assert telemetry.provider.force_flush()
    assert len(collector.spans) == 12 and max(len(request.body) for request in collector.requests) < 4 * 1024 * 1024


@pytest.mark.parametrize("prompts", [["a"] * 8000, ["漢" * 100_000]], ids=["grows when converted", "three-byte text"])
def test_batches_are_bounded_by_what_is_sent(instrumented, collector, monkeypatch, prompts):
    monkeypatch.setenv(CONTENT, "SPAN_ONLY")
    monkeypatch.setattr(export_queue, "MAX_BATCH_BYTES", limit := 500_000)
    telemetry = instrumented(otlp_endpoint=collector.url)
    with openai.OpenAI() as client:
        for _ in range(6):
            client.post("/completions", body={"model": GPT, "prompt": prompts}, cast_to=object)
    assert telemetry.provider.force_flush()
    sizes = [len(request.body) for request in collector.requests]
    assert len(collector.spans) == 6 and sum(sizes) > 2 * limit > max(sizes)


@pytest.mark.slow
def test_calls_do_not_wait_for_a_collector_that_never_answers(instrumented, collector, recordings, monkeypatch, caplog):
    collector.delay = answer = threading.Event()
    monkeypatch.setenv("OTEL_BSP_MAX_QUEUE_SIZE", "4")
    monkeypatch.setenv("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1")
    telemetry = instrumented(otlp_endpoint=collector.url)
    ask()
    while not collector.requests:
        time.sleep(0.01)
    for _ in range(9):
        ask()
    assert telemetry.provider.force_flush(50) is False
    lumen_otel.uninstrument()  # as at exit
    assert len(collector.requests) == 1  # all this while, the first batch was still waiting
    assert len(recordings.run.steps) == 10 and faults.counts["export"] == 1
    assert "did not answer in time, so up to 11 spans were not exported" in caplog.text
    assert [record.name for record in caplog.records if record.levelname == "WARNING"] == ["lumen_otel"]
    answer.set()
    caplog.clear()


def test_a_dead_collector_gives_one_warning(programs, recordings):
    endpoint = f"http://user:hunter2@127.0.0.1:{unused_port()}"
    done = programs.instrumented(
        "print(ask().choices[0].message.content)", prelude=LIGHT_PRELUDE, quiet=False, **{ENDPOINT: endpoint}
    )
    assert (done.stdout, done.stderr.count("\n"), recordings.run.status) == ("Hello.\n", 1, "completed")
    assert "not exported" in done.stderr and "hunter2" not in done.stderr


def test_a_forked_child_exports_its_own_spans_once(programs, collector):
    programs.instrumented(
        """
        import multiprocessing
        ask()
        client.close()
        client = openai.OpenAI()
        if "fork" in multiprocessing.get_all_start_methods():
            child = multiprocessing.get_context("fork").Process(target=ask)
            child.start()
            child.join()
        else:
            ask()
        """,
        **{ENDPOINT: collector.url},
    )
    assert sorted(span.name for span in collector.spans) == [f"chat {GPT}"] * 2 + ["invoke_workflow agent"]
