"""`Dialect`: all that is particular to one model API."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import lru_cache
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from lumen_otel.core.dialects import content
from lumen_otel.core.dialects.blobs import without_blobs
from lumen_otel.core.dialects.estimate import fill_in
from lumen_otel.core.dialects.lenient_json import Object, as_count, as_object, as_objects, as_text, loads
from lumen_otel.core.dialects.parts import content_parts, message_parts
from lumen_otel.core.dialects.reply import Reply
from lumen_otel.core.dialects.request import Request
from lumen_otel.core.dialects.routes import Endpoint, Route
from lumen_otel.core.dialects.streams.end_detector import FramedStreamWatcher, StreamWatcher
from lumen_otel.core.dialects.streams.pieces import Piece, delta_pieces
from lumen_otel.core.dialects.streams.sse import looks_like_events, read_objects
from lumen_otel.core.model.usage import Usage

if TYPE_CHECKING:
    from lumen_otel.core.dialects.composing import Answer, Composed
    from lumen_otel.core.dialects.streams.framing import Framing

_MAX_MEMOISED_BYTES = 256 * 1024
_encode = msgspec.json.Encoder().encode


class Dialect(ABC):
    """One API. A subclass sets the attributes and overrides the methods in which its API differs from the usual.

    No method may raise, whatever the bytes. A reply may be read in a finaliser or as Python exits, so a dialect's
    module imports at its top all that reading needs. Instances are shared between threads, and hold no state.
    """

    def __init__(
        self, api: str, *routes: Route, shapes: tuple[tuple[str, ...], ...] = (), unbounded: str | None = None
    ) -> None:
        self.api = api  # "family.name"; stored in recordings, so never renamed
        self.routes = routes
        self.shapes = shapes or self.shapes
        self.unbounded = unbounded  # what it starts, if that can cost any amount: "a fine-tuning job"

    # The URL and the headers. Headers are named in lower case.

    provider: str  # gen_ai.provider.name, on a host whose owner is unknown
    key_headers = frozenset({b"authorization", b"x-api-key", b"api-key"})  # masked wherever their values recur
    key_parameters: frozenset[str] = frozenset()  # the same, in the query
    kept_query = frozenset({"api-version", "beta", "stream", "starting_after", "after", "limit"})  # the rest is dropped
    # Of the response: what clients act on, what the readers need, and the ids that a provider's support asks for.
    kept_headers = frozenset(
        {b"content-type", b"retry-after", b"retry-after-ms", b"x-should-retry", b"request-id", b"x-request-id"}
    )

    def provider_at(self, endpoint: Endpoint) -> str:
        """`provider`, unless the path shows that another seller serves this API."""
        return self.provider

    def model_in(self, route_match: re.Match[str]) -> str | None:
        """The model that the path names, still percent-encoded."""
        return route_match.groupdict().get("model")

    # The request. All of these are top-level fields.

    shapes: tuple[tuple[str, ...], ...] = ()  # fields that together mark a body as this API's, if not model and input
    known_fields: frozenset[str]  # every string in any other field is stored as a keyed hash
    label_fields: frozenset[str] = frozenset()  # they only route or label it, so a replay lets them differ
    history_field: str | None = None  # the list that grows with each turn, whose items are stored once
    system_fields: tuple[str, ...] = ()
    prompt_fields: tuple[str, ...] = ()  # the input, where it is not a history
    tool_fields: tuple[str, ...] = ("tools",)
    cache_marker: str | None = None  # the key by which a request asks for caching, whichever the model
    stored_context_fields: tuple[str, ...] = ()  # paths that name earlier turns which the provider keeps

    def has_shape(self, request: Request, endpoint: Endpoint) -> bool:
        """Whether a POST to one of its routes, on a host that may be anyone's, is a call of this API.

        Ordinary traffic that passed would be stored, and refused under a limit, so when in doubt it is not.
        """
        if self.shapes:
            named = {*request.fields, request.history_field, request.model and "model"}
            return any(named.issuperset(shape) for shape in self.shapes)
        has_input = bool(request.history) or any(name in request.fields for name in self.prompt_fields)
        return request.model is not None and has_input

    def amend_request(self, request: Request) -> None:  # noqa: B027
        """Set the model, the choice to stream and span attributes that the usual top-level fields do not give."""

    # Content, in the terms of the GenAI conventions.

    finish_reasons: Mapping[str, str] = MappingProxyType({})  # the conventional word for each of the provider's own

    def input_message(self, raw: bytes) -> bytes:
        """One history item as an element of gen_ai.input.messages, or b"" if it has no content."""
        return content.input_message(loads(raw))

    def system_parts(self, value: Any) -> list[Object]:
        return content_parts(value)

    def tools_in(self, value: Any) -> list[Object]:
        """Each with a type and a name. Leave out a hosted tool's settings, which can hold credentials."""
        return [content.tool_definition(tool) for tool in as_objects(value)]

    def answer_parts(self, answer: Object) -> list[Object]:
        """Of one of `Reply.answers`, with blobs replaced."""
        return message_parts(answer)

    def prompt_messages(self, fields: Mapping[str, bytes], history: Sequence[bytes] = ()) -> list[bytes]:
        """The input that follows the history, or stands in its place: one message for each string or item."""
        messages = []
        for name in () if history else self.prompt_fields:
            value = loads(fields[name]) if name in fields else None
            # An object here names a stored prompt or wraps another request; numbers are token ids.
            for item in value if type(value) is list else [as_text(value)]:
                if type(item) is dict:
                    messages.append(self.input_message(_encode(without_blobs(item))))
                else:
                    messages.append(content.message("user", content_parts(as_text(item))))
        return [message for message in messages if message]

    def system_instructions(self, fields: Mapping[str, bytes]) -> bytes | None:
        """gen_ai.system_instructions. System messages within a history stay there, as the conventions ask."""
        return _first_converted(fields, self.system_fields, self.system_parts)

    def tool_definitions(self, fields: Mapping[str, bytes]) -> bytes | None:
        """gen_ai.tool.definitions."""
        return _first_converted(fields, self.tool_fields, self.tools_in)

    def output_messages(self, reply: Reply) -> list[Object]:
        """gen_ai.output.messages. Not masked."""
        unstated = "error" if reply.error_type else "stop" if reply.finished else "incomplete"
        return [
            {
                "role": "assistant",
                "parts": self.answer_parts(answer),
                "finish_reason": self.finish_reasons.get(reason, reason) if reason else unstated,
            }
            for answer, reason in reply.answers
        ]

    @property
    def content_fields(self) -> tuple[str, ...]:
        """Those that are shown as messages and tools, and so not as parameters."""
        return self.system_fields + self.prompt_fields + self.tool_fields

    # The reply.

    must_answer = True  # a reply with no answer and no usage is unreadable, and usage that is missing is estimated
    collects_jobs = True  # some route fetches the usage of a job that this API leaves pending
    has_true_zeros = False  # usage of no tokens at all means that the call was free, and is no placeholder
    answers_in_text = False  # a body that is not JSON is read as {"text": body}

    @abstractmethod
    def read_body(self, body: Object, request: Request) -> Reply:
        """`request` is empty when a recording is shown."""

    @abstractmethod
    def read_stream(self, events: bytes, request: Request) -> Reply:
        """`events` are server-sent events, whatever the framing was, and may be cut anywhere."""

    def parse_body(self, body: bytes) -> Any:
        return loads(body)

    def accepts_non_object(self, parsed: Any) -> bool:
        """Whether a whole body that is not a JSON object is a proper reply, with nothing to read in it."""
        return False

    def amend_reply(self, reply: Reply, endpoint: Endpoint, headers: Mapping[str, str]) -> None:  # noqa: B027
        """Add what only the URL or the kept headers say."""

    def read_error(self, status: int, body: bytes, headers: Mapping[str, str]) -> Reply:
        document = read_objects(body)[0] if looks_like_events(body) else loads(body)
        if type(document) is list:  # Gemini wraps its error in a list
            document = next(iter(as_objects(document)), None)
        reply = Reply()
        reply.fail(as_object(document).get("error") or document or body.decode(errors="replace").strip(), str(status))
        return reply

    def asks_for_usage(self, fields: Iterable[str]) -> bool:
        """False if a stream reports usage only on request, and a request with these fields made none."""
        return True

    def read_result(self, line: bytes) -> Sequence[Usage] | None:
        """For a route with a `job` group, whose body is a batch's results as JSON Lines: the usages in one line.

        A request that failed has none. None if the line is no result.
        """
        return None

    # Streams.

    last_event_hints: tuple[str, ...] = ()  # the last event holds one of these; with none, a stream ends with its body

    def is_last_event(self, name: bytes, data: bytes) -> bool:
        """Whether a client stops reading here: at the terminal event, or at an error that it raises."""
        return False

    def framing(self, content_type: str, *, streams: bool) -> Framing | None:
        """None for server-sent events, and for a body that is no stream. `streams` if one was asked for and granted."""
        return None

    def text_pieces(self, event: Object) -> Iterable[Piece]:
        """Where an event holds pieces of longer texts. A secret that is cut between two is masked only if they are."""
        return delta_pieces(event)

    def streamed_texts(self, events: bytes, reply: Reply) -> tuple[str, ...]:
        """Each text that came in pieces, joined. A reader that has joined them all can save this second pass."""
        channels: dict[Hashable, list[str]] = {}
        for event in read_objects(events)[0]:
            for piece in self.text_pieces(event):
                channels.setdefault(piece.channel, []).append(piece.holder[piece.key])
        return tuple(map("".join, channels.values()))

    def coalesce(self, events: bytes) -> bytes:
        """Only for speed: a shorter stream that says the same, or the very object that was given."""
        return events

    def watcher(self, content_type: str, *, streams: bool) -> StreamWatcher | None:
        """What collects a response as server-sent events and notices its end, or None if it is no stream."""
        if framing := self.framing(content_type, streams=streams):
            return FramedStreamWatcher(self.last_event_hints, self.is_last_event, framing.decoder())
        if "event-stream" in content_type or (streams and not content_type.startswith(("application/json", "audio/"))):
            return StreamWatcher(self.last_event_hints, self.is_last_event)
        return None

    def is_stored_as_events(self, content_type: str, body: bytes) -> bool:
        return "event-stream" in content_type or self.framing(content_type, streams=looks_like_events(body)) is not None

    def to_wire(self, content_type: str, body: bytes) -> bytes:
        """A stored body as the provider sent it, for a replay."""
        framing = self.framing(content_type, streams=looks_like_events(body))
        return framing.encode(body) if framing else body

    def compose(self, answer: Answer, request: Request, url: str, *, stream: bool) -> Composed | None:
        """A reply that gives an answer known only from spans. None if the dialect cannot; a damaged one raises."""
        return None

    # Estimates, and bounds for limits. A `path` may reach into a field, as in `options.num_predict`.

    text_fields: tuple[str, ...] = ()  # beside the history, the fields that the model reads as text
    schema_fields: tuple[str, ...] = ("tools",)  # those that the provider turns into a prompt of its own
    maximum_paths: tuple[str, ...] = ()  # of output tokens, for each answer
    answer_count_paths: tuple[str, ...] = ()
    previous_response_field: str | None = None  # names a response that the provider has kept, and reads again
    keeps_responses = False  # so that a later request can name this one's
    attachment_hint: re.Pattern[bytes] | None = None  # only a message that holds this is searched for attachments

    def attachment_kind(self, part: Object) -> Literal["image", "unmeasured"] | None:
        """For any object within a message. An image's tokens have a bound; those of a file or a recording do not."""
        return None

    def is_attachment(self, part: Object) -> bool:
        """Whether an estimate takes a flat amount for this object, and not its text."""
        return self.attachment_kind(part) is not None

    def estimate(self, usage: Usage, endpoint: Endpoint, request: Request, reply: Reply) -> Usage:
        """Fill in what `usage` lacks."""
        return fill_in(usage, endpoint, request, reply)

    def is_open_ended(self, request: Request) -> bool:
        """Whether the provider may read or write more than the request shows, as with search or a stored context."""
        return True

    def most_output(self, request: Request) -> int:
        """For each answer; 0 if no maximum is set. Of several, the provider may obey any."""
        return max([as_count(request.value(path)) or 0 for path in self.maximum_paths], default=0)

    def answers_asked(self, request: Request) -> int:
        """How many times the maximum of output tokens can be billed."""
        return max([as_count(request.value(path)) or 1 for path in self.answer_count_paths], default=1)

    def unbounded_work(self, request: Request) -> str | None:
        """As `unbounded`, for an API in which that depends on the request."""
        return self.unbounded

    def tool_usages(self, request: Request) -> Sequence[Usage]:
        """An allowance for each other model that a hosted tool may run, once."""
        return ()

    def batched_requests(self, request: Request) -> tuple[Endpoint, list[bytes]] | None:
        """For a batch that holds its requests: their API, and their bodies."""
        return None

    def possible_usages(self, request: Request, usage: Usage) -> tuple[Usage, list[Usage]]:
        """`usage` at the tier that the request asks for, and the other ways in which those tokens may be billed.

        An API that is billed by characters, search units or images adds the most of them that the request can use.
        """
        return usage, [msgspec.structs.replace(usage, reasoning_tokens=usage.output_tokens or 0)]


def _first_converted(
    fields: Mapping[str, bytes], names: tuple[str, ...], convert: Callable[[Any], list[Object]]
) -> bytes | None:
    for name in names:
        if raw := fields.get(name):
            return (_converted if len(raw) <= _MAX_MEMOISED_BYTES else _converted.__wrapped__)(convert, raw)
    return None


@lru_cache(maxsize=32)
def _converted(convert: Callable[[Any], list[Object]], raw: bytes) -> bytes | None:
    items = convert(loads(raw))
    return _encode(items) if items else None
