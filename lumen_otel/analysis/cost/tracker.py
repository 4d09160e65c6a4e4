"""Report what was spent in a period, grouped by any of a call's labels and by time."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import tzinfo
from operator import itemgetter
from typing import Literal

from msgspec import structs

from lumen_otel.analysis.cost.report import TIME_KEYS, CostAnomaly, CostReport, Keys, Scope, Table, in_order
from lumen_otel.analysis.cost.spend import Spend, rounded
from lumen_otel.analysis.cost.successes import SuccessCost
from lumen_otel.analysis.periods import period_of, time_zone
from lumen_otel.analysis.reader import Reader
from lumen_otel.core.formatting import dollars
from lumen_otel.core.model.calendar import Calendar
from lumen_otel.core.model.prices import CustomPrice
from lumen_otel.core.model.run import TRIAL_TAG, Run, Span
from lumen_otel.core.model.totals import Totals
from lumen_otel.core.model.usage import READ_IN_PART
from lumen_otel.core.pricing import Pricer
from lumen_otel.core.pricing.breakdown import CostBreakdown
from lumen_otel.sources.directory.index.tables import query_runs
from lumen_otel.sources.queries import CALL_KEYS, SCORE_KEY, Names, Period, Queryable, Reports, RunCounts, RunFilter


def repriced(run: Run, pricer: Pricer) -> Run:
    return replace(run, spans=[_repriced(span, pricer) for span in run.spans])


def _repriced(span: Span, pricer: Pricer) -> Span:
    """What a provider said that it charged stands, as does a call with no usage to price."""
    call = span.call
    if call is None or not call.usages or span.replayed or call.cost.basis == "reported":
        return span
    usages, cost = pricer.price_call(call.usages, span.name, call.provider, call.host, span.start_ns / 1e9)
    if call.attempts > len(call.usages) and call.cost.basis == "partial" and cost.usd is not None:
        cost = structs.replace(
            cost, basis="partial"
        )  # an attempt that got no answer may have been billed, at any price
    if cost.usd is not None and (call.cost.note or "").startswith(READ_IN_PART):
        cost = structs.replace(cost, basis="partial", note=READ_IN_PART)
    return structs.replace(span, call=structs.replace(call, cost=cost, usages=tuple(usages)))


ANOMALY_MULTIPLIER = 2.0
ANOMALY_MIN_USD = 0.01
MOST_ANOMALIES = 100
NAMED_SERIES = 5  # in a chart; the other names share one more
_ANOMALIES_BESIDE_A_CHART = 6
_ALWAYS = (("agent",), ("model",))
_MOST_DAYS_BY_HOUR = 2
_TAG_KEYS = {"wu": "tag:wu"}  # tags with a key of their own

Chart = dict[Names, dict[int, Spend]]  # by day or hour, then by series
_Trend = tuple[Literal["day", "hour"], Table]


class GroupingError(ValueError):
    """Spend cannot be grouped that way. The message names the key."""


def with_trials(report: CostReport, reports: Reports) -> CostReport:
    by_trial = reports.spend([f"tag:{TRIAL_TAG}"], report.scope.period)
    return replace(report, trials=Spend.total(totals for (trial_id,), totals in by_trial.items() if trial_id))


class CostTracker(Reader):
    def report(
        self,
        last: str | None = None,
        *,
        since: str | None = None,
        until: str | None = None,
        timezone: str | None = None,
        by: str | Sequence[str] = (),
        reprice: bool = False,
    ) -> CostReport:
        """As `lumen cost`; with no period, the last 24h. A bad duration, date, zone or key is a ValueError."""
        question = CostQuestion.parse(last, since, until, timezone, [by] if isinstance(by, str) else by)
        with self._reading() as source:
            return question.repriced(source, self._prices) if reprice else source.query(question.answer)


@dataclass(frozen=True)
class CostQuestion:
    """A call counts if it started in the period, whenever its run did."""

    scope: Scope
    by: Keys = ()

    @classmethod
    def parse(
        cls,
        last: str | None = None,
        since: str | None = None,
        until: str | None = None,
        timezone: str | None = None,
        by: Iterable[str] = (),
        now_ns: int | None = None,
    ) -> CostQuestion:
        if last is None and since is None and until is None:
            last = "24h"
        zone = time_zone(timezone)
        period = period_of(last, since, until, zone, now_ns or time.time_ns())
        scope = Scope(period, zone, last and str(last).strip().lower(), since, until)
        return cls(scope, tuple(dict.fromkeys(map(_checked_key, by))))

    def answer(self, reports: Reports) -> CostReport:
        period, zone = self.scope.period, self.scope.zone
        asked = (self.by,) if self.by else _ALWAYS
        tables = {keys: _table(reports, keys, period, zone) for keys in asked}
        for index, key in enumerate(self.by if len(self.by) > 1 else ()):
            tables[key,] = _regrouped(tables[self.by], (key,), itemgetter(slice(index, index + 1)))
        for keys in _ALWAYS:
            if keys not in tables:
                tables[keys] = _table(reports, keys, period, zone)
        report = self._report(reports, asked, tables, tables["model",], self._trend(reports, tables), MOST_ANOMALIES)
        costs = (SuccessCost.of(reports, key, period) for key in self.by if key.startswith(SCORE_KEY))
        return replace(report, scores=tuple(costs))

    def _report(
        self,
        reports: Reports,
        asked: tuple[Keys, ...],
        tables: dict[Keys, Table],
        whole: Table,
        trend: _Trend,
        most_anomalies: int,
    ) -> CostReport:
        period = self.scope.period
        counts = reports.run_counts(period)
        return CostReport(
            self.scope,
            Spend.total(whole.values()),
            counts.active,
            0 if counts.active else reports.count(RunFilter()),
            asked,
            tables,
            *trend,
            *_anomalies(reports, period, counts, most_anomalies),
        )

    def charted(self, reports: Reports, key: str, unit: Literal["day", "hour"]) -> tuple[CostReport, Chart]:
        """A brief report by one key alone, and its days or hours."""
        period = self.scope.period
        cells = reports.spend([key], period, Calendar(unit, self.scope.zone))
        ranked = _regrouped(cells, (key,), itemgetter(slice(1)))
        places = {name: min(place, NAMED_SERIES) for place, (name,) in enumerate(ranked)}
        parts: dict[Names, dict[int, list[Totals]]] = {}
        for names, totals in cells.items():
            parts.setdefault(names[1:], {}).setdefault(places[names[0]], []).append(totals)
        chart = {slot: {place: Spend.total(one[place]) for place in sorted(one)} for slot, one in parts.items()}
        trend = in_order((unit,), {slot: Spend.total(series.values()) for slot, series in chart.items()})
        return self._report(
            reports, ((key,),), {(key,): ranked}, ranked, (unit, trend), _ANOMALIES_BESIDE_A_CHART
        ), chart

    def repriced(
        self, source: Queryable, prices: Mapping[str, CustomPrice], progress: Callable[[int, int], None] | None = None
    ) -> CostReport:
        period, pricer = self.scope.period, Pricer(prices)
        recorded = Spend()
        trace_ids, everything = source.query(lambda reports: (reports.active_runs(period), reports.count(RunFilter())))

        def runs() -> Iterator[Run]:
            for done, run in enumerate(source.each_run(trace_ids), 1):
                within = (step for step in run.spans if period.since_ns <= step.start_ns < period.until_ns)
                recorded.include(Spend.of(run, within))
                yield repriced(run, pricer)
                if progress:
                    progress(done, len(trace_ids))

        report = query_runs(runs(), self.answer, CostBreakdown(pricer=pricer))
        return replace(report, recorded=recorded, other_runs=0 if report.total_runs else everything)

    def _trend(self, reports: Reports, tables: dict[Keys, Table]) -> _Trend:
        def by(unit: str) -> Table:
            return tables.get((unit,)) or _table(reports, (unit,), self.scope.period, self.scope.zone)

        days = by("day")
        return ("hour", by("hour")) if len(days) <= _MOST_DAYS_BY_HOUR else ("day", days)


def _checked_key(given: str) -> str:
    kind, colon, tag = given.strip().partition(":")
    keys = (*CALL_KEYS, *_TAG_KEYS, *TIME_KEYS)
    kind = kind.lower()
    if not (kind in ("tag", "score") and tag if colon else kind in keys):
        raise GroupingError(f"{given!r} is not a key; choose from {', '.join((*keys, 'tag:NAME', 'score:NAME'))}")
    return kind + colon + tag.encode(errors="backslashreplace").decode()  # an argument need not be UTF-8


def _table(reports: Reports, keys: Keys, period: Period, zone: tzinfo | None) -> Table:
    labels = [key for key in keys if key not in TIME_KEYS]
    calendar = Calendar("hour" if "hour" in keys else "day", zone) if len(labels) < len(keys) else None
    # The source puts the day or hour last, and an hour's name starts with its day's.
    places = [(labels.index(key) if key in labels else -1, 10 if key == "day" else None) for key in keys]

    def rearranged(names: Names) -> Names:
        return tuple([(name := names[place]) and name[:length] for place, length in places])

    return _regrouped(reports.spend([_TAG_KEYS.get(key, key) for key in labels], period, calendar), keys, rearranged)


def _regrouped(sums: Mapping[Names, Totals], keys: Keys, rename: Callable[[Names], Names]) -> Table:
    parts: dict[Names, list[Totals]] = {}
    for names, totals in sums.items():
        parts.setdefault(rename(names), []).append(totals)
    return in_order(keys, {names: Spend.total(group) for names, group in parts.items()})


def _anomalies(reports: Reports, period: Period, counts: RunCounts, most: int) -> tuple[list[CostAnomaly], int]:
    if counts.usd <= 0:
        return [], 0
    mean = rounded(counts.usd / counts.priced)
    # The margin keeps float noise from deciding whether a run is at a threshold or over it.
    threshold = max(ANOMALY_MULTIPLIER * mean * (1 + 1e-9), ANOMALY_MIN_USD * (1 - 1e-9))
    most_expensive, count = reports.most_expensive_runs(period, threshold, most)
    return [
        CostAnomaly(trace_id, agent, rounded(usd), usd / mean, f"{usd / mean:.1f} times the mean run, {dollars(mean)}")
        for usd, trace_id, agent in most_expensive
    ], count
