"""Carry many TCP connections over one tunnel. The client and the node each run one `Multiplexer`.

Each direction of each connection has its own window, so one reader that stalls holds up no other.
"""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress

from rota.schemas.http.tunnel_frames import LENGTH, MAX_DATA_BYTES, WINDOW_BYTES, Kind, pack

MAX_CONNECTIONS = 128

Send = Callable[[bytes], Awaitable[None]]
Filter = Callable[[bytes], bytes]
"""Rewrites what is read from a local socket. It may hold bytes back, and is called with none at the end."""


class _Channel:
    """The flow control of one TCP connection."""

    def __init__(self) -> None:
        self.received: asyncio.Queue[bytes] = asyncio.Queue()
        self.unconsumed_bytes = 0
        self.credit_bytes = WINDOW_BYTES
        self.credited = asyncio.Event()
        self.task: asyncio.Task[None] | None = None


class Multiplexer:
    """One end of a tunnel of `rota forward`. Pass it each frame that arrives, and `close` it when the tunnel ends."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._channels: dict[int, _Channel] = {}

    def __len__(self) -> int:
        return len(self._channels)

    def add(
        self, number: int, connect: Callable[[], Awaitable[socket.socket]], rewrite: Filter | None = None
    ) -> None:
        """Start a connection. If `connect` raises OSError, the other end is sent that error's text."""
        if number not in self._channels:
            channel = self._channels[number] = _Channel()
            channel.task = asyncio.create_task(self._carry(number, channel, connect, rewrite))
            channel.task.add_done_callback(lambda _: self._channels.pop(number))

    def handle(self, kind: int, number: int, data: bytes) -> None:
        channel = self._channels.get(number)
        if channel is None or channel.task is None:
            return
        if kind == Kind.DATA:
            channel.unconsumed_bytes += len(data) or 1
            channel.received.put_nowait(data)
        elif kind == Kind.CREDIT and len(data) == LENGTH.size:
            channel.credit_bytes += LENGTH.unpack(data)[0]
            channel.credited.set()
        if kind == Kind.RESET or channel.unconsumed_bytes > 2 * WINDOW_BYTES:
            channel.task.cancel()

    async def close(self) -> None:
        tasks = [channel.task for channel in self._channels.values() if channel.task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _carry(
        self,
        number: int,
        channel: _Channel,
        connect: Callable[[], Awaitable[socket.socket]],
        rewrite: Filter | None,
    ) -> None:
        try:
            local = await connect()
        except OSError as error:
            await self._reset(number, str(error))
            return
        with local:
            try:
                local.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                async with asyncio.TaskGroup() as directions:
                    directions.create_task(self._read(number, channel, local, rewrite))
                    directions.create_task(self._write(number, channel, local))
            except Exception:  # the local connection or the tunnel broke
                await self._reset(number, "")

    async def _reset(self, number: int, sentence: str) -> None:
        with suppress(Exception):  # the tunnel has ended too
            await self._send(pack(Kind.RESET, number, sentence.encode(errors="replace")))

    async def _read(
        self, number: int, channel: _Channel, local: socket.socket, rewrite: Filter | None
    ) -> None:
        loop = asyncio.get_running_loop()
        while True:
            while channel.credit_bytes <= 0:
                channel.credited.clear()
                await channel.credited.wait()
            try:
                read = await loop.sock_recv(local, MAX_DATA_BYTES)
            except ConnectionError:
                read = b""
            data = rewrite(read) if rewrite else read
            channel.credit_bytes -= len(data)
            for start in range(0, len(data), MAX_DATA_BYTES):
                await self._send(pack(Kind.DATA, number, data[start : start + MAX_DATA_BYTES]))
            if not read:
                await self._send(pack(Kind.DATA, number))
                return

    async def _write(self, number: int, channel: _Channel, local: socket.socket) -> None:
        loop, uncredited_bytes = asyncio.get_running_loop(), 0
        while data := await channel.received.get():
            await loop.sock_sendall(local, data)
            channel.unconsumed_bytes -= len(data)
            if (uncredited_bytes := uncredited_bytes + len(data)) >= WINDOW_BYTES // 4:
                await self._send(pack(Kind.CREDIT, number, LENGTH.pack(uncredited_bytes)))
                uncredited_bytes = 0
        with suppress(OSError):  # the peer has closed its side already
            local.shutdown(socket.SHUT_WR)
