"""An indexing job is priced, but its vectors do not crowd runs out of the directory."""

import os
import re
from functools import partial

import openai
import pytest

from lumen_otel import recorded, replaying, trace
from lumen_otel.core.model import attributes as names
from lumen_otel.recording.steps import vectors
from lumen_otel.replay.plan import DecisionNeededError, Plan
from lumen_otel.replay.script import Script
from tests.support import replies
from tests.support.replies import GPT, HELLO
from tests.support.rerunning import rerun

MODEL, USD_A_TEXT = "text-embedding-3-small", 100 * 0.02 / 1e6


@pytest.fixture(autouse=True)
def small_bounds(provider, monkeypatch):
    """A batch has 100 kB of texts and 270 kB of vectors."""
    monkeypatch.setattr(vectors, "MAX_BATCH_BYTES", 400_000)
    monkeypatch.setattr(vectors, "MAX_QUERY_BYTES", 30_000)
    provider.respond = partial(replies.embeddings_or_chat, dimensions=512)


def embed(texts):
    return [one.embedding for one in openai.OpenAI().embeddings.create(model=MODEL, input=texts).data]


def batch(number):
    return embed([f"batch {number} chunk {index} " + "text " * 200 for index in range(100)])


def ask():
    return openai.OpenAI().chat.completions.create(model=GPT, messages=HELLO).choices[0].message.content


def dropped(run):
    return [names.VECTORS_DROPPED in step.details for step in run.steps]


def test_a_job_keeps_its_costs_and_only_its_first_vectors_and_texts(record, recordings):
    record(lambda: [batch(0), batch(1), batch(2), embed("a query")])
    run = recordings.run
    assert dropped(run) == [False, True, True, False]
    assert run.total_cost_usd == pytest.approx(301 * USD_A_TEXT)
    stored = [recordings.exchanges(step)[0] for step in run.steps]
    assert [one.received.body is None for one in stored] == dropped(run)
    assert [b"chunk 7" in one.request()[0]["input"] for one in stored[:3]] == [True, False, False]


def test_one_text_at_a_time_is_bounded_but_each_requests_query_is_kept(instrumented, recordings):
    instrumented()
    client = openai.OpenAI()
    for index in range(15):
        client.embeddings.create(model=MODEL, input=f"chunk {index}")
    with trace("search"):
        embed("a query")
    job, search = recordings.runs
    assert (dropped(job)[0], dropped(job)[-1], dropped(search)) == (False, True, [False])


def test_vectors_sent_to_a_database_are_stored_and_matched_as_digests(record, recordings, api):
    def upsert(vector):
        return api.post("/points", json={"points": [{"id": 7, "vector": vector}]}).json(), ask()

    vector = [index / 1021 for index in range(512)]
    run, result = record(lambda: upsert(vector))
    body = recordings.exchanges(recordings.run.io[0])[0].request()[0]["body"]
    assert re.fullmatch(rb'{"points":\[{"id":7,"vector":"sha256:\w{64}"}]}', body)
    assert rerun(run, lambda: upsert(vector))[0] == result
    assert (
        "differs from the recording at body.points[0].vector" in rerun(run, lambda: upsert(vector[::-1]))[1].divergence
    )


def test_batches_between_answers_replay(record):
    def program():
        return [(batch(number), ask()) for number in range(3)]

    run, result = record(program)
    with replaying(run):
        assert program() == result


def test_a_job_in_a_recorded_function_replays(record):
    index = recorded(lambda: len(batch(0) + batch(1)))
    run, _ = record(lambda: (index(), ask()))
    with replaying(run):
        assert (index(), ask()) == (200, "Hello.")


def test_a_rerun_says_before_it_starts_what_it_lacks_and_how_to_go_on(record, provider):
    def program(*, crashes):
        found = len(batch(0) + batch(1) + batch(2)), ask()
        if crashes:
            raise OSError
        return found

    run, _ = record(lambda: program(crashes=True))
    ways = {"resume": {"allow": ("embeddings",)}, "replay": {"allow": ("embeddings",), "live_from": 5}}
    for mode, choices in ways.items():
        with pytest.raises(DecisionNeededError, match=r"Step 2, .* and 1 more like it embedded in bulk") as stop:
            Script(Plan(run=run, trace_dir=os.path.abspath("traces"), mode=mode)).check_decided()
        options = "--live-from 5 --allow embeddings" if mode == "replay" else "--allow embeddings"
        assert f"again, about $0.000400:  lumen {mode} {run[:8]} {options} --" in str(stop.value)
        provider.requests.clear()
        result, outcome = rerun(run, lambda: program(crashes=False), mode=mode.replace("replay", "fork"), **choices)
        assert (result, outcome.divergence) == ((300, "Hello."), None)
        assert [request.path for request in provider.requests] == ["/v1/embeddings"] * 2
