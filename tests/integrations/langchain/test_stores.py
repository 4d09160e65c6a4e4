"""A replay reads from LangGraph's store and a chat history what was read then, and nothing is written twice."""

import asyncio
import inspect
import secrets

import pytest

pytest.importorskip("langgraph.store.sqlite")
pytest.importorskip("numpy")

from langchain_core.chat_history import BaseChatMessageHistory
from langchain_core.messages import HumanMessage
from langchain_openai import OpenAIEmbeddings
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.base import GetOp, PutOp
from langgraph.store.base.batch import AsyncBatchedBaseStore
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import SqliteStore

from lumen_otel import replaying
from tests.support import replies
from tests.support.agents import gpt
from tests.support.rerunning import rerun

ANN = ("users", "ann")


def visit(store):
    """Count a visit in a graph's node."""

    def greet(state, *, store):
        seen = store.get(ANN, "visits")
        store.put(ANN, "visits", {"count": (seen.value["count"] if seen else 0) + 1})
        return {"messages": [gpt().invoke(f"{seen} {store.search(ANN)} {store.list_namespaces()}")]}

    StateGraph(MessagesState).add_node(greet).add_edge(START, "greet").compile(store=store).invoke({"messages": []})
    results = store.batch(iter([GetOp(ANN, "visits"), PutOp(ANN, "last", {"by": "batch"})]))
    return results[0].value["count"]


@pytest.fixture
def database():
    with SqliteStore.from_conn_string("memory.db") as store:
        store.setup()
        yield store


def test_a_replay_reads_what_was_read_and_writes_nothing(database, record):
    visit(database)
    run, count = record(lambda: visit(database))
    visit(database)
    held = [item.dict() for item in database.search(ANN)]
    with replaying(run):
        assert visit(database) == count == 2
    elsewhere, outcome = rerun(run, lambda: visit(InMemoryStore()))
    assert elsewhere == 2 and '"SqliteStore" is now "InMemoryStore"' in outcome.tolerated[0]
    assert [item.dict() for item in database.search(ANN)] == held


def with_index():
    embeddings = OpenAIEmbeddings(model="text-embedding-3-small", check_embedding_ctx_length=False)
    return InMemoryStore(index={"dims": 8, "embed": embeddings})


@pytest.mark.parametrize("kind", ["on disk", "in memory", "in memory, with an index"])
def test_a_resume_counts_each_visit_once(kind, database, record, provider):
    provider.respond = replies.embeddings_or_chat

    def program(*, crashes):
        store = {"on disk": lambda: database, "in memory": InMemoryStore}.get(kind, with_index)()
        visit(store)
        if crashes:
            raise OSError
        return visit(store)

    run, _ = record(lambda: program(crashes=True))
    count, outcome = rerun(run, lambda: program(crashes=False), mode="resume")
    assert (count, outcome.divergence) == (2, None)


def test_a_store_that_works_in_a_task_of_its_own_replays(record, provider, recordings):
    provider.respond = replies.embeddings_or_chat

    class Batched(AsyncBatchedBaseStore):
        async def abatch(self, ops):
            batches.append(ops)
            return await asyncio.to_thread(self.inner.batch, ops)

    async def program():
        store = Batched()
        store.inner = with_index()
        await store.aput(ANN, "likes", {"text": "tea"})
        return await store.asearch(ANN, query="drinks")

    batches = []
    run, found = record(lambda: asyncio.run(program()))
    assert [span.name for span in recordings.run.io] == ["Batched.put", "Batched.search"]
    with replaying(run):
        assert asyncio.run(program()) == found != []
    assert len(batches) == 2


class History(BaseChatMessageHistory):
    """`database` stands for one that outlives the process."""

    def __init__(self, database, session_id="s1"):
        self.session_id = session_id
        self.rows = database.setdefault(session_id, [])

    @property
    def messages(self):
        return list(self.rows)

    def add_messages(self, messages):
        self.rows += messages

    def clear(self):
        self.rows.clear()


def chat(history, *questions):
    for question in questions:
        if question is None:
            raise OSError
        asked = HumanMessage(question)
        history.add_messages([asked, gpt().invoke([*history.messages, asked])])
    return [message.content for message in history.messages][::2]


@pytest.mark.parametrize("choices", [{}, {"mode": "fork", "live_from": 1}], ids=["replay", "fork"])
def test_a_replay_or_a_fork_leaves_a_history_alone(choices, record):
    database = {}
    chat(History(database), "a")
    run, _ = record(lambda: chat(History(database), "b", "c"))
    chat(History(database), "later")
    assert rerun(run, lambda: chat(History(database), "b", "c"), **choices)[0] == ["a", "b", "c"]
    assert chat(History(database)) == ["a", "b", "c", "later"]


@pytest.mark.parametrize("case", ["kept", "lost", "renamed", "masked"])
def test_a_resume_goes_on_with_each_message_once(case, record):
    database, first = {}, "My card is 4242 4242 4242 4242." if case == "masked" else "a"

    def program(last):
        history = History({} if case == "lost" else database, secrets.token_hex() if case == "renamed" else "s1")
        return chat(history, first, "b", last)

    run, _ = record(lambda: program(None))
    assert rerun(run, lambda: program("c"), mode="resume")[0] == [first, "b", "c"]


def test_a_resume_has_the_earlier_turns_that_its_store_has_lost(record):
    database = {}
    chat(History(database), "earlier")
    run, _ = record(lambda: chat(History(database), "a", None))
    assert rerun(run, lambda: chat(History({}), "a", "b"), mode="resume")[0] == ["earlier", "a", "b"]


@pytest.mark.parametrize("was_made", [False, True])
def test_a_resume_looks_whether_an_interrupted_write_was_made(was_made, record):
    class Interrupted(History):
        def add_messages(self, messages):
            if interruptions:
                self.rows += messages if was_made else []
                raise interruptions.pop()
            super().add_messages(messages)

    database, interruptions = {}, [ConnectionResetError()]
    chat(History(database), "a")
    run, _ = record(lambda: chat(Interrupted(database), "b", "c"))
    assert rerun(run, lambda: chat(Interrupted(database), "b", "c"), mode="resume")[0] == ["a", "b", "c"]


def test_a_history_that_is_read_at_each_turn_is_stored_once_and_exported_whole(record, recordings, lumen):
    def program(database):
        history = History(database)
        for turn in range(5):
            history.add_user_message(f"Message {turn}")
            seen = [message.content for message in history.messages]
        return seen, gpt().invoke("Hi").content

    run, result = record(lambda: program({}))
    assert recordings.every_byte().count(b"Message 0") == 2  # as it was written, and as it was read
    assert "Message 4" in lumen.text("show", run, "--io", "10")
    lumen("export", run, "-o", "run.jsonl")
    with replaying("run.jsonl"):
        assert program({"s1": [HumanMessage("Later")]}) == result


def test_a_library_can_still_tell_an_alias_from_an_override(telemetry):
    class Aliased(History):
        def clear(self):
            """Forget it all."""

        reset = clear

    assert Aliased.reset is Aliased.clear is not History.clear
    assert Aliased.add_messages is History.add_messages
    assert (Aliased.clear.__doc__, inspect.iscoroutinefunction(Aliased.aclear)) == ("Forget it all.", True)


def test_a_fork_leaves_a_users_memory_alone_and_stops_where_it_would_read_its_own_write(database, record):
    def remember(fact, *, recalls=()):
        gpt().invoke("What is new?")
        database.put(ANN, "fact", {"is": fact})
        return database.get(ANN, "other"), database.search(("users", "bob")), [database.search(one) for one in recalls]

    def fork(*arguments, allow=(), **options):
        return rerun(run, lambda: remember(*arguments, **options), mode="fork", live_from=1, allow=allow)

    run, _ = record(lambda: remember("real"))
    assert [fork(fact)[0] for fact in ("real", "tried")] == [(None, [], [])] * 2
    assert "--allow 'Store.*'" in fork("tried", recalls=[("users",)])[1].divergence
    assert database.get(ANN, "fact").value == {"is": "real"}
    assert fork("tried", recalls=[("users",)], allow=("Store.*",))[0][2][0][0].value == {"is": "tried"}
