"""Read back what a run's steps sent and received."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lumen_otel.storage.journal.callees import Callee, callee_of
from lumen_otel.storage.journal.records import Blob, End, Header, History, Received, Sent, Start
from lumen_otel.storage.journal.segments import read_segment
from lumen_otel.storage.layout import Layout

_MOST_UNASKED_BYTES = 32 * 1024 * 1024  # past this, a message is kept only if the request that it came with is wanted


class Pool:
    """One segment's or export's blobs and message lists."""

    def __init__(self) -> None:
        self.blobs: dict[int, bytes] = {}
        self.lists: dict[int, tuple[int, int]] = {}
        self._latest: tuple[int, list[bytes]] = (0, [])  # a conversation is read turn by turn

    def add(self, data: bytes) -> int:
        self.blobs[len(self.blobs) + 1] = data
        return len(self.blobs)

    def extend(self, node: int, blobs: Iterable[int]) -> int:
        """The list `node` (0 is empty) with these messages after it."""
        for blob in blobs:
            self.lists[len(self.lists) + 1] = (node, blob)
            node = len(self.lists)
        return node

    def rewind(self, node: int, count: int) -> tuple[int, list[int]]:
        """The list without its last `count` messages, and those messages."""
        blobs = []
        for _ in range(count):
            node, blob = self.lists[node]
            blobs.append(blob)
        return node, blobs[::-1]

    def blobs_of(self, requests: Iterable[Sent]) -> set[int]:
        blobs, visited = set[int](), set[int]()
        for request in requests:
            blobs.update((request.fields or {}).values())
            node = request.history
            while node in self.lists and node not in visited:
                visited.add(node)
                node, blob = self.lists[node]
                blobs.add(blob)
        return blobs

    def messages(self, last: int) -> list[bytes]:
        known_node, known = self._latest
        node, found = last, []
        while node and node != known_node:
            base, blob = self.lists[node]
            if base >= node:
                raise KeyError(node)
            found.append(self.blobs[blob])
            node = base
        messages = (known if node else []) + found[::-1]
        if messages:
            self._latest = (last, messages.copy())
        return messages


@dataclass
class Exchange:
    """One attempt of a model call, or one tool call. Requests are put together only when asked for."""

    sent: Sent
    received: Received | None = None  # None when the process died first
    _pool: Pool = field(default_factory=Pool, repr=False)

    @classmethod
    def of(cls, sent: Sent, received: Received | None, fields: Mapping[str, bytes], history: list[bytes]) -> Exchange:
        pool = Pool()
        sent.fields = {name: pool.add(value) for name, value in fields.items()}
        sent.history = pool.extend(0, map(pool.add, history))
        return cls(sent, received, pool)

    @property
    def callee(self) -> Callee:
        return callee_of(self.sent)

    def request(self) -> tuple[dict[str, bytes], list[bytes]] | None:
        """The raw JSON of each field and of each message; None if not recorded, or damaged."""
        if self.sent.fields is None:
            return None
        try:
            fields = {name: self._pool.blobs[number] for name, number in self.sent.fields.items()}
            return fields, self._pool.messages(self.sent.history)
        except KeyError:
            return None


def read_exchanges(
    layout: Layout, segments: Iterable[str], span_ids: Collection[str], on_problem: Callable[[str], None]
) -> dict[str, list[Exchange]]:
    """Each span's exchanges, in the order made."""
    found: dict[str, dict[int, Exchange]] = {}
    present = layout.segments()
    for segment in sorted(segments):
        if segment not in present:
            on_problem(f"journal segment {segment} is missing, so some content cannot be read")
            continue
        pool, requests, room = Pool(), [], _MOST_UNASKED_BYTES
        latest: dict[int, bytes] = {}  # a request's new messages stand just before it
        for record in read_segment(layout, segment, [Blob, History, Sent, Received], on_problem):
            if isinstance(record, Blob):
                room -= len(record.data)
                (pool.blobs if room >= 0 else latest)[record.id] = record.data
            elif isinstance(record, History):
                base = record.base
                for node, blob in enumerate(record.blobs, record.first):
                    pool.lists[node] = (base, blob)
                    base = node
            elif isinstance(record, Sent):
                if record.span_id in span_ids:
                    found.setdefault(record.span_id, {})[record.attempt] = Exchange(record, None, pool)
                    requests.append(record)
                    pool.blobs.update(latest)
                latest.clear()
            elif isinstance(record, Received) and (exchange := found.get(record.span_id, {}).get(record.attempt)):
                exchange.received = record
        if room < 0 and (lacking := pool.blobs_of(requests) - pool.blobs.keys()):
            for record in read_segment(layout, segment, [Blob], lambda problem: None):
                if isinstance(record, Blob) and record.id in lacking:
                    pool.blobs[record.id] = record.data
                    lacking.remove(record.id)
                    if not lacking:
                        break
    return {span_id: list(attempts.values()) for span_id, attempts in found.items()}


class Description(NamedTuple):
    """A span as OpenTelemetry saw it."""

    name: str
    attributes: dict[str, Any]
    resource: dict[str, Any]


def read_descriptions(
    layout: Layout, segments: Iterable[str], span_ids: Collection[str], on_problem: Callable[[str], None]
) -> dict[str, Description]:
    found: dict[str, Description] = {}
    for segment in sorted(layout.segments().keys() & segments):
        resource: dict[str, Any] = {}
        for record in read_segment(layout, segment, [Header, Start, End], on_problem):
            if isinstance(record, Header):
                resource = record.resource
            elif isinstance(record, Start) and record.span_id in span_ids:
                found.setdefault(record.span_id, Description(record.span_name, record.attributes, resource))
            elif isinstance(record, End) and record.span_id in found:
                found[record.span_id].attributes.update(record.attributes)
    return found
