"""`lumen budget`: show where each limit stands."""

from __future__ import annotations

from dataclasses import asdict

import click

from lumen_otel.cli.errors import CommandError, checked_settings
from lumen_otel.cli.output.documents import Column, write_json
from lumen_otel.cli.output.terminal import Terminal
from lumen_otel.cli.reading import find_run, format_option, opened, trace_dir_option
from lumen_otel.core.formatting import counted, dollars
from lumen_otel.core.model import attributes as names
from lumen_otel.limits.accounts import period_end, run_accounts
from lumen_otel.limits.ledger.base import LedgerError
from lumen_otel.limits.report import BudgetReport, LimitStatus, budget_report
from lumen_otel.sources.protocol import RunNotFoundError

_COLUMNS = (
    Column("Rule"),
    Column("For", shrinks=True),
    Column("Limit", is_number=True),
    Column("Used", is_number=True),
    Column("Left", is_number=True),
    Column("State"),
)
_STYLES = {"ok": "green", "warning": "yellow", "exhausted": "red", "stopped": "red"}
_HOW_TO_SET = (
    "No limit is set.",
    "Dollars for each run:  LUMEN_MAX_COST_PER_RUN=0.50",
    "Dollars for a month:   LUMEN_BUDGET_USD=100",
)


@click.command("budget")
@click.argument("run", required=False)
@trace_dir_option
@format_option()
def command(run: str | None, trace_dir: str | None, output_format: str) -> None:
    """Show each limit that is set, and how much of it is used.

    The limits of a run are shown for RUN. Default: the last.
    """
    settings = checked_settings(trace_dir=trace_dir)
    run_id = _origin_of(run, trace_dir) if run or run_accounts(settings, "") else None
    try:
        report = budget_report(settings, run_id)
    except LedgerError as error:
        raise CommandError(f"The budget's store {error}") from None
    if output_format == "json":
        write_json(asdict(report))
    else:
        _write_text(Terminal(), report)


def _origin_of(name: str | None, trace_dir: str | None) -> str | None:
    """An implicit run that was split, for its size or by a pause, is counted under its first part."""
    with opened(trace_dir) as source:
        origin = None if name is None else find_run(source, name).trace_id
        seen = set()
        try:
            while origin not in seen:
                seen.add(origin)
                run = source.find(origin or "last")
                origin = run.detail(names.LIMITS_OF) or run.detail(names.CONTINUES_RUN) or run.trace_id
        except RunNotFoundError:  # there is no run, or that part has been deleted
            pass
        return origin


def _write_text(terminal: Terminal, report: BudgetReport) -> None:
    if not report.limits:
        for line in _HOW_TO_SET:
            terminal.line(line)
        return
    if amounts := [limit for limit in report.limits if limit.unit != "tools"]:
        terminal.table(_COLUMNS, [[*map(terminal.text, _cells(limit, report))] for limit in amounts])
    for limit in report.limits:
        if isinstance(limit.limit, tuple):
            terminal.prose(", ".join(limit.limit) or "no tool", lead=f"{limit.rule}: ")
    for limit in report.limits:
        whose = f"{limit.rule}, {_subject(limit, report)}"
        if limit.held:
            terminal.prose(f"{whose}: {dollars(limit.held)} is held for calls in flight.", "dim")
        if limit.presumed:
            unknown = "was reserved by calls whose cost never became known"
            terminal.prose(f"{whose}: {dollars(limit.presumed)} of what is used {unknown}.", "yellow")
    terminal.line()
    if any(limit.scope not in ("run", "step") for limit in report.limits):
        terminal.prose(f"Budgets start again on {period_end(report.period):%Y-%m-%d at %H:%M} UTC.", "dim")
    terminal.line((f"Store: {report.store}", "dim"))


def _cells(limit: LimitStatus, report: BudgetReport) -> list[tuple[str, str]]:
    amounts = [(_amount(value, limit.unit), "") for value in (limit.limit, limit.used, limit.remaining)]
    state = (limit.state or "", _STYLES.get(limit.state or "", ""))
    return [(limit.rule, "bold"), (_subject(limit, report), ""), *amounts, state]


def _subject(limit: LimitStatus, report: BudgetReport) -> str:
    if limit.scope in ("daily", "monthly"):
        return report.period
    if limit.name is None:
        return f"each {limit.scope}"
    return f"run {limit.name[:8]}" if limit.scope == "run" else limit.name


def _amount(value: object, unit: str) -> str:
    if not isinstance(value, int | float):
        return ""
    return dollars(value) if unit == "usd" else f"{value * 100:g}%" if unit == "share" else counted(int(value), "call")
