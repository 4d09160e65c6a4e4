"""Open a command's RUN argument, which is in the trace directory or a source, or is an exported file."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from lumen_otel.analysis.suggested_commands import SuggestedCommands
from lumen_otel.cli.errors import CommandError, warn
from lumen_otel.cli.reading import find_run, opened
from lumen_otel.core.model.run import Run
from lumen_otel.sources.files.bundle import ExportedFile
from lumen_otel.sources.open import names_a_file
from lumen_otel.sources.protocol import RunSource

Opened = RunSource | ExportedFile


@contextmanager
def opened_run(name: str, trace_dir: str | None, location: str | None = None) -> Iterator[tuple[Opened, Run]]:
    if not names_a_file(name):
        with opened(trace_dir, location) as source:
            yield source, find_run(source, name)
        return
    try:
        file = ExportedFile(name)
    except ValueError as error:
        raise CommandError(str(error)) from None
    for problem in file.problems:
        warn(problem)
    yield file, file.run


def suggested_commands(source: Opened, name: str, trace_dir: str | None, location: str | None) -> SuggestedCommands:
    """For a run that `opened_run` gave."""
    if isinstance(source, ExportedFile):
        return SuggestedCommands(export=name)
    return SuggestedCommands.of(source, location or trace_dir)
