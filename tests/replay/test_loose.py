"""A loose replay gives the recorded answers in order though the requests differ, and says how they differ."""

import asyncio
import threading
import urllib.request

import openai
import pytest

from lumen_otel import ReplayDivergedError, recorded, replaying, tool, trace
from lumen_otel.replay.plan import Plan, ReplayError
from tests.support import replies
from tests.support.replies import GPT

done = []


@pytest.fixture
def ask(provider):
    provider.respond = lambda request: replies.chat(f"about {request.json['messages'][0]['content']}")
    with openai.OpenAI() as client:

        def ask(text, **options):
            answer = client.chat.completions.create(model=GPT, messages=[{"role": "user", "content": text}], **options)
            return answer.choices[0].message.content

        yield ask


@tool
def refund(order):
    done.append(order)
    return f"refunded {order}"


@tool
def cancel(order):
    done.append(order)


@recorded
def load(user):
    done.append(user)
    return f"history of {user}"


def test_every_kind_of_call_gets_its_recorded_answer_and_each_difference_is_reported_once(
    record, ask, provider, caplog
):
    def fetch(path):
        with urllib.request.urlopen(provider.url + path) as response:
            return response.read()

    provider.queue(replies.json_reply({"stock": 3}))
    run, then = record(lambda: [fetch("/stock/a"), load("ann"), ask("one", seed=1), refund("A1"), ask("two", seed=1)])
    done.clear()
    with replaying(run, loose=True) as replay:
        now = [fetch("/stock/b"), load("bob"), ask("two?", seed=2), refund("B2"), ask("one?", seed=2)]
    assert (now, done, provider.requests) == (then, [], [])
    stock, *others = replay.outcome.differences
    assert "/stock/b" in stock
    assert others == [
        'load differs at user: "ann" is now "bob"',
        'Step 1 differs at messages[0].content: "one" is now "two?"',
        "Step 1 and 1 more differ at seed: 1 is now 2",
        'Step 2 differs at order: "A1" is now "B2"',
        'Step 3 differs at messages[0].content: "two" is now "one?"',
    ]
    assert caplog.messages[:-1] == [f"lumen: {line}" for line in replay.outcome.differences]
    caplog.clear()


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (lambda ask: [ask("Hi"), cancel("A1")], "Step 2 differs from the recording at what is called"),
        (lambda ask: ask("Hi", stream=True), "Step 1 differs from the recording at stream"),
        (lambda ask: [ask("a"), refund("b"), refund("c")], "past the end"),
        (lambda ask: ask("a"), "never asked"),
    ],
)
def test_a_call_that_no_recorded_answer_fits_is_still_a_divergence(record, ask, provider, program, message):
    run, _ = record(lambda: [ask("Hi"), refund("A1")])
    done.clear()
    for loose in (True, False):
        with (
            pytest.raises(ReplayDivergedError, match=message if loose else None) as raised,
            replaying(run, loose=loose),
        ):
            program(ask)
        assert "loose=True" not in str(raised.value) or (not loose and '"a"' in str(raised.value))
    assert (done, provider.requests) == ([], [])


def test_an_exact_match_wins_over_order_in_a_concurrent_program(record, provider, caplog):
    both_asked = threading.Barrier(2, timeout=30)

    def respond(request):
        both_asked.wait()
        return replies.chat(f"about {request.json['messages'][0]['content']}")

    async def ask_both(*texts):
        async with openai.AsyncOpenAI() as client:
            asking = [
                client.chat.completions.create(model=GPT, messages=[{"role": "user", "content": text}])
                for text in texts
            ]
            return [answer.choices[0].message.content for answer in await asyncio.gather(*asking)]

    provider.respond = respond
    run, _ = record(lambda: asyncio.run(ask_both("cats", "dogs")))
    with replaying(run, loose=True):
        assert asyncio.run(ask_both("cats!", "cats")) == ["about dogs", "about cats"]
    caplog.clear()


def test_a_run_is_never_given_the_answers_of_another_run_of_its_process(instrumented, ask):
    instrumented()
    with trace("support") as first:
        ask("ann")
    with trace("support"):
        ask("bob")
    with pytest.raises(ReplayDivergedError), replaying(first.trace_id, loose=True):
        assert ask("cy") == "about ann"
        ask("di")


@pytest.mark.parametrize("mode", ["fork", "resume"])
def test_it_never_goes_live(mode):
    with pytest.raises(ReplayError, match="--loose is for a pure replay"):
        Plan(run="last", trace_dir="traces", mode=mode, loose=True)
