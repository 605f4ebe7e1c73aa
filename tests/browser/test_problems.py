"""The banner that shows what `rota status` lists."""

import os
import signal

from playwright.sync_api import expect


def test_a_problem_is_shown_on_the_page_for_as_long_as_it_lasts(tab, cluster):
    banner, agent = tab.visit("usage").locator(".problems"), cluster.pid("agent")
    os.kill(agent, signal.SIGSTOP)
    try:
        expect(banner).to_contain_text("The agent process is suspended")
    finally:
        os.kill(agent, signal.SIGCONT)
    expect(banner).to_have_count(0)
