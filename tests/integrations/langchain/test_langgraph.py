"""A graph's run is one trace, whose steps are exactly its model and tool calls."""

import asyncio
import gc
import operator
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, TypedDict

import openai
import pytest

pytest.importorskip("langchain")

from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolCallId, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from langgraph.prebuilt import InjectedState
from langgraph.types import Command, Send, interrupt
from opentelemetry import trace as otel_trace
from opentelemetry.trace import StatusCode

import lumen_otel
from lumen_otel.integrations.langgraph import LumenTracer
from lumen_otel.recording import current
from lumen_otel.recording.open_span import OpenSpan
from tests.integrations.langchain.expected import NINE_STEPS
from tests.support.agents import QUESTION, asking_for_tools, gpt, lookup, support_agent
from tests.support.programs import INSTRUMENT, preloading
from tests.support.recordings import Recordings, tree
from tests.support.replies import GPT, GPT_COST, HELLO

THREAD = {"configurable": {"thread_id": "t-1"}}


class State(TypedDict, total=False):
    items: list
    results: Annotated[list, operator.add]
    answer: str


def chain_of(*nodes, **options):
    graph = StateGraph(State).add_sequence(nodes)
    return graph.add_edge(START, nodes[0][0] if isinstance(nodes[0], tuple) else nodes[0].__name__).compile(**options)


async def collected(stream):
    return [item async for item in stream]


WAYS = {
    "invoke": lambda agent: agent.invoke(QUESTION),
    "stream": lambda agent: list(agent.stream(QUESTION, stream_mode="messages")),
    "batch": lambda agent: agent.batch([QUESTION]),
    "ainvoke": lambda agent: asyncio.run(agent.ainvoke(QUESTION)),
    "astream": lambda agent: asyncio.run(collected(agent.astream(QUESTION, stream_mode="messages"))),
    "astream_events": lambda agent: asyncio.run(collected(agent.astream_events(QUESTION, version="v2"))),
}


@pytest.fixture
def agent(provider):
    provider.respond = asking_for_tools(4)
    # LangChain would otherwise share one async client between tests, and so between event loops.
    return support_agent(model=gpt(http_async_client=openai.DefaultAsyncHttpxClient()))


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_five_turns_and_four_tools_are_nine_steps(way, agent, telemetry, recordings):
    assert way(agent)
    run = recordings.run
    assert (tree(run), run.agent_id, run.status) == (NINE_STEPS, "support", "completed")
    assert [(s.call.input_tokens, s.call.output_tokens) for s in run.steps if s.call] == [(1000, 100)] * 5
    assert (run.steps[1].title, run.steps[1].output_preview) == ("lookup(order='A0')", "A0 has shipped")
    assert len(telemetry.spans) == 19 and {f"{span.context.trace_id:032x}" for span in telemetry.spans} == {
        run.trace_id
    }
    assert otel_trace.get_current_span() is otel_trace.INVALID_SPAN


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
def test_parallel_tools(way, agent, provider, telemetry, recordings):
    provider.respond = asking_for_tools(4, at_once=4)
    WAYS[way](agent)
    run = recordings.run
    assert sorted(step.title for step in run.steps) == [GPT] * 2 + [f"lookup(order='A{n}')" for n in range(4)]
    assert set(tree(run)) == set(NINE_STEPS)


@pytest.mark.slow
@pytest.mark.parametrize("threads", [False, True])
def test_fifty_runs_at_once(threads, agent, telemetry, recordings):
    configs = [{"configurable": {"thread_id": f"t-{number}"}} for number in range(50)]
    if threads:
        with ThreadPoolExecutor(50) as pool:
            list(pool.map(lambda config: agent.invoke(QUESTION, config), configs))
    else:
        asyncio.run(agent.abatch([QUESTION] * 50, configs))
    runs = recordings.runs
    assert [tree(run) for run in runs] == [NINE_STEPS] * 50
    assert [run.total_cost_usd for run in runs] == pytest.approx([5 * GPT_COST] * 50)
    threads_seen = [{span.labels.conversation_id for span in run.spans} for run in runs]
    assert sorted(threads_seen, key=sorted) == sorted(({f"t-{number}"} for number in range(50)), key=sorted)


def test_an_unchanged_program_is_traced(programs, provider, recordings):
    provider.respond = asking_for_tools(4)
    source = """
        from langchain.agents import create_agent

        def lookup(order: str) -> str:
            "Look an order up."
            return "shipped"

        create_agent("openai:gpt-4o-mini", [lookup], name="support").invoke({"messages": "Hi"})
        """
    programs.instrumented(source, prelude=preloading("langchain.agents", "langchain_openai"))
    assert tree(recordings.run) == NINE_STEPS


@pytest.mark.parametrize("is_async", [False, True])
def test_what_the_program_does_inside_a_node_or_tool_is_its_child(is_async, telemetry, recordings):
    tracer = telemetry.provider.get_tracer("shop")

    @tool
    def search() -> str:
        """Search."""
        with tracer.start_as_current_span("GET /search"):
            return openai.OpenAI().chat.completions.create(model=GPT, messages=HELLO).model

    def research(state):
        with tracer.start_as_current_span("plan"):
            return {"answer": search.invoke({})}

    async def async_research(state):
        with tracer.start_as_current_span("plan"):
            return {"answer": await search.ainvoke({})}

    graph = chain_of(("research", async_research if is_async else research))
    asyncio.run(graph.ainvoke({})) if is_async else graph.invoke({})
    names = [None, "LangGraph", "research", "plan", "search", "GET /search", GPT]
    assert tree(recordings.run) == list(zip(names[1:], names, strict=False))


def test_routes_fan_out_subgraphs_and_changed_keys(telemetry, recordings):
    inner = chain_of(("double", lambda state: {"results": [state["items"][0] * 2]}), name="worker")
    graph = StateGraph(State)
    graph.add_node("split", lambda state: {"items": [1, 2]})
    graph.add_node("work", lambda state: {"results": inner.invoke(state)["results"]})
    graph.add_node("join", lambda state: Command(update={"answer": "done"}, goto=END))
    graph.add_conditional_edges(START, lambda state: "go", {"go": "split"})
    graph.add_conditional_edges("split", lambda state: [Send("work", {"items": [item]}) for item in state["items"]])
    graph.add_edge("work", "join")
    assert graph.compile().invoke({}, {"run_name": "fan"})["results"] == [2, 4]
    run = recordings.run
    expected = [
        ("fan", None),
        ("split", "fan"),
        ("join", "fan"),
        *[("work", "fan"), ("worker", "work"), ("double", "worker")] * 2,
    ]
    assert sorted(tree(run), key=str) == sorted(expected, key=str)
    details = {
        span.name: {key.split(".")[-1]: list(value) for key, value in span.details.items() if type(value) is not bool}
        for span in run.spans
    }
    assert details["fan"] == {"route": ["split"]}
    assert details["split"] == {"changed": ["items"], "route": ["work"], "next": ["work"]}
    assert (details["work"], details["join"]) == ({"changed": ["results"], "next": ["join"]}, {"changed": ["answer"]})
    assert {span.labels.agent for span in run.spans if span.name == "double"} == {"worker"}


def test_the_functional_api(telemetry, recordings):
    @task
    def fetch(order):
        return lookup.invoke({"order": order})

    @entrypoint()
    def flow(order):
        return fetch(order).result()

    assert flow.invoke("A1") == "A1 has shipped"
    assert tree(recordings.run)[1:] == [("flow", "flow"), ("fetch", "flow"), ("lookup", "fetch")]


def test_a_tools_command_artifact_and_error_are_recorded_without_injected_state(agent, provider, telemetry, recordings):
    @tool("lookup")
    def commanding(order: str, state: Annotated[dict, InjectedState], id: Annotated[str, InjectedToolCallId]):
        """Look up."""
        return Command(update={"messages": [ToolMessage("found", tool_call_id=id, artifact={"rows": 3})]})

    @tool("lookup", response_format="content_and_artifact")
    def with_artifact(order: str):
        """Look up."""
        return "found", {"rows": 3}

    @tool("lookup")
    def failing(order: str):
        """Look up."""
        raise KeyError(order)

    provider.respond = asking_for_tools(1)
    support_agent([commanding]).invoke(QUESTION)
    support_agent([with_artifact]).invoke(QUESTION)
    with pytest.raises(KeyError):
        support_agent([failing]).invoke(QUESTION)
    steps = [run.steps[1] for run in recordings.runs]
    assert [step.title for step in steps] == ["lookup(order='A0')"] * 3
    stored = recordings.exchanges(steps[0])[0].received.body
    assert b"langgraph.types:Command" in stored and b'"artifact":{"rows":3}' in stored
    assert steps[1].output_preview == '{"content":"found","artifact":{"rows":3}}'
    assert (steps[2].status, str(steps[2].failure), recordings.runs[2].status) == ("error", "KeyError: 'A0'", "failed")


def test_a_tool_with_both_decorators_is_one_step(telemetry, recordings):
    @tool
    @lumen_otel.tool(idempotent=True)
    def refund(order: str) -> str:
        """Refund."""
        return "done"

    assert refund.invoke({"order": "A1"}) == "done"
    assert (recordings.step.title, recordings.step.details) == ("refund(order='A1')", {"lumen.tool.idempotent": True})


@pytest.mark.parametrize("how", ["node", "tool", "static"])
def test_an_interrupt_is_a_pause_and_the_run_that_continues_links_back(how, telemetry, recordings):
    @tool
    def ask_manager() -> str:
        """Ask."""
        return interrupt("Approve?")

    decide = {"node": lambda: interrupt("Approve?"), "tool": lambda: ask_manager.invoke({}), "static": lambda: "yes"}[
        how
    ]
    before = ["approve"] if how == "static" else None
    graph = chain_of(
        ("approve", lambda state: {"answer": decide()}), checkpointer=InMemorySaver(), interrupt_before=before
    )
    graph.invoke({"items": []}, THREAD)
    assert recordings.run.status == "paused"
    assert {span.status for span in recordings.run.spans if span.kind != "input"} == {"paused"}
    assert {(span.status.status_code, span.events) for span in telemetry.spans} == {(StatusCode.UNSET, ())}
    checkpoint = graph.get_state(THREAD).config["configurable"]["checkpoint_id"]
    assert graph.invoke(None if before else Command(resume="yes"), THREAD)["answer"] == "yes"
    graph.invoke({"items": []}, THREAD)
    paused, continued, fresh = recordings.runs
    assert (continued.status, continued.parent_trace_id) == ("completed", paused.trace_id)
    assert continued.detail("lumen.graph.checkpoint") == checkpoint
    assert (paused.parent_trace_id, fresh.parent_trace_id) == (None, None)


def test_a_pause_inside_a_trace_pauses_that_run(telemetry, recordings):
    graph = chain_of(("approve", lambda state: {"answer": interrupt("?")}), checkpointer=InMemorySaver())
    with lumen_otel.trace("support"):
        graph.invoke({"items": []}, THREAD)
    assert (recordings.run.status, {span.labels.agent for span in recordings.run.spans}) == ("paused", {"support"})


def test_a_command_to_the_parent_graph_is_no_error(telemetry, recordings):
    inner = chain_of(("leave", lambda state: Command(graph=Command.PARENT, update={"answer": "up"})))
    assert chain_of(("inner", inner)).invoke({})["answer"] == "up"
    assert {span.status for span in recordings.run.spans} == {"ok"}


def test_the_run_that_continues_a_crashed_thread_links_back(programs, recordings):
    source = """
        import os, sys
        from langgraph.graph import START, MessagesState, StateGraph
        from lumen_otel.integrations.langgraph import LumenCheckpointer

        def work(state):
            if os.environ.get("DIE"):
                os._exit(9)

        saver = LumenCheckpointer(storage_dir="checkpoints")
        graph = StateGraph(MessagesState).add_node(work).add_edge(START, "work").compile(saver)
        given = None if saver.latest_config("t-1") else {"messages": []}
        graph.invoke(given, {"configurable": {"thread_id": "t-1"}}, durability="sync")
        """
    command = [*INSTRUMENT, *programs.write(source, prelude=preloading("langgraph.graph"))]
    programs.execute(command, status=9, DIE="1")
    programs.execute(command)
    crashed, continued = recordings.runs
    assert (crashed.status, continued.status, continued.parent_trace_id) == ("crashed", "completed", crashed.trace_id)


@pytest.mark.slow
def test_runs_that_succeed_fail_are_left_and_are_cancelled_leave_nothing_behind(telemetry, recordings):
    async def work(state):
        await lookup.ainvoke({"order": "A1"})
        reached.extend(state["items"])
        await asyncio.sleep(state["items"][0])

    graph, reached = chain_of(work, ("more", lambda state: {})), []

    async def main():
        await graph.ainvoke({"items": [0]})
        with pytest.raises(TypeError):
            await graph.ainvoke({"items": ["no number"]})
        async for _ in (stream := graph.astream({"items": [0]})):
            break
        await stream.aclose()
        stuck = asyncio.ensure_future(graph.ainvoke({"items": [30]}))
        while 30 not in reached:
            await asyncio.sleep(0.01)
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(stuck, 0.01)

    asyncio.run(main())
    assert [run.lead.status for run in recordings.runs] == ["ok", "error", "abandoned", "cancelled"]
    gc.collect()
    recorder = current.recorder
    assert [span for span in gc.get_objects() if type(span) is OpenSpan and span.recorder is recorder] == []


def test_the_tracer_needs_no_set_up_and_records_only_its_own_runs(programs, provider, recordings, tmp_path):
    provider.respond = asking_for_tools(4)
    source = """
        from lumen_otel.integrations.langgraph import LumenTracer
        from tests.support.agents import QUESTION, support_agent

        tracer = LumenTracer(trace_dir="elsewhere")
        support_agent().invoke(QUESTION, {"callbacks": [tracer]})
        support_agent().invoke(QUESTION)
        print(tracer.last_trace_id)
        """
    done = programs.plain(
        source, prelude=preloading("langchain.agents", "langchain_openai"), PYTHONPATH=str(programs.root)
    )
    run = Recordings(tmp_path / "elsewhere").run
    assert (tree(run), run.trace_id, recordings.runs) == (NINE_STEPS, done.stdout.strip(), [])


def test_the_tracer_doubles_nothing_beside_automatic_tracing(agent, telemetry, recordings):
    tracer = LumenTracer(agent_name="mine")
    agent.invoke(QUESTION, {"callbacks": [tracer]})
    tracer.flush()
    assert (len(telemetry.spans), recordings.run.trace_id) == (19, tracer.last_trace_id)
    assert (recordings.trace_json()["agent_id"], len(recordings.trace_json()["steps"])) == ("mine", 9)
