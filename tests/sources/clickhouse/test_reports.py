"""The database's answers against those that Python works out from the same spans."""

import json
from datetime import timedelta, timezone
from pathlib import Path
from urllib.request import Request, urlopen
from zoneinfo import ZoneInfo

import pytest

from lumen_otel import CostTracker
from lumen_otel.core.model.calendar import DAY, HOUR, Calendar
from lumen_otel.core.model.run import Run, Span
from lumen_otel.sources.clickhouse import reports, sql, sums
from lumen_otel.sources.clickhouse.connection import Connection
from lumen_otel.sources.open import open_source
from lumen_otel.sources.queries import Period, RunFilter
from lumen_otel.storage.otlp.bundle.from_runs import batches_of
from lumen_otel.storage.otlp.bundle.recorded import Recorded
from lumen_otel.storage.otlp.codec.json_lines import encode_line
from lumen_otel.storage.otlp.codec.spans import ERROR, SERVER, Batch, OtlpSpan
from tests.sources.clickhouse.comparing import agreed, filled, plain
from tests.sources.clickhouse.traffic import ODD_NAME, START, Traffic
from tests.sources.ingest.spans import CHAIN, SDK_TRACE, agent, batch, chat, span, write
from tests.support import replies
from tests.support.acceptance import DATA, needs_data
from tests.support.servers import Provider

MIDDLE = Period(START + DAY + 1234, START + 2 * DAY + 5 * HOUR)


@pytest.fixture(scope="module")
def fleet(clickhouse_server, tmp_path_factory):
    """The URL of a table, and a file of the same spans."""
    batches, file = Traffic(seed=1, runs=150).batches, tmp_path_factory.mktemp("fleet") / "spans.jsonl"
    file.write_bytes(b"\n".join(map(encode_line, batches)))
    return filled(clickhouse_server, "fleet", batches), file


@pytest.fixture(scope="module")
def sources(fleet):
    return tuple(map(open_source, fleet))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "period", "calendar"),
    [
        (["user", "session", "node", "provider"], MIDDLE, Calendar("day", ZoneInfo("America/New_York"))),
        (["tag", "tag:plan", "model", "agent"], Period(), Calendar("hour", timezone(timedelta(hours=5, minutes=45)))),
    ],
)
def test_sums_agree(sources, keys, period, calendar):
    def question(reports):
        tables = [reports.spend(keys, period, calendar), reports.spend([], period, calendar)]
        return *tables, reports.run_counts(period), reports.most_expensive_runs(period, 0.5, 10)

    table, _, counts, (_, dear) = agreed(sources, question)
    assert len(table) > 10 and counts.active > counts.priced > dear > 3


@pytest.mark.slow
def test_the_most_expensive_runs_are_counted_past_those_that_come_with_the_sums(sources, monkeypatch):
    for module in (sums, reports):
        monkeypatch.setattr(module, "MOST_EXPENSIVE", 5)
    assert agreed(sources, lambda reports: reports.most_expensive_runs(Period(), 0.5, 7))[1] > 7


@pytest.mark.slow
@pytest.mark.parametrize(
    ("where", "sort"),
    [
        (RunFilter(agent=ODD_NAME, tags=(("plan", None),), with_trials=False), "time"),
        (RunFilter(agent_contains="R", user="u2", min_cost=0.0001, max_cost=3, min_steps=2, max_steps=6), "cost"),
        (RunFilter(MIDDLE, statuses=("failed", "paused", "crashed"), models=("GPT",), tools=("look",)), "duration"),
        (RunFilter(statuses=("running", "stopped", "completed"), parent="ab" * 16, has_errors=True), "tokens"),
    ],
)
def test_filters_and_orders_agree(sources, where, sort):
    assert agreed(sources, lambda reports: reports.select(where, sort, limit=30))


@pytest.mark.slow
def test_the_newest_runs_are_listed_from_the_newest_spans(fleet, lumen, monkeypatch):
    monkeypatch.setattr(reports, "_READ_AT_ONCE", 0)
    monkeypatch.delattr(reports.ClickHouseReports, "count")  # it would read every span
    database, file = (lumen.text("traces", "--limit", "5", "--source", str(location)) for location in fleet)
    assert database.splitlines()[:6] == file.splitlines()[:6] and len(file.splitlines()) > 5
    assert "More runs match" in database and "The newest 5 of" in file


@pytest.fixture
def queries(monkeypatch):
    """Each query's SQL and rows."""
    seen, rows = [], Connection.rows

    def watched(self, query, *arguments):
        seen.append((query, found := list(rows(self, query, *arguments))))
        return iter(found)

    monkeypatch.setattr(Connection, "rows", watched)
    return seen


def test_a_cost_report_of_lumens_spans_moves_only_sums(clickhouse, lumen, queries):
    batches = [batch for batch in Traffic(seed=1, runs=150).batches if batch.scope == "lumen_otel"]
    report = lumen.json("cost", "--last", "all", "--by", "tag:zebra", "--source", filled(clickhouse, "own", batches))
    moved = json.dumps([found for _, found in queries])
    assert report["total_usd"] > 1 and len(queries) == 3
    assert not any(span.span_id in moved for batch in batches for span in batch.spans)


@pytest.mark.slow
def test_a_cost_report_moves_no_span_of_lumens_runs_and_puts_no_name_in_its_sql(fleet, lumen, queries):
    report = lumen.json("cost", "--last", "all", "--by", "tag:zebra", "--source", fleet[0])
    batches = Traffic(seed=1, runs=150).batches
    own = {span.span_id for batch in batches if batch.scope == "lumen_otel" for span in batch.spans}
    moved = json.dumps([found for _, found in queries])
    assert report["total_usd"] > 1 and not any(span_id in moved for span_id in own)
    assert not [word for query, _ in queries for word in ("zebra", "neil", "claude", "fleet") if word in query]


def test_calls_in_turn_or_in_parallel_from_one_library_are_no_candidates(clickhouse, lumen, queries):
    parallel = batch(span(1, agent("a"), end=99), *(span(n, chat(), 1, start=20 + n, end=90) for n in (2, 3, 4)))
    in_turn = [batch(span(n, chat(), 1, trace=2), scope=scope) for n, scope in ((2, "one"), (3, "another"))]
    report = lumen.json("cost", "--last", "all", "--source", filled(clickhouse, "apart", [parallel, *in_turn]))
    moved = json.dumps([found for _, found in queries])
    assert report["total_usd"] == pytest.approx(5 * replies.GPT_COST)
    assert not any(span.span_id in moved for batch in [parallel, *in_turn] for span in batch.spans)


@pytest.mark.slow
def test_duplicates_that_need_several_parameters_are_all_left_out(sources, monkeypatch):
    monkeypatch.setattr(sql, "_PARAMETER_CHARS", 100)
    assert agreed(sources, lambda reports: reports.spend(["model"], Period()))


def test_a_run_is_found_by_a_prefix_and_the_table_is_imported(fleet, sources, lumen):
    run = sources[1].find("last")
    assert sources[0].find(run.trace_id[:7]).steps[0].start_ns == run.steps[0].start_ns
    assert "give more of the id" in lumen("show", "a", "--source", fleet[0], status=1).stderr
    lumen("import", fleet[0])
    assert lumen.json("cost", "--last", "all") == plain(lumen.json("cost", "--last", "all", "--source", str(fleet[1])))


@pytest.mark.slow
def test_the_manuals_example_runs(fleet):
    page = (Path(__file__).parents[3] / "docs/guides/fleet.md").read_text(encoding="utf-8")
    before, _, after = page.split("```python")[1].partition("```")[0].partition("clickhouse://lumen@localhost:8123")
    exec(before + fleet[0] + after.replace('"7d"', '"all"'), names := {})
    assert names["report"].total_usd == pytest.approx(CostTracker(source=fleet[1]).report(last="all").total_usd)


@needs_data
def test_real_traces_of_other_tools_agree(clickhouse_server):
    file = open_source(DATA / "traces")
    database = open_source(filled(clickhouse_server, "others", file.batches()))
    assert len(agreed((database, file), lambda reports: reports.spend(["agent", "model"], Period()))) > 1


def test_more_models_than_fit_in_a_url_are_priced(clickhouse):
    call = {"gen_ai.operation.name": "chat", "gen_ai.request.model": replies.GPT}
    call |= {"gen_ai.usage.input_tokens": 1000, "gen_ai.usage.output_tokens": 100}
    place = {"trace_id": "a" * 32, "name": "chat", "start_ns": START, "end_ns": START}
    spans = [
        OtlpSpan(span_id=f"{n:016x}", attributes={**call, "server.address": f"h{n}"}, **place) for n in range(1, 401)
    ]
    report = CostTracker(source=filled(clickhouse, "hosts", [Batch({}, spans, "other")])).report(last="all")
    assert report.total_usd == pytest.approx(400 * replies.GPT_COST)


def test_a_run_whose_parent_span_never_came_is_incomplete(clickhouse):
    unsent, call = 9, {"lumen.cost.basis": "list", "lumen.cost.usd": 0.5}
    batches = [
        batch(span(2, chat(), unsent, trace=1)),
        batch(span(2, chat(**call), unsent, trace=2, status_code=ERROR), scope="lumen_otel"),
        batch(span(1, {}, unsent, trace=3, kind=SERVER), span(2, chat(), 1, trace=3)),
        batch(span(1, agent("a"), unsent, trace=4, status_code=ERROR)),
        batch(span(1, {}, trace=5), span(2, chat(), unsent, trace=5)),  # a worker died after its request was answered
    ]
    sources = open_source(filled(clickhouse, "orphans", batches)), open_source(write("spans.jsonl", *batches))
    runs = agreed(sources, lambda reports: sorted(reports.select(RunFilter()), key=lambda run: run.trace_id))
    assert [run.status for run in runs] == ["incomplete", "incomplete", "completed", "failed", "incomplete"]


def test_a_tool_that_pydantic_ai_deferred_is_paused_and_no_error(clickhouse):
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": "refund"}
    deferred = {**tool, "pydantic_ai.tool.deferral.name": "ApprovalRequired"}
    batches = [
        batch(span(1, deferred, trace=1)),
        batch(span(1, deferred, trace=2, status_code=ERROR)),  # as before version 5 of its instrumentation
        batch(span(1, tool, trace=3, status_code=ERROR)),
    ]
    sources = open_source(filled(clickhouse, "deferrals", batches)), open_source(write("spans.jsonl", *batches))
    runs = agreed(sources, lambda reports: reports.select(RunFilter(has_errors=False)))
    assert [run.status for run in runs] == ["completed"] * 2
    for source in sources:
        steps = [source.find(f"{trace}aaa").steps[0] for trace in (1, 2, 3)]
        assert [(step.status, bool(step.failure)) for step in steps] == [*[("paused", False)] * 2, ("error", True)]


def test_an_import_keeps_the_steps_beneath_a_duplicate(clickhouse, lumen, recordings):
    tool = batch(span(2, {"gen_ai.operation.name": "execute_tool"}, 1, trace=2), scope="sdk")
    lumen("import", filled(clickhouse, "beneath", [CHAIN, SDK_TRACE, tool]))
    assert sorted(step.kind for run in open_source(recordings.path).runs() for step in run.steps) == ["llm", "tool"]


def test_a_price_under_the_requested_name_applies(clickhouse, lumen):
    names = {"gen_ai.request.model": "house", "gen_ai.response.model": "/models/house.gguf"}
    batches = [
        batch(span(1, chat(**names))),
        batch(span(1, chat(**names, **{"lumen.cost.basis": "unpriced"}), trace=2), scope="lumen_otel"),
    ]
    Path("lumen.toml").write_text("[prices.house]\ninput = 1000\noutput = 0\n")
    for source in (filled(clickhouse, "gateway", batches), write("spans.jsonl", *batches)):
        asked = ("cost", "--last", "all", "--source", source)
        assert (lumen.json(*asked)["total_usd"], lumen.json(*asked, "--reprice")["total_usd"]) == (1, 2)


def test_an_empty_table_and_a_missing_one_are_named(clickhouse, lumen):
    url = f"clickhouse://127.0.0.1:{clickhouse.port}"
    assert "No runs are recorded in" in lumen("show", "last", "--source", url, status=1).stderr
    said = lumen("traces", "--source", f"{url}?table=absent", status=1).stderr
    assert "absent" in said and "Name the database and table" in said and "SELECT" not in said


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (replies.Reply([b"Code: 516. DB::Exception: me: hunter2 is wrong. (AUTHENTICATION_FAILED)"], 403), "_PASSWORD"),
        (replies.Reply([b'["ab"]\n\r\n__exception__\r\nCode: 241. DB::Exception: Out of room.\n']), "Out of room."),
        (replies.Reply([b'["ab"]\n'], breaks_off=True), "the connection broke"),
        (replies.Reply([b"<html>Sign in</html>"]), "HTTP interface"),
    ],
)
def test_a_server_that_fails_gives_no_answer_in_part(clickhouse_server, lumen, reply, words):
    """The shim checks no password and never fails midway, so a proxy does, once the client has connected."""

    def respond(request):
        if b"TraceId" in request.body:
            return reply
        with urlopen(Request(clickhouse_server.url + request.path, request.body)) as answer:
            return replies.Reply([answer.read()])

    with Provider() as proxy:
        proxy.respond = respond
        url = f"clickhouse://me@127.0.0.1:{proxy.server_port}"
        said = lumen("show", "ab", "--source", url, status=1, CLICKHOUSE_PASSWORD="hunter2").output
    assert words in said and "hunter2" not in said
    assert proxy.requests[-1].headers["authorization"] == "Basic bWU6aHVudGVyMg=="


def test_io_has_no_part_in_a_runs_times_or_status(clickhouse):
    root = Span("1" * 16, "agent", "support", START, "w", "ok", end_ns=START + 2000)
    step = Span("2" * 16, "tool", "refund", START + 1000, "w", "ok", root.span_id, START + 2000)
    early = Span("3" * 16, "io", "GET example.com/a", START - 10**9, "w", "error", root.span_id, START + 10**9)
    left_open = Span("4" * 16, "io", "POST example.com/b", START + 1000, "w", "unfinished", root.span_id)
    batches = list(batches_of(Recorded([Run("a" * 32, [early, root, step, left_open]), Run("b" * 32, [early])])))
    sources = open_source(filled(clickhouse, "io", batches)), open_source(write("spans.jsonl", *batches))
    where = RunFilter(statuses=("completed",), has_errors=False, started=Period(START))
    [run] = agreed(sources, lambda reports: reports.select(where))
    assert (run.start_ns, run.duration_ms, run.step_count) == (START, 0.002, 1)
