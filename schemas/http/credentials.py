"""What admins are shown of join tokens and nodes' credentials. None of it is secret."""

from typing import Literal

from msgspec import Struct


class JoinTokenInfo(Struct, kw_only=True):
    """A join token that has not expired and is not revoked."""

    id: str
    created_by: str
    created_at: str
    expires_at: str
    single_use: bool
    uses: int
    """How many credentials it has been exchanged for. A `single_use` token is spent after one."""
    nodes: list[str]
    """The nodes whose present credential came from it."""


class CredentialInfo(Struct, kw_only=True):
    """One node's own credential."""

    node: str
    id: str
    issued_at: str
    join_token: str | None
    in_cluster: bool
    """False if the node has not connected yet, or was removed without being revoked."""


class CredentialsInfo(Struct, kw_only=True):
    """Which nodes may be in the cluster, and by what credential."""

    shared: Literal["open", "closed", "retired"]
    """The credential of nodes that have none of their own. Once closed, it admits no new node."""
    shared_nodes: list[str]
    kafka_users: bool
    """Whether Rota is set to give each node a Kafka user of its own."""
    nodes: list[CredentialInfo]
    revoked: dict[str, str]
    """When each revoked node was shut out, by name."""
