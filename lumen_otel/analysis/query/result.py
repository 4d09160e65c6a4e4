"""The runs that a `TraceQuery` found."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

from lumen_otel.analysis.cost.spend import Spend, rounded
from lumen_otel.core.formatting import counted
from lumen_otel.core.model.run import Run, Span
from lumen_otel.core.model.scores import scores_of
from lumen_otel.sources.queries import RunFacts


class Tokens(NamedTuple):
    prompt_tokens: int
    completion_tokens: int


class FoundRun:
    def __init__(self, facts: RunFacts, load: Callable[[str], Run]) -> None:
        self._load = load
        self.spend = Spend.total([facts.totals])
        self.trace_id = facts.trace_id
        self.agent_id = facts.agent_id
        self.status = facts.status
        self.started_at_ms = facts.start_ns // 1_000_000
        self.duration_ms = facts.duration_ms
        self.step_count = facts.step_count
        self.user_id = facts.labels.user_id or ""
        self.session_id = facts.labels.session_id or ""
        self.tags = dict(facts.labels.tags)
        self.models = facts.models
        self.total_cost_usd = rounded(self.spend.usd)  # leaves out `unpriced_calls` and `gaps`
        self.unpriced_calls = self.spend.unpriced_calls
        self.gaps = self.spend.gaps
        self.total_tokens = Tokens(self.spend.input_tokens, self.spend.output_tokens)

    @cached_property
    def run(self) -> Run:
        """Read from its files on first use."""
        return self._load(self.trace_id)

    @property
    def steps(self) -> list[Span]:
        return self.run.steps

    @property
    def scores(self) -> dict[str, float]:
        return {name: score.value for name, score in scores_of(self.run).items()}

    def __repr__(self) -> str:
        return f"<run {self.trace_id[:8]} {self.agent_id!r} {self.status} {self.spend.label()}>"


@dataclass(frozen=True)
class TraceQueryResult:
    """Its sums and groups are of `traces`: what is left after the limit and offset."""

    traces: list[FoundRun]
    total_scanned: int
    total_matched: int
    query_time_ms: float

    def __iter__(self) -> Iterator[FoundRun]:
        return iter(self.traces)

    def __len__(self) -> int:
        return len(self.traces)

    @cached_property
    def spend(self) -> Spend:
        return Spend.total(run.spend for run in self.traces)

    @property
    def total_cost_usd(self) -> float:
        """Leaves out `unpriced_calls` and `gaps`."""
        return rounded(self.spend.usd)

    @property
    def unpriced_calls(self) -> int:
        return self.spend.unpriced_calls

    @property
    def gaps(self) -> int:
        return self.spend.gaps

    @property
    def total_tokens(self) -> int:
        return self.spend.input_tokens + self.spend.output_tokens

    @property
    def success_rate(self) -> float:
        """The share that completed, from 0 to 1."""
        return sum(run.status == "completed" for run in self.traces) / max(len(self.traces), 1)

    @property
    def agents(self) -> list[str]:
        return sorted({run.agent_id for run in self.traces})

    @property
    def models(self) -> list[str]:
        return sorted({model for run in self.traces for model in run.models})

    def summary(self) -> str:
        page = f" (of {self.total_matched:,} that match)" if len(self) < self.total_matched else ""
        sums = f"{self.spend.label()}, {counted(self.total_tokens, 'token')}, {self.success_rate:.0%} completed"
        return " ".join([f"{counted(len(self), 'run')}{page}: {sums}.", *self.spend.caveats()])

    def group_by_agent(self) -> dict[str, list[FoundRun]]:
        return self._grouped(attrgetter("agent_id"))

    def group_by_status(self) -> dict[str, list[FoundRun]]:
        return self._grouped(attrgetter("status"))

    def group_by_user(self) -> dict[str, list[FoundRun]]:
        return self._grouped(attrgetter("user_id"))

    def group_by_session(self) -> dict[str, list[FoundRun]]:
        return self._grouped(attrgetter("session_id"))

    def _grouped(self, name_of: Callable[[FoundRun], str]) -> dict[str, list[FoundRun]]:
        groups: dict[str, list[FoundRun]] = {}
        for run in self.traces:
            groups.setdefault(name_of(run), []).append(run)
        return groups
