"""Runs and steps in brief, and the JSON that every front end gives of them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

from lumen_otel.analysis.cost.spend import Spend, rounded
from lumen_otel.analysis.run.unheld_tools import effects_of
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.events import Event
from lumen_otel.core.model.run import Labels, ModelCall, Run, RunStatus, Span
from lumen_otel.core.model.scores import scores_of
from lumen_otel.core.model.usage import Cost
from lumen_otel.sources.queries import RunFacts


@dataclass(frozen=True, slots=True)
class RunSummary:
    trace_id: str
    agent_id: str
    status: RunStatus
    ending: str | None
    start_ns: int
    duration_ms: float  # up to the last thing recorded
    step_count: int
    labels: Labels
    spend: Spend

    @classmethod
    def of(cls, run: Run) -> RunSummary:
        duration_ms = max(run.last_seen_ns - run.start_ns, 0) / 1e6
        facts = (run.trace_id, run.agent_id, run.status, run.ending, run.start_ns, duration_ms, len(run.steps))
        return cls(*facts, run.lead.labels, Spend.of(run))

    @classmethod
    def from_facts(cls, run: RunFacts) -> RunSummary:
        """Without `ending`, which quotes content."""
        facts = (run.trace_id, run.agent_id, run.status, None, run.start_ns, run.duration_ms, run.step_count)
        return cls(*facts, run.labels, Spend.total([run.totals]))

    @property
    def started_at_ms(self) -> int:
        return self.start_ns // 1_000_000

    def as_json(self) -> dict[str, Any]:
        return {
            "trace_id": self.trace_id,
            "agent_id": self.agent_id,
            "status": self.status,
            "ending": self.ending,
            "started_at_ms": self.started_at_ms,
            "duration_ms": self.duration_ms,
            "step_count": self.step_count,
            "total_cost_usd": rounded(self.spend.usd),
            **self.spend.as_json(),
            "user_id": self.labels.user_id,
            "session_id": self.labels.session_id,
            "tags": self.labels.tags,
        }


def newest_first(runs: Iterable[Run]) -> list[RunSummary]:
    return sorted(map(RunSummary.of, runs), key=lambda run: (run.start_ns, run.trace_id), reverse=True)


def run_json(run: Run, events: Iterable[Event]) -> dict[str, Any]:
    summary = RunSummary.of(run)
    return {
        **summary.as_json(),
        "caveats": summary.spend.caveats(),
        "parent_trace_id": run.parent_trace_id,
        "tried_trace_id": run.detail(names.TRIES),
        "events": [event.as_json() for event in events],
        "most_expensive_step": most_expensive_step(run),
        "steps": [step_json(number, step, summary.agent_id) for number, step in enumerate(run.steps, 1)],
        "commit": run.commit,
        "inputs": [input_json(number, given) for number, given in enumerate(run.inputs, 1)],
        "io": [io_json(number, call) for number, call in enumerate(run.io, 1)],
        "gaps": [gap_json(span) for span in run.spans if span.kind == "gap"],
        "scores": [score.as_json() for score in scores_of(run).values()],
    }


def input_json(number: int, given: Span) -> dict[str, Any]:
    return {
        "input": number,
        "name": given.name,
        "target": given.details.get(names.IO_TARGET),
        "preview": given.input_preview,
        "http_status": given.details.get(names.STATUS_CODE),
        "span_id": given.span_id,
        "started_at_ms": given.start_ns // 1_000_000,
    }


def io_json(number: int, call: Span) -> dict[str, Any]:
    return {
        "io": number,
        "name": call.name,
        "target": call.details.get(names.IO_TARGET),
        "status": call.status,
        "http_status": call.details.get(names.STATUS_CODE),
        "safe": names.IO_SAFE in call.details,
        "replayed": call.replayed,
        "span_id": call.span_id,
        "parent_span_id": call.parent_id,
        "started_at_ms": call.start_ns // 1_000_000,
        "duration_ms": call.duration_ms,
        "error": call.failure and {"type": call.failure.type, "message": call.failure.message},
    }


def gap_json(gap: Span) -> dict[str, Any]:
    return {
        "library": None if gap.details.get(names.GAP_CAUSE) == names.NOT_WRITTEN else gap.name,
        "host": gap.details.get(names.GAP_HOST),
        "cause": gap.details.get(names.GAP_CAUSE),
        "refused": not gap.is_gap,
        "span_id": gap.span_id,
        "parent_span_id": gap.parent_id,
        "started_at_ms": gap.start_ns // 1_000_000,
    }


def step_json(number: int, step: Span, run_agent: str) -> dict[str, Any]:
    shape: dict[str, Any] = {
        "step": number,
        "kind": step.kind,
        "name": step.name,
        "status": step.status,
        "replayed": step.replayed,
        "span_id": step.span_id,
        "parent_span_id": step.parent_id,
        "agent": step.labels.agent or run_agent,
        "started_at_ms": step.start_ns // 1_000_000,
        "duration_ms": step.duration_ms,
        "error": step.failure and {"type": step.failure.type, "message": step.failure.message},
        "input_preview": step.input_preview,
        "output_preview": step.output_preview,
    }
    if names.TOOL_UNHELD in step.details:
        shape["unheld"] = {"effects": effects_of(step), "function": step.details.get(names.TOOL_FUNCTION)}
    if step.kind != "llm":
        return shape
    call = step.call or ModelCall(step.name, Cost(None, "unpriced", note="the call did not finish"))
    return {
        **shape,
        "model": call.model,
        "provider": call.provider,
        "input_tokens": call.input_tokens,
        "output_tokens": call.output_tokens,
        "cache_read_tokens": call.cache_read_tokens,
        "cache_write_tokens": call.cache_write_tokens,
        "reasoning_tokens": call.reasoning_tokens,
        "tool_calls": list(call.tool_calls),
        "finish_reasons": list(call.finish_reasons),
        "attempts": step.call and call.attempts,
        "first_chunk_ms": call.first_chunk_ms,
        "cost_usd": call.cost.usd,
        "cost_basis": call.cost.basis,
        "price_entry": call.cost.matched,
        "cost_note": call.cost.note,
        "usages": msgspec.to_builtins(call.usages),
    }


def most_expensive_step(run: Run) -> int | None:
    """The number of the step with the highest known cost; the first, if several share it."""
    costs = {number: usd for number, step in enumerate(run.steps, 1) if (usd := step.cost_usd)}
    return max(costs, key=costs.__getitem__, default=None)
