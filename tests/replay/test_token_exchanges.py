"""A program that first gets a token replays offline, though no token is ever stored."""

import json

import httpx
import openai
import pytest

from tests.support.replies import GPT, json_reply
from tests.support.rerunning import rerun
from tests.support.shop_api import CLIENTS


@pytest.fixture(autouse=True)
def token_service(shop):
    tokens = {"access_token": "PLANTED-access-token", "refresh_token": "PLANTED-refresh-token", "expires_in": 60}
    shop.routes["/oauth/token"] = shop.routes["/identity"] = lambda request: json_reply(tokens)


def summarise(text):
    messages = [{"role": "user", "content": text}]
    return text, openai.OpenAI().chat.completions.create(model=GPT, messages=messages).choices[0].message.content


@pytest.mark.parametrize("send", CLIENTS.values(), ids=CLIENTS)
def test_the_exchange_gets_a_placeholder_and_the_api_its_recorded_answer(send, shop, record, recordings):
    def program():
        *_, body = send("POST", shop.url + "/identity", b"grant_type=client_credentials&client_secret=PLANTED")
        token = json.loads(body)["access_token"]
        *_, orders = send("GET", shop.url + "/orders", None, {"authorization": f"Bearer {token}"})
        return summarise(orders.decode())

    run, result = record(program)
    assert rerun(run, program)[0] == result == ('{"number": 2}', "Hello.")
    assert (len(shop.requests), b"PLANTED" in recordings.every_byte()) == (2, False)


def test_a_program_that_saves_its_refresh_token_keeps_its_own(shop, record):
    def program():
        asked = {"grant_type": "refresh_token", "refresh_token": "my-own"}
        return httpx.post(shop.url + "/oauth/token", json=asked).json()["refresh_token"], summarise("Hi")

    run, _ = record(program)
    (kept, _), outcome = rerun(run, program)
    assert kept == "my-own"
    assert outcome.notices() == [
        f"Tokens are never recorded, so POST {shop.url.removeprefix('http://')}/oauth/token got a placeholder."
    ]
    assert rerun(run, program, allow=(shop.url,))[0][0] == "PLANTED-refresh-token"


def test_googles_library_takes_the_placeholder(shop, record):
    credentials = pytest.importorskip("google.oauth2.credentials")
    transport = pytest.importorskip("google.auth.transport.requests")

    def program():
        mine = credentials.Credentials(None, "mine", None, shop.url + "/oauth/token", "id", "secret")
        return summarise(transport.AuthorizedSession(mine).get(shop.url + "/orders").text)

    run, result = record(program)
    assert rerun(run, program)[0] == result
    assert shop.seen == ["POST /oauth/token", "GET /orders"]
