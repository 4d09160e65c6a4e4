"""Give the program the standard input that it read when it was recorded."""

from __future__ import annotations

import io
import sys
from collections.abc import Sequence
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from lumen_otel.analysis.run.inputs import RecordedInput, inputs_of
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.values import plain_value
from lumen_otel.core.redaction import PLACEHOLDER
from lumen_otel.core.redaction.environment import HIDDEN
from lumen_otel.recording.gates import Gate
from lumen_otel.replay.gate import ReplayGate, replay_gate_in
from lumen_otel.storage.journal.callees import STDIN_API

_found: WeakKeyDictionary[ReplayGate, RecordedStdin | None] = WeakKeyDictionary()


class RecordedStdin:
    """What one process read."""

    def __init__(self, gate: ReplayGate, reads: Sequence[RecordedInput], real: Any) -> None:
        self._stop, self._is_pure, self._real = gate.stop, gate.plan.is_sealed, real
        data = "".join(plain_value(read.fields.get("text", b'""')) for read in reads)
        self._ending = reads[-1].span.details.get(names.STDIN_ENDING)
        self._is_whole = not any(names.IO_LACK in read.span.details for read in reads)
        self._is_altered = not gate.plan.accept_masked and (HIDDEN in data or PLACEHOLDER.search(data))
        self.is_terminal = names.STDIN_IS_TERMINAL in reads[0].span.details
        self.bytes = io.BytesIO(data.encode("utf-8", "surrogateescape"))
        self._size = len(self.bytes.getbuffer())
        self.text = _Characters(self.bytes)

    @cached_property
    def _is_replaced(self) -> bool:
        """A fork or a resume goes on to read more, so it takes what is piped to it, from the start."""
        if self._is_pure and self._is_whole:
            return False
        if not self._real.isatty() and self._real.buffer.peek(1):
            return True
        if not self._is_whole:
            self._stop("The program reads standard input, which was too long to be stored. Pipe it in again.")
        if self._is_altered and not self.is_terminal:
            self._stop(
                "The recorded standard input was masked, so live work would go on from altered data.\n"
                "Pipe it in again, or add --accept-masked."
            )
        return bool(self._is_altered)

    def answers(self) -> bool:
        """Whether the next read is from the recording, even if that is at its end."""
        if self._is_replaced:
            return False
        if self.bytes.tell() < self._size:
            return True
        if self._is_pure and self._ending == "interrupt":
            raise KeyboardInterrupt
        if self._is_pure or (self._ending == "end" and not self.is_terminal):
            return True
        if not self.is_terminal:
            self._stop("The program reads past the standard input that was recorded. Pipe all of it in again.")
        return False

    def line_after(self, prompt: object = "", /) -> str:
        """As `input()` shows it, with the terminal's echo."""
        line = self.text.readline()
        print(prompt, line if self.is_terminal and sys.stdout.isatty() else "", sep="", end="", flush=True)
        return line


class _Characters:
    """A `TextIOWrapper` would read ahead, and hide how far the program has come."""

    def __init__(self, data: io.BytesIO) -> None:
        self._data = data

    def read(self, size: int | None = -1) -> str:
        return self._first(self._data.read(-1 if size is None or size < 0 else 4 * size), size)

    def readline(self, size: int | None = -1) -> str:
        return self._first(self._data.readline(), size)

    def _first(self, data: bytes, size: int | None) -> str:
        text = data.decode("utf-8", "surrogateescape")
        if size is None or size < 0:
            return text
        self._data.seek(-len(text[size:].encode("utf-8", "surrogateescape")), io.SEEK_CUR)
        return text[:size]


def recorded_stdin(gates: Sequence[Gate], real: Any) -> RecordedStdin | None:
    """None if the recording has none for this process."""
    if (gate := replay_gate_in(gates)) is None:
        return None
    if gate not in _found:
        unclaimed = (reads for at, reads in enumerate(_reads_by_process(gate)) if gate.shared.claim(f"stdin {at}"))
        _found[gate] = next((RecordedStdin(gate, reads, real) for reads in unclaimed), None)
    return _found[gate]


def _reads_by_process(gate: ReplayGate) -> list[list[RecordedInput]]:
    """Of the attempt that read the most, since a resume may have died before it had caught up."""
    script, attempts = gate.script, []
    for generation in script.generations:
        reads = [read for run in generation.runs for read in inputs_of(run, script.exchanges, STDIN_API)]
        attempts.append(sorted(reads, key=lambda read: read.span.start_ns))
    by_writer: dict[str, list[RecordedInput]] = {}
    for read in max(attempts, key=lambda reads: sum(len(read.fields.get("text", b'""')) - 2 for read in reads)):
        by_writer.setdefault(read.span.writer, []).append(read)
    return list(by_writer.values())
