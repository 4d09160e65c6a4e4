"""Switch on the following of tools. The rest of the package loads when a program first has one."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from lumen_otel.core.config import Settings
from lumen_otel.integrations.c_drivers import drivers_in_use
from lumen_otel.integrations.patching import Patches
from lumen_otel.recording import conversation, current

if TYPE_CHECKING:
    from lumen_otel.recording.recorder import Recorder


def follow_tools(settings: Settings, patches: Patches) -> None:
    conversation.follow = partial(_follow, patches, drivers_in_use(patches))
    patches.on_undo.append(partial(setattr, conversation, "follow", None))
    gates = () if current.recorder is None else current.recorder.gates
    awaited = [function for gate in gates for function in gate.calls_asked_earlier() if "<lambda>" not in function]
    if settings.tool_functions or settings.recorded_functions or awaited:
        from lumen_otel.integrations.tools.named import hold_named

        hold_named(settings, awaited, patches)


def _follow(patches: Patches, drivers: set[str], recorder: Recorder) -> conversation.Conversation:
    from lumen_otel.integrations.tools.following import Following

    return Following(recorder, patches, drivers)
