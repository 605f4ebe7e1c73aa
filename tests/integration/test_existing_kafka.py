"""Someone else's Kafka, with TLS and SCRAM, for Faust and confluent-kafka alike. test_compose.py has TLS and PLAIN."""

import pytest
from confluent_kafka.admin import ScramCredentialInfo, ScramMechanism, UserScramCredentialUpsertion
from msgspec.structs import replace

from rota.config.load import to_environment
from rota.local.access import certificates
from rota.streams.kafka.admin import Admin
from rota.streams.kafka.errors import KafkaRefused
from tests.support.brokers import Brokers
from tests.support.cluster import Cluster
from tests.support.waiting import until

SCRAM = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
PASSWORD = "p@ss, word=1"


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("theirs")
    identity = certificates.issue(folder / "tls", ["127.0.0.1"])
    overrides = {
        "listener.name.main.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "listener.name.main.scram-sha-256.sasl.jaas.config": SCRAM,
        "listener.name.main.scram-sha-512.sasl.jaas.config": SCRAM,
        "super.users": "User:server;User:team",
    }
    with Brokers(
        folder, key_file=identity.bundle, authority=identity.authority, overrides=overrides
    ) as brokers:
        admin = Admin(brokers.settings())
        for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
            user = UserScramCredentialUpsertion(
                "team", ScramCredentialInfo(mechanism, 4096), PASSWORD.encode()
            )
            admin.client.alter_user_scram_credentials([user])["team"].result()
        yield brokers.settings()


def accepts(kafka):
    try:
        return Admin(kafka).metadata()
    except KafkaRefused:
        return None


@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_a_job_runs_over_tls_with(theirs, tmp_path, mechanism):
    kafka = replace(theirs, prefix=mechanism.lower(), mechanism=mechanism, user="team", password=PASSWORD)
    until(lambda: accepts(kafka))
    with Cluster(tmp_path, env=to_environment(kafka)) as cluster:
        submitted = cluster.client.submit({"jobs": {"main": {"command": "echo through"}}})
        assert submitted.wait(60).state == "succeeded"
        assert submitted.logs("main") == b"through\n"
        assert "never given the servers' Kafka user" in cluster.rota("join-token", status=2).stderr


def test_what_kafka_refuses_is_explained(theirs, tmp_path):
    stranger = certificates.issue(tmp_path / "other", ["127.0.0.1"]).authority
    for wrong, words in [
        (replace(theirs, authority=stranger), "is not trusted"),
        (replace(theirs, servers=theirs.servers.replace("127.0.0.1", "localhost")), "for another name"),
        (replace(theirs, user="team", mechanism="SCRAM-SHA-512"), "refused the user 'team'"),
        (replace(theirs, authority=tmp_path / "none.pem"), "none.pem is missing"),
    ]:
        refused = Cluster(tmp_path, env=to_environment(wrong)).rota("up", "--detach", "--port", "0", status=3)
        assert words in refused.stderr and len(refused.stderr.splitlines()) == 1
