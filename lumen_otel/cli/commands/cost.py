"""`lumen cost`: report spend by any of a call's labels, and by day or hour."""

from __future__ import annotations

from functools import partial

import click

from lumen_otel.analysis.cost.report import CostReport, spelled
from lumen_otel.analysis.cost.spend import percent
from lumen_otel.analysis.cost.tracker import CostQuestion, GroupingError, with_trials
from lumen_otel.analysis.periods import PeriodError
from lumen_otel.cli.errors import checked_settings
from lumen_otel.cli.escaping import markdown
from lumen_otel.cli.output.amounts import token_cells
from lumen_otel.cli.output.cost_view import ROWS, headline, write_report
from lumen_otel.cli.output.documents import Column, write_csv, write_json_of_sums, write_markdown
from lumen_otel.cli.output.progress import ProgressLine
from lumen_otel.cli.output.terminal import Terminal
from lumen_otel.cli.reading import (
    TABLE_FORMATS,
    format_option,
    opened,
    period_options,
    source_option,
    trace_dir_option,
    write_no_runs,
)
from lumen_otel.core.formatting import dollars
from lumen_otel.sources.directory.source import TraceDirectory
from lumen_otel.storage.trials import TrialFiles

_MAX_ANOMALIES = 10
_CSV_FIELDS = (
    *("model_calls", "input_tokens", "output_tokens", "cost_usd", "unpriced_calls", "partial_calls", "estimated_usd"),
    *("cache_read_tokens", "cache_saved_usd", "gap_count"),
)


class _SeveralKeys(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """An option of click's takes a fixed number of values, so `--by a b` is read as `--by a --by b`."""
        spread: list[str] = []
        for word in args:
            follows_a_key = spread[-2:-1] == ["--by"] or (spread and spread[-1].startswith("--by="))
            spread += ["--by", word] if follows_a_key and not word.startswith("-") else [word]
        return super().parse_args(ctx, spread)


@click.command("cost", cls=_SeveralKeys)
@period_options("24h")
@click.option(
    "--by",
    multiple=True,
    metavar="KEY...",
    help="Any of agent, model, provider, user, session, tag, tag:NAME, score:NAME, wu, node, day and hour. "
    "Several keys nest.",
)
@click.option("--reprice", is_flag=True, help="Price the calls by today's lumen.toml and table. Changes no record.")
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help=f"Names for each key, in text. Default: {ROWS}.")
@trace_dir_option
@source_option
@format_option(*TABLE_FORMATS)
def command(
    by: tuple[str, ...],
    reprice: bool,
    limit: int | None,
    trace_dir: str | None,
    location: str | None,
    output_format: str,
    **when: str | None,
) -> None:
    """Report spend, by default by agent and by model. A call counts if it started in the period."""
    keys = [key for words in by for key in words.split(",")]
    try:
        question = CostQuestion.parse(when["last"], when["since"], when["until"], when["timezone"], keys)
    except (PeriodError, GroupingError) as error:
        raise click.UsageError(str(error)) from None
    with opened(trace_dir, location) as source, ProgressLine("Repricing") as progress:
        if reprice:
            report = question.repriced(source, checked_settings().prices, progress)
        else:
            report = source.query(question.answer)
        if not reprice and isinstance(source, TraceDirectory) and TrialFiles(source.layout).folder.is_dir():
            report = source.query(partial(with_trials, report))  # which reads every call, so only if there can be any
    if output_format == "json":
        write_json_of_sums(report.as_json())
    elif output_format == "csv":
        write_csv((*(question.by if len(question.by) > 1 else ("by", "name")), *_CSV_FIELDS), report.rows())
    elif output_format == "md":
        _write_markdown(report)
    elif report.total_runs or report.other_runs:
        write_report(Terminal(), report, limit)
    else:
        write_no_runs(Terminal(), source)


def _write_markdown(report: CostReport) -> None:
    total, scope = headline(report)
    print(" ".join([f"**{total}** {scope}.", *report.caveats, *report.notes]))
    numbers = [Column(title, is_number=True) for title in ("Calls", "In", "Out", "Cost", "Share")]
    for keys in report.asked if report.spend.has_spending else ():
        print()
        rows = (
            [
                *map(spelled, names),
                *(f"{spend.calls:,}", *token_cells(spend), spend.label()),
                percent(spend.usd, report.spend.usd) if spend.usd else "",
            ]
            for names, spend in report.tables[keys].items()
        )
        write_markdown([*(Column(markdown(key[0].upper() + key[1:])) for key in keys), *numbers], rows)
    if report.anomalies:
        print("\nRuns that cost over twice the mean:\n")
    for run in report.anomalies[:_MAX_ANOMALIES]:
        print(f"- `{run.trace_id}` {markdown(run.agent_name)} cost {dollars(run.cost_usd)}: {run.reason}")
    if (hidden := report.anomaly_count - _MAX_ANOMALIES) > 0:
        print(f"- and {hidden:,} more")
