"""What a success costs: all that the scored runs spent, over how many of them succeeded."""

from __future__ import annotations

from typing import Any, NamedTuple

from lumen_otel.analysis.cost.spend import Spend, rounded
from lumen_otel.core.formatting import counted
from lumen_otel.core.model.run import TRIAL_TAG
from lumen_otel.sources.queries import SCORE_KEY, Period, Reports


class SuccessCost(NamedTuple):
    """A run succeeded if its score is 1. Failures are paid for too, and runs without the score are kept apart."""

    name: str
    scored_runs: int
    successes: int | None  # None if the score has values besides 0 and 1, so that it does not say what a success is
    scored: Spend
    unscored_runs: int
    unscored: Spend

    @classmethod
    def of(cls, reports: Reports, key: str, period: Period) -> SuccessCost:
        """Without trials, whose runs are experiments."""
        name = key.removeprefix(SCORE_KEY)
        counts, sums = reports.score_counts(name, period), reports.spend([key, f"tag:{TRIAL_TAG}"], period)
        by_value = {value: totals for (value, trial), totals in sums.items() if trial is None}
        return cls(
            name=name,
            scored_runs=sum(count for value, count in counts.items() if value is not None),
            successes=counts.get(1, 0) if set(counts) <= {None, 0, 1} else None,
            scored=Spend.total(totals for value, totals in by_value.items() if value is not None),
            unscored_runs=counts.get(None, 0),
            unscored=Spend.total(totals for value, totals in by_value.items() if value is None),
        )

    @property
    def usd(self) -> float | None:
        """Of one success. It leaves out what `scored` does."""
        known = self.scored.known_usd
        return rounded(known / self.successes) if self.successes and known is not None else None

    def sentences(self) -> list[str]:
        runs, spent = counted(self.scored_runs, "scored run"), self.scored.label()
        if not self.scored_runs:
            return [f"No run in this period has the score {self.name}."]
        if self.successes is None:
            verdict = f"no cost of a success, since its {runs} have values besides 0 and 1"
        elif not self.successes:
            verdict = f"no success in {runs} ({spent})"
        else:
            each = Spend.total([self.scored])
            each.usd /= self.successes
            price = "the cost of a success is not known" if self.usd is None else f"a success costs {each.label()}"
            verdict = f"{price} ({self.successes:,} of {runs} succeeded; all of them: {spent})"
        apart = (
            f"Not counted in that: {counted(self.unscored_runs, 'run')} without the score ({self.unscored.label()})."
        )
        return [f"Score {self.name}: {verdict}.", *([apart] if self.unscored_runs else [])]

    def as_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "cost_per_success_usd": self.usd,
            "cost_is_complete": self.scored.is_complete,
            "successes": self.successes,
            "scored_runs": self.scored_runs,
            "scored_cost_usd": self.scored.known_usd,
            "unscored_runs": self.unscored_runs,
            "unscored_cost_usd": self.unscored.known_usd,
        }
