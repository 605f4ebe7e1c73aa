"""A seeded fault run on a real cluster, judged by an independent checker. docs/guarantees.md has the method.

python -m tests.faults.chaos --seed 1 --faults 500 --jobs 5000 --upgrade
"""

import argparse
import contextlib
import itertools
import json
import logging
import os
import random
import shutil
import statistics
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from rota.streams.kafka.tail import Tail
from rota.streams.kafka.topics import EVENTS, JOURNAL
from tests.faults import checker, file_jobs, patches, recurring, schedule
from tests.faults.backups import Backups
from tests.faults.bystanders import Bystanders
from tests.faults.clients import MARKS_VARIABLE, Clients
from tests.faults.cluster import NODES, START_SECONDS, FaultCluster
from tests.faults.faults import Faults
from tests.faults.hosts import enter_namespaces
from tests.faults.journal import Journal
from tests.support.waiting import until

SETTLE_SECONDS = 240
TARGETS_SECONDS = {"kill -9": 3, "clean stop": 3}

SABOTAGE = {
    # For each guarantee: the patch that breaks it, the fault that exposes it, and the checks of which one must
    # fail.
    "fencing": (patches.NO_FENCING, "two_leaders", {"only_what_was_placed_ran", "attempts_start_once"}),
    "deduplication": (patches.NO_DEDUPLICATION, "kill_leader", {"one_experiment_for_each_key"}),
}


def main():
    options = parse_options()
    enter_namespaces()
    logging.disable(logging.WARNING)  # this process's own Kafka clients complain of each planned outage
    passed = False
    try:
        passed = run(options)
    except BaseException:
        traceback.print_exc()
    sys.stdout.flush()
    os._exit(0 if passed else 1)  # waits for no thread; the end of the namespace takes every process with it


def run(options):
    folder = Path(tempfile.mkdtemp(prefix="rota-chaos-"))
    print(f"Seed {options.seed}; logs in {folder}", flush=True)
    patch, fault, expected = SABOTAGE.get(options.sabotage, ("", None, None))
    kinds = (
        [fault] if fault else [kind for kind in options.only or schedule.KINDS if kind not in options.skip]
    )
    cluster = FaultCluster(folder, patch, full=not expected, old=options.upgrade)
    journal = follow(cluster)
    until(lambda: len({fact["node"] for fact in journal.of("node.joined")}) == NODES, START_SECONDS)

    began = time.monotonic()
    clients = Clients(cluster, options.seed, options.brief)
    faults = Faults(cluster, clients, journal)
    plan = schedule.Schedule(
        faults, options.seed, 1 if fault else options.faults, kinds
    )  # one fault only, as a sabotaged cluster may not survive a second
    backups, duration_s = Backups(cluster, clients, journal), options.faults * options.pace
    bystanders = Bystanders(cluster, clients, journal)
    has_schedule = not (expected or options.brief)  # its runs would keep brief jobs from being prefetched
    with working(clients, plan, options.jobs, duration_s, 15 if expected else SETTLE_SECONDS):
        if options.upgrade:
            faults.upgrade(random.Random(options.seed))
            print(
                f"Upgraded every role from the first release in {time.monotonic() - began:.0f} s", flush=True
            )
        with contextlib.ExitStack() as meanwhile:
            if has_schedule:
                recurring.add(clients)
                meanwhile.enter_context(bystanders.running())
            if not expected:
                meanwhile.enter_context(backups.running(duration_s))
            plan.run(duration_s)
    recurrence = recurring.remove(clients, journal, SETTLE_SECONDS) if has_schedule else None
    evidence = gather(cluster, clients, faults, journal, timeout_s=5 if expected else SETTLE_SECONDS)
    evidence.recurrence, evidence.terminals = recurrence, bystanders.terminals
    evidence.missing_blobs = file_jobs.missing_blobs(evidence.journal, cluster)
    found = checker.violations(evidence) | ({} if expected else backups.violations(evidence.journal))
    report(cluster, plan, faults, backups, evidence, found, time.monotonic() - began)
    if has_schedule:
        report_bystanders(cluster, bystanders, evidence)

    if expected:
        passed = any(found[check] for check in expected)
        print(
            f"With {options.sabotage} broken on purpose, the checker {'fails' if passed else 'SAW NOTHING'}."
        )
    else:
        passed = not (plan.misfires or any(found.values()))
        print("No violation." if passed else f"FAILED; the logs and the journal are in {folder}")
    cluster.closed.set()
    if cluster.docker:
        cluster.docker.__exit__()
    if passed and not options.keep:
        shutil.rmtree(folder, ignore_errors=True)
    return passed


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--faults", type=int, default=500, help="at least this many, and each kind at least once"
    )
    parser.add_argument(
        "--jobs", type=int, default=5000, help="at least this many, not counting cancelled ones"
    )
    parser.add_argument(
        "--only", action="append", choices=schedule.KINDS, metavar="FAULT", help="may be repeated"
    )
    parser.add_argument(
        "--skip", action="append", default=[], choices=schedule.KINDS, metavar="FAULT", help="may be repeated"
    )
    parser.add_argument(
        "--break", dest="sabotage", choices=SABOTAGE, help="succeed only if the checker then fails"
    )
    parser.add_argument(
        "--brief", action="store_true", help="submit grids of brief jobs, which are prefetched"
    )
    parser.add_argument(
        "--upgrade", action="store_true", help="start on the first release, and upgrade under load"
    )
    parser.add_argument(
        "--pace", type=float, default=2.5, help="seconds for each fault, if they can be that quick"
    )
    parser.add_argument("--keep", action="store_true", help="keep the logs of a run that passes")
    return parser.parse_args()


def follow(cluster):
    journal, tail = Journal(), Tail(cluster.kafka, JOURNAL, lazy=True)

    def read():
        while True:
            for record in tail.read():
                journal.feed(record.offset, record.value, record.time)

    threading.Thread(target=read, daemon=True).start()
    return journal


@contextlib.contextmanager
def working(clients, plan, jobs, duration_s, timeout_s):
    """Submit jobs for as long as faults are injected. Then give the clients time to get their last answers."""
    over = threading.Event()

    def enough():
        return over.is_set() and (plan.misfires or clients.uncancelled_jobs >= jobs)

    rate = jobs / duration_s
    users = threading.Thread(target=clients.keep_submitting, args=(rate, enough), daemon=True)
    users.start()
    yield
    over.set()
    users.join(timeout_s + max(0, jobs - clients.uncancelled_jobs) / rate * 2)
    clients.given_up.set()


def gather(cluster, clients, faults, followed, timeout_s):
    """Wait for the cluster to finish its work, and collect the evidence.

    Timeouts are left for the checker to report.
    """

    def wait_for(condition):
        with contextlib.suppress(AssertionError):
            until(condition, timeout_s, interval=1)

    wait_for(lambda: len(followed.of("experiment.ended")) >= len(followed.of("experiment.submitted")))
    wait_for(lambda: not leftovers())
    # Read the journal afresh, so that the checker notices a record that Kafka delivered once and then lost.
    journal = Journal()
    with Tail(cluster.kafka, JOURNAL) as tail:
        for record in itertools.chain.from_iterable(tail.catch_up()):
            journal.feed(record.offset, record.value, record.time)
    (cluster.folder / "facts.jsonl").write_text("".join(json.dumps(fact) + "\n" for fact in journal.facts))

    positions = set()
    with Tail(cluster.kafka, EVENTS) as tail:

        def exported():
            for record in itertools.chain.from_iterable(tail.catch_up()):
                positions.add(int(json.loads(record.value)["sequence"]))
            return len(positions) >= len(journal.facts)

        wait_for(exported)
    wait_for(lambda: all(gateway.get("/readyz") for gateway in cluster.gateways))
    states = {
        gateway.name: experiment_states(clients, index, journal)
        for index, gateway in enumerate(cluster.gateways)
    }
    run_events = [checker.RunEvent.parse(line) for line in clients.run_events.read_text().splitlines()]
    file_events = [checker.FileEvent.parse(line) for line in clients.file_events.read_text().splitlines()]
    files = file_events, file_jobs.stored_checkpoints(journal, cluster)
    return checker.Evidence(
        clients.submissions,
        journal,
        run_events,
        faults.fault_windows,
        leftovers(),
        states,
        positions,
        len(journal.facts),
        *files,
    )


def experiment_states(clients, gateway, journal):
    numbers = [fact["experiment"] for fact in journal.of("experiment.submitted")]
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda n: clients.request(gateway, "GET", f"/v1/experiments/{n}?limit=1"), numbers)
        return {n: body["state"] for n, (status, body) in zip(numbers, answers, strict=True) if status == 200}


def leftovers():
    return [
        f"{process.pid} of {environment.get('ROTA_EXPERIMENT')}/{environment.get('ROTA_JOB')}"
        for process in psutil.process_iter(["environ"])
        if MARKS_VARIABLE in (environment := process.info["environ"] or {})
    ]


def report(cluster, plan, faults, backups, evidence, found, elapsed_s):
    journal = evidence.journal
    starts = [event for event in evidence.run_events if event.what == "start"]
    print(f"\n{sum(plan.fired.values())} faults in {elapsed_s:.0f} s: {dict(sorted(plan.fired.items()))}")
    submissions = evidence.submissions
    print(
        f"{len({event.job for event in starts})} jobs ran, of {sum(each.jobs for each in submissions)} submitted in "
        f"{len(submissions)} experiments; {sum(each.cancelled_at is not None for each in submissions)} cancels"
    )
    print(f"Attempts ended by {dict(Counter(fact['reason'] for fact in journal.of('attempt.ended')))}")
    promoted = sum("behind" in fact for fact in evidence.placed.values())
    print(
        f"{promoted} attempts had been prefetched, and {len(journal.of('job.left_line'))} jobs were returned"
    )
    print(f"{len(journal.facts)} facts, {len(journal.claims)} claims, {journal.fenced} batches fenced off")
    if evidence.recurrence:
        skips = dict(Counter(fact["reason"] for fact in journal.of("schedule.skipped")))
        print(f"The schedule ran {len(journal.of('schedule.fired'))} times, and skipped {skips or 'none'}")
    if evidence.file_events:
        report_files(evidence)
    if backups.taken:
        print(
            f"{len(backups.taken)} backups under load, and {backups.met_outage} refused while Kafka was away; "
            f"the last was restored, and {backups.audited_facts} facts audited"
        )
    for cause, times in faults.failovers_s.items():
        target = f" (target {TARGETS_SECONDS[cause]} s)" if cause in TARGETS_SECONDS else ""
        figures = f"median {statistics.median(times):.1f} s, worst {max(times):.1f} s, of {len(times)}"
        print(f"Scheduling again after {cause}: {figures}{target}")
    for role in cluster.roles:
        for words, count in Counter(words[-160:] for words in role.unplanned_exits).most_common(5):
            print(f"{role.name} ended by itself and was started again ({count}): {words}")
    for misfire in plan.misfires:
        print(f"MISFIRE {misfire}")
    for check, sentences in found.items():
        print(
            f"{'VIOLATED' if sentences else 'held':8} {check}" + (f" ({len(sentences)})" if sentences else "")
        )
        for sentence in sentences[:5]:
            print(f"           {sentence}")


def report_bystanders(cluster, bystanders, evidence):
    whole = [each for each in evidence.terminals if each.exit_code == 0]
    print(
        f"{len(whole)} of {len(evidence.terminals)} terminals ran to their end, "
        f"{sum(each.reconnections > 0 for each in whole)} across a lost connection"
    )
    print(f"{bystanders.collections} collections deleted {len(list(cluster.deleted_blobs.iterdir()))} blobs")
    boxed = sum(event.what == "start" and event.job.endswith("/boxed") for event in evidence.run_events)
    print(
        f"{boxed} attempts ran in containers; {len(evidence.journal.of('trial.suggested'))} trials were sampled"
    )


def report_files(evidence):
    journal, file_events = evidence.journal, evidence.file_events
    writers = {event.about: event.node for event in file_events if event.what == "wrote"}
    reads = [event.node != writers.get(event.about) for event in file_events if event.what == "read"]
    resumed = sum(event.what == "resumed" and event.attempt > 1 for event in file_events)
    warnings = [warning for fact in journal.of("task.started") for warning in fact.get("warnings", ())]
    print(
        f"{len(reads)} inputs were read, {sum(reads)} on another node than wrote them; "
        f"{len(evidence.failed_by_a_wipe())} experiments failed as their inputs had been wiped"
    )
    print(
        f"{len(journal.of('outputs.stored'))} copies were stored; {resumed} attempts resumed from a checkpoint, "
        f"{sum('last stored copy' in warning for warning in warnings)} from a copy stored while the job ran"
    )


if __name__ == "__main__":
    main()
