"""Admins' actions on nodes, policy and users' tokens."""

from msgspec import Struct

from rota.schemas.base.bounds import Count, Name, Sentence
from rota.schemas.spec.policy import Policy, Token


class Drain(Struct, tag="drain.v1"):
    """Place no more jobs on a node. With `evacuate`, then copy the files that only it holds to the blob store."""

    node: Name
    reason: Sentence = ""
    evacuate: bool = False


class Undrain(Struct, tag="undrain.v1"):
    """Let a drained node run jobs again."""

    node: Name


class Keep(Struct, tag="keep.v1"):
    """Drain all but this many nodes, or undo earlier such drains to reach that number."""

    nodes: Count


class SetPolicy(Struct, tag="set_policy.v1"):
    """Set and unset policy keys for one scope: `cluster`, `user:NAME` or `project:NAME`."""

    scope: Sentence
    changes: Policy
    unset: list[str] = []


class CreateToken(Struct, tag="create_token.v1"):
    """Add a token. Only the hash of its secret is sent."""

    token: Token


class RevokeToken(Struct, tag="revoke_token.v1"):
    """Revoke the token with this id."""

    id: Name


class RemoveUser(Struct, tag="remove_user.v1"):
    """Revoke a user's tokens, and cancel their work."""

    user: Name


ClusterAction = RemoveUser | Drain | Undrain | Keep | SetPolicy | CreateToken | RevokeToken
