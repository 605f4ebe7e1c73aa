"""`GET /v1/doctor` on topics with unsafe settings, on certificates, and on a thousand nodes."""

import asyncio
import itertools
import threading
import time
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.metadata import version

import httpx
import pytest
from msgspec.structs import replace

from rota.api.doctor import certificates, credentials, exposure, kafka
from rota.api.doctor.shared_call import SharedCall
from rota.api.stores import blob_records
from rota.api.stores.blobs import Blobs
from rota.config.gateway import GatewaySettings
from rota.config.kafka import KafkaSettings
from rota.fs.machine_id import machine_id
from rota.local.access import certificates as issuing
from rota.schemas.base import codec
from rota.schemas.journal import facts
from rota.schemas.messages import commands, reports
from rota.schemas.messages.samples import HostReading, Latest, Sample
from rota.schemas.spec.inventory import Gpu, JobAccount
from rota.sdk.client import Client
from rota.streams.kafka.admin import Admin
from rota.streams.kafka.topics import EVENTS, JOURNAL, LOGS, ORDERS, REPORTS, RESOURCES, RESOURCES_LATEST
from tests.support.core import Core
from tests.support.doctor import amiss, set_topic
from tests.support.gateway import Gateway, Journal, core_with_tokens, secret
from tests.support.waiting import until

GIB = 1 << 30
DAY = 86_400


def change_inventory(core, node, **fields):
    changed = replace(core.state.nodes[node].inventory, **fields)
    core.take(core.record(node, reports.InventoryChanged(changed)))


def kafka_findings(settings):
    return kafka.findings(settings, kafka.survey(settings))


@pytest.mark.parametrize(
    ("topic", "settings", "severity", "said"),
    [
        (JOURNAL, {"retention.ms": 86_400_000}, "error", "retention.ms=-1"),
        (JOURNAL, {"retention.bytes": GIB}, "error", "retention.bytes=-1"),
        (JOURNAL, {"cleanup.policy": "compact"}, "error", "cleanup.policy=delete"),
        (JOURNAL, {"unclean.leader.election.enable": "true"}, "error", "election.enable=false"),
        (JOURNAL, {"flush.messages": 1000}, "warning", "flush.messages=1"),
        (ORDERS, {"max.message.bytes": 65_536}, "error", "max.message.bytes=1000000"),
        (ORDERS, {"min.insync.replicas": 2}, "warning", "min.insync.replicas=1"),
        (LOGS, {"retention.ms": 60_000}, "warning", "retention.ms=604800000"),
        (LOGS, {"retention.ms": -1, "retention.bytes": -1}, "warning", "retention.ms=604800000"),
    ],
)
def test_an_unsafe_setting_is_found_and_its_fix_mends_it(journal, topic, settings, severity, said):
    def settled(is_sound):
        return until(
            lambda: next((f for f in kafka_findings(journal.kafka) if (f.severity == "ok") == is_sound), None)
        )

    settled(True)
    set_topic(journal.kafka, topic, settings)
    finding = settled(False)
    assert finding.severity == severity and said in finding.fix
    assert finding.message.startswith(journal.kafka.topic(topic))
    set_topic(journal.kafka, topic, dict([finding.fix.split()[-1].strip("`.").split("=")]))
    settled(True)


def test_a_deleted_topic_and_too_few_replicas(broker):
    settings = replace(broker.fresh(), replication=3)
    admin = Admin(settings)
    admin.client.delete_topics([settings.topic(EVENTS)])[settings.topic(EVENTS)].result()
    until(lambda: settings.topic(EVENTS) not in admin.metadata().topics)
    found = {each.code: each.message for each in kafka_findings(settings)}
    assert found.keys() == {"topic_missing", "few_replicas"}
    assert "more: 1 replica, where there should be 3." in found["few_replicas"]


def test_replicas_out_of_sync_and_a_kafka_without_passwords_or_tls(journal):
    surveyed = kafka.survey(journal.kafka)
    surveyed.topics[JOURNAL] = surveyed.topics[JOURNAL]._replace(copies=3, lagging=True)
    found = kafka.findings(KafkaSettings(servers="kafka.invalid:9092"), surveyed)
    assert [(each.code, each.severity) for each in found] == [
        ("topic_setting", "error"),
        ("replica_behind", "warning"),
        ("kafka_open", "warning"),
        ("kafka_plaintext", "warning"),
    ]


def test_clocks_are_unknown_when_kafka_does_not_stamp_records(journal, gateway):
    set_topic(journal.kafka, RESOURCES, {"message.timestamp.type": "CreateTime"})
    try:
        until(lambda: "topic_setting" in amiss(gateway.get("/v1/doctor")))
        clocks = [each for each in gateway.get("/v1/doctor", "ada")["findings"] if each["check"] == "clocks"]
        assert [(each["code"], each["severity"]) for each in clocks] == [("no_broker_time", "unknown")]
    finally:
        set_topic(journal.kafka, RESOURCES, {"message.timestamp.type": "LogAppendTime"})


def test_only_users_may_ask_and_only_admins_see_settings(gateway):
    assert gateway.fetch("/v1/doctor", "agent").status_code == 403
    assert gateway.get("/v1/doctor", "vera")["settings"] == {}
    assert gateway.get("/v1/doctor")["settings"]["kafka_password"] == "[redacted]"


@pytest.mark.parametrize(("days", "code"), [(11, "certificate_expiring"), (0.5, "certificate_expired")])
def test_a_certificate_near_or_past_its_expiry(journal, tmp_path, monkeypatch, days, code):
    monkeypatch.setattr(issuing, "SERVER_LIFETIME", timedelta(days=days))
    bundle, authority = issuing.issue(tmp_path / "tls", ["127.0.0.1"])
    env = {"ROTA_TLS_CERTIFICATE": str(bundle), "ROTA_TLS_KEY": str(bundle)}
    env["ROTA_AGENT_KAFKA_AUTHORITY"] = str(tmp_path / "missing.pem")
    with Gateway(journal.kafka, tmp_path, env) as secured:
        url = secured.url.replace("http", "https")
        secured.http.close()
        secured.http = httpx.Client(base_url=url, verify=False, trust_env=False, timeout=60)
        assert {code, "certificate_unreadable"} <= amiss(secured.start().get("/v1/doctor")).keys()
        assert [each.code for each in certificates.broker_findings([("127.0.0.1", secured.port)])] == [code]
        with Client(url, secret("root"), authority=str(authority)) as client:
            found = {each.code: each.message for each in client.doctor().findings if url in each.message}
        assert (
            ("presents expires on" in found[code])
            if days > 1
            else ("expired" in found["certificate_untrusted"])
        )
    assert [each.severity for each in certificates.broker_findings([("127.0.0.1", secured.port)])] == [
        "unknown"
    ]


def test_the_age_of_the_last_backup_and_a_blob_store_that_another_cluster_uses(broker, tmp_path):
    blobs = Blobs.of(GatewaySettings(blobs=str(tmp_path / "blobs")))

    def codes():
        return [each["code"] for each in gateway.get("/v1/doctor")["findings"] if each["check"] == "backup"]

    with (
        Journal(broker.fresh(), core_with_tokens(age_s=30 * DAY)) as journal,
        Gateway(journal.kafka, tmp_path) as gateway,
    ):
        journal.write()
        gateway.start()
        assert codes() == ["no_backup"]
        before_its_history = (time.time() - journal.core.facts[0].at) / DAY + 1
        for age_days, code in ((8, "old_backup"), (before_its_history, "no_backup"), (6, "backup")):
            blob_records.record_backup(blobs, blob_records.LastBackup(time.time() - age_days * DAY, 1, 0))
            until(lambda code=code: codes() == [code])
        blob_records.record_cluster(blobs, "another")
        until(lambda: codes() == ["blob_store_shared", "backup"])


def test_the_shared_credential_is_a_finding_until_it_is_retired():
    core = Core()
    core.add_node("old")

    def found():
        finding = credentials.finding(core.state.credentials, core.state.nodes)
        return finding.code, finding.severity, finding.nodes

    assert found() == ("shared_credential", "warning", ["old"])
    core.command(commands.IssueCredential("old", "id", "a" * 64, "b" * 64, "shared", incarnation="first"))
    assert found() == ("shared_credential_valid", "warning", ["old"])
    core.command(commands.RetireSharedCredential())
    assert found() == ("credentials", "ok", [])


def test_a_thousand_nodes_in_trouble_make_a_few_short_findings(broker, tmp_path):
    core, names = core_with_tokens(age_s=0), [f"n{number:04}" for number in range(1000)]
    with Journal(broker.fresh(), core) as journal, Gateway(journal.kafka, tmp_path) as gateway:
        journal.write()
        assert "no_nodes" in amiss(gateway.start().get("/v1/doctor"))
        for number, name in enumerate(names):
            core.add_node(name)
            account = JobAccount(uid=1000, reads_agent_secrets=True) if number % 10 else None
            gpus = [Gpu(0, name, "A100", healthy=number >= 5)]
            change_inventory(core, name, version=f"0.{number % 50}", job_account=account, gpus=gpus)
        gateway.reach(journal)
        ticks, now = itertools.count(1), time.time()
        for number, name in enumerate(names):
            host = HostReading(disk_bytes=(100 - number % 20) * GIB, disk_total_bytes=100 * GIB)
            latest = Latest(now, Sample(name, "", now + number / 10, 3600, host))
            journal.producer.send(RESOURCES_LATEST, codec.encode(latest), key=name)

        def examined():
            tick = reports.Tick(0, next(ticks), version="0.0.1", time=time.time() - 60)
            journal.producer.send(REPORTS, codec.encode(tick))
            found = amiss(gateway.get("/v1/doctor"))
            return (
                "unknown" not in {found[code]["severity"] for code in found.keys() - {"job_account"}}
                and found
            )

        found = until(examined)
    counts = {code: len(each["nodes"]) for code, each in found.items() if each["check"] != "backup"}
    assert counts == {
        "gpu_unhealthy": 5,
        "leader_version": 0,
        "agent_version": 1000,
        "server_clock": 0,
        "node_clock": 949,
        "node_disk_full": 50,
        "node_disk_low": 450,
        "jobs_read_node_secrets": 900,
        "job_account": 100,
        "shared_credential": 1000,
    }
    assert f"0.0.1, and the gateway {version('rota')}" in found["leader_version"]["message"]
    assert "n0999 is 1m40s ahead" in found["node_clock"]["message"]
    assert max(len(each["message"]) for each in found.values()) < 1000


@pytest.mark.parametrize(
    ("account", "members", "code"),
    [
        (
            JobAccount(uid=0, machine=machine_id(), reads_agent_secrets=True),
            {"ann"},
            "jobs_read_server_secrets",
        ),
        (JobAccount(uid=0, machine="another", reads_agent_secrets=True), {"ann"}, "jobs_read_node_secrets"),
        (
            JobAccount(uid=7, machine="another", reads_server_secrets=True),
            {"ann"},
            "jobs_read_server_secrets",
        ),
        (JobAccount("nobody", 65_534, machine_id()), {"ann"}, "secrets"),
        (JobAccount("submitter", None, machine_id()), {"ann"}, "secrets"),
        (JobAccount(uid=0, machine=machine_id(), reads_agent_secrets=True), set(), "only_admins"),
    ],
)
def test_what_a_jobs_account_could_read(account, members, code):
    core = Core()
    core.add_node("n1")
    change_inventory(core, "n1", job_account=account)
    assert [each.code for each in exposure.findings(core.state.nodes, members)] == [code]


def test_a_check_that_hangs_holds_one_thread_however_often_it_is_asked():
    released, calls = threading.Event(), []

    async def ask():
        shared = SharedCall(lambda: calls.append(released.wait(60)) or "done")
        for _ in range(3):
            with pytest.raises(TimeoutError):
                await shared.result(0.01)
        released.set()
        return await shared.result(60)

    assert asyncio.run(ask()) == "done" and calls == [True]


def test_a_gateway_that_waits_for_its_first_leader_says_so(broker, tmp_path):
    with (
        Gateway(broker.fresh(), tmp_path) as gateway,
        Client(gateway.start("/healthz").url, secret("root")) as client,
    ):
        diagnosis = client.doctor()
    assert not diagnosis.reached and diagnosis.findings[0].code == "gateway_unready"
    assert "rota processor" in diagnosis.findings[0].fix
    assert {each.severity for each in diagnosis.findings[1:]} == {"unknown"}


def test_a_gateway_that_has_stopped_at_a_fact_still_runs_its_checks(broker, tmp_path):
    with Journal(broker.fresh(), core_with_tokens()) as journal, Gateway(journal.kafka, tmp_path) as gateway:
        journal.write()
        gateway.start()
        journal.append([facts.NodeLost(time.time(), "never-joined")])
        until(lambda: "gateway_broken" in amiss(gateway.get("/v1/doctor")))


def test_a_gateway_of_a_release_without_the_route_gives_its_problems(gateway):
    class WithoutTheRoute(BaseHTTPRequestHandler):
        def do_GET(self):
            answer = gateway.fetch(self.path.replace("doctor", "no-such-route"))
            self.send_response(answer.status_code)
            self.end_headers()
            self.wfile.write(answer.content)

    until(lambda: gateway.get("/v1/status")["problems"])
    with HTTPServer(("127.0.0.1", 0), WithoutTheRoute) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        with Client(f"http://127.0.0.1:{server.server_port}", secret("root")) as client:
            codes = {each.code for each in client.doctor().findings}
        server.shutdown()
    assert codes == {"no_leader", "gateway_version", "not_checked"}
