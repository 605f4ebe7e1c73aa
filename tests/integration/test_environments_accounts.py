"""`environment` and `setup` on a node whose agent is root, can be killed, and builds on a small disk."""

import os
import pwd
import subprocess
import tempfile
from pathlib import Path

import psutil
import pytest

from rota.sdk.client import Client
from tests.support.cluster import Cluster
from tests.support.disks import small_disk
from tests.support.docker import IMAGE
from tests.support.environments import BUILDING, LOCAL, is_running, nap, run, submit, version_of
from tests.support.files import write
from tests.support.waiting import until
from tests.support.wheels import project, wheel
from tests.support.work import output, reach

ONE, TWO = "daemon", "bin"
FLAGS = ("--run-as", "submitter", "--cpus", "8")

pytestmark = pytest.mark.root


@pytest.fixture(scope="module")
def top():
    with tempfile.TemporaryDirectory() as folder:  # other accounts cannot enter pytest's folders
        Path(folder).chmod(0o755)
        yield Path(folder)


@pytest.fixture(scope="module")
def guarded(broker, docker_engine, top):
    flags = (*FLAGS, "--state-dir", top / "state", "--secrets-dir", top / "secrets")
    disk = write(top / "state" / "environments", {})
    write(top / "secrets" / ONE, {"WHEELS": str(top / "private-wheels")})
    with (
        small_disk(disk, 8, "mode=711"),
        Cluster(top / "cluster", *flags, broker=broker, env=docker_engine.env) as cluster,
    ):
        cluster._state_folders.add(top / "state")
        cluster.users = {
            user: Client(cluster.url, cluster.json("token", "create", user, "--role", "member")["token"])
            for user in (ONE, TWO)
        }
        yield cluster


@pytest.fixture(autouse=True)
def plain_submitter(monkeypatch):
    monkeypatch.setenv("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)


def test_each_account_builds_its_own(guarded, tmp_path):
    project(tmp_path, "mine", while_building="test $(id -u) != 0")
    job = {"command": "cat who; echo $VIRTUAL_ENV", "setup": "id -un > who", "env": {"UV_OFFLINE": "1"}}
    for user, client in guarded.users.items():
        _, log = run(client, tmp_path, job, code=".", environment="pyproject.toml")
        who, venv = log.split()[-2:]
        built, uid = Path(venv).parent, pwd.getpwnam(user).pw_uid
        assert BUILDING in log and who == user
        for folder in (built, built.with_name("cache")):
            assert {path.lstat().st_uid for path in (folder, *folder.rglob("*"))} == {uid}
            assert folder.stat().st_mode & 0o077 == 0


def test_secrets_reach_the_installer_and_not_the_message(guarded, top, tmp_path):
    wheel(top / "private-wheels", "alpha")
    write(tmp_path, {"requirements.txt": "--no-index\n--find-links ${WHEELS}\nalpha\n"})
    job = {
        "command": "true",
        "secrets": "WHEELS",
        "setup": "python -c 'import alpha'; echo $? $WHEELS; exit 3",
    }
    ended, _ = run(guarded.users[ONE], tmp_path, job, "failed", code=".", environment="requirements.txt")
    assert ended.message.endswith("running `setup` failed (exit code 3): 0 ***.")


def test_setup_has_a_container_of_its_own(guarded, tmp_path):
    job = {"image": IMAGE, "command": "cat made; test ! -e /tmp/inside", "count": 3}
    setup = "touch /tmp/inside; readlink /bin/sh >> made"
    ended = submit(guarded.users[ONE], tmp_path, job, code=".", setup=setup).wait(90)
    logs = [output(guarded.client, job.id) for job in ended.jobs]
    assert ended.state == "succeeded" and [log.count("busybox") for log in logs] == [1, 1, 1], logs


@pytest.mark.parametrize("with_supervisor", [False, True])
def test_a_build_starts_afresh_after_the_agent_is_killed(guarded, top, tmp_path, with_supervisor):
    sleep, go = nap(), top / f"go-{with_supervisor}"
    build = f"test ! -e half && {{ test -e {go} || {{ touch half; setsid -w {sleep}; }}; }}"
    project(tmp_path, "mine", while_building=build)
    job = {"command": version_of("mine"), "environment": "pyproject.toml", "env": {"UV_OFFLINE": "1"}}
    submission = submit(guarded.users[ONE], tmp_path, job, code=".")
    until(lambda: is_running(sleep))
    go.touch()
    if with_supervisor:
        agent = psutil.Process(guarded.pid("agent"))
        agent.suspend()
        (supervisor,) = [child for child in agent.children() if "supervisor" in " ".join(child.cmdline())]
        supervisor.kill()
    guarded.kill("agent")
    (ended,) = submission.wait(90).jobs
    assert (ended.state, len(ended.attempts)) == ("succeeded", 1), submission.logs("a")
    assert not is_running(sleep)


def test_no_container_of_setup_outlives_a_cancel(guarded, docker_engine, tmp_path):
    sleep = nap()
    job = {"image": IMAGE, "command": "true", "setup": f"{sleep}; true"}
    submission = submit(guarded.users[ONE], tmp_path, job, code=".")
    until(lambda: is_running(sleep))
    submission.cancel()
    assert submission.wait(90).state == "cancelled"
    until(lambda: not docker_engine.client.containers(all=True, filters={"label": "rota.mark"}))
    assert not is_running(sleep)


def test_a_full_disk_fails_the_job_and_a_retry_mends_it(guarded, top, tmp_path):
    client, filler = guarded.users[TWO], top / "state" / "environments" / "filler"
    wheel(tmp_path / "wheels", "alpha")
    write(tmp_path, {"requirements.txt": f"{LOCAL}alpha\n"})
    job = {"command": version_of("alpha"), "environment": "requirements.txt"}
    for free_bytes in (0, 32 * 1024):  # too little for the agent, and too little for uv
        subprocess.run(["dd", "if=/dev/zero", f"of={filler}", "bs=64k"], capture_output=True)
        os.truncate(filler, filler.stat().st_size - free_bytes)
        ended, _ = run(client, tmp_path, job, "failed", code=".")
        assert "No space left" in ended.message
    filler.unlink()
    client.retry(ended.id)
    reach(client, ended.id, "succeeded")
