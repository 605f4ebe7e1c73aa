"""Join a tunnel to a shim: the task's own for `attach`, or a new one for `exec`."""

import asyncio
import json
import os
import subprocess
import time
from contextlib import closing, suppress
from pathlib import Path

from msgspec.structs import replace
from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from rota.agents.keeper.wire import Spawn
from rota.agents.shim.config import Hello
from rota.agents.shim.launch import TASK_SOCKET
from rota.agents.threads import in_thread
from rota.agents.tunnels.target import Refusal, Target, has_ended
from rota.schemas.base import codec
from rota.schemas.http.tunnel import Attach, Exec
from rota.schemas.http.tunnel_frames import LENGTH, MAX_FRAME_BYTES, Kind, pack, unpack

START_TIMEOUT_SECONDS = 30.0
_POLL_SECONDS = 0.002


async def carry(socket: ClientConnection, request: Exec | Attach, target: Target) -> None:
    """Pass frames both ways until either side closes. The shim and the client keep all the state."""
    is_exec, resume, ready = isinstance(request, Exec), request.attempt is not None, target.ready
    path = target.shims.folder / (request.client if is_exec else TASK_SOCKET)
    if target.command:
        ready = replace(ready, tty=request.size is not None)
        if not resume and not path.exists():
            _start_shim(target.shims.wrap(target.command, path.name, tty=ready.tty))
    reader, writer = await _connect(path, target, 0 if resume else START_TIMEOUT_SECONDS)
    hello = Hello(request.client, resume, request.offset, request.size, getattr(request, "env", {}))
    with closing(writer):
        _write(writer, pack(Kind.HELLO, 0, json.dumps(hello._asdict()).encode()))
        if (first := await _read(reader)) is None:
            raise has_ended(ready.job) if not is_exec else _lost(target)
        kind, number, _ = unpack(first)
        await socket.send(pack(Kind.READY, number, codec.encode(ready)) if kind == Kind.READY else first)
        if not is_exec:
            target.count_attached(1)
        pumps = [
            asyncio.create_task(_to_shim(socket, writer)),
            asyncio.create_task(_to_client(reader, socket)),
        ]
        try:
            await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for pump in pumps:
                pump.cancel()
            if not is_exec:
                target.count_attached(-1)


def _start_shim(request: Spawn) -> None:
    """Start a shim in a session of its own, so that it outlives this agent."""
    with open(os.memfd_create("shim"), "w+") as config:
        config.write(request.stdin or "")
        config.seek(0)
        shim = subprocess.Popen(
            request.argv,
            stdin=config,
            stdout=subprocess.DEVNULL,
            env=request.env,
            cwd="/",
            start_new_session=True,
        )
    in_thread(shim.wait)


async def _connect(
    path: Path, target: Target, timeout_seconds: float
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    deadline = time.monotonic() + timeout_seconds
    while not target.has_ended:
        with suppress(FileNotFoundError, ConnectionRefusedError):
            folder = os.open(path.parent, os.O_PATH)  # the path may exceed the limit on socket addresses
            try:
                return await asyncio.open_unix_connection(
                    f"/proc/self/fd/{folder}/{path.name}", limit=MAX_FRAME_BYTES
                )
            finally:
                os.close(folder)
        if time.monotonic() > deadline:
            raise _lost(target) if target.command else has_ended(target.ready.job)
        await asyncio.sleep(_POLL_SECONDS)
    raise has_ended(target.ready.job)


def _lost(target: Target) -> Refusal:
    return Refusal(
        410, f"The command is no longer running on {target.ready.node}, and its exit code is lost."
    )


def _write(writer: asyncio.StreamWriter, frame: bytes) -> None:
    writer.write(LENGTH.pack(len(frame)) + frame)


async def _read(reader: asyncio.StreamReader) -> bytes | None:
    try:
        return await reader.readexactly(LENGTH.unpack(await reader.readexactly(LENGTH.size))[0])
    except (asyncio.IncompleteReadError, ConnectionError):
        return None


async def _to_shim(socket: ClientConnection, writer: asyncio.StreamWriter) -> None:
    with suppress(ConnectionClosed):
        while True:
            frame = await socket.recv(decode=False)
            # A shim that has exited takes no more, but its last output may still be on its way.
            if not writer.is_closing():
                _write(writer, frame)
                with suppress(ConnectionError):
                    await writer.drain()


async def _to_client(reader: asyncio.StreamReader, socket: ClientConnection) -> None:
    with suppress(ConnectionClosed):
        while frame := await _read(reader):
            await socket.send(frame)
