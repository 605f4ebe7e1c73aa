"""`after`, retries that take dependants along, and new time limits, as a user meets them."""

import pytest

from rota.sdk.client import Client
from rota.sdk.errors import RotaError
from tests.support.docs import run_page
from tests.support.work import FOR_EVER, by_name, cancel_all, gate, output, printed, reach, submit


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


def test_a_new_time_limit_warns_and_stops_one_running_job_of_a_grid(cluster, client):
    command = "trap 'echo warned' USR1; echo up; while :; do sleep 0.05; done"
    keys = {"count": 2, "time_limit": "1h", "warn_signal": "USR1", "warn_before": "2s"}
    grid = submit(client, j={"command": command, **keys})
    printed(client, f"{grid}/j.1", "up")
    cluster.rota("set", f"{grid}/j.1", "time_limit=4s")
    job = reach(client, f"{grid}/j.1", "failed")
    assert (job.reason, job.resources.time_limit) == ("timeout", 4)
    printed(client, f"{grid}/j.1", "warned")
    assert client.job(f"{grid}/j.0").state == "running"


def test_a_time_limit_can_be_taken_away(cluster, client):
    experiment = submit(client, j={"command": FOR_EVER, "time_limit": "4s"}, clock={"command": "sleep 6"})
    reach(client, f"{experiment}/j", "running")
    cluster.rota("set", f"{experiment}/j", "time_limit=none", "priority=-1")
    reach(client, f"{experiment}/clock", "succeeded")
    job = client.job(f"{experiment}/j")
    assert (job.state, job.priority, job.resources.time_limit) == ("running", -1, None)
    assert "time_limit" in cluster.rota("set", experiment, "time_limit=soon", status=2).stderr


def test_the_manual(cluster):
    assert run_page(cluster, "dependencies.md").endswith("the first has succeeded\nthe second has ended\n")


def test_jobs_that_no_node_has_the_folder_for_fail_together(cluster, client, tmp_path):
    (folder := tmp_path / "gone").mkdir()
    blocker = submit(client, j={"command": FOR_EVER})
    number = int(cluster.rota("run", "-d", "--count", "3", "--cpus", "64", "true", cwd=folder).stdout)
    folder.rmdir()
    client.cancel(blocker.id)
    client.wait(number, 60)
    jobs = client.experiment(number).jobs
    assert [(job.state, job.reason, len(job.attempts)) for job in jobs] == [
        ("failed", "start_error", attempts) for attempts in (1, 0, 0)
    ]
    assert all(word in job.message for job in jobs for word in (str(folder), "On node", "--code ."))
