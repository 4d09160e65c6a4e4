"""ADK, Strands, smolagents, LlamaIndex, DSPy and Anthropic's runner: the tree, both limits, replay and resume."""

import json
import shutil

import pytest

from tests.integrations.frameworks.stage import (
    DONE,
    FORBIDDEN,
    LOOKUP,
    MISTAKE,
    OVERSPEND,
    RACE,
    REFUND,
    STOPS,
    Turn,
    calls_by_agent,
    outline,
)
from tests.support.replies import CLAUDE_COST

FLASH_COST = (1000 * 0.30 + 100 * 2.50) / 1e6


@pytest.fixture
def staged(stage, monkeypatch):
    monkeypatch.setenv("OTEL_PYTHON_DISABLED_INSTRUMENTATIONS", "smolagents")  # OpenInference's
    return lambda name: stage("more-frameworks", f"with_{name}.py")


def statuses(agents):
    return [run.status for run in agents.runs]


def test_google_adk(staged):
    agents = staged("google_adk")
    transfer, ask = Turn("transfer_to_agent", {"agent_name": "billing"}), Turn("billing", {"request": "Pay."})
    printed = agents.record(
        ("plain", [LOOKUP, transfer, REFUND, DONE]),
        ("hasty", [Turn("escalate"), REFUND, DONE]),
        ("delegating", [LOOKUP, ask, REFUND, DONE, DONE]),
        ("pipeline", [LOOKUP, DONE, DONE, DONE]),
        ("workflow", [LOOKUP, DONE, DONE]),
        ("plain", RACE),
        ("plain", [Turn("pay")]),
        ("delegating", [ask, *FORBIDDEN]),
        ("pipeline", OVERSPEND),
    )
    states = [[7], ["escalated"], [7], [7], [7], [1, 2, 3]]
    assert printed == [*(["Done.", seen] for seen in states), [True], *STOPS]
    assert agents.ran == {"lookup": 5, "escalate": 1, "refund": 3, "queue": 3, "pay": 1}
    assert statuses(agents) == ["completed"] * 7 + ["stopped"] * 2
    assert [outline(run) for run in agents.runs[:3]] == [
        "shop(triage>billing(llm lookup llm transfer_to_agent) billing(llm refund llm))",
        "shop(triage>billing(llm escalate) billing(llm refund llm))",
        "shop(triage(llm lookup llm billing(billing<triage(llm refund llm)) llm))",
    ]
    assert [outline(run) for run in agents.runs[4:6]] == [
        "shop(triage(llm lookup llm) billing(llm))",
        "shop(triage(llm queue queue queue llm))",
    ]
    assert {span.status for span in agents.runs[0].spans} == {"ok"}
    assert calls_by_agent(agents.runs[2], FLASH_COST) == {"triage": 3, "billing": 2}
    assert calls_by_agent(agents.runs[3], FLASH_COST) == {"triage": 2, "north": 1, "south": 1}
    assert {step.labels.session_id for step in agents.runs[2].steps} == {"s1"}
    agents.check_input()
    agents.check_replay()
    assert agents.resume([DONE] * 3) == ["Done.", [7]]


def test_strands(staged):
    agents = staged("strands")
    handoff = Turn("handoff_to_agent", {"agent_name": "billing", "message": "Pay."})
    printed = agents.record(
        ("swarm", [LOOKUP, handoff, DONE, REFUND, DONE]),
        ("graph", [LOOKUP, DONE, REFUND, DONE]),
        ("alone", [LOOKUP, Turn("billing", {"input": "Pay."}), REFUND, DONE, Turn("track"), DONE]),
        ("alone", MISTAKE),
        ("alone", [Turn("pay"), DONE]),
        ("direct", [Turn("stop")]),
        ("swarm", FORBIDDEN),
        ("alone", [Turn("ask", {"question": "Wipe."}), *FORBIDDEN]),
        ("alone", OVERSPEND),
    )
    alone = [["Done.", [7], 7], ["Done.", [0], 0], ["Done.", None, None]]
    assert printed == [["triage", "billing"]] * 2 + [*alone, "cancelled", "ToolDeniedError", *STOPS]
    assert agents.ran == {"lookup": 5, "refund": 4, "track": 1, "pay": 2}
    assert statuses(agents) == ["completed"] * 7 + ["stopped"] * 3
    assert [outline(run, without="execute_event_loop_cycle") for run in agents.runs[:3]] == [
        "Swarm(triage>billing(llm lookup llm handoff_to_agent llm) billing(llm refund llm))",
        "Graph(triage(llm lookup llm) billing(llm refund llm))",
        "triage(llm lookup llm billing(billing<triage(llm refund llm)) llm track llm)",
    ]
    assert calls_by_agent(agents.runs[0]) == {"triage": 3, "billing": 2}
    assert [step.output_preview for step in agents.runs[2].steps if step.name == "track"] == ["delivered"]
    assert [step.status for run in agents.runs[4:6] for step in run.steps if step.name == "pay"] == ["paused", "ok"]
    agents.check_mistake(3)
    agents.check_input()
    agents.check_replay()
    assert agents.resume([DONE]) == ["Done.", [7], 7]


def code(source):
    return Turn(text=f"Thought: Go on.\n<code>\n{source}\n</code>")


@pytest.mark.parametrize("is_beside_openinference", [False, True])
def test_smolagents(staged, monkeypatch, is_beside_openinference):
    agents = staged("smolagents")
    monkeypatch.setenv("LUMEN_TOOL_ALLOWLIST", "lookup,refund,billing,wipe")  # which need not name final_answer
    if is_beside_openinference:
        monkeypatch.delenv("OTEL_PYTHON_DISABLED_INSTRUMENTATIONS")
    final, coded_final = Turn("final_answer", {"answer": "Done."}), code("final_answer('Done.')")
    calls = [LOOKUP, Turn("billing", {"task": "Pay."}), REFUND, final, final]
    sources = ["print(lookup(7))", "print(billing(task='Pay.'))", "print(refund(order=7))"]
    is_hurried = is_beside_openinference  # out of steps when the limit comes, so that smolagents swallows the refusal
    printed = agents.record(
        ("calling", calls),
        ("streamed", calls),
        ("coding", [*map(code, sources), coded_final, coded_final]),
        ("coding", [code("lookup(0)"), coded_final]),
        ("coding", [code("try:\n  wipe()\nexcept Exception:\n  final_answer('Done.')")]),
        ("calling", [Turn("billing", {"task": "Wipe."}), *FORBIDDEN]),
        ("hurried", OVERSPEND) if is_hurried else ("coding", [code("print(lookup(7))")._replace(input_tokens=10**6)]),
    )
    assert printed == ["Done."] * 4 + ["ToolDeniedError", *STOPS]
    assert agents.ran == {"lookup": 5, "refund": 3}
    assert statuses(agents) == ["completed"] * 4 + ["stopped"] * 3
    for run in agents.runs[:3]:
        billing = "billing(billing<triage(llm refund llm final_answer))"
        assert outline(run, without="Step ") == f"triage(llm lookup llm {billing} llm final_answer)"
        assert (run.agent_id, calls_by_agent(run)) == ("triage", {"triage": 3, "billing": 2})
    assert any(span.name == "Step 1" for span in agents.runs[0].spans) == is_beside_openinference
    agents.check_mistake(3)
    agents.check_input()
    agents.check_replay()
    assert agents.resume([DONE if is_hurried else coded_final]) == "Done."


def test_llama_index(staged):
    agents = staged("llama_index")
    handoff, query = Turn("handoff", {"to_agent": "billing", "reason": "Pay."}), Turn("policies", {"input": "May I?"})
    action = Turn(text=f"Thought: Look.\nAction: lookup\nAction Input: {json.dumps(LOOKUP.arguments)}")
    printed = agents.record(
        ("team", [LOOKUP, handoff, REFUND, DONE]),
        ("prompted", [action, Turn(text="Thought: I know.\nAnswer: Done.")]),
        ("alone", [query, DONE, DONE]),
        ("alone", MISTAKE),
        ("team", RACE),
        ("team", FORBIDDEN),
        ("alone", OVERSPEND),
    )
    states = [([7], 7), ([7], 7), (None, None), ([0], 0), ([1, 2, 3], None)]
    assert printed == [*(["Done.", *state] for state in states), *STOPS]
    assert agents.ran == {"lookup": 4, "refund": 1, "policies": 1, "queue": 3}
    assert statuses(agents) == ["completed"] * 5 + ["stopped"] * 2
    assert [outline(run) for run in agents.runs[:3]] == [
        "AgentWorkflow(triage>billing(llm lookup llm handoff) billing(llm refund llm))",
        "triage(llm lookup llm)",
        "triage(llm policies(llm) llm)",
    ]
    assert calls_by_agent(agents.runs[0]) == {"triage": 2, "billing": 2}
    assert agents.runs[1].steps[1].output_preview == "lost"
    agents.check_mistake(3)
    agents.check_input()
    agents.check_replay()
    assert agents.resume([DONE]) == ["Done.", [7], 7]


def test_dspy(staged, provider):
    agents = staged("dspy")
    submit = Turn("submit", {"answer": "Done."})
    printed = agents.record(
        ("sync", [LOOKUP, submit, REFUND, submit]),
        ("plain", [LOOKUP, submit, REFUND, submit]),
        ("sync", [MISTAKE[0], submit, submit]),
        ("plain", [MISTAKE[0], submit, submit]),
        ("bare", [submit] * 4),
        ("sync", FORBIDDEN),
        ("sync", OVERSPEND),
    )
    assert printed == ["Done."] * 4 + [["Done."] * 2, *STOPS]
    assert agents.ran == {"lookup": 5, "refund": 2}
    assert statuses(agents) == ["completed"] * 5 + ["stopped"] * 2
    for run in agents.runs[:2]:
        assert outline(run) == "desk(Support(triage(llm lookup llm submit) billing(llm refund llm submit)))"
        assert calls_by_agent(run) == {"triage": 2, "billing": 2}
    assert len(agents.runs[4].steps) == 8  # both calls of the module
    for told in (provider.requests[9].body, provider.requests[12].body):
        assert b"execute_tool_calls" in told and b"in status_of" in told and b"lumen_otel/" not in told
    agents.check_mistake(2)
    agents.check_input()
    agents.check_replay()
    assert agents.resume([submit] * 2) == "Done."


def test_anthropics_tool_runner(staged, tmp_path):
    runner = staged("anthropic_runner")
    note = Turn("memory", {"command": "create", "path": "/memories/note.txt", "file_text": "Lost."})
    printed = runner.record(
        ("sync", [LOOKUP, note, DONE]),
        ("by_turns", [LOOKUP, DONE]),
        ("plain", [REFUND, DONE]),
        ("sync", MISTAKE),
        ("sync", FORBIDDEN),
        ("sync", OVERSPEND),
    )
    assert printed == ["Done.", [True, False], "Done.", "Done.", *STOPS]
    assert runner.ran == {"lookup": 4, "refund": 1}
    assert statuses(runner) == ["completed"] * 4 + ["stopped"] * 2
    trees = ["tool_runner(llm lookup llm memory llm)", "tool_runner(llm lookup llm)"]
    assert [outline(run) for run in runner.runs[:3]] == [*trees, "billing(tool_runner(llm refund llm))"]
    assert calls_by_agent(runner.runs[2], CLAUDE_COST) == {"billing": 2}
    runner.check_mistake(3)
    assert [path.read_text() for path in tmp_path.rglob("note.txt")] == ["Lost."]
    shutil.rmtree(tmp_path / "memory")
    runner.check_input()
    runner.check_replay()
    assert runner.resume([DONE]) == "Done."
    assert not list(tmp_path.rglob("note.txt"))


def test_doctor_knows_each_of_them(staged):
    said = staged("dspy").lumen("doctor", COLUMNS="200").stdout
    recorded = [line for line in said.splitlines() if "every method that Lumen wraps is present" in line]
    for name in ("google-adk", "strands-agents", "smolagents", "llama-index-core", "dspy", "anthropic runner"):
        assert any(name in line for line in recorded), said
