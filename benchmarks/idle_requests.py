"""Measure what Lumen adds to a served request that makes no step: CPU, memory and bytes on disk.

Processes with and without Lumen take turns, and call the app where its server holds it, with no socket between.
Flask and FastAPI are measured too where they are installed.
"""

import argparse
import asyncio
import gc
import io
import multiprocessing
import statistics
import sys
import tempfile
import time
import tracemalloc
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.util import setup_testing_defaults

import uvicorn

import lumen_otel

MAX_ADDED_MICROSECONDS = 50
MAX_GROWTH_KILOBYTES = 100
REQUESTS_IN_A_TURN = 1000
WARM_UP = 300
BODY = b'{"question": "%b"}' % (b"?" * 1000)
HEADERS = {
    "host": "shop.example",
    "content-type": "application/json",
    "content-length": str(len(BODY)),
    **{f"x-header-{number}": "a value" for number in range(10)},
}


def plain_wsgi(environ, start_response):
    body = environ["wsgi.input"].read(len(BODY))
    start_response("200 OK", [("Content-Type", "application/json")])
    yield body


async def plain_asgi(scope, receive, send):
    body = (await receive())["body"]
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"application/json")]})
    await send({"type": "http.response.body", "body": body})


def flask_app():
    import flask

    app = flask.Flask(__name__)
    app.post("/orders/<int:id>")(lambda id: flask.request.get_data())
    return app


def fastapi_app():
    import fastapi

    app = fastapi.FastAPI()

    @app.post("/orders/{id}")
    async def order(id: int, request: fastapi.Request):
        return fastapi.Response(await request.body())

    return app


# Each gives a function that serves so many requests.


@contextmanager
def under_wsgiref(app):
    environ = {f"HTTP_{name.upper().replace('-', '_')}": value for name, value in HEADERS.items()}
    environ |= {"REQUEST_METHOD": "POST", "PATH_INFO": "/orders/7", "CONTENT_LENGTH": str(len(BODY))}
    setup_testing_defaults(environ)

    def serve(count):
        for _ in range(count):
            result = server.get_app()({**environ, "wsgi.input": io.BytesIO(BODY)}, lambda status, headers: print)
            assert b"".join(result) == BODY
            result.close()

    with WSGIServer(("127.0.0.1", 0), WSGIRequestHandler, bind_and_activate=False) as server:
        server.set_app(app)
        yield serve


@contextmanager
def under_uvicorn(app):
    config = uvicorn.Config(app, proxy_headers=False, log_config=None)
    config.load()
    headers = [(name.encode(), value.encode()) for name, value in HEADERS.items()]
    scope = {"type": "http", "method": "POST", "path": "/orders/7", "query_string": b"", "headers": headers}

    async def receive():
        return {"type": "http.request", "body": BODY}

    async def send(message):
        assert message.get("body", BODY) == BODY

    async def serve(count):
        for _ in range(count):
            await config.loaded_app({**scope}, receive, send)

    yield lambda count: asyncio.run(serve(count))


def in_a_new_process(measure, *arguments, folder=None):
    """Recording into `folder`, if there is one. Switching Lumen off would leave its tracer provider behind."""

    def child():
        if folder is not None:
            lumen_otel.instrument(trace_dir=folder)
        results.put(measure(*arguments))
        lumen_otel.uninstrument()

    forking = multiprocessing.get_context("fork")
    results = forking.Queue()
    (process := forking.Process(target=child)).start()
    process.join()
    return results.get(timeout=1)


def microseconds(serve):
    serve(WARM_UP)
    start = time.thread_time()
    serve(REQUESTS_IN_A_TURN)
    return (time.thread_time() - start) / REQUESTS_IN_A_TURN * 1e6


def growth_in_kilobytes(serve, requests):
    """From after the first hundredth."""
    tracemalloc.start()
    serve(requests // 100)
    gc.collect()
    before = tracemalloc.get_traced_memory()[0]
    serve(requests)
    gc.collect()
    growth = tracemalloc.get_traced_memory()[0] - before
    tracemalloc.stop()
    return growth / 1000


def measure(serve, rounds, requests):
    with tempfile.TemporaryDirectory() as folder:
        bare, added = [], []
        for _ in range(rounds):
            bare.append(in_a_new_process(microseconds, serve))
            added.append(in_a_new_process(microseconds, serve, folder=folder) - bare[-1])
        growth = in_a_new_process(growth_in_kilobytes, serve, requests, folder=folder)
        written = sum(file.stat().st_size for file in Path(folder).rglob("*") if file.is_file())
    return statistics.median(bare), statistics.median(added), growth, written


def main():
    apps = {
        "WSGI": lambda: under_wsgiref(plain_wsgi),
        "ASGI": lambda: under_uvicorn(plain_asgi),
        "flask": lambda: under_wsgiref(flask_app()),
        "fastapi": lambda: under_uvicorn(fastapi_app()),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("apps", nargs="*", default=[name for name in apps if name.isupper() or find_spec(name)])
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--requests", type=int, default=100_000, help="after which memory must be flat")
    options = parser.parse_args()

    holds = True
    print(f"{'':8} {'bare µs':>8} {'added µs':>9} {'growth kB':>10} {'bytes written':>14}")
    for name in options.apps:
        with apps[name]() as serve:
            bare, added, growth, written = measure(serve, options.rounds, options.requests)
        print(f"{name:8} {bare:8.1f} {added:9.1f} {growth:10.1f} {written:14}", flush=True)
        holds = holds and added < MAX_ADDED_MICROSECONDS and growth < MAX_GROWTH_KILOBYTES and not written
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
