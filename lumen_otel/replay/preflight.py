"""Find, before the program starts, every recorded step that only the user can decide about."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from lumen_otel.analysis.run import replayable
from lumen_otel.core.formatting import dollars
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.run import Run, Span
from lumen_otel.replay.allow import Allowed
from lumen_otel.replay.definitions import function_named
from lumen_otel.replay.entry import Entry
from lumen_otel.replay.io_script import repeated_by_fork, unanswerable_io
from lumen_otel.replay.repeats import EMBEDDINGS
from lumen_otel.replay.ways import Obstacle, Way, command_line

if TYPE_CHECKING:
    from lumen_otel.replay.script import Script

_ACCEPT_MASKED = Way("go on with placeholders for the masked values", ("--accept-masked",), is_safe=True)
_REPEAT_TOOLS = Way("run those tools again, side effects included", ("--repeat-tools",), repeats=True)
_EFFECTS_SHOWN = 3


def obstacles(script: Script, reached: Entry | None = None) -> list[Obstacle]:
    """The process's other runs may never be asked for, so one of their steps counts when it is `reached`."""
    found = list(_gaps(script))
    found += _of_input(script)
    for entry in script.remaining:
        if entry is reached or entry.run.trace_id not in script.other_units:
            found += _of_step(script, entry, is_expected=entry.is_own or entry is reached)
    if dropped := _needed_vectors(script):
        found.append(_dropped_vectors(script, dropped))
    for lacking in unanswerable_io(script):
        again = Way("do it again, side effects included", ("--allow", lacking.allow), repeats=True)
        ways = [again, _ACCEPT_MASKED] if "masked" in lacking.why else [again]
        found.append(Obstacle(f"{lacking.span.name} {lacking.why}.", ways))
    if script.plan.mode == "fork" and not script.plan.repeat_tools:
        found += repeated(script, [*_bound_to_repeat(script)], "would run again")
        found += [repeated_io(entry, "would be done again") for entry in _io_bound_to_repeat(script)]
    return found


def _of_input(script: Script) -> Iterator[Obstacle]:
    plan, given = script.plan, script.given
    if given and given.masked_fields and plan.hands_over and not plan.is_sealed and not plan.accept_masked:
        parts = ", ".join(given.masked_fields)
        text = f"{given.span.name} has masked values in its {parts}, so live work would go on from altered data."
        yield Obstacle(text, [Way("send it yourself", ("--no-input",)), _ACCEPT_MASKED])


def _of_step(script: Script, entry: Entry, *, is_expected: bool) -> Iterator[Obstacle]:
    plan, rules, span = script.plan, script.rules, entry.span
    if names.VECTORS_DROPPED in span.details:
        return
    if not rules.will_ask(entry):
        is_wanted = entry.handle in plan.retry_steps or (plan.repeat_tools and script.is_past_the_fork(span))
        is_in_reach = is_expected or plan.is_whole_program
        if is_wanted or not is_in_reach or not rules.unrepeatable([entry]) or not (why := _why_unheld(script, entry)):
            return
        yield _unheld(script, entry, why)
        if not entry.is_askable:
            return
    elif not entry.is_askable and entry.may_go_unseen and rules.unrepeatable([entry]):
        yield _unheld(script, entry, "was recorded without its arguments")
        return
    # From here on, it is asked for: at once, or when the user has named its function.
    if entry.action == "undecided":
        yield undecided(script, entry)
    elif entry.action == "serve" and entry.given is None and is_expected and not entry.was_in_flight:
        if why := entry.why_unanswerable:
            yield unanswerable(script, entry, why)
            return
        if argument := rules.uncomparable_argument(entry):
            yield uncompared(script, entry, argument)
        if entry.is_masked and not plan.is_sealed and not plan.accept_masked:
            yield _masked(script, entry)


def _why_unheld(script: Script, entry: Entry) -> str | None:
    """None for a tool whose code can simply run again, since all that it did is answered from the recording."""
    details = entry.span.details
    if effects := details.get(names.TOOL_EFFECTS):
        more = f" and {len(effects) - _EFFECTS_SHOWN} more" if len(effects) > _EFFECTS_SHOWN else ""
        return f"did what no recording answers ({', '.join(effects[:_EFFECTS_SHOWN])}{more})"
    if names.TOOL_UNHELD in details:
        if script.is_past_the_fork(entry.span) and entry.made_io:
            return "made requests or ran commands, which a fork does for real"
        return None
    if names.TOOL_FUNCTION in details:
        return "was recorded through tool_functions, which does not name it now"
    if entry.is_derived:
        # A result in the first request may be part of the prompt. A sealed replay asks only if it has a function.
        is_prompt = entry.was_asked_before and script.plan.is_sealed
        if is_prompt and function_named(script.plan.command, entry.span.name) is None:
            return None
        return None if entry.may_be_no_tool else "is known only from the conversation"
    return "was recorded by another library"


def _unheld(script: Script, entry: Entry, why: str) -> Obstacle:
    span = entry.span
    ways = [_allow(span)]
    if not span.details.get(names.TOOL_EFFECTS):
        ways.insert(0, Way("run it again, if it changes nothing", setting=("readonly_tools", span.name)))
    function, remedy = span.details.get(names.TOOL_FUNCTION), None
    if function is None and names.TOOL_UNHELD in span.details:
        remedy = f"To repeat nothing, move that work into a function named {span.name}, and add it to tool_functions."
    elif entry.is_askable:
        function = function or function_named(script.plan.command, span.name)
        setting = ("tool_functions", function or f"<module>:{span.name}")
        ways.append(Way("use the recorded results", setting=setting, is_safe=True))
        if function is None:
            remedy = (
                "Put the function's module in place of <module>, which is __main__ for the script. "
                f"If the function has another name, first rename it to {span.name}."
            )
    text = f"{entry.label}, {span.title}, {why}, and Lumen cannot be sure to keep it from running again."
    return Obstacle(text, ways, remedy)


def _allow(tool: Span) -> Way:
    return Way("run all such calls again, side effects included", ("--allow", tool.name), repeats=True)


def undecided(script: Script, entry: Entry) -> Obstacle:
    span = entry.span
    why = "was in flight when the run ended, so its outcome is unknown"
    if span.status == "error":
        why = f"failed the run ({span.failure}), and may have done part of its work"
    elif entry.is_derived:
        why = "was asked for, and the recording does not show whether it ran"
    return Obstacle(f"{entry.label}, {span.title}, {why}.", _other_results(script, entry))


def _needed_vectors(script: Script) -> list[Entry]:
    """The embedding steps that will be asked for, and whose vectors were not kept."""
    served = (entry for entry in script.entries if entry.action == "serve" and entry.is_own)
    if not (dropped := [entry for entry in served if names.VECTORS_DROPPED in entry.span.details]):
        return []
    answered = (entry.span for entry in script.io_entries if entry.use == "answer")
    skipped = {span.details.get(names.COMMAND_ID, span.span_id) for span in answered}
    if script.plan.is_sealed and not Allowed(script.plan.allow).tool(names.INDEXING):
        skipped.add(names.INDEXING)
    return [entry for entry in dropped if skipped.isdisjoint(entry.span.details.get(names.IN_COMMANDS, "").split(","))]


def _dropped_vectors(script: Script, entries: list[Entry]) -> Obstacle:
    first, spans = entries[0], [entry.span for entry in entries]
    others = f" and {len(entries) - 1:,} more like it" if len(entries) > 1 else ""
    text = f"{first.label}, {first.span.title},{others} embedded in bulk, so the vectors were not kept."
    is_priced = all(span.cost_usd is not None for span in spans)
    price = f", about {dollars(sum(entry.saved_usd for entry in entries))}" if is_priced else ""
    remedy = "To have such work replayed, do it in a @recorded function that does not return the vectors."
    option: tuple[str, ...] = ("--allow", EMBEDDINGS)
    if script.plan.mode == "replay":  # which has no key, and records no spend. A fork from its end has both.
        option = ("--live-from", str(len(script.run.steps) + 1), *option)
    ways = [Way(f"pay for those embeddings again{price}", option)] if script.plan.is_whole_program else []
    return Obstacle(text, ways, remedy)


def unanswerable(script: Script, entry: Entry, why: str) -> Obstacle:
    if names.VECTORS_DROPPED in entry.span.details:
        return _dropped_vectors(script, [entry])
    return Obstacle(f"{entry.label}, {entry.span.title}, cannot be replayed: {why}.", _other_results(script, entry))


def uncompared(script: Script, entry: Entry, argument: str) -> Obstacle:
    text = (
        f"{entry.label}, {entry.span.title}, has an argument, `{argument}`, whose content cannot be compared, "
        "so another object could be given its result."
    )
    by_class = Way(
        "match it by class alone, if the calls come as they did", ("--ignore", f"{entry.span.name}.{argument}")
    )
    return Obstacle(text, [*_other_results(script, entry), by_class])


def _masked(script: Script, entry: Entry) -> Obstacle:
    why = "has a result that was masked when it was recorded, so live work would go on from altered data"
    # Another answer from the model would not lead to the steps that followed this one.
    is_last = not any(later.is_required and later.span.start_ns > entry.span.start_ns for later in script.entries)
    again = _other_results(script, entry) if entry.span.kind == "tool" or is_last else []
    return Obstacle(f"{entry.label}, {entry.span.title}, {why}.", [*again, _ACCEPT_MASKED])


def _other_results(script: Script, entry: Entry) -> list[Way]:
    """The ways to a result that is not the recorded one."""
    is_tool = entry.span.kind == "tool"
    if script.plan.mode != "resume":
        return [_allow(entry.span)] if is_tool else []
    if entry.number is None:
        return []
    retry = ("--retry-step", entry.handle)
    if not is_tool:
        return [Way("pay for it again", retry)]
    is_finished = entry.action != "undecided"
    again = Way("do it again, side effects included" if is_finished else "do it again", retry, repeats=is_finished)
    return [again, Way("give its result", ("--step-result", f"{entry.handle}=JSON"))]


def _bound_to_repeat(script: Script) -> Iterator[Entry]:
    """The calls past the fork that no live answer has a say in. The gate stops the others, if they come."""
    live = [entry for entry in script.entries if script.is_past_the_fork(entry.span)]
    for entry in script.rules.unrepeatable(live):
        askers = (one for one in live if one.span.start_ns < entry.span.start_ns and _names(one, entry.span.name))
        # One that Lumen does not hold yet is held once the user has followed the advice to name its function.
        will_be_held = script.rules.will_ask(entry) or (entry.is_askable and _why_unheld(script, entry))
        if entry.is_own and will_be_held and not any(askers):
            yield entry


def _io_bound_to_repeat(script: Script) -> list[Entry]:
    """That which comes before any live answer. The rest may differ this time, and the gate stops it if it does not."""
    live_calls = (entry.span for entry in script.entries if entry.span.call and script.is_past_the_fork(entry.span))
    first_answer_ns = min((span.start_ns for span in live_calls), default=math.inf)
    unheld = [entry.span for entry in script.remaining if entry.may_go_unseen and entry.span.kind == "tool"]
    early = (entry for entry in repeated_by_fork(script) if entry.span.start_ns < first_answer_ns)
    return [entry for entry in early if not any(replayable.is_during(entry.span, tool) for tool in unheld)]


def repeated_io(entry: Entry, how: str) -> Obstacle:
    again = Way("do it again, side effects included", ("--allow", entry.handle), repeats=True)
    return Obstacle(f"{entry.label} was done in the recording, and {how}.", [_REPEAT_TOOLS, again])


def _names(entry: Entry, tool: str) -> bool:
    """Whether a model's answer names the tool: in a call, or in text that the program may parse."""
    if entry.span.call is None:
        return False
    received = entry.exchanges[-1].received
    in_text = re.search(rb"(?:\b|\\n)%b\b" % re.escape(tool.encode()), (received and received.body) or b"")
    return tool in entry.span.call.tool_calls or in_text is not None


def repeated(script: Script, entries: list[Entry], how: str) -> list[Obstacle]:
    """Tool calls that a fork would do a second time."""
    ways = [_REPEAT_TOOLS]
    if all(script.is_past_the_fork(entry.span) and entry.run is script.run for entry in entries):
        ways += _later_fork(script)
    done = {False: "was finished", True: "may have done its work"}
    return [
        Obstacle(f"{entry.label}, {entry.span.title}, {done[entry.was_in_flight]} in the recording, and {how}.", ways)
        for entry in entries
    ]


def _later_fork(script: Script) -> list[Way]:
    """One that leaves every tool behind, if all that it then has to replay can be."""
    own = [entry for entry in script.remaining if entry.run is script.run and not entry.may_be_no_tool]
    end_ns = max((tool.span.end_ns or tool.span.start_ns for tool in script.rules.unrepeatable(own)), default=0)
    replayed = [entry for entry in own if entry.span.start_ns <= end_ns and not script.rules.may_repeat(entry.span)]
    if not replayed or any(entry.was_in_flight or entry.why_unanswerable for entry in replayed):
        return []
    if any(map(script.rules.uncomparable_argument, replayed)):
        return []
    purpose, option = "fork after the last tool", ["--live-from", str(_first_step_after(script.run, end_ns + 1))]
    if any(entry.is_masked for entry in replayed):
        purpose += ", with placeholders for the masked values"
        option += _ACCEPT_MASKED.option
    return [Way(purpose, tuple(option), is_safe=True)]


def _first_step_after(run: Run, time_ns: int) -> int:
    return sum(step.start_ns < time_ns for step in run.steps) + 1


def _gaps(script: Script) -> Iterator[Obstacle]:
    plan = script.plan
    for generation in script.generations:
        own_ids = generation.own_ids
        gaps = [(run, gap) for run in generation.runs for gap in run.gaps]
        for run, gap in gaps:
            is_own = plan.owns_every_run or run.trace_id in own_ids
            if gap.details.get(names.GAP_CAUSE) != names.UNSEEN_CONNECTION:
                # A resume or a fork goes on into the process's other runs, and would do again what they lost.
                if (is_own or not plan.is_sealed) and not (plan.repeat_tools and _is_left_behind(script, gap)):
                    yield _lost_steps(script, run, gap)
            elif is_own and gap.span_id not in script.taken_along and not _is_left_behind(script, gap):
                yield from _unseen_connection(script, run, gap)


def _is_left_behind(script: Script, gap: Span) -> bool:
    """Whether a fork is live by the time it gets there."""
    live_from = script.plan.live_from
    return live_from is not None and live_from <= _first_step_after(script.run, gap.start_ns)


def _gap_text(script: Script, run: Run, gap: Span) -> str:
    subject = "The recording" if run is script.run else f"Run {run.trace_id[:8]}"
    before = _first_step_after(run, gap.start_ns) - 1
    place = f"after step {before}" if before else "at its start"
    return f"{subject} has a gap {place}: Lumen could not record {gap.title}."


def _unseen_connection(script: Script, run: Run, gap: Span) -> Iterator[Obstacle]:
    host = gap.details.get(names.GAP_HOST, "")
    if not Allowed(script.plan.allow).host(host, 443):
        remedy = "To have them replayed, use a client that Lumen records or make them inside a @tool, and record again."
        yield Obstacle(_gap_text(script, run, gap), [Way("pay for those calls again", ("--allow", host))], remedy)


def _lost_steps(script: Script, run: Run, gap: Span) -> Obstacle:
    text = f"{_gap_text(script, run, gap)} Tools may have run there."
    if script.plan.trial or not script.plan.is_whole_program:
        return Obstacle(text)
    first = min(_first_step_after(script.run, gap.start_ns), script.plan.live_from or len(script.run.steps) + 1)
    fork = command_line(script, [("--live-from", str(first)), ("--repeat-tools",)], {}, as_fork=True)
    return Obstacle(text, remedy=f"  To do everything from step {first} again, side effects included:  {fork}")
