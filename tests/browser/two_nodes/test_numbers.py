"""The numbers on the pages are the true ones."""

import re

from playwright.sync_api import expect

from tests.support import nvml
from tests.support.two_nodes import column, csv_of, foot, report, table
from tests.support.work import FOR_EVER, gate, reach, running, submit


def stat(page, label):
    return page.locator(".stat", has_text=label)


def test_a_limited_member_sees_true_totals_with_the_rest_as_other_projects(open_tab, pair):
    token, other = pair.member("lim", "vision"), pair.member("secretive", "speech")
    page = open_tab(pair).sign_in(token).page
    pair.submit_as(token, "vision", own={"command": FOR_EVER, "gpus": 1, "node": "beta"})
    hidden = pair.submit_as(other, "speech", big={"command": FOR_EVER, "gpus": 3, "cpus": 8, "node": "alpha"})
    reach(pair.client, f"{hidden}/big", "running")
    pair.submit_as(other, "speech", waits={"command": "true", "gpus": 2, "count": 5, "node": "alpha"})

    expect(stat(page, "GPUs allocated")).to_contain_text(re.compile("4 of 8.*3 held by other projects"))
    expect(stat(page, "CPUs allocated")).to_contain_text(re.compile("9 of 128.*8 held by other projects"))
    expect(stat(page, "Jobs running")).to_contain_text(re.compile("2.*1 in other projects; 5 queued"))
    expect(page.get_by_role("region", name="Queue")).to_have_text(
        re.compile("^Queue5 jobs5 jobs of other projects$")
    )
    expect(page.locator(".node", has_text="alpha").locator("[data-condition=held]")).to_have_count(3)
    assert [(row["User"], row["GPUs"]) for row in csv_of(page, "Holders")] == [
        ("other projects", "3"),
        ("lim", "1"),
    ]
    assert not re.search("secretive|speech|big", page.locator("main").inner_html())
    page.get_by_role("link", name="alpha").click()
    expect(column(page, "Jobs", 2)).to_have_text(["other projects"])
    expect(column(page, "Jobs", 6)).to_have_text(["3"])


def test_a_curve_is_of_one_attempt_and_a_resumed_one_continues(tab, pair, tmp_path):
    first = report(*({"step": step, "loss": 100 + step} for step in range(1, 11)))

    def retried(*steps):
        second = report(*({"step": step, "loss": loss} for step, loss in steps))
        command = f"if [ $ROTA_ATTEMPT = 1 ]; then {first}; exit 1; fi; {gate(tmp_path / 'go')}; {second}"
        return {"command": command, "retries": 1, "retry_delay": "0s"}

    work = submit(pair.client, anew=retried((1, 0.9), (2, 0.37)), resumed=retried((4, 0.8), (5, 0.5)))
    page = tab.visit(f"experiments/{work.id}/jobs/anew")
    curve = page.get_by_role("figure", name="loss")
    expect(table(page, "Attempts")).to_contain_text("Attempt 2")
    expect(curve).to_have_count(0)
    (tmp_path / "go").touch()
    expect(curve.locator(".legend")).to_have_text("anew 0.3700")
    page.get_by_label("Attempt", exact=True).select_option("1")
    expect(curve.locator(".legend")).to_have_text("anew 110")
    expect(page.get_by_label("How it ended")).to_contain_text("This is attempt 1. It exited with code 1.")

    expect(tab.visit(f"experiments/{work.id}").locator(".legend")).to_have_text("anew 0.3700resumed 0.5000")
    points = pair.client.http.call("GET", f"/v1/experiments/{work.id}/jobs/resumed/curves", dict, attempt=2)
    assert [(each["step"], each["value"]) for each in points["loss"]] == [
        (1, 101),
        (2, 102),
        (3, 103),
        (4, 0.8),
        (5, 0.5),
    ]


def test_a_metric_that_became_nan_is_not_shown_as_its_last_finite_value(tab, pair, tmp_path):
    steps = [
        report({"step": 1, "loss": 0.25}),
        gate(tmp_path / "go"),
        report({"step": 2, "loss": float("nan")}),
    ]
    job = running(pair.client, "; ".join([*steps, FOR_EVER]))
    page = tab.visit(f"experiments/{job.replace('/', '/jobs/')}")
    legend = page.get_by_role("figure", name="loss").locator(".legend")
    expect(legend).to_have_text("main 0.2500")
    (tmp_path / "go").touch()
    expect(legend).to_have_text("main NaN")
    page.reload()
    expect(legend).to_have_text("main NaN")
    expect(page.locator("main")).not_to_contain_text("0.2500")
    assert pair.client.job(job).metrics == {}


def test_each_share_of_a_gpu_has_its_holder_and_the_rest_is_free(tab, pair):
    running(pair.client, gpus=4, node="beta")
    running(pair.client, gpus=3, node="alpha")
    jobs = [running(pair.client, gpus=0.25)]
    page = tab.visit("?show=free")
    expect(page.locator(".node-name b")).to_have_text(["alpha"])
    expect(page.locator(".gpu", has_text="0.75 free")).to_have_attribute(
        "title", re.compile(f"0.25 by {jobs[0]}")
    )
    expect(stat(page, "GPUs allocated")).to_contain_text("7.25 of 8")
    jobs += [running(pair.client, gpus=0.25) for _ in range(3)]
    expect(page.get_by_text("No node matches")).to_be_visible()
    shares = table(tab.visit("nodes/alpha"), "GPUs").get_by_role("row").filter(has_text="0.25")
    expect(shares.get_by_role("link")).to_have_text(jobs)


def test_reserved_gpus_say_for_whom_and_a_drained_node_is_set_apart(tab, pair):
    running(pair.client, gpus=2, node="alpha")
    large = submit(pair.client, main={"command": "true", "gpus": 4, "node": "alpha"}).id
    submit(pair.client, small={"command": "true", "gpus": 1, "node": "alpha"})
    page = tab.page
    expect(page.get_by_role("link", name=f"reserved for {large}/main")).to_have_count(2)
    pair.client.drain("beta")
    try:
        expect(stat(page, "GPUs allocated")).to_contain_text(
            re.compile("2 of 4.*2 reserved, 4 more out of service")
        )
        expect(stat(page, "CPUs allocated")).to_contain_text("1 of 64")
        expect(page.locator("[data-condition=free]")).to_have_count(0)
    finally:
        pair.client.undrain("beta")
    expect(table(tab.visit("nodes/alpha"), "GPUs").get_by_text(f"reserved for {large}/main")).to_have_count(2)


def test_busy_is_the_mean_of_the_gpus_that_have_a_reading(tab, pair):
    cards = pair.cards["alpha"]
    running(pair.client, gpus=4, node="alpha")
    try:
        for index in range(4):
            cards.set(index, utilization=nvml.NOT_SUPPORTED if index else "60 0")
        expect(column(tab.page, "Holders", 6)).to_have_text(["60%"])
        expect(stat(tab.page, "GPUs allocated")).to_contain_text("0.6 really used, 3 with no reading")
    finally:
        for index in range(4):
            cards.set(index, utilization="0 0")


def test_what_if_leads_with_the_jobs_that_would_never_start(tab, pair):
    submit(pair.client, train={"command": "true", "gpus": 1, "count": 2}).wait(60)
    page = tab.visit("what-if?remove_nodes=alpha,beta")
    expect(page.get_by_role("alert")).to_contain_text(re.compile(r"^\d+ of \d+ jobs would never start"))
    expect(page.locator(".stat").first).to_contain_text("Never started")
    expect(page.locator(".change[data-state=succeeded]")).to_have_count(0)
    expect(page.get_by_label("Assumptions")).to_contain_text("the waits are of the others only")


def test_a_filter_compares_whole_values(tab, pair):
    grid = {"lr": ["0.1", "0.15"], "seed": "0..11"}
    page = tab.visit(
        f"experiments/{submit(pair.client, fit={'command': 'true', 'grid': grid, 'paused': True}).id}"
    )
    for typed, count in (
        ("lr=0.1 seed=1", 1),
        ("LR = 1e-1", 12),
        ("seed>9 lr<0.12", 2),
        ("seed<=2 lr!=0.1 FIT", 3),
        ("seed=12", 0),
    ):
        page.get_by_label("Name, lr=0.1").fill(typed)
        expect(page.locator("main")).to_contain_text(re.compile(rf"(?<!\d){count} of 24 jobs"))


def test_close_metrics_and_long_names_can_be_told_apart(tab, pair):
    name = "finetune_resnet_on_all_the_images_that_were_ever_taken_with_a_longer_schedule"
    command = """echo "{\\"accuracy\\": $value}" >> $ROTA_METRICS_FILE"""
    work = submit(
        pair.client,
        **{name: {"command": command, "grid": {"value": ["0.99996", "0.99999", "0.512341", "0.512342"]}}},
    )
    page = tab.visit(f"experiments/{work.id}")
    expect(column(page, "Jobs", 4)).to_have_text(["0.999960", "0.999990", "0.512341", "0.512342"])
    cell = column(page, "Jobs", 1).nth(3)
    ending = cell.get_by_text("hedule.3", exact=True).bounding_box()
    assert ending["x"] + ending["width"] <= cell.bounding_box()["x"] + cell.bounding_box()["width"]


def test_a_paused_experiment_is_paused_everywhere_but_in_the_api(tab, pair):
    number = int(running(pair.client).split("/")[0])
    moving = running(pair.client).split("/")[0]
    page = tab.visit(f"experiments/{number}")
    page.get_by_role("button", name="Pause", exact=True).click()
    expect(page.locator(".heading .pill")).to_have_text("paused")
    expect(column(tab.visit(f"experiments/{number}/jobs/main"), "Attempts", 2)).to_have_text(["paused"] * 2)
    expect(tab.visit("experiments?state=running").locator(".row .id")).to_have_text([moving])
    page.get_by_label("State", exact=True).select_option("paused")
    expect(page.locator(".row .id")).to_have_text([str(number)])
    expect(column(page, "Experiments", 2)).to_have_text(["paused"])
    expect(foot(page, "Experiments")).to_contain_text("1 experiment")
    assert number in [each.id for each in pair.client.experiments(state="running")]
