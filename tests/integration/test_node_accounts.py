"""Jobs under other accounts, and under a cgroup."""

import pwd
import re
import tempfile
import uuid
from pathlib import Path

import pytest

from rota.agents.keeper.launch import keeper_pid
from rota.schemas.spec.experiment import Workspace
from tests.support.docker import IMAGE
from tests.support.node import Node

USER = pwd.getpwnam("daemon")

pytestmark = pytest.mark.root


@pytest.fixture(scope="module")
def cgroup():
    """A memory cgroup for the agent to divide: below our own, or beside it where ours may have no children."""
    own = Path("/proc/self/cgroup").read_text()
    if first := re.search(r":memory:(.*)", own):
        parent = Path("/sys/fs/cgroup/memory" + first[1])
    else:
        parent = Path("/sys/fs/cgroup" + re.search(r"0::(.*/)", own)[1])
    folder = parent / f"rota-test-{uuid.uuid4().hex}"
    folder.mkdir()
    yield folder
    folder.rmdir()


@pytest.fixture(scope="module")
def node(broker, docker_engine, cgroup):
    # Other accounts cannot enter pytest's folders.
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        flags = ("--run-as", "submitter", "--cgroup", cgroup)
        with Node(broker.fresh(), folder, *flags, env=docker_engine.env) as running:
            yield running


def run(node, command, **options):
    return node.run(command, **{"user": USER.pw_name, "workspace": Workspace(), **options})


@pytest.mark.parametrize("runtime", ["process", "image"])
def test_a_job_runs_as_its_submitter_and_owns_what_it_writes(node, runtime):
    command = """echo $(id -u) $(id -G) $USER; touch made; echo '{"loss": 1}' >> $ROTA_METRICS_FILE"""
    job = run(
        node, command, shape={"runtime": runtime}, launch={"image": IMAGE if runtime == "image" else None}
    )
    assert job.log.decode().split() == [str(USER.pw_uid), str(USER.pw_gid), USER.pw_name]
    assert (job.output_dir / "made").stat().st_uid == USER.pw_uid
    assert job.ended().metrics == {"loss": 1}


def test_writing_to_dev_stderr_adds_to_the_log(node):
    assert run(node, "echo one; echo two > /dev/stderr; echo three").log == b"one\ntwo\nthree\n"


def test_a_job_cannot_read_the_agents_credentials_or_state(node):
    private = [node.state / "private" / "ledger", f"/proc/{node.process.pid}/environ"]
    private.append(f"/proc/{keeper_pid(node.state)}/environ")
    for path in private:
        assert b"Permission denied" in run(node, ["cat", str(path)]).log
    assert b"Permission denied" in run(node, ["ls", str(node.state / "metrics")]).log
    assert b"KAFKA" not in run(node, "env").log


def test_a_job_gets_no_folder_that_its_account_could_not_make(node):
    ended = run(node, "true", workspace=Workspace(outputs=str(node.state / "private"))).ended()
    assert ended.reason == "start_error" and "Permission denied" in ended.message


@pytest.mark.parametrize(
    ("user", "cause"), [("root", "nothing as root"), ("no-such-user", "no account named")]
)
def test_a_submitter_without_an_ordinary_account_is_refused(node, user, cause):
    ended = run(node, "true", user=user).ended()
    assert ended.reason == "start_error" and cause in ended.message


def test_a_cgroup_stops_even_a_brief_excess_and_is_removed(node, cgroup):
    limit = {"memory_bytes": 32 << 20}
    assert run(node, "dd if=/dev/zero of=/dev/null bs=100M count=1", shape=limit).outcome == ("oom", 137)
    assert run(node, "exit 137", shape=limit).outcome == ("exit", 137)
    assert not list(cgroup.glob("rank-*"))
