"""Events about which nodes may be in the cluster."""

from msgspec import Struct

from rota.schemas.events.nodes import NodeActed

CREDENTIAL_DATA: dict[str, type[Struct]] = {
    "rota.node.removed.v1": NodeActed,
}
