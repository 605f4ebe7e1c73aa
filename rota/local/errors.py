"""The one error of this package."""

from rota.schemas.base.errors import ReportableError


class LocalError(ReportableError):
    """Something on this machine is in the way. The message is one sentence, with the cause and the fix."""
