"""Listing and fetching jobs' outputs, from whichever nodes hold them or from the blob store."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from rota.fs.frames import Item, Reader
from rota.schemas.http.transfers import File
from rota.schemas.views import timestamp
from rota.sdk.addresses import RefLike
from rota.sdk.output_destination import Destination, Progress
from rota.sdk.output_sources import OutputSources, WantedPart

if TYPE_CHECKING:
    from rota.sdk.client import Client


class Fetched(Struct):
    """What `get_outputs` wrote, and what it could not get."""

    folder: str
    files: list[File] = []
    links_left_out: list[str] = []
    """Symbolic links that were skipped because they point outside the folder."""
    missing: dict[str, str] = {}
    """For each node whose outputs could not be fetched, the reason."""
    notes: list[str] = []
    """A message for each job whose outputs came from an older copy or an earlier attempt."""


class OutputFile(Struct, kw_only=True):
    """A file or a link among a job's outputs."""

    path: str
    """The path that `get_outputs` would write: relative to the job's folder, or `JOB/…` for several jobs."""
    size: int
    job: str
    attempt: int
    node: str
    source: Literal["node", "store"]
    modified_at: str | None
    link: str | None = None
    """Where a symbolic link points."""


class Listing(Struct):
    """The files that `list_outputs` found, and the nodes that it could not list."""

    files: list[OutputFile] = []
    missing: dict[str, str] = {}
    """For each node whose outputs could not be listed, the reason."""
    notes: list[str] = []


def get_outputs(
    client: "Client",
    ref: RefLike,
    destination: str | Path | None = None,
    *,
    only: str | Sequence[str] = (),
    attempt: int | None = None,
    progress: Progress | None = None,
) -> Fetched:
    """Copy a job's output folder into `destination`; for a grid or an experiment, a folder for each job.

    The default is `42/train.3` or `42` in the current folder. `only` takes glob patterns, within each job's
    folder. Nodes that fail to send are listed in `missing`. Repeating an interrupted call resumes it.
    Raises `Refused` if nothing has started, and OSError if the files cannot be written.
    """
    sources = OutputSources(client, ref, only, attempt)
    top = Path(destination or Path(str(sources.experiment), sources.single_job or ""))
    top.mkdir(parents=True, exist_ok=True)
    with Destination(top, sources, progress) as place:
        sources.read(place.receiver, content=True)
    files = [File(_text(path), size) for path, size in sorted(place.sizes.items())]
    left_out = sorted(set(map(_text, place.links_left_out)))
    return Fetched(os.path.abspath(top), files, left_out, sources.missing, sources.notes)


def list_outputs(
    client: "Client", ref: RefLike, *, only: str | Sequence[str] = (), attempt: int | None = None
) -> Listing:
    """List the files that `get_outputs` would fetch. Raises `Refused` if nothing has started."""
    sources, listers = OutputSources(client, ref, only, attempt), []

    def lister(wanted: WantedPart, stored: bool) -> _Lister:
        listers.append(_Lister(wanted, sources.prefix(wanted.job), stored))
        return listers[-1]

    sources.read(lister, content=False)
    files = [file for each in listers if each.is_whole for file in each.files]
    return Listing(sorted(files, key=lambda file: file.path), sources.missing, sources.notes)


class _Lister:
    """A receiver of a file stream that records the entries and writes nothing."""

    def __init__(self, wanted: WantedPart, prefix: str, stored: bool) -> None:
        self.files: list[OutputFile] = []
        self.is_whole = False
        self._wanted = wanted
        self._prefix = prefix
        self._stored = stored

    def have(self) -> dict[str, int]:
        return {}

    def begin(self) -> None:
        self.files = []

    def receive(self, item: Item, reader: Reader) -> None:
        entry, wanted = item.entry, self._wanted
        if entry.kind == "file":
            reader.exactly(1)
        if entry.kind != "folder":
            listed = OutputFile(
                path=self._prefix + entry.path.decode(errors="replace"),
                size=entry.size,
                job=wanted.job,
                attempt=wanted.attempt,
                node=wanted.part.node,
                source="store" if self._stored else "node",
                modified_at=timestamp(max(0, entry.mtime_ns) / 1e9) if entry.kind == "file" else None,
                link=entry.target.decode(errors="replace") or None,
            )
            self.files.append(listed)

    def finish(self) -> None:
        self.is_whole = True


def _text(path: str) -> str:
    return os.fsencode(path).decode(errors="replace")
