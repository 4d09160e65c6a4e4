"""`lumen export`: one run as a page, or as a portable OTLP file."""

from __future__ import annotations

from collections import Counter

import click

from lumen_otel.analysis.export.anonymize import without_content
from lumen_otel.analysis.export.collect import ExportBundle, bundle_of
from lumen_otel.analysis.run.replayable import can_replay
from lumen_otel.analysis.suggested_commands import SuggestedCommands
from lumen_otel.cli.connecting import kova_options
from lumen_otel.cli.errors import USAGE, CommandError, checked_settings, warn
from lumen_otel.cli.kova_runs import pulled_if_wanted
from lumen_otel.cli.named_run import opened_run
from lumen_otel.cli.output.terminal import Terminal
from lumen_otel.cli.pages import show_file, writing
from lumen_otel.cli.reading import source_option, trace_dir_option
from lumen_otel.connect.sidecars.lifecycle import sidecar_extension
from lumen_otel.core.formatting import counted
from lumen_otel.core.model.run import Run
from lumen_otel.storage.otlp.bundle.file import write_export
from lumen_otel.storage.otlp.bundle.from_runs import batches_of
from lumen_otel.web.exporting import export_page

_OTLP_SUFFIXES = (".jsonl", ".ndjson", ".json")
_KINDS = {
    "email": "email address",
    "phone": "phone number",
    "ssn": "social security number",
    "ip": "IP address",
    "card": "card number",
}


@click.command("export")
@click.argument("name", metavar="RUN")
@click.option("-o", "--output", metavar="FILE", help="Default: <trace id>.html. A .jsonl file is plain OTLP.")
@click.option("--no-content", is_flag=True, help="Only names, times, tokens and costs. It cannot be replayed.")
@click.option("--keep-personal", is_flag=True, help="Mask a page no more than the recording was.")
@click.option("--all-runs", is_flag=True, help="Also the other runs of its process, which may be other users' data.")
@click.option("--force", is_flag=True, help="Replace FILE even if it is not an export.")
@click.option("--no-open", is_flag=True, help="Open no browser. A .jsonl file never does.")
@kova_options("Pull RUN from this Kova first, with its sidecars.")
@click.option("--swarm", metavar="ID", help="Also draw this swarm of Kova's.")
@trace_dir_option
@source_option
def command(
    name: str,
    output: str | None,
    no_content: bool,
    keep_personal: bool,
    all_runs: bool,
    force: bool,
    no_open: bool,
    kova_url: str | None,
    api_key: str | None,
    swarm: str | None,
    trace_dir: str | None,
    location: str | None,
) -> None:
    """Write a run as one HTML page that needs no server, and can be shown, replayed and resumed anywhere.

    The page includes the runs that it resumed, and those that resumed it. Personal data is masked too.

    RUN is a trace id, a unique prefix of one, "last", or an exported file.
    """
    if output in ("", "-"):
        raise CommandError("-o needs the name of a file, such as run.html", status=USAGE)
    settings, masked = checked_settings(trace_dir=trace_dir, kova_url=kova_url, kova_api_key=api_key), None
    from_kova = kova_url is not None or swarm is not None
    if location is None:
        name = pulled_if_wanted(name, settings, swarm, is_asked_for=from_kova)
    elif from_kova:
        raise CommandError("--source cannot go with --kova-url or --swarm", status=USAGE)
    extensions = [sidecar_extension(settings, location)]
    with opened_run(name, trace_dir, location) as (source, run):
        output = output or f"{run.trace_id}.html"
        with writing(output, "To replace it: --force"):
            if output.lower().endswith(_OTLP_SUFFIXES):
                bundle = bundle_of(source, run, with_other_runs=all_runs)
                recorded = (without_content(bundle) if no_content else bundle).recorded
                write_export(output, bundle.manifest, batches_of(recorded), force=force)
            else:
                options = {"with_content": not no_content, "masks_personal": not keep_personal, "force": force}
                bundle, masked = export_page(
                    output, source, run, settings, extensions, with_other_runs=all_runs, **options
                )
    terminal, runs = Terminal(), bundle.recorded.runs
    others = f" and {counted(len(runs) - 1, 'other run')}" if len(runs) > 1 else ""
    steps = counted(sum(len(one.steps) for one in runs), "step")
    terminal.line(f"Exported run {run.trace_id[:8]}{others} to ", (output, "bold"), f": {steps}.")
    if no_content:
        terminal.prose("It holds the names of agents, models and tools, with times, tokens and costs, and no content.")
    else:
        if masked is not None:
            terminal.prose(_what_was_masked(masked, keep_personal))
        _write_how_to_replay(terminal, bundle, run, output)
    if masked is not None and not no_open:
        show_file(output)


def _what_was_masked(masked: Counter[str], keeps_personal: bool) -> str:
    def spelled(kind: str, count: int) -> str:
        return counted(count, _KINDS.get(kind, kind)).replace("addresss", "addresses")

    found = ", ".join(spelled(*pair) for pair in masked.most_common())
    limit = "Personal data was kept." if keeps_personal else "Names, postal addresses and images are not recognised."
    return f"Masked: {found or 'nothing was found'}. {limit}"


def _write_how_to_replay(terminal: Terminal, bundle: ExportBundle, run: Run, output: str) -> None:
    if bundle.manifest.damaged:
        warn("Part of the recording could not be read, so the file cannot be replayed.")
    elif lacking := bundle.steps_without_content:
        warn(f"No content was recorded for {counted(lacking, 'step')}, so the file may not replay.")
    elif not can_replay(run, bundle.recorded.exchanges):
        terminal.line(("It holds prompts, answers and tool results, but not all that a replay needs.", "dim"))
    else:
        terminal.line(("It holds prompts, answers and tool results. To replay it:", "dim"))
        terminal.line(f"  {SuggestedCommands(export=output).rerun('replay', run, bundle.recorded.exchanges)}")
    if run.status == "running":
        warn("The run is still going, so the file holds only its steps so far, and cannot be resumed.")
    others = counted(bundle.left_out, "other run")
    if bundle.left_out and bundle.is_served:
        warn(f"Left out {others} that its request or task made for another user. To replay it whole: --all-runs")
    elif bundle.left_out:
        warn(f"Left out {others} of its process. To replay a script whole: --all-runs")
