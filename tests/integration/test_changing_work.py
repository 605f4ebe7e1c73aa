"""`after`, retries that take dependants along, and new time limits, as a user meets them."""

import pytest

from rota.sdk.client import Client
from rota.sdk.errors import RotaError
from tests.support.work import by_name, cancel_all, gate, output, submit


@pytest.fixture
def client(cluster):
    yield cluster.client
    cancel_all(cluster.client)


def test_a_run_and_a_file_wait_for_the_last_experiment(cluster, client, tmp_path):
    first = submit(client, a={"command": gate(tmp_path / "go")})
    second = int(cluster.rota("run", "-d", "--after", "last", "--", "true").stdout)
    (file := tmp_path / "x.yaml").write_text("jobs: {a: {command: 'true'}, b: {command: 'true', needs: a}}")
    third = cluster.json("submit", file, "--after", f"{first}/a", "--after", second)["id"]
    assert f"comes after {first.id}" in cluster.rota("why", second).stdout
    assert [group.after for group in client.experiment(third).groups] == [[f"{first}/a", str(second)], []]
    (tmp_path / "go").touch()
    assert client.wait(third, 60).counts == {"succeeded": 2}
    assert client.rerun(third).wait(60).state == "succeeded"


def test_references_are_checked_at_submission(cluster, client):
    first = submit(client, a={"command": "true"})
    first.wait(60)
    follower = submit(client, b={"command": "true", "inputs": [f"{first}/a"]})
    follower.wait(60)
    client.remove(first.id)
    outsider = Client(cluster.url, client.create_token("eve", "member", ["other"]).token)
    for who, keys, words in [
        (client, {"after": "999999"}, "There is no experiment 999999"),
        (client, {"after": f"{first}/b"}, "has no job 'b'"),
        (client, {"after": "prepare"}, "use `needs`"),
        (client, {"inputs": f"{first}/a"}, f"rota rerun {first}"),
        (outsider, {"after": str(first)}, f"There is no experiment {first}"),
    ]:
        with pytest.raises((RotaError, ValueError), match=words):
            who.submit({"project": "other", "jobs": {"b": {"command": "true"} | keys}})
    with pytest.raises(RotaError, match="deleted the files"):
        client.rerun(follower.id)


def test_a_summary_runs_again_after_a_retry(client, tmp_path):
    mended = tmp_path / "mended"
    experiment = submit(
        client,
        fit={"command": f"[ $ROTA_INDEX = 0 -o -e {mended} ]", "count": 2},
        summary={"command": f"ls {tmp_path}", "needs": "fit", "when": "always"},
    )
    assert experiment.wait(60).state == "failed"
    mended.touch()
    client.retry(experiment.id)
    jobs = by_name(experiment.wait(60))
    assert [attempt.number for attempt in jobs["summary"].attempts] == [1, 2]
    assert output(client, f"{experiment}/summary") == "mended\n"
