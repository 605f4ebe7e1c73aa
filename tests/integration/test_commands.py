"""The commands, as processes, against the shared cluster."""

import csv
import json
import os
import pty
import signal
import subprocess

import pytest

from tests.support.docs import ROOT, run_page
from tests.support.waiting import free_port, until
from tests.support.work import FOR_EVER, cancel_all, finish, gate, reach, submit

ESCAPE = "\x1b]0;title\x07"


@pytest.fixture(autouse=True)
def client(cluster):
    yield cluster.client
    cancel_all(cluster.client)


def test_run_streams_exact_bytes_and_exits_as_the_command_did(cluster):
    done = cluster.rota(
        "run", "--env", "V=3.10", r"printf '\377\376\0 %s ' $V; pwd >&2; exit 7", status=7, text=False
    )
    assert done.stdout == b"\xff\xfe\0 3.10 %s\n" % bytes(cluster.work)
    assert cluster.rota("logs", "last", text=False).stdout == done.stdout
    assert cluster.rota("logs", "last/main", "-f", text=False).stdout == done.stdout
    job = cluster.json("show", "last/main")
    assert (job["state"], job["reason"], job["exit_code"]) == ("failed", "exit", 7)


def test_run_says_why_a_job_did_not_start(cluster):
    done = cluster.rota("run", "--workdir", "/no/such/folder", "--", "true", status=125)
    assert "/no/such/folder" in done.stderr


def test_each_line_makes_a_job_of_each(cluster):
    done = cluster.rota("run", "--each-line", "-", "--", "echo", "got", input="a b\r\n\r\n$(c)\n")
    assert sorted(done.stdout.splitlines()) == ["[main.0] got a b", "[main.1] got $(c)"]
    assert cluster.rota("logs", "last").stdout == "[main.0] got a b\n[main.1] got $(c)\n"


def test_ctrl_c_detaches_and_wait_times_out_and_cancel_ends_it(cluster, client):
    run = cluster.spawn("run", f"echo up; {FOR_EVER}", stdout=subprocess.PIPE, preexec_fn=_default_interrupt)
    assert run.stdout.readline() == b"up\n"
    run.send_signal(signal.SIGINT)
    assert run.wait(30) == 130
    experiment = client.experiment("last").id
    assert f"rota cancel {experiment}" in run.log_file.read_text()
    assert cluster.json("wait", "last", "--timeout", "0.1", status=124)["state"] == "running"
    cluster.rota("pause", experiment)
    reach(client, f"{experiment}/main", "paused")
    assert f"rota unpause {experiment}" in cluster.rota("show", experiment).stdout
    cluster.rota("unpause", experiment)
    cluster.rota("set", experiment, "priority=3")
    assert client.job("last/main").priority == 3
    cluster.rota("cancel", experiment)
    assert cluster.json("wait", experiment, status=1)["state"] == "cancelled"


def _default_interrupt():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a test run in the background ignores it


def test_a_failed_experiment_says_what_failed_and_what_to_do(cluster, client):
    experiment = submit(
        client, g={"command": "echo it broke; exit $(( ROTA_INDEX == 24 ? 3 : 0 ))", "count": 25}
    )
    shown = cluster.rota("wait", experiment, status=1).stdout
    assert "24 succeeded, 1 failed" in shown and f"rota logs {experiment}/g.24" in shown
    assert "g.24 node exit code 3 it broke" in " ".join(shown.split())
    cluster.rota("wait", f"{experiment}/g.0")


def test_wait_draws_progress_in_a_terminal(cluster, client, tmp_path):
    report = 'echo \'{"progress": 0.5}\' >> "$ROTA_METRICS_FILE"'
    experiment = submit(client, train={"command": f"{report}; {gate(tmp_path / 'go')}"})
    ours, theirs = pty.openpty()
    wait = cluster.spawn("wait", experiment, stderr=theirs, env={"TERM": "xterm"})
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal:
        drawn = b""
        while b"50%" not in drawn:
            drawn += terminal.read(4096)
        (tmp_path / "go").touch()
        assert wait.wait(60) == 0
    assert "░".encode() in drawn and b"1 running" in drawn
    assert "\x1b" not in wait.log_file.read_text()


def test_users_text_stays_text(cluster, client):
    report = 'echo \'{"loss": -1.5}\' >> "$ROTA_METRICS_FILE"'
    job = finish(client, g={"command": f"{report} # {ESCAPE}", "grid": {"v": ["=1+1", ESCAPE]}})["g.1"]
    for command in (("show", "last"), ("show", job.id), ("results", "last"), ("events", "last")):
        printed = cluster.rota(*command).stdout
        assert "\x07" not in printed and "\\x07" in printed, command
    rows = list(csv.reader(cluster.rota("results", "last", "--csv").stdout.splitlines()))
    assert rows[:2] == [["name", "state", "v", "loss"], ["g.0", "succeeded", "'=1+1", "-1.5"]]


def test_code_is_shipped_and_rerun_uses_the_original(cluster, client, tmp_path):
    (tmp_path / "exp.yaml").write_text("code: .\njobs: {a: {command: cat data; touch $ROTA_OUTPUT_DIR/made}}")
    (tmp_path / "data").write_text("first")
    first = cluster.json("submit", tmp_path / "exp.yaml", "--wait")
    (tmp_path / "data").write_text("second")
    again = cluster.json("rerun", first["id"])["id"]
    assert client.wait(again, 60).name == "exp"
    assert cluster.rota("logs", again).stdout == "first"
    made = os.path.join(first["jobs"][0]["output_dir"], "made")
    assert os.path.exists(made)
    cluster.rota("rm", first["id"])
    until(lambda: not os.path.exists(made))


def test_filters_and_the_past(cluster, client):
    blocker = submit(client, j={"command": FOR_EVER, "gpus": 4})
    reach(client, f"{blocker}/j", "running")
    waiting = client.submit({"project": "past", "jobs": {"j": {"command": "true", "gpus": 1}}})
    then = client.status().position
    blocker.cancel()
    waiting.wait(60)
    assert [
        (found["id"], found["state"]) for found in cluster.json("ls", "--project", "past", "--at", then)
    ] == [(waiting.id, "queued")]
    assert cluster.json("ls", "--project", "past", "--state", "failed", "--since", "1h") == []
    assert cluster.json("why", f"{waiting}/j", "--at", then)["state"] == "queued"
    assert cluster.json("nodes", "--at", then)[0]["free"]["gpus"] == 0
    assert "queued" in cluster.rota("show", waiting, "--at", then).stdout
    events = map(
        json.loads, cluster.rota("events", waiting, "--from", then + 1, "--json").stdout.splitlines()
    )
    assert "rota.attempt.started.v1" in [event["type"] for event in events]
    usage = list(
        csv.DictReader(
            cluster.rota("usage", "--by", "project", "--project", "past", "--csv").stdout.splitlines()
        )
    )
    assert [(row["project"], row["attempts"]) for row in usage] == [("past", "1")]
    assert cluster.json("audit")["violations"] == []


def test_readings_of_a_job_and_a_node(cluster, client):
    ref = f"{submit(client, j={'command': FOR_EVER})}/j"
    until(lambda: list(client.resources(ref)))
    assert (
        int(next(csv.DictReader(cluster.rota("resources", ref, "--csv").stdout.splitlines()))["memory_bytes"])
        > 0
    )
    assert "MEMORY" in cluster.rota("resources", "--node", "node", "--since", "1m").stdout


def test_watch_prints_each_change_and_a_closed_pipe_is_quiet(cluster, client):
    watch = cluster.spawn("ls", "--watch", "--json", "--project", "watched", stdout=subprocess.PIPE)
    assert json.loads(watch.stdout.readline()) == []
    experiment = client.submit({"project": "watched", "jobs": {"j": {"command": FOR_EVER}}})
    assert json.loads(watch.stdout.readline())[0]["id"] == experiment.id
    watch.stdout.close()
    experiment.cancel()
    assert (watch.wait(30), watch.log_file.read_text()) == (141, "")


def test_every_other_method_of_the_sdk(cluster, client, tmp_path):
    text = 'jobs: {a: {command: "echo \'{\\"loss\\": 2, \\"step\\": 1}\' >> $ROTA_METRICS_FILE"}}'
    (tmp_path / "exp.yaml").write_text(text)
    experiment, again = (client.submit(tmp_path / "exp.yaml", key="same-twice") for _ in range(2))
    assert experiment.id == again.id
    experiment.wait(60)
    assert client.source(experiment.id) == text
    assert [point.value for point in until(lambda: client.curves(f"{experiment}/a").get("loss"))] == [2]
    assert next(client.watch(experiment.id))["experiment"]["state"] == "succeeded"
    assert next(client.watch())["cluster"]["nodes"][0]["name"] == client.cluster().nodes[0].name
    assert {message["type"] for message in client.watch_resources(experiment.id)} <= {"resources"}
    assert (
        next(client.events(experiment.id, type="job.ended", newest_first=True)).subject == f"{experiment}/a"
    )


def test_long_lists_come_in_pages_and_wait_gives_up(client):
    experiment = submit(client, g={"command": "true", "count": 2500, "gpus": 99})
    assert [job.name for job in client.jobs(experiment.id)] == [f"g.{index}" for index in range(2500)]
    with pytest.raises(TimeoutError, match="still queued"):
        experiment.wait(0)


def test_tokens_and_policy(cluster):
    created = cluster.json("token", "create", "cli-bo", "--role", "viewer")
    as_bo = {"ROTA_TOKEN": created["token"]}
    cluster.rota("ls", env=as_bo)
    cluster.rota("policy", "set", "weight=9", "--user", "cli-bo", env=as_bo, status=2)
    cluster.rota("policy", "set", "default_memory=2G", "--user", "cli-bo")
    assert "default_memory=2G" in cluster.rota("policy", "show", "--user", "cli-bo").stdout
    cluster.rota("policy", "set", "default_memory=", "--user", "cli-bo")
    assert created["id"] in cluster.rota("token", "list").stdout
    cluster.rota("token", "revoke", created["id"])
    assert "token" in cluster.rota("ls", env=as_bo, status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["show", "999999"], 2, "999999"),
        (["logs", "999999/a", "-f"], 2, "999999"),
        (["cancel", "../nodes"], 2, "not a reference"),
        (["ls", "--since", "soon"], 2, "not a time"),
        (["ls", "--state", "faild"], 2, "failed"),
        (["drain", "nowhere"], 2, "nowhere"),
        (["policy", "set", "max_gpu=1"], 2, "max_gpus"),
    ],
)
def test_a_mistake_gets_one_sentence(cluster, arguments, status, said):
    done = cluster.rota(*arguments, status=status)
    assert (done.stdout, done.stderr.count("\n")) == ("", 1) and said in done.stderr


def test_a_gateway_that_is_down_is_passed_over(cluster):
    dead = f"http://127.0.0.1:{free_port()}"
    cluster.rota("nodes", env={"ROTA_URL": f"{dead},{cluster.url}", "ROTA_TOKEN": cluster.token})


def test_completion_knows_references(cluster, client):
    experiment = submit(client, train={"command": "true"})
    typed = {"_ROTA_COMPLETE": "bash_complete", "COMP_WORDS": f"rota logs {experiment}/t", "COMP_CWORD": "2"}
    assert cluster.rota(env=typed).stdout == f"plain,{experiment}/train\n"


@pytest.mark.parametrize(
    ("page", "said"),
    [
        ("quickstart.md", ["hello\n", "the loss diverged", "trained with 0.1"]),
        ("experiment-file.md", ["--lr 0.1 --fold 4"]),
        ("commands.md", ["[main.1] got b c"]),
        ("python.md", ["succeeded\nb'hi\\n'\ntry.2 {'x': '2'}\n1\n2\n3\nsucceeded"]),
    ],
)
def test_the_manual_works(cluster, page, said):
    printed = run_page(cluster, page)
    assert all(text in printed for text in said), printed


def test_the_examples_work(cluster, client):
    sweep, batch = (client.submit(ROOT / f"examples/{name}/{name}.yaml") for name in ("sweep", "batch"))
    assert (sweep.wait(90).state, batch.wait(90).counts) == ("succeeded", {"succeeded": 3})
    assert b"y = 3.0x -1.0" in sweep.logs("report")
