"""The node's side of its protocol with the scheduler: numbered reports, numbered orders and resynchronisation.

A session starts with a hello that carries a nonce. The scheduler answers with a sync, the full list of the
ranks that the node should run, which must echo the nonce. A gap in the orders, or silence, starts this again.

This module does no I/O and reads no clock. Pass what arrives to `receive`, and send what `record` returns.
"""

import random
import secrets
from collections.abc import Callable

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
"""How long a hello stays valid. The answer to an older one may list a rank that has since moved to another node."""
MAX_UNCONFIRMED_REPORTS = MAX_REPORTS_IN_FLIGHT

_NEVER = float("inf")


class HistoryDiverged(Exception):
    """The journal's history of this node differs from the node's own, so the node must start a new incarnation."""

    def __init__(self, cause: str, session: str) -> None:
        super().__init__(cause)
        self.session = session


class Outbox(Struct):
    """The reports that the journal is not yet known to hold."""

    timeline: str = ""
    position: int = 0
    """The highest journal position that any order has carried."""
    taken: int = 0
    """The number of the last report that the scheduler has confirmed."""
    reports: list[Report] = []

    @property
    def last(self) -> int:
        return self.taken + len(self.reports)

    def confirm(self, taken: int) -> int:
        """Drop the reports up to this number, and return how many were dropped."""
        count = max(0, taken - self.taken)
        del self.reports[:count]
        self.taken += count
        return count


class Session:
    """The protocol state of one run of an agent, which the scheduler knows by a random session id."""

    def __init__(
        self,
        node: str,
        incarnation: str,
        starts: int,
        inventory: Inventory,
        outbox: Outbox,
        now: float,
        uniform: Callable[[float, float], float] = random.uniform,
    ) -> None:
        """`uniform` draws the jitter of resends. The simulation passes a seeded one."""
        self._uniform = uniform
        self.id = secrets.token_hex(8)
        self.inventory = inventory
        self.outbox = outbox
        self.replaces: str | None = None
        """This process's previous session, if any. The scheduler need not wait for that one to time out."""
        self._node = node
        self._incarnation = incarnation
        self._starts = starts
        self._last_order = 0
        self._nonce: str | None = None
        self._received_at = now
        self._in_flight = 0
        self._last_sent = outbox.last
        """The highest report number that may have been sent. The scheduler cannot have confirmed a later one."""
        self._send_at = self._resend_at = _NEVER
        self._request_sync(now)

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
        """The record to send now, if one is due. The caller must have saved the outbox to disk first."""
        if now < self.due_at:
            return None
        self._resync_if_silent(now)
        outbox = self.outbox
        record = Reports(self._node, self._incarnation, self.id, outbox.timeline, self._last_order)
        if self._nonce is not None:
            # A hello carries no reports, so that the answer shows whether the node's numbering matches the
            # journal's.
            record.hello = Hello(self._nonce, PROTOCOL, self._starts, self.inventory, self.replaces)
            self._send_at, self._resend_at = _NEVER, self._next_try(now)
            return record
        if now >= self._resend_at:
            self._in_flight, self._resend_at = 0, _NEVER
        record.first = outbox.taken + self._in_flight + 1
        record.reports = outbox.reports[self._in_flight : MAX_UNCONFIRMED_REPORTS]
        if record.reports and not self._in_flight:
            self._resend_at = self._next_try(now)
        self._in_flight += len(record.reports)
        self._last_sent = max(self._last_sent, outbox.taken + self._in_flight)
        self._send_at = now + HEARTBEAT_SECONDS
        return record

    def receive(self, dispatch: Dispatch, now: float) -> Sync | list[Order]:
        """Return the sync or the new orders to carry out.

        Raises HistoryDiverged if the journal contradicts the outbox, and AgentError if the session is refused.
        """
        if isinstance(dispatch, Claimed):
            self._resend_at = now
            return []
        if dispatch.session != self.id:
            return []
        if isinstance(dispatch, Refused):
            raise AgentError(dispatch.reason)
        self._resync_if_silent(now)
        if dispatch.timeline == self.outbox.timeline and dispatch.position < self.outbox.position:
            return []
        return self._receive_orders(dispatch, now) if self.synced else self._receive_sync(dispatch, now)

    def _receive_sync(self, orders: Orders, now: float) -> Sync | list[Order]:
        if orders.sync is None or orders.sync.nonce != self._nonce:
            return []
        if self.outbox.timeline not in ("", orders.timeline):
            raise HistoryDiverged("the cluster's journal was replaced or restored", self.id)
        if not self.outbox.taken <= orders.taken <= self._last_sent:
            raise HistoryDiverged("the journal holds other reports than this node's state store", self.id)
        self._nonce = None
        self.outbox.timeline = orders.timeline
        self._in_flight, self._resend_at = 0, _NEVER
        self._send_at = now + HEARTBEAT_SECONDS
        self._accept(orders, now)
        return orders.sync

    def _receive_orders(self, orders: Orders, now: float) -> Sync | list[Order]:
        new = orders.number - self._last_order
        gap = orders.sync is None and new > len(orders.orders)
        if gap or orders.timeline != self.outbox.timeline or orders.taken > self._last_sent:
            self._request_sync(now)
            return []
        if new < 0:
            return []
        self._accept(orders, now)
        return orders.sync or orders.orders[len(orders.orders) - new :]

    def _accept(self, orders: Orders, now: float) -> None:
        self._received_at = now
        self._last_order = orders.number
        self.outbox.position = orders.position
        if confirmed := self.outbox.confirm(orders.taken):
            self._in_flight = max(0, self._in_flight - confirmed)
            self._resend_at = now + RESEND_SECONDS if self._in_flight else _NEVER
        if self.outbox.reports and not self._in_flight:
            self._send_at = now

    def _resync_if_silent(self, now: float) -> None:
        if now - self._received_at > (CONTACT_SECONDS if self.synced else NONCE_SECONDS):
            if not self.synced:
                # Accept the answer even if the journal was restored to an earlier position.
                self.outbox.position = 0
            self._request_sync(now)

    def _request_sync(self, now: float) -> None:
        self._nonce = secrets.token_hex(8)
        self._received_at = self._send_at = now

    def _next_try(self, now: float) -> float:
        return now + RESEND_SECONDS * self._uniform(0.75, 1.25)
