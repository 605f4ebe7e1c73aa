"""`rota agent --check`, with no cluster."""

import json

from tests.support.cluster import Cluster
from tests.support.docker import IMAGE
from tests.support.nvml import Cards, build_library


def check(folder, *flags, env=None, status=0):
    machine = Cluster(folder, env={"DOCKER_HOST": f"unix://{folder}/none.sock"} | (env or {}))
    found = json.loads(machine.rota("agent", "--check", "--json", *flags, status=status).stdout)
    return found["inventory"], {each["code"]: each for each in found["findings"]}


def test_it_runs_a_job_in_each_runtime_and_leaves_nothing_behind(tmp_path, docker_engine):
    before = docker_engine.client.containers(all=True, quiet=True)
    inventory, found = check(tmp_path, "--resource", "fpga=2", "--check-image", IMAGE, env=docker_engine.env)
    assert [found[code]["severity"] for code in ("process", "image", "container")] == ["ok"] * 3
    assert found.keys() >= {"offer", "cgroups", "disk", "clock", "address", "engine"}
    assert (inventory["resources"], inventory["docker"]) == ({"fpga": 2}, True)
    assert docker_engine.client.containers(all=True, quiet=True) == before
    assert not (tmp_path / "home").exists()


def test_it_exits_with_1_and_gives_the_fix_for_each_broken_thing(tmp_path, docker_engine):
    cards = Cards(tmp_path / "cards", ["Tesla T4"] * 2)
    cards.set(1, ecc=2)
    env = cards.environment(build_library(tmp_path)) | docker_engine.env
    _, found = check(
        tmp_path, "--health-check", "echo too hot; false", "--min-free-disk", "900T", env=env, status=1
    )
    broken = {code: each for code, each in found.items() if each["severity"] == "error"}
    assert broken.keys() == {"gpu_unhealthy", "health_check", "disk", "image_gpu"}
    assert all(each["fix"] for each in broken.values())
    assert "NVIDIA Container Toolkit" in broken["image_gpu"]["fix"]


def test_a_machine_without_docker_passes_and_a_folder_that_cannot_be_made_does_not(tmp_path):
    assert check(tmp_path)[1]["no_engine"]["severity"] == "skipped"
    (tmp_path / "file").touch()
    assert check(tmp_path, "--state-dir", tmp_path / "file/state", status=1)[1].keys() == {"folder"}
