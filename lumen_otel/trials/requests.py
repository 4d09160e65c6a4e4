"""Try a run with no program: put each of its recorded requests to a model, and compare what that does next."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import requests
from msgspec.structs import replace
from opentelemetry.context import Context

from lumen_otel.analysis.run.content import answers_of
from lumen_otel.analysis.run.resume_chain import recovery_chain
from lumen_otel.core import dialects
from lumen_otel.core.config import Settings
from lumen_otel.core.dialects.lenient_json import as_text, loads
from lumen_otel.core.dialects.resending import APIS, NotSendableError, resent
from lumen_otel.core.formatting import counted
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.run import Labels, Run, Span, total_cost
from lumen_otel.core.model.usage import Usage
from lumen_otel.core.pricing import Pricer
from lumen_otel.core.redaction import PLACEHOLDER
from lumen_otel.errors import StepRefusedError
from lumen_otel.limits.gate import LimitsGate
from lumen_otel.recording import open_span
from lumen_otel.recording.open_span import OpenSpan
from lumen_otel.recording.recorder import Recorder
from lumen_otel.sources.directory.loading import Loader
from lumen_otel.sources.directory.source import TraceDirectory
from lumen_otel.storage.journal.callees import HttpModel
from lumen_otel.storage.journal.exchanges import Exchange
from lumen_otel.storage.journal.records import Received
from lumen_otel.storage.requests.request_key import RequestKey
from lumen_otel.storage.trials import Attempt, Change, Outcome, Trial
from lumen_otel.trials.measures import measures_of
from lumen_otel.trials.next_action import NextAction
from lumen_otel.trials.sending import CallFailedError, Sender, target_at
from lumen_otel.trials.way import Job, TrialError

_MASKED = "Requests were sent with placeholders in place of masked values, which the recorded model saw whole."


class _Question(NamedTuple):
    """A recorded step, ready to be asked again."""

    number: int
    step: Span
    recorded: NextAction
    url: str
    headers: dict[str, str]
    body: bytes


@dataclass
class _Judging:
    """What has come of one run's requests so far."""

    judged: list[Span] = field(default_factory=list)
    differences: list[Change] = field(default_factory=list)
    unjudged: dict[str, None] = field(default_factory=dict)  # why, once for each reason
    notes: dict[str, None] = field(default_factory=dict)


class RecordedRequests:
    """Each request has the recorded history, whatever the model answered before, so every step can be judged."""

    def __init__(self, settings: Settings, trial: Trial) -> None:
        self._settings = settings
        self._trial = trial
        self._directory = TraceDirectory(settings.trace_dir)
        self._pricer = Pricer(settings.prices)
        self._limits = LimitsGate()
        self._closing = threading.Event()
        self._checked_hosts: set[str | None] = set()

    def check(self, run: Run) -> str | None:
        """What this run's requests lack, if anything: an endpoint, a key or a price."""
        hosts = {step.call.host for step in run.steps if step.call}
        if hosts <= self._checked_hosts:  # reading a run's requests is slow
            return None
        self._checked_hosts |= hosts
        for exchanges in self._directory.exchanges(run).values():
            callee = exchanges[-1].callee
            if isinstance(callee, HttpModel) and callee.api in APIS:
                try:
                    target = target_at(APIS[callee.api].address("model", callee.url, os.environ)[0])
                except NotSendableError as error:
                    return f"Run {run.trace_id[:8]} has requests of {callee.api}, which keep that dialect. {error}"
                model = self._trial.model
                if model and self._cost([Usage(model, 1, 1)], target.provider, target.host) is None:
                    return f"{model} has no price, which --max-cost needs. Give it one under [prices] in lumen.toml."
        return None

    def expected_usd(self, run: Run) -> float:
        """The recorded tokens at the other model's price, with no cache."""
        usd, model = 0.0, self._trial.model
        for call in (step.call for step in run.steps if step.call and step.call.output_tokens):
            usages = [
                replace(one, model=model or one.model, cache_read_tokens=0, cache_write_tokens=0) for one in call.usages
            ]
            cost = self._cost(usages, call.provider, call.host)
            usd += (call.cost.usd if cost is None else cost) or 0.0
        return usd

    def attempt(self, job: Job) -> Attempt:
        judging = _Judging()
        questions = self._questions(job, judging)
        if (first := next(questions, None)) is None:
            return job.ended("skipped", " ".join(judging.unjudged) or "It asked no chat model anything.")
        if self._trial.max_cost_usd is None:
            return job.ended("stopped", "It needs live model calls, and there is no --max-cost.")
        with closing(Recorder(self._settings)) as recorder, requests.Session() as session:
            recorder.work_for(open_span.Trial(self._trial.id, self._trial.max_cost_usd, most_tokens=job.most_tokens))
            recorder.gates = (self._limits,)
            root = _begin_run(recorder, job)
            sender = Sender(recorder, root, session, self._closing)
            try:
                outcome, why = self._judge(job, sender, chain([first], questions), judging)
            except (StepRefusedError, CallFailedError) as error:
                outcome, why = "stopped" if isinstance(error, StepRefusedError) else "failed", str(error)
                root.end_with(error)
            else:
                root.end_with(None)
        if (made := next(Loader(self._directory.layout, lambda problem: None).load_alone(root.trace_id), None)) is None:
            raise TrialError(f"The trial's runs cannot be stored in {self._settings.trace_dir}.")
        return self._measured(job, job.ended(outcome, why), made, judging)

    def close(self) -> None:
        self._closing.set()
        self._limits.reservations.close()

    def _cost(self, usages: list[Usage], provider: str | None, host: str | None) -> float | None:
        return self._pricer.price(usages, provider=provider, host=host, at=time.time()).usd

    def _questions(self, job: Job, judging: _Judging) -> Iterator[_Question]:
        """One at a time, since each holds the whole conversation."""
        exchanges = job.source.exchanges(job.run)
        for number, step in enumerate(job.run.steps, 1):
            if step.kind != "llm" or step.status == "refused" or number < job.from_step:
                continue
            model = self._trial.model if job.arm == "change" else None
            try:
                if question := _question(number, step, exchanges.get(step.span_id, []), model, judging):
                    yield question
            except NotSendableError as error:
                judging.unjudged[str(error)] = None

    def _judge(
        self, job: Job, sender: Sender, questions: Iterator[_Question], judging: _Judging
    ) -> tuple[Outcome, str]:
        paid, destination = self._paid_answers(job), sender.destination
        for question in questions:
            if self._closing.is_set():
                raise StepRefusedError("The trial was interrupted.")
            details: names.Attributes = {names.ASKS_AGAIN: question.step.span_id}
            if question.step.span_id in paid:
                earlier, received = paid[question.step.span_id]
                details |= {names.REPLAY_OF: earlier.span_id, names.REPLAY_SAVED_USD: total_cost([earlier])}
                answers = sender.repeat(question.url, question.body, received, details)
            else:
                answers = sender.send(question.url, question.headers, question.body, details)
            judging.judged.append(question.step)
            if not (action := NextAction.of(answers)).agrees_with(question.recorded):
                before, after = (
                    destination.masker.text(one.spelled(with_content=destination.keeps_content))
                    for one in (question.recorded, action)
                )
                judging.differences.append(Change(step=question.number, before=before, after=after))
        if not judging.differences:
            return "same_actions", ""
        first, count = judging.differences[0], f"{len(judging.differences)} of {counted(len(judging.judged), 'step')}"
        return "different_actions", f"{count} differed. Step {first.step}: {first.before} → {first.after}"

    def _paid_answers(self, job: Job) -> dict[str, tuple[Span, Received]]:
        """What this very try was answered before it was interrupted, by the span id of the recorded step."""
        exchanges = self._directory.exchanges(*job.earlier) if job.earlier else {}
        paid = {}
        for step in (step for run in job.earlier for step in run.steps if step.status == "ok" and not step.replayed):
            last = exchanges[step.span_id][-1] if exchanges.get(step.span_id) else None
            if last and last.received and last.received.body is not None and names.ASKS_AGAIN in step.details:
                paid[step.details[names.ASKS_AGAIN]] = (step, last.received)
        return paid

    def _measured(self, job: Job, attempt: Attempt, made: Run, judging: _Judging) -> Attempt:
        """Both sides count only the steps that were judged."""
        is_resumed = any(step.replayed for step in judging.judged)
        calls = [step for step in made.steps if step.status != "refused"]
        return replace(
            attempt,
            trial_trace_id=made.trace_id,
            has_finished=attempt.outcome in ("same_actions", "different_actions"),
            before=measures_of(
                Run(job.run.trace_id, judging.judged), recovery_chain(self._directory, job.run) if is_resumed else ()
            ),
            after=measures_of(made, job.earlier),
            spent_usd=made.total_cost_usd,
            live_calls=sum(not step.replayed for step in calls),
            free_calls=sum(step.replayed for step in calls),
            differing_calls=tuple(judging.differences),
            judged_steps=len(judging.judged),
            notes=(*(f"Some steps were not judged. {why}" for why in judging.unjudged), *judging.notes),
        )


def _question(
    number: int, step: Span, exchanges: list[Exchange], model: str | None, judging: _Judging
) -> _Question | None:
    """None for a step that decides nothing, such as an embedding. With no `model`, the recorded one is asked."""
    last = exchanges[-1] if exchanges else None
    if last is None or (request := last.request()) is None:
        raise NotSendableError("The content of a model call was not recorded.")
    if not isinstance(callee := last.callee, HttpModel):
        raise NotSendableError("A request was not seen as it was sent: it is known from a span, or from LangChain.")
    asked = RequestKey.of(last, step.name)
    if asked.api not in APIS:
        if {route.operation for route in dialects.dialect_of(asked.api).routes} <= {"embeddings", "rerank"}:
            return None
        raise NotSendableError(f"Requests of {asked.api} cannot be sent again.")
    if step.status != "ok" or not (answers := answers_of(last)):
        raise NotSendableError("A recorded model call has no whole answer to compare with.")
    model = model or as_text(loads(asked.fields.get("model") or asked.fields.get("(model)", b"null"))) or step.name
    body, unknown_fields = resent(asked.api, model, *request)
    url, headers = APIS[asked.api].address(model, callee.url, os.environ)
    target_at(url)
    if unknown_fields:
        judging.notes[f"Fields that Lumen does not know were not sent: {', '.join(unknown_fields)}."] = None
    if b"[masked:" in body and PLACEHOLDER.search(body.decode(errors="replace")):
        judging.notes[_MASKED] = None
    return _Question(number, step, NextAction.of(answers), url, headers, body)


def _begin_run(recorder: Recorder, job: Job) -> OpenSpan:
    agent = job.run.agent_id
    attributes: names.Attributes = {names.OPERATION: "invoke_agent"}
    root = recorder.begin("agent", agent, f"invoke_agent {agent}", attributes, context=Context(), labels=Labels(agent))
    root.note({names.TRIES: job.run.trace_id, names.TRIAL_ID: job.trial.id})
    root.write()
    return root
