"""The running agent's side of its credential: noticing that it has changed, or that the node is shut out."""

import asyncio
import time
from collections.abc import Callable
from typing import Literal, Protocol

from rota.agents.threads import in_thread

CHECK_SECONDS = 5.0
MAX_PAUSE_SECONDS = 60.0
"""The longest that a node which works on the shared credential waits before it asks again for one of its own."""

Verdict = Literal["same", "changed", "unknown"]


class Access(Protocol):
    """How this node is known to its cluster."""

    @property
    def key(self) -> str | None:
        """The node's own key. None if it uses the shared credential."""

    @property
    def is_confirmed(self) -> bool:
        """Whether a gateway has answered `recheck` since this process started."""

    def recheck(self, *, is_stuck: bool = False) -> Verdict:
        """Ask a gateway for the node's credential, and store it. Blocks, for longer if the agent `is_stuck`.

        After `changed` the agent must start again. Raises `Revoked`, or another error if the cluster refuses it.
        """


async def wait_for_change(access: Access, is_in_contact: Callable[[], bool]) -> None:
    """Return once the agent must start again. A node that is heard with its own credential asks only once."""
    ask_at, pause_s = 0.0, CHECK_SECONDS
    if access.is_confirmed:
        await asyncio.sleep(CHECK_SECONDS)
    while True:
        is_settled = access.key and access.is_confirmed
        if not is_in_contact() or (not is_settled and time.monotonic() >= ask_at):
            ask_at, pause_s = time.monotonic() + pause_s, min(2 * pause_s, MAX_PAUSE_SECONDS)
            if await in_thread(access.recheck) == "changed":
                return
        await asyncio.sleep(CHECK_SECONDS)
