"""Each command is decided once, and a refusal changes nothing."""

import pytest

from rota.projections.apply import apply, cluster
from rota.scheduler.commands import submit
from rota.scheduler.engine import Engine, InputFailed, PassFailed
from rota.scheduler.lifecycle import attempts
from rota.scheduler.planning import planner
from rota.schemas.journal import facts
from rota.schemas.messages import commands, reports
from rota.schemas.spec.experiment import ExperimentSpec, GroupSpec, Launch, TaskSpec
from rota.schemas.spec.policy import Actor, Token
from tests.support.core import ADMIN, Core

LAUNCH = Launch([TaskSpec("main", "true")])
SUBMIT = commands.Submit(ExperimentSpec("x", {"a": GroupSpec(LAUNCH)}))


@pytest.fixture
def core():
    core = Core()
    core.add_node("n1", cpus=1)
    return core


def rebuild(core):
    """Rebuild the state as a leader does after a failure: only facts already drained to the journal survive."""
    core.state = type(core.state)()
    for fact in core.facts:
        apply(core.state, fact)
    core.engine = Engine(core.state, epoch=0)
    for name in core.state.nodes:
        core.engine.handle(core.record(name), core.now)


def test_a_repeated_command_is_decided_once(core):
    core.command(SUBMIT, id="same")
    core.command(SUBMIT, id="same")
    assert list(core.state.experiments) == [1]
    assert len(core.facts_of(facts.CommandDone)) == 1


def test_a_command_older_than_the_memory_of_ids_is_refused(core, monkeypatch):
    monkeypatch.setattr(cluster, "REMEMBERED_COMMANDS", 2)
    first = commands.Command("first", "timeline", core.state.now, ADMIN, SUBMIT)
    core.take(first)
    for _ in range(2):
        core.advance(1)
        core.command(SUBMIT)
    core.take(first)
    assert core.facts[-1].outcome.status == "stale"
    assert len(core.state.experiments) == 3


def test_a_command_of_another_timeline_is_refused(core):
    core.take(commands.Command("id", "former", core.state.now, ADMIN, SUBMIT))
    assert core.facts[-1].outcome.status == "stale"


@pytest.mark.parametrize(
    ("kind", "ref", "actor", "status", "words"),
    [
        (commands.Cancel, "1/done", ADMIN, "done", "already ended (succeeded)"),
        (commands.Pause, "1/done", ADMIN, "conflict", "already ended (succeeded)"),
        (commands.Retry, "1/done", ADMIN, "done", "nothing is retried"),
        (commands.Remove, "1", ADMIN, "conflict", "has not ended"),
        (commands.Cancel, "9", ADMIN, "not_found", "no experiment 9"),
        (commands.Cancel, "1/trian", ADMIN, "not_found", "did you mean train?"),
        (commands.Cancel, "1/train.2", ADMIN, "not_found", "1/train.1"),
        (commands.Cancel, "1", Actor("bob", "member"), "forbidden", "Only ada"),
        (commands.Cancel, "1", Actor("ada", "viewer"), "forbidden", "viewer"),
        (commands.Cancel, "1", Actor("eve", "admin", ("other",)), "not_found", "no experiment 1"),
    ],
)
def test_a_command_that_cannot_act_says_why_and_changes_nothing(core, kind, ref, actor, status, words):
    core.submit({"done": {}, "train": {"count": 2}})
    core.end("1/done")
    position = core.state.position
    outcome = core.act(kind, ref, actor)
    assert outcome.status == status
    assert words in outcome.message
    assert core.state.position == position + 1


@pytest.mark.parametrize(
    "groups",
    [
        {},
        {"a": GroupSpec(LAUNCH, needs=["b"])},
        {"a": GroupSpec(LAUNCH, needs=["a"])},
        {"../a": GroupSpec(LAUNCH)},
    ],
)
def test_what_could_never_end_stays_out_of_the_journal(core, groups):
    assert core.command(commands.Submit(ExperimentSpec("x", groups))).status == "invalid"


def test_a_member_may_not_raise_priority_until_the_policy_allows(core):
    assert core.try_submit({"a": {"priority": 1}}, role="member").status == "forbidden"
    core.submit({"a": {}}, role="member")
    assert core.act(commands.SetPriority, 1, Actor("ada", "member"), priority=1).status == "forbidden"
    core.set_policy("user:ada", max_priority=1)
    assert core.act(commands.SetPriority, 1, Actor("ada", "member"), priority=1).status == "done"


def test_a_raised_priority_moves_a_queued_job_ahead(core):
    core.submit({"a": {}, "b": {}, "c": {}})
    core.act(commands.SetPriority, "1/c", priority=5)
    core.end("1/a")
    assert core.running() == ["1/c"]


def test_the_policys_defaults_and_limits_apply_at_submission(core):
    core.set_policy(default_time_limit=60, max_time_limit=3600, default_memory=1 << 20)
    assert "max_time_limit" in core.try_submit({"a": {"time_limit": "2h"}}).message
    core.submit({"a": {}})
    spec = core.state.experiments[1].groups["a"].spec
    assert (spec.launch.time_limit, spec.shape.memory_bytes) == (60, 1 << 20)


@pytest.mark.parametrize(
    "actor", [Actor("ada", "member"), Actor("ada", "admin", ("vision",)), Actor("n1", "agent")]
)
def test_only_an_admin_of_the_whole_cluster_administers_it(core, actor):
    for action in (commands.Drain("n1"), commands.CreateToken(Token("t", "0" * 64, ADMIN)), commands.Keep(0)):
        assert core.command(action, actor).status == "forbidden"


def test_the_last_admin_token_stays_and_a_revoked_one_never_returns(core):
    first, second = (commands.CreateToken(Token(digit, digit * 64, ADMIN)) for digit in "12")
    core.command(first)
    assert core.command(commands.RevokeToken("1")).status == "conflict"
    core.command(second)
    assert core.command(commands.RevokeToken("1")).status == "done"
    assert core.command(first).status == "conflict"


def test_a_command_that_raised_is_journalled_as_failed(core, monkeypatch):
    monkeypatch.setattr(submit, "_spec_error", lambda spec: 1 / 0)
    with pytest.raises(InputFailed) as failure:
        core.command(SUBMIT, id="poison")
    rebuild(core)
    core.engine.reject(failure.value.input, str(failure.value), core.now)
    assert core.command(SUBMIT, id="poison").status == "failed"


def test_only_the_report_that_raised_is_rejected(core, monkeypatch):
    core.add_node("n2", cpus=2)
    core.submit({"good": {"node": "n2"}, "bad": {"node": "n2"}})
    verdict = attempts._verdict
    monkeypatch.setattr(
        attempts, "_verdict", lambda *args: 1 / 0 if args[2].exit_code == 66 else verdict(*args)
    )
    record = core.record(
        "n2", reports.RankEnded("1/bad", 1, 0, "exit", 66), reports.RankEnded("1/good", 1, 0, "exit", 0)
    )
    with pytest.raises(InputFailed) as failure:
        core.take(record)
    rebuild(core)
    core.engine.reject(failure.value.input, str(failure.value), core.now)
    core.take(record)
    assert core.job_state("1/good") == "succeeded"
    [wanted] = core.dispatches[-1][1].sync.ranks
    assert (wanted.start.job, wanted.started) == ("1/bad", True)


def test_a_pass_that_raised_holds_its_experiment_until_an_admin_releases_it(core, monkeypatch):
    with monkeypatch.context() as broken:
        core.engine.handle(commands.Command("id", "timeline", core.now, ADMIN, SUBMIT), core.now)
        core.facts += core.engine.drain().facts
        broken.setattr(planner.attempts, "place", lambda *args: 1 / 0)
        with pytest.raises(PassFailed) as failure:
            core.settle()
        rebuild(core)
        core.engine.hold(failure.value.experiment, str(failure.value), core.now)
        core.settle()
    assert core.act(commands.Unpause, 1, Actor("root", "member")).status == "forbidden"
    assert core.running() == []
    core.act(commands.Unpause, 1)
    assert core.running() == ["1/a"]


def test_a_refusal_names_the_cause_that_applies(core):
    core.submit({"job": {}})
    assert "Only ada or an admin" in core.act(commands.Cancel, 1, Actor("bob", "member")).message
    assert "viewer" not in core.act(commands.Cancel, 1, Actor("bob", "member")).message
    assert "viewer's token" in core.act(commands.Cancel, 1, Actor("ada", "viewer")).message
