"""The agent's connection to its keeper."""

import asyncio
import contextlib
from collections.abc import Callable
from pathlib import Path

from rota.agents.errors import AgentError
from rota.agents.keeper import launch, wire
from rota.agents.keeper.wire import Event, Forget, Greeting, Request, Spawn

MAX_TRIES = 5
MAX_WAITING = 32
_RECEIVE_BYTES = 64 * 1024


class KeeperClient(asyncio.BufferedProtocol):
    """Requests wait for `flush`, which must follow the saving of the ledger."""

    def __init__(self, on_events: Callable[[list[Event]], None], on_loss: Callable[[], None]) -> None:
        self.pid: int | None = None
        """None while there is no keeper."""
        self._on_events = on_events
        self._on_loss = on_loss
        self._transport: asyncio.WriteTransport | None = None
        self._buffer = bytearray(_RECEIVE_BYTES)
        self._partial = b""
        self._requests: list[Request] = []
        self._retold: list[Event] = []
        self._greeted: asyncio.Future[Greeting | None] | None = None

    async def connect(self, state_folder: Path) -> list[Event]:
        """What the keeper holds. Take it in before the next await, as later events then follow."""
        loop = asyncio.get_running_loop()
        for _ in range(MAX_TRIES):  # an idle keeper may leave just as we arrive
            self._greeted, self._retold, self._partial = loop.create_future(), [], b""
            with contextlib.suppress(ConnectionError):
                connection = await asyncio.to_thread(launch.connect, state_folder)
                self._transport, _ = await loop.create_unix_connection(lambda: self, sock=connection)
                if greeting := await self._greeted:
                    return self._greet(greeting)
        raise AgentError(f"The keeper does not answer; see {state_folder / launch.PRIVATE}/keeper.log.")

    def send(self, request: Request) -> None:
        self._requests.append(request)

    @property
    def spawns(self) -> list[Spawn]:
        """The starts that no keeper has yet been sent."""
        return [request for request in self._requests if isinstance(request, Spawn)]

    def withdraw_spawns(self) -> list[Spawn]:
        """Take back the starts, and leave the keeper its exits, for a ledger that could not be saved."""
        spawns = self.spawns
        self._requests = [request for request in self._requests if isinstance(request, wire.Signal)]
        return spawns

    def flush(self) -> None:
        """Forgetting is never urgent, so it waits for company instead of waking the keeper."""
        urgent = len(self._requests) > MAX_WAITING or not all(type(each) is Forget for each in self._requests)
        if urgent and self.pid and self._transport:
            self._transport.write(b"".join(map(wire.encode, self._requests)))
            self._requests.clear()

    def close(self) -> None:
        self.pid = None
        if self._transport:
            self._transport.close()

    def get_buffer(self, sizehint: int) -> bytearray:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        *lines, self._partial = (self._partial + self._buffer[:nbytes]).split(b"\n")
        events = [wire.decode(line) for line in lines]
        if self.pid:
            self._on_events(events)
            return
        for event in events:
            if isinstance(event, Greeting) and self._greeted and not self._greeted.done():
                self._greeted.set_result(event)
            else:
                self._retold.append(event)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._greeted and not self._greeted.done():
            self._greeted.set_result(None)
        elif self.pid:
            self.pid = None
            self._requests.clear()
            self._on_loss()

    def _greet(self, greeting: Greeting) -> list[Event]:
        if greeting.version != wire.VERSION:
            raise AgentError(
                "This node's tasks were started by a newer release of Rota; upgrade the agent, "
                f"or end them by stopping process {greeting.pid}."
            )
        self.pid = greeting.pid
        if self._transport and self._transport.is_closing():
            asyncio.get_running_loop().call_soon(self.connection_lost, None)
        return self._retold
