"""The entry point of every Slurm command."""

import os
import signal
import sys
from contextlib import suppress
from importlib import import_module
from typing import NoReturn

from rota.schemas.base.errors import ReportableError
from rota.slurm.errors import BAD_OPTION, SlurmError, UsageError, note

_SUBMITTING = ("sbatch", "salloc", "srun")


def main(command: str) -> NoReturn:
    sys.argv[0] = command
    try:
        status = import_module(f"rota.slurm.commands.{command}").main(sys.argv[1:])
        sys.stdout.flush()
    except UsageError as error:
        note(f"error: {error}")
        status = BAD_OPTION if command in _SUBMITTING else 1
    except (SlurmError, ReportableError) as error:
        note(f"error: {error}")
        status = error.status if isinstance(error, SlurmError) else 1
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except BrokenPipeError:
        status = 128 + signal.SIGPIPE
    except OSError as error:
        note(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
        status = 1
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(status)  # the interpreter's own shutdown would add a tenth to a short command
