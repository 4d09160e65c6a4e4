"""Real Chromium, driven by Playwright, and the one way to wait for a view."""

from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.processes import on_path

TOKEN = "token-of-the-tests"  # a new page holds it, as after an earlier visit

expect.set_options(timeout=30_000)

# The address changes at once, but the router hears of it in a later task, and only then marks `main` as busy.
WATCH_THE_ROUTER = """{
  let heard = location.href;
  addEventListener("hashchange", () => { heard = location.href; });
  const replaceState = history.replaceState.bind(history); // a view notes what it has already shown
  history.replaceState = (...given) => { replaceState(...given); heard = location.href; };
  window.isDrawn = () => heard === location.href && document.querySelector("main:not([aria-busy]) > .view") !== null;
}"""


# Not for the session: Playwright keeps an event loop running in this thread, where other tests start their own.
@pytest.fixture(scope="module")
def browser():
    program = on_path("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@contextmanager
def new_page(browser, token=TOKEN, **options):
    with browser.new_context(**options) as context:
        context.add_init_script(WATCH_THE_ROUTER)
        if token:
            context.add_init_script(f"if (location.protocol === 'http:') localStorage['lumen-token'] = '{token}'")
        yield context.new_page()


def wait_for_view(page):
    """Call it after whatever changes the address. Until it returns, a locator may find the view that is leaving."""
    page.wait_for_function("() => isDrawn()")


def visit(page, url):
    page.goto(url)
    wait_for_view(page)
