"""`lumen try` as a user runs it: what is tried, what is skipped, what is paid, and what is kept."""

import os
import signal
import subprocess
import sys
import threading
import time

import pytest

from tests.support import replies

CALL = ("--call", "agent:answer")
QUICK = ("You are careful.", "You are quick.")


def outcomes(attempts):
    return [attempt.outcome for attempt in attempts]


def test_a_script_gets_each_runs_arguments_and_a_run_without_content_or_input_is_skipped(shop):
    shop.record("A1")
    shop.record("it's B2")
    shop.record("C3", LUMEN_CONTENT_CAPTURE="metadata_only")
    shop.record("D4", LUMEN_RECORD_IO="false")
    attempts = shop.try_("--", *shop.SCRIPT)
    assert outcomes(attempts) == ["same", "same", "skipped", "skipped"]
    assert "content" in attempts[2].why and "input was not stored" in attempts[3].why
    assert {run["outcome"] for run in shop.report["runs"]} == {"same", "skipped"}
    assert attempts[0].after == attempts[0].before and attempts[0].before.cost_usd == pytest.approx(2 * shop.CALL_USD)
    assert "nothing will be spent" in shop.said and "working on" not in shop.said
    assert not shop.provider.requests and len(shop.refunds) == 4


def test_a_trials_runs_are_kept_apart_from_productions_and_go_with_their_original(shop, lumen):
    shop.record("A1", "B2")
    last = lumen.json("show", "last")["trace_id"]
    shop.write(("You are careful.", "You are wrong."))
    first, second = shop.try_(*CALL, "--max-cost", "1")
    assert outcomes([first, second]) == ["different_actions"] * 2 and shop.refunds == ["A1", "B2"]
    assert (first.differing_calls[0].before, first.differing_calls[0].after) == (
        "refund(order='A1')",
        "refund(order='Z9')",
    )
    assert shop.said.startswith("lumen: Trying 2 runs. Expected cost: about $0.00013")
    assert shop.trial.spent_usd == pytest.approx(2 * shop.CALL_USD) == lumen.json("cost")["trials_usd"]
    assert lumen.json("show", "last")["trace_id"] == last == second.trace_id
    assert lumen.json("show", first.trial_trace_id)["tried_trace_id"] == first.trace_id
    assert lumen.text("traces").count("trial of support") == 2
    assert set(lumen.json("diagnose")["trace_ids"]) == {first.trace_id, second.trace_id}

    assert outcomes(shop.try_(*CALL)) == ["stopped"] * 2 and len(shop.provider.requests) == 2
    lumen("delete", first.trace_id)
    assert not [path for path in shop.files.folder.rglob("*.json") if "A1" in path.read_text()]
    kept = [lumen.json("show", run["trace_id"])["tried_trace_id"] for run in lumen.json("traces")]
    assert set(kept) == {None, second.trace_id}
    lumen("delete", second.trace_id)
    assert not lumen.json("traces") and not list(shop.files.folder.iterdir())


def test_a_crash_or_a_hang_spoils_no_other_run(shop):
    shop.record("raises", "dies", "hangs", "fine")
    faults = """if order == "raises": raise KeyError(order)
    if order == "dies": os.abort()
    while order == "hangs": __import__("time").sleep(1)"""
    shop.write(('print("working on", order)', faults))
    raises, dies, hangs, fine = attempts = shop.try_(*CALL, "--timeout", "10", "--jobs", "2")
    assert outcomes(attempts) == ["failed", "failed", "failed", "same"]
    assert "KeyError" in raises.why and "status" in dies.why and "more than 10 s" in hangs.why
    assert fine.has_finished


SCORERS = """
import os
from agent import chat

def refunded(run):
    return run.tool_calls[0].arguments == {"order": run.input["order"]} and run.question in run.answer

def judged(run):
    verdict = chat([{"role": "system", "content": "Judge."}, {"role": "user", "content": run.answer}])
    return "quick" in verdict["content"]

def raises(run):
    if run.original:
        raise ValueError("no opinion")

def misspelt(run):
    return run.anser

def dies(run):
    return os._exit(7) if run.original else 1

def takes_two(run, expected): ...
"""


def test_scorers_judge_both_sides_within_the_cap_and_a_bad_one_is_named_first(shop):
    shop.record("A1")
    shop.write(QUICK)
    shop.programs.write(SCORERS, "checks.py", prelude="")
    judged = ("--score", "checks:judged")
    bad_scorers = [("--score", f"checks:{name}", *judged, *CALL) for name in ("takes_two", "misspelt")]
    for bad in (*bad_scorers, ("--call", "agent:missing", *judged)):
        shop.try_(*bad, "--max-cost", "1", status=2)
        assert f"{bad[0]} {bad[1]}" in shop.said and not shop.provider.requests and not shop.files.trials()
    scorers = [f"--score=checks:{name}" for name in ("raises", "dies", "refunded", "judged")]
    (attempt,) = shop.try_(*CALL, *scorers, "--max-cost", "1")
    assert attempt.outcome == "same_actions"
    assert attempt.before.scores == {"dies": 1, "refunded": 1, "judged": 0}
    assert attempt.after.scores == {"refunded": 1, "judged": 1}
    assert "ValueError: no opinion" in attempt.notes[0] and "status 7" in attempt.notes[-1]
    assert len(shop.provider.requests) == 4 and shop.trial.spent_usd == pytest.approx(4 * shop.CALL_USD)


def test_calls_that_set_no_maximum_fit_a_small_cap_and_keep_a_smaller_one(shop):
    shop.write(unbounded := (', "max_tokens": 100', ""))
    shop.record("A1", "B2", "C3", "D4")
    shop.write(unbounded, QUICK)
    assert outcomes(shop.try_(*CALL, "--max-cost", str(16 * shop.CALL_USD))) == ["same_actions"] * 4
    assert "stopped" in outcomes(shop.try_(*CALL, "--max-cost", str(cap := 5.5 * shop.CALL_USD)))
    assert 0 < shop.trial.spent_usd <= cap

    shop.provider.respond = lambda request: replies.chat("At length.", prompt=20, completion=1000)
    attempts = shop.try_(*CALL, "--max-cost", str(cap := 2.5 * 1000 * 0.6e-6), "--jobs", "1")
    assert "stopped" in outcomes(attempts) and 0 < shop.trial.spent_usd <= cap


def interrupt(shop, number, *arguments):
    """In the second run's second model call."""
    is_waiting, respond = threading.Event(), shop.provider.respond

    def stall(request):
        if len(shop.provider.requests) < 4:
            return respond(request)
        is_waiting.set()
        return replies.Reply([30, b""])

    shop.provider.respond = stall
    with subprocess.Popen(shop.command(*arguments), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as trial:
        while not is_waiting.wait(0.05):
            assert trial.poll() is None, trial.stderr.read()
        os.kill(trial.pid, number)
        said = trial.communicate(timeout=60)[1].decode()
    shop.provider.respond = respond
    shop.provider.requests.clear()
    return said


@pytest.mark.skipif(sys.platform == "win32", reason="signals")
def test_a_killed_trial_continues_without_paying_twice_and_leaves_no_process(shop, recordings):
    shop.record("A1", "B2")
    shop.write(QUICK)
    interrupt(shop, signal.SIGKILL, *(options := (*CALL, "--max-cost", "1", "--jobs", "1")))
    deadline = time.monotonic() + 20
    while any(run.status == "running" for run in recordings.runs):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    attempts = shop.try_(*options)
    assert outcomes(attempts) == ["same_actions"] * 2 and "Continuing trial" in shop.said
    assert [len(request.json["messages"]) for request in shop.provider.requests] == [4]
    assert [attempt.after.cost_usd for attempt in attempts] == pytest.approx([2 * shop.CALL_USD] * 2)
    assert len(shop.files.trials()) == 1 and shop.trial.spent_usd > 4 * shop.CALL_USD  # the lost call may be billed
    assert shop.trial.spent_usd - shop.trial.presumed_usd == pytest.approx(4 * shop.CALL_USD)


@pytest.mark.skipif(sys.platform == "win32", reason="signals")
def test_changed_code_is_no_continuation_and_a_raised_cap_is_one(shop):
    shop.record("A1", "B2")
    shop.write(QUICK)
    assert "same command continues" in interrupt(shop, signal.SIGINT, *CALL, "--max-cost", "1", "--jobs", "1")
    shop.write(("You are careful.", "You are brief."))
    attempts = shop.try_(*CALL, "--max-cost", str(cap := 4.5 * shop.CALL_USD), "--jobs", "1")
    assert "agent.py has changed" in shop.said and outcomes(attempts) == ["stopped", "same_actions"]
    assert len(shop.provider.requests) * shop.CALL_USD == pytest.approx(shop.trial.spent_usd)
    assert shop.trial.spent_usd <= cap
    assert outcomes(shop.try_(*CALL, "--max-cost", "1")) == ["same_actions"] * 2
    assert len(shop.provider.requests) == 4 and len(shop.files.trials()) == 2


def test_repeats_and_a_control_start_where_the_change_went_live(shop):
    shop.record("A1", "B2")
    shop.write(('"Refunding."', '"Refunding now." if order == "A1" else "Refunding."'))
    attempts = shop.try_(*CALL, "--max-cost", "1", "--repeat", "2")
    assert sorted((one.arm, one.repeat, one.live_calls) for one in attempts) == [
        *(("change", 1, 0), ("change", 1, 1), ("change", 2, 1)),
        *(("control", 1, 1), ("control", 2, 1)),
    ]
    sent = [request.json["messages"][2]["content"] for request in shop.provider.requests]
    assert sorted(sent) == ["Refunding now."] * 2 + ["Refunding."] * 2


def test_a_function_gets_and_passes_on_objects_of_the_scripts_own_classes(shop):
    order = "import dataclasses\n@dataclasses.dataclass\nclass Order:\n    id: str\nPROMPT ="
    shop.write(
        ("PROMPT =", order),
        ("        answer(order)", "        answer(Order(order))"),
        ('"content": order}', '"content": order.id}'),
        ('**json.loads(call["function"]["arguments"])', "order"),
        ("write(order +", "write(order.id +"),
    )
    shop.record("A1")
    assert outcomes(shop.try_(*CALL)) == ["same"] and shop.refunds == ["A1"]


def test_a_module_that_acts_as_it_loads_is_sealed_and_not_shared_between_runs(shop):
    shop.record("A1", "B2")
    database = "import sqlite3; db = sqlite3.connect('seen.db'); db.execute('CREATE TABLE seen (one UNIQUE)')\nPROMPT ="
    shop.write(("PROMPT =", database), ('print("working on", order)', "db.execute('INSERT INTO seen VALUES (1)')"))
    assert outcomes(shop.try_(*CALL)) == ["same", "same"]
    assert not (shop.folder / "seen.db").exists()
