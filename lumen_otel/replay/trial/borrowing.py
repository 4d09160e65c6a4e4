"""Find an answer in other runs: a read-only tool's result, or a live call that an interrupted trial has paid for."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from lumen_otel.analysis.run import replayable
from lumen_otel.core.model.run import Span
from lumen_otel.replay.entry import Entry
from lumen_otel.replay.match.matcher import Matcher
from lumen_otel.replay.script import Script
from lumen_otel.storage.requests.request_key import RequestKey


def borrowed(script: Script, matcher: Matcher, name: str, asked: RequestKey) -> Entry | None:
    """The first whose call was the very same, and went well."""
    assert script.plan.trial is not None

    def is_its_tool(step: Span) -> bool:
        return step.kind == "tool" and matcher.is_same_name(step.name, name)

    calls = _answered(script, script.plan.trial.other_runs, is_its_tool)
    return next((entry for entry in calls if not any(matcher.differences_from(entry, asked))), None)


def paid_before(script: Script, matcher: Matcher, asked: RequestKey) -> Entry | None:
    """Each is given once. Times and ids may differ, since the program has made them anew."""
    assert script.plan.trial is not None
    calls = _answered(script, script.plan.trial.paid_runs, lambda step: step.kind == "llm" and not step.replayed)
    return next((entry for entry in calls if matcher.is_like(entry, asked) and matcher.take(entry)), None)


def _answered(script: Script, trace_ids: Iterable[str], is_wanted: Callable[[Span], bool]) -> Iterator[Entry]:
    """One run is in memory at a time."""
    for trace_id in trace_ids:
        with suppress(ValueError, OSError):  # it has been deleted since it was chosen
            run = script.directory.find(trace_id)
            steps = [step for step in run.steps if step.status == "ok" and is_wanted(step)]
            exchanges = script.directory.exchanges(run) if steps else {}
            for step in steps:
                entry = Entry(step, run, None, f"{trace_id[:8]}:", replayable.servable(step, exchanges), is_own=False)
                if entry.is_askable and not entry.why_unanswerable:
                    yield entry
