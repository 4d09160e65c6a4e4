"""A program whose prompts hold outside values replays: in place, from an export, after a kill and as a test."""

import itertools
import signal
import sys
from pathlib import Path

import pytest

from tests.support import replies
from tests.support.programs import INSTRUMENT, LIGHT_PRELUDE, QUICK_PYTEST

PROGRAM = """
import datetime, random, signal, tempfile, time, uuid

SOURCES = {
    "http": lambda: urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/quote").read(),
    "random": lambda: random.choice(range(10**6)),
    "now": datetime.datetime.now,
    "ctime": time.ctime,
    "strftime": lambda: time.strftime("%A, %B %d at %I:%M:%S %p"),
    "epoch": time.time,
    "uuid": uuid.uuid4,
    "uuid-short": lambda: uuid.uuid4().hex[:8],
    "set": lambda: {"red", "green", "blue", "black", "white", "pink", "grey", "gold"},
    "joined set": lambda: ", ".join({"north", "south", "east", "west"}),
    "tempfile": lambda: tempfile.NamedTemporaryFile().name,
}

def main():
    for name, source in SOURCES.items():
        ask(f"Context: {source()}. What now?")
        if name == os.environ.get("KILL_AFTER"):
            os.kill(os.getpid(), signal.SIGKILL)
    for city in {"Oslo", "Rome", "Lima", "Pune"}:
        ask(city)

if __name__ == "__main__":
    main()
"""
TESTS = """
import pytest, agent

@pytest.mark.lumen
def test_every_source(tmp_path):
    agent.main()
    agent.ask(f"Write to {tmp_path}")

@pytest.mark.lumen
def test_an_id_that_no_step_shows():
    agent.uuid.uuid4(), agent.SOURCES["tempfile"]()
    agent.ask("Hi")
"""
CALLS = 15


@pytest.fixture(autouse=True)
def quotes(provider):
    prices = itertools.count()
    provider.respond = lambda request: replies.json_reply(next(prices)) if "quote" in request.path else replies.chat()


def test_from_the_trace_directory_and_from_an_export(programs, provider):
    command = programs.write(PROGRAM, prelude=LIGHT_PRELUDE)
    programs.execute([*INSTRUMENT, *command], PYTHONHASHSEED="1")
    programs.lumen("export", "last", "-o", "run.jsonl", quiet=False)
    provider.requests.clear()
    for run, trace_dir in (("last", "traces"), ("run.jsonl", "elsewhere")):
        done = programs.lumen("replay", run, "--", *command, quiet=False, PYTHONHASHSEED="2", LUMEN_TRACE_DIR=trace_dir)
        assert f"Replayed {CALLS} model calls" in done.stderr
    assert provider.requests == []


def test_a_program_that_starts_lumen_itself_and_has_child_processes(programs):
    source = """
        import multiprocessing, uuid
        from random import getrandbits, random

        getrandbits(24)  # as Rich does when it is imported
        import lumen_otel
        lumen_otel.instrument()

        def work(number):
            ask(f"{number} {uuid.uuid4().hex[:8]} {[random() for _ in range(150)]}")

        if __name__ == "__main__":
            with lumen_otel.trace("all"):
                children = [multiprocessing.get_context("spawn").Process(target=work, args=(n,)) for n in range(2)]
                [child.start() for child in children], [child.join() for child in children], work(2)
    """
    command = programs.write(source, prelude=LIGHT_PRELUDE)
    programs.execute(command)
    assert "Replayed 3 model calls" in programs.lumen("replay", "last", "--strict", "--", *command, quiet=False).stderr


def test_a_resume_after_a_kill(programs, provider):
    command = programs.write(PROGRAM, prelude=LIGHT_PRELUDE)
    killed = -signal.SIGKILL
    programs.execute([*INSTRUMENT, *command], status=killed, PYTHONHASHSEED="1", KILL_AFTER="tempfile")
    provider.requests.clear()
    programs.lumen("resume", "last", "--", *command, quiet=False, PYTHONHASHSEED="2")
    assert sorted(request.json["messages"][0]["content"] for request in provider.requests) == [
        "Lima",
        "Oslo",
        "Pune",
        "Rome",
    ]


def test_as_a_pytest_recording(programs, provider):
    programs.write(PROGRAM, prelude=LIGHT_PRELUDE)
    programs.write(TESTS, "test_agent.py", prelude="")
    command = [sys.executable, "-m", "pytest", "-q", *QUICK_PYTEST]
    programs.execute([*command, "--lumen-record"], PYTHONHASHSEED="1")
    provider.requests.clear()
    assert "2 passed" in programs.execute(command, PYTHONHASHSEED="2").stdout
    assert provider.requests == []
    assert "input.chance" not in Path("recordings/test_agent/test_an_id_that_no_step_shows.jsonl").read_text()
