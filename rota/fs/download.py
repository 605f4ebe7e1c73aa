"""Fetching jobs' files as a stream, and resuming it when it breaks. Nodes and the SDK both use this."""

import http.client
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from itertools import islice
from typing import Literal, Protocol

from msgspec.structs import replace

from rota.fs.frames import BadStream, End, Failed, Folder, Item, Missing, Reader, StreamCutShort
from rota.schemas.http.outputs import LOOSE_FILES, MAX_OUTPUT_FILES, FileRequest

MAX_TRIES_WITHOUT_PROGRESS = 5
RETRY_SECONDS = 0.25

OpenStream = Callable[[FileRequest], AbstractContextManager[Callable[[int], bytes]]]
"""Sends a request, and yields the response's `read1`. A broken connection must raise `StreamCutShort`."""


def response_reader(response: http.client.HTTPResponse) -> Callable[[int], bytes]:
    """The read function that an `OpenStream` gives for an HTTP response."""

    def read_some(length: int) -> bytes:
        try:
            return response.read1(length)
        except (OSError, http.client.HTTPException) as error:
            raise StreamCutShort(str(error) or type(error).__name__) from None

    return read_some


class Receiver(Protocol):
    """The consumer of one job's files in a file stream.

    `have` gives the bytes already received of each file by `file_key`, so that a transfer resumes. For each
    try, `begin` is called, then `receive` for each entry, and `finish` once the last entry has arrived.
    """

    def have(self) -> dict[str, int]: ...
    def begin(self) -> None: ...
    def receive(self, item: Item, reader: Reader) -> None: ...
    def finish(self) -> None: ...


class DownloadFailed(Exception):
    """Some jobs' files did not arrive. `cause` is as in the `Failed` frame: only `refused` is permanent."""

    def __init__(self, message: str, cause: Literal["away", "interrupted", "refused"]) -> None:
        super().__init__(message)
        self.cause = cause


class Download:
    """Downloads some jobs' files from one node, and resumes when the stream breaks."""

    def __init__(self, request: FileRequest, receivers: Mapping[str, Receiver]) -> None:
        """`receivers` has one for each job of the request, by name."""
        self._request = request
        self._pending = dict(receivers)
        self.arrived: set[str] = set()
        self.missing: set[str] = set()
        """Jobs whose files the sender does not have."""

    def run(self, open_stream: OpenStream) -> None:
        """Download until all jobs are done.

        Raises `DownloadFailed`, or OSError if the files cannot be written. Even then, `arrived` lists the
        jobs that are complete.
        """
        tries, best = 0, (0, 0)
        while self._pending:
            request = self._remaining()
            if (reached := (len(self.arrived), sum(request.have.values()))) > best:
                tries, best = 0, reached
            try:
                with open_stream(request) as read_some:
                    self._read(Reader(read_some))
            except BadStream as error:
                raise DownloadFailed(
                    f"The files from {request.node} were refused: {error}.", "refused"
                ) from None
            except StreamCutShort as error:
                if (tries := tries + 1) >= MAX_TRIES_WITHOUT_PROGRESS:
                    message = f"The transfer from {request.node} keeps failing: {error}."
                    raise DownloadFailed(message, "interrupted") from None
                time.sleep(RETRY_SECONDS * tries)

    def _remaining(self) -> FileRequest:
        have = (each for receiver in self._pending.values() for each in receiver.have().items())
        return replace(
            self._request,
            jobs=[each for each in self._request.jobs if each.job in self._pending],
            loose_files=LOOSE_FILES in self._pending,
            have=dict(islice(have, MAX_OUTPUT_FILES)),
        )

    def _read(self, reader: Reader) -> None:
        job: str | None = None
        while True:
            frame = reader.frame()
            if type(frame) is Item:
                if job is None:
                    raise BadStream("a file belongs to no job")
                self._pending[job].receive(frame, reader)
                continue
            if isinstance(frame, Failed):
                if frame.cause == "interrupted":
                    raise StreamCutShort(frame.message.rstrip("."))
                raise DownloadFailed(frame.message, frame.cause)
            if isinstance(frame, Folder | Missing | End) and job is not None:
                self._pending.pop(job).finish()
                self.arrived.add(job)
                job = None
            if isinstance(frame, End):
                if self._pending:
                    raise BadStream("some jobs were left out")
                return
            if isinstance(frame, Folder | Missing) and frame.job not in self._pending:
                raise BadStream("they are those of another job")
            if isinstance(frame, Folder):
                job = frame.job
                self._pending[job].begin()
            elif isinstance(frame, Missing):
                del self._pending[frame.job]
                self.missing.add(frame.job)
