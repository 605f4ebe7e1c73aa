"""The job page gives staging time and warnings."""

from playwright.sync_api import expect


def test_a_job_shows_its_warnings_as_text_and_its_staging_time(tab, cluster, monkeypatch):
    monkeypatch.setenv("VIRTUAL_ENV", "/no/<i>venv</i>")
    experiment = cluster.client.submit({"jobs": {"first": {"command": "true", "setup": "true"}}})
    assert experiment.wait(90).state == "succeeded"
    page = tab.visit(f"experiments/{experiment.id}")
    page.get_by_role("link", name="first").last.click()
    expect(page.locator(".callout")).to_contain_text("VIRTUAL_ENV, /no/<i>venv</i>, is missing")
    expect(page.locator(".facts").first).to_contain_text("Staging")
    expect(page.get_by_role("columnheader", name="Staging")).to_be_visible()
