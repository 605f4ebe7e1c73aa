"""What needs a second node, or a gateway that goes away: gangs, labels, drains and fail-over."""

import itertools
import os
import subprocess

import pytest

from rota.sdk.client import Client
from tests.support.authority import own_certificate
from tests.support.cluster import Cluster
from tests.support.waiting import until
from tests.support.work import FOR_EVER, cancel_all, finish, gate, output, printed, reach, submit


@pytest.fixture(scope="module")
def pair(broker, tmp_path_factory):
    """A cluster behind TLS, so that the client's requests and streams are tested over TLS too."""
    folder = tmp_path_factory.mktemp("pair")
    own = own_certificate(folder / "tls", "IP:127.0.0.1")
    tls = ("--tls-certificate", own.certificate, "--tls-key", own.key, "--tls-authority", own.authority)
    with Cluster(folder, "--cpus", "4", "--listen", "127.0.0.1", *tls, broker=broker) as cluster:
        assert cluster.url.startswith("https://")
        cluster.add_agent("second", "--cpus", "4", "--label", "disk=ssd")
        yield cluster


@pytest.fixture
def client(pair):
    yield pair.client
    cancel_all(pair.client)


def nodes_of(job):
    return [rank.node for rank in job.attempts[-1].ranks]


def test_a_gang_shares_one_rendezvous_and_run_labels_each_rank(pair):
    script = "echo $RANK/$WORLD_SIZE $PET_NODE_RANK/$PET_NNODES $ROTA_NODE $MASTER_ADDR:$MASTER_PORT"
    lines = pair.rota("run", "--ranks", "2", "--placement", "spread", script).stdout.splitlines()
    first, second = sorted(line.split("] ")[1].split() for line in lines)
    assert (first[:2], second[:2]) == (["0/2", "0/2"], ["1/2", "1/2"])
    assert ({first[2], second[2]}, first[3]) == ({"node", "second"}, second[3])
    assert pair.rota("logs", "last", "--rank", "1").stdout.startswith("1/2")


def test_placements_ranges_labels_and_pins(client):
    def nodes(**keys):
        return nodes_of(finish(client, j={"command": "true", **keys})["j"])

    assert len(set(nodes(ranks=4, placement="one_node"))) == len(set(nodes(ranks=3))) == 1
    assert sorted(nodes(ranks="2..9", cpus=2)) == ["node", "node", "second", "second"]
    assert (nodes(labels={"disk": "ssd"}), nodes(node="node")) == (["second"], ["node"])


def test_a_gang_starts_whole_and_one_failed_rank_stops_the_rest(client):
    blocker = submit(client, j={"command": FOR_EVER})
    reach(client, f"{blocker}/j", "running")
    gang = submit(client, j={"command": f"[ $RANK = 1 ] && exit 9; {FOR_EVER}", "ranks": 2, "cpus": 4})
    assert client.why(f"{gang}/j").state == "queued"
    assert sum(node.free.cpus for node in client.nodes()) == 7
    blocker.cancel()
    job = gang.wait(60).jobs[0]
    assert (job.state, job.exit_code, len(job.attempts)) == ("failed", 9, 1)


def test_a_drained_node_finishes_its_job_and_gets_no_more(pair, client, tmp_path):
    running = submit(client, j={"command": gate(tmp_path / "go"), "node": "second"})
    reach(client, f"{running}/j", "running")
    pair.rota("drain", "second", "--reason", "new driver")
    row = next(line for line in pair.rota("nodes").stdout.splitlines() if line.startswith("second"))
    assert "draining" in row and "new driver" in row and f"{running}/j" in row
    waiting = submit(client, j={"command": "true", "node": "second"})
    (tmp_path / "go").touch()
    assert running.wait(60).state == "succeeded"
    until(lambda: client.node("second").state == "drained")
    assert "drain" in pair.rota("why", f"{waiting}/j").stdout
    pair.rota("undrain", "second")
    assert waiting.wait(60).state == "succeeded"
    pair.rota("drain", "--keep", "1")
    assert sorted(node.state for node in client.nodes()) == ["drained", "ready"]
    pair.rota("drain", "--keep", "2")
    assert [node.state for node in client.nodes()] == ["ready", "ready"]


def test_followers_and_requests_ride_out_a_gateway_that_is_killed(pair, client, tmp_path):
    script = f"echo $ROTA_ATTEMPT; {gate(tmp_path / 'go')}; echo end; [ $ROTA_ATTEMPT = 3 ]"
    run = pair.spawn("run", "--retries", "2", "--retry-delay", "0", script, stdout=subprocess.PIPE)
    assert run.stdout.readline() == b"1\n"
    follower = Client(pair.url, pair.token, authority=pair.authority)
    events = follower.events(follow=True)
    seen = [next(events)]
    pair.kill("gateway")
    (tmp_path / "go").touch()
    assert finish(client, j={"command": "true"})["j"].state == "succeeded"
    assert (run.stdout.read(), run.wait(60)) == (b"end\n2\nend\n3\nend\n", 0)
    position = client.status().position
    seen += itertools.islice(events, position - 1)
    events.close()
    assert [int(event.sequence) for event in seen] == list(range(1, position + 1))


def test_a_node_is_removed(pair, client):
    agent = pair.add_agent("third", "--cpus", "1")
    printed(client, f"{submit(client, j={'command': 'echo $ROTA_NODE', 'node': 'third'})}/j", "third")
    assert output(client, "last/j") == "third\n"
    client.wait("last", 60)
    client.drain("third")
    agent.terminate()
    agent.wait()
    pair.rota("nodes", "remove", "third")
    assert [node["name"] for node in pair.json("nodes")] == ["node", "second"]


def test_an_evacuation_waits_for_jobs_and_removing_a_node_with_outputs_asks_first(pair, client, tmp_path):
    agent = pair.add_agent("leaving", "--cpus", "1")
    command = f"{gate(tmp_path / 'go')}; touch $ROTA_OUTPUT_DIR/x"
    job = f"{submit(client, j={'command': command, 'node': 'leaving'})}/j"
    reach(client, job, "running")
    evacuating = pair.spawn("drain", "leaving", "--evacuate")
    until(lambda: f"Waiting for {job} to end" in evacuating.log_file.read_text())
    assert "to be evacuated" in pair.rota("nodes").stdout
    client.undrain("leaving")
    assert (evacuating.wait(30), "called off" in evacuating.log_file.read_text()) == (1, True)

    (tmp_path / "go").touch()
    reach(client, job, "succeeded")
    client.drain("leaving")
    agent.terminate()
    agent.wait()
    for answer, status in ((b"n\n", 1), (b"y\n", 0)):
        keyboard, terminal = os.openpty()
        os.write(keyboard, answer)
        removing = pair.spawn("nodes", "remove", "leaving", stdin=terminal)
        assert (removing.wait(30), f"{job} are only on leaving" in removing.log_file.read_text()) == (
            status,
            True,
        )
        os.close(keyboard)
        os.close(terminal)


def test_every_stream_over_tls_opens_at_the_first_try(pair):
    """Without `WriteFirstSocket`, about one in a hundred hangs on a busy machine."""
    ref = finish(pair.client, main={"command": "echo hi"})["main"].id
    with Client(pair.url, pair.token, authority=pair.authority, patience=0) as impatient:
        for _ in range(300):
            assert [each.data for each in impatient.follow_logs(ref)] == [b"hi\n"]
