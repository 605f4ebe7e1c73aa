"""Unpack the archive that Docker makes of a file or a folder in a container. Callers act as the job's account."""

import contextlib
import os
import tarfile
import tempfile
from pathlib import Path

from rota.fs.removal import remove_tree


def extract(tar: tarfile.TarFile, path: Path, keep_links: bool = False) -> None:
    """Unpack an archive over `path`, writing nothing outside it.

    Symlinks that point outside are dropped. With `keep_links` they are created last instead, so that no file is
    written through one.
    """
    links = []

    def safe(entry: tarfile.TarInfo, folder: str) -> tarfile.TarInfo | None:
        if Path(entry.name).parts[0] != path.name:
            return None
        try:
            return tarfile.data_filter(entry, folder)
        except (tarfile.AbsoluteLinkError, tarfile.LinkOutsideDestinationError):
            if keep_links and entry.issym():
                links.append(entry)
        except tarfile.FilterError:
            pass
        return None

    tar.extractall(path.parent, filter=safe)
    top = path.parent.resolve() / path.name
    for entry in links:
        place = path.parent / entry.name
        if place.parent.resolve().is_relative_to(top):
            remove_tree(place)
            place.symlink_to(entry.linkname)


def replace_folder(tar: tarfile.TarFile, path: Path) -> None:
    """Replace the folder `path` with the archive's contents. If unpacking fails, the folder is unchanged."""
    with tempfile.TemporaryDirectory(prefix=".rota-copy-", dir=path.parent) as scratch:
        draft = Path(scratch, path.name)
        extract(tar, draft, keep_links=True)
        if draft.is_dir() and not draft.is_symlink():
            with contextlib.suppress(FileNotFoundError):
                os.rename(path, f"{draft}.old")
            draft.rename(path)
