"""Under each real server and framework, a request is a run with its route, its user, its input and its response."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from lumen_otel.core.model import attributes as names
from tests.support.processes import PATIENCE_SECONDS, eventually, serving
from tests.support.servers import unused_port
from tests.support.serving import stored_request

# With no SDK, since each server is a process or two to start.
COMMON = """
import json, os, signal, urllib.request

def post(url, body):
    request = urllib.request.Request(url, json.dumps(body).encode(), {"content-type": "application/json"})
    with urllib.request.urlopen(request) as reply:
        return json.load(reply)

def answer(body):
    user = json.loads(body)["user"]
    post(os.environ["SHOP"] + "/" + user, {})
    asked = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Say hello."}], "user": user}
    reply = post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", asked)
    if user == "unlucky":
        raise KeyError("order")
    if user == "fatal":
        os.kill(os.getpid(), signal.SIGKILL)
    return reply["choices"][0]["message"]["content"]

post(os.environ["SHOP"] + "/prompts", {})
"""
APPS = {
    "flask": """
        import flask
        app = flask.Flask(__name__)

        @app.post("/orders/<int:id>")
        def order(id):
            body = flask.request.get_data()
            return answer(body) if id % 2 else (answer(body) for _ in "1")
    """,
    "django": """
        from django.conf import settings
        from django.core import asgi, wsgi
        from django.http import HttpResponse
        from django.urls import path
        settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["127.0.0.1"], SECRET_KEY="none")
        urlpatterns = [path("orders/<int:id>", lambda request, id: HttpResponse(answer(request.body)))]
        app, async_app = wsgi.get_wsgi_application(), asgi.get_asgi_application()
    """,
    "fastapi": """
        import fastapi, fastapi.responses
        async_app, orders = fastapi.FastAPI(), fastapi.APIRouter()

        @orders.post("/{id}", response_class=fastapi.responses.PlainTextResponse)
        def order(id: int, body: dict):
            return answer(json.dumps(body))

        async_app.include_router(orders, prefix="/orders")
    """,
    "tornado": """
        import asyncio, sys, tornado.web

        class Order(tornado.web.RequestHandler):
            def post(self, id):
                self.write(answer(self.request.body))

        async def main():
            tornado.web.Application([(r"/orders/(?P<id>[0-9]+)", Order)]).listen(int(sys.argv[1]), "127.0.0.1")
            await asyncio.Event().wait()

        asyncio.run(main())
    """,
}
SERVERS = {
    "flask under Werkzeug": "flask --app agent run --port PORT",
    "flask under Waitress": "waitress-serve --listen 127.0.0.1:PORT agent:app",
    "flask under uWSGI": "uwsgi --http-socket 127.0.0.1:PORT --module agent:app --master --die-on-term --threads 2",
    "flask under Granian": "granian --interface wsgi --blocking-threads 2 --host 127.0.0.1 --port PORT agent:app",
    "django under gunicorn": "gunicorn --preload --threads 2 --bind 127.0.0.1:PORT --no-control-socket agent:app",
    "django under Daphne": "daphne --bind 127.0.0.1 --port PORT agent:async_app",
    "fastapi under Hypercorn": "hypercorn --workers 0 --bind 127.0.0.1:PORT agent:async_app",
    "fastapi under uvicorn, which exports": "uvicorn --port PORT agent:async_app",
    "tornado alone": "python agent.py PORT",
}
CREDENTIALS = {"Cookie": "sid=PLANTED-cookie", "Authorization": "Bearer PLANTED-bearer"}


@pytest.fixture
def exporting():
    """Only where a test says so."""


@pytest.mark.parametrize("server", SERVERS)
def test_each_request_is_a_run_even_one_that_kills_its_server(server, hosts, programs, shop, recordings, collector):
    def send(number, user):
        url = f"http://127.0.0.1:{port}/orders/{number}?token=PLANTED-parameter"
        return requests.post(url, json={"user": user}, headers=CREDENTIALS, timeout=PATIENCE_SECONDS)

    programs.write(APPS[server.split()[0]], prelude=COMMON)
    port, log = unused_port(), programs.folder / "server.log"
    program, *options = SERVERS[server].replace("PORT", str(port)).split()
    command = [hosts / "opentelemetry-instrument", hosts / program, *options]
    variables = {**os.environ, "SHOP": shop.url}
    if exports := server.endswith("exports"):  # with OpenTelemetry's instrumentation, whose span is the run's root
        variables["OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"] = f"{collector.url}/v1/traces"
    else:
        variables["OTEL_PYTHON_DISABLED_INSTRUMENTATIONS"] = "fastapi"
    with (
        log.open("w") as output,
        serving(command, port, env=variables, stdout=output, stderr=subprocess.STDOUT, start_new_session=True) as host,
    ):
        with ThreadPoolExecutor(2) as pool:
            assert [reply.text for reply in pool.map(send, (1, 2), ("ann", "bob"))] == ["Hello."] * 2
        assert requests.get(f"http://127.0.0.1:{port}/health", timeout=PATIENCE_SECONDS).status_code == 404
        assert send(3, "unlucky").status_code == 500
        eventually(lambda: all(run.status != "running" for run in recordings.runs), "the requests to end")
        with pytest.raises(requests.ConnectionError):
            send(5, "fatal")
        os.killpg(host.pid, signal.SIGKILL)  # before it has started another worker

    eventually(lambda: recordings.runs[-1].status == "crashed", "the worker to be gone")
    runs = {run.lead.labels.user_id: run for run in recordings.runs}
    statuses = {"ann": "completed", "bob": "completed", "unlucky": "failed", "fatal": "crashed"}
    assert ({user: run.status for user, run in runs.items()}, len(recordings.runs)) == (statuses, 4)
    for user, run in runs.items():
        request, response, _ = stored_request(recordings, run)
        assert (run.agent_id, request.body) == ("POST /orders/{id}", b'{"user": "%b"}' % user.encode())
        assert (names.UNIT in run.lead.details) != exports
        calls = [(call.name.partition("/")[2], names.IO_AT_STARTUP in call.details) for call in run.io]
        assert calls == [("prompts", True), (user, False)]
        assert statuses[user] != "completed" or (response.status, response.body) == (200, b"Hello.")
    assert b"PLANTED" not in recordings.every_byte() and "lumen:" not in log.read_text()
