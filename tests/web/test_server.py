"""The receiver, and whom the server refuses."""

import gzip
import socket
import subprocess

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from lumen_otel.sources.open import open_source
from lumen_otel.storage.otlp.codec.json_lines import encode_line
from lumen_otel.storage.otlp.codec.spans import Batch, OtlpSpan
from lumen_otel.web.protection import MAX_BODY_BYTES, Access
from tests.sources.ingest.spans import CHAIN, SDK_TRACE
from tests.support import replies
from tests.support.dashboard import Site, served
from tests.support.programs import LUMEN

CALL = {
    "gen_ai.operation.name": "chat",
    "gen_ai.provider.name": "openai",
    "gen_ai.request.model": replies.GPT,
    "gen_ai.usage.input_tokens": 1000,
    "gen_ai.usage.output_tokens": 100,
}
SPAN = OtlpSpan(trace_id="ab" * 16, span_id="cd" * 8, name="chat", start_ns=10**18, end_ns=10**18 + 5, attributes=CALL)
BODY = encode_line(Batch({"service.name": "sender"}, [SPAN]))
JSON, PROTOBUF = ({"content-type": f"application/{kind}"} for kind in ("json", "x-protobuf"))
ZIPPED = {**JSON, "content-encoding": "gzip"}


def post(site, body=BODY, headers=JSON):
    return site.request("/v1/traces", "POST", data=body, headers=headers)


def test_an_sdk_that_sends_span_by_span_makes_one_priced_run_in_one_segment(site, recordings):
    provider = TracerProvider(shutdown_on_exit=False)
    exporter = OTLPSpanExporter(f"{site.url}/v1/traces", compression=Compression.Gzip, timeout=60)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer, agent = provider.get_tracer("other"), {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "go"}
    with tracer.start_as_current_span("invoke_agent go", attributes=agent):
        for _ in range(3):
            tracer.start_span("chat", attributes=CALL).end()
    provider.shutdown()
    run = recordings.run
    assert (run.agent_id, run.status, len(run.steps), len(run.segments)) == ("go", "completed", 3, 1)
    assert run.total_cost_usd == pytest.approx(3 * replies.GPT_COST)


def test_a_second_librarys_trace_of_one_request_counts_once_though_it_is_sent_apart(site, recordings):
    answers = [post(site, encode_line(one)).status_code for one in (SDK_TRACE, CHAIN, SDK_TRACE)]
    assert answers == [200] * 3
    costs = {run.agent_id: run.total_cost_usd for run in open_source(recordings.path).runs() if run.steps}
    assert costs == {"chain": pytest.approx(replies.GPT_COST)}


def test_json_that_is_sent_twice_counts_once(site, recordings):
    answers = [post(site), post(site, gzip.compress(BODY), ZIPPED), post(site, b"{}")]
    assert [(answer.status_code, answer.json()) for answer in answers] == [(200, {})] * 3
    assert recordings.step.cost_usd == pytest.approx(replies.GPT_COST)


def test_what_was_acknowledged_survives_a_kill(recordings):
    command = [*LUMEN, "dashboard", "--port", "0", "--no-open"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert post(Site(process.stdout.readline().split()[-1].partition("/?")[0])).status_code == 200
        finally:
            process.kill()
    assert (recordings.run.trace_id, recordings.run.status) == (SPAN.trace_id, "completed")


def test_bad_and_oversized_bodies_are_refused_and_nothing_is_stored(site, recordings):
    too_much = b" " * MAX_BODY_BYTES + BODY
    refusals = [
        (post(site, BODY[:-9]), 400, "not OTLP"),
        (post(site, b"\xff\xfe"), 400, "not OTLP"),
        (post(site, gzip.compress(BODY)[:-9], ZIPPED), 400, "gzip"),
        (post(site, headers={"content-type": "text/plain"}), 415, "content type"),
        (post(site, headers={**JSON, "content-encoding": "br"}), 415, "encoding"),
        (post(site, gzip.compress(too_much, 1), ZIPPED), 413, "32 MiB"),
        (post(site, iter([too_much])), 413, "32 MiB"),
    ]
    for response, status, words in refusals:
        assert response.status_code == status and words in response.json()["message"]
    assert "not OTLP" in Status.FromString(post(site, b"\xff", PROTOBUF).content).message
    assert recordings.runs == []


def test_a_directory_that_cannot_be_written_tells_the_sender_to_retry(site, recordings):
    recordings.path.write_text("a file is in the way")
    assert post(site).status_code == 503
    recordings.path.unlink()
    assert (post(site).status_code, recordings.run.trace_id) == (200, SPAN.trace_id)


def test_a_dashboard_over_a_file_stores_nothing(recordings, tmp_path):
    (file := tmp_path / "spans.jsonl").write_bytes(BODY)
    with served(recordings.path, source=open_source(file)) as site:
        assert (post(site).status_code, site.json("runs")["matched"], recordings.runs) == (405, 1, [])


def test_other_hosts_and_other_sites_are_refused(site, recordings):
    for host, status in (
        ("evil.example", 403),
        ("localhost.evil.example:1", 403),
        ("localhost:1", 200),
        ("[::1]", 200),
    ):
        assert site.request("/api/runs", headers={"host": host}).status_code == status
    for headers in ({"origin": "http://localhost:1"}, {"origin": "null"}, {"sec-fetch-site": "cross-site"}):
        assert post(site, headers={**JSON, **headers}).status_code == 403
    assert recordings.runs == []
    page = site.request("/", headers={"sec-fetch-site": "cross-site"})  # a link from elsewhere
    policy = page.headers["content-security-policy"]
    assert page.status_code == 200 and "script-src 'self';" in policy and "unsafe" not in policy


def test_a_chosen_token_guards_sending_too(tmp_path):
    # The access is that of a wide bind; the socket is on loopback all the same.
    with served(tmp_path / "traces", Access("0.0.0.0", "s3;cret", ("lumen.example",))) as site:
        paths = ("/api/site", "/api/runs?token=no", "/api/runs", "/elsewhere")
        assert {site.request(path).status_code for path in paths} == {401}
        assert post(site).status_code == 401
        bearer = {"authorization": "Bearer s3;cret"}
        assert post(site, headers={**JSON, **bearer}).status_code == 200
        for host, status in (("lumen.example", 200), ("192.0.2.1:9700", 200), ("evil.example", 403)):
            assert site.request("/", headers={**bearer, "host": host}).status_code == status
        assert not site.request("/", params={"token": "s3;cret"}).cookies
        assert site.json("runs", token="s3;cret")["matched"] == 1


def test_the_command_refuses_a_wide_bind_without_a_token_and_a_port_in_use(lumen):
    assert "token is required" in lumen("dashboard", "--host", "0.0.0.0", status=2).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in lumen("dashboard", "--port", str(taken.getsockname()[1]), status=1).stderr
