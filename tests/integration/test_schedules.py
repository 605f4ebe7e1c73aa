"""A member's schedule from outside: its captured code on another node, a dead scheduler, and garbage collection."""

from datetime import datetime
from itertools import pairwise

from rota.sdk.client import Client
from tests.support.waiting import until

FILE = "code: .\njobs: {main: {command: 'echo $(cat word) $ROTA_SCHEDULED_AT', node: second}}\n"


def test_a_schedule_runs_its_captured_code_once_for_each_due_time(start_cluster):
    cluster = start_cluster()
    cluster.add_agent("second")
    token = cluster.client.create_token("ada").token
    ada, env = Client(cluster.url, token), {"ROTA_URL": cluster.url, "ROTA_TOKEN": token, "TZ": "Asia/Tokyo"}
    (cluster.work / "job.yaml").write_text(FILE)
    (cluster.work / "word").write_text("captured")

    added = cluster.rota("schedule", "add", "nightly", "0 2 * * *", "job.yaml", env=env).stdout
    assert "Asia/Tokyo" in added and added.count(" 02:00:00 JST") == 3
    assert (
        "bad hour" in cluster.rota("schedule", "add", "x", "0 25 * * *", "job.yaml", env=env, status=2).stderr
    )
    cluster.rota("schedule", "add", "often", "@every 2s", "job.yaml", "--overlap", "queue", env=env)
    (cluster.work / "word").write_text("edited")

    def successes():
        return [each for each in ada.experiments(state="succeeded") if each.schedule == "often"][::-1]

    until(successes)
    cluster.kill("processor")
    before = len(successes())
    until(lambda: len(successes()) >= before + 5, 120)
    cluster.rota("schedule", "pause", "ada/often")
    until(lambda: all(each.ended_at for each in ada.experiments()))

    runs = successes()
    times = [datetime.fromisoformat(each.scheduled_at) for each in runs]
    assert {(later - earlier).total_seconds() for earlier, later in pairwise(times)} == {2}
    assert b"".join(ada.logs(f"{runs[0].id}/main")).decode() == f"captured {times[0]:%Y-%m-%dT%H:%M:%SZ}\n"
    assert "only an admin" in cluster.rota("schedule", "unpause", "often", env=env, status=2).stderr
    assert "paused" in cluster.rota("schedule", "ls", env=env).stdout
    assert f"{runs[-1].id} succeeded" in cluster.rota("schedule", "show", "often", env=env).stdout

    cluster.rota("schedule", "rm", "often", env=env)
    cluster.rota("rm", "--user", "ada", "--yes")
    cluster.rota("gc")
    assert cluster.json("schedule", "run", "nightly", "--wait", env=env)["state"] == "succeeded"
    assert cluster.client.audit().violations == []
