"""Which program this process is running."""

from __future__ import annotations

import hashlib
import json
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

ID_VARIABLE = "LUMEN_RUN_ID"  # set by `lumen run` for every process of its command
NAME_VARIABLE = "LUMEN_RUN_NAME"
COMMAND_VARIABLE = "LUMEN_RUN_COMMAND"  # its folder and its words, as JSON
PID_VARIABLE = "LUMEN_RUN_PID"  # the Python that `lumen run` became, which says at its exit if nothing was recorded
PLAN_VARIABLE = "LUMEN_REPLAY"  # set during a replay: the directory that its processes share
PLACEHOLDER_KEY = "lumen-replay-placeholder"  # the value of an API key's variable that a replay has set


class Command(NamedTuple):
    """What the user started, without its credentials. It has no words if none would start the program again."""

    words: Sequence[str] = ()
    folder: str = ""


def command() -> Command:
    with suppress(KeyError, ValueError, TypeError):
        folder, *words = map(str, json.loads(os.environ[COMMAND_VARIABLE]))
        return Command(words, folder)
    return Command()


def command_id() -> str | None:
    value = os.environ.get(ID_VARIABLE, "")
    return value if re.fullmatch("[0-9a-f]{32}", value) else None


def program_name() -> str:
    name = _script_name()
    if name == "ipykernel_launcher":  # Jupyter tells its kernel the notebook's path
        name = Path(os.environ.get("JPY_SESSION_NAME", "")).stem or "notebook"
    return os.environ.get(NAME_VARIABLE) or name


def program_digest() -> str:
    """Tells a replay whether it is the same program again. Too short to give away a secret among the arguments."""
    return hashlib.sha256(ascii([_script_name(), *sys.argv[1:]]).encode()).hexdigest()[:4]


def _script_name() -> str:
    script = Path(sys.argv[0] if sys.argv else "")
    name = script.parent.name if script.name == "__main__.py" else script.stem
    return "python" if not name or name.startswith("-") else name
