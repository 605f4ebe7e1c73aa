"""Kafka errors, each with a one-sentence message that gives the cause and the fix."""

from confluent_kafka import KafkaError

from rota.config.kafka import KafkaSettings
from rota.schemas.base.errors import UNREACHABLE, ReportableError

_DENIALS = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
}
_CLIENT_CERTIFICATE_ALERTS = ("alert bad certificate", "alert certificate", "alert unknown ca")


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
    if error.code() == KafkaError._AUTHENTICATION and kafka.token_url:
        cause = (
            "gave no token" if "Failed to acquire" in error.str() else f"gave a token that {where} refused"
        )
        return KafkaRefused(
            f"{kafka.token_url} {cause} for the client {kafka.user!r}; check kafka_token_url, kafka_user, "
            "ROTA_KAFKA_PASSWORD, kafka_token_scope and kafka_token_extensions."
        )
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
    if any(alert in error.str() for alert in _CLIENT_CERTIFICATE_ALERTS):
        cause = (
            f"refused the certificate {kafka.certificate}"
            if kafka.certificate
            else "wants a client certificate"
        )
        return KafkaRefused(f"{where} {cause}; set kafka_certificate and kafka_key to one that it trusts.")
    if error.code() == KafkaError._INVALID_ARG and (
        "ssl.key" in error.str() or "ssl.certificate" in error.str() or "Private key" in error.str()
    ):
        return KafkaRefused(
            "kafka_certificate and kafka_key are not a certificate and its unencrypted key, as PEM; check both."
        )
    if error.code() in _DENIALS:
        return KafkaRefused(f"{where} does not let {kafka.user!r} do this ({error.str()}); check its ACLs.")
    if error.code() in (KafkaError._TRANSPORT, KafkaError._TIMED_OUT, KafkaError._ALL_BROKERS_DOWN):
        return KafkaUnreachable(
            f"{where} does not answer; check that it is running, and whether it wants SASL "
            "(kafka_user) or TLS (kafka_tls)."
        )
    return KafkaUnreachable(f"{where} failed a request: {error.str()}.")
