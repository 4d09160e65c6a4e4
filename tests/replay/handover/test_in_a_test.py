"""A recorded request goes back to an app as its client sent it, and the two responses are compared as steps are."""

import io
import json
import uuid
from contextlib import suppress

import pytest

import lumen_otel
from lumen_otel.core.config import load_settings
from lumen_otel.distro.hosts.wsgi import serve_wsgi
from lumen_otel.pytest_plugin.sending import send_recorded_request
from lumen_otel.replay.handover.comparison import ResponseMatcher
from lumen_otel.replay.handover.exchange import quoted_path, with_headers
from lumen_otel.replay.plan import Plan, SharedState
from lumen_otel.replay.script import Script
from lumen_otel.storage.requests.served import http_request

CARD = "4242424242424242"


@lumen_otel.tool
def lookup():
    return "found"


def answering(body, status="200 OK"):
    def app(environ, start_response):
        app.seen = {**environ, "body": environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"]))}
        lookup()
        if isinstance(body, Exception):
            raise body
        start_response(status, [("Content-Type", "application/json")])
        return [json.dumps(body).encode()]

    return app


@pytest.fixture
def resend(instrumented, recordings, tmp_path):
    """Record one request to the first app, and hand it to the second."""

    def resend(recorded_app, app, **headers):
        instrumented()
        request = {"REQUEST_METHOD": "PUT", "PATH_INFO": "/orders/a b", "QUERY_STRING": "q=1%262&q=3"}
        request |= {"CONTENT_LENGTH": "5", "wsgi.input": io.BytesIO(b"hello"), "HTTP_COOKIE": "session=secret"}
        with suppress(KeyError):
            list(serve_wsgi(recorded_app, request, lambda *head: None))
        lumen_otel.uninstrument()
        script = Script(Plan(run="last", trace_dir=str(recordings.path)))
        matcher = ResponseMatcher(script, SharedState(tmp_path), load_settings())
        return send_recorded_request(script, matcher, app, headers)

    return resend


def test_the_app_gets_what_was_sent_and_the_headers_that_are_given(resend):
    app = answering({"ok": True})
    sent = resend(answering({"ok": True}), app, Cookie="session=mine")
    names = ("REQUEST_METHOD", "PATH_INFO", "QUERY_STRING", "body", "HTTP_COOKIE")
    assert [app.seen[name] for name in names] == ["PUT", "/orders/a b", "q=1%262&q=3", b"hello", "session=mine"]
    assert (sent.difference, sent.response.json(), sent.recorded.status) == (None, {"ok": True}, 200)


@pytest.mark.parametrize(
    ("then", "now", "difference"),
    [
        (answering({"a": 1, "b": 2}), answering({"b": 2, "a": 1}), None),
        (answering({"id": str(uuid.uuid4())}), answering({"id": str(uuid.uuid4())}), None),
        (answering({"card": CARD}), answering({"card": CARD}), None),
        (answering({"card": CARD}), answering({"card": "5555555555554444"}), "at body.card"),
        (answering({"took_ms": 102.6, "latency": 3}), answering({"took_ms": 4e-05, "latency": 1}), None),
        (answering({"duration": 30}), answering({"duration": 60}), "at body.duration"),
        (answering([1]), answering([1], "404 Not Found"), "at status"),
        (answering([1]), answering([1, 2]), "not stored: cookie. To give one, add headers={'cookie': ...}"),
        (answering(KeyError()), answering([1]), "recorded: KeyError"),
        (answering("x" * 2**21), answering("y"), "was not compared"),
    ],
)
def test_only_a_response_that_was_compared_and_is_alike_has_no_difference(resend, then, now, difference):
    found = resend(then, now).difference
    assert found is None if difference is None else difference in found


def test_a_recording_cannot_name_another_host_or_add_a_line_to_the_request():
    assert quoted_path("http://elsewhere/a b\r\n") == "/http://elsewhere/a%20b%0D%0A"
    for fields in ({"method": b'"GET /other"'}, {"headers": b'{"a": "b\\r\\nc: d"}'}, {"headers": b'{"a b": "c"}'}):
        with pytest.raises(ValueError):
            with_headers(http_request(fields), {})
