"""A node's state folder: its layout, its lock, and whether the state store in it belongs to this node."""

import contextlib
import fcntl
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from rota.agents.errors import AgentError
from rota.agents.keeper.family import rank_ids_of
from rota.agents.keeper.launch import PRIVATE, SHIMS, end_keeper
from rota.agents.state.store import VERSION, Header, StateStore
from rota.config.agent import AgentSettings
from rota.fs.permissions import PRIVATE as PRIVATE_MODE
from rota.fs.permissions import TRAVERSABLE, make_folder, private_folder, restrict, restrict_any_folder

BOOT_ID = Path("/proc/sys/kernel/random/boot_id")
SHARED_MODE = 0o1777
"""Like /tmp: every account can create folders, and can remove only its own."""


class StateFolder:
    """The paths within an agent's `--state-dir`, which one agent at a time may lock and use."""

    def __init__(self, settings: AgentSettings) -> None:
        self.path = settings.state_folder
        self.private = self.path / PRIVATE
        self.logs = self.private / "logs"
        self.notes = self.private / "notes"
        """Scratch space of the container runtimes: the relays' verdicts, and archives being copied."""
        self.shims = self.private / SHIMS
        self.metrics = self.path / "metrics"
        self.ready = self.path / "ready"
        self.state_store = self.private / "ledger"
        """The state store's file, under the name that the first release gave it."""
        self.rank_ids = rank_ids_of(str(self.path))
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

    def own_state_store(self) -> StateStore | None:
        """Load this node's state store. None if the folder is new, wiped or copied, or was another node's."""
        state_store = StateStore.load(self.state_store)
        if state_store is None:
            return None
        header = state_store.header
        if (header.folder, header.inode) != (str(self.path), self.path.stat().st_ino):
            return None
        if header.node == self._settings.node_name:
            return state_store
        if header.boot == self.boot and any(
            rank_state.phase != "ended" for rank_state in state_store.rank_states.values()
        ):
            raise AgentError(
                f"{self.path} holds running jobs of the node {header.node}; "
                f"start with --name {header.node}, or with another --state-dir."
            )
        return None

    def new_state_store(self) -> StateStore:
        """Start a new incarnation of the node, after killing the previous one's tasks and deleting their logs."""
        end_keeper(self.path)
        for folder in (self.logs, self.notes, self.metrics):
            shutil.rmtree(folder)
        self._make()
        incarnation = secrets.token_hex(8)
        inode = self.path.stat().st_ino
        header = Header(VERSION, self._settings.node_name, incarnation, str(self.path), inode, self.boot)
        return StateStore(self.state_store, header)

    def _make(self) -> None:
        """Create the layout.

        The top folder stays traversable, so that a job of another account reaches its files.
        """
        shared = bool(self._settings.run_as)
        if not make_folder(self.path, TRAVERSABLE) and self._settings.state_dir is None:
            restrict(self.path, TRAVERSABLE)
        # The sampler's files, which the first release left world-readable.
        for name in ("usage.json", "usage.new"):
            restrict(self.path / name)
        self._make_outputs(shared)
        for folder in (self.private, self.logs, self.notes, self.shims):
            folder.mkdir(exist_ok=True)
            folder.chmod(PRIVATE_MODE)
        self.metrics.mkdir(exist_ok=True)
        # Jobs of other accounts may still be running from a start that had --run-as.
        self.metrics.chmod(TRAVERSABLE if shared or _is_shared(self.path / "outputs") else PRIVATE_MODE)

    def _make_outputs(self, shared: bool) -> None:
        """Create the outputs folder. The default one is private; one that the user named keeps its own mode."""
        default, named = self.path / "outputs", self._settings.outputs
        if named is None or (default.exists() and default != named):
            private_folder(default)
            if shared or _is_shared(default):
                for name in os.listdir(default):
                    restrict_any_folder(default / name)
        if named is None:
            if shared:
                default.chmod(SHARED_MODE)
        elif not named.exists():
            make_folder(named.parent, TRAVERSABLE)
            named.mkdir(exist_ok=True)
            if shared:
                named.chmod(SHARED_MODE)


def _is_shared(folder: Path) -> bool:
    return folder.exists() and bool(folder.stat().st_mode & stat.S_ISVTX)
