"""What `environment` and `setup` have in common: commands that one rank runs for all the jobs of a node.

One rank does the work while the others wait. A success is recorded on disk, last of all, so work that was
interrupted is done again from the start. A failure is remembered in memory, and given to the jobs that follow.
"""

import copy
import ctypes
import json
import os
import select
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from weakref import WeakValueDictionary

from msgspec.structs import replace

import rota
from rota.agents.errors import StartError
from rota.agents.hooks.base import Hook
from rota.agents.keeper import family
from rota.agents.keeper.wire import Exited, Spawn
from rota.agents.runtimes import environment
from rota.agents.runtimes.context import RankContext
from rota.agents.services import Services
from rota.schemas.spec.experiment import TaskSpec

POLL_SECONDS = 0.1
"""How soon waiting or running work notices that its job was stopped."""
KILL_TIMEOUT_SECONDS = 30.0
MAX_FAILURES = 256
KEPT_OUTPUT_BYTES = 16 * 1024
QUOTED_CHARACTERS = 1200
_JOB_VARIABLES = ("JOB", "TASK", "INDEX", "ATTEMPT", "OUTPUT_DIR", "METRICS_FILE", "PREVIOUS_NODE")

_libc = ctypes.CDLL(None, use_errno=True)


class CommandFailed(Exception):
    """A step's command failed. `output` is the end of what it printed."""

    def __init__(self, cause: str, output: bytes = b"") -> None:
        super().__init__(cause)
        self.output = output


class Abandoned(Exception):
    """The job was stopped during the step. The step has not failed, and the next job runs it again."""


class _Failure(NamedTuple):
    job: str
    attempt: int
    retried_at: float | None
    message: str
    output: bytes


class SharedStep(Hook):
    """The base of the hooks whose work one rank does for all the jobs of a node."""

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._locks: WeakValueDictionary[Path, threading.Lock] = WeakValueDictionary()
        self._failures: dict[tuple[str, Path], _Failure] = {}
        """The last failure of each step, by experiment and the path of the step's record file."""
        self._guard = threading.Lock()

    def needs_poststop(self, context: RankContext) -> bool:
        return not context.rank_state.starts_reported and self.needs_prestart(context)

    def poststop(self, context: RankContext) -> None:
        """Kill the command of a rank that was stopped during the step, before the rank's resources are freed."""
        self._kill(context.rank_id)

    def once(
        self,
        context: RankContext,
        record: Path,
        what: str,
        is_done: Callable[[], bool],
        work: Callable[[], None],
        content: str = "",
    ) -> None:
        """Do the work and write `content` to the file `record`, unless `is_done`. `what` names the work in messages."""
        if is_done():
            return
        lock = self.lock(record)
        if not lock.acquire(blocking=False):
            self._raise_earlier_failure(context, record)
            self.write_log(context, f"[rota: waiting for {what}, which another job is doing]\n".encode())
            while not lock.acquire(timeout=POLL_SECONDS):
                if context.abandoned:
                    return
        try:
            if not (context.abandoned or is_done()):
                self._raise_earlier_failure(context, record)
                self._do(context, record, what, work, content)
        finally:
            lock.release()

    def lock(self, record: Path) -> "threading.Lock":
        with self._guard:
            return self._locks.setdefault(record, threading.Lock())

    def run(
        self,
        context: RankContext,
        command: str | list[str],
        workdir: str | None,
        adjust: Callable[[dict[str, str]], None] | None = None,
        *,
        lend_program: bool = False,
    ) -> None:
        """Run a command as the job's tasks would run, but with nothing that tells one job from another.

        `adjust` may change its variables. With `lend_program`, the agent opens the program for the job's account.
        """
        services, stand_in = self.services, _stand_in(context, command, workdir)
        runtime = services.runtimes[context.start.shape.runtime]
        env = environment.variables(stand_in, services.state_store.header.node, services.settings)
        for name in _JOB_VARIABLES:
            env.pop(f"ROTA_{name}", None)
        request = runtime.spawn(stand_in, Spawn(context.rank_id, 0, [], env, "/", "", 0, 0))
        if adjust:
            adjust(request.env)
        order = json.dumps([request, runtime.signals(context, "kill")[0].number, lend_program])
        code, output, error = self._supervise(context, order.encode() + b"\n")
        if context.abandoned:
            raise Abandoned
        if code == 0:
            return
        exited = Exited(context.rank_id, 0, time.monotonic(), code=None if error else code, error=error)
        verdict = runtime.explain_exit(stand_in, exited)
        for name in context.start.launch.secrets:
            output = output.replace(env[name].encode(), b"***") if env[name] else output
        cause = "it ran out of memory" if verdict.out_of_memory else f"exit code {code}"
        raise CommandFailed(verdict.start_error or verdict.lost or verdict.cause or cause, output)

    def _do(
        self, context: RankContext, record: Path, what: str, work: Callable[[], None], content: str
    ) -> None:
        unfinished = record.with_suffix(".unfinished")
        self.write_log(context, f"[rota: {what} on {self.services.state_store.header.node}]\n".encode())
        try:
            record.unlink(missing_ok=True)
            # Kill what is left of an earlier run, whose agent and supervisor were both killed.
            with suppress(FileNotFoundError, ValueError):
                self._kill(int(unfinished.read_text()))
            unfinished.touch(0o600)
            unfinished.write_text(str(context.rank_id))
            work()
            unfinished.write_text(content)
            _flush_file_system(record.parent)
            unfinished.replace(record)
        except Abandoned:
            pass
        except (CommandFailed, OSError) as error:
            raise StartError(self._remember(context, record, what, error)) from None
        finally:
            unfinished.unlink(missing_ok=True)

    def _remember(self, context: RankContext, record: Path, what: str, error: CommandFailed | OSError) -> str:
        if isinstance(error, OSError):
            error = CommandFailed(f"{error.filename or record.parent}: {error.strerror or error}")
        words = " ".join(error.output.decode(errors="replace").split())
        quoted = words if len(words) <= QUOTED_CHARACTERS else f"... {words[-QUOTED_CHARACTERS:]}"
        message = f"{what} failed ({error})" + (f": {quoted}" if quoted else "")
        start = context.start
        with self._guard:
            self._failures.pop((context.experiment, record), None)
            failure = _Failure(start.job, start.attempt, start.retried_at, message, error.output)
            self._failures[context.experiment, record] = failure
            if len(self._failures) > MAX_FAILURES:
                del self._failures[next(iter(self._failures))]
        return message

    def _raise_earlier_failure(self, context: RankContext, record: Path) -> None:
        """Fail the rank at once if this step has already failed for its experiment.

        The step does run again after `rota retry`, and for the first job with a higher attempt number.
        """
        start, failure = context.start, self._failures.get((context.experiment, record))
        if (
            failure
            and (start.retried_at or 0) <= (failure.retried_at or 0)
            and start.attempt <= failure.attempt
        ):
            heading = f"[rota: this failed for {failure.job}, and is not repeated until `rota retry`]\n"
            self.write_log(context, heading.encode() + failure.output)
            raise StartError(failure.message)

    def _supervise(self, context: RankContext, order: bytes) -> tuple[int, bytes, str]:
        """Run a command. Returns its exit code, the end of its output, and why it could not start, if so."""
        with subprocess.Popen(
            [sys.executable, "-S", "-m", "rota.agents.hooks.environment.supervisor"],
            env={"PYTHONPATH": str(Path(rota.__file__).parent.parent), "PYTHONUTF8": "1"},
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        ) as supervisor:
            control, printed, errors = supervisor.stdin, supervisor.stdout, supervisor.stderr
            if not (control and printed and errors):
                raise RuntimeError("the supervisor has no pipes")
            control.write(order)
            control.flush()
            output, readable = b"", select.poll()
            readable.register(printed, select.POLLIN)
            while True:
                if context.abandoned:
                    control.close()
                if readable.poll(POLL_SECONDS * 1000):
                    if not (data := os.read(printed.fileno(), 1 << 16)):
                        break
                    self.write_log(context, data)
                    output = (output + data)[-KEPT_OUTPUT_BYTES:]
                elif supervisor.poll() is not None:
                    break
            if (code := supervisor.wait()) < 0:
                self._kill(context.rank_id)
            return 128 - code if code < 0 else code, output, errors.read().decode(errors="replace").strip()

    def _kill(self, rank_id: int) -> None:
        family.kill_all({rank_id}, KILL_TIMEOUT_SECONDS, self.services.keeper.pid)


def _stand_in(context: RankContext, command: str | list[str], workdir: str | None) -> RankContext:
    """The rank's context with this command as its only task, and no parameters, ports, rendezvous or cgroup."""
    start, stand_in = context.start, copy.copy(context)
    launch = replace(
        start.launch, tasks=[TaskSpec("setup", command)], workdir=workdir, ports=[], warn_signal=None
    )
    shape = replace(start.shape, memory_bytes=0)
    stand_in.start = replace(start, launch=launch, shape=shape, params={}, master_address=None)
    stand_in.output_dir = context.experiment_dir
    return stand_in


def _flush_file_system(folder: Path) -> None:
    """Flush a step's files before its success is recorded, so that a power cut cannot leave only the record."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        _libc.syncfs(descriptor)
    finally:
        os.close(descriptor)
