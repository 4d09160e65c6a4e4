"""What a period cost, how its runs ended, where the budgets stand, and what is worth fixing."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import asdict
from itertools import islice
from typing import Literal

from lumen_otel.analysis.cost.report import CostReport, spelled
from lumen_otel.analysis.cost.spend import Spend
from lumen_otel.analysis.cost.tracker import Chart, CostQuestion
from lumen_otel.analysis.findings import RECENT_RUNS, diagnose
from lumen_otel.analysis.periods import instant
from lumen_otel.analysis.query.selection import UNSUCCESSFUL
from lumen_otel.analysis.suggested_commands import SuggestedCommands
from lumen_otel.core.config import Settings
from lumen_otel.core.formatting import dollars, signed_dollars
from lumen_otel.core.model.calendar import DAY, Calendar
from lumen_otel.core.pricing import Pricer
from lumen_otel.limits.ledger.base import LedgerError
from lumen_otel.limits.report import budget_report
from lumen_otel.sources.queries import Period, Queryable, Reports, RunFilter
from lumen_otel.web.documents.figures import Json, finding_json, spend_json

_MOST_LISTED = 6
_MOST_GROUPS = 50
_MOST_SLOTS = 366


def overview_document(source: Queryable, question: CostQuestion, key: str) -> Json:
    period = question.scope.period
    unit: Literal["day", "hour"] = "hour" if time.time_ns() - period.since_ns <= 2 * DAY else "day"

    def ask(reports: Reports) -> tuple[CostReport, Chart, int]:
        report, chart = question.charted(reports, key, unit)
        return report, chart, reports.count(RunFilter(period, statuses=UNSUCCESSFUL, with_trials=False))

    report, chart, unsuccessful = source.query(ask)
    saved, ranked = report.cache_saved_usd, report.tables[key,]
    return {
        "scope": str(report.scope),
        "spend": {**spend_json(report.spend), "caveats": report.caveats},
        "notes": report.notes,
        "total_runs": report.total_runs,
        "other_runs": report.other_runs,
        "unsuccessful_runs": unsuccessful,
        "cache_saved": signed_dollars(saved) if saved < 0 else _saving(saved, report.spend),
        "cache_read_tokens": report.spend.cache_read_tokens,
        "groups": [
            {"name": spelled(name), **spend_json(spend)} for (name,), spend in islice(ranked.items(), _MOST_GROUPS)
        ],
        "group_count": len(ranked),
        "unit": unit,
        "slots": (slots := _slots(report, chart)),
        "is_cut": sum(bool(slot["parts"]) for slot in slots) < len(report.trend),
        "outliers": [{**vars(one), "label": dollars(one.cost_usd)} for one in report.anomalies],
        "outlier_count": report.anomaly_count,
    }


def _saving(usd: float, spend: Spend) -> str:
    return dollars(usd) if not spend.saving_unknown else f"{dollars(usd)}+" if usd else "unknown"


def _slots(report: CostReport, chart: Chart) -> list[Json]:
    """The empty ones too."""
    return [
        {
            "name": name,
            "since_ms": since_ns // 1_000_000,
            "until_ms": until_ns // 1_000_000,
            "label": report.trend.get((name,), Spend()).label(),
            "parts": [
                {"series": place, "usd": total.usd, "label": total.label()}
                for place, total in chart.get((name,), {}).items()
            ],
        }
        for name, since_ns, until_ns in _calendar(report)
    ]


def _calendar(report: CostReport) -> Iterator[tuple[str, int, int]]:
    """Up to now; or for all time, the last year's worth of days from the first call to the last."""
    zone, now_ns = report.scope.zone, time.time_ns()
    calendar, at_ns, last_ns = Calendar(report.trend_unit, zone), report.scope.period.since_ns, now_ns
    if not at_ns:
        days = [instant(name or "", zone, now_ns) for (name,) in report.trend] or [now_ns]
        last_ns = max(days)
        at_ns = min(day for day in days if day > last_ns - _MOST_SLOTS * DAY)
    while at_ns <= last_ns:
        name, end_ns = calendar.slot(at_ns)
        yield name, at_ns, end_ns
        at_ns = end_ns


def findings_document(source: Queryable, period: Period, settings: Settings, where: SuggestedCommands) -> Json:
    newest = source.query(lambda reports: reports.select(RunFilter(period, with_trials=False), limit=RECENT_RUNS))
    runs = list(source.each_run(run.trace_id for run in newest))
    exchanges, pricer = source.exchanges(*runs), Pricer(settings.prices)
    found = [
        (run, one) for run in runs for one in diagnose(run, exchanges, pricer, settings.context_windows, where).findings
    ]
    found.sort(key=lambda pair: pair[1].rank())
    top = [
        {"trace_id": run.trace_id, "agent_id": run.agent_id, **finding_json(one)} for run, one in found[:_MOST_LISTED]
    ]
    return {"runs": len(runs), "count": len(found), "findings": top}


def budgets_document(settings: Settings) -> Json:
    """The limits that count dollars over a day or a month."""
    try:
        report = budget_report(settings, None) if settings.has_limits else None
    except LedgerError as error:
        return {"limits": [], "problem": f"The budget's store {error}"}
    limits = [
        {**asdict(one), "used_label": dollars(one.used), "limit_label": dollars(one.limit)}
        for one in (report.limits if report else ())
        if one.unit == "usd" and one.used is not None and not isinstance(one.limit, tuple)
    ]
    return {"limits": limits, "period": report and report.period, "problem": None}
