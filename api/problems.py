"""HTTP errors, as RFC 9457 problem documents."""

from http import HTTPStatus

from msgspec import Struct
from starlette.responses import Response

from rota.schemas.base import codec
from rota.schemas.base.errors import ReportableError

MEDIA_TYPE = "application/problem+json"
MAX_DETAIL_CHARACTERS = 4096


class CannotStart(ReportableError):
    """The gateway cannot run as it is set up. The message names the cause and the fix."""


class ProblemDocument(Struct):
    """The body of every error response (RFC 9457). `detail` gives the cause and the fix."""

    type: str
    title: str
    status: int
    detail: str


class Problem(ReportableError):
    """An error that becomes the HTTP response when a route raises it. `detail` gives the cause and the fix."""

    def __init__(self, status: int, detail: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(status, detail, headers)
        self.status = status
        self.detail = detail[:MAX_DETAIL_CHARACTERS].encode(errors="replace").decode()
        self.headers = headers

    def __str__(self) -> str:
        return self.detail

    def response(self) -> Response:
        document = ProblemDocument("about:blank", HTTPStatus(self.status).phrase, self.status, self.detail)
        return Response(codec.encode(document), self.status, self.headers, MEDIA_TYPE)
