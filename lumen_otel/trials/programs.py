"""Try a run by running the user's changed code: a command, or a function."""

from __future__ import annotations

import pickle
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from lumen_otel.analysis.run.inputs import command_of, inputs_of
from lumen_otel.core.config import Settings
from lumen_otel.core.model.run import Run
from lumen_otel.core.system import shell
from lumen_otel.distro.launch_command import command_variable
from lumen_otel.recording.program import COMMAND_VARIABLE, ID_VARIABLE, NAME_VARIABLE
from lumen_otel.replay.execution import staged
from lumen_otel.replay.handover.delivery import Delivery
from lumen_otel.replay.handover.recorded import prepared_request, what_was_changed
from lumen_otel.replay.plan import Plan, ReplayError, SharedState, TrialOptions
from lumen_otel.replay.script import Script
from lumen_otel.replay.trial.result import TrialResult, result_of
from lumen_otel.sources.protocol import Source
from lumen_otel.storage.journal.callees import ARGUMENTS_API
from lumen_otel.storage.trials import Attempt, Change
from lumen_otel.trials.arguments import PLACEHOLDER, was_the_script, with_arguments
from lumen_otel.trials.loading import LoadedRun
from lumen_otel.trials.processes import Processes, Worker, WorkerError, python_running, shell_status, tail_of
from lumen_otel.trials.way import Job, TrialError
from lumen_otel.trials.worker import Call, Loaded

_CALLING = "lumen_otel.trials.calling"
_MOST_LENDERS = 200  # of the other runs, whose recordings may answer a read-only tool
_KILLED = 137


@dataclass(frozen=True, kw_only=True)
class Setting:
    """What every re-run of a trial is started with."""

    settings: Settings
    processes: Processes
    environment: Callable[[], dict[str, str]]  # for a new recorded command
    ignore: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass
class _Ending:
    status: int
    why: str = ""  # what the trial saw go wrong from outside
    notes: Sequence[str] = ()


class _Program:
    def __init__(self, setting: Setting) -> None:
        self._setting = setting
        self._processes = setting.processes

    def expected_usd(self, run: Run) -> float:
        return run.total_cost_usd

    def close(self) -> None:
        self._processes.close()

    def _script(
        self, job: Job, source: Source | None = None, *, may_spend: bool = True, is_alone: bool = False
    ) -> Script:
        """Raises ReplayError, with why the run cannot be tried."""
        trial, setting = job.trial, self._setting
        options = TrialOptions(
            id=trial.id,
            max_cost_usd=trial.max_cost_usd if may_spend else None,
            model=trial.model,
            most_tokens=job.most_tokens,
            other_runs=tuple(other for other in trial.trace_ids[:_MOST_LENDERS] if other != job.run.trace_id),
            paid_runs=tuple(run.trace_id for run in job.earlier),
            offline=trial.offline,
        )
        plan = Plan(
            run=job.name,
            trace_dir=setting.settings.trace_dir,
            mode="trial",
            trial=options,
            ignore=(*setting.settings.replay_ignore, *setting.ignore),
            allow=(*setting.settings.replay_allow, *setting.allow),
            command=shell.join(trial.command) or "CMD",
            is_alone=is_alone,
            hands_over=trial.call is None,
            is_whole_program=trial.call is None,
        )
        script = Script(plan, source=source)
        script.check_decided()
        return script

    def _run(
        self, words: Sequence[str], environment: dict[str, str], shared: SharedState, delivery: Delivery | None = None
    ) -> _Ending:
        with (shared.path / "output").open("ab") as output:
            try:
                process = self._processes.start(words, environment, output)
            except (FileNotFoundError, PermissionError) as error:
                raise TrialError(f"{words[0]} cannot be run: {error.strerror}") from None
        try:
            with self._processes.time_limit(process) as is_late:
                if delivery is not None:
                    delivery.attend(process)
                status = shell_status(process.wait())
        finally:
            self._processes.end(process)
        if is_late.is_set():
            return _Ending(_KILLED, f"The program took more than {self._processes.timeout:g} s. See --timeout.")
        return _Ending(status)


class Command(_Program):
    def __init__(self, setting: Setting, words: Sequence[str]) -> None:
        super().__init__(setting)
        self._words = words

    def attempt(self, job: Job) -> Attempt:
        try:
            script = self._script(job)
            words, notes = self._words_for(script)
            given = script.given
            request = given and prepared_request(given, self._setting.headers)
        except ReplayError as error:
            return job.ended("skipped", str(error))
        if not job.run.inputs:
            return job.ended("skipped", "Its input was not stored: record_io was off, or another tool recorded it.")
        if request and request.body_lack:
            return job.ended("skipped", f"The body of its request was not stored: {request.body_lack}.")
        environment = {**self._setting.environment(), COMMAND_VARIABLE: command_variable(words)}
        with staged(script, environment) as (shared, environment, _):
            if given is None:
                ending = self._run(words, environment, shared)
            else:
                steps = (entry.span.span_id for entry in script.entries if entry.is_own and not entry.may_go_unseen)
                delivery = Delivery(shared, request, frozenset(steps), say=lambda _: None)
                ending = _after_delivery(delivery, self._run(words, environment, shared, delivery))
                if ending.status and request is not None:
                    notes += what_was_changed(given, request)
            ending.notes = notes
            return _attempt(job, script, shared, ending)

    def _words_for(self, script: Script) -> tuple[list[str], list[str]]:
        """With any note on them."""
        recorded = None if script.given else command_of(script.run, script.exchanges)
        words, left_out = with_arguments(self._words, recorded.words if recorded else ())
        if any("\0" in word for word in words):
            raise ReplayError("Its recorded arguments cannot be given to a command.")
        advice = f"Write {PLACEHOLDER} in the command where they belong."
        return words, [f"It was not given its recorded arguments, {shell.join(left_out)}. {advice}"] * bool(left_out)


def _after_delivery(delivery: Delivery, ending: _Ending) -> _Ending:
    """A server is stopped by a signal, so its response says how it went."""
    if ending.why or delivery.ending == "own_client":
        return ending
    if (response := delivery.response) is None:
        return _Ending(ending.status or 1, "The command gave no answer to the recorded request or task.")
    if response.has_failed or (response.status in (401, 403, 404, 405, 422) and not delivery.has_made_steps()):
        return _Ending(1, f"The app raised {response.error}." if response.error else f"It answered {response.status}.")
    return _Ending(0)


class Function(_Program):
    """Each thread has a worker that forks. A module that cannot be forked is imported afresh for each run."""

    def __init__(self, setting: Setting, name: str) -> None:
        super().__init__(setting)
        self._name = name
        self._own = threading.local()
        self._workers = ExitStack()
        self._needs_arguments: bool = False  # known once it has been imported
        self._can_fork = True

    def attempt(self, job: Job) -> Attempt:
        # An implicit run goes on in others, and around them.
        is_whole = isinstance(job.source, LoadedRun) and job.run.lead.kind != "process"
        try:
            worker = self._worker(job)
            source = job.source if worker and is_whole else None
            script = self._script(job, source)
        except ReplayError as error:
            return job.ended("skipped", str(error))
        given = inputs_of(job.run, script.exchanges, ARGUMENTS_API)
        if not given and self._needs_arguments:
            return job.ended("skipped", "It has no stored arguments. Those of a @traced_fn or a graph are stored.")
        fields = given[0].fields if given else {}
        call = Call(fields, job.run.lead.labels.conversation_id, self._was_the_script(script), source)
        with staged(script, own := self._setting.environment()) as (shared, environment, _):
            (shared.path / "call").write_bytes(pickle.dumps(call))
            if worker is None:
                ending = self._run([*python_running(_CALLING), self._name], environment, shared)
            else:
                changed = {name: value for name, value in environment.items() if own.get(name) != value}
                ending = self._fork(worker, {**changed, ID_VARIABLE: own[ID_VARIABLE]})
            return _attempt(job, script, shared, ending)

    def close(self) -> None:
        super().close()
        self._workers.close()

    def _was_the_script(self, script: Script) -> bool:
        recorded = command_of(script.run, script.exchanges)
        return recorded is not None and was_the_script(self._name.rpartition(":")[0], recorded.words)

    def _fork(self, worker: Worker, variables: dict[str, str]) -> _Ending:
        try:
            status, can_fork_again = worker.ask(variables)
        except WorkerError as error:
            self._own.worker = None
            return _Ending(_KILLED, f"The function {error}")
        self._can_fork &= can_fork_again
        return _Ending(shell_status(status))

    def _worker(self, job: Job) -> Worker | None:
        """This thread's. None if each run needs a process of its own."""
        worker: Worker | None = getattr(self._own, "worker", None)
        if worker is None and self._can_fork:
            worker, loaded = self._importing(job, is_alone=True)
            if loaded.problem is not None and loaded.has_acted:  # the answer may be in another run of that process
                worker, loaded = self._importing(job, is_alone=False)
            if loaded.problem is not None:
                raise TrialError(f"--call {self._name} cannot be loaded: {loaded.problem}")
            self._needs_arguments = loaded.needs_arguments
            self._can_fork &= loaded.can_fork
        if worker is not None and not self._can_fork:
            worker.close()
            worker = None
        self._own.worker = worker
        return worker

    def _importing(self, job: Job, *, is_alone: bool) -> tuple[Worker, Loaded]:
        """The import is a re-run of its own that may spend nothing, since a module can act as it loads."""
        script = self._script(job, job.source if is_alone else None, may_spend=False, is_alone=is_alone)
        _, environment, _ = self._workers.enter_context(staged(script, self._setting.environment()))
        for variable in (ID_VARIABLE, NAME_VARIABLE):  # or it would begin a run in order to fork
            environment.pop(variable, None)
        worker = Worker(self._processes, _CALLING, environment)
        self._workers.callback(worker.close)
        try:
            return worker, worker.ask((self._name, self._was_the_script(script)))
        except WorkerError as error:
            return worker, Loaded(problem=f"its import {error}")


def _attempt(job: Job, script: Script, shared: SharedState, ending: _Ending) -> Attempt:
    result = result_of(script, shared, ending.status)
    differed = result.first_difference
    return replace(
        job.ended(result.outcome, _why(result, ending, shared.path / "output")),
        trial_trace_id=result.trace_id,
        has_finished=result.has_finished,
        left_recording=result.left_recording,
        spent_usd=result.live_usd,
        live_calls=result.live_calls,
        free_calls=result.free_calls,
        first_difference=differed
        and Change(step=differed.step, where=differed.path, before=differed.before, after=differed.after),
        differing_calls=_differing_calls(result),
        ran_tools=tuple(map(str, result.ran_tools)),
        borrowed_tools=tuple(map(str, result.borrowed_tools)),
        unsent=tuple(map(str, result.unsent)),
        notes=(*ending.notes, *result.notes),
    )


def _why(result: TrialResult, ending: _Ending, output: Path) -> str:
    if result.outcome != "failed" or not ending.status or str(ending.status) not in result.why:
        return result.why
    with output.open("a+b") as file:
        return f"{ending.why or result.why} {tail_of(file).rpartition(chr(10))[2]}".strip()


def _differing_calls(result: TrialResult) -> tuple[Change, ...]:
    recorded, new = result.recorded_call, result.new_call
    if recorded is None and new is None:
        return ()
    return (Change(step=recorded.step if recorded else None, before=str(recorded or ""), after=str(new or "")),)
