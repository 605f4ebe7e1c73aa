"""`rota status` on a cluster in trouble, and what a command says while it waits."""

import json
import os
import re
import signal
from contextlib import contextmanager

import httpx
import pytest

from rota.api.health import KINDS
from tests.support.cluster import Cluster
from tests.support.disks import small_disk
from tests.support.waiting import until


@pytest.fixture(scope="module")
def blob_disk(tmp_path_factory):
    with small_disk(tmp_path_factory.mktemp("disk"), 16) as folder:
        yield folder


@pytest.fixture(scope="module")
def troubled(broker, blob_disk, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("problems"), "--blobs", blob_disk, broker=broker) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def healthy_before_and_after(troubled):
    assert troubled.json("status")["problems"] == []
    yield
    until(lambda: troubled.rota("status", status=None).returncode == 0, message=troubled.logs)


@contextmanager
def suspended(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def status_with(cluster, kind):
    """What `rota status --json` prints, once it lists that kind; and the message."""
    until(
        lambda: kind in [problem.kind for problem in cluster.client.status().problems], message=cluster.logs
    )
    status = cluster.json("status", status=1)
    return status, next(problem["message"] for problem in status["problems"] if problem["kind"] == kind)


def gauges(cluster):
    text = httpx.get(f"{cluster.url}/metrics", trust_env=False).text
    return {
        kind: float(value) for kind, value in re.findall(r'^rota_problems{kind="(\w+)"} (\S+)', text, re.M)
    }


def test_without_a_scheduler_status_fails_and_a_command_says_what_it_waits_for(troubled):
    assert gauges(troubled) == dict.fromkeys(KINDS, 0)
    with suspended(troubled.pid("processor")):
        run = troubled.spawn("run", "--", "echo", "at last")
        status, message = status_with(troubled, "no_leader")
        assert status["leader"] is None and "No scheduler is running" in message
        assert "The processor process is suspended" in troubled.rota("status", status=1).stdout
        assert gauges(troubled) == dict.fromkeys(KINDS, 0) | {"no_leader": 1, "role_down": 1}
        until(lambda: "Waiting for the scheduler" in run.log_file.read_text(), message=run.log_file.read_text)
    assert run.wait(90) == 0
    said = run.log_file.read_text()
    assert said.count("Waiting for the scheduler") == 1 and "at last" in said


def test_a_gateway_that_does_not_answer_is_a_problem_and_not_a_hang(troubled):
    with suspended(troubled.pid("gateway")):
        status = troubled.json("status", status=1)
    assert status["position"] is None and "gateway process is suspended" in json.dumps(status["problems"])


def test_one_of_two_gateways_down_is_a_problem(troubled):
    env = {"ROTA_URL": f"http://127.0.0.1:1,{troubled.url}", "ROTA_TOKEN": troubled.token}
    status = troubled.json("status", status=1, env=env)
    assert status["leader"] and ["127.0.0.1:1 " in each["message"] for each in status["problems"]] == [True]


def test_a_full_disk_is_named_by_status_and_by_what_fails_on_it(troubled, blob_disk, tmp_path):
    number = troubled.json("run", "--", "echo weights > $ROTA_OUTPUT_DIR/model")["id"]
    login = {"ROTA_HOME": str(blob_disk), "ROTA_TOKEN": troubled.token}
    with pytest.raises(OSError, match="No space"):
        (blob_disk / "filler").write_bytes(bytes(17 << 20))
    try:
        assert f"The disk of {blob_disk} is full" in status_with(troubled, "disk")[1]
        said = troubled.rota("login", troubled.url, status=2, env=login).stderr
        assert f"{blob_disk}/client.json: No space left on device; free some space" in said
        said = troubled.rota("backup", blob_disk / "all.zip", status=2).stderr
        assert f"{blob_disk}/all.zip" in said and "No space left" in said and ".all.zip." not in said
        assert [path.name for path in blob_disk.iterdir() if path.is_file()] == ["filler"]
        for role in (
            ("gateway", "--port", "0", "--gateway-dir", blob_disk / "gateway"),
            ("agent", "--name", "other", "--state-dir", blob_disk / "agent"),
        ):
            said = troubled.rota(*role, status=2).stderr
            assert "Traceback" not in said and str(role[-1]) in said.splitlines()[-1], said
    finally:
        (blob_disk / "filler").unlink()
    with small_disk(tmp_path, 1, "ro"):
        said = troubled.rota("get", number, tmp_path, status=2).stderr
    assert f"{tmp_path}/model: Read-only file system" in said


def test_a_role_that_keeps_ending_is_a_problem_until_the_next_start(troubled):
    for _ in range(3):
        troubled.kill("agent")
    assert "The agent process keeps ending" in status_with(troubled, "role_restarting")[1]
    troubled.down()
    assert "cannot be reached" in troubled.rota("status", status=3).stderr
    troubled.up()
