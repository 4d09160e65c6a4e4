"""A fleet's figures: a cost report over 10,000,000 spans in ClickHouse.

Run from the repository's root: .ci/with-servers python -m benchmarks.fleet
ClickHouse is chdb, in a process of its own, and shares this machine.
"""

import argparse
import gzip
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path

from tests.support import replies
from tests.support.clickhouse import CREATE_TABLE, ClickHouse
from tests.support.processes import serving
from tests.support.programs import INSTRUMENT, LUMEN
from tests.support.replies import GPT
from tests.support.servers import Collector, Provider, Server, unused_port

ROOT = Path(__file__).parents[1]
SPANS_IN_A_RUN, CALLS_IN_A_RUN, DAYS = 20, 10, 30
PROGRAM = f"""
import sys, openai, lumen_otel
client = openai.OpenAI()
look = lumen_otel.tool(lambda order: "shipped", name="look")
for run in range(int(sys.argv[1]) // {CALLS_IN_A_RUN}):
    with lumen_otel.trace("support", user_id=f"user-{{run}}"):
        for call in range({CALLS_IN_A_RUN}):
            client.chat.completions.create(model="{GPT}", messages=[{{"role": "user", "content": "Where is it?"}}])
            if call:
                look("A1")
"""
# Copies of one recorded run, with ids, times, names and amounts of their own. One span in 100 comes twice.
# A copy that is another tool's has no cost, so the database has to price it.
MULTIPLY = """INSERT INTO otel_traces SELECT * EXCEPT (n, is_call, is_foreign, tokens, copy) REPLACE (
    now64(9) - toIntervalMillisecond(1000 + intDiv((n + 1) * {days} * 86400000, {runs}))
        + toIntervalNanosecond(toUnixTimestamp64Nano(Timestamp) - {first_ns}) - toIntervalMinute(1) AS Timestamp,
    lower(hex(sipHash128(n))) AS TraceId,
    lower(left(hex(sipHash128(n, SpanId)), 16)) AS SpanId,
    if(ParentSpanId = '', '', lower(left(hex(sipHash128(n, ParentSpanId)), 16))) AS ParentSpanId,
    if(is_foreign, 'other', ScopeName) AS ScopeName,
    Duration + cityHash64(n, SpanId) % 1000000 AS Duration,
    mapFilter((k, v) -> v != '' AND NOT (is_foreign AND (startsWith(k, 'lumen.') OR k = 'gen_ai.agent.name'
            AND ParentSpanId != '')),
        mapUpdate(CAST(SpanAttributes AS Map(String, String)), map(
            'gen_ai.agent.name', concat('agent-', toString(n % 40)),
            'user.id', concat('user-', toString(n % 5000)),
            'gen_ai.response.id', if(is_call, concat('chatcmpl-', hex(sipHash128(SpanId, n))), ''),
            'gen_ai.usage.input_tokens', if(is_call, toString(tokens), ''),
            'lumen.cost.usd', if(is_call, toString(tokens * 0.15 / 1e6 + 100 * 0.6 / 1e6), '')
        ))) AS SpanAttributes)
FROM (
    SELECT sample.*, number AS n, mapContains(SpanAttributes, 'lumen.cost.usd') AS is_call,
        n % 100 < {foreign} AS is_foreign, 1000 + n % 1000 AS tokens,
        arrayJoin(range(1 + (cityHash64(n, SpanId) % 100 = 0))) AS copy
    FROM numbers({start}, {count}) AS runs CROSS JOIN sample
) SETTINGS prefer_column_name_to_alias = 1"""


class Meter(Server):
    """Passes queries on to ClickHouse, and counts the bytes that come back."""

    def __init__(self, port):
        self.onward, self.bytes = port, 0
        super().__init__()

    def answer(self, request):
        connection = HTTPConnection("127.0.0.1", self.onward)
        connection.request(
            "POST", request.path, request.body, {"Content-Type": request.headers.get("content-type", "")}
        )
        body = (answer := connection.getresponse()).read()
        self.bytes += len(body)
        return replies.Reply([body], answer.status)


def timed(command, **env):
    """Its output, its seconds and its peak memory in MB."""
    began = time.monotonic()
    with subprocess.Popen(command, env={**os.environ, **env}, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return output, time.monotonic() - began, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def record(folder, calls, endpoint):
    with Provider() as provider:
        model = {"OPENAI_BASE_URL": f"{provider.url}/v1", "OPENAI_API_KEY": "none"}
        command = [*INSTRUMENT, sys.executable, "-c", PROGRAM, str(calls)]
        timed(command, LUMEN_TRACE_DIR=str(folder), OTEL_EXPORTER_OTLP_ENDPOINT=endpoint, **model)


@contextmanager
def clickhouse(folder):
    port = unused_port()
    shim = [os.environ["LUMEN_TEST_CHDB"], "-I", ROOT / "tests/support/clickhouse_shim.py", str(port), folder]
    with serving(shim, port):
        yield ClickHouse(port)


def fill(database, folder, runs, foreign):
    with Collector() as live, Collector() as pushed:
        record(folder / "sample", 20 * CALLS_IN_A_RUN, live.url)
        timed([*LUMEN, "push", "--trace-dir", folder / "sample", "--endpoint", pushed.url])
    for name, collector in (("exported", live), ("pushed", pushed)):
        sizes = [len(pack(collector.received_bytes)) / len(collector.spans) for pack in (bytes, gzip.compress)]
        print(f"OTLP protobuf, {name}: {sizes[0]:.0f} bytes a span, {sizes[1]:.0f} gzipped")
    database.query(CREATE_TABLE)
    database.fill(live.received_bytes)
    one_run = "SELECT * FROM otel_traces WHERE TraceId = (SELECT min(TraceId) FROM otel_traces)"
    database.query(f"CREATE TABLE sample ENGINE = Memory AS {one_run}")
    (sample,) = database.query("SELECT count() AS spans, min(toUnixTimestamp64Nano(Timestamp)) AS first_ns FROM sample")
    assert sample["spans"] == SPANS_IN_A_RUN
    database.query(CREATE_TABLE)
    for start in range(0, runs, 10_000):
        part = {"start": start, "count": min(10_000, runs - start), "first_ns": sample["first_ns"]}
        database.query(MULTIPLY.format(days=DAYS, runs=runs, foreign=foreign, **part))
    database.query("OPTIMIZE TABLE otel_traces")
    sizes = "sum(rows) AS rows, sum(bytes_on_disk) AS disk, sum(data_uncompressed_bytes) AS raw"
    (table,) = database.query(f"SELECT {sizes} FROM system.parts WHERE table = 'otel_traces' AND active")
    disk, raw = table["disk"] / table["rows"], table["raw"] / table["rows"]
    print(f"ClickHouse: {table['rows']:,} rows, {disk:.0f} bytes each on disk (LZ4), {raw:.0f} uncompressed\n")


def reports(folder, spans, foreign):
    runs = spans // SPANS_IN_A_RUN
    with clickhouse(folder / "clickhouse") as database, Meter(database.port) as meter:
        fill(database, folder, runs, foreign)
        expected = sum(CALLS_IN_A_RUN * ((1000 + n % 1000) * 0.15 + 100 * 0.6) / 1e6 for n in range(runs))
        print("| Command | Seconds | Bytes to Python | Python's peak MB |\n|---|---|---|---|")
        for words in (
            "cost --last all",
            "cost --last 24h",
            "cost --last 7d --by user",
            "traces --limit 20",
            "show last",
        ):
            meter.bytes, source = 0, f"clickhouse://127.0.0.1:{meter.server_port}"
            output, seconds, peak = timed([*LUMEN, *words.split(), "--format", "json", "--source", source])
            print(f"| `lumen {words}` | {seconds:.1f} | {meter.bytes:,} | {peak:.0f} |", flush=True)
            if words == "cost --last all":
                report = json.loads(output)
                assert report["total_runs"] == runs and abs(report["total_usd"] / expected - 1) < 1e-9, output[:300]
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(f"\nThe database's peak memory: {peak:,.0f} MB\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spans", type=int, default=10_000_000, help="in ClickHouse")
    parser.add_argument("--foreign", type=int, default=10, help="the percentage of runs that are another tool's")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        reports(Path(folder), options.spans, options.foreign)


if __name__ == "__main__":
    main()
