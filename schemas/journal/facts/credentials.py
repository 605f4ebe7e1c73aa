"""Facts about which nodes may be in the cluster: their credentials, and their removal."""

from rota.schemas.journal.facts.nodes import NodeFact


class NodeRemoved(NodeFact, tag="node.removed.v1"):
    """An admin removed the node from the cluster."""

    actor: str


AboutCredentials = NodeRemoved
