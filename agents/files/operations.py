"""Errands: removing an experiment's files, sending or evacuating its outputs, and syncing a project by hand."""

import hashlib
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

from rota.agents.files.gateway_client import FilesError
from rota.agents.files.outputs import Outputs
from rota.agents.files.serving import evacuate, send_files
from rota.agents.files.workspace import Workspaces, explained
from rota.agents.owner import Owner, acting_as
from rota.fs.listing import make_links_relative
from rota.fs.unpacking import CHUNK_BYTES
from rota.schemas.base.ids import Ref
from rota.schemas.http.outputs import LOOSE_FILES, Entry
from rota.schemas.messages.file_operations import (
    Evacuate,
    ExperimentFileOperation,
    RemoveFiles,
    SendFiles,
    UploadOutputs,
)
from rota.schemas.messages.orders import RunFileOperation
from rota.schemas.messages.reports import FileOperationDone, OutputsStored

log = logging.getLogger(__name__)

MAX_ERROR_CHARACTERS = 1000


@dataclass(frozen=True, slots=True)
class FileOperations:
    spaces: Workspaces
    outputs: Outputs
    owner_of: Callable[[str], Owner | None]
    report: Callable[[OutputsStored], None]
    """Any thread may call it."""

    def run(self, order: RunFileOperation, position: int) -> FileOperationDone:
        """Blocks, and never raises. Doing one twice does no harm. `position` is the journal's, as the node knows it."""
        try:
            with explained("handle the files"):
                return FileOperationDone(order.id, blob=self._run(order, position))
        except Exception as error:
            log.warning("Errand %s failed: %s", order.id, error, exc_info=not isinstance(error, FilesError))
            sentence = str(error).encode(errors="replace").decode()[:MAX_ERROR_CHARACTERS]
            return FileOperationDone(order.id, error=sentence or type(error).__name__)

    def _run(self, order: RunFileOperation, position: int) -> str | None:
        errand, spaces = order.errand, self.spaces
        if isinstance(errand, ExperimentFileOperation):
            return self._run_on_outputs(order.id, errand)
        if isinstance(errand, Evacuate):
            spaces.publish_all()
            with spaces.gateway.connection() as connection:
                evacuate(
                    connection, order.id, spaces.node, position, self.outputs, self.owner_of, self.report
                )
        elif errand.user:
            spaces.sync(errand.project, self.owner_of(errand.user))
        else:
            spaces.apply_removals(errand.project)
        return None

    def _run_on_outputs(self, id: str, errand: RemoveFiles | UploadOutputs | SendFiles) -> str | None:
        """`outputs` is the user's own text, so the folder is touched only with that user's rights."""
        spaces, owner = self.spaces, self.owner_of(errand.user)
        folder = self.outputs.folder(errand.experiment, errand.outputs, errand.submitted_at)
        if isinstance(errand, RemoveFiles):
            spaces.remove_code(errand.experiment)
            self.outputs.remove(errand.experiment, folder, owner)
            return None
        with spaces.gateway.connection() as connection:
            if isinstance(errand, SendFiles):
                return send_files(connection, errand.transfer, folder, owner)
            with tempfile.TemporaryFile(dir=spaces.root) as file:
                with acting_as(owner):
                    _pack(folder.find(), errand.jobs, file, f"{id} {spaces.node}")
                size_bytes = file.tell()
                file.seek(0)
                digest = hashlib.file_digest(file, "sha256").hexdigest()
                connection.upload(digest, file, size_bytes)
        return digest


def _pack(folder: Path, names: list[str], file: IO[bytes], mark: str) -> None:
    """A name is a job's, or a grid's for all of its jobs. Links are packed as links."""
    # Marked with the errand and the node, the blob is nobody else's: the gateway deletes it once fetched.
    with tarfile.open(fileobj=file, mode="w", pax_headers={"comment": mark}) as archive:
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
