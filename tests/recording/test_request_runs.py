"""Each request that makes a step is one run, named by its route, and the app is none the wiser."""

import asyncio
import gc
import io
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from wsgiref.util import FileWrapper

import anthropic
import httpx
import openai
import pytest
from aiohttp import test_utils, web
from opentelemetry import context as otel_context
from opentelemetry import propagate
from opentelemetry.trace import SpanKind
from starlette.applications import Starlette
from starlette.background import BackgroundTask
from starlette.responses import PlainTextResponse, StreamingResponse
from starlette.routing import Mount, Route, WebSocketRoute

import lumen_otel
from lumen_otel import BudgetExceededError, scope, trace
from lumen_otel.core.model import attributes as names
from lumen_otel.core.redaction.masker import Masker
from lumen_otel.distro.hosts.served_request import request_name, route_of
from lumen_otel.distro.hosts.wsgi import serve_wsgi
from lumen_otel.integrations.http.served_content import Head, request_fields
from lumen_otel.recording import io_log, units
from lumen_otel.recording.outside import admitted
from tests.support.processes import eventually
from tests.support.programs import LIGHT_PRELUDE
from tests.support.replies import CLAUDE, GPT, GPT_COST, HELLO, json_reply
from tests.support.serving import call_asgi, call_wsgi, environ_of, start_wsgi, stored_request
from tests.support.shop_api import Shop


@lumen_otel.tool
def think():
    return "done"


@pytest.fixture
def chat(provider):
    client = openai.OpenAI()
    return lambda **options: client.chat.completions.create(model=GPT, messages=HELLO, max_tokens=100, **options)


def app_doing(work, status="200 OK"):
    def app(environ, start_response):
        work()
        start_response(status, [("Content-Type", "text/plain")])
        return [b"Hello."]

    return app


def summary(recordings):
    lumen_otel.uninstrument()
    return [(run.agent_id, run.status, len(run.steps)) for run in recordings.runs]


def test_a_request_that_makes_no_step_leaves_nothing_on_disk_or_in_memory(telemetry, api, recordings):
    alive = []

    def work():
        alive.append(weakref.ref(units.unit_in(otel_context.get_current())))
        api.post("/audit")

    async def asgi_app(scope, receive, send):
        work()
        await PlainTextResponse((await receive())["body"])(scope, receive, send)

    def streaming_app(environ, start_response):
        yield from app_doing(work)(environ, start_response)

    call_wsgi(app_doing(work), "/health", b"body")
    call_wsgi(streaming_app)
    asyncio.run(call_asgi(asgi_app, "/health", b"body"))
    gc.collect()

    assert [reference() for reference in alive] == [None] * 3
    assert (summary(recordings), telemetry.spans, b"health" in recordings.every_byte()) == ([], (), False)


def test_customers_share_no_run_and_no_cap(instrumented, chat, recordings, monkeypatch):
    monkeypatch.setenv("LUMEN_MAX_COST_PER_RUN", str(GPT_COST * 1.28))
    instrumented()
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda n: call_wsgi(app_doing(lambda: chat(user=f"u{n}")), f"/orders/{n}"), range(8))
        assert list(answers) == [b"Hello."] * 8
    with pytest.raises(BudgetExceededError):
        call_wsgi(app_doing(lambda: (chat(), chat())), "/greedy")

    assert summary(recordings) == [("GET /orders/*", "completed", 1)] * 8 + [("GET /greedy", "stopped", 2)]
    served = {stored_request(recordings, run).request.path: run.lead.labels.user_id for run in recordings.runs}
    assert served == {**{f"/orders/{n}": f"u{n}" for n in range(8)}, "/greedy": None}


def test_a_runs_labels_are_what_its_steps_agree_on(telemetry, chat, recordings):
    def labelled(*steps):
        def work():
            for labels in steps:
                with scope(**labels):
                    think()

        return work

    def named_by_scope():
        with scope(user_id="di"):
            chat(user="a hash")

    ann = {"user_id": "ann", "session_id": "s1", "tags": {"plan": "pro", "phase": "draft"}}
    for work in (
        labelled(ann, {"tags": {"plan": "pro"}}),
        labelled({"user_id": "ann"}, {"user_id": "bob"}, {}),
        lambda: (think(), chat(extra_body={"safety_identifier": "cy"}), chat()),
        named_by_scope,
        lambda: anthropic.Anthropic().messages.create(
            model=CLAUDE, messages=HELLO, max_tokens=9, metadata={"user_id": "ed"}
        ),
    ):
        call_wsgi(app_doing(work))
    lumen_otel.uninstrument()

    runs = recordings.runs
    assert [(run.lead.labels.user_id, [step.labels.user_id for step in run.steps]) for run in runs] == [
        ("ann", ["ann", "ann"]),
        (None, ["ann", "bob", None]),
        ("cy", [None, "cy", "cy"]),
        ("di", ["di"]),
        ("ed", ["ed"]),
    ]
    assert (runs[0].lead.labels.session_id, runs[0].lead.labels.tags) == ("s1", {"plan": "pro"})
    roots = [span for span in telemetry.spans if span.kind is SpanKind.SERVER]
    assert [span.attributes["user.id"] for span in roots] == ["ann", "", "cy", "di", "ed"]


def test_a_users_budget_goes_by_the_requests_own_field(instrumented, chat, monkeypatch):
    monkeypatch.setenv("LUMEN_BUDGET_USD_PER_USER", str(GPT_COST * 1.28))
    instrumented()
    for user in ("ann", "bob"):
        call_wsgi(app_doing(lambda user=user: chat(user=user)))
    with pytest.raises(BudgetExceededError, match="user 'ann'"):
        call_wsgi(app_doing(lambda: chat(user="ann")))


def test_a_trace_names_its_requests_run_and_a_second_is_a_run_of_its_own(instrumented, chat, recordings, monkeypatch):
    monkeypatch.setenv("LUMEN_MAX_COST_PER_RUN", str(GPT_COST * 1.28))
    blocks = []

    def work():
        think()
        for name in ("support", "next job"):
            with trace(name, user_id=name, max_cost_usd=1) as block:  # an argument beats the setting
                chat(), chat()
            blocks.append(block)

    instrumented()
    call_wsgi(app_doing(work))

    assert summary(recordings) == [("support", "completed", 3), ("next job", "completed", 2)]
    for block, run in zip(blocks, recordings.runs, strict=True):
        assert (block.trace_id, block.total_cost_usd) == (run.trace_id, pytest.approx(2 * GPT_COST))
        assert (run.lead.labels.user_id, stored_request(recordings, run).response.body) == (run.agent_id, b"Hello.")


def test_a_500_or_an_exception_fails_the_run(telemetry, recordings):
    def work():
        think()
        raise KeyError("order")

    call_wsgi(app_doing(think, "503 Service Unavailable"))
    call_wsgi(app_doing(think, "404 Not Found"))
    with pytest.raises(KeyError):
        call_wsgi(app_doing(work))
    lumen_otel.uninstrument()

    assert [run.ending for run in recordings.runs] == ["failed with HTTP 503", None, "failed with KeyError: 'order'"]
    assert stored_request(recordings, recordings.runs[2]).response.error == "KeyError"


def test_a_streamed_response_is_followed_until_it_is_closed(telemetry, recordings):
    def app(environ, start_response):
        start_response("200 OK", [])
        try:
            with trace("support"):
                yield think().encode()
                yield think().encode()
        finally:
            think()

    whole, dropped = start_wsgi(app), start_wsgi(app)
    assert (next(whole), next(dropped), otel_context.get_current()) == (b"done", b"done", {})
    assert list(whole) == [b"done"]
    whole.close(), dropped.close()

    assert summary(recordings) == [("support", "completed", 3), ("support", "completed", 2)]
    responses = [stored_request(recordings, run).response for run in recordings.runs]
    assert [(response.body, response.complete) for response in responses] == [(b"donedone", True), (b"done", False)]


def test_the_server_gets_what_the_app_returned(telemetry):
    class Response(list):
        closed = 0

        def close(self):
            self.closed += 1

    for returned in ([b"a"], FileWrapper(io.BytesIO(b"a"))):
        assert start_wsgi(lambda *request, returned=returned: returned) is returned
    response = Response([b"a"])
    given = start_wsgi(lambda *request: response)
    assert (len(given), list(given), response.closed, given.close(), response.closed) == (1, [b"a"], 0, None, 1)
    assert not hasattr(start_wsgi(lambda *request: iter([b"a"])), "__len__")


def test_the_app_reads_its_input_in_any_way(telemetry, recordings):
    class Minimal:
        def read(self, size):
            return b""

    def app(environ, start_response):
        stream, buffer = environ["wsgi.input"], bytearray(4)
        assert isinstance(stream, io.BytesIO) and stream.read(2) == b"on" and stream.seek(0) == 0
        assert (stream.readinto(buffer), stream.readline()) == (4, b"two\n")
        think()
        assert (next(iter(stream)), stream.readlines()) == (b"three\n", [b"four"])
        think()
        assert stored_request(recordings).request.body == b"one\ntwo\nthree\nfour"  # as after a kill
        return []

    call_wsgi(app, "/lines", b"one\ntwo\nthree\nfour")
    environ = {**environ_of("/", b"x"), "wsgi.input": Minimal()}
    assert serve_wsgi(lambda environ, _: [hasattr(environ["wsgi.input"], "readinto")], environ, None) == [False]


def test_starlettes_requests_are_named_by_route_wherever_the_step_is_made(telemetry, recordings):
    async def pieces():
        yield think()

    async def socket(websocket):
        await websocket.accept()
        think()
        await websocket.receive_text()

    def early(app):
        async def middleware(scope, receive, send):
            scope["path"] == "/early/7" and think()
            await app(scope, receive, send)

        return middleware

    inner = [Route("/orders/{id:int}", lambda request: PlainTextResponse(think()))]
    routes = [
        Mount("/shops/{shop}", routes=inner),
        Route("/streamed", lambda request: StreamingResponse(pieces())),
        Route("/later", lambda request: PlainTextResponse("accepted", 202, background=BackgroundTask(think))),
        Route("/early/{id}", lambda request: PlainTextResponse("done")),
        WebSocketRoute("/rooms/{room}", socket),
    ]
    app = early(Starlette(routes=routes))

    async def serve():
        for path in ("/shops/acme/orders/7", "/streamed", "/later", "/early/7"):
            await call_asgi(app, path)
        with pytest.raises(Exception, match="1001"):
            await call_asgi(app, "/rooms/ann", kind="websocket")

    asyncio.run(serve())

    named = ["GET /shops/{shop}/orders/{id}", "GET /streamed", "GET /later", "GET /early/{id}", "WS /rooms/{room}"]
    assert summary(recordings) == [(name, "completed", 1) for name in named]
    assert [span.name for span in telemetry.spans if span.kind is SpanKind.SERVER] == named
    responses = [stored_request(recordings, run).response for run in recordings.runs[:4]]
    assert [(one.status, one.body) for one in responses] == [(200, b"done")] * 2 + [(202, b"accepted"), (200, b"done")]


def test_work_that_outlives_its_request_stays_in_its_run_for_a_while(telemetry, recordings, monkeypatch):
    def after_the_response(work):
        may_go = threading.Event()
        thread = threading.Thread(target=lambda: may_go.wait(30) and work())
        call_wsgi(app_doing(thread.start))
        may_go.set()
        thread.join()

    def two_jobs():
        for name in ("own job", "another's job"):
            with trace(name):
                think()

    after_the_response(think)
    after_the_response(two_jobs)
    monkeypatch.setattr(units, "MAX_IDLE_SECONDS", -1)
    after_the_response(think)

    assert [name for name, *_ in summary(recordings)][:3] == ["GET /orders/*", "own job", "another's job"]
    given = [any(span.name == "GET /orders/7" for span in run.inputs) for run in recordings.runs]
    assert (given, recordings.runs[3].lead.kind) == ([True, True, False, False], "process")
    assert stored_request(recordings, recordings.runs[0]).response.body == b"Hello."


def test_under_another_librarys_server_span_there_is_one_run_with_its_input_and_user(telemetry, chat, recordings):
    caller = "0af7651916cd43dd8448eb211c80319c"
    headers = {"traceparent": f"00-{caller}-b7ad6b7169203331-01"}

    def traced():
        token = otel_context.attach(propagate.extract(headers))
        with telemetry.provider.get_tracer("a framework").start_as_current_span("GET /theirs", kind=SpanKind.SERVER):
            chat(user="ann")
        otel_context.detach(token)
        think()  # as while Flask's response is streamed

    call_wsgi(app_doing(traced), "/theirs", b"", headers)
    call_wsgi(app_doing(think), "/ours", b"", headers)

    assert summary(recordings) == [("GET /theirs", "completed", 2), ("GET /ours", "completed", 1)]
    theirs, ours = recordings.runs
    assert (theirs.trace_id, theirs.lead.labels.user_id, ours.trace_id != caller) == (caller, "ann", True)
    request, response, _ = stored_request(recordings, theirs)
    assert (request.path, "traceparent" in request.headers, response.body) == ("/theirs", False, b"Hello.")


def test_a_child_process_records_into_its_requests_run_and_begins_none(instrumented, programs, recordings):
    command = programs.write("import lumen_otel; lumen_otel.instrument(); ask()", prelude=LIGHT_PRELUDE)
    instrumented()
    call_wsgi(app_doing(lambda: subprocess.run([sys.executable, "-Sc", ""], check=True)), "/idle")
    call_wsgi(app_doing(lambda: subprocess.run(command, check=True)), "/busy")

    assert summary(recordings) == [("GET /busy", "completed", 1)]
    assert (stored_request(recordings).response.body, b"/idle" in recordings.every_byte()) == (b"Hello.", False)


def test_what_a_script_does_through_a_test_client_is_its_own(telemetry, recordings):
    with httpx.Client(transport=httpx.WSGITransport(app_doing(think))) as client:
        client.get("http://shop/a"), client.get("http://shop/b")
    lumen_otel.uninstrument()
    assert (recordings.run.lead.kind, len(recordings.run.steps)) == ("process", 2)


@pytest.mark.parametrize("warms_up", [False, True])
def test_every_requests_run_has_the_start_up_within_a_bound(warms_up, instrumented, api, recordings, monkeypatch):
    monkeypatch.setattr(io_log, "MAX_START_UP_CALLS", 2)
    instrumented()
    api.get("/prompts")
    if warms_up:
        think()
    api.get("/flags"), api.get("/more")
    for path in ("/ann", "/bob", "/cy"):
        call_wsgi(app_doing(lambda path=path: (api.get(path), think())))
    lumen_otel.uninstrument()

    runs = recordings.runs[-3:]
    calls = [[(call.name.partition("/")[2], names.IO_AT_STARTUP in call.details) for call in run.io] for run in runs]
    start_up = [("prompts", True), ("flags", True)]
    assert calls == [
        [*start_up, *[("more", False)] * (not warms_up), ("ann", False)],
        [*start_up, ("bob", False)],
        [*start_up, ("cy", False)],
    ]
    assert len({recordings.exchanges(run.io[0])[0].received.body for run in runs}) == 1


def test_the_standard_librarys_server_gives_runs_too(telemetry, recordings):
    with Shop() as server, admitted():
        server.routes["/chat/7"] = lambda request: json_reply(think(), status=502)
        httpx.post(server.url + "/chat/7")
        eventually(lambda: [run.ending for run in recordings.runs] == ["failed with HTTP 502"], "the request to end")
    assert summary(recordings) == [("POST /chat/*", "failed", 1)]


def test_aiohttps_requests_are_runs_with_their_input(telemetry, recordings):
    async def order(request):
        return web.json_response([await request.json(), think()])

    async def serve():
        app = web.Application()
        app.router.add_post("/orders/{id}", order)
        async with test_utils.TestServer(app) as server, httpx.AsyncClient() as browser:
            with admitted():
                await browser.post(str(server.make_url("/orders/7?page=2")), content=b'{"a": 1}')

    asyncio.run(serve())

    assert summary(recordings) == [("POST /orders/{id}", "completed", 1)]
    request, response, _ = stored_request(recordings)
    assert (request.query, request.body, response.body) == ("page=2", b'{"a": 1}', b'[{"a": 1}, "done"]')


@pytest.mark.parametrize(
    ("path", "rule", "name"),
    [
        ("/", None, "/"),
        ("/users/ann/orders", None, "/users/*"),
        ("/api/v2/chat", None, "/api/v2/chat"),
        ("/7f3a9c51e2", None, "/*"),
        ("/orders/7", ("/orders/<int:id>", {"id": 7}), "/orders/{id}"),
        ("/orders/7/", (r"^orders/(?P<id>(\d)+)/$", {"id": 7}), "/orders/{id}/"),
        ("/t/A1/ask", ("/ask", {}, "/t/A1"), "/t/*/ask"),
    ],
)
def test_a_name_holds_no_id(path, rule, name):
    assert request_name("GET", path, rule and route_of(*rule)) == f"GET {name}"


@pytest.mark.parametrize(
    ("content_type", "body"),
    [
        (b"application/json", b'{"card": {"cardCvc": 737}, "otp": "737737", "count": 555}'),
        (b"application/x-www-form-urlencoded", b"cvv=737&mfa_code=737737&count=555"),
        (
            b"multipart/form-data; boundary=x",
            b'--x\r\ncontent-disposition: form-data; name="otp"\r\n\r\n737\r\n--x--555',
        ),
    ],
)
def test_a_requests_short_codes_are_left_out(content_type, body):
    head = Head("POST", "http", "/pay", "", "otp=737737", [(b"content-type", content_type)])
    stored = b"".join(request_fields(head, head.path, body, None, Masker([], {}, lambda: b"key")).values())
    assert b"737" not in stored and b"555" in stored
