"""How a replay went, once the program has ended."""

from __future__ import annotations

from dataclasses import dataclass

from lumen_otel.replay import messages
from lumen_otel.replay.match.loose import reported_differences
from lumen_otel.replay.plan import SharedState
from lumen_otel.replay.script import Script

_TOLERATED_SHOWN = 3
_EFFECTS_SHOWN = 10


@dataclass(frozen=True)
class ReplayOutcome:
    model_calls: int  # answered from the recording
    tool_calls: int
    saved_usd: float  # what those cost when they were recorded, where that is known
    unpriced_calls: int
    live_steps: int
    tolerated: list[str]
    matched_masks_loosely: bool
    unseen_arguments: list[str]
    divergence: str | None
    is_reconstructed: bool = False  # some answers were built from spans' messages, not served as they were recorded
    unseen_tools: tuple[str, ...] = ()  # that another library traced, and that Lumen was never asked about
    gaps: tuple[str, ...] = ()  # what the recording itself lacks
    ran: tuple[str, ...] = ()  # what the program was seen to do while it was being replayed: "wrote out.txt"
    kept_offline: tuple[str, ...] = ()  # the hosts and commands that libraries tried for themselves
    differences: tuple[str, ...] = ()  # between a loose replay's requests and those whose answers they got
    token_exchanges: tuple[str, ...] = ()  # the requests that were given a placeholder
    skipped_indexing: bool = False
    refused_beside: tuple[str, ...] = ()  # connections outside the request that was handed over

    @classmethod
    def of(cls, script: Script, shared: SharedState, *, has_finished: bool = True) -> ReplayOutcome:
        """Steps that were never asked for are a divergence only if the program had its chance to."""
        claimed, excused = shared.claimed(), set(shared.notices("excused"))
        asked = claimed - excused
        taken = [entry for entry in script.entries if entry.span.span_id in asked]
        served = [entry for entry in taken if entry.action == "serve" and entry.number is not None]
        begun = {entry.run.trace_id for entry in taken}
        missed = [
            entry
            for entry in script.entries
            if entry.is_required and entry.span.span_id not in claimed and (entry.is_own or entry.run.trace_id in begun)
        ]
        divergence = shared.divergence()
        refused = shared.notices("refused")
        if not (shared.is_handed_over() and shared.notices("unit")):  # so the program could not do without
            divergence, refused = divergence or next(iter(refused), None), []
        if divergence is None and missed and has_finished:
            divergence = messages.never_asked(missed)
            if not shared.notices("joined"):
                divergence += "\nNo Python process of the command loaded Lumen."
        return cls(
            sum(entry.span.kind == "llm" for entry in served),
            sum(entry.span.kind == "tool" for entry in served),
            sum(entry.saved_usd for entry in taken if entry.action == "serve"),
            sum(entry.span.kind == "llm" and entry.span.cost_usd is None for entry in served),
            len(shared.notices("live")),
            shared.notices("tolerated"),
            bool(shared.notices("masked")),
            list(dict.fromkeys(shared.notices("unseen"))),
            divergence,
            any(entry.is_reconstructed for entry in served),
            script.unseen_tools(claimed, begun),
            script.gaps(begun),
            tuple(dict.fromkeys(shared.notices("ran"))),
            tuple(dict.fromkeys(shared.notices("offline"))),
            reported_differences(shared),
            tuple(dict.fromkeys(shared.notices("token"))),
            bool(shared.notices("unindexed")),
            tuple(dict.fromkeys(text.partition("\n")[0] for text in refused)),
        )

    def what_ran(self) -> str | None:
        if not self.ran:
            return None
        more = len(self.ran) - _EFFECTS_SHOWN
        listed = "; ".join(self.ran[:_EFFECTS_SHOWN]) + (f"; and {more} more" if more > 0 else "")
        return f"While replaying, the program really {listed}."

    def notices(self) -> list[str]:
        """What the replay let pass."""
        lines = [f"Tolerated a difference in {text}" for text in self.tolerated[:_TOLERATED_SHOWN]]
        if (more := len(self.tolerated) - _TOLERATED_SHOWN) > 0:
            lines.append(f"Tolerated differences in {more} more steps. A strict replay refuses them.")
        lines += [f"{text} The app went on without." for text in self.refused_beside[:_TOLERATED_SHOWN]]
        if self.differences:
            lines += [*self.differences, "Those got the recorded answers. For real, they might get others."]
        if self.skipped_indexing and self.divergence is not None:
            lines.append("The replay built no search index. If the program needs one, add --allow indexing")
        if self.token_exchanges:
            lines.append(f"Tokens are never recorded, so {', '.join(self.token_exchanges)} got a placeholder.")
        if self.is_reconstructed:
            lines.append(
                "This replay is reconstructed: its answers were built from the messages on spans, "
                "and only the model and the messages of each request were compared."
            )
        if self.unseen_tools and self.divergence is None:
            lines.append(
                f"Lumen was not asked about {', '.join(self.unseen_tools[:_TOLERATED_SHOWN])}, so the tool really ran "
                "if the program called it. To have it replayed from the spans, decorate it with lumen_otel.tool."
            )
        if self.gaps and self.divergence is None:
            lines.append(
                f"The recording has a gap, so its cost is not all known: Lumen could not record {self.gaps[0]}."
            )
        if self.matched_masks_loosely:
            lines.append(
                "Masked values were matched loosely, by kind alone: the key that tells them apart is not here."
            )
        if self.unseen_arguments:
            named = ", ".join(self.unseen_arguments[:_TOLERATED_SHOWN])
            lines.append(f"Matched by class alone, so a change would go unnoticed: an object in {named}.")
        return lines
