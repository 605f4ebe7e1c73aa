"""Apache's broker, set up to behave as hosted and other Kafkas do; and Kafka 3.9."""

import base64
import http.server
import json
import subprocess
import threading
import time
from urllib.parse import parse_qs

import pytest
from msgspec.structs import replace

from rota.api.doctor import kafka as doctor
from rota.config.load import to_environment
from rota.local.kafka.distribution import ensure_distribution
from rota.streams.kafka.admin import Admin
from rota.streams.kafka.errors import KafkaRefused
from rota.streams.kafka.topics import ensure_topics
from tests.support.authority import own_certificate
from tests.support.brokers import Brokers
from tests.support.cluster import Cluster
from tests.support.waiting import free_port
from tests.support.work import finish, output

POLICY = """
import java.util.Map;
import org.apache.kafka.common.errors.PolicyViolationException;

public class HostedPolicy implements org.apache.kafka.server.policy.CreateTopicPolicy {
    public void validate(RequestMetadata request) {
        Map<String, String> given = request.configs();
        if (Long.parseLong(given.getOrDefault("segment.bytes", "104857600")) < 52428800)
            throw new PolicyViolationException("segment.bytes must be at least 52428800");
        if (given.containsKey("flush.messages") || request.topic().startsWith("closed."))
            throw new PolicyViolationException("That is not allowed here");
    }
    public void configure(Map<String, ?> settings) {}
    public void close() {}
}
"""
OAUTH = (
    "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required "
    'unsecuredLoginStringClaim_sub="x" unsecuredValidatorRequiredScope="kafka";'
)
SESSION_SECONDS = 8


class TokenEndpoint(http.server.BaseHTTPRequestHandler):
    """Gives unsigned tokens, which the broker's own validator for tests takes."""

    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        client, _, secret = base64.b64decode(self.headers["Authorization"].split()[1]).decode().partition(":")
        claims = {
            "sub": client,
            "scope": form.get("scope", ["other"]),
            "iat": int(time.time()) - 5,
            "exp": int(time.time()) + 600,
        }
        parts = (
            base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=")
            for part in ({"alg": "none"}, claims)
        )
        body = json.dumps({"access_token": ".".join([*parts, ""])}).encode()
        self.send_response(200 if (secret, form["grant_type"]) == ("secret", ["client_credentials"]) else 401)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def token_url():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), TokenEndpoint) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/token"
        server.shutdown()


@pytest.fixture(scope="module")
def hosted(tmp_path_factory):
    """A broker with a policy on topics, a floor on session timeouts, OAuth, and a port for client certificates."""
    folder = tmp_path_factory.mktemp("hosted")
    (folder / "HostedPolicy.java").write_text(POLICY)
    classpath = ensure_distribution().classpath
    subprocess.run(["javac", "-proc:none", "-cp", classpath, "HostedPolicy.java"], cwd=folder, check=True)
    identity, port = own_certificate(folder / "tls", "IP:127.0.0.1"), free_port()
    key = subprocess.check_output(["openssl", "pkey", "-in", identity.key])
    (folder / "bundle.pem").write_bytes(key + identity.certificate.read_bytes())
    overrides = {
        "create.topic.policy.class.name": "HostedPolicy",
        "group.min.session.timeout.ms": SESSION_SECONDS * 1000,
        "listener.name.main.sasl.enabled.mechanisms": "PLAIN,OAUTHBEARER",
        "listener.name.main.oauthbearer.sasl.jaas.config": OAUTH,
        "listener.name.mutual.ssl.client.auth": "required",
        "super.users": "User:server;User:team;User:nodes;User:CN=server",
    }

    brokers = Brokers(
        folder,
        classes=folder,
        key_file=folder / "bundle.pem",
        authority=identity.authority,
        overrides=overrides,
    )
    node = brokers.nodes[0]
    listeners = f"MAIN://127.0.0.1:{node.port},CONTROLLER://127.0.0.1:{node.controller_port},MUTUAL://127.0.0.1:{port}"
    overrides |= dict.fromkeys(("listeners", "advertised.listeners"), listeners)
    overrides["listener.security.protocol.map"] = "MAIN:SASL_SSL,CONTROLLER:SASL_SSL,MUTUAL:SSL"
    with brokers:
        mutual = {"servers": f"127.0.0.1:{port}", "user": "", "password": ""}
        brokers.mutual = replace(
            brokers.settings(), **mutual, certificate=identity.certificate, key=identity.key
        )
        yield brokers


@pytest.fixture
def oauth(hosted, token_url):
    client = {"user": "team", "password": "secret", "token_url": token_url, "token_scope": "kafka"}
    return replace(
        hosted.settings(prefix="oauth"),
        mechanism="OAUTHBEARER",
        token_extensions="logicalCluster=c1",
        **client,
    )


def runs_a_job_on_a_joined_node(folder, kafka, *agent_flags, env=None):
    with Cluster(
        folder, "--no-agent", "--failover-seconds", SESSION_SECONDS, env=to_environment(kafka) | (env or {})
    ) as cluster:
        cluster.add_agent("joined", *agent_flags)
        assert (
            output(cluster.client, finish(cluster.client, main={"command": "echo through"})["main"].id)
            == "through\n"
        )
        assert all(topic["size"] is not None for topic in cluster.json("topics"))


def refusal(folder, kafka):
    refused = Cluster(folder, env=to_environment(kafka)).rota("up", "--detach", "--port", "0", status=2)
    return refused.stderr


def test_a_job_runs_with_oauth_on_topics_that_the_policy_lets_through(oauth, tmp_path):
    runs_a_job_on_a_joined_node(
        tmp_path, oauth, env={"ROTA_AGENT_KAFKA_USER": "nodes", "ROTA_AGENT_KAFKA_PASSWORD": "secret"}
    )
    assert Admin(oauth).topic_config("journal")["retention.ms"] == "-1"


def test_a_job_runs_with_client_certificates(hosted, tmp_path):
    kafka = replace(hosted.mutual, prefix="mutual")
    runs_a_job_on_a_joined_node(
        tmp_path, kafka, "--kafka-certificate", kafka.certificate, "--kafka-key", kafka.key
    )


def test_a_refused_session_timeout_fails_the_start_and_names_the_setting(hosted, tmp_path):
    assert "set failover_seconds to at least" in refusal(tmp_path, hosted.settings(prefix="short"))


def test_each_other_refusal_names_its_setting(hosted, oauth, tmp_path):
    stranger = own_certificate(tmp_path / "other")
    for wrong, words in [
        (hosted.settings(prefix="closed"), "would not create closed."),
        (replace(oauth, password="wrong"), "gave no token for the client 'team'"),
        (replace(oauth, token_scope=""), "kafka_token_scope"),
        (replace(hosted.mutual, certificate=None, key=None), "wants a client certificate"),
        (
            replace(hosted.mutual, certificate=stranger.certificate, key=stranger.key),
            "refused the certificate",
        ),
        (replace(hosted.mutual, key=stranger.key), "not a certificate and its unencrypted key"),
    ]:
        with pytest.raises(KafkaRefused) as refused:
            ensure_topics(wrong, timeout_s=10)
        assert words in str(refused.value)


def test_settings_that_a_broker_does_not_describe_are_not_held_against_it(hosted, monkeypatch):
    described, kept = Admin.topic_config, ("cleanup.policy", "retention.ms", "retention.bytes")
    monkeypatch.setattr(Admin, "topic_config", lambda *given: {key: described(*given)[key] for key in kept})
    ensure_topics(kafka := hosted.settings(prefix="terse"))
    assert [finding.severity for finding in doctor.findings(kafka, doctor.survey(kafka))] == ["ok"]


def test_a_job_runs_on_kafka_3_9(tmp_path):
    with Brokers(tmp_path, version="3.9.1") as old, Cluster(tmp_path, "--no-agent", broker=old) as cluster:
        assert "kafka_2.13-3.9.1.jar" in " ".join(old.processes[0].args)
        cluster.add_agent("joined")
        cluster.kill("processor")
        assert (
            output(cluster.client, finish(cluster.client, main={"command": "echo old"})["main"].id) == "old\n"
        )
        assert cluster.client.audit().violations == []
