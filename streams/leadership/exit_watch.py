"""A standby's watch on the leader's process, so that a failover after a crash need not wait for Kafka's timeout.

The standby keeps a connection open to the leader's metrics port. The kernel closes it when the process ends. A mistake
costs only a needless failover, since the journal fences the old leader.
"""

import asyncio
import contextlib
import logging
import socket
from collections.abc import Awaitable, Callable
from typing import NoReturn
from urllib.parse import urlsplit

from rota.schemas.journal.records import Claim

log = logging.getLogger(__name__)

CONNECT_TIMEOUT_SECONDS = 2.0
HOLD_SECONDS = 8
"""How long one connection is kept. It is less than the time after which the metrics server would close it."""
RETRY_SECONDS = 1.0
CONFIRMATIONS = 3
CONFIRM_SECONDS = 0.02
"""An ending process may close its connections just before its listening socket, so the port is tried a few times."""


async def watch_leader(
    leader: Callable[[], Claim | None], on_exit: Callable[[str], Awaitable[None]]
) -> NoReturn:
    """Call `on_exit` with the name of each leader that ends. `leader` gives None unless this is a standby."""
    while True:
        claim = leader()
        address = claim and _address_of(claim)
        if not (claim and address):
            await asyncio.sleep(RETRY_SECONDS)
        elif await _is_closed_early(address, claim, leader) and await _is_gone(address):
            log.info("The leader %s has ended", claim.leader)
            await on_exit(claim.leader)


def _address_of(claim: Claim) -> tuple[str, int] | None:
    """Where the leader's metrics port is, unless it listens only on the loopback of another machine."""
    url = urlsplit(claim.metrics_url or "")
    if not (url.hostname and url.port):
        return None
    is_loopback = url.hostname.startswith("127.") or url.hostname in ("::1", "localhost")
    is_here = claim.leader.rpartition(":")[0] == socket.gethostname()
    return None if is_loopback and not is_here else (url.hostname, url.port)


async def _connect(address: tuple[str, int]) -> tuple[asyncio.StreamReader, asyncio.StreamWriter] | None:
    with contextlib.suppress(OSError):
        return await asyncio.wait_for(asyncio.open_connection(*address), CONNECT_TIMEOUT_SECONDS)
    return None


async def _is_closed_early(
    address: tuple[str, int], claim: Claim, leader: Callable[[], Claim | None]
) -> bool:
    """Hold one connection, and return whether the other end closed it."""
    if (connection := await _connect(address)) is None:
        await asyncio.sleep(RETRY_SECONDS)
        return False
    reader, writer = connection
    with contextlib.closing(writer):
        for _ in range(round(HOLD_SECONDS / RETRY_SECONDS)):
            with contextlib.suppress(TimeoutError):
                with contextlib.suppress(ConnectionError):
                    await asyncio.wait_for(reader.read(1), RETRY_SECONDS)
                return True
            if leader() != claim:
                break
    return False


async def _is_gone(address: tuple[str, int]) -> bool:
    for _ in range(CONFIRMATIONS):
        if (connection := await _connect(address)) is None:
            return True
        connection[1].close()
        await asyncio.sleep(CONFIRM_SECONDS)
    await asyncio.sleep(RETRY_SECONDS)  # something else closes these connections, such as a proxy
    return False
