"""Where each limit stands."""

from __future__ import annotations

from contextlib import closing
from dataclasses import dataclass

from lumen_otel.core.config import Settings
from lumen_otel.core.redaction.masker import Masker
from lumen_otel.limits.accounts import Account, named_account, overall_account, period_end, period_now, run_accounts
from lumen_otel.limits.alerts import WARNING_PERCENT
from lumen_otel.limits.earlier_spend import EarlierSpend
from lumen_otel.limits.ledger.base import Balance
from lumen_otel.limits.ledger.open import open_ledger

_WITHOUT_ACCOUNT = ("max_repeats", "context_budget", "tool_allowlist", "tool_denylist")


@dataclass(frozen=True)
class LimitStatus:
    """Amounts are in `unit`. What a limit does not count is None."""

    rule: str
    scope: str
    limit: float | tuple[str, ...]
    unit: str  # usd, calls, share or tools
    name: str | None = None  # the user, agent or run
    used: float | None = None  # includes `presumed`
    presumed: float | None = None
    held: float | None = None
    remaining: float | None = None
    state: str | None = None  # ok, warning, exhausted or stopped
    resets_at: str | None = None


@dataclass(frozen=True)
class BudgetReport:
    store: str
    period: str
    time_zone: str
    limits: list[LimitStatus]


def budget_report(settings: Settings, run_id: str | None) -> BudgetReport:
    """The limits of a run are shown for `run_id`. Raises LedgerError."""
    period = period_now(settings)
    limits = []
    with closing(open_ledger(settings)) as ledger:
        earlier = EarlierSpend(ledger, settings, period)
        missing = earlier.missing()
        balances = ledger.balances(f"{period}/")
        for key, spent in missing.items():
            balances[key] = _with_more(balances.get(key, Balance()), spent)
        if overall := overall_account(settings, period):
            limits.append(_counted(overall, balances.get(overall.key, Balance())))
        for scope in ("user", "agent"):
            limits += _named(settings, earlier.masker, balances, period, scope)
        for account in run_accounts(settings, run_id or ""):
            if balance := ledger.balances(account.key).get(account.key):
                limits.append(_counted(account, balance, run_id))
            else:
                limits.append(LimitStatus(account.rule, "run", account.number(account.limit), _unit(account)))
    for rule, unit in zip(_WITHOUT_ACCOUNT, ("calls", "share", "tools", "tools"), strict=True):
        if (limit := getattr(settings, rule)) or (rule == "tool_allowlist" and limit is not None):
            limits.append(LimitStatus(rule, "run" if rule == "max_repeats" else "step", limit, unit))
    return BudgetReport(ledger.address, period, "UTC", limits)


def _named(
    settings: Settings, masker: Masker, balances: dict[str, Balance], period: str, scope: str
) -> list[LimitStatus]:
    """The limit for each one, then those who have spent or have their own, the highest spend first."""
    each, own = getattr(settings, f"budget_usd_per_{scope}"), getattr(settings, f"{scope}_budgets")
    if each is None and not own:
        return []
    prefix = f"{period}/{scope}/"
    others = {key: balance for key, balance in balances.items() if key.startswith(prefix)}
    rows = []
    for name in own:
        if account := named_account(settings, masker, period, scope, masker.identity(name)):
            balance = others.pop(account.key, Balance())
            balance = _with_more(balance, others.pop(account.local_key, Balance()).used)
            rows.append(_counted(account._replace(name=name), balance))
    for key, balance in others.items():
        account = named_account(settings, masker, period, scope, key.removeprefix(prefix))
        if account is not None and (balance.used or balance.held):
            rows.append(_counted(account, balance))
    rows.sort(key=lambda row: (-(row.used or 0), row.name))
    return rows if each is None else [LimitStatus(f"budget_usd_per_{scope}", scope, each, "usd"), *rows]


def _with_more(balance: Balance, spent: int) -> Balance:
    return balance._replace(spent=balance.spent + spent)


def _counted(account: Account, balance: Balance, run_id: str | None = None) -> LimitStatus:
    state = "ok"
    if balance.stopped_at == account.limit:
        state = "stopped"
    elif balance.used >= account.limit:
        state = "exhausted"
    elif balance.used * 100 >= account.limit * WARNING_PERCENT:
        state = "warning"
    number = account.number
    return LimitStatus(
        account.rule,
        account.scope,
        number(account.limit),
        _unit(account),
        account.name or run_id,
        number(balance.used),
        number(balance.presumed),
        number(balance.held),
        number(max(account.limit - balance.used - balance.held, 0)),
        state,
        account.period and period_end(account.period).isoformat(),
    )


def _unit(account: Account) -> str:
    return "calls" if account.counts_calls else "usd"
