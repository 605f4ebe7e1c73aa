"""The exception that `rota.local` raises."""

from rota.schemas.base.errors import ReportableError


class LocalError(ReportableError):
    """A problem with this machine or its home folder. The message is one sentence, with the cause and the
    fix.
    """
