"""For each parser: inputs to start from, and a check that raises if the parser fails in a way that it may not."""

import io
import json
import re
import tempfile
import zlib
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import get_args

import msgspec

from lumen_otel.analysis.cost.tracker import CostQuestion
from lumen_otel.connect.endpoint import InputError
from lumen_otel.connect.kova import lines
from lumen_otel.connect.kova.verbs import VERBS
from lumen_otel.core import dialects
from lumen_otel.core.config import Settings
from lumen_otel.core.dialects.anthropic.bedrock import InvokeModelStream
from lumen_otel.core.dialects.aws import ChunkStream
from lumen_otel.core.dialects.lenient_json import as_object, loads
from lumen_otel.core.dialects.openai import sockets
from lumen_otel.core.dialects.results import ResultLines
from lumen_otel.core.dialects.streams.aws_eventstream import AwsEventStream
from lumen_otel.core.dialects.streams.json_array import JsonArray
from lumen_otel.core.dialects.streams.json_lines import JsonLines
from lumen_otel.core.dialects.unknown import AgentStream
from lumen_otel.core.model.usage import Usage
from lumen_otel.integrations.http.websocket.log import as_event, entries_in, messages_in
from lumen_otel.integrations.http.websocket.stand_in import read_frame
from lumen_otel.limits.token_bounds import messages_size, settings_size
from lumen_otel.sources.directory.source import TraceDirectory
from lumen_otel.sources.files.source import FileSource
from lumen_otel.sources.protocol import SourceError
from lumen_otel.storage.journal.records import _FRAME, _MARK, Record, read_frames
from lumen_otel.storage.journal.scrub import scrub
from lumen_otel.storage.otlp.codec.json_decoding import decode_json
from lumen_otel.storage.otlp.codec.json_lines import encode_line
from lumen_otel.storage.otlp.codec.protobuf import encode_request
from tests.core.dialects import vendors
from tests.core.dialects.exchanges import ASK, EVENTS_OF, chunk, encoded, event_watcher, sse
from tests.core.redaction.samples import CARD, JWT, KEY, PEM, redactor
from tests.sources.ingest import spans
from tests.support import gemini, jobs, replies, websocket_provider

SAMPLE = Path(__file__).parents[2] / "storage" / "formats" / "samples" / "0.1"
PATHS = [*EVENTS_OF, *(f"/v1/{rest}" for rest in ("embeddings", "complete", "images/edits", "audio/transcriptions"))]
TOOLS = [("refund", {"order": "A1"})]
TARGETS = {}


def target(seeds):
    """`seeds` is called only when its target is run."""
    return lambda check: TARGETS.setdefault(check.__name__, (check, seeds))[0]


def endpoint_and_rest(data):
    """The first byte chooses the API."""
    return dialects.classify("POST", PATHS[sum(data[:1]) % len(PATHS)]), data[1:]


def read_soundly(endpoint, request, status, body, complete=True):
    reply = dialects.read_reply(endpoint, request, status, "", body, complete)
    msgspec.json.decode(msgspec.json.encode(reply), type=dialects.Reply)  # so each field has its declared type
    for usage in msgspec.msgpack.decode(msgspec.msgpack.encode(reply.usages), type=tuple[Usage, ...]):
        assert min(usage.input_tokens or 0, usage.output_tokens or 0, usage.cache_read_tokens) >= 0
    msgspec.json.encode(endpoint.dialect.output_messages(reply))


def streams():
    yield from (bytes([PATHS.index(path)]) + sse(*events("Pa", "ris")) for path, events in EVENTS_OF.items())
    yield b"\0" + b"".join(replies.chat_stream(tools=TOOLS).chunks)
    yield b"\2" + b"".join(replies.bedrock_stream().chunks)


@target(streams)
def stream_events(data):
    endpoint, body = endpoint_and_rest(data)
    request = dialects.read_request(endpoint, encoded(ASK), "application/json")
    read_soundly(endpoint, request, 200, body, complete=len(body) % 2 == 0)
    watcher, size = event_watcher(endpoint), 1 + len(body) // 5
    for at in range(0, len(body), size):
        watcher.feed(body[at : at + size])
    assert b"".join(watcher.chunks) == body
    for framed in (
        body,
        InvokeModelStream().encode(body),
    ):  # the second has right checksums, which a fuzzer cannot guess
        decoder = InvokeModelStream().decoder()
        assert decoder(framed[:size]) + decoder(framed[size:]) == InvokeModelStream().decoder()(framed)


def foldable_streams():
    yield from streams()
    for delta in ({"content": " " + KEY}, {"tool_calls": [{"index": 0, "function": {"arguments": "{}"}}]}):
        events = (chunk(delta, obfuscation="x"), chunk({"reasoning": "é", "content": None}), chunk({}, "stop"))
        yield b"\0" + sse(*(msgspec.json.encode(event) for event in events))


@target(foldable_streams)
def folding(data):
    """Only a long stream is folded, so each event is repeated. Every fifth copy has other text."""
    endpoint, rest = endpoint_and_rest(data[:2048])
    events = re.split(rb"(?<=\n\n)", rest)[:12]
    body = b"".join((event * 4 + event.replace(b'"Pa', b'"')) * (8 if b'"delta"' in event else 1) for event in events)
    if (short := endpoint.dialect.coalesce(body)) is body:
        return
    request = dialects.read_request(endpoint, encoded(ASK), "application/json")
    whole, folded = (dialects.read_reply(endpoint, request, 200, "", one, True) for one in (body, short))
    if not folded.error_type:  # else the recorder reads the whole stream
        assert folded == whole
        masked = REDACTOR.mask_stream(body, whole.streamed_texts)
        assert REDACTOR.mask_stream(body, folded.streamed_texts, short) == masked


def bodies():
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    tools = [{"type": "function", "function": {"name": "refund", "parameters": {}}}]
    ask = {"model": "m", "system": "Be brief.", "tools": tools, "messages": [{"role": "user", "content": [image]}]}
    answers = [replies.chat(tools=TOOLS).chunks[0], replies.response_body(), replies.message_body(tools=TOOLS)]
    answers += [{"data": [{"embedding": [0.5]}], "usage": {"prompt_tokens": 3}}, {"error": {"message": "No."}}]
    for number, answer in enumerate(answers):
        yield from (bytes([number]) + encoded(body) for body in (answer, ask | {"input": ask["messages"]}))


@target(bodies)
def provider_bodies(data):
    """The bytes are read as the request and as the reply."""
    endpoint, body = endpoint_and_rest(data)
    dialects.read_request(endpoint, body, "multipart/form-data; boundary=b")
    request = dialects.read_request(endpoint, body, "application/json")
    converted = [endpoint.dialect.input_message(raw) for raw in request.history]
    converted += endpoint.dialect.prompt_messages(request.fields)
    converted += [
        convert(request.fields) for convert in (endpoint.dialect.system_instructions, endpoint.dialect.tool_definitions)
    ]
    for raw in filter(None, converted):
        json.loads(raw)
    for status in (200, 500):
        read_soundly(endpoint, request, status, body)


def google_exchanges():
    for number, (_, ask, answer) in enumerate(gemini.EXCHANGES):
        yield from (bytes([number]) + encoded(body) for body in (ask, answer))


@target(google_exchanges)
def google(data):
    path, ask, _ = gemini.EXCHANGES[sum(data[:1]) % len(gemini.EXCHANGES)]
    read_every_way(dialects.classify("POST", path), ask, data[1:], JsonArray())


def read_every_way(endpoint, ask, body, framing):
    """The bytes are read as the request, as the reply and as a stream, and every reader is given what that holds."""
    dialect, request = endpoint.dialect, dialects.read_request(endpoint, body, "application/json")
    converted = [*map(dialect.input_message, request.history), *dialect.prompt_messages(request.fields)]
    for raw in filter(
        None, [*converted, dialect.system_instructions(request.fields), dialect.tool_definitions(request.fields)]
    ):
        json.loads(raw)
    assert settings_size(endpoint, request, "m").tokens + messages_size(dialect, request.history, "m").tokens >= 0
    assert dialect.most_output(request) >= 0 < dialect.answers_asked(request)
    dialect.possible_usages(request, Usage("m", 1, 1))
    dialect.has_shape(request, endpoint)
    dialect.batched_requests(request)
    dialect.read_result(body)
    for asked in (request, dialects.read_request(endpoint, encoded(ask), "application/json")):
        for stored in (body, framing.decoder()(body)):
            read_soundly(endpoint, asked, 200, stored, complete=len(body) % 2 == 0)
    REDACTOR.mask_stream(body, [KEY], pieces=dialect.text_pieces)
    watcher = dialect.watcher("text/event-stream", streams=True)
    for chunk_of_body in (body[: len(body) // 2], body[len(body) // 2 :]):
        watcher.feed(chunk_of_body)


@target(lambda: (gemini.as_array(gemini.chunks("Pa", "ris")), b'[{"a": "}\\"{"},\r\n{"b": {}}]\n'))
def json_array(data):
    """Wherever the bytes are cut, the same is stored. What is stored gives back the bytes up to a torn object."""
    framing, size = JsonArray(), 1 + sum(data[:1]) % 9
    stored, decoder = framing.decoder()(data), framing.decoder()
    assert b"".join(decoder(data[at : at + size]) for at in range(0, len(data), size)) == stored
    wire = framing.encode(stored)
    assert data.startswith(wire) or b"\r" in data  # which within an object is only white space
    assert framing.encode(framing.decoder()(wire)) == wire


VENDOR_EXCHANGES = [*((form, form.answer("Pa", "ris")) for form in vendors.FORMS.values()), *vendors.RICH_EXCHANGES]


def vendor_exchanges():
    for number, (form, answer) in enumerate(VENDOR_EXCHANGES):
        yield from (bytes([number]) + body for body in (encoded(form.ask), vendors.Received(form, answer).stored))


@target(vendor_exchanges)
def other_vendors(data):
    """Bedrock, Cohere, Ollama, Mistral and Voyage."""
    form, _ = VENDOR_EXCHANGES[sum(data[:1]) % len(VENDOR_EXCHANGES)]
    read_every_way(dialects.classify("POST", form.path), form.ask, data[1:], JsonLines())


@target(lambda: (vendors.FORMS[name].answer("Pa", "ris") for name in ("ollama-stream", "converse-stream")))
def lines_and_frames(data):
    """Wherever the bytes are cut, the same is stored. Lines come back as they were."""
    size = 1 + sum(data[:1]) % 9
    for framing in (JsonLines(), AwsEventStream(), ChunkStream(), AgentStream()):
        for wire in (data, framing.encode(JsonLines().decoder()(data[:4096]))):  # the second has right checksums
            decoder = framing.decoder()
            stored = b"".join(decoder(wire[at : at + size]) for at in range(0, len(wire), size))
            assert stored == framing.decoder()(wire)
    assert JsonLines().encode(JsonLines().decoder()(data)) == data


@contextmanager
def file_of(data, name):
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, name)
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(data)
        yield folder, file


def read_everything(source):
    for run in source.runs():
        assert run.status and run.agent_id is not None and run.ending != ""
        source.events(run)
        for exchanges in source.exchanges(run).values():
            [exchange.request() for exchange in exchanges]
    source.query(CostQuestion.parse("all").answer)


def with_right_checksums(data):
    """So that the fuzzer gets past the frames, to the records in them."""
    first, *frames = data.split(_MARK)
    parts = ((frame[0], frame[_FRAME.size - len(_MARK) :]) for frame in frames if frame)
    return first + b"".join(_FRAME.pack(_MARK, code, len(rest), zlib.crc32(rest, code)) + rest for code, rest in parts)


@target(lambda: map(Path.read_bytes, SAMPLE.glob("directory/lumen-journal/*-000001.*")))
def journal(data):
    list(read_frames(data, get_args(Record), lambda offset: None))
    data = with_right_checksums(data)
    list(scrub(lambda: [data], {"0" * 32}).frames)
    with file_of(data, f"lumen-journal/{'0' * 16}-000001.{'sealed' if data[3:4] == bytes([2]) else 'open'}") as (
        folder,
        _,
    ):
        read_everything(TraceDirectory(folder, look_only=True))


def traces():
    (file,) = SAMPLE.glob("directory/*.json")
    yield (ours := re.sub(rb',"crc32":"\w+"', b"", file.read_bytes()))
    older = json.loads(ours)
    for part in (older, *older["steps"]):
        del part["lumen"]
    yield encoded(older)


def read_file(file):
    with suppress(SourceError):
        read_everything(FileSource(file, Settings()))


@target(traces)
def trace_json(data):
    with file_of(data, f"{'0' * 32}.json") as (folder, file):
        read_everything(TraceDirectory(folder, look_only=True))
        read_file(file)


def batches():
    said = [{"role": "user", "parts": [{"type": "text", "content": "Hi"}, {"type": "tool_call", "name": "f"}]}]
    content = {f"gen_ai.{side}.messages": json.dumps(said) for side in ("input", "output")}
    yield spans.batch(spans.span(1, spans.agent("a")), spans.span(2, spans.chat(**content), parent=1))
    flat = {"llm.input_messages.0.message.content": "Hi", "llm.token_count.prompt": 3, "llm.model_name": "gpt-4o"}
    yield spans.batch(spans.span(1, {"openinference.span.kind": "LLM", "input.value": encoded(ASK).decode(), **flat}))
    yield spans.batch(spans.span(1, {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.call.arguments": "{}"}))
    yield from decode_json((SAMPLE / "run.jsonl").read_bytes().splitlines()[1])


def otlp_files():
    yield from (encode(batch) for batch in batches() for encode in (encode_line, encode_request))
    yield (SAMPLE / "run.jsonl").read_bytes()
    tags = [{"key": key, "value": value} for key, value in spans.chat().items()]
    span = {"traceID": "a" * 32, "spanID": "b" * 16, "operationName": "chat", "startTime": 10**15, "duration": 5}
    processes = {"p1": {"serviceName": "shop", "tags": []}}
    yield encoded({"data": [{"spans": [{**span, "processID": "p1", "tags": tags}], "processes": processes}]})


@target(otlp_files)
def otlp(data):
    """As JSON, as protobuf and as Jaeger's JSON."""
    with file_of(data, "spans") as (_, file):
        read_file(file)


def secrets():
    texts = [KEY, CARD, JWT, PEM, "ada@example.com +1 415 555 0134", "password = 'hunter2hunter2'", "x://a:b9@c/"]
    yield from (text.encode() for text in texts)
    yield encoded({"api_key": "abcdefgh12345678", "inner": json.dumps({"card": CARD}), "number": 4111111111111111})
    yield from (sse(*events(KEY[:20], KEY[20:])) for events in EVENTS_OF.values())


REDACTOR = redactor()


@target(secrets)
def redaction(data):
    text = data.decode(errors="replace")
    assert KEY not in REDACTOR.mask_text(f"{text} {KEY} {text}")
    assert KEY.encode() not in REDACTOR.mask_json(encoded([text, KEY]))
    REDACTOR.mask_stream(data, [text])
    masked = [REDACTOR.mask_json(data), REDACTOR.mask_field("api_key", data), REDACTOR.conceal(data)]
    try:
        json.loads(data.decode())
    except (ValueError, RecursionError):
        return
    for still_json in masked:
        json.loads(still_json)


@target(lambda: (re.sub(r"\bN\b", "7", verb.usage).encode() for verb in VERBS))
def kova_line(data):
    """A line is refused, or fills the slots of its verb's path and changes nothing else about it."""
    with suppress(InputError):
        command = lines.parse(data.decode(errors="surrogateescape"))
        assert re.fullmatch(re.escape(command.verb.path).replace(r"\{\}", r"(?!\.+(/|$))[\w.~%-]+"), command.path)
        json.loads(msgspec.json.encode(command.body), parse_int=str)


def batch_results():
    yield b"\0" + jobs.output_line() + jobs.output_line(400) + jobs.output_line(body=replies.response_body())
    yield b"\1" + jobs.result_line() + jobs.result_line("errored")
    yield b"\0" + jobs.batch().chunks[0]


@target(batch_results)
def result_lines(data):
    """Where the chunks are cut changes nothing. The bytes are read as a batch's status too."""
    dialect = dialects.dialect_of(("openai.files.content", "anthropic.batches.results")[sum(data[:1]) % 2])
    body, found = data[1:], []
    for size in (len(body) + 1, 7):
        lines = ResultLines(dialect.read_result)
        for at in range(0, len(body), size):
            lines.feed(body[at : at + size])
        found.append(lines.reply("job", is_complete=True))
    assert found[0] == found[1]
    msgspec.json.decode(msgspec.json.encode(found[0]), type=dialects.Reply)
    read_soundly(dialects.classify("GET", "/v1/batches/b"), dialects.Request(), 200, body)


def conversations():
    def lines(mark, events):
        return b"".join(mark + encoded(event) + b"\n" for event in events)

    ask = {"type": "response.create", "model": "m", "input": "Hi.", "response": {"metadata": {"a": "b"}}}
    session = {"model": "m", "audio": {"input": {"transcription": {"model": "t"}}}}
    item = {"role": "user", "content": [{"type": "input_audio", "audio": "AAAA"}]}
    said = [{"type": "session.update", "session": session}, {"type": "conversation.item.create", "item": item}]
    said += [{"type": "input_audio_buffer.append", "audio": "AAAA"}, {"type": "input_audio_buffer.commit"}, ask]
    error = {"type": "error", "status": 400, "error": {"param": "response.voice", "message": "No."}}
    steer = {"type": "response.steer", "input": "Shorter."}
    yield b"\0" + lines(b">", [ask, steer]) + lines(b"<", [*websocket_provider.responses_events() * 2, error])
    yield b"\1" + lines(b">", said) + lines(b"<", [error, *websocket_provider.spoken_events()])
    yield b"\1" + lines(b"<", [{"type": "session.created", "session": session}, *websocket_provider.heard_events()])


@target(conversations)
def websocket_events(data):
    """Each line is a message, the client's if it starts with ">". Every step that they make can be read."""
    conversation = (sockets.Responses, sockets.Realtime)[sum(data[:1]) % 2]()
    conversation._audio_room, asks, bodies = 8, {}, {}
    for line in data[1:].split(b"\n"):
        event = as_object(loads(line[1:]))
        if line.startswith(b">"):
            if ask := conversation.asks(event):
                asks[len(conversation.sent)] = ask
                conversation.expect(len(conversation.sent), event)
            continue
        conversation.observe(event)
        kept = msgspec.json.encode(sockets.with_silence(conversation.to_keep(event)))
        if step := conversation.step_of(event):
            if step not in asks:
                assert step < 0
                asks[step] = conversation.started_by(event, len(conversation.sent))
            bodies[step] = bodies.get(step, b"") + as_event(kept)
            assert 200 <= sockets.status_of(event) < 600
            if sockets.is_last(event):
                conversation.forget(step)
    for step, (endpoint, body) in asks.items():
        request = dialects.read_request(endpoint, msgspec.json.encode(body), "application/json")
        endpoint.dialect.possible_usages(request, Usage("m", 1, 1))
        for raw in request.history:
            endpoint.dialect.input_message(raw)
        read_soundly(endpoint, request, 200, bodies.get(step, b""))


def websocket_bytes():
    yield b'data: {"sent":1,"step":-1,"event":{"type":"a"}}\n\ndata: {"step":1,"last":true}\n\ndata: {"closed":0}\n\n'
    yield b"\x89\x82mask\x05\x08\x81\xfe\x00\x80mask" + bytes(128) + b"\x88\x00"


@target(websocket_bytes)
def websocket_replay(data):
    """The bytes are read as a connection's log, as a message, and as a client's frames."""
    entries_in(data)
    read_soundly(sockets.CONNECTION, dialects.Request(), 200, data)
    assert messages_in(as_event(data)) == [data.replace(b"\r", b"")]
    frames = io.BytesIO(data)
    with suppress(EOFError):
        while True:
            assert len(read_frame(frames)[1]) < 126
