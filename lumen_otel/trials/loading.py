"""Read the chosen runs a batch at a time, so that a journal segment is inflated once for many of them."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lumen_otel.core.model.events import Event
from lumen_otel.core.model.run import Run
from lumen_otel.sources.directory.source import TraceDirectory
from lumen_otel.sources.protocol import Origin, RunNotFoundError
from lumen_otel.storage.journal.exchanges import Exchange

_BATCH = 32


@dataclass
class LoadedRun:
    """A source of one run, without the others of its process. It is in memory, and can be pickled."""

    run: Run
    content: dict[str, list[Exchange]]
    logged: list[Event]
    recorded_as: Origin
    problems: list[str]

    def runs(self, prefix: str = "") -> Iterator[Run]:
        if self.run.trace_id.startswith(prefix):
            yield self.run

    def find(self, name: str) -> Run:
        if name != self.run.trace_id:
            raise RunNotFoundError(f"Run {name} is not loaded")
        return self.run

    def exchanges(self, *runs: Run) -> dict[str, list[Exchange]]:
        return self.content

    def events(self, *runs: Run) -> list[Event]:
        return self.logged

    def origin(self, run: Run) -> Origin:
        return self.recorded_as


def load_runs(directory: TraceDirectory, trace_ids: Sequence[str]) -> Iterator[LoadedRun]:
    origins: dict[tuple[str, ...], Origin] = {}
    for start in range(0, len(trace_ids), _BATCH):
        runs = list(directory.each_run(trace_ids[start : start + _BATCH]))
        exchanges = directory.exchanges(*runs)
        origins = {key: origin for key, origin in origins.items() if any(key == tuple(run.segments) for run in runs)}
        for run in runs:
            if (key := tuple(run.segments)) not in origins:
                origins[key] = directory.origin(run, with_siblings=False)
            span_ids = [span.span_id for span in run.spans if span.span_id in exchanges]
            content = {span_id: list(map(_alone, exchanges.pop(span_id))) for span_id in span_ids}
            logged = directory.events(run) if run.has_events else []
            yield LoadedRun(run, content, logged, origins[key], list(directory.problems))


def _alone(exchange: Exchange) -> Exchange:
    """Without the other messages of its segment."""
    if (request := exchange.request()) is None:
        return Exchange(exchange.sent, exchange.received)
    return Exchange.of(copy.copy(exchange.sent), exchange.received, *request)
