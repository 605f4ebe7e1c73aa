"""A browser for each module. Playwright keeps an event loop running, which must not outlive these tests."""

import pytest

from tests.support.browser import Tab, chromium


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def open_tab(browser):
    """Opens tabs, and fails the test if any has an error in its console at the end."""
    tabs = []

    def open_one(cluster, **options):
        tabs.append(Tab(browser, cluster.url, **options))
        return tabs[-1]

    yield open_one
    errors = [error for tab in tabs for error in tab.errors]
    for tab in tabs:
        tab.close()
    assert errors == []


@pytest.fixture
def tab(open_tab, cluster):
    """Signed in to the shared cluster, as its admin."""
    return open_tab(cluster).sign_in(cluster.token)
