"""How much the journal and its views grow for each job, on the disk of a real Kafka.

python -m benchmarks.journal [--jobs N] [--experiments N]
"""

import argparse
import sqlite3
import tempfile
from contextlib import closing

from tests.support.cluster import Cluster
from tests.support.waiting import until

MILLION = 1_000_000
SLOTS = 4


def sizes(cluster):
    """The bytes of the journal's and the events' segment files, and of the gateway's history database."""

    def segments(topic):
        return sum(path.stat().st_size for path in cluster.home.glob(f"kafka/**/rota.{topic}-*/*.log"))

    with closing(sqlite3.connect(f"file:{cluster.home}/gateway/history.db?mode=ro", uri=True)) as db:
        [(position,)] = db.execute("SELECT coalesce(max(position), 0) FROM place")
        [(history,)] = db.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
    return position, segments("journal"), segments("events"), history


def settled(cluster):
    """The sizes, once they have stood still for a few seconds."""
    seen = [None]
    return until(lambda: seen.append(sizes(cluster)) or (seen[-1] == seen[-2] and seen[-1]), 120, interval=3)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=20_000)
    parser.add_argument("--experiments", type=int, default=500)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Cluster(folder, "--cpus", str(SLOTS)) as cluster:

        def grid(jobs, **keys):
            experiment = cluster.client.submit({"jobs": {"main": {"command": "true", "count": jobs, **keys}}})
            if cluster.client.wait(experiment.id, 1800).state != "succeeded":
                raise SystemExit("A job failed.")

        def experiments(count):
            for _ in range(count):
                grid(1)

        shapes = {
            "one grid, prefetched": (args.jobs, grid),
            "one grid, a job at a time": (args.jobs // 10, lambda jobs: grid(jobs, max_parallel=1)),
            "an experiment for each job": (args.experiments, experiments),
        }
        print(
            f"{'GB for a million jobs':28} {'jobs run':>9} {'facts/job':>9} {'journal':>8} {'events':>8} {'history':>8}"
        )
        for name, (jobs, work) in shapes.items():
            before = settled(cluster)
            work(jobs)
            facts, *grown = (
                (after - was) / jobs for was, after in zip(before, settled(cluster), strict=True)
            )
            print(
                f"{name:28} {jobs:9,} {facts:9.1f}",
                *(f"{size * MILLION / 1e9:8.2f}" for size in grown),
                flush=True,
            )
        kafka = next(row for row in cluster.client.disk_usage().rows if row.name == "Kafka")
        print(f"rota du: {kafka.journal:,} bytes; the two topics' files: {sum(sizes(cluster)[1:3]):,} bytes")


if __name__ == "__main__":
    main()
