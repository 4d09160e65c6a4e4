"""`lumen traces`: list the recorded runs that meet some conditions."""

from __future__ import annotations

import math
import time
from dataclasses import replace
from datetime import datetime, tzinfo
from typing import Any, get_args

import click

from lumen_otel.analysis.cost.spend import Spend
from lumen_otel.analysis.periods import PeriodError, period_of, time_zone
from lumen_otel.analysis.query.selection import UNSUCCESSFUL, Page, Selection
from lumen_otel.analysis.run.summaries import RunSummary
from lumen_otel.cli.output.amounts import CostColumn, write_caveats
from lumen_otel.cli.output.documents import Column, write_csv, write_json_list, write_markdown
from lumen_otel.cli.output.progress import ProgressLine
from lumen_otel.cli.output.terminal import Terminal, status_style
from lumen_otel.cli.reading import (
    TABLE_FORMATS,
    format_option,
    opened,
    period_options,
    source_option,
    trace_dir_option,
    write_no_runs,
)
from lumen_otel.core.formatting import counted, elapsed
from lumen_otel.core.model.run import RunStatus
from lumen_otel.core.model.scores import ScoreCondition
from lumen_otel.sources.queries import Queryable, RunFacts, RunFilter, SortKey

SCREENFUL = 20
_SHORT_ID = 8
_SCORE_HELP = "Has this score, or such a value of it: solved, 'solved<1'."
_COLUMNS = (
    Column("Run"),
    Column("Agent", shrinks=True),
    Column("Status"),
    Column("Started"),
    Column("Time", is_number=True),
    Column("Steps", is_number=True),
)
_CSV_FIELDS = (
    *("trace_id", "agent_id", "status", "started_at_ms", "duration_ms", "step_count", "input_tokens", "output_tokens"),
    *("total_cost_usd", "unpriced_calls", "partial_calls", "estimated_usd", "gap_count"),
)


def _dollars(ctx: click.Context, option: click.Parameter, usd: float | None) -> float | None:
    if usd is not None and not 0 <= usd < math.inf:
        raise click.BadParameter(f"{usd} is not an amount of dollars")
    return usd


@click.command("traces")
@click.option("--agent", metavar="NAME")
@click.option("--agent-contains", metavar="TEXT")
@click.option("--user", metavar="ID")
@click.option("--session", metavar="ID")
@click.option("--tag", "tags", multiple=True, metavar="NAME[=VALUE]")
@click.option("--status", "statuses", multiple=True, type=click.Choice(get_args(RunStatus), case_sensitive=False))
@click.option("--failed", is_flag=True, help="Failed, crashed or stopped.")
@click.option("--model", "models", multiple=True, metavar="TEXT", help="Called a model with this in its name.")
@click.option("--tool", "tools", multiple=True, metavar="NAME", help="Called this tool.")
@click.option("--score", "scores", multiple=True, type=ScoreCondition.parse, metavar="TEST", help=_SCORE_HELP)
@click.option("--has-errors", is_flag=True, help="A step raised an error, whatever the run's status.")
@click.option("--min-cost", type=float, callback=_dollars, metavar="USD")
@click.option("--max-cost", type=float, callback=_dollars, metavar="USD")
@click.option("--min-steps", type=click.IntRange(min=0), metavar="N")
@click.option("--max-steps", type=click.IntRange(min=0), metavar="N")
@click.option("--search", multiple=True, metavar="TEXT", help="In messages, answers, tool values and errors.")
@period_options("all")
@click.option("--sort", type=click.Choice(get_args(SortKey)), default="time", help="Greatest first. Default: time.")
@click.option("--reverse", is_flag=True, help="Least first.")
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help=f"Default: {SCREENFUL}; all in json and csv.")
@click.option("--offset", type=click.IntRange(min=0), default=0, metavar="N", help="Skip this many.")
@trace_dir_option
@source_option
@format_option(*TABLE_FORMATS)
def command(trace_dir: str | None, location: str | None, output_format: str, **options: Any) -> None:
    """List the recorded runs, newest first. A run must meet every condition."""
    try:
        zone = time_zone(options["timezone"])
        selection = _selection(options, zone)
    except PeriodError as error:
        raise click.UsageError(str(error)) from None
    if selection.limit is None and output_format in ("text", "md"):
        selection = replace(selection, limit=SCREENFUL)
    with opened(trace_dir, location) as source:
        with ProgressLine("Searching") as progress:
            page = selection.page(source, count_all=False, progress=progress)
        shown = map(RunSummary.from_facts, page.runs)
        if output_format == "json":
            endings = _endings(source, page.runs)
            write_json_list({**run.as_json(), "ending": endings.get(run.trace_id)} for run in shown)
        elif output_format == "csv":
            write_csv(_CSV_FIELDS, ({**run.as_json(), "total_cost_usd": run.spend.known_usd} for run in shown))
        elif output_format == "md":
            _write_markdown(list(shown), _more(page, selection), zone)
        elif page.runs:
            _write_text(Terminal(), list(shown), _more(page, selection), zone, page.id_length)
        elif page.scanned:
            past = f" after the first {selection.offset:,}" if page.matched else ""
            Terminal().line(f"No run matches{past}, of {counted(page.scanned, 'recorded run')}.")
        else:
            write_no_runs(Terminal(), source)


def _selection(options: dict[str, Any], zone: tzinfo | None) -> Selection:
    same_names = ("agent", "agent_contains", "user", "session", "models", "tools", "scores")
    ranges = ("min_cost", "max_cost", "min_steps", "max_steps")
    tags = (tag.partition("=") for tag in options["tags"])
    where = RunFilter(
        started=period_of(options["last"], options["since"], options["until"], zone, time.time_ns()),
        tags=tuple((name, value if equals else None) for name, equals, value in tags),
        statuses=(*options["statuses"], *(UNSUCCESSFUL if options["failed"] else ())),
        has_errors=options["has_errors"] or None,
        **{name: options[name] for name in (*same_names, *ranges)},
    )
    order = (options["sort"], not options["reverse"], options["limit"], options["offset"])
    return Selection(where, options["search"], (), *order)


def _endings(source: Queryable, runs: list[RunFacts]) -> dict[str, str | None]:
    """They quote content, so they are not in the index."""
    return {run.trace_id: run.ending for run in source.each_run(r.trace_id for r in runs if r.status in UNSUCCESSFUL)}


def _write_text(terminal: Terminal, shown: list[RunSummary], more: list[str], zone: tzinfo | None, unique: int) -> None:
    costs = CostColumn(terminal, (run.spend for run in shown))
    length = next(length for length in (_SHORT_ID, 12, 32) if length >= min(unique, 32))
    rows = []
    for run in shown:
        styles = ("cyan", "bold", status_style(run.status), "dim", "", "")
        cells = zip(_cells(run, run.trace_id[:length], zone), styles, strict=True)
        rows.append([*map(terminal.text, cells), costs.cell(run.spend)])
    terminal.table([*_COLUMNS, Column(costs.title, is_number=True)], rows)
    total = Spend.total(run.spend for run in shown)
    if total.caveats() or more:
        terminal.line()
    write_caveats(terminal, total)
    for sentence in more:
        terminal.prose(sentence, "dim")


def _write_markdown(shown: list[RunSummary], more: list[str], zone: tzinfo | None) -> None:
    rows = ([*_cells(run, run.trace_id, zone), run.spend.label()] for run in shown)
    write_markdown([*_COLUMNS, Column("Cost", is_number=True)], rows)
    for sentence in (*Spend.total(run.spend for run in shown).caveats(), *more):
        print(f"\n{sentence}")


def _cells(run: RunSummary, name: str, zone: tzinfo | None) -> list[str]:
    started = f"{datetime.fromtimestamp(run.started_at_ms // 1000, zone):%Y-%m-%d %H:%M}"
    return [name, run.agent_id, run.status, started, elapsed(run.duration_ms), f"{run.step_count:,}"]


def _more(page: Page, selection: Selection) -> list[str]:
    count, offset = len(page.runs), selection.offset
    if page.matched is None:
        return ["More runs match; --limit shows them."]
    if count in (0, page.matched):
        return []
    first = "newest" if (selection.sort, selection.desc) == ("time", True) else "first"
    which = f"Runs {offset + 1:,} to {offset + count:,}" if offset else f"The {first} {count:,}"
    matching = "matching " if page.matched < page.scanned else ""
    return [f"{which} of {page.matched:,} {matching}runs; --limit shows more."]
