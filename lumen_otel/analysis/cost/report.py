"""The answer to a question about spend, and the JSON that every front end gives of it."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, tzinfo
from typing import Any, Literal, NamedTuple

from lumen_otel.analysis.cost.spend import Spend, percent, rounded
from lumen_otel.analysis.cost.successes import SuccessCost
from lumen_otel.core.formatting import counted, dollars, signed_dollars
from lumen_otel.core.model.calendar import END_OF_TIME
from lumen_otel.core.model.run import TRIAL_TAG
from lumen_otel.sources.queries import Names, Period

Keys = tuple[str, ...]
Table = dict[Names, Spend]

TIME_KEYS = ("day", "hour")
NO_NAME = "(none)"


class Scope(NamedTuple):
    period: Period
    zone: tzinfo | None
    last: str | None  # these three as they were given
    since: str | None
    until: str | None

    @property
    def zone_name(self) -> str:
        return "local time" if self.zone is None else str(self.zone)

    def __str__(self) -> str:
        if self.last is not None:
            return "over all time" if self.last == "all" else f"in the last {self.last}"
        since, until = (
            end and end.strip() + (" ago" if end.strip()[-1].lower() in "smnhdw" else "") for end in self[3:]
        )
        ends = f"from {since} to {until}" if since and until else f"since {since}" if since else f"up to {until}"
        return f"{ends} ({self.zone_name})"


@dataclass(frozen=True)
class CostAnomaly:
    trace_id: str
    agent_name: str
    cost_usd: float
    multiplier: float
    reason: str


@dataclass(frozen=True)
class CostReport:
    """Dollars are those that are known; `unpriced_calls`, `gaps` and `caveats` say what they leave out."""

    scope: Scope
    spend: Spend
    total_runs: int
    other_runs: int  # outside the period; counted only when it holds none
    asked: tuple[Keys, ...]
    tables: dict[Keys, Table]  # those asked for, each of their keys alone, agent and model; each sums to `spend`
    trend_unit: Literal["day", "hour"]
    trend: Table
    anomalies: list[CostAnomaly]  # the most expensive of `anomaly_count`
    anomaly_count: int
    recorded: Spend | None = None  # what the records say, if this report is repriced
    scores: tuple[SuccessCost, ...] = ()  # one for each key that is a score
    trials: Spend | None = None  # the part of `spend` that trials made, if that was asked

    @property
    def total_usd(self) -> float:
        return rounded(self.spend.usd)

    @property
    def total_prompt_tokens(self) -> int:
        return self.spend.input_tokens

    @property
    def total_completion_tokens(self) -> int:
        return self.spend.output_tokens

    @property
    def unpriced_calls(self) -> int:
        return self.spend.unpriced_calls

    @property
    def gaps(self) -> int:
        return self.spend.gaps

    @property
    def estimated_usd(self) -> float:
        return rounded(self.spend.estimated_usd)

    @property
    def cache_saved_usd(self) -> float:
        return rounded(self.spend.cache_saved_usd)

    @property
    def caveats(self) -> list[str]:
        spend, sentences = self.spend, self.spend.caveats()
        if 0 < spend.unpriced_calls < spend.calls:
            share = percent(spend.unpriced_calls, spend.calls)
            if spend.partial or spend.gaps:
                sentences.insert(1, f"No cost is known for {share} of the calls.")
            else:
                sentences[0] = f"{sentences[0][:-1]}, {share} of all calls."
        return sentences

    @property
    def notes(self) -> list[str]:
        """What helps to read the total, though nothing is missing from it."""
        spend, sentences = self.spend, [sentence for score in self.scores for sentence in score.sentences()]
        if (before := self.recorded) is not None:
            change = rounded(spend.usd) - rounded(before.usd)
            difference = f" ({signed_dollars(change)})" if before.known_usd is not None and change else ""
            sentences.append(f"Repriced by today's settings. As recorded: {before.label()}{difference}.")
        if self.trials is not None and self.trials.calls > self.trials.replayed:
            sentences.append(f"Trials spent {self.trials.label()} of it: lumen cost --by tag:{TRIAL_TAG}")
        sentences += _about_caching(spend)
        if spend.replayed:
            sentences.append(f"Replayed at no cost: {counted(spend.replayed, 'call')}.")
        if spend.split:
            sentences.append(f"Billed at several models, and split between them: {counted(spend.split, 'call')}.")
        return sentences

    @property
    def by_agent(self) -> dict[str, float]:
        return self.by("agent")

    @property
    def by_model(self) -> dict[str, float]:
        return self.by("model")

    def by(self, key: str) -> dict[str, float]:
        """A name with no known cost is absent, since 0.0 would call it free. `rows` has it."""
        found: dict[str, float] = {}
        for (name,), spend in self.tables[key,].items():
            if (usd := spend.known_usd) is not None:
                found[spelled(name)] = found.get(spelled(name), 0) + usd
        return found

    def rows(self) -> list[dict[str, Any]]:
        return [
            {
                "by": " ".join(keys),
                "name": " / ".join(map(spelled, names)),
                **dict(zip(keys, names, strict=True)),
                "cost_usd": spend.known_usd,
                **_details(spend),
            }
            for keys in self.asked
            for names, spend in self.tables[keys].items()
        ]

    def as_json(self) -> dict[str, Any]:
        since_ns, until_ns = self.scope.period
        return {
            "last": self.scope.last,
            "since_ms": since_ns // 1_000_000 or None,
            "until_ms": None if until_ns == END_OF_TIME else until_ns // 1_000_000,
            "timezone": self.scope.zone and str(self.scope.zone),
            "total_usd": self.total_usd,
            "total_runs": self.total_runs,
            **_details(self.spend),
            "caveats": self.caveats,
            "notes": self.notes,
            **({} if self.trials is None else {"trials_usd": self.trials.known_usd}),
            "recorded_usd": self.recorded and self.recorded.known_usd,
            **{f"by_{keys[0]}": self.by(keys[0]) for keys in self.tables if len(keys) == 1},
            **({"scores": [score.as_json() for score in self.scores]} if self.scores else {}),
            "groups": self.rows(),
            "trend": [{self.trend_unit: name, "cost_usd": spend.known_usd} for (name,), spend in self.trend.items()],
            "anomalies": [vars(anomaly) for anomaly in self.anomalies],
            "anomaly_count": self.anomaly_count,
        }


def spelled(name: str | None) -> str:
    return NO_NAME if name is None else name


def in_order(keys: Keys, table: Table) -> Table:
    """Days and hours come in time order, and other names by cost. Each key orders the rows within the last."""
    subtotals: dict[Names, float] = {}
    for names, spend in table.items():
        for depth, key in enumerate(keys, 1):
            if key not in TIME_KEYS:
                subtotals[names[:depth]] = subtotals.get(names[:depth], 0.0) + spend.usd
    ranks = {names: -rounded(usd) for names, usd in subtotals.items()}

    def place(names: Names) -> list[tuple[float, str]]:
        return [
            (_when(name) if key == "hour" else ranks.get(names[:depth], 0.0), name or "")
            for depth, (key, name) in enumerate(zip(keys, names, strict=True), 1)
        ]

    return {names: table[names] for names in sorted(table, key=place)}


def _when(hour: str | None) -> float:
    return datetime.fromisoformat(hour or "").timestamp()


def _details(spend: Spend) -> dict[str, Any]:
    return {
        **spend.as_json(),
        "replayed_calls": spend.replayed,
        "cache_read_tokens": spend.cache_read_tokens,
        "cache_saved_usd": rounded(spend.cache_saved_usd),
        "cache_saving_unknown_calls": spend.saving_unknown,
    }


def _about_caching(spend: Spend) -> list[str]:
    saved, sentences = rounded(spend.cache_saved_usd), []
    if saved > 0:
        share = percent(saved, saved + spend.usd)
        sentences.append(f"Caching saved {dollars(saved)}, {share} of the cost without it.")
    elif saved < 0:
        sentences.append(f"Caching cost {dollars(-saved)} extra: its writes cost more than its reads saved.")
    if spend.saving_unknown:
        sentences.append(f"What caching saved is not known for {counted(spend.saving_unknown, 'call')}.")
    return sentences
