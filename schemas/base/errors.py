"""The base of the errors that the CLI reports without a traceback, and the exit statuses that they carry."""

from typing import ClassVar

FAILED = 1
BAD_INPUT = 2
UNREACHABLE = 3
REVOKED = 77
"""An agent's node is shut out, so starting the agent again is of no use."""
TIMED_OUT = 124


class ReportableError(Exception):
    """An error that is no bug. Its message is one sentence for the user, with the cause and the fix."""

    exit_status: ClassVar[int] = BAD_INPUT
    """What the `rota` command exits with when this error ends it."""
