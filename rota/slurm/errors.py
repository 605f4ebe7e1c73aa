"""The errors and warnings of Slurm's commands."""

import os
import sys

BAD_OPTION = 255
"""What sbatch, salloc and srun exit with when they cannot read an option."""


class SlurmError(Exception):
    """Ends a command with `COMMAND: error: MESSAGE`."""

    def __init__(self, message: str, status: int = 1) -> None:
        super().__init__(message)
        self.status = status


class UsageError(SlurmError):
    """An option that is unknown, or has a malformed value."""


def note(message: str) -> None:
    """Write a line to stderr, after the command's name."""
    sys.stderr.write(f"{os.path.basename(sys.argv[0])}: {message}\n")
    sys.stderr.flush()
