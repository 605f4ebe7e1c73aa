"""A page says that it is live only when it is, and shows data only under the time that the data is of."""

import contextlib
import os
import re
import signal
import time

from playwright.sync_api import expect

from rota.schemas.views import timestamp
from tests.support.two_nodes import REFUSED, column
from tests.support.waiting import until
from tests.support.work import reach, running, submit


@contextlib.contextmanager
def suspended(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_a_silent_gateway_is_noticed_and_old_data_never_gets_a_new_time(tab, pair):
    page = tab.page
    tab.allow_errors(REFUSED)
    expect(page.locator(".node")).to_have_count(2)
    with suspended(pair.pid("gateway")):
        expect(page.locator(".connection")).to_contain_text(re.compile(r"Connection lost.*As at \d\d:\d\d"))
        page.get_by_role("slider").press("Shift+ArrowLeft")
        expect(page.locator("main")).to_contain_text("Waiting for the gateway")
        expect(page.locator(".node")).to_have_count(0)
        expect(tab.visit("events").locator("main")).to_contain_text("Waiting for the gateway")
    expect(page.locator(".connection")).to_have_text("Live")
    expect(page.get_by_role("table", name="Events")).to_be_visible()


def test_an_age_in_the_address_becomes_one_instant(tab, pair):
    before = time.time()
    page = tab.visit("?at=1s")
    expect(page).to_have_url(re.compile(r"\?at=\d{4}-.*Z$"))
    assert timestamp(before - 1) <= page.url.partition("at=")[2] <= timestamp(time.time() - 1)
    expect(page.locator(".connection")).to_contain_text("As at")
    expect(page.locator("main")).to_contain_text("How long a GPU had been idle is not kept for the past")


def test_usage_grows_and_a_countdown_runs_while_nothing_else_happens(tab, open_tab, pair):
    failing = submit(pair.client, main={"command": "false", "retries": 1, "retry_delay": "50s"}).id
    why = (
        open_tab(pair)
        .sign_in(pair.token)
        .visit(f"experiments/{failing}/jobs/main")
        .get_by_label("Why it waits")
    )
    token = pair.member("steady")
    reach(
        pair.client,
        f"{pair.submit_as(token, 'default', main={'command': 'exec sleep 600', 'cpus': 60})}/main",
        "running",
    )
    hours = column(tab.visit("usage?user=steady"), "Usage by user", 2)
    expect(why).to_contain_text("to go")
    first, left = float(hours.inner_text().lstrip("<")), why.inner_text()
    until(lambda: float(hours.inner_text().lstrip("<")) > first)
    expect(why).not_to_have_text(left, use_inner_text=True)
    expect(why).to_contain_text("to go")


def test_a_job_of_a_removed_experiment_is_no_outage_and_offers_nothing(tab, pair):
    work = submit(pair.client, main={"command": "echo hello; false"}).wait(60)
    tab.allow_errors("status of 404")
    page = tab.visit(f"experiments/{work.id}/jobs/main")
    expect(page.get_by_role("button", name="Retry")).to_be_visible()
    pair.client.remove(work.id)
    for _ in range(2):
        expect(page.locator("main")).to_contain_text("Its logs and outputs were removed")
        expect(page.locator(".connection")).to_have_text("Live")
        expect(page.locator("main").get_by_text(re.compile("^(Retry|Download)$"))).to_have_count(0)
        page.reload()
    expect(tab.visit("experiments/999999").get_by_role("alert")).to_contain_text(
        "There is no experiment 999999."
    )
    expect(page.locator(".connection")).not_to_contain_text("lost")


def test_other_tabs_follow_signing_out_and_signing_in(open_tab, pair):
    tab = open_tab(pair).sign_in(pair.member("first-user"))
    other = tab.context.new_page()
    other.goto(f"{pair.url}/#/usage")
    expect(other.locator(".account")).to_contain_text("first-user")
    # The gateway closes even a socket that no code of the page looks after.
    other.evaluate("""() => new Promise((onopen) => Object.assign(new WebSocket("v1/ws/cluster"),
      { onopen, onclose: ({ code }) => (window.closedWith = code) })).then(() => null)""")
    tab.allow_errors("status of 401")
    tab.page.get_by_role("button", name="Sign out").click()
    expect(other.get_by_role("button", name="Sign in")).to_be_visible()
    other.wait_for_function("() => window.closedWith === 1008")

    tab.sign_in(pair.member("second-user"))
    expect(other.locator(".account")).to_contain_text("second-user")
    expect(other.get_by_role("heading", name="Usage")).to_be_visible()
    tab.page.goto(f"{pair.url}/#token={pair.member('third-user')}")
    expect(other.locator(".account")).to_contain_text("third-user")


def test_a_page_is_not_live_while_no_scheduler_leads(tab, pair):
    page = tab.page
    expect(page.locator(".connection")).to_have_text("Live")
    with suspended(pair.pid("processor")):
        expect(page.locator(".connection")).to_have_text("No scheduler")
        expect(page.locator(".problems")).to_contain_text("scheduler")
    expect(page.locator(".connection")).to_have_text("Live")
    running(pair.client)
