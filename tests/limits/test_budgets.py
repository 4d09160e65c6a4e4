"""Budgets for a day or a month, on both stores."""

import asyncio
import json
import os
import signal
import socket
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime, timezone
from types import SimpleNamespace

import openai
import pytest
from click.testing import CliRunner

from lumen_otel import BudgetExceededError, UncheckableLimitError, on_budget_warning, scope, trace, uninstrument
from lumen_otel.cli import main
from lumen_otel.limits import accounts, worker
from lumen_otel.limits.ledger import redis as redis_ledger
from lumen_otel.limits.ledger import sqlite as sqlite_ledger
from tests.limits.calls import COST, ask, ask_until_refused, question
from tests.limits.racing import race
from tests.limits.redis_server import PASSWORD, running_redis
from tests.support import replies
from tests.support.processes import eventually
from tests.support.servers import unused_port

SHORT_LEASE = 1.5  # seconds; a busy machine must still renew it in time

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")


@pytest.fixture
def short_leases(monkeypatch):
    prelude = redis_ledger._PRELUDE.replace(f"now + {redis_ledger.LEASE_SECONDS}", f"now + {SHORT_LEASE}")
    monkeypatch.setattr(redis_ledger, "_PRELUDE", prelude)
    monkeypatch.setattr(sqlite_ledger, "LEASE_SECONDS", SHORT_LEASE)
    monkeypatch.setattr(worker, "UPKEEP_SECONDS", 0.05)


@needs_fork
def test_eight_processes_of_eight_threads_use_a_budget_and_never_pass_it(
    store, provider, programs, budget, monkeypatch
):
    limit = 100 * COST
    monkeypatch.setenv("LUMEN_BUDGET_USD", str(limit))
    provider.respond = lambda request: replies.chat().pausing(0, 0.02)
    assert race(question(), programs.folder) == ["budget_usd"] * 64
    billed = len(provider.requests) * COST
    assert 0.9 * limit <= billed <= limit
    assert (budget().used, budget().held) == (pytest.approx(billed), 0)


def test_calls_wait_for_other_reservations_instead_of_stopping(store, limited, provider):
    limited(budget_usd=12 * COST)  # room for three reservations at once
    provider.respond = lambda request: replies.chat().pausing(0, 0.02)

    async def several():
        async with openai.AsyncOpenAI() as client:
            await asyncio.gather(*(client.chat.completions.create(**question(user=str(n))) for n in range(8)))

    asyncio.run(several())
    assert len(provider.requests) == 8


def test_a_call_does_not_wait_for_its_callers_own_open_stream(limited, provider):
    limited(budget_usd=5 * COST, budget_wait_seconds=3600)
    client = openai.OpenAI()
    stream = ask(client, stream=True)
    with pytest.raises(BudgetExceededError, match="cannot end before it does"):
        ask(client)
    list(stream)
    ask(client)


def test_waiting_for_a_call_that_never_ends_has_an_end(limited, provider):
    limited(budget_usd=5 * COST, budget_wait_seconds=0.1)
    provider.queue(replies.chat().pausing(0, finish := threading.Event()))
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(ask)
        eventually(lambda: provider.requests, "the first call")
        with pytest.raises(BudgetExceededError, match=r"held for calls in flight.*within 0\.1 s"):
            ask()
        finish.set()
        slow.result()


def test_a_task_cancelled_while_it_waits_leaves_nothing_held(limited, provider, budget):
    limited(budget_usd=5 * COST)
    provider.queue(replies.chat().pausing(0, finish := threading.Event()))

    async def two():
        async with openai.AsyncOpenAI() as client:
            first = asyncio.ensure_future(client.chat.completions.create(**question()))
            await asyncio.to_thread(eventually, lambda: provider.requests, "the first call")
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(client.chat.completions.create(**question()), 0.1)
            finish.set()
            await first

    asyncio.run(two())
    uninstrument()
    assert (budget().used, budget().held, len(provider.requests)) == (pytest.approx(COST), 0, 1)


def test_a_locked_store_does_not_block_the_event_loop(limited, recordings):
    limited(budget_usd=1)
    ask()

    async def while_locked(other):
        async with openai.AsyncOpenAI() as client:
            other.execute("BEGIN IMMEDIATE")
            call = asyncio.ensure_future(client.chat.completions.create(**question()))
            await asyncio.sleep(0.3)
            assert not call.done()
            other.rollback()  # only this loop can release the lock
            await call

    with closing(sqlite3.connect(recordings.path / "lumen-journal" / sqlite_ledger.FILE_NAME)) as other:
        asyncio.run(while_locked(other))


def test_a_call_with_no_maximum_is_usable_under_a_small_limit_and_overshoots_by_less_than_itself(limited, provider):
    limited(budget_usd=0.002)  # less than one allowance of output
    provider.respond = lambda request: replies.chat(completion=100 * len(provider.requests) ** 2)
    made, _ = ask_until_refused(max_tokens=None)
    costs = [(150 + 60 * n**2) / 1e6 for n in range(1, made + 1)]
    assert sum(costs[:-1]) < 0.002 < sum(costs)


def test_a_first_call_with_no_maximum_needs_room_for_a_short_answer(limited, provider):
    limited(max_cost_per_run=0.00005)  # enough for its input
    with pytest.raises(BudgetExceededError):
        ask(text="Hi.", max_tokens=None)
    assert provider.requests == []


def test_one_open_stream_with_no_maximum_does_not_stop_its_callers_next_call(limited, provider):
    limited(max_cost_per_run=0.002)
    with ask(max_tokens=None, stream=True):
        ask(max_tokens=None)
    assert len(provider.requests) == 2


@pytest.mark.slow
@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_reservation_lasts_while_its_process_lives_and_then_counts_as_spent(
    store, short_leases, limited, provider, budget
):
    limited(budget_usd=6 * COST, budget_wait_seconds=3600)
    client = openai.OpenAI()
    ask(text="Warm up.")
    provider.queue(replies.chat().pausing(0, 30))
    if (child := os.fork()) == 0:
        try:
            ask(client)
        finally:
            os._exit(0)
    try:
        eventually(lambda: len(provider.requests) == 2, "the child's call")
        time.sleep(SHORT_LEASE + 0.2)
        held = budget().held
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    assert held > COST
    with pytest.raises(BudgetExceededError, match="never became known"):
        ask()
    assert (budget().presumed, budget().held) == (held, 0)
    ask(text="A small one still fits.")


@pytest.mark.skipif(not hasattr(openai.OpenAI, "responses"), reason="this openai has no Responses API")
def test_a_background_response_is_presumed_until_it_is_collected(limited, provider, budget):
    limited(budget_usd=1)
    provider.queue(*(replies.json_reply(replies.response_body(status=s, id="resp_b")) for s in ("queued", "completed")))
    client = openai.OpenAI()
    client.responses.create(model=replies.GPT, input="Hi.", background=True)
    assert budget().presumed > 0
    client.responses.retrieve("resp_b")
    assert (budget().used, budget().presumed) == (pytest.approx(COST), 0)


@pytest.mark.parametrize(("period", "starts_again"), [("daily", True), ("monthly", False)])
def test_a_period_ends_at_midnight_utc(period, starts_again, limited, monkeypatch):
    now = datetime(2030, 12, 30, 23, 59, 59, tzinfo=timezone.utc).timestamp()
    monkeypatch.setattr(accounts, "time", SimpleNamespace(time=lambda: now, strftime=time.strftime, gmtime=time.gmtime))
    limited(budget_usd=5 * COST, budget_period=period)
    _, refusal = ask_until_refused()
    assert f"until {'2030-12-31' if starts_again else '2031-01-01'} 00:00 UTC" in str(refusal)
    now += 1
    assert (ask_until_refused()[0] > 0) == starts_again


def test_each_user_and_agent_has_a_budget_and_the_command_shows_them_as_text(store, limited, tmp_path):
    (tmp_path / "lumen.toml").write_text(f"tool_denylist = ['rm']\n[user_budgets]\nvip = {10 * COST}")
    limited(budget_usd_per_user=5 * COST, budget_usd_per_agent=20 * COST)
    agent, rules = "=cmd()\x1b[2J[red]", []
    for user in ("u1", "vip", None):
        with trace(agent), scope(user_id=user):
            rules.append(ask_until_refused()[1].rule)
    assert rules == ["budget_usd_per_user", "user_budgets", "budget_usd_per_agent"]
    with trace("another"):
        ask()
    rows = {row["name"]: row for row in json.loads(CliRunner().invoke(main, "budget --format json").output)["limits"]}
    assert [round(rows[name]["used"] / COST) for name in ("u1", "vip", agent, "another")] == [4, 9, 19, 1]
    assert (rows["vip"]["state"], rows["another"]["state"]) == ("warning", "ok")
    text = CliRunner().invoke(main, "budget", env={"COLUMNS": "120"}).output
    assert "=cmd()" in text and "[red]" in text and "tool_denylist: rm" in text
    assert "\x1b" not in text and PASSWORD not in text


def test_the_command_creates_nothing_and_names_a_bad_setting(tmp_path):
    assert "No limit is set" in CliRunner().invoke(main, "budget").output
    shown = CliRunner().invoke(main, "budget", env={"LUMEN_BUDGET_USD": "5", "LUMEN_MAX_COST_PER_RUN": "1"})
    assert "$5.00" in shown.output and "each run" in shown.output and list(tmp_path.iterdir()) == []
    failed = CliRunner().invoke(main, "budget", env={"LUMEN_BUDGET_PERIOD": "weekly"})
    assert failed.exit_code == 2 and "LUMEN_BUDGET_PERIOD=weekly" in failed.output


def test_one_warning_at_eighty_percent_and_another_after_the_limit_is_raised(store, limited, caplog):
    warnings = []
    on_budget_warning(lambda warning: 1 / 0)
    on_budget_warning(warnings.append)
    for calls in (10, 10, 20):
        limited(budget_usd=calls * COST)
        ask_until_refused()
    assert [(warning.rule, round(warning.spent / COST)) for warning in warnings] == [("budget_usd", n) for n in (8, 16)]
    assert caplog.text.count("that LUMEN_BUDGET_USD allows") == 2


@pytest.mark.parametrize("damage", ["garbage", "newer"])
def test_a_ledger_that_cannot_be_used_refuses_and_is_left_alone(damage, limited, provider, recordings):
    limited(budget_usd=1)
    ask()
    uninstrument()
    file = recordings.path / "lumen-journal" / sqlite_ledger.FILE_NAME
    assert os.name == "nt" or file.stat().st_mode & 0o777 == 0o600
    if damage == "garbage":
        file.write_bytes(b"not a database" * 100)
    else:
        with closing(sqlite3.connect(file)) as database:
            database.execute("PRAGMA user_version = 99")
    before = file.read_bytes()
    limited()
    with pytest.raises(UncheckableLimitError, match=sqlite_ledger.FILE_NAME):
        ask()
    assert (len(provider.requests), file.read_bytes()) == (1, before)


def test_an_unreachable_redis_refuses_without_showing_its_password(needs_redis, limited, provider, recordings):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        limited(budget_usd=1, budget_store=f"redis://:{PASSWORD}@{address}/0")
        with pytest.raises(UncheckableLimitError, match=f"redis://{address}/0 cannot be used") as refusal:
            ask()
        uninstrument()
        budget, doctor = (CliRunner().invoke(main, command) for command in ("budget", "doctor"))
    assert (provider.requests, budget.exit_code, recordings.run.status) == ([], 1, "stopped")
    assert address in budget.output and address in doctor.output
    assert PASSWORD not in f"{refusal.value} {budget.output} {doctor.output} {recordings.every_byte()}"


def test_spend_that_redis_missed_is_added_when_it_is_back(needs_redis, limited, budget, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(redis_ledger, "REST_SECONDS", 0)
    port = unused_port()
    with running_redis(tmp_path, port) as url:
        limited(budget_usd=1, budget_store=url)
        stream = ask(stream=True)
    assert list(stream) and "is back" in caplog.text
    with running_redis(tmp_path, port):
        ask()
        assert budget().used == pytest.approx(2 * COST)
