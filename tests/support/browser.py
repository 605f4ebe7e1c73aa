"""Debian's Chromium, driven by Playwright, and kept off the network."""

import contextlib
import re
import shutil

from playwright.sync_api import expect, sync_playwright

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
LAPTOP = {"width": 1440, "height": 900}
PHONE = {"width": 390, "height": 844}
WAIT_MILLISECONDS = 60_000

expect.set_options(timeout=WAIT_MILLISECONDS)


@contextlib.contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    assert program, "Chromium is not on PATH; install it, for example with `apt-get install chromium`."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS)
        with contextlib.closing(browser):
            yield browser


class Tab:
    """A page in its own browser profile. `errors` lists its uncaught exceptions and console errors."""

    def __init__(self, browser, url, viewport=LAPTOP, **options):
        self.url = url
        self.context = browser.new_context(viewport=viewport, locale="en-GB", **options)
        self.context.set_default_timeout(WAIT_MILLISECONDS)
        self.page = self.context.new_page()
        self._logged, self._allowed = [], []
        self.page.on("pageerror", lambda error: self._logged.append(error.stack or error.message))
        self.page.on("console", lambda line: line.type == "error" and self._logged.append(line.text))

    def allow_errors(self, pattern):
        """Ignore matching errors for the tab's whole life, since one may be logged after the page shows its cause."""
        self._allowed.append(pattern)

    @property
    def errors(self):
        return [line for line in self._logged if not any(re.search(each, line) for each in self._allowed)]

    def sign_in(self, token):
        self.page.goto(f"{self.url}/#token={token}")
        self.page.get_by_role("heading", name="Cluster", exact=True).wait_for()
        return self

    def visit(self, path):
        self.page.goto(f"{self.url}/#/{path}")
        return self.page

    def close(self):
        self.context.close()
