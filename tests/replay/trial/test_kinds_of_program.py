"""A plain loop, a LangGraph agent and a FastAPI service, each tried unchanged and changed."""

import os
import sys
import urllib.request
from pathlib import Path

import pytest

from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.run import total_cost
from tests.support import llama as llama_cpp
from tests.support.processes import named_by, serving
from tests.support.servers import unused_port

KINDS = ["loop", "graph", "service"]


def recorded(bench, kind):
    if kind != "service":
        return bench.record([sys.executable, f"{kind}.py"])
    folder, port = Path(named_by("LUMEN_TEST_ENVIRONMENTS", "FastAPI"), "hosts", "bin"), unused_port()
    bench.command = [str(folder / "uvicorn"), "service:app", "--port", str(port)]
    with serving([str(folder / "lumen"), "run", "--", *bench.command], port, env=dict(os.environ)):
        for question in (b'{"question": "Refund B2"}', b'{"question": "Refund A1"}'):
            request = urllib.request.Request(f"http://127.0.0.1:{port}/questions", question)
            request.add_header("content-type", "application/json")
            urllib.request.urlopen(request, timeout=100).close()
    return next(run for run in bench.runs() if run.steps)


@pytest.mark.parametrize("kind", KINDS)
def test_a_changed_prompt_is_paid_for_from_the_change_on_and_its_new_refund_is_held(bench, kind):
    run = recorded(bench, kind)

    result = bench.attempt(run, {"PROMPT": "lookup:A1 refund:B2"})

    assert (result.outcome, result.has_finished, result.left_recording) == ("different_actions", False, True)
    assert (str(result.recorded_call), str(result.new_call)) == ("refund(order='A1')", "refund(order='B2')")
    assert (result.free_calls, result.live_calls, len(bench.model.requests)) == (1, 2, 2)
    assert (result.first_difference.step, result.first_difference.path) == (2, "messages[0].content")
    assert bench.api.requests == []
    new = bench.run(result.trace_id)
    assert [step.replayed for step in new.steps[:5]] == [True, False, True, False, False]
    assert (new.detail(names.TRIES), new.parent_trace_id) == (run.trace_id, None)
    assert result.live_usd == pytest.approx(total_cost(new.spans))


@pytest.mark.parametrize("kind", KINDS)
def test_the_command_against_llama_cpp(bench, llama, monkeypatch, kind):
    price = f'[prices."{llama_cpp.MODEL}"]\ninput = 10\noutput = 100\n'
    (bench.folder / "lumen.toml").write_text(price)
    monkeypatch.setenv("MODEL", llama_cpp.MODEL)
    monkeypatch.setenv("PROMPT", "Be kind.")
    run = recorded(bench, kind)

    same = bench.lumen_try(run)
    monkeypatch.setenv("PROMPT", "Be brief.")
    changed = bench.lumen_try(run, "--max-cost", "0.01")

    again, new = (bench.run(tried["trial_trace_id"]) for tried in (same, changed))
    assert (same["outcome"], [step.replayed for step in again.steps]) == ("same", [True, True])
    assert (changed["outcome"], [step.replayed for step in new.steps]) == ("same_actions", [True, False])
    assert total_cost(again.spans) == 0 < total_cost(new.spans) <= 0.01
    if kind == "loop":
        capped = bench.lumen_try(run, "--max-cost", str(total_cost(new.spans) / 2))
        assert (capped["outcome"], total_cost(bench.run(capped["trial_trace_id"]).spans)) == ("stopped", 0)
