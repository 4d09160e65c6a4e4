"""A real Celery worker with its prefork pool, on a real Redis."""

import subprocess
import threading

import pytest

from lumen_otel.storage.requests.served import TASK_API, task_call
from tests.limits.redis_server import running_redis
from tests.support.processes import PATIENCE_SECONDS, eventually, on_path
from tests.support.replies import GPT_COST
from tests.support.servers import plain_answer
from tests.support.serving import stored_inputs

APP = """
import os, celery, celery.signals, lumen_otel

app = celery.Celery("agent", broker=os.environ["BROKER"])

@app.task
def plain(orders, password, note=None):
    return [orders.pop(), inner.apply().get(disable_sync_subtasks=False)]

@app.task
def inner():
    return ask().choices[0].message.content

@app.task(bind=True)
def flaky(self):
    ask()
    if not self.request.retries:
        raise self.retry(exc=TimeoutError("busy"), countdown=0)
    traced.apply_async(["too slow"], soft_time_limit=0.5)
    traced.delay("during shutdown")

@app.task
def traced(name):
    with lumen_otel.trace(name):
        ask(name)

@celery.signals.worker_ready.connect
def send_tasks(**_):
    plain.delay(["A1", "B2"], "PLANTED-7f3a9c51", note="soon")
    traced.delay("recycled")
    flaky.delay()
"""


def test_recycled_and_stopped_workers_finish_their_runs_and_export_them(
    hosts, programs, provider, collector, recordings, tmp_path, monkeypatch
):
    on_path("redis-server")
    last_has_come, is_stopping = threading.Event(), threading.Event()

    def answer(request):
        name = request.json["messages"][0]["content"]
        if name == "during shutdown":
            last_has_come.set()
        return plain_answer(request).pausing(0, {"too slow": 30, "during shutdown": is_stopping}.get(name, 0))

    provider.respond = answer
    programs.write(APP)
    options = "--concurrency 1 --max-tasks-per-child 2 --without-gossip --without-mingle --without-heartbeat"
    command = [hosts / "opentelemetry-instrument", hosts / "celery", "-A", "agent", "worker", *options.split()]
    log = tmp_path / "worker.log"
    with running_redis(tmp_path) as url, log.open("w") as output:
        monkeypatch.setenv("BROKER", url)
        with subprocess.Popen(command, stdout=output, stderr=output) as worker:
            try:
                assert last_has_come.wait(PATIENCE_SECONDS), log.read_text()
            finally:
                worker.terminate()
            eventually(lambda: "Warm shutdown" in log.read_text(), "the worker to start stopping")
            is_stopping.set()

    assert (worker.returncode, "lumen:" in log.read_text()) == (0, False)
    runs = recordings.runs
    assert [(run.agent_id, run.status) for run in runs] == [
        ("agent.plain", "completed"),
        ("recycled", "completed"),
        ("agent.flaky", "failed"),
        ("agent.flaky", "completed"),
        ("too slow", "failed"),
        ("during shutdown", "completed"),
    ]
    assert [run.steps[0].cost_usd for run in runs] == [pytest.approx(GPT_COST)] * 4 + [None, pytest.approx(GPT_COST)]
    plain, _, failed, retried = (stored_inputs(recordings, run, TASK_API)[0] for run in runs[:4])
    call = task_call(plain.fields)
    assert (call.name, call.args[0], call.kwargs) == ("agent.plain", b'["A1","B2"]', {"note": b'"soon"'})
    assert (plain.response.body, b"PLANTED" in recordings.every_byte()) == (b'["B2","Hello."]', False)
    assert (runs[2].ending, failed.response.error) == ("failed with TimeoutError: busy", "TimeoutError")
    assert [task_call(attempt.fields).retries for attempt in (failed, retried)] == [0, 1]
    recorded = [span.span_id for run in runs for span in run.spans if span.kind != "input"]
    assert sorted(span.span_id.hex() for span in collector.spans) == sorted(recorded)
