"""What people try first, by habit from other tools, through the command line and the shared cluster."""

import subprocess
import sys

import pytest

from rota.schemas import views
from tests.support.waiting import until
from tests.support.work import cancel_all, gate, output, printed

TRAIN = """
import signal, subprocess, sys, time
worker = subprocess.Popen(["sleep", "600"], stdout=subprocess.DEVNULL)
def save(*_):
    time.sleep(0.5)
    print("saved" if worker.poll() is None else "the worker is dead", flush=True)
    sys.exit(0)
signal.signal(signal.Signals[sys.argv[1]], save)
print("up", flush=True)
time.sleep(600)
"""


@pytest.fixture(autouse=True)
def client(cluster):
    yield cluster.client
    cancel_all(cluster.client)


def test_each_line_copies_each_file_to_its_own_backup(cluster, tmp_path):
    names = ["a b", "$(touch ran)"]
    for name in names:
        (tmp_path / name).write_text(name)
    for command in (["cp", "{}", "{}.bak"], ["cat {}.bak > '{}.copy'"]):
        cluster.rota("run", "--each-line", "-", "--", *command, input="\n".join(names), cwd=tmp_path)
    found = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert found == {name + end: name for name in names for end in ("", ".bak", ".copy")}


def test_progress_bars_are_seen_while_their_jobs_run(cluster, tmp_path):
    command = f"printf '\\r50%%'; {gate(tmp_path / 'go')}"
    run = cluster.spawn("run", "--count", "2", "--cpus", "0.1", command, stdout=subprocess.PIPE)
    assert {run.stdout.readline(), run.stdout.readline()} == {b"[main.0] 50%\n", b"[main.1] 50%\n"}
    (tmp_path / "go").touch()
    assert (run.stdout.read(), run.wait(60)) == (b"", 0)


def test_a_program_that_prints_into_tee_saves_with_its_worker_alive(cluster, client, tmp_path):
    (tmp_path / "train.py").write_text(TRAIN)
    command = f"{sys.executable} train.py %s | tee log"
    warn = ("--time-limit", "300s", "--warn-signal", "USR1", "--warn-before", "297s")
    assert cluster.rota("run", *warn, command % "SIGUSR1", cwd=tmp_path).stdout == "up\nsaved\n"
    cluster.rota("run", "-d", "--stop-target", "main", "--grace", "5m", command % "SIGTERM", cwd=tmp_path)
    printed(client, "last/main", "up")
    client.cancel("last")
    client.wait("last", 60)
    assert output(client, "last/main") == (tmp_path / "log").read_text() == "up\nsaved\n"


@pytest.mark.parametrize(
    ("content", "command", "status", "cause"),
    [
        (b"#!/bin/bash\r\necho hi\r\n", "./job.sh", 125, "'./job.sh' has Windows line ends"),
        (b"#!/usr/bin/env bash\r\necho hi\r\n", "./job.sh", 127, "'./job.sh' has Windows line ends"),
        (b"\xef\xbb\xbf#!/bin/bash\necho hi\n", "./job.sh", 125, "byte-order mark"),
        (b"echo hi\n", "./job.sh", 125, "has no #! line"),
        (b"#!/usr/bin/env pythno\n", "./job.sh --fast", 127, "the interpreter 'pythno'"),
    ],
)
def test_run_names_why_a_script_cannot_run(cluster, tmp_path, content, command, status, cause):
    (tmp_path / "job.sh").write_bytes(content)
    (tmp_path / "job.sh").chmod(0o755)
    assert cause in cluster.rota("run", command, cwd=tmp_path, status=status).stderr


def test_dropped_metrics_are_explained_while_the_job_runs_and_after(cluster, client, tmp_path):
    (tmp_path / "lines").write_text('{"val": {"loss": 0.5}}\n[1, 2]\nloss: 3\nloss: 4\n')
    cluster.rota("run", "-d", f'cat lines >> "$ROTA_METRICS_FILE"; {gate("go")}', cwd=tmp_path)
    (live,) = until(lambda: [text for each in client.job("last/main").attempts for text in each.warnings])
    assert "1 line with a list" in live and "2 lines not in JSON" in live and "first: line 3" in live
    (tmp_path / "go").touch()
    client.wait("last", 60)
    job = client.job("last/main")
    assert (job.metrics, job.attempts[-1].warnings) == ({"val/loss": 0.5}, [live])
    for ref in ("last", "last/main"):
        assert "2 lines not in JSON" in cluster.rota("show", ref).stdout


def test_text_that_stays_as_typed_is_warned_of_once_however_it_is_submitted(cluster, client):
    done = cluster.rota("run", "--env", "DATA=/x:$DATA", "--", "printenv", "DATA")
    assert (done.stdout, done.stderr.count("warning: --env DATA: '$DATA' stays as typed")) == (
        "/x:$DATA\n",
        1,
    )
    document = {"jobs": {"a": {"command": "true", "grid": {"n": ["1", "7..10"]}}}}
    (warning,) = client.submit(document).warnings
    assert warning.startswith("jobs.a.grid.n: '7..10'")
    assert client.http.call("POST", "/v1/experiments", views.Submitted, document).warnings == [warning]
