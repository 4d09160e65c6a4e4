"""A replay gets the documents that were found then, whatever has become of the index."""

import asyncio
import random

import pytest

pytest.importorskip("langchain")
pytest.importorskip("numpy")

from langchain_core.documents import Document
from langchain_core.embeddings import Embeddings
from langchain_core.runnables import RunnableParallel
from langchain_core.tools import create_retriever_tool
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import OpenAIEmbeddings

from lumen_otel import BudgetExceededError, ReplayDivergedError, replaying, trace
from lumen_otel.integrations.stores import install
from lumen_otel.recording.steps import vectors
from tests.support import replies
from tests.support.agents import gpt
from tests.support.rerunning import rerun

POLICY = Document("Refunds take 5 days.", id="1", metadata={"page": 3, "tags": ("a", "b")})
NEW_POLICY = Document("Refunds take 9 days.", id="2")


@pytest.fixture(autouse=True)
def embedding_model(provider):
    provider.respond = replies.embeddings_or_chat


def embeddings():
    return OpenAIEmbeddings(model="text-embedding-3-small", check_embedding_ctx_length=False)


def indexed_earlier(*documents):
    store = InMemoryVectorStore(embeddings())
    for one in documents:
        store.store[one.id] = {"id": one.id, "vector": [1.0] * 8, "text": one.page_content, "metadata": one.metadata}
    return store


def answered(found):
    return found, gpt().invoke(repr(found)).content


async def streamed_sources(store):
    events = store.as_retriever().astream_events("refunds")
    return [event["data"]["output"] async for event in events if event["event"] == "on_retriever_end"]


SEARCHES = {
    "retriever": lambda store: store.as_retriever().invoke("refunds"),
    "async retriever": lambda store: asyncio.run(store.as_retriever(search_type="mmr").ainvoke("refunds")),
    "events": lambda store: asyncio.run(streamed_sources(store)),
    "search": lambda store: store.similarity_search("refunds", k=2),
    "async search with scores": lambda store: asyncio.run(store.asimilarity_search_with_score("refunds")),
    "by vector": lambda store: store.similarity_search_by_vector(store.embeddings.embed_query("refunds")),
}


@pytest.mark.parametrize("search", SEARCHES.values(), ids=SEARCHES)
def test_the_documents_come_back_whole_from_a_changed_or_empty_index(search, record, recordings, provider):
    run, result = record(lambda: answered(search(indexed_earlier(POLICY))))
    assert repr(POLICY) in repr(result)
    assert [step.cost_usd > 0 for step in recordings.run.steps] == [True, True]
    for store in (indexed_earlier(NEW_POLICY), indexed_earlier()):
        with replaying(run):
            assert answered(search(store)) == result
    assert provider.requests == []


def test_a_limit_refuses_the_embedding_in_a_retriever(instrumented, provider):
    instrumented()
    with pytest.raises(BudgetExceededError), trace("faq", max_cost_usd=0):
        indexed_earlier(POLICY).as_retriever().invoke("refunds")
    assert provider.requests == []


def test_another_query_is_a_divergence(record):
    run, _ = record(lambda: answered(indexed_earlier(POLICY).similarity_search("refunds")))
    with pytest.raises(ReplayDivergedError, match="differs from the recording at query"), replaying(run):
        indexed_earlier(POLICY).similarity_search("shipping")


def test_retrievers_side_by_side_keep_their_own_documents(record):
    def program(*order):
        stores = {"old": indexed_earlier(POLICY), "new": indexed_earlier(NEW_POLICY)}
        both = RunnableParallel({name: stores[name].as_retriever() for name in order})
        return both.invoke("refunds", {"max_concurrency": 1})

    run, found = record(lambda: program("old", "new"))
    with replaying(run):
        assert program("new", "old") == found == {"old": [POLICY], "new": [NEW_POLICY]}


def build_and_ask(document, *, crashes=False):
    store = InMemoryVectorStore.from_documents([document], embeddings())
    store.dump("index.json")
    first = answered(store.similarity_search("refunds"))
    if crashes:
        raise OSError
    return first, answered(store.similarity_search("shipping"))


def test_a_replay_builds_no_index_and_leaves_the_saved_one_alone(record, provider, tmp_path):
    run, result = record(lambda: build_and_ask(POLICY))
    saved = (tmp_path / "index.json").read_text()
    with replaying(run):
        assert build_and_ask(NEW_POLICY) == result
    assert (provider.requests, (tmp_path / "index.json").read_text()) == ([], saved)


def test_an_index_too_large_to_keep_does_not_stop_a_replay(record, recordings, monkeypatch):
    monkeypatch.setattr(vectors, "MAX_BATCH_BYTES", 0)
    run, result = record(lambda: build_and_ask(POLICY))
    assert [recordings.exchanges(step)[0].received.body is None for step in recordings.run.steps[:2]] == [True, False]
    with replaying(run):
        assert build_and_ask(POLICY) == result


def test_a_resume_builds_the_index_from_the_recorded_vectors(record, provider):
    run, _ = record(lambda: build_and_ask(POLICY, crashes=True))
    result, outcome = rerun(run, lambda: build_and_ask(POLICY), mode="resume")
    assert ([found[0].page_content for found, _ in result], outcome.divergence) == ([POLICY.page_content] * 2, None)
    assert [request.path for request in provider.requests] == ["/v1/embeddings", "/v1/chat/completions"]


@pytest.mark.parametrize(("live_from", "expected"), [(1, NEW_POLICY), (2, POLICY)])
def test_a_fork_searches_again_only_from_its_point(live_from, expected, record):
    run, _ = record(lambda: answered(indexed_earlier(POLICY).as_retriever().invoke("refunds")))
    retriever = indexed_earlier(NEW_POLICY).as_retriever()
    result, _ = rerun(run, lambda: answered(retriever.invoke("refunds")), mode="fork", live_from=live_from)
    assert result == ([expected], "Hello.")


def test_a_tool_that_really_searches_is_not_given_an_empty_index(record):
    def program():
        store = InMemoryVectorStore.from_documents([POLICY], embeddings())
        return create_retriever_tool(store.as_retriever(), "policies", "Search.").invoke("refunds")

    run, found = record(program)
    assert rerun(run, program)[0] == found == POLICY.page_content
    assert "add --allow indexing" in rerun(run, program, allow=("policies",))[1].divergence
    assert rerun(run, program, allow=("policies", "indexing"))[0] == found


def test_a_program_that_looks_into_its_index_is_told_why_it_diverged(record):
    def program():
        return answered(len(InMemoryVectorStore.from_documents([POLICY], embeddings()).store))

    run, result = record(program)
    assert rerun(run, program)[1].notices() == [
        "The replay built no search index. If the program needs one, add --allow indexing"
    ]
    assert rerun(run, program, allow=("indexing",))[0] == result


def test_a_local_model_is_answered(record):
    class Local(Embeddings):
        def embed_documents(self, texts):
            return [self.embed_query(text) for text in texts]

        def embed_query(self, text):
            return [random.SystemRandom().random()]

    def program():
        return answered((Local().embed_query("a"), asyncio.run(Local().aembed_documents(["a", "b"]))))

    run, result = record(program)
    with replaying(run):
        assert program() == result


def test_a_recording_without_stores_builds_and_searches_its_index(record, monkeypatch, provider):
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(install, "_STORES", {})
        run, result = record(lambda: build_and_ask(POLICY))
    replayed, outcome = rerun(run, lambda: build_and_ask(POLICY))
    assert (replayed, outcome.model_calls, outcome.divergence, provider.requests) == (result, 5, None, [])


@pytest.mark.parametrize("is_async", [False, True])
def test_a_resume_adds_nothing_twice_to_a_store_that_outlived_the_crash(is_async, record, provider):
    store = InMemoryVectorStore(embeddings())

    def program(*texts):
        for text in texts:
            store.embedding = embeddings()  # an async client lasts for one event loop
            asyncio.run(store.aadd_texts([text])) if is_async else store.add_texts([text])
        raise OSError

    run, _ = record(lambda: program("first"))
    assert rerun(run, lambda: program("first", "second"), mode="resume")[1].divergence is None
    assert ([one["text"] for one in store.store.values()], len(provider.requests)) == (["first", "second"], 1)


def test_the_embedding_in_an_answered_search_counts_in_the_summary_and_towards_limits(record, monkeypatch, caplog):
    def program(*, crashes):
        indexed_earlier(POLICY).similarity_search("refunds")
        if crashes:
            raise OSError
        return gpt().invoke("Go on.")

    run, _ = record(lambda: program(crashes=True))
    monkeypatch.setenv("LUMEN_MAX_ITERATIONS", "1")
    result, outcome = rerun(run, lambda: program(crashes=False), mode="resume")
    assert isinstance(result, BudgetExceededError)
    assert outcome.model_calls == 1 and outcome.saved_usd > 0
    caplog.clear()
