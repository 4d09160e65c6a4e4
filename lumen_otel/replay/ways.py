"""Spell the ways past the steps that stop a replay, each as one command that gets past them all."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

from lumen_otel.core.system import shell

if TYPE_CHECKING:
    from lumen_otel.replay.script import Script

_VARIABLES = ("LUMEN_TOOL_FUNCTIONS", "LUMEN_READONLY_TOOLS")


class Way(NamedTuple):
    purpose: str  # follows "To"
    option: tuple[str, ...] = ()  # ("--retry-step", "4")
    setting: tuple[str, str] | None = None  # a list among the settings, and an item to add to it
    is_safe: bool = False  # it repeats nothing, and needs no fact that only the user has
    repeats: bool = False  # it does finished work again


class Obstacle(NamedTuple):
    """A recorded step that Lumen cannot answer for as things stand."""

    text: str
    ways: Sequence[Way] = ()  # the last one repeats the least
    remedy: str | None = None  # what no option can do


def explain(script: Script, obstacles: Sequence[Obstacle]) -> str:
    lines = [obstacle.text for obstacle in obstacles]
    if script.plan.trial is not None:  # which repeats nothing, so only a setting is a way
        obstacles = [one._replace(ways=[way for way in one.ways if way.setting]) for one in obstacles]
    if all(obstacle.ways for obstacle in obstacles):
        advice = {_label(ways): _spelled(script, ways) for ways in _combinations(obstacles)}
        width = max(map(len, advice)) if max(map(len, advice)) < 30 else 0
        lines += [f"  {label:{width}}  {command}" for label, command in advice.items()]
    lines += dict.fromkeys(obstacle.remedy for obstacle in obstacles if obstacle.remedy)
    return "\n".join(lines)


def _combinations(obstacles: Sequence[Obstacle]) -> list[list[Way]]:
    """Each purpose for all the obstacles that have it, with the mildest way past the others. The safest are first."""
    purposes = dict.fromkeys(way.purpose for obstacle in obstacles for way in obstacle.ways)
    found = [
        [next((way for way in one.ways if way.purpose == purpose), one.ways[-1]) for one in obstacles]
        for purpose in purposes
    ]
    return sorted(found, key=lambda ways: (sum(way.repeats for way in ways), sum(not way.is_safe for way in ways)))


def _label(ways: Sequence[Way]) -> str:
    purposes = ", and ".join(dict.fromkeys(way.purpose for way in ways))
    return f"To {purposes}{', which repeats nothing' if all(way.is_safe for way in ways) else ''}:"


def _spelled(script: Script, ways: Sequence[Way]) -> str:
    settings: dict[str, dict[str, None]] = {}
    for name, item in filter(None, (way.setting for way in ways)):
        # A variable takes the place of the list in lumen.toml.
        settings.setdefault(name, dict.fromkeys(getattr(script.rules, name)))[item] = None
    variables = {f"LUMEN_{name.upper()}": ",".join(items) for name, items in settings.items()}
    options = [way.option for way in ways if way.option]
    if script.plan.is_whole_program and not script.plan.trial:
        return command_line(script, options, variables)
    arguments: dict[str, list[str]] = {}
    for option, value in dict.fromkeys(options):
        arguments.setdefault(option.removeprefix("--"), []).append(value)
    changes = [f"set {name}={value}" for name, value in variables.items()]
    return " and ".join([*changes, *(f"add {name}={values}" for name, values in arguments.items())])


def command_line(
    script: Script, options: Iterable[tuple[str, ...]], variables: dict[str, str], *, as_fork: bool = False
) -> str:
    """The command that the user gave, with more. It keeps what they have decided so far."""
    plan = script.plan
    given = [
        *([("--live-from", str(plan.live_from))] if plan.live_from else []),
        *([("--strict",)] if plan.strict else []),
        *([("--loose",)] if plan.loose and not as_fork else []),
        *([("--repeat-tools",)] if plan.repeat_tools else []),
        *([("--accept-masked",)] if plan.accept_masked else []),
        *_of_the_input(script),
        *(("--ignore", pattern) for pattern in plan.ignore),
        *(("--allow", pattern) for pattern in plan.allow),
    ]
    is_resume = plan.mode == "resume" and not as_fork
    if is_resume:
        given += [("--retry-step", handle) for handle in plan.retry_steps]
        given += [("--step-result", f"{handle}={text}") for handle, text in plan.step_results.items()]
    added = [part for option in options for part in (option[:2], option[2:]) if part]
    if any(option[0] == "--live-from" for option in added):
        given = [option for option in given if option[0] not in ("--live-from", "--loose")]
    if ("--no-input",) in added:
        given = [option for option in given if option[0] != "--header"]
    words = [word for option in dict.fromkeys([*given, *added]) for word in option]
    return _with_program(script, "resume" if is_resume else "replay", words, variables)


def other_command(script: Script, verb: Literal["replay", "resume"], *words: str, run: str | None = None) -> str:
    """For another kind of rerun. It matches as this one does, but what was allowed here would be repeated there."""
    matching = ["--strict"] * script.plan.strict
    matching += [word for pattern in script.plan.ignore for word in ("--ignore", pattern)]
    matching += [word for option in _of_the_input(script) for word in option]
    return _with_program(script, verb, [*words, *matching], {}, run)


def _of_the_input(script: Script) -> list[tuple[str, ...]]:
    plan = script.plan
    return [("--no-input",)] if plan.no_input else [("--header", header) for header in plan.headers]


def _with_program(
    script: Script,
    verb: Literal["replay", "resume"],
    words: list[str],
    variables: dict[str, str],
    run: str | None = None,
) -> str:
    # What the user set for this command alone would be lost to the next.
    variables = {**{name: os.environ[name] for name in _VARIABLES if os.environ.get(name)}, **variables}
    if sys.platform == "win32":
        prefix = "".join(f'set "{name}={value}" && ' for name, value in variables.items())
    else:
        prefix = "".join(f"{name}={shell.quote(value)} " for name, value in variables.items())
    start = script.command(verb, run, prefix=prefix)
    return f"{' '.join([start, *map(shell.quote, words)])} -- {script.plan.command}"
