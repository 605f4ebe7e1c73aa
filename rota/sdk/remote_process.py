"""`RemoteProcess`: the input, output and exit code of a command inside a job."""

import asyncio
import secrets
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Literal, Self

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from rota.schemas.http.tunnel import Attach, Exec, Size
from rota.schemas.http.tunnel_frames import MAX_DATA_BYTES, WINDOW_BYTES, Kind, pack
from rota.sdk.addresses import RefLike, checked_signal
from rota.sdk.errors import Refused, Unreachable
from rota.sdk.transport import Transport
from rota.sdk.tunnel import Opened, Tunnel, receive, run_in_background

Stream = Literal["stdout", "stderr"]

ACKNOWLEDGE_BYTES = 32 * 1024
"""Output is acknowledged in steps of this size, well within the smallest window."""


class RemoteProcess:
    """A command in a job, from `Client.exec` or `Client.attach`. Use it as a context manager.

    One thread may read while others write. A lost connection is restored with no byte lost or repeated. If that
    fails for the client's patience, the methods raise `Unreachable`. They raise `Refused` if the token is revoked
    (401), the job has ended (409), or another client has attached (423).
    """

    def __init__(self, http: Transport, ref: RefLike, kind: type[Exec | Attach], **fields: Any) -> None:
        self._tunnel = Tunnel(http, ref)
        self._request = kind(client=secrets.token_hex(8), **fields)
        self.on_connection: Callable[[bool], None] = lambda _: None
        """Called on another thread, with False when the connection is lost, and True when it is restored."""
        self.exit_code: int | None = None
        self.message = ""
        """Why the command ended, if Rota ended it."""
        self.offset = 0
        """The offset in the command's output up to which `output` has read. For a job's own, it is that in its log."""
        self._changed = threading.Condition()
        self._output: deque[tuple[Stream, int, bytes]] = deque()
        self._acknowledged = 0
        self._input = bytearray()
        """The input that the command has yet to consume. It begins at the offset `_input_start`."""
        self._input_start = 0
        self._input_has_ended = self._is_closing = self._is_over = False
        self._controls: list[bytes] = []
        self._wake = asyncio.Event()
        self._opened: Future[None] = Future()
        self._loop, self._outcome = run_in_background(self._run())
        try:
            self._opened.result()
        except BaseException:
            self.close()
            raise
        ready = self._tunnel.ready
        self.job, self.node, self.tty = (ready.job, ready.node, ready.tty) if ready else ("", "", False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def output(self) -> Iterator[tuple[Stream, bytes]]:
        """Iterate over the output until the command exits. The command blocks while this is not read."""
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._output or self._is_over)
                if not self._output:
                    break
                stream, self.offset, data = self._output.popleft()
            if self.offset - self._acknowledged >= ACKNOWLEDGE_BYTES:
                self._notify_sender()
            yield stream, data
        self._outcome.result()

    def wait(self) -> int:
        """Discard the output that is left, and return the exit code, which is 128 + N after the signal N."""
        deque(self.output(), maxlen=0)
        if self.exit_code is None:
            raise Refused("The connection was closed before the command ended.", 409)
        return self.exit_code

    def communicate(self, input: bytes = b"") -> tuple[bytes, bytes]:
        """Send all the input, end it, and return stdout and stderr once the command has exited."""

        def feed() -> None:
            self.write(input)
            self.close_stdin()

        threading.Thread(target=feed, daemon=True).start()
        collected = {"stdout": bytearray(), "stderr": bytearray()}
        for stream, data in self.output():
            collected[stream] += data
        return bytes(collected["stdout"]), bytes(collected["stderr"])

    def write(self, data: bytes) -> bool:
        """Send input, blocking while the command is behind. False, with the data dropped, once it takes no more."""
        for start in range(0, len(data), MAX_DATA_BYTES):
            with self._changed:
                self._changed.wait_for(lambda: len(self._input) < WINDOW_BYTES or self._is_over)
                if self._is_over or self._input_has_ended:
                    return False
                self._input += data[start : start + MAX_DATA_BYTES]
            self._notify_sender()
        return True

    def close_stdin(self) -> None:
        """End the input. On a terminal this types Ctrl-D."""
        self._input_has_ended = True
        self._notify_sender()

    def resize(self, size: Size) -> None:
        """Set the terminal's rows and columns."""
        self._request.size = size
        self._controls.append(pack(Kind.RESIZE, size[0] << 16 | size[1]))
        self._notify_sender()

    def send_signal(self, name: str | int) -> None:
        """Signal the command's process group. Raises `Refused` for an unknown signal."""
        self._controls.append(pack(Kind.SIGNAL, 0, checked_signal(name).encode()))
        self._notify_sender()

    def close(self) -> None:
        """Disconnect. A command of `exec` that still runs gets HUP, and soon KILL; a job's own command goes on."""
        self._is_closing = True
        self._notify_sender()
        self._outcome.exception()

    def _notify_sender(self) -> None:
        with suppress(RuntimeError):  # the connection has ended, and its loop has closed
            self._loop.call_soon_threadsafe(self._wake.set)

    # The rest runs on the tunnel's thread.

    async def _run(self) -> None:
        try:
            while opened := await self._open():
                if self._opened.done():
                    self.on_connection(True)
                else:
                    self._opened.set_result(None)
                if await self._exchange(opened):
                    return
                self.on_connection(False)
        except BaseException as error:
            if not self._opened.done():
                self._opened.set_exception(error)
            raise
        finally:
            with self._changed:
                self._is_over = True
                self._changed.notify_all()

    async def _open(self) -> Opened | None:
        """Open the tunnel, or return None if the caller closes this first."""
        opening = asyncio.create_task(self._tunnel.open(lambda: self._request))
        opening.add_done_callback(lambda _: self._wake.set())
        while not (opening.done() or self._is_closing):
            await self._wake.wait()
            self._wake.clear()
        return None if opening.cancel() else opening.result()

    async def _exchange(self, opened: Opened) -> bool:
        """Use one connection. Returns False if it was lost."""
        async with opened.socket as socket:
            receiving = asyncio.create_task(self._receive(socket))
            receiving.add_done_callback(lambda _: self._wake.set())
            with suppress(ConnectionClosed):
                await self._send(socket, opened.number, receiving)
                if self._is_closing or self.exit_code is not None:
                    await socket.send(pack(Kind.HANGUP))
            if self._is_closing:
                receiving.cancel()
            with suppress(Unreachable, asyncio.CancelledError):
                await receiving
        return self._is_closing or self.exit_code is not None

    async def _send(self, socket: ClientConnection, sent: int, receiving: "asyncio.Task[None]") -> None:
        self._acknowledged, has_sent_end = 0, False
        while not (receiving.done() or self._is_closing):
            self._wake.clear()
            with self._changed:
                first, has_ended = max(sent - self._input_start, 0), self._input_has_ended
                data = bytes(self._input[first : first + MAX_DATA_BYTES])
            if self._controls:
                await socket.send(self._controls.pop(0))
            elif self.offset - self._acknowledged >= ACKNOWLEDGE_BYTES:
                self._acknowledged = self.offset
                await socket.send(pack(Kind.ACK, self._acknowledged))
            elif data:
                await socket.send(pack(Kind.STDIN, sent, data))
                sent += len(data)
            elif has_ended and not has_sent_end:
                has_sent_end = True
                await socket.send(pack(Kind.STDIN_END))
            else:
                await self._wake.wait()

    async def _receive(self, socket: ClientConnection) -> None:
        while self.exit_code is None:
            kind, number, data = await receive(socket)
            with self._changed:
                if kind in (Kind.STDOUT, Kind.STDERR):
                    self._request.offset = end = number + len(data)
                    self._output.append(("stdout" if kind == Kind.STDOUT else "stderr", end, data))
                elif kind == Kind.ACK and number > self._input_start:
                    del self._input[: number - self._input_start]
                    self._input_start = number
                elif kind == Kind.EXIT:
                    self.exit_code, self.message = number, data.decode(errors="replace")
                self._changed.notify_all()
