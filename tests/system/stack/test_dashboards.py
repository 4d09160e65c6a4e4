"""Every Grafana query returns the right data from real Prometheus or ClickHouse. Grafana itself is not run."""

import json
import math
import re
import time
from contextlib import suppress
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import urlopen

import openai
import pytest
import yaml

import lumen_otel
from tests.support import replies
from tests.support.processes import eventually, on_path, serving
from tests.support.replies import GPT, GPT_COST, HELLO
from tests.support.servers import unused_port

CONFIG = Path(__file__).parents[3] / "collector-config"
CACHED_COST = GPT_COST - 400 * 0.075 / 1e6
TOTAL = 2 * GPT_COST + CACHED_COST


def queries(field):
    panels = [panel for file in CONFIG.glob("grafana/dashboards/*") for panel in json.loads(file.read_text())["panels"]]
    targets = [(panel["title"], target) for panel in panels for target in panel["targets"]]
    assert len(dict(targets)) == len(targets) and all("expr" in target or "rawSql" in target for _, target in targets)
    return {title: target[field] for title, target in targets if field in target}


def workload(provider):
    """Three priced calls, an unpriced one, a failed one, a refused one and a tool. Returns the most expensive run."""
    cached = json.loads(b"".join(replies.chat().chunks))
    cached["usage"]["prompt_tokens_details"] = {"cached_tokens": 400}
    answers = [replies.chat(), replies.chat_stream(), replies.json_reply(cached), replies.chat(model="homemade")]
    provider.queue(*answers, replies.error(429))

    def ask(model=GPT, **options):
        return openai.OpenAI(max_retries=0).chat.completions.create(model=model, messages=HELLO, **options)

    @lumen_otel.tool
    def look():
        return "seen"

    with lumen_otel.trace("support") as most_expensive:
        ask()
        look()
        list(ask(stream=True, stream_options={"include_usage": True}))
    with lumen_otel.trace("billing"):
        ask()
        ask("homemade")
        with pytest.raises(openai.RateLimitError):
            ask()
    with pytest.raises(lumen_otel.BudgetExceededError), lumen_otel.trace("capped", max_cost_usd=1e-9):
        ask()
    return most_expensive.trace_id


def with_macros_expanded(sql):
    """As the pinned version of Grafana's ClickHouse plugin does."""
    now = int(time.time())
    sql = re.sub(r"\$__timeFilter\((\w+)\)", rf"\1 >= toDateTime({now - 3600}) AND \1 <= toDateTime({now + 1})", sql)
    return re.sub(r"\$__timeInterval\((\w+)\)", r"toStartOfInterval(toDateTime(\1), INTERVAL 60 second)", sql)


def test_clickhouse_panels_count_a_span_delivered_twice_once(clickhouse, instrumented, provider, collector):
    instrumented(otlp_endpoint=collector.url)
    most_expensive = workload(provider)
    lumen_otel.uninstrument()
    batches = [request.body for request in collector.requests]

    def panels():
        return {title: clickhouse.query(with_macros_expanded(sql)) for title, sql in queries("rawSql").items()}

    clickhouse.fill(*batches, *batches)
    assert clickhouse.query("SELECT count() = 2 * uniqExact(SpanId) AS twice FROM otel_traces") == [{"twice": 1}]
    shown = panels()

    def total(title, column, **where):
        return sum(row[column] for row in shown[title] if where.items() <= row.items())

    assert [title for title, rows in shown.items() if not rows] == []
    assert [total("Spend", "spend"), total("Spend by model", "spend", model=GPT)] == pytest.approx([TOTAL] * 2)
    assert total("Spend by agent", "spend", agent="support") == pytest.approx(2 * GPT_COST)
    assert (total("Model calls", "calls"), total("Unpriced calls", "unpriced"), total("Runs", "runs")) == (5, 1, 2)
    assert total("Input read from cache", "share") == pytest.approx(0.1)
    assert [total("Tokens", name) for name in ("input, not cached", "input, cached", "output tokens")] == [
        3600,
        400,
        400,
    ]
    assert all(0 < row["median"] <= row["p95"] < 60 for row in shown["Latency"])
    assert [(row["model"], row["calls"], row["spend"]) for row in shown["Models"]] == [
        (GPT, 4, pytest.approx(TOTAL)),
        ("homemade", 1, None),
    ]
    assert [row["times"] for row in shown["Errors and limit stops"]] == [1, 1]
    first, second = shown["Most expensive runs"]
    assert (first["run"], first["spend"], second["unpriced"]) == (most_expensive, pytest.approx(2 * GPT_COST), 1)


@pytest.mark.slow
def test_prometheus_panels_and_alerts_see_a_program(instrumented, provider, collector, monkeypatch, caplog):
    program, scraped, port = on_path("prometheus"), unused_port(), unused_port()
    monkeypatch.setenv("OTEL_METRICS_EXPORTER", "prometheus")
    monkeypatch.setenv("OTEL_EXPORTER_PROMETHEUS_PORT", str(scraped))
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", collector.url + "/v1/traces")
    collector.answer = lambda request: replies.error(400)  # so spans are dropped
    telemetry = instrumented()
    workload(provider)
    telemetry.provider.force_flush()
    caplog.clear()

    config = yaml.safe_load((CONFIG / "prometheus/prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "500ms"}
    config["rule_files"] = [str(CONFIG / "prometheus" / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{scraped}"]}]
    Path("prometheus.yml").write_text(yaml.safe_dump(config))

    def series(expression):
        with suppress(HTTPError):  # 503 while it starts
            with urlopen(f"http://127.0.0.1:{port}/api/v1/query?{urlencode({'query': expression})}") as answer:
                found = json.load(answer)["data"]["result"]
            return {next(iter(row["metric"].values()), ""): float(row["value"][1]) for row in found}

    options = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{port}"]
    with serving([program, *options], port):
        shown = {title: eventually(lambda e=expr: series(e), title) for title, expr in queries("expr").items()}
        firing = 'count by (alertname) (ALERTS{alertstate="firing"})'
        expected = {"LumenLimitStop", "LumenUnpricedCalls", "LumenSpansDropped", "LumenFaults"}
        eventually(lambda: set(series(firing)) == expected, "the alerts")

    assert all(math.isfinite(value) and value > 0 for panel in shown.values() for value in panel.values())
    assert shown["Spend per 5 minutes, by model"] == {GPT: pytest.approx(TOTAL)}
    assert shown["Spend per 5 minutes, by agent"] == pytest.approx({"support": 2 * GPT_COST, "billing": CACHED_COST})
    assert shown["Tokens per 5 minutes"] == {"input": 4000, "output": 400}
    assert shown["Unpriced calls per 5 minutes"] == {"homemade": 1}
    assert list(shown["Failed calls per 5 minutes"].values()) == [1]
    assert list(shown["Limit stops per 5 minutes"].values()) == [1]
