"""`score`, and the id by which a run can be scored later."""

from __future__ import annotations

from typing import TYPE_CHECKING, SupportsFloat, cast

from lumen_otel.core.faults import contained, report
from lumen_otel.core.model.scores import checked_name, checked_value
from lumen_otel.distro.activation import recorder_on_demand
from lumen_otel.distro.export.spans import export
from lumen_otel.recording.recorder import Recorder
from lumen_otel.recording.scores import Scored, current_run, earlier_run, record_score

if TYPE_CHECKING:
    from lumen_otel.replay.gate import ReplayGate


def score(name: str, value: SupportsFloat, comment: str | None = None, *, run: str | None = None) -> bool:
    """Judge the current run, or the one whose id is `run`, with a number or a boolean. Returns whether it was taken.

    It takes the place of an earlier score of that name. No argument's value makes it raise: a mistake is logged.
    """
    recorder = recorder_on_demand()
    if recorder is None:
        return False
    with contained("recording a score"):
        try:
            name, number = checked_name(name), checked_value(value)
        except ValueError as error:
            report("bad score", f"a score was left out: {error}.")
            return False
        if recorder.is_silent:
            return True  # as when it was recorded, so that the program takes the same path
        try:
            scored = current_run(recorder) if run is None else earlier_run(recorder, str(run))
        except (OSError, ValueError) as error:
            report("score of an unread run", f"a score was left out: its run's file cannot be read ({error}).")
            return False
        if run is not None and _leaves_alone(recorder, scored):
            return True
        if scored is None:
            _report_no_run(recorder, is_named=run is not None)
            return False
        record_score(recorder, scored, name, number, None if comment is None else str(comment))
        recorder.was_active()
        if recorder.exiting:  # in an exit handler that runs after Lumen's
            export.drain()
        return True
    return False


def current_run_id() -> str:
    """The id of the run that `score` would judge here, such as a request's. Empty if none, or if Lumen is off.

    A replay gives the recorded run's id.
    """
    if recorder := recorder_on_demand():
        with contained("finding the current run"):
            trace_id = run.trace_id if (run := current_run(recorder)) else ""
            if trace_id and (replay := _replay_of(recorder)) and replay.plan.mode == "replay":
                return replay.run_replayed_by(trace_id) or replay.script.run.trace_id
            return trace_id
    return ""


def _report_no_run(recorder: Recorder, *, is_named: bool) -> None:
    if is_named:
        where = recorder.destination.layout.root
        report("score of no run", f"a score was left out: its run= names no run in {where}, or more than one.")
    else:
        report("score outside a run", "a score was left out: it was given outside any run. Name one with run=.")


def _leaves_alone(recorder: Recorder, named: Scored | None) -> bool:
    """A fork or a trial is an experiment, which may score only what it records itself."""
    if (replay := _replay_of(recorder)) is None or replay.plan.mode == "resume":
        return False
    if named is None:
        return True
    return named.stored is not None and named.stored.lead.writer != named.destination.journal.writer


def _replay_of(recorder: Recorder) -> ReplayGate | None:
    """None too where the recording could not be read."""
    replays = (gate for gate in recorder.gates if gate.is_replay and hasattr(gate, "script"))
    return cast("ReplayGate | None", next(replays, None))
