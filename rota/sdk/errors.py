"""The SDK's exceptions. Each message is one sentence, with the cause and the fix."""

from rota.schemas.base.errors import TIMED_OUT, UNREACHABLE, ReportableError


class RotaError(ReportableError):
    """The base of every error of the SDK."""


class Unreachable(RotaError):
    """No gateway gave an answer."""

    exit_status = UNREACHABLE

    status: int | None = None
    """The HTTP status, such as 503, if something did answer but could not serve the request."""
    cause: Exception | None = None
    """The error of the connection, if that is what failed."""


class Refused(RotaError):
    """The request is invalid or not permitted. Nothing was changed."""

    def __init__(self, message: str, status: int = 422) -> None:
        super().__init__(message)
        self.status = status
        """The HTTP status: 401, 403, 404, 409, 422 and so on."""


class WaitTimeout(RotaError, TimeoutError):
    """The timeout passed before the jobs ended. They are not cancelled."""

    exit_status = TIMED_OUT
