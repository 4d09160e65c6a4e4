"""A replay or fork starts from the checkpoint that the run started from, and never writes to the store."""

import asyncio
import copy
import re
from contextlib import nullcontext
from typing import Annotated, TypedDict

import pytest

pytest.importorskip("langchain")

from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import Command, Send, interrupt

from lumen_otel import replaying
from lumen_otel.errors import ReplayDivergedError
from lumen_otel.integrations.langgraph import LumenCheckpointer
from tests.checkpoints import graphs
from tests.integrations.langchain.threaded import THREAD, Log, answer, ask, chain, echo
from tests.support.rerunning import rerun

CARD = "4242 4242 4242 4242"


@pytest.fixture(autouse=True)
def echoing(provider):
    provider.respond = echo


def turn(saver, text, **options):
    found = chain(saver, **options).invoke({"log": [text]}, THREAD)["log"]
    return [getattr(item, "content", item) for item in found]


def contents(saver):
    return copy.deepcopy([(saved.checkpoint, saved.pending_writes) for saved in saver.list(None)])


def state_with(kind):
    if kind == "delta":
        reducer = graphs.DeltaChannel(graphs.extend, snapshot_frequency=4)
    else:
        reducer = graphs.TranscriptChannel if kind == "transcript" else add_messages
    return TypedDict("State", {"log": Annotated[list, reducer], "held": object})


CHANNELS = [
    "messages",
    pytest.param("delta", marks=graphs.needs_delta),
    pytest.param("transcript", marks=graphs.needs_transcript),
]


@pytest.mark.slow
@pytest.mark.parametrize("store", ["moved on", "gone"])
@pytest.mark.parametrize("earlier_turns", [0, 3])
@pytest.mark.parametrize("kind", CHANNELS)
def test_turns_replay_whatever_became_of_the_store(kind, earlier_turns, store, record, provider):
    saver, state = LumenCheckpointer(storage_dir="store"), state_with(kind)
    for number in range(earlier_turns):
        turn(saver, f"earlier {number}", state=state)

    def program():
        found = [turn(saver, text, state=state) for text in ("one", "two")]
        return found, len(chain(saver, state=state).get_state(THREAD).values["log"])

    run, recorded = record(program)
    turn(saver, "later", state=state)
    saver = saver if store == "moved on" else InMemorySaver()
    before = contents(saver)
    provider.requests.clear()
    with replaying(run):
        assert program() == recorded
    assert (recorded[1], contents(saver), provider.requests) == (2 * earlier_turns + 4, before, [])


def test_one_turn_of_a_process_replays_alone_under_another_thread_id(telemetry, recordings):
    saver = InMemorySaver()
    recorded = [turn(saver, text) for text in ("go", "go", "go")]
    with replaying(recordings.runs[1].trace_id):
        assert turn(saver, "go") == recorded[1]
    with replaying(recordings.runs[2].trace_id):
        assert chain(saver).invoke({"log": ["go"]}, {"configurable": {"thread_id": "new"}})["log"] == recorded[2]


def test_a_later_turn_replays_from_an_export(record, programs):
    saver = InMemorySaver()
    turn(saver, "earlier")
    run, recorded = record(lambda: turn(saver, "one"))
    programs.lumen("export", run, "-o", "run.jsonl", quiet=False)
    with replaying("run.jsonl", trace_dir="another-machine"):
        assert turn(InMemorySaver(), "one") == recorded == ["earlier", "saw 1", "one", "saw 3"]


def test_state_is_read_and_updated_on_the_copy(record):
    saver = InMemorySaver()
    graph = chain(saver)
    turn(saver, "earlier")

    def program():
        graph.update_state(THREAD, {"log": ["first note"]})
        turn(saver, "one")
        graph.update_state(THREAD, {"log": ["second note"]})
        before_the_answer = list(graph.get_state_history(THREAD))[2]
        return graph.get_state(THREAD).values, turn(saver, "two"), graph.invoke(None, before_the_answer.config)

    run, recorded = record(program)
    before = contents(saver)
    with replaying(run):
        assert program() == recorded
    assert (contents(saver), len(recorded[1])) == (before, 8)


@pytest.mark.parametrize("by_id", [False, True])
def test_a_pause_in_a_subgraph_beside_finished_and_waiting_branches(by_id, record):
    inner = chain(None, answer, lambda state: {"log": [ask([*state["log"], interrupt("Approve?")])]})
    builder = StateGraph(Log).add_node("inner", inner).add_node("quick", answer)
    builder.add_conditional_edges(START, lambda state: [Send("inner", state), Send("quick", {"log": ["a", "b"]})])
    saver = InMemorySaver()
    (asked,) = builder.compile(saver).invoke({"log": ["go"]}, THREAD)["__interrupt__"]

    def program():
        graph = builder.compile(saver)
        return graph.get_state(THREAD).next, graph.invoke(Command(resume={asked.id: "yes"} if by_id else "yes"), THREAD)

    run, recorded = record(program)
    saver = InMemorySaver()
    with replaying(run) as replay:
        assert program() == recorded == (("inner",), {"log": ["go", "go", "saw 1", "saw 3", "saw 2"]})
    assert replay.outcome.model_calls == 1


def test_a_subgraph_with_its_own_memory(record):
    inner = chain(True, answer)
    saver = InMemorySaver()

    def program():
        return chain(saver, lambda state: {"held": inner.invoke({"log": ["in"]})["log"]}).invoke({"log": []}, THREAD)

    program()
    run, recorded = record(lambda: (program(), program()))
    saver = InMemorySaver()
    with replaying(run):
        assert (program(), program()) == recorded
    assert recorded[1]["held"][-1] == "saw 5"


@pytest.mark.parametrize("kind", CHANNELS)
def test_state_that_cannot_be_recorded_is_read_from_the_store(kind, record):
    state = state_with(kind)

    async def program(file="store.db", **given):
        lumens = kind == "transcript" and nullcontext(LumenCheckpointer(storage_dir=file))  # SQLite's has none
        async with lumens or AsyncSqliteSaver.from_conn_string(file) as saver:
            found = await chain(saver, state=state).ainvoke({"log": ["go"], **given}, THREAD)
            return [getattr(item, "content", item) for item in found["log"]], found["held"]

    for _ in range(3):
        asyncio.run(program(held=re.compile(b"x")))
    run, recorded = record(lambda: asyncio.run(program()))
    with replaying(run):
        assert asyncio.run(program()) == recorded
    assert len(asyncio.run(program())[0]) == 10
    with pytest.raises(ReplayDivergedError, match=r"`held` holds a re.Pattern.* no longer has"), replaying(run):
        asyncio.run(program("empty.db"))


def test_a_fork_goes_on_from_the_copy_and_leaves_the_threads_mark(record, recordings):
    saver = InMemorySaver()
    turn(saver, "earlier")
    run, _ = record(lambda: (turn(saver, "one"), turn(saver, "two")))
    paused, _ = record(lambda: chain(saver, interrupt_before=["n0"]).invoke({"log": []}, THREAD))
    before = contents(saver)
    found, outcome = rerun(run, lambda: (turn(saver, "other"), turn(saver, "two"))[1], mode="fork", live_from=1)
    assert found == ["earlier", "saw 1", "other", "saw 3", "two", "saw 5"]
    assert (outcome.divergence, outcome.live_steps, contents(saver)) == (None, 2, before)
    assert [mark.read_text() for mark in recordings.path.rglob("*.thread")] == [paused]


def test_masked_state_replays_but_no_fork_goes_live_from_it(record, recordings, provider):
    saver = InMemorySaver()
    turn(saver, f"My card is {CARD}")
    run, _ = record(lambda: turn(saver, "one"))
    assert CARD.encode() not in recordings.every_byte()
    with replaying(run):
        assert turn(InMemorySaver(), "one")[0].startswith("My card is [masked:card")
    _, outcome = rerun(run, lambda: turn(InMemorySaver(), "one"), mode="fork", live_from=1)
    assert "`log` was masked" in outcome.divergence and provider.requests == []
    rerun(run, lambda: turn(saver, "one"), mode="fork", live_from=1)
    assert CARD in provider.requests[0].json["messages"][0]["content"]


def test_no_state_is_kept_without_content(record, recordings):
    saver = InMemorySaver()
    record(lambda: (turn(saver, "MARKER"), turn(saver, "MARKER")), content_capture="metadata_only")
    assert len(recordings.run.steps) == 2 and b"MARKER" not in recordings.every_byte()


def test_each_message_of_a_thread_is_stored_once(record, recordings):
    graph = chain(InMemorySaver(), lambda state: {}, state=state_with("messages"))
    record(lambda: [graph.invoke({"log": [HumanMessage(f"<message {number}>")]}, THREAD) for number in range(20)])
    stored = recordings.every_byte()
    # As the graph's input and in its state; as the run's argument, with a preview in the journal and the trace JSON.
    assert stored.count(b"<message 0>") == stored.count(b"<message 18>") == 5


@pytest.mark.parametrize("options", [{"mode": "replay"}, {"mode": "fork", "live_from": 1}], ids=["replay", "fork"])
def test_a_program_that_deletes_its_thread_deletes_only_the_copy(options, record):
    saver, thread_id = LumenCheckpointer(storage_dir="store"), THREAD["configurable"]["thread_id"]

    def program():
        saver.delete_thread(thread_id)
        found = [chain(saver).get_state(THREAD).values, turn(saver, "one")]
        saver.prune([thread_id])
        asyncio.run(saver.adelete_thread(thread_id=thread_id))
        return [*found, turn(saver, "two")]

    turn(saver, "earlier")
    run, recorded = record(program)
    assert recorded == [{}, ["one", "saw 1"], ["two", "saw 1"]]
    turn(saver, "later")
    before = contents(saver)
    found, outcome = rerun(run, program, **options)
    assert (found, outcome.divergence, contents(saver)) == (recorded, None, before)
