"""Facts about which nodes may be in the cluster: join tokens, nodes' credentials, and nodes' removal."""

from typing import Literal

from rota.schemas.journal.facts.base import BaseFact
from rota.schemas.journal.facts.nodes import NodeFact


class JoinTokenCreated(BaseFact, tag="join_token.created.v1"):
    """A join token was issued. Only its hash is recorded."""

    actor: str
    id: str
    hash: str
    expires_at: float
    single_use: bool = False


class JoinTokenRevoked(BaseFact, tag="join_token.revoked.v1"):
    """The join token with this id admits no more nodes."""

    actor: str
    id: str


class CredentialIssued(NodeFact, tag="credential.issued.v1"):
    """A node got a credential of its own, which lifts any revocation of its name."""

    id: str
    token_hash: str
    key: str
    """The secret that signs the node's records and encrypts its orders. It must never be shown or published."""
    join_token: str | None = None
    """The id of the join token that admitted the node, if one did."""

    public = False


class CredentialEnded(NodeFact, tag="credential.ended.v1"):
    """A node's credential no longer works. One whose temporary node `left` may be issued again."""

    reason: Literal["left", "replaced", "revoked"]

    public = False


class NodeRemoved(NodeFact, tag="node.removed.v1"):
    """An admin removed the node from the cluster."""

    actor: str


class NodeRevoked(NodeFact, tag="node.revoked.v1"):
    """An admin shut a node out. Only a join token made after this admits a node of that name."""

    actor: str


class SharedCredentialClosed(BaseFact, tag="shared_credential.closed.v1"):
    """The credential that nodes once shared admits no new node. Those that use it go on."""

    actor: str


class SharedCredentialRetired(BaseFact, tag="shared_credential.retired.v1"):
    """The credential that nodes once shared no longer works."""

    actor: str


AboutCredentials = (
    JoinTokenCreated
    | JoinTokenRevoked
    | CredentialIssued
    | CredentialEnded
    | NodeRemoved
    | NodeRevoked
    | SharedCredentialClosed
    | SharedCredentialRetired
)
