"""A node's state folder: its layout, its lock, and whether the ledger in it is really its own."""

import contextlib
import fcntl
import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path

from rota.agents.errors import AgentError
from rota.agents.keeper.family import marks_of
from rota.agents.keeper.launch import PRIVATE, end_keeper
from rota.agents.ledger import VERSION, Header, Ledger
from rota.schemas.settings.agent import AgentSettings

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


class StateFolder:
    def __init__(self, settings: AgentSettings) -> None:
        self.path = settings.state_folder
        self.private = self.path / PRIVATE
        self.logs = self.private / "logs"
        self.notes = self.private / "notes"
        self.metrics = self.path / "metrics"
        self.ready = self.path / "ready"
        self.ledger = self.private / "ledger"
        self.marks = marks_of(str(self.path))
        self.boot = BOOT_ID.read_text().strip()
        self._settings = settings

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        try:
            self._make()
            lock = (self.private / "agent.lock").open("a")
        except OSError as error:
            raise AgentError(f"{error.filename}: {error.strerror}; choose another --state-dir.") from None
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise AgentError(
                    f"Another agent is using {self.path}; stop it, or give this one its own --state-dir."
                ) from None
            self.ready.unlink(missing_ok=True)
            try:
                yield
            finally:
                self.ready.unlink(missing_ok=True)

    def own_ledger(self) -> Ledger | None:
        """None for a folder that is new, wiped or copied, or that was another node's."""
        ledger = Ledger.load(self.ledger)
        if ledger is None:
            return None
        header = ledger.header
        if (header.folder, header.inode) != (str(self.path), self.path.stat().st_ino):
            return None
        if header.node == self._settings.node_name:
            return ledger
        if header.boot == self.boot and any(course.phase != "ended" for course in ledger.courses.values()):
            raise AgentError(
                f"{self.path} holds running jobs of the node {header.node}; "
                f"start with --name {header.node}, or with another --state-dir."
            )
        return None

    def new_ledger(self) -> Ledger:
        """Begin an incarnation, after ending what the last one left behind."""
        end_keeper(self.path)
        for folder in (self.logs, self.notes, self.metrics):
            shutil.rmtree(folder)
        self._make()
        incarnation = secrets.token_hex(8)
        inode = self.path.stat().st_ino
        header = Header(VERSION, self._settings.node_name, incarnation, str(self.path), inode, self.boot)
        return Ledger(self.ledger, header)

    def _make(self) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        outputs = self._settings.outputs_folder
        shared = bool(self._settings.run_as)
        if not outputs.exists() or (shared and self._settings.outputs is None):
            outputs.mkdir(parents=True, exist_ok=True)
            if shared:
                outputs.chmod(0o1777)  # as /tmp: each account makes, and alone may remove, its own
        for folder in (self.private, self.logs, self.notes, self.metrics):
            folder.mkdir(exist_ok=True)
            os.chmod(folder, 0o711 if folder == self.metrics else 0o700)
