"""`lumen traces`: list the recorded runs that meet some conditions."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime, tzinfo
from typing import Any

import click

from lumen_otel.analysis.cost.spend import Spend
from lumen_otel.analysis.periods import time_zone
from lumen_otel.analysis.query.selection import UNSUCCESSFUL, Page, Selection
from lumen_otel.analysis.run.summaries import RunSummary
from lumen_otel.cli.filters import filter_options, selection_of
from lumen_otel.cli.output.amounts import CostColumn, write_caveats
from lumen_otel.cli.output.documents import Column, write_csv, write_json_list, write_markdown
from lumen_otel.cli.output.progress import ProgressLine
from lumen_otel.cli.output.terminal import Terminal, status_style
from lumen_otel.cli.reading import (
    TABLE_FORMATS,
    format_option,
    opened,
    source_option,
    trace_dir_option,
    write_no_runs,
)
from lumen_otel.core.formatting import counted, elapsed
from lumen_otel.core.model.run import TRIAL_TAG
from lumen_otel.core.model.scores import ScoreCondition
from lumen_otel.sources.queries import Queryable, RunFacts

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


@click.command("traces")
@filter_options()
@click.option("--score", "scores", multiple=True, type=ScoreCondition.parse, metavar="TEST", help=_SCORE_HELP)
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help=f"Default: {SCREENFUL}; all in json and csv.")
@click.option("--offset", type=click.IntRange(min=0), default=0, metavar="N", help="Skip this many.")
@trace_dir_option
@source_option
@format_option(*TABLE_FORMATS)
def command(trace_dir: str | None, location: str | None, output_format: str, **options: Any) -> None:
    """List the recorded runs, newest first. A run must meet every condition."""
    selection, zone = selection_of(options), time_zone(options["timezone"])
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
    agent = f"trial of {run.agent_id}" if TRIAL_TAG in run.labels.tags else run.agent_id
    return [name, agent, run.status, started, elapsed(run.duration_ms), f"{run.step_count:,}"]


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
