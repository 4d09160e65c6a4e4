"""A run's HTTP requests, commands and recorded functions: where they go in its tree, and what they held."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from lumen_otel.analysis.run import content
from lumen_otel.analysis.run.inputs import command_in, whole_fields
from lumen_otel.analysis.run.tree import Branch, run_tree
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.run import SIDE_KINDS, Run, Span
from lumen_otel.core.model.values import plain_value
from lumen_otel.core.system import shell
from lumen_otel.storage.journal.exchanges import Exchange
from lumen_otel.storage.journal.io_forms import with_items_joined
from lumen_otel.storage.journal.records import Received
from lumen_otel.storage.requests.served import HTTP_API

MOST_IN_A_ROW = 5
_TARGETS_NAMED = 3
_NOT_STORED = "Content was not recorded: its host is in record_io_exclude, or Lumen was keeping no more content."


def tree_with_io(run: Run, *, folds: bool = True) -> list[Branch]:
    """The roots. A long stretch of I/O is one branch of the kind `io`, whose children are the calls."""
    roots = run_tree(replace(run, spans=[span for span in run.spans if span.kind not in SIDE_KINDS]))
    if not (calls := run.io):
        return roots
    branches = list(roots)
    for branch in branches:
        branches += branch.children
    holders: dict[str | None, list[Branch]] = {branch.span.span_id: branch.children for branch in branches}
    for span in run.spans:  # parents start first
        holders.setdefault(span.span_id, holders.get(span.parent_id, roots))
    unheld = [step for step in run.steps if names.TOOL_UNHELD in step.details]
    for call in calls:
        # Such a tool is nothing's parent, so only the time tells, and not among tools that were asked for together.
        during = [tool for tool in unheld if _is_during(call, tool)]
        holders.get(during[0].span_id if len(during) == 1 else call.parent_id, roots).append(Branch(call, None))
    for siblings in (roots, *(branch.children for branch in branches)):
        siblings.sort(key=lambda branch: branch.span.start_ns)
        if folds:
            siblings[:] = _folded(siblings)
    return roots


def is_fold(branch: Branch) -> bool:
    return branch.span.kind == "io" and bool(branch.children)


def _is_during(call: Span, tool: Span) -> bool:
    is_beside = (call.writer, call.parent_id) == (tool.writer, tool.parent_id)
    return is_beside and tool.start_ns <= call.start_ns <= (tool.end_ns or call.start_ns)


def _folded(siblings: list[Branch]) -> list[Branch]:
    shown: list[Branch] = []
    for can_fold, found in groupby(siblings, lambda one: one.span.kind == "io" and one.span.status != "unfinished"):
        stretch = list(found)
        shown += [_fold(stretch)] if can_fold and len(stretch) > MOST_IN_A_ROW else stretch
    return shown


def _fold(stretch: list[Branch]) -> Branch:
    calls = [branch.span for branch in stretch]
    targets = Counter(call.bare_name for call in calls).most_common()
    words = [f"{target} ({count:,})" for target, count in targets[:_TARGETS_NAMED]]
    if others := sum(count for _, count in targets[_TARGETS_NAMED:]):
        words.append(f"{others:,} more")
    failed = sum(call.status == "error" for call in calls)
    first = calls[0]
    span = Span(
        span_id=f"{first.span_id}-fold",
        kind="io",
        name=f"{len(calls):,} calls{f', {failed:,} failed' if failed else ''}: {', '.join(words)}",
        start_ns=first.start_ns,
        writer=first.writer,
        status="ok",
        end_ns=max(call.end_ns or call.start_ns for call in calls),
        replayed=all(call.replayed for call in calls),
    )
    return Branch(span, None, stretch)


def io_numbers(run: Run) -> dict[str, int]:
    """By span id, as `lumen show --io` takes them."""
    return {call.span_id: number for number, call in enumerate(run.io, 1)}


@dataclass
class IoContent:
    request: dict[str, Any] = field(default_factory=dict)  # a URL and a body, a command line, or arguments
    response: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # what is missing, and why


def read_io(call: Span, exchanges: Mapping[str, Sequence[Exchange]]) -> IoContent:
    """It reads an input too."""
    if not (found := exchanges.get(call.span_id)):
        return IoContent(notes=[content.NOT_ON_SPAN if names.IMPORTED in call.details else _NOT_STORED])
    exchange = with_items_joined(found)[-1]
    if (request := exchange.request()) is None:
        if reason := call.details.get(names.IO_LACK):
            return IoContent(notes=[f"Its content was not stored: {reason}."])
        return IoContent(notes=[_NOT_STORED if exchange.sent.fields is None else content.DAMAGED])
    read = IoContent({name: _shown(raw) for name, raw in whole_fields(exchange, *request).items()})
    if call.is_command and (started := command_in(request[0])):
        read.request["command"] = shell.join(started.words)
    if call.kind == "input" and not read.request and (reason := call.details.get(names.IO_LACK)):
        read.notes.append(f"It was not stored from here on: {reason}.")
    if (received := exchange.received) is not None:
        read.response = _response(exchange.sent.api, received)
        if received.body is None and received.error is None and call.status in ("ok", "error"):
            read.notes.append(f"Its answer was not stored: {call.details.get(names.IO_LACK, 'it was too large')}.")
    return read


def _response(api: str, received: Received) -> dict[str, Any]:
    if api in ("io.http", HTTP_API):
        parts = {"status": received.status, "headers": received.headers, "body": _shown(received.body or b"")}
        return {name: value for name, value in parts.items() if value not in (None, "", {})}
    if received.body is None or received.error is not None:
        return {}
    result = _shown(received.body)
    if api != "io.command" or not isinstance(result, dict):
        return {"result": result}
    result |= {name: _shown(raw) for name, raw in received.effects.items()}
    parts = {"exit_status": result.get("returncode")} | {
        name: result.get(name) for name in ("stdin", "stdout", "stderr")
    }
    return {name: value for name, value in parts.items() if value not in (None, "")}


def _shown(raw: bytes) -> Any:
    """A body is whatever a server sent, so it need be no JSON, nor text."""
    with suppress(ValueError, RecursionError, LookupError, TypeError, AttributeError):
        return plain_value(raw)
    with suppress(UnicodeDecodeError):
        if b"\0" not in raw:
            return raw.decode()
    return f"<{len(raw):,} bytes>"
