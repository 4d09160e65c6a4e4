"""Compare a trial's runs before and after, like for like, and decide which differences are shown."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any, Literal, NamedTuple, get_args

import msgspec

from lumen_otel.analysis.trial.paired import Interval, mean_interval
from lumen_otel.storage.trials import Attempt, Measures, Outcome, Trial

Kind = Literal["score", "cost", "actions", "tokens", "time"]
Verdict = Literal["better", "worse", "different", "no difference shown", "too few runs"]
Pair = tuple[float, float]  # one run's value, before and after

OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
# The whole report may claim a difference that is not there in 5% of trials. Scores are noisiest, so they get most of
# that. Tokens say what cost says, and time is of another day, so neither has a verdict.
_ERROR_RATES: dict[Kind, float] = {"score": 0.03, "cost": 0.01, "actions": 0.01}
_COMPARED = ("same", "same_actions", "different_actions")
_BY_GRAVITY = ("skipped", "same", "same_actions", "stopped", "different_actions", "failed")


@dataclass
class TriedRun:
    """One recorded run, with every time that it was tried."""

    trace_id: str
    changes: list[Attempt] = field(default_factory=list)
    controls: list[Attempt] = field(default_factory=list)

    @property
    def gravest(self) -> Attempt:
        return max(self.changes, key=lambda attempt: _BY_GRAVITY.index(attempt.outcome))

    def pair(self, read: Callable[[Measures], float | None], *, against_control: bool = False) -> Pair | None:
        """The means of its finished tries. None if either side is unknown."""
        finished = _finished(self.changes)
        earlier = [one.after for one in _finished(self.controls)] if against_control else [a.before for a in finished]
        before, after = _mean(read, earlier), _mean(read, [attempt.after for attempt in finished])
        return None if before is None or after is None else (before, after)

    def agreement(self, *, by_step: bool) -> Pair | None:
        """How much of the control, and of the change, acted as the recording did."""
        control, change = (_agreement(tries, by_step=by_step) for tries in (self.controls, self.changes))
        return None if control is None or change is None else (control, change)

    def as_json(self) -> dict[str, Any]:
        gravest = self.gravest
        is_measured = gravest.outcome != "skipped"
        return {
            "trace_id": self.trace_id,
            "outcome": gravest.outcome,
            "why": gravest.why,
            "trial_trace_id": gravest.trial_trace_id,
            "cost_usd": _mean(known_cost, [attempt.after for attempt in _finished(self.changes)]),
            "recorded_cost_usd": known_cost(gravest.before) if is_measured else None,
            "spent_usd": math.fsum(attempt.spent_usd for attempt in (*self.changes, *self.controls)),
            "left_recording": any(attempt.left_recording for attempt in self.changes),
            "tries": msgspec.to_builtins([*self.changes, *self.controls]),
        }


class Comparison(NamedTuple):
    """One measure, as its mean over the runs that have it on both sides."""

    kind: Kind
    name: str
    runs: int
    changed_runs: int
    before: float
    after: float
    interval: Interval | None = None  # of the difference
    verdict: Verdict | None = None  # None for a measure that is only shown

    @property
    def difference(self) -> float:
        return self.after - self.before if self.changed_runs else 0.0

    @property
    def looks_worse(self) -> bool:
        return self.difference > 0 if self.kind == "cost" else self.kind == "score" and self.difference < 0

    def as_json(self) -> dict[str, Any]:
        return {**self._asdict(), "difference": self.difference}


class Steps(NamedTuple):
    """The recorded requests whose next action was compared."""

    judged: int
    different: int

    @classmethod
    def of(cls, attempts: Iterable[Attempt]) -> Steps:
        judged = [attempt for attempt in attempts if attempt.judged_steps]
        return cls(sum(one.judged_steps for one in judged), sum(len(one.differing_calls) for one in judged))

    def as_json(self) -> dict[str, Any] | None:
        return {**self._asdict(), "different_share": self.different / self.judged} if self.judged else None


class TrialReport:
    """The unit is the run: its repeats are averaged first, since neither they nor its steps are independent."""

    def __init__(self, trial: Trial, attempts: Iterable[Attempt]) -> None:
        self.trial = trial
        by_id: dict[str, TriedRun] = {}
        for attempt in attempts:
            run = by_id.setdefault(attempt.trace_id, TriedRun(attempt.trace_id))
            (run.controls if attempt.arm == "control" else run.changes).append(attempt)
        self.runs = [run for run in by_id.values() if run.changes]
        self.changes = [attempt for run in self.runs for attempt in run.changes]
        self.controls = [attempt for run in by_id.values() for attempt in run.controls]
        # A control runs no program, so only a change that ran none can be measured against it.
        self.against_control = not trial.has_program and bool(_finished(self.controls))
        sides = [side for attempt in self.changes for side in (attempt.before, attempt.after) if side]
        self.score_names = sorted({name for side in sides for name in side.scores})

    @property
    def spent_usd(self) -> float:
        """The ledger's figure is written only at the trial's end."""
        return max(self.trial.spent_usd, math.fsum(one.spent_usd for one in (*self.changes, *self.controls)))

    @property
    def left_recording(self) -> int:
        return self.runs_with(lambda attempt: attempt.left_recording)

    def runs_with(self, holds: Callable[[Attempt], object]) -> int:
        return sum(any(map(holds, run.changes)) for run in self.runs)

    def pair(self, run: TriedRun, read: Callable[[Measures], float | None]) -> Pair | None:
        return run.pair(read, against_control=self.against_control)

    def score_pairs(self, run: TriedRun) -> dict[str, Pair]:
        pairs = {name: self.pair(run, _score(name)) for name in self.score_names}
        return {name: pair for name, pair in pairs.items() if pair}

    def by_change(self) -> list[TriedRun]:
        """The runs that changed most come first: by their scores, then by their actions, then by their cost."""

        def size(run: TriedRun) -> tuple[float, ...]:
            scores = sum(abs(after - before) for before, after in self.score_pairs(run).values())
            before, after = self.pair(run, known_cost) or (0.0, 0.0)
            gravity = _BY_GRAVITY.index(run.gravest.outcome)
            return scores, gravity, len(run.gravest.differing_calls), abs(after - before)

        return sorted(self.runs, key=size, reverse=True)

    def as_json(self) -> dict[str, Any]:
        return {
            "trial": msgspec.to_builtins(self.trial),
            "spent_usd": self.spent_usd,
            "outcomes": outcome_counts(self.changes),
            "steps": Steps.of(self.changes).as_json(),
            "control": {"outcomes": outcome_counts(self.controls), "steps": Steps.of(self.controls).as_json()}
            if self.controls
            else None,
            "left_recording": self.left_recording,
            "compared_with": "control" if self.against_control else "recording",
            "comparisons": [comparison.as_json() for comparison in self.comparisons],
            "runs": [run.as_json() for run in self.runs],
        }

    @cached_property
    def comparisons(self) -> list[Comparison]:
        def each(read: Callable[[Measures], float | None]) -> list[Pair]:
            return [pair for run in self.runs if (pair := self.pair(run, read))]

        agreements = (run.agreement(by_step=not self.trial.has_program) for run in self.runs)
        measures: list[tuple[Kind, str, list[Pair]]] = [
            ("score", name, each(_score(name))) for name in self.score_names
        ]
        measures += [
            ("actions", "same_actions", [pair for pair in agreements if pair]),
            ("cost", "cost_usd", each(known_cost)),
            ("tokens", "input_tokens", each(lambda side: side.input_tokens if _has_tokens(side) else None)),
            ("tokens", "output_tokens", each(lambda side: side.output_tokens if _has_tokens(side) else None)),
            ("time", "model_ms", each(lambda side: side.model_ms)),
        ]
        measures = [(kind, name, pairs) for kind, name, pairs in measures if pairs]
        of_kind = Counter(kind for kind, _, _ in measures)
        return [_comparison(kind, name, pairs, sharing=of_kind[kind]) for kind, name, pairs in measures]


def outcome_counts(attempts: Iterable[Attempt]) -> dict[Outcome, int]:
    counts = Counter(attempt.outcome for attempt in attempts)
    return {outcome: counts[outcome] for outcome in OUTCOMES}


def known_cost(side: Measures) -> float | None:
    return None if side.unpriced_calls else side.cost_usd


def _comparison(kind: Kind, name: str, pairs: Sequence[Pair], *, sharing: int) -> Comparison:
    """`sharing` measures divide the error rate of their kind (Bonferroni)."""
    # The same amounts, added in another order, must not count as a change.
    differences = [0.0 if math.isclose(after, before) else after - before for before, after in pairs]
    before, after = map(fmean, zip(*pairs, strict=True))
    shown = Comparison(
        kind, name, runs=len(pairs), changed_runs=sum(map(bool, differences)), before=before, after=after
    )
    if kind not in _ERROR_RATES:
        return shown
    if not shown.changed_runs:  # an interval of no width would claim that no other run could change either
        return shown._replace(verdict="no difference shown")
    if (interval := mean_interval(differences, _ERROR_RATES[kind] / sharing)) is None:
        return shown._replace(verdict="too few runs")
    if not interval.excludes_zero:
        return shown._replace(interval=interval, verdict="no difference shown")
    if kind == "actions":  # a better agent acts differently too
        return shown._replace(interval=interval, verdict="different")
    return shown._replace(interval=interval, verdict="worse" if shown.looks_worse else "better")


def _finished(attempts: Iterable[Attempt]) -> list[Attempt]:
    return [attempt for attempt in attempts if attempt.has_finished and attempt.after is not None]


def _mean(read: Callable[[Measures], float | None], sides: Iterable[Measures | None]) -> float | None:
    known = [value for side in sides if side is not None and (value := read(side)) is not None]
    return fmean(known) if known else None


def _score(name: str) -> Callable[[Measures], float | None]:
    return lambda side: side.scores.get(name)


def _has_tokens(side: Measures) -> bool:
    return bool(side.input_tokens or side.output_tokens or not side.model_calls)


def _agreement(attempts: Sequence[Attempt], *, by_step: bool) -> float | None:
    compared = [attempt for attempt in attempts if attempt.outcome in _COMPARED]
    if by_step:
        steps = Steps.of(compared)
        return 1 - steps.different / steps.judged if steps.judged else None
    return fmean(attempt.outcome != "different_actions" for attempt in compared) if compared else None
