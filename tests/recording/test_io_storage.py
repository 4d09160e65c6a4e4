"""I/O is stored only for what becomes a run, within bounds, and never with its credentials."""

import asyncio
import os
import subprocess
import threading
from pathlib import Path

import httpx
import pytest
from aiohttp import test_utils, web
from opentelemetry.trace import SpanKind

import lumen_otel
from lumen_otel.integrations.http.private_traffic import changes_something, is_private, url_without_credentials
from lumen_otel.recording import current, implicit_run, io_log
from lumen_otel.recording.outside import admitted
from lumen_otel.replay.io_script import unanswerable_io
from lumen_otel.replay.plan import Plan
from lumen_otel.replay.script import Script
from tests.support.replies import Reply, json_reply
from tests.support.shop_api import CLIENTS, Shop


@lumen_otel.tool
def think():
    return "done"


def paths(run):
    return [span.name.partition("/")[2] or span.name for span in run.spans if span.kind == "io"]


@pytest.mark.parametrize("masking", ["credentials", "none"])
def test_no_planted_credential_is_in_any_stored_or_exported_byte(
    masking, shop, record, recordings, lumen, collector, monkeypatch
):
    monkeypatch.setenv("LUMEN_REDACT", masking)
    shop.routes["/oauth/token"] = lambda request: json_reply({"access_token": "PLANTED-reply", "scope": "PLANTED"})
    shop.routes["/grants"] = lambda request: json_reply({"refresh_token": "PLANTED-refresh"})
    shop.routes["/echo"] = lambda request: json_reply(
        {"visible": "an answer", "seen": [request.headers["authorization"], request.headers["cookie"], request.path]},
        set_cookie="sid=PLANTED-set-cookie",
        x_auth_token="PLANTED-header",
        location="https://user:PLANTED@example.com/a?X-Amz-Signature=PLANTED#access_token=PLANTED",
    )
    headers = {"Authorization": "Bearer PLANTED-bearer", "Cookie": "sid=PLANTED-cookie", "X-Api-Key": "PLANTED"}

    def program():
        for send in CLIENTS.values():
            send("POST", shop.url + "/oauth/token", b"client_secret=PLANTED")
            send("POST", shop.url + "/connect", b"grant_type=password&password=PLANTED")
            send("POST", shop.url + "/grants", b"{}")
            send("GET", shop.url + "/echo?api_key=PLANTED-parameter&page=1", None, headers)

    run, error = record(program)
    lumen("export", run, "-o", "run.jsonl")
    lumen("push", run, "--endpoint", collector.url, "--content")

    assert error is None and paths(recordings.run) == ["grants", "echo"] * len(CLIENTS)
    for stored in (recordings.every_byte(), Path("run.jsonl").read_bytes(), collector.received_bytes):
        assert b"an answer" in stored and b"PLANTED" not in stored


def test_io_goes_over_otlp_only_with_content_and_is_deleted_with_its_run(
    api, instrumented, recordings, lumen, collector
):
    telemetry = instrumented()
    api.get("/the-path")
    with lumen_otel.trace("support") as run:
        api.post("/the-path", content="the-body")
    lumen_otel.uninstrument()
    lumen("push", run.trace_id, "--endpoint", collector.url)

    assert len(telemetry.spans) == len(collector.spans) == 1
    assert b"the-body" in recordings.every_byte()
    lumen("delete", run.trace_id)
    assert b"the-" not in recordings.every_byte() + collector.received_bytes


@pytest.mark.parametrize("file", ["run.jsonl", "run.html"])
def test_an_export_replays_its_io_and_so_does_its_import(file, api, shop, record, lumen):
    def program():
        return api.get("/picture").content, api.post("/refunds", json={"order": "A1"}).json(), think()

    run, result = record(program)
    lumen("export", run, "-o", file, "--no-open", "--keep-personal")
    lumen("import", file, "--trace-dir", "elsewhere")

    for name, folder in ((file, "empty"), (run, "elsewhere")):
        with lumen_otel.replaying(name, trace_dir=folder):
            assert program() == result
    assert len(shop.requests) == 2


def test_a_masked_export_leaves_out_a_download_that_masking_cannot_read(api, shop, record, lumen):
    shop.routes["/invoice"] = lambda request: Reply([b"%PDF-1.7 (Ann Lee)"], content_type="application/pdf")
    run, _ = record(lambda: (api.get("/orders"), api.get("/invoice")))
    lumen("export", run, "-o", "run.html", "--no-open")

    with pytest.raises(lumen_otel.ReplayDivergedError, match=r"/invoice .* binary .* --keep-personal"):  # noqa: SIM117
        with lumen_otel.replaying("run.html", trace_dir="empty"):
            assert api.get("/orders").json() == {"number": 1}
            api.get("/invoice")


def test_secrets_of_no_known_shape_are_not_stored_and_need_not_be_the_same_in_a_replay(
    api, shop, record, recordings, monkeypatch
):
    shop.routes["/echo"] = lambda request: json_reply({"seen": request.body.decode()})

    def program():
        key, other = os.environ["RATES_KEY"], os.environ["NOT_NAMED_SO"]
        api.get(f"/v6/{key}/latest", params={"k": key})
        api.post("/echo", json={"login": key})
        api.post("/messages", data={"key": other, "pass": other, "text": "kept"})
        api.post(f"/hooks/{other}")
        subprocess.run(["echo", key], capture_output=True)
        return think()

    for name in ("RATES_KEY", "NOT_NAMED_SO"):
        monkeypatch.setenv(name, f"PLANTED0123456789{name}")
    run, _ = record(program)
    for name in ("RATES_KEY", "NOT_NAMED_SO"):
        monkeypatch.setenv(name, f"another0123456789{name}")

    assert b"kept" in recordings.every_byte() and b"PLANTED" not in recordings.every_byte()
    with lumen_otel.replaying(run):
        assert program() == "done"
    assert len(shop.requests) == 4


def test_a_test_records_its_io_and_replays_it(pytester, shop):
    pytester.makepyfile(f"""
        import urllib.request, pytest

        @pytest.mark.lumen
        def test_orders():
            assert urllib.request.urlopen("{shop.url}/orders").read() == b'{{"number": 1}}'
    """)
    quick = ["-pno:cacheprovider", "-pno:hypothesispytest", "-pno:langsmith_plugin"]

    pytester.runpytest_subprocess("--lumen-record", *quick).assert_outcomes(passed=1)
    pytester.runpytest_subprocess(*quick).assert_outcomes(passed=1)
    assert len(shop.requests) == 1


def test_a_process_that_makes_no_step_writes_nothing(api, instrumented):
    instrumented()
    api.post("/refunds")
    lumen_otel.uninstrument()

    assert not os.path.exists("traces")


def test_a_scripts_io_joins_the_run_that_follows_it_or_else_the_last(api, instrumented, recordings):
    instrumented()
    for name in ("first", "second"):
        api.get(f"/before-{name}")
        with lumen_otel.trace(name):
            think()
    api.post("/after")
    lumen_otel.uninstrument()

    assert [paths(run) for run in recordings.runs] == [["before-first"], ["before-second", "after"]]


def test_a_servers_request_keeps_its_io_only_if_it_makes_a_step(api, telemetry, recordings):
    tracer = telemetry.provider.get_tracer("a web framework")
    for path in ["health"] * 20 + ["orders"]:
        with tracer.start_as_current_span("GET", kind=SpanKind.SERVER):
            api.get(f"/{path}")
            if path == "orders":
                think()
                api.get("/later")

    assert len(current.recorder.io.waiting) <= 3
    lumen_otel.uninstrument()
    assert paths(recordings.run) == ["orders", "later"]


def test_in_a_server_that_no_library_traces_io_joins_only_its_own_requests_run(api, instrumented, recordings):
    in_bobs_run, may_end = threading.Event(), threading.Event()

    def chat(request):
        user = request.body.decode()
        api.get(f"/before-{user}")
        with lumen_otel.trace(user):
            think()
            if user == "bob":
                in_bobs_run.set()
                may_end.wait(30)
        api.post(f"/after-{user}")
        return json_reply({})

    def send(path, body):
        with admitted():  # as a browser would, unseen
            httpx.post(server.url + path, content=body)

    instrumented()
    api.get("/start-up")
    with Shop() as server:
        server.routes = {"/chat": chat, "/profile": lambda request: json_reply(api.post("/of-eve").json())}
        send("/profile", "eve")
        send("/chat", "ann")
        api.get("/background")
        (bob := threading.Thread(target=send, args=("/chat", "bob"))).start()
        assert in_bobs_run.wait(30)
        send("/profile", "eve")
        api.post("/background")
        may_end.set()
        bob.join()
    lumen_otel.uninstrument()

    assert [paths(run) for run in recordings.runs] == [
        ["start-up", "before-ann", "after-ann"],
        ["start-up", "before-bob", "after-bob"],
    ]


def test_an_asynchronous_server_keeps_apart_the_requests_of_one_connection(api, instrumented, recordings):
    workers, has_work = [], asyncio.Event()

    async def work_for_others():
        await has_work.wait()
        api.post("/later")

    async def handle(request):
        workers.append(asyncio.create_task(work_for_others()))
        await asyncio.to_thread(api.get, request.path)
        if request.path != "/eve":
            with lumen_otel.trace("support"):
                think()
        return web.Response()

    async def serve():
        async with test_utils.RawTestServer(handle) as server, httpx.AsyncClient() as browser:
            for user in ("eve", "ann", "eve", "bob"):
                with admitted():
                    await browser.get(str(server.make_url(f"/{user}")))
        has_work.set()
        await asyncio.gather(*workers)

    instrumented()
    asyncio.run(serve())
    lumen_otel.uninstrument()

    assert [paths(run) for run in recordings.runs] == [["ann"], ["bob"]]


@pytest.mark.parametrize(("bound", "size"), [("MAX_IO_CALLS", 2), ("MAX_BYTES_BETWEEN_STEPS", 250)])
def test_a_run_takes_only_so_much_io_until_its_next_step(bound, size, api, record, recordings, monkeypatch):
    monkeypatch.setattr(io_log, bound, size)

    def program():
        for number in range(6):
            api.post(f"/{number}", content="x" * 100)
        think()
        api.get("/next")

    run, _ = record(program)

    assert paths(recordings.run) == ["0", "1", "POST 127.0.0.1", "next"]
    (overflow,) = unanswerable_io(Script(Plan(run=run, trace_dir="traces", mode="fork", live_from=1)))
    assert "stands for every call like it" in overflow.why


def test_what_waits_is_bounded_and_a_resume_asks_about_the_overflow(api, instrumented, recordings, monkeypatch):
    monkeypatch.setattr(io_log, "MAX_WAITING_CALLS", 2)
    instrumented()
    for number in range(5):
        api.get(f"/{number}")
        api.post(f"/{number}")
    with pytest.raises(RuntimeError), lumen_otel.trace("support"):
        raise RuntimeError
    lumen_otel.uninstrument()

    assert paths(recordings.run) == ["0", "0", "POST 127.0.0.1"]
    (overflow,) = unanswerable_io(Script(Plan(run="last", trace_dir="traces", mode="resume")))
    assert "without its content" in overflow.why


def test_io_neither_keeps_an_implicit_run_going_nor_grows_it_without_bound(api, instrumented, recordings, monkeypatch):
    for module in (io_log, implicit_run):
        monkeypatch.setattr(module, "MAX_IO_CALLS", 2)
    instrumented()
    think()
    for number in range(4):
        api.get(f"/{number}")
    think()
    last_step_ns = current.recorder.last_activity_ns
    api.get("/next")

    assert current.recorder.last_activity_ns == last_step_ns
    lumen_otel.uninstrument()
    assert [paths(run) for run in recordings.runs] == [["0", "1", "GET 127.0.0.1"], ["next"]]


@pytest.mark.parametrize(
    ("variable", "value", "kept"),
    [
        ("LUMEN_CONTENT_CAPTURE", "metadata_only", ["GET 127.0.0.1", "POST 127.0.0.1"]),
        ("LUMEN_RECORD_IO_EXCLUDE", "127.0.0.*", ["POST 127.0.0.1"]),
        ("LUMEN_RECORD_IO", "false", []),
    ],
)
def test_settings_keep_content_out(variable, value, kept, api, shop, record, recordings, monkeypatch):
    monkeypatch.setenv(variable, value)
    shop.routes["/private"] = lambda request: json_reply({"private": 1}, x_note="private")
    record(lambda: (api.get("/private?private"), api.post("/private", content="private")))

    assert paths(recordings.run) == kept
    assert b"private" not in recordings.every_byte()


def asked(method, address, body=b"", **headers):
    host, slash, path = address.partition("/")
    encoded = {name.replace("_", "-").encode(): value.encode() for name, value in headers.items()}
    return is_private(method, host, slash + path, encoded, body)


def test_which_traffic_is_private():
    """Nothing is sent: these are only described."""
    private = [
        asked("GET", "169.254.169.254/anything"),
        asked("GET", "metadata.google.internal/"),
        asked("POST", "secretsmanager.eu-west-1.amazonaws.com/"),
        asked("POST", "localhost/", x_amz_target="AmazonSSM.GetParameters"),
        asked("GET", "shop.vault.azure.net/secrets/db"),
        asked("GET", "vault.internal/v1/kv/data/db", x_vault_token="t"),
        asked("GET", "cluster/api/v1/namespaces/shop/secrets/db"),
        asked("POST", "github.com/login/oauth/access_token"),
        asked("POST", "auth.example/x", b'{"grant_type": "client_credentials"}'),
        asked("POST", "o1.ingest.us.sentry.io/api/2/envelope/"),
        asked("POST", "us.i.posthog.com/batch/"),
        asked("POST", "api.smith.langchain.com/runs/batch", user_agent="langsmith-py/0.4"),
        asked("POST", "collector/v1/logs", content_type="application/x-protobuf"),
        asked("POST", "collector/custom", user_agent="OTel-OTLP-Exporter-Python/1.38"),
    ]
    ordinary = [
        asked("POST", "sentry.io/api/0/issues/1/comments/"),
        asked("GET", "api.smith.langchain.com/commits/-/support/latest", user_agent="langsmith-py/0.4"),
        asked("POST", "api.example/v1/logs", b'{"hours": 8}'),
        asked("POST", "api.stripe.com/v1/tokens"),
        asked("POST", "localhost/", x_amz_target="AmazonSSM.SendCommand"),
        asked("PUT", "sts.s3.amazonaws.com/report"),
    ]

    assert (private, ordinary) == ([True] * len(private), [False] * len(ordinary))


@pytest.mark.parametrize(
    ("method", "address", "target", "changes"),
    [
        ("POST", "shop.example/v1/auth/reset-password", "", True),
        ("DELETE", "shop.example/users/7/token", "", True),
        ("POST", "vault.internal/v1/secret/data/db", "", True),
        ("POST", "cluster/api/v1/namespaces/shop/secrets", "", True),
        ("PUT", "shop.vault.azure.net/secrets/db", "", True),
        ("POST", "secretsmanager.eu-west-1.amazonaws.com/", "secretsmanager.RotateSecret", True),
        ("POST", "secretsmanager.eu-west-1.amazonaws.com/", "secretsmanager.GetSecretValue", False),
        ("POST", "vault.internal/v1/auth/userpass/login/ann", "", False),
        ("PUT", "vault.internal/v1/auth/token/renew-self", "", False),
        ("PUT", "metadata/latest/api/token", "", False),
        ("POST", "shop.example/oauth/token", "", False),
        ("POST", "us.i.posthog.com/batch/", "", False),
    ],
)
def test_which_private_traffic_changes_something(method, address, target, changes):
    """Nothing is sent: these are only described."""
    host, slash, path = address.partition("/")
    assert asked(method, address)
    assert changes_something(method, host, slash + path, {b"x-amz-target": target.encode()}) == changes


def test_a_resume_asks_before_it_changes_a_secret_again(api, record, recordings):
    def program():
        api.post("/v1/secret/data/db", json={"value": "PLANTED"})
        think()
        raise RuntimeError

    run, _ = record(program)

    (asked_about,) = unanswerable_io(Script(Plan(run=run, trace_dir="traces", mode="resume")))
    assert asked_about.span.name == "POST 127.0.0.1" and b"PLANTED" not in recordings.every_byte()


@pytest.mark.parametrize(
    "url",
    [
        "https://hooks.slack.com/triggers/T01/kept/{}",
        "https://hooks.zapier.com/hooks/catch/123/{}/kept",
        "https://hook.eu1.make.com/{}?kept",
        "https://shop.webhook.office.com/webhookb2/{0}@{0}/kept/{0}",
        "https://maker.ifttt.com/trigger/kept/with/key/{}",
        "https://api.telegram.org/file/bot1:{}/kept",
        "https://n8n.example/kept0123456789kept0123/webhook/{}",
    ],
)
def test_a_webhooks_token_is_taken_out_of_its_path(url):
    left = url_without_credentials(url.format("PLANTED0123456789abcdef"))
    assert "PLANTED" not in left and left.count("kept") == url.count("kept")


def test_a_url_without_credentials_is_left_as_it_is():
    for url in ("/a?key=order-17&code=DE&pageToken=abc#top", "https://example.com/@me?q=a%20b"):
        assert url_without_credentials(url) == url
