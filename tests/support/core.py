"""Drives the real scheduling engine on a virtual clock, with nodes that do only what the test says."""

import itertools

from rota import specfile
from rota.projections.live.experiment import job_state
from rota.projections.live.invariants import validate
from rota.projections.live.state import State
from rota.scheduler.engine import Engine
from rota.schemas.base import codec
from rota.schemas.base.ids import Ref
from rota.schemas.journal.facts import CommandDone, Fact
from rota.schemas.messages import commands, orders, reports
from rota.schemas.messages.parts import PROTOCOL
from rota.schemas.spec.inventory import Gpu, Inventory
from rota.schemas.spec.policy import CLUSTER, Actor, Policy

ADMIN = Actor("root", "admin")


def inventory(cpus=4, memory=64 << 30, gpus=0, model="A100", **rest):
    devices = [Gpu(index, f"GPU-{index}", model) for index in range(gpus)]
    return Inventory(round(cpus * 1000), memory, devices, **rest)


class Core:
    """The engine and its state. After each input it schedules until it is idle, and the state is validated."""

    def __init__(self, validate=True):
        self.state = State()
        self.engine = Engine(self.state, epoch=0)
        self.now = 1_000_000.0
        self.facts = []
        self.dispatches = []
        self.silent = set()
        """Nodes that send no heartbeat while time passes."""
        self.auto_start = True
        """Whether placed ranks report their start at once."""
        self._validate = validate
        self._ids = itertools.count(1)
        self.engine.start_timeline("timeline", self.now)
        self.settle()

    def take(self, message):
        """Give the engine a command, a node's record or a tick, and let it schedule."""
        self.engine.handle(message, self.now)
        self.settle()

    def settle(self):
        """Schedule until nothing more can be placed, and collect the resulting facts and orders."""
        while True:
            while self.engine.schedule(self.now):
                pass
            if not (self.auto_start and self._start_placed()):
                break
        output = self.engine.drain()
        assert codec.decode(codec.encode(output.facts), list[Fact]) == output.facts
        self.facts += output.facts
        self.dispatches += output.dispatches
        if self._validate:
            validate(self.state)

    def command(self, action, actor=ADMIN, id=None):
        """Send a command, and return its outcome."""
        id = id or f"command-{next(self._ids)}"
        self.take(commands.Command(id, self.state.timeline, self.state.now, actor, action))
        return next(f.outcome for f in reversed(self.facts) if isinstance(f, CommandDone) and f.command == id)

    def submit(self, jobs, user="ada", role="admin", **top):
        """Submit the `jobs` of an experiment file, where `command` may be left out. Returns its id."""
        outcome = self.try_submit(jobs, user, role, **top)
        assert outcome.status == "done", outcome.message
        return outcome.experiment

    def try_submit(self, jobs, user="ada", role="admin", **top):
        jobs = {name: job if "tasks" in job else {"command": "true"} | job for name, job in jobs.items()}
        spec = specfile.from_json(codec.encode({"jobs": jobs} | top))
        return self.command(commands.Submit(spec), Actor(user, role))

    def act(self, kind, ref, /, actor=ADMIN, **fields):
        """Send a job action and return its outcome, for example `act(commands.Cancel, "1/train.3")`."""
        ref = Ref.parse(str(ref))
        return self.command(kind(experiment=ref.experiment, job=ref.job, **fields), actor)

    def set_policy(self, scope=CLUSTER, **keys):
        return self.command(commands.SetPolicy(scope, Policy(**keys)))

    def add_node(self, name, incarnation="first", session="first", starts=1, **hardware):
        hello = reports.Hello("nonce", PROTOCOL, starts, inventory(**hardware))
        self.take(reports.Reports(name, incarnation, session, "", 0, hello=hello))

    def record(self, name, *sent):
        """The node's next record, with these reports. It acknowledges every order sent so far."""
        node = self.state.nodes[name]
        return reports.Reports(
            name,
            node.incarnation,
            node.session,
            self.state.timeline,
            node.ordered,
            node.taken + 1,
            list(sent),
        )

    def end(self, job, exit_code=0, reason="exit", rank=None, **fields):
        """Report the end of one rank, or of all that still run. `fields` are passed to `RankEnded`."""
        fields.setdefault("outputs", reports.OutputSize(0, 0))
        attempt = self.state.attempts[job]
        for number, each in enumerate(attempt.ranks):
            if rank in (None, number) and not each.ended:
                elapsed = attempt.run_seconds(self.now)
                ended = reports.RankEnded(
                    job, attempt.number, number, reason, exit_code, elapsed=elapsed, **fields
                )
                self.engine.handle(self.record(each.node, ended), self.now)
        self.settle()

    def finish_stopping(self):
        """Report the end of every rank that was told to stop."""
        for attempt in [each for each in self.state.attempts.values() if each.stopping]:
            reason = attempt.stopping.reason
            self.end(attempt.job, 143, reason if reason in ("preempted", "timeout") else "cancelled")

    def advance(self, seconds):
        """Advance the clock without ticks, so that no node times out."""
        self.now += seconds
        self.settle()

    def tick(self, count=1):
        """Seconds pass, each with a tick, and with heartbeats from the nodes that are not silent."""
        for _ in range(count):
            self.now += 1
            for name in self.state.nodes:
                if name not in self.silent:
                    self.engine.handle(self.record(name), self.now)
            self.take(reports.Tick(0, next(self._ids)))

    def job_state(self, job):
        ref = Ref.parse(job)
        return job_state(
            self.state.experiments[ref.experiment].groups[ref.group], ref.cell or 0, self.state.attempts
        )

    def counts(self, experiment):
        return {state: count for state, count in self.state.experiments[experiment].counts.items() if count}

    def running(self):
        return sorted(self.state.attempts)

    def seats(self, job):
        """The node and GPU indices of each of the job's ranks."""
        return [(rank.node, rank.gpus) for rank in self.state.attempts[job].ranks]

    def start_order(self, job):
        """The last order to start the job that any node was sent."""
        sent = (order for _, record in self.dispatches for order in getattr(record, "orders", ()))
        return [order for order in sent if isinstance(order, orders.Start) and order.job == job][-1]

    def facts_of(self, kind):
        return [fact for fact in self.facts if isinstance(fact, kind)]

    def _start_placed(self):
        found = False
        for attempt in [each for each in self.state.attempts.values() if each.state == "starting"]:
            for number, rank in enumerate(attempt.ranks):
                sent = [reports.TaskStarted(attempt.job, attempt.number, number, 0)]
                if number == 0 and len(attempt.ranks) > 1:
                    sent.insert(
                        0, reports.PortsChosen(attempt.job, attempt.number, 0, {reports.MASTER_PORT: 29500})
                    )
                self.engine.handle(self.record(rank.node, *sent), self.now)
                found = True
        return found
