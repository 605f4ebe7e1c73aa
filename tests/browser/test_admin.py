"""The Admin page, and the admin's and owner's controls on the pages of nodes, experiments and jobs."""

import os
import re

import pytest
from playwright.sync_api import expect

from rota.schemas.spec.policy import Policy
from rota.sdk.client import Client
from rota.sdk.errors import Refused
from tests.support.browser import PHONE
from tests.support.cluster import Cluster
from tests.support.disks import small_disk
from tests.support.waiting import until

TABS = ("health", "people", "tokens", "policy", "disk")


@pytest.fixture(scope="module")
def cluster(broker, tmp_path_factory):
    """Not the shared one, since these tests remove users and nodes."""
    with Cluster(tmp_path_factory.mktemp("admin"), broker=broker) as own:
        yield own


def confirm(page, verb):
    page.get_by_role("dialog").get_by_role("button", name=verb).click()


def row(page, table, text):
    return page.get_by_role("table", name=table, exact=True).get_by_role("row").filter(has_text=text)


def test_a_token_is_made_shown_once_found_by_the_doctor_and_revoked(tab, cluster):
    page = tab.visit("admin")
    expect(page.get_by_role("region", name="Findings")).to_contain_text("Nothing wrong found")

    page.get_by_role("link", name="Tokens").click()
    page.get_by_label("User", exact=True).fill("ann")
    page.get_by_label("Expires", exact=True).select_option(label="In 30 days")
    page.get_by_role("button", name="Create token").click()
    secret = page.locator(".callout code").inner_text()
    expect(row(page, "Tokens", "ann")).to_contain_text(re.compile(r"member.*\d{4}"))
    with Client(cluster.url, secret) as ann:
        assert ann.status().role == "member"
        page.get_by_role("link", name="Health").click()
        expect(page.locator(".finding").first).to_contain_text(
            re.compile("Error.*ann could become an admin.*--run-as")
        )

        page.get_by_role("link", name="Tokens").click()
        row(page, "Tokens", "ann").get_by_role("button").click()
        expect(page.locator("main")).not_to_contain_text(secret)
        confirm(page, "Revoke token")
        expect(row(page, "Tokens", "ann")).to_have_count(0)
        with pytest.raises(Refused, match="revoked"):
            ann.status()


def test_removing_a_user_ends_their_work(tab, cluster):
    with Client(cluster.url, cluster.client.create_token("bob", "member").token) as bob:
        work = bob.submit({"jobs": {"main": {"command": "sleep 600"}}})
    page = tab.visit("admin?tab=people")
    page.get_by_role("button", name="Remove bob").click()
    expect(page.get_by_role("dialog")).to_contain_text(
        "1 token will be revoked, and 1 unfinished job cancelled"
    )
    confirm(page, "Remove user")
    expect(row(page, "People", "bob")).to_contain_text("removed")
    until(lambda: cluster.client.experiment(work.id).state == "cancelled")
    expect(row(tab.visit("events"), "Events", "user removed")).to_contain_text("bob's tokens were revoked")


def test_a_policy_key_is_refused_then_set_then_unset(tab, cluster):
    tab.allow_errors(r"\b422\b")
    page = tab.visit("admin?tab=policy")
    keys = page.get_by_label("Key", exact=True)
    expect(keys.locator("option")).to_have_count(len(Policy.__struct_fields__))
    assert set(keys.locator("option").all_inner_texts()) == set(Policy.__struct_fields__)
    page.get_by_label("For", exact=True).select_option("user")
    page.get_by_label("User", exact=True).fill("ada")
    keys.select_option("max_time_limit")
    for value in ("<b>soon", "2h"):
        page.get_by_label("The longest time limit").fill(value)
        page.get_by_role("button", name="Set", exact=True).click()
        expect(page.locator("main")).to_contain_text(value)
    expect(row(page, "Policy", "ada")).to_contain_text("max_time_limit2h")
    assert cluster.client.policies().users["ada"].max_time_limit == 7200
    page.get_by_role("button", name="Unset max_time_limit for user ada").click()
    expect(page.locator("main")).to_contain_text("No policy is set")


def test_garbage_is_shown_in_a_dry_run_and_deleted_only_when_asked(tab, cluster):
    (cluster.work / "weights").write_bytes(os.urandom(3 << 20))
    work = cluster.client.submit({"code": ".", "jobs": {"main": {"command": "true"}}}, folder=cluster.work)
    assert work.wait(90).state == "succeeded"

    def unpacked():
        return list((cluster.home / "agent").rglob("weights"))

    page = tab.visit("admin?tab=disk&by=project")
    expect(row(page, "Disk by project", "default")).to_contain_text("MB")
    expect(page.get_by_role("button", name="Collect")).to_have_count(0)
    page.get_by_label("Unused for").select_option(label="Any time")
    page.get_by_role("button", name="Dry run").click()
    expect(page.locator(".outcome")).to_contain_text("MB can be freed")
    assert unpacked()
    page.get_by_role("button", name="Collect").click()
    confirm(page, "Delete")
    expect(page.locator(".outcome")).to_contain_text("MB was freed")
    assert not unpacked()
    page.get_by_label("Unused for").select_option(label="30 days")
    page.get_by_role("button", name="Dry run").click()
    expect(page.locator(".outcome")).to_have_text("There is nothing to delete.")


def test_outputs_say_when_they_expire_and_are_pinned_by_their_owner_only(tab, open_tab, cluster):
    work = cluster.client.submit(
        {"jobs": {"main": {"command": "echo 1 > $ROTA_OUTPUT_DIR/x", "keep": "30d"}}}
    )
    assert work.wait(90).state == "succeeded"
    viewer = open_tab(cluster).sign_in(cluster.client.create_token("vera", "viewer").token)
    watching, page = viewer.visit(f"experiments/{work.id}"), tab.visit(f"experiments/{work.id}")
    expect(watching.locator(".retention")).to_have_text(re.compile(r"^Expire \d.*\d$"))
    page.get_by_role("button", name="Pin", exact=True).click()
    expect(watching.locator(".retention")).to_have_text("Pinned")
    expect(tab.visit(f"experiments/{work.id}/jobs/main").locator(".details")).to_contain_text(
        f"Pinned with {work.id}"
    )
    tab.visit(f"experiments/{work.id}").get_by_role("button", name="Unpin").click()
    tab.visit(f"experiments/{work.id}/jobs/main").get_by_role("button", name="Pin", exact=True).click()
    expect(watching.locator(".retention")).to_contain_text("but for 1 pin")

    brief = cluster.client.submit(
        {"jobs": {"main": {"command": "echo 1 > $ROTA_OUTPUT_DIR/x", "keep": "1s"}}}
    )
    brief.wait(90)
    page = tab.visit(f"experiments/{brief.id}")
    until(lambda: cluster.rota("gc") and "Expired" in page.locator(".facts").inner_text(), interval=0.5)


def test_a_forced_cancel_ends_a_job_that_ignores_term(tab, cluster):
    job = {"command": "trap '' TERM; echo deaf; while :; do sleep 1; done", "grace": "30m"}
    page = tab.visit(f"experiments/{cluster.client.submit({'jobs': {'main': job}}).id}/jobs/main")
    expect(page.locator(".line")).to_have_text(["deaf"])
    for state in ("stopping", "cancelled"):
        page.get_by_role("button", name="Cancel", exact=True).click()
        page.get_by_label("Force").set_checked(state == "cancelled")
        confirm(page, "Cancel job")
        expect(page.locator(".heading .pill")).to_have_text(state)


def test_a_node_says_why_it_is_short_of_disk_and_is_revoked_with_its_join_token(tab, cluster):
    with small_disk(cluster.folder / "lent", 100, "mode=711") as disk:
        agent = cluster.add_agent("lent", "--min-free-disk", "50M")
        (disk / "filler").write_bytes(bytes(60 << 20))
        expect(tab.visit("").locator(".node", has_text="lent")).to_contain_text("short of disk")
        page = tab.visit("nodes/lent")
        expect(page.locator("main")).to_contain_text(f"takes no new work: the disk of {disk}")

        row(tab.visit("admin?tab=tokens"), "Join tokens", "lent").get_by_role("button").click()
        confirm(page, "Revoke join token")
        expect(page.locator("main")).to_contain_text("No join token is valid")

        tab.visit("nodes/lent").get_by_role("button", name="Revoke").click()
        confirm(page, "Revoke node")
        expect(page.locator(".node")).to_have_count(1)
        agent.kill()
    assert "lent" in cluster.client.http.call("GET", "/v1/credentials", dict)["revoked"]
    expect(row(tab.visit("events"), "Events", "node revoked")).to_contain_text("shut out")


def test_a_member_sees_three_tabs_and_no_button_that_changes_anything(open_tab, cluster):
    cluster.client.set_policy({"max_gpus": 8})
    tab = open_tab(cluster).sign_in(cluster.client.create_token("mia", "member").token)
    page = tab.visit("admin?tab=tokens")
    expect(page.locator(".tabs a")).to_have_text(["Health", "Policy", "Disk", "Notifications"])
    expect(page.locator(".finding").last).to_contain_text("This is for admins")
    expect(row(tab.visit("admin?tab=policy"), "Policy", "max_gpus")).to_be_visible()
    expect(page.locator("main button:not(.export *)")).to_have_count(0)
    expect(tab.visit("admin?tab=disk").get_by_role("table")).to_be_visible()
    expect(page.locator("main button:not(.export *)")).to_have_text(["Measure again"])
    expect(tab.visit("nodes/node").locator(".facts")).to_be_visible()
    expect(page.get_by_role("button", name="Revoke")).to_have_count(0)


def test_no_tab_is_wider_than_a_phone(open_tab, cluster):
    tab = open_tab(cluster, viewport=PHONE).sign_in(cluster.token)
    for name in TABS:
        page = tab.visit(f"admin?tab={name}")
        expect(page.locator(".tabs [aria-current]")).to_have_text(name.title())
        expect(page.locator(".loading")).to_have_count(0)
        overflows = (
            "(all) => all.filter((each) => each.scrollWidth > each.clientWidth).map((each) => each.className)"
        )
        assert page.locator("html, .top nav, .table").evaluate_all(overflows) == [], name
