"""A day with the dashboard open, on a cluster that starts empty and whose gateway gets killed."""

import re
import signal
import time
from datetime import datetime

import pytest
from playwright.sync_api import expect

from tests.support.cluster import Cluster
from tests.support.waiting import until
from tests.support.work import FOR_EVER, gate, reach, submit

# Chromium itself logs each connection that fails, and no page can stop it.
REFUSED = r"net::ERR_(CONNECTION_\w+|EMPTY_RESPONSE|INTERNET_DISCONNECTED)|^WebSocket connection to(?!.*response code)"

# A gateway can be back before the test has looked, so the page itself notes that it was away.
NOTE_LOSS = """(bar) => new MutationObserver(() => (window.wasLost ||= bar.textContent.includes("Connection lost")))
  .observe(bar, { subtree: true, childList: true, characterData: true })"""


@pytest.fixture(scope="module")
def own(broker, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("day"), "--no-agent", broker=broker) as cluster:
        yield cluster


def state_of(page):
    return page.locator(".heading .pill")


def test_from_an_empty_cluster_to_a_restarted_gateway(own, open_tab, tmp_path):
    tab = open_tab(own)
    page, loads = tab.page, []
    page.on("load", lambda _: loads.append(page.url))

    # The printed address signs in, and an empty cluster says what to type.
    page.goto(own.json("status")["dashboard_url"])
    expect(page.get_by_text("rota join-token")).to_be_visible()
    assert own.token not in page.url + page.evaluate("() => JSON.stringify(localStorage) + document.cookie")
    page.get_by_role("link", name="Experiments").click()
    expect(page.get_by_text("rota run -- echo hello")).to_be_visible()

    # A job appears, waits for a node, and says so.
    count = "for i in $(seq {} {}); do echo line $i; done".format
    report = """echo '{"loss": 0.25, "step": 1}' >> $ROTA_METRICS_FILE"""
    steps = [count(1, 3), report, gate(tmp_path / "killed"), count(4, 6), gate(tmp_path / "end")]
    train = {"command": "; ".join(steps), "memory": "256M"}
    first = own.client.submit({"name": "first", "jobs": {"train": train}}).id
    page.get_by_role("link", name="first").click()
    page.get_by_role("table", name="Jobs").get_by_role("link", name="train").click()
    expect(page.get_by_role("heading", name="train")).to_be_visible()
    expect(state_of(page)).to_have_text("queued")
    expect(page.get_by_label("Why it waits")).to_contain_text(own.client.why(f"{first}/train").summary)

    # It runs, with its output and its charts. The slider starts on a whole second, which the node must miss.
    began = datetime.fromisoformat(own.client.status().started_at).timestamp()
    until(lambda: time.time() > began + 1)
    own.add_agent("worker", "--cpus", "4", "--sample-seconds", "0.2")
    expect(state_of(page)).to_have_text("running")
    expect(page.locator(".line")).to_have_text([f"line {number}" for number in range(1, 4)])
    memory = page.get_by_role("figure", name="Memory")
    expect(memory).to_contain_text(re.compile(r"used [\d.]+ [KM]B.*asked 256 MB"))
    expect(memory.locator("canvas")).to_be_visible()
    expect(page.get_by_role("figure", name="loss")).to_contain_text("0.2500")
    assert tab.errors == []

    # What is printed while the gateway is dead comes afterwards, and once.
    tab.allow_errors(REFUSED)
    page.locator(".connection").evaluate(NOTE_LOSS)
    own.kill("gateway", signal.SIGKILL)
    (tmp_path / "killed").touch()
    page.wait_for_function("() => window.wasLost")
    expect(page.locator(".connection")).to_have_text("Live")
    expect(page.locator(".line")).to_have_text([f"line {number}" for number in range(1, 7)])
    (tmp_path / "end").touch()
    expect(state_of(page)).to_have_text("succeeded")

    # Cancelling asks first.
    second = submit(own.client, sleep={"command": FOR_EVER}).id
    tab.visit(f"experiments/{second}")
    expect(state_of(page)).to_have_text("running")
    page.get_by_role("button", name="Cancel", exact=True).click()
    page.get_by_role("button", name="Leave it").click()
    assert reach(own.client, f"{second}/sleep", "running")
    page.get_by_role("button", name="Cancel", exact=True).click()
    page.get_by_role("button", name="Cancel experiment").click()
    expect(state_of(page)).to_have_text("cancelled")

    # The slider goes back to when there was no node, and its address shows another browser the same.
    page.get_by_role("link", name="Cluster").click()
    worker = page.get_by_role("list", name="Nodes").get_by_role("link", name="worker")
    expect(worker).to_be_visible()
    page.get_by_role("slider").press("Home")
    expect(page.get_by_text("No node has joined")).to_be_visible()
    other = open_tab(own).sign_in(own.token).page
    other.goto(page.url)
    expect(other.get_by_text("No node has joined")).to_be_visible()
    page.get_by_role("button", name="Back to now").click()
    expect(worker).to_be_visible()
    assert len(loads) == 1


def test_events_go_on_without_a_gap_after_the_network_was_away(own, open_tab):
    tab = open_tab(own).sign_in(own.token)
    page = tab.visit("events?type=all")
    positions = page.get_by_title("Show it as it was then")
    expect(positions.first).to_be_visible()
    expect(page.locator(".connection")).to_have_text("Live")
    tab.allow_errors(REFUSED)
    tab.context.set_offline(True)
    expect(page.locator(".connection")).to_contain_text("Connection lost")
    own.client.cancel(submit(own.client, large={"command": "true", "cpus": 1000}).id)
    last = own.client.status().position
    tab.context.set_offline(False)

    def shown():
        return [int(text.replace(",", "")) for text in positions.all_text_contents()]

    found = until(lambda: (numbers := shown())[0] >= last and numbers)
    assert found == list(range(found[0], found[0] - len(found), -1))
