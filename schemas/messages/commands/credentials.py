"""Actions that let nodes into the cluster, and shut them out."""

from msgspec import Struct

from rota.schemas.base.bounds import Name


class RemoveNode(Struct, tag="remove_node.v1"):
    """Remove a node that is drained or gone."""

    node: Name


CredentialAction = RemoveNode
