"""Every page passes axe-core with no serious finding, fits a phone, and can be used by keyboard alone."""

import re

import pytest
from axe_playwright_python.base import AXE_SCRIPT
from playwright.sync_api import expect

from tests.support.browser import PHONE
from tests.support.two_nodes import report
from tests.support.work import FOR_EVER, reach, running, submit

SERIOUS = """async () => (await axe.run({ resultTypes: ["violations"] })).violations
  .filter(({ impact }) => impact === "serious" || impact === "critical")
  .flatMap(({ id, nodes }) => nodes.slice(0, 3)
    .map(({ html, failureSummary }) => `${id}: ${html.slice(0, 160)} ${failureSummary}`))"""
# The elements that look clickable and that the keyboard cannot reach. The lines of the parallel-coordinates chart are
# exempt, since the Jobs tab has the same links.
POINTER_ONLY = """() => {
  const FOCUSABLE = ":is(a[href], button, input, select, textarea, summary, [tabindex]):not([tabindex='-1'])";
  const points = (element) => getComputedStyle(element).cursor === "pointer";
  return [...document.body.querySelectorAll("*")]
    .filter((each) => each.checkVisibility() && points(each) && !points(each.parentElement))
    .filter((each) => !each.closest(FOCUSABLE) && !each.querySelector(FOCUSABLE) && !each.control)
    .filter((each) => !each.closest(".parallel"))
    .slice(0, 3).map((each) => `pointer only: ${each.outerHTML.slice(0, 160)}`);
}"""
LAPTOP = {"width": 1280, "height": 800}
VISITS = {
    "an admin, light, on a laptop": ("admin", {"color_scheme": "light", "viewport": LAPTOP}),
    "an admin, dark, on a phone": ("admin", {"color_scheme": "dark", "viewport": PHONE}),
    "a limited member, light, on a phone": ("member", {"color_scheme": "light", "viewport": PHONE}),
    "a viewer, dark, on a laptop": ("viewer", {"color_scheme": "dark", "viewport": LAPTOP}),
}


@pytest.fixture(scope="module")
def ended(pair):
    """A failed experiment with a graph, a ranked grid, metrics and files."""
    command = f"{report({'loss': 0.5, 'step': 1})}; (echo a,b; echo 1,2) > $ROTA_OUTPUT_DIR/t.csv"
    fit = {"command": command, "grid": {"lr": [1, 2]}, "minimize": "loss"}
    work = submit(pair.client, fit=fit, test={"command": "echo oh; false", "needs": "fit"})
    body = b'{"jobs": {"main": {"command": "true"}}}'
    with pair.client.http.open("POST", "/v1/schedules?name=leap&when=0+3+29+2+*", body):
        pass
    yield work.wait(60).id
    pair.client.http.call("DELETE", "/v1/schedules/leap", dict)


@pytest.mark.parametrize("visit", VISITS)
def test_no_page_has_a_serious_finding(open_tab, pair, ended, visit):
    role, look = VISITS[visit]
    running(pair.client, gpus=0.25, node="alpha")
    waiting = submit(pair.client, main={"command": "true", "gpus": 4, "node": "alpha"}).id
    tab, experiment, found = open_tab(pair, **look), f"experiments/{ended}", {}
    tab.allow_errors("status of 404" if role == "admin" else "status of 40[34]")
    page = tab.visit("")
    page.evaluate(AXE_SCRIPT)

    def check(name, telling):
        page.locator(telling).first.wait_for(state="attached")
        expect(page.locator(".loading")).to_have_count(0)
        if findings := page.evaluate(SERIOUS) + page.evaluate(POINTER_ONLY):
            found[name] = findings
        if page.evaluate("() => document.documentElement.scrollWidth") > page.viewport_size["width"]:
            found[f"{name}, width"] = "It scrolls sideways."

    check("sign-in", ".sign-in")
    projects = [pair.client.experiment(ended).project] if role == "member" else []
    tab.sign_in(pair.token if role == "admin" else pair.member(f"a-{role}", *projects, role=role))
    for path, telling in (
        ("", ".shares"),
        ("experiments", "[aria-label=Experiments] .progress"),
        ("experiments?search=nothing-has-this", ".empty"),
        (experiment, ".parallel svg"),
        (f"{experiment}?tab=jobs", "[aria-label=Jobs] .row"),
        (f"{experiment}?tab=timeline", ".bar"),
        (f"{experiment}?tab=files", ".empty"),
        (f"{experiment}/jobs/fit.0?file=t.csv", ".preview .row"),
        (f"{experiment}/jobs/test", ".line"),
        (f"experiments/{waiting}/jobs/main", ".reasons"),
        (f"compare?runs={ended}", "[aria-label=Runs] .row"),
        (f"submit?from={ended}", "[role=status] .callout"),
        ("schedules", "[aria-label=Schedules] .row"),
        (f"schedules/{pair.client.status().user}/leap", ".facts"),
        ("nodes/alpha", "[aria-label=Events] .row"),
        ("usage", "[aria-label='Usage by user']"),
        ("events", "[aria-label=Events] .row"),
        ("what-if?remove_nodes=alpha", ".assumptions"),
        ("admin", ".finding"),
        ("admin?tab=people", "[aria-label=People] .row"),
        ("admin?tab=tokens", "[aria-label=Tokens] .row"),
        ("admin?tab=policy", "[aria-label='Set a key']"),
        ("admin?tab=disk", "[aria-label='Disk by place']"),
        ("admin?tab=notifications", "[aria-label=Channels] .row"),
        ("admin?tab=topics", "[aria-label=Topics] .row"),
    ):
        tab.visit(path)
        is_refused = role != "admin" and path.startswith(("admin", "what-if", "submit", "schedules"))
        check(path, "main h1" if is_refused else telling)
    if role != "admin":
        assert found == {}
        return
    tab.visit(f"experiments/{waiting}").get_by_role("button", name="Cancel", exact=True).click()
    check("dialog", "dialog")
    assert found == {}
    page.locator("dialog").evaluate("(dialog) => dialog.append(document.createElement('button'))")
    assert any(each.startswith("button-name") for each in page.evaluate(SERIOUS)), "axe misses a fault"
    page.locator("dialog").evaluate(
        "(dialog) => (dialog.appendChild(document.createElement('p')).style.cursor = 'pointer')"
    )
    assert page.evaluate(POINTER_ONLY), "a control that only a pointer reaches is missed"


def test_work_is_started_found_and_cancelled_by_keyboard_alone(tab, pair):
    page = tab.page

    def press(target, key="Enter"):
        target.wait_for()
        for _ in range(80):
            if target.evaluate("(element) => element === document.activeElement"):
                return page.keyboard.press(key)
            page.keyboard.press("Tab")
        raise AssertionError(f"Tab never reaches {target}")

    press(page.get_by_role("link", name="Experiments"))
    press(page.get_by_role("link", name="New experiment"))
    press(page.locator("textarea"), "End")
    page.keyboard.insert_text(f"name: by-keys\njobs: {{main: {{command: {FOR_EVER}}}}}")
    press(page.get_by_role("button", name="Submit"))
    press(page.get_by_role("table", name="Jobs").get_by_role("link", name="main"))
    expect(page.locator(".heading .pill")).to_have_text("running")
    number = re.search(r"experiments/(\d+)", page.url)[1]
    press(page.locator(".crumb").first)
    page.get_by_label("Search").wait_for()
    page.keyboard.press("/")
    page.keyboard.type("by-keys")
    expect(page.locator(".row .id")).to_have_text([number])
    press(page.get_by_label(f"Select experiment {number}"), "Space")
    press(page.get_by_role("button", name="Cancel"))
    press(page.get_by_role("button", name="Cancel 1 experiment"))
    reach(pair.client, f"{number}/main", "cancelled")
