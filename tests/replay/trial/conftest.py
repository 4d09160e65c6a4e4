import itertools
import json
import shutil
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

import pytest

from lumen_otel.cli.handover import Handover
from lumen_otel.cli.launch import recording_environment
from lumen_otel.core.config import load_settings
from lumen_otel.distro.launch_command import command_variable
from lumen_otel.recording.program import COMMAND_VARIABLE
from lumen_otel.replay.execution import staged
from lumen_otel.replay.plan import Plan, TrialOptions
from lumen_otel.replay.script import Script
from lumen_otel.replay.trial.result import result_of
from lumen_otel.sources.directory.source import TraceDirectory
from tests.support import replies
from tests.support.programs import LUMEN
from tests.support.servers import Provider


def try_run(script, environment, launch):
    """One re-run of a trial. Many may go at once."""
    with staged(script, environment) as (shared, environment, held):
        return result_of(script, shared, launch(environment, held))


def obedient_model(request):
    """It makes the calls that its prompt lists, such as "lookup:A1 refund:A1", one in each turn."""
    body = request.json
    first, turn = body["messages"][0], sum(message["role"] == "tool" for message in body["messages"])
    calls = [word.split(":") for word in first["content"].split() if ":" in word and first["role"] == "system"]
    tools = [(name, {"order": order}) for name, order in calls[turn : turn + 1]]
    if body.get("stream"):
        return replies.chat_stream(tools=tools, model=body["model"])
    return replies.chat(tools=tools, model=body["model"], prompt=20, completion=8)


class Bench:
    """Records a program, and tries it again. Each try checks that it changed no file and posted nothing."""

    def __init__(self, folder, model, api):
        self.folder, self.model, self.api = folder, model, api
        self._ids = itertools.count()

    def write(self, source, name="agent.py"):
        (self.folder / name).write_text("import shop\n" + textwrap.dedent(source))
        return [sys.executable, name]

    def record(self, command, status=0, **variables):
        """Returns the newest run."""
        self.command, named = command, {COMMAND_VARIABLE: command_variable(command)}
        environment = {**recording_environment(load_settings()), **named, **variables}  # as `lumen run` makes it
        done = subprocess.run(command, env=environment, input=b"Refund A1\n", timeout=120)
        assert done.returncode == status
        return next(run for run in self.runs() if run.steps)

    def runs(self):
        """Newest first."""
        return sorted(TraceDirectory(load_settings().trace_dir).runs(), key=lambda run: -run.start_ns)

    def run(self, name):
        return TraceDirectory(load_settings().trace_dir).find(name)

    def attempt(self, run, variables=None, allow=(), **options):
        settings = load_settings()
        options = TrialOptions(**{"id": f"trial-{next(self._ids)}", "max_cost_usd": 1.0, **options})
        plan = {"mode": "trial", "trial": options, "hands_over": True, "allow": allow}
        script = Script(Plan(run=run.trace_id, trace_dir=settings.trace_dir, **plan))
        script.check_decided()
        launch = Handover(script, self.command, {}, settings).launch if script.plan.hands_over else self._launch
        with self._without_side_effects():
            return try_run(script, {**recording_environment(settings), **(variables or {})}, launch)

    def lumen_try(self, run, *options):
        command = [*LUMEN, "try", run.trace_id, *options, "--format", "json", "--", *self.command]
        with self._without_side_effects():
            done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, timeout=120)
        (tried,) = json.loads(done.stdout)["runs"]
        return tried

    @contextmanager
    def _without_side_effects(self):
        files = self._files()
        self.model.requests.clear()
        self.api.requests.clear()
        yield
        assert self._files() == files
        assert [request.path for request in self.api.requests if request.method != "GET"] == []

    def _launch(self, environment, descriptors):
        done = subprocess.run(self.command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=120)
        self.output = done.stdout.decode()
        sys.stderr.write(done.stderr.decode())
        assert b"Lumen failed" not in done.stderr
        return done.returncode

    def _files(self):
        own = Path(load_settings().trace_dir)
        paths = (path for path in self.folder.rglob("*") if own not in path.parents and "__pycache__" not in path.parts)
        return {path: path.is_file() and path.read_bytes() for path in paths}


@pytest.fixture
def bench(programs, provider, monkeypatch, tmp_path):
    shutil.copytree(Path(__file__).with_name("programs"), tmp_path, dirs_exist_ok=True)
    provider.respond = obedient_model
    monkeypatch.setenv("PROMPT", "lookup:A1 refund:A1")
    with Provider() as api:
        api.respond = lambda request: replies.json_reply({"path": request.path})
        monkeypatch.setenv("API", api.url)
        yield Bench(tmp_path, provider, api)
