"""Public events: their schemas, their bounds, and what must never be in them."""

import json
from typing import get_args

import jsonschema
import pytest
from cloudevents.core.formats.json import JSONFormat
from cloudevents.core.v1.event import CloudEvent

from rota import specfile
from rota.projections.apply import apply
from rota.projections.cloudevents import Owner, event, to_event
from rota.projections.live.archive import archive
from rota.projections.live.state import State
from rota.schemas import event_schemas
from rota.schemas.events import DATA
from rota.schemas.journal import facts
from rota.schemas.messages import commands, reports
from rota.schemas.messages.file_operations import SyncFolders
from rota.schemas.spec import sharing
from rota.schemas.spec.experiment import ExperimentSpec, GroupSpec, Launch, TaskSpec
from rota.schemas.spec.policy import Actor, Token
from rota.schemas.spec.schedule import ScheduleSpec
from tests.support import nodes_history, notify_history, proof_history, storage_history, windows_history
from tests.support.core import ADMIN, Core, inventory

SECRET = "hunter2"
HASH = "ab" * 32


def everything():
    """A history with every type of fact in it, decided by the real engine."""
    core = Core()
    core.add_node("n1", gpus=2, labels={"rack": "2"})
    core.set_policy("user:ada", weight=2)
    core.command(commands.CreateToken(Token("t1", HASH, Actor("bob", "member", ("vision",)))))
    core.command(commands.RevokeToken("t1"))
    core.command(commands.PublishFolders("vision", None, "cd" * 32))
    jobs = {
        "train": {"count": 3, "gpus": 1, "retries": 1, "env": {"KEY": SECRET}},
        "gang": {"needs": "train", "ranks": 2},
    }
    core.submit(
        jobs, project="vision", deadline="1h", submission={"source": SECRET, "process_env": {"PATH": SECRET}}
    )
    core.submit({"wide": {"gpus": 2}}, user="bob")
    core.command(commands.View(1, "train.0", "vision", "logs"))
    core.act(commands.SetPriority, "1", priority=1)
    core.act(commands.Pause, "1")
    core.act(commands.Unpause, "1")
    core.take(core.record("n1", reports.TaskEnded("1/train.0", 1, 0, 0, 1, 0.5)))
    core.take(
        core.record("n1", reports.OutputsStored("1/train.0", 1, HASH[::-1], reports.OutputSize(1, 9), True))
    )
    core.end("1/train.0", 1)
    core.advance(3600)
    while core.running():
        core.end(core.running()[0])
    core.submit({"main": {"gpus": 1}})
    core.submit({"wide": {"gpus": 2}})
    core.submit({"small": {"gpus": 1}})
    core.advance(3600)
    core.engine.hold(4, "for the test", core.now)
    core.act(commands.Unpause, "4")
    core.act(commands.Cancel, "4")
    core.act(commands.Cancel, "3")
    core.finish_stopping()
    kept = archive(core.state.experiments[3])
    core.advance(7 * 86_400)
    core.act(commands.Retry, "3", archive=kept)
    core.end("3/main")
    core.act(commands.Remove, "3")
    core.command(commands.SendFileOperation(SyncFolders("vision"), ["n1"]), ADMIN, id="errand")
    core.take(
        core.record("n1", reports.FileOperationDone("errand"), reports.InventoryChanged(inventory(cpus=8)))
    )
    core.engine.reject(core.record("n1", reports.FileOperationDone("x")), f"KeyError({SECRET})", core.now)
    brief = core.submit({"brief": {"count": 3, "cpus": 5}})
    core.take(core.record("n1", reports.RankEnded(f"{brief}/brief.0", 1, 0, "exit", 0, line_length=2)))
    core.act(commands.Cancel, brief)
    core.take(core.record("n1", reports.PrefetchReturned(f"{brief}/brief.2", 1)))
    core.finish_stopping()
    core.command(commands.Drain("n1", "new disks"))
    core.command(commands.Undrain("n1"))
    core.silent.add("n1")
    core.tick(301)
    core.take(core.record("n1"))
    core.command(commands.Drain("n1"))
    core.tick(301)
    core.command(commands.RemoveNode("n1"))
    declines_and_dependencies(core)
    a_search(core)
    locks_and_limits(core)
    a_schedule(core)
    proof_history.add(core)
    windows_history.add(core)
    storage_history.add(core)
    nodes_history.add(core)
    notify_history.add(core)
    return core.facts


def declines_and_dependencies(core):
    core.add_node("n2", streams_files=True)
    first = core.submit({"fit": {"retries": 1}, "summary": {"needs": "fit", "when": "always"}})
    core.submit({"next": {"after": str(first)}})
    core.end(f"{first}/fit", None, "declined", declined=reports.Declined("try_again"))
    core.advance(10)
    core.end(f"{first}/fit", None, "declined", declined=reports.Declined("no_folder"))
    core.act(commands.Retry, first)
    core.act(commands.SetTimeLimit, first, time_limit=60)
    core.act(commands.Enter, f"{first}/summary", kind="exec", tunnel=SECRET, rank=0, command=["ls", "-l"])
    core.act(commands.SendSignal, f"{first}/summary", signal="USR1")
    core.end(f"{first}/summary")
    core.silent.add("n2")
    core.tick(301)
    core.take(core.record("n2", reports.RankEnded(f"{first}/fit", 3, 0, "exit", 0)))
    core.end(f"{first}/summary")


def a_search(core):
    core.add_node("n3", streams_files=True)
    number = core.submit({"tune": {"search": {"x": "1..9"}, "trials": 1, "minimize": "loss", "node": "n3"}})
    core.act(commands.Suggest, f"{number}/tune.0", params={"x": "3"})
    core.act(commands.Prune, f"{number}/tune.0", attempt=1, step=4, score=0.5)
    core.finish_stopping()
    core.act(commands.SetTrials, number, trials=2)


def locks_and_limits(core):
    defaults = {"env": {"KEY": SECRET * 100}, "node": "n3"}
    document = {"defaults": defaults | {"command": "true"}, "jobs": {"a": {}, "b": {"env": {"OWN": "1"}}}}
    spec = sharing.share(specfile.from_json(json.dumps(document).encode()))
    number = core.command(commands.submission(spec), Actor("eve", "member")).experiment
    core.command(commands.CreateToken(Token("t2", "ef" * 32, Actor("eve", "member"), core.now + 60)))
    core.set_policy("project:vision", members=("ada",))
    core.act(commands.Cancel, number, force=True)
    core.finish_stopping()
    core.set_policy("user:eve", max_time_limit=60)
    core.act(commands.Retry, number)
    core.command(commands.RemoveUser("eve"))
    core.finish_stopping()


def a_schedule(core):
    ida = Actor("ida", "member")
    core.command(commands.CreateToken(Token("t3", "0f" * 32, ida)))
    spec = ExperimentSpec("e", {"a": GroupSpec(Launch([TaskSpec("a", "true")], env={"KEY": SECRET}))})
    core.command(commands.AddSchedule(ScheduleSpec("probe", "@every 1s", "UTC", spec)), ida)
    core.tick(2)
    for kind in (commands.PauseSchedule, commands.UnpauseSchedule, commands.RemoveSchedule):
        core.command(kind("ida", "probe"), ida)
    core.act(commands.Cancel, core.state.last_experiment, ida)
    core.finish_stopping()


def events_of(history):
    state = State()
    for fact in history:
        yield json.loads(json.dumps(to_event(fact, state)))
        apply(state, fact)


@pytest.fixture(scope="module")
def events():
    return list(events_of(everything()))


def test_the_published_schemas_are_those_of_the_code():
    published = {path.name: path.read_text() for path in event_schemas.FOLDER.glob("rota.*.json")}
    assert published == event_schemas.files(), "run python -m rota.schemas.event_schemas"
    assert set(DATA) == {f"rota.{kind.__struct_config__.tag}" for kind in get_args(facts.Fact)}


def test_every_type_matches_its_schema_with_no_field_to_spare(events):
    assert {each["type"] for each in events} == set(DATA)
    for each in events:
        schema = json.loads((event_schemas.FOLDER / f"{each['type']}.json").read_text())
        for shape in (schema, *schema["$defs"].values()):
            shape["additionalProperties"] = False
        jsonschema.Draft202012Validator(schema).validate(each)


def test_the_cloudevents_sdk_reads_them(events):
    for position, each in enumerate(events, 1):
        read = JSONFormat().read(CloudEvent, json.dumps(each))
        assert (int(read.get_id()), read.get_source()) == (position, "urn:rota:timeline")
        assert read.get_time().utcoffset().total_seconds() == 0
        assert read.get_data() == each["data"]


def test_they_name_the_job_and_its_owner_and_hold_no_secret(events):
    ended = [each for each in events if each["type"] == "rota.job.ended.v1"]
    assert {"1/train.0", "1/gang"} <= {each["subject"] for each in ended}
    assert {(e["data"]["user"], e["data"]["project"]) for e in ended if e["data"]["experiment"] == 1} == {
        ("ada", "vision")
    }
    assert SECRET not in json.dumps(events)
    assert HASH not in json.dumps(events)


def test_a_huge_fact_makes_a_small_event():
    core = Core(validate=False)
    core.submit({f"job{number}": {"command": "x" * 1000} for number in range(2000)})
    (submitted,) = core.facts_of(facts.ExperimentSubmitted)
    scattered = facts.JobEnded(
        1.0, 1, "job0", [(n, n + 1) for n in range(0, 200_000, 2)], "skipped", "y" * 100_000
    )

    made = [event(fact, 1, "timeline", Owner("ada", submitted.spec)) for fact in (submitted, scattered)]

    assert all(len(json.dumps(each)) < 100_000 for each in made)
    assert (made[0]["data"]["job_count"], made[1]["data"]["count"]) == (2000, 100_000)
