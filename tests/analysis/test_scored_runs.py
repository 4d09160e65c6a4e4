"""`lumen score`, and scores in filters, cost reports, exports and other tools' spans."""

import time
from pathlib import Path

import pytest

from lumen_otel import CostTracker, TraceQuery
from lumen_otel.core.config import Settings
from lumen_otel.core.model.run import TRIAL_TAG
from lumen_otel.sources.directory.source import TraceDirectory
from lumen_otel.sources.importer import import_batches
from lumen_otel.storage.deletion.delete import remove_runs
from lumen_otel.storage.deletion.expiry import Expiry
from lumen_otel.storage.layout import Layout
from lumen_otel.storage.otlp.codec.protobuf import decode_protobuf
from lumen_otel.storage.otlp.codec.spans import OtlpEvent
from tests.sources.clickhouse.comparing import filled
from tests.sources.histories import Writer, run_id
from tests.sources.ingest.spans import agent, batch, chat, span, write

NAME, VALUE = "gen_ai.evaluation.name", "gen_ai.evaluation.score.value"


@pytest.fixture
def scored(tmp_path, lumen):
    """Runs 1 to 5 cost that many dollars. 1 and 2 succeeded, 3 and 4 failed, and 5 has no score."""
    writer = Writer(tmp_path / "traces")
    for number in range(1, 6):
        writer.call(run_id(number), usd=number, at=time.time_ns())
    writer.close()
    lumen("score", run_id(3), "solved=1")
    assert lumen.json("cost", "--by", "score:solved")["by_score:solved"] == {"1": 3, "(none)": 12}
    for number, value in enumerate(("1", "true", "0", "False"), 1):
        lumen("score", run_id(number)[:4], f"solved={value}", f"tone=0.{number}", "--comment", "ann.lee@example.com")


def listed(lumen, *arguments):
    return sorted(int(run["trace_id"][:4], 16) for run in lumen.json("traces", *arguments))


def scores_shown(lumen, *arguments):
    return {one["name"]: (one["value"], one["comment"]) for one in lumen.json("show", *arguments)["scores"]}


def test_runs_are_chosen_by_their_latest_scores(scored, lumen):
    expected = {
        "solved": [1, 2, 3, 4],
        "solved<1": [3, 4],
        "solved=true": [1, 2],
        "solved != 1": [3, 4],
        "tone<=0.2": [1, 2],
        "tone>0.2": [3, 4],
        "tone>=.4": [4],
        "tone==0.1": [1],
        "other": [],
    }
    assert {test: listed(lumen, "--score", test) for test in expected} == expected
    assert listed(lumen, "--score", "solved=0", "--score", "tone<0.4") == [3]
    assert TraceQuery().score("solved<1").score("tone<0.4").first().scores == {"solved": 0, "tone": 0.3}
    for bad in ("solved<", "<1", "solved=maybe", "solved=>1", "solved<nan"):
        assert "such as 'solved<1'" in " ".join(lumen("traces", "--score", bad, status=2).stderr.split())


def test_a_success_costs_what_all_scored_runs_spent(scored, lumen, tmp_path):
    text = " ".join(lumen.text("cost", "--by", "score:solved", "model").split())
    assert "a success costs $5.00 (2 of 4 scored runs succeeded; all of them: $10.00)" in text
    assert "1 run without the score ($5.00)" in text
    report = CostTracker().report(by="score:solved", reprice=True)
    assert (report.by("score:solved"), report.scores[0].usd) == ({"0": 7, "(none)": 5, "1": 3}, 5)
    (tone,) = lumen.json("cost", "--by", "score:tone")["scores"]
    assert (tone["cost_per_success_usd"], tone["successes"], tone["scored_runs"]) == (None, None, 4)
    assert "No run in this period has the score other" in lumen.text("cost", "--by", "score:other")
    lumen("cost", "--by", "score", status=2)

    Writer(tmp_path / "traces").call(run_id(7), usd=100, at=time.time_ns(), tags={TRIAL_TAG: "t"}).close()
    lumen("score", run_id(7), "solved=1")
    assert CostTracker().report(by="score:solved").scores == report.scores

    Writer(tmp_path / "traces").call(run_id(6), usd=None, at=time.time_ns()).close()
    lumen("score", "last", "solved=0", "other=0", "alone=1")
    assert "a success costs $5.00+" in lumen.text("cost", "--by", "score:solved")
    assert "no success in 1 scored run" in lumen.text("cost", "--by", "score:other")
    assert "the cost of a success is not known" in lumen.text("cost", "--by", "score:alone")


def test_a_bad_score_stores_none_of_those_given_with_it(scored, lumen):
    for bad in ("solved", "solved=", "solved=inf", "=1", "a<b=1"):
        lumen("score", "last", "good=1", bad, status=2)
    assert "No run" in lumen("score", "ffff", "good=1", status=1).stderr
    assert listed(lumen, "--score", "good") == []


def test_retention_leaves_no_byte_of_a_late_score(scored, recordings):
    layout = Layout(recordings.path)
    batch = Expiry(layout).next_batch(before=time.time() + 60, excess=0)
    remove_runs(layout, batch.trace_ids, TraceDirectory(recordings.path).forget, writers=batch.writers)
    assert b"solved" not in recordings.every_byte()


def test_they_travel_in_exports_with_their_comments_masked_or_left_out(scored, lumen):
    whole = scores_shown(lumen, run_id(1))
    lumen("export", run_id(1), "-o", "run.jsonl")
    lumen("import", "run.jsonl", "--trace-dir", "copy")
    assert whole == scores_shown(lumen, "last", "--trace-dir", "copy") == scores_shown(lumen, "run.jsonl")
    assert listed(lumen, "--score", "solved=1", "--source", "run.jsonl") == [1]
    lumen("export", run_id(1), "-o", "page.html", "--no-open")
    lumen("export", run_id(1), "-o", "bare.jsonl", "--no-content")
    assert scores_shown(lumen, "bare.jsonl") == {"solved": (1, None), "tone": (0.1, None)}
    assert [
        name for name in ("run.jsonl", "page.html", "bare.jsonl") if "ann.lee" in Path(name).read_text("utf-8")
    ] == ["run.jsonl"]


@pytest.mark.parametrize("content", [False, True])
def test_a_push_has_the_comment_only_with_content(scored, lumen, collector, content):
    lumen("push", run_id(1), "--endpoint", collector.url, *["--content"] * content)
    spans = [one for part in decode_protobuf(collector.received_bytes) for one in part.spans]
    results = [event.attributes for one in spans for event in one.events if event.name == "gen_ai.evaluation.result"]
    assert [(one[NAME], one[VALUE]) for one in results] == [("solved", 1), ("tone", 0.1)]
    assert (b"ann.lee" in collector.received_bytes) == content


def evaluated(holder, *results):
    holder.events += [OtlpEvent("gen_ai.evaluation.result", holder.end_ns, result) for result in results]
    return holder


def test_other_tools_evaluations_are_read_once_from_a_file_and_an_import(lumen):
    feedback = {
        "trace.evaluations.0.evaluation.name": "grounded",
        "trace.evaluations.0.evaluation.score": 0.5,
        "annotations.0.annotation.name": "review",
        "annotations.0.annotation.label": "incorrect",
        "session.evaluations.0.evaluation.name": "session",
        "session.evaluations.0.evaluation.score": 1,
    }
    call = evaluated(
        span(2, chat(), 1),
        {NAME: "relevance", VALUE: "4", "gen_ai.evaluation.explanation": "card 4242 4242 4242 4242"},
        {NAME: "mood", "gen_ai.evaluation.score.label": "sunny"},
        {NAME: "broken", VALUE: "nan"},
        {NAME: 7, VALUE: 1},
    )
    path = write("spans.jsonl", batch(span(1, {**agent("support"), **feedback}, end=99), call))
    found = scores_shown(lumen, "last", "--source", path)
    assert {name: value for name, (value, _) in found.items()} == {"grounded": 0.5, "relevance": 4, "review": 0}
    assert found["relevance"][1].startswith("card ") and "4242 4242" not in found["relevance"][1]
    for _ in range(2):
        lumen("import", path)
    lumen("export", "last", "-o", "again.jsonl")
    lumen("import", "again.jsonl")
    assert [one.kind for one in TraceDirectory("traces").find("last").spans].count("score") == 3
    assert scores_shown(lumen, "last").keys() == found.keys()


def test_a_late_score_joins_its_run_and_does_not_lengthen_it_in_any_source(lumen, clickhouse_server):
    result = {NAME: "solved", VALUE: 1.0}
    run = batch(span(1, agent("support"), end=99), span(2, chat(), 1))
    late = batch(evaluated(span(3, result, 1, start=9000, end=9000), result), scope="lumen_otel")
    assert import_batches([late], Settings(trace_dir="traces")).new_runs == 0
    import_batches([run], Settings(trace_dir="traces"))
    before = lumen.json("traces")
    import_batches([late], Settings(trace_dir="traces"))
    assert lumen.json("traces", "--score", "solved=1") == before
    database = filled(clickhouse_server, "scores", [run, late])
    assert lumen.json("traces", "--source", database)[0]["duration_ms"] == before[0]["duration_ms"]
    assert scores_shown(lumen, "last", "--source", database) == {"solved": (1, None)}
    for question in (("traces", "--score", "solved"), ("cost", "--last", "all", "--by", "score:solved")):
        assert "lumen import" in lumen(*question, "--source", database, status=1).stderr
