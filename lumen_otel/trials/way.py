"""What a trial asks of each way to try a run: a command, a function, or the recorded requests alone."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from lumen_otel.core.model.run import Run
from lumen_otel.sources.protocol import Source
from lumen_otel.storage.trials import Arm, Attempt, Outcome, Trial


class TrialError(Exception):
    """The trial cannot go on. The message says why."""


@dataclass(frozen=True, kw_only=True)
class Job:
    """One run, to be tried once."""

    trial: Trial
    name: str  # a full trace id, or the path of an exported file
    source: Source
    run: Run
    arm: Arm = "change"
    repeat: int = 1
    from_step: int = 1  # for a control: the step at which the change went live, so that both have the same chances
    most_tokens: tuple[int, int] = (0, 0)  # read and written, by which a call with no maximum is reserved for
    earlier: tuple[Run, ...] = ()  # what an interrupted or stopped try at this job made, and has paid for

    def ended(self, outcome: Outcome, why: str = "") -> Attempt:
        return Attempt(trace_id=self.run.trace_id, arm=self.arm, repeat=self.repeat, outcome=outcome, why=why)


class Way(Protocol):
    def expected_usd(self, run: Run) -> float:
        """What trying it once would cost, if all its model calls were live."""

    def attempt(self, job: Job) -> Attempt:
        """Called from several threads at once. Live calls draw on the trial's account in the ledger.

        The trial fills in `agent` and the scores, and `before` and `after` unless `after` is set.
        """

    def close(self) -> None:
        """End what is under way, soon. It may be called while `attempt` is at work, whose result is then dropped."""
