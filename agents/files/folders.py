"""An experiment's folder of outputs on this node, and what Rota records beside it.

```
OUTPUTS/42/train.3/                a job's outputs
OUTPUTS/.rota-42 -> STAMP          which experiment 42 that folder belongs to. After a restore there can be two
OUTPUTS/42.history-STAMP/          the folder of the other experiment 42, moved aside
OUTPUTS/.rota-42-STAMP/            the records of one of them. STAMP is the time of its submission
    node-NAME                      that node uses this very folder, as nodes with a shared `outputs` do
    record-train.3                 a `Record`
    kept-train.3/                  what an attempt wrote here, moved aside when fetched files replaced it
    inputs/41/prepare/             $ROTA_INPUT_DIR
    draft-*/                       transfers under way
```

The records are beside the outputs, so nodes that share the folder share them. They belong to the job's
account, and callers act as that account.
"""

import errno
import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from rota.fs.atomic import link, replacing
from rota.fs.frames import file_key
from rota.fs.listing import list_folder, opened_folder
from rota.fs.removal import remove_tree
from rota.schemas.http.outputs import Entry

FIRST_RELEASE = "first"
"""The stamp of experiments from Rota's first release, which did not send nodes the time of submission."""
MAX_CLOCK_ERROR_SECONDS = 3600
"""How far this node's clock may be behind the leader's, when a folder's age must tell whose it is."""
NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


class ExperimentFolder:
    """One experiment's folder of outputs on this node, and its folder of records."""

    def __init__(self, outputs: Path, experiment: int, submitted_at: float | None) -> None:
        self._submitted_at = submitted_at
        self._stamp = FIRST_RELEASE if submitted_at is None else f"{round(submitted_at * 1e6):x}"
        self._owner_link = outputs / f".rota-{experiment}"
        self.path = outputs / str(experiment)
        self.records = outputs / f".rota-{experiment}-{self._stamp}"
        self.inputs = self.records / "inputs"

    def find(self) -> Path:
        """Where this experiment's outputs are, if it has any here. It changes nothing."""
        return self.path if self._owner() in (None, self._stamp) else self._displaced(self._stamp)

    def register(self, node: str) -> None:
        """Make the folder for records, and record that this node uses it."""
        self.records.mkdir(parents=True, exist_ok=True)
        (self.records / f"node-{node}").touch()

    def claim_path(self) -> None:
        """Give `path` to this experiment, moving aside another with the same id. Call it within `locked("name")`."""
        owner = self._owner()
        if owner not in (None, self._stamp):
            with suppress(FileNotFoundError):
                self.path.rename(self._displaced(str(owner)))
            with suppress(FileNotFoundError):
                self._displaced(self._stamp).rename(self.path)
        if owner != self._stamp or not self._owner_link.is_symlink():
            link(self._owner_link, self._stamp)

    def is_used_by(self, node: str) -> bool:
        return os.path.exists(f"{self.records}/node-{node}")

    def remove(self) -> None:
        found = self.find()
        try:
            remove_tree(found)
        except PermissionError:
            # The account owns the folder but not the one above, so it can only empty it.
            if found.is_symlink() or any(found.iterdir()):
                raise
        remove_tree(self.records)
        if self._owner() == self._stamp:
            with suppress(PermissionError):  # the agent made it, when it moved another's folder aside
                self._owner_link.unlink(missing_ok=True)

    @contextmanager
    def locked(self, name: str) -> Iterator[None]:
        """Lock against other threads, and nodes that share the folder. With no folder of records, it does nothing."""
        try:
            descriptor = os.open(self.records / f"lock-{name}", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOSPC, errno.EDQUOT):  # a full disk can still be read
                raise
            yield
            return
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            except OSError as error:
                if error.errno not in NO_LOCKS:  # some cluster file systems are mounted without them
                    raise
            yield
        finally:
            os.close(descriptor)

    def job(self, name: str) -> "JobFolder":
        return JobFolder(self, name, self.find() / name)

    def input(self, experiment: int, job: str) -> "JobFolder":
        """Where this experiment keeps its copy of the outputs of another experiment's job."""
        return JobFolder(self, f"{experiment}:{job}", self.inputs / str(experiment) / job)

    def _owner(self) -> str | None:
        """The stamp of the experiment that `path` now belongs to. None if no experiment has claimed it."""
        with suppress(FileNotFoundError):
            return os.path.basename(os.readlink(self._owner_link))
        # An agent of the first release leaves no link. A folder older than this experiment cannot be its own.
        with suppress(FileNotFoundError):
            if (
                self._submitted_at is None
                or self.path.lstat().st_mtime + MAX_CLOCK_ERROR_SECONDS < self._submitted_at
            ):
                return FIRST_RELEASE
        return None

    def _displaced(self, stamp: str) -> Path:
        return self.path.with_name(f"{self.path.name}.history-{stamp}")


class Source(NamedTuple):
    """What one attempt wrote on one node."""

    attempt: int
    node: str


class Record(Struct, tag="folder.v1"):
    """What a job's folder holds. A folder without a record holds what the job's attempts wrote in it."""

    sources: list[Source] = []
    """The outputs that were copied into the folder."""
    only: list[str] = []
    """The patterns that selected which files were copied. Empty if all were."""
    running: int = 0
    """The last attempt that was given this folder to write in. 0 if the folder is only a copy."""
    borrowed: set[str] = set()
    """Files that other ranks of a gang wrote, by `file_key`. While unchanged, they are not this node's outputs."""
    kept_before: int = 0
    """The job's `kept-` folder holds the outputs of an attempt with a lower number than this."""
    boots: dict[str, str] = {}
    """By node, the boot id when it made the copy. Copies are not flushed, so one from an earlier boot is refetched."""


class Found(NamedTuple):
    """A folder with an attempt's outputs, and the keys of the files in it that other ranks wrote."""

    path: Path
    borrowed: set[str]


class JobFolder:
    """One job's folder of outputs, or a copy of it, with the `Record` that says what it holds."""

    def __init__(self, experiment: ExperimentFolder, name: str, path: Path) -> None:
        self.experiment = experiment
        self.name = name
        self.path = path
        self.kept = experiment.records / f"kept-{name}"
        self.record_path = experiment.records / f"record-{name}"

    def read(self) -> Record | None:
        try:
            return msgspec.msgpack.decode(self.record_path.read_bytes(), type=Record)
        except FileNotFoundError:
            return None
        except msgspec.DecodeError:  # a crash emptied the record; the folder then counts as an original
            return None

    def write(self, record: Record) -> None:
        with replacing(self.record_path) as file:
            file.write(msgspec.msgpack.encode(record))

    def forget_copy(self) -> None:
        """Record that a copy was deleted, so that the next job fetches it again."""
        record = self.read()
        if record and record.kept_before:
            self.write(Record(kept_before=record.kept_before))
        else:
            self.record_path.unlink(missing_ok=True)

    def find(self, attempt: int, exact: bool = False) -> Found | None:
        """What an attempt wrote here. Unless `exact`, a later attempt may have continued in the same folder."""
        record = self.read()
        is_original = (record is None or record.running > 0) and os.path.lexists(self.path)
        if (not is_original or (record and attempt < record.kept_before)) and self.kept.is_dir():
            return Found(self.kept, set())
        if not is_original or (exact and record and record.running > attempt):
            return None
        return Found(self.path, record.borrowed if record else set())

    def replace(self, draft: Path, record: Record, newest: int) -> None:
        """Replace the folder with a draft. What an attempt before `newest` wrote in it is moved to `kept`.

        After a crash at any step, `find` still gives what was written here, and no record describes files
        that are not yet in place.
        """
        with self.experiment.locked("replace"):
            old = self.read()
            record.kept_before = old.kept_before if old else 0
            if (old is None or old.running) and os.path.lexists(self.path):
                remove_tree(self.kept)
                self.path.rename(self.kept)
                _remove_borrowed(self.kept, old.borrowed if old else set())
                record.kept_before = newest
            self.write(Record(kept_before=record.kept_before))
            remove_tree(self.path)
            self.path.parent.mkdir(parents=True, exist_ok=True)
            draft.rename(self.path)
            self.write(record)


def borrowed_key(entry: Entry) -> str:
    return file_key("", entry.path + b"\0" + entry.target, entry.size, entry.mtime_ns)


def own_entries(folder: int, borrowed: set[str]) -> list[Entry]:
    entries = list_folder(folder)
    return [entry for entry in entries if borrowed_key(entry) not in borrowed] if borrowed else entries


def _remove_borrowed(path: Path, borrowed: set[str]) -> None:
    with opened_folder(path) as folder:
        for entry in list_folder(folder) if folder is not None and borrowed else ():
            if borrowed_key(entry) in borrowed:
                os.unlink(entry.path, dir_fd=folder)
