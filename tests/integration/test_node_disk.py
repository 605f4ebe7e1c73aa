"""A node's disk from outside: measuring, collecting and running short, on a real small file system."""

import os
import shutil
import signal

import pytest

from rota.agents.files.trees import walk
from rota.sdk.client import Client
from tests.support.cluster import Cluster
from tests.support.disks import small_disk
from tests.support.environments import BUILDING, LOCAL, run, version_of
from tests.support.files import write
from tests.support.waiting import until
from tests.support.wheels import wheel
from tests.support.work import cancel_all, gate, output, printed, reach, running

MB = 1 << 20
FAR, SMALL = "node", "small"
OUT, EXP = '"$ROTA_OUTPUT_DIR"', '"$ROTA_EXPERIMENT_DIR"'


@pytest.fixture(scope="module")
def pair(broker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("disks")
    disk = write(folder / SMALL, {})
    with (
        small_disk(disk, 64),
        Cluster(folder, "--cpus", "8", broker=broker, env={"ROTA_UNREACHABLE_SECONDS": "8"}) as cluster,
    ):
        cluster.disk = disk
        cluster.small = cluster.add_agent(
            SMALL, "--cpus", "4", "--min-free-disk", "8M", "--sample-seconds", "0.2"
        )
        yield cluster


@pytest.fixture
def client(pair):
    with Client(pair.url, pair.client.create_token("ada").token) as member:
        yield member
    (pair.disk / "filler").unlink(missing_ok=True)
    cancel_all(pair.client)
    until(lambda: not pair.client.node(SMALL).short_of_disk)


def leave_free(pair, megabytes):
    with open(pair.disk / "filler", "ab") as filler:
        size = filler.tell() + shutil.disk_usage(pair.disk).free - megabytes * MB
        filler.truncate(size)
        os.posix_fallocate(filler.fileno(), 0, size)


def files_in(folder):
    """`walk` and not `rglob`, which fails when a folder is deleted under it."""
    return {os.path.relpath(path, folder) for path, _ in walk(folder)} - {"code", "environments"}


def project(folder, megabytes=0):
    wheel(folder / "wheels", "alpha")
    write(folder, {"requirements.txt": f"{LOCAL}alpha\n"})
    (folder / "data").write_bytes(bytes(megabytes * MB))
    return folder


def test_a_short_node_drops_caches_then_takes_no_work_and_comes_back(pair, client, tmp_path):
    job = {"node": SMALL, "command": "wc -c < data"}
    cached, _ = run(client, project(tmp_path / "cached", 10), job, code=".")
    busy = client.submit(
        {"jobs": {"a": job | {"command": f"echo ready; {gate(tmp_path / 'go')}; wc -c < data"}}, "code": "."},
        folder=project(tmp_path / "busy", 5),
    )
    printed(client, f"{busy.id}/a", "ready")
    leave_free(pair, 6)
    until(lambda: not list(pair.disk.glob(f"code/{cached.id.partition('/')[0]}-*")))
    run(client, tmp_path, {"node": SMALL, "command": "true"})
    assert not pair.client.http.call("GET", "/v1/events", list, node=SMALL, type="rota.node.changed.v1")

    leave_free(pair, 6)
    reason = until(lambda: client.node(SMALL).short_of_disk)
    assert reason == f"the disk of {pair.disk} needs 12M free"
    waiting = client.submit({"jobs": {"a": {"node": SMALL, "command": "true"}}})
    assert f"is short of disk ({reason})" in pair.rota("why", f"{waiting.id}/a").stdout
    assert "short of disk" in pair.rota("nodes").stdout
    elsewhere = running(client)
    assert client.job(elsewhere).attempts[0].ranks[0].node == FAR
    (tmp_path / "go").touch()
    reach(client, f"{busy.id}/a", "succeeded")
    assert output(client, f"{busy.id}/a").split() == ["ready", str(5 * MB)]
    assert client.job(f"{waiting.id}/a").state == "queued"

    (pair.disk / "filler").unlink()
    reach(client, f"{waiting.id}/a", "succeeded")


def test_what_was_collected_is_fetched_and_built_again(pair, client, tmp_path):
    use = {"node": SMALL, "needs": "make", "count": 2, "max_parallel": 1}
    use["command"] = f"{version_of('alpha')}; cat data {EXP}/make/x | wc -c"
    jobs = {
        "make": {"node": FAR, "command": f"head -c {2 * MB} /dev/zero > {OUT}/x; {gate(tmp_path / 'go')}"},
        "use": use | {"environment": "requirements.txt"},
    }
    number = client.submit({"jobs": jobs, "code": "."}, folder=project(tmp_path / "code", 1)).id
    client.pause(f"{number}/use.1")
    (tmp_path / "go").touch()
    reach(client, f"{number}/use.0", "succeeded")

    def usage():
        return next(row for row in pair.client.disk_usage("node").rows if row.name == SMALL)

    before = usage()
    assert before.outputs >= 2 * MB and before.code >= MB and before.environments
    assert next(row for row in client.disk_usage("user").rows if row.name == "ada").logs
    assert pair.client.collect_garbage(dry_run=True, older_than=0).size >= 3 * MB
    pair.client.collect_garbage(older_than=3600)
    assert (usage().outputs, usage().code) == (before.outputs, before.code)
    pair.client.collect_garbage(older_than=0)
    after = usage()
    assert (after.outputs // MB, after.code, after.environments) == (0, 0, 0)

    client.unpause(f"{number}/use.1")
    assert client.wait(number, 90).state == "succeeded"
    log = output(client, f"{number}/use.1")
    assert BUILDING in log and log.split()[-2:] == ["1.0", str(3 * MB)]


def test_a_node_that_does_not_answer_is_named_and_is_asked_only_once(pair):
    def asked():
        sent = pair.client.http.pages("/v1/events", dict, type="rota.errand.sent.v1", node=SMALL)
        return sum(event["data"]["kind"] == "measure_disk" for event in sent)

    before = asked()
    pair.small.send_signal(signal.SIGSTOP)
    try:
        reports = [pair.client.disk_usage("node") for _ in range(2)]
    finally:
        pair.small.send_signal(signal.SIGCONT)
    for report, cause in zip(reports, ("has not answered", "is away"), strict=True):
        assert f"{SMALL} {cause}" in " ".join(report.notes) and FAR in [row.name for row in report.rows]
    until(lambda: pair.client.node(SMALL).state == "ready")
    assert SMALL in [row.name for row in pair.client.disk_usage("node").rows]
    assert asked() == before + 1


def test_the_folder_of_an_allocation_is_collected_once_its_outputs_are_safe(pair, client, tmp_path):
    folder = pair.home / "allocations" / "pilot"
    pair._state_folders.add(folder)
    agent = pair.add_agent("pilot", "--lifetime", "1h", "--state-dir", folder)
    job, _ = run(client, tmp_path, {"node": "pilot", "command": f"echo kept > {OUT}/x"})
    pair.client.collect_garbage(older_than=0)
    assert list(folder.glob("outputs/*/a/x"))
    agent.terminate()
    assert agent.wait(60) == 0
    until(lambda: "pilot" not in [node.name for node in client.nodes()])
    pair.client.collect_garbage(older_than=0)
    assert not folder.exists()
    pair.rota("get", job.id, tmp_path / "got")
    assert (tmp_path / "got/x").read_text() == "kept\n"


def test_removing_and_collecting_leaves_no_file_behind(pair, client, tmp_path):
    folders = [pair.disk, pair.home / "agent", pair.home / "gateway/logs", pair.home / "blobs/logs"]

    def clear():
        for experiment in list(pair.client.experiments(limit=1000)):
            pair.client.remove(experiment.id)
        pair.client.collect_garbage(older_than=0)

    def packs():
        return [name for name in files_in(folders[3]) if name.endswith(".pack")]

    def submit(index):
        make = {
            "node": FAR,
            "command": f"echo {index} | tee {OUT}/x written; echo loss=1 > $ROTA_METRICS_FILE",
        }
        use = {"node": SMALL, "needs": "make", "command": f"cat {EXP}/make/x"}
        use |= {"environment": "requirements.txt", "setup": "true"} if index % 5 == 0 else {}
        return client.submit({"jobs": {"make": make, "use": use}, "code": "."}, folder=tmp_path).id

    project(tmp_path)
    assert client.wait(submit(0), 90).state == "succeeded"
    clear()
    until(lambda: not packs() and not list(folders[2].glob("*/[0-9]*")))
    before, used = [files_in(folder) for folder in folders], shutil.disk_usage(pair.disk).used
    numbers = [submit(index) for index in range(10)]
    assert {client.wait(number, 120).state for number in numbers} == {"succeeded"}
    until(lambda: len(packs()) >= 10)
    clear()

    def left():
        return [sorted(files_in(folder) - known) for folder, known in zip(folders, before, strict=True)]

    until(lambda: not any(left()), message=lambda: str(left()))
    assert shutil.disk_usage(pair.disk).used - used < 64 * 1024
    assert not os.listdir(pair.disk / "outputs") and not os.listdir(pair.disk / "code")
