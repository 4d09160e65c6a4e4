"""Trials whose truth is known, with the noise of τ-bench: 29% of pairs of tries differ with nothing changed."""

import random

from lumen_otel.analysis.trial.report import TrialReport
from lumen_otel.storage.trials import Attempt, Measures, Trial

# A task's chance of success, and how many tasks in a hundred have it. Two tries differ in 2p(1 - p) of pairs.
TASKS = {0.0: 29, 0.5: 58, 1.0: 13}
SUCCESS = sum(chance * count for chance, count in TASKS.items()) / 100


def tried(number, before, after, **fields):
    """A finished try. `before` and `after` are the fields of its measures."""
    given = {"outcome": "same_actions", "has_finished": True, "trial_trace_id": f"{number + 1:08x}".ljust(32, "f")}
    trace_id = f"{number:08x}".ljust(32, "0")
    return Attempt(trace_id=trace_id, before=Measures(**before), after=Measures(**after), **{**given, **fields})


def trial_of(attempts, **options):
    trace_ids = tuple(dict.fromkeys(attempt.trace_id for attempt in attempts))
    given = {"id": "ab" * 8, "started_ns": 1_800_000_000 * 10**9, "ended_ns": 1, "command": ("python", "agent.py")}
    return Trial(trace_ids=trace_ids, **{**given, **options})


def report_of(attempts, **options):
    return TrialReport(trial_of(attempts, **options), attempts)


def simulated(seed, *, drop=0.0, runs=100, repeat=1):
    """A report on a score and a cost. The change lowers the rate of success by `drop`, and leaves the cost alone."""
    draws, attempts = random.Random(seed), []

    def measures(chance, usual_usd):
        usd = usual_usd * draws.lognormvariate(0, 0.4)
        return {"cost_usd": usd, "scores": {"solved": float(draws.random() < chance)}}

    for number, chance in enumerate(draws.choices(list(TASKS), TASKS.values(), k=runs)):
        usual_usd = draws.lognormvariate(-3, 0.7)
        before = measures(chance, usual_usd)
        changed = chance * (1 - drop / SUCCESS)
        attempts += [tried(number, before, measures(changed, usual_usd), repeat=n + 1) for n in range(repeat)]
    return report_of(attempts)


def claims_a_difference(report):
    return any(comparison.verdict in ("better", "worse") for comparison in report.comparisons)


def finds_the_drop(report):
    return any(comparison.name == "solved" and comparison.verdict == "worse" for comparison in report.comparisons)
