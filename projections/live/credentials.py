"""Nodes' credentials and join tokens."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

from rota.schemas.spec.policy import Actor, Token

NODE_ACTOR = Actor("agent", "agent")
"""Who every node is in commands and events. Its token's id says which node it is."""


class Credential(Struct):
    """One node's own credential: a token for the gateway, and a key for its records and orders."""

    node: str
    id: str
    token_hash: str
    key: str
    issued_at: float
    join_token: str | None
    shared_until: float
    """Unsigned records in this node's name count only if they were written by this time."""
    ended_at: float | None = None
    ending: Literal["left", "replaced", "revoked"] | None = None

    def __repr__(self) -> str:
        return f"Credential({self.id} of {self.node})"


class JoinToken(Struct):
    """A join token that has been neither revoked nor forgotten after its expiry."""

    id: str
    hash: str
    created_by: str
    created_at: float
    expires_at: float
    single_use: bool
    uses: int = 0

    def refusal(self, now: float) -> Literal["has expired", "was used already"] | None:
        if now > self.expires_at:
            return "has expired"
        return "was used already" if self.single_use and self.uses else None


class Credentials(Struct):
    """Nodes' credentials and join tokens, as part of the live state."""

    standing: dict[str, Credential] = {}
    """The credentials that work, by node."""
    former: dict[str, list[Credential]] = {}
    """By node, those that ended lately, oldest first. They verify the records that Kafka still holds."""
    holders: dict[str, str] = {}
    """The node of each standing credential, by its token's hash."""
    revoked: dict[str, float] = {}
    """When each node was shut out, by name."""
    join_tokens: dict[str, JoinToken] = {}
    """By id."""
    shared: Literal["open", "closed", "retired"] = "open"
    """The credential of nodes that have none of their own. Once closed, it admits no new node."""
    shared_retired_at: float | None = None

    @property
    def are_all_shared(self) -> bool:
        """Whether no node was ever told apart from another, so that there is nothing to verify."""
        return self.shared == "open" and not (self.standing or self.former)

    def token(self, hashed: str) -> Token | None:
        """The gateway token with this hash, if it is part of a standing credential."""
        node = self.holders.get(hashed)
        return None if node is None else Token(self.standing[node].id, hashed, NODE_ACTOR)

    def of(self, node: str) -> list[Credential]:
        """A node's standing and former credentials, newest first."""
        standing = [self.standing[node]] if node in self.standing else []
        return standing + self.former[node][::-1] if node in self.former else standing

    def sharing(self, nodes: Iterable[str]) -> list[str]:
        """Those of these nodes that have no credential of their own."""
        return sorted(node for node in nodes if node not in self.standing)

    def trusts_unsigned(self, node: str, written_at: float) -> bool:
        """Whether a node was on the shared credential when a record in its name was written."""
        ends = [self.shared_retired_at, self.revoked.get(node)]
        ends += [credential.shared_until for credential in self.of(node)]
        return all(end is None or written_at <= end for end in ends)
