"""How a machine joins: an admin hands it an invitation, which it trades at a gateway for a membership."""

import base64
import re
from typing import Annotated

from msgspec import Meta, Struct

from rota.config.kafka import Mechanism
from rota.schemas.base import codec

TOKEN_PREFIX = "rota-join-v1."
MAX_TOKEN_CHARACTERS = 64 * 1024
MAX_LIFETIME_SECONDS = 366 * 86_400


class TicketRequest(Struct, forbid_unknown_fields=True):
    lifetime: Annotated[float, Meta(gt=0, le=MAX_LIFETIME_SECONDS)] = 86_400
    """In seconds."""


class Ticket(Struct):
    """What a gateway signs. It opens the join route, and nothing else, until it expires."""

    secret: str
    expires_at: str


class Invitation(Struct):
    """The inside of a join token. It holds no Kafka password."""

    url: str
    """Of the gateways, joined by commas."""
    authority: str | None
    """The PEM that their certificates must lead to; None leaves that to the system's authorities."""
    secret: Annotated[str, Meta(pattern=r"\A[!-~]+\Z")]

    def token(self) -> str:
        return TOKEN_PREFIX + base64.urlsafe_b64encode(codec.encode(self)).decode().rstrip("=")


class Membership(Struct):
    """What a node needs to take part."""

    protocol: int
    kafka: str
    topic_prefix: str
    kafka_user: str
    kafka_password: str
    kafka_mechanism: Mechanism
    kafka_tls: bool
    kafka_authority: str | None
    """As PEM."""
    agent_token: str


def read_token(token: str) -> Invitation:
    """Raises `codec.Malformed`. Line breaks from a terminal or a mail are ignored."""
    token = "".join(token[:MAX_TOKEN_CHARACTERS].split())
    if not token.startswith(TOKEN_PREFIX):
        newer = token.startswith(TOKEN_PREFIX.removesuffix("1."))
        raise codec.Malformed("it is from a newer release" if newer else f"it should begin {TOKEN_PREFIX}")
    try:
        return codec.decode(base64.urlsafe_b64decode(token.removeprefix(TOKEN_PREFIX) + "=="), Invitation)
    except ValueError:
        raise codec.Malformed("it is cut short or altered") from None


def certificates_in(data: bytes) -> str:
    """The PEM certificates alone, so that a key kept in the same file is never passed on."""
    found = re.findall(rb"-----BEGIN CERTIFICATE-----[\w+/=\s]+-----END CERTIFICATE-----", data)
    return "".join(certificate.decode() + "\n" for certificate in found)
