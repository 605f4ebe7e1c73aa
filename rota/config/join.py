"""The types of the join protocol. An admin gives a machine a join token, which it exchanges at a gateway for
credentials.
"""

import base64
import re
from typing import Annotated

from msgspec import Meta, Struct

from rota.config.kafka import Mechanism
from rota.schemas.base import codec
from rota.schemas.base.bounds import Digest, Name

TOKEN_PREFIX = "rota-join-v1."
MAX_TOKEN_CHARACTERS = 64 * 1024
MAX_LIFETIME_SECONDS = 366 * 86_400


class TicketRequest(Struct, forbid_unknown_fields=True):
    """A request for the secret of a new join token."""

    lifetime: Annotated[float, Meta(gt=0, le=MAX_LIFETIME_SECONDS)] = 86_400
    """How long the token is valid, in seconds."""
    single_use: bool = False
    """Whether it admits only one node."""


class Ticket(Struct):
    """The secret of a join token. Until it expires it authorises `POST /v1/join`, and nothing else."""

    secret: str
    expires_at: str
    id: str = ""
    """The public id by which the token is listed and revoked."""


class Invitation(Struct):
    """The contents of a join token. It holds no Kafka password."""

    url: str
    """The gateways' URLs, separated by commas."""
    authority: str | None
    """The certificate authority to trust for the gateways, as PEM. None trusts the system's."""
    secret: Annotated[str, Meta(pattern=r"\A[!-~]+\Z")]

    def token(self) -> str:
        return TOKEN_PREFIX + base64.urlsafe_b64encode(codec.encode(self)).decode().rstrip("=")


class OwnCredential(Struct):
    """The secrets that a node has made for itself."""

    node: Name
    token: Annotated[str, Meta(pattern=r"\A[!-~]{32,512}\Z")]
    key: Digest
    incarnation: Annotated[str, Meta(max_length=128)] = ""
    """From the node's state store. With it, a node on the shared credential proves that the name is its own."""


class JoinRequest(Struct):
    """What a node sends to join. An agent of the first release sends no credential."""

    credential: OwnCredential | None = None


class Membership(Struct):
    """The Kafka settings and credentials that a gateway gives to a node that joins."""

    protocol: int
    kafka: str
    topic_prefix: str
    kafka_user: str
    kafka_password: str
    kafka_mechanism: Mechanism
    kafka_tls: bool
    kafka_authority: str | None
    """The certificate authority to trust for Kafka, as PEM."""
    agent_token: str
    """The shared token. Empty for a node that has a credential of its own."""
    credential: str = ""
    """The id under which the node's own credential is registered."""
    own_kafka_user: bool = False
    kafka_token_url: str = ""
    kafka_token_scope: str = ""
    kafka_token_extensions: str = ""


def read_token(token: str) -> Invitation:
    """Decode a join token, ignoring line breaks added by a terminal or an email. Raises `codec.Malformed`."""
    token = "".join(token[:MAX_TOKEN_CHARACTERS].split())
    if not token.startswith(TOKEN_PREFIX):
        newer = token.startswith(TOKEN_PREFIX.removesuffix("1."))
        raise codec.Malformed("it is from a newer release" if newer else f"it should begin {TOKEN_PREFIX}")
    try:
        return codec.decode(base64.urlsafe_b64decode(token.removeprefix(TOKEN_PREFIX) + "=="), Invitation)
    except ValueError:
        raise codec.Malformed("it is cut short or altered") from None


def certificates_in(data: bytes) -> str:
    """Extract only the PEM certificates, so that a private key in the same file is never passed on."""
    found = re.findall(rb"-----BEGIN CERTIFICATE-----[\w+/=\s]+-----END CERTIFICATE-----", data)
    return "".join(certificate.decode() + "\n" for certificate in found)
