"""A framework's stored session is never written by a replay or a fork, nor doubled by a resume."""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.integrations.frameworks.stage import Turn, reply_to

CONVERSATION = ["First", "Heard 1", "Second", "Heard 2", "Third", "Heard 3"]


def count_questions(request):
    return reply_to(Turn(text=f"Heard {sum(word.encode() in request.body for word in CONVERSATION[::2])}"), request)


def played(stage):
    done = stage.programs.execute([stage.python, stage.program], quiet=False)
    assert "The program is not affected" not in done.stderr, done.stderr
    return [json.loads(line[3:]) for line in done.stdout.splitlines() if line.startswith("=> ")]


@pytest.mark.parametrize(
    ("environment", "framework", "kinds"),
    [
        ("frameworks", "openai_agents", ["sqlite", "own"]),
        ("more-frameworks", "google_adk", ["sqlite"]),
        ("more-frameworks", "strands", ["messages", "snapshots"]),
    ],
)
def test_a_session_with_a_fixed_id_replays_and_resumes(environment, framework, kinds, stage, provider):
    provider.respond = count_questions
    printed = played(stage(environment, f"sessions_of_{framework}.py"))
    assert printed == [[kind, "crashed", True, ["Heard 2", "Heard 3"], CONVERSATION] for kind in kinds]
    assert len(provider.requests) == 4 * len(kinds)  # one is the fork's


def test_llama_indexs_nodes_come_back_whole_from_a_changed_index(stage):
    assert played(stage("more-frameworks", "index_of_llama_index.py")) == [[["Refunds take 5 days."] * 2, True, True]]


KILLED_AGENT = """
import os
from agents import Agent, RunHooks, Runner, SQLiteSession, function_tool

@function_tool
def refund(order: int) -> str:
    print("refunded", flush=True)
    return "done"

class Crash(RunHooks):
    async def on_llm_start(self, context, agent, prompt, items):
        if "CRASH" in os.environ and len(items) > 1:
            os.kill(os.getpid(), 9)

session = SQLiteSession("s1", "chat.db")
Runner.run_sync(Agent(name="support", model="gpt-4o-mini", tools=[refund]), "Refund 7", hooks=Crash(), session=session)
"""


def test_a_killed_agent_resumes_with_one_refund_and_each_item_stored_once(stage, provider, tmp_path):
    agent = stage("frameworks", "agent.py")
    (tmp_path / "agent.py").write_text(KILLED_AGENT)
    turns = iter([Turn("refund", {"order": 7}), Turn()])
    provider.respond = lambda request: reply_to(next(turns), request)
    killed = agent.lumen("run", "--", agent.python, "agent.py", status=-9, CRASH="1")
    resumed = agent.lumen("resume", "last", "--", agent.python, "agent.py")
    assert (killed.stdout, resumed.stdout) == ("refunded\n", "")
    with closing(sqlite3.connect(tmp_path / "chat.db")) as database:
        items = [json.loads(row) for (row,) in database.execute("SELECT message_data FROM agent_messages")]
    assert [item.get("role", item.get("type")) for item in items] == [
        *("user", "function_call", "function_call_output", "assistant")
    ]
