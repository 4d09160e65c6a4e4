"""Run a command under a replay, a fork or a resume, and say how it went."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn, TypeVar

import click

from lumen_otel.analysis.run.resume_chain import newly_refused
from lumen_otel.cli.errors import DIVERGED, USAGE, CommandError, checked_settings, warn
from lumen_otel.cli.escaping import visible
from lumen_otel.cli.handover import Handover, read_headers, without_secrets
from lumen_otel.cli.launch import exit_with, recording_environment, supervise
from lumen_otel.cli.reach import obstacle_in
from lumen_otel.core.config import Settings
from lumen_otel.core.formatting import counted, dollars
from lumen_otel.core.system import shell
from lumen_otel.core.system.git_head import commit_of
from lumen_otel.recording.program import ID_VARIABLE
from lumen_otel.replay.execution import execute
from lumen_otel.replay.outcome import ReplayOutcome
from lumen_otel.replay.plan import DecisionNeededError, Plan, ReplayError
from lumen_otel.replay.resume_lock import check_not_resumed
from lumen_otel.replay.script import Script
from lumen_otel.sources.directory.source import TraceDirectory

F = TypeVar("F", bound=Callable[..., Any])


def tolerance_options(command: F) -> F:
    strict = click.option("--strict", is_flag=True, help="Tolerate no difference in timestamps or UUIDs.")
    ignore = click.option("--ignore", metavar="REGEX", multiple=True, help="Also tolerate differences in this text.")
    return strict(ignore(command))


def matching_options(command: F) -> F:
    allow = click.option(
        "--allow", metavar="WHAT", multiple=True, help="Let this host, host:port, command or tool run for real."
    )
    return tolerance_options(allow(command))


def input_options(command: F) -> F:
    header = click.option(
        "--header",
        "headers",
        metavar="'NAME: VALUE'",
        multiple=True,
        help="Add this header to the recorded request. @FILE reads one from each line.",
    )
    no_input = click.option("--no-input", is_flag=True, help="Do not hand the app the recorded request or task.")
    return header(no_input(command))


def rerun(
    name: str,
    program: Sequence[str],
    trace_dir: str | None,
    ignore: Sequence[str],
    allow: Sequence[str],
    *,
    headers: Sequence[str],
    no_input: bool,
    **choices: Any,
) -> NoReturn:
    added_headers = read_headers(headers)
    settings = checked_settings(trace_dir=trace_dir)
    if obstacle := obstacle_in(program):
        effect = "does not load Lumen, so the program would" if obstacle.is_certain else "may not load Lumen, and"
        raise CommandError(f"With {obstacle.cause}, Python {effect} make real calls.", obstacle.remedy)
    if choices["mode"] != "replay" and not choices["accept_masked"] and "[masked:" in " ".join(program):
        raise CommandError(
            "The command has a placeholder for a masked value, and live work would go on from that.",
            "Put the real value in its place, or add --accept-masked.",
            status=USAGE,
        )
    try:
        patterns = (*settings.replay_ignore, *ignore)
        choices.update(command=shell.join(program), named_trace_dir=trace_dir, allow=(*settings.replay_allow, *allow))
        choices.update(hands_over=not no_input, no_input=no_input, headers=without_secrets(headers))
        script = Script(Plan(run=name, trace_dir=settings.trace_dir, ignore=patterns, **choices))
        handover = Handover(script, program, added_headers, settings) if script.plan.hands_over else None
        if headers and not (handover and handover.is_a_request):
            raise click.UsageError("--header adds to a recorded request, and none is handed over here.")
        try:
            script.check_decided()
        except DecisionNeededError:
            check_not_resumed(script)
            raise
        environment = recording_environment(settings)
        status, outcome = execute(script, environment, handover.launch if handover else partial(supervise, program))
    except DecisionNeededError as error:
        raise CommandError(*str(error).splitlines(), status=DIVERGED) from None
    except ReplayError as error:
        raise CommandError(*str(error).splitlines()) from None
    except OSError as error:
        raise CommandError(f"{error.filename or 'The replay'}: {error.strerror or error}") from None
    _report(script, outcome, settings, environment[ID_VARIABLE])
    if handover is not None:
        status = handover.report(has_diverged=outcome.divergence is not None)
    if status and outcome.kept_offline:
        warn(f"A library was kept from {', '.join(outcome.kept_offline)}. If the program needs that, use --allow.")
    exit_with(DIVERGED if outcome.divergence else status)


def _report(script: Script, outcome: ReplayOutcome, settings: Settings, command_id: str) -> None:
    made = [] if script.plan.mode == "replay" else TraceDirectory(settings.trace_dir).runs_of_command(command_id)
    for notice in outcome.notices():
        warn(notice)
    if outcome.divergence is not None:
        click.echo("lumen: " + "\n".join(map(visible, outcome.divergence.splitlines())), err=True)
        if (then := script.run.commit) and (now := commit_of(os.getcwd())) and not now.startswith(then):
            warn(f"The run was recorded at commit {then:.8}, and this folder is at {now:.8}.")
    else:
        warn(summary(script, outcome, newly_refused(made), new_gaps=sum(len(run.gaps) for run in made)))
    if what_ran := outcome.what_ran():
        warn(what_ran)
    if run := max(made, key=lambda run: (run.parent_trace_id == script.run.trace_id, -run.start_ns), default=None):
        # A divergence has just been shown in full.
        ending = run.status if outcome.divergence else (run.ending or run.status).splitlines()[0]
        warn(f"Recorded as run {run.trace_id[:8]}, {ending.removesuffix('.')}.")


def summary(script: Script, outcome: ReplayOutcome, refused: int, new_gaps: int = 0) -> str:
    served = f"{counted(outcome.model_calls, 'model call')} and {counted(outcome.tool_calls, 'tool call')}"
    saved = f", which cost {dollars(outcome.saved_usd)} then and nothing now" if outcome.saved_usd else ", at no cost"
    if outcome.saved_usd and outcome.unpriced_calls:
        saved = saved.replace(" cost ", " cost at least ")
    if outcome.gaps:  # what went past Lumen then is in no figure
        saved = f", which cost at least {dollars(outcome.saved_usd)} then" if outcome.saved_usd else ""
    ran = counted(max(outcome.live_steps - refused, 0), "step")
    if new_gaps:
        ran += f" and the calls of {counted(new_gaps, 'gap')}"
    live = "" if script.plan.mode == "replay" else f" Then {ran} ran for real."
    return f"Replayed {served} from {script.name}{saved}.{live}"
