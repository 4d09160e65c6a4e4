"""A small shop agent, a model that follows its questions, and `lumen try` on them."""

import json
import sys

import pytest

from lumen_otel.storage.layout import Layout
from lumen_otel.storage.trials import TrialFiles
from tests.support import replies
from tests.support.programs import LUMEN

AGENT = """
import json, os, sys, urllib.request
from lumen_otel import tool, traced_fn

PROMPT = "You are careful."

def chat(messages):
    body = json.dumps({"model": "gpt-4o-mini", "messages": messages, "max_tokens": 100}).encode()
    url, headers = os.environ["OPENAI_BASE_URL"] + "/chat/completions", {"content-type": "application/json"}
    with urllib.request.urlopen(urllib.request.Request(url, body, headers)) as reply:
        return json.load(reply)["choices"][0]["message"]

@tool
def refund(order):
    with open("refunds.log", "a") as ledger:
        ledger.write(order + "\\n")
    return "done"

@traced_fn("support")
def answer(order):
    print("working on", order)
    messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": order}]
    while (message := chat(messages)).get("tool_calls"):
        (call,) = message["tool_calls"]
        result = refund(**json.loads(call["function"]["arguments"]))
        messages += [{"role": "assistant", "content": "Refunding."}, {"role": "user", "content": result}]
    return message["content"]

if __name__ == "__main__":
    for order in sys.argv[1:]:
        answer(order)
"""


def respond(request):
    """It refunds the order that it is asked about, or another if it is told to be wrong."""
    system, question, *later = (message["content"] for message in request.json["messages"])
    if later or system == "Judge.":
        return replies.chat(f"Refunded {question}. {system}", prompt=20, completion=50)
    order = "Z9" if "wrong" in system else question
    return replies.chat(tools=[("refund", {"order": order})], prompt=20, completion=50)


class Shop:
    CALL_USD = 20 * 0.15e-6 + 50 * 0.6e-6
    SCRIPT = (sys.executable, "agent.py")

    def __init__(self, programs, provider):
        self.programs, self.provider, self.folder = programs, provider, programs.folder
        self.files = TrialFiles(Layout(self.folder / "traces"))
        provider.respond = respond
        self.write()

    def write(self, *changes):
        source = AGENT
        for old, new in changes:
            assert old in source
            source = source.replace(old, new)
        self.programs.write(source, prelude="")

    def record(self, *orders, **env):
        self.programs.lumen("run", "--", *self.SCRIPT, *orders, **env)
        self.provider.requests.clear()

    def command(self, *arguments):
        return [*LUMEN, "try", "--format", "json", *arguments]

    def try_(self, *arguments, status=0, **env):
        """The attempts, oldest run first. What was said on standard error is in `said`."""
        done = self.programs.execute(self.command(*arguments), status=status, quiet=False, **env)
        self.said = done.stderr
        if status:
            return None
        self.report, self.trial = json.loads(done.stdout), self.files.trials()[0]
        return self.files.attempts(self.trial)[::-1]

    @property
    def refunds(self):
        return (self.folder / "refunds.log").read_text().splitlines()


@pytest.fixture
def shop(programs, provider):
    return Shop(programs, provider)
