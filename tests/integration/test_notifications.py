"""Notifications from outside: a member's jobs on another node, a real SMTP server, real webhooks and two gateways."""

import os
import signal
from types import SimpleNamespace

import psutil
import pytest

from rota.sdk.client import Client
from rota.sdk.errors import Refused
from rota.streams.kafka.tail import Tail
from rota.streams.kafka.topics import COMMANDS, JOURNAL
from tests.support.cluster import Cluster
from tests.support.docs import run_page
from tests.support.receivers import SECRET, MailServer, Webhook
from tests.support.waiting import free_port, until

GRID = """
name: sweep
notify: [ops, {channel: mail, on: [failure]}]
jobs:
  fit:
    count: 50
    cpus: 0.05
    node: second
    env: {WORD: open sesame}
    command: seq 100; echo "<b>$WORD</b> <!channel> in $ROTA_INDEX"; exit 3
"""


@pytest.fixture(scope="module")
def world(broker, tmp_path_factory):
    with Webhook() as ops, Webhook() as flaky, MailServer() as mail:
        env = {"ROTA_CHANNEL": f"ops={ops.url},flaky={flaky.url}?rto=60,mail={mail.url}"}
        with Cluster(tmp_path_factory.mktemp("cluster"), broker=broker, env=env) as cluster:
            cluster.add_agent("second", "--cpus", "2")
            token = cluster.client.create_token("ada").token
            as_ada = {"ROTA_URL": cluster.url, "ROTA_TOKEN": token}
            ada = Client(cluster.url, token)
            yield SimpleNamespace(cluster=cluster, ops=ops, flaky=flaky, mail=mail, ada=ada, env=as_ada)
            ada.http.close()


def submit(world, notify, command="true", **top):
    return world.ada.submit({"notify": notify, "jobs": {"main": {"command": command}}, **top}).id


def channel(client, name):
    return next(each for each in client.notifications().channels if each.name == name)


def test_fifty_failures_are_one_mail_and_one_post_with_the_cause_the_log_and_a_link(world):
    cluster = world.cluster
    (cluster.work / "grid.yaml").write_text(GRID)
    number = cluster.json("submit", "grid.yaml", env=world.env)["id"]
    title = f"Experiment {number} (sweep) failed"
    post, mail = world.ops.wait_for(title), world.mail.wait_for(title)
    assert post["type"] == "failure" and mail.get_content_type() == "text/plain"
    assert mail["To"] == "ada@rota.test"
    for text in (post["message"], mail.get_content()):
        lines = text.splitlines()
        assert "Jobs: 50 failed." in text and f"{number}/fit.0 exited with code 3 on second." in lines
        assert f"{cluster.url}/#/experiments/{number}/jobs/fit.0" in lines
        assert lines[-20:] == [*map(str, range(82, 101)), "<b>[redacted]</b> <!channel> in 0"]
    until(lambda: not any(each.waiting for each in world.ada.notifications().channels))
    assert (len(world.ops.messages), len(world.mail.messages)) == (1, 1)


def test_members_choose_among_channels(world):
    rota, env = world.cluster.rota, world.env
    refusal = rota("run", "--notify", "opps", "--", "true", env=env, status=125).stderr
    assert "no channel 'opps'; choose from flaky, mail and ops" in refusal
    with pytest.raises(Refused, match="you have no default"):
        submit(world, {"on": "start"})
    with pytest.raises(Refused, match="no channel 'gone'"):
        world.ada.add_schedule("x", "@daily", {"notify": "gone", "jobs": {"a": {"command": "true"}}})
    with pytest.raises(Refused, match="role admin"):
        world.ada.subscribe_channel("ops", "problem")
    rota("notify", "test", "mail", env=env)
    assert "ada tested the channel mail" in world.mail.wait_for("A test message").get_content()


def test_a_start_a_deadline_a_schedule_and_slurms_mail_type_are_told(world):
    cluster, ada = world.cluster, world.ada
    late = submit(world, {"channel": "ops", "on": ["start", "deadline"]}, "sleep 600", deadline="2s")
    ada.add_schedule("nightly", "@yearly", {"notify": "mail", "jobs": {"a": {"command": "true"}}})
    scheduled = ada.run_schedule("nightly")
    cluster.rota("slurm", "install", "bin")
    sbatch = (
        f"{cluster.work}/bin/sbatch --parsable --mail-type=FAIL --mail-user=ops --wrap 'echo oh dear; exit 1'"
    )
    with psutil.Popen(
        sbatch, shell=True, env=cluster.env | world.env, cwd=cluster.work, stdout=-1
    ) as process:
        batch = int(process.communicate()[0])
    assert f"{late}/main started on" in world.ops.wait_for(f"{late} (main) started")["message"]
    assert "Jobs: 1 running." in world.ops.wait_for(f"{late} (main) missed its deadline")["message"]
    assert "by the schedule nightly" in world.mail.wait_for(f"{scheduled} (a) succeeded").get_content()
    assert "oh dear" in world.ops.wait_for(f"Experiment {batch} (wrap) failed")["message"]
    ada.cancel(late)


def test_a_failing_channel_shows_in_status_and_doctor_and_gets_its_message_later(world):
    cluster, flaky = world.cluster, world.flaky
    flaky.status = 503
    number = submit(world, "flaky")
    [problem] = until(lambda: [each for each in cluster.client.status().problems if each.kind == "channel"])
    assert "flaky fails, as it answered with the HTTP status 503 (1 notification waiting" in problem.message
    assert "channel flaky fails" in cluster.rota("doctor", "--bundle", "report.json", status=1).stdout
    assert "503" in cluster.rota("notify", "test", "flaky", status=1).stderr
    flaky.status = 200
    cluster.client.test_channel("flaky")
    flaky.wait_for(f"Experiment {number} ")
    assert "channel" not in {each.kind for each in cluster.client.status().problems}


def test_another_gateway_takes_over_a_message_and_a_hung_channel_delays_no_other(world):
    cluster, flaky, port = world.cluster, world.flaky, free_port()
    cluster.client.subscribe_channel("mail", "problem")
    flaky.answering.clear()
    tries, number = len(flaky.requests), submit(world, "flaky")
    until(lambda: len(flaky.requests) > tries)
    world.ops.wait_for(f"Experiment {submit(world, 'ops')} ")
    until(lambda: not channel(world.ada, "ops").waiting)
    first, sent = psutil.Process(cluster.pid("gateway")), len(world.ops.messages)
    assert [each for each in first.children() if "apprise_process" in " ".join(each.cmdline())]
    assert not [each for each in (first, *first.children()) if SECRET in " ".join(each.cmdline())]
    first.suspend()
    try:
        second = cluster.spawn("gateway", "--port", port, "--gateway-dir", cluster.folder / "rebuilt")
        client = Client(f"http://127.0.0.1:{port}", cluster.token)
        until(lambda: len(flaky.requests) > tries + 1, 120, message=second.log_file.read_text)
        flaky.answering.set()
        until(lambda: not channel(client, "flaky").waiting)
        assert flaky.requests[-1]["title"].startswith(f"Experiment {number} ")
        events = client.http.call("GET", "/v1/events", list, type="notification.sent")
        assert events[-1]["data"]["gateway"].endswith(f":{port}")
        assert len(world.ops.messages) == sent, "a gateway that was built from the journal repeated a message"
        client.http.close()
    finally:
        first.resume()
    numbers = [submit(world, "mail") for _ in range(3)]
    until(lambda: all(any(f"Experiment {n} " in m["Subject"] for m in world.mail.messages) for n in numbers))
    until(lambda: not channel(world.ada, "mail").waiting)
    subjects = [each["Subject"] for each in world.mail.messages]
    assert len(subjects) == len(set(subjects)), "both gateways sent a message"
    second.terminate()
    assert second.wait(30) == 0


def test_subscribers_are_told_that_no_scheduler_leads(world):
    processor = world.cluster.pid("processor")
    os.kill(processor, signal.SIGSTOP)
    try:
        mail = world.mail.wait_for("The cluster has a problem (no_leader)", 120)
    finally:
        os.kill(processor, signal.SIGCONT)
    assert "sent this itself" in mail.get_content()
    until(lambda: world.cluster.client.status().leader)


def test_the_manuals_commands_work(world):
    assert "ops" in run_page(world.cluster, "notifications.md")
    assert world.cluster.client.audit().violations == []


def test_no_url_is_in_a_topic_a_log_a_view_or_a_bundle(world):
    cluster = world.cluster
    seen = [
        cluster.rota("notify", "ls", "--json").stdout,
        cluster.rota("doctor", "--json", status=None).stdout,
    ]
    seen += [path.read_text() for path in (cluster.home / "logs").glob("*.log")]
    seen.append((cluster.work / "report.json").read_text())
    for topic in (JOURNAL, COMMANDS):
        with Tail(cluster.kafka, topic, {0: 0}) as tail:
            seen += [record.value.decode(errors="replace") for batch in tail.catch_up() for record in batch]
    assert any("HTTP status 503" in text for text in seen)
    assert not [text for text in seen if SECRET in text]
