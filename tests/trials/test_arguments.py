"""Which recorded arguments a command or a function is given."""

import datetime
import shlex
from decimal import Decimal
from pathlib import Path
from typing import TypedDict

import pytest

from lumen_otel.core.model.values import encode_value
from lumen_otel.core.redaction.environment import HIDDEN
from lumen_otel.trials.arguments import check_placeholder, with_arguments
from lumen_otel.trials.calling import UncallableError, call
from lumen_otel.trials.code_changes import code_digests, first_change


@pytest.mark.parametrize(
    ("typed", "recorded", "expected"),
    [
        ("python agent.py", "python3 -u old.py 'a b' --fast", "python agent.py 'a b' --fast"),
        ("uv run agent.py", "python -m agent why", "uv run agent.py why"),
        ("python -m agent", "python agent.py why", "python -m agent why"),
        ("python agent.py ask", "python agent.py ask why", "python agent.py ask why"),
        ("python agent.py --v2 {args}", "python agent.py why", "python agent.py --v2 why"),
        ("support {args} --v2", "support why", "support why --v2"),
        ("python agent.py why --v2", "python agent.py why", "python agent.py why --v2"),
    ],
)
def test_a_script_gets_the_recorded_arguments(typed, recorded, expected):
    Path("agent.py").touch()
    check_placeholder(shlex.split(typed))
    assert with_arguments(shlex.split(typed), shlex.split(recorded)) == (shlex.split(expected), [])


@pytest.mark.parametrize(
    "typed", ["python", "env", "uv run", "sh", "python -m timeit", "python -m pdb agent.py", "python agent.py other"]
)
def test_a_recording_never_chooses_what_runs(typed):
    Path("agent.py").touch()
    assert with_arguments(typed.split(), ["python", "old.py", "-c", "code"]) == (typed.split(), ["-c", "code"])


@pytest.mark.parametrize(
    "typed", ["{args}", "python {args}", "python -u {args} agent.py", "sh -c {args}", "env {args}"]
)
def test_the_placeholder_must_follow_the_program(typed):
    with pytest.raises(ValueError, match="after the program"):
        check_placeholder(typed.split())


def called(function, thread_id=None, **arguments):
    call(function, {name: encode_value(value) for name, value in arguments.items()}, thread_id)


def test_every_kind_of_function_is_run_to_its_end_with_its_types():
    seen, arguments = [], {"day": datetime.date(2026, 3, 1), "amounts": (Decimal("1.10"),)}

    def plain(day, /, *amounts, api_key="own"):
        seen.append((day, amounts))
        assert api_key == "own"

    async def coroutine(day, amounts):
        seen.append((day, amounts))

    def generator(day, amounts):
        yield
        seen.append((day, amounts))

    async def async_generator(day, amounts):
        yield
        seen.append((day, amounts))

    called(plain, **arguments, api_key=HIDDEN)
    for function in (coroutine, generator, async_generator):
        called(function, **arguments)
    assert seen == [tuple(arguments.values())] * 4
    with pytest.raises(UncallableError, match="day, amounts, do not fit"):
        called(lambda day, user: None, **arguments)


def test_a_graph_or_a_function_of_one_argument_gets_the_state():
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import StateGraph

    seen = []

    class State(TypedDict):
        topic: str

    async def note(state):
        seen.append(state)

    called(StateGraph(State).add_node(note).set_entry_point("note").compile(InMemorySaver()), "7", topic="tax")
    called(lambda state: seen.append(state), topic="tax")
    called(lambda subject: seen.append(subject), topic="tax")
    assert seen == [{"topic": "tax"}, {"topic": "tax"}, "tax"]


def test_a_changed_prompt_or_variable_is_changed_code_and_a_new_report_is_not(monkeypatch):
    Path("agent.py").write_text("import os; STYLE = os.environ.get('STYLE')")
    Path("prompt.txt").write_text("Be careful.")
    before = code_digests([], "traces", b"key")

    def change():
        return first_change(before, code_digests([], "traces", b"key"))

    Path("report.md").write_text("# Trial")
    monkeypatch.setenv("UNREAD", "1")
    assert change() is None
    monkeypatch.setenv("STYLE", "brief")
    assert change() == "$STYLE"
    Path("prompt.txt").write_text("Be quick.")
    assert change().endswith("prompt.txt")
