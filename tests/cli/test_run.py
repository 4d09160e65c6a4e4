"""`lumen run` and `lumen demo`, as real processes."""

import os
import select
import shlex
import signal
import subprocess
import sys
import venv

import pytest

from lumen_otel.cli.demo.scripted_model import completion
from tests.support.programs import LUMEN

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and exec")


def test_a_command_and_its_children_are_one_new_run(programs, recordings, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text("MINE = 'chained'")
    (tmp_path / "lumen.toml").write_text('trace_dir = "traces"')
    programs.write("ask()", "child.py")
    source = """
        import os, sitecustomize, subprocess, sys
        subprocess.run([sys.executable, "../child.py"], cwd="site", check=True)
        print(sitecustomize.MINE, os.environ["LUMEN_RUN_ID"], sys.argv[1])
        sys.exit(7)
    """
    inherited = {"PYTHONPATH": str(tmp_path / "site"), "LUMEN_RUN_ID": "a" * 32, "LUMEN_PARENT": "stale"}
    command = [*programs.write(source, prelude=""), "--help"]
    done = programs.lumen("run", "--name", "nightly", "--", *command, status=7, **inherited)
    run = recordings.run
    assert (done.stdout.split(), done.stderr) == (["chained", run.trace_id, "--help"], "")
    assert (run.agent_id, len(run.steps), run.trace_id != "a" * 32) == ("nightly", 1, True)


@posix_only
def test_a_killed_run_names_the_tool_it_died_in(programs, lumen):
    source = """
        import os, lumen_otel
        lumen_otel.tool(name="refund")(lambda order: os.kill(os.getpid(), 9))("A1")
    """
    programs.lumen("run", "--", *programs.write(source, prelude=""), status=-signal.SIGKILL)
    before = sorted(programs.folder.rglob("*"))
    assert "1 crashed" in lumen.text("doctor")
    assert sorted(programs.folder.rglob("*")) == before
    assert "crashed in refund(order='A1')" in lumen.text("show", "last").splitlines()


@posix_only
def test_a_python_without_lumen_is_reported_once_and_runs_unharmed(programs, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    source = "import subprocess, sys; subprocess.run([sys.executable, '-c', 'print(42)'])"
    done = programs.lumen("run", "--", str(tmp_path / "bare/bin/python"), "-c", source, quiet=False)
    (notice,) = done.stderr.splitlines()
    assert done.stdout == "42\n"
    assert "bare/bin/python is not recorded, because Lumen is not installed" in notice


def in_a_shell(command):
    return ["sh", "-c", '"$@"; exit $?', "sh", *command]


@posix_only
@pytest.mark.parametrize("launch", [list, in_a_shell])
def test_it_says_once_that_nothing_was_recorded_and_not_to_a_helper(launch, programs, record, ask):
    record(ask)  # an earlier command's
    source = """
        import os, subprocess, sys
        helper = subprocess.run([sys.executable, "-c", "pass"], capture_output=True)
        if os.fork() == 0:
            sys.exit()
        os.wait()
        try:
            os.wait()
        except ChildProcessError:
            print("no other child", helper.stderr)
        sys.exit(7)
    """
    done = programs.lumen("run", "--", *launch(programs.write(source, prelude="")), status=7)
    (notice,) = done.stderr.splitlines()
    assert done.stdout == "no other child b''\n"
    assert notice.startswith("lumen: nothing was recorded in ") and notice.endswith("lumen doctor")


@posix_only
def test_it_says_so_of_a_command_with_no_python_unless_lumen_is_off(programs, tmp_path):
    done = programs.lumen("run", "--", "sh", "-c", "echo out; kill $$", status=-signal.SIGTERM)
    assert (done.stdout, done.stderr.count("nothing was recorded"), list(tmp_path.iterdir())) == ("out\n", 1, [])
    programs.lumen("run", "--", "true", LUMEN_ENABLED="false")


@posix_only
@pytest.mark.parametrize("launch", [list, in_a_shell])
@pytest.mark.parametrize(
    "work",
    [
        "with lumen_otel.trace('job'): refund()",
        "atexit.register(refund)",
        "subprocess.run([sys.executable, '-c', 'import lumen_otel; lumen_otel.tool(lambda: 1)()'])",
        "lumen_otel.event('thinking.decision', 'Refund it')",
    ],
)
def test_it_is_silent_when_any_process_has_recorded(work, launch, programs):
    source = f"import atexit, subprocess, sys, lumen_otel\nrefund = lumen_otel.tool(lambda: 1)\n{work}"
    assert programs.lumen("run", "--", *launch(programs.write(source, prelude=""))).stderr == ""


def test_it_is_silent_when_the_program_records_to_its_own_directory(programs):
    source = "import lumen_otel; lumen_otel.instrument(trace_dir='own'); lumen_otel.tool(lambda: 1)()"
    assert programs.lumen("run", "--", sys.executable, "-c", source).stderr == ""


@posix_only
def test_a_command_that_could_not_start_gets_only_its_error(programs, tmp_path):
    (script := tmp_path / "agent.sh").write_text("#!/no/such/shell\n")
    script.chmod(0o755)
    (line,) = programs.lumen("run", "--", str(script), status=127).stderr.splitlines()
    assert line.endswith("the interpreter on its first line was not found")


@posix_only
def test_the_watcher_lets_go_of_standard_error_once_something_is_recorded(programs):
    agent = programs.write("import lumen_otel; lumen_otel.tool(lambda: 1)()", prelude="")
    command = [*LUMEN, "run", "--", "sh", "-c", '"$@"; exec 2>&-; read line', "sh", *agent]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as running:
        assert select.select([running.stderr], [], [], 100)[0]
        assert (running.stderr.read(), running.poll()) == (b"", None)


def test_an_isolated_python_is_reported(programs):
    assert "with -S" in programs.lumen("run", sys.executable, "-uS", "-c", "pass", quiet=False).stderr


@posix_only
def test_the_command_gets_the_default_sigpipe(programs):
    programs.lumen("run", "--", "sh", "-c", "kill -PIPE $$", status=-signal.SIGPIPE)


def test_nothing_starts_with_a_bad_setting_or_command(programs):
    assert "no-such-program: command not found" in programs.lumen("run", "--", "no-such-program", status=127).stderr
    done = programs.lumen("run", "--", sys.executable, "-c", "print(1)", status=2, LUMEN_CONTENT_CAPTURE="some")
    assert (done.stdout, "LUMEN_CONTENT_CAPTURE=some" in done.stderr) == ("", True)


def test_help_and_run_load_nothing_heavy(programs):
    source = "import sys, lumen_otel.cli.commands.run; lumen_otel.cli.main(['--help'], standalone_mode=False)"
    loaded = programs.execute([sys.executable, "-c", source + "; print(*sys.modules)"]).stdout.split()
    assert not {"rich", "opentelemetry", "openai", "lumen_otel.analysis"} & set(loaded)


def test_the_demo_keeps_to_itself_and_its_suggestions_work(programs, provider, collector, lumen, tmp_path):
    (tmp_path / "lumen.toml").write_text(f'otlp_endpoint = "{collector.url}"\ntrace_dir = "real"')
    theirs = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "http_proxy": provider.url, "LUMEN_ENABLED": "false"}
    printed = programs.lumen("demo", "--no-open", **theirs).stdout
    assert all(words in " ".join(printed.split()) for words in ("scripted", "no money", "refund(order='A1')"))
    assert (provider.requests, collector.requests, lumen.json("traces")) == ([], [], [])
    suggested = [shlex.split(line, comments=True)[1:] for line in printed.splitlines() if "--trace-dir" in line]
    assert ["$0.00" in lumen.text(*command) for command in suggested if command[0] != "dashboard"] == [True] * 3


def test_the_demo_crashes_and_resumes_where_it_is_told_to_record(programs, recordings):
    printed = programs.lumen("demo", LUMEN_TRACE_DIR="traces").stdout
    crashed, resumed, tried = recordings.runs
    assert [step.name for step in resumed.steps] == [step.name for step in crashed.steps] + ["gpt-4o"]
    assert (crashed.status, resumed.status) == ("crashed", "completed")
    assert [step.name for step in resumed.steps if not step.replayed] == ["book_pickup", "gpt-4o"]
    assert printed.count("paid $42.50 back") == 1 and f"${crashed.total_cost_usd:.5f} was not spent" in printed
    assert [step.name for step in tried.steps] == ["gpt-4o-mini"] * 5
    assert "differed at 1 of 5 steps" in printed and "too few runs" in printed


def test_the_scripted_model_answers_from_the_conversation():
    request = {"model": "m", "messages": [{"role": "user", "content": "Where is B7?"}]}
    first, again = (completion(request)["choices"][0]["message"] for _ in range(2))
    assert first == again
    assert first["tool_calls"][0]["function"] == {"name": "lookup", "arguments": '{"order": "B7"}'}


def test_killing_lumen_run_kills_its_command(programs):
    command = programs.write("print('started', flush=True); input(); print('survived')", prelude="")
    theirs, ours = os.pipe()
    with subprocess.Popen([*LUMEN, "run", "--", *command], stdin=theirs, stdout=subprocess.PIPE, text=True) as lumen:
        assert lumen.stdout.readline() == "started\n"
        lumen.kill()
        lumen.wait()
        os.write(ours, b"\n")
        assert lumen.stdout.read() == ""
    os.close(theirs)
    os.close(ours)
