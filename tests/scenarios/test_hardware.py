"""GPUs' sizes and links, and countable resources, as the scheduler sees them."""

import itertools
import random

import pytest
from msgspec.structs import replace

from rota.projections.live import snapshot
from rota.scheduler.explain.why import why
from rota.scheduler.planning import topology
from rota.schemas.base.ids import Ref
from rota.schemas.messages import reports
from rota.schemas.spec.inventory import Gpu, parse_counts
from rota.specfile import Invalid
from tests.support.core import Core

MIB = 1 << 20


def add_cards(core, name, *megabytes, **rest):
    core.add_node(name, cpus=64)
    gpus = [Gpu(index, f"GPU-{index}", "Card", size and size * MIB) for index, size in enumerate(megabytes)]
    change(core, name, gpus=gpus, **rest)


def change(core, name, **fields):
    core.take(
        core.record(name, reports.InventoryChanged(replace(core.state.nodes[name].inventory, **fields)))
    )


def explained(core, ref):
    answer = why(core.state, Ref.parse(ref), core.now)
    return " ".join([answer.summary, *(each.reason for each in answer.nodes)])


@pytest.mark.parametrize(
    ("asked", "reported"), [("16G", 15360), ("24G", 23034), ("40G", 40960), ("80G", 81559)]
)
def test_gpu_memory_takes_a_card_of_that_nominal_size_and_no_smaller(asked, reported):
    core = Core()
    add_cards(core, "n", reported * 3 // 4, None, reported)
    core.submit({"a": {"gpus": 1, "gpu_memory": asked, "count": 2}})
    assert (core.running(), core.seats("1/a.0")) == (["1/a.0"], [("n", [2])])
    assert f"1 GPU with {asked}" in explained(core, "1/a.1")


def test_with_a_fraction_gpu_memory_is_the_share():
    core = Core()
    add_cards(core, "small", 16384)
    core.submit({"a": {"gpus": 0.25, "gpu_memory": "10G", "count": 5}})
    assert "small has GPUs of 16G, not 40G" in explained(core, "1/a.0")
    add_cards(core, "large", 40960)
    assert [core.seats(job) for job in core.running()] == [[("large", [0])]] * 4


def test_why_names_the_process_and_the_fault_that_keep_gpus_out_of_use():
    core = Core()
    core.add_node("n", gpus=3)
    first, second, third = core.state.nodes["n"].inventory.gpus
    gpus = [
        replace(first, taken=True, taken_by="blender, pid 7"),
        replace(second, healthy=False, fault="Xid 79"),
        third,
    ]
    change(core, "n", gpus=gpus)
    core.submit({"a": {"gpus": 1, "count": 2}, "b": {"gpus": 2}})
    for job in ("1/a.1", "1/b"):
        assert "(GPU 0: blender, pid 7; GPU 1: Xid 79)" in explained(core, job)


PAIRS = ((0, 1, 10), (0, 2, 210), (0, 3, 10), (1, 2, 10), (1, 3, 50), (2, 3, 10))


def test_a_job_gets_the_best_connected_free_set():
    core = Core()
    add_cards(core, "n", *[40960] * 4, gpu_links=PAIRS)
    core.submit({"a": {"gpus": 2, "count": 2}})
    assert [core.seats(job) for job in core.running()] == [[("n", [0, 2])], [("n", [1, 3])]]


def test_a_single_gpu_breaks_no_linked_pair_and_a_gangs_ranks_share_one():
    core = Core()
    add_cards(core, "n", *[40960] * 4, gpu_links=PAIRS)
    core.submit({"a": {"gpus": 1}, "b": {"gpus": 1, "ranks": 2}})
    assert (core.seats("1/a"), core.seats("1/b")) == ([("n", [1])], [("n", [0]), ("n", [2])])


def test_among_sixteen_gpus_the_greedy_search_finds_an_island():
    order = random.Random(1).sample(range(16), 16)
    links = tuple(
        (a, b, 610 if (a in order[:8]) == (b in order[:8]) else 10)
        for a, b in itertools.combinations(range(16), 2)
    )
    assert set(topology.best_set(links, tuple(range(16)), 8)) in (set(order[:8]), set(order[8:]))


def test_a_nodes_own_resources_are_counted_there():
    core = Core()
    core.add_node("plain")
    core.add_node("lab", resources={"fpga": 2})
    core.submit({"a": {"resources": {"FPGA": 1}, "count": 3}, "b": {"resources": {"fpga": 3}}})
    assert [core.seats(job) for job in core.running()] == [[("lab", [])]] * 2
    assert "has 0 fpga free, and the job needs 1" in explained(core, "1/a.2")
    assert "has no resource named fpga" in explained(core, "1/a.2")
    assert "can never fit" in explained(core, "1/b") and "has only 2 fpga" in explained(core, "1/b")
    core.end("1/a.0")
    assert core.running() == ["1/a.1", "1/a.2"]


def test_the_clusters_resources_are_counted_over_all_nodes_and_users_and_outlast_a_failover():
    core = Core()
    for name in ("a", "b"):
        core.add_node(name, cpus=2)
    job = {"resources": {"matlab": 1}, "count": 3}
    core.submit({"a": job})
    assert core.running() == []
    core.set_policy(resources={"matlab": 3})
    core.submit({"a": job, "free": {}}, user="bob")
    assert core.running() == ["1/a.0", "1/a.1", "1/a.2", "2/free"]
    assert "waiting for 1 matlab: the cluster has 3, with 3 in use" in explained(core, "2/a.0")
    assert snapshot.load(snapshot.dump(core.state)).resources_in_use == {"matlab": 3}
    core.end("2/free")
    core.end("1/a.0")
    assert core.running() == ["1/a.1", "1/a.2", "2/a.0"]
    core.set_policy(resources={"matlab": 1})
    core.end("1/a.1")
    core.end("1/a.2")
    assert core.running() == ["2/a.0"]


def test_each_rank_takes_its_own_and_a_range_stops_at_what_is_left():
    core = Core()
    core.add_node("n", cpus=16)
    core.set_policy(resources={"ansys": 5})
    core.submit({"a": {"resources": {"ansys": 2}, "ranks": "1..4"}})
    assert len(core.seats("1/a")) == 2
    core.submit({"b": {"resources": {"ansys": 2}, "ranks": 3}})
    assert "the cluster has 5 ansys, and the job needs 6" in explained(core, "2/b")


def test_nothing_is_preempted_for_a_job_that_has_no_licence():
    core = Core()
    core.add_node("n", cpus=2)
    core.set_policy(resources={"matlab": 1})
    core.submit({"holder": {"resources": {"matlab": 1}}, "filler": {"preemptible": True}})
    core.submit({"urgent": {"resources": {"matlab": 1}, "priority": 5}})
    core.tick(3)
    assert core.job_state("1/filler") == "running"


def test_a_job_preempts_for_a_nodes_resource():
    core = Core()
    core.add_node("n", resources={"fpga": 1})
    core.submit({"low": {"resources": {"fpga": 1}, "preemptible": True}})
    core.submit({"high": {"resources": {"fpga": 1}, "priority": 5}})
    core.finish_stopping()
    assert core.running() == ["2/high"]


def test_bad_resources_are_refused():
    assert parse_counts(["FPGA=2", " matlab : 4, ansys=0"]) == {"fpga": 2, "matlab": 4, "ansys": 0}
    for text in (
        "fpga",
        "fpga=-1",
        "fpga=1.5",
        "a/b=1",
        "gpu=2",
        "a=1,A=2",
        ",".join(f"r{n}=1" for n in range(65)),
    ):
        with pytest.raises(ValueError):
            parse_counts([text])
    core = Core()
    for keys in (
        {"resources": {"gpu": 1}},
        {"resources": {"a": 0.5}},
        {"resources": "fpga"},
        {"gpu_memory": "4G"},
    ):
        with pytest.raises(Invalid):
            core.submit({"a": keys})
    assert core.set_policy("user:ada", resources={"matlab": 1}).status == "invalid"
