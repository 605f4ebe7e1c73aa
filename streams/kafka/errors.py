"""Kafka errors, each with a one-sentence message that gives the cause and the fix."""

from confluent_kafka import KafkaError

from rota.config.kafka import KafkaSettings
from rota.schemas.base.errors import UNREACHABLE, ReportableError

_DENIALS = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
}


class KafkaProblem(ReportableError):
    """The base of every error that this package raises."""

    exit_status = UNREACHABLE


class KafkaUnreachable(KafkaProblem):
    """Kafka did not answer in time. A retry may succeed."""


class KafkaRefused(KafkaProblem):
    """Wrong credentials, an untrusted certificate, a missing right or an unsafe topic."""


class OffsetMissing(KafkaProblem):
    """The records that a reader needs next are not in the topic."""


def explain(kafka: KafkaSettings, error: KafkaError) -> KafkaProblem:
    """Convert a librdkafka error to a KafkaProblem."""
    where = f"Kafka at {kafka.servers}"
    if error.code() == KafkaError._AUTHENTICATION:
        return KafkaRefused(
            f"{where} refused the user {kafka.user!r} with {kafka.mechanism}; "
            "check kafka_user, ROTA_KAFKA_PASSWORD and kafka_mechanism."
        )
    if error.code() == KafkaError._SSL and "certificate verify failed" in error.str():
        return KafkaRefused(
            f"The certificate of {where} is not trusted, or is for another name; "
            "set kafka_authority to the authority that signed it, and use a name that it lists."
        )
    if error.code() in _DENIALS:
        return KafkaRefused(f"{where} does not let {kafka.user!r} do this ({error.str()}); check its ACLs.")
    if error.code() in (KafkaError._TRANSPORT, KafkaError._TIMED_OUT, KafkaError._ALL_BROKERS_DOWN):
        return KafkaUnreachable(
            f"{where} does not answer; check that it is running, and whether it wants SASL "
            "(kafka_user) or TLS (kafka_tls)."
        )
    return KafkaUnreachable(f"{where} failed a request: {error.str()}.")
