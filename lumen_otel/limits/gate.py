"""The gate that puts each step to the limits, and counts it when it ends."""

from __future__ import annotations

import copy
import sys
import time
from collections.abc import Generator
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from opentelemetry import context as otel_context

from lumen_otel.core.config import Settings, UnknownLimits, matches_any
from lumen_otel.core.formatting import counted
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.run import STEP_KINDS, Labels, ModelCall
from lumen_otel.core.model.usage import READ_IN_PART, Cost
from lumen_otel.core.pricing import load_price_table
from lumen_otel.core.pricing.context_windows import context_window
from lumen_otel.core.system.lru import LRU
from lumen_otel.errors import BudgetExceededError, StepRefusedError
from lumen_otel.limits import refusals
from lumen_otel.limits.accounts import Account, period_accounts, run_accounts, units
from lumen_otel.limits.forecast import Bounds, Forecast, Forecaster, Unpriced
from lumen_otel.limits.loops import LoopCounter, call_key
from lumen_otel.limits.reservations import Charge, Reservation, Reservations
from lumen_otel.recording import current
from lumen_otel.recording.costs import price_attempt
from lumen_otel.recording.destination import Destination
from lumen_otel.recording.gates import Decision, Gate
from lumen_otel.recording.open_span import LimitScope, OpenSpan, Trial, span_in
from lumen_otel.recording.step_requests import (
    ModelRequest,
    RecordedResponse,
    StepRequest,
    ToolRequest,
    UnseenConnection,
)
from lumen_otel.storage.journal.records import End

if TYPE_CHECKING:
    from lumen_otel.storage.jobs import Hold, Job

_FREE = Bounds(0, 0)
_UNREAD_PRICES = "Lumen's settings, which may set its price, cannot be read; see lumen doctor"


class _Flight(NamedTuple):
    """One attempt at a model call, from its reservation to its settlement."""

    forecast: Forecast | None
    reservation: Reservation | None


class LimitsGate(Gate):
    """Reads the limits from each step's own destination, so that one serves the whole process."""

    def __init__(self) -> None:
        self._stops: LRU[str, BudgetExceededError] = LRU(10_000)  # by account, or by run
        self._loops = LoopCounter()
        self._forecaster = Forecaster()
        self._has_prices = False
        self.reservations = Reservations(lambda account, refusal: self._stop(account.key, refusal))
        self._begin_process()

    def _begin_process(self) -> None:
        self._flights: dict[str, _Flight] = {}
        self._replayed: dict[str, Charge] = {}  # what each cost when it was recorded
        self._refusals, self._first_refusal = 0, ""
        self._tool_keys: dict[str, bytes] = {}

    def after_fork_in_child(self) -> None:
        self._begin_process()
        self.reservations.begin_process()

    def before(self, request: StepRequest) -> Decision:
        span = request.span
        if span.kind not in STEP_KINDS:
            return None
        if isinstance(settings := span.destination.settings, UnknownLimits):
            raise refusals.unknown_limits(settings.problem)
        self._land(span)  # an earlier attempt
        self._release_outer_steps(span)
        for outer in span.lineage():
            if outer.stopped_by is not None:
                raise copy.copy(outer.stopped_by)
        accounts = run_accounts(settings, *span.limits)
        for key in (span.limits.origin_id, *(account.key for account in accounts)):
            if (stop := self._stops.get(key)) is not None:
                self._stops.put(key, stop)
                raise copy.copy(stop)
        if isinstance(request, ToolRequest):
            self._admit_tool(request)
        else:
            budgets = period_accounts(span.destination, span.labels, span.recorder.trial)
            asked_ns = time.monotonic_ns() if span.recorder.trial is not None else None
            yield from self._admit_call(request, accounts + budgets)
            if asked_ns is not None:  # a trial compares the model's time, and this is none of it
                span.note({names.TRIAL_WAITED_MS: (time.monotonic_ns() - asked_ns) / 1e6})
        return None

    def answered(self, request: StepRequest, response: RecordedResponse) -> None:
        self._replayed[request.span.span_id] = Charge(units(response.saved_usd), calls=response.saved_calls)
        self._release_outer_steps(request.span)
        if isinstance(request, ToolRequest):
            self._watch_tool(request)

    def answered_within(self, parent: OpenSpan, usd: float, calls: int) -> None:
        settings = parent.destination.settings
        accounts = run_accounts(settings, *parent.limits)
        self.reservations.charge(settings, accounts, Charge(units(usd), calls=calls), parent.trace_id)

    def would_refuse_tool(self, settings: Settings, name: str) -> bool:
        return _list_against(name, settings) is not None

    def refused(self, refusal: StepRefusedError) -> None:
        if isinstance(refusal, BudgetExceededError):
            self._refusals += 1
            self._first_refusal = self._first_refusal or str(refusal)

    def report_refusals(self) -> None:
        """At exit, since a framework may have swallowed them all. Not logged: the program's logging may be off."""
        count, self._refusals = self._refusals, 0
        if count and sys.stderr is not None:
            with suppress(OSError, ValueError):  # it is closed
                sys.stderr.write(f"lumen: a limit refused {counted(count, 'step')}. {self._first_refusal}\n")

    def ended(self, span: OpenSpan, end: End, result: bytes | None) -> None:
        key = self._tool_keys.pop(span.span_id, None)
        if key is not None and result is not None and end.status in ("ok", "error"):
            self._loops.add(key, result)
        replayed = self._replayed.pop(span.span_id, None)
        if self._land(span):
            return
        settings = span.destination.settings
        if replayed is not None and any(replayed):  # free now, but the run that it continues did pay
            self.reservations.charge(settings, run_accounts(settings, *span.limits), replayed, span.trace_id)

    def hold_of(self, span: OpenSpan) -> Hold | None:
        from lumen_otel.storage.jobs import Hold  # few programs need it

        flight = self._flights.get(span.span_id)
        if flight is None or flight.reservation is None:
            return None
        accounts = [account for account in flight.reservation.accounts if not account.counts_calls]
        return Hold(span.destination.settings.store_digest, [*accounts], flight.reservation.bounds.held)

    def settled(self, collector: OpenSpan, job: Job, call: ModelCall) -> None:
        """The job is charged to those who submitted it. What was presumed stays so until its whole cost is known."""
        destination, hold = collector.destination, job.hold
        settings = destination.settings
        if not job.was_submitted:
            budgets = period_accounts(destination, collector.labels, collector.recorder.trial)
            accounts = run_accounts(settings, *collector.limits) + budgets
            self.reservations.open(destination, accounts)
        elif hold is not None and hold.store == settings.store_digest:
            accounts = [Account(*fields) for fields in hold.accounts]
        else:
            return

        def standing(cost: Cost) -> Charge:
            spent = units(cost.usd or 0.0)
            is_open = cost.usd is None or (cost.note or "").startswith(READ_IN_PART)
            return Charge(spent, max(hold.presumed - spent, 0) if hold is not None and is_open else 0)

        before, after = standing(job.call.cost), standing(call.cost)
        change = Charge(after.spent - before.spent, after.presumed - before.presumed)
        self.reservations.charge(settings, accounts, change, job.trace_id)

    def foreign_call(
        self,
        call: ModelCall,
        destination: Destination,
        trace_id: str,
        above: OpenSpan | None,
        by: Labels,
        *,
        is_counted: bool = False,
    ) -> None:
        settings = destination.settings
        accounts = run_accounts(settings, *(LimitScope(trace_id) if above is None else above.limits))
        charge = Charge(units(call.cost.usd or 0.0), calls=0 if is_counted else 1)
        accounts += period_accounts(destination, by, _current_trial())
        self.reservations.open(destination, accounts)
        self.reservations.charge(settings, accounts, charge, trace_id)

    def unseen_connection(self, connection: UnseenConnection) -> None:
        if connection.is_in_a_model_call:
            return
        if isinstance(settings := connection.destination.settings, UnknownLimits):
            raise refusals.unknown_limits(settings.problem)
        budgets = period_accounts(connection.destination, connection.labels, _current_trial())
        if accounts := run_accounts(settings, *connection.limits) + budgets:
            raise refusals.unseen_connection(accounts[0], connection.library, connection.host)

    def unchecked(self, activity: str) -> None:
        recorder = current.recorder
        if recorder is not None:
            span = span_in(otel_context.get_current()) or recorder.inherited
            if recorder.trial or recorder.destination.settings.has_limits or (span is not None and span.limits.caps):
                raise refusals.internal_fault(activity)

    def _stop(self, key: str, refusal: BudgetExceededError) -> BudgetExceededError:
        if key not in self._stops:
            self._stops.put(key, copy.copy(refusal))  # the one that is raised will hold the program's frames
        return refusal

    def _admit_tool(self, request: ToolRequest) -> None:
        span, name = request.span, request.name
        settings = span.destination.settings
        if rule := _list_against(name, settings):
            raise refusals.denied(name, rule, span)
        key, limit = self._watch_tool(request), settings.max_repeats
        # It takes two results to tell a loop from polling.
        if key is not None and limit is not None and (count := self._loops.count(key)) >= max(limit, 2):
            raise self._stop(span.limits.origin_id, refusals.repeated(name, count, limit, span))

    def _watch_tool(self, request: ToolRequest) -> bytes | None:
        span = request.span
        if span.destination.settings.max_repeats is None:
            return None
        if (key := call_key(span.limits.origin_id, request.name, request.encoded_arguments)) is not None:
            self._tool_keys[span.span_id] = key
        return key

    def _admit_call(self, request: ModelRequest, accounts: list[Account]) -> Generator[float, None, None]:
        span, attempt = request.span, request.attempt
        in_dollars = next((account for account in accounts if not account.counts_calls), None)
        share = span.destination.settings.context_budget if attempt.target.endpoint.operation == "chat" else None
        forecast, bounds = None, _FREE
        if in_dollars is not None or share is not None:
            if not self._has_prices:
                yield from self.reservations.worker.result(load_price_table, in_background=request.can_wait)
                self._has_prices = True
            forecast = self._forecaster.forecast(attempt)
            if share is not None:
                _check_context(span, forecast, share)
            if in_dollars is not None:
                bounds = self._bounds(span, forecast, in_dollars)
                if (trial := span.recorder.trial) is not None:
                    bounds = self._forecaster.in_a_trial(forecast, bounds, span.destination.pricer, trial)
        calls = int(request.number == 1)  # an SDK's retry is the same call
        reservation = self.reservations.reservation(request, accounts, bounds, calls) if accounts else None
        self._flights[span.span_id] = _Flight(forecast, reservation)
        if reservation is not None:
            yield from self.reservations.reserve(reservation)

    def _bounds(self, span: OpenSpan, forecast: Forecast, account: Account) -> Bounds:
        if work := forecast.attempt.target.endpoint.dialect.unbounded_work(forecast.attempt.request):
            raise refusals.unbounded(account, work, span)
        bounds: Bounds | Unpriced = Unpriced(forecast.model, _UNREAD_PRICES)
        if span.destination.prices_are_known:
            bounds = self._forecaster.bounds(forecast, span.destination.pricer)
        if isinstance(bounds, Unpriced):
            raise refusals.unpriced(account, bounds.model, bounds.reason, span)
        return bounds

    def _release_outer_steps(self, span: OpenSpan) -> None:
        """A LangChain model's step stops being one when the call turns up beneath it."""
        for outer in span.lineage():
            if outer.kind == "span":
                self._land(outer)

    def _land(self, span: OpenSpan) -> bool:
        """Settle the span's attempt in flight, if it has one."""
        flight = self._flights.pop(span.span_id, None)
        if flight is None:
            return False
        forecast, reservation = flight
        if forecast is not None and span.kind == "llm":
            self._forecaster.learn(forecast)
        if reservation is not None:
            if span.kind != "llm":
                charge = Charge(calls=-reservation.calls)
            else:
                charge = Charge() if forecast is None else _charge_for(span, forecast, reservation)
            self.reservations.settle(reservation, charge)
        return True


def _current_trial() -> Trial | None:
    return None if current.recorder is None else current.recorder.trial


def _list_against(tool: str, settings: Settings) -> str | None:
    if matches_any(tool, settings.tool_denylist):
        return "tool_denylist"
    is_left_out = settings.tool_allowlist is not None and not matches_any(tool, settings.tool_allowlist)
    return "tool_allowlist" if is_left_out else None


def _check_context(span: OpenSpan, forecast: Forecast, share: float) -> None:
    target, model = forecast.attempt.target, forecast.model
    window = context_window(model, target.provider, target.host, span.destination.settings.context_windows)
    if window is None:
        raise refusals.unknown_window(model, span)
    if forecast.input_tokens > share * window and (tokens := forecast.likely_input_tokens()) > share * window:
        raise refusals.context_too_large(model, tokens, window, share, span)


def _charge_for(span: OpenSpan, forecast: Forecast, reservation: Reservation) -> Charge:
    """What the provider may have billed without saying how much is charged at all that was reserved for it."""
    attempt = forecast.attempt
    reply = attempt.reply
    if not attempt.reached_provider or (reply is not None and not reply.usages and (attempt.status or 0) >= 300):
        return Charge()
    if reply is not None and (cost := price_attempt(span.destination, attempt, reply)[1]).usd is not None:
        spent, lacks_a_tool = units(cost.usd), forecast.has_tool_models and cost.basis == "partial"
        return Charge(spent, max(reservation.bounds.held - spent, 0) if lacks_a_tool else 0)
    return Charge(presumed=reservation.bounds.held)
