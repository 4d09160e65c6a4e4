"""Refuse each connection and command that a replay cannot answer, and note what does run for real."""

from __future__ import annotations

import errno
import inspect
import os
import re
import socket
from contextlib import suppress
from typing import NoReturn

from opentelemetry import context as otel_context

from lumen_otel.core.faults import contained
from lumen_otel.core.system import shell
from lumen_otel.errors import StepRefusedError
from lumen_otel.recording import callers, current, effects
from lumen_otel.recording.effects import Effect
from lumen_otel.recording.gates import Decision, Gate, announce_refusal
from lumen_otel.recording.open_span import span_in
from lumen_otel.recording.step_requests import IoRequest, RecordedResponse, StepRequest
from lumen_otel.replay.allow import Allowed, canonical_host
from lumen_otel.replay.gate import BrokenReplay, ReplayGate
from lumen_otel.replay.handover.progress import is_in_a_unit
from lumen_otel.replay.plan import Notice
from lumen_otel.replay.ways import command_line
from lumen_otel.storage.journal.callees import STORE_FIELD

_MULTIPROCESSINGS_SOCKET = re.compile(r"[/\\]pymp-[^/\\]+[/\\][^/\\]+$|^@listener-\d+-\d+$")
_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")


class Seal(Gate):
    """The last of a replay's gates, so it is asked only about what the recording has no answer for.

    It also hears what no gate is asked about: audit events, and the drivers that raise none. Only a pure replay
    refuses. A resume or a fork needs its database to go on, so there it only notes what the replayed part does.
    """

    def __init__(self, replay: ReplayGate) -> None:
        self._replay = replay
        self._shared = replay.shared
        self._plan = replay.plan
        self._allowed = Allowed(replay.plan.allow)
        self._noted: set[Notice] = set()
        self._names: dict[str, list[str]] = {}  # by each address that they were resolved to
        self._kept_offline: set[str] = set()

    def before(self, request: StepRequest) -> Decision:
        yield from ()
        if request.span.kind == "tool" and self._replay.runs_for_real(request.span):
            self._note(Notice("running", request.span.span_id))
            self._note_ran(f"ran the tool {request.name}")
        return None

    def before_io(self, request: IoRequest) -> RecordedResponse | None:
        if request.api == "io.function" and STORE_FIELD in request.fields:  # its integration decides
            return None
        act: str | None
        if request.host is not None:
            effect, act = effects.connection(request.host, request.port), f"sends {request.name}"
        elif request.argv:
            effect = effects.command(request.argv)
            act = None if request.api == "io.command" else f"sends {request.target} to {effect.target}"
        else:
            effect, act = Effect("function", request.target), f"calls {request.target}"
        is_asked_for = request.recorded is not None and f"io:{request.recorded.span_id[:8]}" in self._plan.allow
        if is_asked_for or (request.recorded is None and self._may_have_steps(request)):
            self._note_ran(effect.phrase)
        elif not self._lets_run(effect, act, request):
            request.stays_sealed = True
            self._kept_offline.add(_address(effect))
        return None

    def _may_have_steps(self, request: IoRequest) -> bool:
        """A recording may have a child's steps and not its command. A Python joins the replay, and is sealed too."""
        programs = [shell.program_name(words[0]) for words in shell.commands_in(request.argv)]
        if request.api != "io.command" or len(programs) != 1 or not _PYTHON.fullmatch(programs[0]):
            return False
        steps, claimed = [entry.span for entry in self._replay.script.entries], self._shared.claimed()
        begun = {step.writer for step in steps if step.span_id in claimed}
        lead = self._replay.script.run.lead.writer
        return any(step.writer not in begun and step.writer != lead for step in steps)

    def hear(self, effect: Effect) -> None:
        if effect.kind == "lookup":
            earlier = (name for name in self._names.get(effect.target, ()) if name != effect.host)
            self._names[effect.target] = [*earlier, effect.host or ""]
        elif effect.kind == "listening":
            self._note(Notice("listening", _address(effect)))
        elif not self._lets_run(effect):
            if effect.kind == "command":
                raise FileNotFoundError(errno.ENOENT, "A replay runs no command", effect.target)
            raise ConnectionRefusedError(errno.ECONNREFUSED, "A replay is offline")

    def blocks(self, effect: Effect) -> bool:
        """For an integration that can do without it."""
        is_own = effect.kind == "connection" and self._is_the_programs_own_socket(effect)
        return self._plan.is_sealed and not is_own and not self._is_allowed(effect)

    def needs_server(self) -> bool:
        """Whether an MCP server is to be used for real, though it is blocked."""
        return False

    def note_placeholder_token(self, request: str) -> None:
        self._note(Notice("token", request))

    def _lets_run(self, effect: Effect, act: str | None = None, request: IoRequest | None = None) -> bool:
        """Raises a refusal. False for what a library does for itself, which is to fail without ending the replay."""
        is_sealed = self._plan.is_sealed
        if not is_sealed and self._replay.has_gone_live:
            return True
        if effect.kind == "connection" and self._is_the_programs_own_socket(effect):
            return True
        caller = "program" if effect.kind == "function" else callers.caller()
        if caller == "tooling" or callers.is_version_query(effect.argv) or _becomes_a_sealed_python(effect):
            return True
        if request is not None and request.is_private and not callers.is_a_direct_request():
            caller = "background"  # telemetry, or a search for credentials
        named = self._by_name(effect)
        is_local = effect.kind in ("file", "sqlite") or (effect.kind == "command" and caller == "import")
        if is_local or not is_sealed or self._is_allowed(effect):
            if is_sealed or caller != "background":
                self._note_ran(named.phrase)
            return True
        # An asynchronous client connects in another task, whose stack no longer says who asked.
        if caller == "program" and (act is not None or _address(named) not in self._kept_offline):
            if not (self._plan.hands_over and effect.kind == "connection") or is_in_a_unit():
                self.refuse(named, act, request)
            # A server may well start without its database. If it does not, this is the divergence.
            self._note(Notice("refused", self._explained(named, act)))
            return False
        self._note(Notice("offline", named.target))
        return False

    def _is_the_programs_own_socket(self, effect: Effect) -> bool:
        address = _address(effect)
        if Notice("listening", address) in self._noted or _MULTIPROCESSINGS_SOCKET.search(address):
            return True
        return address in self._notices("listening")  # another of its processes

    def _is_allowed(self, effect: Effect) -> bool:
        if effect.kind == "command":
            is_named = self._allowed.command(effect.argv)
        elif effect.kind == "function":
            is_named = self._allowed.tool(effect.target)
        elif effect.host is None:
            is_named = self._allowed.unix_socket(effect.target)
        else:
            hosts = (effect.host, *self._names.get(effect.host, ()))
            is_named = any(self._allowed.host(host, effect.port) for host in hosts)
        return is_named or self._is_in_a_tool_that_runs()

    def _is_in_a_tool_that_runs(self) -> bool:
        inherited = None if current.recorder is None else current.recorder.inherited
        span = span_in(otel_context.get_current()) or inherited
        if span is not None:
            running = self._notices("running")
            if any(outer.span_id in running for outer in span.lineage()):
                return True
        functions = self._replay.script.allowed_functions
        return bool(functions) and any(callers.function_name(frame) in functions for frame in callers.frames())

    def _note_ran(self, phrase: str) -> None:
        notice = Notice("ran", phrase)
        if notice not in self._noted and not self._has_gone_live():
            self._note(notice)

    def _has_gone_live(self) -> bool:
        """In any process. A live step with a name is a tool that is repeated amid the replay."""
        with suppress(OSError):
            return self._shared.has_gone_live()
        return False

    def _by_name(self, effect: Effect) -> Effect:
        hosts = self._names.get(effect.host or "")
        return effects.connection(hosts[-1], effect.port, effect.socket) if hosts else effect

    def _note(self, notice: Notice) -> None:
        if notice not in self._noted:
            self._noted.add(notice)
            with suppress(OSError):  # a child may outlive the replay and its directory
                self._shared.notify(notice)

    def _notices(self, kind: str) -> list[str]:
        try:
            return self._shared.notices(kind)
        except OSError:
            return []

    def refuse(self, effect: Effect, act: str | None, request: IoRequest | None = None) -> NoReturn:
        message = self._explained(effect, act)
        if effect.socket is not None and effect.socket.type == socket.SOCK_STREAM:
            effect.socket.close()  # whoever opened it does so only after an OSError
        try:
            self._replay.stop(message)
        except StepRefusedError as refusal:
            gates = () if current.recorder is None else current.recorder.gates
            announce_refusal(gates, refusal, self._replay.script.run.trace_id, lambda: effect.target)
            raise

    def _explained(self, effect: Effect, act: str | None) -> str:
        act = act or f"{'runs' if effect.kind == 'command' else 'connects to'} {effect.target}"
        with contained("explaining a refusal"):
            return self._explanation(effect, act)
        return f"The program {act}, and the recording has no answer for that."

    def _explanation(self, effect: Effect, act: str) -> str:
        frame = callers.programs_frame()
        who = "The program" if frame is None else f"{effects.short_path(frame.f_code.co_filename)}:{frame.f_lineno}"
        function = "" if frame is None else callers.function_name(frame)
        is_a_lifespan = frame is not None and bool(frame.f_code.co_flags & inspect.CO_ASYNC_GENERATOR)
        if not function or function.endswith(">") or is_a_lifespan:  # ">" ends a module's top level, or a lambda
            marking = "move that into a function marked @recorded"
        elif "<locals>" in function:
            marking = f"mark {function.rpartition('.')[2]} with @recorded"
        else:
            marking = f'mark {function.partition(":")[2]} with @recorded, or set recorded_functions = ["{function}"]'
        is_recorded_anyway = effect.kind == "function" or (effect.host is not None and act.startswith("sends "))
        recording = "record again" if is_recorded_anyway else f"{marking}, and record again"
        if self._plan.hands_over and not (is_recorded_anyway or is_in_a_unit()):
            recording += ". If it only opens a connection for later, open that at its first use"
        elif self._plan.hands_over and is_recorded_anyway:
            recording += ". If an earlier request had fetched it, first put @recorded above the cache that keeps it"
        return (
            f"{who} {act}. The recording has no answer for that, so it was refused.\n"
            f"To let it run for real: {self._allowing(effect)}\n"
            f"To replay it: {recording}."
        )

    def _allowing(self, effect: Effect) -> str:
        wanted = [effect.target]
        if effect.kind == "command":
            programs = [shell.program_name(words[0]) for words in shell.commands_in(effect.argv)]
            wanted = programs or [effect.argv[-1]]
        patterns = list(dict.fromkeys([*self._plan.allow, *wanted]))
        if not self._plan.is_whole_program:
            return f"{'@pytest.mark.lumen(' if self._plan.owns_every_run else 'replaying(..., '}allow={patterns})"
        return command_line(self._replay.script, [("--allow", pattern) for pattern in patterns], {})


def seal_in_force() -> Seal | None:
    """By way of the recorder, so that a seal ends with its `replaying()` block or its test."""
    gates = () if current.recorder is None else current.recorder.gates
    return next((gate for gate in gates if isinstance(gate, Seal)), None)


def start_listening() -> None:
    effects.stop_listening(_hear)
    effects.listen(_hear)


def _hear(effect: Effect) -> None:
    if seal := seal_in_force():
        seal.hear(effect)
    elif effect.kind in ("connection", "command") and current.recorder is not None:
        broken = next((gate for gate in current.recorder.gates if isinstance(gate, BrokenReplay)), None)
        if broken is not None and callers.caller() not in ("tooling", "import"):
            broken.unchecked(effect.phrase)


def _address(effect: Effect) -> str:
    return effect.target if effect.host is None else f"{canonical_host(effect.host)}:{effect.port}"


def _becomes_a_sealed_python(effect: Effect) -> bool:
    """As a program does that restarts itself, or a launcher."""
    return effect.keeps_replay and bool(_PYTHON.fullmatch(os.path.basename(effect.target)))
