"""Decide, for each recorded piece of I/O, what happens when the program asks for it again."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from lumen_otel.analysis.export.lineage import Generation
from lumen_otel.analysis.run.commands import CommandRoles, Role, only_serves
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.run import STEP_KINDS, Span
from lumen_otel.core.model.stored_values import unread_class, why_unrebuildable
from lumen_otel.replay.allow import Allowed
from lumen_otel.replay.entry import Entry
from lumen_otel.storage.journal.exchanges import Exchange
from lumen_otel.storage.journal.io_forms import with_items_joined, without_vectors
from lumen_otel.storage.requests.request_key import RequestKey

if TYPE_CHECKING:
    from lumen_otel.replay.script import Script

# "lacking": there is no answer, and it may not be done again. "after_fork": it was finished, past the fork point.
Use = Literal["answer", "again", "lacking", "after_fork"]

_IN_FLIGHT = "was in flight when the run ended, so its outcome is unknown"
_RAN_BESIDE = "ran beside the program, and may have done work that a new start would repeat"


@dataclass(eq=False)
class IoEntry(Entry):
    use: Use = "answer"
    role: Role | None = None  # of a command
    why: str = ""  # it has no answer: the end of a sentence

    @property
    def label(self) -> str:
        return self.span.name

    @property
    def target(self) -> str:
        return str(self.span.details.get(names.IO_TARGET, self.span.name))

    @property
    def is_safe(self) -> bool:
        return names.IO_SAFE in self.span.details

    @property
    def has_request(self) -> bool:
        return bool(self.exchanges) and self.exchanges[0].request() is not None

    def asked(self, attempt: int = 1) -> RequestKey:
        request = self.exchanges[0].request() if self.exchanges else None
        return io_key(self.exchanges[0].sent.api, self.target, request[0]) if request else io_key("", "", {})


class Unanswerable(NamedTuple):
    span: Span
    why: str  # the end of a sentence: "was in flight when the run ended, so its outcome is unknown"
    allow: str  # for `--allow`: it does this one again, and nothing else


def io_key(api: str, target: str, fields: dict[str, bytes]) -> RequestKey:
    fields = without_vectors(fields)  # an earlier release stored them
    return RequestKey(f"{api} {likeness_of(target) if api == 'io.command' else target}", fields, None, ())


def likeness_of(text: str) -> str:
    """Equal for two names that differ only in what may be ids, which a program may make up anew each time."""
    return re.sub(r"[\w-]{6,}", lambda word: "<id>" if re.search(r"\d|[a-f]{6}", word[0]) else word[0], text)


def unanswerable_io(script: Script) -> list[Unanswerable]:
    """What a resume, or a fork before its fork point, can neither answer nor do again unasked."""
    if script.plan.is_sealed:
        return []
    lacking = (entry for entry in script.io_entries if entry.use == "lacking" and entry.is_own)
    return [Unanswerable(entry.span, entry.why, entry.handle) for entry in lacking]


def repeated_by_fork(script: Script) -> list[IoEntry]:
    """The unsafe I/O that the recording finished after the fork point. The fork stops if it is asked for again."""
    return [entry for entry in script.io_entries if entry.use == "after_fork" and entry.is_own]


def io_entries(script: Script) -> list[IoEntry]:
    """In the order in which identical requests get them, and without those that a later attempt took over."""
    roles = CommandRoles([run for generation in script.generations for run in generation.runs])
    found = [entry for generation in script.generations for entry in _entries(script, generation, roles)]
    taken_over = {entry.span.details.get(names.REPLAY_OF) for entry in found}
    return [entry for entry in found if entry.span.span_id not in taken_over]


def _entries(script: Script, generation: Generation, roles: CommandRoles) -> Iterator[IoEntry]:
    plan, own_ids = script.plan, generation.own_ids
    spans = [(span, run) for run in generation.runs for span in run.spans if span.kind in (*STEP_KINDS, "io")]
    spans.sort(key=lambda found: found[0].start_ns)
    last_start_ns = {span.writer: span.start_ns for span, _ in spans}
    has_failed = generation.run.status in ("failed", "stopped")
    for span, run in spans:
        if span.kind != "io":
            continue
        exchanges = with_items_joined(script.exchanges.get(span.span_id, ()))
        is_own = plan.owns_every_run or run.trace_id in own_ids
        entry = IoEntry(span, run, None, f"io:{span.span_id[:8]}", exchanges, is_own)
        if exchanges and exchanges[0].sent.api == "io.command":
            entry.role = roles.of(span)
        is_helper = entry.role == "helper"
        if entry.role == "has_steps" or (is_helper and (plan.is_sealed or only_serves(span))):
            entry.use = "again"
            yield entry
            continue
        lacking = _what_is_lacking(span, exchanges, last_start_ns[span.writer])
        entry.why = _RAN_BESIDE if is_helper else _IN_FLIGHT if entry.role == "in_flight" else lacking or ""
        if not plan.is_sealed and not entry.why:
            received = exchanges[0].received
            is_last = (span.end_ns or 0) >= last_start_ns[span.writer]
            if received is not None and received.masked and not plan.accept_masked:
                entry.why = "has an answer that was masked, so live work would go on from altered data"
            elif name := _incomparable_argument(exchanges[0]):
                entry.why = f"has an argument that cannot be compared, `{name}`"
            elif received is not None and entry.is_safe and not (received.complete or received.error):
                entry.why = "was not read to its end"
            elif plan.mode == "resume" and has_failed and is_last and span.status in ("error", "cancelled"):
                entry.why = f"failed just before the run did ({span.failure}), and may have done part of its work"
        may_repeat = (entry.is_safe and plan.mode != "replay") or entry.handle in plan.allow
        if _is_left_to_its_store(script, entry):
            entry.use = "again"
        elif script.is_past_the_fork(span):
            entry.use = "again" if may_repeat or plan.repeat_tools or _is_allowed(entry, plan.allow) else "after_fork"
        elif entry.handle in plan.allow or (entry.why and (may_repeat or _is_allowed(entry, plan.allow))):
            entry.use = "again"
        elif entry.why:
            entry.use = "lacking"
        yield entry


def _is_left_to_its_store(script: Script, entry: IoEntry) -> bool:
    """Whether a call of a library's store gets no answer, and is made, held back or checked as if it were new."""
    span = entry.span
    if (holds := span.details.get(names.IO_STORE)) is None:
        return False
    if entry.is_safe:
        steps = (step.span for step in script.entries if step.action == "live" and not script.plan.is_sealed)
        return bool(entry.why) or any(span.span_id in step.details.get(names.IN_COMMANDS, "") for step in steps)
    if script.is_past_the_fork(span):
        return holds in ("conversation", "memory", "session")
    return bool(entry.why) and (names.IO_CHECKABLE in span.details or script.plan.is_sealed)


def _is_allowed(entry: IoEntry, patterns: tuple[str, ...]) -> bool:
    allowed, details = Allowed(patterns), entry.span.details
    if names.SERVER_ADDRESS in details:
        return allowed.host(details[names.SERVER_ADDRESS], details.get(names.SERVER_PORT))
    return allowed.command([entry.target]) or allowed.tool(entry.target)


def _what_is_lacking(span: Span, exchanges: list[Exchange], last_start_ns: int) -> str | None:
    if not exchanges or exchanges[0].request() is None:
        reason = span.details.get(names.IO_LACK)
        return "was recorded without its content" + (f": {reason}" if reason else "")
    received = exchanges[0].received
    # A program that went on after a response's head may never have wanted its body.
    if received is None or (span.status == "unfinished" and last_start_ns <= received.time_ns):
        return _IN_FLIGHT
    if received.status is None and received.error is None and not received.complete and received.body is None:
        return "was cut off, so its outcome is unknown"
    if received.error in ("KeyboardInterrupt", "SystemExit"):
        return "was interrupted, so its outcome is unknown"
    if received.body is None and (received.status is not None or received.error is None):
        return f"has an answer that was not stored: {span.details.get(names.IO_LACK, 'it was over 1 MiB')}"
    if exchanges[0].sent.api == "io.function" and (why := why_unrebuildable(received.body or b"")):
        return f"cannot be answered: {why}"
    return None


def _incomparable_argument(exchange: Exchange) -> str | None:
    fields, _ = exchange.request() or ({}, [])
    unread = (name for name, value in fields.items() if unread_class(value))
    return next(unread, None) if exchange.sent.api == "io.function" else None
