"""A seeded fault run on a real cluster, judged by an independent checker. docs/guarantees.md has the method.

python -m tests.faults.chaos --seed 1 --faults 200 --jobs 20000
"""

import argparse
import contextlib
import itertools
import json
import logging
import os
import shutil
import statistics
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from pathlib import Path

import psutil

from rota.streams.kafka.tail import Tail
from rota.streams.kafka.topics import EVENTS, JOURNAL
from tests.faults import checker, file_jobs, patches, schedule
from tests.faults.backups import Backups
from tests.faults.clients import MARKS_VARIABLE, Clients
from tests.faults.cluster import NODES, START_SECONDS, RankContext
from tests.faults.faults import Faults
from tests.faults.hosts import enter_namespaces
from tests.faults.journal import Journal
from tests.support.waiting import until

SECONDS_PER_FAULT = 4.0
SETTLE_SECONDS = 240
TARGETS_SECONDS = {"kill -9": 10, "clean stop": 3}

SABOTAGE = {
    # The patch, the fault that needs what it breaks, and the checks of which one must then fail.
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
    kinds = [fault] if fault else options.only
    context = RankContext(folder, patch)
    journal = follow(context)
    until(lambda: len({fact["node"] for fact in journal.of("node.joined")}) == NODES, START_SECONDS)

    began = time.monotonic()
    clients = Clients(context, options.seed, options.brief)
    faults = Faults(context, clients, journal)
    plan = schedule.Schedule(
        faults, options.seed, 1 if fault else options.faults, kinds
    )  # a broken cluster takes no second
    backups, duration_s = Backups(context, clients, journal), options.faults * SECONDS_PER_FAULT
    with contextlib.nullcontext() if expected else backups.running(duration_s):
        work(clients, plan, options.jobs, duration_s, patience_s=15 if expected else SETTLE_SECONDS)
    evidence = gather(context, clients, faults, journal, patience_s=5 if expected else SETTLE_SECONDS)
    found = checker.violations(evidence) | ({} if expected else backups.violations(evidence.journal))
    report(context, plan, faults, backups, evidence, found, time.monotonic() - began)

    if expected:
        passed = any(found[check] for check in expected)
        print(
            f"With {options.sabotage} broken on purpose, the checker {'fails' if passed else 'SAW NOTHING'}."
        )
    else:
        passed = not (plan.misfires or any(found.values()))
        print("No violation." if passed else f"FAILED; the logs and the journal are in {folder}")
    context.closed.set()
    if passed and not options.keep:
        shutil.rmtree(folder, ignore_errors=True)
    return passed


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--faults", type=int, default=200, help="at least this many, and each kind at least once"
    )
    parser.add_argument(
        "--jobs", type=int, default=20_000, help="at least this many, not counting cancelled ones"
    )
    parser.add_argument(
        "--only", action="append", choices=schedule.KINDS, metavar="FAULT", help="may be repeated"
    )
    parser.add_argument(
        "--break", dest="sabotage", choices=SABOTAGE, help="succeed only if the checker then fails"
    )
    parser.add_argument("--brief", action="store_true", help="submit grids of brief jobs, which wait in line")
    parser.add_argument("--keep", action="store_true", help="keep the logs of a run that passes")
    return parser.parse_args()


def follow(context):
    journal, tail = Journal(), Tail(context.kafka, JOURNAL, lazy=True)

    def read():
        while True:
            for record in tail.read():
                journal.feed(record.offset, record.value, record.time)

    threading.Thread(target=read, daemon=True).start()
    return journal


def work(clients, plan, jobs, duration_s, patience_s):
    """Jobs flow for as long as faults do. Then clients get a while to hear their last answers."""
    over = threading.Event()

    def enough():
        return over.is_set() and (plan.misfires or clients.uncancelled_jobs >= jobs)

    rate = jobs / duration_s
    users = threading.Thread(target=clients.keep_submitting, args=(rate, enough), daemon=True)
    users.start()
    plan.run(duration_s)
    over.set()
    users.join(patience_s + max(0, jobs - clients.uncancelled_jobs) / rate * 2)
    clients.given_up.set()


def gather(context, clients, faults, followed, patience_s):
    """Wait for each thing that should now come about. What does not is for the checker to name."""

    def wait_for(condition):
        with contextlib.suppress(AssertionError):
            until(condition, patience_s, interval=1)

    wait_for(lambda: len(followed.of("experiment.ended")) >= len(followed.of("experiment.submitted")))
    wait_for(lambda: not leftovers())
    # Read afresh, so that a record that Kafka showed once and then lost is missed.
    journal = Journal()
    with Tail(context.kafka, JOURNAL) as tail:
        for record in itertools.chain.from_iterable(tail.catch_up()):
            journal.feed(record.offset, record.value, record.time)
    (context.folder / "facts.jsonl").write_text("".join(json.dumps(fact) + "\n" for fact in journal.facts))

    positions = set()
    with Tail(context.kafka, EVENTS) as tail:

        def exported():
            for record in itertools.chain.from_iterable(tail.catch_up()):
                positions.add(int(json.loads(record.value)["sequence"]))
            return len(positions) >= len(journal.facts)

        wait_for(exported)
    wait_for(lambda: all(gateway.get("/readyz") for gateway in context.gateways))
    states = {
        gateway.name: experiment_states(clients, index, journal)
        for index, gateway in enumerate(context.gateways)
    }
    marks = [checker.Mark.parse(line) for line in clients.marks.read_text().splitlines()]
    notes = [checker.Note.parse(line) for line in clients.notes.read_text().splitlines()]
    files = notes, file_jobs.stored_checkpoints(journal, context.folder / "blobs")
    return checker.Evidence(
        clients.told,
        journal,
        marks,
        faults.excuses,
        leftovers(),
        states,
        positions,
        len(journal.facts),
        *files,
    )


def experiment_states(clients, gateway, journal):
    numbers = [fact["experiment"] for fact in journal.of("experiment.submitted")]
    answers = (
        (number, clients.request(gateway, "GET", f"/v1/experiments/{number}?limit=1")) for number in numbers
    )
    return {number: body["state"] for number, (status, body) in answers if status == 200}


def leftovers():
    return [
        f"{process.pid} of {environment.get('ROTA_EXPERIMENT')}/{environment.get('ROTA_JOB')}"
        for process in psutil.process_iter(["environ"])
        if MARKS_VARIABLE in (environment := process.info["environ"] or {})
    ]


def report(context, plan, faults, backups, evidence, found, elapsed_s):
    journal = evidence.journal
    starts = [mark for mark in evidence.marks if mark.what == "start"]
    print(f"\n{sum(plan.fired.values())} faults in {elapsed_s:.0f} s: {dict(sorted(plan.fired.items()))}")
    print(
        f"{len({mark.job for mark in starts})} jobs ran, of {sum(told.jobs for told in evidence.told)} submitted in "
        f"{len(evidence.told)} experiments; {sum(told.cancelled_at is not None for told in evidence.told)} cancels"
    )
    print(f"Attempts ended by {dict(Counter(fact['reason'] for fact in journal.of('attempt.ended')))}")
    moved_up = sum("behind" in fact for fact in evidence.placed.values())
    print(
        f"{moved_up} attempts had waited in line, and {len(journal.of('job.left_line'))} jobs were given back"
    )
    print(f"{len(journal.facts)} facts, {len(journal.claims)} claims, {journal.fenced} batches fenced off")
    if evidence.notes:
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
    for role in context.roles:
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


def report_files(evidence):
    journal, notes = evidence.journal, evidence.notes
    writers = {note.about: note.node for note in notes if note.what == "wrote"}
    reads = [note.node != writers.get(note.about) for note in notes if note.what == "read"]
    resumed = sum(note.what == "resumed" and note.attempt > 1 for note in notes)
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
