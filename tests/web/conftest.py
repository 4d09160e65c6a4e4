import os
from types import SimpleNamespace

import pytest

from lumen_otel.sources.directory.source import TraceDirectory
from tests.support.browser import browser, new_page  # noqa: F401
from tests.support.dashboard import served
from tests.support.programs import Programs


@pytest.fixture
def site(tmp_path):
    with served(tmp_path / "traces") as one:
        yield one


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """What `lumen demo` leaves. Tests must not change it."""
    folder = tmp_path_factory.mktemp("demo")
    (opener := folder / "browser").write_text(f'#!/bin/sh\necho "$1" > "{folder}/opened"\n')
    opener.chmod(0o700)
    browser_command = str(opener) if os.name == "posix" else ""
    printed = Programs(folder).lumen("demo", "-o", "story.html", LUMEN_TRACE_DIR="runs", BROWSER=browser_command).stdout
    crashed, resumed, tried = sorted(TraceDirectory(folder / "runs").runs(), key=lambda run: run.start_ns)
    ids = {"crashed": crashed.trace_id, "resumed": resumed.trace_id, "tried": tried.trace_id}
    return SimpleNamespace(folder=folder, runs=folder / "runs", page=folder / "story.html", printed=printed, **ids)


@pytest.fixture(scope="module")
def demo_site(demo):
    with served(demo.runs) as one:
        yield one


@pytest.fixture
def page(browser):  # noqa: F811
    """Any error, and any request to another origin than the page's, fails the test."""
    with new_page(browser, viewport={"width": 1280, "height": 900}) as page:
        errors = []
        page.requested = []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))
        page.on("request", lambda request: page.requested.append(request.url))
        yield page
        assert errors == []
        assert [url for url in page.requested if not url.startswith(page.url.partition("#")[0])] == []
