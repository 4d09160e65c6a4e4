"""A request's run keeps the request and the response, and none of their credentials."""

import asyncio
import gzip
import json
import random
from pathlib import Path

import pytest
from starlette.requests import Request
from starlette.responses import Response

import lumen_otel
from lumen_otel.core.model import attributes as names
from lumen_otel.storage.requests.served import HTTP_API
from tests.support.serving import call_asgi, call_wsgi, stored_inputs, stored_request

MIB = 1024 * 1024
FORM = "application/x-www-form-urlencoded"


@lumen_otel.tool
def think():
    return "done"


def through_wsgi(*request, reply=b"an answer", reply_headers=None):
    def app(environ, start_response):
        environ["wsgi.input"].read()
        think()
        start_response("200 OK", [*(reply_headers or {}).items()])
        return iter([reply[:2], reply[2:]])

    assert call_wsgi(app, *request) == reply


def through_asgi(*request, reply=b"an answer", reply_headers=None):
    async def app(scope, receive, send):
        await Request(scope, receive).body()
        think()
        await Response(reply, headers=reply_headers)(scope, receive, send)

    assert asyncio.run(call_asgi(app, *request)) == reply


@pytest.mark.parametrize("serve", [through_wsgi, through_asgi])
@pytest.mark.parametrize("masking", ["credentials", "none"])
def test_no_planted_credential_is_in_any_stored_or_exported_byte(
    serve, masking, instrumented, recordings, lumen, collector, monkeypatch
):
    monkeypatch.setenv("LUMEN_REDACT", masking)
    headers = {
        "Authorization": "Bearer PLANTED-bearer",
        "Cookie": "sid=PLANTED-cookie",
        "X-Api-Key": "PLANTED",
        "X-Caller": "Bearer PLANTED-custom",
        "Cf-Access-Jwt-Assertion": "PLANTED",
        "Referer": "https://example.com/?access_token=PLANTED",
        "X-Tenant": "acme",
        "Content-Type": "multipart/form-data; boundary=B",
    }
    parts = {"password": "PLANTED", "question": "a question, PLANTED-cookie"}
    body = (
        "".join(f'--B\r\nContent-Disposition: form-data; name="{n}"\r\n\r\n{v}\r\n' for n, v in parts.items()) + "--B--"
    )
    echo = gzip.compress(b"an answer to PLANTED-bearer, with PLANTED-set-cookie")
    set_cookie = {"Set-Cookie": "sid=PLANTED-set-cookie", "Authorization": "Bearer PLANTED", "Content-Encoding": "gzip"}

    telemetry = instrumented()
    serve("/ask?token=PLANTED&page=2", body.encode(), headers, reply=echo, reply_headers=set_cookie)
    serve("/ask", b"password=PLANTED&q=1", {"Content-Type": FORM}, reply=b'{"access_token": "PLANTED"}')
    serve("/login", b'{"pin": "PLANTED"}', reply=b"PLANTED")
    serve("/connect", b"grant_type=password&pin=PLANTED", reply=b"PLANTED")
    lumen_otel.uninstrument()
    first, *_ = runs = recordings.runs
    lumen("export", first.trace_id, "--all-runs", "-o", "runs.jsonl")
    for run in runs:
        lumen("push", run.trace_id, "--endpoint", collector.url, "--content")

    for stored in (recordings.every_byte(), Path("runs.jsonl").read_bytes(), collector.received_bytes):
        assert b"an answer" in stored and b"a question" in stored and b"PLANTED" not in stored
    assert not any(word in span.to_json() for span in telemetry.spans for word in ("a question", "an answer"))
    assert [len(stored_inputs(recordings, run, HTTP_API)) for run in runs] == [1, 1, 0, 0]
    request = stored_request(recordings, first).request
    assert request.headers_left_out == ["authorization", "cf-access-jwt-assertion", "cookie", "x-api-key", "x-caller"]
    assert (request.query, request.query_left_out, request.headers["x-tenant"]) == ("page=2", ["token"], "acme")


def test_a_body_of_any_type_comes_back_as_it_was_sent(telemetry, recordings):
    noise = random.Random(18).randbytes(MIB)
    bodies = [
        ("application/json", b'{"b": 1.50,\n "a": "\xc3\xa9"}'),
        (FORM, b"q=caf%C3%A9+au+lait&q=2&empty="),
        ("text/plain", "café\r\n".encode()),
        ("text/plain", b'"quoted"\n' * (MIB // 9)),
        ("image/png", noise),
        ("multipart/form-data; boundary=B", b"--B\r\nContent-Type: image/png\r\n\r\n" + noise[:99] + b"\r\n--B--\r\n"),
    ]
    for content_type, body in bodies:
        through_asgi("/café?q=a+b&q=%26", body, {"Content-Type": content_type})
    through_wsgi("/large", noise + b"!", reply=noise + b"!")
    lumen_otel.uninstrument()

    *stored, large = (stored_request(recordings, run) for run in recordings.runs)
    assert [(one.request.headers["content-type"], one.request.body) for one in stored] == bodies
    assert {(one.request.path, one.request.query, one.request.body_lack) for one in stored} == {
        ("/café", "q=a+b&q=%26", None)
    }
    assert (large.request.body, large.request.body_lack) == (b"", "it was over 1 MiB")
    assert (large.response.body, large.span.details[names.IO_LACK]) == (None, "it was over 1 MiB")


def test_content_is_masked_however_it_is_encoded(instrumented, recordings):
    def events(*pieces):
        return "".join(f"data: {json.dumps({'text': piece})}\n\n" for piece in pieces).encode()

    stream = {"Content-Type": "text/event-stream"}
    instrumented(redact=["pii"])
    through_wsgi("/ask?to=ann%40example.com", b"to=ann%40example.com", {"Content-Type": FORM})
    through_wsgi("/ask", gzip.compress(b"\xff ann@example.com"), {"Content-Encoding": "gzip"})
    through_wsgi("/ask", reply=events("Write to ann", "@exam", "ple.com"), reply_headers=stream)
    through_wsgi("/ask", reply=events("Hel", "lo."), reply_headers=stream)
    lumen_otel.uninstrument()

    form, binary, split, harmless = (stored_request(recordings, run) for run in recordings.runs)
    assert all(b"masked" in text for text in (form.request.query.encode(), form.request.body, binary.request.body))
    assert (split.response.body, harmless.response.body) == (None, events("Hel", "lo."))
    assert b"example.com" not in recordings.every_byte()


@pytest.mark.parametrize("setting", [("LUMEN_CONTENT_CAPTURE", "metadata_only"), ("LUMEN_RECORD_IO", "false")])
def test_nothing_of_it_is_stored_where_content_or_io_is_not(setting, instrumented, recordings, monkeypatch):
    monkeypatch.setenv(*setting)
    instrumented()
    through_asgi("/users/PLANTED?q=PLANTED", b"PLANTED", {"X-Tenant": "PLANTED"}, reply=b"PLANTED")
    lumen_otel.uninstrument()
    assert (recordings.run.agent_id, b"PLANTED" in recordings.every_byte()) == ("POST /users/*", False)
