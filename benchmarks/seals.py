"""What hashing for seals costs, as ratios of CPU time, with the two sides of each ratio run in turn.

python -m benchmarks.seals [--jobs N] [--rounds N]

The real engine runs a grid on 1,000 simulated nodes, and its journal is kept in memory. Kafka is left out, since both
sides of a ratio would spend the same on it.
"""

import argparse
import random
import statistics
import time
from itertools import islice

from benchmarks.core import Cluster, workload
from rota.projections.audit import Auditor, audit
from rota.projections.journal import Acceptor
from rota.projections.seals import RunningHash
from rota.schemas.base import codec
from rota.schemas.journal import records
from rota.schemas.messages import commands
from rota.streams.memory import collect_garbage_rarely


def write_journal(jobs, ends_per_batch):
    """A journal's records, the CPU seconds in which the engine decided and encoded them, and the cluster."""
    cluster, chance = Cluster(), random.Random(1)
    journal = [codec.encode(records.Claim("benchmark", 0.0))]
    for user, spec in workload("one grid", jobs):
        cluster.command(user, commands.Submit(spec))
    began = time.process_time()
    while True:
        while cluster.engine.schedule(cluster.now):
            pass
        journal += records.pack(0, len(journal), cluster.engine.drain().facts)
        if not (running := list(islice(cluster.state.attempts, 4 * ends_per_batch))):
            return journal, time.process_time() - began, cluster
        cluster.now += 0.01
        for job in chance.sample(running, min(len(running), ends_per_batch)):
            cluster.end(job)


def stored(journal):
    acceptor = Acceptor()
    return (acceptor.read_stored(offset, value) for offset, value in enumerate(journal))


def audit_without_hashing(journal):
    acceptor, auditor = Acceptor(), Auditor()
    for offset, value in enumerate(journal):
        auditor.observe(acceptor.read(offset, value))
    auditor.finish()
    return auditor.violations


def audit_with_hashing(journal):
    return audit(lambda: stored(journal)).violations


def hash_only(journal):
    running = RunningHash()
    for facts in stored(journal):
        running.add(facts.lines, facts.number)
    return running.seal()


def timed(function, *arguments):
    began = time.process_time()
    result = function(*arguments)
    return time.process_time() - began, result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=21)
    args = parser.parse_args()
    collect_garbage_rarely()
    for ends_per_batch in (100, 1):
        journal, leader_s, cluster = write_journal(args.jobs, ends_per_batch)
        ratios, hashing = [], []
        for _ in range(args.rounds):
            plain_s, plain = timed(audit_without_hashing, journal)
            sealed_s, sealed = timed(audit_with_hashing, journal)
            if plain or sealed:
                raise SystemExit(f"The audit failed: {plain or sealed}")
            hash_s, seal = timed(hash_only, journal)
            ratios.append(sealed_s / plain_s - 1)
            hashing.append(hash_s)
        publish_s, _ = timed(cluster.command, "rota", commands.PublishSeal(str(seal)))
        low, median, high = statistics.quantiles(ratios, n=4)
        print(f"{seal.position:,} facts in {len(journal):,} records:")
        print(f"  the audit: {median:+.1%} (the middle half of the rounds: {low:+.1%} to {high:+.1%})")
        print(
            f"  the leader: {publish_s * 1e6:.0f} µs for a seal, {publish_s / leader_s:.4%} of writing this journal"
        )
        print(f"  a gateway's worker: {seal.position / statistics.median(hashing):,.0f} facts a second")


if __name__ == "__main__":
    main()
