"""Loopback HTTP servers: a scripted model provider, and an OTLP receiver."""

import itertools
import json
import socket
import threading
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support import replies


class Request(NamedTuple):
    method: str
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        length = int(self.headers.get("content-length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            return
        request = Request(self.command, self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        self.server.requests.append(request)
        reply = self.server.answer(request)
        chunks = deque(reply.chunks)
        while chunks and not isinstance(chunks[0], bytes):
            self._wait(chunks.popleft())
        self.send_response(reply.status)
        for name, value in {
            "content-type": reply.content_type,
            "transfer-encoding": "chunked",
            **reply.headers,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in chunks:
            if not isinstance(chunk, bytes):
                self._wait(chunk)
            elif chunk:
                self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        if reply.breaks_off:
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")

    do_GET = do_DELETE = do_POST

    def _wait(self, pause):
        pause.wait(30) if isinstance(pause, threading.Event) else self.server.closing.wait(pause)
        if self.server.closing.is_set():  # its test is over, and a later one's replay would refuse the write
            raise ConnectionAbortedError

    def handle(self):
        with suppress(ConnectionError):  # clients hang up on purpose
            super().handle()

    def log_message(self, *args):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.closing = threading.Event()
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        self._accepting.start()

    def _accept(self):
        while not self.closing.is_set():
            self.handle_request()

    def shutdown(self):
        self.closing.set()
        if self._accepting.is_alive():
            socket.create_connection(self.server_address).close()  # wakes it, where serve_forever() would poll
            self._accepting.join()

    def __exit__(self, *exc_info):
        self.shutdown()
        self.server_close()


class Provider(Server):
    """Gives the queued replies in order; after them, what `respond` makes of the request."""

    def __init__(self):
        self.queued = deque()
        self.respond = plain_answer
        super().__init__()

    def queue(self, *queued):
        self.queued.extend(queued)

    def answer(self, request):
        return self.queued.popleft() if self.queued else self.respond(request)


def plain_answer(request):
    streams = request.json.get("stream")
    if "/messages" in request.path:
        return replies.message_stream() if streams else replies.message()
    if "/responses" in request.path:
        return replies.response_stream() if streams else replies.json_reply(replies.response_body())
    return replies.chat_stream() if streams else replies.chat()


class Collector(Server):
    """`requests` has only those that it takes."""

    delay = 0
    status = 200  # or a function of the request

    def __init__(self, port=0):
        self.refused = []
        super().__init__(port)

    def answer(self, request):
        status = self.status(request) if callable(self.status) else self.status
        if status != 200:
            self.requests.remove(request)
            self.refused.append(request)
        return replies.Reply([self.delay, b""], status=status, content_type="application/x-protobuf")

    @property
    def spans(self):
        batches = [ExportTraceServiceRequest.FromString(request.body) for request in self.requests]
        scopes = [scope for batch in batches for resource in batch.resource_spans for scope in resource.scope_spans]
        return [span for scope in scopes for span in scope.spans]

    @property
    def received_bytes(self):
        return b"".join(request.body for request in self.requests)


def attributes_of(span):
    """The attributes of an OTLP span, as plain values."""

    def plain(value):
        kind = value.WhichOneof("value")
        return [plain(item) for item in value.array_value.values] if kind == "array_value" else getattr(value, kind)

    return {attribute.key: plain(attribute.value) for attribute in span.attributes}


def _is_free(port):
    with socket.socket() as probe, suppress(OSError):
        probe.bind(("127.0.0.1", port))
        return True
    return False


def _own_ports():
    """A block below those that the system hands out. Holding its first port keeps other test processes off it."""
    size = 200
    for first in range(20_000, 32_000, size):
        with socket.socket() as claim:
            try:
                claim.bind(("127.0.0.1", first))
            except OSError:
                continue
            yield from filter(_is_free, itertools.cycle(range(first + 1, first + size)))


_ports = _own_ports()


def unused_port():
    """Nothing listens on it, and no other test or connection takes it before the caller does."""
    return next(_ports)


API_KEY = "key-of-no-known-shape-7f3a9c51e2"
