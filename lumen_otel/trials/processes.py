"""Start a trial's processes, so that none writes on its terminal, outlasts its time or outlives the trial."""

from __future__ import annotations

import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any

_TAIL_BYTES = 64 * 1024
# It outlives a `kill -9` of the trial, and then ends the process groups that it was told of.
_REAPER = """
import os, sys
groups = set()
for line in sys.stdin:
    groups ^= {int(line)}
for group in groups:
    try: os.killpg(group, 9)
    except OSError: pass
"""


class Processes:
    """Each has a process group of its own, so that its children end with it, and Ctrl-C reaches the trial alone."""

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout
        self._lock = threading.Lock()
        self._running: set[subprocess.Popen[bytes]] = set()
        self._reaper: subprocess.Popen[bytes] | None = None
        self._is_closed = False

    def start(
        self, words: Sequence[str], environment: Mapping[str, str], output: IO[bytes], *, converses: bool = False
    ) -> subprocess.Popen[bytes]:
        with self._lock:
            if self._is_closed:
                raise InterruptedError("the trial has ended")
            process = subprocess.Popen(
                [shutil.which(words[0]) or words[0], *words[1:]],
                env=environment,
                stdin=subprocess.PIPE if converses else subprocess.DEVNULL,
                stdout=subprocess.PIPE if converses else output,
                stderr=output,
                start_new_session=True,
            )
            self._running.add(process)
            self._tell_reaper(process.pid)
        return process

    def end(self, process: subprocess.Popen[bytes]) -> None:
        """With whatever it has left running."""
        with self._lock:
            if process in self._running:
                self._running.remove(process)
                _kill(process)
                self._tell_reaper(process.pid)
        process.wait()

    @contextmanager
    def time_limit(self, process: subprocess.Popen[bytes]) -> Iterator[threading.Event]:
        """The event is set if the process was ended for taking too long."""
        is_late = threading.Event()

        def end_it() -> None:
            is_late.set()
            self.end(process)

        timer = threading.Timer(self.timeout, end_it)
        timer.daemon = True
        timer.start()
        try:
            yield is_late
        finally:
            timer.cancel()

    def close(self) -> None:
        with self._lock:
            self._is_closed, running = True, list(self._running)
        for process in running:
            self.end(process)
        if (reaper := self._reaper) is not None:
            self._reaper = None
            reaper.communicate()

    def _tell_reaper(self, group: int) -> None:
        if sys.platform == "win32":
            return
        if self._reaper is None:
            words = [sys.executable, "-I", "-S", "-c", _REAPER]
            self._reaper = subprocess.Popen(words, bufsize=0, stdin=subprocess.PIPE, start_new_session=True)
        assert self._reaper.stdin is not None
        with suppress(OSError):
            self._reaper.stdin.write(b"%d\n" % group)


def _kill(process: subprocess.Popen[bytes]) -> None:
    with suppress(OSError):  # all have ended
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)


def tail_of(output: IO[bytes]) -> str:
    """The end of what a process wrote, in whole lines."""
    start = output.seek(max(output.seek(0, os.SEEK_END) - _TAIL_BYTES, 0))
    text = output.read().decode(errors="replace")
    return (text.partition("\n")[2] if start else text).strip()


def python_running(module: str) -> list[str]:
    """Its `main()`. Not by -m, since `__main__` is kept for the user's script."""
    return [sys.executable, "-c", f"__import__('importlib').import_module({module!r}).main()"]


class WorkerError(Exception):
    """The message says, after "it", what became of the process."""


class Worker:
    """A Python that imports the user's code once, and then answers one question at a time."""

    def __init__(self, processes: Processes, module: str, environment: Mapping[str, str]) -> None:
        self._processes = processes
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = processes.start(python_running(module), environment, self._output, converses=True)

    def ask(self, question: object) -> Any:
        """After a WorkerError it is closed."""
        process = self._process
        assert process.stdin is not None and process.stdout is not None
        with self._processes.time_limit(process) as is_late:
            try:
                pickle.dump(question, process.stdin)
                process.stdin.flush()
                return pickle.load(process.stdout)
            except (OSError, EOFError, pickle.UnpicklingError):
                last_line = tail_of(self._output).rpartition("\n")[2]
                self.close()
        if is_late.is_set():
            raise WorkerError(f"took more than {self._processes.timeout:g} s")
        raise WorkerError(f"ended with status {shell_status(process.returncode)}. {last_line}".strip())

    def close(self) -> None:
        self._processes.end(self._process)
        for file in (self._process.stdin, self._process.stdout, self._output):
            with suppress(OSError):
                assert file is not None
                file.close()


def shell_status(code: int) -> int:
    return 128 - code if code < 0 else code
