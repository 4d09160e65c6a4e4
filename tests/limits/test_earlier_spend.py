"""A budget starts from what its period has recorded, and counts no call twice."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from click.testing import CliRunner

import lumen_otel
from lumen_otel import scope, trace
from lumen_otel.cli import main
from lumen_otel.core.config import load_settings
from lumen_otel.limits import earlier_spend, reservations
from lumen_otel.limits.accounts import period_now, period_start, units
from lumen_otel.limits.earlier_spend import EarlierSpend
from lumen_otel.limits.ledger.base import Entry
from lumen_otel.limits.ledger.open import open_ledger
from lumen_otel.sources.directory import loading
from tests.limits.calls import COST, ask, ask_until_refused

BUDGETS = {"budget_usd": 1, "budget_usd_per_user": 1, "budget_usd_per_agent": 1}


def shown():
    """In calls, by user or agent. The overall budget has no name."""
    rows = json.loads(CliRunner().invoke(main, "budget --format json").output)["limits"]
    return {row["name"]: round(row["used"] / COST, 3) for row in rows if row["used"] is not None}


def stored(name="all"):
    with closing(open_ledger(settings := load_settings())) as ledger:
        key = f"{period_now(settings)}/{name}"
        return round(ledger.balances(key)[key].spent / units(COST), 3)


def spend(calls, user="ada"):
    with trace("support", user_id=user):
        for _ in range(calls):
            ask(text="Hi.")


@pytest.fixture
def unlimited(limited, monkeypatch):
    def start():
        for name in BUDGETS:
            monkeypatch.delenv(f"LUMEN_{name.upper()}", raising=False)
        limited()

    return start


@pytest.mark.parametrize("period", ["monthly", "daily"])
def test_each_kind_of_budget_starts_from_the_recorded_spend(store, period, limited):
    limited()
    spend(3)
    spend(1, user="bob")
    limited(**BUDGETS, budget_period=period)
    assert shown() == {None: 4, "ada": 3, "bob": 1, "support": 4}
    for more in (1, 2):
        limited()
        spend(1)
        assert shown() == {None: 4 + more, "ada": 3 + more, "bob": 1, "support": 4 + more}
    assert [stored(name) for name in ("all", "user/ada", "user/bob", "agent/support")] == [6, 5, 1, 6]


def test_a_budget_that_is_already_used_up_refuses_the_first_call(limited):
    limited()
    spend(5)
    limited(budget_usd=5 * COST)
    assert ask_until_refused()[0] == 0


def test_what_was_spent_while_the_budget_was_unset_is_added_once(store, limited, unlimited):
    for _ in range(2):
        limited(budget_usd=1)
        spend(1)
        unlimited()
        spend(2)
    limited(budget_usd=1)
    assert (stored(), shown()) == (4, {None: 6})
    spend(1)
    assert (stored(), shown()) == (7, {None: 7})


def test_a_user_who_is_added_to_the_table_later_brings_their_spend(limited, tmp_path):
    for table in ("ada = 1", "ada = 1\nbob = 1"):
        (tmp_path / "lumen.toml").write_text(f"[user_budgets]\n{table}")
        limited()
        spend(1, "ada")
        spend(2, "bob")
    assert (stored("user/ada"), stored("user/bob")) == (2, 4)


@pytest.mark.parametrize(("counted", "in_all"), [(2, 5), (9, 10)])
def test_an_older_ledger_keeps_its_spend_and_gains_only_what_it_lacked(store, counted, in_all, limited, monkeypatch):
    """Two machines, whose calls a ledger with no notes has counted in part, or along with some that were pruned."""
    machines = ("one", "two") if store == "redis" else ("one", "one")
    for machine in machines:
        limited(trace_dir=machine)
        spend(2)
    with closing(open_ledger(settings := load_settings())) as ledger:
        ledger.settle("", [Entry(f"{period_now(settings)}/all", units(counted * COST), 0, 60)])
    for machine, calls in zip(machines, (0, 1), strict=True):
        limited(trace_dir=machine, budget_usd=1)
        with closing(open_ledger(settings := load_settings())) as ledger:
            EarlierSpend(ledger, settings, period_now(settings)).add()
        spend(calls)
    assert stored() == in_all


def test_readers_that_race_past_the_lock_add_it_once(store, limited, monkeypatch):
    limited()
    spend(3)
    limited(budget_usd=1)
    monkeypatch.setattr(earlier_spend, "_LOCK_WAIT_SECONDS", 0)
    settings = load_settings()

    def add(_):
        with closing(open_ledger(settings)) as ledger:
            EarlierSpend(ledger, settings, period_now(settings)).add()

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(add, range(6)))
    assert stored() == 3


def test_calls_that_only_the_journal_has_count_and_those_of_an_earlier_period_do_not(limited, monkeypatch, recordings):
    limited()
    spend(1)
    lumen_otel.uninstrument()
    settings = load_settings(budget_usd=1)
    with closing(open_ledger(settings)) as ledger:
        today, later = period_now(settings), time.strftime("%Y-%m", time.gmtime(time.time() + 40 * 86400))
        [file] = recordings.path.glob("*.json")
        os.utime(file, (period_start(later).timestamp(),) * 2)
        assert EarlierSpend(ledger, settings, later).missing() == {}
        limited()
        with scope(user_id="bob"):
            ask()  # its run is still open
        assert EarlierSpend(ledger, settings, today).missing() == {f"{today}/all": units(2 * COST)}


def test_the_runs_are_not_read_again_while_every_process_has_the_budget(limited, monkeypatch):
    limited(budget_usd=1)
    spend(1)
    monkeypatch.setattr(loading, "changed_runs", None)
    monkeypatch.setattr(reservations, "CATCH_UP_SECONDS", 0)
    limited(budget_usd=2)
    spend(2)
    assert (stored(), shown()) == (3, {None: 3})


def test_a_ledger_that_was_deleted_starts_again_from_the_recorded_spend(limited, recordings):
    limited(budget_usd=1)
    spend(2)
    lumen_otel.uninstrument()
    (recordings.path / "lumen-journal" / "budget.sqlite").unlink()
    limited()
    spend(1)
    assert stored() == 3
