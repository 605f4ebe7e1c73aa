"""A handle on an experiment that was just submitted."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rota.schemas import views

if TYPE_CHECKING:
    from rota.sdk.client import Client


class Submission:
    """A submitted experiment, as `Client.submit` and `Client.rerun` return it.

    Its methods can raise `Unreachable` and `Refused` as any request of `Client` can.
    """

    def __init__(self, client: "Client", id: int, warnings: Sequence[str] = ()) -> None:
        self._client = client
        self.id = id
        self.warnings = list(warnings)
        """Warnings about the experiment, such as that no current node is large enough for one of its jobs."""

    def __repr__(self) -> str:
        return f"Submission({self.id})"

    def __str__(self) -> str:
        """Its reference, so that `f"{submission}/train"` names a job."""
        return str(self.id)

    def show(self) -> views.Experiment:
        """Return the experiment's current state and jobs. Raises only the errors that any request can."""
        return self._client.experiment(self.id)

    def wait(self, timeout: float | None = None) -> views.Experiment:
        """Block until the experiment has ended, and return it. A failed job is not an error.

        Raises `WaitTimeout` after `timeout` seconds.
        """
        self._client.wait(self.id, timeout)
        return self.show()

    def logs(self, job: str) -> bytes:
        """Return the output so far of one job, such as `"train.3"`: rank 0 of its last attempt.

        Raises `Refused` if `job` is not a single job of this experiment, or its logs were removed.
        """
        return b"".join(self._client.logs(f"{self.id}/{job}"))

    def results(self, sort: str | None = None, descending: bool = False) -> list[views.Result]:
        """Return each job's parameters and latest metrics, sorted by the metric `sort` if that is given.

        Raises only the errors that any request can.
        """
        return self._client.results(self.id, sort=sort, descending=descending)

    def cancel(self) -> views.Changed:
        """Cancel the jobs that have not ended.

        Raises `Refused` (403) unless the token is the owner's or an admin's.
        """
        return self._client.cancel(self.id)
