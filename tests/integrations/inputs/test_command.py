"""A run keeps its command, folder and commit, and advice spells the command as it can be pasted."""

import os
import random
import re
import subprocess
import sys

import pytest

import lumen_otel
from lumen_otel.core.system import shell
from lumen_otel.core.system.git_head import commit_of
from tests.support.programs import INSTRUMENT, LIGHT_PRELUDE, SCRIPTS

AGENT = """
import sys
print(ask(sys.argv[1]).choices[0].message.content)
if "DIE" in os.environ:
    os._exit(9)
ask("Thanks.")
"""
QUESTION = 'Where\'s "my" order?\n$HOME `id` \x1b[31m'
PATH = f"{SCRIPTS}{os.pathsep}{os.environ['PATH']}"


def git(*words, cwd="."):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *words]
    return subprocess.run(command, cwd=cwd, check=True, capture_output=True, text=True).stdout.strip()


def commit(cwd="."):
    git("commit", "--allow-empty", "--no-gpg-sign", "-m", "one more", cwd=cwd)
    return git("rev-parse", "HEAD", cwd=cwd)


def paste(command, cwd):
    return subprocess.run(["bash", "-c", command], cwd=cwd, env={**os.environ, "PATH": PATH}, capture_output=True)


def test_advice_can_be_pasted_from_any_folder(programs, provider, lumen, monkeypatch, tmp_path):
    git("init")
    recorded_at = commit()
    programs.write(AGENT, "my agent.py", LIGHT_PRELUDE)
    programs.lumen("run", "--", "python", "my agent.py", QUESTION, status=9, DIE="1", PATH=PATH)
    shown = lumen.json("show", "last", "--input", "1")
    assert shown["content"]["request"] == {
        "command": shell.join(["python", "my agent.py", QUESTION]),
        "folder": str(tmp_path),
    }
    assert lumen.json("show", "last")["commit"] == recorded_at
    assert f"input 1 command at commit {recorded_at[:8]}  python 'my agent.py'" in lumen.text("show", "last")

    refused = lumen("resume", "last", status=2).stderr
    assert (
        refused.splitlines()[-1].strip().startswith(f"lumen resume {shown['trace_id'][:8]} -- python 'my agent.py' $")
    )
    (elsewhere := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(elsewhere)
    [finding] = lumen.json("diagnose", "last", "--trace-dir", "../traces")["findings"]
    assert paste(finding["fix"].partition(": ")[2], elsewhere).returncode == 0
    assert [request.json["messages"][0]["content"] for request in provider.requests] == [QUESTION, "Thanks."]

    monkeypatch.chdir(tmp_path)
    exported = lumen.text("export", "last", "-o", "run.jsonl")
    assert paste(re.search("lumen replay .*", exported)[0], tmp_path).returncode == 0
    now = commit()
    changed = programs.lumen("replay", "last", "--", sys.executable, "my agent.py", "Other.", status=3)
    assert f"recorded at commit {recorded_at[:8]}, and this folder is at {now[:8]}" in changed.stderr
    assert len(provider.requests) == 2


def test_the_stock_launcher_keeps_the_command_without_its_credentials(programs, recordings, lumen):
    programs.write(AGENT, prelude=LIGHT_PRELUDE)
    command = ["python", "agent.py", "Hello.", "--password", "hunter2hunter2"]
    stopped = programs.execute([*INSTRUMENT, *command], status=1, PATH=PATH, LUMEN_MAX_ITERATIONS="1")
    assert f"lumen resume {recordings.run.trace_id[:8]} -- python agent.py Hello. --password " in stopped.stderr
    assert b"hunter2" not in recordings.every_byte() and "hunter2" not in stopped.stderr
    assert "lumen replay" in (again := lumen.text("replay", "last").splitlines()[-1]) and "Hello. --password" in again
    masked = lumen("resume", "last", "--", *command[:-1], "[masked:credential]", status=2)
    assert "Put the real value in its place" in masked.stderr


def test_a_page_names_nobodys_home(ask, lumen, monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "orig_argv", ["/home/ann/.venv/bin/python", "/home/ann/desk/agent.py", "Hello."])
    lumen_otel.instrument()
    ask()
    lumen_otel.uninstrument()
    assert "run.html -- python agent.py Hello." in lumen.text("export", "last", "-o", "run.html", "--no-open")
    page = (tmp_path / "run.html").read_text()
    assert "/ann" not in page and str(tmp_path) not in page


@pytest.mark.parametrize("setting", [{"LUMEN_CONTENT_CAPTURE": "metadata_only"}, {"LUMEN_RECORD_IO": "false"}])
def test_no_command_is_kept_where_io_is_not(programs, recordings, setting):
    programs.lumen(
        "run", "--", *programs.write("ask(); input()", prelude=LIGHT_PRELUDE), "planted", status=1, **setting
    )
    assert recordings.run.inputs == [] and b"planted" not in recordings.every_byte()


def test_the_commit_is_read_as_git_gives_it(tmp_path, monkeypatch):
    (repository := tmp_path / "repository").mkdir()
    (inner := repository / "a" / "b").mkdir(parents=True)
    git("init", cwd=repository)
    monkeypatch.setenv("GIT_COMMIT", "abc1234")
    assert commit_of(str(tmp_path)) == "abc1234"
    first = commit(repository)
    assert commit_of(str(inner)) == first
    git("pack-refs", "--all", cwd=repository)
    assert commit_of(str(inner)) == first
    git("worktree", "add", "-b", "lane/x", "../tree", cwd=repository)
    assert commit(tmp_path / "tree") == commit_of(str(tmp_path / "tree")) != first
    git("checkout", "--detach", cwd=repository)
    assert commit(repository) == commit_of(str(repository))


def test_any_words_come_back_from_the_shell_as_they_were():
    choose = random.Random(18)
    words = ["".join(choose.choices("a1 '\"\\$`!\n\t\x1b\x7f é\u202e*;&", k=choose.randrange(8))) for _ in range(300)]
    line = shell.join(["printf", r"%s\0", *words])
    assert line.isprintable()
    assert paste(line, ".").stdout.decode().split("\0")[:-1] == words


def test_a_key_that_a_model_call_shows_to_be_one_is_masked_in_later_runs_commands(programs, lumen):
    key = "q7Zp2Lm9Xc4Vb8Nr1Ts6"
    source = """
    import sys, lumen_otel
    from lumen_otel.recording import current
    for _ in range(2):
        with lumen_otel.trace("job"):
            lumen_otel.tool(lambda: None)()
        current.recorder.destination.masker.add_secret(sys.argv[1])
    """
    programs.write(source, prelude="")
    programs.lumen("run", "--", "python", "agent.py", key, PATH=PATH)
    command = lumen.json("show", "last", "--input", "1")["content"]["request"]["command"]
    assert command.startswith("python agent.py ") and key not in command
