"""A node through restarts, reboots, copies of its folder, a full disk and the loss of Kafka."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid

import psutil
import pytest
from msgspec.structs import replace

from rota.agents.keeper.launch import end_keeper, keeper_pid
from rota.schemas.messages.orders import SetTimeLimit
from rota.schemas.messages.reports import TaskEnded, TaskStarted
from rota.streams.kafka.topics import ensure_topics
from tests.support.brokers import Brokers
from tests.support.cluster import NODE
from tests.support.disks import small_disk
from tests.support.node import Node, processes_with, wait_for
from tests.support.waiting import until


@pytest.fixture(scope="module")
def node(broker, tmp_path_factory):
    with Node(broker.fresh(), tmp_path_factory.mktemp("node")) as running:
        yield running


@pytest.fixture
def nap():
    return f"300.{uuid.uuid4().int % 10**9}"


def reboot(node):
    """Simulate a reboot while the agent is down: kill every task, and give the state store an older boot id."""
    end_keeper(node.state)
    state_store = node.state / "private" / "ledger"
    header, rest = state_store.read_text().split("\n", 1)
    state_store.write_text(json.dumps({**json.loads(header), "boot": "earlier"}) + "\n" + rest)


def test_after_a_crash_of_the_machine_nothing_that_may_have_run_is_started(node, tmp_path):
    running = node.run("echo up; sleep 300").printed("up")
    incarnation = node.incarnation
    node.kill()
    unknown = node.run(f"touch {tmp_path}/ran")  # its intent may have been lost with the page cache
    reboot(node)
    node.start()
    assert running.outcome == unknown.outcome == ("node_lost", None)
    assert "restarted" in running.ended().message and running.log == b"up\n"
    assert not (tmp_path / "ran").exists() and node.incarnation == incarnation
    assert node.run("true").outcome == ("exit", 0)


def test_after_a_clean_stop_and_a_reboot_new_ranks_start(node):
    running = node.run("sleep 300").started()
    node.process.terminate()
    node.process.wait()
    ordered, cancelled = node.run("true"), node.run("true").stop()
    reboot(node)
    node.start()
    assert (running.outcome, ordered.outcome) == (("node_lost", None), ("exit", 0))
    assert cancelled.outcome == ("cancelled", None) and not cancelled.reports(TaskStarted)


def test_an_unrelated_process_with_a_lost_tasks_pid_is_left_alone(node):
    job = node.run("echo $$; exec sleep 300").printed("\n")
    pid = int(job.log_so_far())
    node.kill()
    end_keeper(node.state)

    def start_with_that_pid():
        with open("/proc/sys/kernel/ns_last_pid", "w") as last:
            last.write(str(pid - 1))
        process = subprocess.Popen(["sleep", "300"], start_new_session=True)
        if process.pid == pid:
            return process
        process.kill()
        process.wait()
        return None

    unrelated = until(start_with_that_pid)
    try:
        node.start()
        assert job.outcome == ("node_lost", None)
        assert unrelated.poll() is None
    finally:
        unrelated.kill()
        unrelated.wait()


def test_a_pause_and_a_time_limit_outlast_the_agent_and_paused_time_is_not_counted(node, nap):
    limited = node.run(["sleep", nap], launch={"time_limit": 1.5}).started()
    limited.pause()
    (sleeper,) = processes_with(nap)
    node.until(lambda: sleeper.status() == psutil.STATUS_STOPPED)
    clock = node.run("sleep 300", launch={"time_limit": 2.0}).started()
    node.kill()
    node.start()
    assert clock.outcome == ("timeout", 143)
    assert sleeper.status() == psutil.STATUS_STOPPED
    limited.unpause()
    assert limited.outcome == ("timeout", 143) and limited.ended().elapsed >= 1.5


@pytest.mark.parametrize("told_by", ["order", "sync"])
def test_a_changed_time_limit_comes_by_an_order_or_with_a_restarted_agents_sync(node, told_by):
    job = node.run("sleep 300", launch={"time_limit": 3600.0}).started()
    start = node.wanted[job.key].start
    start.launch = replace(start.launch, time_limit=2.0)
    if told_by == "order":
        node.order(SetTimeLimit(*job.key, 2.0))
    else:
        node.kill()
        node.start()
    assert job.outcome == ("timeout", 143)


def test_a_task_that_ended_in_time_is_no_timeout_because_the_agent_came_back_late(node, tmp_path):
    job = node.run(wait_for(tmp_path / "go"), launch={"time_limit": 2.0}).started()
    limit_at = time.monotonic() + 2
    node.kill()
    (tmp_path / "go").touch()
    until(lambda: time.monotonic() > limit_at and not keeper_pid(node.state))
    node.start()
    assert job.outcome == ("exit", 0)


def test_killing_the_agent_in_a_burst_starts_no_task_twice_and_loses_no_exit(node, tmp_path):
    started_tasks = tmp_path / "marks"
    started_tasks.touch()
    command = f"echo $ROTA_EXPERIMENT/$ROTA_TASK | tee -a {started_tasks}"
    jobs = []
    for burst in range(3):
        before = len(started_tasks.read_text().split())
        jobs += [node.run(command, command) for _ in range(40)]
        until(
            lambda wanted=before + 1 + 20 * burst: len(started_tasks.read_text().split()) >= wanted,
            interval=0.001,
        )
        node.kill()
        node.start()
        for job in jobs:
            job.ended()
    # A task whose intent was saved but not yet handed to the keeper is lost, and has not run.
    assert {job.outcome for job in jobs} <= {("exit", 0), ("node_lost", None)}
    told = [f"{job.start.job[:-5]}/t{report.task}" for job in jobs for report in job.reports(TaskEnded)]
    assert (
        sorted(started_tasks.read_text().split())
        == sorted(told)
        == sorted(b"".join(job.log for job in jobs).decode().split())
    )
    assert all(len(job.reports(TaskEnded)) == 2 for job in jobs if job.outcome == ("exit", 0))


def test_tasks_and_their_output_do_not_wait_for_a_frozen_agent(node, tmp_path):
    job = node.run(f"{wait_for(tmp_path / 'go')}; head -c 3000000 /dev/zero; touch {tmp_path}/done").started()
    node.process.send_signal(signal.SIGSTOP)
    (tmp_path / "go").touch()
    until((tmp_path / "done").exists)
    node.process.send_signal(signal.SIGCONT)
    assert job.log == bytes(3_000_000)


def test_a_second_agent_on_one_folder_is_refused(node):
    second = node.spawn()
    assert second.wait(60) == 2
    assert f"Another agent is using {node.state}" in second.log_file.read_text()
    assert node.run("true").outcome == ("exit", 0)


def test_a_second_agent_with_one_name_is_refused(cluster):
    second = cluster.add_agent(NODE, wait=False)
    assert second.wait(60) == 2
    assert f"Another agent is running as {NODE}" in second.log_file.read_text()
    assert cluster.rota("run", "--", "echo", "still").stdout == "still\n"


def test_a_copied_folder_is_a_new_node_and_a_wiped_one_clears_its_leftovers(node, nap):
    node.run(["sleep", nap]).started()
    original = node.incarnation
    node.kill()
    renamed = node.spawn("--name", "other")
    assert renamed.wait(60) == 2 and "start with --name n1" in renamed.log_file.read_text()
    copy = node.folder / "copy"
    subprocess.run(["cp", "-a", node.state, copy], check=True)
    node.start(copy)
    assert node.incarnation != original and processes_with(nap)
    node.kill()
    old_keeper = psutil.Process(keeper_pid(node.state))
    shutil.rmtree(node.state)
    node.start()
    assert node.incarnation != original and not processes_with(nap)
    until(lambda: not old_keeper.is_running() or old_keeper.status() == psutil.STATUS_ZOMBIE)


def test_a_new_timeline_begins_a_new_incarnation(node, nap):
    node.run(["sleep", nap]).started()
    before = node.incarnation
    node.timeline = "restored"
    node.sync()
    node.until(lambda: node.incarnation != before)
    assert not processes_with(nap)
    assert node.run("echo hi").log == b"hi\n"


def test_a_wrong_clock_changes_no_duration(kafka, tmp_path):
    swinging = (
        "import itertools, runpy, sys, time; true, off = time.time, itertools.cycle([120, -120]);"
        "time.time = lambda: true() + next(off); del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    with Node(kafka, tmp_path, wrap=(sys.executable, "-c", swinging)) as node:
        ended = node.run("sleep 0.3", "sleep 0.3", launch={"time_limit": 100.0}).ended()
        assert (ended.reason, ended.exit_code) == ("exit", 0) and 0.5 <= ended.elapsed < 100


@pytest.fixture
def state_disk(tmp_path):
    with small_disk(tmp_path / "state", 4) as folder:
        yield folder


def test_on_a_full_disk_jobs_go_on_and_exits_are_reported(kafka, tmp_path, state_disk):
    with Node(kafka, tmp_path) as node:
        long = node.run(f"{wait_for(tmp_path / 'go')}; exit 5").started()
        flood = node.run("echo first; yes | head -c 20000000; exit 3")
        assert flood.outcome == ("exit", 3) and flood.log.startswith(b"first\ny\n")
        assert "lost to a full disk" in flood.ended().message
        node.until(lambda: not os.listdir(state_disk / "private" / "logs"))

        filler = state_disk / "filler"
        subprocess.run(f"cat /dev/zero > {filler}", shell=True, capture_output=True)
        refusal = node.until(lambda: node.run("true").ended().message)
        assert "is full" in refusal
        incarnation = node.incarnation
        node.kill()
        (tmp_path / "go").touch()
        node.start()
        assert long.outcome == ("exit", 5) and node.incarnation == incarnation
        filler.unlink()
        assert node.run("echo again").log == b"again\n"


def test_while_kafka_is_away_a_job_goes_on_and_its_log_arrives_later(tmp_path):
    with Brokers(tmp_path) as brokers:
        kafka = brokers.settings()
        ensure_topics(kafka)
        with Node(kafka, tmp_path) as node:
            flood = f"{wait_for(tmp_path / 'go')}; seq 6500000; touch {tmp_path}/done"
            job = node.run(flood).started()
            brokers.kill()
            (tmp_path / "go").touch()
            until((tmp_path / "done").exists)
            brokers.start()
            brokers.wait_until_ready()
            assert job.outcome == ("exit", 0)
            node.until(lambda: sum(len(chunk.text) for chunk in job.chunks) >= job.ended().log_bytes, 120)
            assert job.log == subprocess.check_output(["seq", "6500000"])
