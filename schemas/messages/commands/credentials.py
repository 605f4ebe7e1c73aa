"""Actions that let nodes into the cluster, and shut them out."""

from typing import Literal

from msgspec import Struct

from rota.schemas.base.bounds import Digest, Name, Seconds


class CreateJoinToken(Struct, tag="create_join_token.v1"):
    """Issue a join token, of which the gateway made the secret."""

    id: Name
    hash: Digest
    lifetime: Seconds
    single_use: bool = False


class RevokeJoinToken(Struct, tag="revoke_join_token.v1"):
    """Stop a join token from admitting more nodes."""

    id: Name


class IssueCredential(Struct, tag="issue_credential.v1"):
    """Make a token and a key the credential of a node."""

    node: Name
    id: Name
    token_hash: Digest
    key: Digest
    shown: Literal["join_token", "admin_token", "shared", "nothing"]
    """What the node has shown the gateway, apart from this credential's own token."""
    join_token: Name | None = None
    incarnation: str = ""
    """The incarnation in the node's state store. Other nodes cannot read it, so it proves who a node is."""


class RemoveNode(Struct, tag="remove_node.v1"):
    """Remove a node that is drained or gone."""

    node: Name


class RevokeNode(Struct, tag="revoke_node.v1"):
    """Remove a node in any state, and end every way by which it could come back."""

    node: Name


class RetireSharedCredential(Struct, tag="retire_shared_credential.v1"):
    """End the credential that nodes once shared, unless some still use it."""


CredentialAction = (
    CreateJoinToken | RevokeJoinToken | IssueCredential | RemoveNode | RevokeNode | RetireSharedCredential
)
