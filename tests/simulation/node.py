"""A simulated node: the agent's own session, rank table and prefetch queues, around tasks that end at random."""

from rota.agents.errors import AgentError
from rota.agents.ranks.table import RankTable
from rota.agents.state.session import HistoryDiverged, Outbox, Session
from rota.agents.state.store import RankState
from rota.schemas.messages import orders, reports

SESSION_SECONDS_PER_STEP = 2.5
"""The simulated scheduler's timeouts are shorter than a real one's, so the session's clock runs faster to match."""
PREFETCH_SECONDS_PER_STEP = 0.1
"""The prefetch queues' clock runs slower, so that a prefetched job can wait for some steps."""


class ModelNode:
    def __init__(self, name, inventory, random, started):
        self.name, self.inventory, self.random = name, inventory, random
        self.started = started
        """How many times each rank was actually started. All nodes share this counter."""
        self.succeeded = set()
        """The jobs that have really succeeded here, whatever the journal says."""
        self.cut_off_until = 0.0
        self.declines = []
        """If not empty, the node declines some jobs, and may name one of these nodes as having their inputs."""
        self.steps = self.incarnations = 0
        self.wipe()

    @property
    def now(self):
        return self.steps * SESSION_SECONDS_PER_STEP

    @property
    def prefetch_now(self):
        return self.steps * PREFETCH_SECONDS_PER_STEP

    @property
    def ranks(self):
        """The ranks that have not ended."""
        return [rank for rank in self.table.ranks.values() if rank.rank_state.phase != "ended"]

    def wipe(self):
        """The node loses its state store and its tasks."""
        self.incarnations += 1
        self.starts, self.outbox, self.table = 0, Outbox(), None
        self.restart()

    def restart(self):
        """The agent starts again. Its ranks and its outbox survive, as in the state store."""
        self.starts += 1
        about = (self.name, f"{self.name}-{self.incarnations}", self.starts, self.inventory)
        self.session = Session(*about, self.outbox, self.now, self.random.uniform)
        stored = list(self.table.ranks.values()) if self.table else []
        self.table = ModelTable(self)
        for rank in sorted(stored, key=lambda rank: rank.rank_state.last_report):
            self.table.restore(rank)

    def report(self, report):
        self.session.report(report, self.now)

    def record(self):
        return self.session.record(self.now)

    def receive(self, dispatch):
        try:
            received = self.session.receive(dispatch, self.now)
        except AgentError:
            self.restart()
            return
        except HistoryDiverged as cause:
            raise AssertionError(f"{self.name} disowns a journal that was never replaced: {cause}") from None
        if isinstance(received, orders.Sync):
            self.table.apply_sync(received, complete=True)
        else:
            for order in received:
                self.table.apply_order(order)
        self.table.forget_confirmed()

    def work(self, faulty):
        self.steps += 1
        self.table.prefetched.expire(self.prefetch_now)
        for rank in self.ranks:
            if self.random.random() <= 0.3:
                rank.exit(faulty)


class ModelTable(RankTable):
    def __init__(self, node):
        super().__init__(
            node.outbox,
            node.report,
            lambda order: node.report(reports.FileOperationDone(order.id)),
            lambda: node.prefetch_now,
        )
        self.node = node

    def _create(self, start):
        return ModelRank(self.node, start)

    def _begin(self, rank):
        rank.begin()


class ModelRank:
    """Stands in for `RankRunner`, with one task and no process."""

    def __init__(self, node, start):
        self.node, self.start, self.rank_state = node, start, RankState()
        self.key = (start.job, start.attempt, start.rank)
        self.paused = False

    def begin(self):
        node = self.node
        if node.declines and node.random.random() < 0.08:
            cause = node.random.choice(["no_folder", "inputs_away", "try_again"])
            holder = [node.random.choice(node.declines)] * (cause == "inputs_away")
            self.end("declined", declined=reports.Declined(cause, holder))
            return
        node.started[self.key] += 1
        self.rank_state.phase = "running"
        if self.start.master_address and self.start.rank == 0:
            node.report(reports.PortsChosen(*self.key, {reports.MASTER_PORT: 20000}))
        node.report(reports.TaskStarted(*self.key, 0))

    def stop(self, reason, message="", *, at_once=False):
        if at_once or self.rank_state.phase == "preparing":
            self.end(reason)
        else:
            self.rank_state.reason = reason

    def lose(self, cause, *, rebooted=False):
        self.end("node_lost")

    def pause(self):
        self.paused = True

    def unpause(self):
        self.paused = False

    def set_time_limit(self, seconds):
        """Ignored, since tasks time out at random."""

    def send_signal(self, order):
        """Ignored, since tasks exit at random."""

    def exit(self, faulty):
        random, stop = self.node.random, self.rank_state.reason
        if self.paused and not stop:
            return
        endings = [("exit", 0)] * 8
        if faulty:
            endings += [("exit", 1), ("oom", 137), ("start_error", None)]
            endings += [("timeout", 143)] * (self.start.launch.time_limit is not None)
        if stop and random.random() < 0.9:
            endings = [(stop, 143)]
        reason, exit_code = random.choice(endings)
        self.node.report(reports.TaskEnded(*self.key, 0, exit_code, 1.0))
        self.end(reason, exit_code, outputs=reports.OutputSize(*[random.choice([0, 0, 5])] * 2))

    def end(self, *ending, **details):
        self.rank_state.phase = "ended"
        self.rank_state.reason, self.rank_state.exit_code = (*ending, None)[:2]
        if ending == ("exit", 0):
            self.node.succeeded.add(self.start.job)
        self.node.table.report_end(self, reports.RankEnded(*self.key, *ending, **details))
