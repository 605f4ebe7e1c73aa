"""The real core on a virtual clock, with a network that drops, repeats and delays messages, and leaders that fail."""

import itertools
import random
from collections import Counter

from rota import specfile
from rota.projections.apply import apply
from rota.projections.journal import Acceptor
from rota.projections.live import snapshot
from rota.projections.live.archive import archive
from rota.projections.live.invariants import validate
from rota.projections.live.state import State
from rota.scheduler.engine import Engine
from rota.scheduler.nodes.liveness import Timeouts
from rota.schemas.base import codec
from rota.schemas.journal import facts
from rota.schemas.journal import records as journal
from rota.schemas.messages import commands, reports
from rota.schemas.spec.policy import Actor, Policy
from tests.simulation.checker import Checker, require
from tests.simulation.node import ModelNode
from tests.support.core import inventory

IMPOSSIBLE_GPUS = 64
JOB_KEYS = {
    "count": [2, 5],
    "cpus": [0.5, 2, 4],
    "memory": ["1G", "6G"],
    "gpus": [0.25, 0.5, 1, 2, "1..2"],
    "ranks": [2, "2..3"],
    "priority": [-1, 1, 2],
    "preemptible": [True],
    "retries": [1, 2],
    "retry_delay": ["0s", "3s"],
    "time_limit": ["10s", "1m"],
    "estimate": ["5s"],
    "on_lost": ["fail"],
}


class Leader:
    def __init__(self, world):
        self.epoch = len(world.journal)
        world.append([codec.encode(journal.Claim("leader", world.now))])
        self.state = snapshot.load(snapshot.dump(world.replayed))
        self.engine = Engine(self.state, self.epoch, Timeouts(5, 20))
        self.sequence = 1
        if not self.state.timeline:
            self.engine.start_timeline("timeline", world.now)

    def decide(self, messages, now):
        for message in messages:
            self.engine.handle(message, now)
        while self.engine.schedule(now):
            pass
        output = self.engine.drain()
        records = journal.pack(self.epoch, self.sequence, output.facts) if output.facts else []
        self.sequence += len(records)
        return records, output.dispatches


class World:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.now, self.faulty = 1000.0, True
        self.journal, self.acceptor, self.checker = [], Acceptor(), Checker()
        self.replayed = State()
        """The state from a full replay of the journal."""
        self.resumed = State()
        """The state from a recent snapshot and the facts after it."""
        self.archives, self.pending, self.in_flight = {}, {}, []
        self.ids = itertools.count()
        self.started = Counter()
        hardware = [
            inventory(8, 16 << 30, 4, streams_files=True),
            inventory(8, 16 << 30, 2, "T4", streams_files=True),
            inventory(4, 8 << 30, 2),
            inventory(),
        ]
        self.nodes = {
            f"n{n}": ModelNode(f"n{n}", each, self.random, self.started) for n, each in enumerate(hardware)
        }
        self.leader = Leader(self)
        self.append(self.leader.decide([], self.now)[0])

    def step(self):
        """Simulate one second."""
        self.now += 1
        if self.faulty:
            self.act()
            self.break_something()
        for command in self.pending.values():
            self.send(None, command)
        for node in self.nodes.values():
            node.declines = list(self.nodes) if self.faulty else []
            node.work(self.faulty)
            if (record := node.record()) and node.cut_off_until < self.now:
                self.send(None, record)
        self.send(None, reports.Tick(self.leader.epoch, 0))
        self.deliver()
        self.check()

    def send(self, node, message):
        copies = self.random.choices([0, 1, 2], [1, 8, 1])[0] if self.faulty else 1
        for _ in range(copies):
            delay = self.random.choices([0, 2, 12], [12, 3, 1])[0] if self.faulty else 0
            self.in_flight.append((self.now + delay, node, codec.encode(message), type(message)))

    def deliver(self):
        due = [(node, codec.decode(data, kind)) for at, node, data, kind in self.in_flight if at <= self.now]
        self.in_flight = [each for each in self.in_flight if each[0] > self.now]
        for name, message in due:
            if name is not None and self.nodes[name].cut_off_until < self.now:
                self.nodes[name].receive(message)
        records, dispatches = self.leader.decide([message for name, message in due if name is None], self.now)
        if self.faulty and self.random.random() < 0.03:
            self.depose(records)
            return
        self.append(records * (2 if self.faulty and self.random.random() < 0.05 else 1))
        for name, record in dispatches:
            self.send(name, record)

    def depose(self, records):
        """Replace the leader. Its last batch reaches the journal before the new claim, after it, or never."""
        when = self.random.choice(["before", "after", "never"])
        self.append(records if when == "before" else [])
        self.leader = Leader(self)
        self.append(records if when == "after" else [])

    def append(self, records):
        for record in records:
            self.journal.append(record)
            for fact in self.acceptor.read(len(self.journal) - 1, record):
                self.checker.read(fact)
                if isinstance(fact, facts.ExperimentArchived):
                    self.archives[fact.experiment] = archive(self.replayed.experiments[fact.experiment])
                if isinstance(fact, facts.CommandDone):
                    del self.pending[fact.command]
                apply(self.replayed, fact)
                apply(self.resumed, fact)

    def check(self):
        require(
            max(self.started.values(), default=0) <= 1, f"{self.started.most_common(1)} was started twice"
        )
        validate(self.leader.state)
        live = snapshot.dump(self.leader.state)
        require(live == snapshot.dump(self.replayed), "the live state differs from a full replay")
        require(live == snapshot.dump(self.resumed), "the live state differs from a snapshot and its tail")
        if self.random.random() < 0.05:
            self.resumed = snapshot.load(live)
            validate(self.resumed)

    def break_something(self):
        node = self.random.choice(list(self.nodes.values()))
        roll = self.random.random()
        if roll < 0.02:
            node.cut_off_until = self.now + self.random.choice([3, 10, 40])
        elif roll < 0.04:
            node.restart()
        elif roll < 0.045:
            node.wipe()
        elif roll < 0.05:
            self.now += 700  # a total outage, long enough for finished experiments to be archived

    def command(self, action, user="root"):
        id = f"command-{next(self.ids)}"
        self.pending[id] = commands.Command(id, "timeline", self.replayed.now, Actor(user, "admin"), action)

    def act(self):
        pick, roll = self.random.choice, self.random.random()
        if roll < 0.12:
            self.command(commands.Submit(self.experiment()), pick(["ada", "bob", "cy"]))
        elif roll < 0.24 and self.checker.specs:
            id = pick(list(self.checker.specs)[-6:])
            name = pick(list(self.checker.specs[id]))
            about = {
                "experiment": id,
                "job": pick([None, name, f"{name}.1"]),
                "archive": self.archives.get(id),
            }
            kind = pick(
                [commands.Cancel, commands.Pause, commands.Unpause, commands.Retry, commands.SetPriority]
            )
            self.command(
                kind(**about, priority=pick([0, 3])) if kind is commands.SetPriority else kind(**about)
            )
        elif roll < 0.27:
            node = pick(list(self.nodes))
            drain = commands.Drain(node, evacuate=pick([False, True]))
            self.command(pick([drain, commands.Undrain(node), commands.Keep(pick([2, 4]))]))
        elif roll < 0.28:
            self.command(commands.SetPolicy("user:bob", Policy(weight=pick([0.5, 2]), max_gpus=pick([4, 6]))))
        elif roll < 0.3 and self.archives:
            id = pick(list(self.archives))
            self.command(commands.Retry(experiment=id, archive=self.archives[id]))
        elif roll < 0.32 and self.checker.specs:
            id = pick(list(self.checker.specs)[-3:])
            job = pick([None, f"{pick(list(self.checker.specs[id]))}.1"])
            self.command(commands.SetTimeLimit(experiment=id, job=job, time_limit=pick([None, 20.0, 900.0])))

    def experiment(self):
        jobs = {}
        for name in "abcd"[: self.random.randint(1, 4)]:
            job = {
                key: self.random.choice(values)
                for key, values in JOB_KEYS.items()
                if self.random.random() < 0.3
            }
            if "count" in job and self.random.random() < 0.5:
                job |= self.random.choice([{"max_parallel": 2}, {"max_failures": 1}])
            if jobs and self.random.random() < 0.6:
                job["needs"] = self.random.sample(sorted(jobs), self.random.randint(1, len(jobs)))
                job["when"] = self.random.choice(["success", "success", "failure", "always"])
            if self.replayed.experiments and self.random.random() < 0.15:
                job["after"] = f"{self.random.choice(list(self.replayed.experiments))}/a"
                job["when"] = self.random.choice(["success", "failure", "always"])
            jobs[name] = job | {"command": "true"}
        if self.random.random() < 0.1:
            jobs["impossible"] = {"command": "true", "gpus": IMPOSSIBLE_GPUS, "priority": 5}
        return specfile.from_json(codec.encode({"jobs": jobs}))

    def stop_faults(self):
        """Stop injecting faults, and undo all pauses and drains as an admin would."""
        self.faulty = False
        for _ in range(45):
            self.step()
        for name in self.nodes:
            self.command(commands.Undrain(name))
        for id in self.replayed.experiments:
            self.command(commands.Unpause(experiment=id))

    def unfinished(self):
        return self.checker.unfinished(lambda spec: spec.shape.gpus != IMPOSSIBLE_GPUS)


class ShortJobWorld(World):
    """Runs one large grid at a time, which triggers prefetching. Also checks each node's actual load."""

    def command(self, action, user="root"):
        if not isinstance(action, commands.Submit) or len(self.unfinished()) < 20:
            super().command(action, user)

    def experiment(self):
        grid = {"command": "true", "count": 80, "cpus": 4, "retries": 1, "retry_delay": "0s"}
        return specfile.from_json(
            codec.encode({"jobs": {"a": grid, "b": grid | {"count": 3, "needs": "a", "when": "always"}}})
        )

    def check(self):
        super().check()
        for node in self.nodes.values():
            require(
                4000 * len(node.ranks) <= node.inventory.cpu_millis,
                f"{node.name} runs more than its capacity",
            )


class ChainWorld(ShortJobWorld):
    """Runs chains, whose successors are prefetched, and checks that none really starts too early."""

    def experiment(self):
        job = {"command": "true", "cpus": 4, "retries": self.random.choice([0, 3]), "retry_delay": "0s"}
        jobs = {f"j{number}": job | {"needs": [f"j{number - 1}"] * bool(number)} for number in range(12)}
        return specfile.from_json(codec.encode({"jobs": jobs}))

    def check(self):
        super().check()
        succeeded = set().union(*(node.succeeded for node in self.nodes.values()))
        for job, _, _ in self.started:
            experiment, _, number = job.partition("/j")
            need = f"{experiment}/j{int(number) - 1}"
            require(number == "0" or need in succeeded, f"{job} started before {need} had succeeded")


def run(seed, seconds=300, kind=World):
    world = kind(seed)
    for _ in range(seconds):
        world.step()
    world.stop_faults()
    for _ in range(1000):
        world.step()
        if not world.pending and not world.unfinished():
            return world
    return require(False, f"these never ended: {world.unfinished()[:5]}")
