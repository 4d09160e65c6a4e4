"""The command line's side of handing an app its recorded request: `--header`, and the report on the response."""

from __future__ import annotations

import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import click

from lumen_otel.cli.errors import DIVERGED, FAILURE, USAGE, CommandError, warn
from lumen_otel.cli.escaping import visible
from lumen_otel.cli.launch import supervise
from lumen_otel.core.config import Settings
from lumen_otel.recording.program import PLAN_VARIABLE
from lumen_otel.replay import messages
from lumen_otel.replay.handover import delivery
from lumen_otel.replay.handover.comparison import Comparison, ResponseMatcher
from lumen_otel.replay.handover.delivery import Delivery
from lumen_otel.replay.handover.exchange import TOKEN, Response
from lumen_otel.replay.handover.recorded import enough_of, prepared_request, what_was_changed
from lumen_otel.replay.plan import SharedState
from lumen_otel.replay.script import Script

_HEADER = re.compile(rf"({TOKEN.pattern}):[ \t]*([^\r\n\0]*)", re.ASCII)
_CUT_SHORT = 128  # as if by a signal, so that the steps which it never got to are no divergence


def read_headers(given: Sequence[str]) -> dict[str, str]:
    """Each is `Name: value`, or `@FILE` with one on each line. No message repeats one, since it may be a secret."""
    headers = {}
    for text in given:
        try:
            lines = Path(text[1:]).expanduser().read_text("utf-8").splitlines() if text[:1] == "@" else [text]
        except (OSError, UnicodeError) as error:
            raise CommandError(
                f"--header {text}: {getattr(error, 'strerror', 'it is not text')}", status=USAGE
            ) from None
        for line in filter(str.strip, lines):
            if (header := _HEADER.fullmatch(line.strip())) is None:
                raise CommandError("--header takes 'Name: value', or @FILE with one such line for each.", status=USAGE)
            headers[header[1]] = header[2]
    return headers


def without_secrets(given: Sequence[str]) -> tuple[str, ...]:
    return tuple(text if text[:1] == "@" else f"{text.partition(':')[0]}: VALUE" for text in given)


class Handover:
    """Launches a command for `execute`, hands it the run's request or task, and then says what came of that."""

    def __init__(self, script: Script, program: Sequence[str], headers: dict[str, str], settings: Settings) -> None:
        assert script.given is not None
        self._script, self._given, self._program, self._settings = script, script.given, program, settings
        self._request = prepared_request(self._given, headers)
        self.is_a_request = self._request is not None
        self._comparison = Comparison()
        self._status = 0

    def launch(self, environment: dict[str, str], descriptors: list[int]) -> int:
        shared, run = SharedState(environment[PLAN_VARIABLE]), self._script.run
        own_steps = (entry for entry in self._script.entries if entry.is_own and not entry.may_go_unseen)
        self._delivery = Delivery(
            shared=shared,
            request=self._request,
            step_ids=frozenset(entry.span.span_id for entry in own_steps),
            say=warn,
            enough=enough_of(self._given) if self._script.plan.mode == "replay" else None,
            extra_seconds=(run.last_seen_ns - run.start_ns) / 1e9,
            is_attended=sys.stdin is not None and sys.stdin.isatty(),
        )
        self._status = supervise(self._program, environment, descriptors, attend=self._attend)
        self._has_made_steps = self._delivery.has_made_steps()
        self._moved_ports = list(dict.fromkeys(shared.notices("moved")))
        if (response := self._delivery.response) is not None:
            self._comparison = ResponseMatcher(self._script, shared, self._settings).compare(self._given, response)
        self._has_loaded_lumen = bool(shared.notices("joined"))
        if self._delivery.ending == "own_client" or (self._delivery.ending == "exited" and not self._status):
            return self._status
        return _CUT_SHORT if response is None else 0

    def _attend(self, command: subprocess.Popen[bytes]) -> None:
        self._delivery.attend(command)
        if self._delivery.ending == "own_client" and command.poll() is None:
            warn(f"The command has begun work of its own, so it is not handed {self._given.span.name}.")

    def report(self, *, has_diverged: bool) -> int:
        """Returns the exit status."""
        for port in self._moved_ports:
            warn(f"Port {port} is not free, so the program was given another.")
        if self._delivery.ending == "own_client":
            return self._status
        if (response := self._delivery.response) is None:
            warn(self._why_no_response())
            if not (self._has_loaded_lumen or has_diverged):
                warn("No Python process of the command loaded Lumen. Is it installed in the app's environment?")
            return FAILURE
        _write_body(response)
        is_pure = self._script.plan.mode == "replay"
        click.echo("lumen: " + "\n".join(map(visible, self._verdict(response))), err=True)
        if self._request is not None and (has_diverged or self._comparison.difference or not self._has_made_steps):
            for hint in what_was_changed(self._given, self._request):
                warn(hint)
        if is_pure:
            return DIVERGED if self._comparison.difference else 0
        return FAILURE if response.has_failed else 0

    def _verdict(self, response: Response) -> list[str]:
        difference, tolerated, uncompared = self._comparison
        subject = "The result" if response.status is None else "The response"
        came = f"raised {response.error}" if response.error else f"got {response.status}" if response.status else "ran"
        opening = f"{self._given.span.name} {came}."
        if self._script.plan.mode == "resume":  # the recorded one, if any, is the failure
            return [opening]
        if difference is not None:
            first, *sides = messages.both_sides(subject, difference)
            return [f"{opening} {first}", *sides]
        if uncompared is not None:
            return [f"{opening} {uncompared}"]
        apart = f", but for {tolerated.path}: {tolerated.before} is now {tolerated.after}" if tolerated else "."
        return [f"{opening} {subject} is the recorded one{apart}"]

    def _why_no_response(self) -> str:
        name, seconds = self._given.span.name, f"{delivery.PATIENCE_SECONDS:.0f} s"
        serving = "started no Celery worker" if self._request is None else "served nothing"
        lack = self._request and self._request.body_lack
        return {
            "exited": f"The command ended with status {self._status} and {serving}, so it was not handed {name}.",
            "never_served": f"The command {serving} in {seconds}, and was stopped. To leave it alone, add --no-input.",
            "cannot_send": f"The body of {name} was not stored: {lack}. To send it yourself, add --no-input.",
            "no_response": f"The command was handed {name}, and gave no answer.",
            "timed_out": f"The command was handed {name}, made no progress for {seconds}, and was stopped.",
        }[self._delivery.ending]


def _write_body(response: Response) -> None:
    try:
        text = response.body.decode()
    except UnicodeDecodeError:
        text = f"({len(response.body)} bytes of {response.headers.get('content-type', 'no stated type')})"
    if text:
        click.echo("\n".join("\t".join(map(visible, line.split("\t"))) for line in text.splitlines()))
