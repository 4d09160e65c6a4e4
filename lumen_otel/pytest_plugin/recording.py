"""Record a test into a directory of its own, and keep the recording only if the test passed."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace
from opentelemetry import trace as otel_trace
from opentelemetry.context import Context

from lumen_otel.analysis.cost.spend import Spend
from lumen_otel.core import faults
from lumen_otel.core.config import Settings, load_settings
from lumen_otel.core.formatting import counted
from lumen_otel.distro.activation import borrowed
from lumen_otel.pytest_plugin.normalize import steadied, with_numbered_masks, without_command
from lumen_otel.pytest_plugin.session import Session, Steps
from lumen_otel.recording import current
from lumen_otel.recording.chance.log import log_of
from lumen_otel.recording.destination import Destination
from lumen_otel.recording.program import ID_VARIABLE, NAME_VARIABLE, PLAN_VARIABLE
from lumen_otel.recording.recorder import Recorder
from lumen_otel.replay.plan import Plan
from lumen_otel.replay.script import Script
from lumen_otel.sources.directory.source import TraceDirectory
from lumen_otel.storage.otlp.bundle.file import Execution, Manifest, may_replace, write_export
from lumen_otel.storage.otlp.bundle.from_runs import batches_of
from lumen_otel.storage.otlp.bundle.recorded import Recorded

_NO_TRACER = otel_trace.NoOpTracer()


class _PrivateRecorder(Recorder):
    """Keeps to its directory, and gives no exporter a span, even if the test calls `instrument()` with settings."""

    def __init__(self, settings: Settings) -> None:
        self._directory = settings.trace_dir
        super().__init__(settings)

    def destination_for(self, settings: Settings) -> Destination:
        return super().destination_for(replace(settings, trace_dir=self._directory, content_capture="full"))

    @property
    def tracer(self) -> otel_trace.Tracer:
        return _NO_TRACER

    @tracer.setter
    def tracer(self, offered: otel_trace.Tracer) -> None:
        pass


class Recording(Session):
    def start(self) -> None:
        if not may_replace(self.options.path):
            raise ValueError(f"{self.options.shown_path} exists and is not a Lumen recording, so it was left alone.")
        self._traces = os.path.join(self._folder, "traces")
        variables = {  # for child processes too
            "LUMEN_ENABLED": "true",
            "LUMEN_TRACE_DIR": self._traces,
            "LUMEN_CONTENT_CAPTURE": "full",
            "LUMEN_OTLP_ENABLED": "false",
            "OTEL_TRACES_EXPORTER": "none",
            NAME_VARIABLE: self.options.name,
        }
        for name, value in variables.items():
            self._environment.setenv(name, value)
        for name in (ID_VARIABLE, PLAN_VARIABLE):
            self._environment.delenv(name, raising=False)
        settings = load_settings()
        self._disk_faults = faults.counts["disk"]

        def start_recorder() -> None:
            current.recorder = _PrivateRecorder(settings)
            log_of(current.recorder).is_for_a_test = True

        self._patched.enter_context(borrowed(start_recorder))
        self._patched.callback(self._keep_io)

    def _keep_io(self) -> None:
        """A test that makes no step must replay too."""
        if (recorder := current.recorder) is not None and recorder.io.has_no_run:
            name = recorder.destination.masker.name(self.options.name)
            recorder.begin("agent", name, f"invoke_agent {name}", {}, context=Context(), exported=False).end_with(None)

    def steps_so_far(self) -> Steps:
        if current.recorder is not None:
            current.recorder.run_finalisers()
        with self._recorded() as (_, recorded):
            return [step for run in recorded.runs for step in (*run.steps, *run.gaps)], recorded.exchanges

    def _conclude(self) -> str | None:
        shown = self.options.shown_path
        if self._body_ended_ns is None or not self.has_passed:
            self.notes = [f"{shown}: not written, since the test did not pass"]
            return None
        try:
            self.notes = [f"{shown}: recorded {self._save(self._body_ended_ns)}"]
        except (OSError, ValueError) as error:
            return f"{shown} was not written: {error}"
        return None

    def _save(self, body_ended_ns: int) -> str:
        with self._recorded() as (source, recorded):
            origin = source.origin(recorded.runs[0]) if recorded.runs else None
        if faults.counts["disk"] > self._disk_faults:
            raise ValueError(f"some steps could not be written to {self._folder}")
        kept = steadied(recorded, self.options.name, body_ended_ns)
        execution = Execution([run.trace_id for run in kept.runs])
        if origin is not None:
            execution.mask_presets, execution.mask_patterns = origin.mask_presets, origin.mask_patterns
        manifest, batches = Manifest(execution.runs[0], [execution]), with_numbered_masks(batches_of(kept))
        # The old recording is replaced only by one that can be replayed.
        trial = Path(self._folder, "recording.jsonl")
        write_export(trial, manifest, batches, force=False)
        allow = (*load_settings().replay_allow, *self.options.allow)
        plan = Plan(run=str(trial), trace_dir=self._traces, allow=allow, is_whole_program=False, owns_every_run=True)
        Script(plan).check_decided()
        self.options.path.parent.mkdir(parents=True, exist_ok=True)
        write_export(self.options.path, manifest, batches, force=False)
        spend = Spend.total(map(Spend.of, kept.runs))
        return f"{counted(sum(len(run.steps) for run in kept.runs), 'step')}, {spend.label()}"

    @contextmanager
    def _recorded(self) -> Iterator[tuple[TraceDirectory, Recorded]]:
        source = TraceDirectory(self._traces)
        runs = sorted(map(without_command, source.runs()), key=lambda run: run.start_ns)
        yield source, Recorded(runs, source.exchanges(*runs))
        if source.problems:
            raise ValueError(source.problems[0])
