"""A node's side of the protocol: numbered reports, numbered orders, and the nonce that a sync must echo.

It does no I/O and reads no clock. Feed it what arrives with `receive`, and send what `record` gives.
"""

import random
import secrets

from msgspec import Struct

from rota.agents.errors import AgentError
from rota.schemas.messages.orders import Claimed, Dispatch, Order, Orders, Refused, Sync
from rota.schemas.messages.parts import PROTOCOL
from rota.schemas.messages.reports import (
    HEARTBEAT_SECONDS,
    MAX_REPORTS_IN_FLIGHT,
    RESEND_SECONDS,
    Hello,
    Report,
    Reports,
)
from rota.schemas.spec.inventory import Inventory

CONTACT_SECONDS = 3 * HEARTBEAT_SECONDS
NONCE_SECONDS = 60.0
"""An answer to an older hello may list a rank that has since been given to another node."""
MAX_UNCONFIRMED_REPORTS = MAX_REPORTS_IN_FLIGHT

_NEVER = float("inf")


class HistoryDiverged(Exception):
    """The journal's history of this node is not the node's own. It must begin a new incarnation."""

    def __init__(self, cause: str, session: str) -> None:
        super().__init__(cause)
        self.session = session


class Outbox(Struct):
    """The reports that the journal is not yet known to hold."""

    timeline: str = ""
    position: int = 0
    """The furthest that an order has shown the journal to be."""
    taken: int = 0
    reports: list[Report] = []

    @property
    def last(self) -> int:
        return self.taken + len(self.reports)

    def confirm(self, taken: int) -> int:
        """Drop the reports up to this number, and say how many those were."""
        count = max(0, taken - self.taken)
        del self.reports[:count]
        self.taken += count
        return count


class Session:
    """One run of an agent, as the scheduler sees it."""

    def __init__(
        self, node: str, incarnation: str, starts: int, inventory: Inventory, outbox: Outbox, now: float
    ) -> None:
        self.id = secrets.token_hex(8)
        self.inventory = inventory
        self.outbox = outbox
        self.replaces: str | None = None
        """This process's former session, for which the scheduler need not wait to fall silent."""
        self._node = node
        self._incarnation = incarnation
        self._starts = starts
        self._obeyed = 0
        self._nonce: str | None = None
        self._heard_at = now
        self._in_flight = 0
        self._shown = outbox.last
        """The scheduler cannot have taken a later report than this from us."""
        self._send_at = self._resend_at = _NEVER
        self._ask(now)

    @property
    def synced(self) -> bool:
        return self._nonce is None

    @property
    def due_at(self) -> float:
        """When `record` next has something to send."""
        return min(self._send_at, self._resend_at)

    def report(self, report: Report, now: float) -> None:
        self.outbox.reports.append(report)
        if self.synced:
            self._send_at = now

    def record(self, now: float) -> Reports | None:
        """What to send now, if anything. The outbox must be on disk first."""
        if now < self.due_at:
            return None
        self._doubt_if_silent(now)
        outbox = self.outbox
        record = Reports(self._node, self._incarnation, self.id, outbox.timeline, self._obeyed)
        if self._nonce is not None:
            # No report rides along, so that the answer shows whether our numbers follow the journal's.
            record.hello = Hello(self._nonce, PROTOCOL, self._starts, self.inventory, self.replaces)
            self._send_at, self._resend_at = _NEVER, _next_try(now)
            return record
        if now >= self._resend_at:
            self._in_flight, self._resend_at = 0, _NEVER
        record.first = outbox.taken + self._in_flight + 1
        record.reports = outbox.reports[self._in_flight : MAX_UNCONFIRMED_REPORTS]
        if record.reports and not self._in_flight:
            self._resend_at = _next_try(now)
        self._in_flight += len(record.reports)
        self._shown = max(self._shown, outbox.taken + self._in_flight)
        self._send_at = now + HEARTBEAT_SECONDS
        return record

    def receive(self, dispatch: Dispatch, now: float) -> Sync | list[Order]:
        """What the node must now do. Raises Estranged, or AgentError if the session is refused."""
        if isinstance(dispatch, Claimed):
            self._resend_at = now
            return []
        if dispatch.session != self.id:
            return []
        if isinstance(dispatch, Refused):
            raise AgentError(dispatch.reason)
        self._doubt_if_silent(now)
        if dispatch.timeline == self.outbox.timeline and dispatch.position < self.outbox.position:
            return []
        return self._follow(dispatch, now) if self.synced else self._await_echo(dispatch, now)

    def _await_echo(self, orders: Orders, now: float) -> Sync | list[Order]:
        if orders.sync is None or orders.sync.nonce != self._nonce:
            return []
        if self.outbox.timeline not in ("", orders.timeline):
            raise HistoryDiverged("the cluster's journal was replaced or restored", self.id)
        if not self.outbox.taken <= orders.taken <= self._shown:
            raise HistoryDiverged("the journal holds other reports than this node's ledger", self.id)
        self._nonce = None
        self.outbox.timeline = orders.timeline
        self._in_flight, self._resend_at = 0, _NEVER
        self._send_at = now + HEARTBEAT_SECONDS
        self._accept(orders, now)
        return orders.sync

    def _follow(self, orders: Orders, now: float) -> Sync | list[Order]:
        new = orders.number - self._obeyed
        gap = orders.sync is None and new > len(orders.orders)
        if gap or orders.timeline != self.outbox.timeline or orders.taken > self._shown:
            self._ask(now)
            return []
        if new < 0:
            return []
        self._accept(orders, now)
        return orders.sync or orders.orders[len(orders.orders) - new :]

    def _accept(self, orders: Orders, now: float) -> None:
        self._heard_at = now
        self._obeyed = orders.number
        self.outbox.position = orders.position
        if confirmed := self.outbox.confirm(orders.taken):
            self._in_flight = max(0, self._in_flight - confirmed)
            self._resend_at = now + RESEND_SECONDS if self._in_flight else _NEVER
        if self.outbox.reports and not self._in_flight:
            self._send_at = now

    def _doubt_if_silent(self, now: float) -> None:
        if now - self._heard_at > (CONTACT_SECONDS if self.synced else NONCE_SECONDS):
            if not self.synced:
                self.outbox.position = 0  # if the journal has gone backwards, the answer must get through
            self._ask(now)

    def _ask(self, now: float) -> None:
        self._nonce = secrets.token_hex(8)
        self._heard_at = self._send_at = now


def _next_try(now: float) -> float:
    return now + RESEND_SECONDS * random.uniform(0.75, 1.25)
