"""A stand-in for a chat model, on loopback, that decides each answer from the conversation it is sent."""

from __future__ import annotations

import json
import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

CHEAPER_MODEL = "gpt-4o-mini"

_CHARS_PER_TOKEN = 4
_SECONDS_PER_TOKEN = 0.006  # so that the run's timings look like a model's

Json = dict[str, Any]


def completion(request: Json) -> Json:
    messages = request["messages"]
    message = _next_message(messages, is_hasty=request["model"] == CHEAPER_MODEL)
    prompt = _tokens([messages, request.get("tools")])
    written = _tokens(message["content"] or [call["function"] for call in message["tool_calls"]])
    return {
        "id": f"chatcmpl-scripted-{len(messages)}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": request["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": "stop" if message["content"] else "tool_calls"}],
        "usage": {"prompt_tokens": prompt, "completion_tokens": written, "total_tokens": prompt + written},
    }


def _next_message(messages: list[Json], *, is_hasty: bool) -> Json:
    """A hasty model refunds without looking at the photos, which is what the demo's trial finds."""
    asked = " ".join(message["content"] for message in messages if message["role"] == "user")
    if not (match := re.search(r"\b[A-Z]\d+\b", asked)):
        return _say("Which order is this about?")
    order = match[0]
    names = {call["id"]: call["function"]["name"] for message in messages for call in message.get("tool_calls", ())}
    results = {names[item["tool_call_id"]]: json.loads(item["content"]) for item in messages if item["role"] == "tool"}
    if "lookup" not in results:
        return _call(order, "lookup")
    found = results["lookup"]
    if "error" in found:
        return _say(f"I cannot find order {order}. Could you check the number?")
    for tools in (["transfer_to_refunds"], ["check_photos"], ["book_pickup", "refund"]):
        if tools[-1] not in results and not (is_hasty and tools == ["check_photos"]):
            return _call(order, *tools)
    return _say(
        f"I am sorry that your {found['item']} arrived cracked. I have refunded ${found['paid_usd']:.2f}"
        + (", and a courier will collect it on Friday." if "Friday" in results["book_pickup"] else ".")
    )


def _say(text: str) -> Json:
    return {"role": "assistant", "content": text}


def _call(order: str, *tools: str) -> Json:
    arguments = json.dumps({"order": order})
    calls = [
        {"id": f"call_{tool}_{order}", "type": "function", "function": {"name": tool, "arguments": arguments}}
        for tool in tools
    ]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def _tokens(value: object) -> int:
    return len(json.dumps(value)) // _CHARS_PER_TOKEN


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        reply = completion(json.loads(self.rfile.read(int(self.headers["content-length"]))))
        time.sleep(reply["usage"]["completion_tokens"] * _SECONDS_PER_TOKEN)
        body = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """The demo's output is the run, not a server's log."""


@contextmanager
def serving() -> Iterator[str]:
    """Yields the base URL."""
    # Not HTTPServer, which looks its own name up in DNS.
    with ThreadingTCPServer(("127.0.0.1", 0), _Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}/v1"
        finally:
            server.shutdown()
