"""Serve a command's input and output to one client at a time, over connections that may break.

Both directions are numbered by byte and acknowledged end to end, so the agent and the gateway in between keep
nothing, and either may restart. A client that falls behind blocks the command, as a pipe would.
"""

import contextlib
import json
import queue
import signal
import socket
import threading
import time
from collections.abc import Iterator

from rota.agents.shim.command import Command
from rota.agents.shim.config import Hello
from rota.agents.shim.output_buffer import OutputBuffer
from rota.schemas.http import tunnel_frames
from rota.schemas.http.tunnel_frames import LENGTH, WINDOW_BYTES, Kind, pack

TERMINAL_WINDOW_BYTES = 128 * 1024
"""A terminal's window is small, so that Ctrl-C soon ends a flood of output."""
REPLAY_BYTES = 64 * 1024
"""How much of a terminal's earlier output a new client is shown."""

_TAKEN_OVER = tunnel_frames.error(423, "Another client has attached to this job.")


class Connection:
    """One connection from the agent, on behalf of a client. Creating it reads its `Hello`, or raises OSError."""

    def __init__(self, peer: socket.socket) -> None:
        self._peer = peer
        self.frames = self._read()
        kind, _, data = next(self.frames, (0, 0, b""))
        if kind != Kind.HELLO:
            raise ConnectionResetError
        fields = json.loads(data)
        self.hello = Hello(**{name: fields[name] for name in Hello._fields if name in fields})
        self.farewell = b""
        """A last frame to send, when another connection has replaced this one."""

    def _read(self) -> Iterator[tuple[int, int, bytes]]:
        with contextlib.suppress(OSError), self._peer.makefile("rb") as file:
            while len(header := file.read(LENGTH.size)) == LENGTH.size:
                if len(frame := file.read(size := LENGTH.unpack(header)[0])) == size:
                    yield tunnel_frames.unpack(frame)

    def send(self, *frames: bytes) -> None:
        with contextlib.suppress(OSError):  # the reading thread notices a broken connection
            self._peer.sendall(b"".join(LENGTH.pack(len(frame)) + frame for frame in frames if frame))

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._peer.shutdown(socket.SHUT_RDWR)
        self._peer.close()


class Server:
    """The state that a shim's threads share. One condition guards it, and no thread holds that while it blocks."""

    def __init__(self, command: Command, start_offset: int, *, tty: bool, is_task: bool) -> None:
        self._command = command
        self._has_terminal = tty
        self._window_bytes = TERMINAL_WINDOW_BYTES if tty else WINDOW_BYTES
        self._runs_detached = tty and is_task
        """Whether the command goes on writing with no client. Its output is in the job's log anyway."""
        self._output = OutputBuffer(start_offset, WINDOW_BYTES if self._runs_detached else 0)
        self._changed = threading.Condition()
        self._connection: Connection | None = None
        self._client = ""
        self._detached_at = time.monotonic()
        self._input: queue.SimpleQueue[tuple[str, bytes]] = queue.SimpleQueue()
        self._input_received = self._input_written = self._input_queued = 0
        self._discards_output = False
        self._exit_frame = b""
        self.hung_up = threading.Event()
        """Set when a client has received the exit code, or has abandoned a command of `rota exec`."""
        self._is_task = is_task
        threading.Thread(target=self._write_input, daemon=True).start()

    @property
    def detached_seconds(self) -> float:
        return 0.0 if self._connection else time.monotonic() - self._detached_at

    def add_output(self, stream: Kind, data: bytes) -> None:
        """Queue output for the client, and block while its window is full."""
        output = self._output
        with self._changed:
            output.append(stream, data)
            self._changed.notify_all()
            while output.end - output.acknowledged > self._window_bytes:
                if self._discards_output or (self._runs_detached and self._connection is None):
                    output.acknowledge(output.end - self._window_bytes)
                else:
                    self._changed.wait()

    def stop_blocking(self) -> None:
        """From now on, drop the output that the client is too slow for, so that the command can end."""
        with self._changed:
            self._discards_output = True
            self._changed.notify_all()

    def set_exit(self, code: int, sentence: str) -> None:
        with self._changed:
            self._exit_frame = pack(Kind.EXIT, code, sentence.encode(errors="replace"))
            self._changed.notify_all()

    def serve(self, connection: Connection) -> None:
        """Make this the current connection. A new client takes over, and the one it replaces cannot resume."""
        hello = connection.hello
        with self._changed:
            is_same = hello.client == self._client
            if hello.resume and not is_same:
                connection.send(_TAKEN_OVER)
                connection.close()
                return
            if not is_same:
                self._client, self._input_received, self._input_written = hello.client, 0, 0
                if self._connection:
                    self._connection.farewell = _TAKEN_OVER
            self._connection = connection
            self._changed.notify_all()
            fresh = self._output.end - REPLAY_BYTES if self._runs_detached else self._output.acknowledged
            arguments = (connection, hello.offset if hello.resume else fresh, self._input_received)
        threading.Thread(target=self._send, args=arguments, daemon=True).start()
        threading.Thread(target=self._receive, args=(connection, is_same), daemon=True).start()

    def _send(self, connection: Connection, offset: int, input_received: int) -> None:
        connection.send(pack(Kind.READY, input_received))
        acknowledged, exit_frame = 0, b""

        def has_news() -> bool:
            unsent = (self._input_written, self._exit_frame) != (acknowledged, exit_frame)
            return unsent or self._output.end > offset or self._connection is not connection

        while True:
            with self._changed:
                self._changed.wait_for(has_news)
                if self._connection is not connection:
                    break
                frames = [pack(each.stream, each.offset, each.data) for each in self._output.since(offset)]
                if self._input_written != acknowledged:
                    frames.append(pack(Kind.ACK, self._input_written))
                if self._exit_frame != exit_frame:
                    frames.append(self._exit_frame)
                offset, acknowledged, exit_frame = self._output.end, self._input_written, self._exit_frame
            connection.send(*frames)
        connection.send(connection.farewell)
        connection.close()

    def _receive(self, connection: Connection, is_same_client: bool) -> None:
        if size := connection.hello.size:
            if not is_same_client and self._output.end:
                # A full-screen program redraws only when its size changes, and the new client has not seen it.
                self._command.resize(size[0], max(1, size[1] - 1))
            self._command.resize(*size)
        for kind, number, data in connection.frames:
            if kind == Kind.RESIZE:
                self._command.resize(number >> 16 & 0xFFFF, number & 0xFFFF)
            elif (
                kind == Kind.SIGNAL
                and f"SIG{(name := data.decode(errors='replace'))}" in signal.Signals.__members__
            ):
                self._command.signal(name)
            elif kind == Kind.HANGUP and (self._exit_frame or not self._is_task):
                self.hung_up.set()
            elif not self._handle_stream(connection, kind, number, data):
                break
        with self._changed:
            if self._connection is connection:
                self._connection, self._detached_at = None, time.monotonic()
                self._changed.notify_all()

    def _handle_stream(self, connection: Connection, kind: int, number: int, data: bytes) -> bool:
        """Take input or an acknowledgement. False if the connection was replaced, or ignores its window."""
        with self._changed:
            if self._connection is not connection:
                return False
            if kind == Kind.ACK:
                self._output.acknowledge(number)
                self._changed.notify_all()
            elif kind == Kind.STDIN and number <= self._input_received < number + len(data):
                data = data[self._input_received - number :]
                self._input_received += len(data)
                self._input_queued += len(data)
                self._input.put((self._client, data))
            elif kind == Kind.STDIN_END:
                self._input.put((self._client, b""))
                self._input_queued += 1
            return self._input_queued <= 4 * WINDOW_BYTES

    def _write_input(self) -> None:
        ended_by = None
        while True:
            client, data = self._input.get()
            # A pipe stays closed. A terminal only gets a Ctrl-D, and the next client may type again.
            if ended_by is None or (ended_by != client and self._has_terminal):
                self._command.write(data)
                ended_by = None if data else client
            with self._changed:
                self._input_queued -= len(data) or 1
                if client == self._client:
                    self._input_written += len(data)
                    self._changed.notify_all()
