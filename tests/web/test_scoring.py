"""The dashboard's thumbs: who may give them, and how they look in real Chromium."""

import time

import pytest
from playwright.sync_api import expect

from lumen_otel.core.model.scores import scores_of
from lumen_otel.sources.open import open_source
from tests.sources.histories import Writer, run_id
from tests.support.browser import visit
from tests.support.dashboard import served

RUN = run_id(1)
PATH, UP = f"/api/runs/{RUN}/scores", {"name": "thumbs", "value": True}
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(autouse=True)
def run(tmp_path):
    Writer(tmp_path / "traces").call(RUN, at=time.time_ns()).close()


def test_a_score_needs_the_token_the_same_site_and_a_source_that_can_be_written(site, recordings, lumen, tmp_path):
    def status(path=PATH, to=site, **options):
        return to.request(path, "POST", **options).status_code

    assert status(json=UP, headers={"authorization": ""}) == 401
    assert status(json=UP, headers={"origin": "https://elsewhere.example"}) == 403
    assert status(json=UP, headers={"sec-fetch-site": "cross-site"}) == 403
    assert status(data='{"name":"thumbs","value":1}', headers={"content-type": "text/plain"}) == 415
    assert [status(json=bad) for bad in ([], {**UP, "value": "1"}, {**UP, "name": ""})] == [400] * 3
    assert status("/api/runs/ffff/scores", json=UP) == 404
    lumen("export", RUN, "-o", "run.jsonl")
    with served(tmp_path / "traces", source=open_source("run.jsonl")) as read_only:
        assert (read_only.json("site")["can_score"], status(to=read_only, json=UP)) == (False, 405)
    assert scores_of(recordings.run) == {}
    assert status(json=UP) == 200 and scores_of(recordings.run)["thumbs"].value == 1


def test_a_thumb_keeps_its_note_and_an_exported_page_only_shows_it(page, site, recordings, lumen, tmp_path):
    visit(page, f"{site.url}/#/runs/{RUN}")
    page.get_by_label("Note").fill(MARKUP)
    page.get_by_label("Thumbs up").click()
    expect(page.get_by_label("Scores")).to_have_text(f"thumbs 1{MARKUP}")
    page.reload()
    expect(page.get_by_label("Thumbs up")).to_have_attribute("aria-pressed", "true")
    page.get_by_label("Thumbs down").click()
    expect(page.get_by_label("Thumbs down")).to_have_attribute("aria-pressed", "true")
    assert scores_of(recordings.run)["thumbs"][1:3] == (0, MARKUP)
    lumen("export", RUN, "-o", "run.html", "--no-open")
    page.requested.clear()
    visit(page, (tmp_path / "run.html").as_uri())
    expect(page.get_by_label("Scores")).to_have_text(f"thumbs 0{MARKUP}")
    expect(page.get_by_label("Thumbs up")).to_have_count(0)
