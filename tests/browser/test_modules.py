"""How a browser loads the dashboard's files: as they are, preloaded, and cached until one of them changes."""

import gzip
import re
import shutil
import urllib.error
import urllib.request

import pytest
from playwright.sync_api import expect

from rota.api.dashboard import routes
from tests.support.waiting import until

LOADED = """() => performance.getEntriesByType("resource")
  .filter((entry) => /[.](js|css)$/.test(entry.name))
  .map((entry) => [entry.name, entry.transferSize])"""


def links(page, relation):
    return set(page.locator(f"link[rel={relation}]").evaluate_all("(all) => all.map((link) => link.href)"))


def fetched_modules(page):
    return {url: size for url, size in page.evaluate(LOADED) if url.endswith(".js")}


def test_the_first_page_is_preloaded_the_rest_follow_and_a_second_visit_downloads_none(tab):
    page = tab.page
    preloaded, later = until(
        lambda: links(page, "prefetch") and (links(page, "modulepreload"), links(page, "prefetch"))
    )
    assert any(url.endswith("pages/cluster.js") for url in preloaded)
    assert any(url.endswith("pages/admin.js") for url in later)
    until(lambda: fetched_modules(page).keys() == preloaded | later)
    assert all(fetched_modules(page).values())

    page.goto("about:blank")
    expect(tab.visit("usage").get_by_role("heading", name="Usage", exact=True)).to_be_visible()
    second = fetched_modules(page)
    assert second.keys() > preloaded and not any(second.values())


def test_a_page_whose_module_cannot_be_fetched_says_so_and_a_reload_mends_it(open_tab, cluster):
    tab = open_tab(cluster)
    tab.allow_errors("Failed to load resource")
    tab.page.route("**/pages/usage.js", lambda route: route.abort())
    page = tab.sign_in(cluster.token).visit("usage")
    expect(page.get_by_role("alert")).to_contain_text("This page could not be loaded")
    page.unroute_all(behavior="wait")
    page.get_by_role("button", name="Reload").click()
    expect(page.get_by_role("heading", name="Usage", exact=True)).to_be_visible()


def test_the_files_load_under_a_path_prefix(open_tab, cluster):
    tab, asked = open_tab(cluster), []

    def strip_prefix(route):
        asked.append(route.request.url)
        route.fulfill(response=route.fetch(url=route.request.url.replace("/team/rota/", "/", 1)))

    tab.page.route("**/*", strip_prefix)
    tab.page.goto(f"{cluster.url}/team/rota/")
    expect(tab.page.get_by_role("button", name="Sign in")).to_be_visible()
    tab.page.unroute_all(behavior="wait")
    assert [url for url in asked if not url.startswith(f"{cluster.url}/team/rota/")] == []


def test_a_module_is_sent_unchanged_and_compressed_and_only_under_its_own_version(cluster):
    with urllib.request.urlopen(cluster.url) as response:
        assert response.headers["Cache-Control"] == "no-cache"
        entry = re.search(r'<script type="module" src="(.*?)"', response.read().decode())[1]
    request = urllib.request.Request(f"{cluster.url}/{entry}", headers={"Accept-Encoding": "gzip"})
    with urllib.request.urlopen(request) as response:
        assert gzip.decompress(response.read()) == (routes.STATIC / "js/main.js").read_bytes()
    with pytest.raises(urllib.error.HTTPError, match="404") as refusal:
        urllib.request.urlopen(f"{cluster.url}/static/{'0' * 16}/js/main.js")
    refusal.value.close()


def test_a_change_to_any_file_changes_the_version(tmp_path, monkeypatch):
    before = routes.version()
    monkeypatch.setattr(routes, "STATIC", shutil.copytree(routes.STATIC, tmp_path / "static"))
    monkeypatch.setattr(routes, "contents", routes.contents.__wrapped__)
    assert routes.version.__wrapped__() == before
    (routes.STATIC / "js/parts/icon.js").write_text("export {};")
    assert routes.version.__wrapped__() != before
