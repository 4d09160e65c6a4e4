"""Read a journal segment, seal one that is no longer written, and rewrite one without some runs."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Set
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from lumen_otel.core.system.files import retry_if_busy
from lumen_otel.storage.journal.records import (
    FORMAT,
    SPAN_RECORDS,
    Block,
    Header,
    NewerFormatError,
    Record,
    Seal,
    cut_between_frames,
    frame,
    frame_size,
    read_frames,
)
from lumen_otel.storage.journal.scrub import SCAR, Scrubbed, scrub
from lumen_otel.storage.journal.tombstones import sole_deleter, waiting_runs, write_tombstones
from lumen_otel.storage.layout import OPEN, SEALED, Layout, writer_of

BLOCK_BYTES = 256 * 1024  # damage to a sealed file costs one block, not the rest of the file
CHUNK_BYTES = 2 * 1024 * 1024  # read at once, so that memory does not depend on the size of a segment
_DELETER_WAIT_SECONDS = 0.2


def read_segment(
    layout: Layout, segment: str, wanted: Collection[type], on_problem: Callable[[str], None]
) -> Iterator[Record]:
    """Yield the wanted records that are intact. Raises FileNotFoundError and NewerFormatError."""
    damaged: list[int] = []
    try:
        stretches = _contents(layout, layout.segment_file(segment, OPEN))
    except FileNotFoundError:
        stretches = _contents(layout, layout.segment_file(segment, SEALED))
    for stretch in stretches:
        for record in read_frames(stretch, {Header, *wanted}, damaged.append):
            if isinstance(record, Header):
                _check_format(segment, record.format)
            if type(record) in wanted:
                yield record
    if damaged:
        on_problem(damage_in(segment))


def damage_in(segment: str) -> str:
    return f"journal segment {segment} is damaged; the records that are intact were read"


def read_seal(layout: Layout, segment: str) -> Seal | None:
    """A sealed segment's first record; None if that is damaged."""
    with retry_if_busy(lambda: layout.segment_file(segment, SEALED).open("rb")) as file:
        head = file.read(64)
        head += file.read(max(frame_size(head) - len(head), 0))
    for record in read_frames(head, [Seal], lambda offset: None):
        if isinstance(record, Seal):
            _check_format(segment, record.format)
            return record
    return None


def summary_of(records: Iterable[Record]) -> Seal:
    header = None
    trace_ids: dict[str, None] = {}
    for record in records:
        if isinstance(record, Header):
            header = record
        elif isinstance(record, SPAN_RECORDS):
            trace_ids[record.trace_id] = None
    return Seal(FORMAT, tuple(trace_ids), header)


def seal(layout: Layout, segment: str) -> None:
    """Compress the segment, less any deleted runs. Its runs' trace files must be up to date first."""
    source = layout.segment_file(segment, OPEN)
    try:
        summary, target = _summarise(layout, source), layout.segment_file(segment, SEALED)
        if (deleted := layout.deleted_runs()).isdisjoint(summary.trace_ids):
            put_back(layout, target, _packed(summary, _contents(layout, source)))
        else:
            put_back(layout, target, without_runs(layout, source, deleted, packed=True)[0])
    except FileNotFoundError:
        if source.exists():
            raise
        return
    retry_if_busy(source.unlink, missing_ok=True)
    if deleted:
        lift_tombstones(layout)


def segment_files(layout: Layout, writers: Set[str] | None = None) -> Iterator[Path]:
    """In the order written. A segment has two files while it is sealed, and for good if that was cut short.

    With `writers`, other writers' sealed segments are left out.
    """
    for segment, state in layout.segments().items():
        if writers is not None and state == SEALED and writer_of(segment) not in writers:
            continue
        layout.pause()
        # The open one first: if it is gone by the time it is read, its sealed file is there.
        yield from (layout.segment_file(segment, each) for each in dict.fromkeys([state, SEALED]))


def runs_in(layout: Layout, file: Path) -> tuple[str, ...]:
    """Raises FileNotFoundError and NewerFormatError."""
    summary = read_seal(layout, file.stem) if file.suffix == SEALED else None
    summary = summary or _summarise(layout, file)
    _check_format(file.stem, summary.header.format if summary.header else FORMAT)
    return summary.trace_ids


def without_runs(
    layout: Layout, file: Path, trace_ids: Set[str], unended: Set[str] = frozenset(), *, packed: bool = False
) -> tuple[Iterator[bytes] | None, Scrubbed]:
    """What the file would hold without these runs, in parts that are made as they are taken; None if nothing."""
    scrubbed = scrub(lambda: _contents(layout, file), trace_ids, unended)
    if scrubbed.is_empty:
        return None, scrubbed
    summary = Seal(FORMAT, scrubbed.trace_ids, scrubbed.header, scrubbed.is_damaged)
    return _packed(summary, scrubbed.frames) if packed or file.suffix == SEALED else scrubbed.frames, scrubbed


def put_back(layout: Layout, file: Path, parts: Iterable[bytes] | None) -> None:
    if parts is None:
        retry_if_busy(file.unlink, missing_ok=True)
    else:
        layout.replace_with(file, parts, durable=True)


def lift_tombstones(layout: Layout) -> bool:
    """Finish with the deleted runs that no open segment holds any more. False if a deletion is in the way."""
    if not waiting_runs(layout):
        return True
    try:
        with sole_deleter(layout, _DELETER_WAIT_SECONDS):
            waiting, held = waiting_runs(layout), set()
            for file in segment_files(layout):
                with suppress(FileNotFoundError, NewerFormatError):
                    found = waiting.intersection(runs_in(layout, file))
                    if file.suffix == OPEN:
                        held |= found
                    elif found:  # it was being sealed just as the runs were deleted
                        put_back(layout, file, without_runs(layout, file, waiting)[0])
            if held != waiting:
                write_tombstones(layout, layout.deleted_runs() - waiting, held)
    except TimeoutError:
        return False
    return True


def stretches_of(layout: Layout, file: BinaryIO) -> Iterator[bytes]:
    """The rest of a file of frames, which is closed before the last stretch is given."""

    def chunks() -> Iterator[bytes]:
        with file:
            while len(chunk := file.read(CHUNK_BYTES)) == CHUNK_BYTES:
                yield chunk
                layout.pause()
        yield chunk

    return cut_between_frames(chunks())


def _contents(layout: Layout, path: Path) -> Iterator[bytes]:
    """A segment's frames, in stretches. Raises FileNotFoundError at once."""
    stretches = stretches_of(layout, retry_if_busy(lambda: path.open("rb")))
    return _inflated(path.stem, stretches) if path.suffix == SEALED else stretches


def _summarise(layout: Layout, file: Path) -> Seal:
    damaged: list[int] = []
    wanted = [Header, *SPAN_RECORDS]
    summary = summary_of(one for data in _contents(layout, file) for one in read_frames(data, wanted, damaged.append))
    summary.is_damaged = bool(damaged)
    return summary


def _packed(summary: Seal, parts: Iterable[bytes]) -> Iterator[bytes]:
    yield frame(summary)
    pending = bytearray()
    for part in parts:
        pending += part
        while len(pending) >= BLOCK_BYTES:
            yield frame(Block(zlib.compress(pending[:BLOCK_BYTES], 1)))
            del pending[:BLOCK_BYTES]
    if pending:
        yield frame(Block(zlib.compress(pending, 1)))


def _inflated(segment: str, sealed: Iterable[bytes]) -> Iterator[bytes]:
    damaged: list[int] = []

    def blocks() -> Iterator[bytes]:
        for stretch in sealed:
            end = 0
            for record in read_frames(stretch, [Seal, Block], damaged.append):
                end += len(frame(record))
                if isinstance(record, Seal):
                    _check_format(segment, record.format)
                elif isinstance(record, Block):
                    try:
                        yield zlib.decompressobj().decompress(record.data, BLOCK_BYTES)
                    except zlib.error:
                        damaged.append(end)
            if end != len(stretch) or not stretch:  # a sealed file is written whole, so even a torn tail is damage
                damaged.append(end)

    yield from cut_between_frames(blocks())
    if damaged:
        yield SCAR  # a lost block can look like a torn tail, which is no damage


def _check_format(segment: str, number: int) -> None:
    if number > FORMAT:
        raise NewerFormatError(
            f"journal segment {segment} has format {number}, and this Lumen reads up to {FORMAT}; upgrade Lumen"
        )
