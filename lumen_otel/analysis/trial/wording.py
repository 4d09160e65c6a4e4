"""A trial's report in words and spelled amounts, the same for a terminal, a pull request and the dashboard."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from lumen_otel.analysis.trial.report import (
    OUTCOMES,
    Comparison,
    Kind,
    Steps,
    TrialReport,
    TriedRun,
    known_cost,
    outcome_counts,
)
from lumen_otel.core.formatting import counted, dollars, elapsed
from lumen_otel.storage.trials import Attempt, Trial

_MOST_NOTES = 5
_NOTHING_COMPARED = "No score or cost could be compared."
_VERDICTS = {
    "worse": "Worse: {}.",
    "better": "Better: {}.",
    "different": "Its actions differ from the control's by more than chance.",
    "no difference shown": "No difference shown in {}.",
    "too few runs": "No difference shown in {}: too few runs to tell one from chance.",
}
_TITLES = {
    "same_actions": "Same actions",
    "cost_usd": "Cost per run",
    "input_tokens": "Input tokens",
    "output_tokens": "Output tokens",
    "model_ms": "Model time",
}
_SPELLINGS: dict[Kind, Callable[[float], str]] = {
    "score": lambda value: f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}",
    "actions": lambda value: f"{value:.1%}",
    "cost": dollars,
    "tokens": lambda value: f"{value:,.0f}",
    "time": elapsed,
}


class Row(NamedTuple):
    """A comparison, spelled."""

    title: str
    runs: str
    before: str
    after: str
    difference: str
    interval: str
    verdict: str


def subject(trial: Trial) -> str:
    """What was tried."""
    program = shlex.join(trial.command) or trial.call
    return " with ".join(filter(None, (program, trial.model)))


def column_titles(report: TrialReport) -> Row:
    before = "Control" if report.against_control else "Recorded"
    return Row("Measure", "Runs", before, "Trial", "Change", "95% interval", "Verdict")


def rows(report: TrialReport) -> list[Row]:
    return [_row(report, comparison) for comparison in report.comparisons]


def headline(report: TrialReport) -> str:
    """Each verdict with its measures, so that none is taken to be about the whole trial."""
    sentences = []
    for verdict, sentence in _VERDICTS.items():
        found = [one for one in report.comparisons if one.verdict == verdict]
        if names := [one.name if one.kind == "score" else _title(one).lower() for one in found]:
            sentences.append(sentence.format(", ".join(names)))
    if not _has_score_or_cost(report):
        sentences.append(_NOTHING_COMPARED)
    for outcome, verb in (("different_actions", "acted differently"), ("failed", "failed")):
        if count := sum(any(one.outcome == outcome for one in run.changes) for run in report.runs):
            sentences.append(f"{count:,} of {counted(len(report.runs), 'run')} {verb}.")
    return " ".join(sentences)


def summary(report: TrialReport) -> list[str]:
    """What happened, and what it cost."""
    lines = [
        _outcomes(report.changes, "Outcomes" if len(report.changes) == len(report.runs) else "Outcomes of all tries")
    ]
    steps, control_steps = Steps.of(report.changes), Steps.of(report.controls)
    if steps.judged:
        lines.append(f"The next action differed at {_share(steps)}.")
    if report.controls:
        lines.append(_outcomes(report.controls, "Control, with nothing changed"))
    if control_steps.judged:
        lines.append(f"In the control it differed at {_share(control_steps)}.")
    if report.trial.has_program:
        lines.append(f"{report.left_recording:,} of {counted(len(report.runs), 'run')} left the recording.")
    tries = (*report.changes, *report.controls)
    live, free = sum(one.live_calls for one in tries), sum(one.free_calls for one in tries)
    cap = "" if report.trial.max_cost_usd is None else f" of at most {dollars(report.trial.max_cost_usd)}"
    spent, on_tries = dollars(report.spent_usd), dollars(sum(one.spent_usd for one in tries))
    calls = counted(live, "live model call")
    purpose = (
        f" on {calls}" if spent == on_tries else f": {on_tries} on {calls}, the rest on judges or unfinished tries"
    )
    lines.append(f"Spent {spent}{cap}{purpose}.")
    if presumed := report.trial.presumed_usd:
        lines.append(f"That counts {dollars(presumed)} reserved for calls whose real cost never became known.")
    return [*lines, f"{counted(free, 'model call')} came from recordings."] if free else lines


def caveats(report: TrialReport) -> list[str]:
    """What the figures leave out, or could be taken to mean and do not."""
    trial, found = report.trial, []
    if (untried := len(trial.trace_ids) - len(report.runs)) > 0:
        why = "the trial has not ended" if trial.ended_ns is None else "not tried, or deleted since"
        found.append(f"The report lacks {counted(untried, 'chosen run')}: {why}.")
    if cut := report.runs_with(lambda one: not one.has_finished and one.outcome != "skipped"):
        found.append(
            f"In {counted(cut, 'run')} a try was cut short. Those tries are in no score, cost, token count or time, "
            "and may be the ones that changed most."
        )
    if unpriced := report.runs_with(_has_unknown_cost):
        found.append(f"The cost of {counted(unpriced, 'run')} is unknown on one side or both, and is left out.")
    if borrowed := report.runs_with(lambda one: one.borrowed_tools):
        found.append(f"In {counted(borrowed, 'run')} a read-only tool was answered from another run's recording.")
    if ran := report.runs_with(lambda one: one.ran_tools):
        found.append(f"In {counted(ran, 'run')} a read-only tool ran for real, on today's data.")
    if unsent := report.runs_with(lambda one: one.unsent):
        found.append(f"In {counted(unsent, 'run')} a request or a write outside tools changed, and was not made.")
    if any(one.free_calls for one in report.changes):
        found.append("A call that a recording answered counts at its recorded cost, tokens and time.")
    if not report.controls and any(one.outcome == "different_actions" and one.live_calls for one in report.changes):
        found.append("A model also differs from itself. --repeat adds a control, which shows by how much.")
    found += _score_caveats(report)
    for outcome in ("skipped", "failed", "stopped"):
        for label, attempts in (("", report.changes), ("Control ", report.controls)):
            reasons = [(one.trace_id, one.why) for one in attempts if one.outcome == outcome]
            found += _commonest(reasons, f"{label}{outcome} in ".capitalize())
    return found + _commonest([(one.trace_id, note) for one in report.changes for note in one.notes], "In ")


def changes_in(report: TrialReport, run: TriedRun) -> list[str]:
    """Its scores that moved, and its cost if that did."""
    pairs = [(name, _SPELLINGS["score"], pair) for name, pair in report.score_pairs(run).items()]
    if cost := report.pair(run, known_cost):
        pairs.append(("cost", dollars, cost))
    spelled = ((name, spell(before), spell(after)) for name, spell, (before, after) in pairs)
    return [f"{name} {before} → {after}" for name, before, after in spelled if before != after]


def what_differed(attempt: Attempt) -> str:
    if attempt.why or (first := attempt.first_difference) is None:
        return attempt.why
    place = " at ".join(filter(None, (f"Step {first.step}" if first.step else "A request", first.where)))
    return f"{place}: {first.before} → {first.after}" if first.before or first.after else f"{place} differed."


def reasons_to_fail(report: TrialReport) -> list[str]:
    """For CI. A trial that could not show a worse result must not pass for one that showed none."""
    reasons = []
    for one in report.comparisons:
        if one.verdict == "worse":
            reasons.append(f"{_title(one)} is worse.")
        elif one.verdict == "too few runs" and one.looks_worse:
            reasons.append(f"{_title(one)} looks worse, on too few runs to put that down to chance.")
    compared = {one.name for one in report.comparisons if one.kind == "score"}
    if report.trial.scorers and not compared:
        reasons.append("No run has a score on both sides.")
    elif not _has_score_or_cost(report):
        reasons.append(_NOTHING_COMPARED)
    if failed := report.runs_with(lambda one: one.outcome == "failed"):
        reasons.append(f"{counted(failed, 'run')} failed.")
    if stopped := report.runs_with(lambda one: one.outcome == "stopped"):
        reasons.append(f"A limit stopped {counted(stopped, 'run')}.")
    return reasons


def _has_score_or_cost(report: TrialReport) -> bool:
    return any(one.kind in ("score", "cost") for one in report.comparisons)


def _title(comparison: Comparison) -> str:
    return f"Score {comparison.name}" if comparison.kind == "score" else _TITLES[comparison.name]


def _row(report: TrialReport, comparison: Comparison) -> Row:
    spell = _SPELLINGS[comparison.kind]

    def signed(value: float) -> str:
        return f"{'-' if value < 0 else '+'}{spell(abs(value))}" if value else "0"

    interval = " to ".join(map(signed, comparison.interval or ()))
    has_other_baseline = comparison.kind == "actions" and not report.against_control
    return Row(
        title="Actions vs control" if has_other_baseline else _title(comparison),
        runs=f"{comparison.runs:,}",
        before=spell(comparison.before),
        after=spell(comparison.after),
        difference=signed(comparison.difference),
        interval=interval,
        verdict=comparison.verdict or "",
    )


def _outcomes(attempts: list[Attempt], lead: str) -> str:
    counts = outcome_counts(attempts)
    return f"{lead}: {', '.join(f'{counts[one]:,} {one}' for one in OUTCOMES if counts[one]) or 'none'}."


def _share(steps: Steps) -> str:
    return f"{steps.different:,} of {counted(steps.judged, 'step')} ({steps.different / steps.judged:.1%})"


def _has_unknown_cost(attempt: Attempt) -> bool:
    sides = (attempt.before, attempt.after)
    return attempt.has_finished and any(side is not None and known_cost(side) is None for side in sides)


def _score_caveats(report: TrialReport) -> list[str]:
    found = []
    compared = {one.name: one for one in report.comparisons if one.kind == "score"}
    if one_sided := [name for name in report.score_names if name not in compared]:
        found.append(f"No run has these scores on both sides: {', '.join(one_sided)}.")
    if compared and not report.trial.has_program:
        found.append("With no program, a scored run holds only the model's answers to the recorded requests.")
    for name, comparison in compared.items():
        recorded = {one.before.scores[name] for one in report.changes if name in one.before.scores}
        if comparison.verdict in ("better", "worse") and len(recorded) == 1 and not report.against_control:
            found.append(
                f"Every recorded run has the same score for {name}. If they were chosen by it, a second try would "
                "move it with no change at all."
            )
    return found


def _commonest(texts: list[tuple[str, str]], lead: str) -> list[str]:
    """Each text once, with the number of runs that have it. `texts` are pairs of a trace id and a text."""
    counts = Counter(text.replace(f"Run {trace_id[:8]} ", "It ") for trace_id, text in dict.fromkeys(texts))
    lines = [f"{lead}{counted(runs, 'run')}: {text}" for text, runs in counts.most_common(_MOST_NOTES)]
    more = len(counts) - len(lines)
    return [*lines, f"--format json has {more:,} more like these."] if more else lines
