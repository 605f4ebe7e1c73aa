"""Streams into jobs under TLS, with two nodes and two gateways, through restarts and at their limits."""

import contextlib
import random
import sys
import threading
from urllib.error import URLError
from urllib.request import urlopen

import pytest

from rota.sdk.client import Client
from rota.sdk.errors import Refused, Unreachable
from tests.support.authority import own_certificate
from tests.support.cluster import Cluster
from tests.support.terminal import Terminal
from tests.support.waiting import free_port, until
from tests.support.work import cancel_all, printed, running

HUNG_GANG = """\
import os, pathlib, time

arrived = pathlib.Path(__file__).with_name("arrived")

def barrier():
    (arrived / os.environ["RANK"]).touch()
    while len(os.listdir(arrived)) < int(os.environ["WORLD_SIZE"]):
        time.sleep(600)

def load_batch():
    time.sleep(600)

arrived.mkdir(exist_ok=True)
print("started", flush=True)
if os.environ["RANK"] == "2":
    load_batch()
barrier()
"""


@pytest.fixture(scope="module")
def pair(broker, tmp_path_factory):
    """The nodes `node` and `far`, of which only `far` also knows the gateway at `second_url`."""
    folder = tmp_path_factory.mktemp("pair")
    own = own_certificate(folder / "tls", "IP:127.0.0.1")
    tls = ("--tls-certificate", own.certificate, "--tls-key", own.key)
    flags = ("--cpus", "4", "--label", "at=node", "--listen", "127.0.0.1", "--tls-authority", own.authority)
    with Cluster(folder, *flags, *tls, broker=broker) as cluster:
        port = free_port()
        cluster.second_url = f"https://127.0.0.1:{port}"
        own_flags = ("--port", port, "--gateway-dir", folder / "gateway", "--max-user-streams", "2")
        cluster.second = cluster.spawn("gateway", *own_flags, *tls)
        gateways = f"{cluster.url},{cluster.second_url}"
        cluster.add_agent(
            "far", "--cpus", "4", "--label", "at=far", "--gateway", gateways, "--max-streams", "4"
        )
        with Client(cluster.second_url, cluster.token, authority=cluster.authority) as cluster.second_client:

            def is_up():
                with contextlib.suppress(Unreachable):
                    return cluster.second_client.nodes()

            until(is_up, message=cluster.second.log_file.read_text)
            yield cluster


@pytest.fixture
def client(pair):
    yield pair.client
    cancel_all(pair.client)


def test_a_shell_lives_through_restarts_of_every_role(pair, client):
    with Terminal(pair, "run", "-it", "--label", "at=node", "--", "bash", "--norc") as terminal:
        terminal.enter("kept=alive", "kept=alive")
        for role in ("gateway", "agent", "processor"):
            pair.kill(role)
            terminal.type(f"echo $kept after {role}\r")
            terminal.shows(f"alive after {role}$")
    pair.kill("agent")
    with Terminal(pair, "attach", "last") as terminal:
        terminal.shows("alive after processor")
        terminal.enter("exit ${#kept}", "^exit$")
        assert terminal.exit_status() == 5


@pytest.mark.parametrize("entry", ["exec", "attach"])
def test_no_byte_is_lost_or_repeated_across_restarts(pair, client, entry):
    data, received, victims = random.Random(1).randbytes(12_000_000), bytearray(), ["gateway", "agent"]
    if entry == "exec":
        process = client.exec(running(client, labels={"at": "node"}), "cat")
    else:
        process = client.attach(running(client, "cat", stdin=True, labels={"at": "node"}))
    with process:
        threading.Thread(target=lambda: (process.write(data), process.close_stdin()), daemon=True).start()
        for _, chunk in process.output():
            received += chunk
            if victims and len(received) > 8_000_000 // len(victims):
                pair.kill(victims.pop())
    assert (process.exit_code, victims) == (0, [])
    assert received == data


def test_a_forwarded_port_works_again_after_restarts(pair, client):
    server = "echo served > index.html; busybox httpd -p 127.0.0.1:$ROTA_PORT_WEB; echo ready; sleep 600"
    job = running(client, f"cd $ROTA_OUTPUT_DIR; {server}", ports=["web"], labels={"at": "node"})
    printed(client, job, "ready")

    def page():
        with contextlib.suppress(URLError, OSError), urlopen(forwarded.url, timeout=30) as response:
            return response.read()

    with client.forward(job) as forwarded:
        for role in ("gateway", "agent"):
            pair.kill(role)
            assert until(page) == b"served\n"


def test_either_gateway_reaches_a_node_that_knows_it(pair, client):
    job = running(client, labels={"at": "far"})
    for each in (client, pair.second_client):
        with each.exec(job, "echo $ROTA_NODE") as process:
            assert process.communicate()[0] == b"far\n"
    with pytest.raises(Unreachable, match="lists this one in --gateway"):
        pair.second_client.exec(running(client, labels={"at": "node"}), "true")


def test_streams_are_limited_for_each_user_and_node(pair, client):
    job = running(client, labels={"at": "far"})
    with contextlib.ExitStack() as streams:
        for each, limit in ((pair.second_client, "max_user_streams"), (client, "--max-streams")):
            for _ in range(2):
                streams.enter_context(each.exec(job, "cat"))
            with pytest.raises(Refused, match=limit) as refusal:
                each.exec(job, "cat")
            assert refusal.value.status == 429

    def enters_again():
        with contextlib.suppress(Refused), pair.second_client.exec(job, "true") as process:
            return process.wait() == 0

    until(enters_again)


def test_stack_shows_which_rank_is_not_in_the_barrier(pair, client):
    (pair.work / "train.py").write_text(HUNG_GANG)
    job = running(client, [sys.executable, str(pair.work / "train.py")], ranks=4, cpus=2)
    for rank in range(4):
        until(lambda: b"started" in b"".join(client.logs(job, rank=rank)))  # noqa: B023
    found = until(lambda: len((stacks := client.stack(job)).stacks) == 2 and stacks)
    assert found.problems == []
    assert [(each.frames[0].function, [thread.rank for thread in each.threads]) for each in found.stacks] == [
        ("load_batch", [2]),
        ("barrier", [0, 1, 3]),
    ]
    assert {thread.node for each in found.stacks for thread in each.threads} == {"node", "far"}
    first, second = pair.rota("stack", job).stdout.strip().split("\n\n")
    assert first.startswith("rank 2 on") and "load_batch  train.py:" in first
    assert second.startswith("ranks 0-1, 3 on")
    assert len(pair.json("stack", job, "--rank", "3")["stacks"]) == 1
    assert pair.rota("exec", job, "--rank", "3", "--", "echo $RANK").stdout == "3\n"


def test_stack_says_what_to_change_where_ptrace_is_refused(pair, client):
    # py-spy may not attach to a process that is not dumpable, unless it has this capability.
    wrapper = ("setpriv", "--bounding-set", "-sys_ptrace")
    pair.add_agent("strict", "--cpus", "1", "--label", "at=strict", wrapper=wrapper)
    script = "import ctypes, time; ctypes.CDLL(None).prctl(4, 0); print('ready', flush=True); time.sleep(600)"
    job = running(client, [sys.executable, "-c", script], labels={"at": "strict"})
    printed(client, job, "ready")
    assert "cap_sys_ptrace" in pair.rota("stack", job, status=1).stderr
