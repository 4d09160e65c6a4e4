"""Patch what an app needs patched to start under the replay that is in force."""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from lumen_otel.integrations.file_copies import redirect_changes
from lumen_otel.integrations.handover.databases import start_without_databases
from lumen_otel.integrations.handover.server import prepare_server
from lumen_otel.integrations.handover.worker import prepare_worker
from lumen_otel.integrations.patching import Patches
from lumen_otel.recording import current, units
from lumen_otel.replay.gate import replay_gate_in
from lumen_otel.replay.plan import Notice
from lumen_otel.replay.seal import seal_in_force
from lumen_otel.replay.trial.seal import TrialSeal
from lumen_otel.storage.requests.served import HTTP_API


def prepare_app(patches: Patches) -> None:
    gates = () if current.recorder is None else current.recorder.gates
    if (replay := replay_gate_in(gates)) is None:
        return
    if isinstance(seal_in_force(), TrialSeal):
        redirect_changes(patches)
    if replay.plan.is_sealed:
        # What is allowed may be a database, or a tool that uses one.
        start_without_databases(patches, creates_tables=bool(replay.plan.allow))
    if not replay.plan.hands_over or (given := replay.script.given) is None:
        return

    def note_unit(unit: units.Unit) -> None:
        with suppress(OSError):  # a child may outlive the replay and its directory
            replay.shared.notify(Notice("unit"))

    units.on_begin.append(note_unit)
    patches.on_undo.append(partial(units.on_begin.remove, note_unit))
    (prepare_server if given.api == HTTP_API else prepare_worker)(replay, patches)
