"""`rota up` and `rota down` with the embedded broker, as a user meets them."""

import json
import os
import signal
import socket
import stat
import subprocess
import urllib.error
import urllib.request

import psutil
import pytest

from tests.support.cluster import Cluster
from tests.support.waiting import free_port, until

HELD = 'echo started >> "$ROTA_OUTPUT_DIR/marks"; echo before; until [ -e "$GO" ]; do sleep 0.05; done; echo after'


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    # The home's path has a space and a non-ASCII character, as real ones do.
    with Cluster(tmp_path_factory.mktemp("up") / "my café", "--cpus", "8") as started:
        yield started


def hold(cluster, name, ending=""):
    """Start a job that runs until the returned file exists."""
    go = cluster.work / name
    job = {"command": HELD + ending, "env": {"GO": str(go)}}
    submitted = cluster.client.submit({"jobs": {"main": job}})
    until(lambda: cluster.client.job(f"{submitted}/main").state == "running", message=cluster.logs)
    until(lambda: submitted.logs("main") == b"before\n", message=cluster.logs)
    return submitted, go


def lives(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def one_sentence(done, *words):
    assert "Traceback" not in done.stderr
    last = done.stderr.splitlines()[-1]
    assert all(word in last for word in words), done.stderr


def test_status_names_the_cluster_and_its_processes(own):
    status = own.json("status")
    assert status["url"] == own.url
    assert status["dashboard_url"] == f"{own.url}/#token={own.token}"
    assert status["position"] > 0 and status["leader"]
    assert set(status["processes"]) == {"kafka", "processor", "gateway", "agent"}
    assert all(map(lives, status["processes"].values()))
    with urllib.request.urlopen(status["metrics_url"]) as response:
        assert b"rota_" in response.read()


def test_secrets_are_in_private_files_and_on_no_command_line(own):
    secrets = json.loads((own.home / "secrets.json").read_text())
    hidden = [secrets["admin_token"], secrets["agent_token"], *secrets["passwords"].values()]
    holders = [
        path
        for path in own.home.rglob("*")
        if path.is_file()
        and "data" not in path.parts
        and any(word.encode() in path.read_bytes() for word in hidden)
    ]
    assert own.home / "client.json" in holders
    assert {stat.S_IMODE(path.stat().st_mode) for path in holders} == {0o600}
    pids = own.json("status")["processes"]
    for pid in (*pids.values(), psutil.Process(pids["agent"]).ppid()):
        assert not any(word in " ".join(psutil.Process(pid).cmdline()) for word in hidden)
    on_the_node = " ".join(psutil.Process(pids["agent"]).environ().values())
    assert secrets["admin_token"] not in on_the_node and secrets["passwords"]["server"] not in on_the_node


def test_kcat_reads_the_journal_as_an_operator_and_nothing_without_credentials(own):
    own.client.submit({"name": "seen-by-kcat", "jobs": {"main": {"command": "true"}}}).wait(60)
    config = own.work / "kcat.conf"
    config.write_text(own.rota("kafka-config", "--role", "operator").stdout)
    kcat = ["kcat", "-C", "-t", "rota.journal", "-e", "-q"]
    lines = subprocess.run(
        [*kcat, "-F", config], capture_output=True, check=True, timeout=60
    ).stdout.splitlines()
    facts = [fact for line in lines for fact in json.loads(line).get("facts", [])]
    assert any(fact["type"] == "experiment.submitted.v1" and "seen-by-kcat" in str(fact) for fact in facts)

    servers = own.json("kafka-config")["bootstrap.servers"]
    anonymous = subprocess.run([*kcat, "-b", servers, "-m", "1"], capture_output=True, timeout=60)
    assert anonymous.returncode != 0 and anonymous.stdout == b""
    with pytest.raises(urllib.error.HTTPError, match="401") as refusal:
        urllib.request.urlopen(f"{own.url}/v1/experiments")
    refusal.value.close()
    one_sentence(own.rota("ls", env={"ROTA_TOKEN": "wrong"}, status=2), "token")


def test_everything_listens_on_loopback_alone(own):
    for pid in own.json("status")["processes"].values():
        listening = [found for found in psutil.Process(pid).net_connections() if found.status == "LISTEN"]
        assert all(found.laddr.ip.endswith("127.0.0.1") for found in listening)


def test_a_second_up_on_one_home_is_refused_and_harms_nothing(own):
    before = own.json("status")["processes"]
    for flags in (["--detach"], []):
        one_sentence(own.rota("up", "--port", "0", *flags, status=2), "already up", "rota down")
    assert own.json("status")["processes"] == before


def test_every_job_runs_once_although_each_role_is_killed(own):
    marks = own.work / "marks"
    gate = own.work / "gate"
    command = f'echo $ROTA_INDEX >> "{marks}"; until [ -e "{gate}" ]; do sleep 0.05; done; sleep 0.2'
    submitted = own.client.submit({"jobs": {"work": {"command": command, "count": 60}}})
    until(marks.exists)
    own.kill("processor")
    gate.touch()
    until(lambda: len(marks.read_text().split()) > 16, message=own.logs)
    for role in ("gateway", "agent", "kafka"):
        own.kill(role)
    assert submitted.wait(150).state == "succeeded"
    assert sorted(map(int, marks.read_text().split())) == list(range(60))
    assert own.json("audit")["violations"] == []


def test_history_and_running_tasks_outlive_down(own):
    finished = own.client.submit({"jobs": {"main": {"command": "echo one; echo two >&2; exit 3"}}})
    finished.wait(60)
    questions = [
        ("show", f"{finished}/main", "--json"),
        ("show", finished, "--json"),
        ("logs", f"{finished}/main"),
    ]
    answers = [own.rota(*question).stdout for question in questions]
    running, go = hold(own, "go-while-down", "; exit 7")
    url, pids = own.url, own.json("status")["processes"]

    assert own.json("down")["stopped"]
    assert not any(map(lives, pids.values()))
    one_sentence(own.rota("ls", status=3), "cannot be reached", "rota up")
    assert not own.json("down")["stopped"]
    go.touch()
    own.up("--cpus", "9")

    assert own.url == url
    assert own.json("nodes")[0]["cpus"] == 9
    assert [own.rota(*question).stdout for question in questions] == answers
    job = running.wait(60).jobs[0]
    assert (job.exit_code, len(job.attempts)) == (7, 1)
    assert running.logs("main") == b"before\nafter\n"


def test_a_killed_supervisor_leaves_a_home_that_up_and_down_recover(start_cluster):
    own = start_cluster()

    def kill_supervisor():
        pids = list(filter(None, own.json("status")["processes"].values()))
        supervisor = psutil.Process(pids[0]).ppid()
        os.kill(supervisor, signal.SIGKILL)
        until(lambda: not lives(supervisor))
        return pids

    running, _ = hold(own, "never")
    orphans = kill_supervisor()
    own.up()
    assert not any(map(lives, orphans))
    assert own.client.job(f"{running}/main").state == "running"

    assert own.json("down", "--cancel") == {"stopped": True, "cancelled": [running.id]}
    elsewhere = '{"url": "https://elsewhere.invalid", "token": "mine"}'
    (own.home / "client.json").write_text(elsewhere)
    own.up()
    assert own.client.experiment(running.id).state == "cancelled"
    assert (own.home / "client.previous.json").read_text() == elsewhere

    orphans = kill_supervisor()
    assert own.json("down")["stopped"]
    assert not any(map(lives, orphans))


def test_a_revoked_admin_token_does_not_lock_the_owner_out(start_cluster):
    cluster = start_cluster("--no-agent")
    leaked = cluster.token
    other = cluster.client.create_token("ann", "admin").token
    own_id = next(
        token["id"] for token in cluster.json("token", "list") if token["user"] not in ("ann", "agent")
    )
    cluster.rota("token", "revoke", own_id, env={"ROTA_TOKEN": other})
    cluster.down()
    one_sentence(cluster.rota("up", "--detach", "--port", "0", status=2), "revoked", "`rota up` again")
    cluster.up()
    assert cluster.token != leaked and cluster.client.status().role == "admin"


def test_in_the_foreground_ctrl_c_stops_everything(broker, tmp_path):
    cluster = Cluster(tmp_path, broker=broker)
    try:
        up = cluster.spawn("up", "--port", "0", "--no-agent", "--json", stdout=subprocess.PIPE)
        pids = json.loads(up.stdout.readline())["processes"]
        assert (pids["kafka"], pids["agent"]) == (None, None)
        up.send_signal(signal.SIGINT)
        assert up.wait(60) == 0
        assert not lives(pids["processor"]) and not lives(pids["gateway"])

        forgotten = cluster.rota("up", "--detach", "--port", "0", env={"ROTA_KAFKA": ""}, status=2)
        one_sentence(forgotten, cluster.kafka.servers, "give --kafka again")
    finally:
        cluster.close()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--port", "{taken}"], ["is in use", "--port"]),
        (["--port", "0", "--metrics-port", "{taken}"], ["is in use", "--metrics-port"]),
        (["--port", "many"], ["--port", "'many'"]),
        (["--memory", "8"], ["memory", "8G"]),
        (["--listen", "host:1"], ["listen", "--port"]),
        (["--kafka", "nowhere"], ["HOST:PORT"]),
        (
            ["--tls-certificate", "missing.pem", "--tls-key", "missing.key", "--port", "0"],
            ["missing.pem", "PEM"],
        ),
    ],
)
def test_what_cannot_start_says_why_and_starts_nothing(tmp_path, flags, words):
    cluster = Cluster(tmp_path)
    with socket.create_server(("127.0.0.1", free_port())) as taken:
        flags = [flag.format(taken=taken.getsockname()[1]) for flag in flags]
        one_sentence(cluster.rota("up", "--detach", *flags, status=2), *words)
    assert not (cluster.home / "run.json").exists()


def test_a_role_that_refuses_to_start_stops_the_others(broker, tmp_path):
    cluster = Cluster(tmp_path, broker=broker)
    refused = cluster.rota("up", "--detach", "--port", "0", "--blobs", "nosuch://place", status=2)
    one_sentence(refused, "The gateway process did not start", "blobs")
    assert not any(map(lives, (cluster.pid(role) for role in ("processor", "gateway", "agent"))))
