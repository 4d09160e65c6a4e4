"""A trial's report as text, as JSON, or as Markdown for a pull request."""

from __future__ import annotations

from lumen_otel.analysis.trial import wording
from lumen_otel.analysis.trial.report import TrialReport, TriedRun
from lumen_otel.cli.escaping import markdown
from lumen_otel.cli.output.documents import Column, write_json, write_markdown
from lumen_otel.cli.output.terminal import Terminal
from lumen_otel.core.formatting import counted
from lumen_otel.core.system import shell

_MOST_RUNS = 5
_NUMBERS = ("runs", "before", "after", "difference", "interval")
_VERDICT_STYLES = {"better": "green", "worse": "bold red"}


def write_trial(report: TrialReport, output_format: str, *, trace_dir: str | None = None) -> None:
    """`trace_dir` is the one that the user named, which suggested commands must name too."""
    if output_format == "json":
        sentences = {"headline": wording.headline(report), "caveats": wording.caveats(report)}
        write_json({**sentences, **report.as_json()})
    elif output_format == "md":
        _write_markdown(report)
    else:
        _write_text(Terminal(), report, trace_dir)


def _write_text(terminal: Terminal, report: TrialReport, trace_dir: str | None) -> None:
    terminal.prose(_title(report), "bold")
    for line in wording.summary(report):
        terminal.prose(line)
    if rows := wording.rows(report):
        terminal.line()
        cells = [[terminal.text((cell, _VERDICT_STYLES.get(row.verdict, ""))) for cell in row] for row in rows]
        terminal.table(_columns(report), cells)
    terminal.line()
    terminal.prose(wording.headline(report), "bold")
    for caveat in wording.caveats(report):
        terminal.prose(caveat, "yellow")
    if changed := _changed_most(report):
        terminal.line()
        terminal.line(("Changed most", "bold"))
    for run in changed:
        attempt = run.gravest
        terminal.prose("  ".join([attempt.outcome, *wording.changes_in(report, run)]), lead=f"  {run.trace_id[:8]}  ")
        if what := wording.what_differed(attempt):
            terminal.prose(what, lead=" " * 12)
        if attempt.trial_trace_id:
            words = ["lumen", "diff", run.trace_id[:8], attempt.trial_trace_id[:8]]
            terminal.line(" " * 12, (shell.join([*words, "--trace-dir", trace_dir] if trace_dir else words), "cyan"))


def _write_markdown(report: TrialReport) -> None:
    print(f"### {markdown(_title(report))}\n\n**{markdown(wording.headline(report))}**\n")
    _write_list(wording.summary(report))
    if rows := wording.rows(report):
        # Two dollar signs in a cell would be read as a formula.
        spelled = [
            [markdown(cell) if name in _NUMBERS else cell for name, cell in row._asdict().items()] for row in rows
        ]
        write_markdown(_columns(report), spelled)
        print()
    _write_list(wording.caveats(report))
    if changed := _changed_most(report):
        print("#### Changed most\n")
        lines = (
            (
                run.trace_id[:8],
                (run.gravest.trial_trace_id or "")[:8],
                run.gravest.outcome,
                ", ".join(wording.changes_in(report, run)),
                wording.what_differed(run.gravest),
            )
            for run in changed
        )
        write_markdown([Column(title) for title in ("Run", "Trial's run", "Outcome", "Moved", "What differed")], lines)


def _write_list(lines: list[str]) -> None:
    if lines:
        print("".join(f"- {markdown(line)}\n" for line in lines))


def _title(report: TrialReport) -> str:
    return f"Trial {report.trial.id[:8]} of {wording.subject(report.trial)}, on {counted(len(report.runs), 'run')}"


def _columns(report: TrialReport) -> list[Column]:
    titles = wording.column_titles(report)._asdict()
    return [Column(title, is_number=name in _NUMBERS) for name, title in titles.items()]


def _changed_most(report: TrialReport) -> list[TriedRun]:
    """A run that was stopped or skipped did not change, and the caveats have it."""
    compared = (run for run in report.by_change() if run.gravest.outcome not in ("skipped", "stopped"))
    changed = [run for run in compared if run.gravest.outcome != "same" or wording.changes_in(report, run)]
    # A held run has no score, so runs whose scores moved would crowd out every held call.
    acted = [run for run in changed if run.gravest.outcome == "different_actions"][:_MOST_RUNS]
    shown = {run.trace_id for run in (*changed[:_MOST_RUNS], *acted)}
    return [run for run in changed if run.trace_id in shown]
