"""The node's side of joining: make a credential, have a gateway register it, and store what the gateway answers.

The node makes its own secrets and stores them first, so that a request whose answer is lost can be sent again.
"""

import contextlib
import hashlib
import logging
import os
import secrets
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Protocol

from msgspec import Struct, field
from msgspec.structs import replace

from rota.agents.credentials import Verdict
from rota.agents.errors import Revoked
from rota.agents.state.directory import StateFolder
from rota.agents.state.store import StateStore
from rota.config.agent import AgentSettings
from rota.config.join import Invitation, JoinRequest, Membership, OwnCredential, read_token
from rota.config.kafka import KafkaSettings, Mechanism
from rota.local.access.trust import is_trusted
from rota.local.errors import LocalError
from rota.local.files import fetch, store, write_private
from rota.local.ports import LOOPBACK
from rota.schemas.base import codec
from rota.schemas.messages.parts import PROTOCOL
from rota.sdk.errors import Refused, Unreachable
from rota.sdk.login import Login
from rota.sdk.transport import Transport

log = logging.getLogger(__name__)

NAME_WAIT_SECONDS = 30.0
"""How long a node waits for the last agent of its name to count as unreachable."""
GATEWAY_START_SECONDS = 120.0
"""How long the agent of `rota up` waits for the gateway that starts beside it."""
_NAME_POLL_SECONDS = 1.0
_GATEWAY_POLL_SECONDS = 0.02
_MEMBERSHIP = "membership.json"


class _StoredMembership(Struct):
    """The contents of membership.json."""

    token_digest: str
    url: str
    authority: str | None
    membership: Membership


class _KafkaLogin(Struct):
    user: str
    password: str
    mechanism: Mechanism


class _StoredCredential(Struct):
    """The contents of credentials-NAME.json."""

    token: str = field(default_factory=lambda: f"node_{secrets.token_hex(24)}")
    key: str = field(default_factory=lambda: secrets.token_hex(32))
    is_registered: bool = False
    kafka: _KafkaLogin | None = None
    """How the node logs in to Kafka, if the gateway has said."""


class HomeRun(Protocol):
    """What a node needs of the last `rota up` in its home."""

    id: str
    url: str
    shared: dict[str, dict[str, str]]


class NodeAccess:
    """A node's credential and its cluster's addresses, as its state folder holds them."""

    def __init__(self, node: AgentSettings, join_token: str | None, default_folder: Path) -> None:
        """Agents in Slurm allocations of the first release kept one membership in `default_folder`, for all."""
        self._node = node
        self._join_token = join_token
        self._path = node.state_folder / f"credentials-{node.node_name}.json"
        self._own = fetch(self._path, _StoredCredential)
        self._stored = fetch(node.state_folder / _MEMBERSHIP, _StoredMembership)
        if self._stored is None and (common := fetch(default_folder / _MEMBERSHIP, _StoredMembership)):
            self._stored = common if common.membership.agent_token else None
        self._gateway: Login | None = None
        self._bearers: list[str] = []
        self._start_wait_s = 0.0
        self._in_use: _StoredCredential | None = None
        self._membership_in_use: Membership | None = None
        self.is_confirmed = False

    @property
    def key(self) -> str | None:
        return self._in_use.key if self._in_use else None

    def join(self) -> dict[str, str]:
        """The ROTA_* variables of the node's cluster, joining first if the join token is new. Empty if it has none.

        A token that was already exchanged is not sent again, so a service's command line may keep one that has
        since expired.
        """
        stored = self._stored
        if self._join_token is not None:
            digest = hashlib.sha256(codec.encode(self._join_token.split())).hexdigest()
            is_member = self._registered() or (stored and stored.membership.agent_token)
            if not (stored and stored.token_digest == digest and is_member):
                invitation = _read(self._join_token)
                membership = self._exchange(invitation)
                self._stored = stored = _StoredMembership(
                    digest, invitation.url, invitation.authority, membership
                )
                self._keep(membership)
        return _variables(self._node.state_folder, stored) if stored else {}

    def settle(
        self, kafka: KafkaSettings, settings: AgentSettings, run: HomeRun | None
    ) -> tuple[KafkaSettings, AgentSettings]:
        """The settings with the node's own credential in them, for which it asks first if it has none.

        In the home of a `rota up`, whose last `run` is given, it asks with the admin's token. A node that gets no
        answer goes on with the shared credential.
        """
        if settings.gateway_urls:
            authority = settings.gateway_authority
            self._gateway = Login(",".join(settings.gateway_urls), "", str(authority) if authority else None)
        if run and settings.gateway == run.url:
            self._bearers.append(run.shared["server"].get("ROTA_ADMIN_TOKEN", ""))
            is_supervised = run.id in os.environ.values()
            self._start_wait_s = GATEWAY_START_SECONDS if is_supervised else 0.0
        self._bearers.append(settings.agent_token)
        with contextlib.suppress(codec.Malformed):
            self._bearers.append(read_token(self._join_token or "").secret)
        if not self._registered():
            self.recheck(is_stuck=True)
        self._in_use = own = self._registered()
        self._membership_in_use = self._membership()
        if own is None:
            return kafka, settings
        if login := own.kafka:
            kafka = replace(kafka, user=login.user, password=login.password, mechanism=login.mechanism)
        return kafka, replace(settings, agent_token=own.token)

    def recheck(self, *, is_stuck: bool = False) -> Verdict:
        if self._gateway is None:
            return "unknown"
        refusal = None
        for bearer in [*filter(None, self._bearers), self._credential().token]:
            gateway = Transport(Login(self._gateway.url, bearer, self._gateway.authority), patience_seconds=0)
            try:
                self._keep(_patiently(partial(self._ask, gateway), self._start_wait_s if is_stuck else 0.0))
            except Unreachable as error:
                log.debug("No gateway has confirmed the node's credential: %s", error)
                return "unknown"
            except Refused as error:
                if error.status not in (401, 403):
                    raise
                refusal = refusal or (error if error.status == 403 else None)
            else:
                is_same = (self._registered(), self._membership()) == (self._in_use, self._membership_in_use)
                return "same" if is_same else "changed"
        if refusal:
            raise refusal
        return "unknown"  # a gateway of the first release answers 401 to all but a join token

    def _registered(self) -> _StoredCredential | None:
        return self._own if self._own and self._own.is_registered else None

    def _membership(self) -> Membership | None:
        return self._stored.membership if self._stored else None

    def _credential(self) -> _StoredCredential:
        if self._own is None:
            store(self._path, own := _StoredCredential())
            self._own = own
        return self._own

    def _exchange(self, invitation: Invitation) -> Membership:
        gateway = Transport(Login(invitation.url, invitation.secret, invitation.authority))
        try:
            try:
                return self._ask(gateway)
            except Revoked:
                self._own = None  # a token that was made since the revocation admits a new credential
                return self._ask(gateway)
        except Unreachable as error:
            url = gateway.urls[0]
            with contextlib.suppress(Unreachable):
                if url.startswith("https") and not is_trusted(url, invitation.authority):
                    raise LocalError(
                        f"The certificate of {url} is not the one that the join token pins; "
                        "make a new token with `rota join-token`, and check that no other server has that address."
                    ) from None
            if error.status:
                raise
            cause = str(error).partition(";")[0]
            raise Unreachable(f"{cause}; check the network, and that it was started with --listen.") from None

    def _ask(self, gateway: Transport) -> Membership:
        own, name = self._credential(), self._node.node_name
        state_store = StateStore.load(StateFolder(self._node).state_store)
        incarnation = (
            state_store.header.incarnation if state_store and state_store.header.node == name else ""
        )
        request = JoinRequest(OwnCredential(name, own.token, own.key, incarnation))
        give_up_at = time.monotonic() + NAME_WAIT_SECONDS
        with contextlib.closing(gateway):
            while True:
                try:
                    return _compatible(gateway.call("POST", "/v1/join", Membership, request))
                except Refused as error:
                    if error.status == 410:
                        raise Revoked(str(error)) from None
                    if error.status != 409 or time.monotonic() > give_up_at:
                        raise
                time.sleep(_NAME_POLL_SECONDS)

    def _keep(self, answer: Membership) -> None:
        """Store a gateway's answer. The credential goes first, since the membership then loses the shared one."""
        self.is_confirmed = True
        login = _KafkaLogin(answer.kafka_user, answer.kafka_password, answer.kafka_mechanism)
        own = replace(
            self._credential(),
            is_registered=bool(answer.credential),
            kafka=login if answer.own_kafka_user else None,
        )
        if own != self._own:
            store(self._path, own)
            self._own = own
        if stored := self._stored:
            stored.membership = replace(
                stored.membership,
                kafka_user=login.user,
                kafka_password=login.password,
                kafka_mechanism=login.mechanism,
                agent_token=answer.agent_token,
            )
            if stored != fetch(path := self._node.state_folder / _MEMBERSHIP, _StoredMembership):
                store(path, stored)


def _patiently(ask: Callable[[], Membership], wait_s: float) -> Membership:
    give_up_at = time.monotonic() + wait_s
    while True:
        try:
            return ask()
        except Unreachable:
            if time.monotonic() >= give_up_at:
                raise
        time.sleep(_GATEWAY_POLL_SECONDS)


def _read(token: str) -> Invitation:
    try:
        return read_token(token)
    except codec.Malformed as error:
        raise LocalError(f"That is not a join token ({error}); make one with `rota join-token`.") from None


def _compatible(membership: Membership) -> Membership:
    if membership.protocol != PROTOCOL:
        older = "this node" if membership.protocol > PROTOCOL else "the servers"
        raise LocalError(
            f"The cluster speaks protocol {membership.protocol} and this node {PROTOCOL}; upgrade Rota on {older}."
        )
    return membership


def _variables(folder: Path, stored: _StoredMembership) -> dict[str, str]:
    def as_file(name: str, pem: str | None) -> str:
        path = folder / name
        if pem and not (path.exists() and path.read_text() == pem):
            write_private(path, pem)
        return str(path) if pem else ""

    membership = stored.membership
    return {
        "ROTA_KAFKA": membership.kafka,
        "ROTA_TOPIC_PREFIX": membership.topic_prefix,
        "ROTA_KAFKA_USER": membership.kafka_user,
        "ROTA_KAFKA_PASSWORD": membership.kafka_password,
        "ROTA_KAFKA_MECHANISM": membership.kafka_mechanism,
        **(
            {
                "ROTA_KAFKA_TOKEN_URL": membership.kafka_token_url,
                "ROTA_KAFKA_TOKEN_SCOPE": membership.kafka_token_scope,
                "ROTA_KAFKA_TOKEN_EXTENSIONS": membership.kafka_token_extensions,
            }
            if membership.kafka_mechanism == "OAUTHBEARER"
            else {}
        ),
        "ROTA_KAFKA_TLS": str(membership.kafka_tls).lower(),
        "ROTA_KAFKA_AUTHORITY": as_file("kafka-authority.pem", membership.kafka_authority),
        "ROTA_ADDRESS": LOOPBACK if membership.kafka.startswith(f"{LOOPBACK}:") else "",
        "ROTA_GATEWAY": stored.url,
        "ROTA_GATEWAY_AUTHORITY": as_file("gateway-authority.pem", stored.authority),
        "ROTA_AGENT_TOKEN": membership.agent_token,
    }
