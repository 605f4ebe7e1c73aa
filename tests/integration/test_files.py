"""Shipped code, outputs and synced folders, on two real agents with separate folders."""

import hashlib
import io
import itertools
import os
import socket
import tarfile
from pathlib import Path

import pytest

from rota.agents.files.gateway_client import FilesError, GatewayClient
from rota.sdk.client import Client
from rota.sdk.errors import Refused
from rota.sdk.files import get_outputs, shipped_code, sync_project
from rota.sdk.uploads import upload
from tests.support.cluster import Cluster
from tests.support.docs import run_page
from tests.support.files import archive, contents, write
from tests.support.waiting import until

A, B = "node", "other"
OUT = '"$ROTA_OUTPUT_DIR"'
_numbers = itertools.count()


@pytest.fixture(scope="module")
def pair(broker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    with Cluster(folder, "--cpus", "8", broker=broker, env={"ROTA_UNREACHABLE_SECONDS": "8"}) as cluster:
        cluster.other = cluster.add_agent(B, "--cpus", "8")
        yield cluster


@pytest.fixture
def project():
    return f"project{next(_numbers)}"


def submit(cluster, jobs, folder=None, **top):
    return cluster.client.submit({"jobs": jobs, **top}, folder=folder)


def run(cluster, jobs, folder=None, state="succeeded", **top):
    experiment = submit(cluster, jobs, folder, **top)
    ended = experiment.wait(timeout=100)
    assert ended.state == state, cluster.json("show", experiment.id)["jobs"]
    return experiment.id


def in_project(project, ignore=()):
    return {"project": project, "sync": {"folders": ["data", "models"], "ignore": list(ignore)}}


def state_folder(cluster, node):
    return cluster.home / "agent" if node == A else cluster.folder / node


def copy_on(cluster, node, project):
    return state_folder(cluster, node) / "sync" / project / str(os.geteuid())


def blobs(cluster):
    return {path.name: path.stat().st_mtime_ns for path in (cluster.home / "blobs").glob("??/*")}


def test_code_is_shipped_unpacked_once_and_removed_with_the_outputs(pair, tmp_path):
    code = write(tmp_path / "code", {"lib/word": "shipped", ".gitignore": "*.key", "a.key": "secret"})
    command = f"test ! -e a.key; cat lib/word > {OUT}/word; echo $ROTA_INDEX >> kept"
    jobs = {
        "here": {"command": command, "node": A, "count": 3},
        "there": {"command": command, "node": B},
        "last": {"command": f"sort kept > {OUT}/kept", "node": A, "needs": "here"},
    }
    number = run(pair, jobs, code, code=".")
    assert [file.path for file in shipped_code(pair.client, number)] == [".gitignore", "lib/word"]

    before = blobs(pair)
    pair.rota("get", number)
    words = {f"{job}/word": "shipped" for job in ("here.0", "here.1", "here.2", "there")}
    assert contents(pair.work / str(number)) == words | {"last/kept": "0\n1\n2\n"}
    assert pair.json("get", f"{number}/there", tmp_path / "job")["files"] == [{"path": "word", "size": 7}]
    assert contents(tmp_path / "job") == {"word": "shipped"}
    pair.rota("get", f"{number}/here", tmp_path / "grid")
    assert sorted(contents(tmp_path / "grid")) == sorted(words)[:3]

    again = run(pair, {"a": {"command": "true"}}, code, code=".")
    until(lambda: blobs(pair) == before, message="fetched outputs stay in the store, or the code went again")

    def left(number):
        folders = [state_folder(pair, node) for node in (A, B)]
        return [
            path
            for top in folders
            for name in (f"code/{number}-*", f"outputs/{number}")
            for path in top.glob(name)
        ]

    assert sum(path.is_dir() for path in left(number)) == 4
    pair.rota("rm", number)
    until(lambda: not left(number))
    assert left(again)
    assert "rota rm" in pair.rota("get", number, status=2).stderr


def test_get_and_rm_follow_no_link_out_of_the_outputs(pair, tmp_path):
    victim = write(tmp_path / "victim", {"file": "private"})
    links = f"ln -s {victim} out; ln -s ../../.. up; ln -s . self; ln -s self/.. sneak; ln -s best.pt latest"
    jobs = {
        "a": {
            "command": f"cd {OUT}; echo w > best.pt; mkfifo pipe; mkdir ro; touch ro/f; chmod 500 ro; {links}"
        },
        "b": {"command": f"rmdir {OUT}; ln -s {victim} {OUT}", "workdir": "/"},
    }
    number = run(pair, jobs, outputs=str(tmp_path / "outputs"))
    fetched = get_outputs(pair.client, f"{number}/a", tmp_path / "a")
    assert contents(tmp_path / "a") == {"best.pt": "w\n", "latest": "-> best.pt", "self": "-> .", "ro/f": ""}
    assert fetched.links_left_out == ["out", "sneak", "up"]
    assert get_outputs(pair.client, f"{number}/b", tmp_path / "b").files == []
    pair.rota("rm", number)
    until(lambda: not (tmp_path / "outputs" / str(number)).exists())
    assert contents(victim) == {"file": "private"}


def test_a_gangs_outputs_are_merged_and_nothing_is_overwritten(pair, tmp_path):
    command = f"cd {OUT}; echo same > config; echo $RANK > score.txt; touch shard$RANK"
    number = run(pair, {"gang": {"command": command, "ranks": 2, "placement": "spread"}})
    second = pair.json("show", f"{number}/gang")["attempts"][0]["ranks"][1]["node"]
    get_outputs(pair.client, f"{number}/gang", tmp_path)
    assert contents(tmp_path) == {
        "config": "same\n",
        "score.txt": "0\n",
        f"score.from-{second}.txt": "1\n",
        "shard0": "",
        "shard1": "",
    }


def test_nodes_that_hold_the_very_same_outputs_both_deliver(pair, tmp_path):
    command = f"cd {OUT}; echo same > checkpoint; touch -d @0 checkpoint ."
    number = run(pair, {"gang": {"command": command, "ranks": 2, "placement": "spread"}})
    assert get_outputs(pair.client, f"{number}/gang", tmp_path).missing == {}
    assert contents(tmp_path) == {"checkpoint": "same\n"}


def test_a_retried_jobs_outputs_are_those_of_its_last_attempt(pair, tmp_path):
    pair.rota("drain", B)
    note = f"echo $ROTA_NODE > {OUT}/node"
    jobs = {"moved": {"command": f"{note}; test $ROTA_NODE = {B}"}, "good": {"command": note}}
    number = run(pair, jobs, state="failed")
    pair.client.undrain(B)
    pair.client.drain(A)
    try:
        pair.client.retry(number)
        pair.rota("wait", number)
    finally:
        pair.client.undrain(A)
    get_outputs(pair.client, number, tmp_path)
    assert contents(tmp_path) == {"moved/node": f"{B}\n", "good/node": f"{A}\n"}


def test_large_files_pass_through_every_process_in_flat_memory(pair, project, tmp_path):
    def peaks():
        pids = (pair.pid("gateway"), pair.pid("agent"), pair.other.pid)
        return [
            int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) << 10 for pid in pids
        ]

    size, before = 128 << 20, peaks()
    jobs = {
        "make": {"command": f"truncate -s {size} models/big", "node": A},
        "use": {"command": f"cp models/big {OUT}", "node": B, "needs": "make"},
    }
    number = run(pair, jobs, **in_project(project))
    get_outputs(pair.client, f"{number}/use", tmp_path)
    assert (tmp_path / "big").stat().st_size == size
    assert max(after - early for early, after in zip(before, peaks(), strict=True)) < size / 3
    (tmp_path / "big").unlink()
    sync_project(pair.client, project, remove="models/big")


def test_code_that_would_leave_its_folder_fails_the_job_and_not_the_node(pair, tmp_path):
    victim = write(tmp_path / "victim", {"file": "old"})
    digest = upload(pair.client.http, archive(("door", tarfile.SYMTYPE, str(victim)), ("door/file", "new")))
    document = {"jobs": {"a": {"command": "true", "node": A}}, "submission": {"code": digest}}
    number = pair.client.http.call("POST", "/v1/experiments", dict, document)["id"]
    pair.rota("wait", number, status=1)
    job = pair.json("show", f"{number}/a")
    assert (job["reason"], contents(victim)) == ("start_error", {"file": "old"})
    assert "'door/file' would be written through 'door'" in job["message"]
    assert "has not started" in pair.rota("get", number, status=2).stderr


def test_a_job_sees_what_jobs_before_it_wrote_on_other_nodes(pair, project):
    same_size_and_time = "cp -p data/x data/old.tmp; echo two > data/x; touch -r data/old.tmp data/x"
    jobs = {
        "make": {
            "command": "echo one > data/x; mkdir models/é; echo true > models/é/run; chmod +x models/é/run"
        },
        "edit": {"command": f"grep one data/x && models/é/run && {same_size_and_time}", "needs": "make"},
        "read": {"command": "grep two data/x && test ! -e data/old.tmp", "needs": "edit"},
    }
    for job, node in zip(jobs.values(), (A, B, A), strict=True):
        job["node"] = node
    run(pair, jobs, **in_project(project, ignore=["*.tmp"]))


def test_a_failed_job_publishes_nothing_until_a_sync_by_hand(pair, project):
    run(
        pair,
        {"a": {"command": "echo half > data/x; false", "node": B}},
        state="failed",
        **in_project(project),
    )
    sync_project(pair.client, project, remove="data/unrelated")
    run(pair, {"a": {"command": "test ! -e data/x", "node": A}}, **in_project(project))
    assert sorted(pair.json("sync", project)["done"]) == [A, B]
    assert contents(copy_on(pair, A, project)) == {"data/x": "half\n"}


def test_both_versions_are_kept_when_two_nodes_change_one_file(pair, project, tmp_path):
    meet = (
        f"touch {tmp_path}/$ROTA_NODE; until test -e {tmp_path}/{A} -a -e {tmp_path}/{B}; do sleep 0.05; done"
    )
    jobs = {node: {"command": f"echo $ROTA_NODE > models/best.pt; {meet}", "node": node} for node in (A, B)}
    run(pair, jobs, **in_project(project))
    sync_project(pair.client, project)
    files = contents(copy_on(pair, A, project))
    assert files == contents(copy_on(pair, B, project))
    assert sorted(files.values()) == [f"{A}\n", f"{B}\n"]
    [loser] = files.keys() - {"models/best.pt"}
    assert loser.startswith(f"models/best.conflict-{files[loser].strip()}-") and loser.endswith(".pt")


def test_a_file_is_replaced_in_one_step_and_one_that_a_job_deleted_comes_back(pair, project):
    run(pair, {"a": {"command": "echo old | tee data/x data/y", "node": A}}, **in_project(project))
    with (copy_on(pair, A, project) / "data/x").open() as open_before:
        run(pair, {"a": {"command": "echo new > data/x; rm data/y", "node": B}}, **in_project(project))
        sync_project(pair.client, project)
        assert open_before.read() == "old\n"
    for node in (A, B):
        assert contents(copy_on(pair, node, project)) == {"data/x": "new\n", "data/y": "old\n"}


def test_shipped_files_seed_the_project_and_later_edits_on_either_side_are_kept(pair, project, tmp_path):
    def ship(node, command, **files):
        write(tmp_path, {f"data/{name}": text for name, text in files.items()})
        run(pair, {"a": {"command": command, "node": node}}, tmp_path, code=".", **in_project(project))
        return contents(copy_on(pair, node, project))

    ship(A, "printf job | tee data/tuned data/both", edited="1", tuned="1", both="1")
    files = ship(B, "true", edited="2", both="2")
    assert [files.pop(f"data/{name}") for name in ("edited", "tuned", "both")] == ["2", "job", "2"]
    assert list(files.values()) == ["job"]


def test_a_shipped_folder_and_a_jobs_file_of_one_name_are_both_kept(pair, project, tmp_path):
    run(pair, {"a": {"command": "printf job > data/x", "node": A}}, **in_project(project))
    write(tmp_path, {"data/x/y": "shipped"})
    run(pair, {"a": {"command": "true", "node": B, "count": 2}}, tmp_path, code=".", **in_project(project))
    files = contents(copy_on(pair, B, project))
    assert (files.pop("data/x/y"), list(files.values())) == ("shipped", ["job"])


def test_sync_follows_no_link_that_a_job_leaves(pair, project, tmp_path):
    victim = write(tmp_path / "victim", {"file": "private", "other": "private"})
    links = f"ln -s {victim} data/door; ln -s {victim} data/exit; ln -s {victim}/file data/peek"
    run(pair, {"a": {"command": links, "node": A}}, **in_project(project))
    run(
        pair,
        {"a": {"command": "mkdir data/door; echo new > data/door/file", "node": B}},
        **in_project(project),
    )
    sync_project(pair.client, project, remove="data/exit/other")
    sync_project(pair.client, project)
    assert contents(copy_on(pair, B, project)) == {"data/door/file": "new\n"}
    assert contents(copy_on(pair, A, project))["data/door/file"] == "new\n"
    assert contents(victim) == {"file": "private", "other": "private"}


def test_bad_requests_and_other_projects_tokens_are_refused(pair, project, tmp_path):
    mine = run(pair, {"a": {"command": "true"}}, project="elsewhere")
    number = run(pair, {"a": {"command": f"touch data/x {OUT}/y", "node": A}}, **in_project(project))

    def client(role, limited_to):
        return Client(
            pair.url, pair.json("token", "create", "eve", "--role", role, "--project", limited_to)["token"]
        )

    outsider, viewer = client("member", "elsewhere"), client("viewer", project)
    errand = pair.client.http.call("POST", f"/v1/experiments/{number}/outputs", dict)["errand"]
    no_manifest = {"base": None, "manifest": upload(pair.client.http, b"{")}
    publish = f"/v1/projects/{project}/sync/manifest"
    refusals = [
        (422, lambda: sync_project(pair.client, project, remove="data/../../x")),
        (422, lambda: sync_project(pair.client, project, remove="/")),
        (422, lambda: sync_project(pair.client, project, remove="")),
        (404, lambda: sync_project(pair.client, project, remove="dta/x")),
        (404, lambda: sync_project(pair.client, "nothing")),
        (404, lambda: get_outputs(pair.client, f"{number}/typo", tmp_path)),
        (422, lambda: pair.client.http.call("POST", publish, dict, no_manifest)),
        (403, lambda: viewer.http.call("POST", publish, dict, no_manifest)),
        (403, lambda: sync_project(viewer, project, remove="data")),
        (403, lambda: sync_project(outsider, project)),
        (404, lambda: get_outputs(outsider, number, tmp_path)),
        (404, lambda: list(outsider.http.chunks(f"/v1/experiments/{mine}/outputs/{errand}/{A}"))),
    ]
    for status, request in refusals:
        with pytest.raises(Refused) as refused:
            request()
        assert refused.value.status == status, refused.value
    assert contents(copy_on(pair, A, project)) == {"data/x": ""}
    assert [file.path for file in get_outputs(viewer, number, tmp_path).files] == ["a/y"]


def test_a_node_fails_over_between_gateways_and_says_when_none_answers(pair):
    digest = upload(pair.client.http, b"content")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        down = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        with GatewayClient([down, pair.url], pair.token, None).connection() as connection:
            connection.download(digest, file := io.BytesIO())
        assert file.getvalue() == b"content"
        alone = GatewayClient([down], pair.token, None, retry_timeout_s=0)
        with (
            alone.connection() as connection,
            pytest.raises(FilesError, match=f"cannot reach the gateway at {down}"),
        ):
            connection.download(digest, file)


def test_a_damaged_blob_never_takes_a_files_place(pair, project):
    run(pair, {"a": {"command": f"printf {project} > data/x", "node": A}}, **in_project(project))
    [blob] = (pair.home / "blobs").glob(f"*/{hashlib.sha256(project.encode()).hexdigest()}")
    blob.write_text("rotten")
    number = run(pair, {"a": {"command": "true", "node": B}}, state="failed", **in_project(project))
    assert "is damaged" in pair.client.job(f"{number}/a").message
    assert contents(copy_on(pair, B, project)) == {}


def test_the_page_on_files(pair):
    printed = run_page(pair, "files.md")
    assert "trained on 1 2 3" in printed


def test_a_node_that_is_away_is_named_and_catches_up_when_it_is_back(pair, project, tmp_path):
    jobs = {
        node: {"command": f"mkdir -p data/old; touch data/old/{node} data/keep {OUT}/result", "node": node}
        for node in (A, B)
    }
    number, removed = run(pair, jobs, **in_project(project)), run(pair, jobs, **in_project(project))
    pair.other.kill()
    pair.other.wait()
    write(copy_on(pair, B, project), {"data/old/unpublished": ""})

    # Once while the scheduler still counts the node as ready, and again after it has noticed its absence.
    for folder in (tmp_path / "early", tmp_path / "late"):
        failure = pair.rota("get", number, folder, status=3)
        assert f"outputs on {B} are missing" in failure.stderr and "away" in failure.stderr
        assert contents(folder) == {f"{A}/result": ""}
    synced = pair.json("sync", project, "--remove", "./data/old/")
    assert (synced["done"], synced["away"], synced["removed"]) == ([A], [B], 2)
    assert contents(copy_on(pair, A, project)) == {"data/keep": ""}
    pair.rota("rm", removed)

    pair.other = pair.add_agent(B, "--cpus", "8")
    until(lambda: contents(copy_on(pair, B, project)) == {"data/keep": ""})
    until(lambda: not (state_folder(pair, B) / "outputs" / str(removed)).exists())
    assert len(get_outputs(pair.client, number, tmp_path / "back").files) == 2
    run(pair, {"a": {"command": "test ! -e data/old", "node": A}}, **in_project(project))
