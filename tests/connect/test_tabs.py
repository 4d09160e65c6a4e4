"""The Metrics, Terminal and Flow tabs and the sidecars, in Chromium, on a real `lumen dashboard`."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.sync_api import expect

from lumen_otel.connect.kova import console
from lumen_otel.core.model.ids import trace_id_for
from tests.connect.stand_ins import KEY, MARKUP, KovaStandIn, NetdataStandIn, crash_and_recovery, kova_trace, rows
from tests.support.acceptance import DATA, needs_data
from tests.support.browser import TOKEN, new_page, visit, wait_for_view
from tests.support.dashboard import Site
from tests.support.processes import serving
from tests.support.replies import json_reply
from tests.support.servers import unused_port

QUEUE, NODE = "prometheus.kova_queue_depth", "anomaly_detection.anomaly_rate"


@contextmanager
def dashboard(folder, *options):
    port = unused_port()
    command = [sys.executable, "-m", "lumen_otel", "dashboard", "--no-open", "--port", str(port), *options]
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("LUMEN_", "KOVA_"))}
    with serving(
        command, port, cwd=folder, env={**environment, "LUMEN_DASHBOARD_TOKEN": TOKEN}, stdout=subprocess.DEVNULL
    ):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("connected")
    with (
        KovaStandIn() as kova,
        NetdataStandIn() as netdata,
        dashboard(folder, "--kova-url", kova.url, "--api-key", KEY, "--netdata-url", netdata.url) as url,
    ):
        yield SimpleNamespace(
            url=url, http=Site(url, TOKEN).http, kova=kova, netdata=netdata, traces=str(folder / "traces")
        )


@pytest.fixture
def site(servers):
    kova, netdata = servers.kova, servers.netdata
    for remembered in (kova.requests, kova.replies, kova.traces, netdata.requests, netdata.charts, netdata.anomalies):
        remembered.clear()
    netdata.alarms = {"alarms": {}}
    return servers


@pytest.fixture
def page(browser):
    """It must meet no script error, no markup of a server's, no key, and no server but the one it was opened on."""
    with new_page(browser) as page:
        errors, hosts = [], set()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: hosts.add(urlsplit(request.url).netloc))
        yield page
        assert (errors, hosts) == ([], {urlsplit(page.url).netloc})
        assert page.locator("img").count() == 0 and KEY not in page.content()


def pull(lumen, site):
    lumen("pull", "--deep", "--kova-url", site.kova.url, "--api-key", KEY, "--trace-dir", site.traces)


def enter(page, line):
    page.get_by_label("Kova command").fill(line)
    page.keyboard.press("Enter")
    return page.locator(".console-entry").last


def test_metrics_draws_charts_ribbons_and_alarms(page, site):
    site.netdata.charts.update({QUEUE: rows([30, 7, 1], [20, None, 1], [10, 5, 1], labels=[MARKUP, "b"])})
    site.netdata.charts[NODE] = rows([30, 2.5], [20, 9])
    site.netdata.charts["prometheus.lumen_cost_usd_total"] = json_reply({"labels": MARKUP})
    site.netdata.anomalies[QUEUE] = rows([30, 90], [20, 0], [10, 0], labels=[MARKUP])
    site.netdata.alarms = {
        "alarms": {MARKUP: {**dict.fromkeys(("name", "status", "info", "chart", "units"), MARKUP), "value": 3}}
    }
    visit(page, f"{site.url}/#/metrics")
    chart = page.locator(f'[data-chart="{QUEUE}"]')
    expect(chart.locator(".plot-legend")).to_contain_text(f"{MARKUP}7")
    expect(chart).to_contain_text("30.0% anomalous")
    expect(chart.locator(".plot-ribbon .anomalous")).to_have_count(1)
    assert chart.locator(".plot-line").first.get_attribute("d").count("M") == 2  # a gap is not drawn over
    chart.locator(".plot-lines").hover(position={"x": 1, "y": 9})
    expect(chart.locator(".plot-legend")).to_contain_text(f"{MARKUP}5")
    expect(page.locator(".stat").first).to_contain_text("2.5%")
    expect(page.locator(".notice.bad")).to_contain_text("unexpected shape")
    assert page.locator(".alarms").inner_text().count(MARKUP) == 5


def test_a_run_links_to_its_own_window_where_no_learning_is_not_zero(page, site, lumen):
    site.kova.add(kova_trace("recent", start_ms=int(time.time() - 3600) * 1000))
    pull(lumen, site)
    site.netdata.charts[QUEUE], site.netdata.anomalies[QUEUE] = rows([10, 1], [20, 2]), rows([10, 0], [20, 0])
    visit(page, f"{site.url}/#/runs/{trace_id_for('recent')}")
    page.locator("main").get_by_role("link", name="Metrics").click()
    wait_for_view(page)
    expect(page.locator("main")).to_contain_text("no machine learning")
    assert "%" not in page.locator("main").inner_text() and page.locator(".plot-ribbon").count() == 0
    asked = dict(parse_qsl(urlsplit(site.netdata.requests[-1].path).query))
    assert -62 <= int(asked["after"]) <= -61 and -3900 < int(asked["before"]) <= -3569


def test_the_terminal_runs_recalls_and_completes_lines(page, site):
    site.kova.replies["/agents"] = [{"id": "billing", MARKUP: MARKUP}, {"id": "bidder"}, {"id": "bin delete"}]
    site.kova.replies["/config"] = {MARKUP: [MARKUP, KEY]}
    site.kova.replies["/llm/health"] = json_reply({"error": MARKUP}, 500)
    visit(page, f"{site.url}/#/terminal")
    expect(enter(page, "agents").locator("td").nth(1)).to_have_text(MARKUP)
    expect(enter(page, "config")).to_contain_text("[api key]")
    expect(enter(page, "llm").locator(".notice")).to_have_text(f"Kova answered 500: {MARKUP}")
    expect(enter(page, "help")).to_contain_text("workflow N resume INPUT")
    field = page.get_by_label("Kova command")
    for key, line in (("ArrowUp", "help"), ("ArrowUp", "llm"), ("ArrowDown", "help"), ("ArrowDown", "")):
        field.press(key)
        expect(field).to_have_value(line)
    for typed, line in (("ag", "agent"), (" b", "agent bi"), ("l", "agent billing "), ("pa", "agent billing pause ")):
        field.press_sequentially(typed)
        field.press("Tab")
        expect(field).to_have_value(line)
        if line == "agent bi":
            expect(page.locator(".console-hint span")).to_have_text(["billing", "bidder"])
    enter(page, "clear")
    expect(page.locator(".console-entry")).to_have_count(0)


def test_the_terminal_asks_before_a_destructive_verb(page, site):
    visit(page, f"{site.url}/#/terminal")
    entry = enter(page, "agent a delete")
    expect(entry.get_by_role("button", name="Cancel")).to_be_focused()
    page.keyboard.press("Enter")
    expect(entry).to_contain_text("Nothing was sent.")
    assert site.kova.calls == []
    enter(page, "agent a delete").get_by_role("button", name="Send it").click()
    expect(entry).to_contain_text("Done.")
    assert site.kova.calls == [("DELETE", "/api/v1/agents/a", None)]


def test_flow_draws_every_state_even_in_a_loop(page, site):
    steps = [("step:0", MARKUP, 1.0), (MARKUP, "step:0", 0.001), (MARKUP, MARKUP, 0.1), (MARKUP, "completed", 0.899)]
    site.kova.replies["/workflows/runs"] = {"runs": [{"workflow_type": "expense"}, {"workflow_type": MARKUP}]}
    site.kova.replies["/workflows/types/expense/flow"] = {
        "workflow_type": MARKUP,
        "insufficient": True,
        "sample_size": 4,
        "nodes": [{"state": "step:0", "kind": MARKUP, "n": 4}, {"state": "completed", "kind": "terminal", "n": 3}],
        "edges": [{"from": source, "to": target, "count": 3, "p": p} for source, target, p in steps],
        "outcomes": {MARKUP: 1},
        "outcome_priors": [{"outcome": MARKUP, "probability": 0.6667, "ci_lo": 0.3, "ci_hi": 0.96}],
    }
    visit(page, f"{site.url}/#/flow")
    expect(page.locator(".flow-types a")).to_have_text([MARKUP, "expense"])
    page.get_by_role("link", name="expense").click()
    wait_for_view(page)
    expect(page.locator(".flow-state title")).to_have_text(["step:0", MARKUP, "completed"])
    expect(page.locator(".flow-arrow text")).to_have_text(["3 · 100%", "3 · <1%", "3 · 10%", "3 · 90%"])
    expect(page.locator("main")).to_contain_text("too few runs (4)")
    expect(page.locator("main")).to_contain_text("30% to 96%")
    page.get_by_label("Spec hash").fill("a&b")
    page.keyboard.press("Enter")
    wait_for_view(page)
    assert "spec_hash" in page.url and page.locator(".view").count() == 1
    expect(page.locator("datalist option")).to_have_count(2)
    page.get_by_label("Workflow type").fill("..")
    page.keyboard.press("Enter")
    wait_for_view(page)
    expect(page.locator("datalist option")).to_have_count(2)  # so no request is still on its way to the stand-in
    expect(page.locator(".notice.bad")).to_contain_text("cannot be an id")
    assert ("GET", "/api/v1/workflows/types/expense/flow?spec_hash=a%26b", None) in site.kova.calls


def test_pulled_sidecars_are_in_the_lifecycle(page, site, lumen):
    crash_and_recovery(site.kova, text=MARKUP)
    pull(lumen, site)
    visit(page, f"{site.url}/#/runs/{trace_id_for('first')}/lifecycle")
    expect(page.locator(".causal-record")).to_have_count(4)
    expect(page.locator("main")).to_contain_text("Workflow expense 41")
    assert page.locator("main").inner_text().count(MARKUP) >= 5


@needs_data
def test_lumen_ais_samples_are_one_stitched_lifecycle(page, lumen, tmp_path):
    lumen("import", *map(str, sorted((DATA / "lumen-ai").glob("lumen-sample*"))))
    with dashboard(tmp_path) as url:
        visit(page, f"{url}/#/runs/{trace_id_for('lumen-sample-run-b')}/lifecycle")
        expect(page.locator(".causal-record")).to_have_count(12)
        for words in ("read_manifest", "open_change_ticket", "resumed from lumen-sample-run-a", "Causal sidecar"):
            expect(page.locator("main")).to_contain_text(words)
        found = page.request.get(f"{url}/api/runs/{trace_id_for('lumen-sample-run-b')}/lifecycle?token={TOKEN}").json()
        assert [(run["status"], bool(run["stitch"])) for run in found["runs"]] == [
            ("failed", False),
            ("completed", True),
        ]
        # With neither address set, there is no sign of either service.
        assert not {"Metrics", "Terminal", "Flow"} & set(page.get_by_role("link").all_inner_texts())
        assert page.request.get(f"{url}/api/kova/verbs?token={TOKEN}").status == 404


def test_the_server_itself_enforces_the_confirmation(site):
    def post(**body):
        return site.http.post(f"{site.url}/api/kova/line", json=body)

    line = "agent a terminate"
    assert post(line=line, confirmation="yes").status_code == post(line=line, yes=True).status_code == 400
    assert post(line="agent b terminate", confirmation=post(line=line).json()["confirmation"]).status_code == 400
    token = post(line=line).json()["confirmation"]
    assert site.kova.calls == []
    assert [post(line=line, confirmation=token).status_code for _ in range(2)] == [200, 400]
    assert len(site.kova.calls) == 1


def test_a_confirmation_expires(monkeypatch):
    confirmations = console.Confirmations()
    monkeypatch.setattr(console, "LIFETIME_SECONDS", 0)
    assert not confirmations.redeem(confirmations.issue("agent a delete"), "agent a delete")


def test_the_add_ons_need_the_token(site):
    stranger = Site(site.url)
    assert stranger.request("/api/kova/line", "POST", json={"line": "agent a stop"}).status_code == 401
    assert stranger.request("/api/netdata/report").status_code == 401
    assert site.kova.calls == site.netdata.requests == []


def test_another_sites_posts_are_refused(site):
    url, body = f"{site.url}/api/kova/line", {"line": "agent a stop"}
    for headers in ({"origin": site.netdata.url}, {"origin": "null"}, {"sec-fetch-site": "cross-site"}):
        assert site.http.post(url, json=body, headers=headers).status_code == 403
    assert site.http.post(url, json.dumps(body), headers={"content-type": "text/plain"}).status_code == 415
    assert site.http.get(url, body).status_code in (404, 405)
    assert site.kova.calls == []


def test_the_browser_chooses_only_a_window_and_no_header_passes(site):
    url = f"{site.url}/api/netdata/report"
    for query in ("chart=system.cpu", "group=max", "points=1001", "points=-1", "last=all", "from=1&to=2", "from=x"):
        assert site.http.get(f"{url}?{query}").status_code == 400, query
    assert site.netdata.requests == []
    site.netdata.alarms = json_reply({"alarms": {}}, set_cookie="theirs=1")
    reply = site.http.get(f"{url}?points=1000", headers={"cookie": "ours=1"})
    assert reply.ok and "set-cookie" not in reply.headers
    sent = {name for request in site.netdata.requests for name in request.headers}
    assert sent == {"host", "accept", "accept-encoding", "user-agent"}
