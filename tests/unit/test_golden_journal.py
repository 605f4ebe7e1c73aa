"""Journals that released versions wrote must replay for ever. Never write one anew: add another beside it.

`journal-v1.jsonl` has one record a line, made by the real engine. Its first submission is in parts, cut
small. It also has a repeated batch, and one from a deposed leader that would remove the node `a`.
"""

from pathlib import Path
from typing import get_args

import pytest

from rota.projections.apply import apply
from rota.projections.journal import Acceptor
from rota.projections.live.invariants import validate
from rota.projections.live.state import State
from rota.schemas.journal import facts
from rota.schemas.spec import sharing
from rota.schemas.spec.policy import Policy

GOLDEN = Path(__file__).parent.parent / "golden"
JOURNALS = sorted(GOLDEN.glob("journal-*.jsonl"))


def replay(path):
    acceptor, state, found = Acceptor(), State(), []
    for offset, record in enumerate(path.read_bytes().splitlines()):
        for fact in acceptor.read(offset, record):
            apply(state, fact)
            found.append(fact)
        validate(state)
    return acceptor, state, found


@pytest.fixture(scope="module")
def first():
    return replay(GOLDEN / "journal-v1.jsonl")


def test_every_type_of_fact_is_in_some_golden_journal():
    seen = {type(fact) for path in JOURNALS for fact in replay(path)[2]}
    assert [kind.__name__ for kind in get_args(facts.Fact) if kind not in seen] == []


def test_the_repeat_and_the_deposed_leader_do_not_count(first):
    acceptor, state, _ = first
    assert (acceptor.offset, acceptor.ignored) == (48, 2)
    assert (state.timeline, state.position, state.now) == ("timeline", 148, 1_001_034.0)
    assert {name: node.state for name, node in state.nodes.items()} == {"a": "ready", "b": "ready"}


def test_the_submission_in_parts_is_whole(first):
    submitted = next(fact for fact in first[2] if isinstance(fact, facts.ExperimentSubmitted))
    spec = submitted.spec
    assert (submitted.user, spec.name, spec.project) == ("ada", "gäng", "vision")
    assert (spec.groups["train"].shape.ranks, spec.groups["report"].needs) == (2, ["train"])


def test_the_work_stands_as_it_did(first):
    state = first[1]
    assert {
        number: {name: count for name, count in experiment.counts.items() if count}
        for number, experiment in state.experiments.items()
    } == {2: {"succeeded": 1, "cancelled": 1, "running": 1}, 3: {"queued": 1}, 4: {"running": 2}}
    assert {
        job: (attempt.number, [(rank.node, rank.gpus) for rank in attempt.ranks])
        for job, attempt in state.attempts.items()
    } == {"2/sweep.2": (2, [("a", [0, 1])]), "4/small.0": (1, [("b", [0])]), "4/small.1": (1, [("b", [1])])}
    assert state.experiments[3].groups["wide"].priority == 5


def test_orders_and_reports_are_counted_as_the_nodes_counted_them(first):
    nodes = first[1].nodes.values()
    assert [(node.ordered, node.taken, list(node.errands)) for node in nodes] == [
        (8, 8, []),
        (11, 12, ["command-10"]),
    ]


def test_what_admins_set_stands(first):
    state = first[1]
    assert state.policies == {"user:ada": Policy(weight=2, max_gpus=4)}
    assert ([token.id for token in state.tokens.values()], list(state.revoked)) == (["first"], ["b" * 64])
    assert state.manifests == {"vision": "c" * 64}


def test_jobs_are_prefetched_as_they_were():
    state = replay(GOLDEN / "journal-v1-lines.jsonl")[1]
    assert list(state.attempts) == ["1/brief.2"]
    assert [prefetched.job for prefetched in state.nodes["n"].prefetched_jobs()] == ["1/brief.4", "1/brief.5"]
    counts = {name: count for name, count in state.experiments[1].counts.items() if count}
    assert counts == {"succeeded": 2, "running": 1, "cancelled": 1, "queued": 1, "paused": 1}


def test_declines_retries_and_dependencies_stand_as_they_did():
    state = replay(GOLDEN / "journal-v1-dependencies.jsonl")[1]
    first, second = state.experiments.values()
    assert [(job, each.number, each.ranks[0].node) for job, each in state.attempts.items()] == [
        ("1/fit", 4, "b")
    ]
    assert (list(first.groups["fit"].excluded), first.groups["prepare"].next_attempt(0)) == (["a"], 3)
    assert (second.after["1/fit"].outcome, second.groups["next"].time_limit(2)) == (None, 60)
    assert state.nodes["a"].is_evacuated


def test_entries_and_signals_stand_as_they_did():
    _, state, found = replay(GOLDEN / "journal-v1-interactive.jsonl")
    entries = [(each.kind, each.command, each.port) for each in found if isinstance(each, facts.RankEntered)]
    assert entries == [("attach", [], None), ("exec", ["ls", "-l"], None), ("forward", [], "web")]
    assert state.experiments[1].groups["shell"].spec.launch.detach_timeout == 60
    assert [each.signal for each in state.attempts["1/shell"].ranks[0].signals] == ["USR1"]


def test_shared_fields_are_whole_and_a_removed_user_stays_out():
    _, state, found = replay(GOLDEN / "journal-v1-shared-cluster.jsonl")
    (shared,) = (each for each in found if isinstance(each, facts.ExperimentSubmitted) and each.spec.shared)
    large = {"KEY": "hunter2" * 100}
    assert [each.launch.env for each in sharing.expand(shared.spec).groups.values()] == [
        large,
        large | {"OWN": "1"},
    ]
    assert "eve" in state.removed_users
