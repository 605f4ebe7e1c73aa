"""`rota doctor` on a cluster that is sound, then in each kind of trouble, then down."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager

import pytest

from rota.schemas.http.doctor import CHECKS
from tests.support.cluster import NODE, Cluster
from tests.support.disks import small_disk
from tests.support.docs import run_page
from tests.support.doctor import amiss, other_machine
from tests.support.waiting import free_port, until


@pytest.fixture(scope="module")
def patient(broker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("doctor")
    with (
        small_disk(folder / "blobs", 20, "mode=711"),
        Cluster(folder, "--blobs", folder / "blobs", broker=broker) as cluster,
    ):
        yield cluster


def found(cluster, *codes, status=1, **options):
    """The findings by code, once exactly these are amiss."""
    last = {}

    def settled():
        done = cluster.rota("doctor", "--json", status=None, **options)
        assert done.stdout, done.stderr
        last.update(status=done.returncode, findings=amiss(json.loads(done.stdout)))
        return last["findings"].keys() == set(codes)

    until(settled, interval=0.5, message=lambda: f"{last}\n{cluster.logs()}")
    assert last["status"] == status and all(each["fix"] for each in last["findings"].values())
    return last["findings"]


@contextmanager
def suspended(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_a_new_cluster_passes_every_check_at_once(patient):
    diagnosis = patient.json("doctor")
    assert list(dict.fromkeys(each["check"] for each in diagnosis["findings"])) == list(CHECKS)
    assert diagnosis["versions"].keys() == {"client", "gateway", "leader", "agents"}
    assert patient.client.doctor().severity == "ok"
    assert "Found nothing wrong. 1 thing could not be checked." in run_page(patient, "doctor.md")
    patient.rota("backup", patient.work / "all.zip")
    until(lambda: "The last backup was" in patient.rota("doctor").stdout)


def test_a_node_with_a_wrong_clock_another_release_and_little_disk(patient, tmp_path):
    with small_disk(patient.folder / "odd", 200, "mode=711") as disk:
        agent = patient.add_agent(
            "odd", "--min-free-disk", "12M", env=other_machine(tmp_path, clock_s=-90.5, release="0.1.9")
        )
        findings = found(patient, "node_clock", "agent_version")
        assert [each["nodes"] for each in findings.values()] == [["odd"], ["odd"]]
        assert "The clock of node odd is 1m3" in findings["node_clock"]["message"]
        assert "behind" in findings["node_clock"]["message"]
        assert "0.1.9 on node odd" in findings["agent_version"]["message"]

        def fill(megabytes, code):
            with (disk / "filler").open("wb") as file:
                os.posix_fallocate(file.fileno(), 0, megabytes << 20)
            until(
                lambda: any(
                    each.code == code and each.nodes == ["odd"] for each in patient.client.doctor().findings
                )
            )

        fill(182, "node_disk_low")
        fill(194, "node_disk_full")
        fill(194, "node_short_of_disk")
        assert "No new work goes to odd" in patient.rota("status", status=1).stdout
        agent.kill()
        until(
            lambda: any(each.code == "node_away" for each in patient.client.doctor().findings), interval=0.5
        )
    patient.rota("nodes", "remove", "odd")
    found(patient, status=0)


def test_a_client_and_a_second_gateway_with_wrong_clocks_and_other_releases(patient, tmp_path):
    findings = found(
        patient, "client_clock", "client_version", env=other_machine(tmp_path / "client", 600.5, "9.0")
    )
    assert "clock is 10m" in findings["client_clock"]["message"]
    assert "ahead" in findings["client_clock"]["message"]

    port = free_port()
    flags = ("--port", port, "--gateway-dir", tmp_path / "second")
    gateway = patient.spawn("gateway", *flags, env=other_machine(tmp_path / "gateway", 20.5, "0.3"))
    env = {"ROTA_URL": f"{patient.url},http://127.0.0.1:{port}", "ROTA_TOKEN": patient.token}
    findings = found(
        patient, "server_clock", "client_clock", "gateway_version", "leader_version", "agent_version", env=env
    )
    assert f"0.3 at http://127.0.0.1:{port}" in findings["gateway_version"]["message"]
    gateway.kill()
    assert f":{port} " in found(patient, "gateway_down", env=env)["gateway_down"]["message"]


def test_a_servers_disk_that_is_low_then_full_then_read_only(patient):
    filler = patient.folder / "blobs" / "filler"
    try:
        filler.write_bytes(bytes(18_900 << 10))
        assert str(filler.parent) in found(patient, "server_disk_low")["server_disk_low"]["message"]
        filler.write_bytes(bytes(20_000 << 10))
        assert found(patient, "server_disk_full")["server_disk_full"]["severity"] == "error"
    finally:
        filler.unlink()
    subprocess.run(["mount", "-o", "remount,ro", filler.parent], check=True)
    try:
        assert "read-only" in found(patient, "server_disk_unwritable")["server_disk_unwritable"]["message"]
    finally:
        subprocess.run(["mount", "-o", "remount,rw", filler.parent], check=True)


def test_a_check_without_an_answer_has_an_exit_status_of_its_own(patient):
    (record := patient.folder / "blobs" / "records" / "backup.json").unlink(missing_ok=True)
    record.mkdir(parents=True)
    try:
        found(patient, "blob_store_unreadable", status=4)
    finally:
        record.rmdir()


def test_a_members_job_can_read_the_secrets_and_the_member_is_not_told(patient):
    made = patient.json("token", "create", "ann", "--role", "member")
    as_ann = {"ROTA_URL": patient.url, "ROTA_TOKEN": made["token"], "ROTA_HOME": str(patient.folder / "ann")}
    read = patient.rota("run", "--", "cat", patient.home / "secrets.json", env=as_ann).stdout
    assert patient.token in read
    finding = found(patient, "jobs_read_server_secrets")["jobs_read_server_secrets"]
    assert finding["nodes"] == [NODE] and "ann could become an admin" in finding["message"]

    hers = patient.json("doctor", env=as_ann)
    skipped = [each["check"] for each in hers["findings"] if each["code"] == "needs_admin"]
    assert skipped == ["kafka", "backup", "secrets", "credentials"] and hers["settings"] == {}
    assert "could become" not in json.dumps(hers)

    patient.down()
    patient.up("--run-as", "nobody")
    found(patient, status=0)
    patient.rota("token", "revoke", made["id"])
    assert (
        "was revoked"
        in found(patient, "refused", "not_checked", status=3, env=as_ann | {"ROTA_URL": patient.url})[
            "refused"
        ]["message"]
    )
    patient.down()
    patient.up()


def test_secrets_that_other_accounts_can_read(patient):
    (path := patient.home / "secrets.json").chmod(0o644)
    try:
        assert f"chmod go= {path}" in found(patient, "secrets_readable")["secrets_readable"]["fix"]
    finally:
        path.chmod(0o600)


def test_without_a_leader_what_depends_on_it_is_unknown_and_not_passed(patient):
    with suspended(patient.pid("processor")):
        codes = (
            "no_leader",
            "role_down",
            "leader_version",
            "server_clock",
            "node_clock",
            "node_disk",
            "node_contact",
        )
        findings = found(patient, *codes)
    assert [findings[code]["severity"] for code in codes] == ["error"] * 2 + ["unknown"] * 5
    found(patient, status=0)


def test_the_bundle_holds_no_secret_even_from_the_logs_of_a_cluster_that_is_down(patient, tmp_path):
    patient.rota(
        "run", "--env", "COLOUR=deep ultramarine", "--env", "NOTE=first line\nsecond line", "--", "true"
    )
    generated = json.loads((patient.home / "secrets.json").read_text())
    planted = [
        *("deep ultramarine", "second line", "plain words of a password", "my own variable"),
        *(patient.token, generated["agent_token"], patient.kafka.password, *generated["passwords"].values()),
        patient.json("token", "create", "vera", "--role", "viewer")["token"],
        patient.json("join-token")["token"],
    ]
    (settings := patient.home / "rota.toml").write_text(f'agent_kafka_password = "{planted[2]}"\n')
    settings.chmod(0o600)
    lines = [f"it failed near {secret} again" for secret in planted]
    lines += ["fetching https://ada:url-password@example.org/x", "x" * 1990 + " " + patient.token]
    extra = tmp_path / "agent.txt"
    for log in (patient.home / "logs" / "gateway.log", extra):
        with log.open("a") as file:
            file.write("\n".join(lines) + "\n")

    def bundle(status):
        env = {"HF_TOKEN": planted[3]}
        patient.rota("doctor", "--bundle", tmp_path / "report", "--log", extra, status=status, env=env)
        text = (tmp_path / "report").read_text()
        assert [each for each in (*planted, "url-password", patient.token[:8]) if each in text] == []
        report = json.loads(text)
        for log in (patient.home / "logs" / "gateway.log", extra):
            assert report["logs"][str(log)].count("it failed near [redacted] again") == len(planted)
        assert report["settings"]["this_machine"]["kafka"] == patient.kafka.servers
        assert (tmp_path / "report").stat().st_mode & 0o077 == 0 and report["notes"] == []
        return report

    report = bundle(0)
    assert report["status"]["leader"] and report["settings"]["gateway"]["admin_token"] == "[redacted]"
    assert any(
        "Leading from" in line for line in report["logs"][str(patient.home / "logs" / "processor.log")]
    )
    patient.down()
    report = bundle(3)
    assert report["status"] is None and "cluster_stopped" in amiss(report)
    settings.unlink()
    patient.up()


def test_on_a_server_whose_gateway_or_supervisor_is_gone(patient):
    supervisor = int((patient.home / "up.pid").read_text())
    os.kill(supervisor, signal.SIGKILL)
    found(patient, "no_supervisor")
    os.kill(patient.pid("gateway"), signal.SIGKILL)
    findings = found(patient, "no_supervisor", "gateway_down", "role_down", "not_checked", status=3)
    assert "The gateway process is not running" in findings["role_down"]["message"]
    local = {
        each["code"] for each in patient.json("doctor", status=3)["findings"] if each["severity"] == "ok"
    }
    assert local == {"server_disk", "kafka"}

    patient.down()
    (patient.home / "rota.toml").write_text("prot = 1\n")
    findings = found(patient, "cluster_stopped", "home", "not_checked", status=3)
    assert findings["home"]["fix"] == "Did you mean port?"
    (patient.home / "rota.toml").unlink()

    env = {"ROTA_KAFKA": f"127.0.0.1:{free_port()}"}
    found(patient, "cluster_stopped", "kafka_unreachable", "not_checked", status=3, env=env)
    patient.rota("up", "--detach", "--port", "0", "--run-as", "no-such-account", status=2)
    findings = found(patient, "cluster_stopped", "role_failed", "not_checked", status=3)
    assert (
        "The agent last ended with: For --run-as, there is no account" in findings["role_failed"]["message"]
    )


def test_with_its_own_kafka_and_tls_while_kafka_is_suspended(start_cluster):
    cluster = start_cluster("--listen", "127.0.0.1", own_kafka=True)
    findings = cluster.json("doctor")["findings"]
    assert {each["severity"] for each in findings} == {"ok"}
    assert sum(each["check"] == "certificates" for each in findings) == 3
    with suspended(cluster.pid("kafka")):
        unknown = ("kafka_unreachable", "no_broker_time", "leader_version", "node_contact", "node_disk")
        findings = found(cluster, "role_down", "no_leader", *unknown)
    assert {findings[code]["severity"] for code in unknown} == {"unknown"}


def test_with_no_cluster_at_all(patient, tmp_path):
    done = patient.rota(
        "doctor", "--bundle", status=3, env={"ROTA_HOME": str(tmp_path / "none")}, cwd=tmp_path
    )
    assert "No cluster is known" in done.stdout and "There are no logs" in done.stderr
    assert [path.name[:12] for path in tmp_path.iterdir()] == ["rota-doctor-"]
    assert "give --bundle too" in patient.rota("doctor", "--log", __file__, status=2).stderr
