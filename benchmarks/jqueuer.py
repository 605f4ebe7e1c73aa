"""How soon a JQueuer file of 1,000 jobs is accepted, and how long its gauges take to scrape once all have run.

python -m benchmarks.jqueuer
"""

import json
import tempfile
import time
import urllib.request

from tests.support.cluster import Cluster
from tests.support.docker import DockerEngine

JOBS = 1000
CONTAINERS = 4


def fetch(request):
    started = time.perf_counter()
    with urllib.request.urlopen(request, timeout=60) as response:
        return response.read().decode(), time.perf_counter() - started


def main():
    jobs = [{"id": f"job{n}", "tasks": [{"id": "only", "data": [str(n)]}]} for n in range(JOBS)]
    file = repr({"container_name": "solver", "command": ["true"], "jobs": jobs}).encode()
    with DockerEngine() as engine, tempfile.TemporaryDirectory() as folder:
        for number in range(CONTAINERS):
            engine.up(f"solver{number}", labels={"com.docker.swarm.service.name": "solver"})
        with Cluster(folder, "--compat", "jqueuer", env=engine.env) as cluster:
            headers = {"Authorization": f"Bearer {cluster.token}"}
            reply, add_s = fetch(urllib.request.Request(f"{cluster.url}/experiment/add", file, headers))
            counts = cluster.client.wait(int(reply.split()[0])).counts
            text, scrape_s = fetch(cluster.json("status")["metrics_url"])
    series = sum(line.startswith("jqueuer_") for line in text.splitlines())
    print(f"Accepted in {add_s:.2f} s (target 1 s); the jobs ended as {json.dumps(counts)}.")
    print(f"{series:,} series scraped in {scrape_s:.2f} s (target 1 s).")


if __name__ == "__main__":
    main()
