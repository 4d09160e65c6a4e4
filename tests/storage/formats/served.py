"""A server's request with its input, a draw, a score and a trial. What `app` sends must never change."""

import os
import random
import shutil
import sys
import tempfile

import openai

import lumen_otel
from lumen_otel.cli import main
from tests.support import replies
from tests.support.serving import call_wsgi

QUESTION = b"Where is order 7?"


def answer(question):
    messages = [{"role": "user", "content": f"Ticket {random.randint(1, 9999)}: {question.decode()}"}]
    return openai.OpenAI().chat.completions.create(model="gpt-4o", messages=messages).choices[0].message.content


def app(environ, start_response):
    text = answer(environ["wsgi.input"].read())
    lumen_otel.score("solved", 1, comment="It was found.")
    start_response("200 OK", [("Content-Type", "text/plain")])
    return [text.encode()]


def record(sample, provider):
    provider.queue(replies.chat("On its way."), replies.chat(None, [("refund", {"order": 7})]))
    sys.orig_argv = []  # it would name this machine's paths
    with tempfile.TemporaryDirectory() as folder:
        os.environ.pop("LUMEN_BUDGET_USD", None)
        lumen_otel.instrument(trace_dir=folder)
        call_wsgi(app, "/orders/7", QUESTION)
        lumen_otel.uninstrument()
        main(["try", "--trace-dir", folder, "--model", "gpt-4o-mini", "--max-cost", "1"], standalone_mode=False)
        shutil.copytree(folder, sample / "served", ignore=shutil.ignore_patterns(".gitignore", "index", "*.spare"))
