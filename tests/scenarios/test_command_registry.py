"""Every command has a handler of its own, and is refused to callers who lack its role."""

from typing import get_args

import pytest

from rota.scheduler.commands.registry import HANDLERS, for_anyone
from rota.scheduler.engine import InputFailed
from rota.schemas.journal import facts
from rota.schemas.messages import commands
from rota.schemas.messages.file_operations import SyncFolders
from rota.schemas.spec.experiment import ExperimentSpec, GroupSpec, Launch, TaskSpec
from rota.schemas.spec.policy import Actor, Policy, Token
from rota.schemas.spec.schedule import ScheduleSpec
from tests.support import nodes_history, notify_history, proof_history, storage_history, windows_history
from tests.support.core import Core

SPEC = ExperimentSpec("e", {"a": GroupSpec(Launch([TaskSpec("a", "true")]))})
CALLERS = {
    "agent": Actor("ada", "agent"),
    "viewer": Actor("ada", "viewer"),
    "admin of another project": Actor("ada", "admin", ("other",)),
    "another member": Actor("bob", "member"),
    "owner": Actor("ada", "member"),
    "admin of the project": Actor("bob", "admin", ("default",)),
    "admin": Actor("bob", "admin"),
}
ADMITTED = {
    "anyone": set(CALLERS),
    "member or agent": set(CALLERS) - {"viewer", "admin of another project"},
    "member": {"another member", "owner", "admin of the project", "admin"},
    "owner": {"owner", "admin of the project", "admin"},
    "admin": {"admin"},
}
EXAMPLES = [
    ("anyone", commands.View(1, None, "default", "logs")),
    ("anyone", commands.SendFileOperation(SyncFolders("default"), ["n"])),
    ("member", commands.Submit(SPEC)),
    ("member", commands.SubmitShared(SPEC)),
    ("admin", commands.RemoveUser("ada")),
    ("member or agent", commands.PublishFolders("default", None, "ab" * 32)),
    ("owner", commands.Cancel(experiment=1)),
    ("owner", commands.Pause(experiment=1)),
    ("owner", commands.Unpause(experiment=1)),
    ("owner", commands.Requeue(experiment=1)),
    ("owner", commands.Retry(experiment=1)),
    ("owner", commands.SetTrials(experiment=1, trials=2)),
    ("owner", commands.Suggest({}, experiment=1)),
    ("owner", commands.Prune(1, 0, 0.0, experiment=1)),
    ("owner", commands.Remove(experiment=1)),
    ("owner", commands.SetPriority(experiment=1, priority=0)),
    ("owner", commands.SetTimeLimit(experiment=1, time_limit=60.0)),
    ("owner", commands.Enter("exec", "tunnel", 0, experiment=1)),
    ("owner", commands.SendSignal("USR1", experiment=1)),
    ("admin", commands.Drain("n")),
    ("admin", commands.Undrain("n")),
    ("admin", commands.RemoveNode("n")),
    ("admin", commands.Keep(1)),
    ("admin", commands.SetPolicy("cluster", Policy())),
    ("admin", commands.CreateToken(Token("t", "ab" * 32, Actor("eve", "member")))),
    ("admin", commands.RevokeToken("t")),
    ("member", commands.AddSchedule(ScheduleSpec("new", "@daily", "UTC", SPEC))),
    ("owner", commands.PauseSchedule("ada", "nightly")),
    ("owner", commands.UnpauseSchedule("ada", "nightly")),
    ("owner", commands.RunSchedule("ada", "nightly")),
    ("owner", commands.RemoveSchedule("ada", "nightly")),
    *proof_history.EXAMPLES,
    *notify_history.EXAMPLES,
    *windows_history.EXAMPLES,
    *storage_history.EXAMPLES,
    *nodes_history.EXAMPLES,
]


@pytest.fixture
def core():
    core = Core()
    core.add_node("n")
    core.submit({"a": {}}, user="ada")
    core.command(commands.CreateToken(Token("ada", "cd" * 32, CALLERS["owner"])))
    core.command(commands.AddSchedule(ScheduleSpec("nightly", "@daily", "UTC", SPEC)), CALLERS["owner"])
    return core


@pytest.mark.parametrize("kind", get_args(commands.Action), ids=lambda kind: kind.__name__)
def test_every_command_has_a_handler(kind):
    assert kind in HANDLERS, "decorate a function in a module that commands/dispatch.py imports"


def test_every_handler_is_for_a_command_that_can_be_sent():
    assert set(HANDLERS) <= set(get_args(commands.Action))


@pytest.mark.parametrize("caller", CALLERS)
@pytest.mark.parametrize(("role", "action"), EXAMPLES, ids=[type(each).__name__ for _, each in EXAMPLES])
def test_a_command_is_refused_to_exactly_those_who_lack_its_role(core, role, action, caller):
    assert HANDLERS[type(action)].role == role
    before = len(core.facts)
    outcome = core.command(action, CALLERS[caller])
    refused = outcome.status == "forbidden" or outcome.message.startswith(
        ("There is no experiment", "There is no schedule")
    )
    assert refused == (caller not in ADMITTED[role]), outcome
    if refused:
        assert [type(fact) for fact in core.facts[before:]] == [facts.CommandDone]


def test_a_command_without_a_handler_fails_and_is_not_taken_for_another(core):
    class Freeze(commands.Unpause, tag="freeze.v1"): ...

    core.act(commands.Pause, "1")
    with pytest.raises(InputFailed, match="Freeze"):
        core.act(Freeze, "1")
    assert core.job_state("1/a") == "paused"


def test_a_command_cannot_have_two_handlers():
    def again(state, command, action: commands.Drain, now): ...

    with pytest.raises(TypeError, match="Drain has two handlers"):
        for_anyone(again)
