"""Keeps nodes' Kafka users in step with the credentials in the journal. Every gateway does so, idempotently."""

import asyncio
import logging
from functools import cache

from rota.api.gateway import Gateway
from rota.api.ingest import notify
from rota.api.problems import Problem
from rota.config.kafka import KafkaSettings
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact
from rota.streams.kafka.errors import KafkaProblem, KafkaUnreachable
from rota.streams.kafka.users import NodeUsers

log = logging.getLogger(__name__)

CHECK_SECONDS = 300.0
RETRY_SECONDS = 2.0


class KafkaUsers:
    """The Kafka users of nodes, where the setting `node_kafka_users` has Rota manage them."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self._users = NodeUsers(gateway.kafka)
        self._are_supported = False
        self._usable: set[str] = set()
        """The credentials as which this gateway has logged in."""
        self._is_shared_denied = False
        self._reconciling = asyncio.Lock()

    async def login(self, credential_id: str) -> KafkaSettings | None:
        """A credential's user, once Kafka accepts it. None if the brokers cannot have one until they restart."""
        try:
            if not await self._supported():
                return None
            if credential_id not in self._usable:
                async with self._reconciling:
                    if not any(
                        each.id == credential_id for each in self._gateway.state.credentials.standing.values()
                    ):
                        raise Problem(503, "The node's credential has just ended; try again.")
                    await asyncio.to_thread(self._users.create, [credential_id])
                await asyncio.to_thread(self._users.wait_until_usable, credential_id)
                self._usable.add(credential_id)
        except KafkaProblem as problem:
            raise Problem(503, f"The node's Kafka user could not be made. {problem}") from None
        return self._users.login(credential_id)

    async def reconcile(self) -> None:
        """Create and delete users and ACLs until they match the state. Raises `KafkaProblem`."""
        gateway = self._gateway
        if not await self._supported():
            return
        async with self._reconciling:
            # Kafka is asked first. A user exists only once its credential is in the journal, so after the sync
            # this gateway cannot take another's new user for a leftover.
            users, acls = await asyncio.to_thread(self._users.existing)
            if not await gateway.follower.sync() or gateway.follower.broken:
                raise KafkaUnreachable("The gateway is behind the journal.")
            credentials = gateway.state.credentials
            wanted = {each.id for each in credentials.standing.values()}
            self._usable &= wanted
            await asyncio.to_thread(self._users.delete, users - wanted, acls - wanted)
            await asyncio.to_thread(self._users.create, wanted - (users & acls))
            shared_user = gateway.join.agent_kafka_user
            is_to_deny = credentials.shared == "retired" and shared_user not in ("", gateway.kafka.user)
            if is_to_deny and not self._is_shared_denied:
                await asyncio.to_thread(self._users.deny, shared_user)
                self._is_shared_denied = True

    async def run(self) -> None:
        due = asyncio.Event()

        def on_facts(batch: list[Fact]) -> None:
            if any(type(fact) in (facts.CredentialEnded, facts.SharedCredentialRetired) for fact in batch):
                due.set()

        with notify.subscribed(self._gateway.follower.listeners, on_facts):
            pause_s = RETRY_SECONDS
            while True:
                try:
                    await self.reconcile()
                except KafkaProblem as problem:
                    log.warning("Nodes' Kafka users could not be brought up to date. %s", problem)
                    await notify.changed(due, pause_s)
                    pause_s = min(2 * pause_s, CHECK_SECONDS)
                else:
                    pause_s = RETRY_SECONDS
                    await notify.changed(due, CHECK_SECONDS)

    async def _supported(self) -> bool:
        if not self._are_supported:
            self._are_supported = await asyncio.to_thread(self._users.are_supported)
        return self._are_supported


@cache
def of(gateway: Gateway) -> KafkaUsers | None:
    """None on a Kafka whose users Rota does not manage."""
    return KafkaUsers(gateway) if gateway.join.node_kafka_users and gateway.kafka.user else None


async def apply_now(gateway: Gateway) -> str:
    """Reconcile before a revocation is answered. Returns what its admin must know about Kafka, if anything."""
    if (users := of(gateway)) is None:
        return " Rota does not manage this Kafka's users, so the password that nodes share there still works."
    try:
        await users.reconcile()
    except KafkaProblem as problem:
        return f" Kafka's users have not changed yet, and the gateway keeps trying. {problem}"
    return ""
