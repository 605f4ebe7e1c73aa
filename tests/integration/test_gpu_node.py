"""From a fake NVML library, through a real agent, to the scheduler, the gateway and the gauges."""

import os

import pytest

from tests.support.cluster import Cluster
from tests.support.docs import run_page
from tests.support.nvml import GIB, LOST, Cards, build_library
from tests.support.telemetry import scrape, total
from tests.support.waiting import until
from tests.support.work import FOR_EVER, cancel_all, finish, output, printed, reach, submit

OFFERED = [0, 2, 3]


@pytest.fixture(scope="module")
def shared(broker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpus")
    cards = Cards(folder / "cards", ["Tesla T4", "Tesla T4", "NVIDIA A100-SXM4-40GB", "Tesla T4"])
    env = cards.environment(build_library(folder)) | {"CUDA_VISIBLE_DEVICES": "3,2,0"}
    with Cluster(folder, "--cpus", "8", "--sample-seconds", "0.2", broker=broker, env=env) as cluster:
        cluster.cards = cards
        yield cluster


@pytest.fixture
def gpus(shared):
    yield shared
    cancel_all(shared.client)


def devices(cluster):
    [node] = cluster.client.nodes()
    return {gpu.index: gpu for gpu in node.gpus}


def gauge(cluster, name, **labels):
    return total(scrape(cluster.client.status().metrics_url), name, **labels)


def test_a_job_gets_the_model_that_it_asks_for_by_bus_order(gpus):
    assert list(devices(gpus)) == OFFERED
    command = "echo $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER"
    job = finish(gpus.client, a={"command": command, "gpus": 1, "gpu_model": "a100"})["a"]
    assert output(gpus.client, job.id) == "2 PCI_BUS_ID\n"


def test_a_lost_card_and_a_taken_one_get_no_work_until_they_are_back(gpus):
    gpus.cards.set(0, fault=LOST)
    gpus.cards.set(2, processes=f"{os.getpid()} {GIB} 90")
    until(lambda: not devices(gpus)[0].healthy and devices(gpus)[2].taken)
    assert (gauge(gpus, "rota_gpu_healthy"), gauge(gpus, "rota_gpu_taken", gpu="2")) == (2, 1)

    job = {"command": f"echo $CUDA_VISIBLE_DEVICES; {FOR_EVER}", "gpus": 1, "count": 3}
    number = submit(gpus.client, a=job).id
    printed(gpus.client, f"{number}/a.0", Cards.uuid(3))
    assert gpus.client.job(f"{number}/a.1").state == "queued"
    gpus.cards.set(2, processes="")
    assert reach(gpus.client, f"{number}/a.1", "running").attempts[0].ranks[0].gpus == [2]
    assert gpus.client.job(f"{number}/a.2").state == "queued"
    gpus.cards.set(0, fault="")
    reach(gpus.client, f"{number}/a.2", "running")


def test_while_a_card_hangs_the_node_goes_on(gpus):
    gpus.cards.set(3, fault="hang")
    until(lambda: not devices(gpus)[3].healthy)
    assert finish(gpus.client, a={"command": "true", "gpus": 2})["a"].attempts[0].ranks[0].gpus == [0, 2]
    assert devices(gpus)[0].reading.temperature_celsius == 35
    gpus.cards.set(3, fault="")
    until(lambda: devices(gpus)[3].healthy)


def test_a_ranks_gpu_use_and_metrics_reach_its_series_and_its_totals(gpus):
    report = """echo '{"loss": 0.5, "progress": 0.25}' >> $ROTA_METRICS_FILE"""
    job = {"command": f"{report}; echo $$; {FOR_EVER}", "gpus": 1, "gpu_model": "A100"}
    ref = f"{submit(gpus.client, a=job).id}/a"
    printed(gpus.client, ref, "\n")
    gpus.cards.set(2, utilization=50, processes=f"{int(output(gpus.client, ref))} {3 * GIB} 50")

    def readings():
        return [
            (gpu.utilization, gpu.memory_bytes) for point in gpus.client.resources(ref) for gpu in point.gpus
        ]

    until(lambda: (0.5, 3 * GIB) in readings())
    until(lambda: gpus.client.job(ref).progress == 0.25)
    until(lambda: gauge(gpus, "rota_node_used_gpus") == 0.5)
    assert not devices(gpus)[2].taken
    gpus.cards.set(2, utilization=0, processes="")
    until(lambda: gauge(gpus, "rota_gpu_held_idle_seconds", gpu="2") > 0)

    gpus.client.cancel(ref)
    ended = reach(gpus.client, ref, "cancelled")
    assert ended.metrics == {"loss": 0.5}
    assert 0 < ended.attempts[0].ranks[0].usage.gpu_seconds < ended.elapsed / 2 + 0.5
    until(lambda: gauge(gpus, "rota_attempts_ended_total", reason="cancelled") >= 1)


def test_the_page_on_monitoring(gpus):
    printed = run_page(gpus, "monitoring.md")
    assert 'rota_nodes{state="ready"} 1.0' in printed and "SUCCESS" in printed
    assert "loss" in printed
