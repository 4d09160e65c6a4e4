"""LangChain's models, chains and retrievers, outside any graph."""

import asyncio
import json

import openai
import pytest

pytest.importorskip("langchain")

from langchain_anthropic import ChatAnthropic
from langchain_core.caches import InMemoryCache
from langchain_core.documents import Document
from langchain_core.messages import AIMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.tools import ToolException, tool

import lumen_otel
from lumen_otel.integrations.langgraph import LumenTracer
from tests.support.agents import USAGE, OtherModel, gpt
from tests.support.recordings import Recordings, tree
from tests.support.replies import CLAUDE, CLAUDE_COST, GPT, GPT_COST, HELLO

GEMINI_COST = (1000 * 0.30 + 100 * 2.50) / 1e6


async def joined(stream):
    return "".join([chunk.content async for chunk in stream])


WAYS = {
    "invoke": lambda model: model.invoke("Hi").content,
    "stream": lambda model: "".join(chunk.content for chunk in model.stream("Hi")),
    "ainvoke": lambda model: asyncio.run(model.ainvoke("Hi")).content,
    "astream": lambda model: asyncio.run(joined(model.astream("Hi"))),
    "batch": lambda model: model.batch(["Hi"])[0].content,
}


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_a_model_that_uses_neither_sdk_is_one_priced_step(way, telemetry, recordings):
    assert way(OtherModel()) == "Hello."
    step = recordings.step
    assert (step.name, step.status, step.output_preview) == ("gemini-2.5-flash", "ok", "Hello.")
    assert (step.cost_usd, telemetry.span.attributes["lumen.cost.usd"]) == pytest.approx((GEMINI_COST, GEMINI_COST))
    assert json.loads(recordings.exchanges(step)[0].request()[1][0]) == {"role": "user", "content": "Hi"}


@pytest.mark.parametrize("way", ["invoke", "stream"])
def test_anthropics_model_is_counted_at_the_wire(way, telemetry, recordings):
    assert WAYS[way](ChatAnthropic(model=CLAUDE)) == "Hello."
    assert (recordings.step.cost_usd, len(telemetry.spans)) == (pytest.approx(CLAUDE_COST), 1)


def test_a_custom_model_that_calls_an_sdk_is_counted_once(telemetry, recordings):
    class Wrapper(OtherModel):
        def _generate(self, messages, stop=None, run_manager=None, **kwargs):
            text = openai.OpenAI().chat.completions.create(model=GPT, messages=HELLO).choices[0].message.content
            return ChatResult(generations=[ChatGeneration(message=AIMessage(text, usage_metadata=USAGE))])

    Wrapper().invoke("Hi")
    assert (recordings.step.name, recordings.run.total_cost_usd) == (GPT, pytest.approx(GPT_COST))
    assert [span.name for span in telemetry.spans if "gen_ai.usage.input_tokens" in span.attributes] == [f"chat {GPT}"]


def test_cached_tokens_are_priced_and_missing_usage_is_estimated(telemetry, recordings):
    OtherModel(usage={**USAGE, "input_token_details": {"cache_read": 800}}).invoke("Hi")
    OtherModel(usage=None).invoke("Hi")
    cached, silent = (step.call for step in recordings.run.steps)
    assert (cached.input_tokens, cached.cache_read_tokens, silent.cost.basis) == (1000, 800, "estimated")
    assert cached.cost.usd < GEMINI_COST


def test_a_hit_in_langchains_cache_is_not_billed(telemetry, recordings):
    model = OtherModel(cache=InMemoryCache())
    model.invoke("Hi")
    model.invoke("Hi")
    assert recordings.run.total_cost_usd == recordings.step.cost_usd == pytest.approx(GEMINI_COST)


def test_a_models_error_and_a_stream_left_early(telemetry, recordings):
    with pytest.raises(TimeoutError):
        OtherModel(error=TimeoutError("slow")).invoke("Hi")
    stream = OtherModel().stream("Hi")
    next(stream)
    stream.close()
    failed, left = recordings.run.steps
    assert (failed.status, str(failed.failure), failed.cost_usd) == ("error", "TimeoutError: slow", None)
    assert (left.status, left.output_preview, left.call.cost.basis) == ("abandoned", "Hel", "estimated")


def test_a_secret_split_between_chunks_is_masked(telemetry, recordings):
    list(OtherModel(pieces=["Card 4242 42", "42 4242 ", "4242."]).stream("Hi"))
    assert b"42 4242" not in recordings.every_byte() and "[masked:card" in recordings.step.output_preview


def test_metadata_only_holds_for_langchain_too(instrumented, recordings):
    instrumented(content_capture="metadata_only")
    list(OtherModel(pieces=["MARKER"]).stream("MARKER"))
    Library().invoke("MARKER")
    with pytest.raises(ValueError):
        OtherModel(error=ValueError("MARKER")).invoke("Hi")
    assert len(recordings.run.steps) == 2 and b"MARKER" not in recordings.every_byte()


class Library(BaseRetriever):
    def _get_relevant_documents(self, query):
        return [Document(f"About {query}")]


def answering_chain():
    return {"context": Library()} | ChatPromptTemplate([("user", "{context}")]) | gpt() | StrOutputParser()


def test_a_chains_plumbing_is_folded_away(telemetry, recordings):
    with lumen_otel.trace("faq"):
        assert answering_chain().invoke("refunds") == "Hello."
    run = recordings.run
    assert tree(run) == [("faq", None), ("Library", "faq"), ("Library.retrieve", "Library"), (GPT, "faq")]
    assert run.spans[1].details == {"lumen.retrieval.documents": 1}
    assert b"About refunds" in recordings.exchanges(run.spans[1])[0].received.body


@pytest.mark.parametrize("streamed", [False, True])
def test_a_chain_that_the_program_named_is_a_run(streamed, telemetry, recordings):
    chain = answering_chain().with_config(run_name="faq")
    assert "".join(chain.stream("refunds") if streamed else chain.invoke("refunds")) == "Hello."
    assert tree(recordings.run) == [("faq", None), ("Library", "faq"), ("Library.retrieve", "Library"), (GPT, "faq")]


@pytest.mark.parametrize("runnable", [answering_chain, gpt, lambda: gpt().with_retry()])
def test_the_tracer_makes_any_runnable_a_run(runnable, telemetry, recordings, tmp_path):
    tracer = LumenTracer(tmp_path / "mine")
    runnable().invoke("refunds", {"callbacks": [tracer]})
    run = Recordings(tmp_path / "mine").run
    assert (run.trace_id, run.total_cost_usd, recordings.runs) == (tracer.last_trace_id, pytest.approx(GPT_COST), [])


def test_the_tracers_own_settings_limit_its_runs(telemetry, provider, tmp_path):
    tracer = LumenTracer(tmp_path / "mine", config=lumen_otel.load_settings(max_iterations=0))
    with pytest.raises(lumen_otel.BudgetExceededError):
        gpt().invoke("refunds", {"callbacks": [tracer]})
    assert (Recordings(tmp_path / "mine").run.status, provider.requests) == ("stopped", [])


def test_an_error_that_the_tool_handles_is_still_an_error(telemetry, recordings):
    @tool
    def lookup(order: str) -> str:
        """Look up."""
        raise ToolException("no such order")

    lookup.handle_tool_error = True
    answer = lookup.invoke({"type": "tool_call", "id": "call_1", "name": "lookup", "args": {"order": "A1"}})
    assert (answer.status, recordings.step.status, recordings.step.failure.message) == (
        "error",
        "error",
        "no such order",
    )
    assert telemetry.span.attributes["gen_ai.tool.call.id"] == "call_1"
