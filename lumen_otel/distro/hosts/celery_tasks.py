"""Make each task that a Celery worker runs a unit of work, which keeps its arguments and its result."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

from lumen_otel.core.faults import contained
from lumen_otel.core.model.values import encode_value, to_json
from lumen_otel.integrations.patching import Wrapper
from lumen_otel.recording import current
from lumen_otel.recording.inputs import Input, keeps_inputs, preview_of
from lumen_otel.recording.io_log import IoLog, Place
from lumen_otel.recording.steps.io_call import MAX_IO_BYTES, IoResult
from lumen_otel.recording.units import Unit
from lumen_otel.storage.requests.served import TASK_API


class _Task(Unit):
    """One attempt: a retry is another unit."""

    kind = "task"
    _result: object = None

    def __init__(self, log: IoLog, task: Any) -> None:
        super().__init__(log)
        self._task = task
        self._call: tuple[str, list[bytes], dict[str, bytes], int] | None = None
        self._inputs: list[Input] = []

    def name(self) -> str:
        return str(self._task.name)

    def was_given(self, uuid: str, args: Iterable[object], kwargs: dict[str, object], request: Any = None) -> None:
        """Encoded now, since the task may change them before its first step."""
        named = {name: encode_value(value) for name, value in kwargs.items()}
        self._call = (uuid, [*map(encode_value, args)], named, (request or {}).get("retries") or 0)

    def store_input(self, place: Place) -> None:
        if self._call is None or not keeps_inputs(place):
            return
        uuid, args, kwargs, retries = self._call
        # By name, so that masking knows a password for one.
        parameters = inspect.signature(self._task.run).parameters.values()
        known = [one.name for one in parameters if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)]
        positional = {known[at] if at < len(known) else str(at): value for at, value in enumerate(args)}
        fields = {"task": to_json(self.name()), "id": to_json(uuid), "retries": to_json(retries)}
        fields |= {name: _object(values) for name, values in (("args", positional), ("kwargs", kwargs)) if values}
        link, preview = self.link_from(place), preview_of("args", "kwargs")
        given = Input(TASK_API, self.name(), fields, details=link, time_ns=self.started_ns, preview=preview)
        given.store_in(place)
        self._inputs.append(given)

    def returned(self, traced: Any) -> None:
        """Celery has caught what the task raised, and `info` says how it ended."""
        info = traced.info
        if info is None:
            self._result = traced.retval
        elif info.state != "IGNORED" and isinstance(error := info.retval, BaseException):
            cause = getattr(error, "exc", None) if info.state == "RETRY" else None
            self.failed(cause if isinstance(cause, BaseException) else error)

    def store_result(self) -> None:
        if self.failure is not None:
            result = IoResult(error=self.failure.type, error_message=self.failure.message)
        elif len(body := encode_value(self._result) if self._inputs else b"") > MAX_IO_BYTES:
            result = IoResult(lack="it was over 1 MiB")
        else:
            result = IoResult(body=body)
        for given in self._inputs:
            given.respond(result)


def _object(values: dict[str, bytes]) -> bytes:
    return b"{%b}" % b",".join(b"%b:%b" % (to_json(name), value) for name, value in values.items())


def _build_tracer(wrapped: Callable[..., Any], instance: None, args: Any, kwargs: Any) -> Any:
    """Celery calls what this returns for each task. An eager task is part of its caller."""
    tracer = wrapped(*args, **kwargs)
    if kwargs.get("eager"):
        return tracer
    task = args[1] if len(args) > 1 else kwargs["task"]

    @wraps(tracer)
    def trace_task(*args: Any, **kwargs: Any) -> Any:
        if (recorder := current.recorder) is None:
            return tracer(*args, **kwargs)
        with _Task(recorder.io, task) as unit:
            if recorder.destination.settings.record_io:
                with contained("recording a task"):
                    unit.was_given(*args, **kwargs)
            traced = tracer(*args, **kwargs)
            with contained("recording a task"):
                unit.returned(traced)
            return traced

    return trace_task


SEAMS: dict[str, dict[str, Wrapper]] = {"celery.app.trace": {"build_tracer": _build_tracer}}
