"""The scheduler's side of the node protocol: which agent speaks for a node, which reports count, and what is sent.

A session is one run of an agent. A sync tells an agent all that it should be running, in place of single orders.
"""

from collections.abc import Generator, Iterator

from rota.projections.live import orders
from rota.projections.live.node import Node
from rota.projections.live.state import State
from rota.scheduler.commands import dispatch
from rota.scheduler.lifecycle import attempts, departures, prefetch
from rota.scheduler.nodes import identity
from rota.scheduler.nodes.liveness import Liveness
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact
from rota.schemas.messages.orders import Order, Orders, Refused
from rota.schemas.messages.parts import PROTOCOL
from rota.schemas.messages.reports import (
    HEARTBEAT_SECONDS,
    MAX_REPORTS_IN_FLIGHT,
    TICK_SECONDS,
    PrefetchReturned,
    RankEnded,
    RankReport,
    Report,
    Reports,
)

LAG_TICKS = int(HEARTBEAT_SECONDS / TICK_SECONDS) - 1
"""A node that is missing an order at one heartbeat, and still is at the next, gets a sync."""
MAX_DUPLICATE_SESSIONS = 16
"""The most agents remembered that claim the name of a node which already has a live agent."""


class Sessions:
    """Tracks each node's session, processes its reports once and in order, and collects the records to send it."""

    def __init__(self, state: State, liveness: Liveness) -> None:
        self.current_report: int | None = None
        """The number of the report being processed, so that an exception can be blamed on it."""
        self.prefetch_requests: dict[str, dict[int, prefetch.Request]] = {}
        """What nodes last asked to have prefetched, by experiment. The engine empties this as it fills the queues."""
        self._state = state
        self._liveness = liveness
        self._duplicates: dict[str, dict[str, None]] = {}
        self._lags: dict[str, tuple[int, int]] = {}
        """By node: a tick, and how many orders had been sent by then, which it should soon have received."""
        self._rejected: dict[tuple[str, str, int], str] = {}
        self._answers: dict[str, None] = {}
        self._heartbeats: dict[str, None] = {}
        self._syncs: dict[str, str | None] = {}
        self._refusals: list[tuple[str, Orders | Refused]] = []

    def handle(self, record: Reports, now: float) -> Iterator[Fact]:
        node = self._state.nodes.get(record.node)
        if reason := identity.refusal(self._state, record):
            # An agent exits when it is refused, so a record that anyone could have sent must not end the node's own.
            if node is None or node.session != record.session:
                self._refusals.append((record.node, Refused(record.session, reason)))
            return
        if node is not None and node.has_unreported and node.contact != "heard":
            self._state.unheard.add(node.name)
        if node is None or node.session != record.session:
            node = yield from self._admit(node, record, now)
            if node is None:
                return
        self._liveness.record_contact(node)
        for session in self._duplicates.pop(node.name, ()):
            reason = f"Another agent is running as {node.name}: stop it, or give this one another --name."
            self._refusals.append((node.name, Refused(session, reason)))
        if node.contact != "heard":
            yield facts.NodeReturned(now, node.name)
            self._syncs.setdefault(node.name)
        if record.reports and record.timeline == self._state.timeline:
            yield from self._process_reports(node, record, now)
        if not node.has_unreported or _ends_backlog(node, record):
            self._liveness.admit(node)
        if record.hello is not None:
            self._syncs[node.name] = record.hello.nonce
        elif self._lags_for_long(node, record.obeyed) or record.timeline != self._state.timeline:
            self._syncs.setdefault(node.name)
        (self._answers if record.reports or node.name in self._syncs else self._heartbeats)[node.name] = None

    def answer_heartbeats(self) -> None:
        """Queue the answers to all heartbeats since the last tick.

        They are batched because each write of orders wakes every agent that reads the same partition.
        """
        self._answers |= self._heartbeats
        self._heartbeats = {}

    def reject_last_report(self, record: Reports, error: str) -> None:
        """Have the record's last report journalled as rejected, not processed, when the record is next handled."""
        self._rejected[record.node, record.incarnation, record.first + len(record.reports) - 1] = error

    def dispatches(self, issued: list[tuple[str, Order]]) -> list[tuple[str, Orders | Refused]]:
        """One record for each node that has new orders or is owed an answer."""
        state = self._state
        by_node: dict[str, list[Order]] = {name: [] for name in self._answers}
        for name, order in issued:
            by_node.setdefault(name, []).append(order)
        found, syncs = self._refusals, self._syncs
        self._refusals, self._answers, self._syncs = [], {}, {}
        for name, new in by_node.items():
            if (node := state.nodes.get(name)) is None:
                continue
            record = Orders(node.session, state.timeline, state.position, node.taken, node.ordered)
            if name in syncs:
                record.sync = orders.sync(state, node, syncs[name])
            else:
                record.orders = new
            found.append((name, record))
        return found

    def _admit(self, node: Node | None, record: Reports, now: float) -> Generator[Fact, None, Node | None]:
        """Handle a record from an unknown session. Returns the node if that session now speaks for it.

        A new session replaces the current one only if that has restarted, been handed over, or gone silent.
        """
        hello = record.hello
        if hello is not None and hello.protocol != PROTOCOL:
            reason = f"This agent speaks protocol {hello.protocol} and the cluster {PROTOCOL}: upgrade the older one."
            self._refusals.append((record.node, Refused(record.session, reason)))
            return None
        if node is not None:
            restart = (
                hello is not None and record.incarnation == node.incarnation and hello.starts > node.starts
            )
            if hello is None or not (
                restart or hello.replaces == node.session or self._liveness.is_silent(node)
            ):
                # Refuse the new agent only when the current one is next heard, which proves that both are alive.
                duplicates = self._duplicates.setdefault(node.name, {})
                if len(duplicates) < MAX_DUPLICATE_SESSIONS:
                    duplicates[record.session] = None
                return None
            if not restart:
                yield from attempts.lose_ranks(
                    self._state, node, f"{node.name} came back without its state", now
                )
            self._duplicates.get(node.name, {}).pop(record.session, None)
            self._lags.pop(node.name, None)
        if hello is None:
            return None  # an agent that gets no answer sends a hello, and is admitted then
        yield facts.NodeJoined(
            now, record.node, record.incarnation, record.session, hello.starts, hello.inventory
        )
        yield from departures.follow_inventory(self._state, self._state.nodes[record.node], now)
        return self._state.nodes[record.node]

    def _process_reports(self, node: Node, record: Reports, now: float) -> Iterator[Fact]:
        known = node.taken + 1 - record.first
        if not 0 <= known < len(record.reports):
            return
        for number, report in enumerate(record.reports[known:], node.taken + 1):
            self.current_report = number
            if type(report) is RankEnded and (report.line_length or node.name in self.prefetch_requests):
                self._note_prefetch_request(node, report)
            if self._rejected and (error := self._rejected.pop((node.name, node.incarnation, number), None)):
                yield self._reject_report(node, report, error, now)
            elif own := identity.confined(self._state, node, report):
                yield from dispatch.report(self._state, node, own, now)
        self.current_report = None
        yield facts.NodeReported(now, node.name, record.first + len(record.reports) - 1)

    def _note_prefetch_request(self, node: Node, report: RankEnded) -> None:
        if attempt := self._state.attempts.get(report.job):
            requests = self.prefetch_requests.setdefault(node.name, {})
            if report.line_length:
                requests[attempt.experiment] = prefetch.Request(report.line_length, report.takes_successors)
            else:
                requests.pop(attempt.experiment, None)

    def _reject_report(self, node: Node, report: Report, error: str, now: float) -> Fact:
        if isinstance(report, PrefetchReturned):
            self._syncs.setdefault(node.name)  # the sync puts the job back in the node's prefetch queue
        elif isinstance(report, RankEnded) and report.reason != "node_lost":
            self._syncs.setdefault(
                node.name
            )  # the sync names a rank that is gone, so the node reports it lost
        return facts.InputRejected(
            now, node.name, error, report.job if isinstance(report, RankReport) else None
        )

    def _lags_for_long(self, node: Node, obeyed: int) -> bool:
        since, lacking = self._lags.get(node.name, (0, 0))
        ticks = self._liveness.ticks
        if obeyed > node.ordered or (obeyed < lacking and ticks - since >= LAG_TICKS):
            self._lags.pop(node.name, None)
            return True
        if obeyed >= lacking:
            self._lags[node.name] = (ticks, node.ordered)
        return False


def _ends_backlog(node: Node, record: Reports) -> bool:
    """Whether a node that was lost has now reported all that happened meanwhile.

    Until then it gets no work, or a job that finished there could run again. The backlog may go on after a record sent
    before the node's sync (its `obeyed` is behind), and after a full record.
    """
    is_synced = record.hello is None and record.obeyed >= node.ordered
    is_processed = record.first + len(record.reports) - 1 <= node.taken
    return is_synced and is_processed and len(record.reports) < MAX_REPORTS_IN_FLIGHT
