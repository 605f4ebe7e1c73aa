"""What an environment that a node has already built adds to a job.

python -m benchmarks.environment [--jobs N]
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

from tests.support.cluster import Cluster
from tests.support.files import write
from tests.support.wheels import wheel

TARGET_MS = 50
PACKAGES = 50


def run(client, folder, keys):
    """Run one job, and return its milliseconds from submission to end, and its milliseconds of staging."""
    started = time.monotonic()
    submission = client.submit({"jobs": {"a": {"command": ["true"], **keys}}}, folder=folder)
    client.wait(submission.id, 120)
    whole_ms = 1000 * (time.monotonic() - started)
    (job,) = submission.show().jobs
    if job.state != "succeeded":
        raise SystemExit(job.message)
    return whole_ms, 1000 * job.attempts[-1].staging


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100, help="of each kind, one at a time and in turn")
    jobs = parser.parse_args().jobs
    kinds = {"no environment": {}, "cached environment": {"environment": "requirements.txt"}}
    with tempfile.TemporaryDirectory() as folder, Cluster(folder) as cluster:
        names, wheels = [f"package{number}" for number in range(PACKAGES)], Path(folder, "wheels")
        for name in names:
            wheel(wheels, name)
        write(cluster.work, {"requirements.txt": "\n".join(["--no-index", f"--find-links {wheels}", *names])})
        first_ms = run(cluster.client, cluster.work, kinds["cached environment"])[1]
        rounds = [[run(cluster.client, cluster.work, keys) for keys in kinds.values()] for _ in range(jobs)]

    plain, cached = ([*map(statistics.median, zip(*kind, strict=True))] for kind in zip(*rounds, strict=True))
    added = [with_it - without for with_it, without in zip(cached, plain, strict=True)]
    print(f"first build of {PACKAGES} local wheels: {first_ms:.0f} ms\n")
    print(f"{f'medians of {jobs}, in ms':24}{'submission to end':>18}{'staging':>10}")
    for name, (whole_ms, staging_ms) in zip((*kinds, "added"), (plain, cached, added), strict=True):
        print(f"{name:24}{whole_ms:18.1f}{staging_ms:10.1f}")
    print(f"{'target':24}{TARGET_MS:18}")


if __name__ == "__main__":
    main()
