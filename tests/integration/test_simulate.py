"""`rota simulate --history` against a live run."""

import json

import pytest

from rota.schemas.http.simulation import Comparison
from rota.sdk.errors import Refused
from tests.support.cluster import Cluster
from tests.support.docs import run_page

LATENCY_SECONDS = 0.25


@pytest.fixture(scope="module")
def past(tmp_path_factory, broker):
    with Cluster(
        tmp_path_factory.mktemp("past"), "--cpus", "8", "--gpus", "2", "--gpu-model", "A100", broker=broker
    ) as c:
        jobs = {
            "train": {"command": "sleep 0.7", "count": 6, "gpus": 1},
            "large": {"command": "sleep 0.5", "gpus": 2},
            "flaky": {"command": '[ "$ROTA_ATTEMPT" = 2 ]', "retries": 1, "retry_delay": "0.3s"},
            "report": {"command": "true", "needs": ["train", "flaky"], "gpus": 0.5},
        }
        first = c.client.submit({"jobs": jobs, "deadline": "2s"})
        second = c.client.submit({"jobs": {"late": {"command": "sleep 0.3", "gpus": 1, "priority": 1}}})
        assert (first.wait().state, second.wait().state) == ("succeeded", "succeeded")
        yield c


def test_an_unchanged_replay_reproduces_the_real_waits(past):
    answer = past.json("simulate", "--history")
    actual, simulated = answer["actual"], answer["simulated"]
    assert actual["waits"]["jobs"] == 10
    assert actual["waits"]["max"] > 2
    assert simulated["waits"] == pytest.approx(actual["waits"], abs=LATENCY_SECONDS)
    assert simulated["utilisation"] == pytest.approx(actual["utilisation"], abs=0.05)
    assert simulated["missed_deadlines"] == actual["missed_deadlines"] == 1
    assert [point["time"] for point in simulated["series"]] == [point["time"] for point in actual["series"]]


def test_more_gpus_end_the_waits_and_a_quota_lengthens_them(past):
    more = past.json("simulate", "--history", "--add-nodes", "2x8:A100")
    assert more["simulated"]["waits"]["max"] == 0
    less = past.json("simulate", "--history", "--since", "1h", "--policy", "max_cpus=1")
    assert less["simulated"]["waits"]["mean"] > less["actual"]["waits"]["mean"]
    table = past.rota("simulate", "--history", "--remove-node", "node").stdout
    assert "Without node" in table
    assert ["Never", "started", "0", "10"] in [line.split() for line in table.splitlines()]


@pytest.mark.parametrize(
    ("flags", "words"),
    [(("--remove-node", "nod"), "did you mean node?"), (("--add-nodes", "16"), "write 2x8:A100")],
)
def test_a_bad_scenario_is_one_sentence(past, flags, words):
    assert words in past.rota("simulate", "--history", *flags, status=2).stderr


def test_the_route_answers_plainly_and_only_for_the_whole_cluster(past):
    assert past.client.http.call("POST", "/v1/simulations", Comparison, body={}).actual.jobs == 10
    with pytest.raises(Refused, match="not a policy key") as refusal:
        past.client.http.call("POST", "/v1/simulations", Comparison, body={"policy": ["wieght=2"]})
    assert refusal.value.status == 422
    token = json.loads(
        past.rota("token", "create", "eve", "--role", "member", "--project", "p", "--json").stdout
    )
    assert (
        "every project"
        in past.rota("simulate", "--history", env={"ROTA_TOKEN": token["token"]}, status=2).stderr
    )


@pytest.mark.parametrize(
    ("page", "words"),
    [("simulation.md", "Median wait"), ("deadlines.md", "frames"), ("scheduling.md", "ada")],
)
def test_the_manual(past, page, words):
    assert words in run_page(past, page)
