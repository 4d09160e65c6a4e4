"""`lumen replay`: print a run's steps with their content, or re-execute its program."""

from __future__ import annotations

from collections.abc import Iterable

import click

from lumen_otel.analysis.events.listing import run_events
from lumen_otel.analysis.run.inputs import command_of
from lumen_otel.analysis.run.replayable import can_replay
from lumen_otel.analysis.run.summaries import run_json
from lumen_otel.analysis.run.transcript import Turn, turns
from lumen_otel.cli.named_run import opened_run, suggested_commands
from lumen_otel.cli.output.documents import write_json
from lumen_otel.cli.output.run_view import write_heading
from lumen_otel.cli.output.step_view import write_turn
from lumen_otel.cli.output.terminal import Terminal
from lumen_otel.cli.reading import check_step, format_option, source_option, trace_dir_option
from lumen_otel.cli.rerunning import input_options, matching_options, rerun
from lumen_otel.core.model.run import Run


@click.command("replay")
@click.argument("name", metavar="RUN")
@click.argument("program", metavar="[-- CMD...]", nargs=-1, type=click.UNPROCESSED)
@click.option("--from-step", type=click.IntRange(min=1), metavar="N", help="Without CMD: start printing at this step.")
@click.option("--live-from", type=click.IntRange(min=1), metavar="N", help="Run this step and the rest for real.")
@click.option("--repeat-tools", is_flag=True, help="With --live-from: let finished tool calls run again.")
@click.option("--accept-masked", is_flag=True, help="With --live-from: go on with placeholders for masked values.")
@click.option("--loose", is_flag=True, help="Give the recorded answers in order, though the requests differ.")
@matching_options
@input_options
@trace_dir_option
@source_option
@format_option()
def command(
    name: str,
    program: tuple[str, ...],
    from_step: int | None,
    live_from: int | None,
    repeat_tools: bool,
    accept_masked: bool,
    loose: bool,
    strict: bool,
    ignore: tuple[str, ...],
    allow: tuple[str, ...],
    headers: tuple[str, ...],
    no_input: bool,
    trace_dir: str | None,
    location: str | None,
    output_format: str,
) -> None:
    """Re-execute CMD with its model and tool calls replayed from a run. Without CMD, print the run's steps.

    A replay needs no key and no network, and costs nothing. If the program asks for anything that the recording
    cannot answer, the replay names it and exits with status 3.

    If the run is a server's request or a Celery task, CMD is that server or worker. It is handed the recorded one and
    then stopped, and the response is printed. If that is not the recorded response, the status is 3 too.

    RUN is a trace id, a unique prefix of one, "last", or an exported file.
    """
    if program and from_step is not None:
        raise click.UsageError("--from-step is for printing. To run CMD for real from a step, use --live-from.")
    if live_from is None and (repeat_tools or accept_masked):
        raise click.UsageError("--repeat-tools and --accept-masked are for a fork: give --live-from too.")
    if loose and live_from is not None:
        raise click.UsageError("--loose never goes live, so it cannot be combined with --live-from.")
    if program:
        rerun(
            name,
            program,
            trace_dir,
            ignore,
            allow,
            headers=headers,
            no_input=no_input,
            mode="replay" if live_from is None else "fork",
            live_from=live_from,
            repeat_tools=repeat_tools,
            accept_masked=accept_masked,
            strict=strict,
            loose=loose,
            source=location,
        )
    if live_from is not None or strict or loose or ignore or allow or headers or no_input:
        raise click.UsageError("That option needs the program to run: lumen replay RUN -- CMD")
    with opened_run(name, trace_dir, location) as (source, run):
        if from_step is not None:
            check_step(run, from_step, "--from-step")
        recorded = turns(run, exchanges := source.exchanges(run), from_step or 1)
        events = run_events(source, run) if output_format == "json" else []
    if output_format == "json":
        agent = run.agent_id
        write_json({**run_json(run, events), "steps": [turn.as_json(agent) for turn in recorded]})
    else:
        _write_transcript(terminal := Terminal(), run, recorded)
        if command_of(run, exchanges) and can_replay(run, exchanges):
            again = suggested_commands(source, name, trace_dir, location).rerun("replay", run, exchanges)
            terminal.line()
            terminal.line(("To run it again offline: ", "dim"), str(again))


def _write_transcript(terminal: Terminal, run: Run, recorded: Iterable[Turn]) -> None:
    write_heading(terminal, run)
    previous_notes: list[str] = []
    for turn in recorded:
        terminal.line()
        write_turn(terminal, run, turn, with_notes=turn.content.notes != previous_notes)
        previous_notes = turn.content.notes
