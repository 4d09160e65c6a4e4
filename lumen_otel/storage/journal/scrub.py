"""Take runs out of a segment's bytes, leaving every other run to read back as before."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Set
from typing import NamedTuple, get_args

from lumen_otel.storage.journal.records import (
    SPAN_RECORDS,
    Blob,
    End,
    Header,
    History,
    Received,
    Record,
    Sent,
    frame,
    read_frames,
)

# Damaged bytes may be the deleted run's, so they go. This is no frame, so readers still report the damage.
SCAR = b"[damaged bytes were removed here]"


class Scrubbed(NamedTuple):
    frames: Iterator[bytes]  # what is left; the segment is read again for them
    header: Header | None
    trace_ids: tuple[str, ...]  # of the runs that are left
    is_changed: bool  # some record was one of the runs'
    is_empty: bool  # no step or span is left
    is_damaged: bool
    unended: frozenset[str]  # the runs' steps that go on in the writer's next segment


def scrub(read: Callable[[], Iterable[bytes]], trace_ids: Set[str], unended: Set[str] = frozenset()) -> Scrubbed:
    """`read` gives the segment in stretches, so that a large one is never in memory.

    `unended` comes from the writer's previous segment: a retry's records name their span, but not their run.
    """
    header, is_damaged, has_doomed_spans = None, False, False
    kept_runs: dict[str, None] = {}
    doomed, ended, steps = set(unended), set[str](), set[str]()
    requests: list[_Request] = []
    histories: list[History] = []
    for record in _records(read(), (Header, History, Sent, Received, *SPAN_RECORDS)):
        if record is None:
            is_damaged = True
        elif isinstance(record, Header):
            header = record
        elif isinstance(record, History):
            histories.append(record)
        elif isinstance(record, Sent | Received):
            steps.add(record.span_id)
            if isinstance(record, Sent):
                requests.append(_Request(record.span_id, record.history, tuple((record.fields or {}).values())))
        elif isinstance(record, SPAN_RECORDS) and record.trace_id not in trace_ids:
            kept_runs[record.trace_id] = None
        elif isinstance(record, SPAN_RECORDS):
            has_doomed_spans = True
            doomed.add(record.span_id)
            if isinstance(record, End):
                ended.add(record.span_id)
    lists, blobs = _in_use([request for request in requests if request.span_id not in doomed], histories)

    def frames() -> Iterator[bytes]:
        for record in _records(read(), get_args(Record)):
            if record is None:
                yield SCAR
            elif isinstance(record, History):
                if record.first in lists:
                    yield frame(lists[record.first])
            elif not (
                (isinstance(record, Blob) and record.id not in blobs)
                or (isinstance(record, Sent | Received) and record.span_id in doomed)
                or (isinstance(record, SPAN_RECORDS) and record.trace_id in trace_ids)
            ):
                yield frame(record)

    return Scrubbed(
        frames(),
        header,
        tuple(kept_runs),
        is_changed=has_doomed_spans or not steps.isdisjoint(doomed),
        is_empty=not kept_runs and steps <= doomed,
        is_damaged=is_damaged,
        unended=frozenset(((steps & doomed) | unended) - ended),
    )


class _Request(NamedTuple):
    span_id: str
    history: int
    fields: tuple[int, ...]


def _records(stretches: Iterable[bytes], wanted: Collection[type]) -> Iterator[Record | None]:
    """None where there is damage."""
    for stretch in stretches:
        records: list[Record | None] = []
        for found in read_frames(stretch, wanted, lambda offset: records.append(None)):  # noqa: B023
            records.append(found)
        yield from records


def _in_use(requests: list[_Request], histories: list[History]) -> tuple[dict[int, History], set[int]]:
    """The lists, by their first id and cut to what the requests refer to, and the blobs. Ids stay as they were."""
    nodes = {request.history for request in requests}
    blobs = {number for request in requests for number in request.fields}
    lists = {}
    for history in reversed(histories):  # whatever refers to a list was written after it
        while history.blobs and history.first + len(history.blobs) - 1 not in nodes:
            history.blobs.pop()
        if history.blobs:
            lists[history.first] = history
            nodes.add(history.base)
            blobs.update(history.blobs)
    return lists, blobs
