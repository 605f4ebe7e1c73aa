"""Events about which nodes may be in the cluster."""

from msgspec import Struct

from rota.schemas.events.base import Acted
from rota.schemas.events.nodes import NodeActed, OfNode


class JoinTokenCreated(Acted):
    """A join token was created. A `single_use` one admits only one node."""

    id: str
    single_use: bool


class JoinTokenRevoked(Acted):
    """The join token with this id was revoked."""

    id: str


class CredentialIssued(OfNode):
    """A node got a credential of its own. `join_token` is the id of the token that admitted it, if one did."""

    id: str
    join_token: str | None


class CredentialEnded(OfNode):
    """A node's credential no longer works. `reason` is `left`, `replaced` or `revoked`."""

    reason: str


class SharedCredentialChanged(Acted):
    """The credential that nodes once shared was closed to new nodes, or retired."""


CREDENTIAL_DATA: dict[str, type[Struct]] = {
    "rota.join_token.created.v1": JoinTokenCreated,
    "rota.join_token.revoked.v1": JoinTokenRevoked,
    "rota.credential.issued.v1": CredentialIssued,
    "rota.credential.ended.v1": CredentialEnded,
    "rota.node.removed.v1": NodeActed,
    "rota.node.revoked.v1": NodeActed,
    "rota.shared_credential.closed.v1": SharedCredentialChanged,
    "rota.shared_credential.retired.v1": SharedCredentialChanged,
}
