"""The `lumen` command, which imports a subcommand only to run it."""

from __future__ import annotations

import io
import sys
from importlib import import_module
from keyword import iskeyword
from typing import Any

import click

from lumen_otel.version import __version__

# Each is `command` in the module of its name under `commands`.
COMMANDS = {
    "demo": "Record a sample agent, kill it and resume it. Needs no key.",
    "run": "Run a program and record its model and tool calls.",
    "traces": "List the recorded runs, newest first.",
    "show": "Show a run as a tree, or one step in full.",
    "score": "Add scores to a run, such as solved=1.",
    "tail": "Follow all runs live, event by event.",
    "dashboard": "See the runs in a browser, and accept OTLP from any language.",
    "replay": "Re-execute a program against a run, or print the run's steps.",
    "resume": "Continue a crashed, failed or stopped run without paying twice.",
    "try": "Try changed code or another model on recorded runs.",
    "diff": "Compare two runs step by step.",
    "export": "Write a run as one page that opens and replays anywhere.",
    "push": "Send recorded runs over OTLP, crashed ones included.",
    "import": "Copy runs from OTLP files, lumen-ai, Jaeger or ClickHouse.",
    "cost": "Report spend by agent, model, user, day and more.",
    "prices": "Show the rates for a model, or update the price table.",
    "diagnose": "Find loops, cache misses and other waste, with a fix for each.",
    "prune": "Delete old runs, by age or by size.",
    "delete": "Remove every byte of a run.",
    "budget": "Show where each limit stands.",
    "doctor": "Explain the set-up, and find what is wrong with it.",
}
CONNECTED_COMMANDS = {
    "metrics": "Show charts, anomaly rates and alarms from Netdata.",
    "kova": "Send one console line to Kova.",
    "pull": "Copy Kova's traces into the trace directory.",
}
WORK_COMMANDS = {
    "session": "Tie runs and incidents to a unit of work.",
    "incident": "Log what went wrong, or list it.",
    "verify": "Check that a unit of work is really done.",
    "feedback": "Rank recurring incidents, and turn them into guidelines.",
    "investigate": "Ask a model what a directory is, and what to worry about.",
}
_SECTIONS = {"Commands": COMMANDS, "Netdata and Kova": CONNECTED_COMMANDS, "Built on Lumen": WORK_COMMANDS}


class _LazyGroup(click.Group):
    def main(self, *args: Any, **options: Any) -> Any:
        # On Windows click expands *, ~ and $NAME, even in quotes. Only `import` takes patterns, and a program's
        # arguments must reach it as they were typed.
        options["windows_expand_args"] = sys.argv[1:2] == ["import"]
        return super().main(*args, **options)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for commands in _SECTIONS.values() for name in commands]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = f"{cmd_name}_" if iskeyword(cmd_name) else cmd_name
        command: click.Command = import_module(f"{__name__}.commands.{module}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(list(commands.items()))


@click.group("lumen", cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="lumen %(version)s")
def main() -> None:
    """The black box for AI agents: record their calls, and see what each step did and cost."""
    if sys.platform == "win32" and sys.stdout is sys.__stdout__ and sys.stdout and not sys.stdout.isatty():
        from lumen_otel.cli.output.pipes import reporting_broken_pipes

        sys.stdout = reporting_broken_pipes(sys.stdout)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
