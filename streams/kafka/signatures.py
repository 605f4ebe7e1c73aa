"""Signatures on the topics that all nodes may write, by which readers tell who wrote a record.

A signature is the header `signature`: the signer's name, a space, and an HMAC-SHA256 of the topic and the value. The
value stays plain JSON, so a consumer that knows nothing of signatures still reads it.
"""

import hmac
from functools import lru_cache
from typing import TYPE_CHECKING

from rota.schemas.journal.records import Claim

if TYPE_CHECKING:
    from rota.projections.live.credentials import Credential, Credentials

HEADER = "signature"
LEADER = "*"
"""The signer of ticks. No node can have this name."""
_TICKS = "ticks"


class Forged(ValueError):
    """A record is not from whom it claims, or speaks of what is another's."""


@lru_cache(maxsize=4096)
def derive(key: str, purpose: str) -> bytes:
    """A key for one purpose, so that no two uses share one."""
    return hmac.digest(key.encode(), purpose.encode(), "sha256")


def sign(signer: str, key: str, topic: str, value: bytes) -> bytes:
    return b"%s %s" % (signer.encode(), hmac.digest(derive(key, topic), value, "sha256").hex().encode())


def signer(credentials: "Credentials", topic: str, value: bytes, signature: bytes) -> "Credential":
    """The standing or former credential that signed a record. Raises `Forged`."""
    node = signature.partition(b" ")[0].decode(errors="replace")
    for credential in credentials.of(node):
        if hmac.compare_digest(sign(node, credential.key, topic, value), signature):
            return credential
    raise Forged("its signature is no node's")


def sender(
    credentials: "Credentials", topic: str, value: bytes, signature: bytes | None, written_at: float
) -> str | None:
    """The node that signed a record with the credential that it had then, or None if unsigned. Raises `Forged`."""
    if signature is None:
        return None
    credential = signer(credentials, topic, value, signature)
    if credential.ended_at is not None and written_at > credential.ended_at:
        raise Forged(f"the credential of {credential.node} had ended")
    return credential.node


def speaks_for(credentials: "Credentials", sent_by: str | None, node: str, written_at: float) -> bool:
    """Whether a record with this `sender` counts as the node's."""
    return credentials.trusts_unsigned(node, written_at) if sent_by is None else sent_by == node


def sign_tick(tick_key: str, value: bytes) -> bytes:
    return sign(LEADER, tick_key, _TICKS, value)


def is_tick_of(tick_key: str, value: bytes, signature: bytes | None) -> bool:
    return hmac.compare_digest(sign_tick(tick_key, value), signature or b"")


def is_leaders(claim: Claim | None, value: bytes, signature: bytes | None) -> bool:
    """Whether a tick is from the leader that made this claim. One of the first release signs none."""
    return claim is None or claim.tick_key is None or is_tick_of(claim.tick_key, value, signature)


def signature_in(headers: object) -> bytes | None:
    """The signature among a record's headers, which Kafka's clients give as a sequence of pairs."""
    for name, value in headers if isinstance(headers, list | tuple) else ():
        if name == HEADER:
            return bytes(value or b"")
    return None
