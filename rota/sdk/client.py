"""The client: one method for each route of the gateway."""

from rota.schemas import views
from rota.sdk.login import find_login
from rota.sdk.transport import Transport


class Client:
    def __init__(
        self, url: str | None = None, token: str | None = None, *, authority: str | None = None
    ) -> None:
        self.http = Transport(find_login(url, token, authority))

    def status(self) -> views.Status:
        return self.http.call("GET", "/v1/status", views.Status)
