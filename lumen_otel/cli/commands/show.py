"""`lumen show`: one run as a tree, or one of its steps, inputs or pieces of I/O whole."""

from __future__ import annotations

import click

from lumen_otel.analysis.events.listing import logged_events, run_events
from lumen_otel.analysis.run.content import ContentReader
from lumen_otel.analysis.run.io import read_io
from lumen_otel.analysis.run.summaries import input_json, io_json, run_json
from lumen_otel.analysis.run.transcript import Turn
from lumen_otel.cli.errors import USAGE, CommandError
from lumen_otel.cli.named_run import opened_run
from lumen_otel.cli.output.documents import write_json
from lumen_otel.cli.output.event_view import event_line
from lumen_otel.cli.output.run_view import write_run
from lumen_otel.cli.output.step_view import write_whole_input, write_whole_io, write_whole_step
from lumen_otel.cli.output.terminal import Terminal
from lumen_otel.cli.reading import check_step, format_option, source_option, trace_dir_option
from lumen_otel.core.model.run import Run
from lumen_otel.sources.protocol import Source


def _io_choice(context: click.Context, option: click.Parameter, given: str | None) -> int | str | None:
    if given is None or given == "all":
        return given
    if not (given.isdecimal() and len(given) < 10 and int(given)):
        raise click.BadParameter(f"{given!r} is neither a number from 1 nor 'all'")
    return int(given)


@click.command("show")
@click.argument("name", metavar="RUN")
@click.option("--step", "number", type=click.IntRange(min=1), metavar="N", help="Show this step with all its content.")
@click.option(
    "--io",
    metavar="N|all",
    callback=_io_choice,
    help="Show this request, command or recorded function with all its content, or list them all.",
)
@click.option("--input", "given", metavar="N|all", callback=_io_choice, help="Show what the run was given, whole.")
@click.option("--events", "lists_events", is_flag=True, help="List every event in order, derived ones too.")
@trace_dir_option
@source_option
@format_option()
def command(
    name: str,
    number: int | None,
    io: int | str | None,
    given: int | str | None,
    lists_events: bool,
    trace_dir: str | None,
    location: str | None,
    output_format: str,
) -> None:
    """Show a run as a tree, with each step's time, tokens and cost, and the run's input, I/O and logged events.

    RUN is a trace id, a unique prefix of one, "last", or an exported file.
    """
    if io is not None and (number is not None or lists_events):
        raise click.UsageError("--io goes with neither --step nor --events")
    if given is not None and (io is not None or number is not None or lists_events):
        raise click.UsageError("--input goes with none of --io, --step and --events")
    turn, events = None, []
    with opened_run(name, trace_dir, location) as (source, run):
        if given is not None:
            _show_inputs(source, run, given, output_format)
            return
        if isinstance(io, int):
            _show_io(source, run, io, output_format)
            return
        if number is not None:
            check_step(run, number, "--step")
            step = run.steps[number - 1]
            turn = Turn(number, step, ContentReader(source.exchanges(run)).read(step))
        else:
            events = (run_events if lists_events or output_format == "json" else logged_events)(source, run)
    if output_format == "json":
        write_json({"trace_id": run.trace_id, **turn.as_json(run.agent_id)} if turn else run_json(run, events))
    elif turn:
        write_whole_step(Terminal(), run, turn)
    elif lists_events:
        terminal = Terminal()
        for event in events:
            terminal.line(*event_line(event))
    else:
        write_run(Terminal(), run, events, folds_io=io != "all")


def _check_number(run: Run, option: str, number: int, what: str, count: int) -> None:
    if number > count:
        last = f"its last is {count}" if count else "it has none"
        raise CommandError(f"{option} {number}: run {run.trace_id[:8]} has no such {what}; {last}", status=USAGE)


def _show_inputs(source: Source, run: Run, choice: int | str, output_format: str) -> None:
    inputs = run.inputs
    if isinstance(choice, int):
        _check_number(run, "--input", choice, "input", len(inputs))
    exchanges, numbers = source.exchanges(run), [choice] if isinstance(choice, int) else range(1, len(inputs) + 1)
    contents = {number: read_io(inputs[number - 1], exchanges) for number in numbers}
    if output_format == "json":
        shown = [{**input_json(number, inputs[number - 1]), "content": vars(one)} for number, one in contents.items()]
        write_json({"trace_id": run.trace_id, **(shown[0] if isinstance(choice, int) else {"inputs": shown})})
        return
    terminal = Terminal()
    for number, content in contents.items():
        write_whole_input(terminal, run, number, content)
        terminal.line()
    if not contents:
        terminal.line("No input is recorded in this run.")


def _show_io(source: Source, run: Run, number: int, output_format: str) -> None:
    calls = run.io
    _check_number(run, "--io", number, "I/O", len(calls))
    content = read_io(calls[number - 1], source.exchanges(run))
    if output_format == "json":
        write_json({"trace_id": run.trace_id, **io_json(number, calls[number - 1]), "content": vars(content)})
    else:
        write_whole_io(Terminal(), run, number, content)
