"""Where jobs go: every kind of request, on the real engine."""

import pytest
from msgspec.structs import replace

from rota.schemas.messages import commands, reports
from tests.support.core import Core, inventory


@pytest.fixture
def core():
    return Core()


def nodes_of(core, job):
    return [node for node, _ in core.seats(job)]


def test_cpus_and_memory_are_both_reserved(core):
    core.add_node("a", cpus=4, memory=8 << 30)
    core.submit({"thin": {"count": 9, "cpus": 0.5}})
    assert core.counts(1) == {"running": 8, "queued": 1}
    core.add_node("b", cpus=64, memory=8 << 30)
    core.submit({"fat": {"count": 3, "memory": "3G", "node": "b"}})
    assert core.counts(2) == {"running": 2, "queued": 1}


def test_fractions_share_a_device_and_never_span_two(core):
    core.add_node("a", cpus=16, gpus=2)
    core.submit({"most": {"count": 2, "gpus": 0.7}, "half": {"gpus": 0.5}, "rest": {"count": 2, "gpus": 0.3}})
    assert core.job_state("1/half") == "queued"
    assert sorted(core.seats(f"1/most.{n}")[0][1] for n in range(2)) == [[0], [1]]


def test_quarters_fill_one_device_before_they_open_another(core):
    core.add_node("a", cpus=16, gpus=2)
    core.submit({"part": {"count": 4, "gpus": 0.25}, "whole": {"gpus": 1}})
    assert [core.seats(job)[0][1] for job in core.running()] == [[0]] * 4 + [[1]]


@pytest.mark.parametrize(("busy", "given"), [(0, 4), (5, 3), (6, 2), (7, None)])
def test_a_range_of_gpus_takes_what_is_free(core, busy, given):
    core.add_node("a", gpus=8)
    core.submit({"busy": {"gpus": busy}})
    core.submit({"range": {"gpus": "2..4"}})
    assert (len(core.seats("2/range")[0][1]) if "2/range" in core.running() else None) == given


def test_a_range_stays_within_the_quota(core):
    core.add_node("a", gpus=8)
    core.set_policy("user:ada", max_gpus=3)
    core.submit({"range": {"gpus": "1..8"}})
    assert len(core.seats("1/range")[0][1]) == 3


@pytest.mark.parametrize(
    ("wanted", "node"),
    [("a100", "big"), ("A10", "small"), ("A100-SXM4", "big"), ("H100", None), ("100", None)],
)
def test_models_match_by_word(core, wanted, node):
    core.add_node("big", gpus=1, model="NVIDIA A100-SXM4-80GB")
    core.add_node("small", gpus=1, model="NVIDIA A10")
    core.submit({"job": {"gpus": 1, "gpu_model": wanted}})
    assert [nodes_of(core, job) for job in core.running()] == ([[node]] if node else [])


def test_mixed_and_unusable_cards_on_one_node(core):
    core.add_node("a", cpus=8, gpus=5)
    mixed = inventory(cpus=8, gpus=5)
    mixed.gpus[0] = replace(mixed.gpus[0], healthy=False)
    mixed.gpus[1] = replace(mixed.gpus[1], model="T4")
    mixed.gpus[2] = replace(mixed.gpus[2], taken=True)
    core.take(core.record("a", reports.InventoryChanged(mixed)))
    core.submit({"pair": {"gpus": 2}, "t4": {"gpus": 1, "gpu_model": "t4"}, "more": {"gpus": 1}})
    assert core.seats("1/pair") == [("a", [3, 4])]
    assert core.seats("1/t4") == [("a", [1])]
    assert core.job_state("1/more") == "queued"


def test_labels_pins_and_runtimes(core):
    core.add_node("plain")
    core.add_node("fast", labels={"disk": "ssd"})
    core.add_node("docker", docker=True, containers=["worker", "worker"])
    core.submit(
        {
            "labelled": {"labels": {"disk": "ssd"}},
            "pinned": {"node": "plain"},
            "image": {"image": "busybox"},
            "inside": {"container": "worker", "count": 3},
        }
    )
    assert [nodes_of(core, f"1/{name}") for name in ("labelled", "pinned", "image")] == [
        ["fast"],
        ["plain"],
        ["docker"],
    ]
    assert core.job_state("1/inside.2") == "queued"
    core.end("1/inside.0")
    assert nodes_of(core, "1/inside.2") == ["docker"]


@pytest.mark.parametrize(
    ("job", "per_node"),
    [
        ({"ranks": 2}, [2]),
        ({"ranks": 6}, [2, 4]),
        ({"ranks": 13}, []),
        ({"ranks": 3, "placement": "spread"}, [1, 1, 1]),
        ({"ranks": 4, "placement": "spread"}, []),
        ({"ranks": 4, "placement": "one_node"}, [4]),
        ({"ranks": 5, "placement": "one_node"}, []),
        ({"ranks": "2..9", "placement": "one_node"}, [4]),
        ({"ranks": "2..9", "placement": "spread"}, [1, 1, 1]),
        ({"ranks": "2..99"}, [4, 4, 4]),
    ],
)
def test_gangs(core, job, per_node):
    for name in "abc":
        core.add_node(name, cpus=16, gpus=4)
    core.submit({"gang": job | {"gpus": 1}})
    nodes = nodes_of(core, "1/gang") if core.running() else []
    assert sorted(nodes.count(name) for name in set(nodes)) == per_node


def test_ranks_get_equal_gpus(core):
    core.add_node("a", gpus=4)
    core.add_node("b", gpus=3)
    core.submit({"gang": {"ranks": 2, "gpus": "1..8", "placement": "spread"}})
    assert [len(gpus) for _, gpus in core.seats("1/gang")] == [3, 3]


def test_small_jobs_leave_whole_nodes_for_gangs(core):
    for name in "abcd":
        core.add_node(name, cpus=64, gpus=8)
    core.submit({"small": {"count": 16, "gpus": 1}})
    core.submit({"gang": {"ranks": 2, "gpus": 8}})
    assert core.job_state("2/gang") == "running"


def test_cpu_jobs_keep_off_gpu_nodes(core):
    core.add_node("a-gpu", cpus=4, gpus=4)
    core.add_node("b-cpu", cpus=64)
    core.submit({"cpu": {"cpus": 4}})
    assert nodes_of(core, "1/cpu") == ["b-cpu"]


def test_only_ready_nodes_get_work(core):
    core.add_node("a")
    core.command(commands.Drain("a"))
    core.submit({"job": {}})
    assert not core.running()
    core.command(commands.Undrain("a"))
    assert core.running() == ["1/job"]
