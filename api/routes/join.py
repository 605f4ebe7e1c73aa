"""Routes for joining nodes: an admin gets a ticket, and a node exchanges it for its credentials.

A ticket is an expiry time, signed with the admin and agent tokens. So every gateway accepts it, nothing is
stored, and changing either token voids all tickets.
"""

import hmac
import time

from rota.api import auth
from rota.api.problems import Problem
from rota.api.web.context import RequestContext
from rota.api.web.routing import Routes
from rota.config.join import Membership, Ticket, TicketRequest, certificates_in
from rota.schemas.messages.parts import PROTOCOL
from rota.schemas.views import timestamp

routes = Routes()


@routes.post("/v1/join-tokens", "admin", status=201)
async def create_ticket(context: RequestContext, body: TicketRequest) -> Ticket:
    """Make the secret part of a join token."""
    auth.require_all_projects(context.actor)
    _membership(context)  # check the settings now, so that the admin gets any error and not the node
    expires = int(time.time() + body.lifetime)
    return Ticket(f"{expires}.{_signature(context, str(expires))}", timestamp(expires))


@routes.post("/v1/join", "open")
async def join(context: RequestContext) -> Membership:
    """Trade the secret of a join token, sent as the bearer token, for a node's credentials."""
    expires, _, signature = auth.secret_of(context.connection).partition(".")
    settings = context.gateway.settings
    signed = hmac.compare_digest(signature.encode(), _signature(context, expires).encode())
    if not (signed and settings.agent_token):
        raise Problem(
            401,
            "The join token is not one of this cluster's; make one with `rota join-token`.",
            auth.CHALLENGE,
        )
    if int(expires) < time.time():
        raise Problem(
            401,
            f"The join token expired at {timestamp(int(expires))}; make another with `rota join-token`.",
            auth.CHALLENGE,
        )
    return _membership(context)


def _signature(context: RequestContext, expires: str) -> str:
    settings = context.gateway.settings
    key = f"{settings.admin_token} {settings.agent_token}"
    return hmac.new(key.encode(), f"join {expires}".encode(), "sha256").hexdigest()


def _membership(context: RequestContext) -> Membership:
    kafka, nodes, agent_token = (
        context.gateway.kafka,
        context.gateway.join,
        context.gateway.settings.agent_token,
    )
    if not agent_token:
        raise Problem(409, "The gateway has no token for agents; start it with ROTA_AGENT_TOKEN.")
    if kafka.user and not nodes.agent_kafka_user:
        raise Problem(
            409,
            "Nodes are never given the servers' Kafka user; start the gateway with "
            "--agent-kafka-user and ROTA_AGENT_KAFKA_PASSWORD.",
        )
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
        agent_token=agent_token,
    )
