"""A model of a node's side of the protocol, whose tasks are dice."""

from rota.schemas import orders, reports
from rota.schemas.records import PROTOCOL


class ModelNode:
    def __init__(self, name, inventory, random, started):
        self.name, self.inventory, self.random = name, inventory, random
        self.started = started
        """Shared by all nodes: how often each rank was really started."""
        self.cut_off_until = 0.0
        self.serial = 0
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

    def fresh(self):
        self.serial += 1
        return f"{self.name}-{self.serial}"

    def record(self):
        self.unanswered += 1
        if self.unanswered > 8 and self.nonce is None:
            self.nonce = self.fresh()
        hello = self.nonce and reports.Hello(self.nonce, PROTOCOL, self.starts, self.inventory)
        about = (self.name, self.incarnation, self.session, self.timeline)
        return reports.Reports(*about, self.obeyed, self.taken + 1, list(self.outbox), hello)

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
        self.ranks = {key: rank for key, rank in self.ranks.items() if key in wanted}
        ending = {key_of(report) for report in self.outbox if isinstance(report, reports.RankEnded)}
        for key, each in wanted.items():
            if key in ending:
                continue
            if key not in self.ranks and (each.stop or each.started):
                self.outbox.append(reports.RankEnded(*key, each.stop or "node_lost"))
                continue
            if key not in self.ranks:
                self.obey(each.start)
            self.ranks[key].update(stop=each.stop, paused=each.paused)

    def obey(self, order):
        key = key_of(order)
        if isinstance(order, orders.Start):
            self.started[key] += 1
            self.ranks[key] = {"stop": None, "paused": False, "limited": order.launch.time_limit is not None}
            if order.master_address and order.rank == 0:
                self.outbox.append(reports.PortsChosen(*key, {reports.MASTER_PORT: 20000}))
            self.outbox.append(reports.TaskStarted(*key, 0))
        elif key in self.ranks and isinstance(order, orders.Stop):
            self.ranks[key]["stop"] = order.reason
        elif key in self.ranks:
            self.ranks[key]["paused"] = isinstance(order, orders.Pause)

    def work(self, faulty):
        for key, rank in list(self.ranks.items()):
            if self.random.random() > 0.3 or (rank["paused"] and not rank["stop"]):
                continue
            endings = [("exit", 0)] * 8
            if faulty:
                endings += [("exit", 1), ("oom", 137), ("start_error", None)] + [("timeout", 143)] * rank[
                    "limited"
                ]
            if rank["stop"] and self.random.random() < 0.9:
                endings = [(rank["stop"], 143)]
            reason, exit_code = self.random.choice(endings)
            del self.ranks[key]
            self.outbox += [
                reports.TaskEnded(*key, 0, exit_code, 1.0),
                reports.RankEnded(*key, reason, exit_code),
            ]


def key_of(about):
    return about.job, about.attempt, about.rank
