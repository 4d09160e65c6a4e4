"""The journal's records, and the checksummed frames that hold them."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Annotated, Any

import msgspec

from lumen_otel.core.model.events import Severity
from lumen_otel.core.model.run import NO_LABELS, Failure, Labels, ModelCall, SpanKind, SpanStatus

FORMAT = 2

TraceId = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{32}\Z")]  # checked when read: it becomes a file's name


class NewerFormatError(ValueError):
    """A file was written by a later Lumen."""


class Header(msgspec.Struct):
    """The first record of a segment. A map, so that any later format can still be told by its number."""

    format: int
    writer: str = ""
    lumen_version: str = ""
    mask_presets: tuple[str, ...] = ()
    mask_patterns: tuple[str, ...] = ()  # names only: a pattern may spell out the secret that it hides
    resource: dict[str, Any] = {}
    command: str | None = None  # shared by every process under one `lumen run`
    program: str | None = None  # a hash of the script's name and arguments


class Seal(msgspec.Struct):
    """The first record of a sealed file: what is inside, for readers that need no more."""

    format: int
    trace_ids: tuple[TraceId, ...] = ()
    header: Header | None = None
    is_damaged: bool = False  # already when it was sealed, so the trace files may lack steps


class Block(msgspec.Struct, array_like=True):
    """The next stretch of a sealed segment's bytes, deflated."""

    data: bytes


class Blob(msgspec.Struct, array_like=True, gc=False):
    """A message, request field or tool value, stored once per segment."""

    id: int
    data: bytes


class History(msgspec.Struct, array_like=True, gc=False):
    """Extends the message list `base` (0 is empty). The list up to `blobs[i]` gets the id `first + i`."""

    base: int
    first: int
    blobs: list[int]


class Start(msgspec.Struct, array_like=True, gc=False):
    trace_id: TraceId
    span_id: str
    parent_id: str | None
    kind: SpanKind
    name: str
    time_ns: int
    span_name: str
    attributes: dict[str, Any]
    labels: Labels = NO_LABELS
    preview: str | None = None


class Sent(msgspec.Struct, array_like=True, gc=False):
    """One attempt's request, or a tool's arguments. Without content, `fields` is None."""

    span_id: str
    attempt: int
    time_ns: int
    api: str  # with the next two, what was called: see `callees`
    method: str
    url: str
    fields: dict[str, int] | None  # each top-level field's blob
    history_field: str | None = None
    history: int = 0
    digest: str | None = None  # stands for a body that is not JSON


class Received(msgspec.Struct, array_like=True, gc=False):
    """One attempt's response, or a tool's result. Without content, `body` is None."""

    span_id: str
    attempt: int
    time_ns: int
    status: int | None  # None when no response came
    headers: dict[str, str]
    body: bytes | None  # decompressed and masked
    complete: bool = True
    masked: bool = False
    error: str | None = None  # the class of the exception that ended it
    error_message: str | None = None
    effects: dict[str, bytes] = {}  # encoded values that a replay must also restore


class Note(msgspec.Struct, array_like=True, gc=False):
    """What was learnt about a span after its start."""

    trace_id: TraceId
    span_id: str
    details: dict[str, Any]
    kind: SpanKind | None = None


class End(msgspec.Struct, array_like=True, gc=False):
    trace_id: TraceId
    span_id: str
    time_ns: int
    status: SpanStatus
    attributes: dict[str, Any]
    call: ModelCall | None = None
    failure: Failure | None = None
    preview: str | None = None
    kind: SpanKind | None = None  # set when only the end shows what the span was
    name: str | None = None
    replayed: bool = False


class Settled(msgspec.Struct, array_like=True, gc=False):
    """A background job's result, which amends the step that stands for the job. Any process may write it."""

    trace_id: TraceId
    span_id: str
    time_ns: int
    writer: str  # of the step
    call: ModelCall
    preview: str | None = None


class Logged(msgspec.Struct, array_like=True, gc=False):
    """An event that the program logged. Without content, `message` and `fields` are None."""

    trace_id: TraceId
    span_id: str
    id: str
    time_ns: int
    sequence: int | None
    type: str
    severity: Severity
    message: str | None
    fields: bytes | None  # a JSON object, masked
    labels: Labels = NO_LABELS
    replayed: bool = False


Record = Header | Seal | Block | Blob | History | Start | Sent | Received | End | Note | Logged | Settled
SpanRecord = Start | Note | End | Logged | Settled  # those that name their run
SPAN_RECORDS = (Start, Note, End, Logged, Settled)

_CODES: dict[type, int] = {
    Header: 1,
    Seal: 2,
    Block: 3,
    Blob: 4,
    History: 5,
    Start: 6,
    Sent: 7,
    Received: 8,
    End: 9,
    Note: 10,
    Logged: 11,
    Settled: 12,
}
_MARK = b"\xf5LJ"  # 0xF5 occurs in no UTF-8 text, so a reader can find the next frame after damage
_FRAME = struct.Struct("<3sBII")  # mark, record type, payload length, CRC-32 of the payload seeded with the type
_encode = msgspec.msgpack.Encoder().encode


def frame(record: Record) -> bytes:
    payload = _encode(record)
    code = _CODES[type(record)]
    return _FRAME.pack(_MARK, code, len(payload), zlib.crc32(payload, code)) + payload


def filler(size: int) -> bytes:
    """Holds a place in a file. It reads as the torn start of a frame, which is no damage."""
    return _FRAME.pack(_MARK, 0, 2**32 - 1, 0).ljust(size, b"\0")


def frame_size(head: bytes) -> int:
    """The size of the frame that starts `head`, or 0 if none does."""
    if len(head) < _FRAME.size or not head.startswith(_MARK):
        return 0
    return _FRAME.size + int(_FRAME.unpack_from(head)[2])


def whole_frames_end(data: bytes) -> int:
    """Where a last frame that is still being written starts, or else the end."""
    at = 0
    while at + _FRAME.size <= len(data):
        size = frame_size(data[at : at + _FRAME.size])
        if not size and (following := data.find(_MARK, at + 1)) >= 0:
            size = following - at  # damage, which reading reports
        if not size or at + size > len(data):
            break
        at += size
    return at


def cut_between_frames(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The same bytes, in stretches that can each be read alone. From any damage on they are one stretch."""
    pending = bytearray()
    for chunk in chunks:
        at = 0
        while at + _FRAME.size <= len(pending):
            mark, _, length, _ = _FRAME.unpack_from(pending, at)
            following = at + _FRAME.size + length
            if mark != _MARK or not pending.startswith(_MARK, following):
                break
            at = following
        if at:
            yield bytes(memoryview(pending)[:at])
            del pending[:at]
        pending += chunk
    yield bytes(pending)


def read_frames(data: bytes, wanted: Collection[type], on_damage: Callable[[int], None]) -> Iterator[Record]:
    """Yield the wanted records. A torn last frame is what a kill leaves, so it is not damage."""
    decoders: dict[int, msgspec.msgpack.Decoder[Any]] = {_CODES[kind]: msgspec.msgpack.Decoder(kind) for kind in wanted}
    view = memoryview(data)
    offset, allowance = 0, 8 * len(data)
    while offset + _FRAME.size <= len(data):
        mark, code, length, checksum = _FRAME.unpack_from(data, offset)
        end = offset + _FRAME.size + length
        payload = view[offset + _FRAME.size : end]
        # False frames inside one another could take quadratic time to check, so only so many are.
        is_checked = mark == _MARK and end <= len(data) and (allowance > 0 or data.find(_MARK, offset + 1, end) < 0)
        if is_checked and zlib.crc32(payload, code) == checksum:
            if code in decoders:
                try:
                    yield decoders[code].decode(payload)
                except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                    on_damage(offset)
            offset = end
            continue
        allowance -= length * is_checked
        following = data.find(_MARK, offset + 1)
        torn = mark == _MARK and end > len(data) and following < 0 and zlib.crc32(payload, code) != checksum
        if not torn:
            on_damage(offset)
        if following < 0:
            return
        offset = following
