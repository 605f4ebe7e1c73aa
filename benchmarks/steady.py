"""The memory of every role of `rota up` under a steady workload, while a client follows the events.

python -m benchmarks.steady [--minutes N]
"""

import argparse
import itertools
import tempfile
import threading
import time
import urllib.request

from benchmarks.startup import everything
from rota import Client
from tests.support.cluster import Cluster

GRID = 19
REPORT = 'echo "job $ROTA_INDEX"; echo "{\\"loss\\": 0.$ROTA_INDEX}" >> "$ROTA_METRICS_FILE"'
JOBS = {"fit": {"command": REPORT, "count": GRID}, "sum": {"command": "sleep 0.5; echo done", "needs": "fit"}}
READINGS = 10


def work(client, metrics_url, seconds):
    """Run an experiment each second and read its log, with an occasional listing and scrape.

    Return the job count.
    """
    deadline = time.monotonic() + seconds
    number = 0
    while (began := time.monotonic()) < deadline:
        number += 1
        experiment = client.submit({"jobs": JOBS})
        if experiment.wait(120).state != "succeeded" or not b"".join(client.logs(f"{experiment.id}/sum")):
            raise RuntimeError(f"experiment {experiment.id} did not succeed")
        if number % 15 == 0:
            list(itertools.islice(client.experiments(), 100))
            with urllib.request.urlopen(metrics_url) as scrape:
                scrape.read()
        time.sleep(max(0, began + 1 - time.monotonic()))
    return number * (GRID + 1)


def follow(client):
    for _ in client.events(follow=True):
        pass


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    step_minutes = parser.parse_args().minutes / READINGS
    with tempfile.TemporaryDirectory() as folder, Cluster(folder, "--cpus", "8") as cluster:
        watcher = Client(cluster.url, cluster.client.http.login.token)
        threading.Thread(target=follow, args=(watcher,), daemon=True).start()
        metrics_url, jobs = cluster.json("status")["metrics_url"], 0
        for reading in range(1, READINGS + 1):
            jobs += work(cluster.client, metrics_url, 60 * step_minutes)
            sizes = (
                f"{name} {each.memory_info().rss / 2**20:.0f}" for name, each in everything(cluster).items()
            )
            print(f"Minute {reading * step_minutes:4.1f}, {jobs:7,} jobs. MB: {', '.join(sizes)}", flush=True)


if __name__ == "__main__":
    main()
