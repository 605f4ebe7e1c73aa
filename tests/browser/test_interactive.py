"""The terminal and the stacks on a job's page."""

import sys

import pytest
from playwright.sync_api import expect

from rota.sdk.client import Client
from tests.support.waiting import until
from tests.support.work import cancel_all, printed, reach, running


@pytest.fixture
def member(cluster):
    with Client(cluster.url, token := cluster.client.create_token("ines").token) as client:
        client.secret = token
        yield client
    cancel_all(cluster.client)


def page_of(open_tab, cluster, token, job):
    tab = open_tab(cluster).sign_in(token)
    experiment, name = job.split("/")
    expect(
        tab.visit(f"experiments/{experiment}/jobs/{name}").get_by_role("heading", name=name)
    ).to_be_visible()
    return tab


def test_a_shell_opens_in_the_job_and_survives_the_gateway(open_tab, cluster, member, tmp_path):
    tab = page_of(open_tab, cluster, member.secret, running(member, env={"COLOUR": "red"}))
    page, card = tab.page, tab.page.get_by_role("region", name="Terminal")
    page.get_by_role("button", name="Terminal").click()
    expect(card.locator(".xterm-helper-textarea")).to_be_focused()
    page.keyboard.type('kept=$COLOUR; seq 100000; echo "<b>$kept</b>"\n')
    expect(card).to_contain_text("<b>red</b>")
    page.keyboard.type(r"printf '\033[31mone%s \033[38;2;1;200;3mtwo%s\033[m\n' 1 2" + "\n")
    expect(card.get_by_text("one1")).to_have_css("color", "rgb(204, 0, 0)")
    expect(card.get_by_text("two2")).to_have_css("color", "rgb(1, 200, 3)")

    tab.allow_errors("WebSocket connection|ERR_CONNECTION|ERR_EMPTY|503")
    cluster.kill("gateway")
    page.keyboard.type("echo still $kept\n")
    expect(card).to_contain_text("still red")
    page.keyboard.type("exit 3\n")
    expect(card.get_by_role("status")).to_have_text("The shell has exited, with code 3.")

    page.get_by_role("button", name="Terminal").click()
    expect(card).not_to_contain_text("still red")
    expect(card.locator(".xterm-helper-textarea")).to_be_focused()
    page.keyboard.type(f"sh -c 'trap \"touch {tmp_path}/gone\" HUP; echo up$?; sleep 600'\n")
    expect(card).to_contain_text("up0")
    card.get_by_role("button", name="Close").click()
    until((tmp_path / "gone").exists)


def test_attach_takes_a_jobs_own_terminal(open_tab, cluster, member):
    job = running(member, ["sh"], tty=True, stdin=True)
    page = page_of(open_tab, cluster, member.secret, job).page
    page.get_by_role("button", name="Attach").click()
    expect(page.locator(".xterm-helper-textarea")).to_be_focused()
    page.keyboard.type("exit 4\n")
    assert reach(member, job, "failed").exit_code == 4


def test_stacks_are_grouped_and_only_offered_to_those_who_may_enter(open_tab, cluster, member):
    script = (
        "import os, time\ndef odd(): time.sleep(600)\ndef usual(): time.sleep(600)\nprint('up', flush=True)\n"
    )
    job = running(
        member, [sys.executable, "-c", script + "odd() if os.environ['RANK'] == '2' else usual()"], ranks=4
    )
    printed(member, job, "up")
    until(lambda: sorted(len(each.threads) for each in member.stack(job).stacks) == [1, 3])
    page = page_of(open_tab, cluster, member.secret, job).page
    page.get_by_role("button", name="Stacks").click()
    stacks = page.locator(".call-stack")
    expect(stacks.locator("strong")).to_have_text(["Rank 2 on node", "Ranks 0–1, 3 on node"])  # noqa: RUF001
    expect(stacks.first).to_contain_text("odd <string>:2")

    other = page_of(open_tab, cluster, cluster.client.create_token("someone").token, job).page
    expect(other.get_by_role("button", name="Stacks")).to_have_count(0)
    expect(other.get_by_role("button", name="Terminal")).to_have_count(0)
