"""What a program reads from standard input is recorded, and a replay or a resume gives it again."""

import os
import pty
import subprocess
import sys

import pytest

from tests.support.programs import LIGHT_PRELUDE, LUMEN

TYPED = "first é\nsecond\nthird\n"
WAYS = """
import fileinput, io, sys
import lumen_otel

@lumen_otel.tool
def approve():
    return input("Approve? ")

assert isinstance(sys.stdin, io.TextIOWrapper) and not sys.stdin.isatty()
read = [input("> "), approve(), sys.stdin.read(2), sys.stdin.readline(), next(sys.stdin), list(fileinput.input("-"))]
print(read)
ask(repr(read))
"""
CHAT = """
while True:
    try:
        line = input("> ")
    except EOFError:
        break
    ask(line)
    if os.environ.get("DIE") == line:
        os._exit(9)
"""


@pytest.fixture
def run(programs):
    def start(*arguments, source, typed="", status=0, **env):
        command = [*LUMEN, *arguments, "--", *programs.write(source, prelude=LIGHT_PRELUDE)]
        given = {"stdin": typed} if isinstance(typed, int) else {"input": typed}
        done = subprocess.run(
            command, env={**os.environ, **env}, capture_output=True, encoding="utf-8", timeout=120, **given
        )
        assert done.returncode == status, done.stderr
        return done

    return start


def terminal(typed):
    keyboard, screen = pty.openpty()
    os.write(keyboard, typed.encode())
    return screen


def asked(provider):
    return [request.json["messages"][0]["content"] for request in provider.requests]


def test_every_way_of_reading_replays_and_a_tools_reads_are_its_own(run, provider, lumen):
    live = run("run", source=WAYS, typed="question é\nyes\n" + TYPED + "last")
    assert live.stdout == "> Approve? ['question é', 'yes', 'fi', 'rst é\\n', 'second\\n', ['third\\n', 'last']]\n"
    lumen("export", "last", "-o", "run.jsonl")
    again = run("replay", "run.jsonl", source=WAYS, typed=terminal("something else\n"))
    assert again.stdout == live.stdout.replace("Approve? ", "") and len(provider.requests) == 1
    assert "question é" in lumen.text("show", "last") and "third" in lumen.text("show", "last", "--input", "all")


def test_bytes_replay_and_a_secret_that_reads_cut_in_two_is_masked(run, recordings):
    source = """
    import io, sys
    for number, line in enumerate(io.TextIOWrapper(sys.stdin.buffer)):
        ask(f"line {number} has {len(line) > 1}")
    """
    key = "sk-proj-" + "Ab1Cd2Ef3Gh4" * 4
    run("run", source=source, typed="x" * 8160 + f"\nkey {key}\n")
    assert key[-20:].encode() not in recordings.every_byte() and key[:22].encode() not in recordings.every_byte()
    run("replay", "last", source=source)


def test_what_is_peeked_at_or_read_into_a_buffer_replays_though_the_stream_is_then_closed(run):
    source = """
    import sys
    with sys.stdin.buffer as stream:
        read = [stream.peek(1)[:1], stream.readinto(start := bytearray(3)), stream.readinto1(rest := bytearray(6))]
    ask(repr([*read, start, rest]))
    print(*read, (start + rest).decode())
    del sys.stdin
    try:
        input()
    except RuntimeError as error:
        print("lost" in str(error))
    """
    live = run("run", source=source, typed=TYPED)
    assert live.stdout == "b'f' 3 6 first é\n\nTrue\n" and "Error" not in live.stderr
    assert run("replay", "last", source=source, typed="other\n").stdout == live.stdout


def test_a_resume_never_takes_part_of_a_pipe_for_all_of_it(run, provider):
    run("run", source=CHAT, typed=TYPED, status=9, DIE="second")
    assert "Pipe all of it in again" in run("resume", "last", source=CHAT, status=3).stderr
    run("resume", "last", source=CHAT, typed=TYPED)
    assert asked(provider) == TYPED.splitlines()


def test_a_resumed_chat_goes_on_at_the_terminal(run, provider):
    run("run", source=CHAT, typed=terminal("first\nsecond\n"), status=9, DIE="second")
    run("resume", "last", source=CHAT, typed=terminal("third\n\x04"))
    assert asked(provider) == ["first", "second", "third"]
    assert run("replay", "last", source=CHAT).stdout == "> " * 4


def test_passwords_are_not_kept(run, recordings):
    source = """
    import getpass, warnings
    warnings.simplefilter("ignore")
    input("API key: "), getpass.fallback_getpass("Password: "), ask(input("Question: "))
    """
    run("run", source=source, typed="planted one\nplanted two\nWhy?\n")
    assert b"planted" not in recordings.every_byte()
    run("replay", "last", source=source, typed="any\n")


def test_a_debugger_reads_the_real_input(run, programs):
    source = "ask(line := input())\nbreakpoint()\nprint('done')"
    run("run", source=source, typed="recorded\n", PYTHONBREAKPOINT="0")
    assert "'RECORDED'" in run("replay", "last", source=source, typed="line.upper()\nc\n").stdout


def test_long_input_is_not_kept_and_must_be_piped_again(run, recordings):
    source, long = "import sys\nask(str(sum(1 for line in sys.stdin)))", ("x" * 999 + "\n") * 2000
    run("run", source=source, typed=long)
    assert len(recordings.every_byte()) < 1_200_000
    assert "too long to be stored" in run("replay", "last", source=source, status=3).stderr
    run("replay", "last", source=source, typed=long)


def test_a_child_reads_what_its_parent_gives_it(run, programs, provider):
    programs.write("ask(input())", "child.py", LIGHT_PRELUDE)
    source = f"import subprocess\nsubprocess.run([{sys.executable!r}, 'child.py'], input=input().upper(), text=True)"
    run("run", source=source, typed="hello\n")
    run("replay", "last", source=source)
    assert asked(provider) == ["HELLO"]
