"""The step of a tool call that no function or framework has taken, and what it was seen to do."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import CodeType, FrameType
from typing import Any

from lumen_otel.core.model import attributes as names
from lumen_otel.core.system.own_code import is_programs_own
from lumen_otel.integrations.tools.agreement import returns_text
from lumen_otel.integrations.tools.due import DueCall
from lumen_otel.integrations.tools.open_files import OpenFiles, version_of_database
from lumen_otel.recording.conversation import IS_UNHELD
from lumen_otel.recording.effects import Effect, short_path
from lumen_otel.recording.open_span import OpenSpan, Outcome
from lumen_otel.recording.recorder import Recorder
from lumen_otel.recording.steps.tool_call import Declaration, ToolCall
from lumen_otel.storage.journal.records import Note

_MOST_EFFECTS = 10
_IN_ANOTHER_PROCESS = "may have run in another process"
_PROCESS_POOLS = ("multiprocessing.pool", "concurrent.futures.process")


class _ConversationStep(ToolCall):
    takes_a_due_call = False


class UnheldCall:
    """Stands ready from the model's answer on. It becomes a step when it has a result, or is seen to do something."""

    def __init__(
        self, recorder: Recorder, due: DueCall, stack: Iterable[FrameType], *, is_forced: bool, awaits_function: bool
    ) -> None:
        self.due = due
        self.is_in_doubt = is_forced or awaits_function  # nothing may run for it at all, or a function may yet take it
        self._is_forced = is_forced
        self.waiting_at = {(frame.f_code, frame.f_lasti) for frame in stack if is_programs_own(frame.f_globals)}
        self.was_judged = False  # by a trial
        self.has_run = False  # as another library's span, or its I/O, shows
        self.covered_by: OpenSpan | None = None  # a step of another name that was given its arguments
        self._recorder = recorder
        self._step: ToolCall | None = None
        self._effects: dict[str, bool] = {}  # in words, with whether each counts even if no result follows
        self._function: tuple[str, CodeType] | None = None
        self._has_notes = self._has_named_a_function = False
        self._to_confirm: dict[str, Callable[[], str | None]] = {}  # each says, at the end, what came of an effect
        self._open_files: OpenFiles | None = None

    def watch_open_files(self) -> None:
        """A crash leaves no time to compare them, so until the call is over it may have written any database."""
        self._open_files = OpenFiles(outside=self.due.asker.destination.settings.trace_dir)
        if not self.is_in_doubt and (databases := self._open_files.databases):
            self._note([f"may have written {short_path(path)}" for path in databases])

    def saw(self, effect: Effect, function: tuple[str, CodeType] | None, is_over: Callable[[], bool] | None) -> None:
        """Before it happens. A file that is replaced may be the program's output, so it counts only with a result.

        `is_over` is for a command that is given input. One that has ended is answered from the recording.
        """
        if not self._effects:
            self._function = function
        elif function != self._function:  # then to name it would not answer for all of them
            self._function = None
        if effect.phrase not in self._effects and len(self._effects) < _MOST_EFFECTS:
            self._effects[effect.phrase] = not effect.replaces
            if effect.kind == "sqlite":
                self._to_confirm[effect.phrase] = _if_written(effect.target)
            elif is_over is not None:
                self._to_confirm[effect.phrase] = lambda: None if is_over() else f"gave input to {effect.target}"
            if self._step is not None or not (effect.replaces or self.is_in_doubt):
                self._note([*self._effects])

    def may_leave_the_process(self) -> None:
        """What it does there goes unseen. That counts if a result follows, or a crash."""
        if _IN_ANOTHER_PROCESS not in self._effects:
            self._effects[_IN_ANOTHER_PROCESS] = False
            self.expect_no_function()

    def expect_no_function(self) -> None:
        """Other code is at its work, so a crash from here on must not look as if it had not begun."""
        if not self._is_forced and (self.is_in_doubt or _IN_ANOTHER_PROCESS in self._effects):
            self.is_in_doubt = False
            if self._effects:
                self._note([*self._effects])

    def begin(self) -> ToolCall:
        if self._step is None:
            due, asked = self.due, self.due.asked
            self._step = _ConversationStep(
                self._recorder,
                asked.name,
                asked.arguments,
                due.context,
                Declaration(False),
                asked.id,
                start_ns=due.time_ns,
            )
            self._step.span.note({names.TOOL_UNHELD: True})
            IS_UNHELD.put(self._step.span, True)
            self._step.span.on_exit = self.end_unanswered
        return self._step

    def end_with_result(self, response: Any, drivers: Iterable[str], *, has_function: bool) -> None:
        self._settle_effects()
        if self.covered_by is not None and not self._effects:
            self.give_way_to(self.covered_by)
            return
        if self.has_a_pool(has_function=has_function):
            self._effects[_IN_ANOTHER_PROCESS] = True
        if not has_function:
            self._effects |= {f"may have used {driver}": True for driver in sorted(drivers)}
        step = self.begin()
        self._note_if_any()
        step.finish(self._as_returned(response), None)

    def has_a_pool(self, *, has_function: bool) -> bool:
        if not any(pool in sys.modules for pool in _PROCESS_POOLS):
            return False
        has_workers = bool(sys.modules["multiprocessing.process"]._children)
        return has_workers or (has_function and any(span.has_child_processes for span in self.due.asker.lineage()))

    def end_unanswered(self) -> None:
        """The program went on, or ended, and never told the model the result."""
        if self._step is not None and self._step.span.is_open:
            self._settle_effects()
            self._effects = {phrase: is_certain for phrase, is_certain in self._effects.items() if is_certain}
            self._note_if_any()
            if not (self._effects or self.has_run):  # it was begun only in case of a crash
                self._step.span.note({}, kind="span")
            self._recorder.end(self._step.span, Outcome("abandoned" if self._effects else "ok"))

    def give_way_to(self, step: OpenSpan) -> None:
        """A step has begun for the call after all."""
        if self._step is not None:
            self._step.span.note({names.COUNTED_BY: step.span_id}, kind="span")
            self._recorder.end(self._step.span, Outcome("ok"))

    def _settle_effects(self) -> None:
        for phrase, confirm in self._to_confirm.items():
            self._effects.pop(phrase, None)
            if (confirmed := confirm()) is not None:
                self._effects[confirmed] = True
        if self._open_files is not None:
            for path in self._open_files.written_since():
                self._effects[f"wrote {short_path(path)}"] = True

    def _note_if_any(self) -> None:
        if self._effects or self._has_notes:
            self._note([*self._effects])

    def _note(self, phrases: list[str]) -> None:
        """Only on disk, since a file's name can be as private as a prompt."""
        span = self.begin().span
        masker, keeps_content = span.destination.masker, span.destination.keeps_content
        details: dict[str, Any] = {names.TOOL_EFFECTS: [masker.text(phrase) for phrase in phrases if keeps_content]}
        if self._function is not None or self._has_named_a_function:
            self._has_named_a_function = True
            details[names.TOOL_FUNCTION] = self._function and self._function[0]
        self._has_notes = True
        span.write(Note(span.trace_id, span.span_id, details))

    def _as_returned(self, response: Any) -> Any:
        """A loop sends a function's data as JSON. The function would be given this back, once it is named."""
        returns_data = self._function is not None and not returns_text(self._function[1])
        if returns_data and type(response) is str and response.startswith(("{", "[")):
            with suppress(ValueError, RecursionError):
                return json.loads(response)
        return response


def _if_written(database: str) -> Callable[[], str | None]:
    before = version_of_database(database)
    return lambda: None if version_of_database(database) == before else f"wrote {short_path(database)}"
