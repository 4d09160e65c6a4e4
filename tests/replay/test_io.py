"""What a resume, a fork and a replay do with HTTP that was made outside models and tools."""

import os
import uuid

import httpx
import pytest

import lumen_otel
from lumen_otel import ReplayDivergedError
from lumen_otel.replay.io_script import unanswerable_io
from lumen_otel.replay.plan import Plan
from lumen_otel.replay.script import Script
from tests.support.replies import Reply, json_reply
from tests.support.rerunning import rerun
from tests.support.shop_api import Shop


@lumen_otel.tool(readonly=True)
def think(about=None):
    return "done"


def failing_after(work):
    def program():
        work()
        think()
        raise RuntimeError("a bug")

    return program


def unanswerable(run, **choices):
    script = Script(Plan(run=run, trace_dir=os.path.abspath("traces"), mode="resume", **choices))
    return unanswerable_io(script)


def test_a_resume_sends_only_what_is_new_and_can_itself_be_resumed_and_replayed(api, shop, record, recordings):
    def program(refunds):
        numbers = []
        for _ in range(refunds):
            numbers.append(api.post("/refunds", json={"order": "A1"}).json()["number"])
            think(len(numbers))
        if refunds < 3:
            raise RuntimeError("a bug")
        return numbers

    run, _ = record(lambda: program(1))
    rerun(run, lambda: program(2), mode="resume")
    assert rerun(recordings.runs[-1].trace_id, lambda: program(3), mode="resume")[0] == [1, 2, 3]

    last = recordings.runs[-1]
    assert [span.replayed for span in last.spans if span.kind == "io"] == [True, True, False]
    assert rerun(last.trace_id, lambda: program(3), mode="replay")[0] == [1, 2, 3]
    assert shop.seen == ["POST /refunds"] * 3


def test_a_changed_request_stops_a_resume_unless_it_is_safe(api, shop, record):
    def work(page, amount):
        api.get("/orders", params={"page": page})
        api.post("/refunds", json={"amount": amount})

    run, _ = record(failing_after(lambda: work(1, 10)))
    error, _ = rerun(run, lambda: work(2, 20), mode="resume")

    assert isinstance(error, ReplayDivergedError)
    assert "/refunds differs from the recording at body.amount\n  recorded: 10\n  now:      20" in str(error)
    assert shop.seen == ["GET /orders?page=1", "POST /refunds", "GET /orders?page=2"]
    assert "at query.page" in str(rerun(run, lambda: work(2, 10), mode="replay")[0])


def test_a_request_with_a_new_random_id_is_not_sent_again_once_other_work_has_gone_live(api, shop, record):
    def program(others_work, request_id):
        think()
        others_work()
        api.post(f"/refunds/{request_id}")
        raise RuntimeError("a bug")

    run, _ = record(lambda: program(list, "69d9f79a"))
    error, _ = rerun(run, lambda: program(lambda: (think("new"), api.post("/emails")), "b90c8c1b"), mode="resume")

    assert "differs from the recording at url" in str(error)
    assert shop.seen == ["POST /refunds/69d9f79a", "POST /emails"]


def test_the_advice_does_one_request_again_and_no_other(api, shop, record, recordings):
    shop.routes["/emails"] = lambda request: json_reply({}, 200 if len(shop.requests) > 2 else 503)

    def program():
        think()
        api.post("/refunds")
        return api.post("/emails").raise_for_status().status_code

    run, _ = record(program)
    (failed,) = unanswerable(run)

    assert failed.span.name.endswith("/emails") and "failed just before the run did (503)" in failed.why
    assert rerun(run, program, mode="resume", allow=(failed.allow,))[0] == 200
    assert shop.seen == ["POST /refunds", "POST /emails", "POST /emails"]


def test_a_safe_request_that_failed_the_run_is_simply_made_again(api, shop, record):
    shop.routes["/orders"] = lambda request: json_reply({}, 200 if len(shop.requests) > 1 else 503)

    def program():
        think()
        return api.get("/orders").raise_for_status().status_code

    assert rerun(record(program)[0], program, mode="resume")[0] == 200


def test_a_uuid_that_is_not_repeated_is_tolerated_unless_the_replay_is_strict(api, shop, record):
    def program():
        return api.post("/refunds", json={"idempotency": str(uuid.UUID(bytes=os.urandom(16), version=4))}).json()

    run, result = record(program)
    again, outcome = rerun(run, program, mode="replay")

    assert (again, len(outcome.tolerated)) == (result, 1)
    assert "body.idempotency" in rerun(run, program, mode="replay", strict=True)[1].divergence
    assert len(shop.requests) == 1


def test_io_that_is_not_asked_for_is_no_divergence_and_an_allowed_host_is_real(api, shop, record):
    run, _ = record(lambda: api.get("/orders"))

    assert rerun(run, lambda: None, mode="replay")[1].divergence is None
    assert rerun(run, lambda: api.get("/orders").json(), mode="replay", allow=("127.0.0.1",))[0] == {"number": 2}


def test_a_request_that_the_programs_own_server_answers_with_steps_is_sent_again(record):
    def program():
        with Shop() as own:
            own.routes["/chat"] = lambda request: json_reply(think())
            return httpx.post(own.url + "/chat").json(), httpx.post(own.url + "/refunds").json(), own.seen

    run, result = record(program)
    again, outcome = rerun(run, program, mode="replay")

    assert (again[:2], again[2], outcome.divergence) == (result[:2], ["POST /chat"], None)


def test_a_fork_answers_only_what_came_before_it_and_repeats_nothing_unasked(api, shop, record):
    def program():
        before = api.get("/orders").json()["number"]
        think()
        return before, api.get("/orders").json()["number"], api.post("/refunds").json()["number"]

    run, _ = record(program)
    fork = {"mode": "fork", "live_from": 1}

    refusal, _ = rerun(run, program, **fork)
    assert "--repeat-tools" in str(refusal) and shop.seen.count("POST /refunds") == 1
    sent = len(shop.requests)
    assert rerun(run, program, repeat_tools=True, **fork)[0] == (1, sent + 1, sent + 2)


@pytest.mark.parametrize(
    ("reply", "why"),
    [
        (json_reply({"api_key": "sk-" + "a1B2" * 8}), "was masked"),
        (json_reply({"access_token": "made-up"}), "it held tokens"),
        (Reply([b"x" * (2**20 + 1)]), "over 1 MiB"),
    ],
)
def test_an_answer_that_was_not_kept_whole_is_asked_about_unless_the_request_is_safe(reply, why, api, shop, record):
    shop.routes["/keys"] = lambda request: reply
    run, _ = record(failing_after(lambda: (api.get("/keys"), api.post("/keys"))))

    (lacking,) = unanswerable(run)
    assert lacking.span.name.startswith("POST") and why in lacking.why
    assert len(unanswerable(run, accept_masked=True)) == (why != "was masked")


def test_a_kill_leaves_a_request_in_flight_and_keeps_those_before_the_first_step(programs, shop, recordings):
    source = """
        import os, sys, urllib.request
        import lumen_otel

        @lumen_otel.tool
        def think():
            pass

        def post(path):
            return urllib.request.urlopen(sys.argv[1] + path, str(os.getpid() * (path == "/kill")).encode())

        post("/before").read()
        think()
        unread = post("/unread")
        think()
        post("/kill").read()
        print("done")
    """

    def kill_once(request):
        if shop.seen.count("POST /kill") == 1:
            os.kill(int(request.body), 9)
        return json_reply({})

    shop.routes["/kill"] = kill_once
    command = [*programs.write(source, prelude=""), shop.url]
    programs.lumen("run", "--", *command, status=-9)

    run = recordings.run.trace_id
    (in_flight,) = unanswerable(run)
    assert in_flight.span.name.endswith("/kill") and "in flight" in in_flight.why
    assert in_flight.allow in programs.lumen("resume", run, "--", *command, status=3).stderr
    assert len(shop.requests) == 3
    assert programs.lumen("resume", run, "--allow", in_flight.allow, "--", *command, quiet=False).stdout == "done\n"
    assert shop.seen == ["POST /before", "POST /unread", "POST /kill", "POST /kill"]
