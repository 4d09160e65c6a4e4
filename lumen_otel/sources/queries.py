"""What a report may ask of a source, so that the source can filter and add up where its data is."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol, TypeVar

from lumen_otel.core.model.calendar import END_OF_TIME, Calendar
from lumen_otel.core.model.run import Labels, Run, RunStatus
from lumen_otel.core.model.scores import ScoreCondition
from lumen_otel.core.model.totals import Totals
from lumen_otel.storage.journal.exchanges import Exchange

T = TypeVar("T")

SortKey = Literal["time", "cost", "tokens", "duration", "steps"]
# What a call can be grouped by. "tag" is all its tags together, so that it falls in one group; "tag:plan" is one tag.
CALL_KEYS = ("agent", "model", "provider", "user", "session", "tag", "node")
SCORE_KEY = "score:"  # "score:solved" groups calls by their run's value for that score
Names = tuple[str | None, ...]  # one for each key; None where a call has no such label


class Period(NamedTuple):
    since_ns: int = 0
    until_ns: int = END_OF_TIME  # not included


@dataclass(frozen=True)
class RunFilter:
    """A run must meet every condition that is set. Its agent and labels are those of its outermost agent."""

    started: Period = field(default_factory=Period)
    agent: str | None = None
    agent_contains: str | None = None  # in any case
    user: str | None = None
    session: str | None = None
    tags: tuple[tuple[str, str | None], ...] = ()  # None accepts any value
    statuses: tuple[RunStatus, ...] = ()
    models: tuple[str, ...] = ()  # each is part of the name of a model that it called, in any case
    tools: tuple[str, ...] = ()
    has_errors: bool | None = None
    min_cost: float | None = None
    max_cost: float | None = None  # met only by a run whose whole cost is known
    min_steps: int | None = None
    max_steps: int | None = None
    scores: tuple[ScoreCondition, ...] = ()
    parent: str | None = None  # the id of the run that it resumes, continues or forks
    with_trials: bool = True  # False leaves out the runs that `lumen try` made


class RunFacts(NamedTuple):
    """A run without its steps or any content."""

    trace_id: str
    agent_id: str
    status: RunStatus
    start_ns: int
    duration_ms: float  # up to the last thing recorded
    step_count: int
    labels: Labels
    models: tuple[str, ...]
    totals: Totals


class RunCost(NamedTuple):
    usd: float
    trace_id: str
    agent_id: str


class RunCounts(NamedTuple):
    """Of the runs that were under way in a period, counting only their calls within it."""

    active: int
    priced: int  # those that made a call, and have a known cost
    usd: float


class Reports(Protocol):
    """Every answer of one `Reports` describes the same moment."""

    def count(self, where: RunFilter) -> int: ...

    def counts_quickly(self) -> bool:
        """Whether `count` is worth asking only to say how many more runs there are."""

    def select(
        self, where: RunFilter, sort: SortKey = "time", desc: bool = True, limit: int | None = None, offset: int = 0
    ) -> list[RunFacts]: ...

    def unique_prefix(self, trace_ids: Iterable[str]) -> int:
        """How many characters tell each of these runs from every other."""

    def spend(self, keys: Sequence[str], period: Period, calendar: Calendar | None = None) -> dict[Names, Totals]:
        """The calls that started in the period, by `keys`. With a calendar, each name ends with its day or hour."""

    def active_runs(self, period: Period) -> list[str]:
        """The ids of the runs that were under way in the period, oldest first."""

    def run_counts(self, period: Period) -> RunCounts: ...

    def score_counts(self, name: str, period: Period) -> dict[float | None, int]:
        """How many of the runs that were under way in the period have each value. None is for those without it.

        Trials' runs are left out.
        """

    def most_expensive_runs(self, period: Period, over_usd: float, limit: int) -> tuple[list[RunCost], int]:
        """The runs that spent most in the period, and how many in all spent more than `over_usd`."""


class Queryable(Protocol):
    """A source with no database of its own can answer `query` with `index.tables.query_runs`."""

    def query(self, question: Callable[[Reports], T]) -> T:
        """`question` may be called again if the first try fails, and must not itself use the source."""

    def each_run(self, trace_ids: Iterable[str]) -> Iterable[Run]:
        """These runs, in the order given, a few in memory at a time."""

    def exchanges(self, *runs: Run) -> dict[str, list[Exchange]]: ...
