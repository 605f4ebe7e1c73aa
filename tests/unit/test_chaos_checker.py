"""Each check of the fault run can fail."""

import dataclasses
import json

import pytest

from rota import specfile
from rota.schemas.base import codec
from rota.schemas.journal.records import Batch, Claim
from rota.schemas.messages import commands
from rota.schemas.spec.policy import Token
from rota.schemas.spec.schedule import ScheduleSpec
from tests.faults import checker
from tests.faults.checker import (
    Evidence,
    FaultWindow,
    FileEvent,
    Recurrence,
    RunEvent,
    Submission,
    TerminalSession,
)
from tests.faults.journal import Journal
from tests.support.core import ADMIN, Core


@pytest.fixture
def sound():
    """Two jobs run in turn on one GPU, and a second experiment is cancelled."""
    core = Core()
    core.add_node("n1", gpus=1)
    core.submit({"a": {"gpus": 1, "count": 2}}, name="one")
    core.submit({"a": {"gpus": 1}}, name="two")
    core.act(commands.Cancel, "2")
    core.end("1/a.0")
    core.end("1/a.1")
    journal = Journal()
    journal.feed(0, codec.encode(Claim("leader", 0.0)), 0)
    journal.feed(1, codec.encode(Batch(0, 1, core.facts)), core.now)
    submissions = [Submission("one", 2, {"a": 1}, {1}), Submission("two", 1, {"a": 1}, {2}, core.now)]
    lines = [
        "start|1/a.0|1|0|n1|0|1",
        "end|1/a.0|1|0|n1|0|2",
        "start|1/a.1|1|0|n1|0|3",
        "end|1/a.1|1|0|n1|0|4",
    ]
    states = {"gateway": {1: "succeeded", 2: "cancelled"}}
    file_events = [
        FileEvent.parse("wrote|1/a.0|1/a.0|1|n1|1.5|abc"),
        FileEvent.parse("read|1/a.0|1/a.1|1|n1|3.5|abc"),
    ]
    return Evidence(
        submissions, journal, [RunEvent.parse(line) for line in lines], [], [], states, {1, 2}, 2, file_events
    )


def failing(evidence):
    return {
        check for check, sentences in checker.violations(dataclasses.replace(evidence)).items() if sentences
    }


def drop(evidence, kind):
    evidence.journal.facts.remove(evidence.journal.of(kind)[0])


def repeat(evidence, kind, **changes):
    evidence.journal.facts.append(evidence.journal.of(kind)[0] | changes)


def log_event(evidence, what, attempt, value, job="9/train"):
    evidence.file_events.append(FileEvent(what, job, job, attempt, "n1", 50.0, str(value)))


def add(evidence, kind, attempt, **fields):
    """A fact about a job that the other checks do not see."""
    fact = {"type": f"{kind}.v1", "experiment": 9, "job": "9/train", "attempt": attempt, "written": 50.0}
    evidence.journal.facts.append(fact | {"position": len(evidence.journal.facts) + 1} | fields)


def store(evidence, attempt, steps):
    evidence.stored_checkpoints[str(steps)] = steps
    add(evidence, "outputs.stored", attempt, manifest=str(steps), final=False)


def start_too_early(evidence):
    evidence.journal.of("experiment.submitted")[0]["spec"]["groups"] |= {"b": {}, "c": {"needs": ["b"]}}
    evidence.run_events += map(RunEvent.parse, ("start|1/c|1|0|n1||5", "end|1/b|1|0|n1||6"))


LOST = {"type": "node.lost.v1", "node": "n1", "written": 5, "position": 99}
DAMAGE = {
    "submissions_kept": lambda it: it.submissions[0].ids.add(7),
    "one_experiment_for_each_key": lambda it: repeat(it, "experiment.submitted", experiment=3),
    "cancels_kept": lambda it: setattr(it.submissions[1], "cancelled_at", 1.0),
    "attempts_start_once": lambda it: it.run_events.append(it.run_events[0]),
    "only_what_was_placed_ran": lambda it: it.run_events.append(
        it.run_events[0]._replace(attempt=2, gpus=())
    ),
    "successes_really_ran": lambda it: it.run_events.pop(),
    "no_gpu_double_booked": lambda it: it.run_events.append(
        it.run_events[1]._replace(what="alive", time=3.5)
    ),
    "no_healthy_node_lost": lambda it: it.journal.facts.append(LOST),
    "no_process_left": lambda it: it.leftovers.append("123"),
    "everything_finished": lambda it: drop(it, "experiment.ended"),
    "views_agree": lambda it: it.event_positions.remove(1),
    "inputs_were_whole": lambda it: it.file_events.append(it.file_events[1]._replace(value="half")),
    "no_checkpoint_torn": lambda it: log_event(it, "torn", 2, 7),
    "no_checkpoint_went_back": lambda it: (store(it, 1, {3: True}), store(it, 1, {})),
    "one_run_for_each_due_time": lambda it: setattr(it, "recurrence", Recurrence(3, 9.0)),
    "trials_ran_as_sampled": lambda it: log_event(it, "sampled", 1, 1.5),
    "needs_came_first": start_too_early,
    "terminals_lost_no_byte": lambda it: it.terminals.append(TerminalSession("1/a.0", b"1\r\n3\r\n", None)),
    "no_needed_blob_collected": lambda it: it.missing_blobs.append("0" * 64),
}


@pytest.mark.parametrize("check", [check.__name__ for check in checker.CHECKS])
def test_each_check_sees_its_violation(sound, check):
    assert not failing(sound)
    DAMAGE[check](sound)
    assert check in failing(sound)


@pytest.fixture
def scheduled():
    """A schedule is due three times: it runs, skips one time because of that run, and runs again."""
    core = Core()
    core.add_node("n1")
    core.command(commands.CreateToken(Token("own", "0" * 64, ADMIN)))
    experiment = specfile.from_json(codec.encode({"jobs": {"tick": {"command": "true"}}}))
    core.command(commands.AddSchedule(ScheduleSpec("recurring", "@every 3s", "UTC", experiment)))
    core.tick(7)
    core.end("1/tick")
    core.tick(3)
    core.end("2/tick")
    journal = Journal()
    journal.feed(0, codec.encode(Claim("leader", 0.0)), 0)
    journal.feed(1, codec.encode(Batch(0, 1, core.facts)), core.now)
    assert (len(journal.of("schedule.fired")), len(journal.of("schedule.skipped"))) == (2, 1)
    lines = [RunEvent.parse(f"end|{number}/tick|1|0|n1||1") for number in (1, 2)]
    return Evidence([], journal, lines, [], [], {}, set(), 0, recurrence=Recurrence(3, core.now))


def run_twice(evidence):
    repeat(evidence, "experiment.submitted", experiment=3)
    repeat(evidence, "schedule.fired", experiment=3)
    repeat(evidence, "experiment.ended", experiment=3)


SCHEDULE_DAMAGE = {
    "run twice": run_twice,
    "skipped twice": lambda it: repeat(it, "schedule.skipped"),
    "run and skipped": lambda it: repeat(
        it, "schedule.skipped", due_at=it.journal.of("schedule.fired")[0]["due_at"]
    ),
    "run lost": lambda it: (drop(it, "experiment.submitted"), drop(it, "schedule.fired")),
    "skip lost": lambda it: drop(it, "schedule.skipped"),
    "stopped early": lambda it: setattr(it, "recurrence", Recurrence(3, it.recurrence.until + 3)),
    "not a due time": lambda it: repeat(it, "schedule.skipped", due_at=5.0),
    "run not recorded": lambda it: drop(it, "schedule.fired"),
    "run unfinished": lambda it: drop(it, "experiment.ended"),
}


@pytest.mark.parametrize("damage", SCHEDULE_DAMAGE)
def test_each_due_time_has_exactly_one_run_or_skip(scheduled, damage):
    assert not failing(scheduled)
    SCHEDULE_DAMAGE[damage](scheduled)
    assert failing(scheduled) == {"one_run_for_each_due_time"}


def test_a_double_booking_in_the_journal_alone_is_seen(sound):
    drop(sound, "rank.ended")
    assert failing(sound) == {"no_gpu_double_booked"}


def test_only_a_long_absence_excuses_a_lost_node(sound):
    sound.journal.facts.append(LOST)
    sound.fault_windows += (
        FaultWindow("n1", 0, 9),
        FaultWindow("n1", 6, 9, whole_node=True),
        FaultWindow("n2", 0, 9, whole_node=True),
    )
    assert failing(sound) == {"no_healthy_node_lost"}
    sound.fault_windows.append(FaultWindow("n1", 0, 9, whole_node=True))
    assert not failing(sound)


def test_the_files_of_another_attempt_than_the_successful_one_are_not_the_inputs(sound):
    log_event(sound, "wrote", 2, "stale", job="1/a.0")
    sound.file_events.append(sound.file_events[1]._replace(value="stale"))
    assert failing(sound) == {"inputs_were_whole"}


def test_only_the_checkpoint_that_an_attempt_ended_in_may_be_torn(sound):
    for what, step in (("saving", 6), ("saved", 6), ("saving", 7)):
        log_event(sound, what, 1, step)
    log_event(sound, "torn", 2, 7)
    store(sound, 1, {6: True, 7: False})
    assert not failing(sound)
    store(sound, 1, {6: False, 8: True})
    assert failing(sound) == {"no_checkpoint_torn"}


@pytest.mark.parametrize(
    ("reason", "step", "is_allowed"),
    [("node_lost", 3, True), ("node_lost", 2, False), ("exit", 5, True), ("exit", 4, False)],
)
def test_an_attempt_goes_back_only_after_a_loss_and_then_to_the_last_copy(sound, reason, step, is_allowed):
    add(sound, "attempt.placed", 1, ranks=[{"node": "n1"}])
    store(sound, 1, {3: True})
    log_event(sound, "saved", 1, 5)
    add(sound, "rank.ended", 1, rank=0, node="n1", reason=reason)
    add(sound, "attempt.placed", 2, ranks=[{"node": "n1"}])
    log_event(sound, "resumed", 2, step)
    assert ("no_checkpoint_went_back" not in failing(sound)) == is_allowed


def test_only_a_wipe_of_the_only_copy_excuses_missing_inputs(sound):
    sound.journal.of("experiment.ended", experiment=1)[0]["state"] = "failed"
    sound.gateway_states["gateway"][1] = "failed"
    sound.journal.of("job.ended", experiment=1)[-1]["state"] = "failed"
    ended = sound.journal.of("rank.ended", job="1/a.1")[0]
    ended["lost_outputs"] = ["1/a.0"]
    sound.fault_windows += FaultWindow("n1", 0, ended["at"]), FaultWindow("n2", 0, ended["at"], wiped=True)
    assert failing(sound) == {"everything_finished"}
    sound.fault_windows.append(FaultWindow("n1", ended["at"], ended["at"], wiped=True))
    assert not failing(sound)
    sound.stored_checkpoints["copy"] = {}
    add(sound, "outputs.stored", 1, job="1/a.0", manifest="copy", final=True)
    assert failing(sound) == {"everything_finished"}


def test_its_reader_drops_repeats_deposed_leaders_and_what_follows_a_gap():
    def batch(epoch, sequence):
        return {"type": "batch.v1", "epoch": epoch, "sequence": sequence, "facts": [{"n": (epoch, sequence)}]}

    claim, journal = {"type": "claim.v1"}, Journal()
    records = [claim, batch(0, 1), batch(0, 1), claim, batch(0, 2), batch(3, 1), batch(3, 3), batch(3, 2)]
    for offset, record in enumerate(records):
        journal.feed(offset, json.dumps(record), 0)
    assert [fact["n"] for fact in journal.facts] == [[0, 1], [3, 1]]
