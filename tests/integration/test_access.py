"""A second machine: TLS, join tokens and `rota login`."""

import json
import socket
import ssl
import stat
import subprocess
import time

import pytest
from msgspec.structs import replace

from rota.config.join import read_token
from rota.local.access import certificates
from tests.support.authority import own_certificate
from tests.support.cluster import Cluster
from tests.support.waiting import until


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """A home that began on loopback, and was then opened on another address."""
    with Cluster(tmp_path_factory.mktemp("tls")) as cluster:
        cluster.client.submit({"name": "early", "jobs": {"main": {"command": "true"}}}).wait(60)
        cluster.down()
        cluster.up("--listen", "127.0.0.2")
        yield cluster


def elsewhere(tmp_path):
    return {"ROTA_HOME": str(tmp_path / "elsewhere")}


def test_listening_turns_on_tls_for_the_gateway_and_kafka_and_keeps_history(secured):
    assert secured.url.startswith("https://127.0.0.2:")
    assert [experiment["name"] for experiment in secured.json("ls")][-1] == "early"
    config = secured.json("kafka-config")
    assert config["security.protocol"] == "SASL_SSL"
    strict = ssl.create_default_context(cafile=secured.authority)
    strict.verify_flags |= ssl.VERIFY_X509_STRICT
    for address in (secured.url.removeprefix("https://"), config["bootstrap.servers"]):
        host, port = address.split(":")
        with socket.create_connection((host, int(port))) as connection:
            strict.wrap_socket(connection, server_hostname=host).close()
    options = [f"-X{key}={value}" for key, value in config.items()]
    events = ["kcat", *options, "-C", "-t", "rota.events", "-e", "-q"]
    until(lambda: b"early" in subprocess.run(events, capture_output=True, timeout=60).stdout)


def test_a_node_joins_with_a_token_runs_shipped_code_and_needs_no_token_again(secured):
    agent = secured.add_agent("second")
    (secured.work / "hello.sh").write_text("echo hello from $ROTA_NODE\n")
    experiment = {"code": ".", "jobs": {"main": {"command": "sh hello.sh", "node": "second"}}}
    submitted = secured.client.submit(experiment, folder=secured.work)
    assert submitted.wait(60).state == "succeeded"
    assert submitted.logs("main") == b"hello from second\n"

    kept = secured.folder / "second/membership.json"
    assert stat.S_IMODE(kept.stat().st_mode) == 0o600
    assert json.loads(kept.read_text())["membership"]["kafka_user"].startswith("rota.node.")
    agent.terminate()
    agent.wait()
    secured.add_agent("second", env={"ROTA_JOIN": ""})


def test_a_join_token_holds_no_lasting_secret_and_is_for_admins(secured):
    invitation = read_token(secured.json("join-token")["token"])
    secrets = json.loads((secured.home / "secrets.json").read_text())
    for secret in (secrets["admin_token"], secrets["agent_token"], *secrets["passwords"].values()):
        assert secret not in repr(invitation)
    assert "PRIVATE" not in invitation.authority
    assert "token" in secured.rota("ls", env={"ROTA_TOKEN": invitation.secret}, status=2).stderr
    member = secured.client.create_token("ann", "member").token
    assert "admin" in secured.rota("join-token", env={"ROTA_TOKEN": member}, status=2).stderr


def test_a_wrong_join_token_is_refused_with_the_cause(secured, tmp_path):
    expired = secured.json("join-token", "--expires", "1s")["token"]
    token = secured.json("join-token")["token"]
    good = read_token(token)
    expires, _, signature = good.secret.partition(".")
    stranger = certificates.issue(tmp_path / "other", ["127.0.0.2"]).authority.read_text()
    until(lambda: time.time() > int(read_token(expired).secret.partition(".")[0]))
    for wrong, status, words in [
        ("hello", 2, "not a join token"),
        (token[:-40], 2, "cut short"),
        (token.replace("-v1.", "-v2.", 1), 2, "newer release"),
        (expired, 2, "expired"),
        (replace(good, secret=f"{int(expires) + 1}.{signature}").token(), 2, "not one of this cluster's"),
        (replace(good, authority=stranger).token(), 2, "certificate"),
    ]:
        refused = secured.rota("agent", "--join", wrong, env=elsewhere(tmp_path), status=status)
        assert words in refused.stderr and len(refused.stderr.splitlines()) == 1
    assert not (tmp_path / "elsewhere/agent/membership.json").exists()
    assert read_token(" " + "\r\n".join(token[at : at + 76] for at in range(0, len(token), 76))) == good


def test_login_sends_a_token_only_once_the_authority_is_vouched_for(secured, tmp_path):
    token = secured.client.create_token("bob", "viewer").token
    fingerprint = secured.json("status")["fingerprint"]
    there = elsewhere(tmp_path)

    def login(*flags, token=token, status=2):
        return secured.rota("login", secured.url, *flags, env=there, input=token + "\n", status=status)

    assert f"--fingerprint {fingerprint}" in login().stderr
    assert "another fingerprint" in login("--fingerprint", "0" * 64).stderr
    assert "token" in login("--fingerprint", fingerprint, token="wrong").stderr
    assert not (tmp_path / "elsewhere/client.json").exists()

    by_openssl = ["openssl", "x509", "-noout", "-fingerprint", "-sha256", "-in", secured.authority]
    login("--fingerprint", subprocess.check_output(by_openssl, text=True), status=0)
    assert secured.json("status", env=there)["user"] == "bob"
    login("--authority", secured.authority, status=0)


def test_the_users_own_certificate_serves_kafka_and_the_gateway(tmp_path):
    own = own_certificate(tmp_path / "pki")
    flags = ["--listen", "127.0.0.1", "--tls-certificate", own.certificate, "--tls-key", own.key]
    flags += ["--tls-authority", own.authority, "--no-agent"]
    cluster = Cluster(tmp_path, *flags, "--advertise", "localhost")
    refused = cluster.rota("up", "--detach", "--port", "0", *flags, status=2)
    assert "--advertise" in refused.stderr and "mismatch" in refused.stderr
    refused = cluster.rota(
        "up", "--detach", "--port", "0", *flags, "--tls-key", own.key.with_stem("ca"), status=2
    )
    assert "is not the key of" in refused.stderr

    with cluster:
        cluster.add_agent("joined")
        assert cluster.client.submit({"jobs": {"main": {"command": "true"}}}).wait(60).state == "succeeded"
