"""Serve 1,000 interleaved conversations, and check that memory and CPU stay flat and that disk follows new content.

Each turn is a run, as in a server, and resends its conversation through the OpenAI SDK, which is answered from memory.
A conversation lasts 40 turns of 3 kB and is then replaced; they start at all ages. One in 20 also sends its last three
screenshots, one turn in 5 embeds a query, and an indexing job embeds 256 texts every 500 turns. The program makes each
history anew for its turn, so what grows is Lumen's. Linux only: it reads /proc.
Exits 1 if the last third needs more than the second, or if the journal is over twice the new content.
"""

import argparse
import base64
import json
import os
import random
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import httpx2
import openai

import lumen_otel
from lumen_otel.core import faults
from lumen_otel.recording import current
from lumen_otel.sources.directory.source import TraceDirectory

TURNS, MESSAGE_CHARS, SCREENSHOT_BYTES, SCREENSHOTS_KEPT = 40, 1500, 150_000, 3
MEMORY_SLACK, CPU_SLACK, MOST_WRITTEN = 1.10, 1.25, 2.0
TEXT = "".join(path.read_text("ascii", "ignore") for path in sorted(Path(os.__file__).parent.glob("*.py")))
VECTOR = base64.b64encode(random.Random(0).randbytes(1536 * 4)).decode()


class Third(NamedTuple):
    peak_megabytes: float
    cpu_ms_a_turn: float


def text(conversation, number):
    start = (conversation * 2 * TURNS + number) * MESSAGE_CHARS % (len(TEXT) - MESSAGE_CHARS)
    return f"{conversation}.{number} {TEXT[start : start + MESSAGE_CHARS]}"


def history(conversation, turn):
    messages = [{"role": ("user", "assistant")[n % 2], "content": text(conversation, n)} for n in range(2 * turn + 1)]
    if conversation % 20 == 0:
        for recent in range(max(turn + 1 - SCREENSHOTS_KEPT, 0), turn + 1):
            image = base64.b64encode(random.Random(f"{conversation}.{recent}").randbytes(SCREENSHOT_BYTES)).decode()
            parts = [{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{image}"}}]
            messages[2 * recent] = {"role": "user", "content": parts}
    return messages


class Server:
    def __init__(self):
        self.sent = self.new = (
            0  # bytes: of all requests, and of the messages, texts, vectors and answers that were new
        )
        self._client = openai.OpenAI(api_key="none", http_client=httpx2.Client(transport=httpx2.MockTransport(self)))
        self._reply = b""

    def __call__(self, request):
        self.sent += len(request.content)
        return httpx2.Response(200, content=self._reply, headers={"content-type": "application/json"})

    def chat(self, conversation, turn, *, is_first):
        messages, answer = history(conversation, turn), text(conversation, 2 * turn + 1)
        choice = {"index": 0, "message": {"role": "assistant", "content": answer}, "finish_reason": "stop"}
        self.new += len(json.dumps([messages if is_first else messages[-1], answer]))
        if conversation % 20 == 0 and turn >= SCREENSHOTS_KEPT and not is_first:
            self.new += MESSAGE_CHARS  # the text that stands in for the screenshot that was dropped
        self._post("/chat/completions", {"model": "gpt-4.1", "messages": messages}, {"choices": [choice]})

    def embed(self, texts):
        vectors = [{"object": "embedding", "index": index, "embedding": VECTOR} for index in range(len(texts))]
        self.new += len(json.dumps(texts)) + len(VECTOR) * len(texts)
        body = {"model": "text-embedding-3-small", "input": texts, "encoding_format": "base64"}
        self._post("/embeddings", body, {"data": vectors})

    def _post(self, path, body, reply):
        usage = {"prompt_tokens": 1000, "completion_tokens": 100}
        self._reply = json.dumps({"model": body["model"], "usage": usage, **reply}).encode()
        self._client.post(path, body=body, cast_to=object)


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def soak(server, conversations, turns):
    """Also returns the last run, and what it sent."""
    thirds, peak, began = [], 0.0, time.process_time()
    for number in range(turns):
        rounds, place = divmod(number, conversations)
        generation, turn = divmod(rounds + place // 20, TURNS)
        conversation = generation * conversations + place
        with lumen_otel.trace("chat", user_id=conversation) as run:
            if number % 5 == 0:
                server.embed([f"Question {number}?"])
            server.chat(conversation, turn, is_first=rounds == 0)
        if number % 500 == 0:
            with lumen_otel.trace("indexing"):
                server.embed([text(-number - 1, part) for part in range(256)])
        peak = max(peak, resident_megabytes())
        if (number + 1) % (turns // 3) == 0:
            thirds.append(Third(peak, (time.process_time() - began) * 1000 / (turns // 3)))
            print("{:7,} turns: peak {:.0f} MB, {:.2f} ms of CPU a turn".format(number + 1, *thirds[-1]), flush=True)
            peak, began = 0.0, time.process_time()
    return thirds, run.trace_id, len(history(conversation, turn))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conversations", type=int, default=1000)
    parser.add_argument("--turns", type=int, default=45_000, help="of all conversations (default: %(default)s)")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        lumen_otel.instrument(trace_dir=folder)
        server, journal = Server(), current.recorder.destination.journal
        (_, second, last), trace_id, messages = soak(server, arguments.conversations, arguments.turns)
        lumen_otel.uninstrument()
        directory, began = TraceDirectory(folder), time.process_time()
        (run,) = directory.runs(trace_id)
        stored = directory.exchanges(run)[run.steps[-1].span_id][0].request()[1]
        print(f"reading the last run back: {time.process_time() - began:.1f} s of CPU")
        written = journal.bytes_written / server.new
        print(f"sent {server.sent / 1e6:,.0f} MB, of which {server.new / 1e6:,.0f} MB were new")
        print(f"journal: {written:.2f} times that, in {len(directory.layout.segments())} segments")
    checks = {
        "memory grew": last.peak_megabytes > second.peak_megabytes * MEMORY_SLACK,
        "the CPU of a turn grew": last.cpu_ms_a_turn > second.cpu_ms_a_turn * CPU_SLACK,
        "the journal is out of proportion": written > MOST_WRITTEN,
        "the last request was not stored whole": len(stored) != messages,
    }
    problems = [name for name, has_failed in checks.items() if has_failed]
    sys.exit("\n".join([*problems, *directory.problems, *faults.counts]) or None)


if __name__ == "__main__":
    main()
