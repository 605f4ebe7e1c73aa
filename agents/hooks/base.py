"""The contract of a hook, and what every hook may do to the rank that it works on."""

import contextlib
import os
import threading

from rota.agents.owner import Owner
from rota.agents.runtimes.context import RankContext
from rota.agents.runtimes.image import container_user
from rota.agents.services import Services
from rota.schemas.messages.reports import MAX_WARNINGS

MAX_WARNING_CHARACTERS = 1000
LOG_TIMEOUT_SECONDS = 10.0


class Hook:
    """One step around a rank's tasks. A node has one instance of each hook, which all its ranks share.

    `needs_prestart`, `period` and `needs_poststop` run on the agent's loop for every rank, so they must be
    quick. The other methods run on a thread and may block. A rank that needs no hook starts no thread.
    """

    def __init__(self, services: Services) -> None:
        self.services = services

    def needs_prestart(self, context: RankContext) -> bool:
        return False

    def prestart(self, context: RankContext) -> None:
        """Runs before the first task, and again if the agent restarts meanwhile.

        Raise `StartError` to fail the attempt. Long work should give up once `context.abandoned` is set.
        """

    def period(self, context: RankContext) -> float | None:
        """The seconds between calls of `periodic`, or None for no calls."""
        return None

    def periodic(self, context: RankContext) -> None:
        """Runs while the rank does. The last call may overlap `poststop`."""

    def needs_poststop(self, context: RankContext) -> bool:
        return False

    def poststop(self, context: RankContext) -> None:
        """Runs before the rank's end is reported, even if `prestart` did not. It may be called twice.

        Raise `StartError` to fail a rank that succeeded, when later jobs would not see its files.
        """

    def write_log(self, context: RankContext, data: bytes) -> None:
        """Append to the job's log from `prestart`. Returns once it is written, so it precedes the task's output."""
        shipper, written = self.services.shipper, threading.Event()

        def write() -> None:
            # This runs on the loop so that it cannot race with the rank's end, which reports the log's length.
            if context.rank_state.phase == "preparing":
                with (
                    contextlib.suppress(OSError),
                    open(shipper.path(context.rank_id), "ab", opener=_private) as file,
                ):
                    if file.tell() < self.services.log_cap_bytes:
                        file.write(data)
                context.rank_state.wrote = True
                shipper.follow(context.rank_id)
            written.set()

        with contextlib.suppress(RuntimeError):  # the loop has closed
            self.services.loop.call_soon_threadsafe(write)
            written.wait(LOG_TIMEOUT_SECONDS)

    def tell(self, context: RankContext, line: str) -> None:
        """Write a line of Rota's own to the job's log, from `prestart`."""
        self.write_log(context, f"[rota: {line}]\n".encode())

    def warn(self, context: RankContext, sentence: str, *, in_log: bool = True) -> None:
        """Tell the user in `rota show` and, before the first task, in the job's log."""
        sentence = sentence.encode(errors="replace").decode()[:MAX_WARNING_CHARACTERS]
        warnings = context.rank_state.warnings
        if sentence not in warnings and len(warnings) < MAX_WARNINGS:
            warnings.append(sentence)
            if in_log:
                self.tell(context, sentence)


def file_owner(context: RankContext) -> Owner | None:
    """Who must be able to write the rank's files. None for the agent's own account."""
    return container_user(context) if context.start.shape.runtime == "image" else context.account.owner


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
