"""The agent's connection to its keeper."""

import asyncio
import contextlib
from collections.abc import Callable
from pathlib import Path

from rota.agents.errors import AgentError
from rota.agents.keeper import launch, wire
from rota.agents.keeper.wire import Event, Forget, Greeting, Request, Spawn

MAX_TRIES = 5
MAX_BUFFERED_REQUESTS = 32
_RECEIVE_BYTES = 64 * 1024


class KeeperClient(asyncio.BufferedProtocol):
    """Sends requests to the keeper and receives its events.

    Requests are buffered until `flush`. Save the state store first, so that no task starts that a restarted
    agent would not know of.
    """

    def __init__(self, on_events: Callable[[list[Event]], None], on_loss: Callable[[], None]) -> None:
        self.pid: int | None = None
        """None while there is no keeper."""
        self._on_events = on_events
        self._on_loss = on_loss
        self._transport: asyncio.WriteTransport | None = None
        self._buffer = bytearray(_RECEIVE_BYTES)
        self._partial = b""
        self._requests: list[Request] = []
        self._replayed: list[Event] = []
        self._greeted: asyncio.Future[Greeting | None] | None = None

    async def connect(self, state_folder: Path) -> list[Event]:
        """Connect, starting a keeper if necessary, and return its replay of its running tasks and recorded exits.

        The caller must process these events before its next await, since newer ones may then arrive.
        """
        loop = asyncio.get_running_loop()
        for _ in range(MAX_TRIES):  # an idle keeper may exit just as the agent connects
            self._greeted, self._replayed, self._partial = loop.create_future(), [], b""
            with contextlib.suppress(ConnectionError):
                connection = await asyncio.to_thread(launch.connect, state_folder)
                self._transport, _ = await loop.create_unix_connection(lambda: self, sock=connection)
                if greeting := await self._greeted:
                    return self._handle_greeting(greeting)
        raise AgentError(f"The keeper does not answer; see {state_folder / launch.PRIVATE}/keeper.log.")

    def send(self, request: Request) -> None:
        self._requests.append(request)

    @property
    def spawns(self) -> list[Spawn]:
        """The requests to start a task that have not yet been sent to the keeper."""
        return [request for request in self._requests if isinstance(request, Spawn)]

    def withdraw_spawns(self) -> list[Spawn]:
        """Remove and return the unsent start requests, for when the state store could not be saved.

        `Forget` requests are dropped too, so that the keeper retains the exits that are not on the agent's
        disk.
        """
        spawns = self.spawns
        self._requests = [request for request in self._requests if isinstance(request, wire.Signal)]
        return spawns

    def flush(self) -> None:
        """Send the buffered requests.

        `Forget` requests alone are not worth waking the keeper, unless there are many.
        """
        urgent = len(self._requests) > MAX_BUFFERED_REQUESTS or not all(
            type(each) is Forget for each in self._requests
        )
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
                self._replayed.append(event)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._greeted and not self._greeted.done():
            self._greeted.set_result(None)
        elif self.pid:
            self.pid = None
            self._requests.clear()
            self._on_loss()

    def _handle_greeting(self, greeting: Greeting) -> list[Event]:
        if greeting.version != wire.VERSION:
            raise AgentError(
                "This node's tasks were started by a newer release of Rota; upgrade the agent, "
                f"or end them by stopping process {greeting.pid}."
            )
        self.pid = greeting.pid
        if self._transport and self._transport.is_closing():
            asyncio.get_running_loop().call_soon(self.connection_lost, None)
        return self._replayed
