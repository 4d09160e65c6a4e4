"""One small app for every server. Variables stand for changes to its code."""

import asyncio
import json
import os
import signal
import socket
import threading
import time
import urllib.request
from contextlib import suppress

from lumen_otel import tool


def ask(text):
    body = json.dumps({"model": "gpt-4o-mini", "messages": [{"role": "user", "content": text}]}).encode()
    url, headers = os.environ["OPENAI_BASE_URL"] + "/chat/completions", {"content-type": "application/json"}
    with urllib.request.urlopen(urllib.request.Request(url, body, headers)) as reply:
        return json.load(reply)["choices"][0]["message"]["content"]


@tool
def refund(order):
    with open("refunds", "a") as file:
        file.write(order)


with urllib.request.urlopen(os.environ["API"] + "/settings") as response:
    settings = json.load(response)

if os.environ.get("NEEDS_DATABASE"):
    socket.create_connection(("127.0.0.1", int(os.environ["NEEDS_DATABASE"])))
if os.environ.get("WANTS_CACHE"):
    import asyncpg
    import psycopg2.pool
    import sqlalchemy
    from langgraph.checkpoint.postgres import PostgresSaver
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
    from langgraph.store.postgres import AsyncPostgresStore, PostgresStore

    async def open_pools(url):
        psycopg2.pool.ThreadedConnectionPool(2, 4, url)
        await asyncpg.create_pool(url)
        sqlalchemy.MetaData().create_all(sqlalchemy.create_engine(url))
        for kind in (PostgresSaver, PostgresStore):
            with kind.from_conn_string(url) as opened:
                opened.setup()
        for kind in (AsyncPostgresSaver, AsyncPostgresStore):
            async with kind.from_conn_string(url, pipeline=True) as opened:
                await opened.setup()

    asyncio.run(open_pools(f"postgresql://shop@127.0.0.1:{os.environ['WANTS_CACHE']}/shop"))
    with suppress(OSError):
        socket.create_connection(("127.0.0.1", int(os.environ["WANTS_CACHE"])))


def work(path, question, key):
    if key != os.environ.get("KEY", key):
        return 401, b'{"error": "who are you?"}'
    answer = ask(f"{settings} {question}")
    if path == "/refund":
        refund(question)
        if os.environ.get("CRASH"):
            os.kill(os.getpid(), signal.SIGKILL)
        answer += ask("Say that it is done.")
    if path == "/later":
        threading.Thread(target=lambda: (time.sleep(0.2), ask("Sum it up.")), daemon=True).start()
    return 200, json.dumps({"answer": os.environ.get("PREFIX", "") + answer}).encode()


def wsgi(environ, start_response):
    question = environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"])).decode()
    status, body = work(environ["PATH_INFO"], question, environ.get("HTTP_AUTHORIZATION"))
    start_response(f"{status} Status", [("content-type", "application/json")])
    return [body]


async def asgi(scope, receive, send):
    if scope["type"] == "http":
        question = (await receive())["body"].decode()
        status, body = await asyncio.to_thread(work, scope["path"], question, None)
        headers = [(b"content-type", b"application/json")]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})
