"""The options that choose runs."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from functools import reduce
from typing import Any, get_args

import click

from lumen_otel.analysis.periods import PeriodError, period_of, time_zone
from lumen_otel.analysis.query.selection import UNSUCCESSFUL, Selection
from lumen_otel.cli.reading import F, period_options
from lumen_otel.core.model.run import RunStatus
from lumen_otel.sources.queries import RunFilter, SortKey


def checked_dollars(ctx: click.Context, option: click.Parameter, usd: float | None) -> float | None:
    if usd is not None and not 0 <= usd < math.inf:
        raise click.BadParameter(f"{usd} is not an amount of dollars")
    return usd


def filter_options(*, model: str = "--model", max_cost: str = "--max-cost") -> Callable[[F], F]:
    """A command that has another use for one of these two flags renames it. It adds `limit` and `scores` itself."""
    options: tuple[Callable[[F], F], ...] = (
        click.option("--agent", metavar="NAME"),
        click.option("--agent-contains", metavar="TEXT"),
        click.option("--user", metavar="ID"),
        click.option("--session", metavar="ID"),
        click.option("--tag", "tags", multiple=True, metavar="NAME[=VALUE]"),
        click.option(
            "--status", "statuses", multiple=True, type=click.Choice(get_args(RunStatus), case_sensitive=False)
        ),
        click.option("--failed", is_flag=True, help="Failed, crashed or stopped."),
        click.option(model, "models", multiple=True, metavar="TEXT", help="Called a model with this in its name."),
        click.option("--tool", "tools", multiple=True, metavar="NAME", help="Called this tool."),
        click.option("--has-errors", is_flag=True, help="A step raised an error, whatever the run's status."),
        click.option("--min-cost", type=float, callback=checked_dollars, metavar="USD"),
        click.option(max_cost, "max_cost", type=float, callback=checked_dollars, metavar="USD"),
        click.option("--min-steps", type=click.IntRange(min=0), metavar="N"),
        click.option("--max-steps", type=click.IntRange(min=0), metavar="N"),
        click.option("--search", multiple=True, metavar="TEXT", help="In messages, answers, tool values and errors."),
        period_options("all"),
        click.option(
            "--sort", type=click.Choice(get_args(SortKey)), default="time", help="Greatest first. Default: time."
        ),
        click.option("--reverse", is_flag=True, help="Least first."),
    )
    return lambda function: reduce(lambda decorated, option: option(decorated), reversed(options), function)


def selection_of(options: dict[str, Any]) -> Selection:
    try:
        zone = time_zone(options["timezone"])
        started = period_of(options["last"], options["since"], options["until"], zone, time.time_ns())
    except PeriodError as error:
        raise click.UsageError(str(error)) from None
    same_names = ("agent", "agent_contains", "user", "session", "models", "tools", "scores")
    ranges = ("min_cost", "max_cost", "min_steps", "max_steps")
    tags = (tag.partition("=") for tag in options["tags"])
    where = RunFilter(
        started=started,
        tags=tuple((name, value if equals else None) for name, equals, value in tags),
        statuses=(*options["statuses"], *(UNSUCCESSFUL if options["failed"] else ())),
        has_errors=options["has_errors"] or None,
        **{name: options[name] for name in (*same_names, *ranges)},
    )
    order = (options["sort"], not options["reverse"], options["limit"], options.get("offset", 0))
    return Selection(where, options["search"], (), *order)
