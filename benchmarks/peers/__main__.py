"""Rota beside Celery with Redis and Dask distributed: the same work, interleaved, in one run.

python -m benchmarks.peers [--rounds N] [--jobs N] [--only-rota]
"""

import argparse
import contextlib
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.peers import floor
from benchmarks.peers.systems import MOST_SLOTS, THREADS, USERS, Celery, Dask, Rota

CHAIN = 100
SUBMISSIONS = 2000
STARTS = 40
IDLE_SECONDS = 0.05
"""The pause before each timed start, so that the system is idle."""
SETTLE_SECONDS = 2.0
"""The pause between systems, so that none is timed while another is cleaning up."""


class Row(NamedTuple):
    """One measurement, with the required and the desired ratio of Rota's result to the best peer's."""

    title: str
    unit: str
    slots: int
    measure: Callable
    must: float
    goal: float

    @property
    def is_rate(self):
        return self.unit == "a second"


def start_delay_ms(system):
    delays = []
    for _ in range(STARTS):
        time.sleep(IDLE_SECONDS)
        delays.append(system.start_delay())
    return 1000 * statistics.median(delays)


def command_line_ms(system):
    if not hasattr(system, "command_line"):
        return None
    return 1000 * statistics.median(system.command_line() for _ in range(5))


def rows(jobs):
    def rate(slots):
        return lambda system: jobs / system.batch(jobs, slots)

    return [
        Row(
            f"{jobs:,} jobs of /bin/true, {MOST_SLOTS} slots",
            "a second",
            MOST_SLOTS,
            rate(MOST_SLOTS),
            1.75,
            2,
        ),
        Row(
            f"The same from {USERS} users, beside a job that can never fit",
            "a second",
            MOST_SLOTS,
            lambda each: jobs / each.busy_batch(jobs),
            1.5,
            2,
        ),
        Row(
            f"{SUBMISSIONS:,} submissions of one job, from {THREADS} threads",
            "a second",
            MOST_SLOTS,
            lambda each: SUBMISSIONS / each.separate(SUBMISSIONS),
            1,
            1.5,
        ),
        Row("Submit to process start, idle", "ms", MOST_SLOTS, start_delay_ms, 1.5, 1),
        Row(
            f"One hop in a chain of {CHAIN}",
            "ms",
            MOST_SLOTS,
            lambda each: 1000 * each.chain(CHAIN) / CHAIN,
            1.5,
            1,
        ),
        Row("Listing, as a new process", "ms", MOST_SLOTS, command_line_ms, 0.5, 0.25),
        Row(f"{jobs:,} jobs of /bin/true, 2 slots", "a second", 2, rate(2), 0.5, 1),
    ]


def compare(row, systems, rounds):
    """Measure one row on every system, and print the result. The first round is a warm-up, and is not counted."""
    found = defaultdict(list)
    for number in range(rounds + 1):
        turn = number % len(systems)
        for system in systems[turn:] + systems[:turn]:
            time.sleep(SETTLE_SECONDS if row.is_rate else SETTLE_SECONDS / 4)
            value = row.measure(system)
            if number and value is not None:
                found[system.name].append(value)
    print(f"\n{row.title} ({row.unit}: median, least to most)")
    medians = {name: statistics.median(values) for name, values in sorted(found.items())}
    for name, median in medians.items():
        print(f"  {name:<18}{median:>9.1f}   {min(found[name]):.1f} to {max(found[name]):.1f}")
    own = medians.pop(Rota.name)
    if medians:
        ratio = own / (max if row.is_rate else min)(medians.values())
        reached = [ratio >= target if row.is_rate else ratio <= target for target in (row.must, row.goal)]
        must, goal = ("met" if each else "MISSED" for each in reached)
        print(f"  Rota is at {ratio:.2f} of the best peer. Must {row.must}: {must}. Goal {row.goal}: {goal}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=5000)
    parser.add_argument("--only-rota", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with contextlib.ExitStack() as stack:
            rota = Rota(stack, folder / "rota")
            for slots in (MOST_SLOTS, 2):
                with contextlib.ExitStack() as peers:
                    systems = [rota]
                    if not options.only_rota:
                        systems += [Celery(peers, folder, slots, "prefork"), Dask(peers, folder, slots)]
                    for row in rows(options.jobs):
                        if row.slots == slots:
                            compare(row, systems, options.rounds)
        hop, flushed, start = (1000 * each for each in floor.floor(folder / "floor"))
    print(
        f"\nFloor: a Kafka hop {hop:.2f} ms, a flushed one {flushed:.2f} ms, a process start {start:.2f} ms."
    )
    print(f"  Two hops, a flushed one and a start make {2 * hop + flushed + start:.1f} ms.")
    print(f"  Bare process starts: {floor.bare_rate(options.jobs, MOST_SLOTS):.0f} a second.")


if __name__ == "__main__":
    main()
