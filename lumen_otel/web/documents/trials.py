"""The trials of a trace directory, and the report of one, as `lumen try` words it."""

from __future__ import annotations

from lumen_otel.analysis.trial import wording
from lumen_otel.analysis.trial.report import TrialReport, TriedRun, outcome_counts
from lumen_otel.core.formatting import dollars
from lumen_otel.sources.protocol import RunNotFoundError
from lumen_otel.storage.trials import Attempt, TrialFiles
from lumen_otel.web.documents.figures import Json

_MOST_TRIALS = 50
_MOST_RUNS = 500


def trials_document(files: TrialFiles) -> Json:
    trials = files.trials()
    briefs = [_brief(TrialReport(trial, files.attempts(trial))) for trial in trials[:_MOST_TRIALS]]
    return {"trials": briefs, "count": len(trials)}


def trial_document(files: TrialFiles, trial_id: str) -> Json:
    if (trial := files.trial(trial_id)) is None:
        raise RunNotFoundError(f"There is no trial {trial_id}")
    report = TrialReport(trial, files.attempts(trial))
    return {
        **_brief(report),
        "headline": wording.headline(report),
        "summary": wording.summary(report),
        "caveats": wording.caveats(report),
        "columns": wording.column_titles(report),
        "rows": wording.rows(report),
        "runs": [_run(report, run) for run in report.by_change()[:_MOST_RUNS]],
    }


def _brief(report: TrialReport) -> Json:
    trial = report.trial
    return {
        "id": trial.id,
        "subject": wording.subject(trial),
        "started_at_ms": trial.started_ns // 10**6,
        "has_ended": trial.ended_ns is not None,
        "run_count": len(report.runs),
        "outcomes": {outcome: count for outcome, count in outcome_counts(report.changes).items() if count},
        "spent": dollars(report.spent_usd),
    }


def _run(report: TrialReport, run: TriedRun) -> Json:
    return {
        "trace_id": run.trace_id,
        "agent": run.gravest.agent,
        "moved": wording.changes_in(report, run),
        "tries": [_try(attempt, is_repeated=len(run.changes) > 1) for attempt in (*run.changes, *run.controls)],
    }


def _try(attempt: Attempt, *, is_repeated: bool) -> Json:
    title = "Control" if attempt.arm == "control" else "Trial"
    return {
        "title": f"{title} {attempt.repeat}" if is_repeated else title,
        "outcome": attempt.outcome,
        "trace_id": attempt.trial_trace_id,
        "what": wording.what_differed(attempt),
    }
