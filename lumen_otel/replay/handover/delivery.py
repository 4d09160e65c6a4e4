"""Wait for a command to serve, send it one request, and stop it once it has done that request's work."""

from __future__ import annotations

import os
import signal
import socket
import ssl
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import msgspec

from lumen_otel.replay.handover import exchange, listeners
from lumen_otel.replay.handover.exchange import Response
from lumen_otel.replay.handover.listeners import Listener
from lumen_otel.replay.handover.progress import is_at_work
from lumen_otel.replay.plan import Notice, SharedState
from lumen_otel.storage.requests.served import HttpRequest

PATIENCE_SECONDS = 60.0
SCRIPTS_TURN_SECONDS = 3.0  # for a script that starts a server to send its own request
_REMINDER_SECONDS = 15.0
_OTHER_LISTENER_SECONDS = 10.0
_QUIET_SECONDS = 2.0
_STOPPING_SECONDS = 10.0
_POLL_SECONDS = 0.02
_KERNEL_POLL_SECONDS = 0.5

# "own_client": the command made the steps, or was sent a request, without Lumen.
Ending = Literal["answered", "own_client", "exited", "never_served", "cannot_send", "no_response", "timed_out"]


@dataclass
class Delivery:
    """One request or task, handed to one running command. It reads no recording, so any request will do."""

    shared: SharedState
    request: HttpRequest | None  # None for a task, which the worker takes by itself
    step_ids: frozenset[str]  # that the request is expected to claim
    say: Callable[[str], None]
    enough: int | None = None  # of a stream that its client left
    extra_seconds: float = 0.0  # as long as it took when it was recorded
    is_attended: bool = False  # someone may be at a debugger's prompt, and can press Ctrl-C

    ending: Ending = "exited"
    response: Response | None = None

    def attend(self, command: subprocess.Popen[bytes]) -> None:
        """Returns when the command has ended, or is to be left to itself."""
        self._command = command
        self._first_seen: dict[Listener, float] = {}
        self._tried: list[Listener] = []
        self._in_c: list[Listener] = []
        self._kernel_asked_at = time.monotonic()
        self.shared.notify(Notice("launched", str(command.pid)))
        self.ending = self._hand_over()
        if self.ending == "answered":
            self._let_it_finish()
        if self.ending != "own_client" and command.poll() is None:
            self._stop()
            for listener in self._tried:
                listener.remove_socket()

    def _hand_over(self) -> Ending:
        began, has_reminded = time.monotonic(), False
        while self._command.poll() is None:
            if self.request is None and self.shared.is_handed_over():
                break
            if self._has_its_own_client():
                return "own_client"
            if self.request is not None and (ending := self._try_listeners(self.request)):
                return ending
            waited = time.monotonic() - began
            if waited > PATIENCE_SECONDS and not self.is_attended:
                return "never_served"
            if waited > _REMINDER_SECONDS and not has_reminded:
                has_reminded = True
                self.say(f"Still waiting for the command to {'listen' if self.request else 'start a Celery worker'}.")
            time.sleep(_POLL_SECONDS)
        if self.request is None and self.shared.is_handed_over():
            return self._await_result()
        return "own_client" if self._has_its_own_client() else "exited"

    def _has_its_own_client(self) -> bool:
        has_begun = self.shared.notices("unit") or self.has_made_steps()
        return bool(has_begun) and not self.shared.is_handed_over()

    def has_made_steps(self) -> bool:
        return not self.step_ids.isdisjoint(self.shared.claimed())

    def _has_worked_on_it(self) -> bool:
        """Steps outside the request are a script's own, unless this server's requests cannot be told apart."""
        return self.has_made_steps() and bool(self.shared.notices("began") or not self.shared.notices("unit"))

    def _await_result(self) -> Ending:
        is_in_time = self._wait_until(lambda: bool(self.shared.notices("result")))
        if results := self.shared.notices("result"):
            self.response = msgspec.json.decode(results[0], type=Response)
            return "answered"
        return "no_response" if is_in_time else "timed_out"

    def _try_listeners(self, request: HttpRequest) -> Ending | None:
        """One of unknown role may be a health check's, so unless it makes the steps, the app's own may yet come."""
        ending, give_up_at = None, 0.0
        while True:
            for listener in self._due_listeners():
                try:
                    connection = listener.connect(_STOPPING_SECONDS)
                except OSError:  # it is bound, and does not listen yet
                    continue
                if request.body_lack:
                    connection.close()
                    return "cannot_send"
                self._tried.append(listener)
                outcome = self._send(request, listener, connection)
                is_the_apps = listener.role == "server" or self._has_worked_on_it()
                if is_the_apps or outcome == "timed_out" or self.shared.divergence():
                    return outcome
                ending = "answered" if self.response else outcome
                give_up_at = time.monotonic() + _OTHER_LISTENER_SECONDS
            is_over = time.monotonic() > give_up_at or self._command.poll() is not None
            if ending and self.has_made_steps():
                if self._has_worked_on_it():  # after its response
                    return ending
                self.response = None  # of a script's mock, say
                return "own_client"
            if is_over:
                return ending
            time.sleep(_POLL_SECONDS)

    def _due_listeners(self) -> list[Listener]:
        now = time.monotonic()
        if now > self._kernel_asked_at + _KERNEL_POLL_SECONDS:
            self._in_c, self._kernel_asked_at = listeners.seen_by_the_kernel(self._command.pid, self.shared), now
        announced = listeners.announced(self.shared)
        ports = {listener.port for listener in announced}
        unknown = [one for one in announced if one.role == "unknown"] + [
            one for one in self._in_c if one.port not in ports
        ]
        found = [one for one in announced if one.role == "server"] or unknown
        waiting = [one for one in found if one not in self._tried]
        return [
            one
            for one in waiting
            if one.is_private or now > self._first_seen.setdefault(one, now) + SCRIPTS_TURN_SECONDS
        ]

    def _send(self, request: HttpRequest, listener: Listener, connection: socket.socket) -> Ending:
        self.shared.notify(Notice("handed"))
        if listener.library == "uvicorn" and request.root_path:  # which puts its `--root-path` in front again
            request = request._replace(path=request.path.removeprefix(request.root_path))
        response = Response()

        def converse() -> None:
            connection.settimeout(None)
            exchange.send(request, connection, response, enough=self.enough)
            if response.status is None and not self.shared.notices("unit"):  # the app never saw it
                with suppress(OSError):
                    exchange.send(request, _with_tls(listener), response, enough=self.enough)

        client = threading.Thread(target=converse, name="lumen-handover", daemon=True)
        client.start()
        is_in_time = self._wait_until(lambda: not client.is_alive())
        client.join(_QUIET_SECONDS if is_in_time else 0)  # the command may have ended with its response on the way
        if response.status is None:
            return "no_response" if is_in_time else "timed_out"
        self.response = response
        return "answered"

    def _wait_until(self, is_done: Callable[[], bool]) -> bool:
        """Or until the command ends. False if it has made no progress for too long. Real work has no time limit."""
        claims, deadline = -1, 0.0
        while not is_done() and self._command.poll() is None:
            if (now_claimed := len(self.shared.claimed())) != claims:
                claims, deadline = now_claimed, time.monotonic() + PATIENCE_SECONDS + self.extra_seconds
            if time.monotonic() > deadline and not self.is_attended and not self.shared.notices("live"):
                return False
            time.sleep(_POLL_SECONDS)
        return True

    def _let_it_finish(self) -> None:
        """Work may go on after the response, in a background task or a thread."""
        busy_at = time.monotonic()

        def has_finished() -> bool:
            nonlocal busy_at
            if self.shared.divergence():
                return True
            if is_at_work(self.shared):
                busy_at = time.monotonic()
                return False
            unclaimed = self.step_ids - self.shared.claimed()
            may_go_on = bool(unclaimed or self.shared.notices("live"))
            return not may_go_on or time.monotonic() > busy_at + _QUIET_SECONDS

        self._wait_until(has_finished)

    def _stop(self) -> None:
        """The server first, so that a script or a reloader around it can end by itself."""
        command = self._command
        tree = listeners.process_tree(command.pid)
        inner = {one.pid: one for one in self._tried if one.pid != command.pid}
        is_in_c = any(not one.library for one in self._tried)  # uWSGI takes SIGTERM for a reload
        polite = signal.SIGINT if is_in_c else signal.SIGTERM
        if self.request is None and self.response is not None and self._ends_within(_STOPPING_SECONDS):
            return
        for pid in inner:
            _signal(pid, polite)
        if inner and self._ends_within(_QUIET_SECONDS):
            return
        for pid in [command.pid] if self._tried else tree:
            _signal(pid, polite)
        if not self._ends_within(_STOPPING_SECONDS):
            for pid in listeners.process_tree(command.pid)[1:]:
                _signal(pid, getattr(signal, "SIGKILL", signal.SIGTERM))
            command.kill()

    def _ends_within(self, seconds: float) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self._command.wait(seconds)
        return self._command.returncode is not None


def _signal(pid: int, number: int) -> None:
    with suppress(OSError):  # it has ended
        os.kill(pid, number)


def _with_tls(listener: Listener) -> socket.socket:
    """The peer is the command's own process, and its certificate is for another name."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    secure = context.wrap_socket(listener.connect(_QUIET_SECONDS))
    secure.settimeout(None)
    return secure
