"""A run without its content: its header, its chain and its tree."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from lumen_otel.analysis.cost.spend import Spend, percent
from lumen_otel.analysis.run.io import is_fold, tree_with_io
from lumen_otel.analysis.run.resume_chain import did_new_work, relation
from lumen_otel.analysis.run.summaries import RunSummary, most_expensive_step, step_json
from lumen_otel.analysis.run.tree import Branch
from lumen_otel.analysis.run.unheld_tools import effects_of, naming_setting
from lumen_otel.core.formatting import elapsed, shared_decimals
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.run import Run, Span
from lumen_otel.core.model.scores import scores_of, shown_value
from lumen_otel.web.documents.figures import Json, saving, spend_json, summary_json

_DETAILS = {
    "handoff_to": names.HANDOFF_TO,
    "delegated_by": names.DELEGATED_BY,
    "refused_by": names.REFUSED_BY,
    "changed": names.GRAPH_CHANGED,
    "route": names.GRAPH_ROUTE,
}


def run_document(run: Run, chain: Sequence[Run]) -> Json:
    """Events always have a row."""
    summary, walked = RunSummary.of(run), list(_walk(tree_with_io(run) or [Branch(run.lead, None)]))
    decimals = shared_decimals(branch.spend.usd for branch, _ in walked)
    return {
        **summary_json(summary),
        "parent_trace_id": run.parent_trace_id,
        "relation": relation(run),
        "chain": list(map(_link, chain)),
        "saved": saving(run),
        "scores": scores_json(run),
        "most_expensive": _most_expensive(run, summary.spend),
        "rows": [_row(run, summary.agent_id, branch, depth, decimals) for branch, depth in walked],
    }


def scores_json(run: Run) -> list[Json]:
    return [{**score.as_json(), "shown": shown_value(score.value)} for score in scores_of(run).values()]


def span_json(run: Run, span: Span) -> Json:
    """`state` is the status, with an unfinished span told apart by whether its process lives."""
    state = span.status if span.status != "unfinished" else "running" if span.writer in run.live_writers else "died"
    if state == "died" and span.kind == "io" and run.status != "crashed":
        state = "abandoned"  # it outlasted the run
    return {
        "id": span.span_id,
        "kind": span.kind,
        "name": span.call.model if span.call else span.name,
        "title": span.title,
        "state": state,
        "replayed": span.replayed,
        "offset_ms": (span.start_ns - run.start_ns) / 1e6,
        "duration_ms": span.duration_ms,
        "took": None if span.duration_ms is None or span.kind == "gap" else elapsed(span.duration_ms),
    }


def brief_step(run: Run, number: int, step: Span) -> Json:
    spend = Spend.of(run, [step])
    return {**span_json(run, step), "number": number, "cost": spend.label() if spend.calls else None}


def detail_text(span: Span, name: str) -> str:
    """A span from elsewhere may have a value of any shape there."""
    value = span.details.get(name, "")
    return ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _link(run: Run) -> Json:
    return {
        "trace_id": run.trace_id,
        "status": run.status,
        "parent_trace_id": run.parent_trace_id,
        "relation": relation(run),
        "replayed_steps": sum(step.replayed for step in run.steps),
        "did_new_work": did_new_work(run),
    }


def _row(run: Run, agent: str, branch: Branch, depth: int, decimals: int) -> Json:
    span = branch.span
    return {
        **span_json(run, span),
        "depth": depth,
        "has_children": bool(branch.children),
        "is_fold": is_fold(branch),
        "unheld": (setting := naming_setting([span])) and {"setting": setting, "effects": effects_of(span)},
        "spend": spend_json(branch.spend, decimals) if branch.spend.has_spending else None,
        "step": branch.step and step_json(branch.step, span, agent),
        "failure": span.failure and str(span.failure),
        **{key: detail_text(span, name) for key, name in _DETAILS.items()},
    }


def _walk(roots: list[Branch]) -> Iterator[tuple[Branch, int]]:
    pending = [(root, 0) for root in reversed(roots)]
    while pending:
        branch, depth = pending.pop()
        yield branch, depth
        pending += ((child, depth + 1) for child in reversed(branch.children))


def _most_expensive(run: Run, spend: Spend) -> Json | None:
    if (number := most_expensive_step(run)) is None:
        return None
    step = run.steps[number - 1]
    share = f"{percent(step.cost_usd or 0.0, spend.usd)} of the {'cost' if spend.is_complete else 'known cost'}"
    return {"step": number, "share": share}
