"""A root agent moves a job's files with no more right than the job has."""

import pwd
import tempfile
import threading
from pathlib import Path

import msgspec
import pytest

from rota.agents.files.folders import Record, Source
from rota.agents.keeper.launch import end_keeper
from rota.agents.owner import Owner, acting_as
from rota.sdk.client import Client
from rota.sdk.files import get_outputs, sync_project
from tests.support.cluster import Cluster
from tests.support.docker import IMAGE
from tests.support.files import contents, write
from tests.support.waiting import until

ONE, TWO = "daemon", "bin"
SYNC = {"project": "shared", "sync": {"folders": ["data"]}}

pytestmark = pytest.mark.root


@pytest.fixture(scope="module")
def top():
    """A temporary folder that other accounts can enter, unlike pytest's."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


@pytest.fixture(scope="module")
def guarded(broker, docker_engine, top):
    flags = ("--run-as", "submitter", "--state-dir", top / "state", "--cpus", "8")
    with Cluster(top / "cluster", *flags, broker=broker, env=docker_engine.env) as cluster:
        cluster.users = {
            user: Client(cluster.url, cluster.json("token", "create", user, "--role", "member")["token"])
            for user in (ONE, TWO)
        }
        yield cluster
    end_keeper(top / "state")


def run(client, job, folder=None, **top):
    experiment = client.submit({"jobs": {"a": job}, **top}, folder=folder).wait(90)
    return experiment.id, experiment.jobs[0]


def test_only_the_acting_thread_loses_its_rights(top):
    private = write(top / "private", {"file": "root's"}) / "file"
    private.chmod(0o640)
    seen = []
    beside = threading.Thread(target=lambda: seen.append(go.wait() and private.read_text()))
    go = threading.Event()
    beside.start()
    with acting_as(Owner.named(ONE)):
        go.set()
        beside.join()
        with pytest.raises(PermissionError):
            private.read_text()
    assert seen == [private.read_text()]


def test_code_and_synced_folders_are_each_accounts_own_in_both_runtimes(guarded, top, tmp_path):
    code = write(tmp_path / "code", {"lib/a": "", "data/seed": "seed\n"})
    command = "touch lib/made && cat data/seed >> data/log"
    _, first = run(guarded.users[ONE], {"command": command}, code, code=".", **SYNC)
    _, second = run(guarded.users[TWO], {"command": command, "image": IMAGE}, code, code=".", **SYNC)
    assert (first.state, second.state) == ("succeeded", "succeeded"), (first.message, second.message)
    sync_project(guarded.users[ONE], "shared")
    for uid in (pwd.getpwnam(user).pw_uid for user in (ONE, TWO)):
        copy = top / "state" / "sync" / "shared" / str(uid)
        assert contents(copy) == {"data/seed": "seed\n", "data/log": "seed\nseed\n"}
        assert {path.stat().st_uid for path in (copy, *copy.rglob("*"))} == {uid}
        assert copy.stat().st_mode & 0o077 == 0


def test_get_and_rm_reach_nothing_that_the_account_could_not(guarded, top, tmp_path):
    client, outputs = guarded.users[ONE], write(top / "outputs", {})
    outputs.chmod(0o777)
    number, job = run(client, {"command": "echo mine > file"}, outputs=str(outputs))
    assert job.state == "succeeded", job.message
    assert [file.path for file in get_outputs(client, number, tmp_path / "own").files] == ["a/file"]

    # The account may have pointed its `outputs` at somebody else's folder of the same number.
    outputs.rename(top / "moved")
    victim = write(top / "victim" / str(number), {"a/secret": "root's"})
    (victim / "a" / "secret").chmod(0o600)
    outputs.symlink_to(victim.parent)
    fetched = get_outputs(client, number, tmp_path / "stolen")
    assert fetched.files == [] and "Permission denied" in fetched.missing["node"]

    def errands_done():
        return len(guarded.client.http.call("GET", "/v1/events", list, type="rota.errand.done.v1"))

    before = errands_done()
    guarded.rota("rm", number)
    until(lambda: errands_done() > before)
    assert contents(victim) == {"a/secret": "root's"}


def test_rm_empties_the_nodes_own_outputs_folder(guarded, top):
    number, _ = run(guarded.users[TWO], {"command": "mkdir locked; touch locked/file; chmod 0 locked"})
    assert contents(top / "state" / "outputs" / str(number)) == {"a/locked/file": ""}
    guarded.rota("rm", number)
    until(lambda: not list((top / "state" / "outputs").glob(f"{number}/*")))


def test_a_collection_deletes_only_what_the_jobs_account_could(guarded, top):
    code, victim = write(top / "collected", {"data": "x"}), write(top / "victim" / "make", {"file": "root's"})
    number, job = run(guarded.users[ONE], {"command": "cat data"}, code, code=".")
    assert job.state == "succeeded"
    (records,) = (top / "state" / "outputs").glob(f".rota-{number}-*")
    with acting_as(Owner.named(ONE)):
        leftover = write(records / "draft-a", {"part": "x"})
        (write(records / "inputs", {}) / "1").symlink_to(victim.parent)
        (records / "record-1:make").write_bytes(msgspec.msgpack.encode(Record([Source(1, "other")])))
    assert "Permission denied" in " ".join(guarded.client.collect_garbage().notes)
    assert contents(victim) == contents(write(top / "expected", {"file": "root's"}))
    assert not leftover.exists() and not list((top / "state" / "code").glob(f"{number}-*"))
