"""`lumen prune`: delete the oldest runs, by age or by size."""

from __future__ import annotations

import re
import time

import click
from rich.filesize import decimal

from lumen_otel.analysis.periods import PeriodError, start_of
from lumen_otel.analysis.retention import Pruning, parse_size, prune
from lumen_otel.cli.output.documents import Column, write_json
from lumen_otel.cli.output.removal_view import deletion_errors, end_with_problems, write_waiting
from lumen_otel.cli.output.terminal import Row, Terminal
from lumen_otel.cli.reading import format_option, opened, trace_dir_option
from lumen_otel.core.formatting import counted, local_time

_AT_EACH_END = 5


@click.command("prune")
@click.option("--older-than", metavar="AGE", help="Delete runs last active longer ago than this: 12h, 30d, 8w.")
@click.option("--max-size", metavar="SIZE", help="Delete the oldest runs until the rest fit: 500MB, 2GB.")
@click.option("--dry-run", is_flag=True, help="Show what would go, and delete nothing.")
@trace_dir_option
@format_option()
def command(
    older_than: str | None, max_size: str | None, dry_run: bool, trace_dir: str | None, output_format: str
) -> None:
    """Delete old runs, oldest first. A run that is running or being resumed is never deleted."""
    if older_than is None and max_size is None:
        raise click.UsageError("Say what to delete: --older-than 30d, --max-size 2GB, or both.")
    before_ns = None if older_than is None else _cutoff(older_than)
    try:
        max_bytes = None if max_size is None else parse_size(max_size)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--max-size") from None
    with opened(trace_dir) as source, deletion_errors(source.layout):
        pruning = prune(source, before_ns=before_ns, max_bytes=max_bytes, dry_run=dry_run)
    if output_format == "json":
        write_json(pruning.as_json())
    else:
        _write_text(Terminal(), pruning, max_bytes)
    end_with_problems(pruning.removal)


def _cutoff(age: str) -> int:
    if re.fullmatch(r"[\d.]+[mM]", age.strip()):  # 6m, meant as months, would delete nearly everything
        problem = f"{age!r} could be minutes or months; give minutes as 90min, and months in days, as in 90d"
        raise click.BadParameter(problem, param_hint="--older-than")
    try:
        before_ns = start_of(age, time.time_ns())
    except PeriodError:
        before_ns = None
    if before_ns is None:
        raise click.BadParameter(f"{age!r} is not an age; give one such as 12h, 30d or 8w", param_hint="--older-than")
    return before_ns


def _write_text(terminal: Terminal, pruning: Pruning, max_bytes: int | None) -> None:
    runs, freed = counted(len(pruning.runs), "run"), decimal(pruning.removal.freed_bytes)
    if pruning.runs and pruning.dry_run:
        _write_runs(terminal, pruning)
        done = f"Would delete {runs} and free {freed}."
    elif pruning.runs:
        done = f"Deleted {runs} and freed {freed}."
    elif pruning.removal.freed_bytes:
        done = f"{'Would finish' if pruning.dry_run else 'Finished'} an earlier deletion of {freed}."
    else:
        done = "Nothing to delete."
    terminal.line((done, "bold"), f" Left: {counted(pruning.kept_runs, 'run')}, {decimal(pruning.kept_bytes)}.")
    write_waiting(terminal, pruning.removal, dry_run=pruning.dry_run)
    if max_bytes is not None and pruning.kept_bytes > max_bytes:
        cause = f": {counted(pruning.running_runs, 'run')} still running" if pruning.running_runs else ""
        terminal.prose(f"What is left is over {decimal(max_bytes)}{cause}.", "yellow")


def _write_runs(terminal: Terminal, pruning: Pruning) -> None:
    hidden = len(pruning.runs) - 2 * _AT_EACH_END
    shown = pruning.runs[:_AT_EACH_END] + pruning.runs[-_AT_EACH_END:] if hidden > 1 else pruning.runs
    rows: list[Row] = []
    for run in shown:
        when = f"{local_time(run.last_seen_ns // 1_000_000):%Y-%m-%d %H:%M}"
        rows.append(
            [terminal.text((run.trace_id[:8], "cyan")), terminal.text(run.agent_id), terminal.text((when, "dim"))]
        )
    if hidden > 1:
        rows.insert(_AT_EACH_END, terminal.text((f"… {hidden:,} more, which --format json lists", "dim")))
    terminal.table([Column("Run"), Column("Agent", shrinks=True), Column("Last active")], rows)
    terminal.line()
