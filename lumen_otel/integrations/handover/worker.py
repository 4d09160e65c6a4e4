"""Have a Celery worker run the recorded task, in place of taking tasks from its broker."""

from __future__ import annotations

import os
import threading
import uuid
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, NoReturn

import msgspec

from lumen_otel.core.model.values import encode_value
from lumen_otel.integrations.patching import Patches
from lumen_otel.recording.open_span import message_of
from lumen_otel.replay.gate import ReplayGate
from lumen_otel.replay.handover.exchange import Response
from lumen_otel.replay.plan import Notice
from lumen_otel.replay.serve.values import rebuild
from lumen_otel.storage.requests.served import task_call


def prepare_worker(gate: ReplayGate, patches: Patches) -> None:
    def start(wrapped: Callable[..., Any], worker: Any, args: Any, kwargs: Any) -> Any:
        if threading.current_thread() is not threading.main_thread():  # a test's, which sends it the task itself
            return wrapped(*args, **kwargs)
        if gate.shared.claim("the task"):  # of several workers, one runs it
            _run_task(gate, worker)
        return None

    patches.when_imported("celery.worker.worker", partial(patches.wrap, path="WorkController.start", wrapper=start))


def _run_task(gate: ReplayGate, worker: Any) -> None:
    assert gate.script.given is not None
    app, call, signals = worker.app, task_call(gate.script.given.fields), import_module("celery.signals")

    def stop(why: str) -> NoReturn:
        gate.stop(f"The recorded task's arguments cannot be rebuilt: {why}.")

    name = call.name
    if name.startswith("celery.") or name not in app.tasks:  # Celery's own would run whatever their arguments name
        gate.stop(f"This worker has no task {name} of its own. Is it the app that was recorded?")
    task, task_id = app.tasks[name], call.id or str(uuid.uuid4())
    args = [rebuild(value, stop) for value in call.args]
    kwargs = {key: rebuild(value, stop) for key, value in call.kwargs.items()}
    _keep_from_the_queue(app, gate.plan.mode)
    app.loader.init_worker_process()
    signals.worker_process_init.send(sender=worker.hostname)
    gate.shared.notify(Notice("handed"))
    trace = import_module("celery.app.trace").build_tracer(name, task, app.loader, worker.hostname, app=app)
    request = {"id": task_id, "task": name, "retries": call.retries, "hostname": worker.hostname}
    result, failure, *_ = trace(task_id, args, kwargs, request)
    if failure is None:
        response = Response(body=encode_value(result))
    else:
        cause = getattr(failure.retval, "exc", None) if failure.state == "RETRY" else None
        error = cause if isinstance(cause, BaseException) else failure.retval
        response = Response(error=type(error).__qualname__, error_message=message_of(error))
    gate.shared.notify(Notice("result", msgspec.json.encode(response).decode()))
    signals.worker_process_shutdown.send(sender=None, pid=os.getpid(), exitcode=0)
    signals.worker_shutdown.send(sender=worker)


def _keep_from_the_queue(app: Any, mode: str) -> None:
    """A resume stores the result that its caller still waits for. Only a replay or a trial sends no further task."""
    if mode in ("replay", "trial"):
        os.environ["CELERY_BROKER_WRITE_URL"] = "memory://"
        app._backend = import_module("celery.backends.base").DisabledBackend(app)
    if mode != "resume":
        for task in app.tasks.values():
            task.ignore_result, task.store_errors_even_if_ignored, task.track_started = True, False, False
