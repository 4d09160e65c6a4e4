"""In a replay no driver reaches a real server, and a debugger still works."""

import json
import shutil
from pathlib import Path

import pytest

from tests.limits.redis_server import running_redis
from tests.support.postgres import running_postgres
from tests.support.processes import on_path


@pytest.fixture
def postgres():
    with running_postgres() as url:
        yield url


def test_no_driver_reaches_its_server_unless_it_is_allowed(environment, programs, postgres, tmp_path):
    on_path("redis-server")
    shutil.copy(Path(__file__).with_name("drivers.py"), tmp_path)
    with running_redis(tmp_path) as redis:
        command = [environment("hosts").path / "bin/python", "drivers.py", postgres, redis]
        done = programs.execute(command, GRPC_VERBOSITY="ERROR")
    seen = json.loads(done.stdout)
    assert len(seen) == 18
    for name, (refusal, reached_when_sealed, reached_when_allowed) in seen.items():
        assert (name, reached_when_sealed, reached_when_allowed) == (name, 0, 1)
        assert refusal.startswith("drivers.py:") and ("connects to 127.0.0.1:" in refusal or "runs echo" in refusal)


def test_a_debugger_starts_its_adapter_and_connects_to_it(environment, programs, record):
    run, _ = record(lambda: None)
    programs.write("import debugpy; print(debugpy.listen(('127.0.0.1', 0))[0])", name="debugged.py", prelude="")
    command = [environment("hosts").path / "bin/python", "-Xfrozen_modules=off", "debugged.py"]
    done = programs.lumen("replay", run, "--", *command, quiet=False)
    assert done.stdout == "127.0.0.1\n" and "really" not in done.stderr
