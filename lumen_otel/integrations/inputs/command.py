"""Store with each run the command that started its program, the folder that it started in, and the code's commit."""

from __future__ import annotations

import os
import sys

from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.values import encode_value, plain_value
from lumen_otel.core.system import shell
from lumen_otel.core.system.git_head import commit_of
from lumen_otel.core.system.own_code import is_programs_own
from lumen_otel.integrations.patching import Patches
from lumen_otel.recording import io_log
from lumen_otel.recording.inputs import RepeatedInput, keeps_inputs
from lumen_otel.recording.io_log import Place
from lumen_otel.recording.program import Command, command
from lumen_otel.storage.journal.callees import COMMAND_API


def keep_command(patches: Patches) -> None:
    started = command()
    commit = commit_of(_folder_of_the_code(started))  # now, since the checkout may move on under a running server
    details: names.Attributes = {names.COMMIT: commit} if commit else {}
    fields = {"command": encode_value(started.words), "folder": encode_value(started.folder)} if started.words else {}

    def store(place: Place) -> None:
        if keeps_inputs(place) and (started.words or commit):
            RepeatedInput(COMMAND_API, "command", fields, details=details, preview=_preview).store_in(place)

    io_log.at_each_run.append(store)
    patches.on_undo.append(lambda: io_log.at_each_run.remove(store))


def _preview(fields: dict[str, bytes]) -> str:
    return shell.join(plain_value(fields.get("command", b"[]")))


def _folder_of_the_code(started: Command) -> str:
    script = os.path.abspath(sys.argv[0] if sys.argv else "")
    is_installed = script.startswith(sys.prefix + os.sep) or not is_programs_own({"__file__": script})
    return os.path.dirname(script) if os.path.isfile(script) and not is_installed else started.folder
