"""The ACLs of the fixed users of Rota's own brokers. The server is a super user, and gateways manage nodes' own."""

from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
)

from rota.config.kafka import KafkaSettings
from rota.local.home import AGENT, OPERATOR, READER
from rota.streams.kafka import topics
from rota.streams.kafka.admin import Admin, explained
from rota.streams.kafka.users import node_rights

READS = {
    READER: (topics.EVENTS, topics.RESOURCES, topics.RESOURCES_LATEST),
    OPERATOR: tuple(topics.PLANS),
}


def grant_rights(kafka: KafkaSettings) -> None:
    """Create the ACLs for one topic prefix. It is idempotent."""
    bindings = [
        _binding(principal, AclOperation.READ, ResourceType.TOPIC, kafka.topic(topic))
        for principal, names in READS.items()
        for topic in names
    ]
    bindings += node_rights(kafka, AGENT)
    for principal in (READER, OPERATOR):
        # External consumers may use any group name except Rota's own: one that joined those would be assigned
        # the scheduler's input partitions.
        bindings.append(_binding(principal, AclOperation.READ, ResourceType.GROUP, "*"))
        bindings.append(
            _binding(
                principal,
                AclOperation.READ,
                ResourceType.GROUP,
                kafka.group(""),
                ResourcePatternType.PREFIXED,
                AclPermissionType.DENY,
            )
        )
    admin = Admin(kafka)
    with explained(kafka):
        for created in admin.client.create_acls(bindings, request_timeout=admin.timeout_s).values():
            created.result()


def _binding(
    principal: str,
    operation: AclOperation,
    kind: ResourceType,
    name: str,
    pattern: ResourcePatternType = ResourcePatternType.LITERAL,
    permission: AclPermissionType = AclPermissionType.ALLOW,
) -> AclBinding:
    return AclBinding(kind, name, pattern, f"User:{principal}", "*", operation, permission)
