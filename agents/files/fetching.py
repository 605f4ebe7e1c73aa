"""Fetching other attempts' outputs: from this node's own disk, the blob store, or the node that has it."""

import errno
import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from rota.agents.files.folders import ExperimentFolder, Found, JobFolder, Source, borrowed_key, own_entries
from rota.agents.files.gateway_client import FilesError, GatewayConnection, GatewayRefused
from rota.fs.download import Download, DownloadFailed
from rota.fs.listing import Selection, make_links_relative, opened_folder
from rota.fs.receiving import FolderReceiver
from rota.fs.removal import remove_tree
from rota.schemas.http.outputs import Entry, FileRequest, JobAttempt, JobOutputs, Part

NO_HARD_LINK = (errno.EXDEV, errno.EPERM, errno.EMLINK, errno.EOPNOTSUPP, errno.ENOSYS)


@dataclass(slots=True)
class WantedPart:
    """The outputs that one attempt wrote on one node, where they are to go, and the result of fetching them."""

    outputs: JobOutputs
    part: Part
    origin: ExperimentFolder
    """Where the files would be if they had been written on this node."""
    target: JobFolder
    only: tuple[str, ...] = ()
    result: Literal["here", "fetched", "empty", "away", "gone"] | None = None
    """`away` means that their node cannot be reached now, and `gone` that they no longer exist."""
    found: Found | None = None

    @property
    def source(self) -> Source:
        return Source(self.outputs.attempt, self.part.node)

    @property
    def is_obtained(self) -> bool:
        return self.result in ("here", "fetched", "empty")


class Fetcher:
    """Downloads outputs into drafts, which are temporary folders. Use it on one thread, as the job's account."""

    def __init__(
        self, connection: GatewayConnection, node: str, progress: Callable[[int], None], position: int = 0
    ) -> None:
        """`progress` is told of bytes received. A gateway answers only once it has read the journal to `position`."""
        self._connection = connection
        self._node = node
        self._progress = progress
        self._position = position
        self._drafts: dict[Path, Path] = {}
        """The drafts made in the current `drafting` block, each with the folder that it will replace."""

    @contextmanager
    def drafting(self, is_cancelled: Callable[[], bool]) -> Iterator[None]:
        """If the block fails and no later try would resume its downloads, delete its drafts to free the disk.

        Enter it while holding the lock that keeps other threads out of those drafts.
        """
        self._drafts = {}
        try:
            yield
        except Exception as error:
            is_refused = isinstance(error, DownloadFailed) and error.cause == "refused"
            if is_refused or isinstance(error, OSError) or is_cancelled():
                for draft in self._drafts:
                    remove_tree(draft)
            if isinstance(error, OSError) and error.filename:
                error.filename = self._final_path(Path(os.fsdecode(error.filename)))
            raise

    def _final_path(self, path: Path) -> str:
        """The path that a file in a draft would have had in the end, which is the one that users know."""
        for draft, folder in self._drafts.items():
            if path.is_relative_to(draft):
                return str(folder / path.relative_to(draft))
        return str(path)

    def find_locally(self, wanted: WantedPart) -> None:
        """Set `wanted.result` if no transfer is needed, because the files are on this node or there are none."""
        part, origin = wanted.part, wanted.origin
        if part.node == self._node or origin.is_used_by(part.node):
            try:
                wanted.found = origin.job(wanted.outputs.job).find(wanted.outputs.attempt)
                if wanted.found and origin is not wanted.target.experiment:
                    os.listdir(wanted.found.path)
            except PermissionError:
                # The files are another account's. They are fetched through the gateway, which checks access.
                wanted.found = None
        wanted.result = "here" if wanted.found else "empty" if part.files == 0 else None

    def fetch(self, wanted: Iterable[WantedPart]) -> None:
        """Download the parts that have no result yet, from the blob store or else from their node.

        Raises `DownloadFailed` or `FilesError` if a transfer fails, and OSError if this node's disk does.
        """
        pending = [each for each in wanted if each.result is None]
        self._download([each for each in pending if each.part.stored == "final"], stored=True)
        self._download(
            [each for each in pending if not each.result and each.part.node_state == "up"], stored=False
        )
        for each in pending:
            if each.result is None and each.part.node_state in ("unreachable", "lost"):
                each.result = "away"
            each.result = each.result or "gone"

    def fetch_periodic(self, wanted: Iterable[WantedPart]) -> None:
        """For parts that could not be obtained, download the copies that `persist` stored while they ran."""
        self._download(
            [each for each in wanted if not each.is_obtained and each.part.stored == "periodic"], True
        )

    def _download(self, wanted: list[WantedPart], stored: bool) -> None:
        batches: dict[tuple[int, str, tuple[str, ...]], list[WantedPart]] = defaultdict(list)
        for each in wanted:
            batches[each.outputs.experiment, each.part.node, each.only].append(each)
        for (experiment, node, only), batch in batches.items():
            drafts = {each.outputs.job: _draft(each, stored) for each in batch}
            self._drafts |= {drafts[each.outputs.job]: each.target.path for each in batch}
            jobs = [JobAttempt(each.outputs.job, each.outputs.attempt) for each in batch]
            download = Download(
                FileRequest(node=node, jobs=jobs, stored=stored, only=list(only)),
                {job: FolderReceiver(job, draft, self._progress) for job, draft in drafts.items()},
            )
            is_away = self._run(download, experiment)
            for each in batch:
                if each.outputs.job in download.arrived:
                    each.result, each.found = "fetched", Found(drafts[each.outputs.job], set())
                elif is_away and each.outputs.job not in download.missing:
                    each.result = "away"

    def _run(self, download: Download, experiment: int) -> bool:
        """Run the download. Returns True if the sending node could not be reached."""
        try:
            download.run(partial(self._connection.open_files, experiment, self._position))
        except DownloadFailed as failure:
            if failure.cause != "away":
                raise
            return True
        except GatewayRefused as refusal:
            raise FilesError(f"its inputs cannot be fetched. {refusal}") from None
        return False


def assemble(target: JobFolder, own: list[WantedPart], borrowed: list[WantedPart]) -> tuple[Path, set[str]]:
    """Merge obtained parts into one draft. Where several parts have a file of the same path, the first wins.

    Returns the draft, and the keys of the files that came from the `borrowed` parts.
    """
    parts = [each for each in own if each.found]
    if parts and parts[0].result == "fetched" and parts[0].found:
        draft = parts[0].found.path
    else:
        remove_tree(draft := target.experiment.records / f"draft-{target.name}")
        draft.mkdir()
    for part in parts:
        merge(part, draft)
    return draft, {borrowed_key(entry) for part in borrowed for entry in merge(part, draft)}


def merge(wanted: WantedPart, into: Path) -> list[Entry]:
    """Add a part's files where `into` has none of that name, and return those. No link is followed."""
    if wanted.found is None or wanted.found.path == into:
        return []
    with opened_folder(wanted.found.path) as folder:
        entries = [] if folder is None else own_entries(folder, wanted.found.borrowed)
    if wanted.result == "here":
        make_links_relative(entries, wanted.origin.path, wanted.outputs.job)
        entries = Selection(wanted.only).narrow(entries)
    added, folders = [], {b""}
    for entry in entries:
        if entry.path.rpartition(b"/")[0] not in folders:
            continue
        source, target = (os.path.join(os.fsencode(top), entry.path) for top in (wanted.found.path, into))
        if entry.kind == "folder":
            if not os.path.lexists(target):
                os.mkdir(target, entry.mode | 0o700)
            if os.path.isdir(target) and not os.path.islink(target):
                folders.add(entry.path)
        elif not os.path.lexists(target):
            os.symlink(entry.target, target) if entry.kind == "link" else _link_or_copy(source, target)
            added.append(entry)
    if wanted.result == "fetched":
        remove_tree(wanted.found.path)
    return added


def _link_or_copy(source: bytes, target: bytes) -> None:
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError as error:
        if error.errno not in NO_HARD_LINK:
            raise
        try:
            shutil.copy2(os.fsdecode(source), os.fsdecode(target), follow_symlinks=False)
        except OSError:
            Path(os.fsdecode(target)).unlink(missing_ok=True)
            raise


def _draft(wanted: WantedPart, stored: bool) -> Path:
    """The folder to download a part into. Every try uses the same, so a transfer resumes after an agent's restart."""
    origin = "stored" if stored else "node"
    name = f"draft-{wanted.target.name}-{wanted.outputs.attempt}-{wanted.part.ranks[0]}-{origin}"
    return wanted.target.experiment.records / name
