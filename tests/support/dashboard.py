"""The dashboard's real server, and a client for it."""

import threading
import time
from contextlib import contextmanager

import requests
import uvicorn

from lumen_otel.cli.commands.dashboard import _listening
from lumen_otel.core.config import Settings
from lumen_otel.sources.directory.source import TraceDirectory
from lumen_otel.web.app import dashboard
from lumen_otel.web.protection import Access
from tests.support.browser import TOKEN, browser  # noqa: F401


class Site:
    def __init__(self, url, token=None):
        self.url = url
        self.http = requests.Session()
        self.http.trust_env = False
        if token:
            self.http.headers["authorization"] = f"Bearer {token}"

    def request(self, path, method="GET", **options):
        return self.http.request(method, self.url + path, timeout=60, **options)

    def json(self, path, **params):
        response = self.request(f"/api/{path}", params=params)
        assert response.status_code == 200, response.text
        return response.json()


@contextmanager
def served(folder, access=None, source=None, extensions=(), reopen=None, port=0, **settings):
    """The real server on loopback, in a thread of this process."""
    settings = Settings(trace_dir=str(folder), **settings)
    app = dashboard(
        source or TraceDirectory(folder), settings, access or Access(made_token=TOKEN), extensions, reopen=reopen
    )
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, ws="none"))
    with _listening("127.0.0.1", port) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            site = Site(f"http://127.0.0.1:{listener.getsockname()[1]}", None if access else TOKEN)
            while not server.started and thread.is_alive():
                time.sleep(0.01)
            with site.http:
                yield site
        finally:
            server.should_exit = True
            thread.join()
