"""Priority, fair share, submission and quotas."""

from collections import Counter

import pytest

from rota.schemas.messages import commands
from tests.support.core import Core


@pytest.fixture
def core():
    return Core()


def running_by_experiment(core):
    return Counter(attempt.experiment for attempt in core.state.attempts.values())


def started_in_turn(core, count):
    """On a cluster with one slot, which experiments the next jobs belong to."""
    order = []
    for _ in range(count):
        (attempt,) = core.state.attempts.values()
        order.append(attempt.experiment)
        core.advance(60)
        core.end(attempt.job)
    return order


def test_priority_then_submission(core):
    for priority, cpus in [(0, 1), (0, 0.9), (5, 1), (0, 1), (-1, 1)]:
        core.submit({"job": {"priority": priority, "cpus": cpus}})
    core.act(commands.SetPriority, 4, priority=9)
    core.add_node("a", cpus=1)
    assert started_in_turn(core, 5) == [4, 3, 1, 2, 5]


def test_one_pass_shares_the_cluster_by_weight(core):
    core.set_policy("user:bob", weight=3)
    core.submit({"grid": {"count": 100}}, "ada")
    core.submit({"grid": {"count": 100}}, "bob")
    core.add_node("a", cpus=16)
    assert running_by_experiment(core) == {1: 4, 2: 12}


def test_a_projects_weight_counts_between_users_and_within_one(core):
    core.set_policy("project:big", weight=3)
    for user, project in [("ada", "small"), ("ada", "big")]:
        core.submit({"grid": {"count": 100}}, user, project=project)
    core.add_node("a", cpus=16)
    assert running_by_experiment(core) == {1: 4, 2: 12}

    other = Core()
    other.set_policy("project:big", weight=3)
    for user, project in [("ada", "small"), ("bob", "big")]:
        other.submit({"grid": {"count": 100}}, user, project=project)
    other.add_node("a", cpus=16)
    assert running_by_experiment(other) == {1: 4, 2: 12}


def test_more_projects_gain_a_user_nothing(core):
    core.submit({"grid": {"count": 100}}, "ada")
    for project in "abc":
        core.submit({"grid": {"count": 100}}, "bob", project=project)
    core.add_node("a", cpus=12)
    assert running_by_experiment(core) == {1: 6, 2: 2, 3: 2, 4: 2}


def test_a_newcomer_goes_first_until_usage_is_even(core):
    core.add_node("a", cpus=1)
    core.submit({"grid": {"count": 100}}, "ada")
    started_in_turn(core, 2)
    core.submit({"grid": {"count": 100}}, "bob")
    assert started_in_turn(core, 8) == [1, 2, 2, 2, 1, 2, 1, 2]


def test_usage_decays(core):
    core.add_node("a", cpus=1)
    for user, seconds, pause in [("ada", 3600, 7 * 86_400), ("bob", 600, 0)]:
        job = f"{core.submit({'job': {}}, user)}/job"
        core.advance(seconds)
        core.end(job)
        core.advance(pause)
    core.submit({"job": {}}, "eve")
    core.submit({"job": {}}, "bob")
    core.submit({"job": {}}, "ada")
    assert started_in_turn(core, 3) == [3, 5, 4]


@pytest.mark.parametrize("scope", ["user:ada", "project:vision", "cluster"])
def test_a_quota_blocks_only_its_owner_and_only_while_it_is_used_up(core, scope):
    core.add_node("a", cpus=32, gpus=8)
    core.set_policy(scope, max_gpus=2)
    core.submit({"grid": {"count": 9, "gpus": 1}, "cpu": {}}, "ada", project="vision")
    core.submit({"job": {"gpus": 2}}, "bob")
    assert core.running() == ["1/cpu", "1/grid.0", "1/grid.1", "2/job"]
    core.end("1/grid.0")
    assert running_by_experiment(core)[1] == 3
    core.set_policy(scope, max_gpus=4)
    assert running_by_experiment(core)[1] == 5
    assert not core.state.reservations
