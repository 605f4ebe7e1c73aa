"""The list of a project's synced files. It is a blob, and the journal says which one is current."""

import posixpath

from msgspec import Struct

from rota.schemas.base.bounds import Count, Digest
from rota.schemas.base.paths import is_inside

MAX_SYNCED_FILES = 200_000
MAX_MANIFEST_BYTES = 128 * 1024**2
MAX_REMOVALS = 10_000
MAX_FOLDERS = 100


class Version(Struct, frozen=True, gc=False, omit_defaults=True):
    """One version of a synced file. `digest` names the blob with its content."""

    digest: Digest
    size: Count
    executable: bool = False


class Shipped(Struct, gc=False):
    """The last version of a file that came with an experiment's code."""

    experiment: Count
    digest: Digest


class Manifest(Struct, tag="manifest.v1"):
    """The published state of a project's synced folders."""

    files: dict[str, Version] = {}
    """The current version of each file, by path, such as `data/train.csv`."""
    folders: dict[str, list[str]] = {}
    """Each synced folder with its ignore patterns, as given by the last job that published it."""
    shipped: dict[str, Shipped] = {}
    removals: dict[str, str] = {}
    """The id of each path's last removal, oldest first. A node carries out the removals that it has not yet seen."""
    publishers: dict[str, str] = {}
    """By path, the user who published each file's present version. Older agents drop this when they publish."""

    def __post_init__(self) -> None:
        for path in (*self.files, *self.folders, *self.removals):
            if not is_inside(path):
                raise ValueError(f"{path!r} is not a path inside the project")

    def put(self, path: str, version: Version, user: str | None) -> None:
        """Add or replace a file. Without a `user`, its publisher is unknown."""
        self.files[path] = version
        if user:
            self.publishers[path] = user
        else:
            self.publishers.pop(path, None)

    def move(self, path: str, to: str) -> None:
        self.put(to, self.files.pop(path), self.publishers.pop(path, None))

    def remove(self, path: str, removal: str) -> int:
        """Remove a file or a whole folder, and return the number of files removed."""
        before = len(self.files)
        self.files = {name: version for name, version in self.files.items() if not is_under(name, path)}
        self.shipped = {name: last for name, last in self.shipped.items() if not is_under(name, path)}
        self.publishers = {name: user for name, user in self.publishers.items() if name in self.files}
        earlier = [(name, last) for name, last in self.removals.items() if not is_under(name, path)]
        self.removals = dict([*earlier, (path, removal)][-MAX_REMOVALS:])
        return before - len(self.files)


class Publication(Struct):
    """A compare-and-swap: make `manifest` the current one, provided that the current one is still `base`."""

    base: Digest | None
    manifest: Digest


class Current(Struct):
    """The digest of a project's current manifest, or None if nothing has been published."""

    manifest: Digest | None


def is_under(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder + "/")


def check_path(text: str) -> str:
    """Normalize a path that a user typed, such as `./data/`. Raises ValueError if it leaves the project."""
    path = posixpath.normpath(text)
    if ".." in text.split("/") or not is_inside(path):
        raise ValueError(f"{text!r} is not a path inside the project; write it like data or data/old.csv")
    return path


def check_folders(folders: list[str]) -> list[str]:
    paths = list(dict.fromkeys(map(check_path, folders)))
    if not 0 < len(paths) <= MAX_FOLDERS:
        raise ValueError(f"name from 1 to {MAX_FOLDERS} folders")
    for inner in paths:
        for outer in paths:
            if inner != outer and is_under(inner, outer):
                raise ValueError(f"{inner!r} is inside {outer!r}; name only the outer one")
    return paths
