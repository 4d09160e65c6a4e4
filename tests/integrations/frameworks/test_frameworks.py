"""Each real framework: its tree, its totals, a stop by each kind of limit, and a replay."""

from tests.integrations.frameworks.stage import (
    DONE,
    FORBIDDEN,
    LOOKUP,
    MISTAKE,
    OVERSPEND,
    REFUND,
    STOPS,
    Turn,
    calls_by_agent,
    outline,
)


def transfer(agent, **arguments):
    return Turn(f"transfer_to_{agent}", arguments)


def delegation(tool, **arguments):
    return [LOOKUP, Turn(tool, arguments), REFUND, DONE, DONE]


def delegated(tool):
    return f"triage(llm lookup llm {tool}(billing<triage(llm refund llm)) llm)"


def test_lemurian(stage, lumen):
    swarm = stage("frameworks", "with_lemurian.py")
    script = [LOOKUP, transfer("billing", message="Pay."), REFUND, transfer("writer", message="Write."), DONE]
    printed = swarm.record(
        ("plain", script), ("native", script), ("native", MISTAKE), ("native", FORBIDDEN), ("native", OVERSPEND)
    )
    assert printed == [["Done.", [7], 1]] * 2 + [["Done.", [0], 0], *STOPS]
    assert swarm.ran == {"lookup": 4, "refund": 2}
    assert [run.status for run in swarm.runs] == ["completed"] * 3 + ["stopped"] * 2
    for run in swarm.runs[:2]:
        assert outline(run) == "Swarm(triage>billing(llm lookup llm) billing>writer(llm refund llm) writer(llm))"
        assert calls_by_agent(run) == {"triage": 2, "billing": 2, "writer": 1}
        shown = lumen.text("show", run.trace_id)
        assert "hands off to billing" in shown and "hands off to writer" in shown
    assert any(span.name.startswith("invoke_agent") for span in swarm.runs[1].spans)  # its own spans were on
    assert lumen.json("cost", "--by", "agent")["by_agent"]["writer"] == 0.00042
    sessions = [{step.labels.session_id for step in run.steps} for run in swarm.runs[:2]]
    assert ([len(session) for session in sessions[0]], sessions[1]) == ([36], {"mine"})  # lemurian's is a UUID
    ends = [one for one in lumen.json("show", swarm.runs[0].trace_id)["events"] if one["type"] == "agent.shutdown"]
    assert [one["fields"].get("handoff_to") for one in ends] == ["billing", "writer", None, None]
    swarm.check_mistake(2)
    swarm.check_input()
    swarm.check_replay()


def test_a_stopped_swarm_resumes_with_its_state_and_repeats_no_tool(stage):
    swarm = stage("frameworks", "with_lemurian.py")
    assert swarm.record(("plain", OVERSPEND)) == ["BudgetExceededError"]
    resumed = swarm.lumen("resume", "last", "--", swarm.python, swarm.program, "plain")
    assert '=> ["Done.", [7], 0]' in resumed.stdout
    assert (len(swarm.provider.requests), (swarm.programs.folder / "ran.txt").read_text()) == (2, "lookup\n")


def test_openai_agents(stage, lumen):
    runner = stage("frameworks", "with_openai_agents.py")
    script = [LOOKUP, transfer("billing"), REFUND, DONE]
    printed = runner.record(
        *[(mode, script) for mode in ("sync", "plain", "streamed")],
        ("plain", delegation("ask", input="Pay.")),
        ("plain", MISTAKE),
        ("plain", [Turn("ask", {"input": "Wipe."}), *FORBIDDEN]),
        ("streamed", FORBIDDEN),
        ("plain", OVERSPEND),
    )
    assert printed == [["Done.", [7]]] * 4 + [["Done.", [0]], "ToolDeniedError", *STOPS]
    assert runner.ran == {"lookup": 6, "refund": 4}
    assert [run.status for run in runner.runs] == ["completed"] * 5 + ["stopped"] * 3
    trees = ["triage>billing(llm lookup llm) billing(llm refund llm)"] * 3 + [delegated("ask")]
    assert [outline(run) for run in runner.runs[:4]] == [f"Agent workflow({tree})" for tree in trees]
    assert calls_by_agent(runner.runs[2]) == {"triage": 2, "billing": 2}
    assert "delegated by triage" in lumen.text("show", runner.runs[3].trace_id)
    runner.check_mistake(4)
    runner.check_input()
    runner.check_replay()


def test_pydantic_ai(stage):
    agents = stage("frameworks", "with_pydantic_ai.py")
    script = delegation("ask", input="Pay.")
    printed = agents.record(
        *[(mode, script) for mode in ("sync", "streamed", "native")],
        ("native", MISTAKE),
        ("deferring", [Turn("pay"), Turn("audit"), DONE]),
        ("streamed", FORBIDDEN),
        ("native", OVERSPEND),
    )
    assert printed == [["Done.", [7], 5000]] * 3 + [["Done.", [0], 2000], ["Done.", [[{"usd": 19}], []]], *STOPS]
    assert agents.ran == {"lookup": 5, "ask": 3, "refund": 3, "pay": 1}
    assert [run.status for run in agents.runs] == ["completed"] * 5 + ["stopped"] * 2
    assert [outline(run) for run in agents.runs[:3]] == [delegated("ask")] * 3
    assert calls_by_agent(agents.runs[2]) == {"triage": 3, "billing": 2}
    agents.check_mistake(3)
    tools = [(step.name, step.status, step.failure) for step in agents.runs[4].steps if step.kind == "tool"]
    assert tools == [("pay", "paused", None), ("pay", "ok", None), ("audit", "paused", None)]
    assert "error" not in {span.status for span in agents.runs[4].spans}
    agents.check_input()
    agents.check_replay()


def test_autogen(stage):
    team = stage("frameworks", "with_autogen.py")
    script = [LOOKUP, transfer("billing"), REFUND, DONE]
    printed = team.record(
        ("plain", script),
        ("streamed", script),
        ("alone", delegation("billing", task="Pay.")),
        ("alone", MISTAKE),
        ("alone", FORBIDDEN),
        ("streamed", FORBIDDEN),
        ("direct", [DONE, *FORBIDDEN]),
        ("plain", OVERSPEND),
    )
    assert printed == ["Done."] * 4 + ["ToolDeniedError"] * 2 + STOPS
    assert team.ran == {"lookup": 5, "refund": 3}
    assert [run.status for run in team.runs] == ["completed"] * 4 + ["stopped"] * 2 + ["completed", *["stopped"] * 2]
    assert [outline(run) for run in team.runs[6:8]] == ["triage(llm)", "billing(llm wipe llm)"]  # the last is refused
    swarm = "Swarm(triage>billing(llm lookup llm transfer_to_billing) billing(llm refund llm))"
    assert [outline(run) for run in team.runs[:3]] == [swarm, swarm, delegated("billing")]
    assert calls_by_agent(team.runs[1]) == {"triage": 2, "billing": 2}
    team.check_mistake(3)
    team.check_input()
    team.check_replay()


def test_crewai(stage):
    crew = stage("crewai", "with_crewai.py")
    script = delegation("delegate_work_to_coworker", task="Pay.", context="Lost.", coworker="billing")
    printed = crew.record(
        *[(mode, script) for mode in ("sync", "plain", "streamed")],
        ("alone", MISTAKE),
        ("sync", FORBIDDEN),
        ("sync", OVERSPEND),
        ("prompted", []),
    )
    assert printed == ["Done."] * 4 + [*STOPS, "refunded"]
    assert crew.ran == {"lookup": 5, "refund": 4}
    assert [run.status for run in crew.runs[:6]] == ["completed"] * 4 + ["stopped"] * 2
    assert [outline(run) for run in crew.runs[:3]] == [f"crew({delegated('delegate_work_to_coworker')})"] * 3
    assert calls_by_agent(crew.runs[2]) == {"triage": 3, "billing": 2}
    assert [outline(crew.runs[3]), outline(crew.runs[6])] == ["triage(llm lookup llm)", "refund"]
    crew.check_mistake(3)
    crew.check_input()
    crew.check_replay()


def test_mcp(stage):
    client = stage("frameworks", "with_mcp.py")
    printed = client.record(("in_process", []), ("denied", []), ("through_an_agent", [LOOKUP, DONE]))
    assert printed == [["lost", True, "lost"], "ToolDeniedError", "Done."]
    assert client.ran == {"lookup": 3}
    bare, agent = client.runs
    assert [(step.name, step.status) for step in bare.steps] == [
        ("lookup", "ok"),
        ("lookup", "error"),
        ("lookup", "ok"),
        ("wipe", "refused"),
    ]
    assert outline(agent) == "Agent workflow(triage(llm lookup llm))"
    client.check_replay()
