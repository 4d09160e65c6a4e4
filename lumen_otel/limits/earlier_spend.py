"""Add to the budgets what a trace directory has recorded in their period, and no process has counted.

Each process tells the ledger what it counts before it spends. The other processes' calls are read from the directory,
up to a time that the ledger keeps with the amounts, so that none is added twice. These notes are accounts themselves,
beneath `recorded/PERIOD/SCOPE/`:

    by/WRITER, by/WRITER/NAME   that process counts its calls: all of them, or those of one user or agent
    until/DIRECTORY             calls that ended up to this microsecond have been added
    before/NAME                 what the account held before any directory was read, and none has matched yet
    version                     how often the notes have changed
"""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import cache
from typing import NamedTuple

from lumen_otel.core import faults
from lumen_otel.core.config import Settings
from lumen_otel.core.model import attributes as names
from lumen_otel.core.redaction.masker import Masker
from lumen_otel.core.system import locks
from lumen_otel.core.system.clock import now_ns
from lumen_otel.limits.accounts import (
    KEEP_PERIOD_SECONDS,
    Account,
    account_key,
    period_end,
    period_start,
    stored_name,
    units,
)
from lumen_otel.limits.ledger.base import Balance, Entry, Ledger
from lumen_otel.storage.budget_marker import marked_until, write_marker
from lumen_otel.storage.layout import Layout

_LOCK_WAIT_SECONDS = 120  # for another process's reading. After it, this one reads too.


class _Call(NamedTuple):
    end_us: int
    writer: str
    spent: int
    user: str | None
    agent: str | None

    def name_in(self, scope: str) -> str | None:
        return "" if scope == "all" else self.user if scope == "user" else self.agent


def declaration(account: Account, writer: str) -> Entry:
    """Says that a process counts its own calls for this account."""
    assert account.period is not None
    scope = "all" if account.name is None else account.scope
    only = f"/{account.name}" if account.rule.endswith("_budgets") else ""
    return _entry(f"{_notes_of(account.period, scope)}by/{writer}{only}", 0)


class EarlierSpend:
    """One trace directory's part in one period's budgets. Its methods may raise LedgerError."""

    def __init__(self, ledger: Ledger, settings: Settings, period: str) -> None:
        self._ledger = ledger
        self._settings = settings
        self._period = period
        self._layout = Layout(settings.trace_dir)
        self.masker = Masker(settings.redact, settings.redact_patterns, cache(self._mask_key))
        is_set = {
            "all": settings.budget_usd is not None,
            "user": settings.budget_usd_per_user is not None or settings.user_budgets,
            "agent": settings.budget_usd_per_agent is not None or settings.agent_budgets,
        }
        self._scopes = [scope for scope in is_set if is_set[scope]]

    def add(self) -> None:
        """Quick when there is nothing to add. Raises OSError if the directory cannot be read and written."""
        self._layout.mask_key()  # which names the directory
        if self._is_current(self._read_until()):
            return
        with ExitStack() as stack:
            with suppress(TimeoutError):
                stack.enter_context(locks.holding(self._layout.journal / "budget.reading", _LOCK_WAIT_SECONDS))
            if self._is_current(read_until := self._read_until()):
                return
            until_us = max(now_ns() // 1000, *read_until)
            write_marker(self._layout, self._settings, until_us)  # first, so that a call during the reading removes it
            calls = self._calls(min(read_until))
            for scope in self._scopes:
                while not self._ledger.add_if(*self._changes(scope, calls, until_us)):
                    pass  # another directory, or process, has just added its own

    def missing(self) -> dict[str, int]:
        """What `add` would add, by account. Changes nothing."""
        if not self._scopes:
            return {}
        read_until = [self._noted(self._until_key(scope)) for scope in self._scopes]
        if self._is_current(read_until):
            return {}
        try:
            calls, until_us = self._calls(min(read_until)), now_ns() // 1000
        except OSError as error:
            report_unread(error)
            return {}
        entries = (entry for scope in self._scopes for entry in self._changes(scope, calls, until_us)[2])
        return {entry.key: entry.spent for entry in entries if entry.key.startswith(self._period)}

    def _is_current(self, read_until: list[int]) -> bool:
        marked = marked_until(self._layout, self._settings)
        return marked is not None and min(read_until) >= marked

    def _read_until(self) -> list[int]:
        """For each scope. Adding nothing is how to read single accounts without a search of the store."""
        entries = [_entry(self._until_key(scope), 0) for scope in self._scopes]
        return [balance.spent for balance in self._ledger.settle("", entries)]

    def _until_key(self, scope: str) -> str:
        # Not by its path, which machines may have in common, and which changes when it is moved.
        directory = hashlib.sha256(b"directory" + self._mask_key()).hexdigest()[:16]
        return f"{_notes_of(self._period, scope)}until/{directory}"

    def _mask_key(self) -> bytes:
        return self._layout.existing_mask_key() or b""

    def _noted(self, key: str) -> int:
        return self._ledger.balances(key).get(key, Balance()).spent

    def _calls(self, since_us: int) -> list[_Call]:
        """The period's paid calls, in the runs that have changed since then."""
        from lumen_otel.sources.directory.loading import changed_runs  # most processes have none to read

        first_ns, last_ns = (int(edge(self._period).timestamp()) * 10**9 for edge in (period_start, period_end))
        calls = []
        for run in changed_runs(self._layout, report_unread, since_ns=max(first_ns, since_us * 1000)):
            program, is_a_trials = run.agent_id, run.detail(names.TRIAL_ID) is not None
            for span in run.spans:
                is_paid_here = span.cost_usd and not span.replayed and names.IMPORTED not in span.details
                if is_paid_here and span.end_ns is not None and first_ns <= span.start_ns < last_ns:
                    user, agent = (None, None) if is_a_trials else (span.labels.user_id, span.labels.agent or program)
                    calls.append(_Call(span.end_ns // 1000, span.writer, units(span.cost_usd or 0.0), user, agent))
        return calls

    def _changes(self, scope: str, calls: Sequence[_Call], until_us: int) -> tuple[str, int, list[Entry]]:
        """The arguments of `Ledger.add_if`."""
        prefix, until_key = _notes_of(self._period, scope), self._until_key(scope)
        version = self._noted(version_key := prefix + "version")  # first, so that it vouches for the rest
        notes = {key.removeprefix(prefix): balance.spent for key, balance in self._ledger.balances(prefix).items()}
        since_us = notes.get(until_key.removeprefix(prefix), 0)
        accounts = account_key(self._period, scope, "")  # the start of each one's key
        changes = Counter({version_key: 1, until_key: max(until_us - since_us, 0)})
        if not version:
            notes = {}  # any declarations are of processes whose spend was lost with an earlier ledger
        masked = cache(self._masked)
        for key, balance in self._ledger.balances(accounts).items():
            stored = masked(key.removeprefix(accounts))
            changes[key] -= balance.spent
            changes[accounts + stored] += balance.spent
            if not version:  # whatever it holds is in the recordings too, if those still exist
                notes[f"before/{stored}"] = notes.get(f"before/{stored}", 0) + balance.spent
                changes[f"{prefix}before/{stored}"] += balance.spent
        uncounted: Counter[str] = Counter()
        for call in calls:
            if (name := call.name_in(scope)) is not None and since_us < call.end_us <= until_us:
                declarations = (f"by/{call.writer}", f"by/{call.writer}/{stored_name(name)}")
                if notes.keys().isdisjoint(declarations):
                    uncounted[masked(name)] += call.spent
        for stored, spent in uncounted.items():
            matched = 0 if since_us else min(spent, notes.get(f"before/{stored}", 0))
            changes[f"{prefix}before/{stored}"] -= matched
            changes[accounts + stored] += spent - matched
        return version_key, version, [_entry(key, amount) for key, amount in changes.items() if amount]

    def _masked(self, name: str) -> str:
        """As it is stored today, since the settings may have begun to mask it during the period."""
        return stored_name(name if "[masked:" in name else self.masker.text(name))


def report_unread(problem: object) -> None:
    faults.report("earlier spend", f"budgets may lack some of the spend that is recorded: {problem}")


def _notes_of(period: str, scope: str) -> str:
    return f"recorded/{period}/{scope}/"


def _entry(key: str, amount: int) -> Entry:
    return Entry(key, amount, 0, KEEP_PERIOD_SECONDS)
