"""Each release is upgraded to the checkout while jobs run, and its clients then use the new gateway.

A release is the source archive of its commit in `tests/golden/releases/`, so no git history is needed.
"""

import json
import shutil
import signal
import tarfile
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest

from rota.agents.keeper.launch import keeper_pid
from tests.support import cluster as cluster_module
from tests.support.cluster import Cluster
from tests.support.docker import IMAGE
from tests.support.installing import ROOT, UV, install, run
from tests.support.waiting import until

RELEASES = ["95ddf3b"]

pytestmark = pytest.mark.timeout(600)

NODE_FLAGS = ("--address", "127.0.0.1", "--cpus", "4")
COUNT = """n=0
while [ ! -e stop ]; do n=$((n + 1)); echo "line $n"; sleep 0.05; done
echo "$n" > "$ROTA_OUTPUT_DIR/count"
"""
FINISHED = {"train": {"command": 'echo trained; echo weights > "$ROTA_OUTPUT_DIR/model"'}}
RUNNING = {
    "process": {"command": COUNT},
    "container": {"command": COUNT, "image": IMAGE},
    "report": {"command": "echo reported", "needs": ["process", "container"]},
}
DECLINED = {"train": {"command": "true", "workdir": "/no/such/folder"}}

USE_THE_SDK = """
from rota import Client

client = Client()
assert [each.id for each in client.experiments()] == [3, 2, 1]
for number in (1, 2, 3):
    assert client.wait(number, 60).state == client.show(number).state
    assert client.why(number).summary
    assert [client.job(job.id).attempts for job in client.jobs(number)]
assert client.job("3/train").attempts[0].reason == "start_error"
assert b"".join(client.logs("1/train")) == b"trained\\n"
assert "rota.group.excluded.v1" in {event.type for event in client.events()}
assert next(client.events(2, follow=True)).type == "rota.experiment.submitted.v1"
assert len(client.nodes()) == len(client.cluster().nodes) == 2
assert client.status().leader and client.usage() and client.tokens() and client.policies()
assert client.audit().violations == []
fresh = client.submit({"jobs": {"hello": {"command": "echo hi"}}})
assert fresh.wait(60).state == "succeeded"
assert fresh.logs("hello") == b"hi\\n"
"""


class Release(NamedTuple):
    wheel: Path
    constraints: Path

    def install(self, folder, extras=""):
        return install(folder, f"rota{extras} @ {self.wheel.as_uri()}", self.constraints)


@pytest.fixture(scope="module", params=RELEASES)
def release(request, tmp_path_factory):
    source = tmp_path_factory.mktemp("release")
    with tarfile.open(ROOT / f"tests/golden/releases/{request.param}.tar.xz") as archive:
        archive.extractall(source, filter="data")
    run(*UV, "build", "--wheel", "--out-dir", "dist", cwd=source)
    return Release(next(source.glob("dist/*.whl")), source / "constraints.txt")


@pytest.fixture
def old_cluster(release, docker_engine, tmp_path, monkeypatch):
    """The release, with its own Kafka, after experiment 1 and in the middle of experiment 2."""
    programs = release.install(tmp_path, "[agent,server]")
    monkeypatch.setattr(cluster_module, "ROTA", [str(programs / "rota")])
    monkeypatch.delenv("PYTHONPATH", raising=False)
    with Cluster(tmp_path, *NODE_FLAGS, env=docker_engine.env) as cluster:
        cluster.rota("wait", submit(cluster, FINISHED))
        submit(cluster, RUNNING)
        wait_for_more_lines(cluster)
        yield cluster


def submit(cluster, jobs):
    (cluster.work / "experiment.yaml").write_text(json.dumps({"jobs": jobs}))
    return cluster.json("submit", "experiment.yaml")["id"]


def wait_for_more_lines(cluster):
    """Wait until new output of both counting jobs has reached the gateway."""

    def size(job):
        if cluster.client.job(job).state != "running":
            return 0
        return sum(map(len, cluster.client.logs(job)))

    for job in ("2/process", "2/container"):
        before = size(job)
        until(lambda job=job, before=before: size(job) > before, timeout=120, message=cluster.logs)


def upgrade(cluster, wheel):
    install(cluster.folder, f"rota[agent,server] @ {wheel.as_uri()}")


def check_that_nothing_was_lost(cluster, keeper):
    wait_for_more_lines(cluster)
    assert keeper_pid(cluster.home / "agent") == keeper
    (cluster.work / "stop").touch()
    cluster.rota("wait", 2)
    cluster.rota("get", 2, "counted")
    for job in ("process", "container"):
        count = int((cluster.work / "counted" / job / "count").read_text())
        expected = [f"line {number}" for number in range(1, count + 1)]
        assert cluster.rota("logs", f"2/{job}").stdout.splitlines() == expected
        assert len(cluster.json("show", f"2/{job}")["attempts"]) == 1
    assert cluster.rota("logs", "2/report").stdout == "reported\n"
    assert cluster.rota("logs", "1/train").stdout == "trained\n"
    cluster.rota("get", "1/train", "old")
    assert (cluster.work / "old/model").read_text() == "weights\n"
    assert cluster.json("audit")["violations"] == []


def check_old_clients(cluster, release):
    """Experiment 3 is declined, so that they meet events and fields that are newer than they are."""
    cluster.add_agent("second", *NODE_FLAGS)  # on the last node that could run it, a job fails instead
    cluster.rota("wait", submit(cluster, DECLINED), status=1)
    assert cluster.json("show", "3/train")["attempts"][0]["declined"]
    folder = cluster.folder / "client"
    folder.mkdir()
    programs, login = release.install(folder), {"ROTA_URL": cluster.url, "ROTA_TOKEN": cluster.token}

    def rota(*args, status=0):
        return run(programs / "rota", *args, cwd=folder, env=login, status=status).stdout

    assert [each["id"] for each in json.loads(rota("ls", "--json"))] == [3, 2, 1]
    assert "failed" in rota("ls")
    assert "container" in rota("show", "2")
    assert "/no/such/folder" in rota("show", "3/train")
    assert rota("logs", "--follow", "2/process") == cluster.rota("logs", "2/process").stdout
    rota("get", "1/train", "old")
    assert (folder / "old/model").read_text() == "weights\n"
    assert "group.excluded" in rota("events")
    assert "failed" in rota("why", "3/train")
    rota("wait", "2")
    rota("wait", "3", status=1)
    run(programs / "python", "-c", USE_THE_SDK, cwd=folder, env=login)


def test_stopped_upgraded_and_started_it_keeps_its_jobs_and_serves_old_clients(old_cluster, release, wheel):
    cluster, keeper = old_cluster, keeper_pid(old_cluster.home / "agent")
    cluster.rota("backup", "before.zip")
    cluster.client.close()
    cluster.down()
    upgrade(cluster, wheel)
    cluster.up()
    check_that_nothing_was_lost(cluster, keeper)
    check_old_clients(cluster, release)


def test_upgraded_while_it_runs_the_old_supervisor_restarts_each_role_as_the_new(old_cluster, wheel):
    cluster, keeper = old_cluster, keeper_pid(old_cluster.home / "agent")
    upgrade(cluster, wheel)
    for role in ("gateway", "processor", "agent"):
        cluster.kill(role, signal.SIGTERM)
        # A command succeeds only once a gateway and a leader of these two versions work together.
        cluster.client.create_token(f"after-{role}")
        wait_for_more_lines(cluster)
    check_that_nothing_was_lost(cluster, keeper)
    # Its broker has not restarted, and so has no users for nodes yet. The node has its own key and token all the same.
    assert cluster.json("nodes", "credentials")["shared_nodes"] == []
    roles = [psutil.Process(cluster.pid(role)) for role in ("kafka", "gateway", "processor", "agent")]
    assert cluster.json("down")["stopped"]
    assert not any(process.is_running() for process in roles)


def test_nodes_of_the_release_go_on_and_move_over_to_their_own_credentials(
    release, wheel, tmp_path, monkeypatch
):
    (tmp_path / "machine").mkdir()
    servers, machine = (
        release.install(tmp_path, "[agent,server]"),
        release.install(tmp_path / "machine", "[agent]"),
    )
    monkeypatch.setattr(cluster_module, "ROTA", [str(servers / "rota")])
    monkeypatch.delenv("PYTHONPATH", raising=False)

    def start_agent(name, token):
        """With the other machine's Rota, which is upgraded later than the servers'."""
        on_machine = ("sh", "-c", f'shift; exec {machine / "rota"} "$@"', "-")
        return cluster.add_agent(name, *NODE_FLAGS, env={"ROTA_JOIN": token}, wrapper=on_machine)

    def counts_on():
        before = cluster.rota("logs", "1/count").stdout
        until(lambda: len(cluster.rota("logs", "1/count").stdout) > len(before), 120, message=cluster.logs)

    def runs_shipped_code(node):
        (cluster.work / "hello.sh").write_text(f"echo hello {node}\n")
        document = {"code": ".", "jobs": {"main": {"command": "sh hello.sh", "node": node}}}
        submitted = cluster.client.submit(document, folder=cluster.work)
        assert (
            submitted.wait(120).state == "succeeded" and submitted.logs("main") == f"hello {node}\n".encode()
        )

    with Cluster(tmp_path, *NODE_FLAGS) as cluster:
        ticket = cluster.json("join-token")["token"]
        agents = {"old": start_agent("old", ticket)}
        submit(cluster, {"count": {"command": COUNT, "node": "old"}})
        until(lambda: cluster.client.job("1/count").state == "running")
        cluster.client.close()
        cluster.down()
        upgrade(cluster, wheel)
        cluster.up()

        counts_on()
        agents["late"] = start_agent("late", cluster.json("join-token")["token"])
        runs_shipped_code("late")
        cluster.add_agent("new", *NODE_FLAGS, env={"ROTA_JOIN": ticket})
        assert [node["name"] for node in cluster.json("nodes") if node["shared_credential"]] == [
            "late",
            "old",
        ]
        assert cluster.rota("nodes").stdout.count("uses the shared credential") == 2
        assert "late, old" in cluster.rota("nodes", "retire-shared", status=2).stderr

        cluster.rota("nodes", "remove", "late", "--revoke")
        assert agents["late"].wait(60) and "revoked" in agents["late"].log_file.read_text()
        runs_shipped_code("old")

        install(tmp_path / "machine", f"rota[agent] @ {wheel.as_uri()}")
        agents["old"].terminate()
        agents["old"].wait()
        start_agent("old", ticket)
        cluster.rota("nodes", "retire-shared")
        shared = json.loads((cluster.home / "secrets.json").read_text())
        kept = (tmp_path / "old/membership.json").read_text()
        assert shared["agent_token"] not in kept and shared["passwords"]["agent"] not in kept
        refused = cluster.add_agent("too-late", env={"ROTA_JOIN": ticket}, wait=False)
        assert refused.wait(60) == 2 and "admits no new node" in refused.log_file.read_text()
        counts_on()
        runs_shipped_code("old")

        # A gateway that is rebuilt takes the lines from before the move, which are unsigned, and those from after.
        cluster.client.close()
        cluster.down()
        shutil.rmtree(cluster.home / "gateway")
        cluster.up()
        (cluster.work / "stop").touch()
        cluster.rota("wait", 1)
        cluster.rota("get", "1/count", "counted")
        count = int((cluster.work / "counted/count").read_text())
        assert cluster.rota("logs", "1/count").stdout.splitlines() == [
            f"line {n}" for n in range(1, count + 1)
        ]
        assert len(cluster.json("show", "1/count")["attempts"]) == 1
        assert cluster.json("audit")["violations"] == []
