"""Thousands of short jobs on a real node, which prefetches them."""

import os
import signal
from collections import Counter
from itertools import accumulate

import pytest

from tests.support.cluster import Cluster
from tests.support.waiting import until
from tests.support.work import gate, output, reach

SLOTS = 2
SCRIPT = 'echo "start $ROTA_INDEX $ROTA_ATTEMPT" >> "$MARKS"; {work}; echo "end $ROTA_INDEX $ROTA_ATTEMPT" >> "$MARKS"'


@pytest.fixture(scope="module")
def small(broker, tmp_path_factory):
    with Cluster(
        tmp_path_factory.mktemp("prefetch"),
        "--cpus",
        str(SLOTS),
        broker=broker,
        env={"ROTA_LOST_SECONDS": "18"},
    ) as cluster:
        yield cluster


class Grid:
    def __init__(self, cluster, folder, count, work=":"):
        self.client, self._file = cluster.client, folder / "marks"
        self._file.touch()
        job = {
            "command": SCRIPT.format(work=work),
            "shell": "sh",
            "count": count,
            "env": {"MARKS": str(self._file)},
        }
        self.id = self.client.submit({"jobs": {"a": job}}).id

    def logged(self):
        return [line.split() for line in self._file.read_text().splitlines()]

    def starts(self):
        return Counter(int(index) for what, index, _ in self.logged() if what == "start")

    def events(self, name):
        return self.client.events(self.id, type=name)

    def has(self, name):
        return next(iter(self.events(name)), None)

    def counts(self):
        return self.client.show(self.id, limit=1).counts


def test_each_job_runs_once_and_within_the_slots_though_the_agent_and_the_processor_are_killed(
    small, tmp_path
):
    grid = Grid(small, tmp_path, 2000)
    for role, after in (("agent", 200), ("processor", 600)):
        pid = small.json("status")["processes"][role]
        until(lambda after=after: len(grid.starts()) > after, 120)
        os.kill(pid, signal.SIGKILL)
    assert small.client.wait(grid.id, 240).counts == {"succeeded": 2000}
    assert grid.has("job.lined_up")
    assert grid.starts() == Counter(range(2000))
    assert max(accumulate(1 if what == "start" else -1 for what, *_ in grid.logged())) <= SLOTS
    assert small.json("audit")["violations"] == []


def test_jobs_prefetched_behind_a_long_job_are_returned_and_cost_no_attempt(small, tmp_path):
    slow = f"[ $((ROTA_INDEX % 100)) != 50 ] || [ -e {tmp_path / 'hurry'} ] || sleep 2"
    grid = Grid(small, tmp_path, 1000, slow)
    until(lambda: grid.has("job.left_line"), 120)
    (tmp_path / "hurry").touch()
    assert small.client.wait(grid.id, 120).state == "succeeded"
    assert {len(job.attempts) for job in small.client.show(grid.id).jobs} == {1}
    assert grid.starts() == Counter(range(1000))


def test_pause_and_cancel_reach_prefetched_jobs_and_the_journal_knows_all_that_ran(small, tmp_path):
    grid = Grid(small, tmp_path, 100_000)
    until(lambda: grid.has("job.lined_up"))
    small.client.pause(grid.id)
    assert set(grid.counts()) <= {"succeeded", "paused"}
    small.client.unpause(grid.id)
    before = len(grid.starts())
    until(lambda: len(grid.starts()) > before + 200)
    small.client.cancel(grid.id)
    assert small.client.wait(grid.id, 60).state == "cancelled"
    started = {int(event.data["job"].rpartition(".")[2]) for event in grid.events("attempt.started")}
    assert set(grid.starts()) <= started
    assert set(grid.starts().values()) == {1}
    assert small.json("audit")["violations"] == []


def test_a_node_that_returns_from_being_lost_starts_no_attempt_twice(small, tmp_path):
    """The node has been silent for so long that it asks for a sync before it returns its prefetched jobs."""
    agent = small.json("status")["processes"]["agent"]
    grid = Grid(small, tmp_path, 1500)
    until(lambda: grid.has("job.lined_up"))
    os.kill(agent, signal.SIGSTOP)
    try:
        until(lambda: small.client.nodes()[0].state == "lost", 120, interval=0.5)
    finally:
        os.kill(agent, signal.SIGCONT)
    assert small.client.wait(grid.id, 120).counts == {"succeeded": 1500}
    assert set(Counter(tuple(line) for line in grid.logged()).values()) == {1}


def test_a_job_that_finished_while_its_node_was_lost_does_not_run_again(small, tmp_path):
    client, agent = small.client, small.json("status")["processes"]["agent"]
    ending = f"""echo '{{"loss": 2}}' >> $ROTA_METRICS_FILE; echo done; touch $ROTA_OUTPUT_DIR/x {tmp_path}/ended"""
    job = {"command": f"{gate(tmp_path / 'go')}; {ending}", "persist": True}
    ref = f"{client.submit({'jobs': {'a': job}}).id}/a"
    reach(client, ref, "running")
    os.kill(agent, signal.SIGSTOP)
    try:
        (tmp_path / "go").touch()
        until(lambda: client.nodes()[0].state == "lost" and (tmp_path / "ended").exists(), 120, interval=0.5)
    finally:
        os.kill(agent, signal.SIGCONT)
    found = reach(client, ref, "succeeded")
    assert [(attempt.reason, attempt.exit_code) for attempt in found.attempts] == [("exit", 0)]
    assert (found.metrics, output(client, ref)) == ({"loss": 2}, "done\n")
    assert len(list(client.events(ref, type="outputs.stored"))) == 1
    assert small.json("audit")["violations"] == []
