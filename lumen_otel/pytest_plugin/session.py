"""One marked test from its set-up to its teardown, whether it is recorded or replayed."""

from __future__ import annotations

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import pytest

from lumen_otel.core.model.run import Span
from lumen_otel.core.system.clock import now_ns
from lumen_otel.pytest_plugin.options import Options
from lumen_otel.recording import current
from lumen_otel.recording.outside import admitted
from lumen_otel.recording.step_requests import IoRequest
from lumen_otel.replay.gate import BrokenReplay
from lumen_otel.replay.io_gate import IoGate
from lumen_otel.replay.seal import Seal
from lumen_otel.storage.journal.exchanges import Exchange

if TYPE_CHECKING:
    from lumen_otel.pytest_plugin.sending import SentRequest

IN_TEARDOWN = "lumen.test.teardown"  # a detail of the spans that began after the test's body had ended

Steps = tuple[list[Span], dict[str, list[Exchange]]]


class _NoSteps(BrokenReplay):
    def before_io(self, request: IoRequest) -> None:
        return None


class Session(ABC):
    def __init__(self, options: Options) -> None:
        self.options = options
        self.has_passed = True
        self.notes: list[str] = []  # for the end of pytest's output
        self._body_ended_ns: int | None = None
        self._cleanup = ExitStack()
        self._folder = self._cleanup.enter_context(
            tempfile.TemporaryDirectory(prefix="lumen-test-", ignore_cleanup_errors=True)
        )
        self._environment = self._cleanup.enter_context(pytest.MonkeyPatch.context())
        self._patched = self._cleanup.enter_context(ExitStack())

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def steps_so_far(self) -> Steps: ...

    @abstractmethod
    def _conclude(self) -> str | None: ...

    def send(self, app: Any, headers: Mapping[str, str]) -> SentRequest:
        raise ValueError("lumen_run.send() needs an exported request, so add record=False to the test's marker.")

    def problem(self) -> str | None:
        """Why the test must fail now. Each reason is given once."""
        return None

    def body_has_ended(self) -> None:
        self._body_ended_ns = now_ns()

    def finish(self) -> str | None:
        with self._cleanup:
            self._patched.close()
            return self._conclude()

    def close(self) -> None:
        self._cleanup.close()

    @contextmanager
    def in_a_shared_fixture(self, why_no_steps: str) -> Iterator[None]:
        """Which test is the first or last to use it is chance, so its I/O is neither recorded nor refused."""
        recorder, gate = current.recorder, _NoSteps(why_no_steps)
        gates = () if recorder is None else recorder.gates
        for_io = [other for other in gates if isinstance(other, IoGate | Seal)]
        if recorder is not None:
            recorder.gates = (gate, *(other for other in gates if other not in for_io))
        try:
            with admitted():
                yield
        finally:
            if recorder is not None:
                recorder.gates = (*gates, *(other for other in recorder.gates if other not in (gate, *gates)))
