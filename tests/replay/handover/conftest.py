import itertools
import os
import shutil
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support import replies
from tests.support.processes import named_by, serving
from tests.support.servers import Provider, unused_port


@pytest.fixture
def hosts(monkeypatch, programs, tmp_path):
    """The apps, with the servers of `.ci/environments/hosts.txt` first on the path."""
    folder = Path(named_by("LUMEN_TEST_ENVIRONMENTS", "gunicorn, Flask, FastAPI and Celery"), "hosts", "bin")
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))  # for gunicorn's control socket
    shutil.copytree(Path(__file__).with_name("apps"), tmp_path, dirs_exist_ok=True)


@pytest.fixture
def web_api(monkeypatch):
    """No two of its answers are the same."""
    numbers = itertools.count()
    with Provider() as server:
        server.respond = lambda request: replies.json_reply({"number": next(numbers)})
        monkeypatch.setenv("API", server.url)
        yield server


@pytest.fixture
def in_production(hosts, web_api):
    """A block in which a recorded server runs. It gives a function that posts to it."""

    @contextmanager
    def serve(command, **variables):
        port = unused_port()

        def post(path, body, **headers):
            request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", body.encode(), headers)
            with urllib.request.urlopen(request, timeout=100) as response:
                return response.read().decode()

        post.command = command.format(port=port).split()
        with serving(["lumen", "run", "--", *post.command], port, env={**os.environ, **variables}):
            yield post

    return serve
