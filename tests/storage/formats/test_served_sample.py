"""A request's run, its score and its trial open as each release stored them."""

import shutil
from pathlib import Path

import pytest

from lumen_otel import replaying
from lumen_otel.storage.layout import Layout
from lumen_otel.storage.trials import TrialFiles
from tests.storage.formats import served


@pytest.fixture(
    autouse=True, params=sorted(Path(__file__).with_name("samples").glob("*/served")), ids=lambda path: path.parent.name
)
def folder(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "traces")


def test_its_request_response_and_score_are_whole(lumen):
    [request] = [one for one in lumen.json("show", "last", "--input", "all")["inputs"] if one["http_status"]]
    assert (request["name"], request["content"]["request"]["text"]) == ("POST /orders/7", served.QUESTION.decode())
    assert request["content"]["response"]["body"] == "On its way."
    [score] = lumen.json("show", "last")["scores"]
    assert (score["name"], score["value"], score["comment"]) == ("solved", 1, "It was found.")


def test_its_draw_repeats(provider):
    with replaying("last", strict=True):
        assert served.answer(served.QUESTION) == "On its way."
    assert provider.requests == []


def test_its_trial_is_whole(folder):
    files = TrialFiles(Layout(folder), pytest.fail)
    [trial] = files.trials()
    [attempt] = files.attempts(trial)
    assert (trial.model, trial.max_cost_usd, attempt.outcome) == ("gpt-4o-mini", 1, "different_actions")
