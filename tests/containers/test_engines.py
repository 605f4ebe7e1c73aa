"""Jobs in the containers of a real Podman, and of a real rootless Docker."""

import contextlib
import json
import os
import pwd
import shutil
import subprocess
import tempfile
from pathlib import Path

import docker
import pytest

from tests.support.cluster import Cluster
from tests.support.docker import IMAGE, busybox_layer
from tests.support.node import Node
from tests.support.nvml import Cards, build_library
from tests.support.waiting import until

IN_IMAGE = {"shape": {"runtime": "image"}, "launch": {"image": IMAGE}}
PRIVATE = ("unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc")
"""The engine's own mounts and processes, which all end with it."""


@pytest.fixture
def folder():
    """Not under pytest's folder, which is private, and too long for sockets."""
    made = Path(tempfile.mkdtemp(prefix="rota-engine-"))
    made.chmod(0o755)
    yield made
    shutil.rmtree(made, ignore_errors=True)


@contextlib.contextmanager
def engine(folder, script):
    """Run a shell script that serves `folder/sock`, import the image, and give the variables for an agent."""
    with (folder / "log").open("wb") as log:
        process = subprocess.Popen(
            [*PRIVATE, "sh", "-ec", f"{script}; exit"], cwd=folder, stdout=log, stderr=log
        )
    try:
        with docker.APIClient(f"unix://{folder}/sock", version="1.41") as client:

            def answers():
                assert process.poll() is None, (folder / "log").read_text()
                with contextlib.suppress(OSError):
                    return (folder / "sock").exists() and client.ping()

            until(answers, message=(folder / "log").read_text)
            client.import_image_from_data(busybox_layer(), "imported")
            client.tag("imported", *IMAGE.split(":"))  # Podman's import takes no tag
        yield {"DOCKER_HOST": f"unix://{folder}/sock"}
    finally:
        process.kill()
        process.wait()


def checked(folder, env, *flags, status=0):
    found = Cluster(folder, env=env).rota("agent", "--check", "--json", *flags, status=status).stdout
    return {each["code"]: each for each in json.loads(found)["findings"]}


def test_podman_runs_both_kinds_of_container_and_gives_a_gpu_by_its_cdi_name(kafka, folder):
    cards = Cards(folder / "cards", ["Tesla T4"] * 2)
    devices = [
        {
            "name": cards.uuid(index),
            "containerEdits": {"deviceNodes": [{"path": f"/dev/card{index}", "hostPath": "/dev/null"}]},
        }
        for index in (0, 1)
    ]
    (folder / "cdi.json").write_text(
        json.dumps({"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": devices})
    )
    # Podman's default limits are above what some sandboxes allow.
    (folder / "containers.conf").write_text(
        '[containers]\ndefault_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]\n'
    )
    script = (
        "mount -t tmpfs none /run; mkdir /run/cdi; cp cdi.json /run/cdi; CONTAINERS_CONF=$PWD/containers.conf "
        "podman --root $PWD/data --storage-driver vfs --cgroup-manager cgroupfs --events-backend file --runtime runc "
        "system service --time 0 unix://$PWD/sock"
    )
    with engine(folder, script) as env:
        env |= cards.environment(build_library(folder))
        found = checked(folder, env)
        assert "Podman" in found["engine"]["message"]
        assert [found[code]["severity"] for code in ("image", "image_gpu", "container")] == ["ok"] * 3
        with Node(kafka, folder, env=env) as node:
            with_gpu = node.run(
                "ls /dev/card*", shape={"runtime": "image", "gpus": 1}, launch={"image": IMAGE}, gpus=[1]
            )
            assert with_gpu.log.splitlines()[-1] == b"/dev/card1"
            assert node.run("exit 7", **IN_IMAGE).outcome == ("exit", 7)
            assert node.run("echo up; sleep 300", **IN_IMAGE).printed("up").stop().outcome[0] == "cancelled"


def rootless_docker(folder):
    account = pwd.getpwnam("nobody")
    os.chown(folder, account.pw_uid, account.pw_gid)
    (folder / "ids").write_text("nobody:200000:65536\n")
    (folder / "empty.json").write_text("{}")
    return (
        "mount --bind ids /etc/subuid; mount --bind ids /etc/subgid; "
        f"HOME=$PWD XDG_RUNTIME_DIR=$PWD {' '.join(as_nobody())} rootlesskit --state-dir $PWD/kit --copy-up /run "
        "sh -c 'rm -f /run/docker /run/containerd; exec unshare --net dockerd --rootless "
        "--config-file empty.json -H unix://$PWD/sock "
        "--data-root $PWD/data --exec-root $PWD/run --pidfile $PWD/pid --storage-driver vfs "
        "--bridge=none --iptables=false --ip6tables=false --ip-forward=false --ip-masq=false'"
    )


def as_nobody(*options):
    account = pwd.getpwnam("nobody")
    return ("setpriv", f"--reuid={account.pw_uid}", f"--regid={account.pw_gid}", "--clear-groups", *options)


def test_under_rootless_docker_a_jobs_files_are_the_agents(kafka, folder):
    # The agent may read Python and the checkout wherever they are, but write only what is its own.
    agent = as_nobody("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search")
    with (
        engine(folder, rootless_docker(folder)) as env,
        Node(kafka, folder, env=env | {"HOME": str(folder)}, wrap=agent) as node,
    ):
        shape = {"runtime": "image", "memory_bytes": 64 << 20}
        job = node.run("echo made > $ROTA_OUTPUT_DIR/file", shape=shape, launch={"image": IMAGE})
        assert job.outcome == ("exit", 0), job.ended().message
        assert (job.output_dir / "file").owner() == "nobody"
        greedy = node.run(
            "x=$(head -c 200000000 /dev/zero | tr '\\0' a); sleep 300", shape=shape, launch={"image": IMAGE}
        )
        assert greedy.outcome[0] == "oom"
        assert "cannot give containers the node's network" in node.process.log_file.read_text()


def test_an_agent_of_another_account_says_that_it_cannot_use_a_rootless_engine(folder):
    with engine(folder, rootless_docker(folder)) as env:
        refusal = checked(folder, env, status=1)["engine"]
    assert (
        "runs containers only as its own account" in refusal["message"]
        and "without --run-as" in refusal["fix"]
    )
