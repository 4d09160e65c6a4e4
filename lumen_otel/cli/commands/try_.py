"""`lumen try`: run changed code, or another model, on recorded runs, with no side effect."""

from __future__ import annotations

import os
import re
import signal
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from typing import Any

import click
import msgspec

from lumen_otel.analysis.trial.report import TrialReport
from lumen_otel.analysis.trial.wording import reasons_to_fail
from lumen_otel.cli.errors import USAGE, CommandError, checked_settings, warn
from lumen_otel.cli.filters import checked_dollars, filter_options, selection_of
from lumen_otel.cli.handover import read_headers
from lumen_otel.cli.launch import recording_environment
from lumen_otel.cli.output.progress import ProgressLine
from lumen_otel.cli.output.trial_view import write_trial
from lumen_otel.cli.reach import obstacle_in
from lumen_otel.cli.reading import find_run, format_option, no_runs, opened, trace_dir_option
from lumen_otel.core.formatting import counted, dollars
from lumen_otel.core.model.ids import WHOLE_ID
from lumen_otel.core.model.scores import ScoreCondition
from lumen_otel.core.redaction.masker import Masker
from lumen_otel.integrations.commands.credentials import without_credentials
from lumen_otel.sources.directory.source import TraceDirectory
from lumen_otel.sources.files.bundle import ExportedFile
from lumen_otel.sources.open import names_a_file
from lumen_otel.sources.queries import RunFilter
from lumen_otel.storage.layout import Layout
from lumen_otel.storage.trials import Trial, TrialFiles
from lumen_otel.trials.arguments import check_placeholder
from lumen_otel.trials.processes import Processes
from lumen_otel.trials.programs import Command, Function, Setting
from lumen_otel.trials.requests import RecordedRequests
from lumen_otel.trials.running import Runner
from lumen_otel.trials.scoring import Scorers
from lumen_otel.trials.starting import begun, fingerprint_of, new_trial_id
from lumen_otel.trials.way import TrialError, Way

_FUNCTION = re.compile(r"([\w.]+|.+\.py):[\w.]+")
_PROGRAM = "lumen.program"
_INTERRUPTED = 130


class _WithProgram(click.Command):
    """Click drops the `--`, which here tells the runs from the command."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        at = args.index("--") if "--" in args else len(args)
        ctx.meta[_PROGRAM] = tuple(args[at + 1 :])
        return super().parse_args(ctx, args[:at])

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- CMD...]"]


@click.command("try", cls=_WithProgram)
@click.argument("names", metavar="[RUN]...", nargs=-1)
@click.option("--call", metavar="MODULE:FUNCTION", help="In place of CMD: call this with each run's arguments.")
@click.option("--model", metavar="NAME", help="Put the requests to this model instead.")
@click.option(
    "--max-cost", "cap", type=float, callback=checked_dollars, metavar="USD", help="Without it, nothing is spent."
)
@click.option("--repeat", type=click.IntRange(min=1), metavar="N", help="Try each run N times, and add a control.")
@click.option(
    "--score",
    "scoring",
    metavar="MODULE:FUNCTION",
    multiple=True,
    help="Score each run with this. A condition, such as 'solved<1', chooses runs.",
)
@click.option(
    "--fail-if-worse",
    is_flag=True,
    help="Exit with 1 if a score or the cost is worse, or if that could not be checked.",
)
@click.option("--offline", is_flag=True, help="Answer read-only tools from the other runs, and never run them.")
@click.option("--jobs", type=click.IntRange(min=1), default=4, metavar="N", help="How many at once. Default: 4.")
@click.option(
    "--timeout", type=click.IntRange(1, 10**6), default=600, metavar="SECONDS", help="For each run. Default: 600."
)
@click.option("--allow", metavar="WHAT", multiple=True, help="Let this host, host:port or command be used for real.")
@click.option("--ignore", metavar="REGEX", multiple=True, help="Tolerate differences in this text.")
@click.option("--header", "headers", metavar="'NAME: VALUE'", multiple=True, help="Add it to each recorded request.")
@filter_options(model="--called-model", max_cost="--max-run-cost")
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="The newest N that match. Default: all.")
@trace_dir_option
@format_option("text", "json", "md")
def command(
    names: tuple[str, ...],
    *,
    call: str | None,
    model: str | None,
    cap: float | None,
    repeat: int | None,
    scoring: tuple[str, ...],
    fail_if_worse: bool,
    offline: bool,
    jobs: int,
    timeout: int,
    allow: tuple[str, ...],
    ignore: tuple[str, ...],
    headers: tuple[str, ...],
    trace_dir: str | None,
    output_format: str,
    **filters: Any,
) -> None:
    """Run changed code, or another model, on recorded runs, and compare. No tool has a side effect.

    CMD gets each run's recorded arguments, standard input, request or task. Write {args} where the arguments belong,
    if CMD does not end with your script. Model calls are free until one differs, and then live, within --max-cost.
    With --model and no CMD, each recorded request is put to that model.

    RUN is a trace id, a unique prefix of one, "last", or an exported file. Without one, the filters choose.
    """
    program: tuple[str, ...] = click.get_current_context().meta[_PROGRAM]
    _check_program(program, call, model)
    settings = checked_settings(trace_dir=trace_dir)
    scorers = tuple(dict.fromkeys(filter(_FUNCTION.fullmatch, scoring)))
    filters["scores"] = tuple(_condition(text) for text in scoring if text not in scorers)
    with opened(trace_dir) as directory:
        trace_ids, exported = _named_runs(directory, names, filters) if names else (_matching(directory, filters), {})
    layout = Layout(settings.trace_dir)
    masker = Masker(settings.redact, settings.redact_patterns, layout.mask_key)
    chosen_by = trace_ids if names else sorted(filters.items())
    words = without_credentials(program) if program else ()
    asked = Trial(
        id=new_trial_id(),
        started_ns=0,
        command=tuple(masker.text(word.encode(errors="replace").decode()) for word in words),
        call=call,
        model=model,
        max_cost_usd=cap,
        repeat=repeat,
        scorers=scorers,
        offline=offline,
        trace_ids=tuple(trace_ids),
        fingerprint=fingerprint_of(chosen_by, words, call, model, repeat, scorers, offline, allow, ignore),
    )
    setting = Setting(
        settings=settings,
        processes=Processes(timeout),
        environment=partial(recording_environment, settings),
        ignore=ignore,
        allow=allow,
        headers=read_headers(headers),
    )
    trial = _carry_out(asked, setting, program, exported, jobs)
    write_trial(
        report := TrialReport(trial, TrialFiles(layout, warn).attempts(trial)), output_format, trace_dir=trace_dir
    )
    if fail_if_worse and (reasons := reasons_to_fail(report)):
        raise CommandError(*reasons)


def _check_program(program: Sequence[str], call: str | None, model: str | None) -> None:
    if program and call:
        raise click.UsageError("Give -- CMD or --call, not both.")
    if not (program or call or model):
        raise click.UsageError("Say what to try: -- CMD, --call MODULE:FUNCTION or --model NAME.")
    if call is not None and not _FUNCTION.fullmatch(call):
        raise click.UsageError(f"--call takes MODULE:FUNCTION, such as agent:answer, not {call!r}.")
    try:
        check_placeholder(program)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    if program and (obstacle := obstacle_in(program)):
        effect = "does not load Lumen, so the program would" if obstacle.is_certain else "may not load Lumen, and"
        raise CommandError(f"With {obstacle.cause}, Python {effect} make real calls.", obstacle.remedy)


def _condition(text: str) -> ScoreCondition:
    try:
        return ScoreCondition.parse(text)
    except ValueError:
        raise click.UsageError(f"--score takes MODULE:FUNCTION, or a condition such as 'solved<1': {text!r}") from None


def _named_runs(
    directory: TraceDirectory, names: Sequence[str], filters: dict[str, Any]
) -> tuple[list[str], dict[str, str]]:
    """Their ids, and the file of each that is an exported one."""
    selection = selection_of(filters)
    if selection.where != RunFilter() or selection.phrases:
        raise click.UsageError("Give RUN or filters, not both.")
    files: dict[str, str | None] = {}
    for name in names:
        try:
            is_file = names_a_file(name)
            run = ExportedFile(name).run if is_file else find_run(directory, name)
        except ValueError as error:
            raise CommandError(str(error)) from None
        if not WHOLE_ID.fullmatch(run.trace_id):  # it will be part of a file's name
            raise CommandError(f"{name} holds a run whose id is no trace id.")
        files.setdefault(run.trace_id, os.path.abspath(name) if is_file else None)
    trace_ids = list(files)[: selection.limit]
    return trace_ids, {trace_id: file for trace_id in trace_ids if (file := files[trace_id])}


def _matching(directory: TraceDirectory, filters: dict[str, Any]) -> list[str]:
    selection = selection_of(filters)
    with ProgressLine("Searching") as progress:
        of_production = replace(selection, where=replace(selection.where, with_trials=False))
        page = of_production.page(directory, count_all=False, progress=progress)
    if not page.runs:
        raise CommandError(*(("No run matches.",) if page.scanned else no_runs(directory)))
    return [run.trace_id for run in page.runs]


def _carry_out(asked: Trial, setting: Setting, program: Sequence[str], exported: dict[str, str], jobs: int) -> Trial:
    settings, layout = setting.settings, Layout(setting.settings.trace_dir)
    try:
        with ExitStack() as stack:
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
            trial = stack.enter_context(begun(asked, layout, warn))
            stack.callback(setting.processes.close)
            scorers = stack.enter_context(closing(Scorers(setting, trial)))
            scorers.check()
            requests = RecordedRequests(settings, trial) if trial.repeat or not trial.has_program else None
            change: Way | None = Command(setting, program) if program else requests
            if trial.call is not None:
                change = Function(setting, trial.call)
            assert change is not None
            control = requests if trial.repeat else None
            runner = Runner(
                settings=settings, trial=trial, exported=exported, change=change, control=control, scorers=scorers
            )
            _say_expected_cost(runner, requests)
            return runner.run(jobs, stack.enter_context(ProgressLine("Tried", "Ctrl-C keeps what is done.")))
    except TrialError as error:
        raise CommandError(*str(error).splitlines(), status=USAGE) from None
    except OSError as error:
        raise CommandError(f"{error.filename or 'The trial'}: {error.strerror or error}") from None
    except KeyboardInterrupt:
        warn("Interrupted. The same command continues this trial, without paying again for what is done.")
        raise click.exceptions.Exit(_INTERRUPTED) from None


def _say_expected_cost(runner: Runner, requests: RecordedRequests | None) -> None:
    """Raises TrialError if the requests could not be sent."""
    trial, usd = runner.trial, 0.0
    for run in runner.runs():
        if requests is not None and trial.max_cost_usd and (lack := requests.check(run)):
            raise TrialError(lack)
        change = (requests if requests and trial.model else runner.change).expected_usd(run)
        usd += (trial.repeat or 1) * (change + (run.total_cost_usd if trial.repeat else 0.0))
    runner.trial = trial = msgspec.structs.replace(trial, expected_usd=usd)
    TrialFiles(Layout(runner.settings.trace_dir)).save(trial)
    expected = f"about {dollars(usd)}{' if every model call is live' if trial.has_program else ''}"
    cap = "No --max-cost was given, so nothing will be spent."
    if trial.max_cost_usd is not None:
        cap = f"It stops at {dollars(trial.max_cost_usd)}."
    warn(f"Trying {counted(len(trial.trace_ids), 'run')}. Expected cost: {expected}. {cap}")
