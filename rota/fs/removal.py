"""Deleting what a job has written."""

import os
import shutil
from pathlib import Path


def remove_tree(path: Path) -> None:
    """Remove a folder, a file or a link, but never what a link points to. Read-only folders go too."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        path.chmod(0o700)
        for parent, folders, _ in os.walk(path):
            for folder in (Path(parent, name) for name in folders):
                if not folder.is_symlink():
                    folder.chmod(0o700)
        shutil.rmtree(path)
