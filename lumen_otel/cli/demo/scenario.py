"""Run the sample agent, kill it, resume it, and try a cheaper model on it."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from lumen_otel.cli.demo.scripted_model import CHEAPER_MODEL, serving
from lumen_otel.core.config import FILE_VARIABLE
from lumen_otel.replay.execution import execute
from lumen_otel.replay.outcome import ReplayOutcome
from lumen_otel.replay.plan import Plan
from lumen_otel.replay.script import Script

AGENT_COMMAND = (sys.executable, str(Path(__file__).with_name("agent.py")))
REFUSED_TOOL = "book_pickup"
TRIAL_OPTIONS = ("--model", CHEAPER_MODEL, "--max-cost", "0.10")

_USERS_OWN = ("OPENAI_", "OTEL_", "LUMEN_", "DEMO_")
_NEEDED_TO_RECORD = ("LUMEN_TRACE_DIR", "LUMEN_RUN_ID", "OTEL_PYTHON_DISTRO", "OTEL_PYTHON_CONFIGURATOR")


class DemoError(RuntimeError):
    """The sample agent did not finish."""


class Act(NamedTuple):
    trace_id: str
    conversation: list[str]  # "Speaker: words"


class Scenario(NamedTuple):
    acts: list[Act]  # the crash and its resume; only one if a real model never asked for the refund
    outcome: ReplayOutcome | None  # of the resume
    trial_id: str | None = None  # only with the scripted model


def perform(new_environment: Callable[[], dict[str, str]]) -> Scenario:
    """Against the scripted model, cut off from the user's keys, proxies and collectors."""
    with serving() as url:
        scenario = crash_and_resume(lambda: _isolated(new_environment(), url))
        # The command is no program to record, so it gets none of what switches Lumen on.
        own = {name: value for name, value in os.environ.items() if name not in _NEEDED_TO_RECORD}
        environment = _isolated({**own, "LUMEN_TRACE_DIR": new_environment()["LUMEN_TRACE_DIR"]}, url)
        return scenario._replace(trial_id=_try_cheaper_model(scenario.acts[-1].trace_id, environment))


def crash_and_resume(new_environment: Callable[[], dict[str, str]]) -> Scenario:
    """The agent is refused one tool, and killed just after it has refunded an order. The resume allows the tool."""
    acts: list[Act] = []

    def launch(environment: dict[str, str], descriptors: object = ()) -> int:
        agent = subprocess.run(AGENT_COMMAND, env=environment, capture_output=True, text=True, errors="replace")
        # The user's own sitecustomize may have printed something first.
        trace_id, *conversation = agent.stdout.partition("Run: ")[2].splitlines() or [""]
        if ("Traceback" in agent.stderr and agent.returncode) or not trace_id:
            cause = agent.stderr.strip().rpartition("\n")[2]
            raise DemoError(f"The demo's agent exited with status {agent.returncode}:\n{cause}")
        acts.append(Act(trace_id, conversation))
        return agent.returncode

    environment = new_environment()
    if not launch({**environment, "DEMO_DIE_AFTER": "refund", "LUMEN_TOOL_DENYLIST": REFUSED_TOOL}):
        return Scenario(acts, None)
    script = Script(Plan(run=acts[0].trace_id, trace_dir=environment["LUMEN_TRACE_DIR"], mode="resume"))
    return Scenario(acts, execute(script, new_environment(), launch)[1])


def _try_cheaper_model(trace_id: str, environment: dict[str, str]) -> str:
    command = (sys.executable, "-m", "lumen_otel", "try", trace_id, *TRIAL_OPTIONS, "--format", "json")
    trial = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace")
    if trial.returncode:
        cause = trial.stderr.strip().rpartition("\n")[2]
        raise DemoError(f"The demo's trial exited with status {trial.returncode}:\n{cause}")
    return str(json.loads(trial.stdout[trial.stdout.rfind("\n{") + 1 :])["trial"]["id"])


def _isolated(environment: dict[str, str], model_url: str) -> dict[str, str]:
    kept = {
        name: value
        for name, value in environment.items()
        if name in _NEEDED_TO_RECORD or not (name.startswith(_USERS_OWN) or name.lower().endswith("_proxy"))
    }
    return {
        **kept,
        FILE_VARIABLE: str(Path(__file__).with_name("settings.toml")),
        "OPENAI_BASE_URL": model_url,
        "OPENAI_API_KEY": "the-scripted-model-needs-no-key",
        "NO_PROXY": "*",  # macOS and Windows also keep proxies outside the environment
    }
