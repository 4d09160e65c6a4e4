"""Reserve before a call and settle after it, waiting when only other calls' reservations are in the way."""

from __future__ import annotations

import gc
import itertools
import os
import time
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from lumen_otel.core import faults
from lumen_otel.core.config import Settings
from lumen_otel.core.system.event_loops import current_task, on_event_loop
from lumen_otel.core.system.greenlets import current_thread, patched_by
from lumen_otel.core.system.lru import LRU
from lumen_otel.errors import BudgetExceededError
from lumen_otel.limits import alerts, refusals
from lumen_otel.limits.accounts import Account
from lumen_otel.limits.earlier_spend import EarlierSpend, declaration, report_unread
from lumen_otel.limits.forecast import Bounds
from lumen_otel.limits.ledger.base import Balance, Claim, Entry, Ledger, LedgerError
from lumen_otel.limits.ledger.open import open_ledger
from lumen_otel.limits.worker import LedgerWorker
from lumen_otel.recording.destination import Destination
from lumen_otel.recording.step_requests import ModelRequest

BLOCKED_LOOP_SECONDS = 2.0  # the longest wait of a synchronous call on an event loop's thread
CATCH_UP_SECONDS = 60.0  # between looks for what processes without the budgets have spent
_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.1
_MAX_BACKLOG = 10_000
_MAX_DOUBTFUL_HOLDS = 100


class Charge(NamedTuple):
    spent: int = 0
    presumed: int = 0
    calls: int = 0


class Reservation:
    def __init__(
        self, hold_id: str, request: ModelRequest, accounts: list[Account], bounds: Bounds, calls: int
    ) -> None:
        self.hold_id = hold_id
        self.span = request.span
        self.can_wait = request.can_wait
        self.accounts = accounts
        self.bounds = bounds
        self.calls = calls
        self.is_granted = False
        self.may_be_held = False  # the store may have granted it, though no answer came
        self.thread = current_thread()
        self.task = current_task()

    def claims(self, slack: int) -> list[Claim]:
        needed, held = self.bounds
        calls, dollars = (self.calls, 0, self.calls), (needed - slack, held, 0)
        return [Claim(a.key, a.limit, *(calls if a.counts_calls else dollars), a.keep_seconds) for a in self.accounts]

    def waits_on(self, waiter: Reservation) -> bool:
        """Whether this call cannot end before `waiter` goes ahead: it encloses it, or is its caller's open stream."""
        if self.span in waiter.span.lineage():
            return True
        return self.thread == waiter.thread and (not waiter.can_wait or self.task in (None, waiter.task))


class Reservations:
    def __init__(self, on_stop: Callable[[Account, BudgetExceededError], object]) -> None:
        self._on_stop = on_stop
        self._ledgers: dict[str, Ledger] = {}
        self.begin_process()

    def begin_process(self) -> None:
        self.worker = LedgerWorker(self._keep_up)
        self._live: dict[str, Reservation] = {}
        self._backlog: deque[Callable[[], bool]] = deque(maxlen=_MAX_BACKLOG)
        self._opened: LRU[tuple[str, str], float] = LRU(10_000)  # by writer and key or period: until when that holds
        self._process, self._numbers = os.urandom(8).hex(), itertools.count()

    def reservation(self, request: ModelRequest, accounts: list[Account], bounds: Bounds, calls: int) -> Reservation:
        return Reservation(f"{self._process}-{next(self._numbers)}", request, accounts, bounds, calls)

    def reserve(self, reservation: Reservation) -> Generator[float, None, None]:
        span = reservation.span
        max_wait = span.destination.settings.budget_wait_seconds
        is_a_trials = span.recorder.trial is not None  # it serves nobody, and a refusal would stop all of it
        if not (reservation.can_wait or is_a_trials) and on_event_loop():
            max_wait = min(max_wait, BLOCKED_LOOP_SECONDS)
        own: list[Reservation] | None = None
        pause, deadline, last_used = _FIRST_PAUSE, 0.0, None
        has_collected = False
        while True:
            # One open stream's allowance is only a guess, and must not stop the next call of its own caller.
            slack = max([other.bounds.held - other.bounds.needed for other in own or ()], default=0)
            claims = reservation.claims(slack)
            try:
                attempt = partial(self._try, reservation, claims)
                balances = yield from self.worker.result(attempt, in_background=reservation.can_wait)
            except LedgerError as error:
                raise refusals.unreachable(reservation.accounts[0], error, span) from None
            if balances is None:
                return
            blocked = [
                (a, s) for a, s, c in zip(reservation.accounts, balances, claims, strict=True) if not s.admits(c)
            ]
            for account, balance in blocked:
                needed = reservation.calls if account.counts_calls else reservation.bounds.needed
                if balance.stopped_at == account.limit or balance.used + needed > account.limit:
                    raise self._refusal(reservation, account, balance)
            span.recorder.run_finalisers()
            earlier, own = own or [], [other for other in [*self._live.values()] if other.waits_on(reservation)]
            if own != earlier:
                continue
            for account, balance in blocked:
                mine = sum(other.bounds.held for other in own if account in other.accounts)
                if balance.used + mine + reservation.bounds.needed - slack > account.limit:
                    if has_collected:
                        raise self._refusal(reservation, account, balance, "and those calls cannot end before it does")
                    gc.collect()  # some SDKs leave a stream that the program dropped in a cycle
                    has_collected = True
            if (used := [balance.used for balance in balances]) != last_used:
                last_used, deadline = used, time.monotonic() + max_wait
            if time.monotonic() >= deadline:
                raise self._refusal(reservation, *blocked[0], f"and none of them ended within {max_wait:g} s")
            yield pause
            pause = min(pause * 2, _LONGEST_PAUSE)

    def settle(self, reservation: Reservation, charge: Charge) -> None:
        span = reservation.span
        self._live.pop(reservation.hold_id, None)

        def job() -> None:
            self._live.pop(reservation.hold_id, None)  # a cancelled task's may have been granted since
            if reservation.is_granted or reservation.may_be_held:
                due = charge if reservation.is_granted else Charge()
                self._post(span.destination.settings, reservation.accounts, due, span.trace_id, reservation.hold_id)

        # A greenlet's timeout could strike while it waits for Redis, and the charge would be lost.
        may_be_cut_off = bool(span.destination.settings.budget_store and patched_by("threading"))
        self.worker.do(job, in_background=reservation.can_wait or may_be_cut_off or on_event_loop())

    def open(self, destination: Destination, accounts: Sequence[Account]) -> None:
        """Before a charge for a call that this process records, and did not reserve."""

        def job() -> bool:
            try:
                self._open(destination, accounts)
            except LedgerError:  # the charge reports it
                if len(self._backlog) < _MAX_DOUBTFUL_HOLDS:
                    self._backlog.append(job)
                return False
            return True

        if accounts:
            self.worker.do(job, in_background=on_event_loop())

    def charge(self, settings: Settings, accounts: Sequence[Account], charge: Charge, trace_id: str) -> None:
        """For a call that was not reserved."""
        if accounts:
            self.worker.do(partial(self._post, settings, accounts, charge, trace_id, ""), in_background=on_event_loop())

    def resume(self) -> None:
        if self._live or self._backlog:
            self.worker.start()

    def close(self) -> None:
        self.worker.stop(timeout=5)
        self._retry_backlog()
        self.worker.stop(timeout=0)  # a store that is still down has started it again
        for ledger in [*self._ledgers.values()]:
            ledger.close()

    def _ledger(self, settings: Settings) -> Ledger:
        place = settings.budget_store or settings.trace_dir
        return self._ledgers.get(place) or self._ledgers.setdefault(place, open_ledger(settings))

    def _open(self, destination: Destination, accounts: Sequence[Account]) -> None:
        """Bring the period's accounts up to date, and tell the ledger that this process counts its own calls."""
        ledger, writer, now = self._ledger(destination.settings), destination.journal.writer, time.monotonic()

        def when_due(key: str, action: Callable[[], object]) -> None:
            if self._opened.get((writer, key), 0.0) <= now:
                action()
                self._opened.put((writer, key), now + CATCH_UP_SECONDS)

        for account in accounts:
            if account.period is not None:
                declared = declaration(account, writer)
                when_due(declared.key, partial(ledger.settle, "", [declared]))
                when_due(account.period, partial(_add_earlier_spend, ledger, destination.settings, account.period))
                if account.local_key != account.key:
                    when_due(account.key, partial(_take_over_local_spend, ledger, account))

    def _try(self, reservation: Reservation, claims: list[Claim]) -> list[Balance] | None:
        self._retry_backlog()
        self._open(reservation.span.destination, reservation.accounts)
        reservation.may_be_held = True
        balances = self._ledger(reservation.span.destination.settings).reserve(reservation.hold_id, claims)
        reservation.may_be_held = False
        if balances is None:
            reservation.is_granted = True
            if reservation.bounds.held:
                self._live[reservation.hold_id] = reservation
                self.worker.start()
        return balances

    def _refusal(
        self, reservation: Reservation, account: Account, balance: Balance, obstacle: str | None = None
    ) -> BudgetExceededError:
        span = reservation.span
        refusal = refusals.over_limit(account, balance, reservation.bounds.needed, span, obstacle=obstacle)

        def tell_other_processes() -> None:
            with suppress(LedgerError):  # which refuses their calls too
                self._ledger(span.destination.settings).mark(
                    account.key, "stopped_at", account.limit, account.keep_seconds
                )

        if account.period is None:
            self._on_stop(account, refusal)
            self.worker.do(tell_other_processes, in_background=reservation.can_wait)
        return refusal

    def _post(
        self, settings: Settings, accounts: Sequence[Account], charge: Charge, trace_id: str, hold_id: str
    ) -> bool:
        ledger = self._ledger(settings)
        calls, dollars = (charge.calls, 0), (charge.spent, charge.presumed)
        entries = [Entry(a.key, *(calls if a.counts_calls else dollars), a.keep_seconds) for a in accounts]
        try:
            balances = ledger.settle(hold_id, entries)
        except LedgerError as error:
            if any(charge):
                faults.report(
                    "budget store", f"{error}. Spend is added when it is back, if this process lives to then."
                )
            # Each call that an outage refuses leaves a hold in doubt, and those must not crowd out real spend.
            if any(charge) or len(self._backlog) < _MAX_DOUBTFUL_HOLDS:
                self._backlog.append(partial(self._post, settings, accounts, charge, trace_id, hold_id))
            self.worker.start()
            return False
        if any(account.scope == "trial" for account in accounts):  # the warning is kept for the program itself
            return True
        for account, balance in zip(accounts, balances, strict=True):
            is_near = balance.used > 0 and balance.used * 100 >= account.limit * alerts.WARNING_PERCENT
            with suppress(LedgerError):  # the next call warns instead
                if is_near and balance.warned_at != account.limit:
                    _warn(ledger, account, balance.used, trace_id)
        return True

    def _retry_backlog(self) -> None:
        with suppress(IndexError):  # it is empty
            while self._backlog and self._backlog.popleft()():
                pass

    def _keep_up(self) -> None:
        self._retry_backlog()
        holds: dict[Ledger, list[tuple[str, str]]] = {}
        for reservation in [*self._live.values()]:
            keys = [(account.key, reservation.hold_id) for account in reservation.accounts]
            holds.setdefault(self._ledger(reservation.span.destination.settings), []).extend(keys)
        for ledger, keys in holds.items():
            with suppress(LedgerError):  # a hold that lapses still counts
                ledger.renew(keys)


def _add_earlier_spend(ledger: Ledger, settings: Settings, period: str) -> None:
    try:
        EarlierSpend(ledger, settings, period).add()
    except OSError as error:
        if faults.is_from_signal_handler(error):
            raise
        report_unread(error)


def _take_over_local_spend(ledger: Ledger, account: Account) -> None:
    """Recordings have only this directory's placeholder for a masked name, so their spend is added under that."""
    local, keep = account.local_key, account.keep_seconds
    while (balance := ledger.settle("", [Entry(local, 0, 0, keep)])[0]).spent:
        spent, presumed = balance.spent, balance.presumed
        ledger.add_if(local, spent, [Entry(local, -spent, -presumed, keep), Entry(account.key, spent, presumed, keep)])


def _warn(ledger: Ledger, account: Account, used: int, trace_id: str) -> None:
    if ledger.mark(account.key, "warned_at", account.limit, account.keep_seconds):
        spelled, number = account.spelled, account.number
        message = (
            f"{spelled(used)} used of the {spelled(account.limit)} that {account.setting} allows for {account.owner}."
        )
        alerts.announce(
            alerts.BudgetWarning(
                account.rule, account.scope, account.name, number(used), number(account.limit), trace_id, message
            )
        )
