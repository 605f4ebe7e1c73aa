"""The highly available layout, mostly idle for an hour, and then a failover. docs/guarantees.md has the method.

python -m tests.soak.soak [--quick]
"""

import argparse
import logging
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
import traceback
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import psutil

from rota import Client
from rota.agents.keeper.launch import keeper_pid
from rota.streams.kafka.admin import Admin
from rota.streams.kafka.topics import LOGS, REPORTS
from tests.faults.chaos import follow
from tests.faults.cluster import NODES, START_SECONDS, FaultCluster
from tests.faults.hosts import enter_namespaces
from tests.soak import checks, timers
from tests.support.telemetry import scrape, total
from tests.support.waiting import until

RESULT_TIMEOUT_SECONDS = 60
ISSUED = "credential.issued.v1"
JOBS = {
    "fit": {"command": "echo $ROTA_INDEX", "count": NODES},
    "sum": {"command": "echo done", "needs": "fit"},
}
# Partition leaders then move only when the soak moves them, which it does at the worst time for the standby.
BROKER_SETTINGS = {"auto.leader.rebalance.enable": "false"}

LEAKS = """
import os, threading, time
def leak(kept=[]):
    while True:
        kept.append((os.urandom(100_000), open(os.devnull)))
        threading.Thread(target=time.sleep, args=(3600,), daemon=True).start()
        time.sleep(1)
threading.Thread(target=leak, daemon=True).start()
"""
POLL_LIMIT = "from rota.streams.apps import adapter; adapter._NO_POLL_LIMIT_SECONDS = 1000\n"
SABOTAGE = {
    # Python that runs first in each processor, and the checks that must then all fail.
    "leaks": (LEAKS, checks.Usage._fields),
    "poll-limit": (POLL_LIMIT, ("no_restart", "one_leader_throughout")),
}


class Pace(NamedTuple):
    """How long a soak lasts, and how often it takes samples and submits experiments."""

    minutes: float
    sample_every_s: float
    experiment_every_s: float


FULL = Pace(60, 15, 60)
QUICK = Pace(2, 3, 20)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--quick", action="store_true", help="two minutes, with timers and retention shortened"
    )
    parser.add_argument("--minutes", type=float, help="how long to stay idle")
    parser.add_argument(
        "--break", dest="sabotage", choices=SABOTAGE, help="succeed only if the checks then fail"
    )
    options = parser.parse_args()
    enter_namespaces()
    logging.disable(logging.WARNING)  # this process's own Kafka clients complain of the broker's restart
    passed = False
    try:
        passed = run(options)
    except BaseException:
        traceback.print_exc()
    sys.stdout.flush()
    os._exit(0 if passed else 1)  # the end of the namespace takes every process with it


def run(options):
    folder = Path(tempfile.mkdtemp(prefix="rota-soak-"))
    print(f"Logs in {folder}", flush=True)
    patch, expected = SABOTAGE.get(options.sabotage, ("", ()))
    pace = QUICK if options.quick else FULL
    soak = Soak(folder, options.quick, patch)
    soak.stay_idle(pace._replace(minutes=options.minutes or pace.minutes))
    soak.check_idle_period()
    if not expected:
        soak.fail_over()
    soak.report()

    if expected:
        passed = all(soak.failures[check] for check in expected)
        print(f"With {options.sabotage} planted, the checks {'fail' if passed else 'DID NOT ALL FAIL'}.")
    else:
        passed = not any(soak.failures.values())
        print("The soak passed." if passed else f"FAILED; the logs and samples.csv are in {folder}")
    soak.cluster.closed.set()
    if passed:
        shutil.rmtree(folder, ignore_errors=True)
    return passed


class Soak:
    """One soak run: its cluster, the samples of each process, and the failures of each check."""

    def __init__(self, folder, quick, processor_patch):
        self.quick = quick
        if quick:
            timers.shorten_in_roles(folder)

        def prepare(brokers, kafka):
            if quick:
                timers.shorten_retention(kafka)
            brokers.displace_leader(kafka, REPORTS)

        settings = BROKER_SETTINGS | (timers.BROKER_SETTINGS if quick else {})
        self.cluster = FaultCluster(folder, processor_patch, settings, prepare)
        self.journal = follow(self.cluster)
        self.clients = [Client(gateway.url, self.cluster.token) for gateway in self.cluster.gateways]
        self.failures = defaultdict(list)
        """For each check that was made, what it found wrong."""
        self.samples = defaultdict(list)
        self.experiments = 0
        self.followed_position = 0
        threading.Thread(target=self._follow_events, daemon=True).start()
        until(lambda: len({fact["node"] for fact in self.journal.of("node.joined")}) == NODES, START_SECONDS)
        until(self._nodes_have_own_credentials, 2 * START_SECONDS, interval=0.5)
        self.leader, self.standby = until(self._leader_and_standby, START_SECONDS, interval=0.5)
        self._run_experiment()
        until(lambda: self.leader.metric("leader") and psutil.Process(self.leader.process.pid).children())
        self.processes = self._find_processes()
        self.claims, self.idle_from = len(self.journal.claims), len(self.journal.facts)

    def stay_idle(self, pace):
        began, next_experiment_s = time.monotonic(), pace.experiment_every_s
        with (self.cluster.folder / "samples.csv").open("w", buffering=1) as table:
            print("seconds,process", *checks.Usage._fields, sep=",", file=table)
            while (elapsed_s := time.monotonic() - began) < pace.minutes * 60:
                for name, process in self.processes.items():
                    if _is_alive(process):
                        self.samples[name].append(usage := checks.Usage.of(process.pid))
                        print(round(elapsed_s), name, *usage, sep=",", file=table)
                for role in (*self.cluster.processors, *self.cluster.gateways):
                    role.get("/metrics")
                if elapsed_s >= next_experiment_s:
                    next_experiment_s += pace.experiment_every_s
                    self._run_experiment()
                time.sleep(pace.sample_every_s - (time.monotonic() - began) % pace.sample_every_s)

    def check_idle_period(self):
        self._check_processes()
        if claims := len(self.journal.claims) - self.claims:
            self.failures["one_leader_throughout"].append(f"the journal was claimed {claims} more times")
        self.failures.setdefault("one_leader_throughout", [])
        self.failures.update(checks.growth({name: self.samples[name] for name in self._measured()}))
        self._expect("streams_flow", lambda: self._streams_flow(self.cluster.processors))
        if self.quick:
            admin = Admin(self.cluster.kafka)
            for topic in (REPORTS, LOGS):
                self._expect("retention_took_effect", lambda t=topic: any(admin.first_offsets(t).values()))

    def fail_over(self):
        """Move the partition leaders, then at once kill the leading processor and leave it down."""
        self.cluster.brokers.restore_leader(self.cluster.kafka, REPORTS)
        since, began = len(self.journal.facts), time.time()
        self.leader.end(signal.SIGKILL)
        del self.processes[self.leader.name], self.processes["exporter"]
        self._run_experiment()
        placed = until(lambda: self.journal.of("attempt.placed", since))
        print(f"From kill -9 to the standby's first placement: {placed[0]['written'] - began:.1f} s")
        self._expect("standby_took_over", lambda: self._streams_flow([self.standby]))
        self._check_processes()

    def report(self):
        print(f"{self.experiments} experiments, {len(self.journal.facts)} facts")
        print(f"{'Second quarter, last quarter':28} {'MB':>15} {'descriptors':>15} {'threads':>15}")
        for name in self._measured():
            early, late = checks.early_and_late(self.samples[name])
            print(f"{name:28}", *(f"{a:7.1f} {b:7.1f}" for a, b in zip(early, late, strict=True)))
        for check, sentences in self.failures.items():
            print(f"{'FAILED' if sentences else 'held':6} {check}")
            for sentence in dict.fromkeys(sentences):
                print(f"         {sentence}")

    def _measured(self):
        """The processes of Rota that lived through the idle period.

        Brokers are left out, as their heaps are capped.
        """
        count = max(map(len, self.samples.values()))
        return [name for name, got in self.samples.items() if len(got) == count and "broker" not in name]

    def _find_processes(self):
        pids = {role.name: role.process.pid for role in self.cluster.roles}
        pids["exporter"] = psutil.Process(self.leader.process.pid).children()[0].pid
        for agent in self.cluster.agents:
            pids[f"{agent.name} keeper"] = keeper_pid(self.cluster.state_folder(agent.name))
        pids |= {f"broker{index}": process.pid for index, process in self.cluster.brokers.processes.items()}
        return {name: psutil.Process(pid) for name, pid in pids.items()}

    def _check_processes(self):
        self.failures["no_restart"] = [
            *(f"{name} ended" for name, process in self.processes.items() if not _is_alive(process)),
            *(f"{role.name} said: {words}" for role in self.cluster.roles for words in role.unplanned_exits),
        ]
        self.failures["no_node_went_silent"] = [
            fact["node"] for fact in self.journal.of("node.unreachable", self.idle_from)
        ]

    def _nodes_have_own_credentials(self):
        """Whether each agent has moved off the shared credential, and has started again with its own."""
        registered = {
            fact["node"]: at for at, fact in enumerate(self.journal.facts) if fact["type"] == ISSUED
        }
        return len(registered) == NODES and all(
            self.journal.of("node.joined", at, node=name) for name, at in registered.items()
        )

    def _leader_and_standby(self):
        """The leader and the standby, or None until both are ready and each has some telemetry partitions."""
        processors = self.cluster.processors
        if not all(
            each.get("/readyz") and _total([each], "rota_telemetry_partitions") for each in processors
        ):
            return None
        standby, leader = sorted(processors, key=lambda each: each.metric("leader"))
        return (leader, standby) if leader.metric("leader") else None

    def _run_experiment(self):
        """Submit through one gateway, and read the output through the other."""
        self.experiments += 1
        submitter, reader = self.clients if self.experiments % 2 else reversed(self.clients)
        experiment = submitter.submit({"jobs": JOBS})
        state = experiment.wait(RESULT_TIMEOUT_SECONDS).state
        self._expect(
            "jobs_succeed_with_their_output",
            lambda: state == "succeeded" and b"".join(reader.logs(f"{experiment.id}/sum")) == b"done\n",
        )

    def _follow_events(self):
        with Client(self.cluster.gateways[0].url, self.cluster.token) as client:
            for event in client.events(follow=True):
                self.followed_position = int(event.sequence)

    def _streams_flow(self, processors):
        """Whether all nodes' samples are fresh, and every fact has reached the events topic and the event socket."""
        if not all(each.get("/readyz") for each in processors):
            return False
        series = _series(processors)
        return (
            [value for name, _, value in series if name == "rota_processor_export_lag_facts"] == [0]
            and sum(name == "rota_node_used_cpus" for name, _, _ in series) == NODES
            and self.followed_position == len(self.journal.facts)
            and not any(node.stale for client in self.clients for node in client.nodes())
        )

    def _expect(self, check, condition):
        found = self.failures[check]
        try:
            until(condition, RESULT_TIMEOUT_SECONDS, interval=0.5)
        except AssertionError:
            found.append(f"not so within {RESULT_TIMEOUT_SECONDS} s, after experiment {self.experiments}")


def _series(processors):
    return [row for each in processors for row in scrape(f"{each.url}/metrics")]


def _total(processors, name):
    return total(_series(processors), name)


def _is_alive(process):
    return process.is_running() and process.status() != psutil.STATUS_ZOMBIE


if __name__ == "__main__":
    main()
