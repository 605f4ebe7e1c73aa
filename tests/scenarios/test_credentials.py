"""Who gets a node's credential, what a record must carry to speak for a node, and what revocation ends."""

import pytest
from msgspec.structs import replace

from rota.projections.apply.credentials import FORMER_SECONDS, MOVE_OVER_SECONDS
from rota.projections.live import snapshot
from rota.schemas.journal import facts
from rota.schemas.messages import commands, orders, reports
from rota.schemas.messages.file_operations import SyncFolders
from tests.support.core import Core
from tests.support.nodes_history import issue, join, make_join_token, say_hello, signed


@pytest.fixture
def core():
    core = Core()
    core.auto_start = False
    return core


def refusals(core):
    return [record.reason for _, record in core.dispatches if isinstance(record, orders.Refused)]


def fall_silent(core, *names):
    core.silent.update(names)
    core.tick(16)


def test_a_join_token_admits_until_it_expires_is_spent_or_is_revoked(core):
    for id, options in {"short": {"lifetime": 10}, "once": {"single_use": True}, "many": {}}.items():
        make_join_token(core, id, **options)
    assert [issue(core, name, "many").status for name in ("a", "b")] == ["done", "done"]
    assert issue(core, "c", "once").status == "done"
    assert issue(core, "c", "once").status == "done", "an answer that was lost can be asked for again"
    core.advance(12)
    core.command(commands.RevokeJoinToken("many"))
    for token, words in {"short": "expired", "once": "used already", "many": "revoked"}.items():
        outcome = issue(core, "d", token)
        assert outcome.status == "forbidden" and words in outcome.message
    assert issue(core, "d", shown="nothing").status == "forbidden"
    assert sorted(core.state.credentials.standing) == ["a", "b", "c"]


def test_a_name_is_not_taken_over_until_its_node_is_removed(core):
    join(core, "n", make_join_token(core, "j"))
    assert issue(core, "n", secret="admins").status == "conflict"
    fall_silent(core, "n")
    for shown, token in (("join_token", "j"), ("shared", None)):
        outcome = issue(core, "n", token, shown, secret="rival", incarnation="first")
        assert outcome.status == "invalid" and "rota nodes remove n" in outcome.message
    core.command(commands.RemoveNode("n"))
    assert issue(core, "n", "j", secret="reinstalled").status == "done"
    assert issue(core, "n", "j").status == "stale"
    say_hello(core, "n", "n")
    assert "n" not in core.state.nodes
    say_hello(core, "n", "reinstalled")
    assert core.state.nodes["n"].state == "ready"


def test_a_join_token_that_no_node_has_used_takes_over_the_name_of_a_silent_node(core):
    join(core, "n", make_join_token(core, "j"))
    fresh = make_join_token(core, "fresh")
    assert issue(core, "n", fresh, secret="reinstalled").status == "conflict"
    fall_silent(core, "n")
    assert issue(core, "n", fresh, secret="reinstalled").status == "done"
    assert issue(core, "n", "j").status == "stale"


def test_a_node_that_is_removed_but_not_revoked_joins_again(core):
    join(core, "n")
    fall_silent(core, "n")
    core.command(commands.RemoveNode("n"))
    say_hello(core, "n", "n", session="second", starts=2)
    assert core.state.nodes["n"].state == "ready"


def test_a_node_moves_over_by_its_incarnation_and_keeps_its_job(core):
    core.add_node("n")
    core.submit({"a": {}})
    assert issue(core, "n", shown="shared", secret="rival", incarnation="guessed").status == "conflict"
    assert "n" in core.command(commands.RetireSharedCredential()).message
    assert issue(core, "n", shown="shared", incarnation="first").status == "done"
    core.end("1/a")
    assert core.running() == ["1/a"] and not refusals(core), (
        "unsigned records neither count nor end the agent"
    )
    say_hello(core, "n", "n", session="second", starts=2)
    core.take(signed(core, "n", reports.RankEnded("1/a", 1, 0, "exit", 0)))
    assert core.job_state("1/a") == "succeeded"

    credentials = core.state.credentials
    assert credentials.trusts_unsigned("n", core.now + MOVE_OVER_SECONDS)
    assert not credentials.trusts_unsigned("n", core.now + MOVE_OVER_SECONDS + 1)
    assert core.command(commands.RetireSharedCredential()).status == "done"
    core.add_node("old")
    assert "old" not in core.state.nodes and "upgrade" in refusals(core)[-1]


def test_revocation_requeues_and_closes_every_way_back(core):
    core.add_node("old", cpus=0)
    join(core, "stolen", make_join_token(core, "used"))
    make_join_token(core, "seen")
    core.submit({"a": {}})
    heartbeat = signed(core, "stolen")
    outcome = core.command(commands.RevokeNode("stolen"))
    assert "used by old" in outcome.message and core.job_state("1/a") == "queued"
    assert list(core.state.credentials.join_tokens) == ["seen"]

    core.take(heartbeat)
    core.add_node("stolen")
    core.add_node("renamed")
    assert list(core.state.nodes) == ["old"] and len(refusals(core)) == 3
    for shown, token in (("join_token", "seen"), ("shared", None), ("admin_token", None)):
        assert issue(core, "stolen", token, shown, secret="fresh").status == "stale"
    assert issue(core, "renamed", shown="shared").status == "forbidden"
    core.add_node("old", session="second", starts=2, cpus=0)
    assert core.state.nodes["old"].session == "second"
    assert issue(core, "old", shown="shared", incarnation="first").status == "done"

    make_join_token(core, "new")
    assert issue(core, "stolen", "new").status == "stale"
    assert issue(core, "stolen", "new", secret="fresh").status == "done"
    assert snapshot.load(snapshot.dump(core.state)).credentials == core.state.credentials


def test_a_temporary_node_loses_its_credential_on_leaving_and_may_return_with_it_for_a_while(core):
    def come_and_go(name):
        say_hello(core, name, name, ends_at=core.now + 1)
        fall_silent(core, name)
        assert name not in core.state.nodes and name not in core.state.credentials.standing

    issue(core, "n", make_join_token(core, "j", lifetime=1))
    come_and_go("n")
    assert issue(core, "n", shown="nothing").status == "done"
    come_and_go("n")
    core.advance(FORMER_SECONDS + 1)
    issue(core, "m")
    come_and_go("m")
    assert list(core.state.credentials.former) == ["m"]
    assert issue(core, "n", shown="nothing").status == "forbidden"
    assert core.command(commands.RevokeNode("m")).status == "done"
    assert issue(core, "m", shown="nothing").status == "stale"


@pytest.mark.parametrize("asked", [True, False])
def test_a_node_registers_a_jobs_token_only_if_the_job_asked_for_one(core, asked):
    join(core, "n")
    core.submit({"a": {"token": asked}})
    core.take(signed(core, "n", reports.TaskStarted("1/a", 1, 0, 0, token="ab" * 32)))
    assert core.state.attempts["1/a"].ranks[0].token == ("ab" * 32 if asked else None)


def test_reports_about_another_nodes_jobs_change_nothing(core):
    join(core, "n")
    join(core, "m")
    core.submit({"a": {"node": "m"}})
    core.submit({"a": {"node": "n"}})
    core.command(commands.SendFileOperation(SyncFolders("default"), ["n"]), id="sync")
    stored = reports.OutputsStored("1/a", 1, "ab" * 32, reports.OutputSize(1, 1), True)
    core.take(
        signed(
            core,
            "n",
            reports.RankEnded("1/a", 1, 0, "exit", 0),
            stored,
            replace(stored, errand="sync"),
            replace(stored, job="no job", errand="sync"),
            reports.RankEnded("2/a", 1, 0, "start_error", lost_outputs=["1/a", "2/b"]),
        )
    )
    assert core.running() == ["1/a"] and not core.facts_of(facts.OutputsStored)
    assert [fact.lost_outputs for fact in core.facts_of(facts.RankEnded)] == [["2/b"]]
