"""What is reserved for a request is at least what it can cost."""

import json

import pytest

from lumen_otel.core import dialects
from lumen_otel.core.model.usage import Usage
from lumen_otel.core.pricing import Pricer
from lumen_otel.limits.accounts import units
from lumen_otel.limits.forecast import Forecaster
from lumen_otel.recording.steps.attempt import Attempt, Target
from lumen_otel.storage.journal.callees import HttpModel
from tests.core.dialects.exchanges import CHAT, MESSAGES, RECORDED, read_recorded
from tests.limits.calls import PROMPT, question
from tests.support import replies
from tests.support.acceptance import needs_data

PRICER = Pricer({})


def attempt_of(body, path=CHAT):
    endpoint = dialects.classify("POST", path.partition("?")[0])
    target = Target(
        endpoint, HttpModel(endpoint.api, "POST", path), "127.0.0.1", 80, dialects.provider_name("127.0.0.1", endpoint)
    )
    return Attempt(target, json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode(), "application/json")


def bounds_of(body, path=CHAT):
    forecaster = Forecaster()
    return forecaster.bounds(forecaster.forecast(attempt_of(body, path)), PRICER)


@needs_data
@pytest.mark.parametrize("learns", [False, True])
def test_no_real_request_read_more_than_its_bound(learns):
    forecaster, checked, beyond = Forecaster(), 0, {}
    for name, case in RECORDED.items():
        attempt = attempt_of(case["request"]["body"], case["request"]["path"])
        forecast = forecaster.forecast(attempt)
        attempt.reply = read_recorded(case)[2]
        read = sum(usage.input_tokens or 0 for usage in attempt.reply.usages if not usage.estimated)
        if read and not forecast.is_open:
            checked += 1
            if read > forecast.input_tokens:
                beyond[name] = (read, forecast.input_tokens)
        if learns:
            forecaster.learn(forecast)
    assert beyond == {} and checked > 50


def test_a_history_that_was_sent_before_is_bounded_by_its_reported_count():
    forecaster, body = Forecaster(), question(PROMPT * 10)
    first = forecaster.forecast(attempt_of(body))
    first.attempt.reply = dialects.Reply(usages=(Usage(replies.GPT, 8000, 10),))
    forecaster.learn(first)
    body["messages"].append({"role": "user", "content": "Go on."})
    assert first.input_tokens > 40_000
    assert 8000 < forecaster.forecast(attempt_of(body)).input_tokens < 8100
    body["messages"][0]["content"] += "!"
    assert forecaster.forecast(attempt_of(body)).input_tokens > 40_000


MARKER = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
BLOCK = {"type": "text", "text": PROMPT * 10}


@pytest.mark.parametrize(
    ("path", "marked", "plain"),
    [
        (MESSAGES, [BLOCK | MARKER], [BLOCK]),
        (MESSAGES, [MARKER | BLOCK, BLOCK], [BLOCK, BLOCK]),
        (MESSAGES, [BLOCK | MARKER], BLOCK["text"]),
        (CHAT, [BLOCK | {"prompt_cache_breakpoint": {"mode": "explicit"}}], BLOCK["text"]),
        ("/model/m/converse", [{"text": PROMPT * 10}, {"cachePoint": {"type": "default"}}], [{"text": PROMPT * 10}]),
    ],
    ids=range(5),
)
def test_a_cache_marker_that_moves_on_leaves_the_history_as_it_was_counted(path, marked, plain):
    forecaster = Forecaster()
    first = forecaster.forecast(attempt_of(question(marked, system=marked, **MARKER), path))
    first.attempt.reply = dialects.Reply(usages=(Usage(replies.CLAUDE, 8000, 10),))
    forecaster.learn(first)
    body = question(plain, system=plain)
    body["messages"].append({"role": "user", "content": [{"type": "text", "text": "Go on."} | MARKER]})
    assert 8000 < forecaster.forecast(attempt_of(body, path)).input_tokens < 8200


def test_a_continued_thread_is_bounded_with_the_history_that_the_server_keeps():
    forecaster = Forecaster()

    def forecast(**thread):
        return forecaster.forecast(attempt_of(question("Go on.", model=replies.CLAUDE, thread=thread), MESSAGES))

    first = forecast(type="create")
    first.attempt.reply = dialects.Reply(response_id="msg_1", usages=(Usage(replies.CLAUDE, 8000, 500),))
    forecaster.learn(first)
    assert 8500 < forecast(type="continue", previous_message_id="msg_1").input_tokens < 8800
    assert (first.is_open, forecast(type="continue", previous_message_id="msg_from_elsewhere").is_open) == (False, True)


def test_every_choice_and_a_dearer_tier_are_reserved_for():
    plain = bounds_of(question())
    assert plain.needed == plain.held
    assert bounds_of(question(n=5)).held - plain.held == pytest.approx(units(400 * 0.6e-6), abs=1000)
    assert bounds_of(question(service_tier="priority")).held > 1.5 * plain.held


def test_a_cache_write_is_reserved_at_its_own_rate():
    def held(**options):
        return bounds_of(question(model=replies.CLAUDE, max_tokens=1, **options), MESSAGES).held

    assert held(cache_control={"type": "ephemeral"}) / held() == pytest.approx(1.25, rel=0.02)
    assert held(cache_control={"type": "ephemeral", "ttl": "1h"}) / held() == pytest.approx(2, rel=0.02)


def test_an_image_is_not_counted_by_its_bytes():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 250_000}}
    assert 10_000 < Forecaster().forecast(attempt_of(question([image], model="gpt-4o"))).input_tokens < 11_000


@pytest.mark.parametrize(
    "options", [{"max_tokens": None}, {"tools": [{"type": "web_search"}]}, {"previous_response_id": "resp_1"}]
)
def test_what_a_request_leaves_open_gets_an_allowance_that_need_not_be_free(options):
    bounds = bounds_of(question(**options))
    assert bounds.held > 3 * bounds.needed


@pytest.mark.parametrize("maxima", [(100, 9000), (9000, 100)])
def test_the_higher_of_two_maxima_is_reserved(maxima):
    assert bounds_of(question(max_tokens=maxima[0], max_completion_tokens=maxima[1])).held > units(9000 * 0.6e-6)


def test_a_cheaper_tier_is_reserved_at_the_standard_rate():
    body = question(model="gpt-5")
    assert bounds_of({**body, "service_tier": "flex"}).held >= bounds_of(body).held
