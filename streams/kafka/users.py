"""Nodes' users in a Kafka whose users Rota manages: one SCRAM user for each credential, with ACLs of its own."""

import hmac
import re
import time
from collections.abc import Collection, Iterable
from typing import Any

from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    AclOperation,
    AclPermissionType,
    ConfigResource,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialDeletion,
    UserScramCredentialUpsertion,
)
from msgspec.structs import replace

from rota.config.kafka import KafkaSettings, Mechanism
from rota.streams.kafka import topics
from rota.streams.kafka.admin import Admin, explained
from rota.streams.kafka.config import UNJOINED_GROUP
from rota.streams.kafka.errors import KafkaRefused

MECHANISM: Mechanism = "SCRAM-SHA-256"
_SCRAM = ScramCredentialInfo(ScramMechanism.SCRAM_SHA_256, 4096)
_RETRY_SECONDS = 0.02
_USERS_PER_REQUEST = 500
"""Kafka's controller refuses a request that would make over 10,000 changes."""
_RIGHTS = {
    topics.REPORTS: AclOperation.WRITE,
    topics.RESOURCES: AclOperation.WRITE,
    topics.LOGS: AclOperation.WRITE,
    topics.ORDERS: AclOperation.READ,
}


def node_rights(kafka: KafkaSettings, user: str) -> list[AclBinding]:
    """All that a node may do in Kafka."""
    rights = [(ResourceType.TOPIC, kafka.topic(topic), operation) for topic, operation in _RIGHTS.items()]
    rights.append((ResourceType.GROUP, UNJOINED_GROUP, AclOperation.DESCRIBE))
    return [_acl(user, *right, AclPermissionType.ALLOW) for right in rights]


class NodeUsers:
    """Creates and deletes the users of one topic prefix, by their credentials' ids.

    Every call blocks, is idempotent, and raises `KafkaProblem`.
    """

    def __init__(self, kafka: KafkaSettings) -> None:
        self._kafka = kafka
        self._admin = Admin(kafka)
        self._name = re.compile(re.escape(self._user("")) + r"([0-9a-f]+)")

    def login(self, credential_id: str) -> KafkaSettings:
        """The password derives from the servers', so that all gateways know it and no reader of the journal does."""
        user = self._user(credential_id)
        password = hmac.digest(self._kafka.password.encode(), user.encode(), "sha256").hex()
        return replace(self._kafka, user=user, password=password, mechanism=MECHANISM)

    def are_supported(self) -> bool:
        """Whether every broker that is up offers SCRAM. One that the first release started does not."""
        for number in self._admin.metadata().brokers:
            broker = ConfigResource(ResourceType.BROKER, str(number))
            (config,) = self._results(self._admin.client.describe_configs([broker]).values())
            offered = [
                each.value for name, each in config.items() if name.endswith("sasl.enabled.mechanisms")
            ]
            if not any(MECHANISM in (value or "") for value in offered):
                return False
        return True

    def existing(self) -> tuple[set[str], set[str]]:
        """The credentials that have a user, and those that have ACLs."""
        client = self._admin.client
        users, acls = self._results(
            [client.describe_user_scram_credentials(), client.describe_acls(_of(None))]
        )
        return self._ids(users), self._ids(acl.principal.removeprefix("User:") for acl in acls)

    def create(self, credential_ids: Collection[str]) -> None:
        for logins in _in_batches([self.login(each) for each in credential_ids]):
            users: list[Any] = [
                UserScramCredentialUpsertion(each.user, _SCRAM, each.password.encode()) for each in logins
            ]
            acls = [acl for each in logins for acl in node_rights(self._kafka, each.user)]
            self._results(self._admin.client.alter_user_scram_credentials(users).values())
            self._results(self._admin.client.create_acls(acls).values())

    def wait_until_usable(self, credential_id: str) -> None:
        """Log in as a new user. Brokers learn of it shortly after the controller has confirmed it."""
        deadline = time.monotonic() + self._admin.timeout_s
        while True:
            try:
                Admin(self.login(credential_id)).end_offsets(topics.ORDERS)
                return
            except KafkaRefused:
                if time.monotonic() > deadline:
                    raise
                time.sleep(_RETRY_SECONDS)

    def delete(self, users: Collection[str], acls: Collection[str]) -> None:
        """ACLs go first: that cuts off open connections at once, which deleting their user does not."""
        client = self._admin.client
        for batch in _in_batches([_of(f"User:{self._user(each)}") for each in acls]):
            self._results(client.delete_acls(batch).values())
        for batch in _in_batches(
            [UserScramCredentialDeletion(self._user(each), _SCRAM.mechanism) for each in users]
        ):
            self._results(client.alter_user_scram_credentials(batch).values())

    def deny(self, user: str) -> None:
        """Take a node's rights from a user. A denial outweighs the grant that each server renews at its start."""
        denials = [
            _acl(user, ResourceType.TOPIC, self._kafka.topic(topic), AclOperation.ALL, AclPermissionType.DENY)
            for topic in _RIGHTS
        ]
        self._results(self._admin.client.create_acls(denials).values())

    def _user(self, credential_id: str) -> str:
        return f"{self._kafka.prefix}.node.{credential_id}"

    def _ids(self, users: Iterable[str]) -> set[str]:
        return {found[1] for user in users if (found := self._name.fullmatch(user))}

    def _results(self, answers: Iterable[Any]) -> list[Any]:
        with explained(self._kafka):
            return [self._admin.result(answer) for answer in answers]


def _acl(
    user: str, kind: ResourceType, name: str, operation: AclOperation, permission: AclPermissionType
) -> AclBinding:
    return AclBinding(kind, name, ResourcePatternType.LITERAL, f"User:{user}", "*", operation, permission)


def _of(principal: str | None) -> AclBindingFilter:
    """The ACLs of a principal, or with None of all."""
    anything: Any = None
    return AclBindingFilter(
        ResourceType.ANY,
        anything,
        ResourcePatternType.ANY,
        principal or anything,
        anything,
        AclOperation.ANY,
        AclPermissionType.ANY,
    )


def _in_batches(items: list[Any]) -> list[list[Any]]:
    return [items[start : start + _USERS_PER_REQUEST] for start in range(0, len(items), _USERS_PER_REQUEST)]
