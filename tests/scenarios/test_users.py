"""What an admin does to a user's work stands, and a removed user stays out."""

import pytest

from rota.projections.live import snapshot
from rota.projections.live.archive import archive
from rota.schemas.messages import commands
from rota.schemas.spec.policy import Actor, Token
from tests.support.core import ADMIN, Core

ADA = Actor("ada", "member")


@pytest.fixture
def core():
    core = Core()
    core.add_node("n1", cpus=2, streams_files=True)
    core.submit({"main": {"count": 4}}, role="member")
    return core


def add_token(core, name, actor, expires_at=None):
    assert core.command(
        commands.CreateToken(Token(name, name.encode().hex().ljust(64, "0"), actor, expires_at))
    ).changed


def test_an_owner_cannot_undo_an_admins_pause_in_any_way(core):
    core.act(commands.Pause, 1, ADA)
    core.act(commands.Pause, 1)
    for kind, ref in ((commands.Unpause, 1), (commands.Unpause, "1/main.3"), (commands.Requeue, 1)):
        assert "The admin root paused 1/main." in core.act(kind, ref, ADA).message
    assert core.act(commands.Cancel, "1/main.3", ADA).status == "done"
    assert core.act(commands.Retry, "1/main.3", ADA).status == "forbidden"
    assert core.counts(1) == {"paused": 3, "cancelled": 1}

    core.act(commands.Unpause, 1)
    core.act(commands.Pause, 1, ADA)
    assert core.act(commands.Unpause, 1, ADA).changed == 3
    assert core.act(commands.Retry, "1/main.3", ADA).changed == 1


def test_an_admins_cancel_stands_through_archiving_until_an_admin_retries(core):
    core.act(commands.Cancel, 1)
    core.finish_stopping()
    kept = archive(snapshot.load(snapshot.dump(core.state)).experiments[1])
    core.advance(3600)
    assert "The admin root cancelled" in core.act(commands.Retry, 1, ADA, archive=kept).message
    assert 1 not in core.state.experiments, "a refusal recalls nothing"

    assert core.act(commands.Retry, 1, archive=kept).changed == 4
    core.end("1/main.0", 1)
    assert core.act(commands.Retry, 1, ADA).changed == 1


def test_an_owner_still_retries_the_jobs_that_the_admin_left_alone(core):
    core.act(commands.Cancel, "1/main.3")
    core.end("1/main.0", 1)
    outcome = core.act(commands.Retry, 1, ADA)
    assert (outcome.changed, core.job_state("1/main.3")) == (1, "cancelled")
    assert "The admin root cancelled 1/main.3" in outcome.message


def test_a_search_that_an_admin_cancelled_cannot_be_extended(core):
    core.submit({"tune": {"search": {"x": "1..9"}, "trials": 2, "minimize": "loss"}}, role="member")
    core.act(commands.Cancel, 2)
    assert core.act(commands.SetTrials, 2, ADA, trials=3).status == "forbidden"


def test_an_admins_priority_and_time_limit_stand(core):
    core.act(commands.SetPriority, 1, priority=-9)
    core.act(commands.SetTimeLimit, "1/main.3", time_limit=60)
    assert core.act(commands.SetPriority, 1, ADA, priority=0).status == "forbidden"
    assert core.act(commands.SetTimeLimit, "1/main.2", ADA, time_limit=90).status == "done"
    for ref in (1, "1/main.3"):
        assert core.act(commands.SetTimeLimit, ref, ADA, time_limit=None).status == "forbidden"
    core.submit({"main": {}}, role="member")
    core.act(commands.SetPriority, 2, priority=-9)
    assert core.act(commands.SetTimeLimit, 2, ADA, time_limit=90, priority=0).status == "forbidden"


def test_a_priority_that_an_admin_raised_survives_the_owners_retry(core):
    core.act(commands.SetPriority, 1, priority=9)
    core.end("1/main.0", 1)
    core.act(commands.Retry, 1, ADA)
    assert core.state.experiments[1].groups["main"].priority == 9


def test_removing_a_user_revokes_cancels_and_shuts_out_their_jobs_tokens(core):
    add_token(core, "a", ADA)
    add_token(core, "b", Actor("bob", "member"))
    core.submit({"main": {"cpus": 9}}, user="bob")

    assert "revoked 1 token, and cancelled 4 jobs" in core.command(commands.RemoveUser("ada")).message

    assert [token.id for token in core.state.tokens.values()] == ["b"]
    assert (core.counts(1), core.counts(2)) == ({"stopping": 2, "cancelled": 2}, {"queued": 1})
    assert "was removed" in core.try_submit({"main": {}}, role="member").message
    add_token(core, "c", ADA)
    assert core.try_submit({"main": {}}, role="member").status == "done"


def test_a_mistyped_user_is_refused_with_the_nearest(core):
    add_token(core, "a", Actor("barbara", "member"))
    assert "did you mean barbara?" in core.command(commands.RemoveUser("barbra")).message


def test_a_cluster_keeps_an_admin_token_that_never_expires(core):
    add_token(core, "a", ADMIN)
    add_token(core, "b", Actor("eve", "admin"), core.now + 60)
    assert core.command(commands.RemoveUser("root")).status == "conflict"
    assert core.command(commands.RevokeToken("a")).status == "conflict"
    assert core.command(commands.RevokeToken("b")).status == "done"
