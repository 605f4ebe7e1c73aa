"""A handle on an experiment that was just submitted."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rota.schemas import views

if TYPE_CHECKING:
    from rota.sdk.client import Client


class Submission:
    def __init__(self, client: "Client", id: int, warnings: Sequence[str] = ()) -> None:
        self._client = client
        self.id = id
        self.warnings = list(warnings)
        """Such as that no present node could ever take a job."""

    def __repr__(self) -> str:
        return f"Submission({self.id})"

    def __str__(self) -> str:
        """Its reference, so that `f"{submission}/train"` names a job."""
        return str(self.id)

    def show(self) -> views.Experiment:
        return self._client.experiment(self.id)

    def wait(self, timeout: float | None = None) -> views.Experiment:
        """The experiment once it has ended, however it did. Raises `WaitTimeout`."""
        self._client.wait(self.id, timeout)
        return self.show()

    def logs(self, job: str) -> bytes:
        return b"".join(self._client.logs(f"{self.id}/{job}"))

    def results(self, sort: str | None = None, descending: bool = False) -> list[views.Result]:
        return self._client.results(self.id, sort=sort, descending=descending)

    def cancel(self) -> views.Changed:
        return self._client.cancel(self.id)
