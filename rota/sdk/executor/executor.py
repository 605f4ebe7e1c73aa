"""`Executor`, the `concurrent.futures` interface to a cluster."""

import atexit
import concurrent.futures
import io
import marshal
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from types import CodeType
from typing import Any, ParamSpec, TypeVar

import cloudpickle

from rota.schemas.base.units import format_size
from rota.schemas.http.attachments import MAX_ATTACHMENT_BYTES
from rota.sdk.client import Client
from rota.sdk.executor.dispatcher import Dispatcher
from rota.sdk.executor.futures import CallFailed, Chunk, JobFuture, Returned
from rota.sdk.executor.submitting import Submitter

P = ParamSpec("P")
T = TypeVar("T")

MAX_CALL_BYTES = MAX_ATTACHMENT_BYTES - (1 << 20)
MAX_MAP_JOBS = 1_000_000


class Executor(concurrent.futures.Executor):
    """Runs Python functions as jobs, with the keys of a job: `Executor(gpus=1, memory="8G", retries=1)`.

    It also takes an experiment's keys, such as `name`, `project` and `code`.
    """

    def __init__(self, *, client: Client | None = None, **job_keys: object) -> None:
        """Raises `Refused` for an invalid key, and as `Client` does. Nothing is sent before the first call."""
        submitter = Submitter(job_keys)
        self._dispatcher = Dispatcher(client or Client(), submitter)
        self._lock = threading.Lock()
        self._is_shut_down = False
        self._futures: weakref.WeakSet[JobFuture[Any]] = weakref.WeakSet()
        weakref.finalize(self, self._dispatcher.close).atexit = False
        _unfinished.add(self._dispatcher)

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> JobFuture[T]:
        """Run `fn(*args, **kwargs)` as a job. Calls made in quick succession share one experiment.

        The future raises the function's own exception, with the remote traceback as its cause; `CallFailed` if
        the job gave no result; and the errors of `Client.submit`.
        """
        future: JobFuture[T] = JobFuture()
        try:
            chunk = _chunk(fn, _dumps(fn, "The function"), [(args, kwargs)], future, _deliver_one)
        except CallFailed as error:
            future.set_exception(error)
            return future
        dispatcher = self._dispatcher
        future.add_done_callback(lambda done: dispatcher.forward_cancels() if done.cancelled() else None)
        with self._lock:
            self._admit([future])
            dispatcher.add_call(chunk)
        return future

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
    ) -> Iterator[T]:
        """Run the calls as one grid, `chunksize` to a job, and yield their results in order.

        Raises `CallFailed` at once for what cannot be pickled. Iterating raises as a future does. After an
        exception, a timeout or closing the iterator, the jobs that are left are cancelled.
        """
        if chunksize < 1:
            raise ValueError("chunksize must be at least 1.")
        deadline = None if timeout is None else time.monotonic() + timeout
        function, calls = _dumps(fn, "The function"), zip(*iterables, strict=False)
        chunks: list[Chunk] = []
        while some := [(args, _NO_KEYWORDS) for args in islice(calls, chunksize)]:
            if len(chunks) == MAX_MAP_JOBS:
                raise ValueError(f"A map can have {MAX_MAP_JOBS:,} jobs; raise chunksize.")
            chunks.append(_chunk(fn, function, some, JobFuture(), JobFuture.set_result))
        with self._lock:
            self._admit(chunk.future for chunk in chunks)
            self._dispatcher.add_grid(chunks)
        return _results(self._dispatcher, deque(chunk.future for chunk in chunks), deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Accept no more calls. `cancel_futures` cancels those that have not started; Ctrl-C cancels them all."""
        with self._lock:
            self._is_shut_down = True
        if cancel_futures:
            for future in list(self._futures):
                future.cancel()
            self._dispatcher.forward_cancels()
        self._dispatcher.close()
        if wait:
            _wait_for(self._dispatcher)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is KeyboardInterrupt:
            self._dispatcher.abandon()
        self.shutdown()

    def _admit(self, futures: Iterable[JobFuture[Any]]) -> None:
        if self._is_shut_down:
            raise RuntimeError("This executor has been shut down, and takes no more calls.")
        self._futures.update(futures)


_NO_KEYWORDS: dict[str, object] = {}
_unfinished: weakref.WeakSet[Dispatcher] = weakref.WeakSet()
"""The dispatchers whose threads still run. As with the standard executors, Python's exit waits for their calls."""


@atexit.register
def _wait_for_all() -> None:
    for dispatcher in list(_unfinished):
        dispatcher.close()
        _wait_for(dispatcher)


def _wait_for(dispatcher: Dispatcher) -> None:
    try:
        dispatcher.join()
    except KeyboardInterrupt:
        dispatcher.abandon()
        dispatcher.join()
        raise


def _results(
    dispatcher: Dispatcher, futures: deque[JobFuture[Returned]], deadline: float | None
) -> Iterator[Any]:
    try:
        while futures:
            values, error = futures[0].result(None if deadline is None else deadline - time.monotonic())
            futures.popleft()
            yield from values
            if error is not None:
                raise error
    finally:
        if futures:
            dispatcher.abandon(futures[0])


def _deliver_one(future: JobFuture[Any], returned: Returned) -> None:
    if returned.error is None:
        future.set_result(returned.values[0])
    else:
        future.set_exception(returned.error)


def _chunk(
    fn: object,
    function: bytes,
    calls: object,
    future: JobFuture[Any],
    deliver: Callable[[JobFuture[Any], Returned], None],
) -> Chunk:
    arguments = _dumps(calls, "An argument")
    if (size := len(function) + len(arguments)) > MAX_CALL_BYTES:
        raise CallFailed(
            f"A job's function and arguments come to {format_size(size)}, and must be under 1 GiB; "
            "pass the name of a file instead."
        )
    name = str(getattr(getattr(fn, "func", fn), "__name__", type(fn).__name__))
    return Chunk(name[:100], function, arguments, future, deliver)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: object) -> Any:
        """Keep a function's file name, which cloudpickle drops, for the remote traceback."""
        if isinstance(value, CodeType):
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def _dumps(value: object, what: str) -> bytes:
    try:
        _Pickler(buffer := io.BytesIO()).dump(value)
        return buffer.getvalue()
    except Exception as error:
        raise CallFailed(f"{what} cannot be pickled ({type(error).__name__}: {error}).") from error
