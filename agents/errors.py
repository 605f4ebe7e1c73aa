"""Why an agent cannot run or a rank cannot start. Each message is one sentence with the cause and the fix."""

from typing import TYPE_CHECKING

from rota.schemas.base.errors import REVOKED, ReportableError

if TYPE_CHECKING:  # a shim imports this module without the installed packages
    from rota.schemas.messages.reports import Declined

DISK_IS_FULL = "is full; make room"


class AgentError(ReportableError):
    """The agent cannot run. Its tasks are left alone."""


class Revoked(ReportableError):
    """The cluster has shut this node out, and has given its jobs to others."""

    exit_status = REVOKED


class StartError(Exception):
    """A rank cannot start. The job fails, and the node stays ready."""


class DeclinedError(StartError):
    """A rank cannot start on this node at present. The job is requeued without using up a retry."""

    def __init__(self, message: str, declined: "Declined") -> None:
        super().__init__(message)
        self.declined = declined


class LostInputsError(StartError):
    """A rank cannot start, because outputs that it needs no longer exist."""

    def __init__(self, message: str, jobs: list[str]) -> None:
        super().__init__(message)
        self.jobs = jobs
