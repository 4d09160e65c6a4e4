"""What a replay has been asked to do, and the directory through which its processes keep each other informed."""

from __future__ import annotations

import os
import re
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Literal

import msgspec

from lumen_otel.core.system import locks


class ReplayError(ValueError):
    """The recording cannot be used as asked. Nothing has been run."""


class DecisionNeededError(ReplayError):
    """Only the user can say what should happen to a step."""


class TrialOptions(msgspec.Struct, frozen=True, kw_only=True):
    """What all the re-runs of one trial have in common."""

    id: str  # names the trial's account in the ledger, and is noted on each of its runs
    max_cost_usd: float | None = None  # for the whole trial. None: no live call is made.
    model: str | None = None  # takes the place of the model in the program's requests
    most_tokens: tuple[int, int] = (0, 0)  # that such a call is known to have read, and to have written
    other_runs: tuple[str, ...] = ()  # full trace ids, whose recordings may answer a read-only tool
    paid_runs: tuple[str, ...] = ()  # earlier tries at this very re-run, whose live answers are used again
    offline: bool = False  # a read-only tool never runs for real


class Plan(msgspec.Struct, frozen=True, kw_only=True):
    run: str  # a full trace id, or the absolute path of an exported file
    trace_dir: str
    source: str | None = None  # where the run is, if not in the trace directory
    mode: Literal["replay", "fork", "resume", "trial"] = "replay"
    trial: TrialOptions | None = None  # in that mode
    live_from: int | None = None
    retry_steps: tuple[str, ...] = ()  # "4", or for another run of the same process "7f3a:4"
    step_results: dict[str, str] = {}  # JSON text
    strict: bool = False
    loose: bool = False  # a request that matches nothing gets the next recorded answer
    ignore: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()  # hosts, commands and tools that run for real
    repeat_tools: bool = False  # a fork may do again a tool call that the recording finished
    accept_masked: bool = False  # live work may go on from placeholders
    hands_over: bool = False  # the app is handed the run's request or task, if it has one
    no_input: bool = False  # the user has asked for that not to be done
    headers: tuple[str, ...] = ()  # the options that add to that request, without their secrets
    command: str = "CMD"  # as the user typed it, for the advice in messages
    named_trace_dir: str | None = None  # likewise
    is_whole_program: bool = True  # False inside `with replaying()`
    continued_runs: frozenset[str] = frozenset()  # of the same process, which other resumes have taken on
    is_alone: bool = False  # the other runs of its process are not loaded
    owns_every_run: bool = False  # a test must repeat all the runs in its recording

    @property
    def is_sealed(self) -> bool:
        """Whether nothing that the program does may reach the world."""
        return self.mode in ("replay", "trial")

    def __post_init__(self) -> None:
        if (self.mode == "trial") != (self.trial is not None):
            raise ReplayError("A trial needs its options, and no other mode takes them.")
        if self.loose and self.mode != "replay":
            raise ReplayError("--loose is for a pure replay: real work must not go on from another request's answer.")
        for pattern in self.ignore:
            try:
                re.compile(pattern)
            except re.error as error:
                raise ReplayError(f"The pattern to ignore, {pattern!r}, is not a regular expression: {error}") from None


class Notice(msgspec.Struct, frozen=True):
    kind: Literal[
        "joined",
        "trial",
        "free",  # the step that a trial got for nothing
        "tolerated",
        "differed",
        "masked",
        "unseen",
        "excused",
        "live",
        "diverged",
        "ran",
        "listening",
        "running",
        "offline",
        "token",
        "unindexed",
        # Of a request or a task that is handed over:
        "launched",  # the command's pid
        "bound",
        "moved",  # from a port that was taken
        "handed",
        "unit",  # the app has begun on one, whoever sent it
        "began",
        "ended",
        "refused",  # a connection outside it
        "result",
    ]
    text: str = ""


class SharedState:
    """A recorded step is claimed by creating a file, so that no two processes are served the same one."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self._claims = os.path.join(path, "claims")
        self._notices = self.path / "notices"

    def post(self, plan: Plan) -> None:
        os.mkdir(self._claims)
        self._notices.touch()
        (self.path / "plan").write_bytes(msgspec.json.encode(plan))

    def plan(self) -> Plan:
        return msgspec.json.decode((self.path / "plan").read_bytes(), type=Plan)

    def claim(self, span_id: str) -> bool:
        try:
            os.close(os.open(os.path.join(self._claims, span_id.encode().hex()), os.O_CREAT | os.O_EXCL, 0o600))
        except FileExistsError:
            return False
        return True

    def claimed(self) -> set[str]:
        return {bytes.fromhex(name).decode() for name in os.listdir(self._claims)}

    def notify(self, notice: Notice) -> None:
        text = notice.text.encode("utf-8", "replace").decode()
        # Windows appends by seeking and then writing, so two writers would overwrite each other.
        turn = locks.holding(self.path / "lock", timeout=30) if sys.platform == "win32" else nullcontext()
        with turn, self._notices.open("ab", buffering=0) as file:
            file.write(msgspec.json.encode(Notice(notice.kind, text)) + b"\n")
        if notice.kind in ("diverged", "handed"):
            (self.path / notice.kind).touch()

    def notices(self, kind: str) -> list[str]:
        whole_lines = self._notices.read_bytes().rpartition(b"\n")[0]
        return [one.text for one in msgspec.json.Decoder(Notice).decode_lines(whole_lines) if one.kind == kind]

    def has_gone_live(self) -> bool:
        """In any process. A repeated tool does not count, and its notice has its name."""
        return "" in self.notices("live")

    def is_handed_over(self) -> bool:
        return (self.path / "handed").exists()

    def divergence(self) -> str | None:
        return self.notices("diverged")[0] if (self.path / "diverged").exists() else None
