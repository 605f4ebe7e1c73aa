"""Worker processes, for work that would block the event loop: replays, and very large requests.

A worker is started when needed and ends when idle, or as soon as its gateway has gone.
"""

import asyncio
import gc
import os
import pickle
import signal
import struct
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import ParamSpec, TypeVar

from rota.api.problems import Problem

P = ParamSpec("P")
T = TypeVar("T")

MAX_WORKERS = 3
MAX_WAITING = 64
NICENESS = 10
"""One user's heavy request yields the CPU to the gateway's loop, and to a scheduler on the same machine."""
IDLE_SECONDS = 60.0
ABANDONED_SECONDS = 0.5
"""How long a worker may go on with a cancelled call before it is killed. Starting another costs about as much."""

_LENGTH = struct.Struct("!Q")

Worker = asyncio.subprocess.Process


class Workers:
    """A bounded pool of worker processes, which exchange pickled calls and results over pipes."""

    def __init__(self) -> None:
        self._slots = asyncio.Semaphore(MAX_WORKERS)
        self._idle: dict[Worker, asyncio.TimerHandle] = {}
        self._waiting = 0

    @property
    def requests(self) -> int:
        """The number of calls that are running, or waiting for a worker."""
        return self._waiting

    async def run(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Call a module-level function in a worker. What it raises is raised here."""
        if self._waiting >= MAX_WAITING:
            raise Problem(503, "Too many replays are waiting; try again shortly.", {"Retry-After": "2"})
        self._waiting += 1
        try:
            async with self._slots:
                succeeded, value = pickle.loads(await self._call(pickle.dumps((function, args, kwargs))))
        finally:
            self._waiting -= 1
        if not succeeded:
            raise value
        result: T = value
        return result

    async def _call(self, request: bytes) -> bytes:
        worker = await self._acquire()
        exchange = asyncio.create_task(_exchange(worker, request))
        try:
            return await asyncio.shield(exchange)
        except asyncio.CancelledError:
            await asyncio.wait([exchange], timeout=ABANDONED_SECONDS)
            raise
        except (asyncio.IncompleteReadError, OSError):
            raise Problem(503, "The gateway's worker died, perhaps for lack of memory; try again.") from None
        finally:
            if exchange.cancel() or exchange.cancelled() or exchange.exception():
                _kill(worker)
            else:
                self._idle[worker] = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._retire, worker)

    async def _acquire(self) -> Worker:
        while self._idle:
            worker, timer = self._idle.popitem()
            timer.cancel()
            if worker.returncode is None:
                return worker
        pipe = asyncio.subprocess.PIPE
        start = "from rota.api.queries.workers import serve; serve()"
        return await asyncio.create_subprocess_exec(
            sys.executable, "-P", "-c", start, stdin=pipe, stdout=pipe
        )

    def _retire(self, worker: Worker) -> None:
        self._idle.pop(worker).cancel()
        _kill(worker)

    async def close(self) -> None:
        for worker in list(self._idle):
            self._retire(worker)
            await worker.wait()


def _kill(worker: Worker) -> None:
    with suppress(ProcessLookupError):
        worker.kill()


async def _exchange(worker: Worker, request: bytes) -> bytes:
    if worker.stdin is None or worker.stdout is None:
        raise BrokenPipeError
    worker.stdin.write(_LENGTH.pack(len(request)) + request)
    await worker.stdin.drain()
    (length,) = _LENGTH.unpack(await worker.stdout.readexactly(_LENGTH.size))
    return await worker.stdout.readexactly(length)


def serve() -> None:
    """The main loop of a worker process: run each pickled call from stdin, and write its result to stdout."""
    os.nice(NICENESS)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    gc.set_threshold(20_000, 20, 100)  # a replay makes many objects, and no cycles
    requests, answers, sys.stdout = sys.stdin.buffer, sys.stdout.buffer, sys.stderr
    while header := requests.read(_LENGTH.size):
        function, args, kwargs = pickle.loads(requests.read(*_LENGTH.unpack(header)))
        try:
            answer = pickle.dumps((True, function(*args, **kwargs)))
        except Exception as error:
            error.add_note("".join(traceback.format_tb(error.__traceback__)))
            answer = pickle.dumps((False, error))
        answers.write(_LENGTH.pack(len(answer)) + answer)
        answers.flush()
