"""20,000 calls with a healthy collector, one that takes 2 s, and one that is down for 60 s: do all spans arrive?

Run from the repository's root, on Linux: python -m benchmarks.outage
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.fleet import timed
from lumen_otel.sources.directory.source import TraceDirectory
from tests.support.programs import INSTRUMENT, LUMEN
from tests.support.replies import GPT
from tests.support.servers import Collector, Provider, unused_port

CALLS_IN_A_RUN = 10  # with nine tool calls and the run's own span, they make twenty spans
PATIENCE_SECONDS = 300
# Like a server, it lives on after its calls, and never flushes.
PROGRAM = f"""
import json, re, sys, time, openai, lumen_otel
client = openai.OpenAI()
look = lumen_otel.tool(lambda order: "shipped", name="look")
seconds = []
for run in range(int(sys.argv[1]) // {CALLS_IN_A_RUN}):
    with lumen_otel.trace("support", user_id=f"user-{{run}}"):
        for call in range({CALLS_IN_A_RUN}):
            began = time.perf_counter()
            client.chat.completions.create(model="{GPT}", messages=[{{"role": "user", "content": "Where is it?"}}])
            seconds.append(time.perf_counter() - began)
            if call:
                look("A1")
print(json.dumps(sorted(seconds[1:])), flush=True)  # the first call imports the SDK's modules
sys.stdin.read()
status = open("/proc/self/status").read()  # not getrusage(), whose peak starts at that of the parent
print(int(re.search("VmHWM:(.*)kB", status)[1]) * 1024 / 1e6)
"""


def measure(folder, calls, *, delay=0, outage_seconds=0):
    """A row of the table. During an outage nothing listens on the collector's port."""
    port = unused_port()
    with Provider() as provider:
        variables = {
            "OPENAI_BASE_URL": f"{provider.url}/v1",
            "OPENAI_API_KEY": "none",
            "LUMEN_TRACE_DIR": str(folder),
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
        }
        command, pipes = [*INSTRUMENT, sys.executable, "-c", PROGRAM, str(calls)], subprocess.PIPE
        with subprocess.Popen(command, env={**os.environ, **variables}, stdin=pipes, stdout=pipes) as program:
            while not provider.requests and outage_seconds:
                time.sleep(0.01)
            time.sleep(outage_seconds)
            with Collector(port) as collector:
                collector.delay = delay
                seconds = json.loads(program.stdout.readline())
                ids, lag = _wait_for_spans(collector, expected=2 * calls)
                megabytes = float(program.communicate()[0])
                repeats = len(collector.spans) - len(ids)
    runs = TraceDirectory(folder).runs()
    recorded = {span.span_id for run in runs for span in run.spans if span.kind != "input"}
    assert len(recorded) == 2 * calls and ids <= recorded
    times = " | ".join(f"{seconds[int(share * (len(seconds) - 1))] * 1000:.1f}" for share in (0.5, 0.99, 1))
    return f"{len(ids):,} | {repeats:,} | {lag:.0f} | {times} | {megabytes:.0f}"


def _wait_for_spans(collector, expected):
    """The ids that have arrived while the program lives, and how long after its calls and the outage."""
    began = time.monotonic()
    while True:
        lag, ids = time.monotonic() - began, {span.span_id.hex() for span in collector.spans}
        if len(ids) >= expected or lag > PATIENCE_SECONDS:
            return ids, lag
        time.sleep(1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=20_000)
    parser.add_argument("--outage", type=int, default=60, help="in seconds, from the first call")
    options = parser.parse_args()
    troubles = {
        "Is healthy": {},
        "Takes 2 s": {"delay": 2},
        f"Is down for {options.outage} s": {"outage_seconds": options.outage},
    }
    print("| The collector | Arrived | Twice | Caught up after, s | A call: median, ms | 99% | Longest | Peak MB |")
    with tempfile.TemporaryDirectory() as folder:
        for name, trouble in troubles.items():
            print(f"| {name} | {measure(traces := Path(folder, name), options.calls, **trouble)} |", flush=True)
        with Collector() as later:
            _, seconds, _ = timed([*LUMEN, "push", "--trace-dir", traces, "--endpoint", later.url])
            print(f"lumen push sends {len(later.spans) / seconds:,.0f} spans a second")


if __name__ == "__main__":
    main()
