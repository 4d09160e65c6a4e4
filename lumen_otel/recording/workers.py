"""Keep a long-lived worker from billing everyone to the run, request or user that happened to start it.

A thread, task or child process inherits the context in which it was started, which is right for work that a run hands
off. A worker instead takes the context of whoever queued each job. Where that cannot be seen, it leaves the blocks that
have ended, as if it had been started outside them.
"""

from __future__ import annotations

import time
from contextlib import suppress
from typing import NamedTuple, cast
from weakref import ref

from opentelemetry import context as otel_context
from opentelemetry.context import Context

from lumen_otel.core.faults import contained
from lumen_otel.core.model.run import NO_LABELS, Labels
from lumen_otel.core.system.event_loops import Place, place_here
from lumen_otel.core.system.lru import LRU
from lumen_otel.recording.open_span import CURRENT_KEY, LABELS_KEY, SPAN_KEY, OpenSpan, labels_in, span_in
from lumen_otel.recording.units import UNIT_KEY, unit_in

SCOPE_KEY = otel_context.create_key("lumen-scope")
_JOB_KEY = otel_context.create_key("lumen-job")
_KEYS = (CURRENT_KEY, SPAN_KEY, LABELS_KEY, UNIT_KEY, SCOPE_KEY, _JOB_KEY)
_LOOKING_SHARE = 0.2  # of a child's time, at most, goes on reading whether its parent's run has ended

_next_looks: LRU[str, float | None] = LRU(1000)  # by trace; None once it has ended


class OpenScope:
    """One entry into a `scope()` block."""

    def __init__(self, labels: Labels, outer: Context) -> None:
        self.labels = labels  # with those that it inherits
        self.span = span_in(outer)
        self.outer = _scope_in(outer)
        self.opened_in = place_here()
        self.is_open = True


class _Job(NamedTuple):
    worker: Place
    inherited: Context  # what the worker had before its first job
    has_sender: bool
    sender: ref[Context] | None  # weak, or workers that pass jobs to each other would keep every earlier one


def changes_job(sender: Context | None) -> bool:
    """False where `take_job` would change nothing. Much quicker than finding out whether the caller is a worker."""
    if not (current := otel_context.get_current()):
        return False
    job = _own_job(current)
    is_from_the_same = job is not None and job.sender is (None if sender is None else ref(sender))
    return not is_from_the_same and not _was_opened_here(current)


def take_job(sender: Context | None) -> None:
    """A worker has taken a job, which was queued in that context. One that no run has started stays as it is."""
    current = otel_context.get_current()
    job = _own_job(current)
    inherited = current if job is None else job.inherited
    if _was_opened_here(current) or not bills_someone(inherited):
        return
    has_sender = sender is not None and bills_someone(sender)
    context = sender if sender is not None and has_sender and not _bill_alike(sender, inherited) else inherited
    taken = _Job(place_here(), inherited, has_sender, None if sender is None else ref(sender))
    otel_context.attach(Context({**context, _JOB_KEY: taken}))


def without_ended_blocks(context: Context, user: str | None = None) -> Context:
    """The same context, unless this is a worker that has outlived it. `user` is the one that a new block names."""
    if not context or not _may_have_ended(context):
        return context
    with contained("finding whom a worker works for"):
        job = _own_job(context)
        if (job is not None and job.has_sender) or not (_is_another_user(user, context) or _is_in_a_worker()):
            return context
        remaining = _still_open(context)
        if not _bill_alike(remaining, context):
            if context is otel_context.get_current():
                otel_context.attach(remaining)
            return remaining
    return context


def has_outlived(inherited: OpenSpan, context: Context) -> bool:
    """Whether this process is a worker or a server, and the run that started it has ended."""
    with contained("finding whom a worker works for"):
        return (unit_in(context) is not None or _is_in_a_worker()) and _has_ended(inherited)
    return False


def bills_someone(context: Context) -> bool:
    return bool(span_in(context) or unit_in(context)) or labels_in(context) is not NO_LABELS or _is_ended_span(context)


def _may_have_ended(context: Context) -> bool:
    """Asked for every span."""
    span, scope = span_in(context), _scope_in(context)
    if scope is not None and scope.span is span and not scope.is_open:
        return True
    if span is not None:
        return not span.is_open
    return bool(unit.ended_ns) if (unit := unit_in(context)) is not None else _is_ended_span(context)


def _still_open(context: Context) -> Context:
    values = {key: value for key, value in context.items() if key not in _KEYS}
    lineage = () if (innermost := span_in(context)) is None else innermost.lineage()
    span = next((span for span in lineage if not span.is_never_current and not _has_ended(span)), None)
    scope = _scope_in(context)
    while scope is not None and not scope.is_open:
        scope = scope.outer
    is_foreign = CURRENT_KEY in context and (innermost is None or context[CURRENT_KEY] is not innermost.span)
    if span is not None:
        values.update(span.context(Context()))
    elif is_foreign and not _is_ended_span(context):  # it may be for this very job
        values[CURRENT_KEY] = context[CURRENT_KEY]
    if scope is not None and scope.span is span:
        values.update({SCOPE_KEY: scope, LABELS_KEY: scope.labels})
    if (unit := unit_in(context)) is not None and not unit.ended_ns:
        values[UNIT_KEY] = unit
    return Context(values)


def _bill_alike(one: Context, other: Context) -> bool:
    """Within one run, a worker's steps stay beneath the span that started it."""
    first, second = span_in(one), span_in(other)
    return (
        first is not None and second is not None and (first.limits, labels_in(one)) == (second.limits, labels_in(other))
    )


def _has_ended(span: OpenSpan) -> bool:
    if span.has_ended or span.is_open:
        return span.has_ended
    from lumen_otel.sources.directory.loading import Loader  # it is another process's span

    next_look, began = _next_looks.get(span.trace_id, 0.0), time.monotonic()
    if next_look is not None and began >= next_look:
        runs = []
        with suppress(OSError):
            runs = [*Loader(span.destination.layout, lambda problem: None).load_alone(span.trace_id)]
        is_over = any(all(root.status != "unfinished" for root in run.roots) for run in runs)
        next_look = None if is_over else began + (time.monotonic() - began) / _LOOKING_SHARE
        _next_looks.put(span.trace_id, next_look)
    return next_look is None


def _was_opened_here(context: Context) -> bool:
    """A task counts as part of the code that runs its event loop."""
    thread, task = place_here()
    span, scope, unit = span_in(context), _scope_in(context), unit_in(context)
    places = [block.opened_in for block in (span, scope) if block is not None and block.is_open]
    if unit is not None and not unit.ended_ns:
        places.append(unit.opened_in)
    return (thread, task) in places or (thread, id(None)) in places


def _is_another_user(user: str | None, context: Context) -> bool:
    earlier, span = labels_in(context).user_id, span_in(context)
    if user is None or earlier is None:
        return False
    return earlier != user and (span is None or earlier != span.destination.masker.text(user))


def _is_in_a_worker() -> bool:
    from lumen_otel.recording.worker_loops import is_in_a_worker  # few programs get this far

    return is_in_a_worker()


def _is_ended_span(context: Context) -> bool:
    return getattr(context.get(CURRENT_KEY), "end_time", None) is not None


def _own_job(context: Context) -> _Job | None:
    job = cast("_Job | None", context.get(_JOB_KEY))
    return job if job is not None and job.worker == place_here() else None


def _scope_in(context: Context) -> OpenScope | None:
    return cast("OpenScope | None", context.get(SCOPE_KEY))
