"""`rota why` has its own explanation for each kind of wait."""

import pytest

from rota.scheduler.explain import why as explain
from rota.schemas.base.ids import Ref
from rota.schemas.messages import commands
from rota.schemas.views import timestamp
from tests.support.core import Core


@pytest.fixture
def core():
    core = Core()
    core.add_node("a", cpus=8, gpus=4)
    return core


def why(core, ref):
    return explain.why(core.state, Ref.parse(str(ref)), core.now)


def reasons(answer):
    return {node.name: node.reason for node in answer.nodes}


def test_a_dependency(core):
    core.submit({"train": {"count": 3, "estimate": "1h"}, "report": {"needs": "train"}})
    answer = why(core, "1/report")
    assert (answer.state, answer.summary) == ("blocked", "It needs 1/train (3 of 3 left) to finish first.")
    assert answer.estimated_start == timestamp(core.now + 3600)


def test_a_retry_delay(core):
    core.submit({"job": {"retries": 1, "retry_delay": "90s"}})
    core.end("1/job", 1)
    answer = why(core, "1/job")
    assert "retry delay: 1m30s to go" in answer.summary
    assert answer.estimated_start == timestamp(core.now + 90)


def test_max_parallel_a_pause_and_a_hold(core):
    core.submit({"grid": {"count": 3, "max_parallel": 1, "estimate": "1m"}})
    assert "max_parallel allows (1)" in why(core, "1/grid.2").summary
    assert why(core, "1/grid.2").estimated_start == timestamp(core.now + 120)
    core.act(commands.Pause, "1/grid.1")
    assert "rota unpause 1/grid.1" in why(core, "1/grid.1").summary
    core.engine.hold(1, "it broke a pass", core.now)
    assert "held (it broke a pass)" in why(core, "1/grid.2").summary


def test_quotas(core):
    core.set_policy("project:default", max_gpus=2)
    core.submit({"grid": {"count": 3, "gpus": 1}, "large": {"gpus": 3}})
    assert why(core, "1/grid.2").summary == (
        "The quota of project default blocks it: max_gpus is 2, 2 in use, and the job needs 1."
    )
    assert "until an admin raises a quota" in why(core, "1/large").summary
    assert "max_gpus=2" in explain.warnings(core.state, core.state.experiments[1])[0]


def test_both_sides_of_a_reservation(core):
    core.submit({"holder": {"gpus": 2, "time_limit": "1h"}, "large": {"gpus": 4}, "small": {"gpus": 1}})
    large, small = why(core, "1/large"), why(core, "1/small")
    assert "reserved for it on a" in large.summary
    assert reasons(large) == {"a": "has 2 GPUs free, and the job needs 4"}
    assert large.estimated_start == timestamp(core.now + 3600)
    assert "reserved for 1/large" in small.summary
    assert "time_limit under 1h" in small.summary
    assert reasons(small) == {"a": "is reserved for 1/large"}
    assert small.estimated_start is None


def test_jobs_ahead_and_the_start_that_follows(core):
    whole = {"gpus": 4, "estimate": "10m"}
    core.submit({"grid": whole | {"count": 3}})
    core.submit({"job": whole | {"priority": 1}}, "bob")
    core.submit({"job": whole}, "eve")
    answer = why(core, "1/grid.2")
    assert (
        "3 jobs are ahead of it in the queue: 1 of higher priority, 1 by fair share, 1 submitted earlier"
        in (answer.summary)
    )
    assert answer.estimated_start == timestamp(core.now + 4 * 600)
    assert "next in the queue" in why(core, "2/job").summary
    assert why(core, "2/job").estimated_start == timestamp(core.now + 600)


def test_a_position_by_fair_share_is_said_to_be_provisional(core):
    core.submit({"grid": {"gpus": 4, "count": 3}})
    assert why(core, "1/grid.2").summary.endswith("1 job is ahead of it in the queue: 1 submitted earlier.")
    core.submit({"grid": {"gpus": 4, "count": 20}}, "bob")
    assert "20 by fair share. Shares change with each start" in why(core, "1/grid.1").summary


def test_no_start_is_invented(core):
    core.submit({"grid": {"gpus": 4, "count": 2}})
    assert why(core, "1/grid.1").estimated_start is None


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ({"gpus": 16}, "a has only 4 GPUs"),
        ({"gpus": 1, "gpu_model": "H100"}, "has GPU model A100, not H100"),
        ({"cpus": 9}, "has only 8 CPUs"),
        ({"memory": "1T"}, "has only 64G of memory"),
        ({"image": "busybox"}, "has no Docker"),
        ({"labels": {"disk": "ssd"}}, "lacks the label disk=ssd"),
        ({"node": "z"}, "pinned to z, and no node has that name"),
        ({"ranks": 2, "placement": "spread"}, "each on its own node, and the cluster holds 1"),
        ({"ranks": 9, "placement": "one_node"}, "on one node, and the largest holds 8"),
    ],
)
def test_s3_what_can_never_fit_is_said_at_once(core, job, words):
    core.submit({"job": job, "fine": {}})
    answer = why(core, "1/job")
    assert answer.can_ever_fit is False
    assert "never fit" in answer.summary
    assert words in answer.summary
    (warning,) = explain.warnings(core.state, core.state.experiments[1])
    assert words in warning


def test_nodes_with_one_reason_share_a_line(core):
    for number in range(30):
        core.add_node(f"cpu{number:02}")
    core.command(commands.Drain("a", "new fans"))
    core.submit({"job": {"gpus": 1}})
    answer = why(core, "1/job")
    assert reasons(answer) == {"cpu00, cpu01, cpu02 and 27 more": "has no GPUs", "a": "is drained (new fans)"}
    assert answer.can_ever_fit is True
    assert "not ready" in answer.summary


def test_jobs_that_do_not_wait_and_whole_experiments(core):
    core.submit({"grid": {"count": 5, "gpus": 1}, "after": {"needs": "grid"}})
    core.advance(120)
    assert why(core, "1/grid.0").summary == "Running on a for 2m."
    assert why(core, "1/grid").summary.startswith(
        "5 jobs: 4 under way, 1 queued. 1/grid.4: It is waiting for 1 GPU"
    )
    assert why(core, 1).state == "running"
    while core.running():
        core.end(core.running()[0], 1)
    assert "rota logs 1/grid.0" in why(core, "1/grid.0").summary
    assert "because grid did not succeed" in why(core, "1/after").summary
    assert why(core, 1).state == "failed"
