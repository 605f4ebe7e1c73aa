"""Maintenance windows and idle GPUs on a real cluster, whose GPU is a fake NVML library."""

import json
import urllib.request

import pytest

from tests.support.cluster import NODE, Cluster
from tests.support.nvml import Cards, build_library
from tests.support.waiting import until
from tests.support.work import FOR_EVER, cancel_all, output, printed, reach, running, submit

CHECKPOINTS = """
trap 'echo warned' USR1
trap 'echo stopped; exit 1' TERM
echo "attempt $ROTA_ATTEMPT"
while :; do sleep 0.1 & wait $!; done
"""


@pytest.fixture(scope="module")
def shared(broker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("maintenance")
    cards = Cards(folder / "cards", ["Tesla T4"])
    flags = ("--cpus", "8", "--sample-seconds", "0.2", "--label", "rack=a")
    with Cluster(folder, *flags, broker=broker, env=cards.environment(build_library(folder))) as cluster:
        cluster.cards = cards
        yield cluster


@pytest.fixture
def cluster(shared):
    yield shared
    cancel_all(shared.client)
    shared.client.undrain(NODE)


def test_a_window_warns_evicts_and_gives_the_node_back(cluster):
    client = cluster.client
    job = running(client, CHECKPOINTS, warn_signal="USR1", warn_before="3s")
    deaf = running(client, warn_signal="USR1", warn_before="3s")
    printed(client, job, "attempt 1")
    answer = cluster.rota("drain", "--label", "rack=a", "--at", "+4s", "--for", "2s", "--evict").stdout
    assert "jobs with no time_limit do not" in answer
    printed(client, job, "attempt 2")
    assert b"".join(client.logs(job, attempt=1)).decode() == "attempt 1\nwarned\nstopped\n"
    # A job that does not handle the warning is not killed by it: the stop signal ends it.
    first = reach(client, deaf, "running").attempts[0]
    assert (first.reason, first.exit_code) == ("preempted", 143) and "requeued for the" in first.message
    assert client.node(NODE).state == "ready" and not client.node(NODE).maintenance


def test_a_window_ahead_is_shown_keeps_long_jobs_out_and_can_be_cancelled(cluster):
    client = cluster.client
    cluster.rota("drain", NODE, "--at", "+2w", "--for", "4h", "--reason", "new fan")
    assert "for 4h (new fan)" in cluster.rota("nodes").stdout
    number = submit(client, long={"command": "echo ran"}, short={"command": "true", "time_limit": "1h"}).id
    reach(client, f"{number}/short", "succeeded")
    answer = client.why(f"{number}/long")
    assert (
        "no time_limit" in answer.summary
        and answer.estimated_start == client.node(NODE).maintenance[0].ends_at
    )
    assert "Cancelled 1" in cluster.rota("undrain", "--label", "rack=a").stdout
    assert output(client, reach(client, f"{number}/long", "succeeded").id) == "ran\n"


@pytest.mark.parametrize(
    ("flags", "says"),
    [
        ((NODE, "--at", "soon"), "is not a time"),
        ((NODE, "--at", "1960-01-01T00:00Z"), "ago"),
        ((NODE, "--for", "4"), "has no unit"),
        ((NODE, "--for", "4h", "--evacuate"), "--evacuate is for one node"),
        (("--label", "rack"), "is not a label"),
        (("--label", "rack=b"), "No node has"),
    ],
)
def test_a_bad_window_is_refused(cluster, flags, says):
    done = cluster.rota("drain", *flags, status=None)
    assert done.returncode and says in done.stderr and not cluster.client.node(NODE).maintenance


def test_the_policy_warns_and_stops_an_idle_job_for_one_that_waits(cluster):
    client = cluster.client
    cluster.rota("policy", "set", "idle_gpu_timeout=8s")
    job = running(client, FOR_EVER, gpus=1)
    waits = submit(client, main={"command": "true", "gpus": 1}).id
    until(lambda: client.job(job).idle_stop_at)
    cluster.cards.set(0, utilization="80 10")
    until(lambda: not client.job(job).idle_stop_at)
    assert client.job(job).state == "running"

    cluster.cards.set(0, utilization="0 0")
    [warning] = until(lambda: client.job(job).attempts[0].warnings)
    assert "while other jobs wait" in warning and warning in client.why(job).summary
    reach(client, f"{waits}/main", "succeeded")
    assert (client.job(job).state, client.job(job).reason) == ("failed", "idle")
    assert "left its GPUs idle" in cluster.rota("show", job).stdout
    assert cluster.rota("events", "--type", "attempt.idle_warned").stdout.count("idle_warned") == 2

    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    opener.addheaders = [("Authorization", f"Bearer {cluster.token}")]  # no User-Agent, like the released SDK
    with opener.open(f"{cluster.url}/v1/experiments/{job.partition('/')[0]}") as response:
        [shown] = json.load(response)["jobs"]
    assert {shown["reason"], shown["attempts"][0]["reason"]} == {"timeout"}
