"""The dashboard's view of trials."""

from playwright.sync_api import expect

from tests.support.browser import visit


def test_a_trial_leads_to_its_pair_of_runs(demo, demo_site, page):
    visit(page, f"{demo_site.url}/#/overview")
    page.get_by_role("link", name="Trials").click()
    page.locator(".trial-name", has_text="gpt-4o-mini").click()
    expect(page.locator(".trial-summary")).to_contain_text("The next action differed at 1 of 5 steps")
    expect(page.locator("tr", has_text="Cost per run")).to_contain_text("too few runs")
    expect(page.locator(".try")).to_contain_text("check_photos(order='A1') → ")
    page.locator(".try").get_by_role("link").click()
    expect(page.locator(".pair.titles")).to_contain_text(demo.resumed[:8])
    expect(page.locator(".pair.titles")).to_contain_text(demo.tried[:8])
