"""The scheduler's side of the talk with nodes: who may be a node, which reports count, and what each is sent."""

from collections.abc import Generator, Iterator

from rota.projections.live import orders
from rota.projections.live.node import Node
from rota.projections.live.state import State
from rota.scheduler.commands import dispatch
from rota.scheduler.lifecycle import attempts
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
"""A node that lags at one heartbeat and still does at the next gets a sync."""
MAX_RIVALS = 16


class Sessions:
    def __init__(self, state: State, liveness: Liveness) -> None:
        self.taking: int | None = None
        """The number of the report in hand."""
        self.prefetch_depths: dict[str, int] = {}
        """What nodes have asked for since the engine last emptied this."""
        self._state = state
        self._liveness = liveness
        self._rivals: dict[str, dict[str, None]] = {}
        self._lags: dict[str, tuple[int, int]] = {}
        """Since which tick each node has lacked which order."""
        self._poison: dict[tuple[str, str, int], str] = {}
        self._answers: dict[str, None] = {}
        self._heartbeats: dict[str, None] = {}
        self._syncs: dict[str, str | None] = {}
        self._refusals: list[tuple[str, Orders | Refused]] = []

    def take(self, record: Reports, now: float) -> Iterator[Fact]:
        node = self._state.nodes.get(record.node)
        if node is not None and node.has_unreported and node.contact != "heard":
            self._state.unheard.add(node.name)
        if node is None or node.session != record.session:
            node = yield from self._admit(node, record, now)
            if node is None:
                return
        self._liveness.hear(node)
        for rival in self._rivals.pop(node.name, ()):
            reason = f"Another agent is running as {node.name}: stop it, or give this one another --name."
            self._refusals.append((node.name, Refused(rival, reason)))
        if node.contact != "heard":
            yield facts.NodeReturned(now, node.name)
            self._syncs.setdefault(node.name)
        if record.reports and record.timeline == self._state.timeline:
            yield from self._take_reports(node, record, now)
        if not node.has_unreported or _ends_backlog(node, record):
            self._liveness.admit(node)
        if record.hello is not None:
            self._syncs[node.name] = record.hello.nonce
        elif self._lags_for_long(node, record.obeyed) or record.timeline != self._state.timeline:
            self._syncs.setdefault(node.name)
        (self._answers if record.reports or node.name in self._syncs else self._heartbeats)[node.name] = None

    def answer_heartbeats(self) -> None:
        """All together, since each write of orders wakes every agent that reads its partition."""
        self._answers |= self._heartbeats
        self._heartbeats = {}

    def poison(self, record: Reports, error: str) -> None:
        """Set aside the record's last report when its turn comes."""
        self._poison[record.node, record.incarnation, record.first + len(record.reports) - 1] = error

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
        """A session that is not the node's. It becomes so only when the former cannot be alive."""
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
                # It is refused when the node is next heard, which shows that two are alive.
                rivals = self._rivals.setdefault(node.name, {})
                if len(rivals) < MAX_RIVALS:
                    rivals[record.session] = None
                return None
            if not restart:
                yield from attempts.lose_ranks(
                    self._state, node, f"{node.name} came back without its state", now
                )
            self._rivals.get(node.name, {}).pop(record.session, None)
            self._lags.pop(node.name, None)
        if hello is None:
            return None  # without answers it loses contact, and says hello
        yield facts.NodeJoined(
            now, record.node, record.incarnation, record.session, hello.starts, hello.inventory
        )
        return self._state.nodes[record.node]

    def _take_reports(self, node: Node, record: Reports, now: float) -> Iterator[Fact]:
        known = node.taken + 1 - record.first
        if not 0 <= known < len(record.reports):
            return
        for number, report in enumerate(record.reports[known:], node.taken + 1):
            self.taking = number
            if self._poison and (error := self._poison.pop((node.name, node.incarnation, number), None)):
                yield self._set_aside(node, report, error, now)
            else:
                yield from dispatch.report(self._state, node, report, now)
            if type(report) is RankEnded:
                self.prefetch_depths[node.name] = report.line_length
        self.taking = None
        yield facts.NodeReported(now, node.name, record.first + len(record.reports) - 1)

    def _set_aside(self, node: Node, report: Report, error: str, now: float) -> Fact:
        if isinstance(report, PrefetchReturned):
            self._syncs.setdefault(node.name)  # it joins its line again
        elif isinstance(report, RankEnded) and report.reason != "node_lost":
            self._syncs.setdefault(node.name)  # the node no longer knows the rank, and so reports it lost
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
    """Whether a node that was lost has now told all that happened meanwhile, so that no finished job runs again.

    A record from before it had its sync lags in `obeyed`, and one that is full may have more behind it.
    """
    is_synced = record.hello is None and record.obeyed >= node.ordered
    is_taken = record.first + len(record.reports) - 1 <= node.taken
    return is_synced and is_taken and len(record.reports) < MAX_REPORTS_IN_FLIGHT
