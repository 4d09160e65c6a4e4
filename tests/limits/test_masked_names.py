"""A budget goes by the real user or agent, whose name is stored nowhere."""

import json
import subprocess
import sys
from contextlib import closing

import pytest
from click.testing import CliRunner

from lumen_otel import scope, trace, uninstrument
from lumen_otel.cli import main
from lumen_otel.core.config import load_settings
from lumen_otel.limits.ledger.open import open_ledger
from tests.limits.calls import COST, ask, ask_until_refused

EMAIL, CARD = "ann@example.com", "4532015112830366"


def used():
    rows = json.loads(CliRunner().invoke(main, "budget --format json").output)["limits"]
    return {row["name"]: round(row["used"] / COST) for row in rows if row["used"] is not None}


def keys():
    with closing(open_ledger(load_settings())) as ledger:
        return " ".join(ledger.balances(""))


def test_the_tables_hold_for_names_that_are_masked(store, limited, tmp_path, recordings, caplog):
    tables = f'[user_budgets]\n"{EMAIL}" = {5 * COST}\n{CARD} = {6 * COST}\n[agent_budgets]\nT-7 = {7 * COST}'
    (tmp_path / "lumen.toml").write_text(
        f'redact = ["financial", "pii"]\n{tables}\n[redact_patterns]\nteam = "T-[0-9]"'
    )
    limited()
    refusals = []
    for block in (trace(user_id=EMAIL), scope(user_id=int(CARD)), trace("T-7")):
        with block:
            refusals.append(ask_until_refused()[1])
    uninstrument()
    assert [refusal.rule for refusal in refusals] == ["user_budgets", "user_budgets", "agent_budgets"]
    assert used() == {EMAIL: 4, CARD: 5, "T-7": 6}
    kept = f"{keys()} {refusals} {caplog.text}".encode() + recordings.every_byte()
    assert EMAIL.encode() not in kept and CARD.encode() not in kept


@pytest.mark.parametrize("had_a_budget", [False, True])
def test_spend_follows_a_name_that_is_masked_from_mid_period(had_a_budget, limited):
    for settings in ({"budget_usd_per_user": 1} if had_a_budget else {}, {"budget_usd_per_user": 1, "redact": "pii"}):
        limited(**settings)
        with trace(user_id=EMAIL):
            ask()
    [(name, calls)] = used().items()
    assert name.startswith("[masked:email:") and calls == 2


@pytest.mark.parametrize("store", ["redis"], indirect=True)
def test_machines_and_child_processes_share_a_masked_users_account(store, limited):
    limited(trace_dir="one", redact="pii")
    with scope(user_id=EMAIL):
        ask()  # before the budget
    for machine in ("one", "two"):
        limited(trace_dir=machine, budget_usd_per_user=1)
        with trace(user_id=EMAIL):
            ask()
    call = "openai.OpenAI().chat.completions.create(model='gpt-4o-mini', messages=[])"
    source = f"import lumen_otel, openai; lumen_otel.instrument(); {call}"
    with trace(user_id=EMAIL):
        subprocess.run([sys.executable, "-c", source], check=True)
    assert [*used().values()] == [4] and EMAIL not in keys()
