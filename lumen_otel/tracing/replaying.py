"""`with replaying(RUN)`: re-execute part of this process against a recording."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from opentelemetry import context as otel_context
from opentelemetry.context import Context

from lumen_otel.core.config import load_settings
from lumen_otel.core.faults import logger
from lumen_otel.core.model.run import Run
from lumen_otel.distro.activation import borrowed
from lumen_otel.errors import ReplayDivergedError
from lumen_otel.recording.open_span import restore
from lumen_otel.recording.program import PLAN_VARIABLE
from lumen_otel.replay.install import join_replay, placeholder_keys
from lumen_otel.replay.outcome import ReplayOutcome
from lumen_otel.replay.plan import Plan, SharedState
from lumen_otel.replay.script import Script


@dataclass
class Replay:
    run: Run  # the recording
    outcome: ReplayOutcome | None = None  # set when the block ends


@contextmanager
def replaying(
    run: str | os.PathLike[str],
    *,
    trace_dir: str | os.PathLike[str] | None = None,
    source: str | os.PathLike[str] | None = None,
    strict: bool = False,
    loose: bool = False,
    ignore: Sequence[str] = (),
    allow: Sequence[str] = (),
) -> Iterator[Replay]:
    """Inside the block, every model and tool call of this process is answered from the run.

    So are recorded HTTP requests and commands. Any other connection or command is refused, unless `allow` names it.
    `run` is a trace id, a prefix of one, "last", or an exported file. Raises ValueError if it cannot be replayed, and
    ReplayDivergedError if the block asks for anything else or leaves a step out, even if it caught the error.
    With `loose`, a request that differs gets the next recorded answer, and `outcome.differences` says how it differed.
    """
    settings = load_settings(trace_dir=trace_dir)
    patterns = (*settings.replay_ignore, *([ignore] if isinstance(ignore, str) else ignore))
    plan = Plan(
        run=os.fspath(run),
        trace_dir=settings.trace_dir,
        source=None if source is None else os.fspath(source),
        strict=strict,
        loose=loose,
        ignore=patterns,
        allow=(*settings.replay_allow, *([allow] if isinstance(allow, str) else allow)),
        is_whole_program=False,
    )
    script = Script(plan)
    script.check_decided()
    replay = Replay(script.run)
    with ExitStack() as stack:
        shared = SharedState(stack.enter_context(tempfile.TemporaryDirectory(prefix="lumen-replay-")))
        shared.post(script.plan)
        missing = {name: key for name, key in placeholder_keys(script).items() if not os.environ.get(name)}
        stack.enter_context(_variables({**missing, PLAN_VARIABLE: str(shared.path)}))
        stack.enter_context(borrowed(lambda: join_replay(str(shared.path), settings, script)))
        stack.callback(restore, otel_context.attach(Context()))
        try:
            yield replay
        except Exception as error:
            replay.outcome = ReplayOutcome.of(script, shared, has_finished=False)
            if replay.outcome.divergence is None or isinstance(error, ReplayDivergedError):
                raise
            raise ReplayDivergedError(replay.outcome.divergence) from error
        replay.outcome = ReplayOutcome.of(script, shared)
    if replay.outcome.divergence is not None:
        raise ReplayDivergedError(replay.outcome.divergence)
    for notice in replay.outcome.notices():
        logger.warning("lumen: %s", notice)


@contextmanager
def _variables(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value
