"""A replay hands any server the recorded request, says whether the response is the recorded one, and stops it."""

import itertools
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from lumen_otel.replay.handover import delivery
from tests.support import replies
from tests.support.processes import eventually
from tests.support.servers import Provider, unused_port

GUNICORN = "gunicorn chat:wsgi -b 127.0.0.1:{port}"
SAME = "POST /ask got 200. The response is the recorded one."
FLASK_APP = """
import sys, chat, flask
app = flask.Flask(__name__)
app.wsgi_app = chat.wsgi
if __name__ == "__main__":
    app.run(port=int(sys.argv[1]), debug=True)
"""
DJANGO_MANAGE = """
import chat
from django.conf import settings
from django.core.management import execute_from_command_line
urlpatterns = []
database = dict(ENGINE="django.db.backends.postgresql", NAME="shop", HOST="127.0.0.1", PORT=chat.os.environ["PORT"])
settings.configure(DEBUG=True, ROOT_URLCONF=__name__, WSGI_APPLICATION="chat.wsgi", DATABASES={"default": database})
execute_from_command_line()
"""
PLAIN_SERVER = """
import sys, threading, urllib.request, chat
from wsgiref.simple_server import make_server
server = make_server("127.0.0.1", int(sys.argv[1]), chat.wsgi)
"""


@pytest.fixture(autouse=True)
def numbered_answers(provider, monkeypatch):
    numbers = itertools.count()
    provider.respond = lambda request: replies.chat(f"answer {next(numbers)}")
    monkeypatch.setattr(delivery, "SCRIPTS_TURN_SECONDS", 0)


@pytest.fixture
def run(in_production, recordings, provider, web_api):
    """The second of three requests that are alike, but for their answers."""
    with in_production(GUNICORN) as post:
        for _ in range(3):
            post("/ask", "Where is it?", authorization="Bearer open-sesame")
    provider.requests.clear()
    web_api.requests.clear()
    return recordings.runs[1].trace_id


def gunicorn():
    return GUNICORN.format(port=unused_port()).split()


def test_every_kind_of_server_is_handed_it_and_a_real_one_on_its_port_gets_nothing(run, lumen, provider, web_api):
    Path("app.py").write_text(FLASK_APP)
    Path("manage.py").write_text(DJANGO_MANAGE)
    Path("plain.py").write_text(PLAIN_SERVER + "server.serve_forever()")
    commands = [
        "uvicorn chat:asgi --port {port}",
        "gunicorn chat:wsgi -b 127.0.0.1:{port} --workers 2 --reuse-port",
        "gunicorn chat:wsgi -b unix:app.sock",
        "flask run --port {port}",
        "python app.py {port}",
        "python manage.py runserver 127.0.0.1:{port}",
        "python plain.py {port}",
        "uwsgi --http-socket 127.0.0.1:{free} --module chat:wsgi --master --enable-threads",
    ]
    with Provider() as real:
        for command in commands if sys.platform == "linux" else commands[:-1]:
            words = command.format(port=real.server_port, free=unused_port()).split()
            done = lumen("replay", run, "--", *words, PORT=str(real.server_port))
            assert (command, done.stdout) == (command, '{"answer": "answer 1"}\n')
            assert SAME in done.stderr and "refused" not in done.stderr, command
            assert (f"Port {real.server_port} is not free" in done.stderr) == ("plain" in command or "reuse" in command)
        assert real.requests == provider.requests == web_api.requests == []
    assert not Path("app.sock").exists()


def test_a_response_that_differs_is_shown_with_the_headers_that_were_left_out(run, lumen):
    changed = lumen("replay", run, "--", *gunicorn(), status=3, PREFIX="Well, ")
    assert (
        'differs from the recording at body.answer\n  recorded: "answer 1"\n  now:      "Well, answer 1"'
        in changed.stderr
    )
    refused = lumen("replay", run, "--", *gunicorn(), status=3, KEY="Bearer new")
    assert "These headers were not stored: authorization. To give one, add --header" in refused.stderr
    Path("secret").write_text("Authorization: Bearer new\n")
    assert SAME in lumen("replay", run, "--header", "@secret", "--", *gunicorn(), KEY="Bearer new").stderr
    assert "hunter2" not in lumen("replay", run, "--header", "hunter2", "--", "true", status=2).output

    forked = lumen("replay", run, "--live-from", "1", "--header", "Authorization: new", "--", *gunicorn(), KEY="new")
    assert forked.stdout == '{"answer": "answer 3"}\n' and "Then 1 step ran for real" in forked.stderr


def test_a_command_that_cannot_serve_it_ends_with_the_reason(run, lumen, monkeypatch):
    closed_port = str(unused_port())
    died = lumen("replay", run, "--", *gunicorn(), status=3, NEEDS_DATABASE=closed_port)
    assert f"connects to 127.0.0.1:{closed_port}" in died.stderr and "open that at its first use" in died.stderr
    survived = lumen("replay", run, "--", *gunicorn(), "--daemon", WANTS_CACHE=closed_port)
    assert SAME in survived.stderr and "The app went on without." in survived.stderr

    with socket.socket(socket.AF_UNIX) as real:
        real.bind("app.sock")
        inode = os.stat("app.sock").st_ino
        taken = lumen("replay", run, "--", "gunicorn", "chat:wsgi", "-b", "unix:app.sock", status=3)
        assert "would replace the socket" in taken.stderr and os.stat("app.sock").st_ino == inode

    assert "ended with status 1 and served nothing" in lumen("replay", run, "--", "false", status=1).stderr
    monkeypatch.setattr(delivery, "PATIENCE_SECONDS", 2)
    Path("plain.py").write_text("import socket; socket.create_server(('127.0.0.1', 0)).accept()")
    without_lumen = lumen("replay", run, "--", "sh", "-c", "python -S plain.py", status=1).stderr
    assert "served nothing in 2 s, and was stopped" in without_lumen and "loaded Lumen" in without_lumen


def test_a_script_that_sends_the_request_itself_is_left_alone(run, lumen, monkeypatch, capfd):
    monkeypatch.setattr(delivery, "SCRIPTS_TURN_SECONDS", 60)
    Path("direct.py").write_text("import chat; print(chat.work('/ask', 'Where is it?', None)[1].decode())")
    Path("client.py").write_text(
        PLAIN_SERVER + "threading.Thread(target=server.serve_forever, daemon=True).start()\n"
        "print(urllib.request.urlopen(f'http://127.0.0.1:{sys.argv[1]}/ask', b'Where is it?').read().decode())"
    )
    for options, script in (([], "direct.py"), ([], "client.py"), (["--no-input"], "client.py")):
        capfd.readouterr()
        done = lumen("replay", run, *options, "--", "python", script, str(unused_port()))
        assert (capfd.readouterr().out, done.stdout) == ('{"answer": "answer 1"}\n', "")
        assert "Replayed 1 model call" in done.stderr


def test_a_scripts_mock_server_is_not_taken_for_the_app(run, lumen):
    Path("mocked.py").write_text("""
import chat, http.server
with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as mock:
    mock.handle_request()
chat.work("/ask", "Where is it?", None)
""")
    done = lumen("replay", run, "--", "python", "mocked.py")
    assert "Replayed 1 model call" in done.stderr and "differs" not in done.stderr


def test_work_after_the_response_is_waited_for(in_production, lumen):
    with in_production(GUNICORN) as post:
        post("/later", "Hello")
        eventually(lambda: [step["status"] for step in lumen.json("show", "last")["steps"]] == ["ok", "ok"], "both")
    assert "Replayed 2 model calls" in lumen("replay", "last", "--", *post.command).stderr


def test_a_crashed_request_is_resumed_without_doing_anything_twice(in_production, lumen, provider):
    with in_production("uvicorn chat:asgi --port {port}", CRASH="1") as post:
        post("/ask", "A1")
        with pytest.raises(OSError):
            post("/refund", "A1")
    done = lumen("resume", "last", "--", *post.command)
    assert (done.stdout, Path("refunds").read_text()) == ('{"answer": "answer 1answer 2"}\n', "A1")
    assert len(provider.requests) == 3
    assert "The response is the recorded one." in lumen("replay", "last", "--", *post.command).stderr


def test_a_celery_task_runs_with_no_broker(hosts, lumen, provider, web_api):
    Path("tasks.py").write_text("""
import celery, chat
app = celery.Celery(broker=chat.os.environ["BROKER"], backend=chat.os.environ.get("BACKEND"))

@app.task(name="summarise")
def summarise(text, *, times):
    answer = chat.os.environ.get("PREFIX", "") + chat.ask(text)
    archive.delay(answer)
    return [answer] * times

@app.task(name="archive")
def archive(answer):
    pass

if __name__ == "__main__":
    from celery.contrib.testing.worker import start_worker
    with start_worker(app, perform_ping_check=False):
        summarise.delay("A long text.", times=2).get(interval=0.05)
""")
    recording = {**os.environ, "BROKER": "memory://", "BACKEND": "cache+memory://"}
    subprocess.run(["lumen", "run", "--", "python", "tasks.py"], env=recording, check=True, timeout=100)
    gone = f"redis://127.0.0.1:{unused_port()}"
    worker = ["replay", "last", "--", "celery", "-A", "tasks", "worker"]
    done = lumen(*worker, BROKER=gone, BACKEND=gone)
    assert json.loads(done.stdout) == ["answer 0", "answer 0"] and "The result is the recorded one." in done.stderr
    assert "differs from the recording at result[0]" in lumen(*worker, status=3, BROKER=gone, PREFIX="So, ").stderr
    assert len(provider.requests) == 1
