"""A model of a node's side of the protocol, whose tasks are dice. Its lines are the agent's own."""

from rota.agents.ranks.prefetch import PrefetchQueues
from rota.schemas.messages import orders, reports
from rota.schemas.messages.parts import PROTOCOL


class ModelNode:
    def __init__(self, name, inventory, random, started):
        self.name, self.inventory, self.random = name, inventory, random
        self.started = started
        """Shared by all nodes: how often each rank was really started."""
        self.cut_off_until = 0.0
        self.declines = []
        """While it declines some jobs: the nodes that it may name as holding their inputs."""
        self.serial = 0
        self.clock = 0.0
        """Slower than the world's, so that a job may wait in line for some steps."""
        self.wipe()

    def wipe(self):
        self.incarnation = self.fresh()
        self.starts, self.taken, self.timeline = 0, 0, ""
        self.outbox, self.ranks = [], {}
        self.restart()

    def restart(self):
        self.session, self.nonce = self.fresh(), self.fresh()
        self.starts += 1
        self.obeyed = self.position = 0
        self.unanswered = 0
        self.lines = PrefetchQueues(self.outbox.append)
        for rank in self.ranks.values():
            self.lines.hold(rank["start"])

    def fresh(self):
        self.serial += 1
        return f"{self.name}-{self.serial}"

    def record(self):
        self.unanswered += 1
        if self.unanswered > 8 and self.nonce is None:
            self.nonce = self.fresh()
        hello = self.nonce and reports.Hello(self.nonce, PROTOCOL, self.starts, self.inventory)
        about = (self.name, self.incarnation, self.session, self.timeline)
        return reports.Reports(*about, self.obeyed, self.taken + 1, [] if hello else list(self.outbox), hello)

    def receive(self, record):
        if record.session != self.session:
            return
        if isinstance(record, orders.Refused):
            self.restart()
            return
        self.unanswered = 0
        if record.position < self.position:
            return
        self.position = record.position
        del self.outbox[: record.taken - self.taken]
        self.taken = record.taken
        if record.sync is not None and self.nonce in (None, record.sync.nonce):
            self.take_sync(record)
        elif self.nonce is None and record.orders:
            known = self.obeyed - (record.number - len(record.orders))
            if known < 0:
                self.nonce = self.fresh()
                return
            for order in record.orders[known:]:
                self.obey(order)
            self.obeyed = record.number

    def take_sync(self, record):
        self.nonce, self.timeline, self.obeyed = None, record.timeline, record.number
        wanted = {key_of(each.start): each for each in record.sync.ranks}
        self.lines.forget()
        for key in self.ranks.keys() - wanted.keys():
            self.lines.release(self.ranks.pop(key)["start"])
        ending = {key_of(report) for report in self.outbox if isinstance(report, reports.RankEnded)}
        given_back = {
            (each.job, each.attempt, 0) for each in self.outbox if isinstance(each, reports.PrefetchReturned)
        }
        for key, each in wanted.items():
            if key in self.ranks:
                self.ranks[key].update(stop=each.stop, paused=each.paused)
            elif key not in ending | given_back and not self.lines.join(each, self.clock):
                self.begin(each)

    def begin(self, wanted):
        order, key = wanted.start, key_of(wanted.start)
        self.lines.hold(order)
        self.ranks[key] = {"start": order, "stop": None, "paused": wanted.paused}
        if wanted.stop or wanted.started:
            self.end(reports.RankEnded(*key, wanted.stop or "node_lost"))
            return
        if self.declines and self.random.random() < 0.08:
            cause = self.random.choice(["no_folder", "inputs_away", "try_again"])
            holder = [self.random.choice(self.declines)] * (cause == "inputs_away")
            self.end(reports.RankEnded(*key, "declined", declined=reports.Declined(cause, holder)))
            return
        self.started[key] += 1
        if order.master_address and order.rank == 0:
            self.outbox.append(reports.PortsChosen(*key, {reports.MASTER_PORT: 20000}))
        self.outbox.append(reports.TaskStarted(*key, 0))

    def end(self, ended):
        start = self.ranks.pop(key_of(ended))["start"]
        self.lines.before_end(start, ended, self.clock)
        self.outbox.append(ended)
        if following := self.lines.release(start):
            self.begin(following)

    def obey(self, order):
        if isinstance(order, orders.RunFileOperation):
            self.outbox.append(reports.FileOperationDone(order.id))
            return
        key = key_of(order)
        if isinstance(order, orders.Start):
            if not self.lines.join(orders.Wanted(order), self.clock):
                self.begin(orders.Wanted(order))
        elif key not in self.ranks:
            if not isinstance(order, orders.Unpause):
                self.lines.give_back(order.job)
        elif isinstance(order, orders.SetTimeLimit):
            pass  # its time limits are dice
        elif isinstance(order, orders.Stop):
            self.ranks[key]["stop"] = order.reason
        else:
            self.ranks[key]["paused"] = isinstance(order, orders.Pause)

    def work(self, faulty):
        self.clock += 0.1
        self.lines.expire(self.clock)
        for key, rank in list(self.ranks.items()):
            if self.random.random() > 0.3 or (rank["paused"] and not rank["stop"]):
                continue
            endings = [("exit", 0)] * 8
            if faulty:
                endings += [("exit", 1), ("oom", 137), ("start_error", None)]
                endings += [("timeout", 143)] * (rank["start"].launch.time_limit is not None)
            if rank["stop"] and self.random.random() < 0.9:
                endings = [(rank["stop"], 143)]
            reason, exit_code = self.random.choice(endings)
            self.outbox.append(reports.TaskEnded(*key, 0, exit_code, 1.0))
            outputs = reports.OutputSize(*[self.random.choice([0, 0, 5])] * 2)
            self.end(reports.RankEnded(*key, reason, exit_code, outputs=outputs))


def key_of(about):
    return about.job, about.attempt, about.rank
