"""A support desk's work on one question: a row, an API, a retriever, and a model that calls a tool."""

import json
import os
import random
import urllib.parse
import urllib.request
import uuid

from langchain_core.documents import Document
from langchain_core.retrievers import BaseRetriever
from openai import OpenAI
from psycopg_pool import ConnectionPool

from lumen_otel import recorded, tool

REFUND = {"name": "refund", "parameters": {"type": "object", "properties": {"order": {"type": "string"}}}}


def fetch(path, form=None, **headers):
    body = form and urllib.parse.urlencode(form).encode()
    with urllib.request.urlopen(urllib.request.Request(os.environ["API"] + path, body, headers)) as response:
        return json.load(response)


settings = fetch("/settings")
client = OpenAI(max_retries=0)
pool = ConnectionPool(os.environ["DATABASE"], min_size=2, open=False)


@recorded
def last_order(customer):
    with pool.connection() as connection:
        (number,) = connection.execute("select txid_current()").fetchone()
    return f"{customer}-{number}"


class Policies(BaseRetriever):
    def _get_relevant_documents(self, query, *, run_manager):
        with pool.connection() as connection:
            (version,) = connection.execute("select txid_current()").fetchone()
        return [Document(f"Policy {version} on {query}")]


@tool
def refund(order):
    return fetch("/refunds", {"order": order})


def answer(customer, question):
    ticket = f"{uuid.uuid4().hex[:8]}, variant {random.randint(1, 1000)}"
    order = last_order(customer)
    token = fetch("/oauth/token", {"grant_type": "client_credentials"})["access_token"]
    parcel = fetch(f"/parcels/{order}", authorization=f"Bearer {token}")
    (policy,) = Policies().invoke(question)
    messages = [{"role": "user", "content": f"{order} {settings} {parcel} {policy.page_content} {ticket}"}]
    while True:
        options = {"model": "gpt-4o-mini", "tools": [{"type": "function", "function": REFUND}]}
        message = client.chat.completions.create(messages=messages, **options).choices[0].message
        if not message.tool_calls:
            return {"order": order, "parcel": parcel, "policy": policy.page_content, "answer": message.content}
        (call,) = message.tool_calls
        result = json.dumps(refund(**json.loads(call.function.arguments)))
        messages += [message.to_dict(), {"role": "tool", "tool_call_id": call.id, "content": result}]
