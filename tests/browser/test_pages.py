"""Each page and action, on the shared cluster."""

import re
import urllib.error
import urllib.request

import pytest
from playwright.sync_api import expect

from tests.support.browser import PHONE
from tests.support.work import FOR_EVER, cancel_all, reach, submit

SCORE = """echo "{\\"score\\": $((size % 7)), \\"step\\": 1}" >> $ROTA_METRICS_FILE"""


@pytest.fixture(autouse=True)
def leave_nothing_running(cluster):
    yield
    cancel_all(cluster.client)


@pytest.fixture(scope="module")
def sweep(cluster, tmp_path_factory):
    """The id of a finished experiment with a graph, a grid, metrics and shipped code."""
    file = tmp_path_factory.mktemp("sweep") / "sweep.yaml"
    file.with_name("score.sh").write_text(SCORE)
    file.write_text(
        "name: shown-sweep\nproject: shown\ncode: .\ndeadline: 1h\njobs:\n"
        "  prepare: {command: 'true'}\n"
        "  fit: {needs: prepare, grid: {size: [9, 100, 20]}, command: bash score.sh, gpus: 1}\n"
    )
    experiment = cluster.client.submit(file)
    assert experiment.wait(90).state == "succeeded"
    return experiment.id


def column(page, table, number):
    return page.get_by_role("table", name=table).locator(f"[role=cell]:nth-child({number})")


def token(cluster, user, role):
    return cluster.client.create_token(user, role).token


def test_an_experiment_shows_its_graph_results_timeline_and_files(tab, sweep):
    page = tab.visit(f"experiments/{sweep}")
    expect(page.locator(".box")).to_have_text([re.compile("prepare"), re.compile(r"fit.*3")])
    expect(page.locator(".facts")).to_contain_text("on time")
    # The chart pushes the table down when it comes, which would take a header from under a click.
    expect(page.get_by_role("figure", name="score")).to_contain_text("fit.2 6")
    page.locator(".box", has_text="fit").click()
    expect(column(page, "Jobs", 1)).to_have_text(["fit.0", "fit.1", "fit.2"])
    page.get_by_role("button", name="size").click()
    expect(column(page, "Jobs", 3)).to_have_text(["9", "20", "100"])
    page.get_by_role("button", name="score").click()
    expect(column(page, "Jobs", 4)).to_have_text(["2", "2", "6"])
    page.get_by_role("button", name="score").click()
    expect(column(page, "Jobs", 4)).to_have_text(["6", "2", "2"])
    expect(page.get_by_role("figure", name="score")).to_contain_text("fit.2 6")
    page.reload()
    expect(column(page, "Jobs", 1)).to_have_text(["fit.2", "fit.0", "fit.1"])

    page.get_by_role("link", name="Timeline").click()
    expect(page.locator(".bar")).to_have_count(4)
    page.get_by_role("link", name="Files").click()
    expect(page.get_by_label("Submitted file")).to_contain_text("name: shown-sweep")
    expect(column(page, "Files", 1)).to_have_text(["score.sh", "sweep.yaml"])


def test_a_page_opened_as_a_job_ends_gets_its_last_metrics(tab, cluster):
    report = """echo '{"score": 0.125, "step": 1}' >> $ROTA_METRICS_FILE"""
    experiment = submit(cluster.client, brief={"command": report})
    assert experiment.wait(90).state == "succeeded"
    page = tab.visit(f"experiments/{experiment.id}/jobs/brief")
    expect(page.get_by_role("figure", name="score")).to_contain_text("0.1250")


def test_an_event_leads_to_the_job_as_it_was_then(tab, sweep):
    page = tab.visit(f"events?ref={sweep}/prepare&type=attempt.placed")
    page.get_by_title("Show it as it was then").click()
    expect(page.locator(".heading .pill")).to_have_text("starting")
    expect(page.locator(".connection")).to_contain_text("As at")
    expect(page.locator(".heading").get_by_role("button")).to_have_count(0)
    page.get_by_role("link", name="shown-sweep").click()
    expect(column(page, "Jobs", 2)).to_have_text(["starting", "blocked", "blocked", "blocked"])


def test_filters_are_kept_in_the_address_and_reached_by_keyboard(tab, cluster, sweep):
    submit(cluster.client, other={"command": "true"})
    page = tab.visit("experiments")
    expect(page.get_by_role("link", name="shown-sweep")).to_be_visible()
    page.keyboard.press("/")
    page.keyboard.type("shown-sw")
    expect(page).to_have_url(re.compile(r"search=shown-sw$"))
    page.reload()
    expect(column(page, "Experiments", 1)).to_have_text([f"{sweep} shown-sweep"])
    page.get_by_label("State", exact=True).select_option("failed")
    expect(page.get_by_text("No experiment matches")).to_be_visible()


def test_usage_and_what_if(tab, sweep):
    page = tab.visit("usage?project=shown")
    expect(column(page, "Usage by project", 1)).to_have_text(["shown"])
    expect(page.locator(".stat", has_text="Attempts")).to_contain_text("4")
    page.get_by_role("link", name="What if").click()
    page.get_by_label("Replay").select_option("1h")
    page.get_by_label("Add nodes").fill("2x8:A100")
    page.get_by_label("Add nodes").press("Enter")
    expect(page.get_by_role("heading", name=re.compile("2 more nodes"))).to_be_visible()
    expect(page.get_by_role("figure", name="Jobs queued")).to_contain_text(
        re.compile(r"as it was \d.*what if \d")
    )
    tab.allow_errors("status of 422")
    page.get_by_label("Add nodes").fill("plenty")
    page.get_by_role("button", name="Simulate").click()
    expect(page.get_by_role("alert")).to_contain_text("plenty")


def test_gpus_show_their_holder_and_the_queue_who_waits(tab, cluster):
    held = submit(cluster.client, hold={"command": FOR_EVER, "gpus": 3}).id
    reach(cluster.client, f"{held}/hold", "running")
    waiting = submit(cluster.client, wait={"command": "true", "gpus": 2}).id
    page = tab.page
    expect(
        page.get_by_role("link", name=re.compile(rf"GPU \d.*held( but idle)?\s+{held}\/hold"))
    ).to_have_count(3)
    expect(page.get_by_role("img", name=re.compile(r"GPU \d.*free"))).to_have_count(1)
    page.get_by_label("Queue").get_by_role("link", name=f"{waiting}/wait").click()
    expect(page.get_by_label("Why it waits")).to_contain_text("needs 2")


def test_pause_retry_and_rerun(tab, cluster):
    number = submit(cluster.client, work={"command": FOR_EVER}).id
    page = tab.visit(f"experiments/{number}/jobs/work")
    state = page.locator(".heading .pill")
    expect(state).to_have_text("running")
    for button, then in (("Pause", "paused"), ("Unpause", "running")):
        page.get_by_role("button", name=button, exact=True).click()
        expect(state).to_have_text(then)
    page.get_by_role("button", name="Cancel").click()
    page.get_by_role("button", name="Cancel job").click()
    page.get_by_role("button", name="Retry").click()
    expect(page.get_by_role("table", name="Attempts")).to_contain_text(
        re.compile("Attempt 2.*Attempt 1cancelled")
    )
    page.get_by_role("button", name="Requeue").click()
    page.get_by_role("button", name="Requeue job").click()
    expect(page.get_by_role("table", name="Attempts")).to_contain_text("Attempt 3")
    tab.visit(f"experiments/{number}").get_by_role("button", name="Rerun").click()
    expect(page).to_have_url(re.compile(rf"experiments/{number + 1}$"))


def test_a_node_is_drained_with_a_reason_and_undrained(tab, cluster):
    page = tab.visit("nodes/node")
    expect(page.get_by_role("figure", name="Disk")).to_contain_text(re.compile(r"used \d"))
    page.get_by_role("button", name="Drain").click()
    page.get_by_label("Reason").fill("<b>new fans</b>")
    try:
        page.get_by_label("Reason").press("Enter")
        expect(page.locator(".heading .pill")).to_have_text("drained")
        expect(page.get_by_label("History")).to_contain_text("<b>new fans</b>")
        page.get_by_role("button", name="Undrain").click()
        expect(page.locator(".heading .pill")).to_have_text("ready")
    finally:
        cluster.client.undrain("node")


@pytest.mark.parametrize("role", ["viewer", "member"])
def test_others_get_no_buttons_and_no_values_of_env(open_tab, cluster, role):
    number = submit(cluster.client, work={"command": FOR_EVER, "env": {"KEY": "hush"}}).id
    tab = open_tab(cluster).sign_in(token(cluster, f"dashboard-{role}", role))
    for path, loaded in (
        (f"experiments/{number}/jobs/work", "KEY"),
        (f"experiments/{number}?tab=files", "Only its owner"),
        ("nodes/node", "CPUs allocated"),
    ):
        page = tab.visit(path)
        expect(page.locator("main")).to_contain_text(loaded)
        expect(page.locator("main")).not_to_contain_text("hush")
        expect(page.locator(".heading").get_by_role("button")).to_have_count(0)


def test_signing_in_by_hand_and_being_signed_out_by_revocation(open_tab, cluster):
    made = cluster.client.create_token("dashboard-guest", "viewer")
    tab = open_tab(cluster)
    tab.allow_errors("status of 401")
    page = tab.visit("usage")
    for typed, then in (("wrong", "not one of this cluster's"), (f" {made.token} ", "Usage")):
        page.get_by_label("Token").fill(typed)
        page.get_by_role("button", name="Sign in").click()
        expect(page.locator("main")).to_contain_text(then)
    expect(page.locator(".connection")).to_have_text("Live")
    cluster.client.revoke_token(made.id)
    expect(page.get_by_role("alert")).to_contain_text("revoked")


def test_every_page_fits_a_phone_in_the_dark_and_asks_only_public_routes(open_tab, cluster, sweep):
    tab = open_tab(cluster, viewport=PHONE, color_scheme="dark")
    asked = []
    tab.page.on(
        "request", lambda request: asked.append(request.url.removeprefix(cluster.url).partition("?")[0])
    )
    tab.sign_in(cluster.token)
    experiment = f"experiments/{sweep}"
    for path, telling in (
        ("", ".gpu"),
        ("experiments", "[aria-label=Experiments] .progress"),
        (experiment, "[aria-label=score] canvas"),
        (f"{experiment}/jobs/fit.0", "main:has(.log) [aria-label=score] canvas"),
        ("nodes/node", "[aria-label=Disk] canvas"),
        ("usage", "[aria-label='Usage by user']"),
        ("events", "[title='Show it as it was then']"),
        ("what-if", ".question"),
    ):
        page = tab.visit(path)
        page.locator(telling).first.wait_for(state="attached")
        expect(page.locator(".loading")).to_have_count(0)
        assert page.evaluate("() => document.documentElement.scrollWidth") <= PHONE["width"], path
    described = cluster.client.http.call("GET", "/openapi.json", dict)["paths"]
    public = re.compile(
        "|".join(["/", "/static/.*", *(re.sub(r"\{.*?\}", "[^/]+", path) for path in described)])
    )
    assert [path for path in asked if not public.fullmatch(path)] == []


def test_a_page_left_open_asks_for_nothing(open_tab, cluster, sweep):
    tab = open_tab(cluster)
    tab.page.clock.install()
    heartbeats = []
    tab.page.on("websocket", lambda socket: "/ws/problems" in socket.url and heartbeats.append(socket))
    page, asked = tab.sign_in(cluster.token).page, []
    page.on("request", lambda request: "/static/" in request.url or asked.append(request.url))
    for path, loaded in ((f"experiments/{sweep}", "fit.2 6"), ("", "GPUs allocated")):
        expect(tab.visit(path).locator("main")).to_contain_text(loaded)
        asked.clear()
        # In one step, the page would take the gateway for silent, and connect again.
        for _ in range(6):
            heartbeats[-1].wait_for_event("framereceived")
            page.clock.run_for("00:05")
        assert asked == []


def test_only_the_dashboards_own_files_are_served(cluster):
    with urllib.request.urlopen(cluster.url) as response:
        policy = response.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    for path in ("/static/../routes.py", "/static/%2e%2e/routes.py", "/static/js"):
        with pytest.raises(urllib.error.HTTPError, match="404") as refusal:
            urllib.request.urlopen(cluster.url + path)
        refusal.value.close()


def test_a_jobs_page_says_where_its_outputs_are_held(tab, cluster):
    job = {"command": 'head -c 2048 /dev/zero > "$ROTA_OUTPUT_DIR/model"', "persist": True}
    number = submit(cluster.client, train=job).wait(60).id
    page = tab.visit(f"experiments/{number}/jobs/train")
    expect(page.locator(".details")).to_contain_text(re.compile(r"2 ?Ki?B? on node, and in the blob store"))
