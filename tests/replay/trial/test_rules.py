"""What a trial answers, runs and holds."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from lumen_otel.core.config import load_settings
from lumen_otel.core.model import attributes as names
from lumen_otel.core.model.run import total_cost
from lumen_otel.replay.plan import Plan, ReplayError
from lumen_otel.replay.script import Script
from tests.support import replies
from tests.support.processes import named_by

LOOP = [sys.executable, "loop.py"]
CALL_USD = (20 * 0.15 + 8 * 0.60) / 1e6


def prompt(text):
    return {"PROMPT": text}


def test_unchanged_code_is_free_and_needs_no_cap_while_changed_code_stops_without_one(bench):
    run = bench.record(LOOP)

    same = bench.attempt(run, max_cost_usd=None)
    assert (same.outcome, same.free_calls, same.live_calls, same.first_difference) == ("same", 4, 0, None)
    assert same.free_usd == pytest.approx(total_cost(run.spans))
    assert "The program was given a private copy of answers.db." in same.notes
    assert bench.model.requests == bench.api.requests == []

    stopped = bench.attempt(run, prompt("Other."), max_cost_usd=None)
    assert (stopped.outcome, stopped.free_calls, bench.model.requests) == ("stopped", 1, [])
    assert "--max-cost" in stopped.why
    with pytest.raises(ReplayError, match="is a trial's"):
        Script(Plan(run=stopped.trace_id, trace_dir=load_settings().trace_dir, mode="resume"))


def test_tools_are_answered_in_any_order_and_any_other_set_of_calls_differs(bench):
    run = bench.record(LOOP)

    reordered = bench.attempt(run, prompt("refund:A1 lookup:A1 lookup:A1"))
    assert (reordered.outcome, reordered.live_calls, reordered.left_recording) == ("same_actions", 4, False)
    assert bench.api.requests == []

    twice = bench.attempt(run, prompt("lookup:A1 refund:A1 refund:A1"))
    assert (twice.outcome, twice.has_finished, twice.recorded_call) == ("different_actions", True, None)

    fewer = bench.attempt(run, prompt("lookup:A1"))
    assert (fewer.outcome, fewer.why) == ("different_actions", "It never called refund(order='A1').")


def test_a_readonly_tool_runs_for_real_or_offline_is_answered_from_another_run(bench):
    other = bench.record(LOOP, PROMPT="lookup:B2")
    run, changed = bench.record(LOOP), prompt("lookup:B2 refund:A1")

    real = bench.attempt(run, changed)
    assert [request.path for request in bench.api.requests] == ["/orders/B2"]
    assert (real.outcome, real.has_finished) == ("different_actions", True)
    assert [*map(str, real.ran_tools)] == ["lookup(order='B2')"]

    borrowed = bench.attempt(run, changed, offline=True, other_runs=("0" * 32, other.trace_id))
    assert (borrowed.borrowed_tools, borrowed.has_finished, bench.api.requests) == (real.ran_tools, True, [])
    assert "/orders/B2" in bench.model.requests[-1].body.decode()
    assert bench.run(borrowed.trace_id).steps[2].details[names.BORROWED_FROM] == other.trace_id

    unknown = bench.attempt(run, changed, offline=True)
    assert (unknown.outcome, unknown.has_finished, bench.api.requests) == ("different_actions", False, [])


def test_a_tool_that_the_recording_never_called_is_held_even_if_it_is_idempotent_or_allowed(bench, monkeypatch):
    run = bench.record(
        bench.write("""
        import lumen_otel

        @lumen_otel.tool(idempotent=True)
        def cancel(order):
            print("cancelled")

        def close(order):
            print("closed")

        shop.TOOLS |= {"cancel": cancel, "close": close}
        shop.answer("Hello")
        """)
    )
    for name in ("cancel", "close"):
        result = bench.attempt(run, prompt(f"{name}:A1"), allow=("*",))
        assert (result.outcome, str(result.new_call), bench.output) == ("different_actions", f"{name}(order='A1')", "")
        assert (str(result.recorded_call), result.live_calls) == ("lookup(order='A1')", 1)


INLINE = """
    import json, os, urllib.request

    def asked(messages):
        if not os.environ.get("STREAM"):
            return [call["function"] for call in shop.chat(messages).get("tool_calls") or ()]
        tools = [{"type": "function", "function": {"name": "pay"}}]
        body = json.dumps({"model": shop.MODEL, "messages": messages, "max_tokens": 8, "stream": True, "tools": tools})
        url, call = os.environ["OPENAI_BASE_URL"] + "/chat/completions", {"name": "pay", "arguments": ""}
        for line in urllib.request.urlopen(url, body.encode()):
            for choice in json.loads(line[5:])["choices"] if line.startswith(b"data: {") else ():
                for piece in choice["delta"].get("tool_calls") or ():
                    call["arguments"] += piece["function"].get("arguments", "")
                    if call["arguments"].endswith("}"):
                        print("saw", call["arguments"])
        return [call] if call["arguments"] else []

    messages = [{"role": "system", "content": shop.PROMPT}]
    while calls := asked(messages):
        print("paying")
        result = shop.send("/payments", json.loads(calls[0]["arguments"]))
        made = {"id": "call_0", "type": "function", "function": calls[0]}
        messages.append({"role": "assistant", "tool_calls": [made]})
        messages.append({"role": "tool", "tool_call_id": "call_0", "content": json.dumps(result)})
"""


@pytest.mark.parametrize("streams", ["", "1"])
def test_a_tool_with_no_function_is_stopped_before_the_program_sees_the_answer(bench, monkeypatch, streams):
    monkeypatch.setenv("STREAM", streams)
    run = bench.record(bench.write(INLINE), PROMPT="pay:A1")

    assert bench.attempt(run, prompt("Please pay:A1")).outcome == "same_actions"

    result = bench.attempt(run, prompt("pay:B2"))
    assert (result.outcome, bench.output) == ("different_actions", "")
    assert (str(result.recorded_call), str(result.new_call)) == ("pay(order='A1')", "pay(order='B2')")


def test_a_run_whose_unheld_tool_wrote_a_file_is_refused_before_it_starts(bench):
    run = bench.record(bench.write(INLINE.replace('print("paying")', 'open("paid", "a").close()')), PROMPT="pay:A1")
    with pytest.raises(ReplayError, match=r"wrote paid") as refusal:
        bench.attempt(run)
    assert "--allow" not in str(refusal.value)


def test_outside_tools_a_new_read_is_made_and_a_new_write_never_is(bench):
    source = """
        import lumen_otel, os, socket, subprocess

        @lumen_otel.recorded
        def save(text):
            print("saved for real")

        shop.chat([{"role": "user", "content": "Hello"}])
        exec(os.environ["WORK"])
    """
    run = bench.record(bench.write(source), WORK="shop.send('/faq/1'); shop.send('/hook', 'old'); save('old')")

    def attempt(work, **options):
        return bench.attempt(run, {"WORK": work}, **options)

    changed = attempt(
        "shop.send('/faq/1'); shop.send('/faq/1'); shop.send('/faq/2'); shop.send('/hook', 'new'); save('new')"
    )
    assert [request.path for request in bench.api.requests] == ["/faq/2"]
    assert (changed.outcome, changed.has_finished, bench.output) == ("different_actions", True, "")
    assert "old" in changed.recorded_call.arguments and "new" in changed.new_call.arguments
    assert [call.name.split()[0] for call in changed.unsent] == ["POST", "save"]

    for work in ("shop.send('/refunds', 1)", "subprocess.run(['touch', 'made'])"):
        held = attempt(f"try: {work}\nexcept Exception: pass")
        assert (held.outcome, held.has_finished) == ("different_actions", False)
    assert (attempt("shop.send('/faq/2')", offline=True).has_finished, bench.api.requests) == (False, [])

    to_the_model = attempt(f"socket.create_connection({bench.model.server_address})")
    assert (to_the_model.outcome, "replay_allow" in to_the_model.why) == ("failed", True)


def test_files_and_databases_are_changed_only_in_copies_that_the_program_reads_back(bench):
    source = """
        import logging, os, pathlib, shutil, sqlite3, tempfile

        shop.chat([{"role": "user", "content": "Hello"}])
        if os.environ.get("WIPE"):
            shutil.rmtree("kept")
        logging.basicConfig(filename="log.txt")
        logging.error("Logged.")
        shop.keep("again")
        os.makedirs("kept", exist_ok=True)
        folder = pathlib.Path("kept", str(os.getpid()), "deep")
        folder.mkdir(parents=True)
        shutil.copy("answers.txt", folder / "copy.txt")
        with tempfile.NamedTemporaryFile("w", dir=".", delete=False) as draft:
            draft.write(str(os.getpid()))
        os.replace(draft.name, "state.txt")
        os.rename("log.txt", "log.old")
        os.remove("answers.txt")
        rows = sqlite3.connect("file:answers.db?mode=ro", uri=True).execute("select count(*) from answers").fetchone()
        print(rows[0], os.listdir(folder), os.path.exists("answers.txt"), open("state.txt").read() == str(os.getpid()))
    """
    run = bench.record(bench.write(source))

    assert bench.attempt(run).outcome == "same"
    assert bench.output == "2 ['copy.txt'] False True\n"

    wiped = bench.attempt(run, {"WIPE": "1"})
    assert (wiped.outcome, wiped.why) == ("failed", "The program would change kept, which a trial refuses.")


def test_re_runs_that_go_at_once_never_pass_the_cap_and_charge_no_user(bench, monkeypatch, collector, programs):
    source = """
        import lumen_otel

        lumen_otel.on_budget_warning(print)
        with lumen_otel.trace("desk", user_id="ann"):
            shop.answer("Hello")
    """
    run, cap = bench.record(bench.write(source)), 0.0001
    monkeypatch.setenv("LUMEN_BUDGET_USD_PER_USER", "0.000001")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    endless = prompt("lookup:A1 " * 12)

    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda _: bench.attempt(run, endless, id="one", max_cost_usd=cap), range(3)))

    assert [result.outcome for result in results] == ["stopped"] * 3
    assert all(result.why.startswith("--max-cost allows") for result in results)
    assert 0 < sum(result.live_usd for result in results) <= cap
    assert (collector.requests, bench.output) == ([], "")
    (account,) = [one for one in programs.lumen_json("budget")["limits"] if one.get("name") == "ann"]
    assert account["used"] == pytest.approx(total_cost(run.spans))


def test_an_interrupted_try_is_not_paid_for_twice(bench):
    run = bench.record(LOOP)

    first = bench.attempt(run, changed := prompt("Please lookup:A1 refund:A1"))
    assert (first.outcome, first.free_calls, first.live_calls, len(bench.model.requests)) == ("same_actions", 1, 3, 3)

    again = bench.attempt(run, changed, paid_runs=(first.trace_id,))
    assert (again.live_calls, again.live_usd, bench.model.requests) == (3, pytest.approx(3 * CALL_USD), [])


def test_only_the_chosen_one_of_a_scripts_runs_is_tried(bench):
    source = """
        import lumen_otel

        for question in ("First", "Second", "Third"):
            with lumen_otel.trace(question):
                shop.answer(question)
    """
    bench.record(bench.write(source))
    run = next(run for run in bench.runs() if run.agent_id == "Second")

    result = bench.attempt(run, prompt("Please lookup:A1 refund:A1"))

    assert (result.outcome, result.free_calls, result.live_calls) == ("same_actions", 1, 3)
    assert {request.json["messages"][1]["content"] for request in bench.model.requests} == {"Second"}
    assert bench.run(result.trace_id).agent_id == "Second"


def test_a_crash_fails_unless_the_recording_crashed_the_same_way(bench):
    command = bench.write("""
        shop.chat([{"role": "user", "content": shop.PROMPT}])
        raise SystemExit(shop.PROMPT == "Crash.")
    """)
    run = bench.record(command)
    assert bench.attempt(run, prompt("Crash.")).outcome == "failed"

    crashed = bench.record(command, status=1, PROMPT="Crash.")
    assert bench.attempt(crashed, prompt("Crash.")).outcome == "same"


def test_a_request_that_would_make_the_provider_act_is_not_sent(bench):
    source = """
        tools = [{"type": "mcp", "server_label": "shop"}] if shop.PROMPT == "Act." else []
        shop.chat([{"role": "user", "content": "Hello"}], tools=tools)
    """
    result = bench.attempt(bench.record(bench.write(source)), prompt("Act."))
    assert (result.outcome, "MCP" in result.why, bench.model.requests) == ("failed", True, [])


CLIENTS = """
    import asyncio, http.client, json, os, aiohttp, httpx, requests

    base, body = os.environ["OPENAI_BASE_URL"], {"model": shop.MODEL, "messages": [{"role": "user", "content": "Hi"}]}
    url, data = base + "/chat/completions", json.dumps(body).encode()

    async def asynchronously():
        async with aiohttp.ClientSession() as session, session.post(url, json=body) as response:
            await response.read()
        async with httpx.AsyncClient(verify=False) as client:
            await client.post(url, json=body)

    shop.send("/chat/completions", body, base="OPENAI_BASE_URL")
    requests.post(url, json=body)
    httpx.post(base + "/deployments/gpt-4o-mini/chat/completions", json=body, verify=False)
    asyncio.run(asynchronously())
    connection = http.client.HTTPConnection(base.split("/")[2])
    connection.putrequest("POST", "/v1/chat/completions")
    connection.putheader("Content-Length", len(data))
    connection.endheaders()
    connection.send(data)
    connection.getresponse().read()
    requests.post(base + "/embeddings", json={"model": "text-embedding-3-small", "input": [shop.PROMPT]})
"""


def test_another_model_is_asked_and_priced_through_every_client_but_not_for_embeddings(bench):
    chat = bench.model.respond
    bench.model.respond = lambda request: (replies.embeddings if "embed" in request.path else chat)(request)
    run = bench.record(bench.write(CLIENTS))

    result = bench.attempt(run, prompt("Other."), model="gpt-4.1-nano")

    assert result.outcome == "same_actions"
    assert [request.json["model"] for request in bench.model.requests] == ["gpt-4.1-nano"] * 6 + [
        "text-embedding-3-small"
    ]
    assert bench.model.requests[2].path == "/v1/deployments/gpt-4.1-nano/chat/completions"
    costs = [step.cost_usd for step in bench.run(result.trace_id).steps[:6]]
    assert costs == [pytest.approx((20 * 0.1 + 8 * 0.4) / 1e6)] * 6


def test_a_new_search_is_made_in_an_index_that_is_built_only_then(bench):
    source = """
        from langchain_core.embeddings import Embeddings
        from langchain_core.vectorstores import InMemoryVectorStore

        class ByLetter(Embeddings):
            def embed_documents(self, texts):
                print("indexing")
                return [self.embed_query(text) for text in texts]

            def embed_query(self, text):
                return [text.count("a"), text.count("b")]

        store = InMemoryVectorStore.from_texts(["aaa", "bbb"], ByLetter())
        shop.chat([{"role": "user", "content": "Hello"}])
        print(store.similarity_search("a", k=1)[0].page_content)
        print(store.similarity_search(shop.PROMPT, k=1)[0].page_content)
    """
    run = bench.record(bench.write(source), PROMPT="aa")

    result = bench.attempt(run, prompt("b"))

    assert (bench.output.split(), result.left_recording) == (["aaa", "indexing", "bbb"], True)
    assert result.outcome == "same_actions"


def test_an_mcp_tool_runs_for_real_only_if_its_server_calls_it_readonly(bench):
    python = Path(named_by("LUMEN_TEST_ENVIRONMENTS", "the MCP SDK"), "frameworks", "bin", "python")
    run = bench.record([str(python), "mcp_client.py"], PROMPT="cancel:A1")

    result = bench.attempt(run, prompt("find:B2 cancel:A1 cancel:B2"))

    assert bench.output.splitlines() == ["B2 is lost", "cancelled"]
    assert (result.outcome, str(result.new_call)) == ("different_actions", "cancel(order='B2')")


def test_a_structured_answer_is_no_action_even_if_an_earlier_one_was_rejected(bench):
    source = """
        messages, choice = [{"role": "system", "content": shop.PROMPT}], {"function": {"name": "Verdict"}}
        while "wrong" in str(reply := shop.chat(messages, tool_choice=choice)):
            messages += [reply, {"role": "tool", "tool_call_id": reply["tool_calls"][0]["id"], "content": "Again."}]
    """
    run = bench.record(bench.write(source), PROMPT="Verdict:wrong Verdict:yes")
    assert bench.attempt(run, prompt("Verdict:no")).outcome == "same_actions"
