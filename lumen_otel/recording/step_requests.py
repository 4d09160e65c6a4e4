"""What a step is about to ask, as the gates see it, and the recorded answer that it may be given instead."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any, Literal, NoReturn

import msgspec

from lumen_otel.storage.journal.records import Received

if TYPE_CHECKING:
    from opentelemetry.context import Context

    from lumen_otel.core.model.run import Labels, Span
    from lumen_otel.recording.destination import Destination
    from lumen_otel.recording.open_span import LimitScope, OpenSpan
    from lumen_otel.recording.steps.attempt import Attempt


class _Request(msgspec.Struct, kw_only=True):
    span: OpenSpan
    name: str  # of the model or the tool
    is_stream: bool  # the program may begin other steps before it has read this one to its end
    can_wait: bool  # waiting for another step would not block the thread that makes it


class ModelRequest(_Request, kw_only=True):
    """One attempt at a model call. Its content is not yet masked."""

    attempt: Attempt
    number: int  # of the attempt, from 1

    def identity(self) -> Hashable:
        body = self.attempt.request
        return hash((self.span.labels.user_id, self.name, *body.fields.values(), *body.history))


class ToolRequest(_Request, kw_only=True):
    arguments: Mapping[str, Any]  # the program's own objects
    encoded_arguments: Mapping[str, bytes]  # not yet masked
    is_readonly: bool = False
    runs_again: bool  # it only hands off or delegates, so a replay runs it and serves the steps inside
    # Makes a recorded call's changes to the state that the tool's framework keeps, or stops the replay with a reason.
    restore_shared_state: Callable[[Any, Callable[[str], NoReturn]], None]

    def identity(self) -> Hashable:
        return hash((self.name, *self.encoded_arguments.values()))


StepRequest = ModelRequest | ToolRequest


class IoRequest(msgspec.Struct, kw_only=True):
    """An HTTP request, command or recorded function, outside models and tools. It is no step."""

    api: Literal["io.http", "io.command", "io.function"]
    name: str  # for people: "POST example.com/refunds", "git status"
    fields: Mapping[str, bytes]  # with `target`, what it is matched by: encoded values, not yet masked
    target: str = ""  # the name without content: "POST example.com", "git", a function's. By default, the name.
    is_safe: bool = False  # it plainly changes nothing, so a resume may do it again
    is_private: bool = False  # telemetry, or an exchange of credentials: it is never stored, nor answered
    is_secret: bool = False  # only its target is stored, so that a resume asks before it repeats it
    size: int = -1  # of the fields, if they are encoded only when they are read
    context: Context  # of the caller
    host: str | None = None
    port: int | None = None
    argv: tuple[str, ...] = ()  # a shell's command line is its one item

    # A replay's gate sets these.
    recorded: Span | None = None  # the span that answers it, or that it does again
    stays_sealed: bool = False  # a library's own traffic: it is tried, unadmitted, and fails as if offline
    runs_again: bool = False  # a child with steps of its own: it is started, and no later gate is asked

    def __post_init__(self) -> None:
        self.target = self.target or self.name
        if self.size < 0:
            self.size = sum(map(len, self.fields.values()))


class UnseenConnection(msgspec.Struct, kw_only=True):
    """A connection to a model host that no adapter opened, so that what is sent on it is no step."""

    library: str
    host: str
    is_in_a_model_call: bool  # a step around it has the cost, and counts against the limits
    destination: Destination
    limits: LimitScope
    labels: Labels


class RecordedResponse(msgspec.Struct):
    received: Received
    result: Callable[[], Any]  # a tool's result, rebuilt; or it raises the tool's error
    rebuild: Callable[[bytes], Any]  # any other encoded value in `received`
    stop: Callable[[str], NoReturn]  # for when the answer turns out not to be enough, and why
    patience: float = 0  # how long to wait for the program to cancel a step that it cancelled then
    until_cancelled: RecordedResponse | None = None  # what a stream that it cancelled had given by then
    saved_usd: float = 0.0  # what the step, with those inside it, cost when it was recorded
    saved_calls: int = 0
