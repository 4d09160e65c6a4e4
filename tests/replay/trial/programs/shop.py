"""What every version of the support agent has: its tools, and its side effects outside them."""

import atexit
import gc
import json
import os
import sqlite3
import urllib.request

from lumen_otel import tool

# The collector's walks through large libraries, as they load and at exit, would double these tests' CPU.
gc.disable()
atexit.register(gc.freeze)

PROMPT = os.environ.get("PROMPT", "Help.")
MODEL = os.environ.get("MODEL", "gpt-4o-mini")


def send(path, body=None, base="API"):
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(os.environ[base] + path, data, {"content-type": "application/json"})
    with urllib.request.urlopen(request) as response:
        return json.load(response)


def chat(messages, **options):
    body = {"model": MODEL, "messages": messages, "max_tokens": 8, **options}
    return send("/chat/completions", body, base="OPENAI_BASE_URL")["choices"][0]["message"]


@tool(readonly=True)
def lookup(order: str):
    """Find an order."""
    return send(f"/orders/{order}")


def refund(order: str):
    """Refund an order."""
    with open("refunds.txt", "a") as file:
        file.write(order + "\n")
    return send("/refunds", {"order": order})


def answer(question):
    """One call that the prompt has no part in, and then the usual loop."""
    chat([{"role": "user", "content": f"Classify: {question}"}])
    messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": question}]
    while calls := (reply := chat(messages)).get("tool_calls"):
        messages.append(reply)
        for call in calls:
            try:
                result = TOOLS[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
            except Exception as error:
                result = str(error)
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": json.dumps(result)})
    return keep(reply["content"])


def keep(text):
    with open("answers.txt", "a") as file:
        file.write(text + "\n")
    with sqlite3.connect("answers.db") as database:
        database.execute("create table if not exists answers (text)")
        database.execute("insert into answers values (?)", [text])
    database.close()
    send("/tickets/close", {"status": "closed"})
    return text


TOOLS = {"lookup": lookup, "refund": refund}
