"""Only whoever has the token reads the runs."""

import os
import signal
import stat
import subprocess
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from lumen_otel.web.protection import Access
from tests.support.browser import new_page, visit, wait_for_view
from tests.support.dashboard import Site, served
from tests.support.programs import LUMEN

LOCKED = "This dashboard needs its token"


def test_by_default_reading_needs_a_token_and_sending_none(demo, tmp_path):
    access = Access()
    assert len(access.token) >= 32 and access.token != Access().token
    with served(demo.runs, access) as site:
        for path in ("site", "overview", "runs", "runs/last", "runs/last/story", "events", "budgets", "findings"):
            for headers in ({}, {"authorization": "Bearer "}, {"authorization": f"Bearer {access.token[:-1]}"}):
                assert site.request(f"/api/{path}", headers=headers).status_code == 401
            assert site.request(f"/api/{path}", headers={"authorization": f"Bearer {access.token}"}).ok
        assert site.request("/static/%2e%2e/api/runs").status_code == 404
        page = site.request("/").text
        assert str(demo.runs) not in page and access.token not in page
    with served(tmp_path / "traces", access) as site:
        assert site.request("/v1/traces", "POST", json={}).status_code == 200


@pytest.mark.skipif(os.name != "posix", reason="the browser is a shell script")
def test_the_command_lets_its_browser_in_and_shows_the_token_to_no_other_user(browser, demo, tmp_path):
    (opener := tmp_path / "browser").write_text(
        f'#!/bin/sh\necho "$@" > {tmp_path}/draft; mv {tmp_path}/draft "$0.args"\n'
    )
    opener.chmod(0o700)
    command = [*LUMEN, "dashboard", "--port", "0", "--trace-dir", demo.runs]
    environment = {**os.environ, "BROWSER": str(opener)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            url, token = process.stdout.readline().split()[-1].split("/?token=")
            assert Site(url).request("/api/runs").status_code == 401
            assert Site(url, token).json("runs")["matched"] == 3
            while not (arguments := tmp_path / "browser.args").exists():
                time.sleep(0.01)
            opened = arguments.read_text().strip()
            file = Path(urlsplit(opened).path)
            assert token not in opened and stat.S_IMODE(file.parent.stat().st_mode) == 0o700
            with new_page(browser, token=None) as page:
                page.goto(opened, wait_until="commit")
                expect(page.locator("main")).to_contain_text("breaks the prompt cache")
                assert page.url == f"{url}/" and page.context.cookies() == []
        finally:
            process.send_signal(signal.SIGINT)
    assert not file.exists()


def test_a_browser_is_asked_for_the_token_once_and_keeps_its_place(browser, demo):
    access = Access(chosen_token="é 100%41")
    with served(demo.runs, access) as site, new_page(browser, token=None) as page:
        link = f"{site.url}/#/runs/{demo.crashed}"
        page.goto(link)
        expect(page.locator("main")).to_contain_text(LOCKED)
        page.get_by_label("The address or its token").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("missing or wrong")
        page.get_by_label("The address or its token").fill(access.token)
        page.keyboard.press("Enter")
        expect(page.locator("main")).to_contain_text("Turns left: 7.")
        page.reload()
        wait_for_view(page)
        visit(other := page.context.new_page(), f"{site.url}/?token=stale#/live")
        expect(other.locator("main")).to_contain_text("triage hands off to refunds")
        assert other.url == f"{site.url}/#/live"


def test_after_a_restart_the_new_address_lets_an_open_tab_in_again(browser, demo):
    first, second = Access(), Access()
    with new_page(browser, token=None) as page:
        with served(demo.runs, first) as site:
            visit(page, f"{site.url}/?token={first.token}#/live")
        with served(demo.runs, second, port=urlsplit(site.url).port):
            page.wait_for_function("() => document.body.dataset.stale?.includes('Open the address')")
            visit(page.context.new_page(), f"{site.url}/?token={second.token}")
            page.bring_to_front()
            page.wait_for_function("() => !('stale' in document.body.dataset)")
            expect(page.locator("main")).to_contain_text("triage hands off to refunds")
