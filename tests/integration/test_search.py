"""Searches and functions as a member, on two nodes that share no disk, and through the death of the leader."""

import json
import subprocess
import sys
import urllib.request
from collections import Counter

import pytest

from rota.sdk.errors import Refused
from rota.streams.kafka.tail import Tail
from rota.streams.kafka.topics import PLANS
from tests.support.docs import ROOT
from tests.support.isolated import NODES, IsolatedCluster
from tests.support.waiting import until
from tests.support.work import finish, output

# Trials 0 to 4 report a good loss and end. The others report a bad one, and wait to be pruned.
TRIAL = """
trap 'echo saved; exit 1' TERM
loss=$((ROTA_INDEX < 5 ? 5 - ROTA_INDEX : 50))
echo "{\\"loss\\": $loss, \\"step\\": 0}" >> "$ROTA_METRICS_FILE"
echo "model $ROTA_INDEX" > "$ROTA_OUTPUT_DIR/model"
echo "trial $ROTA_INDEX"
[ "$ROTA_INDEX" -lt 5 ] || { sleep 600 & wait; }
"""


@pytest.fixture(scope="module")
def isolated(broker, tmp_path_factory):
    flags = ("--cpus", "1", "--sample-seconds", "0.3")
    with IsolatedCluster(tmp_path_factory.mktemp("isolated"), *flags, broker=broker) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def pruned(isolated):
    """An ended search whose last two trials were pruned."""
    tune = {"command": TRIAL, "search": {"x": "1..9"}, "trials": 7, "minimize": "loss", "prune": True}
    report = {
        "needs": "tune",
        "node": NODES[1],
        "command": 'cd "$ROTA_EXPERIMENT_DIR"; cat tune.best/model; ls',
    }
    jobs = {"tune": tune | {"node": NODES[0]}, "report": report | {"inputs": "tune.best"}}
    return isolated.member.submit({"jobs": jobs}).wait(120)


def test_a_pruned_trial_gets_its_grace_and_is_no_failure(isolated, pruned):
    assert pruned.state == "succeeded"
    assert [job.reason for job in pruned.jobs[:7]] == ["exit"] * 5 + ["pruned"] * 2
    assert output(isolated.member, f"{pruned.id}/tune.6") == "trial 6\nsaved\n"
    table = isolated.rota("results", f"{pruned.id}/tune", env=isolated.member_env).stdout.splitlines()
    assert table[5].endswith("best") and table[6].split()[1] == "pruned"


def test_a_client_without_a_user_agent_gets_only_reasons_that_the_first_release_knows(isolated, pruned):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    opener.addheaders = [("Authorization", f"Bearer {isolated.token}")]
    with opener.open(f"{isolated.url}/v1/experiments/{pruned.id}/jobs/tune.6") as response:
        job = json.load(response)
    assert (job["reason"], job["attempts"][0]["reason"]) == ("cancelled", "cancelled")


def test_best_is_a_reference_and_a_folder(isolated, pruned):
    member, best, env = isolated.member, f"{pruned.id}/tune.best", isolated.member_env
    assert output(member, f"{pruned.id}/report").split() == ["model", "4", "report", "tune.4", "tune.best"]
    assert isolated.rota("logs", best, env=env).stdout == "trial 4\n"
    isolated.rota("get", best, "got", env=env)
    assert (isolated.work / "got" / "model").read_text() == "model 4\n"
    later = {"inputs": best, "command": f'cat "$ROTA_INPUT_DIR"/{best}/model'}
    assert output(member, finish(member, later=later)["later"].id) == "model 4\n"
    ends = [int(event.sequence) for event in member.events(pruned.id, type="rota.job.ended.v1")]
    assert member.job(best, at=ends[1]).name == "tune.1"
    with pytest.raises(Refused, match="has succeeded with a score yet"):
        member.job(best, at=ends[0] - 10)


def test_a_search_is_extended_and_its_report_follows_the_new_best(isolated):
    trial = 'echo "{\\"acc\\": $ROTA_INDEX}" >> $ROTA_METRICS_FILE; echo $ROTA_INDEX > $ROTA_OUTPUT_DIR/model'
    tune = {"command": trial, "search": {"x": [1]}, "trials": 2, "maximize": "acc"}
    report = {"needs": "tune", "node": NODES[0], "command": "cat $ROTA_EXPERIMENT_DIR/tune.best/model"}
    submission = isolated.member.submit({"jobs": {"tune": tune, "report": report}})
    submission.wait(90)
    assert submission.logs("report") == b"1\n"
    isolated.rota("set", f"{submission}/tune", "trials=4", env=isolated.member_env)
    assert submission.wait(90).counts == {"succeeded": 5} and submission.logs("report") == b"3\n"


def test_a_jobs_token_is_in_no_topic(isolated):
    job = finish(isolated.member, a={"command": "echo $ROTA_TOKEN > $ROTA_OUTPUT_DIR/t", "token": True})["a"]
    isolated.rota("get", job.id, "token")
    secret = (isolated.work / "token" / "t").read_bytes().strip()
    topics = b""
    for topic in PLANS:
        with Tail(isolated.kafka, topic) as tail:
            topics += b"".join(record.value for batch in tail.catch_up() for record in batch)
    assert secret.startswith(b"job.") and b"echo $ROTA_TOKEN" in topics and secret not in topics


def test_the_examples_go_on_through_the_death_of_the_leader(isolated):
    member, env = isolated.member, isolated.env | isolated.member_env
    search = member.submit(ROOT / "examples/search/search.yaml")
    until(lambda: member.poll(search.id).counts.get("succeeded", 0) >= 2)
    functions = [sys.executable, ROOT / "examples/functions/functions.py"]
    with subprocess.Popen(functions, env=env, stdout=subprocess.PIPE, text=True) as process:
        until(lambda: member.experiment("last").id > search.id)
        isolated.kill("processor")
        printed = process.communicate(timeout=200)[0]
    assert "9592 primes" in printed and printed.count("among the 50,000") == 8
    assert "ValueError('-1 is negative')" in printed and "primes.py" in printed
    ended = search.wait(200)
    assert ended.state == "succeeded" and search.logs("report").startswith(b"the best model has")
    sampled = Counter(
        event.data["index"] for event in member.events(search.id, type="rota.trial.suggested.v1")
    )
    assert sampled == dict.fromkeys(range(16), 1) and {len(job.attempts) for job in ended.jobs} == {1}
    assert {job.attempts[0].ranks[0].node for job in ended.jobs} == set(NODES)
    assert isolated.client.audit().violations == []
