"""Store what the program reads from standard input, and give that to it again in a replay."""

from __future__ import annotations

import builtins
import io
import re
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from typing import TYPE_CHECKING, Any

import wrapt
from opentelemetry import context as otel_context
from opentelemetry.context import Context

from lumen_otel.core.faults import contained
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.values import encode_value, plain_value
from lumen_otel.core.redaction.environment import HIDDEN
from lumen_otel.core.redaction.masker import PREVIEW_CHARS
from lumen_otel.core.system.own_code import is_programs_own
from lumen_otel.integrations.patching import Patches
from lumen_otel.recording import current
from lumen_otel.recording.callers import frames, module_of
from lumen_otel.recording.inputs import Input
from lumen_otel.recording.outside import admitted
from lumen_otel.recording.recorder import Recorder
from lumen_otel.recording.steps.io_call import MAX_IO_BYTES, io_recorder
from lumen_otel.storage.journal.callees import STDIN_API

if TYPE_CHECKING:
    from lumen_otel.replay.stdin import RecordedStdin

_RECORDING = "recording standard input"
# What these read is a password, or is meant for a debugger or a console.
_NOT_FOR_THE_PROGRAM = r"(getpass|bdb|i?pdb|code|_pyrepl|_?pydev\w*|debugpy|IPython)(\.|$)"
_ASKS_FOR_A_SECRET = r"(?i)\b(pass(word|phrase|code)|secret|token|(api|access|private)[ _-]?key|pin|otp)\b\W{0,5}$"
_MOST_BYTES = MAX_IO_BYTES // 2  # between two steps; JSON's escapes must fit too


def keep_standard_input(patches: Patches) -> None:
    reading = _Reading(sys.stdin)
    patches.wrap(builtins, "input", reading.input)
    # A console compares it with `sys.__stdin__`.
    if type(sys.stdin) is io.TextIOWrapper and not sys.flags.interactive and sys.argv[:1] != [""]:
        patches.add(sys, "stdin", _Text(sys.stdin, reading))


class _Reading:
    """One process's reads. They are stored together before its next step, so that masking sees a secret whole."""

    def __init__(self, real: Any) -> None:
        self._real = real
        self._is_terminal = False
        with suppress(AttributeError, OSError, ValueError):  # asked now, since the program may close or detach it
            self._is_terminal = real.isatty()
        self._lock = threading.RLock()
        self._unstored = bytearray()
        self._context = Context()
        self.is_cut = self._has_ended = False
        self.reads_ahead = False  # so its reads end in the middle of lines that it has not yet come to

    def recorder(self) -> Recorder | None:
        """None for a read that is simply made. A child's input is its parent's doing."""
        with contained(_RECORDING):
            recorder = None if self.is_cut else io_recorder(otel_context.get_current())
            if recorder is None or recorder.commands or recorder.inherited is not None:
                return None
            beneath = takewhile(lambda frame: not is_programs_own(frame.f_globals), frames())
            return None if any(re.match(_NOT_FOR_THE_PROGRAM, module_of(frame)) for frame in beneath) else recorder
        return None

    def replayed(self, recorder: Recorder | None) -> RecordedStdin | None:
        if recorder is None or not any(gate.is_replay for gate in recorder.gates):
            return None
        from lumen_otel.replay.stdin import recorded_stdin

        return recorded_stdin(recorder.gates, self._real)

    def input(self, wrapped: Callable[..., str], _: None, args: Any, kwargs: Any) -> str:
        if (recorder := self.recorder()) is None or getattr(sys, "stdin", None) != self._real:
            return wrapped(*args, **kwargs)
        recorded = self.replayed(recorder)
        if args and type(args[0]) is str and re.search(_ASKS_FOR_A_SECRET, args[0][-80:]):
            with admitted():
                return HIDDEN if recorded and (recorder.is_silent or recorder.trial) else wrapped(*args, **kwargs)

        def read_line() -> str:
            if recorded is not None and recorded.answers():
                return recorded.line_after(*args, **kwargs)
            with admitted(), suppress(EOFError):  # it may go through `sys.stdin`
                return wrapped(*args, **kwargs) + "\n"
            return ""

        if not (line := self.read(recorder, read_line)):
            raise EOFError("EOF when reading a line")
        return str(line).removesuffix("\n")

    def read(self, recorder: Recorder, read: Callable[[], Any], *, is_all: bool = False) -> Any:
        try:
            data = read()
        except KeyboardInterrupt:
            self._store(recorder, "interrupt")
            raise
        with contained(_RECORDING), self._lock:
            if data and not recorder.is_silent:
                self._add(recorder, data.encode("utf-8", "surrogateescape") if isinstance(data, str) else data)
            if data is not None and (is_all or not data):
                self._store(recorder, "end")
        return data

    def _add(self, recorder: Recorder, data: bytes) -> None:
        self._context = otel_context.get_current()
        if len(self._unstored) + len(data) > _MOST_BYTES:
            self._cut(recorder)
        else:
            self._unstored += data
            recorder.chores.add(self._store_so_far)

    def _store_so_far(self) -> None:
        if (recorder := current.recorder) is not None:
            recorder.chores.discard(self._store_so_far)
            self._store(recorder)

    def _store(self, recorder: Recorder, ending: str | None = None) -> None:
        with contained(_RECORDING), self._lock:
            size = self._unstored.rfind(b"\n") + 1 if self.reads_ahead and not ending else len(self._unstored)
            data, self._unstored = bytes(self._unstored[:size]), self._unstored[size:]
            if self.is_cut or recorder.is_silent or not (data or (ending and not self._has_ended)):
                return
            self._has_ended = ending is not None
            details: names.Attributes = {names.STDIN_ENDING: ending} if ending else {}
            if self._is_terminal:
                details[names.STDIN_IS_TERMINAL] = True
            fields = {"text": encode_value(data.decode("utf-8", "surrogateescape"))}
            context, self._context = self._context if data else otel_context.get_current(), Context()
            read = Input(STDIN_API, "standard input", fields, details=details, preview=_preview)
            if not read.join_run(recorder, context):
                self._cut(recorder)

    def _cut(self, recorder: Recorder) -> None:
        self.is_cut, self._unstored = True, bytearray()
        lack = Input(STDIN_API, "standard input", {}, details={names.IO_LACK: "there was too much of it"})
        lack.join_run(recorder, otel_context.get_current(), is_bounded=False)


def _preview(fields: dict[str, bytes]) -> str:
    return repr(plain_value(fields["text"])[:PREVIEW_CHARS])


class _Stream(wrapt.ObjectProxy):  # type: ignore[type-arg]
    """Iterating over a real stream calls none of its methods, so it takes a proxy to see each line."""

    def __init__(self, wrapped: Any, reading: _Reading) -> None:
        super().__init__(wrapped)
        self._self_reading = reading

    def _replayed(self, recorded: RecordedStdin) -> Any:
        raise NotImplementedError

    def _read(self, method: str, size: int | None) -> Any:
        reading, stream = self._self_reading, self.__wrapped__
        if size == 0 or reading.is_cut or (recorder := reading.recorder()) is None:
            return getattr(stream, method)(size)
        is_all = method == "read" and (size is None or size < 0)

        def read() -> Any:
            if (recorded := reading.replayed(recorder)) is None or not recorded.answers():
                return getattr(stream, method)(size)
            data = getattr(self._replayed(recorded), method)(size)
            return data + stream.read() if is_all and not recorded.answers() else data

        return reading.read(recorder, read, is_all=is_all)

    def read(self, size: int | None = -1, /) -> Any:
        return self._read("read", size)

    def readline(self, size: int | None = -1, /) -> Any:
        return self._read("readline", size)

    def readlines(self, hint: int | None = -1, /) -> list[Any]:
        lines, size = [], 0
        for line in self:
            lines.append(line)
            if hint and 0 < hint < (size := size + len(line)):
                break
        return lines

    def __iter__(self) -> _Stream:
        return self

    def __next__(self) -> Any:
        # A filter may read millions of lines past those that are kept.
        if line := (self.__wrapped__ if self._self_reading.is_cut else self).readline():
            return line
        raise StopIteration

    def __enter__(self) -> _Stream:
        self.__wrapped__.__enter__()
        return self

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def isatty(self) -> bool:
        """A script often chooses by this whether to read. A library that asks may go on to use the terminal."""
        reading = self._self_reading
        if is_programs_own(sys._getframe(1).f_globals) and (recorded := reading.replayed(reading.recorder())):
            return recorded.is_terminal
        return bool(self.__wrapped__.isatty())


class _Text(_Stream):
    def __init__(self, wrapped: Any, reading: _Reading) -> None:
        super().__init__(wrapped, reading)
        self._self_buffer = _Bytes(wrapped.buffer, reading)

    @property
    def buffer(self) -> Any:
        return self.__wrapped__.buffer and self._self_buffer  # None once it is detached

    def _replayed(self, recorded: RecordedStdin) -> Any:
        return recorded.text


class _Bytes(_Stream):
    def read1(self, size: int = -1, /) -> Any:
        self._self_reading.reads_ahead = True
        return self._read("read1", size)

    def readinto(self, buffer: Any, /) -> int | None:
        return self._read_into(buffer, self.read)

    def readinto1(self, buffer: Any, /) -> int | None:
        return self._read_into(buffer, self.read1)

    def _read_into(self, buffer: Any, read: Callable[[int], bytes | None]) -> int | None:
        with memoryview(buffer) as view, view.cast("B") as room:
            room[:0] = b""  # one that cannot be written to must fail before anything is read
            if (data := read(len(room))) is None:
                return None
            room[: len(data)] = data
            return len(data)

    def peek(self, size: int = 0, /) -> Any:
        reading = self._self_reading
        if (recorded := reading.replayed(reading.recorder())) is None or not recorded.answers():
            return self.__wrapped__.peek(size)
        return bytes(recorded.bytes.getbuffer()[recorded.bytes.tell() :][: io.DEFAULT_BUFFER_SIZE])

    def _replayed(self, recorded: RecordedStdin) -> Any:
        return recorded.bytes
