"""Which accounts a model call draws on, and the limit of each."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from lumen_otel.core.config import Settings
from lumen_otel.core.formatting import counted, dollars
from lumen_otel.core.model.run import Labels
from lumen_otel.recording.program import program_name

if TYPE_CHECKING:
    from lumen_otel.core.redaction.masker import Masker
    from lumen_otel.recording.destination import Destination
    from lumen_otel.recording.open_span import CostCap, Trial

UNITS_PER_DOLLAR = 10**9
_MOST_UNITS = 2 * 10**18  # twice the highest limit, and within 64 bits
_KEEP_RUN_SECONDS = 7 * 86400
KEEP_PERIOD_SECONDS = 62 * 86400
_LONGEST_NAME = 200


def units(usd: float) -> int:
    return round(min(usd * UNITS_PER_DOLLAR, _MOST_UNITS))


class Account(NamedTuple):
    key: str
    rule: str  # the setting or argument that gave the limit
    scope: str  # run, trace, trial, daily, monthly, user or agent
    limit: int
    period: str | None = None  # "2027-01", or "2027-01-31"; None for a run's
    name: str | None = None  # of the user or agent, masked

    @property
    def counts_calls(self) -> bool:
        return self.rule == "max_iterations"

    @property
    def keep_seconds(self) -> int:
        """How long after its last use the store may forget it."""
        return _KEEP_RUN_SECONDS if self.period is None else KEEP_PERIOD_SECONDS

    @property
    def local_key(self) -> str:
        """By the name that this trace directory records, which a shared store may not go by."""
        return self.key if self.period is None or self.name is None else account_key(self.period, self.scope, self.name)

    @property
    def setting(self) -> str:
        """Where the user would look for it."""
        if self.rule in ("max_cost_usd", "--max-cost"):
            return self.rule
        return f"[{self.rule}] in lumen.toml" if self.rule.endswith("_budgets") else f"LUMEN_{self.rule.upper()}"

    @property
    def owner(self) -> str:
        if self.period is None:
            return "this trace() block" if self.scope == "trace" else f"this {self.scope}"
        return f"{self.scope} {self.name!r} in {self.period} (UTC)" if self.name else f"{self.period} (UTC)"

    def number(self, amount: int) -> float:
        return amount if self.counts_calls else amount / UNITS_PER_DOLLAR

    def spelled(self, amount: int) -> str:
        return counted(amount, "model call") if self.counts_calls else dollars(self.number(amount))


def run_accounts(settings: Settings, origin_id: str, caps: Sequence[CostCap] = ()) -> list[Account]:
    accounts = []
    if settings.max_iterations is not None:
        accounts.append(Account(f"run/{origin_id}/calls", "max_iterations", "run", settings.max_iterations))
    # An argument beats a setting, so the run's own block may raise its limit. One inside it can only lower it.
    if settings.max_cost_per_run is not None and not (caps and caps[0].is_outermost):
        accounts.append(Account(f"run/{origin_id}/usd", "max_cost_per_run", "run", units(settings.max_cost_per_run)))
    for cap in caps:
        scope = "run" if cap.is_outermost else "trace"
        accounts.append(Account(f"run/{origin_id}/block/{cap.span_id}", "max_cost_usd", scope, units(cap.usd)))
    return accounts


def period_accounts(destination: Destination, labels: Labels, trial: Trial | None = None) -> list[Account]:
    """`labels` are masked."""
    settings, masker = destination.settings, destination.masker
    period = period_now(settings)
    accounts = [overall_account(settings, period)]
    if trial is not None:  # real money, but no user's or agent's
        return [trial_account(trial.id, trial.max_cost_usd or 0.0), *filter(None, accounts)]
    if labels.user_id:
        accounts.append(named_account(settings, masker, period, "user", labels.user_id))
    if settings.budget_usd_per_agent is not None or settings.agent_budgets:
        accounts.append(named_account(settings, masker, period, "agent", labels.agent or masker.name(program_name())))
    return [account for account in accounts if account is not None]


def trial_account(trial_id: str, usd: float) -> Account:
    return Account(f"trial/{trial_id}/usd", "--max-cost", "trial", units(usd))


def overall_account(settings: Settings, period: str) -> Account | None:
    if settings.budget_usd is None:
        return None
    key = account_key(period, "all", "")
    return Account(key, "budget_usd", settings.budget_period, units(settings.budget_usd), period)


def named_account(settings: Settings, masker: Masker, period: str, scope: str, name: str) -> Account | None:
    """`scope` is "user" or "agent", and `name` is masked."""
    own, is_masked = getattr(settings, f"{scope}_budgets"), "[masked:" in name
    rule, usd = f"{scope}_budgets", own.get(name)
    if usd is None and is_masked and own:
        usd = own.get(_names_by_placeholder(masker, tuple(own)).get(name))
    if usd is None:
        rule = f"budget_usd_per_{scope}"
        if (usd := getattr(settings, rule)) is None:
            return None
    # Each trace directory has placeholders of its own, and a shared store must know the name from all of them.
    digest = masker.name_digests.get(name) if is_masked and settings.budget_store else None
    if digest is not None:
        masker.name_digests.put(name, digest)
    key = account_key(period, scope, name if digest is None else f"[masked:{scope}:{digest}]")
    return Account(key, rule, scope, units(usd), period, stored_name(name))


@lru_cache(maxsize=8)
def _names_by_placeholder(masker: Masker, names: tuple[str, ...]) -> dict[str, str]:
    return {masker.text(name): name for name in names}


def account_key(period: str, scope: str, name: str) -> str:
    return f"{period}/all" if scope == "all" else f"{period}/{scope}/{stored_name(name)}"


def stored_name(name: str) -> str:
    encoded = name.encode(errors="backslashreplace")
    stored = encoded.decode()
    if len(stored) > _LONGEST_NAME:
        stored = stored[: _LONGEST_NAME - 33] + "~" + hashlib.sha256(encoded).hexdigest()[:32]
    return stored


def period_now(settings: Settings) -> str:
    """In UTC, so that every machine agrees."""
    return time.strftime("%Y-%m-%d" if settings.budget_period == "daily" else "%Y-%m", time.gmtime(time.time()))


def period_start(period: str) -> datetime:
    year, month, *day = map(int, period.split("-"))
    return datetime(year, month, day[0] if day else 1, tzinfo=timezone.utc)


def period_end(period: str) -> datetime:
    year, month, *day = map(int, period.split("-"))
    if day:
        return datetime(year, month, day[0], tzinfo=timezone.utc) + timedelta(days=1)
    return datetime(year + month // 12, month % 12 + 1, 1, tzinfo=timezone.utc)
