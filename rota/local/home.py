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
    cluster_id: str
    passwords: dict[str, str]
    """For each of Kafka's principals."""
    admin_token: str
    agent_token: str

    @classmethod
    def generate(cls) -> "Secrets":
        return cls(
            # Sixteen bytes in base64, as Kafka wants; its tools would take a leading dash for a flag.
            cluster_id="A" + secrets.token_urlsafe(16)[1:],
            passwords={principal: secrets.token_hex(24) for principal in PRINCIPALS},
            admin_token=secrets.token_hex(24),
            agent_token=secrets.token_hex(24),
        )


class RunRecord(Struct):
    """The latest `rota up`. It stays after `rota down`, so that the next one keeps its ports."""

    id: str
    """In the environment of each of its processes, which tells them from later owners of their pids."""
    url: str
    ports: dict[str, int]
    shared: dict[str, dict[str, str]]
    """For servers and for agents, the variables with which one more takes part."""
    embedded: bool
    """Whether Kafka is our own."""
    processes: dict[str, int] = {}
    restarts: dict[str, list[float]] = {}
    """When each process was last started again. Gateways read this and `processes`, to report problems."""


class Home:
    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or home_folder()
        self.lock_file = self.folder / "up.lock"
        self.pid_file = self.folder / "up.pid"
        self.kafka = self.folder / "kafka"
        self.tls = self.folder / "tls"
        self.logs = self.folder / "logs"
        self._secrets_file = self.folder / "secrets.json"

    def create(self) -> None:
        # Not private: a task that runs as its submitter has to reach its output folder.
        make_folder(self.folder, TRAVERSABLE)
        self.make_private()
        for folder in (self.kafka, self.logs):
            private_folder(folder)

    def make_private(self) -> None:
        """Close what an earlier release, or a copy, left open. Each role does so for its own folders."""
        if not self.folder.is_dir() or self.folder.stat().st_uid != os.geteuid():
            return
        restrict(self.folder.resolve(), TRAVERSABLE)
        for name in _PRIVATE_ENTRIES:
            restrict(self.folder / name)

    def log(self, name: str) -> Path:
        return self.logs / f"{name}.log"

    def secrets(self) -> Secrets:
        """Made on first use."""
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
        """How a `server` or an `agent` takes part in this home's cluster, unless `servers` names another."""
        run = self.last_run()
        return run.shared[side] if run and servers in ("", run.shared[side]["ROTA_KAFKA"]) else {}
