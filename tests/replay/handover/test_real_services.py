"""What services commonly do around their model calls: graphs, several runs, caches, uploads and streams."""

import functools
import io
import json
import os
import re
import shutil
import sqlite3
import sys
import urllib.request
from contextlib import closing
from pathlib import Path

import pytest

import lumen_otel
from lumen_otel.distro.hosts.wsgi import serve_wsgi
from lumen_otel.replay.handover.recorded import prepared_request, what_was_changed
from lumen_otel.replay.plan import Plan
from lumen_otel.replay.script import Script
from lumen_otel.storage.requests.served import http_request

SERVICE = """
import json, os, random, signal, sys
from wsgiref.simple_server import make_server
from lumen_otel import tool, trace

@tool
def refund(order, ticket):
    with open("refunds", "a") as file:
        file.write(order)
    return order

def app(environ, start_response):
    done = []
    for order in "ABC":
        with trace(f"job {order}"):
            if order == "C":
                refund("-", 0)
                if os.environ.get("CRASH"):
                    os.kill(os.getpid(), signal.SIGKILL)
            done.append(refund(order, random.random()))
    start_response("200 OK", [("content-type", "application/json")])
    return [json.dumps(done).encode()]

make_server("127.0.0.1", int(sys.argv[1]), app).serve_forever()
"""
GRAPH_SERVICE = """
import operator, sqlite3, sys
from typing import Annotated, TypedDict
from wsgiref.simple_server import make_server
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from lumen_otel import tool

class State(TypedDict):
    said: Annotated[list, operator.add]

@tool
def count(said):
    return str(len(said))

builder = StateGraph(State).add_node("count", lambda state: {"said": [count(state["said"])]}).add_edge(START, "count")
graph = builder.compile(SqliteSaver(sqlite3.connect("threads.db", check_same_thread=False)))

def app(environ, start_response):
    said = graph.invoke({"said": ["hi"]}, {"configurable": {"thread_id": "ann"}})["said"]
    start_response("200 OK", [])
    return [" ".join(said).encode()]

make_server("127.0.0.1", int(sys.argv[1]), app).serve_forever()
"""


@lumen_otel.tool
def lookup(*given):
    return "found"


def serve(work, body=b"", content_type="text/plain", answers_with="text/plain"):
    def app(environ, start_response):
        environ["wsgi.input"].read(len(body))
        answer = work()
        start_response("200 OK", [("Content-Type", answers_with)])
        return [answer if isinstance(answer, bytes) else b"ok"]

    request = {"REQUEST_METHOD": "POST", "PATH_INFO": "/", "CONTENT_TYPE": content_type}
    request |= {"CONTENT_LENGTH": str(len(body)), "wsgi.input": io.BytesIO(body)}
    list(serve_wsgi(app, request, lambda *head: None))


def test_a_graphs_later_turn_starts_from_its_recorded_state_and_leaves_the_real_thread_alone(in_production, lumen):
    Path("service.py").write_text(GRAPH_SERVICE)
    with in_production(f"{sys.executable} service.py {{port}}") as post:
        answers = [post("/", "") for _ in range(2)]
    with closing(sqlite3.connect("threads.db")) as threads:
        before = threads.execute("select * from checkpoints").fetchall()
        assert lumen("replay", "last", "--", *post.command).stdout == f"{answers[1]}\n" == "hi 1 hi 3\n"
        assert threads.execute("select * from checkpoints").fetchall() == before


def test_a_request_with_several_runs_is_resumed_once_and_replays_from_any_ones_export(in_production, lumen, recordings):
    Path("service.py").write_text(SERVICE)
    with in_production(f"{sys.executable} service.py {{port}}", CRASH="1") as post, pytest.raises(OSError):
        post("/", "")
    first, _, last = (run.trace_id for run in recordings.runs)
    assert lumen("resume", last, "--", *post.command).stdout == '["A", "B", "C"]\n'
    assert "already resumed" in lumen("resume", first, "--", *post.command, status=1).stderr
    lumen("export", recordings.runs[-2].trace_id, "-o", "job.jsonl")
    shutil.rmtree(recordings.path)
    assert "The response is the recorded one." in lumen("replay", "job.jsonl", "--", *post.command).stderr
    assert Path("refunds").read_text() == "AB-C"


def test_an_export_leaves_out_the_jobs_of_other_users_and_says_nothing_of_other_requests(telemetry, recordings, lumen):
    def jobs():
        for user in ("ann", "bob", "ann"):
            with lumen_otel.scope(user_id=user), lumen_otel.trace("job"):
                lookup(f"order of {user}")

    serve(jobs)
    serve(lookup)
    exported = lumen("export", recordings.runs[2].trace_id, "-o", "ann.jsonl")
    assert "and 1 other run" in exported.stdout and "Left out 1 other run that" in exported.stderr
    assert "order of bob" not in Path("ann.jsonl").read_text()
    assert "Left out" not in lumen("export", "last", "-o", "other.jsonl").stderr


def fetch(path):
    with urllib.request.urlopen(os.environ["API"] + path) as response:
        return response.read()


@functools.cache
def settings():
    return fetch("/settings")


@functools.cache
def profile(user):
    return fetch(f"/users/{user}")


@functools.cache
def serve_everyone():
    for user in ("ann", "bob"):
        serve(lambda: lookup(fetch(f"/users/{user}")))  # noqa: B023


def test_a_cached_function_around_the_server_shares_nothing(telemetry, recordings, web_api):
    serve_everyone()
    assert [sum(span.kind == "io" for span in run.spans) for run in recordings.runs] == [1, 1]


def test_later_requests_get_the_latest_of_what_is_cached_for_all_and_nothing_of_a_users(telemetry, recordings, web_api):
    for user in ("ann", "bob", "bob"):
        serve(lambda: lookup(settings(), profile(user)))  # noqa: B023
    settings.cache_clear()
    serve(settings)  # it makes no step
    serve(lambda: lookup(settings()))

    def fetched(run):
        script = Script(Plan(run=run.trace_id, trace_dir=str(recordings.path)))
        answers = (script.exchanges[span.span_id][0].received for span in run.spans if span.kind == "io")
        return sorted(json.loads(answer.body)["number"] for answer in answers)

    assert [fetched(run) for run in recordings.runs] == [[0, 1], [0, 2], [0], [3]]


def test_a_page_holds_no_personal_data_from_an_upload_or_a_stream(telemetry, recordings, lumen):
    def exported(answer=b"ok", **request):
        serve(lambda: lookup() and answer, **request)
        lumen("export", "last", "-o", "page.html", "--no-open")
        given = Script(Plan(run="page.html", trace_dir="empty")).given
        return http_request(given.fields), given

    head = b'--cut\r\nContent-Disposition: form-data; name="%b"\r\n\r\n'
    form = head % b"email" + b"ann@corp-mail.com\r\n" + head % b"cv" + b"\xff bob@corp-mail.com\r\n--cut--\r\n"
    request, given = exported(body=form, content_type="multipart/form-data; boundary=cut")
    assert re.sub(rb"email:\w+", b"email", request.body) == (
        head % b"email" + b"[masked:email]\r\n" + head % b"cv" + b"[masked:file]\r\n--cut--\r\n"
    )
    request, given = exported(b"%PDF Ann Lee", body=b"\xff Ann Lee")
    assert (request.body, given.response.body) == (b"", None) and "--keep-personal" in request.body_lack
    _, given = exported(b"data: ann@corp\n\ndata: -mail.com\n\n", answers_with="text/event-stream")
    assert given.response.body is None


def test_a_password_beside_an_upload_counts_as_masked(telemetry, recordings):
    form = b'--cut\r\nContent-Disposition: form-data; name="password"\r\n\r\nhunter2\r\n--cut\r\n\r\n\xff\r\n--cut--'
    serve(lookup, body=form, content_type="multipart/form-data; boundary=cut")
    assert Script(Plan(run="last", trace_dir=str(recordings.path))).given.masked_fields == ["body"]


@pytest.mark.parametrize(
    ("form", "content_type"),
    [
        (b"csrfmiddlewaretoken=%b&q=hi", "application/x-www-form-urlencoded"),
        (
            b'--c\r\nContent-Disposition: form-data; name="csrf_token"\r\n\r\n%b\r\n--c--',
            "multipart/form-data; boundary=c",
        ),
    ],
)
def test_a_csrf_header_takes_the_place_of_the_forms_token(form, content_type, telemetry, recordings):
    serve(lookup, body=form % b"REzHUlay5SnBk9khAqAkEU9rX1ss3RjP", content_type=content_type)
    given = Script(Plan(run="last", trace_dir=str(recordings.path))).given
    assert "X-CSRFToken" in what_was_changed(given, prepared_request(given, {}))[0]
    assert prepared_request(given, {"X-CSRFToken": "mine"}).body == form % b""


def test_a_response_is_stored_before_its_client_has_all_of_it(telemetry, recordings):
    def app(environ, start_response):
        start_response("200 OK", [("Content-Length", "5")])
        yield lookup().encode()

    response = serve_wsgi(app, {"REQUEST_METHOD": "GET", "PATH_INFO": "/"}, lambda *head: None)
    next(response)
    stored = Script(Plan(run="last", trace_dir=str(recordings.path))).given.response
    response.close()
    assert (stored.body, stored.complete) == (b"found", True)
