"""Terminals, `exec`, `forward` and `signal` in every runtime, as a member, with and without `--run-as`."""

import contextlib
import pwd
import random
from pathlib import Path
from urllib.request import urlopen

import pytest

from rota.sdk.client import Client
from tests.support.runtimes import AGENTS, RUNTIMES, cluster_for_runtimes
from tests.support.terminal import Terminal
from tests.support.waiting import until
from tests.support.work import FOR_EVER, cancel_all, output, printed, reach, running

USER = "daemon"


@pytest.fixture(scope="module")
def nodes(broker, docker_engine):
    with cluster_for_runtimes(broker, docker_engine) as cluster, contextlib.ExitStack() as stack:
        for kind, flags in AGENTS.items():
            cluster.add_agent(kind, "--cpus", "4", "--label", f"kind={kind}", *flags)
        token = cluster.client.create_token(USER).token
        cluster.member = stack.enter_context(Client(cluster.url, token))
        cluster.env |= {"ROTA_URL": cluster.url, "ROTA_TOKEN": token}
        yield cluster


@pytest.fixture(params=[(kind, runtime) for kind in AGENTS for runtime in RUNTIMES], ids="-".join)
def keys(nodes, request):
    kind, runtime = request.param
    yield {"labels": {"kind": kind}, **RUNTIMES[runtime]}
    cancel_all(nodes.client)


def flags_of(keys):
    runtime = [f"--{name}={value}" for name, value in keys.items() if name != "labels"]
    return [f"--label=kind={keys['labels']['kind']}", *runtime]


def processes(marker):
    """The command lines on this machine, containers included, that contain this text."""
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            found.append(file.read_bytes().replace(b"\0", b" ").decode(errors="replace"))
    return [line for line in found if marker in line]


def test_a_shell_survives_a_pause_and_gives_its_exit_code(nodes, keys):
    with Terminal(nodes, "run", "-it", *flags_of(keys), "--", "busybox", "sh") as terminal:
        terminal.enter("stty size", "^24 100$")
        terminal.resize(30, 120)
        terminal.enter("until stty size | grep 120; do sleep 0.1; done", "^30 120$")
        terminal.enter("sh -c 'echo asleep; exec sleep 600'", "^asleep$")
        job = nodes.member.experiment("last").jobs[0].id
        nodes.member.pause(job)
        reach(nodes.member, job, "paused")
        nodes.member.unpause(job)
        reach(nodes.member, job, "running")
        terminal.type("\x03")
        terminal.enter("echo status $?", "^status 130$")
        terminal.enter("busybox top", r"PID\s+PPID")
        terminal.type("q")
        terminal.wait_for_prompt()
        terminal.type("exit 7\r")
        assert terminal.exit_status() == 7
    assert "asleep" in output(nodes.member, job)


def test_cancelling_ends_an_idle_shell(nodes, keys):
    with Terminal(nodes, "run", "-it", "--grace", "10m", *flags_of(keys), "--", "sh") as terminal:
        terminal.enter("sleep 601 &", r"\$ sleep|# sleep")
        until(lambda: processes("sleep 601"))
        nodes.member.cancel("last")
        terminal.shows("was cancelled")
        assert terminal.exit_status() != 0
    until(lambda: not processes("sleep 601"))


def test_standard_input_passes_byte_for_byte(nodes, keys):
    data = random.Random(1).randbytes(3_000_000)
    command = ("--", "cat; echo apart >&2; exit 3")
    done = nodes.rota("run", "-i", *flags_of(keys), *command, input=data, text=False, status=3)
    assert done.stdout == data
    assert b"apart" in done.stderr


def test_exec_runs_where_the_job_does_and_ends_with_it(nodes, keys):
    show = 'echo "$(id -u) $PWD $COLOUR $ROTA_OUTPUT_DIR $(readlink /proc/self/ns/mnt)"'
    job = running(nodes.member, f"{show}; {FOR_EVER}", env={"COLOUR": "red"}, **keys)
    printed(nodes.member, job, "red")
    done = nodes.rota("exec", job, "-i", "--", f"{show}; cat >&2; exit 9", input="apart", status=9)
    assert (done.stdout, done.stderr) == (output(nodes.member, job), "apart")
    if keys["labels"]["kind"] == "run-as":
        assert done.stdout.startswith(f"{pwd.getpwnam(USER).pw_uid} ")
    assert "no-such" in nodes.rota("exec", job, "--", "no-such", "x", status=125).stderr

    with nodes.member.exec(job, "trap '' HUP; echo up; sleep 602") as abandoned:
        next(abandoned.output())
    until(lambda: not processes("sleep 602"))

    with Terminal(nodes, "exec", job) as terminal:
        terminal.enter("setsid sleep 603 & stty size", "24 100$")
        until(lambda: processes("sleep 603"))
        nodes.member.cancel(job)
        terminal.shows("has ended")
        assert terminal.exit_status() != 0
    until(lambda: not processes("sleep 603"))


def test_a_port_is_forwarded_and_a_signal_is_delivered(nodes, keys):
    script = """
        cd $ROTA_OUTPUT_DIR; echo served > index.html
        busybox httpd -p 127.0.0.1:$ROTA_PORT_WEB
        trap 'echo caught' USR1; echo ready; while :; do sleep 0.1; done
    """
    job = running(nodes.member, script, ports=["web"], **keys)
    printed(nodes.member, job, "ready")
    with nodes.member.forward(job, "web") as forwarded, urlopen(forwarded.url) as response:
        assert response.read() == b"served\n"
    nodes.rota("signal", job, "USR1")
    printed(nodes.member, job, "caught")
    nodes.rota("signal", job, "KILL")
    assert reach(nodes.member, job, "failed").exit_code == 137
