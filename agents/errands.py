"""Errands: removing an experiment's files, sending its outputs, and syncing a project by hand."""

import hashlib
import logging
import os
import stat
import tarfile
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

from rota.agents.gateway import FilesError
from rota.agents.mirror import remove_tree
from rota.agents.owner import Owner, acting_as
from rota.agents.workspace import Workspaces, explained
from rota.schemas.errands import RemoveFiles, SyncFolders, UploadOutputs
from rota.schemas.ids import Ref
from rota.schemas.orders import RunErrand
from rota.schemas.reports import ErrandDone
from rota.schemas.unpacking import CHUNK_BYTES

log = logging.getLogger(__name__)

MAX_ERROR_CHARACTERS = 1000

OwnerOf = Callable[[str], Owner | None]


def run_errand(order: RunErrand, spaces: Workspaces, outputs: Path, owner_of: OwnerOf) -> ErrandDone:
    """Blocks, and never raises. Doing one twice does no harm."""
    try:
        with explained("handle the files"):
            return ErrandDone(order.id, blob=_run(order, spaces, outputs, owner_of))
    except Exception as error:
        log.warning("Errand %s failed: %s", order.id, error, exc_info=not isinstance(error, FilesError))
        sentence = str(error).encode(errors="replace").decode()[:MAX_ERROR_CHARACTERS]
        return ErrandDone(order.id, error=sentence or type(error).__name__)


def _run(order: RunErrand, spaces: Workspaces, outputs: Path, owner_of: OwnerOf) -> str | None:
    errand = order.errand
    if isinstance(errand, SyncFolders):
        if errand.user:
            spaces.sync(errand.project, owner_of(errand.user))
        else:
            spaces.apply_removals(errand.project)
        return None
    if not isinstance(errand, RemoveFiles | UploadOutputs):
        raise FilesError("This agent cannot do that: upgrade it.")
    # `outputs` is the user's own text, so the folder is touched only with that user's rights.
    folder = Path(errand.outputs or outputs, str(errand.experiment))
    if isinstance(errand, RemoveFiles):
        spaces.remove_code(errand.experiment)
        with acting_as(owner_of(errand.user)):
            _remove_outputs(folder)
        return None
    return _upload(order.id, errand, folder, spaces, owner_of(errand.user))


def _remove_outputs(folder: Path) -> None:
    try:
        remove_tree(folder)
    except PermissionError:
        # The account owns the folder but not the one above, so it can only empty it.
        if folder.is_symlink() or any(folder.iterdir()):
            raise


def _upload(id: str, errand: UploadOutputs, folder: Path, spaces: Workspaces, owner: Owner | None) -> str:
    spaces.root.mkdir(parents=True, exist_ok=True)
    with spaces.gateway.visit() as visit, tempfile.TemporaryFile(dir=spaces.root) as file:
        with acting_as(owner):
            _pack(folder, errand.jobs, file, f"{id} {spaces.node}")
        size_bytes = file.tell()
        file.seek(0)
        digest = hashlib.file_digest(file, "sha256").hexdigest()
        visit.upload(digest, file, size_bytes)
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
            member.type, member.linkname = tarfile.SYMTYPE, os.readlink(folder / path)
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
