"""What `rota up` keeps in ROTA_HOME."""

import secrets
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from rota.local.files import fetch, store
from rota.schemas.settings.load import home_folder

SERVER, AGENT, READER, OPERATOR = PRINCIPALS = ("server", "agent", "reader", "operator")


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


class Run(Struct):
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
        # Not 0700: a task that runs as its submitter has to reach its output folder.
        self.folder.mkdir(mode=0o711, parents=True, exist_ok=True)
        for private in (self.kafka, self.logs):
            private.mkdir(mode=0o700, exist_ok=True)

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

    def last_run(self) -> Run | None:
        return fetch(self.folder / "run.json", Run)

    def save_run(self, run: Run) -> None:
        store(self.folder / "run.json", run)

    def shared_with(self, side: str, servers: str) -> dict[str, str]:
        """How a `server` or an `agent` takes part in this home's cluster, unless `servers` names another."""
        run = self.last_run()
        return run.shared[side] if run and servers in ("", run.shared[side]["ROTA_KAFKA"]) else {}
