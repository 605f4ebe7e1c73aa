"""Everyday work, from start to end: files, comparing, spreadsheets, starting work and keeping the cluster."""

import base64
import re
import zipfile
from datetime import date, timedelta

import pytest
from playwright.sync_api import expect

from tests.support.two_nodes import column, confirm, csv_of, foot, report, saved, table
from tests.support.waiting import until
from tests.support.work import output, reach, running, submit

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
SCRIPT = "<script>localStorage.ran=1</script>"
FILES = {
    "notes [é] #1?.txt": b"first line\nsecond line\n",
    "deep/scores.csv": b'name,score\n"a, b",0.5\n',
    "plot.png": base64.b64decode(PIXEL),
    "page.html": SCRIPT.encode(),
    "figure.svg": f'<svg xmlns="http://www.w3.org/2000/svg">{SCRIPT}</svg>'.encode(),
    "disguised.png": SCRIPT.encode(),
    "weights.bin": bytes(3_000_000),
}


def writing_files(folder):
    for name, content in FILES.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content)
    return f"cp -r {folder}/. $ROTA_OUTPUT_DIR"


@pytest.mark.parametrize("persist", [False, True])
def test_outputs_are_listed_previewed_and_downloaded(open_tab, pair, tmp_path, persist):
    work = submit(
        pair.client, main={"command": writing_files(tmp_path), "node": "beta", "persist": persist}
    ).wait(60)
    tab = open_tab(pair).sign_in(pair.member("reader", role="viewer"))
    page = tab.visit(f"experiments/{work.id}/jobs/main")
    preview = page.get_by_label("Preview")
    assert {row["Path"]: int(row["Bytes"]) for row in csv_of(page, "Written files")} == {
        name: len(content) for name, content in FILES.items()
    }
    for name, part, shown in (
        ("notes [é] #1?.txt", ".line", ["first line", "second line"]),
        ("deep/scores.csv", "[role=cell]", ["a, b", "0.5"]),
        ("page.html", ".line", [SCRIPT]),
        ("weights.bin", ".none", [re.compile("It is not text")]),
    ):
        page.get_by_role("link", name=name, exact=True).click()
        expect(preview.locator(part)).to_have_text(shown)
    page.get_by_role("link", name="plot.png", exact=True).click()
    expect(preview.locator("img")).to_have_js_property("naturalWidth", 1)
    assert saved(page, page.get_by_label("Save weights.bin")).read_bytes() == FILES["weights.bin"]
    with zipfile.ZipFile(saved(page, page.get_by_role("link", name="Save all"))) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == FILES

    for name in ("page.html", "figure.svg", "disguised.png"):
        address = page.get_by_label(f"Save {name}").evaluate("(link) => link.href")
        with page.expect_download():
            page.evaluate("(address) => { location.href = address }", address)
        assert "sandbox" in page.request.get(address).headers["content-security-policy"]
    assert page.evaluate("() => localStorage.ran") is None
    assert page.request.get(address.replace("disguised.png", "../../secret")).status == 404


def test_a_gangs_files_come_from_each_node(tab, pair):
    command = "echo $RANK > $ROTA_OUTPUT_DIR/rank"
    work = submit(pair.client, main={"command": command, "ranks": 2, "placement": "spread"}).wait(60)
    page = tab.visit(f"experiments/{work.id}/jobs/main")
    with zipfile.ZipFile(saved(page, page.get_by_role("link", name="Save all"))) as archive:
        found = {name: archive.read(name) for name in archive.namelist()}
    assert found == {f"{each.node}/rank": b"%d\n" % each.rank for each in work.jobs[0].attempts[0].ranks}


def test_ticked_runs_of_two_experiments_are_compared(tab, open_tab, pair):
    def sweep(rates):
        command = """echo "{\\"loss\\": $lr, \\"step\\": 1}" >> $ROTA_METRICS_FILE"""
        return submit(pair.client, fit={"command": command, "grid": {"lr": rates, "width": [64]}}).wait(60).id

    first, second = sweep([0.3, 0.2]), sweep([0.1, 0.4])
    for number, job in ((first, "fit.0"), (first, "fit.1"), (second, "fit.0")):
        page = tab.visit(f"experiments/{number}")
        expect(page.get_by_role("figure", name="loss")).to_be_visible()
        page.get_by_label(f"Select {number}/{job}").check()
    page.get_by_role("link", name="Compare").click()
    expect(page).to_have_url(re.compile(f"compare.runs={first}/fit.0,{first}/fit.1,{second}/fit.0$"))

    shared = open_tab(pair).sign_in(pair.member("reader", role="viewer")).visit(page.url.partition("#/")[2])
    expect(shared.get_by_role("columnheader")).to_have_text(["Run", "Experiment", "State", "lr", "loss", ""])
    expect(column(shared, "Runs", 1)).to_have_text(
        [f"{second}/fit.0best", f"{first}/fit.1", f"{first}/fit.0"]
    )
    expect(shared.locator(".legend > span")).to_have_count(3)
    shared.get_by_label("Direction").select_option("max")
    expect(column(shared, "Runs", 1).first).to_have_text(f"{first}/fit.0best")
    tab.visit(f"compare?runs={first},{second}").get_by_text("All that differs").click()
    expect(table(page, "Differences")).to_contain_text("lr")


def test_a_table_is_saved_whole_and_pastes_as_a_table(open_tab, pair):
    tab = open_tab(pair, permissions=["clipboard-read"]).sign_in(pair.token)
    values = ["=1+1", "-5", 'a,"b"', "@x"]
    job = {"command": "true", "paused": True, "grid": {"value": values, "seed": "1..200"}}
    number = submit(pair.client, wide=job).id
    page = tab.visit(f"experiments/{number}?find=seed<151")
    expect(page.locator("main")).to_contain_text("600 of 800 jobs")
    rows = csv_of(page, "Jobs")
    assert len(rows) == 600
    assert [row["value"] for row in rows[::150]] == ["'=1+1", "-5", 'a,"b"', "'@x"]

    def pasted():
        return page.evaluate("() => navigator.clipboard.readText()").splitlines()

    foot(page, "Jobs").get_by_role("button", name="Copy").click()
    expect(page.locator(".toast")).to_have_text("Copied 600 rows.")
    assert pasted()[:2] == ["Job\tState\tvalue\tseed", "wide.0\tpaused\t'=1+1\t1"]
    table(page, "Jobs").evaluate("""(table) => { const rows = table.querySelectorAll("[role=row]");
      table.focus(); getSelection().setBaseAndExtent(rows[2].firstChild, 0, rows[3].lastChild, 1) }""")
    page.keyboard.press("Control+c")
    assert pasted() == ["wide.1\tpaused\t'=1+1\t2", "wide.2\tpaused\t'=1+1\t3"]


def test_a_list_that_loads_in_pages_is_saved_whole(tab, pair):
    number = (
        submit(pair.client, many={"tasks": [{"name": "step", "command": "true", "count": 160}]}).wait(90).id
    )
    page = tab.visit(f"events?ref={number}&type=task")
    expect(foot(page, "Events")).to_contain_text("More than 300 events")
    assert len(csv_of(page, "Events")) == 320


def test_usage_of_calendar_periods_and_chosen_days(open_tab, pair):
    token = pair.member("monthly")
    pair.client.wait(pair.submit_as(token, "default", main={"command": "true"}), 60)
    page = open_tab(pair).sign_in(token).visit("usage?user=monthly&split=month")
    today = date.today()
    monday = today - timedelta(today.weekday())
    page.get_by_label("Period").select_option("This week")
    expect(page).to_have_url(re.compile(f"from={monday}&to={monday + timedelta(6)}"))
    expect(column(page, "Usage by month", 1)).to_have_text([f"{today:%Y-%m}"])
    page.get_by_label("Period").select_option("Last month")
    expect(page.get_by_label("To", exact=True)).to_have_value(str(today.replace(day=1) - timedelta(1)))
    expect(page.locator(".empty")).to_have_text("Nothing ran in this period, user monthly")
    page.get_by_label("To", exact=True).fill(str(today))
    expect(column(page, "Usage by user", 1)).to_have_text(["monthly"])


def test_a_pasted_file_gets_its_errors_at_their_lines_and_then_runs(open_tab, pair):
    page = open_tab(pair).sign_in(pair.member("paster", "vision")).visit("experiments")
    page.get_by_role("link", name="New experiment").click()
    box, start = page.get_by_label("Experiment file").last, "jobs:\n  main:\n    command: echo pasted\n"
    before = pair.client.status().position
    for text, said in (
        (f"{start}    cpuz: 2\n", "Line 4: .*cpus"),
        (f"{start}  bad: [\n", r"Line \d: "),
        (f"{start}    grid:\n      x: {{lines: /etc/passwd}}\n", "Line 5: .*a browser cannot read that file"),
        (f"{start}    pass_env: PATH\n", "Line 4: .*no variables to pass"),
        (f"name: x\ncode: .\n{start}", "Line 2: .*cannot ship a folder"),
        (f"project: speech\n{start}", "You cannot submit to speech"),
    ):
        box.fill(text)
        page.get_by_role("button", name="Submit").click()
        expect(page.get_by_role("alert")).to_contain_text(re.compile(said))
    box.fill(f"{start}    gpus: 64\n")
    page.get_by_role("button", name="Dry run").click()
    expect(page.locator("main")).to_contain_text(re.compile("1 job, in the project vision.*No present node"))
    assert (
        pair.client.http.call("GET", "/v1/events", list, type="experiment.submitted", **{"from": before + 1})
        == []
    )
    box.fill(start)
    page.get_by_role("button", name="Submit").click()
    expect(page.locator(".heading .pill")).to_have_text("succeeded")
    assert output(pair.client, f"{page.url.rpartition('/')[2]}/main") == "pasted\n"


def test_a_rerun_with_edits_keeps_the_code_and_names_what_differs(tab, pair, tmp_path):
    (tmp_path / "say.sh").write_text("echo $WORD $PASSED")
    file = tmp_path / "say.yaml"
    file.write_text(
        "code: .\njobs:\n  main:\n    command: sh say.sh\n    env: {WORD: one}\n    pass_env: PASSED\n"
    )
    number = pair.json("submit", file, "--set", "jobs.main.retries=2", env={"PASSED": "kept"})["id"]
    page = tab.visit(f"experiments/{number}")
    page.get_by_role("link", name="Rerun with edits").click()
    expect(page.locator("main")).to_contain_text(
        f"Even unedited, this differs from experiment {number} in main: retries."
    )
    page.locator("textarea").fill(file.read_text().replace("one", "two"))
    page.get_by_role("button", name="Submit").click()
    expect(page.locator(".heading .pill")).to_have_text("succeeded")
    assert output(pair.client, f"{number + 1}/main") == "two kept\n"

    job = {
        "command": ["echo", "a b"],
        "gpus": 0.5,
        "memory": "1G",
        "time_limit": "90m",
        "grid": {"seed": "1..2"},
    }
    number = submit(pair.client, main=job | {"env": {"ON": "no"}, "node": "beta", "persist": True}).id
    expect(tab.visit(f"submit?from={number}").locator("main")).to_contain_text(
        f"Nothing differs from experiment {number}"
    )


def test_a_member_adds_runs_pauses_and_removes_a_schedule(open_tab, pair):
    tab = open_tab(pair).sign_in(pair.member("nightly"))
    page = tab.visit("schedules")
    page.get_by_role("link", name="New schedule").click()
    page.locator("textarea").fill("jobs: {main: {command: 'true'}}")
    page.get_by_label("Schedule's name").fill("tidy")
    page.get_by_label("When").fill("0 3 29 2 *")
    page.get_by_role("button", name="Add schedule").click()
    expect(page.locator(".facts")).to_contain_text(re.compile(r"; 29 Feb 2\d{3}, "))
    page.get_by_role("button", name="Run now").click()
    expect(table(page, "Runs")).to_contain_text("succeeded")
    table(page, "Runs").get_by_role("link").click()
    page.locator(".facts").get_by_role("link", name="tidy").click()
    page.get_by_role("button", name="Pause").click()
    expect(page.locator(".heading .pill")).to_have_text("paused")
    tab.allow_errors("status of 404")  # the page may refresh on the removal's event before it is left
    page.get_by_role("button", name="Remove").click()
    confirm(page, "Remove schedule")
    expect(page.locator("main")).to_contain_text("No schedules yet")
    expect(table(tab.visit("events?type=schedule"), "Events")).to_contain_text(
        re.compile("removed.*paused.*0 3 29 2")
    )


def test_an_admin_acts_on_many_rows(tab, pair):
    jobs = [running(pair.client) for _ in range(3)]
    page = tab.visit("experiments?state=running")
    expect(foot(page, "Experiments")).to_contain_text("3 experiments")
    page.get_by_label("Select all").check()
    page.get_by_label(f"Select experiment {jobs[0].split('/')[0]}").uncheck()
    page.get_by_role("button", name="Cancel").click()
    confirm(page, "Cancel 2 experiments")
    expect(page.locator(".toast")).to_have_text("Cancel: done for 2 of 2 experiments.")
    assert [reach(pair.client, job, "cancelled") for job in jobs[1:]]
    assert pair.client.job(jobs[0]).state == "running"

    for _ in range(2):
        pair.member("leaver")
    expect(foot(tab.visit("admin?tab=tokens&find=LEAV"), "Tokens")).to_contain_text("2 tokens")
    table(page, "Tokens").get_by_label("Select all").check()
    page.get_by_label("Selected rows").get_by_role("button", name="Revoke").click()
    confirm(page, "Revoke 2 tokens")
    expect(page.locator("main")).to_contain_text("No token matches")
    revoked = re.compile(r"^leaver's token \w+$")
    expect(column(tab.visit("events?user=leaver&type=token.revoked"), "Events", 4)).to_have_text(
        [revoked] * 2
    )

    tab.visit("").get_by_label("Select all").check()
    for verb, state in (("Drain", "0 of 2"), ("Undrain", "2 of 2")):
        page.get_by_role("button", name=verb, exact=True).click()
        confirm(page, f"{verb} 2 nodes")
        expect(page.locator(".stat", has_text="Nodes ready")).to_contain_text(state)


def test_maintenance_is_planned_shown_and_cancelled(tab, pair):
    page = tab.visit("nodes/beta")
    page.get_by_label("From").fill(f"{date.today() + timedelta(3)}T10:00")
    page.get_by_label("Why").fill("new fans")
    page.get_by_role("button", name="Plan", exact=True).click()
    try:
        expect(page.locator(".callout")).to_contain_text(re.compile("10:00:00 to .*12:00:00: new fans"))
        expect(tab.visit("").locator(".node", has_text="beta")).to_contain_text("maintenance due")
        tab.visit("nodes/beta").get_by_role("button", name="Cancel maintenance").click()
        expect(page.locator(".callout")).to_have_count(0)
    finally:
        pair.client.undrain("beta")


def test_a_channel_is_tested_subscribed_and_chosen_as_a_default(tab, pair):
    page = tab.visit("admin?tab=notifications")
    page.get_by_role("button", name="Test ops").click()
    until(lambda: page.wait_for_timeout(0) or pair.webhook.messages)

    def shown():
        return pair.client.http.call("GET", "/v1/notifications", dict)

    page.get_by_label("A node is lost").check()
    page.get_by_role("form", name="Tell ops").get_by_role("button").click()
    until(lambda: shown()["channels"][0]["subscribed"] == ["node_lost"])
    for channel, default in (("ops", {"channel": "ops", "on": ["end"], "projects": []}), ("", None)):
        page.get_by_label("Channel", exact=True).select_option(channel)
        page.get_by_role("form", name="Tell me").get_by_role("button").click()
        until(lambda default=default: shown()["default"] == default)
        page.reload()


def test_a_finished_job_shows_its_efficiency_and_provenance(tab, pair):
    work = submit(
        pair.client, main={"command": report({"loss": 1}), "gpus": 1, "time_limit": "1h", "node": "beta"}
    ).wait(60)
    page = tab.visit(f"experiments/{work.id}/jobs/main")
    expect(page.get_by_label("Efficiency")).to_contain_text("of 1h (0%)")
    page.get_by_text("Provenance").click()
    expect(page.locator("details")).to_contain_text(re.compile(r"beta/\d, NVIDIA A100"))
