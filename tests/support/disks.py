"""Small file systems, for tests that fill a disk."""

import subprocess
from contextlib import contextmanager

from tests.support.privileges import require_root


def mount_small_disk(folder, megabytes, *options):
    """Mount a tmpfs and leave it, as in a mount namespace that ends with the run. `options` are those of mount."""
    folder.mkdir(parents=True, exist_ok=True)
    flags = ",".join((f"size={megabytes}m", *options))
    subprocess.run(["mount", "-t", "tmpfs", "-o", flags, "tmpfs", folder], check=True)


@contextmanager
def small_disk(folder, megabytes, *options):
    require_root()
    mount_small_disk(folder, megabytes, *options)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)
