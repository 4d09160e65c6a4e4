"""`lumen score`: add scores to a recorded run."""

from __future__ import annotations

from contextlib import closing

import click

from lumen_otel.cli.errors import CommandError, checked_settings
from lumen_otel.cli.output.documents import write_json
from lumen_otel.cli.output.terminal import Terminal
from lumen_otel.cli.reading import find_run, format_option, opened, trace_dir_option
from lumen_otel.core.model.scores import checked_name, shown_value, stated_value
from lumen_otel.storage.scores import ScoreWriter


def _named_values(context: click.Context, argument: click.Parameter, given: tuple[str, ...]) -> dict[str, float]:
    values = {}
    for pair in given:
        name, _, spelled = pair.partition("=")
        if (value := stated_value(spelled)) is None:
            raise click.BadParameter(f"{pair!r} has no number, true or false after its =, as solved=1 does")
        try:
            values[checked_name(name)] = value
        except ValueError as error:
            raise click.BadParameter(f"in {pair!r}, {error}") from None
    return values


@click.command("score")
@click.argument("name", metavar="RUN")
@click.argument("values", metavar="NAME=VALUE...", nargs=-1, required=True, callback=_named_values)
@click.option("--comment", metavar="TEXT", help="Why. It is masked, and kept with each of these scores.")
@trace_dir_option
@format_option()
def command(
    name: str, values: dict[str, float], comment: str | None, trace_dir: str | None, output_format: str
) -> None:
    """Score a run with numbers, true or false. A score takes the place of an earlier one of its name.

    RUN is a trace id, a unique prefix of one, or "last".
    """
    with opened(trace_dir) as source:
        run = find_run(source, name)
    settings = checked_settings(trace_dir=trace_dir)
    try:
        with closing(ScoreWriter(settings)) as writer:
            scores = [writer.add(run, score_name, value, comment) for score_name, value in values.items()]
    except OSError as error:
        raise CommandError(f"{source.name} cannot be written: {error.strerror or error}") from None
    except ValueError as error:
        raise CommandError(f"The run cannot be scored: {error}") from None
    if output_format == "json":
        write_json({"trace_id": run.trace_id, "scores": [score.as_json() for score in scores]})
        return
    terminal, given = Terminal(), "  ".join(f"{score.name}={shown_value(score.value)}" for score in scores)
    terminal.line("Scored run ", (run.trace_id[:8], "cyan"), f" ({run.agent_id}): {given}")
    if comment and settings.content_capture != "full":
        terminal.line(("The comment was not kept, since the settings store no content.", "yellow"))
