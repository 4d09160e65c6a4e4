"""Arrange a run's spans as the tree that a person wants to see, with subtotals."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from lumen_otel.analysis.cost.spend import Spend
from lumen_otel.core.model.events import Event
from lumen_otel.core.model.run import Run, Span

_WRAPPERS = ("span", "request", "process")


@dataclass(eq=False, slots=True)
class Branch:
    span: Span
    step: int | None  # its number, if it is a step
    children: list[Branch] = field(default_factory=list)
    spend: Spend = field(default_factory=Spend)  # its own, and that of all beneath it
    holds_a_step: bool = False  # or a gap


def run_tree(run: Run) -> list[Branch]:
    """The roots. Wrappers that hold no step are left out, and one around a single child gives way to it."""
    numbers = {step.span_id: number for number, step in enumerate(run.steps, 1)}
    shown = (span for span in run.spans if span.kind != "score")
    roots, parents_first = _linked([Branch(span, numbers.get(span.span_id)) for span in shown])
    for branch in reversed(parents_first):  # no recursion: spans can nest deeper than Python's stack
        branch.children = _folded(branch.children)
        branch.spend.add(run, branch.span)
        for child in branch.children:
            branch.spend.include(child.spend)
        branch.holds_a_step = (
            branch.step is not None or branch.span.kind == "gap" or any(child.holds_a_step for child in branch.children)
        )
    return _folded(roots)


def events_by_branch(run: Run, roots: list[Branch], events: Iterable[Event]) -> dict[str | None, list[Event]]:
    """Each event under the span id of the nearest branch around it, or under None."""
    branches = list(roots)
    for branch in branches:
        branches += branch.children
    holders: dict[str | None, str | None] = {branch.span.span_id: branch.span.span_id for branch in branches}
    for span in run.spans:  # parents start first
        holders.setdefault(span.span_id, holders.get(span.parent_id))
    found: dict[str | None, list[Event]] = {}
    for event in events:
        found.setdefault(holders.get(event.span_id), []).append(event)
    return found


def _linked(branches: list[Branch]) -> tuple[list[Branch], list[Branch]]:
    known = {branch.span.span_id for branch in branches}
    waiting: dict[str | None, list[Branch]] = {}
    for branch in branches:
        waiting.setdefault(branch.span.parent_id, []).append(branch)
    roots: list[Branch] = []
    placed: dict[Branch, None] = {}
    # True roots first. Whatever is left after them is in a cycle, and must still be shown.
    for root in sorted(branches, key=lambda branch: branch.span.parent_id in known):
        if root in placed:
            continue
        roots.append(root)
        pending = [root]
        while pending:
            branch = pending.pop()
            placed[branch] = None
            branch.children = [child for child in waiting.get(branch.span.span_id, ()) if child not in placed]
            pending += branch.children
    return roots, list(placed)


def _folded(branches: list[Branch]) -> list[Branch]:
    shown = []
    for branch in branches:
        if branch.span.kind not in _WRAPPERS:
            shown.append(branch)
        elif len(branch.children) == 1 and not _hides_a_failure(branch):
            shown.append(branch.children[0])
        elif branch.holds_a_step and not _repeats_an_agent(branch.span):
            shown.append(branch)
        else:
            shown += branch.children
    return shown


def _repeats_an_agent(wrapper: Span) -> bool:
    """A framework's own span for an agent or a team, beside Lumen's."""
    if wrapper.name.startswith("invoke_agent ") or wrapper.name in ("invoke_swarm", "invoke_graph"):
        return True
    return wrapper.kind == "span" and wrapper.name == wrapper.labels.agent


def _hides_a_failure(wrapper: Branch) -> bool:
    return wrapper.span.failure is not None and wrapper.children[0].span.failure is None
