"""The pytest plugin: `@pytest.mark.lumen` replays a test from a file beside it, and `--lumen-record` makes it."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:  # every pytest run loads this module, so the rest waits for a marked test
    from lumen_otel.pytest_plugin.run_view import LumenRun
    from lumen_otel.pytest_plugin.session import Session

_SESSION: pytest.StashKey[Session] = pytest.StashKey()
_UNUSABLE: pytest.StashKey[bool] = pytest.StashKey()
_RUNNING: pytest.StashKey[Session] = pytest.StashKey()  # on the config, for hooks that are given no test


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("lumen").addoption(
        "--lumen-record",
        action="store_true",
        help="Run the tests marked `lumen` against real models and tools, and write their recordings.",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "lumen(path=None, strict=False, loose=False, ignore=(), allow=(), record=True): replay the test's model and "
        "tool calls from its recording. --lumen-record makes the recording.",
    )


@pytest.fixture
def lumen_run(request: pytest.FixtureRequest) -> LumenRun:
    """The model and tool calls that a test marked `lumen` has made so far, with what they cost when recorded."""
    if _SESSION not in request.node.stash:
        pytest.fail("The lumen_run fixture needs @pytest.mark.lumen on the test.", pytrace=False)
    from lumen_otel.pytest_plugin.run_view import LumenRun

    return LumenRun(request.node.stash[_SESSION])


def pytest_runtest_setup(item: pytest.Item) -> None:
    """After skip marks are judged, and before any fixture is set up."""
    if item.get_closest_marker("lumen") is None:
        return
    from lumen_otel.pytest_plugin.starting import start_session

    try:
        item.stash[_SESSION] = item.config.stash[_RUNNING] = start_session(item)
    except ValueError as error:
        item.stash[_UNUSABLE] = True
        raise pytest.fail.Exception(str(error), pytrace=False) from None


@pytest.hookimpl(hookwrapper=True)
def pytest_fixture_setup(fixturedef: Any, request: pytest.FixtureRequest) -> Generator[None, Any, None]:
    if fixturedef.scope == "function":
        yield
        return

    def apart_from_the_test() -> AbstractContextManager[None]:
        if (session := request.config.stash.get(_RUNNING, None)) is None:
            return nullcontext()
        return session.in_a_shared_fixture(
            f"The {fixturedef.scope}-scoped fixture {fixturedef.argname} calls a model or a tool. Tests share it, so "
            "the call belongs in no one test's recording. Give the fixture function scope."
        )

    # Finalizers run last first, so these two surround the fixture's own.
    teardown = ExitStack()
    fixturedef.addfinalizer(teardown.close)
    with apart_from_the_test():
        yield
    fixturedef.addfinalizer(lambda: teardown.enter_context(apart_from_the_test()))


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    yield
    if _SESSION in item.stash:
        item.stash[_SESSION].body_has_ended()


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    """The verdict goes on the report, where no `except` in the test can reach it."""
    report = (yield).get_result()
    if report.when == "setup" and _UNUSABLE in item.stash:
        report.lumen_is_unusable = True
    if (session := item.stash.get(_SESSION, None)) is None:
        return
    session.has_passed &= report.passed
    if report.when == "teardown":
        _release(item)
        problem = session.finish()
        report.lumen_notes = session.notes
    else:
        problem = session.problem()
    if problem is not None:
        if report.failed and report.when == "teardown":
            problem += f"\n\n{report.longreprtext}"
        report.outcome, report.longrepr = "failed", problem
        vars(report).pop("wasxfail", None)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, Any, None]:
    yield
    if _SESSION in item.stash:  # interrupted
        _release(item).close()


@pytest.hookimpl(tryfirst=True)
def pytest_report_teststatus(report: pytest.TestReport) -> tuple[str, str, str] | None:
    return ("failed", "F", "FAILED") if report.failed and hasattr(report, "lumen_is_unusable") else None


def pytest_terminal_summary(terminalreporter: Any) -> None:
    reports = (report for reports in terminalreporter.stats.values() for report in reports)
    if notes := [note for report in reports for note in getattr(report, "lumen_notes", ())]:
        terminalreporter.section("lumen")
        for note in sorted(notes):
            terminalreporter.line(note)


def _release(item: pytest.Item) -> Session:
    session = item.stash[_SESSION]
    del item.stash[_SESSION], item.config.stash[_RUNNING]
    return session
