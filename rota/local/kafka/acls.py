"""What each principal but the server may do on the embedded broker."""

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
from rota.streams.kafka.config import UNJOINED_GROUP

WRITES = {AGENT: (topics.REPORTS, topics.RESOURCES, topics.LOGS)}
READS = {
    AGENT: (topics.ORDERS,),
    READER: (topics.EVENTS, topics.RESOURCES, topics.RESOURCES_LATEST),
    OPERATOR: tuple(topics.PLANS),
}


def grant_rights(kafka: KafkaSettings) -> None:
    """Create the ACLs for one prefix. Doing it again changes nothing."""
    bindings = [
        _binding(principal, operation, ResourceType.TOPIC, kafka.topic(topic))
        for operation, rights in ((AclOperation.WRITE, WRITES), (AclOperation.READ, READS))
        for principal, names in rights.items()
        for topic in names
    ]
    bindings.append(_binding(AGENT, AclOperation.DESCRIBE, ResourceType.GROUP, UNJOINED_GROUP))
    for principal in (READER, OPERATOR):
        # Outside consumers name their own groups, but one that joined ours could take the scheduler's inputs.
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
