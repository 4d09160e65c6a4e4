"""Set a replay up around a command, and find out how it went."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from msgspec.structs import replace

from lumen_otel.core.system.clock import CLOCK_VARIABLE, new_clock
from lumen_otel.recording.program import ID_VARIABLE, NAME_VARIABLE, PLAN_VARIABLE
from lumen_otel.replay.install import placeholder_keys
from lumen_otel.replay.outcome import ReplayOutcome
from lumen_otel.replay.plan import SharedState
from lumen_otel.replay.resume_lock import sole_right_to_resume
from lumen_otel.replay.script import Script

# Runs the command with this environment and these inherited descriptors. Returns its status as a shell would.
Launch = Callable[[dict[str, str], list[int]], int]


def execute(script: Script, environment: dict[str, str], launch: Launch) -> tuple[int, ReplayOutcome]:
    with staged(script, environment) as (shared, environment, held):
        status = launch(environment, held)
        return status, ReplayOutcome.of(script, shared, has_finished=status < 128)  # else a signal cut it short


@contextmanager
def staged(script: Script, environment: dict[str, str]) -> Iterator[tuple[SharedState, dict[str, str], list[int]]]:
    """Gives the directory that the processes share, and what to launch them with."""
    with ExitStack() as stack:
        shared = SharedState(stack.enter_context(tempfile.TemporaryDirectory(prefix="lumen-replay-")))
        held: list[int] = []
        continued: set[str] = set()
        if script.plan.mode == "resume":
            held, continued = stack.enter_context(sole_right_to_resume(script, environment[ID_VARIABLE], shared))
        shared.post(replace(script.plan, continued_runs=frozenset(continued)))
        # Even over real keys: whatever Lumen does not answer for then cannot spend.
        trial = script.plan.trial
        is_free = script.plan.mode == "replay" or (trial is not None and trial.max_cost_usd is None)
        keys = placeholder_keys(script) if is_free else {}
        environment = {**environment, **keys, PLAN_VARIABLE: str(shared.path)}
        environment[CLOCK_VARIABLE] = new_clock(not_before_ns=script.generations[0].last_seen_ns)
        if script.run.lead.kind == "process":
            environment[NAME_VARIABLE] = script.run.agent_id
        yield shared, environment, held
