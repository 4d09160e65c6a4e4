"""What a provider answers, in each dialect. These stand in for OpenAI and Anthropic, which cannot be run here."""

import base64
import itertools
import json
import struct
import zlib
from dataclasses import dataclass, field

GPT = "gpt-4o-mini"
CLAUDE = "claude-haiku-4-5"
HELLO = [{"role": "user", "content": "Say hello."}]
# The default usage, 1,000 tokens in and 100 out, at each model's list price.
GPT_COST = (1000 * 0.15 + 100 * 0.60) / 1e6
CLAUDE_COST = (1000 * 1.0 + 100 * 5.0) / 1e6

_ids = itertools.count(1)


@dataclass
class Reply:
    chunks: list  # bytes to send, seconds to wait, or a threading.Event to wait for
    status: int = 200
    content_type: str = "application/json"
    headers: dict = field(default_factory=dict)
    breaks_off: bool = False  # drop the connection instead of ending the body

    def pausing(self, after, until):
        """Send `after` chunks, then wait."""
        self.chunks = [*self.chunks[:after], until, *self.chunks[after:]]
        return self


def json_reply(body, status=200, **headers):
    return Reply([json.dumps(body).encode()], status, headers={k.replace("_", "-"): v for k, v in headers.items()})


def error(status, message="Try again.", kind="api_error"):
    return json_reply({"type": "error", "error": {"type": kind, "message": message}}, status, retry_after_ms="1")


def events(items, named=False, done=False):
    lines = [(f"event: {item['type']}\n" if named else "") + f"data: {json.dumps(item)}\n\n" for item in items]
    return Reply([line.encode() for line in lines + ["data: [DONE]\n\n"] * done], content_type="text/event-stream")


def _chat_usage(prompt, completion):
    return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}


def _tool_calls(tools):
    return [
        {
            "index": n,
            "id": f"call_{next(_ids)}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(args)},
        }
        for n, (name, args) in enumerate(tools)
    ]


def chat(text="Hello.", tools=(), model=GPT, prompt=1000, completion=100):
    """`tools` are (name, arguments) pairs."""
    message = {"role": "assistant", "content": None if tools else text}
    if tools:
        message["tool_calls"] = _tool_calls(tools)
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if tools else "stop"}
    head = {"id": f"chatcmpl-{next(_ids)}", "object": "chat.completion", "created": 1, "model": model}
    return json_reply({**head, "choices": [choice], "usage": _chat_usage(prompt, completion)})


def embeddings(request, dimensions=8):
    texts = request.json["input"]
    vector = [1.0] * dimensions
    if request.json.get("encoding_format") == "base64":
        vector = base64.b64encode(struct.pack(f"{dimensions}f", *vector)).decode()
    count = 1 if isinstance(texts, str) else len(texts)
    data = [{"object": "embedding", "index": index, "embedding": vector} for index in range(count)]
    usage = {"prompt_tokens": 100 * count, "total_tokens": 100 * count}
    return json_reply({"object": "list", "model": request.json["model"], "data": data, "usage": usage})


def embeddings_or_chat(request, dimensions=8):
    return embeddings(request, dimensions) if request.path.endswith("/embeddings") else chat()


def chat_stream(pieces=("Hel", "lo", "."), tools=(), usage=True, model=GPT, prompt=1000):
    head = {"id": f"chatcmpl-{next(_ids)}", "object": "chat.completion.chunk", "created": 1, "model": model}
    deltas = [{"tool_calls": [call]} for call in _tool_calls(tools)] or [{"content": piece} for piece in pieces]
    deltas[0]["role"] = "assistant"
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": "tool_calls" if tools else "stop"})
    items = [{**head, "choices": [choice]} for choice in choices]
    return events(items + [{**head, "choices": [], "usage": _chat_usage(prompt, 100)}] * usage, done=True)


def response_body(text="Hello.", status="completed", id=None):
    part = {"type": "output_text", "text": text, "annotations": []}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "status": "completed", "content": [part]}
    usage = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}
    done = status == "completed"
    head = {"id": id or f"resp_{next(_ids)}", "object": "response", "created_at": 1, "model": GPT, "status": status}
    return {**head, "output": [message] * done, "usage": usage if done else None}


def response_stream(pieces=("Hel", "lo", ".")):
    final = response_body("".join(pieces))
    message = final["output"][0]
    at = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    items = [
        {"type": "response.created", "response": response_body(status="in_progress", id=final["id"])},
        {"type": "response.output_item.added", "output_index": 0, "item": {**message, "content": []}},
        {"type": "response.content_part.added", **at, "part": {**message["content"][0], "text": ""}},
        *({"type": "response.output_text.delta", **at, "delta": piece, "logprobs": []} for piece in pieces),
        {"type": "response.completed", "response": final},
    ]
    return events([{**item, "sequence_number": n} for n, item in enumerate(items)], named=True)


def message_body(text="Hello.", tools=(), model=CLAUDE):
    uses = [{"type": "tool_use", "id": f"toolu_{next(_ids)}", "name": name, "input": args} for name, args in tools]
    return {
        "id": f"msg_{next(_ids)}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": uses or [{"type": "text", "text": text}],
        "stop_reason": "tool_use" if tools else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 1000, "output_tokens": 100},
    }


def message(text="Hello.", tools=(), model=CLAUDE):
    return json_reply(message_body(text, tools, model))


def message_events(pieces=("Hel", "lo", ".")):
    start = {**message_body(), "content": [], "stop_reason": None, "usage": {"input_tokens": 1000, "output_tokens": 1}}
    return [
        {"type": "message_start", "message": start},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
        *(
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": piece}}
            for piece in pieces
        ),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 100}},
        {"type": "message_stop"},
    ]


def message_stream(pieces=("Hel", "lo", ".")):
    return events(message_events(pieces), named=True)


def bedrock_stream(pieces=("Hel", "lo", ".")):
    """Anthropic's events in AWS's binary framing."""
    named = {b":message-type": b"event", b":event-type": b"chunk", b":content-type": b"application/json"}
    headers = b"".join(bytes([len(k)]) + k + b"\x07" + struct.pack(">H", len(v)) + v for k, v in named.items())
    frames = []
    for event in message_events(pieces):
        payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
        prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
        unsigned = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
        frames.append(unsigned + struct.pack(">I", zlib.crc32(unsigned)))
    return Reply(frames, content_type="application/vnd.amazon.eventstream")
