"""What a replay says when it stops: the step, the cause, and the next move."""

from __future__ import annotations

import linecache
import re

from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.values import OPAQUE
from lumen_otel.core.system.own_code import is_programs_own
from lumen_otel.recording.callers import frames
from lumen_otel.replay import preflight
from lumen_otel.replay.entry import Entry
from lumen_otel.replay.script import Script
from lumen_otel.replay.ways import Obstacle, Way, command_line, explain, other_command
from lumen_otel.storage.requests.difference import Difference
from lumen_otel.storage.requests.request_key import RequestKey, normaliser
from lumen_otel.storage.requests.volatile import VOLATILE

_LONG_FRACTION = r"\d+\.\d{5,}"
_UNREPEATED = {
    "NumPy's random numbers": r"\b(np|numpy)\.random\.(?!seed|default_rng)\w+\(|\bdefault_rng\(\)",
    "nanoid": r"(?m)^(import|from) nanoid\b",
}


def both_sides(subject: str, difference: Difference) -> list[str]:
    return [
        f"{subject} differs from the recording at {difference.path}",
        f"  recorded: {difference.before}",
        f"  now:      {difference.after}",
    ]


def differs(script: Script, entry: Entry, difference: Difference, asked_for: str, *, offers_loose: bool = False) -> str:
    if difference.path in ("(api)", "(tool)"):
        difference = Difference("what is called", entry.span.title, asked_for)
    lines = both_sides(entry.label, difference)
    blanked = normaliser(VOLATILE, has_mask_key=True)
    if not script.plan.strict and blanked(difference.before) == blanked(difference.after):
        lines.append("That id or time was not generated just now, so it may mean other work. If not: --ignore REGEX")
    is_attribute = entry.span.kind == "tool" and difference.path.rpartition(".")[0].endswith(".value")
    if is_attribute and all(re.fullmatch(_LONG_FRACTION, side) for side in (difference.before, difference.after)):
        ignoring = Way("ignore it, if it is only a timer", ("--ignore", _LONG_FRACTION))
        lines = [explain(script, [Obstacle("\n".join(lines), [ignoring])])]
    argument = difference.path.partition(".")[0].partition("[")[0]
    if names.TOOL_FOUND in entry.span.details and argument in entry.asked().fields:
        lines.append(f"If the program adds `{argument}`, and it may differ: --ignore {entry.span.name}.{argument}")
    if (source := _unrepeated_chance()) is not None:
        lines.append(f"If that came from {source}, which a replay does not repeat, draw it in a @recorded function.")
    if offers_loose:
        lines += loose_offer(script)
    later = (one for one in script.remaining if one.run is entry.run and one.span.start_ns >= entry.span.start_ns)
    if done := script.rules.unrepeatable(one for one in later if not one.may_be_no_tool):
        tool = done[0]
        lines.append(f"Trying this change for real could repeat {tool.label.lower()}, {tool.span.title}.")
    elif entry.number is not None:
        run = script.name if entry.run is script.run else entry.run.trace_id[:8]
        lines.append(f"To try this change for real: {_fork(script, run, entry.number)}")
    return "\n".join(lines)


def _unrepeated_chance() -> str | None:
    """A source of it that the calling code names."""
    files = {frame.f_code.co_filename for frame in frames() if is_programs_own(frame.f_globals)}
    code = "".join(line for file in files for line in linecache.getlines(file))
    return next((name for name, pattern in _UNREPEATED.items() if re.search(pattern, code)), None)


def loose_offer(script: Script) -> list[str]:
    plan = script.plan
    if plan.loose or plan.mode != "replay":
        return []
    how = command_line(script, [("--loose",)], {}) if plan.is_whole_program else "add loose=True"
    return [f"To go on with the recorded answers: {how}"]


def given_away(entry: Entry) -> str:
    return (
        f"{entry.label}, {entry.span.title}, is asked for, but its answer went to a step with another time or id, "
        "which was not run.\nUse --strict to keep the two apart."
    )


def continued_elsewhere(entry: Entry) -> str:
    return (
        f"The program asks for {entry.label.lower()}, {entry.span.title}, but another resume has continued that run, "
        "and this one would repeat its work.\nLeave that run out of the program's work."
    )


def beyond_the_end(script: Script, asked_for: str) -> str:
    count = len(script.run.steps)
    ending = f", which {script.run.ending.removesuffix('.')}" if script.run.ending else ""
    carry_on = _resume(script) if ending else _fork(script, script.name, count + 1)
    return f"Step {count + 1}, {asked_for}, is past the end of the recording{ending}.\nTo go on for real: {carry_on}"


def cannot_go_on(script: Script, entry: Entry) -> str:
    if entry.action == "undecided":
        return needs_a_decision(script, entry)
    return (
        f"The recording ends in {entry.label.lower()}, {entry.span.title}, which never finished.\n"
        f"To go on for real: {_resume(script)}"
    )


def needs_a_decision(script: Script, entry: Entry) -> str:
    return explain(script, preflight.obstacles(script, reached=entry) or [preflight.undecided(script, entry)])


def cannot_be_replayed(script: Script, entry: Entry, why: str) -> str:
    return explain(script, [preflight.unanswerable(script, entry, why)])


def uncompared(script: Script, entry: Entry, argument: str) -> str:
    return explain(script, [preflight.uncompared(script, entry, argument)])


def function_is_gone(entry: Entry) -> str:
    return (
        f"{entry.label}, {entry.span.title}, would run again: Lumen found its function when it was recorded, and does "
        "not now.\nName it in tool_functions: LUMEN_TOOL_FUNCTIONS=module:function"
    )


def would_repeat(script: Script, entry: Entry) -> str:
    return explain(script, preflight.repeated(script, [entry], "the fork was about to do it again"))


def would_send_again(script: Script, entry: Entry) -> str:
    return explain(script, [preflight.repeated_io(entry, "this fork would do it again")])


def unrecorded_argument(asked: RequestKey) -> str | None:
    return next((name for name, value in asked.fields.items() if OPAQUE in value), None)


def never_asked(missed: list[Entry]) -> str:
    more = f", nor for {len(missed) - 1} more" if len(missed) > 1 else ""
    return f"{missed[0].label}, {missed[0].span.title}, was recorded, but the program never asked for it{more}."


def tolerated(entry: Entry, difference: Difference) -> str:
    return f"{entry.label.lower()} at {difference.path}: {difference.before} is now {difference.after}"


def holds_placeholder(asked: RequestKey) -> bool:
    return any(b"[masked:" in part for part in (*asked.fields.values(), *asked.history[-2:]))


def _fork(script: Script, run: str, number: int) -> str:
    return other_command(script, "replay", "--live-from", str(number), run=run)


def _resume(script: Script) -> str:
    return other_command(script, "resume")


def unseen_connection(library: str, host: str) -> str:
    return (
        f"The program connects to {host} through {library}, which Lumen cannot record. The recording has no answer "
        "for that call, and a replay pays for nothing.\n"
        "Use a client that Lumen records, or make the call inside a @tool, and record again."
    )


def kept_turns(entry: Entry, live: RequestKey) -> str:
    """A line on the likely cause, where the same question comes after a longer conversation."""
    then, now = entry.asked().history, live.history
    if not then or len(now) <= len(then) or now[-1] != then[-1]:
        return ""
    return (
        "\nThe conversation has more earlier messages than it had. If a session store has kept the recorded turns, "
        "put it back as it was, or use a new session if it was empty."
    )
