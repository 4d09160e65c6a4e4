"""Score runs with the user's functions, in workers, so that one which crashes or hangs spoils nothing else."""

from __future__ import annotations

from contextlib import ExitStack
from queue import Empty, SimpleQueue

from lumen_otel.recording.program import ID_VARIABLE, NAME_VARIABLE
from lumen_otel.storage.trials import Trial
from lumen_otel.trials.processes import Worker, WorkerError
from lumen_otel.trials.programs import Setting
from lumen_otel.trials.scored_run import ScoredRun
from lumen_otel.trials.way import TrialError


def score_name(scorer: str) -> str:
    return scorer.rpartition(":")[2].rpartition(".")[2]


class Scorers:
    def __init__(self, setting: Setting, trial: Trial) -> None:
        self._setting = setting
        self._trial = trial
        self._idle: SimpleQueue[Worker] = SimpleQueue()
        self._workers = ExitStack()

    def check(self) -> None:
        """Raises TrialError for one that cannot be loaded."""
        names = list(map(score_name, self._trial.scorers))
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise TrialError(f"Two scorers are called {twice}, and a score is named after its function.")
        if names:
            self._idle.put(self._started())

    def scores(self, run: ScoredRun) -> tuple[dict[str, float], list[str]]:
        """With a note for each that failed."""
        scores, notes = {}, []
        for scorer in self._trial.scorers:
            try:
                worker = self._idle.get_nowait()
            except Empty:
                worker = self._started()
            try:
                value, problem = worker.ask((scorer, run))
                self._idle.put(worker)
            except WorkerError as error:
                value, problem = None, f"it {error}"
            if value is not None:
                scores[score_name(scorer)] = value
            if problem is not None:
                notes.append(f"{scorer} gave the {'trial' if run.original else 'original'} no score: {problem}")
        return scores, notes

    def close(self) -> None:
        self._workers.close()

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
