"""Start one task in its own session, with default signal handling, no input and no inherited descriptors."""

import os
import resource
import signal
from collections.abc import Callable

from rota.agents.keeper import libc
from rota.agents.keeper.family import RLIMIT_LOCKS
from rota.agents.keeper.wire import Spawn

_OWN_LIMIT = resource.getrlimit(RLIMIT_LOCKS)
_MAX_ERROR_BYTES = 4000


class SpawnFailed(Exception):
    """A task could not be started. The message says which step failed, and on what path."""


def spawn(request: Spawn, output: int, redirect: Callable[[], None] | None = None) -> int:
    """Start a task that writes to `output`, and return its pid. A shim passes `redirect`, to run in the child.

    Not thread-safe: it changes the keeper's own resource limit and working folder for the task to inherit.
    """
    with _Step("set a limit for", request.argv[0]):
        resource.setrlimit(RLIMIT_LOCKS, (request.rank_id, _OWN_LIMIT[1]))
    try:
        if request.account or request.cgroup or request.stdin or redirect:
            return _fork(request, output, redirect)
        return _spawn_plainly(request, output)
    finally:
        resource.setrlimit(RLIMIT_LOCKS, _OWN_LIMIT)
        os.chdir("/")


def _spawn_plainly(request: Spawn, output: int) -> int:
    _enter_workdir(request)
    with _Step("run", request.argv[0]):
        return libc.spawn(request.argv, request.env, output)


def _fork(request: Spawn, output: int, redirect: Callable[[], None] | None) -> int:
    """Start a task with fork and exec, for what posix_spawn cannot do. The child reports a failure by a pipe."""
    with _Step("fork for", request.argv[0]):
        reader, writer = os.pipe()
        try:
            pid = os.fork()
        except OSError:
            os.close(reader)
            os.close(writer)
            raise
    if pid == 0:
        try:
            _exec_in_child(request, output, redirect)
        except SpawnFailed as failure:
            os.write(writer, str(failure).encode(errors="replace")[:_MAX_ERROR_BYTES])
        finally:
            os._exit(127)
    os.close(writer)
    with open(reader, "rb") as failures:
        if error := failures.read():
            raise SpawnFailed(error.decode(errors="replace"))
    return pid


def _exec_in_child(request: Spawn, output: int, redirect: Callable[[], None] | None) -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, request.blocked_signals)
    os.setsid()
    os.dup2(output, 1)
    os.dup2(output, 2)
    if redirect:
        redirect()
    if request.stdin:
        with open(os.memfd_create("stdin"), "w+") as stdin:
            stdin.write(request.stdin)
            stdin.seek(0)
            os.dup2(stdin.fileno(), 0)
    if request.cgroup:
        with _Step("join the cgroup", request.cgroup), open(f"{request.cgroup}/cgroup.procs", "w") as procs:
            procs.write("0")
    if request.account:
        user, group, groups = request.account
        with _Step("become the user", str(user)):
            os.fchown(output, user, group)  # or it could not open /dev/stdout
            os.setgroups(groups)
            os.setgid(group)
            os.setuid(user)
    _enter_workdir(request)
    with _Step("run", request.argv[0]):
        _exec(request.argv, request.env)


def _exec(argv: list[str], env: dict[str, str]) -> None:
    """Like os.execvpe, which is avoided because it imports a module that the task's account may not read."""
    folders = [""] if "/" in argv[0] else env.get("PATH", os.defpath).split(":")
    paths = [os.path.join(folder, argv[0]) for folder in folders]
    runnable = (path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK))
    os.execve(next(runnable, paths[0]), argv, env)


def _enter_workdir(request: Spawn) -> None:
    if request.folder:
        with _Step("make the output folder", request.folder):
            try:
                os.mkdir(request.folder)
            except (FileExistsError, FileNotFoundError):
                os.makedirs(request.folder, exist_ok=True)
    with _Step("enter the working folder", request.workdir):
        os.chdir(request.workdir)


class _Step:
    """A context manager that turns an OSError or ValueError into a `SpawnFailed` that names the step."""

    def __init__(self, action: str, subject: str) -> None:
        self._action = action
        self._subject = subject

    def __enter__(self) -> None: ...

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error and isinstance(error, OSError | ValueError):
            cause = error.strerror if isinstance(error, OSError) else error
            raise SpawnFailed(f"cannot {self._action} {self._subject[:1000]!r}: {cause}") from None
