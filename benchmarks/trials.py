"""Time `lumen try --call` on unchanged runs against a `lumen replay` of each, and its memory with more runs.

One process records the runs, each of three model calls by the OpenAI SDK and two tool calls. The replays follow each
other, as in a shell's loop. Memory is the peak of the command, and of its largest worker.
 Exits 1 if a target is missed. Linux only.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

LUMEN = [sys.executable, "-m", "lumen_otel"]
MOST_GROWTH = 1.1
AGENT = """
import json, sys, openai
from lumen_otel import tool, traced_fn

client = openai.OpenAI()
TOOLS = [{"type": "function", "function": {"name": "lookup", "parameters": {"type": "object"}}}]

@tool
def lookup(n):
    return f"Order {n} has shipped. " * 8

@traced_fn
def answer(question):
    messages = [{"role": "user", "content": f"Where is order {question}? " * 40}]
    while True:
        message = client.chat.completions.create(model="gpt-4o-mini", messages=messages, tools=TOOLS).choices[0].message
        if not message.tool_calls:
            return message.content
        (call,) = message.tool_calls
        result = lookup(**json.loads(call.function.arguments))
        messages.append({"role": "assistant", "tool_calls": [call.model_dump()]})
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})

if __name__ == "__main__":
    for question in sys.argv[1:]:
        answer(question)
"""
POLL_SECONDS = 0.25


class Provider(BaseHTTPRequestHandler):
    def do_POST(self):
        turn = self.rfile.read(int(self.headers["content-length"])).count(b'"tool_call_id"')
        call = {"id": f"c{turn}", "type": "function", "function": {"name": "lookup", "arguments": f'{{"n":{turn}}}'}}
        message = {"role": "assistant", **({"tool_calls": [call]} if turn < 2 else {"content": "It has shipped."})}
        reply = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": "gpt-4o-mini"}
        usage = {"prompt_tokens": 300, "completion_tokens": 10, "total_tokens": 310}
        choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
        body = json.dumps({**reply, "choices": choices, "usage": usage}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


def lumen(folder, *arguments):
    return subprocess.run([*LUMEN, *arguments], cwd=folder, check=True, capture_output=True).stdout


def record(folder, runs):
    folder.mkdir()
    (folder / "agent.py").write_text(AGENT)
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        os.environ.update(OPENAI_BASE_URL=f"http://127.0.0.1:{server.server_port}/v1", OPENAI_API_KEY="none")
        lumen(folder, "run", "--", sys.executable, "agent.py", *map(str, range(runs)))
        server.shutdown()
    return [run["trace_id"] for run in json.loads(lumen(folder, "traces", "--reverse", "--format", "json"))]


def cpu_seconds():
    """Of the processes that have ended."""
    return sum(os.times()[2:4])


def peak_mb(pid):
    try:
        return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1000
    except (OSError, IndexError):  # it has ended
        return 0.0


def children(pid):
    try:
        return [child for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()]
    except OSError:
        return []


def try_all(folder, runs):
    began, cpu, own_mb, worker_mb = time.monotonic(), cpu_seconds(), 0.0, 0.0
    with (folder / "report.json").open("w+") as report:
        command = [*LUMEN, "try", "--call", "agent:answer", "--format", "json"]
        trial = subprocess.Popen(command, cwd=folder, stdout=report, stderr=subprocess.DEVNULL)
        while trial.poll() is None:
            own_mb = max(own_mb, peak_mb(trial.pid))
            worker_mb = max([worker_mb, *map(peak_mb, children(trial.pid))])
            time.sleep(POLL_SECONDS)
        seconds, cpu = time.monotonic() - began, cpu_seconds() - cpu
        report.seek(0)
        outcomes = [run["outcome"] for run in json.load(report)["runs"]]
    if outcomes != ["same"] * runs:
        sys.exit(f"Not every run was the same: {set(outcomes)}")
    print(
        f"lumen try, {runs:,} runs: {seconds:.1f} s, {cpu:.1f} s of CPU; {own_mb:.1f} MB, {worker_mb:.1f} in a worker"
    )
    return seconds, own_mb, worker_mb


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--replays", type=int, help="Time only so many, and scale up. Default: all.")
    parser.add_argument("--more", type=int, default=400, help="The runs in the second trial. 0 leaves it out.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        few, many = Path(folder, "few"), Path(folder, "many")
        trace_ids = record(few, arguments.runs)[: arguments.replays]
        began, cpu = time.monotonic(), cpu_seconds()
        for question, trace_id in enumerate(trace_ids):
            lumen(few, "replay", trace_id, "--", sys.executable, "agent.py", str(question))
        scale = arguments.runs / len(trace_ids)
        replays, cpu = (time.monotonic() - began) * scale, (cpu_seconds() - cpu) * scale
        print(f"lumen replay, {arguments.runs:,} times: {replays:.1f} s, {cpu:.1f} s of CPU ({len(trace_ids)} timed)")
        seconds, *memory = try_all(few, arguments.runs)
        print(f"The trial takes {seconds / replays:.2f} of the replays' time.")
        growth = 1.0
        if arguments.more:
            record(many, arguments.more)
            growth = max(more / less for more, less in zip(try_all(many, arguments.more)[1:], memory, strict=True))
    if seconds > replays / 5 or growth > MOST_GROWTH:
        sys.exit("A target is missed.")


if __name__ == "__main__":
    main()
