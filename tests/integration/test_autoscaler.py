"""The example autoscaler, with real agents."""

import subprocess
import sys
from pathlib import Path

import psutil

from rota.agents.keeper.launch import end_keeper
from tests.support.waiting import until

EXAMPLE = Path(__file__).resolve().parents[2] / "examples" / "autoscaler.py"


def test_it_meets_a_deadline_that_one_node_would_miss_and_shrinks_without_interrupting(start_cluster):
    cluster = start_cluster("--cpus", "2")
    client, folder = cluster.client, cluster.folder / "pool"
    options = ["--max", "4", "--every", "0.25", "--patience", "2", "--folder", folder]
    scaler = subprocess.Popen([sys.executable, EXAMPLE, *options, "--", "--cpus", "2"], env=cluster.env)
    try:
        # One node would take 48 s. The estimate is on the safe side, so it asks for all four nodes at first.
        jobs = {"work": {"command": "sleep 2", "count": 48, "estimate": "6s"}}
        experiment = client.submit({"deadline": "40s", "jobs": jobs})
        summary = client.wait(experiment.id, timeout=120)
        assert (summary.state, summary.forecast.late) == ("succeeded", False)

        attempts = [job.attempts for job in client.jobs(experiment.id)]
        assert {tuple(attempt.reason for attempt in each) for each in attempts} == {("exit",)}
        assert len({each[0].ranks[0].node for each in attempts}) > 1
        until(lambda: sum(node.state != "drained" for node in client.nodes()) == 1)

        scaler.terminate()
        assert scaler.wait(60) == 0
        assert [(node.name, node.state) for node in client.nodes()] == [("node", "ready")]
    finally:
        if scaler.poll() is None:
            for process in [*psutil.Process(scaler.pid).children(), scaler]:
                process.kill()
            scaler.wait()
        for state in folder.glob("*"):
            end_keeper(state)
