"""`lumen demo`: record a sample agent, crash it, resume it, try a cheaper model on it and show it."""

from __future__ import annotations

import os

import click

from lumen_otel.analysis.trial.report import TrialReport
from lumen_otel.cli.connecting import kova_options
from lumen_otel.cli.demo.scenario import (
    REFUSED_TOOL,
    TRIAL_OPTIONS,
    Act,
    DemoError,
    Scenario,
    crash_and_resume,
    perform,
)
from lumen_otel.cli.errors import USAGE, CommandError, checked_settings
from lumen_otel.cli.kova_runs import demo_on_kova
from lumen_otel.cli.launch import recording_environment
from lumen_otel.cli.output.run_view import write_run
from lumen_otel.cli.output.terminal import Terminal
from lumen_otel.cli.output.trial_view import write_trial
from lumen_otel.cli.pages import show_file, writing
from lumen_otel.connect.sidecars.lifecycle import sidecar_extension
from lumen_otel.core.config import Settings
from lumen_otel.core.formatting import counted, dollars
from lumen_otel.core.model.run import Run
from lumen_otel.replay.plan import ReplayError
from lumen_otel.sources.directory.source import TraceDirectory
from lumen_otel.sources.protocol import RunNotFoundError
from lumen_otel.storage.trials import TrialFiles
from lumen_otel.web.exporting import export_page

OWN_DIRECTORY = "lumen-demo"
PAGE = "demo.html"


@click.command("demo")
@click.option("-o", "--output", metavar="FILE", help="The page to write. Default: demo.html beside the runs.")
@click.option("--no-open", is_flag=True, help="Open no browser.")
@click.option("--live", is_flag=True, help="Use your own model, by OPENAI_API_KEY and OPENAI_BASE_URL. It is billed.")
@click.option("--model", metavar="NAME", help="With --live. Default: gpt-4o-mini, then gpt-4o.")
@click.option("--sample", is_flag=True, help="Use the scripted model, as by default.")
@kova_options("Run a sample agent on this Kova instead. Its model is billed.")
@click.option("--kova-bin", metavar="FILE", help="Start this kova-rest for it. With --live, default: KOVA_REST_BIN.")
def command(
    output: str | None,
    no_open: bool,
    live: bool,
    model: str | None,
    sample: bool,
    kova_url: str | None,
    api_key: str | None,
    kova_bin: str | None,
) -> None:
    """Record a small support agent, kill it, resume it, try a cheaper model, and open the story as a page.

    The model is scripted: no key, no network and no money. The runs go to ./lumen-demo, unless LUMEN_TRACE_DIR is set.
    """
    if model and not live:
        raise click.UsageError("--model needs --live.")
    if (sample and live) or ((sample or model) and (kova_url or kova_bin)) or (kova_url and kova_bin):
        raise click.UsageError("Choose one of --sample, --live --model, --kova-url and --kova-bin.")
    chosen = os.environ.get("LUMEN_TRACE_DIR", "").strip()
    directory = os.path.abspath(os.path.expanduser(chosen or OWN_DIRECTORY))
    source, terminal = TraceDirectory(directory), Terminal()
    output = output or os.path.join(directory if chosen else OWN_DIRECTORY, PAGE)
    if kova_url or kova_bin or (live and not model):
        settings = checked_settings(trace_dir=directory, kova_url=kova_url, kova_api_key=api_key)
        program = kova_bin or (None if settings.kova_url else os.environ.get("KOVA_REST_BIN"))
        if program or settings.kova_url:
            _show_kova_run(terminal, source.find(demo_on_kova(terminal, settings, program)), settings, output, no_open)
            return
    try:
        performance = _perform_live(terminal, directory, model) if live else _perform(terminal, directory)
        runs = [source.find(act.trace_id) for act in performance.acts]
    except (DemoError, ReplayError) as error:
        raise CommandError(*str(error).splitlines()) from None
    except (RunNotFoundError, OSError):
        raise CommandError(
            f"The demo could not record in {directory}", "Set LUMEN_TRACE_DIR to a directory that you can write to."
        ) from None
    _write_story(terminal, performance, runs)
    if performance.trial_id:
        _write_trial(terminal, source, performance.trial_id, None if chosen else OWN_DIRECTORY)
    with writing(output):
        export_page(output, source, runs[0], Settings(trace_dir=directory))
    terminal.line()
    terminal.line("The whole story, as one page: ", (output, "bold"))
    _write_next_commands(terminal, runs[-1].trace_id[:8], "" if chosen else f" --trace-dir {OWN_DIRECTORY}")
    if not no_open:
        show_file(output)


def _show_kova_run(terminal: Terminal, run: Run, settings: Settings, output: str, no_open: bool) -> None:
    terminal.line()
    write_run(terminal, run)
    with writing(output):
        export_page(output, TraceDirectory(settings.trace_dir), run, settings, [sidecar_extension(settings)])
    terminal.line()
    terminal.line("The run, as one page: ", (output, "bold"))
    if not no_open:
        show_file(output)
    if run.status == "failed":
        raise CommandError(f"The demo agent {run.ending}")


def _perform(terminal: Terminal, directory: str) -> Scenario:
    terminal.prose("Running a support agent through the openai SDK.", "bold")
    terminal.prose(
        "The model is scripted and runs on this machine: no key, no network, and no money spent. "
        "The costs below are what its usage would cost at list price.",
    )
    return perform(lambda: recording_environment(Settings(trace_dir=directory)))


def _perform_live(terminal: Terminal, directory: str, model: str | None) -> Scenario:
    """Under the user's own settings, limits included, since the spend is real."""
    if not (os.environ.get("OPENAI_API_KEY") or os.environ.get("OPENAI_BASE_URL")):
        raise CommandError("--live needs OPENAI_API_KEY, or OPENAI_BASE_URL for a compatible server.", status=USAGE)
    settings = checked_settings(trace_dir=directory)
    own = {"DEMO_MODEL": model or "", "OPENAI_API_KEY": os.environ.get("OPENAI_API_KEY") or "none"}
    terminal.prose("Running a support agent against your own model, which bills these calls.", "bold")
    return crash_and_resume(lambda: {**recording_environment(settings), **own, "LUMEN_ENABLED": "true"})


def _write_story(terminal: Terminal, performance: Scenario, runs: list[Run]) -> None:
    acts, outcome = performance.acts, performance.outcome
    if outcome is None:
        _write_act(terminal, "The model asked for no refund, so the agent was not killed.", acts[0], runs[0])
        return
    resume = f"lumen resume {runs[0].trace_id[:8]} -- python agent.py"
    _write_act(terminal, "1. The agent is killed, as by kill -9, just after it refunds the order.", acts[0], runs[0])
    _write_act(terminal, f"2. With {REFUSED_TOOL} allowed: {resume}", acts[1], runs[1])
    calls = f"{counted(outcome.model_calls, 'model call')} and {counted(outcome.tool_calls, 'tool call')}"
    saved = f"{dollars(outcome.saved_usd)} was not spent twice, and " if outcome.saved_usd else ""
    terminal.line()
    terminal.prose(f"{calls} came from the recording: {saved}the customer was not refunded twice.", "bold green")


def _write_trial(terminal: Terminal, source: TraceDirectory, trial_id: str, named_directory: str | None) -> None:
    files = TrialFiles(source.layout)
    if trial := files.trial(trial_id):
        terminal.line()
        terminal.prose(
            f"3. Would a cheaper model do? lumen try {trial.trace_ids[0][:8]} {' '.join(TRIAL_OPTIONS)}", "bold"
        )
        terminal.line()
        write_trial(TrialReport(trial, files.attempts(trial)), "text", trace_dir=named_directory)


def _write_act(terminal: Terminal, heading: str, act: Act, run: Run) -> None:
    terminal.line()
    terminal.prose(heading, "bold")
    terminal.line()
    for line in act.conversation:
        speaker, _, words = line.partition(": ")
        terminal.prose(words, lead=(f"{speaker:<10}", "dim"))
    terminal.line()
    write_run(terminal, run)


def _write_next_commands(terminal: Terminal, run: str, where: str) -> None:
    suggestions = {
        f"lumen replay {run}{where}": "every step's content",
        f"lumen dashboard{where}": "all runs, in a browser",
        f"lumen cost{where}": "who spent what",
        "lumen run -- python agent.py": "your own program",
    }
    terminal.line()
    terminal.line(("Try next", "bold"))
    width = max(map(len, suggestions))
    for suggestion, purpose in suggestions.items():
        terminal.line((f"  {suggestion:<{width}}", "cyan"), (f"  # {purpose}", "dim"))
