"""The record of a trial: a folder with its options, and a file for each time that a run was tried."""

from __future__ import annotations

import re
import shutil
from collections.abc import Callable, Iterator, Set
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeVar

import msgspec

from lumen_otel.core.system import locks
from lumen_otel.core.system.files import retry_if_busy
from lumen_otel.storage.layout import Layout

T = TypeVar("T")

FORMAT = 1
TRIAL_ID = re.compile(r"[0-9a-f]{16}")

Outcome = Literal["same", "same_actions", "different_actions", "failed", "stopped", "skipped"]
# "control": the recorded requests, put to the recorded model again, which shows how much differs by chance.
Arm = Literal["change", "control"]


class Trial(msgspec.Struct, frozen=True, kw_only=True):
    """What was asked for. Of its runs it holds only the ids."""

    format: int = FORMAT
    id: str
    started_ns: int
    ended_ns: int | None = None  # None while it is under way, and once it has been interrupted
    command: tuple[str, ...] = ()  # masked
    call: str | None = None  # MODULE:FUNCTION
    model: str | None = None
    max_cost_usd: float | None = None  # None: nothing may be spent
    repeat: int | None = None  # with it, there is a control too
    scorers: tuple[str, ...] = ()
    offline: bool = False
    trace_ids: tuple[str, ...] = ()  # of the chosen runs, in order
    expected_usd: float | None = None
    spent_usd: float = 0.0  # by the ledger, at its end: with judges, and with calls that were cut off
    presumed_usd: float = 0.0  # of that, what was reserved for calls whose cost never became known
    fingerprint: str = ""  # of the options and the code, by which an interrupted trial is found again

    @property
    def has_program(self) -> bool:
        return bool(self.command or self.call)


class Measures(msgspec.Struct, frozen=True, kw_only=True):
    """Of one run. A step that a recording answered counts as it did then, so that both sides are like for like."""

    cost_usd: float = 0.0  # what is known of it
    unpriced_calls: int = 0
    model_calls: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    model_ms: float = 0.0  # the time in model calls. A held or answered tool takes none, so the rest is not comparable.
    scores: dict[str, float] = {}


class Change(msgspec.Struct, frozen=True, kw_only=True):
    """A place where the two runs differ. Its text is masked."""

    step: int | None = None  # in the original
    where: str = ""  # such as "messages[0].content"
    before: str = ""  # a value, or a call such as refund(order='A1'); empty where there was none
    after: str = ""


class Attempt(msgspec.Struct, frozen=True, kw_only=True):
    """One run, tried once."""

    trace_id: str  # of the original
    arm: Arm = "change"
    repeat: int = 1  # counts from 1
    outcome: Outcome
    why: str = ""
    agent: str = ""
    trial_trace_id: str | None = None  # of the run that it made
    has_finished: bool = False  # if not, `after` is not a whole run's, and must not be compared with `before`
    left_recording: bool = False
    before: Measures = Measures()
    after: Measures | None = None
    spent_usd: float = 0.0  # on live calls
    live_calls: int = 0
    free_calls: int = 0
    first_difference: Change | None = None  # the first request that differed
    differing_calls: tuple[Change, ...] = ()
    judged_steps: int = 0  # with no program: the recorded requests whose next action was compared
    ran_tools: tuple[str, ...] = ()  # read-only calls that ran for real
    borrowed_tools: tuple[str, ...] = ()  # read-only calls that another run's recording answered
    unsent: tuple[str, ...] = ()  # changed requests and writes outside tools, none of which was made
    notes: tuple[str, ...] = ()


class TrialFiles:
    """The trials of a trace directory. What cannot be read is passed to `on_problem`, and left out."""

    def __init__(self, layout: Layout, on_problem: Callable[[str], None] = lambda problem: None) -> None:
        self._layout = layout
        self._note = on_problem
        self.folder = layout.journal / "trials"

    def trials(self) -> list[Trial]:
        """Newest first."""
        found = filter(None, (self.trial(path.name) for path in self.folder.glob("*")))
        return sorted(found, key=lambda trial: trial.started_ns, reverse=True)

    def trial(self, trial_id: str) -> Trial | None:
        return self._read(self.folder / trial_id / "trial.json", Trial) if TRIAL_ID.fullmatch(trial_id) else None

    def attempts(self, trial: Trial) -> list[Attempt]:
        """In the order of its runs, and for each the change before the control."""
        places = {trace_id: at for at, trace_id in enumerate(trial.trace_ids)}
        deleted = self._layout.deleted_runs()
        stored = filter(None, (self._read(path, Attempt) for path in self._attempt_files(trial.id)))
        kept = (one for one in stored if deleted.isdisjoint((one.trace_id, one.trial_trace_id)))
        return sorted(kept, key=lambda one: (places.get(one.trace_id, len(places)), one.arm, one.repeat))

    def save(self, trial: Trial) -> None:
        self._layout.create()
        for folder in (self.folder, self.folder / trial.id):
            folder.mkdir(mode=0o700, exist_ok=True)
        self._layout.replace(self.folder / trial.id / "trial.json", msgspec.json.encode(trial))

    def save_attempt(self, trial: Trial, attempt: Attempt) -> None:
        """In place of any earlier one. Its name says whose content it holds, so that deleting need read nothing."""
        folder, stem = self.folder / trial.id, f"{attempt.trace_id}.{attempt.arm}-{attempt.repeat}"
        path = folder / f"{stem}.{attempt.trial_trace_id or 'none'}.json"
        for earlier in folder.glob(f"{stem}.*.json"):
            retry_if_busy(earlier.unlink, missing_ok=True)
        self._layout.replace(path, msgspec.json.encode(attempt))

    def save_code(self, trial: Trial, digests: dict[str, str]) -> None:
        self._layout.replace(self.folder / trial.id / "code.json", msgspec.json.encode({"digests": digests}))

    def code_of(self, trial: Trial) -> dict[str, str]:
        """A digest of each file that it ran with."""
        code = self._read(self.folder / trial.id / "code.json", _Code)
        return {} if code is None else code.digests

    def lock_file(self, trial: Trial) -> Path:
        """Locked while the trial is under way."""
        return self.folder / trial.id / "lock"

    def forget(self, trace_ids: Set[str]) -> None:
        """Remove every attempt that was made on one of these runs, or that made one; and a trial that has no other."""
        emptied = set()
        for path in self._attempt_files("*"):
            if not trace_ids.isdisjoint(path.name.split(".")):
                retry_if_busy(path.unlink, missing_ok=True)
                emptied.add(path.parent.name)
        for trial in self.trials():
            is_affected = trial.id in emptied or not trace_ids.isdisjoint(trial.trace_ids)
            if is_affected and not any(self._attempt_files(trial.id)) and not locks.is_held(self.lock_file(trial)):
                self.remove(trial)

    def remove(self, trial: Trial) -> None:
        shutil.rmtree(self.folder / trial.id, ignore_errors=True)

    def _attempt_files(self, trial_id: str) -> Iterator[Path]:
        return self.folder.glob(f"{trial_id}/*.*-*.*.json")

    def _read(self, path: Path, kind: type[T]) -> T | None:
        try:
            with suppress(FileNotFoundError, NotADirectoryError):
                stored = retry_if_busy(path.read_bytes)
                if msgspec.json.decode(stored, type=_Versioned).format > FORMAT:
                    raise ValueError("a newer Lumen wrote it")
                return msgspec.json.decode(stored, type=kind)
        except (OSError, ValueError) as error:
            self._note(f"{path} was not read: {getattr(error, 'strerror', None) or error}")
        return None


class _Code(msgspec.Struct):
    digests: dict[str, str]


class _Versioned(msgspec.Struct):
    format: int = FORMAT
