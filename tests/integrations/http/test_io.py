"""HTTP that is no model call is recorded as I/O through every client, and a replay answers it."""

import asyncio
import gc
import socket
import urllib.request

import aiohttp
import botocore.session
import httpx
import openai
import pytest
import requests
import urllib3
from botocore.config import Config

import lumen_otel
from tests.integrations.http.ways_out import TIME_TO_START
from tests.support.replies import GPT, Reply, json_reply
from tests.support.rerunning import rerun
from tests.support.shop_api import CLIENTS


def io_of(run):
    return [span for span in run.spans if span.kind == "io"]


def failure_of(send, *arguments):
    try:
        return send(*arguments)
    except Exception as error:
        return type(error)


@pytest.mark.parametrize("client", CLIENTS)
def test_the_program_sees_the_same_with_lumen_without_it_and_in_a_replay(
    client, shop, replays_alike, recordings, monkeypatch
):
    monkeypatch.setattr(urllib3.connectionpool.log, "disabled", True)  # it warns of each retry
    send = CLIENTS[client]
    with socket.create_server(("127.0.0.1", 0)) as closed:
        nowhere = f"http://127.0.0.1:{closed.getsockname()[1]}/nowhere"

    def program():
        paths = ("/orders?id=1", "/orders?id=1", "/gzip", "/missing", "/picture", "/moved")
        return [
            *(send("GET", shop.url + path) for path in paths),
            send("POST", shop.url + "/refunds", b'{"order": "A1"}'),
            failure_of(send, "GET", shop.url + "/cut"),
            failure_of(send, "POST", nowhere, b"x"),
        ]

    plain, plainly_seen = program(), shop.seen
    shop.requests.clear()

    assert replays_alike(program) == plain
    assert shop.seen == plainly_seen
    assert plain[0] != plain[1] and all(isinstance(failure, type) for failure in plain[-2:])
    reached = [span for span in io_of(recordings.run) if "/nowhere" not in span.name]
    authority = shop.url.removeprefix("http://")
    assert [span.name.replace(authority, "") for span in reached] == [one.partition("?")[0] for one in shop.seen]
    assert [span.status for span in reached[:4]] == ["ok", "ok", "ok", "error"]
    assert (recordings.run.steps, recordings.run.status) == ([], "completed")


def test_a_request_through_two_clients_counts_once(shop, replays_alike, recordings):
    class ThroughRequests(httpx.BaseTransport):
        def handle_request(self, request):
            return httpx.Response(200, content=requests.get(str(request.url), timeout=30).content)

    assert replays_alike(lambda: httpx.Client(transport=ThroughRequests()).get(shop.url).json()) == {"number": 1}
    assert len(io_of(recordings.run)) == 1


def test_a_body_that_the_program_does_not_read_is_not_read_for_it(shop, record, recordings):
    shop.routes["/feed"] = lambda request: Reply([b"first\n", shop.closing, b"second\n"])

    def program(lines=1):
        with httpx.stream("GET", shop.url + "/feed") as response:
            return [line for _, line in zip(range(lines), response.iter_lines(), strict=False)]

    run, result = record(program)

    assert result == rerun(run, program, mode="replay")[0] == ["first"]
    assert "reads on past" in rerun(run, lambda: program(2), mode="replay")[1].divergence


def test_a_response_that_is_dropped_unread_is_ended(shop, replays_alike, recordings):
    def program():
        status = urllib.request.urlopen(shop.url + "/refunds", b"A1").status
        gc.collect(0)
        return status

    assert replays_alike(program) == 200
    assert [span.status for span in io_of(recordings.run)] == ["ok"]


def test_a_timeout_is_replayed_as_one(shop, replays_alike):
    shop.routes["/slow"] = lambda request: Reply([shop.closing, b"{}"])

    async def with_aiohttp():
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=TIME_TO_START)) as session:
            await session.get(shop.url + "/slow")

    async def cancelled():
        async with httpx.AsyncClient() as client:
            await asyncio.wait_for(client.get(shop.url + "/slow"), TIME_TO_START)

    def program():
        return [
            failure_of(lambda: requests.get(shop.url + "/slow", timeout=0.05)),
            failure_of(lambda: httpx.get(shop.url + "/slow", timeout=0.05)),
            failure_of(asyncio.run, with_aiohttp()),
            failure_of(asyncio.run, cancelled()),
        ]

    assert replays_alike(program) == [requests.ReadTimeout, httpx.ReadTimeout, *[asyncio.TimeoutError] * 2]


def test_forms_and_uploads_match_though_their_boundaries_are_random(shop, replays_alike):
    def program():
        parts = {"data": {"note": "hi"}, "files": {"file": ("a.bin", b"\xff\x00")}}
        return [library.post(shop.url + "/files", timeout=30, **parts).json() for library in (httpx, requests)]

    assert replays_alike(program) == [{"number": 1}, {"number": 2}]


def test_botocore_replays_an_upload_and_a_download(shop, replays_alike, monkeypatch):
    monkeypatch.setattr("tests.support.servers._Handler.do_PUT", lambda handler: handler.do_POST(), raising=False)
    shop.routes["/bucket/a"] = lambda request: Reply(
        [b"text" if request.method == "GET" else b""], headers={"etag": "7"}
    )
    keys = {"aws_access_key_id": "made-up", "aws_secret_access_key": "made-up", "region_name": "us-east-1"}
    config = Config(s3={"addressing_style": "path"})
    client = botocore.session.Session().create_client("s3", endpoint_url=shop.url, config=config, **keys)

    def program():
        tag = client.put_object(Bucket="bucket", Key="a", Body=b"text")["ETag"]
        return tag, client.get_object(Bucket="bucket", Key="a")["Body"].read()

    assert replays_alike(program) == ("7", b"text")
    assert shop.requests[0].headers["expect"] == "100-continue" and len(shop.requests) == 2


def test_a_providers_request_that_is_no_model_call_is_io(provider, replays_alike, recordings):
    provider.queue(json_reply({"id": "file-1"}))

    assert replays_alike(lambda: openai.OpenAI().files.create(file=b"rows", purpose="batch").id) == "file-1"
    assert [span.name.partition("/")[2] for span in io_of(recordings.run)] == ["v1/files"]


def test_what_a_tool_sends_is_part_of_the_tool(shop, replays_alike, recordings):
    @lumen_otel.tool
    def refund():
        return httpx.post(shop.url + "/refunds").json()

    assert replays_alike(refund) == {"number": 1}
    assert io_of(recordings.run) == []


def test_a_resume_goes_on_in_the_same_conversation_and_uploads_nothing_twice(provider, record, recordings):
    def program(*, crashes):
        client = openai.OpenAI()
        file = client.files.create(file=("notes.txt", b"PLANTED notes"), purpose="assistants")
        store = client.vector_stores.create(file_ids=[file.id])
        conversation = client.conversations.create(metadata={"store": store.id})
        client.responses.create(model=GPT, input="a", conversation=conversation.id)
        if crashes:
            raise OSError
        client.responses.create(model=GPT, input="b", conversation=conversation.id)

    provider.queue(*(json_reply({"id": name}) for name in ("file-1", "vs_1", "conv_1")))
    run, _ = record(lambda: program(crashes=True))
    assert rerun(run, lambda: program(crashes=False), mode="resume")[0] is None
    assert [(one.json["input"], one.json["conversation"]) for one in provider.requests] == [("b", "conv_1")]
    assert b"PLANTED" not in recordings.every_byte()
