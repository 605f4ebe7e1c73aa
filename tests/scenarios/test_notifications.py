"""Which facts are told to which channels, and the scheduler's rules for leases, retries and floods."""

import pytest
from msgspec.structs import replace

from rota.api.notifications.wording import Wording
from rota.api.queries.view import ClusterView
from rota.projections.apply import apply
from rota.projections.live import snapshot
from rota.projections.live.notifications import BURST_MESSAGES, MAX_KEPT, SECONDS_A_MESSAGE
from rota.projections.live.state import State
from rota.scheduler.commands.notifications import GIVE_UP_SECONDS, LEASE_SECONDS
from rota.schemas.journal import facts
from rota.schemas.messages import commands, reports
from rota.schemas.spec.experiment import ExperimentSpec, GroupSpec, Launch, TaskSpec
from rota.schemas.spec.notifications import Notify
from rota.schemas.spec.policy import Actor, Token
from rota.schemas.spec.schedule import ScheduleSpec
from tests.support.core import Core
from tests.support.notify_history import deliver

ADA = Actor("ada", "member")


@pytest.fixture
def core():
    core = Core()
    core.add_node("n", cpus=64, gpus=2)
    return core


def told(core, channel="ops"):
    """Deliver all that may be sent now. Returns the events of each message."""
    return [[each.event for each in message] for message in iter(lambda: deliver(core, channel), None)]


def worded(core):
    """The next message as a gateway words it, for events that need nothing but the live state."""
    notifications = deliver(core)
    view = ClusterView(core.state, None, None, None, None, core.now)
    message = Wording(view, "https://rota.test/", []).message(notifications, len(notifications))
    return [message.title, *message.lines]


def run(core, exit_code=0, user="ada", **top):
    number = core.submit({"a": {}}, user=user, **top)
    core.end(f"{number}/a", exit_code)
    return number


@pytest.mark.parametrize(
    ("on", "expected"),
    [
        ("end", ["succeeded", "failed", "cancelled"]),
        ("success", ["succeeded"]),
        ("failure", ["failed"]),
        ("end,failure", ["succeeded", "failed", "cancelled"]),
        ("start,failure", ["start", "start", "failed"]),
    ],
)
def test_on_chooses_the_events(core, on, expected):
    notify = {"channel": "ops", "on": on}
    run(core, 0, notify=notify)
    run(core, 1, notify=notify)
    core.act(commands.Cancel, core.submit({"a": {"paused": True}}, notify=notify))
    assert told(core) == [[event] for event in expected]


def test_a_grid_of_fifty_failures_with_retries_starts_once_and_fails_once(core):
    core.submit(
        {"a": {"count": 50, "retries": 1, "retry_delay": "0s"}},
        notify={"channel": "ops", "on": "start,failure"},
    )
    messages = []
    while core.running():
        core.end(core.running()[0], 1)
        core.advance(60)
        messages += told(core)
    assert len(core.facts_of(facts.AttemptEnded)) == 100
    assert messages == [["start"], ["failed"]]


def test_a_default_applies_to_its_users_work_unless_the_experiment_chooses(core):
    core.command(commands.SetNotifyDefault(Notify("ops", ("failure",))), ADA)
    for top in ({"notify": "none"}, {"notify": "other"}, {"user": "bob"}):
        run(core, 1, **top)
    run(core, 0)
    failed, chosen = run(core, 1), run(core, 0, notify={"on": "success"})
    assert [each.experiment for each in deliver(core) + deliver(core)] == [failed, chosen]
    assert (told(core), told(core, "other")) == ([], [["failed"]])


def test_a_default_that_a_limited_token_set_tells_nothing_of_other_projects(core):
    core.command(commands.SetNotifyDefault(Notify("ops")), replace(ADA, projects=("speech",)))
    run(core, project="secret")
    own = run(core, project="speech")
    assert [each.experiment for each in deliver(core)] == [own]
    assert told(core) == []


def test_a_deadline_is_told_once_whether_or_not_a_gateway_reported_it(core):
    top = {"deadline": "1h", "notify": {"channel": "ops", "on": "deadline"}}
    reported, unreported, early = (core.submit({"a": {}}, **top) for _ in range(3))
    core.end(f"{early}/a")
    assert core.command(commands.ReportDeadline(reported)).status == "conflict"
    core.advance(3601)
    statuses = [core.command(commands.ReportDeadline(each)).status for each in (reported, reported, early)]
    assert statuses == ["done", "conflict", "conflict"]
    core.end(f"{reported}/a")
    core.end(f"{unreported}/a")
    assert [each.experiment for each in deliver(core) + deliver(core)] == [reported, unreported]
    assert told(core) == [] and core.state.notifications.deadlines == {}


def test_missed_and_refused_due_times_reach_whoever_is_told_of_failures(core):
    notify = [Notify("ops", ("failure",)), Notify("other", ("success",))]
    spec = ExperimentSpec("e", {"a": GroupSpec(Launch([TaskSpec("a", "true")]))}, notify=notify)
    core.command(commands.CreateToken(Token("ada", "cd" * 32, ADA)))
    core.command(commands.AddSchedule(ScheduleSpec("nightly", "@every 1h", "UTC", spec, missed="skip")), ADA)
    core.advance(3600)
    core.advance(3600)
    assert [each.reason for each in core.facts_of(facts.ScheduleSkipped)] == ["overlap"]
    core.end("1/a", 1)
    core.advance(3 * 3600 + 1000)
    assert told(core) == [["failed"], ["not_run"] * 3]
    core.command(commands.RevokeToken("ada"))
    core.advance(2600)
    title, cause, *_ = worded(core)
    assert title == "Schedule nightly did not run" and "refused. ada has no valid token" in cause
    assert told(core, "other") == []


def test_subscribers_are_told_of_a_gpu_once_and_of_lost_nodes_together(core):
    core.command(commands.SubscribeChannel("ops", ["gpu_unhealthy", "node_lost"]))
    before = core.state.nodes["n"].inventory
    broken = replace(before, gpus=[before.gpus[0], replace(before.gpus[1], healthy=False)])
    for inventory in (broken, replace(broken, labels={"rack": "2"})):
        core.take(core.record("n", reports.InventoryChanged(inventory)))
    title, cause, link = worded(core)
    assert (title, link) == ("Node n has an unhealthy GPU", "https://rota.test/#/nodes/n")
    assert cause.endswith("no job is placed on GPU 1 (A100).")
    for name in "mopq":
        core.add_node(name)
    core.silent |= {"n", "m"}
    core.tick(310)
    lines = worded(core)
    assert lines[0] == "Node n is lost, and 1 more" and lines[-1].endswith("UTC  Node m is lost")
    assert told(core) == []


def test_an_outage_is_told_once_although_no_node_is_declared_lost(core):
    core.command(commands.SubscribeChannel("ops", ["node_lost"]))
    for name in "mop":
        core.add_node(name)
    core.silent |= set("mnop")
    core.tick(310)
    assert not core.facts_of(facts.NodeLost)
    assert worded(core)[0] == "Most nodes are silent" and told(core) == []


def test_the_owner_is_warned_of_idle_gpus(core):
    job = {"gpus": 1, "idle_gpu_timeout": "1h"}
    number, began = core.submit({"fit": job}, notify={"channel": "ops", "on": "idle"}), core.now
    core.advance(3599)
    core.command(commands.ReportGpuUse(f"{number}/fit", 1, core.now, (began, core.now)))
    [warning] = core.facts_of(facts.IdleWarned)
    title, _, cause, link = worded(core)
    assert (title, link) == ("Job 1/fit holds idle GPUs", "https://rota.test/#/experiments/1/jobs/fit")
    assert cause.endswith(warning.message)


def test_a_problem_is_told_at_most_hourly_and_never_to_the_channel_that_it_is_about(core):
    core.command(commands.SubscribeChannel("ops", ["problem"]))
    core.command(commands.SubscribeChannel("disks", ["disk_full"]))
    for kind, key in (("disk", "n"), ("disk", "n"), ("lag", "lag"), ("channel", "channel ops")):
        core.command(commands.RaiseProblem(kind, key, "Something is wrong."))
    assert (told(core), told(core, "disks")) == ([["disk_full"], ["problem"]], [["disk_full"]])
    core.advance(3600)
    core.command(commands.RaiseProblem("disk", "n", "Something is wrong."))
    assert told(core, "disks") == [["disk_full"]]


def test_one_gateway_sends_at_a_time_and_another_takes_over_from_a_dead_one(core):
    first, second = run(core, notify="ops"), run(core, notify="ops")
    assert core.command(commands.StartDelivery("ops", "dead")).status == "done"
    core.advance(LEASE_SECONDS - 1)
    assert deliver(core) is None
    core.advance(1)
    assert [each.experiment for each in deliver(core)] == [first]
    assert core.command(commands.StartDelivery("ops", "alive")).status == "done"
    core.command(commands.FinishDelivery("ops", "dead", "ada", 1))
    assert deliver(core) is None
    assert [each.experiment for each in deliver(core, gateway="alive")] == [second]


def test_a_dead_channel_is_retried_ever_later_for_a_day_and_delays_no_other(core):
    began = core.now
    run(core, notify="ops,other")
    pauses = []
    while deliver(core, error="it is down"):
        assert deliver(core) is None
        pauses.append(core.state.notifications.channels["ops"].retry_at - core.now)
        assert told(core, "other") == [["succeeded"]] * (len(pauses) == 1)
        core.advance(pauses[-1])
    assert pauses[:10] == [2, 4, 8, 16, 32, 64, 128, 256, 300, 300]
    [dropped] = core.facts_of(facts.NotificationsDropped)
    assert dropped.count == 1 and GIVE_UP_SECONDS <= dropped.at - began < GIVE_UP_SECONDS + 300
    assert core.state.notifications.channels["ops"].dropped == 1


def test_a_flood_is_slowed_to_summaries_that_lose_no_count_and_hold_up_no_other_user(core):
    messages, failed = [], None
    for count in range(3 * MAX_KEPT):
        number = run(core, int(count == 20), notify="ops")
        failed = number if count == 20 else failed
        messages += told(core)
    assert len(messages) == BURST_MESSAGES
    run(core, user="bob", notify="ops")
    assert told(core) == [["succeeded"]]
    outbox = core.state.notifications.channels["ops"].outboxes["ada"]
    assert (outbox.waiting, len(outbox.kept)) == (3 * MAX_KEPT - BURST_MESSAGES, MAX_KEPT)
    core.advance(SECONDS_A_MESSAGE)
    assert deliver(core)[0].experiment == failed
    assert outbox.waiting == 0


def test_a_replay_finds_only_what_was_not_sent_and_a_restore_finds_nothing(core):
    run(core)
    core.command(commands.SetNotifyDefault(Notify("ops")), ADA)
    run(core)
    deliver(core)
    unsent = run(core)
    replayed = State()
    for fact in core.facts:
        apply(replayed, fact)
    for state in (replayed, snapshot.load(snapshot.dump(core.state))):
        assert [each.experiment for each in state.notifications.channels["ops"].outboxes["ada"].kept] == [
            unsent
        ]
    apply(replayed, facts.TimelineStarted(core.now, "restored", restored=True))
    assert replayed.notifications.channels == {} and "ada" in replayed.notifications.defaults
