"""One HTTP request to a provider, and the response as it arrives."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from lumen_otel.core import dialects
from lumen_otel.core.model.usage import Cost, Usage
from lumen_otel.core.redaction.masker import Masker
from lumen_otel.core.system.clock import now_ns
from lumen_otel.core.system.event_loops import is_cancellation
from lumen_otel.recording.open_span import message_of
from lumen_otel.storage.journal.callees import HttpModel, LangChainModel, sent_to
from lumen_otel.storage.journal.records import Received, Sent
from lumen_otel.storage.journal.writer import SentWithContent

if TYPE_CHECKING:
    from lumen_otel.core.dialects.streams.end_detector import StreamWatcher

MAX_BODY_BYTES = 64 * 1024 * 1024
MAX_RESULTS_BYTES = 8 * 1024 * 1024

# An attempt is open until it ends in one of the other four ways, and that is final.
State = Literal["open", "complete", "abandoned", "failed", "cancelled"]


class Target(NamedTuple):
    """Where a request goes."""

    endpoint: dialects.Endpoint
    callee: HttpModel | LangChainModel
    host: str | None  # None for a model that LangChain reaches out of Lumen's sight
    port: int
    provider: str


class _Collector:
    """Keeps a body that is not a stream of events."""

    def __init__(self, content_type: str) -> None:
        self.chunks: list[bytes] = []
        self.size = 0
        self._content_type = content_type

    def feed(self, chunk: bytes) -> bool:
        self.size += len(chunk)
        if self.size <= MAX_BODY_BYTES or "json" in self._content_type:  # usage is in the JSON
            self.chunks.append(chunk)
        return False


class _Results:
    """Reads a batch's results as they pass, and keeps them only if they are few. Any other file is not kept."""

    def __init__(self, endpoint: dialects.Endpoint) -> None:
        from lumen_otel.core.dialects.results import ResultLines  # few programs need it

        self.lines = ResultLines(endpoint.dialect.read_result)
        self.chunks: list[bytes] = []
        self._size = 0

    @property
    def is_kept(self) -> bool:
        return self._size <= MAX_RESULTS_BYTES and not self.lines.is_other_file

    def feed(self, chunk: bytes) -> bool:
        self.lines.feed(chunk)
        self._size += len(chunk)
        if self.is_kept:
            self.chunks.append(chunk)
        else:
            self.chunks.clear()
        return False


def _discard(chunk: bytes) -> bool:
    return False


class Attempt:
    """One try at a model call: `responded`, then `take` for each chunk, then `end`. `received` makes its record.

    A Ctrl-C or the process's exit may end the step at any line, so the record must be true whenever it is asked for.
    Each method therefore sets last the attribute that tells readers of the others.
    """

    def __init__(self, target: Target, body: bytes, content_type: str) -> None:
        self.state: State = "open"
        self.request_size = len(body)
        self.content_size = len(body)  # of the request, and of the reply once it is read

        # The request.
        self.target = target
        self.request = dialects.read_request(target.endpoint, body, content_type)
        self.digest = None if self.request.is_json or not body else hashlib.sha256(body).hexdigest()
        self.fields: dict[str, bytes] = {}  # masked
        self.history: list[bytes] = []  # masked
        self.sent_ns = self.last_ns = now_ns()
        self.wall_ns = time.time_ns()  # prices go by the date, whatever orders the steps
        self.reached_provider = False  # or may have: whether it can be billed, however it ends

        # The response.
        self.status: int | None = None
        self.headers: dict[str, str] = {}
        self.first_chunk_ns = 0
        self.effects: dict[str, bytes] = {}
        self.error: str | None = None  # the class of the exception that ended it
        self.error_message: str | None = None
        self._body: _Collector | _Results | StreamWatcher | None = None  # None before the response, or after a fault
        self._interruption: tuple[State, str, str | None] | None = None
        # Keeps the next decompressed bytes, and is true when they end the answer.
        self.take: Callable[[bytes], bool] = _discard
        self.inspects: Callable[[bytes], None] | None = None  # sees a stream's chunks first, and may refuse one

        # What was read from it.
        self.reply: dialects.Reply | None = None
        self.masked_reply: dialects.Reply | None = None
        self.priced: tuple[Sequence[Usage], Cost] | None = None

    @property
    def is_answering(self) -> bool:
        return self.state == "open" and self.status is not None and self.status < 300

    @property
    def is_event_stream(self) -> bool:
        return self._body is not None and type(self._body) not in (_Collector, _Results)

    @property
    def is_embedding(self) -> bool:
        return self.target.endpoint.operation == "embeddings"

    @property
    def answer_size(self) -> int:
        """Of a body that is no stream and no error."""
        return self._body.size if type(self._body) is _Collector and (self.status or 0) < 300 else 0

    @property
    def offers_tools(self) -> bool:
        return not self.request.fields.keys().isdisjoint(self.target.endpoint.dialect.tool_fields)

    def reply_so_far(self) -> dialects.Reply | None:
        """Of a stream that is still open."""
        if self._body is None or self.status is None or not self.is_event_stream:
            return None
        return self._read(self.status, "text/event-stream", b"".join(self._body.chunks))

    def responded(self, status: int, headers: dict[str, str]) -> None:
        content_type = headers.get("content-type", "")
        endpoint = self.target.endpoint
        if endpoint.job is not None and status < 300:
            self._body = _Results(endpoint)
        else:
            watcher = endpoint.dialect.watcher(content_type, streams=self.request.stream and status < 300)
            self._body = watcher or _Collector(content_type)
        self.take = self._body.feed if self.inspects is None or not self.is_event_stream else self._take_and_inspect
        self.headers, self.last_ns, self.status = headers, now_ns(), status  # last: a status promises a body

    def _take_and_inspect(self, chunk: bytes) -> bool:
        is_last = self._body is not None and self._body.feed(chunk)
        if self.inspects is not None and not is_last:
            self.inspects(chunk)
        return is_last

    def stop_watching(self, chunk: bytes) -> None:
        """After a fault in taking `chunk`. The attempt goes on, and ends when the client says that its body has."""
        from lumen_otel.core.dialects.streams.end_detector import StreamWatcher  # loaded with the dialect

        body = self._body
        if type(body) is not StreamWatcher:  # it needs decoding, and a body with a hole would be misread
            self._body, self.take = None, _discard
            return

        def keep(chunk: bytes) -> bool:
            body.chunks.append(chunk)
            return False

        if not body.chunks or body.chunks[-1] is not chunk:
            keep(chunk)
        self.take = keep

    def interrupted(self, error: BaseException | None) -> None:
        """The error that it will have ended in, if it is abandoned before this is called with None."""
        if error is None:
            self._interruption = None
        else:
            state: State = "cancelled" if is_cancellation(error) else "failed"
            self._interruption = state, type(error).__name__, message_of(error)

    def end(self, *, complete: bool, error: BaseException | None = None) -> None:
        """Only the first end counts."""
        if self.state != "open":
            return
        if complete or error is not None:
            self.interrupted(error)
        if self._interruption is None:
            self.state = "complete" if complete else "abandoned"
            return
        state, self.error, self.error_message = self._interruption
        self.last_ns, self.state = now_ns(), state

    def mask_request(self, masker: Masker) -> None:
        self.fields = masker.fields(self.request.fields, self.target.endpoint.dialect.known_fields)
        self.history = masker.history(self.request.history)

    def sent(self, span_id: str, number: int, masker: Masker, with_content: bool) -> Sent | SentWithContent:
        record = sent_to(self.target.callee, span_id, number, self.sent_ns)
        record.url = masker.name(record.url)
        if not with_content:
            return record
        record.history_field, record.digest = self.request.history_field, self.digest
        return SentWithContent(record, self.fields, self.history)

    def received_unread(self, span_id: str, number: int) -> Received:
        """The record without its content."""
        record = Received(span_id, number, self.last_ns, self.status, self.headers, None, self.state == "complete")
        record.error = self.error
        return record

    def received(self, span_id: str, number: int, masker: Masker | None) -> Received:
        """Parse the response. With `masker`, the record holds its content and `masked_reply` is set."""
        record = self.received_unread(span_id, number)
        if masker is not None and (self.error_message or self.effects):
            record.error_message = self.error_message and masker.preview(self.error_message)
            record.effects = masker.named_values(self.effects)
        status, kept = self.status, self._body
        if status is None or kept is None:
            return record
        body, dialect = b"".join(kept.chunks), self.target.endpoint.dialect
        if type(kept) is _Results:
            is_whole = self.state == "complete" and status != 206
            self.reply = kept.lines.reply(self.target.endpoint.job, is_complete=is_whole)
            if masker is not None and kept.is_kept:
                lines = body.splitlines(keepends=True)
                record.body = b"".join([masker.value(line.rstrip()) + line[len(line.rstrip()) :] for line in lines])
                record.masked = record.body != body
            return record
        if type(kept) is _Collector:
            content_type, short, fits = self.headers.get("content-type", ""), body, kept.size <= MAX_BODY_BYTES
        else:
            content_type, short, fits = "text/event-stream", dialect.coalesce(body), True
        reply = self._read(status, content_type, short)
        if reply.error_type and short is not body:  # an error may quote the body, or give its length
            reply = self._read(status, content_type, short := body)
        self.reply = reply
        if reply.answers:  # which embeddings are not
            self.content_size += len(short)
        if masker is not None and fits:
            masked = record.body = masker.response_body(body, dialect, content_type, reply.streamed_texts, short)
            record.masked = masked is not body or record.effects != self.effects
            self.masked_reply = reply if masked is body else self._read(status, content_type, masked)
        return record

    def _read(self, status: int, content_type: str, body: bytes) -> dialects.Reply:
        endpoint, is_complete = self.target.endpoint, self.state == "complete"
        return dialects.read_reply(endpoint, self.request, status, content_type, body, is_complete, self.headers)
