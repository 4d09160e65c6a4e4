"""Try each of a trial's runs, several at once, and store what came of each as soon as it is known."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from dataclasses import dataclass, field
from dataclasses import replace as changed
from itertools import islice

from msgspec.structs import replace

from lumen_otel.core.config import Settings
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.run import TRIAL_TAG, Run
from lumen_otel.core.redaction.environment import EnvironmentSecrets
from lumen_otel.core.redaction.masker import Masker
from lumen_otel.limits.accounts import UNITS_PER_DOLLAR, trial_account
from lumen_otel.limits.ledger.base import LedgerError
from lumen_otel.limits.ledger.open import open_ledger
from lumen_otel.sources.directory.loading import Loader
from lumen_otel.sources.directory.source import TraceDirectory
from lumen_otel.sources.files.bundle import ExportedFile
from lumen_otel.sources.protocol import Source
from lumen_otel.sources.queries import RunFilter
from lumen_otel.storage.trials import Arm, Attempt, Measures, Trial, TrialFiles
from lumen_otel.trials.loading import load_runs
from lumen_otel.trials.measures import measures_of, most_tokens
from lumen_otel.trials.scored_run import ScoredRun, scored_run
from lumen_otel.trials.scoring import Scorers, score_name
from lumen_otel.trials.way import Job, TrialError, Way

_LONGEST_TEXT = 2000
_REHEARSED_RUNS = 3


@dataclass(kw_only=True)
class Runner:
    """One run's attempts follow each other, so only the first that is missing can have been left half done."""

    settings: Settings
    trial: Trial
    exported: Mapping[str, str]  # the file of each chosen run that is not in the trace directory
    change: Way
    control: Way | None
    scorers: Scorers
    _is_ending: threading.Event = field(default_factory=threading.Event)

    def __post_init__(self) -> None:
        self._directory = TraceDirectory(self.settings.trace_dir)
        self._files = TrialFiles(self._directory.layout)
        self._masker = Masker(self.settings.redact, self.settings.redact_patterns, self._directory.layout.mask_key)
        self._done: dict[str, list[Attempt]] = {}
        for attempt in self._files.attempts(self.trial):
            if attempt.outcome != "stopped":
                self._done.setdefault(attempt.trace_id, []).append(attempt)
        self._longest_answer = 0  # in tokens, of this trial's runs so far
        self._made = self._runs_made_earlier()

    def runs(self) -> Iterator[Run]:
        """The chosen ones."""
        yield from (ExportedFile(path).run for path in self.exported.values())
        yield from self._directory.each_run(self._stored_ids())

    def run(self, jobs: int, progress: Callable[[int, int], None]) -> Trial:
        if self.trial.scorers and not self._done:
            self._rehearse_scorers()
        pending: set[Future[None]] = set()
        finished = 0

        def wait_for_one() -> None:
            nonlocal finished
            for future in wait(pending, timeout=0.5, return_when=FIRST_COMPLETED).done:
                pending.remove(future)
                future.result()
                finished += 1
            progress(finished, len(self.trial.trace_ids))

        with ThreadPoolExecutor(jobs) as threads:
            try:
                for job in self._jobs():
                    while len(pending) >= jobs:
                        wait_for_one()
                    pending.add(threads.submit(self._try_run, job))
                while pending:
                    wait_for_one()
            finally:
                self._is_ending.set()
                for way in filter(None, (self.change, self.control)):
                    way.close()
                self.scorers.close()
        spent, presumed = self._spend()
        self._files.save(ended := replace(self.trial, ended_ns=time.time_ns(), spent_usd=spent, presumed_usd=presumed))
        return ended

    def _spend(self) -> tuple[float, float]:
        """In dollars: all of it, and the part that is for calls which were cut off, at what was reserved for them."""
        key = trial_account(self.trial.id, 0.0).key
        with suppress(LedgerError), closing(open_ledger(self.settings)) as ledger:
            balances = ledger.balances(key).values()
            spent = sum(one.used + one.held for one in balances)
            presumed = sum(one.presumed + one.held for one in balances)
            return spent / UNITS_PER_DOLLAR, presumed / UNITS_PER_DOLLAR
        return sum(attempt.spent_usd for attempt in self._files.attempts(self.trial)), 0.0

    def _rehearse_scorers(self) -> None:
        try:
            self.scorers.rehearse(list(islice(self._scorable_originals(), _REHEARSED_RUNS)))
        except TrialError as error:
            raise TrialError(self._masked(str(error))) from None

    def _scorable_originals(self) -> Iterator[ScoredRun]:
        for job in self._jobs():
            if _why_unfit(job.run) or (self.trial.has_program and not job.run.inputs):
                continue
            try:
                original = _scored(job.source, job.run, measures_of(job.run, self._parents(job.run)))
            except Exception:  # its own attempt reports a damaged recording
                continue
            if original.question or original.answer:
                yield original

    def _parents(self, run: Run) -> list[Run]:
        """A resume or a fork was answered in part from another run."""
        return [parent] if (parent := self._load(run.parent_trace_id)) is not None else []

    def _stored_ids(self) -> list[str]:
        return [trace_id for trace_id in self.trial.trace_ids if trace_id not in self.exported]

    def _jobs(self) -> Iterator[Job]:
        for path in self.exported.values():
            file = ExportedFile(path)
            yield Job(trial=self.trial, name=path, source=file, run=file.run)
        for loaded in load_runs(self._directory, self._stored_ids()):
            yield Job(trial=self.trial, name=loaded.run.trace_id, source=loaded, run=loaded.run)

    def _runs_made_earlier(self) -> dict[str, list[str]]:
        """By the run that each tried, oldest first."""
        where = RunFilter(tags=((TRIAL_TAG, self.trial.id),))
        made: dict[str, list[str]] = {}
        found = self._directory.query(lambda reports: reports.select(where, desc=False))
        for run in self._directory.each_run(one.trace_id for one in found):
            made.setdefault(run.detail(names.TRIES), []).append(run.trace_id)
        return made

    def _try_run(self, job: Job) -> None:
        done = self._done.pop(job.run.trace_id, [])
        made, owned = self._made.pop(job.run.trace_id, []), {attempt.trial_trace_id for attempt in done}
        unowned = made[max((at + 1 for at, trace_id in enumerate(made) if trace_id in owned), default=0) :]
        for arm, repeat in self._turns():
            attempt = next((one for one in done if (one.arm, one.repeat) == (arm, repeat)), None)
            if attempt is None:
                earlier, unowned = tuple(self._directory.each_run(unowned)), []
                attempt = self._attempt(changed(job, arm=arm, repeat=repeat, earlier=earlier), done)
                if self._is_ending.is_set():
                    return
                self._files.save_attempt(self.trial, attempt)
                done.append(attempt)
            if attempt.outcome == "stopped":
                return
            if (arm, repeat) == ("change", 1):
                is_certain = self.trial.has_program and not (attempt.live_calls or attempt.first_difference)
                if is_certain or attempt.outcome == "skipped":
                    return
                job = changed(job, from_step=(attempt.first_difference and attempt.first_difference.step) or 1)

    def _turns(self) -> Iterator[tuple[Arm, int]]:
        for repeat in range(1, (self.trial.repeat or 1) + 1):
            yield "change", repeat
            if self.control is not None:
                yield "control", repeat

    def _attempt(self, job: Job, done: list[Attempt]) -> Attempt:
        way = self.change if job.arm == "change" else self.control
        assert way is not None
        if job.arm == "change":
            job = changed(job, from_step=1)
        read, written = most_tokens(job.run)
        job = changed(job, most_tokens=(read, max(written, self._longest_answer)))
        try:
            attempt = job.ended("skipped", why) if (why := _why_unfit(job.run)) else way.attempt(job)
            if not self._is_ending.is_set():
                attempt = self._measured(job, attempt, done)
        except TrialError:
            raise
        except Exception as error:  # one damaged recording spoils no other
            attempt = job.ended("failed", f"Lumen could not try it: {type(error).__name__}: {error}")
        notes = tuple(map(self._masked, attempt.notes))
        return replace(attempt, agent=job.run.agent_id, why=self._masked(attempt.why), notes=notes)

    def _measured(self, job: Job, attempt: Attempt, done: list[Attempt]) -> Attempt:
        parents = self._parents(job.run)
        whole = measures_of(job.run, parents)
        new = self._load(attempt.trial_trace_id)
        if new is not None:
            self._longest_answer = max(most_tokens(new)[1], self._longest_answer)
        before, after = replace(attempt.before, scores=whole.scores), attempt.after
        if after is None:
            before, after = whole, measures_of(new, [job.run, *parents, *job.earlier]) if new else None
        attempt = replace(attempt, before=before, after=after, trial_trace_id=new.trace_id if new else None)
        is_comparable = job.arm == "change" or not self.trial.has_program  # a control runs none of the program
        if not (self.trial.scorers and is_comparable) or attempt.outcome in ("skipped", "stopped"):
            return attempt
        original = _scored(job.source, job.run, whole)
        # An original is scored once, since a judge costs money.
        scores, notes = (done[0].before.scores, []) if done else self.scorers.scores(original)
        ours = set(map(score_name, self.trial.scorers))  # a stored score of that name is another judge's
        kept = {name: value for name, value in before.scores.items() if name not in ours}
        attempt = replace(attempt, before=replace(before, scores={**kept, **scores}))
        is_unchanged = attempt.outcome == "same" and self.trial.has_program  # so a judge would only add noise
        if is_unchanged and after is not None:
            after = replace(after, scores={**after.scores, **{name: scores[name] for name in ours & {*scores}}})
        elif new is not None and after is not None and attempt.has_finished:
            new_scores, new_notes = self.scorers.scores(_scored(self._directory, new, after, original))
            after, notes = replace(after, scores={**after.scores, **new_scores}), notes + new_notes
        return replace(attempt, after=after, notes=(*attempt.notes, *notes))

    def _load(self, trace_id: str | None) -> Run | None:
        """Without the index, which would look at every file of the directory for each."""
        loader = Loader(self._directory.layout, lambda problem: None)
        return next(loader.load_alone(trace_id), None) if trace_id else None

    def _masked(self, text: str) -> str:
        """It may quote what a program printed."""
        return self._masker.text(EnvironmentSecrets.now().hide_in_text(text))[:_LONGEST_TEXT]


def _why_unfit(run: Run) -> str | None:
    if run.status == "running":
        return "It is still running."
    if TRIAL_TAG in run.lead.labels.tags or run.detail(names.TRIAL_ID):
        return "A trial made it."
    return None if any(step.kind == "llm" for step in run.steps) else "It has no model call."


def _scored(source: Source, run: Run, measures: Measures, original: ScoredRun | None = None) -> ScoredRun:
    return scored_run(run, source.exchanges(run), None if measures.unpriced_calls else measures.cost_usd, original)
