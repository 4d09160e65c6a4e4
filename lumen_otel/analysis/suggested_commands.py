"""Spell the commands that advice gives, so that they find the run where it was read and start its own program."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from lumen_otel.analysis.run.inputs import command_of
from lumen_otel.analysis.run.resume_chain import resumes_of
from lumen_otel.core.model.run import Run
from lumen_otel.core.system import shell
from lumen_otel.sources.directory.source import TraceDirectory
from lumen_otel.sources.protocol import RunSource
from lumen_otel.storage.journal.exchanges import Exchange

UNKNOWN_PROGRAM = "CMD"


class Rerun(NamedTuple):
    """Options go between the two."""

    start: str
    program: str

    def __str__(self) -> str:
        return f"{self.start} -- {self.program}"


class SuggestedCommands(NamedTuple):
    """With none of these, a command finds the run by itself."""

    trace_dir: str | None = None
    source: str | None = None
    export: str | None = None  # a file, which stands for its run
    directory: TraceDirectory | None = None  # which knows what has been resumed
    is_for_another_shell: bool = False  # so its working directory is not known

    @classmethod
    def of(cls, source: RunSource, given: str | os.PathLike[str] | None) -> SuggestedCommands:
        """`given` is what the user named, if anything. A source's own name has no password."""
        if isinstance(source, TraceDirectory):
            return cls(trace_dir=os.fspath(given) if given else None, directory=source)
        return cls(source=source.name)

    def resumed_as(self, run: Run) -> Run | None:
        return next(iter(resumes_of(self.directory, run)), None) if self.directory and run.ending else None

    def rerun(self, verb: Literal["replay", "resume"], run: Run, exchanges: Mapping[str, Sequence[Exchange]]) -> Rerun:
        if (recorded := command_of(run, exchanges)) is None:
            return Rerun(self.command(verb, run), UNKNOWN_PROGRAM)
        folder, program = recorded.folder, shell.join(recorded.words)
        is_there = not self.is_for_another_shell and os.path.realpath(folder) == os.path.realpath(".")
        if self.directory is None or is_there or not (os.path.isabs(folder) and os.path.isdir(folder)):
            return Rerun(self.command(verb, run), program)
        from_there = self._replace(trace_dir=os.path.abspath(self.directory.layout.root))
        return Rerun(f"cd {shell.quote(folder)} && {from_there.command(verb, run)}", program)

    def command(self, verb: Literal["show", "replay", "resume"], run: Run) -> str:
        words = ["lumen", verb, self.export or run.trace_id[:8]]
        if self.source and verb == "resume":  # which takes no --source
            return f"lumen import {shell.quote(self.source)} && {shell.join(words)}"
        if location := self.source or self.trace_dir:
            words += ["--source" if self.source else "--trace-dir", location]
        return shell.join(words)


HERE = SuggestedCommands()
