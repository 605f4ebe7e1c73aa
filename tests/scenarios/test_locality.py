"""Between otherwise equal nodes, a job goes to the one that holds its files."""

import pytest

from rota.schemas.messages.reports import OutputSize
from tests.support.core import Core


@pytest.fixture
def core():
    core = Core()
    for name in "abcd":
        core.add_node(name, cpus=2)
    return core


def nodes_of(core, job):
    return {node for node, _ in core.seats(job)}


def produce(core, **fit):
    """`small` leaves 10 bytes on b, and `large` 1,000 on d."""
    jobs = {"small": {"node": "b"}, "large": {"node": "d"}, "middle": {"needs": "large", "node": "a"}}
    core.submit(jobs | {"fit": {"needs": ["small", "middle"]} | fit})
    core.end("1/small", outputs=OutputSize(1, 10))
    core.end("1/large", outputs=OutputSize(1, 1000))


@pytest.mark.parametrize(
    ("fit", "nodes"),
    [({}, "d"), ({"inputs": ["small"]}, "b"), ({"inputs": []}, "c"), ({"ranks": 2, "cpus": 2}, "bd")],
)
def test_the_node_with_most_input_bytes_is_preferred(core, fit, nodes):
    produce(core, **fit)
    core.end("1/middle")
    assert nodes_of(core, "1/fit") == set(nodes)


def test_inputs_from_another_experiment_count(core):
    produce(core)
    core.submit({"next": {"inputs": ["1/large"], "cpus": 2}})
    assert nodes_of(core, "2/next") == {"d"}


def test_a_node_that_packs_better_still_wins(core):
    produce(core)
    core.submit({"other": {"node": "c"}})
    core.end("1/middle")
    assert nodes_of(core, "1/fit") == {"c"}


@pytest.mark.parametrize("size", [0, 100])
def test_a_retry_returns_to_its_checkpoint(core, size):
    core.submit({"train": {"retries": 1, "retry_delay": 0}})
    first = nodes_of(core, "1/train")
    core.end("1/train", 1, outputs=OutputSize(size, size))
    assert (nodes_of(core, "1/train") == first) == bool(size)
