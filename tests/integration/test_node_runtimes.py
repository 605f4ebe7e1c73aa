"""One suite for the three runtimes: a process, a new container, and a container that is already up."""

import os
import signal
import uuid

import psutil
import pytest

from rota.agents.keeper.launch import keeper_pid
from rota.schemas.messages.reports import TaskEnded, TaskStarted
from tests.support.docker import IMAGE
from tests.support.node import Node, processes_with, wait_for

RUNTIMES = ("process", "image", "container")


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """A folder that every runtime sees at the same path."""
    folder = tmp_path_factory.mktemp("shared")
    folder.chmod(0o777)
    return folder


@pytest.fixture(scope="module")
def node(broker, docker_engine, shared, tmp_path_factory):
    container = docker_engine.up("worker", binds=[f"{shared}:{shared}"])
    folder = tmp_path_factory.mktemp("node")
    with Node(broker.fresh(), folder, "--allow-mount", shared, env=docker_engine.env) as running:
        yield running
    docker_engine.client.remove_container(container, force=True)


@pytest.fixture(scope="module")
def run_in(node, shared):
    def run(runtime, *commands, memory_bytes=0, **launch):
        shape = {"runtime": runtime, "memory_bytes": memory_bytes}
        if runtime == "image":
            launch |= {"image": IMAGE, "mounts": [f"{shared}:{shared}"]}
        elif runtime == "container":
            shape["container"] = "worker"
        return node.run(*commands, shape=shape, launch=launch)

    return run


@pytest.fixture(params=RUNTIMES)
def run(request, run_in, node):
    yield lambda *commands, **options: run_in(request.param, *commands, **options)
    assert not node.wanted, "the test left a job running"


@pytest.fixture
def nap():
    """A unique number of seconds to sleep, by which the sleeping process can be found."""
    return f"300.{uuid.uuid4().int % 10**9}"


@pytest.fixture
def gate(shared):
    return shared / uuid.uuid4().hex


def sleepers(nap):
    return [process for process in processes_with(nap) if process.info["cmdline"] == ["sleep", nap]]


def test_tasks_run_in_order_and_a_failure_ends_the_rank(run):
    job = run(
        "echo $ROTA_TASK > $ROTA_OUTPUT_DIR/first", "cat $ROTA_OUTPUT_DIR/first; exit 137", "echo never"
    )
    assert (job.outcome, job.log) == (("exit", 137), b"t0\n")
    assert [(report.task, report.exit_code) for report in job.reports(TaskEnded)] == [(0, 0), (1, 137)]
    assert (job.output_dir / "first").read_text() == "t0\n"


def test_a_list_runs_as_it_is(run):
    assert run(["printf", "%s|", "a 'b'", "", "$HOME"]).log == b"a 'b'||$HOME|"


def test_output_is_the_same_bytes_in_the_same_order_and_variables_arrive_as_typed(run):
    typed = {"code": "a\n'b' $c", "stop": "é", "pid": "010"}
    job = run(
        r"""printf '\377\376\000'; echo after >&2; printf '%s|' "$code" "$stop" "$pid"; cat"""
        """; echo '{"loss": 0.25}' >> $ROTA_METRICS_FILE""",
        env=typed,
    )
    assert job.log == b"\xff\xfe\x00after\n" + "a\n'b' $c|é|010|".encode()
    assert job.ended().metrics == {"loss": 0.25}


def test_a_missing_program_or_folder_fails_the_job_naming_the_path_and_the_node(run):
    for command, launch, path in (
        (["/no/program"], {}, "/no/program"),
        ("true", {"workdir": "/no/dir"}, "/no/dir"),
    ):
        job = run(command, **launch)
        ended = job.ended()
        reason = "declined" if launch and job.start.shape.runtime == "process" else "start_error"
        assert (ended.reason, ended.exit_code, ended.log_bytes) == (reason, None, 0)
        assert path in ended.message and "n1" in ended.message


@pytest.mark.parametrize("command", ["""sh -c 'sh -c "sleep NAP; true" & wait'""", "setsid sleep NAP & wait"])
def test_cancelling_leaves_no_descendant(run, node, nap, command):
    job = run(command.replace("NAP", nap), grace=300.0)
    node.until(lambda: sleepers(nap))
    assert job.stop().outcome == ("cancelled", 143)
    assert not processes_with(nap)


def test_a_rank_ends_only_when_what_it_left_behind_has_gone(run, nap, gate):
    stubborn = f"""(env -i setsid sh -c 'trap "" TERM; echo > {gate}; exec sleep {nap}' &)"""
    assert run(f"{stubborn}; {wait_for(gate)}", grace=0.3).outcome == ("exit", 0)
    assert not processes_with(nap)


def test_a_handler_runs_to_its_end_though_its_shell_has_died(run):
    train = (
        """sh -c 'trap "sleep 0.6; echo saved; exit 0" TERM; echo up; while :; do sleep 300 & wait; done'"""
    )
    job = run(f"{train} && echo ok", grace=300.0).printed("up")
    assert (job.stop().outcome, job.log) == (("cancelled", 143), b"up\nsaved\n")


def test_kill_follows_the_stop_signal_after_the_grace(run):
    command = "trap 'echo asked' INT; echo up; while :; do sleep 0.05; done"
    job = run(command, stop_signal="INT", grace=1.5).printed("up")
    assert job.stop("preempted").outcome == ("preempted", 137)
    assert job.log.startswith(b"up\nasked\n") and job.ended().elapsed >= 1.5


def test_a_warning_comes_before_the_time_limit(run, node):
    train = "sh -c \"trap 'echo warned' USR1; echo up; while :; do sleep 0.05 & wait; done\" && echo ok"
    job = run(train, time_limit=3.0, warn_signal="USR1", warn_before=1.0)
    assert job.outcome == ("timeout", 143)
    assert job.log == b"up\nwarned\n" and job.ended().elapsed >= 3


@pytest.fixture
def script(shared):
    def write(content, mode=0o755):
        path = shared / f"{uuid.uuid4().hex}.sh"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        path.chmod(mode)
        return str(path)

    return write


@pytest.mark.parametrize("command", ["TRAIN | cat", "TRAIN & wait", "setsid TRAIN | cat"])
def test_a_warning_kills_no_process_that_has_no_handler(run_in, script, command):
    train = script("#!/bin/sh\nsleep 300 &\ntrap 'kill $! && echo saved; exit' USR1\nwait\n")
    command = command.replace("TRAIN", train) + "; echo after"
    launch = {"time_limit": 300.0, "warn_signal": "USR1", "warn_before": 297.0}
    jobs = [run_in(runtime, command, **launch) for runtime in RUNTIMES]
    assert [(job.outcome, job.log) for job in jobs] == [(("exit", 0), b"saved\nafter\n")] * 3


COORDINATOR = """#!/bin/sh
sh -c 'trap "echo worker stopped; exit" TERM; echo up; while :; do sleep NAP & wait; done' &
worker=$!
trap 'sleep 0.7; kill -0 $worker $! && echo saved; exit 0' TERM
setsid sleep NAP &
wait
"""


@pytest.mark.parametrize(
    ("command", "code"), [(["MAIN"], 0), ("MAIN | cat && echo next", 143), ("MAIN & wait", 143)]
)
def test_a_main_process_alone_is_asked_to_stop_and_kill_reaches_all(run_in, node, script, nap, command, code):
    main = script(COORDINATOR.replace("NAP", nap))
    command = command.replace("MAIN", main) if isinstance(command, str) else [main]
    jobs = [run_in(runtime, command, stop_target="main", grace=300.0) for runtime in RUNTIMES]
    node.until(lambda: len(sleepers(nap)) == 6)
    for job in [job.printed("up").stop() for job in jobs]:
        assert (job.outcome, job.log) == (("cancelled", code), b"up\nsaved\n")
    assert not processes_with(nap)


def test_workers_beside_the_main_process_are_spared_until_the_grace_is_over(run_in, script, nap):
    loop = f"while :; do sleep {nap} & wait; done"
    worker = script(f"#!/bin/sh\ntrap 'echo worker stopped' TERM\necho up\n{loop}\n")
    main = script(f"#!/bin/sh\ntrap 'echo asked' TERM\necho ready\n{loop}\n")
    command = f"{worker} & {main}; echo next"
    jobs = [run_in(runtime, command, stop_target="main", grace=3.0) for runtime in RUNTIMES]
    for job in [job.printed("up").printed("ready").stop() for job in jobs]:
        assert (job.ended().reason, sorted(job.log.split())) == ("cancelled", [b"asked", b"ready", b"up"])
    assert not processes_with(nap)


def test_a_main_process_with_no_handler_spares_nothing(run, node, nap):
    job = run(f"setsid sleep {nap} & sleep {nap}; true", stop_target="main", grace=300.0)
    node.until(lambda: len(sleepers(nap)) == 2)
    assert job.stop().outcome == ("cancelled", 143) and not processes_with(nap)


def test_a_script_that_cannot_be_run_has_the_real_cause_named(run, script):
    windows = script("#!/bin/sh\r\nif true; then\r\necho hi\r\nfi\r\n")
    folder, name = os.path.split(windows)
    for command, cause in (
        ([windows], "Windows line ends"),
        (f"cd {folder} && A=1 ./{name} arg", "Windows line ends"),
        (["sh", windows], "Windows line ends"),
        ([script("#!/no/python\n")], "the interpreter '/no/python'"),
        ([script("#!/bin/sh\n", 0o644)], "chmod +x"),
    ):
        ended = run(command).ended()
        assert cause in ended.message and ended.exit_code != 0, (command, ended)
    sound = run(script("#!/bin/sh\nno-such-program\n")).ended()
    assert (sound.exit_code, sound.message) == (127, "")


def is_frozen(process):
    return process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_DISK_SLEEP)


def test_a_pause_stops_every_descendant_and_a_paused_rank_can_be_cancelled(run, node, nap):
    job = run(f"setsid sleep {nap} & wait", grace=300.0)
    (sleeper,) = node.until(lambda: sleepers(nap))
    job.pause()
    node.until(lambda: is_frozen(sleeper))
    job.unpause()
    node.until(lambda: not is_frozen(sleeper))
    job.pause()
    node.until(lambda: is_frozen(sleeper))
    assert job.stop().outcome == ("cancelled", 143)


def test_a_cancel_that_races_the_start_still_ends_the_rank(run, nap):
    assert run(["sleep", nap], grace=300.0).started().stop().outcome == ("cancelled", 143)
    assert run(["sleep", nap], grace=300.0).stop().ended().reason == "cancelled"
    assert not processes_with(nap)


def test_too_much_memory_ends_the_rank_as_oom(run):
    ended = run("dd if=/dev/zero of=/dev/null bs=100M count=1000000", memory_bytes=32 << 20).ended()
    assert (ended.reason, ended.exit_code) == ("oom", 137)
    assert "32M" in ended.message


def test_readings_are_of_the_rank_itself(run, node):
    job = run("dd if=/dev/zero of=/dev/null bs=50M count=1000000")

    def seen():
        ranks = [rank for sample in node.samples[-3:] for rank in sample.ranks if rank.job == job.start.job]
        return [rank for rank in ranks if rank.cpu_cores and (rank.memory_bytes or 0) >= 50 << 20]

    reading = node.until(seen)[-1]
    assert reading.memory_bytes < 70 << 20
    usage = job.stop().ended().usage
    assert usage.cpu_seconds > 0 and 50 << 20 <= usage.peak_memory_bytes < 80 << 20


def test_tasks_outlive_the_agent_with_their_exit_codes_and_whole_logs(run_in, node, gate):
    jobs = [
        run_in(runtime, f"echo before; {wait_for(gate)}; echo after", "echo next; exit 7").printed("before")
        for runtime in RUNTIMES
    ]
    keeper = keeper_pid(node.state)
    node.kill()
    gate.touch()
    psutil.Process(keeper).wait(60)  # with no agent and no task, it leaves
    node.start()
    for job in jobs:
        assert (job.outcome, job.log) == (("exit", 7), b"before\nafter\nnext\n")
        assert len(job.reports(TaskStarted)) == 2


def test_a_restarted_agent_knows_the_main_process(run_in, node, script, nap):
    job = run_in("process", [script(COORDINATOR.replace("NAP", nap))], stop_target="main", grace=300.0)
    node.until(lambda: len(sleepers(nap)) == 2)
    node.kill()
    node.start()
    assert (job.stop().outcome, job.log) == (("cancelled", 0), b"up\nsaved\n")


def test_a_restarted_agent_controls_the_tasks_that_it_finds(run_in, node, nap):
    jobs = [run_in(runtime, ["sleep", nap]) for runtime in RUNTIMES]
    node.until(lambda: len(sleepers(nap)) == 3)
    node.process.terminate()
    assert node.process.wait() == 0
    node.start()
    assert len(sleepers(nap)) == 3
    assert "is free" in run_in("container", "true").ended().message
    assert [job.stop().outcome for job in jobs] == [("cancelled", 143)] * 3


def test_when_the_keeper_dies_its_tasks_are_cleared_up_and_lost(run_in, node, nap):
    jobs = [run_in(runtime, f"echo up; setsid sleep {nap} & wait").printed("up") for runtime in RUNTIMES]
    node.until(lambda: len(sleepers(nap)) == 3)
    os.kill(keeper_pid(node.state), signal.SIGKILL)
    assert [(job.outcome, job.log) for job in jobs] == [(("node_lost", None), b"up\n")] * 3
    assert not processes_with(nap)
    assert run_in("process", "true").outcome == ("exit", 0)
