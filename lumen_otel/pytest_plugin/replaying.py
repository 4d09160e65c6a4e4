"""Answer a test's model and tool calls from its recording, and say how it strayed."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

from lumen_otel.core.config import load_settings
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.run import STEP_KINDS
from lumen_otel.distro.activation import borrowed
from lumen_otel.pytest_plugin.sending import SentRequest, send_recorded_request
from lumen_otel.pytest_plugin.session import IN_TEARDOWN, Session, Steps
from lumen_otel.recording.program import PLAN_VARIABLE
from lumen_otel.replay import messages
from lumen_otel.replay.handover.comparison import ResponseMatcher
from lumen_otel.replay.install import join_replay, placeholder_keys
from lumen_otel.replay.outcome import ReplayOutcome
from lumen_otel.replay.plan import Plan, ReplayError, SharedState
from lumen_otel.replay.script import Script

_COMMAND_LINE_ADVICE = re.compile(r"^To .*: lumen (replay|resume) |^Trying this change for real")


class Replaying(Session):
    _has_complained = False

    def start(self) -> None:
        options, settings = self.options, load_settings()
        if not options.path.exists():
            raise ValueError(f"This test has no recording at {options.shown_path}{self._advice('To record it')}")
        ignore = (*settings.replay_ignore, *options.ignore)
        plan = Plan(
            run=str(options.path),
            trace_dir=self._folder,
            strict=options.strict,
            loose=options.loose,
            ignore=ignore,
            allow=(*settings.replay_allow, *options.allow),
            is_whole_program=False,
            owns_every_run=True,
        )
        try:
            script = self._script = Script(plan)
            script.check_decided()
        except ReplayError as error:
            raise ValueError(f"{error}{self._advice('To record it again')}") from None
        self._shared = SharedState(self._folder)
        self._shared.post(script.plan)
        for name, key in placeholder_keys(script).items():
            if not os.environ.get(name):
                self._environment.setenv(name, key)
        self._environment.setenv(PLAN_VARIABLE, self._folder)
        self._patched.enter_context(borrowed(partial(join_replay, self._folder, settings, script)))

    def steps_so_far(self) -> Steps:
        claimed = self._shared.claimed()
        asked = [entry for entry in self._script.entries if entry.span.span_id in claimed]
        # A tool that is served brings along the steps that ran inside it.
        spans = {span.span_id: span for entry in asked for span in (entry.span, *entry.nested)}
        # A step that runs again, such as a hand-off or a tool with no function, is never claimed, nor is indexing.
        # It has happened once a later one has.
        latest_ns = max((span.start_ns for span in spans.values()), default=0)
        claimable = (entry for entry in self._script.entries if not entry.span.is_indexing)
        held = (entry for entry in claimable if names.TOOL_UNHELD not in entry.span.details)
        servable = {span.span_id for entry in held for span in (entry.span, *entry.nested)}
        for run in self._script.generations[0].runs:
            spans.update({s.span_id: s for s in run.steps if s.span_id not in servable and s.start_ns < latest_ns})
        return [span for span in spans.values() if span.kind in STEP_KINDS or span.is_gap], self._script.exchanges

    def send(self, app: Any, headers: Mapping[str, str]) -> SentRequest:
        matcher = ResponseMatcher(self._script, self._shared, load_settings())
        return send_recorded_request(self._script, matcher, app, headers)

    def problem(self) -> str | None:
        return self._verdict(with_teardown=False)

    def _conclude(self) -> str | None:
        notices = ReplayOutcome.of(self._script, self._shared).notices()
        self.notes = [f"{self.options.shown_path}: {_printable(notice)}" for notice in notices]
        return self._verdict(with_teardown=True)

    def _verdict(self, *, with_teardown: bool) -> str | None:
        divergence = self._shared.divergence()
        if divergence is None and self.has_passed and self._body_ended_ns is not None:
            claimed = self._shared.claimed()
            due = (entry for entry in self._script.entries if with_teardown or IN_TEARDOWN not in entry.span.details)
            if missed := [entry for entry in due if entry.is_required and entry.span.span_id not in claimed]:
                divergence = messages.never_asked(missed)
        if divergence is None or self._has_complained:
            return None
        self._has_complained = True
        lines = [_printable(line) for line in divergence.split("\n") if not _COMMAND_LINE_ADVICE.match(line)]
        lines.append(f"The recording is {self.options.shown_path}")
        return "\n".join(lines) + self._advice("If the change is intended")

    def _advice(self, purpose: str) -> str:
        return f"\n{purpose}: {self.options.record_command}" if self.options.may_record else ""


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
