"""Time the dashboard: its list and overview over many runs, a long run in Chromium, its memory and its receiver.

At full size it needs about 3 GB in the temporary directory. It runs on Linux and macOS.
"""

import argparse
import gzip
import http.client
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager

from scale import SECOND, Workload, build

from lumen_otel.core.model.run import Labels, ModelCall
from lumen_otel.core.model.usage import Cost, Usage
from lumen_otel.storage.journal.records import FORMAT, End, Header, Start
from lumen_otel.storage.journal.writer import Journal
from lumen_otel.storage.layout import Layout
from lumen_otel.storage.otlp.codec.protobuf import encode_request
from lumen_otel.storage.otlp.codec.spans import Batch, OtlpSpan
from lumen_otel.storage.trace_files import TraceFileKeeper

FEW_RUNS = 100
ZONES = ("UTC", "America/New_York", "Asia/Kolkata")
OVERVIEWS = [f"/api/overview?last={last}&timezone={zone}" for zone in ZONES for last in ("24h", "7d", "30d")]
VIEWS = ("/api/runs", *OVERVIEWS, "/api/findings?last=7d")
SPANS_PER_REQUEST = 512  # the OpenTelemetry SDKs' default
SPANS_PER_RUN = 32

# Scrolls from top to bottom, one jump a frame, and gives each frame's milliseconds.
SCROLL = """async () => {
  const tree = document.querySelector(".tree"), frames = [];
  for (let jump = 1; jump <= 200; jump++) {
    const began = performance.now();
    tree.scrollTop = tree.scrollHeight * jump / 200;
    await new Promise(requestAnimationFrame);
    frames.push(performance.now() - began);
  }
  return frames;
}"""
WATCH_TASKS = """window.tasks = [0];
new PerformanceObserver((list) => tasks.push(...list.getEntries().map((task) => task.duration)))
  .observe({ type: "longtask", buffered: true });"""


class Server:
    def __init__(self, process):
        self.process = process
        self.url, self.token = process.stdout.readline().split()[-1].split("/?token=")

    def ask(self, path, body=None, **headers):
        """The seconds that it took, and the answer."""
        connection, began = http.client.HTTPConnection(self.url.removeprefix("http://")), time.perf_counter()
        connection.request("POST" if body else "GET", path, body, {"authorization": f"Bearer {self.token}", **headers})
        response = connection.getresponse()
        answer = response.read()
        if response.status != 200:
            raise SystemExit(f"{path}: {response.status} {answer!r}")
        return time.perf_counter() - began, answer

    def megabytes(self):
        return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(self.process.pid)])) * 1024 / 1e6


@contextmanager
def serving(folder):
    command = [sys.executable, "-m", "lumen_otel", "dashboard", "--no-open", "--port", "0", "--trace-dir", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield Server(process)
        finally:
            process.terminate()


def views(few, many, runs, rounds):
    with serving(many):
        pass  # it has built the index, which a later start finds
    with serving(few) as small, serving(many) as large:
        large.ask("/")
        print(f"Memory once started, with {runs:,} runs: {large.megabytes():.0f} MB")
        print(f"{'':50}{FEW_RUNS:>8,} runs{runs:>10,} runs   ratio   the first time")
        for path in VIEWS:
            first, *pairs = [(small.ask(path)[0], large.ask(path)[0]) for _ in range(rounds + 1)]
            with_few, with_many = map(statistics.median, zip(*pairs, strict=True))
            figures = f"{with_few * 1000:10.1f} ms{with_many * 1000:12.1f} ms{with_many / with_few:8.1f}"
            print(f"{path:50}{figures}{first[1] * 1000:8.0f} ms{first[1] / first[0]:6.1f}")
        print(f"Memory idle after those views: {large.megabytes():.0f} MB")


def write_long_run(folder, steps):
    """One conversation that grows with every call, which is the most expensive kind to show."""
    workload, labels, at = Workload(0), Labels("marathon"), time.time_ns() - steps * 2 * SECOND
    trace_id, root, history = os.urandom(16).hex(), workload.span_id(), []
    journal = Journal(Layout(folder), lambda writer: Header(FORMAT, writer))
    journal.append([Start(trace_id, root, None, "agent", "marathon", at, "invoke_agent", {}, labels)])
    for number in range(steps):
        at += 2 * SECOND
        if number % 2:
            journal.append(workload.tool_call(trace_id, root, at, labels))
            continue
        history.append(b'{"role":"user","content":"Where is order %d?"}' % number)
        usage = Usage("gpt-4o-mini", 10 * len(history), 20)
        call = ModelCall(usage.model, Cost(usage.input_tokens * 1.5e-7, "list"), "openai", None, (usage,))
        journal.append(workload.model_call(trace_id, root, at, labels, call, history))
        history.append(b'{"role":"assistant","content":"On its way."}')
    journal.append([End(trace_id, root, at + SECOND, "ok", {})])
    journal.close_segment()
    TraceFileKeeper(journal).catch_up(everything=True)
    journal.release()


def long_run(folder, steps):
    from playwright.sync_api import sync_playwright

    write_long_run(folder, steps)
    with serving(folder) as server, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(300_000)
        page.add_init_script(WATCH_TASKS)
        began = time.perf_counter()
        page.goto(f"{server.url}/?token={server.token}#/runs/last")
        page.wait_for_selector("[role=treeitem]")
        tree = time.perf_counter() - began
        page.wait_for_selector(".message")
        content = time.perf_counter() - began
        frames = page.evaluate(SCROLL)
        longest = page.evaluate("Math.max(...tasks)")
        megabytes = server.megabytes()
    print(f"A run of {steps:,} steps: its tree after {tree:.2f} s, its content after {content:.2f} s")
    print(f"  the server's memory afterwards: {megabytes:.0f} MB")
    print(f"  frames while scrolling: median {statistics.median(frames):.0f} ms, longest {max(frames):.0f} ms")
    print(f"  longest task of the page: {f'{longest:.0f} ms' if longest else 'under 50 ms'}")


def foreign_run(at):
    """An agent and its calls with their content, as another language's instrumentation sends them."""
    trace_id, root = os.urandom(16).hex(), os.urandom(8).hex()
    for number in range(SPANS_PER_RUN):
        words = json.dumps(
            [{"role": "user", "parts": [{"type": "text", "content": f"Where is order {trace_id[:6]}-{number}?"}]}]
        )
        call = {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": "openai",
            "gen_ai.request.model": "gpt-4o-mini",
            "gen_ai.usage.input_tokens": 100 + number,
            "gen_ai.usage.output_tokens": 20,
            "gen_ai.input.messages": words,
            "gen_ai.output.messages": words.replace("user", "assistant"),
        }
        yield OtlpSpan(
            trace_id=trace_id,
            span_id=os.urandom(8).hex() if number else root,
            parent_id=root if number else None,
            name="chat gpt-4o-mini" if number else "invoke_agent sender",
            start_ns=at + number * 1000,
            end_ns=at + (number or SPANS_PER_RUN) * 1000 + 900,
            attributes=call if number else {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": "sender"},
        )


def receiver(title, folder, requests):
    def body():
        runs = (foreign_run(time.time_ns()) for _ in range(SPANS_PER_REQUEST // SPANS_PER_RUN))
        return gzip.compress(encode_request(Batch({"service.name": "sender"}, [span for run in runs for span in run])))

    bodies = [body() for _ in range(requests + 1)]
    headers = {"content-type": "application/x-protobuf", "content-encoding": "gzip"}
    with serving(folder) as server:
        seconds = sum([server.ask("/v1/traces", one, **headers)[0] for one in bodies][1:])  # the first loads code
        stored = json.loads(server.ask("/api/runs?agent=sender")[1])
    steps = {run["step_count"] for run in stored["runs"]}
    if (stored["matched"] * SPANS_PER_RUN, steps) != (len(bodies) * SPANS_PER_REQUEST, {SPANS_PER_RUN - 1}):
        raise SystemExit(f"Not every span was stored: {stored['matched']} runs of {steps} steps")
    print(f"Receiver, {title}: {requests * SPANS_PER_REQUEST / seconds:,.0f} spans a second")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--steps", type=int, default=5000, help="of the long run; 0 needs no Chromium")
    parser.add_argument("--requests", type=int, default=100, help=f"of {SPANS_PER_REQUEST} spans each")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as top:
        few, many, long, empty = (os.path.join(top, name) for name in ("few", "many", "long", "empty"))
        build(few, FEW_RUNS, 100)
        build(many, options.runs, 100)
        views(few, many, options.runs, options.rounds)
        receiver("into an empty directory", empty, options.requests)
        receiver(f"beside {options.runs:,} runs", many, options.requests)
        if options.steps:
            long_run(long, options.steps)


if __name__ == "__main__":
    main()
