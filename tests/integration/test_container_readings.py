"""A real container, read from its cgroup and from Docker."""

import pytest

from rota.agents.samplers import statistics
from rota.agents.samplers.attribution import Attribution, OutsideLimits
from rota.agents.samplers.gpu import Gpus
from rota.agents.samplers.nvml.card import DeviceReading
from rota.agents.samplers.sampler import Sampler
from rota.schemas.messages.samples import GpuProcess, GpuReading
from tests.support.waiting import until

MB = 1 << 20


@pytest.fixture(scope="module")
def container(docker_engine):
    """A container that holds 40 MB, and spins within a quota of a tenth of a core."""
    client, container = (
        docker_engine.client,
        docker_engine.up("measured", cpu_quota=10_000, cpu_period=100_000),
    )
    script = "dd if=/dev/zero of=/dev/shm/held bs=1M count=40; while :; do :; done"
    client.exec_start(client.exec_create(container, ["sh", "-c", script]), detach=True)
    yield container
    client.remove_container(container, force=True)


@pytest.mark.parametrize("source", ["cgroup", "docker"])
def test_both_sources_give_the_containers_use(docker_engine, container, tmp_path, monkeypatch, source):
    if source == "docker":
        monkeypatch.setattr(statistics, "CGROUPS", tmp_path)
    sampler = Sampler("node", 2.0, Gpus(0), tmp_path, docker_engine.client if source == "docker" else None)
    sampler.watch("1/a", 1, 0, [], 1000, tmp_path / "metrics").container = container
    seen = []

    def is_right():
        seen.append(reading := sampler.sample("timeline", 0).ranks[0])
        return 40 * MB < (reading.memory_bytes or 0) < 50 * MB and 0.02 < (reading.cpu_cores or 0) < 0.15

    until(is_right, interval=0.5, message=lambda: str(seen[-5:]))
    assert seen[0].cpu_cores is None


def test_a_process_in_a_container_is_its_ranks_on_a_gpu(docker_engine, container, tmp_path):
    watch = Sampler("node", 2.0, Gpus(0), tmp_path).watch("1/a", 1, 0, [0], 1000, tmp_path / "metrics")
    watch.container = container
    process = GpuProcess(docker_engine.client.inspect_container(container)["State"]["Pid"], 5 * MB)
    share = Attribution(DeviceReading(GpuReading(0, "GPU-0", "A100", processes=[process])), [watch])
    assert (process.job, share.of(watch).memory_bytes, share.taken_by(OutsideLimits(0, 0.0))) == (
        "1/a",
        5 * MB,
        "",
    )
