"""Cancel a request's handler when its client disconnects.

The server's protocol calls `notify`, so a request needs no task of its own to watch the connection.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from starlette.requests import ClientDisconnect

_DISCONNECTED = "rota.disconnected"
_TIMEOUT = "rota.disconnect_timeout"


def notify(scope: Any) -> None:
    """The connection of the request with this ASGI scope has closed."""
    scope[_DISCONNECTED] = True
    if timeout := scope.pop(_TIMEOUT, None):
        timeout.reschedule(0)


@asynccontextmanager
async def cancelling(scope: Any) -> AsyncIterator[None]:
    """Cancel the block, and raise ClientDisconnect, if the client has gone or goes meanwhile."""
    if scope.get(_DISCONNECTED):
        raise ClientDisconnect
    timeout = scope[_TIMEOUT] = asyncio.timeout(None)
    try:
        async with timeout:
            yield
    except TimeoutError:
        if timeout.expired():
            raise ClientDisconnect from None
        raise
    finally:
        scope.pop(_TIMEOUT, None)
