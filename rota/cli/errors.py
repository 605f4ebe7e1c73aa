"""The one place where an error becomes a sentence and an exit status."""

import os
import sys
from contextlib import suppress

import click

from rota.fs import os_errors
from rota.schemas.base import errors

FAILED = errors.FAILED
BAD_INPUT = errors.BAD_INPUT
UNREACHABLE = errors.UNREACHABLE
TIMED_OUT = errors.TIMED_OUT
RUN_ERROR = 125
INTERRUPTED = 130
BROKEN_PIPE = 141

_AGENT_MODULES = {"docker", "pynvml"}
_SHARED_MODULES = {"confluent_kafka", "cryptography", "filelock", "psutil"}
_SERVER_MODULES = {
    *("aiokafka", "apispec", "cronsim", "faust", "fsspec", "httptools"),
    *("prometheus_client", "rattler", "starlette", "uvicorn", "uvloop"),
}


class Failure(Exception):
    """Ends a command with one sentence, which gives the cause and the fix."""

    def __init__(self, message: str, status: int = BAD_INPUT) -> None:
        super().__init__(message)
        self.status = status


def explain(error: Exception, command: str | None) -> Failure | None:
    """Turn an expected error into a message and an exit status. None for a bug, which keeps its traceback."""
    if isinstance(error, Failure):
        return error
    if isinstance(error, click.UsageError):
        path = error.ctx.command_path if error.ctx else "rota"
        message = " ".join(error.format_message().split())
        asks = message.endswith(("?", "?)"))
        return Failure(message if asks else f"{message.rstrip('.')}; see `{path} --help`.")
    if isinstance(error, click.ClickException):
        return Failure(error.format_message(), error.exit_code)
    if isinstance(error, ModuleNotFoundError) and (extra := _extra(error.name or "", command)):
        return Failure(f"This needs more of Rota than is installed; run: pip install 'rota[{extra}]'")
    if isinstance(error, errors.ReportableError):
        return Failure(str(error), error.exit_status)
    if isinstance(error, OSError) and error.strerror:
        if os_errors.is_unnamed_disk_error(error):
            error.filename = _unwritable_output() or _full_folder()
        return Failure(os_errors.describe(error))
    return None


def _unwritable_output() -> str | None:
    """The name of the file that stdout goes to, if writing to it fails. Buffered output is then discarded."""
    try:
        sys.stdout.flush()
        os.write(1, b"")
        if not (os.path.isfile("/dev/stdout") and os.fstatvfs(1).f_bavail == 0):
            return None
    except OSError:
        pass
    name = os.path.realpath("/dev/stdout")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    return f"{name} (standard output)"


def _full_folder() -> str | None:
    """Of the folders that commands write to, the first whose disk is full."""
    import shutil

    from rota.config.load import home_folder

    for folder in (home_folder(), os.curdir, os.environ.get("TMPDIR") or "/tmp"):
        with suppress(OSError):
            if shutil.disk_usage(folder).free == 0:
                return os.path.abspath(folder)
    return None


def _extra(module: str, command: str | None) -> str | None:
    package = module.partition(".")[0]
    if package == "pyarrow":
        return "export"
    if package == "s3fs":
        return "s3"
    if package not in _AGENT_MODULES | _SHARED_MODULES | _SERVER_MODULES:
        return None
    if command in ("up", "demo"):
        return "agent,server"
    return "agent" if command == "agent" or package in _AGENT_MODULES else "server"
