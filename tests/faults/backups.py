"""Backups that are taken while jobs flow and faults fire. Each is compared with the journal, and one is restored."""

import contextlib
import hashlib
import http.client
import itertools
import json
import subprocess
import threading
import zipfile
from pathlib import Path
from typing import NamedTuple

from rota.config.load import to_environment
from tests.faults.cluster import START_SECONDS, Role
from tests.faults.file_jobs import blobs_of_last_copies
from tests.support.cluster import ROTA, clean_environment
from tests.support.waiting import free_port, until

FIRST_AFTER_SECONDS = 5
MIN_INTERVAL_SECONDS = 20
COMMAND_SECONDS = 600
KAFKA_UNREACHABLE_STATUS = 3
"""The exit status of a backup during a Kafka outage, which is the only failure that a fault may cause."""
PROJECT = "backups"
_ADDED_KEYS = ("position", "epoch", "written")


class Backup(NamedTuple):
    """A backup that was completed."""

    file: Path
    facts_before: int
    """How many facts the journal was known to hold when the backup began."""


class Backups:
    """Takes backups during a fault run, and checks them afterwards."""

    def __init__(self, cluster, clients, followed):
        self.taken = []
        self.met_outage = 0
        self.audited_facts = 0
        self._cluster, self._clients, self._followed = cluster, clients, followed
        self._failures = []
        self._listed = {}
        """For each published manifest's digest, the digest of the one file that it lists."""

    @contextlib.contextmanager
    def running(self, duration_s):
        over, interval_s = threading.Event(), max(MIN_INTERVAL_SECONDS, duration_s / 8)

        def repeat():
            for number in itertools.count():
                if over.wait(interval_s if self.taken else FIRST_AFTER_SECONDS):
                    return
                try:
                    self._publish_a_file(number)
                    self._back_up(self._cluster.folder / f"backup-{number}.zip")
                except Exception as error:
                    self._failures.append(f"backup {number} raised {error!r}")

        thread = threading.Thread(target=repeat, daemon=True)
        thread.start()
        yield
        over.set()
        thread.join()

    def violations(self, journal):
        return {
            "backups_hold_the_history": list(self._compare(journal)),
            "a_restored_backup_passes_its_audit": list(self._restore_and_audit()),
        }

    def _publish_a_file(self, number):
        """Add a file and its manifest, which a backup must hold, and an unreferenced blob, which it must not."""
        content = b"version %d" % number
        file = self._upload(content)
        files = {"data/file": {"digest": file, "size": len(content)}}
        manifest = self._upload(json.dumps({"type": "manifest.v1", "files": files}).encode())
        self._upload(b"transient %d" % number)
        if file and manifest:
            self._listed[manifest] = file
            publication = {"base": None, "manifest": manifest}
            path = f"/v1/projects/{PROJECT}-{number}/sync/manifest"
            self._clients.request(number % 2, "POST", path, publication)

    def _upload(self, content):
        """Upload a blob and return its digest, or None if no gateway is up."""
        digest, headers = (
            hashlib.sha256(content).hexdigest(),
            {"Authorization": f"Bearer {self._cluster.token}"},
        )
        for gateway in self._cluster.gateways:
            with (
                gateway.connection(30) as connection,
                contextlib.suppress(OSError, http.client.HTTPException),
            ):
                connection.request("PUT", f"/v1/blobs/{digest}", content, headers)
                if connection.getresponse().status == 201:
                    return digest
        return None

    def _back_up(self, file):
        facts_before = len(self._followed.facts)
        done = self._rota(
            to_environment(self._cluster.kafka), "backup", file, "--blobs", self._cluster.folder / "blobs"
        )
        if done.returncode == 0:
            self.taken.append(Backup(file, facts_before))
        elif done.returncode == KAFKA_UNREACHABLE_STATUS and not file.exists():
            self.met_outage += 1
        else:
            self._failures.append(f"{file.name} failed with status {done.returncode}: {done.stderr[-300:]}")

    def _compare(self, journal):
        yield from self._failures
        for file, facts_before in self.taken:
            with zipfile.ZipFile(file) as archive:
                facts = [json.loads(line) for line in archive.read("facts.jsonl").splitlines()]
                blobs = {
                    name.removeprefix("blobs/") for name in archive.namelist() if name.startswith("blobs/")
                }
            if len(facts) < facts_before:
                yield f"{file.name} has {len(facts)} facts, and the journal had {facts_before} before it began"
            if facts != [_as_written(fact) for fact in journal.facts[: len(facts)]]:
                yield f"{file.name} is not a beginning of the journal"
            manifests = {fact["manifest"] for fact in facts if fact["type"] == "folders.published.v1"}
            outputs = blobs_of_last_copies(facts, self._cluster)
            if blobs != outputs | manifests | {self._listed[manifest] for manifest in manifests}:
                yield f"{file.name} does not hold exactly the blobs that its facts name"

    def _restore_and_audit(self):
        """Restore the last backup under a new topic prefix on the same brokers, and yield what its audit finds."""
        if not self.taken:
            yield "no backup was made"
            return
        cluster, file, port = self._cluster, self.taken[-1].file, free_port()
        env = to_environment(cluster.brokers.fresh()) | {"ROTA_BLOBS": str(cluster.folder / "restored-blobs")}
        restored = self._rota(env, "restore", file, "--json")
        if restored.returncode:
            yield f"{file.name} was not restored: {restored.stderr[-300:]}"
            return
        gateway = Role(cluster, "restored", ["gateway", "--port", port], env, url=f"http://127.0.0.1:{port}")
        gateway.start()
        try:
            login = {"ROTA_URL": gateway.url, "ROTA_TOKEN": cluster.token}
            answer = until(
                lambda: self._rota(login, "audit", "--json").stdout,
                START_SECONDS,
                interval=1,
                message=gateway.last_log_line,
            )
        finally:
            gateway.end(9)
        audit = json.loads(answer)
        self.audited_facts = audit["facts"]
        yield from audit["violations"]
        if audit["facts"] != (expected := json.loads(restored.stdout)["facts"] + 1):
            yield f"the audit read {audit['facts']} facts, and the backup with its new timeline has {expected}"

    def _rota(self, env, *arguments):
        return subprocess.run(
            [*ROTA, *map(str, arguments)],
            env=clean_environment(self._cluster.folder / "backup-home") | env,
            capture_output=True,
            text=True,
            timeout=COMMAND_SECONDS,
        )


def _as_written(fact):
    return {key: value for key, value in fact.items() if key not in _ADDED_KEYS}
