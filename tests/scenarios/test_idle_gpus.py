"""`idle_gpu_timeout`, from samples through a gateway's watch to the scheduler, on the virtual clock."""

import pytest

from rota.api.ingest.idle_time import IdleTime
from rota.api.readers.idle_gpus import ACTOR, due_reports
from rota.projections.live import orders as issued
from rota.projections.live import snapshot
from rota.scheduler.explain.why import why
from rota.schemas.base.ids import Ref
from rota.schemas.journal import facts
from rota.schemas.messages import commands
from rota.schemas.messages.samples import (
    GpuProcess,
    GpuReading,
    HostReading,
    RankGpuReading,
    RankReading,
    Sample,
)
from rota.schemas.spec.policy import user_scope
from tests.support.core import Core

INTERVAL = 10
TIMED = {"gpus": 1, "idle_gpu_timeout": "10m"}


class Watched(Core):
    """A core whose nodes send a sample every `INTERVAL` to each gateway. A GPU is idle unless `loads` says not."""

    def __init__(self):
        super().__init__()
        self.gateways = [IdleTime()]
        self.loads = {}
        """By node and GPU index: the utilization, or None if it is unknown."""
        self.own_loads = {}
        self.outsiders = []
        self.muted = set()

    def run(self, minutes):
        for _ in range(round(minutes * 60 / INTERVAL)):
            for gateway in self.gateways:
                due_reports(self.state, gateway, self.now)
            self.advance(INTERVAL)
            for gateway in self.gateways:
                for name in self.state.nodes.keys() - self.muted:
                    gateway.add(self.now, self._sample(self.state.nodes[name]))
            for report in [each for one in self.gateways for each in due_reports(self.state, one, self.now)]:
                self.command(report, ACTOR)

    def _sample(self, node):
        processes = [GpuProcess(1, job=job) for job in node.ranks] + self.outsiders
        loads = {gpu.index: self.loads.get((node.name, gpu.index), 0.0) for gpu in node.inventory.gpus}
        devices = [
            GpuReading(index, "", "", utilization=load, processes=processes) for index, load in loads.items()
        ]
        ranks = []
        for job, numbers in node.ranks.items():
            attempt = self.state.attempts[job]
            for number in numbers:
                own = [
                    RankGpuReading(i, self.own_loads.get(job, loads[i])) for i in attempt.ranks[number].gpus
                ]
                ranks.append(RankReading(job, attempt.number, number, gpus=own))
        return Sample(node.name, self.state.timeline, self.now, INTERVAL, HostReading(), devices, ranks)

    @property
    def warnings(self):
        return self.facts_of(facts.IdleWarned)

    @property
    def stopped(self):
        return [fact.job for fact in self.facts_of(facts.AttemptStopping) if fact.reason == "idle"]


@pytest.fixture
def core():
    core = Watched()
    core.add_node("n1", gpus=2, cpus=8)
    return core


@pytest.mark.parametrize("gateways", [1, 2])
def test_the_key_warns_once_at_half_time_and_stops_at_the_timeout(core, gateways):
    core.gateways = [IdleTime() for _ in range(gateways)]
    core.submit({"a": TIMED, "untimed": {"gpus": 1}})
    core.run(5)
    assert not core.warnings
    core.run(5)
    [warning] = core.warnings
    assert (warning.job, warning.stops_at - warning.at, core.stopped) == ("1/a", 300, [])
    assert warning.message in why(snapshot.load(snapshot.dump(core.state)), Ref(1, "a"), core.now).summary
    core.run(1)
    assert core.stopped == ["1/a"] and len(core.warnings) == 1
    assert (
        issued.sync(core.state, core.state.nodes["n1"], None).ranks[0].stop == "cancelled"
    )  # as old agents need
    core.finish_stopping()
    assert (core.job_state("1/a"), core.facts_of(facts.AttemptEnded)[-1].reason) == ("failed", "idle")


def test_a_stop_uses_a_retry_and_the_next_attempt_starts_from_zero(core):
    core.submit({"a": TIMED | {"retries": 1}})
    core.run(11)
    core.finish_stopping()
    core.run(10)
    assert (core.job_state("1/a"), core.stopped) == ("running", ["1/a"])
    core.run(1)
    core.finish_stopping()
    assert core.job_state("1/a") == "failed"


def test_work_after_the_warning_withdraws_it(core):
    core.submit({"a": TIMED})
    core.run(10)
    core.loads["n1", 0] = 0.5
    core.run(INTERVAL / 60)
    assert core.state.attempts["1/a"].idle_warning is None and len(core.facts_of(facts.IdleCleared)) == 1
    core.loads.clear()
    core.run(10)
    assert (len(core.warnings), core.stopped) == (2, [])


def no_samples(core):
    core.muted.add("n1")
    core.run(1)
    core.muted.clear()


def one_unknown_reading(core):
    core.loads["n1", 0] = None
    core.run(INTERVAL / 60)
    core.loads.clear()


def gateway_restart(core):
    core.gateways = [IdleTime()]


def brief_pause(core):
    core.act(commands.Pause, "1/a")
    core.act(commands.Unpause, "1/a")


@pytest.mark.parametrize("interrupt", [no_samples, one_unknown_reading, gateway_restart, brief_pause])
def test_after_a_break_the_whole_timeout_and_a_new_warning_are_needed(core, interrupt):
    core.submit({"a": TIMED})
    core.run(9.5)
    interrupt(core)
    core.run(9.5)
    assert (len(core.warnings), core.stopped) == (2, [])
    core.run(1)
    assert core.stopped == ["1/a"]


def test_a_warning_lapses_when_the_readings_end(core):
    core.submit({"a": TIMED})
    core.run(6)
    core.muted.add("n1")
    core.run(15)
    assert not core.stopped and "interrupted" in core.facts_of(facts.IdleCleared)[0].message


def test_a_gateway_that_restarted_does_not_hinder_one_that_did_not(core):
    core.submit({"a": TIMED})
    core.run(4)
    core.gateways.insert(0, IdleTime())
    core.run(6.5)
    assert (len(core.warnings), core.stopped) == (1, ["1/a"])


def test_unknown_readings_staging_and_pauses_are_never_idle(core):
    core.add_node("n2", gpus=1)
    core.submit({"unknown": TIMED | {"node": "n2"}, "paused": TIMED | {"node": "n1"}})
    core.loads["n2", 0] = None
    core.act(commands.Pause, "1/paused")
    core.auto_start = False
    core.submit({"staging": TIMED})
    core.run(30)
    assert core.job_state("2/staging") == "starting" and not core.warnings


def test_old_samples_that_a_restarted_gateway_reads_again_do_not_count(core):
    core.submit({"a": TIMED})
    sample, [gateway] = core._sample(core.state.nodes["n1"]), core.gateways
    core.advance(3600)
    due_reports(core.state, gateway, core.now)
    for age in range(3600, -1, -INTERVAL):
        gateway.add(core.now - age, sample)
    assert not due_reports(core.state, gateway, core.now)


def test_a_report_that_was_delayed_is_ignored(core):
    core.submit({"a": TIMED})
    began = core.now
    core.advance(400)
    assert not core.command(commands.ReportGpuUse("1/a", 1, core.now - 60, (began, core.now - 60))).changed
    assert core.command(commands.ReportGpuUse("1/a", 1, core.now, (began, core.now))).changed


@pytest.mark.parametrize("load", [0.9, None])
def test_a_gang_is_idle_only_while_every_gpu_of_every_rank_is(core, load):
    core.add_node("n2", gpus=2)
    core.submit({"a": TIMED | {"gpus": 2, "ranks": 2}})
    core.loads["n2", 1] = load
    core.run(20)
    assert not core.warnings
    core.loads.clear()
    core.run(10.5)
    assert core.stopped == ["1/a"]


def test_on_a_shared_gpu_a_job_is_judged_by_its_own_use_if_that_is_known():
    core = Watched()
    core.add_node("n1", gpus=1)
    core.submit({name: TIMED | {"gpus": 0.25} for name in ("busy", "light", "idle", "unknown")})
    core.loads["n1", 0] = 0.6
    core.own_loads = {"1/busy": 0.59, "1/light": 0.01, "1/idle": 0.0, "1/unknown": None}
    core.outsiders = [GpuProcess(2)]
    core.run(11)
    assert not core.warnings
    core.outsiders = []
    core.run(11)
    assert core.stopped == ["1/idle"]


def test_the_policy_acts_only_once_a_job_waits_and_still_gives_notice(core):
    core.set_policy(idle_gpu_timeout=600)
    core.submit({"a": {"gpus": 2, "idle_gpu_timeout": "30d"}})
    core.run(60)
    assert not core.warnings
    core.submit({"waits": {"gpus": 1}}, user="bob")
    core.run(5)
    assert core.warnings[0].by_policy and not core.stopped
    core.run(0.5)
    core.finish_stopping()
    assert (core.stopped, core.running()) == (["1/a"], ["2/waits"])


def test_the_policy_withdraws_its_warning_if_nobody_waits_any_longer(core):
    core.set_policy(idle_gpu_timeout=600)
    core.submit({"a": {"gpus": 2, "idle_gpu_timeout": "1h"}, "waits": {"gpus": 1}})
    core.run(6)
    core.act(commands.Cancel, "1/waits")
    core.run(20)
    assert not core.stopped and "No job waits" in core.facts_of(facts.IdleCleared)[0].message
    core.run(35)
    assert core.stopped == ["1/a"] and [each.by_policy for each in core.warnings] == [True, False]


@pytest.mark.parametrize(
    "waiting",
    [
        {"cpus": 8},
        {"gpus": 1, "cpus": 8},
        {"gpus": 3},
        {"gpus": 2, "gpu_model": "H100"},
        {"gpus": 2, "node": "elsewhere"},
        {"gpus": 2, "ranks": 2},
        {"gpus": 2, "paused": True},
    ],
    ids=str,
)
def test_a_job_that_does_not_wait_for_such_a_gpu_stops_nothing(core, waiting):
    core.set_policy(idle_gpu_timeout=600)
    core.submit({"a": {"gpus": 1}})
    core.submit({"waits": waiting}, user="bob")
    core.run(11)
    assert core.running() == ["1/a"] and not core.warnings


def test_nor_does_one_that_a_quota_or_a_window_keeps_out(core):
    core.set_policy(idle_gpu_timeout=600)
    core.set_policy(user_scope("bob"), max_gpus=0)
    core.submit({"a": {"gpus": 2}})
    core.submit({"waits": {"gpus": 1, "time_limit": "1m"}}, user="bob")
    core.command(commands.ScheduleMaintenance("n1", core.now + 86_400))
    core.submit({"unlimited": {"gpus": 1}}, user="cy")
    core.run(11)
    assert not core.warnings


def test_the_policy_stops_no_more_jobs_than_are_needed(core):
    core.set_policy(idle_gpu_timeout=600)
    core.submit({"a": {"gpus": 1, "count": 2}})
    core.submit({"waits": {"gpus": 1}}, user="bob")
    core.run(11)
    core.finish_stopping()
    core.run(11)
    assert core.stopped == ["1/a.0"] and core.running() == ["1/a.1", "2/waits"]
