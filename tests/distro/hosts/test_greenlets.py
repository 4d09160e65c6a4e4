"""Programs that patch the standard library on their first line, which is after Lumen has started."""

import pytest

from lumen_otel.core.model.run import SIDE_KINDS
from tests.limits.redis_server import running_redis
from tests.support.processes import on_path
from tests.support.programs import PRELUDE
from tests.support.replies import GPT_COST
from tests.support.servers import Collector, plain_answer

GEVENT = "from gevent import monkey; monkey.patch_all(); import gevent as library\n"
EVENTLET = "import warnings; warnings.simplefilter('ignore'); import eventlet as library; library.monkey_patch()\n"
HELPERS = """
import os, subprocess, sys, time, lumen_otel

def together(function, arguments):
    greenlets = [library.spawn(function, argument) for argument in arguments]
    return [(greenlet.get if hasattr(greenlet, "get") else greenlet.wait)() for greenlet in greenlets]
"""


@pytest.fixture
def run(hosts, programs, provider):
    def answer(request):
        """A message is the seconds that its answer takes, if it is a number."""
        text = request.json["messages"][0]["content"]
        seconds = float(text) if text[0].isdigit() else 0.01
        return plain_answer(request).pausing(int(bool(request.json.get("stream"))), seconds)

    def start(source, patching=GEVENT, launcher=("opentelemetry-instrument",), **options):
        programs.write(source, prelude=patching + PRELUDE + HELPERS)
        return programs.execute([hosts / launcher[0], *launcher[1:], hosts / "python", "agent.py"], **options)

    provider.respond = answer
    return start


def exported(collector):
    return sorted(span.span_id.hex() for span in collector.spans if span.name.startswith("chat"))


def recorded(recordings):
    return sorted(step.span_id for run in recordings.runs for step in run.steps)


CROWD = """
together(ask, ["First."] * 5)

def request(name):
    with lumen_otel.trace(name) as run:
        together(lambda streams: [*ask(name, stream=streams)], [False, True])
    return round(run.total_cost_usd, 8)

print(set(together(request, "abcdefgh")))
with lumen_otel.trace("parent"):
    subprocess.run([sys.executable, "-c", "import lumen_otel\\nwith lumen_otel.trace('child'): pass"], check=True)
"""


@pytest.mark.parametrize("patching", [GEVENT, EVENTLET], ids=["gevent", "eventlet"])
def test_greenlets_and_subprocesses_record_into_the_run_that_started_them(run, patching, collector, recordings):
    with Collector() as meters:
        variables = {"OTEL_METRICS_EXPORTER": "otlp", "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": meters.url}
        # Here eventlet complains of pydantic, which FastAPI's instrumentor has imported.
        done = run(CROWD, patching, quiet=patching is GEVENT, **variables)

    assert (done.stdout, "lumen" in done.stderr) == (f"{{{round(2 * GPT_COST, 8)}}}\n", False)
    runs = recordings.runs
    assert {run.agent_id: len(run.steps) for run in runs} == {"agent": 5, **dict.fromkeys("abcdefgh", 2), "parent": 0}
    assert [run.status for run in runs] == ["completed"] * 10
    assert [span.name for span in runs[-1].spans if span.kind not in SIDE_KINDS] == ["parent", "child"]
    assert exported(collector) == recorded(recordings)
    assert b"gen_ai.client" in meters.received_bytes


SURROUNDINGS = """
import urllib3.util.ssl_
urllib3.util.ssl_.create_urllib3_context()

with lumen_otel.trace("on a real thread"):
    library.get_hub().threadpool.apply(lumen_otel.tool(os.getpid))
ask()
client.close()
while not os.path.exists("exporting"):
    time.sleep(0.01)

has_run = []
library.spawn(has_run.append, True)
child = os.fork()
assert not has_run
client = openai.OpenAI()
ask()
assert not child or os.waitpid(child, 0)[1] == 0
"""


def test_tls_real_threads_and_a_fork_in_the_middle_of_an_export_work(run, collector, recordings, tmp_path):
    def slowly(request):
        (tmp_path / "exporting").touch()
        return Collector.answer(collector, request)

    collector.answer, collector.delay = slowly, 0.2
    with Collector() as meters:  # their exporter imports urllib3 before the program starts
        variables = {"OTEL_METRICS_EXPORTER": "otlp", "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": meters.url}
        run(SURROUNDINGS, OTEL_BSP_SCHEDULE_DELAY="20", **variables)

    assert [len(run.steps) for run in recordings.runs] == [1, 2, 1]
    spans = [
        span.span_id.hex() for run in recordings.runs for span in collector.spans if span.trace_id.hex() == run.trace_id
    ]
    assert sorted(spans) == sorted(
        span.span_id for run in recordings.runs for span in run.spans if span.kind != "input"
    )


BUDGET = """
def request(_):
    try:
        return len([*ask(stream=True, max_tokens=4000)]) > 0
    except lumen_otel.BudgetExceededError:
        return False

with lumen_otel.trace("shared", max_cost_usd=0.0033):  # room for one reservation at a time, and for five calls
    print(sum(together(request, range(8))))
"""


@pytest.mark.parametrize("keeps_threads", [False, True], ids=["redis", "real threads"])
def test_greenlets_wait_for_each_other_and_stop_at_the_limit(run, provider, tmp_path, keeps_threads):
    if keeps_threads:
        done = run(BUDGET, GEVENT.replace("patch_all()", "patch_all(thread=False)"), quiet=False)
    else:
        on_path("redis-server")
        with running_redis(tmp_path) as url:
            done = run(BUDGET, quiet=False, LUMEN_BUDGET_STORE=url)
    assert (done.stdout, len(provider.requests)) == ("5\n", 5)
    (notice,) = done.stderr.splitlines()
    assert notice.startswith("lumen: a limit refused 3 steps.")


CUT_SHORT = """
@lumen_otel.tool
def slow():
    time.sleep(30)

@lumen_otel.tool
def pages():
    yield "page"
    time.sleep(30)

def waiting(cut):
    cut(), ask("30")

def streaming(cut):
    for chunk in ask("30", stream=True):
        cut(), print(chunk.choices[0].delta.content)

def working(cut):
    cut(), slow()

def paging(cut):
    for page in pages():
        cut(), print(page)

ask()
together(lambda seconds: print(ask(seconds) and seconds), ["0.2", "0"])
for work in (waiting, streaming, working, paging):
    try:
        work(library.Timeout(0.01).start)
    except library.Timeout:
        print("timed out")
    greenlet = library.spawn(work, lambda: library.spawn_later(0.01, greenlet.kill))
    print(repr(greenlet.get()))
"""


def test_timeouts_and_kills_cancel_a_step_and_do_so_again_in_a_replay(run, provider, recordings):
    live = run(CUT_SHORT).stdout
    ends = [(step.status, step.failure.type) for step in recordings.run.steps[3:]]
    assert ends == [("cancelled", "Timeout"), ("cancelled", "GreenletExit")] * 4
    assert (live.count("Hel\n"), live.count("page\n"), live.count("GreenletExit()\n")) == (2, 2, 4)

    sent = len(provider.requests)
    assert run(CUT_SHORT, launcher=("lumen", "replay", "last", "--"), quiet=False).stdout == live
    assert len(provider.requests) == sent


def test_a_worker_that_the_first_request_started_leaves_its_run(run, recordings):
    source = """
        import queue
        jobs, done = queue.Queue(), queue.Queue()

        def work():
            while jobs.get():
                done.put(ask())

        for user in ("u0", "u1"):
            with lumen_otel.trace(user_id=user):
                if user == "u0":
                    library.spawn(work)
                jobs.put(user)
                done.get()
    """
    run(source)
    users = [step.labels.user_id for one in recordings.runs for step in one.steps]
    assert len(users) == 2 and users.count("u0") == 1
