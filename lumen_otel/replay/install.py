"""Put this process under a replay."""

from __future__ import annotations

from contextlib import suppress

from lumen_otel.core.config import Settings
from lumen_otel.core.dialects import key_variables
from lumen_otel.recording import current
from lumen_otel.recording.gates import Gate
from lumen_otel.recording.open_span import Trial
from lumen_otel.recording.program import PLACEHOLDER_KEY
from lumen_otel.recording.recorder import Recorder
from lumen_otel.replay.chance import RecordedChance
from lumen_otel.replay.gate import BrokenReplay, ReplayGate
from lumen_otel.replay.handover.progress import ProgressGate
from lumen_otel.replay.io_gate import IoGate
from lumen_otel.replay.plan import Notice, SharedState
from lumen_otel.replay.script import Script
from lumen_otel.replay.seal import Seal, start_listening
from lumen_otel.replay.trial.gate import TrialGate
from lumen_otel.replay.trial.seal import TrialIoGate, TrialSeal


def placeholder_keys(script: Script) -> dict[str, str]:
    providers = {entry.span.call.provider for entry in script.entries if entry.span.call}
    return dict.fromkeys(key_variables(providers), PLACEHOLDER_KEY)


def join_replay(shared_path: str, settings: Settings, script: Script | None = None) -> Recorder:
    gates = () if current.recorder is None else current.recorder.gates
    if any(isinstance(gate, ReplayGate | BrokenReplay) for gate in gates):  # the program calls instrument() too
        return current.start(settings, True)
    shared, is_silent = SharedState(shared_path), True
    added: tuple[Gate, ...]
    trial = None
    try:
        script = script or Script(shared.plan())
        added, is_silent = _gates(script, shared, settings), script.plan.mode == "replay"
        if (options := script.plan.trial) is not None:
            trial = Trial(options.id, options.max_cost_usd, options.model, options.most_tokens)
        if script.plan.hands_over:
            added = (ProgressGate(shared), *added)
        shared.notify(Notice("joined"))
    except Exception as error:
        added = (BrokenReplay(message := f"A process of this replay cannot read the recording: {error}"),)
        with suppress(OSError):
            shared.notify(Notice("diverged", message))
    start_listening()
    recorder = current.start(settings, True, is_silent=is_silent)
    recorder.gates = (*added, *recorder.gates)
    recorder.work_for(trial)
    return recorder


def _gates(script: Script, shared: SharedState, settings: Settings) -> tuple[Gate, ...]:
    if script.plan.trial is None:
        steps = ReplayGate(script, shared, settings)
        return steps, IoGate(steps, settings), Seal(steps), RecordedChance(steps)
    trial = TrialGate(script, shared, settings)
    io = TrialIoGate(trial, settings)
    return trial, io, TrialSeal(trial, io, settings), RecordedChance(trial)
