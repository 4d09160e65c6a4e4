"""The recorded invocations of graphs with a checkpointer: what each started from, and which steps each node made."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

from langgraph.checkpoint.base import CheckpointTuple

from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.run import Span
from lumen_otel.integrations.langchain import snapshots
from lumen_otel.replay.entry import Entry
from lumen_otel.replay.script import Script
from lumen_otel.replay.serve.values import rebuild
from lumen_otel.storage.journal.exchanges import Exchange


class UnusableStateError(Exception):
    """The recording does not hold this state as it was. The message says why."""


class Start:
    """What one graph or subgraph had loaded."""

    def __init__(self, span: Span, exchanges: list[Exchange]) -> None:
        self.namespace: str = span.details[names.GRAPH_NAMESPACE]
        self.checkpoint_id: str | None = span.details.get(names.GRAPH_CHECKPOINT)
        self._exchanges = {one.sent.history_field: one for one in exchanges if one.sent.api == snapshots.API}

    @cached_property
    def fields(self) -> dict[str, bytes]:
        request = self._exchanges[None].request() if None in self._exchanges else None
        return request[0] if request else {}

    @cached_property
    def outline(self) -> dict[str, Any]:
        outline: dict[str, Any] = json.loads(self.fields.get(snapshots.OUTLINE, b"{}"))
        return outline

    def given(self, *, may_be_masked: bool) -> Any:
        return self._value(snapshots.INPUT, "the input", may_be_masked)

    def checkpoint(self, *, may_be_masked: bool) -> CheckpointTuple:
        if "checkpoint" not in self.outline:
            raise UnusableStateError("it was not recorded")
        checkpoint = dict(self.outline["checkpoint"])
        checkpoint["channel_values"] = {
            name: self._value(snapshots.VALUE + name, f"`{name}`", may_be_masked)
            for name in checkpoint["channel_values"]
        }
        writes = [
            (task, channel, self._value(f"{snapshots.WRITE}{position}", f"a write to `{channel}`", may_be_masked))
            for position, (task, channel) in enumerate(self.outline["writes"])
        ]
        metadata = self._value(snapshots.METADATA, "its metadata", may_be_masked=True)
        return CheckpointTuple({}, checkpoint, metadata, None, writes)  # type: ignore[arg-type]

    def _value(self, key: str, title: str, may_be_masked: bool) -> Any:
        def stop(why: str) -> NoReturn:
            raise UnusableStateError(f"{title} {why.removeprefix('its result ').partition('. Return')[0]}")

        if not may_be_masked and key in self.outline.get("masked", ()):
            stop("was masked when it was recorded, so live work would go on from altered data")
        if key in self.fields:
            return rebuild(self.fields[key], stop)
        exchange = self._exchanges.get(key.removeprefix(snapshots.VALUE)) if key.startswith(snapshots.VALUE) else None
        if not (request := exchange and exchange.request()):
            stop("is missing from the recording, or was too large to keep")
        return rebuild(b"[" + b",".join(request[1]) + b"]", stop)


class Task(NamedTuple):
    namespace: str
    step: int
    task_id: str


@dataclass(eq=False)
class Turn:
    """One invocation by the program. Each resume that took it up again adds an attempt."""

    attempts: list[Span]
    starts: list[Start]  # of the first attempt: the graph's, then its subgraphs'
    is_own: bool
    steps: list[tuple[Entry, list[Task]]] = field(default_factory=list)  # each with the nodes around it

    @property
    def span(self) -> Span:
        return self.attempts[0]

    @property
    def thread(self) -> str | None:
        return self.span.labels.conversation_id

    @property
    def last_on_the_store(self) -> Span | None:
        """None for a fork's, which only ever ran in memory."""
        return next((span for span in reversed(self.attempts) if names.GRAPH_ON_COPY not in span.details), None)


def recorded_turns(script: Script) -> list[Turn]:
    """Oldest first."""
    turns: dict[str, Turn] = {}  # by the span id of each attempt
    spans: dict[str | None, Span] = {}
    for generation in reversed(script.generations):
        own_ids = generation.own_ids
        for run in generation.runs:
            spans.update((span.span_id, span) for span in run.spans)
            for span in run.spans:
                if names.GRAPH_NAMESPACE not in span.details:
                    continue
                start = Start(span, script.exchanges.get(span.span_id, []))
                if names.GRAPH_IS_OUTERMOST not in span.details:
                    outer = next((above for above in _ancestors(span, spans) if above.span_id in turns), None)
                    if outer and start.checkpoint_id and turns[outer.span_id].span is outer:
                        turns[outer.span_id].starts.append(start)
                elif earlier := turns.get(span.details.get(names.GRAPH_REPEATS, "")):
                    earlier.attempts.append(span)
                    turns[span.span_id] = earlier
                else:
                    turns[span.span_id] = Turn([span], [start], run.trace_id in own_ids)
    if script.plan.mode == "resume":
        for entry in (*script.entries, *script.io_entries):  # a node that is not run again asks for neither
            _place(entry, spans, turns)
    return sorted(dict.fromkeys(turns.values()), key=lambda turn: turn.span.start_ns)


def _place(entry: Entry, spans: dict[str | None, Span], turns: dict[str, Turn]) -> None:
    nodes: list[dict[str, Any]] = []
    tasks: list[Task] = []
    for span in _ancestors(entry.span, spans):
        if names.GRAPH_TASK in span.details:
            nodes.append(span.details)
        elif (namespace := span.details.get(names.GRAPH_NAMESPACE)) is not None:
            tasks += [Task(namespace, node[names.GRAPH_STEP], node[names.GRAPH_TASK]) for node in nodes]
            nodes = []
            if span.span_id in turns:
                turns[span.span_id].steps.append((entry, tasks))
                tasks = []


def _ancestors(span: Span, spans: dict[str | None, Span]) -> list[Span]:
    found: dict[str, Span] = {}
    while (parent := spans.get(span.parent_id)) is not None and parent.span_id not in found:
        found[parent.span_id] = span = parent
    return list(found.values())
