"""A conversation takes space in proportion to its text, though each turn sends all of it again."""

import json
import os
import random
from importlib import import_module

import openai
import pytest

import lumen_otel
from lumen_otel.storage import sizes
from lumen_otel.storage.layout import Layout
from tests.support import replies
from tests.support.recordings import Recordings


def converse(turns, folder):
    """1,000 bytes of new text a turn. The transport is in memory, since the history alone is 500 MB."""
    # The provider's is its own, as a real one's is. Draws that it shared with the program would have to be stored.
    rng, providers_rng = random.Random(0), random.Random(1)
    words = ["".join(rng.choices("etaoinshrdlucmfwyp", k=rng.randint(2, 9))) for _ in range(5000)]
    http = import_module("httpx2" if hasattr(openai._base_client, "httpx2") else "httpx")

    def text(rng):
        return " ".join(rng.choices(words, k=120))[:500]

    def answer(request):
        return http.Response(200, json=json.loads(replies.chat(text(providers_rng)).chunks[0]))

    client = openai.OpenAI(http_client=http.Client(transport=http.MockTransport(answer)))
    recordings, history = Recordings(folder), []
    lumen_otel.instrument(trace_dir=folder)
    with lumen_otel.trace("chat"):
        for _ in range(turns):
            history.append({"role": "user", "content": text(rng)})
            # As extra_body, which the SDK does not walk message by message.
            reply = client.chat.completions.create(model=replies.GPT, messages=[], extra_body={"messages": history})
            history.append({"role": "assistant", "content": reply.choices[0].message.content})
    unsealed = sum(file.stat().st_size for file in folder.rglob("*.open"))
    lumen_otel.uninstrument()
    stored = recordings.exchanges(recordings.run.steps[-1])[0].request()[1]
    assert [json.loads(message) for message in stored] == history[:-1]
    return recordings.size(), unsealed + next(folder.glob("*.json")).stat().st_size


@pytest.mark.slow
@pytest.mark.usefixtures("telemetry")
def test_a_hundred_turns_fit_in_600_kb_and_a_thousand_in_eleven_times_that(tmp_path):
    for hundred, thousand in zip(converse(100, tmp_path / "a"), converse(1000, tmp_path / "b"), strict=True):
        assert hundred <= 600_000 and thousand <= 11 * hundred


def test_a_program_looks_at_no_more_files_in_a_full_directory(instrumented, recordings, monkeypatch):
    monkeypatch.setattr(sizes, "FEW_FILES", 5)
    (layout := Layout(recordings.path)).create()
    for number in range(500):
        layout.segment_file(f"{number:016x}-000001", ".sealed").touch()
        layout.trace_file(f"{number:032x}").touch()
    looks, listings, stat, listdir = [], [], os.stat, os.listdir
    monkeypatch.setattr(os, "stat", lambda path, **options: looks.append(str(path)) or stat(path, **options))
    monkeypatch.setattr(os, "listdir", lambda path=".": listings.append(str(path)) or listdir(path))

    def program():
        looks.clear(), listings.clear()
        instrumented()
        for _ in range(5):
            with lumen_otel.trace("request"):
                lumen_otel.tool(name="look")(lambda: None)()
        lumen_otel.uninstrument()
        return [sum(path.startswith(str(layout.root)) for path in paths) for paths in (looks, listings)]

    assert program()[0] > 500  # the first measures the journal for those that follow
    files, folders = program()
    assert files < 150 and folders == 0
