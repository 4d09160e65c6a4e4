"""One recorded step, and what happens when the program asks for it again."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from lumen_otel.analysis.run import replayable
from lumen_otel.core.model.run import Run, Span
from lumen_otel.replay.canonical_request import canonical_request
from lumen_otel.storage.journal.exchanges import Exchange
from lumen_otel.storage.journal.records import Received
from lumen_otel.storage.requests.request_key import RequestKey

# "end": the recording stops here. "undecided": a tool whose outcome only the user can settle.
Action = Literal["serve", "live", "end", "undecided"]


@dataclass(eq=False)
class Entry:
    span: Span
    run: Run
    number: int | None  # None for a free request, which is no step
    handle: str  # how the command line names it
    exchanges: list[Exchange]
    is_own: bool  # of the run that was asked for, not of another in its process
    action: Action = "serve"
    given: Received | None = None  # from --step-result
    saved_usd: float = 0.0
    saved_calls: int = 0
    nested: list[Span] = field(default_factory=list)
    is_repeated: bool = False  # a finished tool that runs for real in its turn, while the replay goes on around it
    is_optional: bool = False  # it may have been made inside a tool that Lumen did not hold then, and does now
    asker_id: str | None = None  # of the answer from which it is derived, for a tool call that has no step
    was_asked_before: bool = False  # derived from a result in its run's first request
    may_be_no_tool: bool = False  # derived from a call that looks like a structured answer, or a hand-off

    @property
    def label(self) -> str:
        step = "A request" if self.number is None else f"Step {self.handle.rpartition(':')[2]}"
        return step if ":" not in self.handle else f"{step} of run {self.run.trace_id[:8]}"

    @property
    def is_required(self) -> bool:
        return (self.action == "serve" or self.is_repeated) and self.number is not None and not self.may_go_unseen

    @property
    def is_derived(self) -> bool:
        return self.asker_id is not None

    @property
    def may_go_unseen(self) -> bool:
        """A step in indexing is among them, since the program may find its index built by now."""
        return self.is_optional or self.is_derived or self.span.is_indexing or replayable.may_go_unseen(self.span)

    @property
    def made_io(self) -> bool:
        """For a tool that Lumen did not hold."""
        return any(span.kind == "io" and replayable.is_during(span, self.span) for span in self.run.spans)

    @cached_property
    def lack(self) -> str | None:
        """What keeps a request from being matched with it."""
        return replayable.what_is_lacking(self.span, self.exchanges, needs_answer=False)

    @property
    def is_askable(self) -> bool:
        return self.lack is None

    @property
    def is_masked(self) -> bool:
        return any(exchange.received and exchange.received.masked for exchange in self.exchanges)

    @cached_property
    def why_unanswerable(self) -> str | None:
        """As far as the bytes tell. Whether the program still has a value's class shows only when it runs."""
        if not replayable.lacks_its_answer(self.span, self.exchanges):
            return replayable.why_not_rebuilt(self.span, self.exchanges)
        if self.is_reconstructed:
            return "it has no answer on its span: it failed, or its instrumentor left that out"
        return "it has no recorded answer: that is damaged, was too large to keep, or never reached the model"

    @property
    def is_reconstructed(self) -> bool:
        return replayable.is_reconstructed(self.exchanges)

    @property
    def was_in_flight(self) -> bool:
        return replayable.was_in_flight(self.span, self.exchanges)

    def asked(self, attempt: int = 1) -> RequestKey:
        asked = RequestKey.of(self.exchanges[attempt - 1], self.span.name)
        return canonical_request(asked) if self.is_reconstructed else asked
