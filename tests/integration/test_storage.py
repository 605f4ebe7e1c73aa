"""`rota du`, `rota gc`, `keep` and the quota on uploads, on two nodes that share no disk."""

import contextlib
import hashlib
import json
import os
import re
import secrets
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

import rota
from rota.api.storage.uploads import MAX_UNFETCHED
from rota.sdk.client import Client
from rota.sdk.files import list_outputs
from tests.support.cluster import NODE, Cluster
from tests.support.files import archive, write
from tests.support.waiting import until

MEGABYTE = 1 << 20
NOT_COMPARED = r"\.db(-wal|-shm)?$|/private/(ledger|exits\.v1)$|/offsets\.json$|/blobs/(leases|records)"
WRITE = f'head -c {MEGABYTE} /dev/urandom > "$ROTA_OUTPUT_DIR/model"'


@pytest.fixture(scope="module")
def lab(broker, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("lab"), "--cpus", "8", broker=broker) as lab:
        lab.add_agent("far", "--cpus", "8")
        yield lab


@pytest.fixture
def member(lab):
    """Makes a member, with a `client`, an `http` client, and the `env` for their commands."""
    with contextlib.ExitStack() as stack:

        def make(name, *projects):
            token = lab.client.create_token(name, "member", projects).token
            client = Client(lab.url, token)
            stack.callback(client.http.close)
            headers = {"Authorization": f"Bearer {token}"}
            client.web = stack.enter_context(httpx.Client(base_url=lab.url, headers=headers, trust_env=False))
            client.env = {"ROTA_URL": lab.url, "ROTA_TOKEN": token}
            return client

        yield make


def run(client, jobs, **top):
    experiment = client.submit({"jobs": jobs, **top})
    assert experiment.wait(60).state == "succeeded"
    return experiment.id


def put(client, data):
    return client.web.put(f"/v1/blobs/{hashlib.sha256(data).hexdigest()}", content=data)


def models(lab, number):
    """The jobs whose file `model` is on some node."""
    return {path.parent.name for path in lab.folder.glob(f"**/outputs/{number}/*/model")}


def footprint(lab):
    """Every folder and file of the blob store, the gateway and both nodes, with its size.

    Left out are the journal's views, and files that are rewritten and so stay small: the agents' state stores, the
    keepers' exits, the gateway's offsets and records, and the empty leases, which the test counts.
    """
    found = {}
    for top in (lab.home / "blobs", lab.home / "gateway", lab.home / "agent", lab.folder / "far"):
        for parent, folders, files in os.walk(top):
            for path in (os.path.join(parent, name) for name in folders + files):
                with contextlib.suppress(FileNotFoundError):
                    if not re.search(NOT_COMPARED, path):
                        found[os.path.relpath(path, lab.folder)] = (
                            None if os.path.isdir(path) else os.lstat(path).st_size
                        )
    return found


def test_after_200_experiments_are_run_removed_and_collected_the_disks_are_as_they_were(lab):
    def experiment(number):
        code = write(lab.work / f"code-{number}", {"data": secrets.token_hex(5000)})
        first, second = (NODE, "far") if number % 2 else ("far", NODE)
        jobs = {
            "a": {
                "command": 'cat data | tee "$ROTA_OUTPUT_DIR/copy"',
                "persist": number % 4 < 2,
                "node": first,
            },
            "b": {
                "command": 'cp "$ROTA_EXPERIMENT_DIR/a/copy" "$ROTA_OUTPUT_DIR"',
                "needs": "a",
                "node": second,
            },
        }
        return run(lab.client, jobs, code=str(code))

    def cycle(count):
        with ThreadPoolExecutor(8) as threads:
            numbers = list(threads.map(experiment, range(count)))
        peak = footprint(lab)
        for number in numbers:
            lab.client.remove(number)
        lab.rota("gc")
        return peak

    cycle(4)  # makes the folders that stay
    until(lambda: not (lab.home / "blobs/logs").exists())
    before = footprint(lab)
    assert len(cycle(200)) > len(before) + 2000
    until(
        lambda: footprint(lab) == before, message=lambda: str(footprint(lab).items() ^ before.items())[:2000]
    )
    assert len(list(lab.home.glob("blobs/leases/*/*"))) <= 2


def test_du_charges_each_user_project_and_node_and_shows_a_token_only_its_projects(lab, member):
    ada, lim = member("ada"), member("lim", "speech")
    code = write(lab.work / "du", {"data": secrets.token_hex(MEGABYTE)})
    run(
        ada,
        {"a": {"command": f"cat data; {WRITE}", "node": "far", "persist": True}},
        code=str(code),
        project="vision",
    )
    run(lim, {"a": {"command": WRITE, "node": NODE}})

    def rows(by, **options):
        return {row["name"]: row for row in lab.json("du", "--by", by, **options)["rows"]}

    users = rows("user")
    assert all(MEGABYTE <= users["ada"][kind] < 5 * MEGABYTE for kind in ("outputs", "code", "blobs", "logs"))
    assert MEGABYTE <= users["lim"]["total"] < 2 * MEGABYTE
    assert rows("project", env=ada.env)["vision"]["outputs"] == users["ada"]["outputs"]
    assert rows("node")["far"]["code"] == users["ada"]["code"]
    places = rows("place")
    assert places["Kafka"]["journal"] > 0 and places["gateway"]["journal"] > 0
    assert rows("user", env=lim.env).keys() == {"lim"} and rows("place", env=lim.env)["nodes"]["code"] == 0
    assert "Kafka" not in rows("place", env=lim.env)
    assert "ada" in lab.rota("du", "--by", "user").stdout
    assert "admin" in lab.rota("gc", env=ada.env, status=2).stderr


def test_keep_expires_what_is_not_pinned_or_needed_on_nodes_and_in_the_store(lab, member):
    kim = member("kim")
    grid = {"command": WRITE, "count": 2, "keep": "1s", "persist": True, "node": "far"}
    number = run(kim, {"fit": grid, "report": {"command": WRITE, "needs": "fit", "node": NODE}})
    lab.rota("keep", f"{number}/fit.1", env=kim.env)
    assert lab.json("keep") == [{"ref": f"{number}/fit.1", "user": "kim", "project": "default"}]
    assert "Only kim" in lab.rota("keep", "--undo", number, env=member("eve").env, status=2).stderr
    waiting = kim.submit({"jobs": {"a": {"command": "true", "inputs": [f"{number}/fit.0"], "paused": True}}})
    until(lambda: any("depends on it" in note for note in lab.client.collect_garbage().notes))
    kim.unpause(waiting.id)
    assert waiting.wait(60).state == "succeeded"

    assert lab.json("gc", "--dry-run")["expired"] == [number]
    assert models(lab, number) == {"fit.0", "fit.1", "report"}
    freed = {each["what"]: each["size"] for each in lab.json("gc")["freed"]}
    assert freed["expired outputs"] == MEGABYTE and MEGABYTE < freed["blobs"] < 2 * MEGABYTE
    assert models(lab, number) == {"fit.1", "report"}
    expired_at = kim.retention(f"{number}/fit.0").expired_at[:19]
    for command in ("get", "ls-files", "keep"):
        assert (
            f"expired at {expired_at}" in lab.rota(command, f"{number}/fit.0", env=kim.env, status=2).stderr
        )
    assert f"pinned: {number}/fit.1" in lab.rota("show", number).stdout
    assert "expired" in lab.rota("run", "--inputs", f"{number}/fit.0", "--", "true", status=125).stderr
    listing = list_outputs(kim, number)
    assert {file.job for file in listing.files} == {"fit.1", "report"} and "fit.0 expired" in listing.notes[0]

    lab.rota("keep", "--undo", number, env=kim.env)
    lab.rota("policy", "set", "--user", "kim", "keep=1s")
    assert number in lab.json("gc")["expired"] and not models(lab, number)
    assert number not in lab.json("gc")["expired"]
    assert lab.json("backup", lab.work / "backup.zip")["missing"] == {}


@pytest.mark.parametrize(("how", "words"), [("keep", "expired at"), ("rm", "`rota rm` deleted")])
def test_a_retry_makes_again_the_deleted_outputs_that_it_needs_and_no_others(lab, how, words):
    flag = lab.work / f"flag-{how}"
    jobs = {
        "prepare": {"command": WRITE},
        "unrelated": {"command": WRITE},
        "train": {
            "command": f'test -f {flag} -a -s "$ROTA_EXPERIMENT_DIR/prepare/model"',
            "needs": "prepare",
        },
    }
    experiment = lab.client.submit({"keep": "1s", "defaults": {"node": "far"}, "jobs": jobs})
    assert experiment.wait(60).state == "failed"
    if how == "rm":
        lab.client.remove(experiment.id)
    else:
        until(lambda: experiment.id in lab.client.collect_garbage().expired)
        assert "expired" in lab.rota("show", experiment.id).stdout
    flag.touch()
    assert (
        f"{experiment.id}/prepare, which {words}"
        in lab.rota("retry", f"{experiment.id}/train", status=2).stderr
    )
    lab.client.retry(experiment.id)
    assert experiment.wait(60).state == "succeeded"
    assert [file.path for file in list_outputs(lab.client, experiment.id).files] == ["prepare/model"]
    lab.client.remove(experiment.id)


def test_a_schedule_keeps_its_code_and_its_inputs_until_it_is_removed(lab):
    source = run(lab.client, {"data": {"command": WRITE, "keep": "1s"}})
    job = {
        "command": f'cat text && test -s "$ROTA_INPUT_DIR/{source}/data/model"',
        "inputs": [f"{source}/data"],
    }
    folder = write(
        lab.work / "nightly",
        {"text": secrets.token_hex(), "job.yaml": json.dumps({"code": ".", "jobs": {"a": job}})},
    )
    lab.rota("gc")
    before = set(lab.home.glob("blobs/??/*"))
    lab.rota("schedule", "add", "nightly", "@yearly", folder / "job.yaml")
    [code] = set(lab.home.glob("blobs/??/*")) - before
    until(lambda: any("schedule nightly" in note for note in lab.client.collect_garbage().notes))
    lab.rota("schedule", "run", "nightly")
    fired = lab.client.wait("last", 60)
    assert fired.state == "succeeded"
    lab.client.remove(fired.id)
    assert source not in lab.json("gc")["expired"] and code.exists()
    lab.rota("schedule", "rm", "nightly")
    assert source in lab.json("gc")["expired"] and not code.exists()


def test_an_executor_goes_on_after_its_earlier_calls_were_removed_and_collected(lab, member):
    with rota.Executor(client=(fay := member("fay"))) as executor:
        assert executor.submit(abs, -1).result(60) == 1
        number = fay.wait("last", 60).id
        fay.remove(number)
        assert lab.json("gc")["size"] > 0
        assert executor.submit(abs, -2).result(60) == 2


def test_uploads_that_nothing_names_stop_at_the_quota_however_they_come(lab, member):
    joe = member("joe")
    lab.rota("policy", "set", "--user", "joe", "max_uploads=3M")
    code = archive(("data", secrets.token_hex(MEGABYTE)))
    assert put(joe, code).status_code == put(joe, code).status_code == 201
    more = os.urandom(2 * MEGABYTE)
    for refused in (
        put(joe, more),
        joe.web.post("/v1/attachments", content=more),
        joe.web.post("/v1/attachments", content=iter([more])),
    ):
        assert refused.status_code == 413 and "max_uploads of 3M" in refused.text
    address = httpx.URL(lab.url)
    with socket.create_connection((address.host, address.port), 30) as connection:
        head = f"PUT /v1/blobs/{'0' * 64} HTTP/1.1\r\nHost: {address.netloc.decode()}\r\nContent-Length: {1 << 39}\r\n"
        connection.sendall(f"{head}Authorization: {joe.web.headers['Authorization']}\r\n\r\n".encode())
        assert b" 413 " in connection.recv(100)  # before any of the body
    assert put(member("ann"), more).status_code == 201
    document = {"code": hashlib.sha256(code).hexdigest(), "jobs": {"a": {"command": "true"}}}
    joe.web.post("/v1/experiments", json=document).raise_for_status()
    assert put(joe, more).status_code == 201


def test_archives_of_outputs_that_are_never_fetched_are_bounded(lab, member):
    number = run(lab.client, {"big": {"command": WRITE}, "small": {"command": "true"}})
    lab.rota("policy", "set", "--user", "gus", "max_uploads=512K")
    gus, path = member("gus"), f"/v1/experiments/{number}/jobs/big/outputs"
    asked = gus.web.post(path).raise_for_status().json()
    assert "max_uploads of 512K" in gus.web.post(path).text
    until(
        lambda: (
            gus.web.get(
                f"/v1/experiments/{number}/outputs/{asked['errand']}/{asked['sources'][0]['node']}"
            ).content
        )
    )
    assert gus.web.post(path).is_success
    hal = member("hal")
    statuses = [hal.web.post(path.replace("big", "small")).status_code for _ in range(MAX_UNFETCHED + 1)]
    assert statuses == [200] * MAX_UNFETCHED + [429]


def test_the_quota_survives_a_restart_and_the_cluster_then_collects_and_expires_by_itself(lab, member):
    lab.rota("policy", "set", "--user", "ivy", "max_uploads=1M")
    junk = os.urandom(MEGABYTE)
    assert put(member("ivy"), junk).status_code == 201
    number = run(lab.client, {"a": {"command": WRITE, "keep": "1s", "node": NODE}})
    lab.down()
    lab.env["ROTA_GC_MINUTES"] = "0.03"
    lab.up()
    ivy = member("ivy")
    assert put(ivy, b"more").status_code == 413
    [blob] = lab.home.glob(f"blobs/??/{hashlib.sha256(junk).hexdigest()}")
    for path in (blob, *lab.home.glob("blobs/leases/user-ivy/*")):
        os.utime(path, (time.time() - 2 * 86_400,) * 2)
    until(lambda: not blob.exists() and not models(lab, number), message=lab.logs)
    assert put(ivy, b"more").status_code == 201
