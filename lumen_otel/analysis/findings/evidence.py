"""What every check reads: a run's numbered steps, their prompts, and what other usage would have cost."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Literal

from lumen_otel.analysis.cost.spend import Spend
from lumen_otel.analysis.findings.finding import Amount, Severity
from lumen_otel.analysis.findings.prompts import Prompt, PromptReader
from lumen_otel.analysis.run.replayable import can_replay, can_resume
from lumen_otel.analysis.suggested_commands import SuggestedCommands
from lumen_otel.core.model.run import Run, Span
from lumen_otel.core.model.usage import Usage
from lumen_otel.core.pricing import Pricer
from lumen_otel.storage.journal.exchanges import Exchange

_MAX_SCALE = 1.5  # beyond this, the provider counted something that is not in the text, such as images
_NOTABLE_SHARE = 0.1  # of the run's cost
tokens_of = attrgetter("tokens")


@dataclass(eq=False)
class Step:
    number: int
    span: Span
    exchanges: list[Exchange]
    prompt: Prompt | None = None
    asker: Step | None = None  # of a tool's step: the latest model call that asked for that tool

    @property
    def usage(self) -> Usage | None:
        """None unless one request was billed, with a known count of input tokens."""
        call = self.span.call
        return call.usages[0] if call and len(call.usages) == 1 and call.usages[0].input_tokens else None

    @property
    def has_content(self) -> bool:
        if self.span.kind == "llm":
            return self.prompt is not None
        return bool(self.exchanges) and self.exchanges[-1].sent.fields is not None

    @cached_property
    def scale(self) -> float:
        """Billed tokens for each token that was estimated from the prompt's text."""
        estimated = sum(map(tokens_of, self.prompt.pieces)) if self.prompt else 0.0
        billed = self.usage and self.usage.input_tokens
        return min(billed / estimated, _MAX_SCALE) if billed and estimated else 1.0


class Evidence:
    def __init__(
        self,
        run: Run,
        exchanges: dict[str, list[Exchange]],
        pricer: Pricer,
        windows: Mapping[str, int],
        where: SuggestedCommands,
    ) -> None:
        self.run = run
        self.where = where
        self.windows = windows
        self.steps = [Step(number, span, exchanges.get(span.span_id, [])) for number, span in enumerate(run.steps, 1)]
        self.model_steps = [step for step in self.steps if step.span.kind == "llm"]
        self.not_checked: list[str] = []
        self._pricer = pricer
        self._exchanges = exchanges
        self._run_usd = run.total_cost_usd
        reader = PromptReader()
        askers: dict[tuple[str | None, str], Step] = {}
        for step in self.steps:
            span = step.span
            if span.kind == "tool":
                step.asker = askers.get((span.labels.agent, span.name))
            else:
                step.prompt = reader.read(step.exchanges[-1]) if step.exchanges else None
                askers.update(((span.labels.agent, name), step) for name in (span.call.tool_calls if span.call else ()))
        if any(step.span.status == "ok" and not step.has_content for step in self.steps):
            self.not_checked.append(
                "Loops, prompt caching and oversized tool results, in steps that were recorded without content."
            )
        if any(step.prompt and step.prompt.stored_context for step in self.model_steps):
            self.not_checked.append(
                "Prompt caching and oversized tool results, in calls whose earlier turns the provider stores."
            )

    def rerun(self, verb: Literal["replay", "resume"]) -> str:
        return str(self.where.rerun(verb, self.run, self._exchanges))

    @property
    def can_replay(self) -> bool:
        return can_replay(self.run, self._exchanges)

    @cached_property
    def can_resume(self) -> bool:
        return can_resume(self.run, self._exchanges)

    @cached_property
    def already_resumed(self) -> str | None:
        """What to say in place of advice to resume."""
        if (later := self.where.resumed_as(self.run)) is None:
            return None
        return f"It was resumed as run {later.trace_id[:8]} ({later.status}): {self.where.command('show', later)}"

    def spent(self, steps: Iterable[Step], meaning: str) -> Amount:
        """What the model calls among `steps` were recorded to cost."""
        spend = Spend.of(self.run, (step.span for step in set(steps)))
        return Amount(spend.known_usd, meaning, bool(spend.estimated_usd), spend.is_complete)

    def spent_by_then(self, steps: Iterable[Step]) -> Amount:
        """For all that the run had spent, which a gap leaves incomplete."""
        spend = Spend.of(self.run, [*(step.span for step in steps), *self.run.gaps])
        return Amount(spend.known_usd, "had been spent by then", bool(spend.estimated_usd), spend.is_complete)

    def saving(self, step: Step, instead: Usage) -> float | None:
        """How much less the call would have cost with other usage, at its model's rates then."""
        call = step.span.call
        if call is None:
            return None
        was, would_be = (
            self._pricer.price(usages, provider=call.provider, host=call.host, at=step.span.start_ns / 1e9).usd
            for usages in (call.usages, [instead])
        )
        return None if was is None or would_be is None else was - would_be

    def savings(self, parts: Iterable[float | None], meaning: str) -> Amount:
        amount = Amount.total(parts, meaning, is_estimate=True)
        return replace(amount, usd=0.0) if amount.usd is not None and amount.usd < 0 else amount

    def severity_of(self, waste: Amount) -> Severity:
        return "low" if waste.usd is not None and waste.usd < _NOTABLE_SHARE * self._run_usd else "medium"


def numbers(steps: Iterable[Step]) -> tuple[int, ...]:
    return tuple(sorted({step.number for step in steps}))


def about(tokens: float) -> str:
    """An estimate is given to two digits."""
    return f"about {float(f'{tokens:.2g}'):,.0f} tokens"
