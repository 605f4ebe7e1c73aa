"""The future of one job, and how the job's end becomes its result."""

import json
import pickle
import tempfile
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from rota.sdk.client import Client
from rota.sdk.errors import Refused, RotaError
from rota.sdk.executor.runner import RESULT_FILE
from rota.sdk.outputs import get_outputs

T = TypeVar("T")

LAST_LINES = 10


class CallFailed(RotaError):
    """A call gave neither a result nor an exception of its own: its job was killed, or something cannot be pickled."""


class RemoteTraceback(Exception):
    """The cause of an exception that a function raised on a node. Its text is the traceback there."""


class JobFuture(Future[T]):
    """A future whose call runs as a job. It can be cancelled until that job starts."""

    job: str | None = None
    """The job's reference, such as `42/call.3`, once it is submitted."""
    _has_left_pending = False

    def leave_pending(self) -> None:
        """Become running, or wake those who wait for a cancelled future. Only the first call has an effect."""
        if not self._has_left_pending:
            self._has_left_pending = True
            self.set_running_or_notify_cancel()


class Returned(NamedTuple):
    """What a job's calls returned, up to the first that failed, and that one's exception."""

    values: list[Any]
    error: BaseException | None = None


class Chunk(NamedTuple):
    """The work of one job: a pickled function, and a pickled list of `(args, kwargs)` to call it with."""

    name: str
    function: bytes
    arguments: bytes
    future: JobFuture[Any]
    deliver: Callable[[JobFuture[Any], Returned], None]


def collect(client: Client, job: str, state: str) -> Returned:
    """Fetch and unpickle what an ended job returned, or say why it returned nothing."""
    if state == "cancelled":
        return Returned([], CancelledError(f"{job} was cancelled."))
    if state == "failed" and client.job(job).reason != "exit":
        return Returned([], _no_result(client, job, {}))  # a result file may be an earlier attempt's
    missing: dict[str, str] = {}
    with tempfile.TemporaryDirectory() as folder:
        with suppress(Refused):  # it never started
            missing = get_outputs(client, job, folder, only=RESULT_FILE).missing
        if (path := Path(folder, RESULT_FILE)).exists():
            return _read(job, path)
    return Returned([], _no_result(client, job, missing))


def _read(job: str, path: Path) -> Returned:
    values: list[Any] = []
    error: BaseException | None = None
    with path.open("rb") as file:
        header = json.loads(file.readline())
        try:
            if "problem" in header:
                error = CallFailed(f"{job} failed: {header['problem']}.")
            else:
                values = pickle.load(file)
                error = pickle.load(file) if "traceback" in header else None
        except Exception as cause:
            what = "exception" if "traceback" in header else "result"
            error = CallFailed(
                f"The {what} of {job} cannot be unpickled here ({type(cause).__name__}: {cause})."
            )
    if error is not None and "traceback" in header:
        error.__cause__ = RemoteTraceback(f"in {job}\n{header['traceback'].rstrip()}")
    return Returned(values, error)


def _no_result(client: Client, ref: str, missing: dict[str, str]) -> CallFailed:
    if missing:
        return CallFailed(f"The result of {ref} cannot be fetched. {' '.join(missing.values())}")
    job, output = client.job(ref), b""
    code = "" if job.exit_code is None else f", exit code {job.exit_code}"
    cause = job.message.rstrip(".") or f"{job.reason or job.state}{code}"
    with suppress(Refused):
        output = b"".join(client.logs(ref, tail=LAST_LINES))[-4096:]
    ending = f" Its output ends:\n{output.decode(errors='replace').rstrip()}" if output.strip() else ""
    return CallFailed(f"{ref} ended without a result ({cause}).{ending}")
