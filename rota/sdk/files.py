"""Fetching outputs, and syncing a project's folders."""

import filecmp
import os
import tarfile
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from typing import IO, TYPE_CHECKING

from msgspec import Struct

from rota.schemas.manifest import Current
from rota.schemas.transfers import Collection, File, Source, SyncProgress, SyncRequest, SyncStarted
from rota.schemas.unpacking import UnsafeArchive, unpack
from rota.sdk.addresses import RefLike, experiment_path, name_part, ref_path
from rota.sdk.errors import Refused

if TYPE_CHECKING:
    from rota.sdk.client import Client


class Fetched(Struct):
    folder: str
    files: list[File] = []
    links_left_out: list[str] = []
    """Those that lead out of the folder, and so would mean something else on this machine."""
    missing: dict[str, str] = {}
    """By node, why its outputs did not come."""


class Synced(SyncProgress, kw_only=True):
    removed: int


def shipped_code(client: "Client", experiment: RefLike) -> Iterator[File]:
    return client.http.pages(f"/v1/{experiment_path(experiment)}/code", File)


def get_outputs(client: "Client", ref: RefLike, destination: str | Path | None = None) -> Fetched:
    """Copy a job's output folder into `destination`; for a grid or an experiment, a folder for each job.

    The default is `42/train.3` or `42` in the current folder. What a node cannot send is told in `missing`.
    """
    collection = client.http.call("POST", f"/v1/{ref_path(ref)}/outputs", Collection)
    top = Path(destination or Path(str(collection.experiment), collection.folder or ""))
    fetched = Fetched(os.path.abspath(top))
    for node in collection.away:
        fetched.missing[node] = f"Node {node} is away; start its agent, and ask again."
    if collection.sources:
        top.mkdir(parents=True, exist_ok=True)
    gathering = _Gathering(top, collection.folder)
    for source in collection.sources:
        try:
            _fetch(client, collection, source, gathering)
        except Refused as refusal:
            fetched.missing[source.node] = str(refusal)
        except UnsafeArchive as error:
            fetched.missing[source.node] = f"The outputs of {source.node} were refused, because {error}."
    fetched.files = [File(_text(path), size) for path, size in sorted(gathering.sizes.items())]
    fetched.links_left_out = sorted(set(map(_text, gathering.links_left_out)))
    return fetched


class _Gathering:
    """Merges the nodes' archives. Where two hold different files at one path, both are kept."""

    def __init__(self, top: Path, job: str | None) -> None:
        self.top = top
        self.sizes: dict[str, int] = {}
        self.links_left_out: list[str] = []
        self._job = job

    def add(self, source: Source, archive: IO[bytes]) -> None:
        superseded = set(source.superseded)
        doubles: dict[str, str] = {}

        def place(member: tarfile.TarInfo) -> str | None:
            first, _, rest = member.name.partition("/")
            path = member.name if self._job is None else rest if first == self._job else ""
            if not path or first in superseded:
                return None
            if member.issym() and _leaves(path, member.linkname):
                self.links_left_out.append(path)
                return None
            if path not in self.sizes or member.isdir():
                return path
            name = PurePosixPath(path)
            doubles[path] = str(name.with_stem(f"{name.stem}.from-{source.node}"))
            return doubles[path]

        self.sizes |= unpack(archive, self.top, rename=place)
        for path, double in doubles.items():
            if _same(self.top / path, self.top / double):
                (self.top / double).unlink()
                del self.sizes[double]


def _fetch(client: "Client", collection: Collection, source: Source, gathering: _Gathering) -> None:
    target = f"/v1/experiments/{collection.experiment}/outputs/{collection.errand}/{name_part(source.node)}"
    while True:
        with client.http.open("GET", target) as response:
            if response.status == HTTPStatus.OK:
                gathering.add(source, response)
            response.read()  # raises if it was cut short between two files
            if response.status == HTTPStatus.OK:
                return


def _leaves(path: str, target: str) -> bool:
    """A link may climb only at its start: after another link, `..` could lead anywhere."""
    parts = PurePosixPath(target).parts
    climbs = parts.count("..")
    return target.startswith("/") or climbs > path.count("/") or parts[:climbs] != ("..",) * climbs


def _same(one: Path, other: Path) -> bool:
    if one.is_symlink() or other.is_symlink():
        return one.is_symlink() and other.is_symlink() and one.readlink() == other.readlink()
    return filecmp.cmp(one, other, shallow=False)


def _text(path: str) -> str:
    return os.fsencode(path).decode(errors="replace")


def sync_project(client: "Client", project: str, remove: str | None = None) -> Synced:
    """Bring every node's copy of a project's folders into step, or remove a path from them all."""
    address = f"/v1/projects/{name_part(project)}/sync"
    before = client.http.call("GET", address, Current)
    synced = _sync_once(client, address, remove)
    if remove is None and client.http.call("GET", address, Current) != before:
        return _sync_once(client, address, None)  # so that the quicker nodes get what the slower published
    return synced


def _sync_once(client: "Client", address: str, remove: str | None) -> Synced:
    started = client.http.call("POST", address, SyncStarted, SyncRequest(remove and _text(remove)))
    while (now := client.http.call("GET", f"{address}/errands/{started.errand}", SyncProgress)).working:
        pass  # the gateway waits before it answers
    return Synced(done=now.done, working=[], away=now.away, failed=now.failed, removed=started.removed)
