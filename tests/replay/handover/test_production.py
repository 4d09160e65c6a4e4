"""Any one request of a busy service, exported, replays with no database, network or key."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support import replies
from tests.support.postgres import running_postgres
from tests.support.programs import QUICK_PYTEST

USERS = 50
REPLAYED = range(USERS) if os.environ.get("LUMEN_TEST_EVERY_REQUEST") else (37,)
COOKIE, BEARER, ACCESS_TOKEN = "planted-cookie-value", "planted-bearer-value", "planted-oauth-value"
TESTS = """
import pytest

pytestmark = pytest.mark.lumen("../request.jsonl", record=False)

def test_with_the_helper(lumen_run):
    from {module} import app
    sent = lumen_run.send(app)
    assert sent.difference is None
    assert sent.response.json() == sent.recorded.json() == {expected}
    assert lumen_run.tool_names == ["refund"]

def test_with_a_client():
    from {module} import app
    {client}
    assert client.post("/customers/c{user}/questions", json={{"question": "returns"}}).{json} == {expected}
"""
SERVICES = {
    "desk_fastapi": (
        "uvicorn desk_fastapi:app --port {port}",
        {"client": "from fastapi.testclient import TestClient; client = TestClient(app)", "json": "json()"},
    ),
    "desk_flask": (
        "gunicorn desk_flask:app -b 127.0.0.1:{port} --threads 50",
        {"client": "client = app.test_client()", "json": "json"},
    ),
}


def model(request):
    first, *later = request.json["messages"]
    if later:
        return replies.chat(f"Done: {later[-1]['content']}")
    return replies.chat(None, tools=[("refund", {"order": first["content"].split()[0]})])


@pytest.mark.parametrize("module", SERVICES)
def test_one_request_of_fifty_replays_elsewhere(
    module, in_production, web_api, provider, recordings, lumen, programs, monkeypatch, tmp_path
):
    command, in_tests = SERVICES[module]
    numbered, token = web_api.respond, replies.json_reply({"access_token": ACCESS_TOKEN, "token_type": "bearer"})
    web_api.respond = lambda request: token if request.path == "/oauth/token" else numbered(request)
    provider.respond = model
    headers = {"content-type": "application/json", "cookie": f"session={COOKIE}", "authorization": f"Bearer {BEARER}"}
    with running_postgres() as database, in_production(command, DATABASE=database) as post:

        def ask(user):
            return json.loads(post(f"/customers/c{user}/questions", '{"question": "returns"}', **headers))

        with ThreadPoolExecutor(USERS) as users:
            responses = list(users.map(ask, range(USERS)))
    runs = {span.name: run for run in recordings.runs for span in run.inputs if span.name.startswith("POST")}
    assert len({response["answer"] for response in responses}) == len(runs) == USERS

    for user in REPLAYED:
        run = runs[f"POST /customers/c{user}/questions"]
        lumen("export", run.trace_id, "-o", f"{user}.jsonl")
    lumen("export", run.trace_id, "-o", "page.html", "--no-open")
    exported = [*tmp_path.glob("*.jsonl"), Path("page.html")]
    everything = b"".join([recordings.every_byte(), *(path.read_bytes() for path in exported)])
    assert b"/customers/c37/questions" in everything
    assert [secret for secret in (COOKIE, BEARER, ACCESS_TOKEN) if secret.encode() in everything] == []

    shutil.rmtree("traces")
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.setenv("DATABASE", database)  # which has stopped
    provider.requests.clear()
    web_api.requests.clear()
    for user in REPLAYED:
        done = lumen("replay", f"{user}.jsonl", "--", *post.command)
        assert json.loads(done.stdout) == responses[user]
        assert "The response is the recorded one." in done.stderr

    shutil.copy(f"{user}.jsonl", "request.jsonl")
    Path("tests").mkdir()
    Path("tests/test_it.py").write_text(TESTS.format(module=module, user=user, expected=responses[user], **in_tests))
    tested = programs.execute(["python", "-m", "pytest", "-q", *QUICK_PYTEST, "tests"], quiet=False)
    assert "2 passed" in tested.stdout
    assert provider.requests == web_api.requests == []
