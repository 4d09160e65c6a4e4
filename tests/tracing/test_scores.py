"""`score()`: which run it judges, what is stored and exported, and what it leaves alone."""

import asyncio
import itertools
import json
from decimal import Decimal

import numpy
import pytest
from langgraph.graph import START, StateGraph

import lumen_otel
from lumen_otel import current_run_id, replaying, score, trace
from lumen_otel.core.model.scores import scores_of
from lumen_otel.recording import current
from lumen_otel.sources.directory.source import TraceDirectory
from tests.sources.histories import Writer, run_id
from tests.support.programs import LIGHT_PRELUDE
from tests.support.rerunning import rerun

CARD = "4242 4242 4242 4242"
step = lumen_otel.tool(lambda: "done", name="step")


def values(run):
    return {name: one.value for name, one in scores_of(run).items()}


def warnings_in(caplog):
    said = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    caplog.clear()
    return said


def test_a_score_is_masked_replaced_and_deleted_with_its_run(telemetry, recordings, lumen):
    with trace("support"):
        assert score("solved", False, "first thoughts")
        step()
        score("solved", numpy.bool_(True), comment=f"refunded to {CARD}")
        score("tone", Decimal("0.25"))
    lumen_otel.uninstrument()
    shown = lumen.json("show", "last")
    assert [(one["name"], one["value"]) for one in shown["scores"]] == [("solved", 1), ("tone", 0.25)]
    assert shown["scores"][0]["comment"].startswith("refunded to ") and len(shown["steps"]) == 1
    text = lumen.text("show", "last")
    assert "Score: solved=1  refunded to" in text and "Score: tone=0.25\n" in text and text.count("solved") == 1
    assert CARD.encode() not in recordings.every_byte()
    lumen("delete", "last")
    assert [word for word in (b"solved", b"first thoughts") if word in recordings.every_byte()] == []


@pytest.mark.parametrize("content", [False, True])
def test_it_is_exported_as_an_evaluation_result(instrumented, recordings, monkeypatch, content):
    if content:
        monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    telemetry = instrumented(content_capture="metadata_only")
    with trace("support"):
        score("solved", 1, "the-comment")
    scored, root = telemetry.spans
    (event,) = scored.events
    expected = {"gen_ai.evaluation.name": "solved", "gen_ai.evaluation.score.value": 1}
    comment = {"gen_ai.evaluation.explanation": "the-comment"} if current.recorder.exports_content else {}
    assert (event.name, dict(event.attributes)) == ("gen_ai.evaluation.result", expected | comment)
    assert bool(comment) == content and scored.parent.span_id == root.context.span_id
    assert recordings.run.spans[-1].span_id == f"{scored.context.span_id:016x}"
    assert b"the-comment" not in recordings.every_byte()


@pytest.mark.parametrize(
    "given", [("a", "1"), ("a", None), ("a", float("nan")), ("a", 10**400), ("", 1), (None, 1), ("a<b", 1)], ids=ascii
)
def test_a_mistake_is_logged_and_never_raised(telemetry, recordings, caplog, given):
    with trace("support"):
        assert score(*given) is False
    (said,) = warnings_in(caplog)
    assert "a score was left out" in said and values(recordings.run) == {}


def test_it_makes_no_run_but_joins_the_one_that_follows(telemetry, recordings):
    score("checked", True)
    assert current.recorder.flush() and recordings.runs == []
    step()
    assert (values(recordings.run), recordings.run.trace_id) == ({"checked": 1}, current_run_id())
    current.recorder.implicit_run.end()  # as after a long wait for the user's answer
    score("liked", 0)
    assert values(recordings.run) == {"checked": 1, "liked": 0}


def test_outside_a_run_it_judges_the_one_that_this_task_last_worked_on(telemetry, recordings, caplog):
    graph = StateGraph(dict).add_node("work", lambda state: {"said": step()}).add_edge(START, "work").compile()

    async def serve(number, mine, other):
        await graph.ainvoke({})
        trace_id = current_run_id()
        mine.set()
        await other.wait()
        score("number", number)
        return trace_id

    async def both():
        first, second = asyncio.Event(), asyncio.Event()
        return await asyncio.gather(serve(1, first, second), serve(2, second, first))

    ids = asyncio.run(both())
    assert {run.trace_id: values(run) for run in recordings.runs} == {ids[0]: {"number": 1}, ids[1]: {"number": 2}}
    assert (score("number", 3), current_run_id()) == (False, "")
    assert "outside any run" in warnings_in(caplog)[0]
    graph.invoke({})
    score("number", 4)
    step()
    score("number", 5)
    assert list(map(values, recordings.runs[2:])) == [{"number": 4}, {"number": 5}]


def test_an_earlier_run_is_scored_without_a_scan_and_is_otherwise_unchanged(
    telemetry, recordings, tmp_path, monkeypatch, lumen
):
    writer = Writer(tmp_path / "traces", command="a" * 32)
    writer.start(run_id(1), at=10**18)
    writer.call(run_id(2), at=2 * 10**18).flush()
    writer.die()
    before = lumen.json("traces")
    with trace("feedback") as own, monkeypatch.context() as patched:
        patched.setattr("lumen_otel.storage.layout._names", lambda folder: pytest.fail("listed"))
        patched.setattr(current.recorder._background, "_work", lambda: None)
        assert score("solved", 0, run=run_id(1))
    assert score("tone", 2, run=run_id(1)[:6].upper()) and score("own", 1, run=own.trace_id)
    lumen_otel.uninstrument()
    assert [run for run in lumen.json("traces") if run["trace_id"] != own.trace_id] == before
    directory = TraceDirectory(tmp_path / "traces")
    crashed = directory.find(run_id(1))
    assert (crashed.status, values(crashed)) == ("crashed", {"solved": 0, "tone": 2})
    assert [run.trace_id for run in directory.origin(crashed).siblings] == [run_id(2)]
    assert directory.origin(directory.find(own.trace_id)).siblings == []


def test_a_run_too_new_for_a_file_keeps_its_score(telemetry, recordings, tmp_path):
    writer = Writer(tmp_path / "traces").call(run_id(1))
    assert score("solved", 1, run=run_id(1))
    lumen_otel.uninstrument()
    writer.close()
    assert values(recordings.run) == {"solved": 1}


@pytest.mark.parametrize("run", [run_id(9), "", "../x", "9"])
def test_a_run_that_is_not_there_gets_nothing(telemetry, recordings, caplog, run):
    assert score("solved", 1, "the-comment", run=run) is False
    assert "names no run" in warnings_in(caplog)[0]
    assert b"the-comment" not in recordings.every_byte()


def test_a_replay_writes_none_and_a_fork_scores_only_itself(record, recordings, ask):
    other, _ = record(step)
    counts = itertools.count()

    def program():
        ask()
        return current_run_id(), score("solved", 1), score("seen", next(counts), run=other)

    run, answer = record(program)
    before = recordings.runs
    with replaying(run), trace("support"):
        assert program() == answer == (run, True, True)
    assert recordings.runs == before
    rerun(run, program, mode="fork", live_from=1)
    lumen_otel.uninstrument()
    assert recordings.runs[:2] == before and values(recordings.runs[2]) == {"solved": 1}


def test_a_server_hands_out_its_request_s_id_and_takes_feedback(programs, recordings):
    source = """
    import threading, lumen_otel
    from wsgiref.simple_server import make_server, WSGIRequestHandler
    WSGIRequestHandler.log_message = lambda *arguments: None

    def app(environ, start_response):
        if run := environ["QUERY_STRING"]:
            answer = str(lumen_otel.score("thumbs", True, run=run))
        else:
            answer = lumen_otel.current_run_id()
            lumen_otel.score("polite", 1)
            if environ["PATH_INFO"] == "/chat":
                ask()
        start_response("200 OK", [])
        return [answer.encode()]

    server = make_server("127.0.0.1", 0, app)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    get = lambda path: urllib.request.urlopen(f"http://127.0.0.1:{server.server_port}{path}").read().decode()
    first, second, idle = get("/chat"), get("/chat"), get("/health")
    print(json.dumps([first, second, get(f"/feedback?{first}")]))
    """
    first, second, taken = json.loads(programs.instrumented(source, prelude=LIGHT_PRELUDE).stdout)
    found = {run.trace_id: values(run) for run in recordings.runs}
    assert (found, taken) == ({first: {"polite": 1, "thumbs": 1}, second: {"polite": 1}}, "True")


def test_a_damaged_run_gets_nothing(telemetry, recordings, caplog):
    Writer(recordings.path).call(run_id(1)).close()
    (recordings.path / f"{run_id(1)}.json").write_text("{")
    assert score("solved", 1, run=run_id(1)) is False
    assert "cannot be read" in warnings_in(caplog)[0]


def test_another_library_s_evaluation_in_this_process_is_a_score(telemetry, recordings):
    result = {"gen_ai.evaluation.name": "relevance", "gen_ai.evaluation.score.value": 4}
    with trace("support"), telemetry.provider.get_tracer("judge").start_as_current_span("judge") as span:
        span.add_event("gen_ai.evaluation.result", {**result, "gen_ai.evaluation.explanation": f"it has {CARD}"})
    assert values(recordings.run) == {"relevance": 4}
    assert b"it has " in recordings.every_byte() and CARD.encode() not in recordings.every_byte()
