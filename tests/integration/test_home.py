"""A home from one `rota up` to the next: what it remembers, and that no other account can read it."""

import os
import pwd
import signal
import stat
import subprocess
import tempfile
import tomllib
from pathlib import Path

import psutil
import pytest

from rota.local import running
from rota.local.home import Home
from rota.sdk.client import Client
from tests.support.cluster import Cluster
from tests.support.files import write
from tests.support.waiting import until

SHIPS_A_SECRET = {
    "code": ".",
    "sync": {"folders": ["data"]},
    "jobs": {
        "main": {"command": 'umask; cp .env data/copy; cp .env "$ROTA_OUTPUT_DIR"', "persist": True},
    },
}


@pytest.fixture
def top():
    """A folder that other accounts can enter, which pytest's are not. Tests may change the umask."""
    before = os.umask(0o022)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)
    os.umask(before)


def readable_by(account, folder):
    """The files that the account can open, even if it knows their paths. A node's `ready` holds only a pid."""
    files = "\0".join(str(path) for path in folder.rglob("*") if path.is_file() and path.name != "ready")
    entry = pwd.getpwnam(account)
    done = subprocess.run(
        ["xargs", "-0", "sh", "-c", 'for f; do if [ -r "$f" ]; then echo "$f"; fi; done', "sh"],
        input=files, capture_output=True, text=True, check=True, cwd="/",
        user=entry.pw_uid, group=entry.pw_gid, extra_groups=[],
    )  # fmt: skip
    return done.stdout.splitlines()


def open_to_all(folder):
    for path in (folder, *folder.rglob("*")):
        if not path.is_symlink() and not path.is_socket():
            path.chmod(path.stat().st_mode | (0o055 if path.is_dir() else 0o044))


def ship_a_secret(cluster, client):
    write(cluster.work, {".env": "KEY=secret\n", "data/seed": "seed"})
    submitted = client.submit(SHIPS_A_SECRET, folder=cluster.work)
    assert submitted.wait(60).state == "succeeded", submitted.logs("main")
    return submitted


def test_nothing_in_a_home_is_readable_by_others_and_an_open_home_is_closed(broker, top):
    (top / "home").mkdir()
    with Cluster(top, broker=broker) as cluster:
        assert ship_a_secret(cluster, cluster.client).logs("main") == b"0022\n"
        assert readable_by("nobody", cluster.home) == []
        cluster.down()
        for name in ("blobs", "gateway", "logs", "agent/outputs", "agent/metrics", "agent/private"):
            open_to_all(cluster.home / name)
        (cluster.home / "rota.toml").write_text("cpus = 2\n")
        assert any("blobs" in path for path in readable_by("nobody", cluster.home))
        cluster.up()
        assert readable_by("nobody", cluster.home) == []
        blobs = list((cluster.home / "blobs").rglob("*"))
        assert {stat.S_IMODE(path.stat().st_mode) for path in blobs} == {0o600, 0o700}


@pytest.mark.parametrize("umask", [0o022, 0o077], ids=oct)
def test_under_run_as_a_job_reaches_its_own_files_and_no_other_account_does(broker, top, umask):
    os.umask(umask)
    cluster = Cluster(top, "--run-as", "submitter", "--blobs", top / "store/blobs", broker=broker)
    with cluster:
        client = Client(cluster.url, cluster.client.create_token("daemon", "member").token)
        assert ship_a_secret(cluster, client).logs("main") == b"%04o\n" % umask
        client.http.close()
        assert str(cluster.home / "agent/outputs/1/main/.env") in readable_by("daemon", cluster.home)
        assert readable_by("bin", cluster.home) == readable_by("daemon", top / "store") == []
        if umask == 0o022:
            cluster.down()
            open_to_all(cluster.home / "agent/outputs")
            open_to_all(top / "store")
            cluster.up()
            assert readable_by("bin", cluster.home) == readable_by("daemon", top / "store") == []


def test_a_home_remembers_its_data_names_dropped_flags_and_saves_them(broker, tmp_path):
    cluster = Cluster(tmp_path, "--gpus", "2", "--blobs", tmp_path / "files", broker=broker)
    again = ("up", "--detach", "--port", "0", "--name", "node")
    with cluster:
        first = ship_a_secret(cluster, cluster.client)
        cluster.down()
        cluster.rota(*again, "--save", "--blobs", "nosuch://place", status=2)
        assert not (cluster.home / "rota.toml").exists()

        said = cluster.rota(*again, "--save", "--label", "rack=2").stderr
        assert "Dropped since the last start: --gpus 2." in said and f"--blobs {tmp_path / 'files'}" in said
        assert cluster.json("backup", tmp_path / "backup.zip")["blobs"] > 0
        assert cluster.json("show", first)["state"] == "succeeded" and not (cluster.home / "blobs").exists()
        saved = tomllib.loads((cluster.home / "rota.toml").read_text())
        assert saved == {"port": 0, "name": "node", "label": ["rack=2"]}
        cluster.down()

        assert "Dropped" not in cluster.rota("up", "--detach").stderr
        (node,) = cluster.json("nodes")
        assert (node["name"], node["labels"]) == ("node", {"rack": "2"})
        assert cluster.client.rerun(first.id).wait(60).state == "succeeded"


def test_down_cancel_works_after_the_supervisor_was_killed_or_says_which_role_is_gone(start_cluster):
    cluster = start_cluster()
    home = Home(cluster.home)

    def kill_supervisor():
        os.kill(psutil.Process(cluster.pid("gateway")).ppid(), signal.SIGKILL)
        until(lambda: not running.is_up(home))

    submitted = cluster.client.submit({"jobs": {"main": {"command": "sleep 600"}}})
    until(lambda: cluster.client.job(f"{submitted}/main").state == "running")
    kill_supervisor()
    os.kill(cluster.pid("processor"), signal.SIGKILL)
    until(lambda: "processor" not in running.orphans(home))
    refused = cluster.rota("down", "--cancel", status=3).stderr
    assert "supervisor was killed" in refused and "processor" in refused and "not up" not in refused

    cluster.up()
    kill_supervisor()
    assert cluster.json("down", "--cancel") == {"stopped": True, "cancelled": [submitted.id]}
    assert "not up" in cluster.rota("down", "--cancel", status=3).stderr
