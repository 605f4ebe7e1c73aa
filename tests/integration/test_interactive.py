"""`rota run -it`, `attach`, `exec`, `forward`, `stack` and `signal`, as a user types them."""

import json
import os
import random
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from urllib.request import Request, urlopen

import pytest

from rota.sdk.client import Client
from rota.sdk.errors import Refused
from tests.support.docs import run_page
from tests.support.terminal import FOREGROUND, Terminal
from tests.support.waiting import free_port, until
from tests.support.work import FOR_EVER, cancel_all, output, printed, reach, running, submit

BASH = ("--", "bash", "--norc")
ECHO_SERVER = """
import os, socketserver
class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        while data := self.request.recv(65536):
            self.request.sendall(data)
server = socketserver.ThreadingTCPServer(("127.0.0.1", int(os.environ["ROTA_PORT_ECHO"])), Echo)
print("listening", flush=True)
server.serve_forever()
"""
COOKIE_SERVER = """
import http.server, os
class Show(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.headers["Cookie"].encode())
server = http.server.HTTPServer(("127.0.0.1", int(os.environ["ROTA_PORT_WEB"])), Show)
print("listening", flush=True)
server.serve_forever()
"""


@pytest.fixture
def client(cluster):
    yield cluster.client
    cancel_all(cluster.client)


def serving(client, script, port):
    job = running(client, [sys.executable, "-c", script], ports=[port])
    printed(client, job, "listening")
    return job


def last_job(client):
    return client.experiment("last").jobs[0]


def test_a_shell_has_its_size_job_control_and_exit_code(cluster, client):
    with Terminal(cluster, "run", "-it", *BASH) as terminal:
        terminal.enter("stty size", "^24 100$")
        terminal.resize(30, 120)
        terminal.enter("until stty size | grep 120; do sleep 0.05; done", "^30 120$")
        terminal.enter("sh -c 'echo asleep; exec sleep 600'", "^asleep$")
        terminal.type("\x1a")
        terminal.shows("Stopped")
        terminal.enter("clear; fg", r"\Ash -c")
        until(lambda: terminal.type("\x03") or terminal.text.rstrip().endswith(("#", "$")), interval=0.5)
        terminal.enter("echo é$((6 * 7))", "^é42$")
        terminal.enter("exit 7", "^exit$")
        assert terminal.exit_status() == 7
    job = last_job(client)
    assert (job.state, job.exit_code, job.tty) == ("failed", 7, True)
    assert "é42" in output(client, job.id)


def test_vi_edits_a_file_and_top_draws_the_screen(cluster, client):
    with Terminal(cluster, "run", "-it", *BASH) as terminal:
        terminal.enter("busybox vi note.txt", "- note.txt 1/1")
        terminal.type("ifrom a job\x1b")
        terminal.shows(r"- note.txt \[Modified\]")
        terminal.type(":wq\r")
        terminal.enter("clear; cat note.txt", r"\Afrom a job$")
        terminal.enter("busybox top", r"PID\s+PPID")
        terminal.type("q")
        terminal.enter("exit 0", "^exit$")
        assert terminal.exit_status() == 0


def test_standard_input_passes_byte_for_byte_with_its_end(cluster, client):
    data = random.Random(1).randbytes(5_000_000) + b"\r\n~.\x04\x00"
    done = cluster.rota("run", "-i", "--", "cat; echo apart >&2", input=data, text=False)
    assert done.stdout == data
    assert b"apart" in done.stderr
    assert cluster.rota("run", "-i", "--", "wc", "-l", input="a\nb\n").stdout == "2\n"
    assert cluster.rota("run", "-i", "--", "wc", "-c").stdout == "0\n"
    assert cluster.json("run", "-i", "--", "exit 3", status=3)["exit_code"] == 3


def test_a_missing_program_is_named(cluster, client):
    done = cluster.rota("run", "-i", "--", "no-such-program", "x", status=None)
    assert done.returncode != 0
    assert "no-such-program" in done.stderr
    done = cluster.rota("exec", running(client), "--", "no-such-program", "x", status=125)
    assert "no-such-program" in done.stderr


def test_a_waiting_terminal_says_why_and_ctrl_c_cancels_it(cluster, client):
    running(client, gpus=4)
    with Terminal(cluster, "run", "-it", "--gpus", "1", *BASH) as terminal:
        terminal.shows(r"is queued\. .*GPU")
        terminal.type("\x03")
        assert terminal.exit_status() == 130
    assert last_job(client).state == "cancelled"


@pytest.mark.parametrize("leaving", ["escape", "TERM", "KILL", "closed window"])
def test_attach_returns_to_the_same_shell(cluster, client, leaving):
    with Terminal(cluster, "run", "-it", *BASH) as terminal:
        terminal.enter("kept=$((6 * 7)); echo set$kept", "^set42$")
        if leaving == "escape":
            terminal.type("\r~.")
            terminal.shows("rota attach")
        elif leaving == "closed window":
            terminal.hang_up()
        else:
            terminal.process.send_signal(signal.Signals[f"SIG{leaving}"])
        assert (terminal.exit_status() if leaving in ("escape", "TERM") else terminal.process.wait(30)) != 0
    with Terminal(cluster, "attach", "last") as terminal:
        terminal.shows("^set42$")
        terminal.enter("exit $kept", "^exit$")
        assert terminal.exit_status() == 42


def test_a_second_client_takes_over(cluster, client):
    with Terminal(cluster, "run", "-it", *BASH) as first:
        first.wait_for_prompt()
        with Terminal(cluster, "attach", "last") as second:
            first.shows("Another client has attached")
            assert first.exit_status() == 125
            second.enter("exit 0", "^exit$")
            assert second.exit_status() == 0


def test_a_terminal_is_cancelled_only_while_nobody_is_attached(cluster, client):
    with Terminal(cluster, "run", "-it", "--detach-timeout", "3s", *BASH) as terminal:
        terminal.enter("sleep 5; echo still$((1 + 1))", "^still2$")
        terminal.type("\r~.")
        terminal.exit_status()
    assert "attached" in reach(client, last_job(client).id, "cancelled").message


def test_cancelling_ends_an_idle_shell_and_restores_the_terminal(cluster, client):
    with Terminal(cluster, "run", "-it", "--grace", "10m", *BASH) as terminal:
        terminal.wait_for_prompt()
        client.cancel("last")
        terminal.shows("was cancelled")
        assert terminal.exit_status() != 0


def test_exec_shares_the_jobs_folder_variables_and_gpus(cluster, client):
    show = 'echo "$PWD $COLOUR $CUDA_VISIBLE_DEVICES $ROTA_OUTPUT_DIR"'
    job = running(client, f"{show}; {FOR_EVER}", env={"COLOUR": "red"}, gpus=2)
    printed(client, job, "red")
    done = cluster.rota("exec", job, "--", f"{show}; echo apart >&2; exit 9", status=9)
    assert (done.stdout, done.stderr) == (output(client, job), "apart\n")
    assert cluster.rota("exec", job, "-i", "--", "wc", "-c", input="abc").stdout == "3\n"
    assert cluster.rota("exec", job, "--", "wc", "-c", input="abc").stdout == "0\n"
    found = cluster.json("exec", job, "--env", "A=b c", "--", "printenv", "A")
    assert found == {"job": job, "rank": 0, "node": "node", "exit_code": 0, "stdout": "b c\n", "stderr": ""}
    assert "apart" not in output(client, job)
    assert "printenv" in cluster.rota("events", job).stdout


def test_exec_opens_a_shell_that_ends_with_the_job(cluster, client):
    job = running(client)
    with Terminal(cluster, "exec", job, "-it", *BASH) as terminal:
        pid = terminal.enter("setsid sleep 600 & sleep 0.2; echo left $(pgrep -nx sleep)", r"^left (\d+)")[1]
        client.cancel(job)
        terminal.shows("has ended")
        assert terminal.exit_status() != 0
    until(lambda: not os.path.exists(f"/proc/{pid}/cwd"))


def test_ctrl_c_reaches_a_command_without_a_terminal(cluster, client):
    script = "trap 'echo caught; exit 5' INT; echo ready; while :; do sleep 0.05; done"
    process = cluster.spawn("exec", running(client), "--", script, wrapper=FOREGROUND)
    until(lambda: "ready" in process.log_file.read_text())
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 5
    assert "caught" in process.log_file.read_text()


def test_a_job_that_is_not_running_says_what_it_is(cluster, client):
    holder = running(client, gpus=4)
    queued = submit(client, main={"command": "true", "gpus": 1}).id
    ended = submit(client, main={"command": "true"}).wait(60).id
    assert "without -i or -t" in cluster.rota("attach", holder, status=125).stderr
    assert "has only rank 0" in cluster.rota("exec", holder, "--rank", "1", "--", "true", status=125).stderr
    client.pause(holder)
    reach(client, holder, "paused")
    for ref, said in ((holder, "is paused"), (queued, "is queued"), (ended, "has ended")):
        for command in (("exec", "--", "true"), ("attach",), ("forward",), ("stack",), ("signal", "USR1")):
            done = cluster.rota(command[0], ref, *command[1:], status=None)
            assert done.returncode != 0
            assert said in done.stderr, command


def test_only_the_owner_and_admins_may_enter(cluster, client):
    tokens = {name: client.create_token(name) for name in ("owner", "stranger")}
    tokens["viewer"] = client.create_token("owner", role="viewer")
    owner, *others = (Client(cluster.url, each.token) for each in tokens.values())
    job = running(owner, ports=["web"], stdin=True)
    for other in others:
        signalling = partial(other.signal, name=10)
        for enter in (other.exec, other.attach, other.forward, other.stack, signalling):
            with pytest.raises(Refused) as refusal:
                enter(job)
            assert refusal.value.status == 403
        other.http.close()
    for allowed in (owner, client):
        with allowed.exec(job, "echo in") as process:
            assert process.communicate() == (b"in\n", b"")
    entries = client.http.call("GET", "/v1/events", list, ref=job, type="rota.rank.entered.v1")
    assert {(each["data"]["actor"], each["data"]["node"], each["data"]["command"]) for each in entries} == {
        (user, "node", "echo in") for user in ("owner", client.status().user)
    }
    with owner, owner.exec(job, FOR_EVER) as process, owner.forward(job) as forwarded:
        client.revoke_token(tokens["owner"].id)
        for connection in (process, forwarded):
            with pytest.raises(Refused) as refusal:
                connection.wait()
            assert refusal.value.status == 401


def test_a_stalled_reader_blocks_only_its_own_command(client, tmp_path):
    job = running(client)
    script = f"cd {tmp_path}; for n in $(seq 400); do head -c 100000 /dev/zero; echo $n > new; mv new n; done"
    with client.exec(job, script) as stalled:
        until(lambda: (tmp_path / "n").exists() and int((tmp_path / "n").read_text()) >= 10)
        for _ in range(5):
            with client.exec(job, "echo free") as other:
                assert other.communicate()[0] == b"free\n"
        assert int((tmp_path / "n").read_text()) < 20
        assert len(stalled.communicate()[0]) == 40_000_000


def echoed(port, data):
    with socket.create_connection(("127.0.0.1", port)) as connection, connection.makefile("rb") as replies:
        threading.Thread(
            target=lambda: (connection.sendall(data), connection.shutdown(socket.SHUT_WR))
        ).start()
        return replies.read()


def test_forward_carries_any_protocol_until_ctrl_c(cluster, client):
    job, port = serving(client, ECHO_SERVER, "echo"), free_port()
    process = cluster.spawn(
        "forward", job, "echo", "--port", port, "--json", stdout=subprocess.PIPE, wrapper=FOREGROUND
    )
    assert json.loads(process.stdout.readline())["url"] == f"http://127.0.0.1:{port}"
    payloads = [b"\0" + random.Random(n).randbytes(3_000_000) for n in range(5)] + [b"PING\r\n", b"GET /x"]
    with ThreadPoolExecutor(7) as threads:
        assert list(threads.map(lambda data: echoed(port, data), payloads)) == payloads
    assert "choose another" in cluster.rota("forward", job, "--port", port, status=2).stderr
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 0


def test_forward_leads_only_to_a_declared_port_and_ends_with_the_job(cluster, client):
    assert "declares no port" in cluster.rota("forward", running(client), status=2).stderr
    job = running(client, ports=["web", "debug"])
    assert "name one of web, debug" in cluster.rota("forward", job, status=2).stderr
    assert "name one of web, debug" in cluster.rota("forward", job, "ssh", status=2).stderr
    port = free_port()
    process = cluster.spawn("forward", job, "web", "--port", port)
    until(lambda: "Forwarding" in process.log_file.read_text())
    with socket.create_connection(("127.0.0.1", port)):
        until(lambda: "$ROTA_PORT_WEB" in process.log_file.read_text())
    client.cancel(job)
    assert process.wait(30) == 0
    assert "has ended" in process.log_file.read_text()


def test_a_jobs_page_never_gets_the_session_cookie(cluster, client):
    signing_in = Request(f"{cluster.url}/v1/session", b"", {"Authorization": f"Bearer {cluster.token}"})
    with urlopen(signing_in) as response:
        session = response.headers["Set-Cookie"].partition(";")[0]
    with (
        client.forward(serving(client, COOKIE_SERVER, "web")) as forwarded,
        urlopen(Request(forwarded.url, headers={"Cookie": f"a=1; {session}; b=2"})) as response,
    ):
        assert response.read() == b"a=1; b=2"


def test_a_signal_reaches_its_handler_and_spares_the_pipeline(cluster, client):
    script = (
        "from signal import *; signal(SIGUSR1, lambda *_: print('saved')); print('ready'); pause(); pause()"
    )
    job = running(client, f'{sys.executable} -uc "{script}" | cat')
    printed(client, job, "ready")
    assert f"Sent USR1 to {job}" in cluster.rota("signal", job, "sigusr1").stdout
    printed(client, job, "saved")
    assert "USR1" in cluster.rota("events", job).stdout
    assert "pause" in cluster.rota("signal", job, "STOP", status=None).stderr
    assert "NOPE" in cluster.rota("signal", job, "NOPE", status=None).stderr
    assert client.job(job).state == "running"
    cluster.json("signal", job, "KILL")
    assert reach(client, job, "failed").exit_code == 137


def test_stack_says_when_no_python_runs(cluster, client):
    assert "No Python process" in cluster.rota("stack", running(client), status=1).stderr


def test_the_manuals_page_runs(cluster, client):
    said = run_page(cluster, "interactive.md")
    assert [text for text in ("2\n", "in warmup\n", "saved\n", "FROM PYTHON 0") if text not in said] == []
