"""File operations: removing, sending or evacuating outputs, syncing a project, and measuring or collecting the disk."""

import hashlib
import io
import logging
import os
import stat
import tarfile
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from rota.agents.files.disk.manager import DiskManager
from rota.agents.files.gateway_client import FilesError
from rota.agents.files.outputs import Outputs
from rota.agents.files.serving import evacuate, send_files
from rota.agents.files.workspace import Workspaces, explained
from rota.agents.owner import Owner, acting_as
from rota.fs.listing import make_links_relative
from rota.fs.unpacking import CHUNK_BYTES
from rota.schemas.base import codec
from rota.schemas.base.ids import Ref
from rota.schemas.http.outputs import LOOSE_FILES, Entry
from rota.schemas.messages.file_operations import (
    CollectDisk,
    Evacuate,
    ExperimentFileOperation,
    MeasureDisk,
    RemoveFiles,
    RemoveOutputs,
    SendFiles,
    UploadOutputs,
)
from rota.schemas.messages.orders import RunFileOperation
from rota.schemas.messages.reports import FileOperationDone, OutputsStored

log = logging.getLogger(__name__)

MAX_ERROR_CHARACTERS = 1000


@dataclass(frozen=True, slots=True)
class FileOperations:
    """Runs the file operations that the scheduler orders, each on the calling thread."""

    workspaces: Workspaces
    outputs: Outputs
    owner_of: Callable[[str], Owner | None]
    report: Callable[[OutputsStored], None]
    """Sends a report to the scheduler. Any thread may call it."""
    disk: DiskManager | None

    def run(self, order: RunFileOperation, position: int) -> FileOperationDone:
        """Run an operation to its end. It never raises, and running an operation twice does no harm.

        `position` is the highest journal position that this node has seen.
        """
        try:
            with explained("handle the files"):
                return FileOperationDone(order.id, blob=self._run(order, position))
        except Exception as error:
            log.warning(
                "File operation %s failed: %s", order.id, error, exc_info=not isinstance(error, FilesError)
            )
            sentence = str(error).encode(errors="replace").decode()[:MAX_ERROR_CHARACTERS]
            return FileOperationDone(order.id, error=sentence or type(error).__name__)

    def _run(self, order: RunFileOperation, position: int) -> str | None:
        operation, workspaces = order.errand, self.workspaces
        if isinstance(operation, MeasureDisk | CollectDisk | RemoveOutputs):
            return self._run_on_disk(order.id, operation)
        if isinstance(operation, ExperimentFileOperation):
            return self._run_on_outputs(order.id, operation)
        if isinstance(operation, Evacuate):
            workspaces.publish_all()
            with workspaces.gateway.connection() as connection:
                evacuate(
                    connection, order.id, workspaces.node, position, self.outputs, self.owner_of, self.report
                )
        elif operation.user:
            workspaces.sync(operation.project, self.owner_of(operation.user))
        else:
            workspaces.apply_removals(operation.project)
        return None

    def _run_on_disk(self, id: str, operation: MeasureDisk | CollectDisk | RemoveOutputs) -> str | None:
        if self.disk is None:
            raise FilesError("The agent is still starting: ask again.")
        if isinstance(operation, RemoveOutputs):
            self.disk.remove_outputs(operation, self.owner_of(operation.user))
            return None
        if isinstance(operation, MeasureDisk):
            answer = codec.encode(self.disk.measure())
        else:
            answer = codec.encode(self.disk.collect(operation.older_than, dry_run=operation.dry_run))
            if not operation.dry_run:
                self.disk.compact_state_store()
        # The first line makes the blob's digest unique, so the gateway can delete it once read and harm no other.
        content = f"{id} {self.workspaces.node}\n".encode() + answer
        digest = hashlib.sha256(content).hexdigest()
        with self.workspaces.gateway.connection() as connection:
            connection.upload(digest, io.BytesIO(content), len(content))
        return digest

    def _run_on_outputs(self, id: str, operation: RemoveFiles | UploadOutputs | SendFiles) -> str | None:
        """The user chose the path of the outputs folder, so it is touched only with that user's rights."""
        workspaces, owner = self.workspaces, self.owner_of(operation.user)
        folder = self.outputs.folder(operation.experiment, operation.outputs, operation.submitted_at)
        if isinstance(operation, RemoveFiles):
            workspaces.remove_code(operation.experiment)
            self.outputs.remove(operation.experiment, folder, owner)
            return None
        with workspaces.gateway.connection() as connection:
            if isinstance(operation, SendFiles):
                return send_files(connection, operation.transfer, folder, owner)
            with tempfile.TemporaryFile(dir=workspaces.root) as file:
                with acting_as(owner):
                    _pack(folder.find(), operation.jobs, file, f"{id} {workspaces.node}")
                size_bytes = file.tell()
                file.seek(0)
                digest = hashlib.file_digest(file, "sha256").hexdigest()
                connection.upload(digest, file, size_bytes)
        return digest


def _pack(folder: Path, names: list[str], file: IO[bytes], label: str) -> None:
    """Write the outputs of the named jobs and grids as a tar archive. Links are packed as links."""
    # The label makes the blob's digest unique, so the gateway can delete it once fetched and harm no other.
    with tarfile.open(fileobj=file, mode="w", pax_headers={"comment": label}) as archive:
        archive.copybufsize = CHUNK_BYTES  # type: ignore[attr-defined]
        if folder.is_symlink() or not folder.is_dir():
            return
        wanted = set(names)
        for name in sorted(os.listdir(folder)):
            if not wanted or name in wanted or Ref.of(0, name).group in wanted:
                _add(archive, folder, name)


def _add(archive: tarfile.TarFile, folder: Path, path: str) -> None:
    with suppress(FileNotFoundError):  # a job that still runs has just removed it
        status = os.lstat(folder / path)
        member = tarfile.TarInfo(path)
        member.mode, member.mtime = status.st_mode & 0o777, int(status.st_mtime)
        if stat.S_ISLNK(status.st_mode):
            link = Entry(os.fsencode(path), "link", target=os.fsencode(os.readlink(folder / path)))
            make_links_relative([link], folder, LOOSE_FILES)
            member.type, member.linkname = tarfile.SYMTYPE, os.fsdecode(link.target)
            archive.addfile(member)
        elif stat.S_ISDIR(status.st_mode):
            member.type = tarfile.DIRTYPE
            archive.addfile(member)
            for name in sorted(os.listdir(folder / path)):
                _add(archive, folder, f"{path}/{name}")
        elif stat.S_ISREG(status.st_mode):
            with open(os.open(folder / path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as content:
                member.size = os.fstat(content.fileno()).st_size
                archive.addfile(member, content)
