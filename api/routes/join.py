"""Routes by which nodes get into the cluster: join tokens, joining, and nodes' credentials.

The secret of a join token is its expiry time and a random text, whose hash the journal has. The first release stored
nothing, and signed the expiry time instead. Its tokens work for as long as the shared credential admits new nodes.
"""

import hmac
import secrets
import time
from collections import defaultdict
from typing import Literal

from rota.api import auth
from rota.api.gateway import Gateway
from rota.api.ingest import notify
from rota.api.problems import Problem
from rota.api.web import kafka_users, sync_versions
from rota.api.web.context import RequestContext
from rota.api.web.routing import Routes, unready
from rota.config.join import JoinRequest, Membership, OwnCredential, Ticket, TicketRequest, certificates_in
from rota.projections.live.credentials import NODE_ACTOR, JoinToken
from rota.scheduler.commands.credentials import has_credential, refusal_to_issue
from rota.schemas import views
from rota.schemas.http.credentials import CredentialInfo, CredentialsInfo, JoinTokenInfo
from rota.schemas.journal.facts import CredentialEnded, Fact, SharedCredentialRetired
from rota.schemas.messages import commands
from rota.schemas.messages.parts import PROTOCOL
from rota.schemas.views import timestamp

routes = Routes()

_STATUSES = {"forbidden": 403, "conflict": 409, "stale": 410, "invalid": 422}


@routes.post("/v1/join-tokens", "admin", status=201)
async def create_ticket(context: RequestContext, body: TicketRequest) -> Ticket:
    """Make the secret part of a join token."""
    gateway = context.gateway
    auth.require_all_projects(context.actor)
    if kafka_users.of(gateway) is None:
        _require_shared_kafka_user(gateway)  # now, so that the admin gets the error and not the node
    envelope = await context.envelope()
    secret = context.derive_secret(envelope)
    hashed = auth.hash_of(secret)
    action = commands.CreateJoinToken(_id_of(hashed), hashed, body.lifetime, body.single_use)
    await gateway.commands.send(envelope, envelope.pack(action))
    if (token := gateway.state.credentials.join_tokens.get(action.id)) is None:
        raise Problem(409, "This Idempotency-Key made a join token that no longer works; use a new key.")
    return Ticket(f"{token.expires_at:.0f}.{secret}", timestamp(token.expires_at), token.id)


@routes.get("/v1/join-tokens", "admin")
async def list_join_tokens(context: RequestContext) -> list[JoinTokenInfo]:
    """List the join tokens that have not expired. Their secrets are not stored, so they are not shown."""
    auth.require_all_projects(context.actor)
    credentials, nodes = context.gateway.state.credentials, defaultdict(list)
    for credential in credentials.standing.values():
        nodes[credential.join_token].append(credential.node)
    return [
        JoinTokenInfo(
            id=token.id,
            created_by=token.created_by,
            created_at=timestamp(token.created_at),
            expires_at=timestamp(token.expires_at),
            single_use=token.single_use,
            uses=token.uses,
            nodes=sorted(nodes[token.id]),
        )
        for token in credentials.join_tokens.values()
        if token.expires_at >= time.time()
    ]


@routes.delete("/v1/join-tokens/{token}", "admin")
async def revoke_join_token(context: RequestContext) -> views.Changed:
    """Revoke a join token by its id. The nodes that joined with it stay."""
    return await context.change(commands.RevokeJoinToken(context.name("token")))


@routes.get("/v1/credentials", "admin")
async def list_credentials(context: RequestContext) -> CredentialsInfo:
    """Say which nodes have a credential of their own, which use the shared one, and which are revoked."""
    auth.require_all_projects(context.actor)
    state = context.gateway.state
    credentials = state.credentials
    nodes = [
        CredentialInfo(
            node=name,
            id=credential.id,
            issued_at=timestamp(credential.issued_at),
            join_token=credential.join_token,
            in_cluster=name in state.nodes,
        )
        for name, credential in sorted(credentials.standing.items())
    ]
    return CredentialsInfo(
        shared=credentials.shared,
        shared_nodes=credentials.sharing(state.nodes),
        kafka_users=kafka_users.of(context.gateway) is not None,
        nodes=nodes,
        revoked={name: timestamp(at) for name, at in sorted(credentials.revoked.items())},
    )


@routes.delete("/v1/credentials/shared", "admin")
async def retire_shared_credential(context: RequestContext) -> views.Changed:
    """Retire the credential that nodes once shared. 409 names the nodes that still use it."""
    changed = await context.change(commands.RetireSharedCredential())
    changed.message += await kafka_users.apply_now(context.gateway)
    return changed


@routes.post("/v1/join", "open")
async def join(context: RequestContext, body: JoinRequest) -> Membership:
    """Register a node's credential, and say how it reaches Kafka. Asking again changes nothing.

    The bearer token is the secret of a join token, an admin's token, the shared agent token, or the credential's own.
    410 means that the node is shut out. Without a credential, a join token is traded for the shared one.
    """
    gateway, secret = context.gateway, auth.secret_of(context.connection)
    if why := unready(gateway):
        raise Problem(503, why)
    if body.credential is None:
        await _catch_up(gateway)
        return _shared_membership(gateway, secret)
    credential_id = await _register(gateway, body.credential, secret)
    users = kafka_users.of(gateway)
    membership = _membership(gateway)
    membership.credential = credential_id
    if login := users and await users.login(credential_id):
        membership.kafka_user, membership.kafka_password = login.user, login.password
        membership.kafka_mechanism, membership.own_kafka_user = login.mechanism, True
    return membership


@routes.background
async def enforce_credentials(gateway: Gateway) -> None:
    """Close the sockets of credentials that end, and keep Kafka's users in step."""

    def close_sockets(batch: list[Fact]) -> None:
        for fact in batch:
            if type(fact) is CredentialEnded:
                for credential in gateway.state.credentials.former.get(fact.node, [])[-1:]:
                    gateway.changes.fire(notify.token(credential.id))
            elif type(fact) is SharedCredentialRetired:
                for token in gateway.state.tokens.values():
                    if token.actor.role == "agent":
                        gateway.changes.fire(notify.token(token.id))

    gateway.follower.listeners.append(close_sockets)
    sync_versions.of(gateway)  # from now on it remembers each manifest that is published
    if users := kafka_users.of(gateway):
        await users.run()


async def _register(gateway: Gateway, own: OwnCredential, secret: str) -> str:
    hashed = auth.hash_of(own.token)
    action = commands.IssueCredential(
        own.node, _id_of(hashed), hashed, own.key, "nothing", incarnation=own.incarnation
    )
    await _catch_up(gateway)
    if has_credential(gateway.state, action):
        return action.id
    if secret != own.token:
        action.shown, action.join_token = _shown(gateway, secret)
    # The scheduler decides this again. Refusing here keeps callers who have no token from writing to the journal.
    if refusal := refusal_to_issue(gateway.state, action, time.time()):
        raise Problem(_STATUSES[refusal.status], refusal.message)
    if action.shown == "join_token" and kafka_users.of(gateway) is None:
        _require_shared_kafka_user(gateway)
    envelope = gateway.commands.envelope(secrets.token_hex(12), NODE_ACTOR)
    await gateway.commands.send(envelope, envelope.pack(action))
    return action.id


async def _catch_up(gateway: Gateway) -> None:
    """An answer from an old state could let a revoked node in, or make a node that has just joined give up."""
    if not await gateway.follower.sync():
        raise Problem(503, "The gateway is behind the journal; try again.")


def _shown(
    gateway: Gateway, secret: str
) -> tuple[Literal["join_token", "admin_token", "shared"], str | None]:
    """What kind of secret a joining node has sent, and for a join token its id. Raises 401 if it is none."""
    if token := gateway.state.tokens.get(auth.hash_of(secret)):
        if token.actor.role == "agent":
            return "shared", None
        if token.actor.role == "admin" and not token.actor.projects:
            return "admin_token", None
    join_token = _join_token(gateway, secret)
    return ("join_token", join_token.id) if join_token else ("shared", None)


def _join_token(gateway: Gateway, secret: str) -> JoinToken | None:
    """None for a valid token of the first release. Raises 401 for one that is unknown or has expired."""
    expires, _, text = secret.partition(".")
    hashed, settings = auth.hash_of(text), gateway.settings
    token = gateway.state.credentials.join_tokens.get(_id_of(hashed))
    key = f"{settings.admin_token} {settings.agent_token}"
    signature = hmac.new(key.encode(), f"join {expires}".encode(errors="replace"), "sha256").hexdigest()
    if expires.isascii() and expires.isdigit() and len(expires) <= 10 and int(expires) < time.time():
        why = f"expired at {timestamp(int(expires))}"
    elif token and (token.hash, f"{token.expires_at:.0f}") == (hashed, expires):
        return token
    elif settings.agent_token and hmac.compare_digest(text.encode(errors="replace"), signature.encode()):
        return None
    else:
        why = "is not one of this cluster's, or was revoked"
    raise Problem(401, f"The join token {why}; make another with `rota join-token`.", auth.CHALLENGE)


def _shared_membership(gateway: Gateway, secret: str) -> Membership:
    """The answer to an agent of the first release, which cannot have a credential of its own."""
    token = _join_token(gateway, secret)
    if gateway.state.credentials.shared != "open" or (token and token.single_use):
        raise Problem(
            403,
            "This agent is too old to have a credential of its own, which it needs; upgrade Rota on the node.",
        )
    if not gateway.settings.agent_token:
        raise Problem(409, "The gateway has no token for agents; start it with ROTA_AGENT_TOKEN.")
    _require_shared_kafka_user(gateway)
    membership = _membership(gateway)
    membership.agent_token = gateway.settings.agent_token
    return membership


def _require_shared_kafka_user(gateway: Gateway) -> None:
    if gateway.kafka.user and not gateway.join.agent_kafka_user:
        raise Problem(
            409,
            "Nodes are never given the servers' Kafka user; start the gateway with --node-kafka-users, or with "
            "--agent-kafka-user and ROTA_AGENT_KAFKA_PASSWORD.",
        )


def _membership(gateway: Gateway) -> Membership:
    kafka, nodes = gateway.kafka, gateway.join
    authority = nodes.agent_kafka_authority or kafka.authority
    return Membership(
        protocol=PROTOCOL,
        kafka=nodes.agent_kafka or kafka.servers,
        topic_prefix=kafka.prefix,
        kafka_user=nodes.agent_kafka_user,
        kafka_password=nodes.agent_kafka_password,
        kafka_mechanism=kafka.mechanism,
        kafka_tls=nodes.agent_kafka_tls or kafka.encrypted,
        kafka_authority=certificates_in(authority.read_bytes()) if authority else None,
        agent_token="",
        kafka_token_url=kafka.token_url,
        kafka_token_scope=kafka.token_scope,
        kafka_token_extensions=kafka.token_extensions,
    )


def _id_of(hashed: str) -> str:
    """An id is public, so it must reveal none of the hash."""
    return auth.hash_of(hashed)[:12]
