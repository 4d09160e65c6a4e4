"""Tell every process of a command which words started it, and in which folder."""

from __future__ import annotations

import json
import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress

_LONGEST = 16_000  # characters; a longer variable could keep a child from starting
_UNKNOWN = '[""]'


def command_variable(words: Sequence[str]) -> str:
    """The value that `program.command` reads."""
    if len(words) > 2 or " " in "".join(words):  # or else there is only a program and a script
        from lumen_otel.integrations.commands.credentials import without_credentials

        words = without_credentials(words)
    with suppress(OSError):  # the working directory is gone
        if len(text := json.dumps([os.getcwd(), *words])) <= _LONGEST:
            return text
    return _UNKNOWN


def own_words() -> list[str]:
    """As they were typed, before a launcher found the program on the path. None would start a notebook or a console."""
    is_interactive = sys.argv[:1] in ([], [""], ["-"]) or {"ipykernel", "ipykernel_launcher"} & {*sys.orig_argv}
    if is_interactive or len(sys.orig_argv) < 2:
        return []
    python, script, *rest = sys.orig_argv
    if os.path.isabs(script) and os.path.dirname(script) == os.path.dirname(python):  # its first line names Python
        return [_by_name(script), *rest]
    return [_by_name(python), script, *rest]


def _by_name(path: str) -> str:
    return name if shutil.which(name := os.path.basename(path)) == path else path
