"""Score runs with the user's functions, in workers, so that one which crashes or hangs spoils nothing else."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from queue import Empty, SimpleQueue

from lumen_otel.core.formatting import counted
from lumen_otel.recording.program import ID_VARIABLE, NAME_VARIABLE
from lumen_otel.storage.trials import Trial
from lumen_otel.trials.processes import Worker, WorkerError
from lumen_otel.trials.programs import Setting
from lumen_otel.trials.scored_run import ScoredRun
from lumen_otel.trials.way import TrialError

_Answer = tuple[float | None, str | None]  # the value, or what went wrong


def score_name(scorer: str) -> str:
    return scorer.rpartition(":")[2].rpartition(".")[2]


class Scorers:
    def __init__(self, setting: Setting, trial: Trial) -> None:
        self._setting = setting
        self._trial = trial
        self._idle: SimpleQueue[Worker] = SimpleQueue()
        self._workers = ExitStack()
        self._rehearsed: dict[tuple[str, str], _Answer] = {}  # by scorer and trace id

    def check(self) -> None:
        """Raises TrialError for one that cannot be loaded."""
        names = list(map(score_name, self._trial.scorers))
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise TrialError(f"Two scorers are called {twice}, and a score is named after its function.")
        if names:
            self._idle.put(self._started())

    def rehearse(self, originals: Sequence[ScoredRun]) -> None:
        """Raises TrialError for one that fails on all of these. A judge is followed up to its first model call."""
        for scorer in self._trial.scorers if originals else ():
            for run in originals:
                if (answer := self._ask(scorer, run, may_spend=False)) is None:
                    break
                _, problem = self._rehearsed[scorer, run.trace_id] = answer
                if problem is None:
                    break
            else:
                raise TrialError(
                    f"--score {scorer} failed a check on {counted(len(originals), 'recorded run')}: {problem}\n"
                    "Nothing was tried. A scorer returns None for a run that it cannot score."
                )

    def scores(self, run: ScoredRun) -> tuple[dict[str, float], list[str]]:
        """With a note for each that failed."""
        scores, notes = {}, []
        for scorer in self._trial.scorers:
            answer = self._rehearsed.get((scorer, run.trace_id)) or self._ask(scorer, run, may_spend=True)
            assert answer is not None
            value, problem = answer
            if value is not None:
                scores[score_name(scorer)] = value
            if problem is not None:
                notes.append(f"{scorer} gave the {'trial' if run.original else 'original'} no score: {problem}")
        return scores, notes

    def close(self) -> None:
        self._workers.close()

    def _ask(self, scorer: str, run: ScoredRun, *, may_spend: bool) -> _Answer | None:
        """None if it asked a model, and may not spend."""
        try:
            worker = self._idle.get_nowait()
        except Empty:
            worker = self._started()
        try:
            answer: _Answer | None = worker.ask((scorer, run, may_spend))
        except WorkerError as error:
            return None, f"it {error}"
        self._idle.put(worker)
        return answer

    def _started(self) -> Worker:
        environment = {**self._setting.environment(), NAME_VARIABLE: "scorers"}
        del environment[ID_VARIABLE]
        worker = Worker(self._setting.processes, "lumen_otel.trials.judging", environment)
        self._workers.callback(worker.close)
        try:
            problem = worker.ask((self._trial.id, self._trial.max_cost_usd, self._trial.scorers))
        except WorkerError as error:
            problem = f"--score {', '.join(self._trial.scorers)}: the import {error}"
        if problem is not None:
            raise TrialError(problem)
        return worker
