"""Decide, for each recorded step, what happens when the program asks for it again."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from functools import cached_property
from typing import Literal

from msgspec.structs import replace

from lumen_otel.analysis.export.lineage import Generation, generations
from lumen_otel.analysis.run import replayable
from lumen_otel.analysis.run.inputs import RecordedInput, inputs_of
from lumen_otel.core.config import load_settings
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.run import STEP_KINDS, Run, Span, total_cost
from lumen_otel.core.system import shell
from lumen_otel.replay import preflight
from lumen_otel.replay.entry import Action, Entry
from lumen_otel.replay.io_script import IoEntry, io_entries
from lumen_otel.replay.plan import DecisionNeededError, Plan, ReplayError
from lumen_otel.replay.repeats import ToolRules
from lumen_otel.replay.unheld_steps import with_derived
from lumen_otel.replay.ways import explain
from lumen_otel.sources.directory.source import TraceDirectory
from lumen_otel.sources.files.bundle import ExportedFile
from lumen_otel.sources.open import is_url, open_run
from lumen_otel.sources.protocol import Source
from lumen_otel.storage.journal.callees import WEBSOCKET, LangChainModel
from lumen_otel.storage.journal.records import Received
from lumen_otel.storage.requests.served import HTTP_API, TASK_API

_NOT_RESUMABLE = {
    "running": "is still running.",
    "incomplete": "has spans missing, so the steps that were in flight are unknown. Resume it where it was recorded.",
    "completed": "completed, so there is nothing to resume. To run it again offline: {replay} -- {command}",
    "paused": "is paused at a LangGraph interrupt. Continue its thread from the program, with Command(resume=...).",
}
_CALLING_AN_SDK = ("ChatOpenAI", "AzureChatOpenAI", "ChatAnthropic")  # which exported spans do not say


class Script:
    """Raises ReplayError if the plan cannot be carried out."""

    def __init__(self, plan: Plan, source: Source | None = None) -> None:
        """`source` is the plan's, if it is open already."""
        try:
            opened = (source, source.find(plan.run)) if source else open_run(plan.run, plan.trace_dir, plan.source)
            self.source, self.run = opened
            self.generations = generations(self.source, self.run, with_ancestors=plan.mode == "resume")
            self.generations = [generation.on_steady_clock() for generation in self.generations]
            self.run = self.generations[0].run
            if plan.is_alone:
                self.generations[0].origin.siblings.clear()
            runs = [run for generation in self.generations for run in generation.runs]
            self.exchanges = self.source.exchanges(*runs)
        except (ValueError, OSError) as error:
            raise ReplayError(str(error)) from None
        self.origin = self.generations[0].origin
        self.rules = ToolRules(plan, load_settings())
        is_file = isinstance(self.source, ExportedFile)
        self.name = shell.quote(plan.run) if is_file else self.run.trace_id[:8]
        # For the program's processes, to which "last" or a relative path could mean something else.
        self.plan = replace(plan, run=os.path.abspath(plan.run) if is_file else self.run.trace_id)
        own_runs = [run for run in self.generations[0].runs if run.trace_id in self.generations[0].own_ids]
        self.given = next(filter(None, map(self._unit_of, own_runs)), None)  # a server's request, or a task
        self.plan = replace(self.plan, hands_over=plan.hands_over and self.given is not None)
        self.other_units = self._other_units() if self.plan.hands_over else set()
        self._named_source: str | None = None  # for the advice in messages
        if plan.source is not None and not is_file:
            location = plan.source if is_url(plan.source) else os.path.abspath(os.path.expanduser(plan.source))
            self.plan = replace(self.plan, source=location)
            self._named_source = getattr(self.source, "name", location)
        if plan.mode == "resume" and self.run.detail(names.TRIES):
            raise ReplayError(
                f"Run {self.name} is a trial's. Its actions were held, and a resume would do them for real."
            )
        if plan.mode == "resume" and (reason := _NOT_RESUMABLE.get(self.run.status)):
            raise ReplayError(f"Run {self.name} {reason.format(replay=self.command('replay'), command=plan.command)}")
        # LangChain models that turned out to call an SDK, or another model. They run again, and that call is served.
        self.delegating: set[str] = set()
        self.recorded_paths: dict[str, str] = {}  # by the temporary path that this process got in its place
        self._check_undamaged(runs)
        self._cutoff_ns = self._fork_point()
        # By time, not by run: an implicit run goes on around the `trace()` blocks of its script.
        found = [entry for one in self.generations for entry in self._with_actions(one)]
        self.has_reconstructed = any(entry.is_reconstructed for entry in found)
        if self.has_reconstructed:
            if plan.mode == "resume":
                raise ReplayError(
                    f"Run {self.name} cannot be resumed: it is reconstructed from exported spans, "
                    "which do not show the steps that were in flight when it ended."
                )
            self.delegating.update(_CALLING_AN_SDK)
        self._apply_choices(found)
        self.rules.apply(found)
        _settle_websockets(found, self.plan)
        self.remaining, self.taken_along = self._remaining(found)
        self._check_has_content()
        self.entries = [entry for entry in self.remaining if entry.is_askable]

    @cached_property
    def io_entries(self) -> list[IoEntry]:
        return io_entries(self)

    def command(self, verb: Literal["replay", "resume"], run: str | None = None, *, prefix: str = "") -> str:
        """The start of a command that finds the run, or another beside it, where this one did."""
        words, source, folder = (
            f"{prefix}lumen {verb} {run or self.name}",
            self._named_source,
            self.plan.named_trace_dir,
        )
        if source and verb == "resume" and isinstance(self.source, TraceDirectory):
            source, folder = None, source
        option = f" --trace-dir {shell.quote(folder)}" if folder else ""
        if source is None:
            return words + option
        if verb == "resume":  # which takes no --source
            return f"lumen import {shell.quote(source)}{option} && {words}{option}"
        return f"{words} --source {shell.quote(source)}{option}"

    @cached_property
    def directory(self) -> TraceDirectory:
        """Where a trial's other runs are, though this one came from a file or from memory."""
        return TraceDirectory(self.plan.trace_dir)

    def _unit_of(self, run: Run) -> RecordedInput | None:
        return next((given for given in inputs_of(run, self.exchanges) if given.api in (HTTP_API, TASK_API)), None)

    def _other_units(self) -> set[str]:
        """The runs of the server's other requests, which the one that is handed over has nothing to do with."""
        own_ids = {trace_id for generation in self.generations for trace_id in generation.own_ids}
        runs = (run for generation in self.generations for run in generation.runs)
        return {run.trace_id for run in runs if run.trace_id not in own_ids and self._unit_of(run)}

    def _check_undamaged(self, runs: list[Run]) -> None:
        files = [name for run in ([self.run] if self.plan.is_sealed else runs) for name in run.segments]
        if damage := [problem for problem in self.source.problems if any(name in problem for name in files)]:
            causes = " and ".join(dict.fromkeys(problem.partition(";")[0] for problem in damage))
            raise DecisionNeededError(
                f"Run {self.name} cannot be replayed: {causes}.\n"
                "Steps may be lost there, and would be done again. Restore the journal from a backup."
            )

    def _fork_point(self) -> int | None:
        number, steps = self.plan.live_from, self.run.steps
        if number is None:
            return None
        if number > len(steps) + 1:
            raise ReplayError(f"--live-from {number}: run {self.name} has {len(steps)} steps.")
        if number > len(steps):
            return self.run.last_seen_ns + 1
        for outer_number, outer in enumerate(steps[: number - 1], 1):
            is_whole = replayable.has_acted(outer) and not replayable.may_go_unseen(outer)
            if is_whole and steps[number - 1] in (inside := self.run.descendants(outer.span_id)):
                after = max(n for n, step in enumerate(steps, 1) if step in inside) + 1
                raise DecisionNeededError(
                    f"Step {number} is inside step {outer_number}, {outer.title}. A tool runs whole or not at all.\n"
                    f"To fork after that tool: --live-from {after}"
                )
        return steps[number - 1].start_ns

    def _entries(self, generation: Generation) -> Iterator[Entry]:
        own_ids = generation.own_ids
        for run in generation.runs:
            numbers = {step.span_id: number for number, step in enumerate(run.steps, 1)}
            parents = {span.parent_id for span in run.spans}
            for span in run.spans:
                exchanges = replayable.servable(span, self.exchanges)
                if span.kind == "span" and exchanges and isinstance(callee := exchanges[0].callee, LangChainModel):
                    self.delegating.add(callee.class_name)
                if span.kind not in (*STEP_KINDS, "request") or span.details.get(names.REFUSED_BY) == "replay":
                    continue
                if names.TOOL_RUNS_AGAIN in span.details:
                    continue
                number = numbers.get(span.span_id)
                handle = f"{number}" if run is self.run else f"{run.trace_id[:8]}:{number}"
                entry = Entry(span, run, number, handle, exchanges, self.plan.owns_every_run or run.trace_id in own_ids)
                entry.nested = run.descendants(span.span_id) if span.span_id in parents else []
                entry.saved_usd = sum(map(_original_cost, [span, *entry.nested]))
                entry.saved_calls = sum(map(_original_calls, [span, *entry.nested]))
                yield entry

    def _with_actions(self, generation: Generation) -> list[Entry]:
        steps = [step for run in generation.runs for step in run.steps]
        last_start_ns = max((step.start_ns for step in steps), default=0)
        last_made_ns = max((step.start_ns for step in steps if step.status != "refused"), default=0)
        unsuccessful = {run.trace_id for run in generation.runs if run.status in ("failed", "stopped")}
        entries = with_derived(
            [*self._entries(generation)], generation, self.exchanges, is_whole_program=self.plan.is_whole_program
        )
        for entry in entries:
            span = entry.span
            if self.plan.mode == "resume":
                is_last = (span.end_ns or 0) >= last_start_ns and not span.replayed
                is_asked_for = self.plan.owns_every_run or entry.run.trace_id in generation.part_ids
                ended_badly = entry.run.trace_id in unsuccessful and (is_last or (is_asked_for and _is_culprit(entry)))
                # Once a budget is spent, it refuses each of a script's remaining runs.
                was_never_reached = span.status == "refused" and span.start_ns > last_made_ns
                entry.action = _on_resume(entry, ended_badly or was_never_reached)
            elif self.is_past_the_fork(span):
                entry.action = "live"
            elif entry.was_in_flight and not entry.is_derived:
                entry.action = "end"
        return entries

    def _apply_choices(self, entries: list[Entry]) -> None:
        by_handle = {entry.handle: entry for entry in entries if entry.number is not None}
        for handle in (*self.plan.retry_steps, *self.plan.step_results):
            if handle not in by_handle:
                raise ReplayError(f"Run {self.name} has no step {handle}.")
        for handle in self.plan.retry_steps:
            by_handle[handle].action = "live"
        for handle, text in self.plan.step_results.items():
            entry = by_handle[handle]
            if entry.span.kind != "tool" or handle in self.plan.retry_steps:
                raise ReplayError(f"--step-result {handle}: only a tool that is not retried can be given a result.")
            try:
                json.loads(text)
            except (ValueError, RecursionError) as error:
                raise ReplayError(
                    f"--step-result {handle}: the result is not JSON ({error}). Text needs quotes: {handle}='\"done\"'"
                ) from None
            entry.action = "serve"
            entry.given = Received(entry.span.span_id, 1, 0, None, {}, text.encode("utf-8", "backslashreplace"))

    def _remaining(self, found: list[Entry]) -> tuple[list[Entry], set[str]]:
        """Without the steps that a later attempt took over. Then the spans that served steps take along."""
        successors = {entry.span.details.get(names.REPLAY_OF): entry for entry in found}
        taken_along: set[str] = set()
        for entry in found:
            latest = entry
            for _ in self.generations:
                latest = successors.get(latest.span.span_id, latest)
            if latest.action == "serve" and not latest.may_go_unseen:
                taken_along.update(span.span_id for span in entry.nested)
        latest_ones = (entry for entry in found if entry.span.span_id not in successors)
        return [one for one in latest_ones if (one.asker_id or one.span.span_id) not in taken_along], taken_along

    def _check_has_content(self) -> None:
        for entry in self.remaining:
            is_needed = entry.is_own or (not self.plan.is_sealed and entry.run.trace_id not in self.other_units)
            if entry.lack and not entry.may_go_unseen and is_needed:
                raise ReplayError(
                    f"Run {self.name} cannot be replayed. {entry.label}, {entry.span.title}, {entry.lack}"
                )

    @property
    def allowed_functions(self) -> set[str]:
        """Of the tools that may run for real though Lumen does not hold them, so that no span marks their code."""
        spans = (entry.span for entry in self.remaining if names.TOOL_FUNCTION in entry.span.details)
        return {span.details[names.TOOL_FUNCTION] for span in spans if self.rules.may_repeat(span)}

    def is_past_the_fork(self, span: Span) -> bool:
        return self._cutoff_ns is not None and span.start_ns >= self._cutoff_ns

    def gaps(self, begun: set[str]) -> tuple[str, ...]:
        """The titles of those in the run that was asked for, and in any other that was replayed."""
        runs = (
            run for one in self.generations for run in one.runs if run.trace_id in one.own_ids or run.trace_id in begun
        )
        return tuple(dict.fromkeys(gap.title for run in runs for gap in run.gaps))

    def unseen_tools(self, claimed: set[str], begun: set[str]) -> tuple[str, ...]:
        """The names of other libraries' tools, in the runs that were replayed, that the program did not ask for."""
        runs = [run for run in self.generations[0].runs if run.trace_id in begun]
        unasked = (step for run in runs for step in run.steps if step.kind == "tool" and step.span_id not in claimed)
        return tuple(dict.fromkeys(step.name for step in unasked if names.IMPORTED_SCOPE in step.details))

    def check_decided(self) -> None:
        """Call it before the program starts."""
        if found := preflight.obstacles(self):
            raise DecisionNeededError(explain(self, found))


def _start_of(entry: Entry) -> int:
    return entry.span.start_ns


def _original_cost(span: Span) -> float:
    return float(span.details.get(names.REPLAY_SAVED_USD) or total_cost([span]))


def _original_calls(span: Span) -> int:
    return int(span.details.get(names.REPLAY_SAVED_CALLS) or (span.kind == "llm" and span.status != "refused"))


def _on_resume(entry: Entry, ended_badly: bool) -> Action:
    span = entry.span
    if span.status == "refused":
        return "live" if ended_badly or entry.is_own else "serve"
    if span.kind == "request" and any(not _is_as_received(each.received) for each in entry.exchanges):
        return "live"  # it is free, and a download may not have been kept
    if entry.was_in_flight or (ended_badly and span.status in ("error", "cancelled", "abandoned")):
        return "undecided" if span.kind == "tool" else "live"
    return "serve"


def _is_as_received(received: Received | None) -> bool:
    return received is not None and not received.masked and (received.body is not None or received.status is None)


def _settle_websockets(entries: list[Entry], plan: Plan) -> None:
    """A connection is replayed, however it ended, if answers on it may be. A real server would not know of them."""
    on_websockets = [entry for entry in entries if entry.exchanges and entry.exchanges[0].sent.method == WEBSOCKET]
    answered = (entry for entry in on_websockets if entry.number is not None and entry.action == "serve")
    last_answered_ns = max(map(_start_of, answered), default=0)
    for entry in on_websockets:
        if entry.number is None and entry.span.start_ns <= last_answered_ns:
            entry.action = "serve"
            if entry.was_in_flight:  # so its log was lost
                entry.given = Received(entry.span.span_id, 1, 0, 200, {}, b"", complete=False)
        elif entry.number is None and not plan.is_sealed:
            entry.action = "live"


def _is_culprit(entry: Entry) -> bool:
    """Whether the run ended with this step's error, though other branches went on for a while."""
    failure, final = entry.span.failure, entry.run.lead.failure
    if failure is None or final is None:
        return False
    if failure != final and not (failure.message and failure.message in (final.message or "")):
        return False
    later = (step for step in entry.run.steps if step.start_ns > entry.span.start_ns and step not in entry.nested)
    return not any(step.failure == failure and step.start_ns >= (entry.span.end_ns or 0) for step in later)
