"""Locate jobs' outputs, and download each from the blob store or from the node that has it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from rota.fs.download import Download, DownloadFailed, Receiver, response_reader
from rota.schemas.base import codec
from rota.schemas.base.ids import Ref
from rota.schemas.base.units import listed
from rota.schemas.http.outputs import (
    LOOSE_FILES,
    MAX_JOBS_PER_REQUEST,
    FileRequest,
    JobAttempt,
    JobOutputs,
    Part,
)
from rota.schemas.spec.search import BEST_SUFFIX
from rota.sdk.addresses import RefLike, ref_path, split_ref
from rota.sdk.errors import Refused

if TYPE_CHECKING:
    from rota.sdk.client import Client


class WantedPart(NamedTuple):
    """A part to download: the outputs that one attempt of a job wrote on one node."""

    job: str
    attempt: int
    part: Part


class OutputSources:
    """The locations of the outputs of a job, grid or experiment. Raises `Refused` if no job has started."""

    def __init__(
        self, client: "Client", ref: RefLike, only: str | Sequence[str], attempt: int | None
    ) -> None:
        self._http = client.http
        self.only = [only] if isinstance(only, str) else list(only)
        self._attempt = attempt
        self.jobs = list(client.http.pages(f"/v1/{ref_path(ref)}/locations", JobOutputs, attempt=attempt))
        if not self.jobs and attempt is not None:
            raise Refused(f"{ref} has no attempt {attempt} that started; `rota show {ref}` lists them.", 404)
        if not self.jobs:
            raise Refused(f"{ref} has not started, so it has no outputs; `rota why {ref}` says why.", 409)
        self.experiment, named = self.jobs[0].experiment, split_ref(ref)[1]
        first = Ref.of(0, self.jobs[0].job)
        is_single = named and (Ref.of(0, named).cell == first.cell or named == f"{first.group}{BEST_SUFFIX}")
        self.single_job = self.jobs[0].job if is_single else None
        self._has_loose_files = not named and attempt is None
        self.missing: dict[str, str] = {}
        self.notes: list[str] = []
        if expired := [job for job in self.jobs if job.expired_at]:
            self.jobs = [job for job in self.jobs if not job.expired_at]
            names = listed(f"{self.experiment}/{job.job}" for job in expired)
            message = f"The outputs of {names} expired at {str(expired[0].expired_at)[:19]}Z"
            if not self.jobs:
                raise Refused(f"{message}; `rota rerun {self.experiment}` makes them again.", 410)
            self.notes.append(f"{message}.")

    def prefix(self, job: str) -> str:
        return "" if self.single_job or job == LOOSE_FILES else f"{job}/"

    @property
    def total_bytes(self) -> int | None:
        sizes = [part.size for job in self.jobs for part in job.parts]
        return None if None in sizes or self.only else sum(filter(None, sizes))

    def read(self, receiver: Callable[[WantedPart, bool], Receiver], content: bool) -> None:
        """Download every part into the receiver made for it. A gang's parts are read in rank order."""
        pull = partial(self._pull, receiver, content)
        for number in range(max(len(job.parts) for job in self.jobs)):
            wanted = [
                WantedPart(job.job, job.attempt, job.parts[number]) for job in self.jobs if job.parts[number:]
            ]
            for each in wanted:
                if each.part.files == 0:
                    empty = receiver(each, False)
                    empty.begin()
                    empty.finish()
            self._read_parts([each for each in wanted if each.part.files != 0], pull)
        if self._has_loose_files:
            for part in {part.node: part for job in self.jobs for part in job.parts}.values():
                loose = [WantedPart(LOOSE_FILES, 1, part)]
                pull(loose, part.node_state != "up", {})

    def _read_parts(self, wanted: list[WantedPart], pull: "_Pull") -> None:
        causes: dict[str, str] = {}
        rest = [each for each in wanted if each.part.stored != "final"]
        rest += pull([each for each in wanted if each.part.stored == "final"], True, causes)
        on_node = {
            each.job for each in rest if each.part.node_state == "up" and not self._is_overwritten(each)
        }
        rest = [each for each in rest if each.job not in on_node] + pull(
            [each for each in rest if each.job in on_node], False, causes
        )
        for each in rest:
            job, part = f"{self.experiment}/{each.job}", each.part
            if part.stored == "periodic" and not pull([each], True, causes):
                self.notes.append(
                    f"{job} comes from the last copy that was stored while it ran on {part.node}."
                )
            elif part.lost and self._attempt is None and (earlier := self._earlier(each)):
                self.notes.append(
                    f"Attempt {each.attempt} of {job} was lost; these are an earlier one's files."
                )
                self._read_parts([earlier], pull)
            else:
                self.missing.setdefault(part.node, causes.get(part.node) or self._missing_reason(each))

    def _is_overwritten(self, wanted: WantedPart) -> bool:
        return self._attempt is not None and wanted.part.overwritten

    def _earlier(self, later: WantedPart) -> WantedPart | None:
        path = f"/v1/{ref_path(f'{self.experiment}/{later.job}')}/locations"
        for found in self._http.pages(path, JobOutputs, before=later.attempt):
            for part in found.parts:
                if later.part.ranks[0] in part.ranks and part.files != 0:
                    return WantedPart(later.job, found.attempt, part)
        return None

    def _missing_reason(self, wanted: WantedPart) -> str:
        job, part = f"{self.experiment}/{wanted.job}", wanted.part
        if self._is_overwritten(wanted):
            return f"A later attempt of {job} went on in the folder of attempt {wanted.attempt}; `persist` keeps each."
        if part.node_state == "removed":
            return f"Node {part.node} was removed, and the outputs of {job} went with it."
        if part.node_state != "up":
            return f"Node {part.node} is away; start its agent, and ask again."
        return f"Node {part.node} no longer has what attempt {wanted.attempt} of {job} wrote."

    def _pull(
        self,
        receiver: Callable[[WantedPart, bool], Receiver],
        content: bool,
        wanted: list[WantedPart],
        stored: bool,
        causes: dict[str, str],
    ) -> list[WantedPart]:
        """Download parts, and return those that did not arrive. `causes` gets each failed node's error."""
        by_node, left = defaultdict(list), []
        for each in wanted:
            by_node[each.part.node].append(each)
        for node, parts in by_node.items():
            asked = FileRequest(node=node, jobs=[], stored=stored, only=self.only, content=content)
            remaining = iter(parts)
            while batch := list(islice(remaining, MAX_JOBS_PER_REQUEST)):
                jobs = [JobAttempt(each.job, each.attempt) for each in batch if each.job != LOOSE_FILES]
                request = replace(asked, jobs=jobs, exact=self._attempt is not None)
                download = Download(request, {each.job: receiver(each, stored) for each in batch})
                try:
                    download.run(self._open)
                except DownloadFailed as failure:
                    causes[node] = str(failure)
                left += [each for each in batch if each.job not in download.arrived]
        return left

    @contextmanager
    def _open(self, request: FileRequest) -> Iterator[Callable[[int], bytes]]:
        with self._http.open(
            "POST", f"/v1/experiments/{self.experiment}/files", codec.encode(request)
        ) as response:
            yield response_reader(response)


_Pull = Callable[[list[WantedPart], bool, dict[str, str]], list[WantedPart]]
