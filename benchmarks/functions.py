"""`rota.Executor` beside Dask: a map of trivial calls, and one call's round trip.

python -m benchmarks.functions [--calls N] [--chunksize N]
"""

import argparse
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import rota
from benchmarks.peers.systems import Dask
from tests.support.cluster import Cluster

TARGET = 2
SLOTS = 2
ROUNDS = 3
SINGLE_CALLS = 20


def increment(number):
    return number + 1


def seconds(work, expected):
    started = time.monotonic()
    if work() != expected:
        raise SystemExit("A result is wrong.")
    return time.monotonic() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=10_000)
    parser.add_argument("--chunksize", type=int, default=500)
    args = parser.parse_args()
    numbers, size = range(args.calls), args.chunksize
    chunks = [numbers[start : start + size] for start in range(0, args.calls, size)]
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        cluster = stack.enter_context(Cluster(folder, "--cpus", str(SLOTS)))
        pool = stack.enter_context(rota.Executor(client=cluster.client))
        dask = Dask(stack, Path(folder), SLOTS).client

        def dask_in_chunks():
            futures = dask.map(lambda chunk: list(map(increment, chunk)), chunks, pure=False)
            return [value for values in dask.gather(futures) for value in values]

        maps = {
            f"Rota, chunksize {size}": lambda: list(pool.map(increment, numbers, chunksize=size)),
            "Dask's map": lambda: dask.gather(dask.map(increment, numbers, pure=False)),
            "Dask, chunked by hand": dask_in_chunks,
        }
        calls = {
            "Rota": lambda: pool.submit(increment, 1).result(),
            "Dask": lambda: dask.submit(increment, 1, pure=False).result(),
        }
        expected = [number + 1 for number in numbers]
        map_rounds = [[seconds(work, expected) for work in maps.values()] for _ in range(1 + ROUNDS)][1:]
        call_rounds = [[seconds(work, 2) for work in calls.values()] for _ in range(SINGLE_CALLS)]

    medians = [statistics.median(each) for each in zip(*map_rounds, strict=True)]
    for name, median in zip(maps, medians, strict=True):
        print(f"{args.calls:,} calls, {name}: {median:.2f} s")
    print(
        f"Rota takes {medians[0] / medians[1]:.2f} of the time of Dask's map; the target is {TARGET} or less"
    )
    for name, each in zip(calls, zip(*call_rounds, strict=True), strict=True):
        print(f"one call, {name}: {1000 * statistics.median(each):.0f} ms")


if __name__ == "__main__":
    main()
