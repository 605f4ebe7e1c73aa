"""The folders that jobs run in: each experiment's shipped code, and each project's synced folders.

```
code/42-1a2b3c4d5e6f/    the code of experiment 42, with a link for each synced folder
code/42-1a2b3c4d5e6f.unpacked    its fingerprint before any job ran. Its mtime is the time of the last use
sync/vision/1000/        account 1000's copy of project vision's folders
sync/vision/1000.json    that copy's file versions at its last sync, which only the agent can read
```

Every method blocks, and any thread may call it.
"""

import hashlib
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from weakref import WeakValueDictionary

from rota.agents.files.gateway_client import FilesError, GatewayClient, GatewayConnection, GatewayRefused
from rota.agents.files.leases import Leases
from rota.agents.files.replica import Record, Replica
from rota.agents.files.sync import Folders, pull, push, seed
from rota.agents.files.trees import fingerprint
from rota.agents.owner import Owner, acting_as
from rota.fs.atomic import link, replacing
from rota.fs.permissions import open_private
from rota.fs.removal import remove_tree
from rota.fs.tarball import MAX_CODE_BYTES, MAX_CODE_FILES
from rota.fs.unpacking import Limits, UnsafeArchive, obstacle, unpack
from rota.schemas.base import codec
from rota.schemas.http.manifest import check_folders
from rota.schemas.messages.orders import Start
from rota.schemas.spec.experiment import SyncSpec, Workspace

__all__ = ["FilesError", "Workspaces"]

UNPACKED_SUFFIX = ".unpacked"


class Workspaces:
    """This node's unpacked code and its copies of projects' synced folders."""

    def __init__(self, root: Path, gateway: GatewayClient, node: str, run_as: bool = True) -> None:
        """With `run_as`, each account gets its own copies. Without it, an owner is only a container's user."""
        self.gateway = gateway
        self.root = root
        self.node = node
        self.leases = Leases()
        self._run_as = run_as
        self._locks: WeakValueDictionary[Path, threading.Lock] = WeakValueDictionary()
        self._locks_lock = threading.Lock()

    def unpack_code(self, start: Start, owner: Owner | None) -> Path:
        """The folder of the experiment's code, which is unpacked unless it is here."""
        experiment = int(start.job.partition("/")[0])
        folder = self._code_folder(experiment, start.workspace)
        with explained(f"prepare its files on {self.node}"):
            with self._locked(folder):
                if not folder.exists():
                    self._unpack(start, experiment, folder, self._account(owner))
            with suppress(OSError):
                os.utime(folder.with_suffix(UNPACKED_SUFFIX))
            self.chown_for_container(folder, owner)
        return folder

    def is_as_unpacked(self, folder: Path) -> bool:
        """Whether no job has changed a folder of code, so that unpacking it again would lose nothing."""
        return folder.with_suffix(UNPACKED_SUFFIX).read_bytes() == fingerprint(folder, self.root / "sync")

    def link_synced(self, start: Start, spec: SyncSpec, code: Path, owner: Owner | None) -> Path:
        """Bring the synced folders up to date and link them into the code. Returns the node's copy."""
        with explained(f"prepare its files on {self.node}"):
            copy = self._pull(start, spec, code, self._account(owner))
            for folder in (code, copy):
                self.chown_for_container(folder, owner)
        return copy

    def chown_for_container(self, folder: Path, owner: Owner | None) -> None:
        """Let a container's user write what the agent has made as root. Under `run_as` the account made it."""
        if owner is not None and not self._run_as and os.geteuid() == 0 and os.path.lexists(folder):
            _change_owner(folder, owner)

    def publish(self, start: Start, owner: Owner | None) -> None:
        if start.workspace.sync is not None:
            with explained(f"publish its synced folders from {self.node}"):
                self._push(start.project, self._account(owner), _folders(start.workspace.sync), start.user)

    def sync(self, project: str, asker: Owner | None) -> None:
        """Update and publish each copy of a project that is here. If there is none, one is made for `asker`."""
        for account in self._accounts(project) or [self._account(asker)]:
            self._push(project, account, None, None)

    def publish_all(self) -> None:
        """Publish the changes in every copy of every project that is here."""
        for project in sorted((self.root / "sync").glob("*")):
            for account in self._accounts(project.name):
                try:
                    self._push(project.name, account, None, None)
                except GatewayRefused as refusal:
                    # A node may publish only to projects whose jobs it has run, and only jobs change a copy.
                    if refusal.status != HTTPStatus.FORBIDDEN:
                        raise

    def apply_removals(self, project: str) -> None:
        for account in self._accounts(project):
            with self._replica(project, account) as (connection, replica):
                pull(connection, replica, connection.manifest(project)[1], {})

    def remove_code(self, experiment: int) -> None:
        for folder in (self.root / "code").glob(f"{experiment}-*"):
            with self._locked(folder):
                remove_tree(folder)

    def _code_folder(self, experiment: int, workspace: Workspace) -> Path:
        """Jobs write in this folder, so the same code in two experiments with one id gets two folders."""
        name = workspace.code or "empty"
        if workspace.submitted_at is not None:
            name = hashlib.sha256(f"{name} {workspace.submitted_at}".encode()).hexdigest()
        return self.root / "code" / f"{experiment}-{name[:12]}"

    def _account(self, owner: Owner | None) -> Owner | None:
        return owner if self._run_as else None

    def _accounts(self, project: str) -> list[Owner | None]:
        """The accounts that have a copy of the project on this node."""
        return [_read_record(path).owner for path in sorted((self.root / "sync" / project).glob("*.json"))]

    def _unpack(self, start: Start, experiment: int, folder: Path, account: Owner | None) -> None:
        """Unpack the code into a draft and rename that, so that the folder appears whole or not at all."""
        draft = folder.with_suffix(".draft")
        remove_tree(draft)
        _make_own_folder(draft, account)
        with self.gateway.connection() as connection:
            if start.workspace.code is not None:
                with tempfile.TemporaryFile(dir=folder.parent) as archive:
                    connection.download(start.workspace.code, archive)
                    archive.seek(0)
                    with acting_as(account):
                        unpack(archive, draft, Limits(MAX_CODE_BYTES, MAX_CODE_FILES))
            if start.workspace.sync is not None:
                with acting_as(account):
                    self._seed(connection, start, _folders(start.workspace.sync), experiment, draft)
        with open(folder.with_suffix(UNPACKED_SUFFIX), "wb", opener=open_private) as record:
            record.write(fingerprint(draft, self.root / "sync"))
        draft.rename(folder)

    def _seed(
        self, connection: GatewayConnection, start: Start, folders: Folders, experiment: int, code: Path
    ) -> None:
        shipped = Replica(code, Record(), self.node)
        seed(connection, shipped, start.project, folders, experiment, start.user)
        for folder in folders:
            shipped.remove(folder)

    def _pull(self, start: Start, spec: SyncSpec, code: Path, account: Owner | None) -> Path:
        folders = _folders(spec)
        with self._replica(start.project, account) as (connection, replica):
            pull(connection, replica, connection.manifest(start.project)[1], folders)
            replica.record.last_user = start.user
            for folder in folders:
                place = code / folder
                if obstacle(code, folder) or (place.exists() and not place.is_symlink()):
                    raise FilesError(
                        f"The synced folder {folder} cannot be linked into {code}, where a job has put "
                        "something in its way: let jobs write inside it, and not replace it."
                    )
                place.parent.mkdir(parents=True, exist_ok=True)
                link(place, replica.top / folder)
        return replica.top

    def _push(self, project: str, account: Owner | None, folders: Folders | None, user: str | None) -> None:
        with self._replica(project, account) as (connection, replica):
            push(connection, replica, project, folders, user or replica.record.last_user)

    @contextmanager
    def _replica(self, project: str, account: Owner | None) -> Iterator[tuple[GatewayConnection, Replica]]:
        """Lock an account's copy of a project, and act as that account within the block. Its record is saved after."""
        top = self.root / "sync" / project / str(os.geteuid() if account is None else account.uid)
        record_path = top.with_suffix(".json")
        with self._locked(top), self.gateway.connection() as connection:
            _make_own_folder(top, account)
            record = _read_record(record_path)
            before, record.owner = codec.encode(record), account
            try:
                with acting_as(account):
                    yield connection, Replica(top, record, self.node)
            finally:
                if (after := codec.encode(record)) != before or not record_path.exists():
                    _write_record(record_path, after)

    def _locked(self, folder: Path) -> "threading.Lock":
        with self._locks_lock:
            return self._locks.setdefault(folder, threading.Lock())


@contextmanager
def explained(doing: str) -> Iterator[None]:
    """Turn the errors that a job's files can cause into `FilesError`, which fails the job and not the agent."""
    try:
        yield
    except UnsafeArchive as error:
        raise FilesError(f"The shipped code was refused, because {error}: submit it again.") from None
    except OSError as error:
        place = f"{error.filename!a}: " if error.filename else ""
        raise FilesError(f"Rota could not {doing}: {place}{error.strerror or error}.") from None
    except (ValueError, RecursionError) as error:
        raise FilesError(f"Rota could not {doing}: {error}.") from None


def _folders(spec: SyncSpec) -> Folders:
    return dict.fromkeys(check_folders(spec.folders), spec.ignore)


def _read_record(path: Path) -> Record:
    try:
        return codec.decode(path.read_bytes(), Record)
    except FileNotFoundError:
        return Record()
    except codec.Malformed as error:
        raise FilesError(
            f"{path} is damaged or from a newer Rota ({error}): upgrade, or delete it."
        ) from None


def _write_record(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        os.fchmod(file.fileno(), 0o600)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _make_own_folder(folder: Path, account: Owner | None) -> None:
    """Make a folder that is private to one account, below folders that only the agent can change."""
    for parent in reversed(folder.parents):
        if not parent.exists():
            parent.mkdir(exist_ok=True)
            parent.chmod(0o711)
    folder.mkdir(mode=0o700, exist_ok=True)
    if account is not None:
        os.chown(folder, account.uid, account.gid)


def _change_owner(folder: Path, owner: Owner) -> None:
    for _, folders, files, descriptor in os.fwalk(folder):
        for name in (".", *folders, *files):
            with suppress(FileNotFoundError):
                if os.lstat(name, dir_fd=descriptor).st_uid != owner.uid:
                    os.chown(name, owner.uid, owner.gid, dir_fd=descriptor, follow_symlinks=False)
