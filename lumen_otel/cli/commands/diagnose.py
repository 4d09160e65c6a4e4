"""`lumen diagnose`: rank what went wrong or was wasted."""

from __future__ import annotations

from collections import Counter
from itertools import groupby

import click

from lumen_otel.analysis.cost.spend import Spend
from lumen_otel.analysis.findings import RECENT_RUNS, SEVERITIES, Finding, Severity, diagnose
from lumen_otel.analysis.suggested_commands import SuggestedCommands
from lumen_otel.cli.errors import FAILURE, CommandError, checked_settings
from lumen_otel.cli.named_run import opened_run
from lumen_otel.cli.output.documents import write_json
from lumen_otel.cli.output.terminal import Terminal, status_style
from lumen_otel.cli.reading import (
    find_run,
    format_option,
    no_runs,
    opened,
    source_option,
    trace_dir_option,
    write_no_runs,
)
from lumen_otel.core.formatting import counted, local_time
from lumen_otel.core.model.run import Run
from lumen_otel.core.pricing import Pricer
from lumen_otel.sources.open import names_a_file
from lumen_otel.sources.queries import RunFilter

_MAX_STRETCHES = 8
_MOST_OF_SEVERAL_RUNS = 10  # findings
_MARGIN = " " * 10
_MARKS = {"~": "~ marks an estimate.", "+": "+ leaves out calls of unknown cost."}
_STYLES = {"critical": "bold red", "high": "red", "medium": "yellow", "low": "dim"}


@click.command("diagnose")
@click.argument("name", metavar="[RUN]", required=False)
@click.option(
    "--limit", type=click.IntRange(min=1), metavar="N", help=f"How many runs, with no RUN. Default: {RECENT_RUNS}."
)
@click.option("--fail-on", type=click.Choice(SEVERITIES), help="Exit with 1 on a finding this severe, or worse.")
@trace_dir_option
@source_option
@format_option()
def command(
    name: str | None,
    limit: int | None,
    fail_on: Severity | None,
    trace_dir: str | None,
    location: str | None,
    output_format: str,
) -> None:
    """Find loops, retry storms, cache misses and other waste, each with its cost and a fix. Uses no model.

    RUN is a trace id, a unique prefix of one, "last", or an exported file. Without it, the newest are looked at.
    """
    if name is not None and limit is not None:
        raise click.UsageError("Give RUN or --limit, not both.")
    settings = checked_settings(trace_dir=trace_dir)
    pricer = Pricer(settings.prices)
    if name is not None and names_a_file(name):
        with opened_run(name, trace_dir, location) as (file, exported):
            runs, exchanges, where = [exported], file.exchanges(exported), SuggestedCommands(export=name)
    else:
        with opened(trace_dir, location) as source:
            if name is None:
                of_production = RunFilter(with_trials=False)
                newest = source.query(lambda reports: reports.select(of_production, limit=limit or RECENT_RUNS))
                runs = list(source.each_run(run.trace_id for run in newest))
            else:
                runs = [find_run(source, name)]
            exchanges = source.exchanges(*runs)
        if fail_on and not runs:  # a check that looked at nothing must not pass
            raise CommandError(*no_runs(source))
        where = SuggestedCommands.of(source, location or trace_dir)
    diagnoses = [(run, diagnose(run, exchanges, pricer, settings.context_windows, where)) for run in runs]
    found = sorted(((run, one) for run, made in diagnoses for one in made.findings), key=lambda pair: pair[1].rank())
    not_checked = list(dict.fromkeys(sentence for _, made in diagnoses for sentence in made.not_checked))
    if output_format == "json":
        findings = [{"trace_id": run.trace_id, "agent_id": run.agent_id, **one.as_json()} for run, one in found]
        write_json({"trace_ids": [run.trace_id for run in runs], "findings": findings, "not_checked": not_checked})
    elif runs:
        _write_text(Terminal(), runs, found, not_checked, where)
    else:
        write_no_runs(Terminal(), source)
    if fail_on and any(finding.reaches(fail_on) for _, finding in found):
        raise click.exceptions.Exit(FAILURE)


def _write_text(
    terminal: Terminal,
    runs: list[Run],
    found: list[tuple[Run, Finding]],
    not_checked: list[str],
    where: SuggestedCommands,
) -> None:
    spend = Spend.total(map(Spend.of, runs))
    totals = f"{counted(sum(len(run.steps) for run in runs), 'step')} · {spend.label()}"
    if len(runs) == 1:
        (run,) = runs
        status = (run.status, status_style(run.status))
        terminal.line((run.agent_id, "bold"), " ", (run.trace_id[:8], "cyan"), " · ", status, f" · {totals}")
    else:
        since = f"{local_time(runs[-1].start_ns // 1_000_000):%Y-%m-%d %H:%M}"
        terminal.line((f"The newest {len(runs):,} runs", "bold"), f", since {since} · {totals}")
    shown = found[:_MOST_OF_SEVERAL_RUNS] if len(runs) > 1 else found
    for run, finding in shown:
        terminal.line()
        _write_finding(terminal, finding, f"{run.trace_id[:8]} {run.agent_id}" if len(runs) > 1 else "")
    terminal.line()
    if found:
        counts = ", ".join(f"{n:,} {severity}" for severity, n in Counter(one.severity for _, one in found).items())
        terminal.line((counted(len(found), "finding"), "bold"), f": {counts}.")
        if len(shown) < len(found):
            terminal.prose(
                f"The first {len(shown)} are shown; lumen diagnose RUN or --format json has the rest.", "dim"
            )
    else:
        terminal.line(("No findings.", "green"))
    labels = "".join([spend.label(), *(finding.amount.label() for _, finding in shown)])
    notes = [note for mark, note in _MARKS.items() if mark in labels]
    if notes := notes + ["Amounts can overlap, so do not add them."] * (len(shown) > 1):
        terminal.prose(" ".join(notes), "dim")
    if found and (step := found[0][1].step):
        terminal.line((f"Look closer: {where.command('show', found[0][0])} --step {step}", "dim"))
    for sentence in not_checked:
        terminal.prose(sentence, lead=("Not checked: ", "yellow"))


def _write_finding(terminal: Terminal, finding: Finding, run_name: str) -> None:
    terminal.prose(
        finding.title, "bold", lead=(finding.severity.upper().ljust(len(_MARGIN)), _STYLES[finding.severity])
    )
    if where := " · ".join(filter(None, (run_name, _steps_text(finding.steps)))):
        terminal.prose(where, "cyan", lead=_MARGIN)
    if finding.detail:
        terminal.prose(finding.detail, lead=_MARGIN)
    if difference := finding.difference:
        width = len(f"step {finding.step}  ")
        for step, text in ((difference.earlier_step, difference.earlier), (finding.step, difference.later)):
            terminal.line(_MARGIN, (f"step {step}".ljust(width), "dim"), text)
    terminal.prose(f"{finding.amount.label()} {finding.amount.meaning}.", lead=("Cost".rjust(8) + "  ", "dim"))
    advice, is_command, command = finding.fix.partition(": lumen ")
    terminal.prose(advice + ":" * bool(is_command), lead=("Fix".rjust(8) + "  ", "dim"))
    if is_command:  # not wrapped, so that it can be pasted
        terminal.line(_MARGIN, f"lumen {command}")


def _steps_text(steps: tuple[int, ...]) -> str:
    if len(steps) <= 1:
        return "".join(f"step {step}" for step in steps)
    stretches = [[step for _, step in alike] for _, alike in groupby(enumerate(steps), lambda pair: pair[1] - pair[0])]
    if len(stretches) > _MAX_STRETCHES:
        return f"{len(steps):,} steps from {steps[0]} to {steps[-1]}"
    return "steps " + ", ".join(f"{each[0]}-{each[-1]}" if len(each) > 1 else str(each[0]) for each in stretches)
