"""A run stops at its limits, before the call, and stays stopped."""

import asyncio
import json
import pickle
import subprocess
import sys

import anthropic
import openai
import pytest
from click.testing import CliRunner

from lumen_otel import (
    BudgetExceededError,
    CostTracker,
    ReplayEngine,
    ToolDeniedError,
    UncheckableLimitError,
    tool,
    trace,
    traced_fn,
    uninstrument,
)
from lumen_otel.analysis.run.playback import Recovery
from lumen_otel.cli import main
from lumen_otel.recording import current, implicit_run
from tests.limits.calls import COST, PROMPT, ask, ask_until_refused
from tests.support import replies
from tests.support.processes import eventually
from tests.support.rerunning import rerun
from tests.support.telemetry import Telemetry


def test_a_run_stops_before_the_call_that_could_pass_its_limit(limited, provider, recordings):
    limited(max_cost_per_run=10 * COST)
    with trace("support") as run:
        made, refusal = ask_until_refused()
    assert 9 <= made == len(provider.requests) <= 10
    assert (refusal.rule, refusal.scope) == ("max_cost_per_run", "run")
    assert (refusal.spent, refusal.limit) == pytest.approx((made * COST, 10 * COST))
    assert "LUMEN_MAX_COST_PER_RUN allows $0.00210" in str(refusal)
    assert f"lumen resume {run.trace_id[:8]} -- CMD" in str(refusal)
    assert vars(pickle.loads(pickle.dumps(refusal))) == vars(refusal)
    assert (recordings.run.status, recordings.run.steps[-1].status) == ("stopped", "refused")
    assert recordings.run.ending.startswith("stopped by max_cost_per_run")


def test_a_stop_holds_for_cheaper_calls_and_tools_but_not_for_the_next_run(limited, provider):
    limited(max_cost_per_run=0.01)
    with trace():
        with pytest.raises(BudgetExceededError):
            anthropic.Anthropic().messages.create(model=replies.CLAUDE, max_tokens=4000, messages=replies.HELLO)
        for step in (ask, tool(lambda: pytest.fail("it ran"))):
            with pytest.raises(BudgetExceededError, match="LUMEN_MAX_COST_PER_RUN"):
                step()
    assert provider.requests == []
    with trace():
        ask()


def test_an_inner_block_stops_alone_and_counts_towards_the_outer_one(limited):
    limited()
    with trace("outer", max_cost_usd=20 * COST) as outer:
        inner, refusal = traced_fn(max_cost_usd=5 * COST)(ask_until_refused)()
        assert (refusal.rule, refusal.scope) == ("max_cost_usd", "trace")
        with trace("generous", max_cost_usd=100):
            rest, refusal = ask_until_refused()
    assert 0 < inner <= 5 and 19 <= inner + rest <= 20 and refusal.scope == "run"
    assert outer.total_cost_usd <= 20 * COST * (1 + 1e-9)


def test_the_runs_own_argument_beats_the_setting(limited):
    limited(max_cost_per_run=0)
    with trace(max_cost_usd=1):
        ask()
    with trace(), trace(max_cost_usd=1), pytest.raises(BudgetExceededError, match="0 allows nothing"):
        ask()


@pytest.mark.parametrize("amount", [-1, float("nan"), float("inf"), "lots", True])
def test_an_argument_that_is_no_amount_is_an_error(amount):
    for use in (trace, traced_fn):
        with pytest.raises(ValueError, match="max_cost_usd"):
            use(max_cost_usd=amount)


def test_limits_carry_across_a_roll_over_for_size(limited, monkeypatch, recordings):
    monkeypatch.setattr(implicit_run, "MAX_STEPS", 2)
    limited(max_iterations=5)
    made, refusal = ask_until_refused()
    assert (made, refusal.rule, refusal.spent, len(recordings.runs)) == (5, "max_iterations", 5, 3)


@pytest.mark.parametrize("setting", [{"max_iterations": 4}, {"max_cost_per_run": 4.5 * COST}])
def test_limits_carry_across_idle_pauses(setting, limited, monkeypatch, recordings):
    monkeypatch.setattr(implicit_run, "MAX_IDLE_SECONDS", 0)
    limited(**setting)
    made, refusal = ask_until_refused(most=6)
    assert (made, refusal.rule) == (4, *setting) and len(recordings.runs) >= 4
    [shown] = json.loads(CliRunner().invoke(main, "budget --format json").output)["limits"]
    assert (shown["used"], shown["state"]) == (refusal.spent, "stopped")


def test_an_sdks_retries_are_one_call_and_rejected_attempts_are_free(limited, provider, budget):
    limited(max_iterations=1, budget_usd=1)
    provider.queue(replies.error(429), replies.error(500))
    ask()
    assert (budget().used, budget().held) == (pytest.approx(COST), 0)
    with pytest.raises(BudgetExceededError, match="1 model call"):
        ask()


@pytest.mark.slow
def test_each_unanswered_attempt_is_presumed_billed_so_retries_stop(limited, provider):
    limited(max_cost_per_run=8 * COST)
    provider.respond = lambda request: replies.chat().pausing(0, 5)
    with pytest.raises(BudgetExceededError, match="never became known"):
        ask(openai.OpenAI(timeout=0.1, max_retries=9))
    eventually(lambda: len(provider.requests) >= 2, "the server to read both")
    assert len(provider.requests) == 2


def test_a_child_process_spends_from_its_parents_block(limited, provider, programs):
    limited()
    source = """
        import lumen_otel
        from tests.limits.calls import ask_until_refused
        lumen_otel.instrument()
        ask_until_refused()
    """
    with trace(max_cost_usd=10 * COST):
        ask()
        command = programs.write(f"import sys; sys.path.append({str(programs.root)!r})\nif 1:{source}", prelude="")
        subprocess.run(command, check=True, capture_output=True)
        with pytest.raises(BudgetExceededError, match="already refused"):
            ask(text="Hi.", max_tokens=1)
    assert 7 <= len(provider.requests) <= 10


def test_a_resumed_run_stops_again_until_the_limit_is_raised(programs, provider):
    command = programs.write("for n in range(4): ask(str(n), max_tokens=100)")
    settings = {"quiet": False, "LUMEN_BUDGET_USD": "1"}
    programs.lumen("run", "--", *command, status=1, LUMEN_MAX_ITERATIONS="2", **settings)
    again = programs.lumen("resume", "last", "--", *command, status=1, LUMEN_MAX_COST_PER_RUN=str(2 * COST), **settings)
    assert "LUMEN_MAX_COST_PER_RUN allows" in again.stderr and len(provider.requests) == 2
    programs.lumen("resume", "last", "--", *command, LUMEN_MAX_ITERATIONS="4", **settings)
    assert len(provider.requests) == 4
    last, stopped_again, first = map(ReplayEngine().replay, ReplayEngine().list_traces())
    assert (first.recovery, last.recovery) == (None, Recovery(stopped_again.trace_id, resumed_at_iteration=2))
    shown = programs.lumen("budget", LUMEN_MAX_ITERATIONS="4", **settings).stdout.splitlines()
    assert "$0.000840" in shown[1] and shown[2].split()[3:] == ["4", "calls", "4", "calls", "0", "calls", "exhausted"]


def test_another_librarys_call_counts_though_it_cannot_be_refused(limited, budget):
    telemetry = Telemetry()
    limited(telemetry.provider, max_cost_per_run=0.1, budget_usd=5)
    usage = {"gen_ai.usage.input_tokens": 10**6, "gen_ai.usage.output_tokens": 0}
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.request.model": replies.GPT, **usage}
    with trace():
        telemetry.provider.get_tracer("other").start_span("chat", attributes=attributes).end()
        with pytest.raises(BudgetExceededError):
            ask()
    assert budget().used == pytest.approx(0.15)


def test_the_same_result_for_the_same_arguments_is_a_loop(limited, recordings):
    limited(max_repeats=3)
    search = tool(lambda query, page=1: "nothing", name="search")
    for _ in range(3):
        search(query="a", page=1), search("b")
    with pytest.raises(BudgetExceededError, match=r"'search'.* 3 times"):
        search(page=1, query="a")
    with pytest.raises(BudgetExceededError, match="LUMEN_MAX_REPEATS"):
        ask()
    assert recordings.run.steps[-1].details["lumen.refused_by"] == "max_repeats"


@pytest.mark.parametrize("limit", [1, 2])
def test_polling_and_results_that_cannot_be_compared_are_no_loop(limit, limited, recordings):
    limited(max_repeats=limit)
    progress = iter(range(5))
    poll, connect = tool(lambda job: next(progress), name="poll"), tool(lambda: object(), name="connect")
    for _ in range(5):
        poll("j1"), connect()
    assert [step.status for step in recordings.run.steps] == ["ok"] * 10


def test_tool_lists_refuse_only_the_tool(limited, recordings):
    limited(tool_allowlist="read_*, refund", tool_denylist="read_secrets")
    ran = []

    async def work():
        ran.append(True)

    for name, rule in (("read_secrets", "tool_denylist"), ("delete", "tool_allowlist")):
        with pytest.raises(ToolDeniedError, match=f"{name}.*LUMEN_{rule.upper()}"):
            asyncio.run(tool(work, name=name)())
    asyncio.run(tool(work, name="read_order")())
    assert (ran, [step.status for step in recordings.run.steps]) == ([True], ["refused", "refused", "ok"])


def test_a_request_past_its_share_of_the_window_is_refused_and_a_shorter_one_is_not(limited, provider):
    limited(context_budget="10%")
    with pytest.raises(BudgetExceededError, match="10% of the 128,000 tokens"):
        ask(text=PROMPT * 20)
    ask(text=PROMPT * 10)
    assert len(provider.requests) == 1


def test_what_a_limit_needs_to_know_of_a_model_is_asked_for(limited, provider, tmp_path):
    limited(context_budget=0.5, max_cost_per_run=1)
    with pytest.raises(UncheckableLimitError, match=r"'acme-9'.*\[context_windows\]"):
        ask(model="acme-9")
    (tmp_path / "lumen.toml").write_text("[context_windows]\nacme-9 = 8000\n")
    limited()
    with pytest.raises(UncheckableLimitError, match=r"'acme-9' is unpriced.*\[prices\]"):
        ask(model="acme-9")
    assert provider.requests == []
    (tmp_path / "lumen.toml").write_text("[context_windows]\nacme-9 = 8000\n[prices.acme-9]\ninput = 0\noutput = 0")
    limited(max_cost_per_run=0)
    ask(model="acme-9")


def test_a_free_request_is_not_a_model_call(limited, provider):
    limited(max_iterations=0)
    provider.queue(replies.json_reply({"object": "list", "data": []}))
    assert openai.OpenAI().models.list().data == []


def test_a_fault_in_the_guard_refuses_the_call(limited, provider, monkeypatch):
    from lumen_otel.core import faults
    from lumen_otel.limits.forecast import Forecaster

    limited(max_cost_per_run=1)
    monkeypatch.setattr(Forecaster, "forecast", None)
    with pytest.raises(UncheckableLimitError, match="could not be checked"):
        ask()
    assert (provider.requests, faults.counts.pop("internal: deciding on a step")) == ([], 1)


@pytest.mark.parametrize(
    ("content", "variables", "is_refused"),
    [
        (b"max_cost_per_run = 'five dollars'", {}, True),
        (b"max_cost_per_run = 5\nredact = [", {}, True),
        (b"budgte_usd = 5", {}, True),
        (b"budget_usd = 5\n[redact_patterns]\nstaff = 'x*'", {}, True),
        (b"budget_usd = 5\n[redact_patterns]\n'staff id' = 'x'", {}, True),
        (b"[cost]\nbudget_usd = 5", {}, True),
        ("max_iterations = 5".encode("utf-16"), {}, True),
        (b"redact = [", {"budget_usd": 5}, True),
        (b"", {"max_cost_per_run": "5 euros"}, True),
        (b"", {"config": "missing.toml"}, True),
        (b"# budget_usd = 5\nmax_size_gb = 2\nredact = [", {}, False),
        (b"", {"content_capture": "some"}, False),
    ],
)
def test_broken_settings_refuse_steps_only_if_they_may_hold_a_limit(
    content, variables, is_refused, limited, provider, tmp_path, caplog
):
    (tmp_path / "lumen.toml").write_bytes(content)
    limited(**variables)
    if is_refused:
        with pytest.raises(UncheckableLimitError, match=r"\.toml|LUMEN_MAX_COST_PER_RUN"):
            ask()
    else:
        ask()
    assert (len(provider.requests), "is refused" in caplog.text) == (not is_refused, is_refused)


def test_a_limit_that_is_switched_off_with_lumen_says_so(limited, caplog):
    limited(enabled="false", budget_usd=1)
    assert current.recorder is None and "does not enforce" in caplog.text


def test_without_a_limit_nothing_of_the_guard_is_loaded(programs):
    source = """
        import sys, lumen_otel
        with lumen_otel.trace():
            ask()
        print(lumen_otel.recording.current.recorder.gates, [name for name in sys.modules if "otel.limits" in name])
    """
    assert programs.plain(source).stdout == "() []\n"


@pytest.mark.parametrize("limit", [{"max_iterations": 3}, {"max_cost_per_run": 6 * COST}])
def test_the_calls_inside_a_served_tool_count_in_every_resume(limit, limited, provider, recordings, programs):
    research = tool(lambda: ask().id and ask().id, name="research")

    def program():
        research()
        return ask_until_refused()[0]

    limited(**limit)
    with trace("support"):
        made = program()
    uninstrument()
    assert f"{made + 2} model calls, 1 tool call " in programs.lumen("show", "last").stdout
    for _ in range(2):
        assert rerun(recordings.runs[-1].trace_id, program, mode="resume")[0] == made
    assert len(provider.requests) == made + 2


def test_an_id_generator_that_is_not_installed_leaves_the_limits_on(monkeypatch):
    monkeypatch.setenv("OTEL_PYTHON_ID_GENERATOR", "absent")
    monkeypatch.setenv("LUMEN_TOOL_DENYLIST", "print")
    source = "import lumen_otel\nwith lumen_otel.trace():\n    lumen_otel.tool(print)()"
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, check=False)
    assert "absent is not installed" in done.stderr and "ToolDeniedError" in done.stderr


def test_a_refusal_can_be_made_from_its_numbers():
    error = pickle.loads(pickle.dumps(BudgetExceededError(1.5, 1.0, "monthly")))
    assert (error.spent, error.limit, error.scope) == (1.5, 1.0, "monthly")
    assert str(error) == "The monthly limit is 1.0, and 1.5 is used."


def test_a_price_under_the_name_asked_for_covers_a_reply_that_names_another(limited, provider, tmp_path, budget):
    (tmp_path / "lumen.toml").write_text("[prices.house]\ninput = 1\noutput = 2")
    limited(budget_usd=1)
    provider.queue(replies.chat(model="/models/small.gguf"), replies.chat())
    with trace() as run:
        ask(model="house")
        assert run.total_cost_usd == pytest.approx(0.0012)
        ask(model="house")  # a model with a price of its own keeps it
    assert [run.total_cost_usd, budget().used] == [pytest.approx(0.0012 + COST)] * 2


def test_a_price_under_the_name_asked_for_reprices_history(limited, provider, tmp_path):
    limited()
    provider.queue(replies.chat(model="/models/small.gguf"))
    ask(model="house")
    uninstrument()
    (tmp_path / "lumen.toml").write_text("[prices.house]\ninput = 1\noutput = 2")
    assert [CostTracker().report(reprice=again).total_usd for again in (False, True)] == [0, 0.0012]


def test_limits_and_the_record_outlast_a_tracer_provider_that_cannot_be_built(programs, provider, recordings):
    variables = {"OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT": "many", "LUMEN_MAX_ITERATIONS": "1"}
    done = programs.instrumented("ask(), ask()", status=1, **variables)
    assert "BudgetExceededError" in done.stderr and len(provider.requests) == 1
    assert (recordings.run.status, [step.status for step in recordings.run.steps]) == ("stopped", ["ok", "refused"])
