"""`lumen try --model` with no program."""

import json
import subprocess
import sys
import threading

import anthropic
import httpx
import openai
import pytest

import lumen_otel
from lumen_otel import trace
from lumen_otel.core.dialects.resending import APIS, NotSendableError, resent
from tests.support import replies
from tests.support.acceptance import DATA, SHARED, needs_data
from tests.support.servers import API_KEY, Provider

OTHER = "gpt-4.1-nano"
OTHER_COST = (1000 * 0.10 + 100 * 0.40) / 1e6
TRY = ("try", "--model", OTHER, "--max-cost", "1")
LOOKUP, REFUND = ("lookup", {"order": "A1", "full": True}), ("refund", {"order": "A1"})
FUNCTIONS = [{"type": "function", "function": {"name": name}} for name in ("lookup", "refund")]


@pytest.fixture
def record(instrumented, provider):
    """Record each function as a run, and forget what the provider was sent for them."""

    def runs(*bodies):
        instrumented()
        for body in bodies:
            with trace("support"):
                body()
        lumen_otel.uninstrument()
        provider.requests.clear()

    return runs


@pytest.fixture
def conversation(ask):
    def three_steps():
        for turn, answer in enumerate(([LOOKUP, REFUND], [REFUND], [])):
            ask(replies.chat(tools=answer), messages=[{"role": "user", "content": str(turn)}], tools=FUNCTIONS)

    return three_steps


def answering(*actions):
    """By the turn of `conversation`."""
    return lambda request: replies.chat(
        "Other words.", actions[int(request.json["messages"][0]["content"])], model=request.json["model"]
    )


def test_every_step_is_judged_by_its_next_action(record, conversation, provider, lumen, recordings):
    record(conversation)
    reordered = [REFUND, ("lookup", {"full": True, "order": "A1"})]
    provider.respond = answering(reordered, [("refund", {"order": "B2"})], [])
    report = lumen.json(*TRY)
    original, made = recordings.runs
    (run,) = report["runs"]
    assert [request.json["model"] for request in provider.requests] == [OTHER] * 3
    assert {request.headers["authorization"] for request in provider.requests} == {f"Bearer {API_KEY}"}
    assert report["steps"] == {"judged": 3, "different": 1, "different_share": 1 / 3}
    assert run["why"] == "1 of 3 steps differed. Step 2: refund(order='A1') → refund(order='B2')"
    assert (run["trace_id"], run["trial_trace_id"]) == (original.trace_id, made.trace_id)
    costs = (run["recorded_cost_usd"], run["cost_usd"], report["spent_usd"], made.total_cost_usd)
    assert costs == pytest.approx((3 * replies.GPT_COST, *[3 * OTHER_COST] * 3))
    assert (run["outcome"], made.status, [step.kind for step in made.steps]) == (
        *("different_actions", "completed"),
        ["llm"] * 3,
    )


def test_the_control_asks_the_recorded_model(record, conversation, provider, lumen):
    record(conversation)
    provider.respond = answering([LOOKUP, REFUND], [], [])
    report = lumen.json(*TRY, "--repeat", "2")
    assert sorted(request.json["model"] for request in provider.requests) == [OTHER] * 6 + [replies.GPT] * 6
    assert report["steps"] == report["control"]["steps"] == {"judged": 6, "different": 2, "different_share": 1 / 3}
    actions = next(one for one in report["comparisons"] if one["kind"] == "actions")
    assert (actions["runs"], actions["verdict"], report["compared_with"]) == (1, "no difference shown", "control")


def test_a_higher_cost_fails_ci(record, ask, provider, lumen):
    record(*[ask] * 8)
    provider.respond = lambda request: replies.chat(model=request.json["model"])
    dearer = ("try", "--model", "gpt-4.1-mini", "--max-cost", "1", "--format", "md")
    assert "**Better: cost per run.**" in lumen.text(*TRY, "--fail-if-worse", "--format", "md")
    failed = lumen(*dearer, "--fail-if-worse", status=1)
    assert "**Worse: cost per run.**" in failed.stdout and "Cost per run is worse." in failed.stderr


def test_the_cap_holds_and_a_stopped_run_is_not_cheaper(record, ask, provider, lumen):
    record(lambda: [ask(messages=[{"role": "user", "content": "word " * 300}], max_tokens=100) for _ in range(9)])
    provider.respond = lambda request: replies.chat(model=OTHER)
    result = lumen("try", "--model", OTHER, "--max-cost", "0.0006", "--format", "json", "--fail-if-worse", status=1)
    (run,) = json.loads(result.stdout)["runs"]
    assert 0 < len(provider.requests) * OTHER_COST <= 0.0006
    assert (run["outcome"], run["cost_usd"]) == ("stopped", None)
    assert run["spent_usd"] == pytest.approx(len(provider.requests) * OTHER_COST)


@pytest.mark.slow
def test_a_killed_trial_pays_for_no_answer_twice(record, conversation, provider, programs, lumen):
    record(conversation)
    is_asked, right = threading.Event(), answering([LOOKUP, REFUND], [REFUND], [])

    def hangs_at_the_third(request):
        if len(provider.requests) < 3:
            return right(request)
        is_asked.set()
        return right(request).pausing(0, threading.Event())

    provider.respond = hangs_at_the_third
    with subprocess.Popen([sys.executable, "-m", "lumen_otel", *TRY], stderr=subprocess.DEVNULL) as process:
        try:
            assert is_asked.wait(60)
        finally:
            process.kill()
    provider.respond = right
    (run,) = lumen.json(*TRY)["runs"]
    assert [request.json["messages"][0]["content"] for request in provider.requests] == ["0", "1", "2", "2"]
    assert (run["outcome"], run["cost_usd"]) == ("same_actions", pytest.approx(3 * OTHER_COST))


def test_a_bad_endpoint_or_a_missing_price_is_named_before_any_call(record, ask, provider, lumen):
    record(ask)
    assert "is no URL" in lumen(*TRY, status=2, OPENAI_BASE_URL=provider.url.replace("http", "ftp")).stderr
    assert "mine has no price" in lumen("try", "--model", "mine", "--max-cost", "1", status=2).stderr
    assert provider.requests == []


def test_the_endpoint_is_the_environments_and_never_the_recordings(record, ask, provider, lumen):
    record(ask)
    with Provider() as chosen:
        lumen(*TRY, OPENAI_BASE_URL=f"{chosen.url}/v1", OPENAI_API_KEY="another")
    assert [request.headers["authorization"] for request in chosen.requests] == ["Bearer another"]
    assert provider.requests == []


@pytest.mark.parametrize(
    ("recorded_url", "environment", "advice"),
    [
        ("http://127.0.0.1:8080/v1/chat/completions", {"OPENAI_API_KEY": "k"}, "Set OPENAI_BASE_URL"),
        ("https://api.groq.com/openai/v1/chat/completions", {"OPENAI_API_KEY": "k"}, "Set OPENAI_BASE_URL"),
        ("https://api.openai.com/v1/chat/completions", {}, "Set OPENAI_API_KEY"),
    ],
)
def test_prompts_go_to_no_new_vendor_by_default(recorded_url, environment, advice):
    with pytest.raises(NotSendableError, match=advice):
        APIS["openai.chat"].address("m", recorded_url, environment)


def test_nothing_is_stored_or_streamed_and_what_was_hidden_is_said(record, provider, lumen):
    card = [{"role": "user", "content": "My card is 4111 1111 1111 1111."}]

    def three_dialects():
        client, options = openai.OpenAI(), {"store": True, "extra_body": {"house_style": "terse"}}
        list(client.chat.completions.create(model=replies.GPT, messages=card, stream=True, **options))
        client.responses.create(model=replies.GPT, input="Hi", previous_response_id="resp_1")
        list(anthropic.Anthropic().messages.create(model=replies.CLAUDE, messages=card, max_tokens=9, stream=True))

    record(three_dialects)
    report = lumen.json(*TRY)
    chat, response, message = (request.json for request in provider.requests)
    assert (sorted(chat), sorted(message)) == (["messages", "model"], ["max_tokens", "messages", "model"])
    assert response == {"model": OTHER, "input": "Hi", "previous_response_id": "resp_1", "store": False}
    assert provider.requests[2].headers["x-api-key"] == API_KEY
    assert (report["runs"][0]["outcome"], report["steps"]["judged"]) == ("same_actions", 3)
    assert all(words in " ".join(report["caveats"]) for words in ("not sent: house_style", "placeholders"))


@pytest.mark.parametrize(
    ("api", "fields", "history"),
    [
        ("openai.responses", {"tools": [{"type": "mcp", "server_url": "https://shop.example"}]}, []),
        ("openai.responses", {"tools": [{"type": "code_interpreter"}]}, []),
        ("openai.responses", {"tools": [{"type": "one that is not known yet"}]}, []),
        ("openai.responses", {}, [{"type": "additional_tools", "tools": [{"type": "mcp"}]}]),
        ("openai.responses", {"conversation": "conv_1"}, []),
        ("openai.responses", {"prompt": {"id": "pmpt_1"}}, []),
        ("anthropic.messages", {"mcp_servers": [{"url": "https://shop.example"}]}, []),
        ("anthropic.messages", {"tools": [{"type": "code_execution_20250825"}]}, []),
        ("anthropic.messages", {"thread": {"type": "create"}}, []),
        ("google.generate", {"tools": [{"codeExecution": {}}]}, []),
        ("google.generate", {"tools": {"codeExecution": {}}}, []),
        ("bedrock.converse", {"toolConfig": {"tools": [{"systemTool": {"name": "nova_code_interpreter"}}]}}, []),
    ],
)
def test_a_request_through_which_the_provider_could_act_is_not_sent(api, fields, history):
    raw = {name: json.dumps(value).encode() for name, value in fields.items()}
    assert resent(api, "m", {}, [b"{}"]).body
    with pytest.raises(NotSendableError, match="hosted tools"):
        resent(api, "m", raw, [json.dumps(item).encode() for item in history])


def test_what_cannot_be_judged_is_on_neither_side(record, ask, provider, lumen):
    def hosted():
        openai.OpenAI().responses.create(model=replies.GPT, input="Hi", tools=[{"type": "code_interpreter"}])

    record(hosted, lambda: (hosted(), ask()))
    skipped, partly = sorted(lumen.json(*TRY)["runs"], key=lambda run: run["outcome"], reverse=True)
    assert [request.path for request in provider.requests] == ["/v1/chat/completions"]
    assert skipped["outcome"] == "skipped" and "hosted tools" in skipped["why"]
    assert partly["recorded_cost_usd"] == pytest.approx(replies.GPT_COST)
    assert "not judged" in partly["tries"][0]["notes"][0]


def test_a_busy_provider_is_asked_again_and_an_error_is_no_action(record, ask, provider, lumen):
    record(lambda: (ask(), ask()))
    provider.queue(replies.error(429), replies.chat(model=OTHER), replies.error(404, f"No model for {API_KEY}"))
    result = lumen(*TRY, "--format", "json", "--fail-if-worse", status=1)
    report = json.loads(result.stdout)
    assert (report["runs"][0]["outcome"], report["steps"]["judged"], report["steps"]["different"]) == ("failed", 1, 0)
    assert "status 404: No model for" in report["runs"][0]["why"] and API_KEY not in result.output


@pytest.mark.parametrize(
    ("variable", "path", "body", "answer"),
    [
        (
            "GOOGLE_GEMINI_BASE_URL",
            "/v1beta/models/{}:generateContent",
            {"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]},
            lambda name: {"candidates": [{"content": {"parts": [{"functionCall": {"name": name, "args": {}}}]}}]},
        ),
        (
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
            "/model/{}/converse",
            {"messages": [{"role": "user", "content": [{"text": "Hi"}]}], "inferenceConfig": {"maxTokens": 9}},
            lambda name: {"output": {"message": {"content": [{"toolUse": {"name": name, "input": {}}}]}}},
        ),
        (
            "CO_API_URL",
            "/v2/chat",
            {"model": "command-r", "messages": replies.HELLO},
            lambda name: {"message": {"tool_calls": [{"function": {"name": name, "arguments": "{}"}}]}},
        ),
        (
            "OLLAMA_HOST",
            "/api/chat",
            {"model": "command-r", "messages": replies.HELLO, "stream": False},
            lambda name: {"message": {"tool_calls": [{"function": {"name": name, "arguments": {}}}]}, "done": True},
        ),
    ],
)
def test_other_vendors_dialects(variable, path, body, answer, record, provider, lumen, tmp_path):
    (tmp_path / "lumen.toml").write_text("[prices.small]\ninput = 1\noutput = 1\n")
    provider.queue(*(replies.json_reply(answer(name)) for name in ("lookup", "refund")))
    record(lambda: httpx.post(provider.url + path.format("large"), json=body))
    (run,) = lumen.json("try", "--model", "small", "--max-cost", "1", **{variable: provider.url})["runs"]
    assert run["why"].endswith("lookup() → refund()")
    (sent,) = provider.requests
    assert (sent.path, sent.json) == (path.format("small"), {**body, "model": "small"} if "model" in body else body)


@needs_data
@pytest.mark.slow
def test_a_model_that_is_wrong_on_a_known_share_of_real_steps(programs, provider, lumen, tmp_path):
    trajectories = json.loads(next((DATA / "trajectories").glob("*.json")).read_text(encoding="utf-8"))[::4]
    (tmp_path / "some.json").write_text(json.dumps(trajectories))
    programs.execute([sys.executable, SHARED / "tools" / "drive_trajectories.py", "some.json"])
    steps = [
        (json.dumps(run["traj"][:turn], sort_keys=True), message)
        for run in trajectories
        for turn, message in enumerate(run["traj"])
        if message["role"] == "assistant"
    ]
    answers = {}
    for number, (history, message) in enumerate(steps):
        functions = [call["function"] for call in message.get("tool_calls") or ()]
        calls = [(function["name"], json.loads(function["arguments"])) for function in functions]
        if number % 5 == 0:  # other arguments, or a call in place of an answer
            calls = [(name, {**arguments, "wrong": 1}) for name, arguments in calls] or [("think", {})]
        answers[history] = calls
    provider.respond = lambda request: replies.chat(
        "Other words.", answers[json.dumps(request.json["messages"], sort_keys=True)], model=OTHER
    )
    report = lumen.json(*TRY, "--limit", "100")
    assert (report["steps"]["judged"], report["steps"]["different"]) == (len(steps), len(steps[::5]))
    assert len(report["runs"]) == len(trajectories) and len(provider.requests) == len(steps)
