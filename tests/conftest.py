import gc
import logging
import os
import sys

import httpx
import pytest

import lumen_otel
from lumen_otel.core import faults
from lumen_otel.core.system.git_head import COMMIT_VARIABLES
from tests.support.programs import Programs
from tests.support.recordings import Recordings
from tests.support.servers import API_KEY, Collector, Provider
from tests.support.telemetry import Telemetry

_WITH_FIXTURES = (
    "cli",
    "clickhouse",
    "environments",
    "events",
    "jaeger",
    "llama",
    "model_hosts",
    "rerunning",
    "rotel",
    "websocket_provider",
)
pytest_plugins = [f"tests.support.{name}" for name in _WITH_FIXTURES]

_SETTINGS = (
    "LUMEN_",
    "OTEL_",
    "OPENAI_",
    "ANTHROPIC_",
    "LANGSMITH_",
    "LANGCHAIN_",
    "PYTEST_ADDOPTS",
    *COMMIT_VARIABLES,
)
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every program that a test starts compiles Lumen again


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than there are cores, since tests of timeouts and kills spend their time waiting."""
    return (yield) + 1


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What collection imports lives to the end, so the garbage collector need never walk through it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol():
    """A test's garbage is finalised now, not in a later test, and no later collection pauses to walk what is left."""
    try:
        return (yield)
    finally:
        gc.collect()
        gc.freeze()


_STARTS_PROCESSES = {
    *("programs", "browser", "demo", "pytester"),
    *("clickhouse", "jaeger", "llama", "needs_redis", "rotel"),
}


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if not _STARTS_PROCESSES.isdisjoint(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """No setting or proxy of the developer's applies, and a fault that Lumen swallowed fails the test."""
    for name in list(os.environ):
        if (name.startswith(_SETTINGS) and not name.startswith("LUMEN_TEST_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    # Each new HTTP client would spend 50 ms reading the machine's root certificates. Tests of TLS bring their own.
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setenv("SSL_CERT_DIR", str(tmp_path))
    monkeypatch.setattr(sys, "orig_argv", [])  # or a run in this process would keep how pytest was started
    monkeypatch.chdir(tmp_path)
    faults.counts.clear()
    logging.getLogger("lumen_otel").setLevel(logging.DEBUG)
    yield
    lumen_otel.uninstrument()
    assert not [kind for kind in faults.counts if kind.startswith("internal")]


@pytest.fixture
def provider(monkeypatch):
    """The scripted model server, which both SDKs use by default, in child processes too."""
    with Provider() as server:
        for vendor, path in (("OPENAI", "/v1"), ("ANTHROPIC", "")):
            monkeypatch.setenv(f"{vendor}_BASE_URL", server.url + path)
            monkeypatch.setenv(f"{vendor}_API_KEY", API_KEY)
        yield server


@pytest.fixture
def collector():
    with Collector() as server:
        yield server


@pytest.fixture
def shop():
    """An ordinary web API."""
    from tests.support.shop_api import Shop  # which imports clients that some environments lack

    with Shop() as server:
        yield server


@pytest.fixture
def api(shop):
    with httpx.Client(base_url=shop.url) as client:
        yield client


@pytest.fixture
def recordings(tmp_path):
    return Recordings(tmp_path / "traces")


@pytest.fixture
def programs(tmp_path, provider):
    return Programs(tmp_path)


@pytest.fixture
def instrumented(provider, caplog):
    """Call it to record this process. Anything logged at warning level then fails the test, unless cleared."""

    def start(provider_options=None, **arguments):
        telemetry = Telemetry(**(provider_options or {}))
        lumen_otel.instrument(tracer_provider=telemetry.provider, **arguments)
        return telemetry

    yield start
    assert [record.getMessage() for record in caplog.get_records("call") if record.levelno >= logging.WARNING] == []


@pytest.fixture
def telemetry(instrumented):
    return instrumented()
