"""The node's side of joining: exchange a join token for credentials once, and store them."""

import contextlib
import hashlib
from pathlib import Path

from msgspec import Struct

from rota.config.join import Invitation, Membership, read_token
from rota.local.access.trust import is_trusted
from rota.local.errors import LocalError
from rota.local.files import fetch, store, write_private
from rota.local.ports import LOOPBACK
from rota.schemas.base import codec
from rota.schemas.messages.parts import PROTOCOL
from rota.sdk.errors import Unreachable
from rota.sdk.login import Login
from rota.sdk.transport import Transport


class _StoredMembership(Struct):
    """The contents of membership.json."""

    token_digest: str
    url: str
    authority: str | None
    membership: Membership


def joined(folder: Path, token: str | None) -> dict[str, str]:
    """The ROTA_* variables for the node whose state is in `folder`, joining first if `token` is new.

    Empty if it never joined and has no token. A token that was already exchanged is not sent again, so a
    service's command line may keep one that has since expired.
    """
    path = folder / "membership.json"
    stored = fetch(path, _StoredMembership)
    if token is not None:
        digest = hashlib.sha256(codec.encode(token.split())).hexdigest()
        if stored is None or stored.token_digest != digest:
            invitation = _read(token)
            store(
                path,
                stored := _StoredMembership(
                    digest, invitation.url, invitation.authority, _exchange(invitation)
                ),
            )
    return _variables(folder, stored) if stored else {}


def _read(token: str) -> Invitation:
    try:
        return read_token(token)
    except codec.Malformed as error:
        raise LocalError(f"That is not a join token ({error}); make one with `rota join-token`.") from None


def _exchange(invitation: Invitation) -> Membership:
    gateway = Transport(Login(invitation.url, invitation.secret, invitation.authority))
    try:
        membership = gateway.call("POST", "/v1/join", Membership)
    except Unreachable as error:
        url = gateway.urls[0]
        with contextlib.suppress(Unreachable):
            if url.startswith("https") and not is_trusted(url, invitation.authority):
                raise LocalError(
                    f"The certificate of {url} is not the one that the join token pins; "
                    "make a new token with `rota join-token`, and check that no other server has that address."
                ) from None
        cause = str(error).partition(";")[0]
        raise Unreachable(f"{cause}; check the network, and that it was started with --listen.") from None
    finally:
        gateway.close()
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
        "ROTA_KAFKA_TLS": str(membership.kafka_tls).lower(),
        "ROTA_KAFKA_AUTHORITY": as_file("kafka-authority.pem", membership.kafka_authority),
        "ROTA_ADDRESS": LOOPBACK if membership.kafka.startswith(f"{LOOPBACK}:") else "",
        "ROTA_GATEWAY": stored.url,
        "ROTA_GATEWAY_AUTHORITY": as_file("gateway-authority.pem", stored.authority),
        "ROTA_AGENT_TOKEN": membership.agent_token,
    }
