"""Every view, and the exported page, in real Chromium."""

import re
import time

import openai
import pytest
from playwright.sync_api import expect

import lumen_otel
from tests.sources.histories import Writer, run_id
from tests.support import replies
from tests.support.browser import visit, wait_for_view

MARKUP = "</script><img src=x onerror=alert(1)><!--<script>alert(2)</script>'\"&amp;"
IMAGE = "http://127.0.0.1/recorded.png"

# The texts that stand out less than WCAG's 4.5 from the nearest opaque colour behind them.
FAINT_TEXT = """() => {
  const channels = (colour) => colour.match(/[\\d.]+/g).map((c) => c * (colour.startsWith("color") ? 255 : 1));
  const luminance = (colour) => channels(colour).slice(0, 3).map((c) => c / 255)
    .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4))
    .reduce((sum, c, at) => sum + c * [0.2126, 0.7152, 0.0722][at], 0.05);
  const behind = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    return channels(colour).length === 3 ? colour : behind(element.parentElement);
  };
  const hasText = (element) => [...element.childNodes].some((node) => node.nodeType === 3 && node.data.trim());
  return [...document.querySelectorAll("body *")].filter((one) => hasText(one) && one.offsetParent).filter((one) => {
    const pair = [luminance(getComputedStyle(one).color), luminance(behind(one))];
    return Math.max(...pair) / Math.min(...pair) < 4.5;
  }).map((one) => one.textContent);
}"""


def chosen(page):
    return page.locator("[role=treeitem][aria-selected=true]")


@pytest.mark.parametrize(("theme", "width"), [("light", 1280), ("dark", 380)])
def test_every_view_is_readable_and_fits_the_window(page, demo, demo_site, theme, width):
    page.emulate_media(color_scheme=theme)
    page.set_viewport_size({"width": width, "height": 900})
    views = {
        "overview": "breaks the prompt cache",
        "runs": "crashed after refund(order='A1')",
        f"runs/{demo.crashed}": "Turns left: 7.",
        f"runs/{demo.resumed}/lifecycle": "8 steps came from the recording",
        f"compare?a={demo.crashed}&b={demo.resumed}": "They first differ at step 8 of A",
        "live": "triage hands off to refunds",
    }
    for address, words in views.items():
        visit(page, f"{demo_site.url}/#/{address}")
        expect(page.locator("main")).to_contain_text(words)
        assert page.evaluate(FAINT_TEXT) == [], address
        assert page.evaluate("document.documentElement.scrollWidth") <= width, address


def test_the_contrast_check_finds_faint_text(page):
    page.set_content("<body style='background: #fff'><p style='color: #888'>faint</p><p style='color: #666'>clear</p>")
    assert page.evaluate(FAINT_TEXT) == ["faint"]


def test_links_the_keyboard_and_the_back_button_lead_through_a_run(page, demo, demo_site):
    visit(page, demo_site.url)
    page.get_by_role("link", name="Did not finish").click()
    wait_for_view(page)
    expect(page.locator("tr.run")).to_have_count(1)
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    wait_for_view(page)
    expect(chosen(page)).to_contain_text("book_pickup, refund")  # the most expensive
    page.get_by_role("button", name="Refused").click()
    expect(page.locator(".detail")).to_contain_text("was refused by tool_denylist")
    page.keyboard.press("ArrowDown")
    page.reload()
    wait_for_view(page)
    expect(chosen(page)).to_contain_text("then it died")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    expect(page.locator(".command", has_text="Replay, free")).to_have_count(1)
    expect(page.locator(".command", has_text="Fork from here")).to_have_count(0)  # it would refund again
    page.locator(".command", has_text="Replay, free").get_by_role("button").click()
    copied = page.evaluate("navigator.clipboard.readText()")
    assert re.fullmatch(rf"lumen replay {demo.crashed[:8]} -- \S*python.* .*agent\.py\W?", copied)
    page.get_by_role("tree").focus()
    page.keyboard.press("Home")
    page.keyboard.press("ArrowLeft")
    expect(page.get_by_role("treeitem")).to_have_count(1)
    page.go_back()
    wait_for_view(page)
    expect(page.get_by_label("Status")).to_have_value("unsuccessful")
    page.keyboard.press("t")
    expect(page.locator("html")).to_have_attribute("data-theme", "dark")


def test_a_run_without_content_is_offered_no_replay_or_resume(page, site, ask, monkeypatch):
    for capture, is_offered in (("full", True), ("metadata_only", False)):
        monkeypatch.setenv("LUMEN_CONTENT_CAPTURE", capture)
        lumen_otel.uninstrument()
        lumen_otel.instrument()
        with pytest.raises(KeyError), lumen_otel.trace(capture) as run:
            ask()
            raise KeyError("order")
        visit(page, f"{site.url}/#/runs/{run.trace_id}?span={site.json('runs/last')['rows'][0]['id']}")
        expect(page.locator(".detail h2")).to_have_text(capture)
        expect(page.locator(".detail")).not_to_contain_text("Reading its content")
        expect(page.locator(".command")).to_have_count(2 * is_offered)


def test_runs_are_searched_sorted_grouped_and_ticked_for_comparison(page, demo, demo_site):
    visit(page, f"{demo_site.url}/#/runs")
    page.get_by_role("link", name="Cost").click()
    wait_for_view(page)
    expect(page.locator("tr.run").first).to_contain_text(demo.crashed[:8])
    page.get_by_label("By conversation").check()
    wait_for_view(page)
    expect(page.locator("tr.group")).to_contain_text("3 runs on this page")
    page.get_by_label("Search").fill("collect it on friday")
    expect(page.locator("tr.run")).to_have_text([re.compile(run[:8]) for run in (demo.resumed, demo.tried)])
    page.get_by_label("Search").fill("")
    for run in (demo.crashed, demo.resumed):
        page.get_by_label(f"Compare run {run[:8]}").check()
    page.get_by_role("button", name="Compare two").click()
    wait_for_view(page)
    expect(page.locator(".pair.first")).to_contain_text("Booked for Friday")


def test_the_exported_page_tells_the_whole_chain_from_a_file_and_asks_for_nothing(page, demo):
    visit(page, demo.page.as_uri())
    expect(page.locator(".highlights")).to_contain_text("Crashed after refund(order='A1')")
    page.get_by_role("treeitem").filter(has_text="lookup(order").click()
    expect(page.locator(".detail mark")).to_have_text("masked email")
    page.get_by_role("link", name=f"run {demo.resumed[:8]}").click()
    wait_for_view(page)
    page.get_by_text("The whole request: 11 messages").click()
    expect(page.locator(".folder", has_text="The whole request").first).to_contain_text("arrived cracked")
    page.get_by_role("link", name="Lifecycle").click()
    wait_for_view(page)
    expect(page.locator("a.lane-bar.replayed")).to_have_count(8)
    expect(page.locator("main")).to_contain_text("All checksums held at export")
    assert page.requested == [demo.page.as_uri()]


def test_markup_stays_text_in_both_pages(page, site, instrumented, ask, lumen, tmp_path):
    instrumented()
    content = [{"type": "text", "text": MARKUP}, {"type": "image_url", "image_url": {"url": IMAGE}}]
    with lumen_otel.trace(MARKUP, user_id=MARKUP, session_id=MARKUP, tags={MARKUP: MARKUP}) as run:
        ask(
            replies.chat(tools=[(MARKUP, {MARKUP: MARKUP})], model=MARKUP),
            messages=[{"role": "user", "content": content}],
        )
        lumen_otel.tool(lambda order: {"id": 2**63 + 1, "note": MARKUP}, name=MARKUP)(MARKUP)
        lumen_otel.event("thinking.decision", MARKUP, why=MARKUP)
        run.hands_off_to(MARKUP)
    lumen_otel.uninstrument()
    lumen("export", "last", "-o", "run.html")
    of_run = {"?step=1": IMAGE, "?step=2": str(2**63 + 1), "/lifecycle": "What caused what"}
    of_run = {f"runs/{run.trace_id}{rest}": words for rest, words in of_run.items()}
    of_all = {
        "overview": "unpriced",
        "runs?group=1": "on this page",
        "compare?a=last&b=last": "same",
        "live": "graph|llm",
    }
    for start, views in ((f"{site.url}/", {**of_run, **of_all}), ((tmp_path / "run.html").as_uri(), of_run)):
        page.goto("about:blank")
        page.requested.clear()
        for address, words in views.items():
            visit(page, f"{start}#/{address}")
            expect(page.locator("main")).to_contain_text(re.compile(words))
            expect(page.locator("main")).to_contain_text(MARKUP)
            assert page.locator("img, main script").count() == 0
        assert all(url.startswith(start) for url in page.requested)


def test_an_empty_dashboard_says_how_to_record_then_follows_a_run_as_it_goes(page, site, tmp_path):
    visit(page, site.url)
    expect(page.locator("main")).to_contain_text("lumen run -- python agent.py")
    writer = Writer(tmp_path / "traces")
    call = writer.start(run_id(1), at=time.time_ns())
    expect(page.get_by_role("link", name="Spend unknown")).to_be_visible()
    visit(page, f"{site.url}/#/runs/last")
    expect(page.locator(".run-header")).to_contain_text("running")
    writer.end(run_id(1), call, usd=0.25)
    expect(page.locator(".run-header")).to_contain_text(re.compile(r"completed.*\$0\.250"))
    visit(page, f"{site.url}/#/live?types=llm.request_start")
    expect(page.locator(".event-line")).to_have_count(1)
    writer.start(run_id(2), at=time.time_ns())
    expect(page.locator(".event-line")).to_have_count(2)
    writer.close()


def test_a_run_of_events_alone_shows_them(page, site, instrumented):
    instrumented()
    lumen_otel.event("input.received", "A letter came")
    lumen_otel.uninstrument()
    visit(page, f"{site.url}/#/runs/last")
    expect(page.locator(".logged")).to_contain_text("A letter came")


def test_only_a_cost_in_doubt_has_a_warning(page, site, instrumented, ask):
    instrumented()
    with lumen_otel.trace():
        with pytest.raises(openai.BadRequestError):
            ask(replies.error(400))
        ask(replies.chat(model="home-made"))
    visit(page, f"{site.url}/#/runs/last?step=1")
    expect(page.locator(".detail")).to_contain_text("Cost: the provider did not accept the request.")
    expect(page.locator(".detail .notice.warn")).to_have_count(0)
    visit(page, f"{site.url}/#/runs/last?step=2")
    expect(page.locator(".detail .notice.warn")).to_have_text(re.compile("^(Unpriced|Estimated): .*home-made"))


def test_a_replayed_step_has_no_note_on_its_cost(page, demo, demo_site):
    visit(page, f"{demo_site.url}/#/runs/{demo.resumed}?step=1")
    expect(page.locator(".detail")).to_contain_text("Step 1 of 10")
    expect(page.locator(".detail")).not_to_contain_text("answered from a recording")


def test_a_long_run_keeps_only_the_rows_in_sight(page, site, tmp_path):
    writer = Writer(tmp_path / "traces")
    for _ in range(1500):
        writer.call(run_id(1))
    writer.close()
    visit(page, f"{site.url}/#/runs/last?step=1400")
    expect(chosen(page)).to_be_in_viewport()
    expect(chosen(page)).to_contain_text("1400")
    assert page.get_by_role("treeitem").count() < 60


def test_a_whole_request_is_put_together_from_earlier_ones(page, site, record, ask):
    requests = ["a", "aba", "ababa", "abc", "abcbd", "x", "xbaba"]  # words recur, and turns are taken back

    def agent():
        for number, letters in enumerate(requests):
            said = [{"role": "assistant" if letter == "b" else "user", "content": letter} for letter in letters]
            ask(messages=[{"role": "system", "content": str(number)}, *said])

    record(agent)
    for number in (2, 4, 6):
        visit(page, f"{site.url}/#/runs/last?step={number + 1}")
        expect(page.locator(".detail")).to_contain_text(f"Step {number + 1} of")
        page.get_by_text("The whole request").click()
        expect(page.locator("details .message .stack")).to_have_text([str(number), *requests[number]])


def test_a_running_run_says_what_it_waits_for(page, site, tmp_path):
    writer = Writer(tmp_path / "traces")
    writer.start(run_id(1), at=time.time_ns())
    visit(page, f"{site.url}/#/runs/last")
    expect(page.locator(".highlight")).to_contain_text("Running now")
    writer.die()
