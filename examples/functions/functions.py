"""Runs Python functions as jobs: `python functions.py`."""

import os
from concurrent.futures import as_completed

from primes import is_prime

import rota


def count_primes(start, stop):
    return os.environ["ROTA_NODE"], sum(map(is_prime, range(start, stop)))


with rota.Executor(cpus=0.5) as pool:
    found = sum(pool.map(is_prime, range(100_000), chunksize=10_000))
    print(f"{found} primes below 100,000")

    futures = {pool.submit(count_primes, start, start + 50_000): start for start in range(0, 400_000, 50_000)}
    for future in as_completed(futures):
        node, count = future.result()
        print(f"{future.job} on {node}: {count} primes among the 50,000 from {futures[future]:,}")

    error = pool.submit(lambda: is_prime(-1)).exception()
    print(f"{error!r} was raised {error.__cause__}")
