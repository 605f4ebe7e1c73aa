"""What the hooks that fetch files have in common: a connection, progress in the job's log, and their errors."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from rota.agents.errors import DeclinedError, StartError
from rota.agents.files.fetching import Fetcher
from rota.agents.files.folders import ExperimentFolder
from rota.agents.files.gateway_client import GatewayConnection, GatewayUnreachable
from rota.agents.hooks.base import Hook
from rota.agents.owner import acting_as
from rota.agents.runtimes.context import RankContext
from rota.fs.download import DownloadFailed
from rota.schemas.base.units import format_size
from rota.schemas.messages.reports import Declined

PROGRESS_SECONDS = 5.0


class StagingHook(Hook):
    """The base of the hooks that fetch outputs before a rank starts."""

    @property
    def node(self) -> str:
        return self.services.settings.node_name

    @property
    def position(self) -> int:
        """The journal position that a gateway must have reached, to know all that the scheduler's orders reflect."""
        return self.services.state_store.outbox.position

    @contextmanager
    def exclusively(
        self, context: RankContext, fetcher: Fetcher, folder: ExperimentFolder, lock: str
    ) -> Iterator[None]:
        """Lock the temporary folders of a download against other ranks. Fetch and install within this block."""
        with folder.locked(lock), fetcher.drafting(lambda: context.rank_state.reason == "cancelled"):
            yield

    @contextmanager
    def fetching(self, context: RankContext, what: str) -> Iterator[tuple[GatewayConnection, Fetcher]]:
        """Connect to the gateway and act as the job's account. Errors become `StartError` or `DeclinedError`."""
        received, logged_at = 0, time.monotonic()

        def progress(size: int) -> None:
            nonlocal received, logged_at
            if context.abandoned:
                raise StartError("it was stopped")
            received += size
            if time.monotonic() - logged_at > PROGRESS_SECONDS:
                logged_at = time.monotonic()
                self.write_log(context, f"[rota: fetching {what}, {format_size(received)} so far]\n".encode())

        self.services.outputs.claim(context)
        try:
            with (
                self.services.workspaces.gateway.connection() as connection,
                acting_as(context.account.owner),
            ):
                yield connection, Fetcher(connection, self.node, progress, self.position)
        except (DownloadFailed, GatewayUnreachable) as failure:
            message = f"{what} could not be fetched. {failure}"
            if isinstance(failure, DownloadFailed) and failure.cause == "refused":
                raise StartError(message) from None
            raise DeclinedError(message, Declined("try_again")) from None
        except OSError as error:
            place = f"{error.filename!a}: " if error.filename else ""
            raise StartError(f"{what} could not be fetched: {place}{error.strerror or error}") from None
        except ValueError as error:
            raise StartError(f"{what} could not be fetched: {error}") from None
