"""Say, when the command of `lumen run` has ended, that it recorded nothing."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Iterable
from contextlib import suppress

from lumen_otel.core.model.run import IDLE_KINDS
from lumen_otel.storage.journal.records import Header, Logged, NewerFormatError, Start
from lumen_otel.storage.journal.segments import read_seal, read_segment
from lumen_otel.storage.layout import SEALED, Layout

_trace_dirs: set[str] = set()  # a program may choose its own


def report_at_exit(trace_dir: str, command_id: str) -> None:
    """For the process that `lumen run` became. Call it before the recorder starts, so that this runs after its end."""
    if not _trace_dirs:
        atexit.register(_at_exit, os.getpid(), command_id)
    _trace_dirs.add(trace_dir)


def _at_exit(pid: int, command_id: str) -> None:
    if os.getpid() != pid:  # a forked helper, whose standard error the program may be reading
        return
    from lumen_otel.recording import current  # here, since the command line imports this module too

    if current.recorder is not None:  # its own segment usually settles it, and a full directory is slow to list
        journal = current.recorder.destination.journal
        with suppress(OSError, ValueError):
            if _holds_work(journal.layout, journal.latest_segment, command_id):
                return
    report_if_empty(_trace_dirs, command_id)


def report_if_empty(trace_dirs: Iterable[str], command_id: str) -> None:
    """Silent where it cannot tell."""
    with suppress(OSError, ValueError):
        folders = sorted(trace_dirs)
        if sys.stderr is not None and not any(has_recorded(folder, command_id) for folder in folders):
            sys.stderr.write(
                f"lumen: nothing was recorded in {folders[0]!r}. The command made no model or tool call, or made it "
                "outside Python, in a Python without Lumen, or through a client that Lumen cannot see. "
                "Check with: lumen doctor\n"
            )
            sys.stderr.flush()


def has_recorded(trace_dir: str, command_id: str) -> bool:
    """From the journal, since bringing the index up to date could hold up the exit."""
    layout = Layout(trace_dir)
    if layout.trace_file(command_id).exists():
        return True
    segments = layout.segments()
    for segment in reversed(segments):  # the command's own writers are among the newest
        with suppress(FileNotFoundError, NewerFormatError):  # deleted meanwhile, or not this Lumen's
            seal = read_seal(layout, segment) if segments[segment] == SEALED else None
            is_anothers = seal is not None and seal.header is not None and seal.header.command != command_id
            if not is_anothers and _holds_work(layout, segment, command_id):
                return True
    return False


def _holds_work(layout: Layout, segment: str, command_id: str) -> bool:
    for record in read_segment(layout, segment, (Header, Start, Logged), lambda problem: None):
        if isinstance(record, Header):
            if record.command != command_id:
                return False
        elif not (isinstance(record, Start) and record.kind in IDLE_KINDS):
            return True
    return False
