"""`lumen resume`: replay what a run finished, then continue it."""

from __future__ import annotations

import click

from lumen_otel.cli.errors import USAGE, CommandError
from lumen_otel.cli.named_run import opened_run, suggested_commands
from lumen_otel.cli.reading import trace_dir_option
from lumen_otel.cli.rerunning import input_options, matching_options, rerun


def _results(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    if malformed := [text for text in given if "=" not in text]:
        raise click.BadParameter(f"{malformed[0]!r} is not N=JSON, such as 4='\"refunded\"'")
    return dict(text.split("=", 1) for text in given)


@click.command("resume")
@click.argument("name", metavar="RUN")
@click.argument("program", metavar="-- CMD...", nargs=-1, type=click.UNPROCESSED)
@click.option(
    "--retry-step", "retry_steps", metavar="N", multiple=True, help="Do this step again, side effects and all."
)
@click.option(
    "--step-result",
    "step_results",
    metavar="N=JSON",
    multiple=True,
    callback=_results,
    help="Take this as the tool's result, and do not run it.",
)
@click.option("--accept-masked", is_flag=True, help="Go on with placeholders in place of masked values.")
@matching_options
@input_options
@trace_dir_option
def command(
    name: str,
    program: tuple[str, ...],
    retry_steps: tuple[str, ...],
    step_results: dict[str, str],
    accept_masked: bool,
    strict: bool,
    ignore: tuple[str, ...],
    allow: tuple[str, ...],
    headers: tuple[str, ...],
    no_input: bool,
    trace_dir: str | None,
) -> None:
    """Continue a run that crashed, failed or was stopped by a limit, without paying twice.

    CMD runs from its start. Finished steps are replayed from the recording, and the rest run for real, as a new run.
    If a step needs your decision, such as a tool that was in flight, CMD is not started (exit status 3).
    """
    if not program:
        with opened_run(name, trace_dir, None) as (source, run):
            again = suggested_commands(source, name, trace_dir, None).rerun("resume", run, source.exchanges(run))
        raise CommandError("Give the program to run: Lumen never executes a stored command.", str(again), status=USAGE)
    rerun(
        name,
        program,
        trace_dir,
        ignore,
        allow,
        headers=headers,
        no_input=no_input,
        mode="resume",
        retry_steps=retry_steps,
        step_results=step_results,
        accept_masked=accept_masked,
        strict=strict,
    )
