"""What the `lumen_run` fixture shows of a test's steps."""

from __future__ import annotations

from collections.abc import Mapping
from math import fsum
from typing import Any

from lumen_otel.analysis.run.content import ContentReader
from lumen_otel.analysis.run.plain_steps import Step, WithSteps, plain_step
from lumen_otel.pytest_plugin.sending import SentRequest
from lumen_otel.pytest_plugin.session import Session


class LumenRun(WithSteps):
    """The steps so far, in start order. Every value is the recording's, so a replay gives the same ones."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def send(self, app: Any, *, headers: Mapping[str, str] | None = None) -> SentRequest:
        """Hand a WSGI or ASGI app the recording's request, with these headers added."""
        return self._session.send(app, headers or {})

    @property
    def steps(self) -> list[Step]:
        spans, exchanges = self._session.steps_so_far()
        reader = ContentReader(exchanges)
        in_order = sorted(spans, key=lambda span: (span.start_ns, span.span_id))
        return [plain_step(span, reader) for span in in_order if not span.is_gap]

    @property
    def total_cost_usd(self) -> float:
        """Raises ValueError if a cost is unknown: a bound on the rest would pass for the wrong reason."""
        if gaps := [span for span in self._session.steps_so_far()[0] if span.is_gap]:
            raise ValueError(f"The cost is unknown, because Lumen could not record {gaps[0].title}.")
        steps = self.steps
        if unknown := [step.name for step in steps if step.cost_usd is None]:
            raise ValueError(f"The cost of {unknown[0]} is unknown. Give its price in lumen.toml, and record again.")
        return fsum(step.cost_usd or 0.0 for step in steps)

    def __repr__(self) -> str:
        return f"<LumenRun: {', '.join(step.name for step in self.steps) or 'no steps'}>"
