"""Parts of the agent that need hardware or kernel features which a test machine may not have."""

import os
import socket
import subprocess
import uuid

import pytest

from rota.agents.errors import AgentError, StartError
from rota.agents.ranks import ports
from rota.agents.runtimes import inside
from rota.agents.runtimes.cgroup import Cgroups
from rota.agents.runtimes.context import NodeDirs, RankContext
from rota.agents.runtimes.docker import EngineKind
from rota.agents.runtimes.image import container_config
from rota.agents.state.store import RankState
from rota.config.agent import AgentSettings
from tests.support.node import processes_with, start_order, wait_for


def test_a_container_gets_its_gpu_by_id_and_no_host_index():
    start = start_order("1/main", "true", gpus=[1], launch={"image": "cuda"})
    config = container_config(
        RankContext(1, start, RankState(), NodeDirs("/outputs", "/metrics", "")),
        [],
        ["GPU-bbb"],
        EngineKind(),
    )
    assert config["HostConfig"]["DeviceRequests"] == [{"DeviceIDs": ["GPU-bbb"], "Capabilities": [["gpu"]]}]
    assert not [variable for variable in config["Env"] if "VISIBLE_DEVICES" in variable]


def test_only_a_gang_or_a_job_with_gpus_gets_what_rdma_needs(tmp_path, monkeypatch):
    (tmp_path / "uverbs0").symlink_to("/dev/null")
    (tmp_path / "by-path").mkdir()
    monkeypatch.setattr("rota.agents.runtimes.image.INFINIBAND", tmp_path)

    def asked(devices, **start):
        context = RankContext(
            1, start_order("1/main", "true", **start), RankState(), NodeDirs("/o", "/m", "")
        )
        host = container_config(context, [], devices, EngineKind())["HostConfig"]
        return [device["PathInContainer"] for device in host["Devices"]], host["Ulimits"]

    for_rdma = [f"{tmp_path}/uverbs0"], [{"Name": "memlock", "Soft": -1, "Hard": -1}]
    assert asked(["GPU-a"], gpus=[0]) == asked([], world_size=2) == for_rdma
    assert asked([]) == ([], [])


@pytest.mark.parametrize("shell", ["dash", "bash"])
def test_the_script_for_containers_ends_strays_in_the_shells_of_common_images(shell, tmp_path):
    nap = f"300.{uuid.uuid4().int % 10**9}"
    stray = f"""(env -i setsid sh -c 'trap "" TERM; echo > up; exec sleep {nap}' &)"""
    task = ["sh", "-c", f"{stray}; {wait_for('up')}; echo $rank_id; exit 7"]
    command = [shell, "-c", inside.TASK + 'run "$@"', "rota", nap[4:], "TERM", "", "1", tmp_path, *task]
    done = subprocess.run(
        command, env={**os.environ, "rank_id": "own"}, capture_output=True, start_new_session=True
    )
    assert (done.returncode, done.stdout) == (7, b"own\n")
    assert not processes_with(nap)


def test_a_port_that_is_bound_or_promised_is_not_chosen():
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        only = range(port, port + 1)
        with pytest.raises(StartError, match="too few ports"):
            ports.choose(["web"], set(), only)
    with pytest.raises(StartError):
        ports.choose(["web"], {port}, only)
    assert ports.choose(["web"], set(), only) == {"web": port}


def test_the_files_of_a_unified_cgroup_are_written_and_read(tmp_path):
    (tmp_path / "cgroup.controllers").write_text("cpu memory\n")
    cgroups = Cgroups(tmp_path)
    cgroups.make(5, 1 << 20)
    assert (tmp_path / "cgroup.subtree_control").read_text() == "+memory"
    assert (cgroups.path(5) / "memory.max").read_text() == "1048576"
    for kills in (0, 2):
        (cgroups.path(5) / "memory.events").write_text(f"max 9\noom 3\noom_kill {kills}\noom_group_kill 0\n")
        assert cgroups.has_killed(5) == bool(kills)


def test_a_folder_that_is_no_cgroup_is_refused(tmp_path):
    with pytest.raises(AgentError, match="not a memory cgroup"):
        Cgroups(tmp_path)


@pytest.mark.parametrize(
    ("settings", "fix"),
    [
        ({"name": "a/b"}, "letters, digits"),
        ({"memory": "64"}, "512M"),
        ({"log_cap": "big"}, "512M"),
        ({"label": ("rack",)}, "KEY=VALUE"),
        ({"gpu_model": "A100"}, "--gpus"),
    ],
)
def test_a_bad_setting_is_refused_with_its_fix(settings, fix):
    with pytest.raises(ValueError, match=fix):
        AgentSettings(**settings)
