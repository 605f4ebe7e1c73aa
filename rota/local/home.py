"""What `rota up` keeps in ROTA_HOME."""

import os
import secrets
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from rota.config.load import home_folder
from rota.fs.permissions import TRAVERSABLE, make_folder, private_folder, restrict
from rota.local.files import fetch, store

SERVER, AGENT, READER, OPERATOR = PRINCIPALS = ("server", "agent", "reader", "operator")
_PRIVATE_ENTRIES = (
    *("blobs", "example", "gateway", "kafka", "logs", "tls"),
    *("client.json", "client.previous.json", "rota.toml", "run.json", "secrets.json", "start.json"),
    *("up.lock", "up.pid"),
)


class Secrets(Struct):
    """The credentials that a home generates on first use, kept in secrets.json."""

    cluster_id: str
    passwords: dict[str, str]
    """The SASL password of each Kafka principal."""
    admin_token: str
    agent_token: str

    @classmethod
    def generate(cls) -> "Secrets":
        return cls(
            # Kafka needs 16 bytes in base64. The "A" avoids a leading dash, which its tools would read as a
            # flag.
            cluster_id="A" + secrets.token_urlsafe(16)[1:],
            passwords={principal: secrets.token_hex(24) for principal in PRINCIPALS},
            admin_token=secrets.token_hex(24),
            agent_token=secrets.token_hex(24),
        )


class RunRecord(Struct):
    """The record of the latest `rota up`, in run.json. It outlives `rota down`, so the next start reuses its
    ports.
    """

    id: str
    """A random id, put in each child's environment to tell it from a later process that reuses its pid."""
    url: str
    ports: dict[str, int]
    shared: dict[str, dict[str, str]]
    """Under "server" and "agent", the ROTA_* variables with which another such process joins this cluster."""
    embedded: bool
    """Whether Kafka is the embedded broker, and not an external one."""
    processes: dict[str, int] = {}
    restarts: dict[str, list[float]] = {}
    """The times of each process's recent restarts. Gateways read this and `processes` to report problems."""


class Home:
    """The ROTA_HOME folder: the paths in it, its secrets, and the record of the last `rota up`."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or home_folder()
        self.lock_file = self.folder / "up.lock"
        self.pid_file = self.folder / "up.pid"
        self.kafka = self.folder / "kafka"
        self.tls = self.folder / "tls"
        self.logs = self.folder / "logs"
        self._secrets_file = self.folder / "secrets.json"

    def create(self) -> None:
        # The home is traversable, not private: a task that runs under its submitter's account has to reach
        # its output folder.
        make_folder(self.folder, TRAVERSABLE)
        self.make_private()
        for folder in (self.kafka, self.logs):
            private_folder(folder)

    def make_private(self) -> None:
        """Remove other accounts' access to the home's files, which an earlier release or a copy may have
        left.

        Each role does the same for its own folders.
        """
        if not self.folder.is_dir() or self.folder.stat().st_uid != os.geteuid():
            return
        restrict(self.folder.resolve(), TRAVERSABLE)
        for name in _PRIVATE_ENTRIES:
            restrict(self.folder / name)

    def log(self, name: str) -> Path:
        return self.logs / f"{name}.log"

    def secrets(self) -> Secrets:
        """Read the home's secrets, generating them on first use."""
        found = fetch(self._secrets_file, Secrets)
        if found is None:
            store(self._secrets_file, found := Secrets.generate())
        return found

    def renew_admin_token(self) -> None:
        store(self._secrets_file, replace(self.secrets(), admin_token=Secrets.generate().admin_token))

    def last_run(self) -> RunRecord | None:
        return fetch(self.folder / "run.json", RunRecord)

    def save_run(self, run: RunRecord) -> None:
        store(self.folder / "run.json", run)

    def shared_with(self, side: str, servers: str) -> dict[str, str]:
        """The variables with which a `server` or an `agent` joins this home's cluster.

        Empty if no cluster has run here, or if `servers` names a different Kafka.
        """
        run = self.last_run()
        return run.shared[side] if run and servers in ("", run.shared[side]["ROTA_KAFKA"]) else {}
