"""Findings about work that was cut short: crashes, truncated answers and refusals."""

from __future__ import annotations

from collections.abc import Iterator

from lumen_otel.analysis.findings.evidence import Evidence, Step, numbers
from lumen_otel.analysis.findings.finding import Finding, brief
from lumen_otel.core.dialects import dialect_of
from lumen_otel.core.formatting import counted
from lumen_otel.core.model import attributes as names

_OUT_OF_WINDOW = "model_context_window_exceeded"
_OUT_OF_TOKENS = frozenset({"length", "max_tokens", "max_output_tokens", "model_length", _OUT_OF_WINDOW})
_NO_RESUME = "It cannot be resumed, since the record lacks some steps' exact requests or answers."
_NO_REPLAY = (
    "It cannot be replayed, since the record lacks some steps' requests or answers. "
    "To have them next time, use lumen run with LUMEN_CONTENT_CAPTURE=full."
)
_REMEDIES = {  # for the rules that refuse a call because a limit cannot be checked
    "unpriced": "give the model a price",
    "budget_store": "mend the budget's store",
    "settings": "correct the settings",
}


def crashes(evidence: Evidence) -> Iterator[Finding]:
    run, steps = evidence.run, evidence.steps
    if (status := run.status) not in ("crashed", "failed"):
        return
    replay, resume = evidence.rerun("replay"), evidence.rerun("resume")
    if status == "crashed":
        culprits = sorted((step for step in steps if step.span.status == "unfinished"), key=_tools_first)
        detail = "Its process died without ending the run."
        fix = f"Go on without paying again: {resume}" if evidence.can_resume else f"Run it again. {_NO_RESUME}"
        if culprits and culprits[0].span.kind == "tool":
            detail += " The tool may or may not have had its effect."
            fix = f"Find out whether the tool took effect, then {fix[0].lower()}{fix[1:]}"
        elif run.io_in_flight:
            detail += " What it was waiting for may or may not have had its effect."
            fix = f"Find out whether that took effect, then {fix[0].lower()}{fix[1:]}"
        fix = evidence.already_resumed or fix
    else:
        culprits = []
        detail = f"Its last step {'failed too' if steps[-1].span.failure else 'did not fail'}." if steps else ""
        lack = "It cannot be replayed, since it has a gap." if run.gaps else _NO_REPLAY
        fix = f"Reproduce it at no cost: {replay}" if evidence.can_replay else lack
    culprits = culprits or steps[-1:]
    yield Finding(
        "crash" if status == "crashed" else "failure",
        "critical" if status == "crashed" else "high",
        culprits[0].number if culprits else None,
        numbers(culprits),
        f"The run {brief(run.ending or status, 200)}",
        detail,
        evidence.spent_by_then(steps),
        fix,
    )


def _tools_first(step: Step) -> bool:
    return step.span.kind != "tool"


def _ran_out_of_tokens(step: Step, reasons: tuple[str, ...]) -> bool:
    # A span from another library has no dialect, and may use any provider's word.
    conventional = dialect_of(step.exchanges[-1].sent.api).finish_reasons if step.exchanges else {}
    return any(conventional.get(reason, reason).lower() in _OUT_OF_TOKENS for reason in reasons)


def truncated_answers(evidence: Evidence) -> Iterator[Finding]:
    by_model: dict[str, list[Step]] = {}
    for step in evidence.model_steps:
        call = step.span.call
        # A limit of one token is a way to classify, or to warm a cache.
        if call and _ran_out_of_tokens(step, call.finish_reasons) and call.output_tokens != 1:
            by_model.setdefault(step.span.name, []).append(step)
    for model, steps in by_model.items():
        calls = [step.span.call for step in steps if step.span.call]
        first, in_tool_call = calls[0], any(call.tool_calls for call in calls)
        detail = f"{'Step' if len(first.finish_reasons) == 1 else 'The answers of step'} {steps[0].number} stopped"
        detail += f" after {counted(first.output_tokens, 'output token')}" if first.output_tokens else ""
        detail += f", {first.reasoning_tokens:,} of them reasoning." if first.reasoning_tokens else "."
        yield Finding(
            "truncated_answer",
            "high" if in_tool_call else "medium",
            steps[0].number,
            numbers(steps),
            f"{counted(len(steps), 'answer')} from {model} ran out of tokens",
            detail + (" A tool call that is cut off has broken arguments." if in_tool_call else ""),
            evidence.spent(steps, "was spent on what was cut off"),
            "Shorten the prompt: it left no room in the window for the answer."
            if _OUT_OF_WINDOW in first.finish_reasons
            else "Raise the call's maximum of output tokens, or ask for a shorter answer.",
        )


def refusals(evidence: Evidence) -> Iterator[Finding]:
    alike: dict[tuple[str, str, str], list[Step]] = {}
    for step in evidence.steps:
        span = step.span
        if span.status == "refused" and (rule := span.details.get(names.REFUSED_BY, "a limit")) != "replay":
            alike.setdefault((span.kind, span.name, rule), []).append(step)
    for (kind, name, rule), steps in alike.items():
        first, is_tool = steps[0], kind == "tool"
        times = f" {len(steps):,} times" if len(steps) > 1 else ""
        resume = f"then: {evidence.rerun('resume')}" if evidence.can_resume else "then run it again."
        if is_tool:
            fix = f"If the rule is right, stop offering the model this call. If not, change the rule, {resume}"
        else:
            fix = f"If the run should go on, {_REMEDIES.get(rule, 'raise the limit')}, {resume}"
        yield Finding(
            "refused_tool" if is_tool else "refused_call",
            "high",
            first.number,
            numbers(steps),
            f"{brief(first.span.title, 60) if is_tool else f'A call to {name}'} was refused{times} by {rule}",
            brief((first.span.failure and first.span.failure.message) or "", 300),
            evidence.spent((step.asker for step in steps if step.asker), "was spent on asking for it")
            if is_tool
            else evidence.spent_by_then(evidence.steps[: first.number - 1]),
            evidence.already_resumed or fix,
        )
