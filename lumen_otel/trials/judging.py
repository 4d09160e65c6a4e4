"""The worker of `--score`. It is recorded as part of the trial, so a judge's model calls count against the cap."""

from __future__ import annotations

import asyncio
import inspect
import sys
from collections.abc import Callable
from typing import Any

from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.scores import checked_value
from lumen_otel.distro.activation import instrument
from lumen_otel.distro.limits import enforce_limits
from lumen_otel.errors import StepRefusedError
from lumen_otel.recording import current
from lumen_otel.recording.gates import Decision, Gate
from lumen_otel.recording.open_span import OpenSpan, Trial
from lumen_otel.recording.step_requests import ModelRequest, StepRequest
from lumen_otel.trials.scored_run import ScoredRun
from lumen_otel.trials.worker import Line, described, load


class _Linking(Gate):
    """A judge's run holds the content of the run that it judges, and must be deleted with it."""

    def __init__(self, trial_id: str) -> None:
        self.details = {names.TRIAL_ID: trial_id}

    def began_run(self, root: OpenSpan) -> None:
        root.note({**self.details})


class _Rehearsal(Gate):
    """Refuses model calls while a scorer is only being checked."""

    is_on = has_refused = False

    def before(self, request: StepRequest) -> Decision:
        yield from ()
        if self.is_on and isinstance(request, ModelRequest):
            self.has_refused = True
            raise StepRefusedError("The scorer was only being checked, for which nothing is spent.")
        return None


def main() -> None:
    line = Line()
    questions = line.questions()
    trial_id, max_cost_usd, functions = next(questions)
    instrument()
    if (recorder := current.recorder) is None:
        sys.exit("Lumen is switched off, so a judge's spend could not be capped.")
    recorder.work_for(Trial(trial_id, max_cost_usd))
    recorder.gates = (linking := _Linking(trial_id), rehearsal := _Rehearsal(), *recorder.gates)
    enforce_limits(recorder)
    scorers = {}
    for name in functions:
        try:
            scorers[name] = load(name)
            inspect.signature(scorers[name]).bind("a run")
        except BaseException as error:
            line.answer(f"--score {name} is no function that takes a run: {described(error)}")
            return
    line.answer(None)
    for name, run, may_spend in questions:
        rehearsal.is_on, rehearsal.has_refused = not may_spend, False
        linking.details[names.TRIES] = (run.original or run).trace_id
        answer = _score(scorers[name], run)
        recorder.close()  # the trial ends this process without a word
        line.answer(None if rehearsal.has_refused else answer)


def _score(scorer: Callable[[ScoredRun], Any], run: ScoredRun) -> tuple[float | None, str | None]:
    """The value, or what went wrong. A scorer returns None for a run that it has no view on."""
    try:
        value = scorer(run)
        if inspect.iscoroutine(value):
            value = asyncio.run(value)
        return None if value is None else checked_value(value), None
    except BaseException as error:
        return None, described(error)
