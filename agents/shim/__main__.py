"""Run a shim: `python -m rota.agents.shim`, with a `ShimConfig` on standard input."""

import contextlib
import json
import os
import resource
import signal
import socket
import sys
import threading
import time
from typing import NoReturn

from rota.agents.errors import StartError
from rota.agents.keeper.wire import Spawn
from rota.agents.runtimes.actions import received_actions
from rota.agents.shim.command import Command
from rota.agents.shim.config import Hello, ShimConfig, TaskConfig
from rota.agents.shim.server import REPLAY_BYTES, Connection, Server
from rota.schemas.http import tunnel_frames
from rota.schemas.http.tunnel_frames import Kind

FIRST_CLIENT_SECONDS = 5.0
"""How long a command's start is delayed for its first client, so that it starts with that client's terminal size."""
EXEC_DETACHED_SECONDS = 600.0
"""How long a command of `rota exec` is kept for a client that has lost its connection."""
UNREAD_OUTPUT_SECONDS = 120.0
"""How long a finished task on pipes waits for a client to return for its last output."""
HANGUP_SECONDS = 2.0
"""The time from HUP to KILL for an abandoned command, and for a client to read the end of a stopped one."""
DEFAULT_SIZE = (24, 80)
DEFAULT_TERM = "xterm-256color"
_POLL_SECONDS = 0.5


class Shim:
    """One command's life: wait for a client, start, copy its output, and hand over its exit code."""

    def __init__(self, config: ShimConfig) -> None:
        self._config = config
        self._task = TaskConfig(**config.task) if config.task else None
        self._is_stopping = False
        self._listener = socket.socket(socket.AF_UNIX)
        os.chdir(os.path.dirname(config.socket))  # an absolute path may exceed the limit on socket addresses
        self._listener.bind(os.path.basename(config.socket))
        self._listener.listen()
        os.chdir("/")

    def run(self) -> NoReturn:
        first = self._accept(FIRST_CLIENT_SECONDS)
        if first is None and self._task is None:
            self._exit(1, {})
        offset, preparation = self._log_so_far()
        try:
            self._command = self._start(first.hello if first else None)
        except StartError as error:
            if first and self._task is None:
                first.send(tunnel_frames.error(424, f"{str(error)[:1].upper()}{str(error)[1:]}."))
            self._exit(127, {"start_error": str(error)})
        self._server = Server(self._command, offset, tty=self._config.tty, is_task=self._task is not None)
        self._server.add_output(Kind.STDERR, preparation)
        if first:
            self._server.serve(first)
        for work in (self._serve_clients, self._follow_actions if self._task else self._end_if_abandoned):
            threading.Thread(target=work, daemon=True).start()
        for stream, data in self._command.output():
            if self._task:
                sys.stdout.buffer.write(data)
                sys.stdout.buffer.flush()
            self._server.add_output(stream, data)
        code, verdict = self._command.ending()
        sentence = "The job has ended, and the command with it." if code and self._has_job_ended else ""
        self._server.set_exit(128 - code if code < 0 else code, sentence)
        self._wait_for_client()
        self._exit(code, verdict)

    @property
    def _has_job_ended(self) -> bool:
        """The agent removes a rank's sockets when it has ended, and then kills the commands of `rota exec`."""
        return not os.path.exists(self._config.socket)

    def _accept(self, timeout_seconds: float | None) -> Connection | None:
        self._listener.settimeout(timeout_seconds)
        with contextlib.suppress(OSError):
            return Connection(self._listener.accept()[0])
        return None

    def _serve_clients(self) -> None:
        while True:
            if connection := self._accept(None):
                self._server.serve(connection)

    def _log_so_far(self) -> tuple[int, bytes]:
        """The end of a task's log, and its offset. A task's output is numbered like its log."""
        if self._task:
            with contextlib.suppress(FileNotFoundError), open(self._task.log, "rb") as log:
                return log.seek(max(0, log.seek(0, os.SEEK_END) - REPLAY_BYTES)), log.read()
        return 0, b""

    def _start(self, hello: Hello | None) -> Command:
        config, request = self._config, Spawn(**self._config.spawn)
        size = ((hello and hello.size) or DEFAULT_SIZE) if config.tty else None
        defaults, extra = {"TERM": DEFAULT_TERM} if config.tty else {}, hello.env if hello else {}
        if config.in_container:
            from rota.agents.runtimes.relay import RelayConfig
            from rota.agents.shim.container import ContainerCommand

            relayed = RelayConfig(**json.loads(request.stdin or ""))
            return ContainerCommand(relayed._replace(env=defaults | relayed.env | extra), size)
        from rota.agents.shim.process import ProcessCommand

        return ProcessCommand(request._replace(env=defaults | request.env | extra), size)

    def _follow_actions(self) -> None:
        task = self._task
        for action in received_actions() if task else ():
            if action in ("stop", "kill"):
                self._is_stopping = True
                self._server.stop_blocking()
            self._command.act(
                action, (task and (task.warn_signal if action == "warn" else task.stop_signal)) or ""
            )

    def _end_if_abandoned(self) -> None:
        server = self._server
        while not (server.hung_up.wait(_POLL_SECONDS) or self._has_job_ended):
            if server.detached_seconds > EXEC_DETACHED_SECONDS:
                server.hung_up.set()
        server.stop_blocking()
        self._command.signal("HUP")
        time.sleep(HANGUP_SECONDS)
        self._command.signal("KILL")

    def _wait_for_client(self) -> None:
        """Stay until a client has the last output and the exit code, or cannot be expected to fetch them."""
        server, config = self._server, self._config
        patience = (
            EXEC_DETACHED_SECONDS if self._task is None else 0.0 if config.tty else UNREAD_OUTPUT_SECONDS
        )
        while server.detached_seconds <= patience and not server.hung_up.wait(_POLL_SECONDS):
            if self._is_stopping or self._has_job_ended:
                server.hung_up.wait(HANGUP_SECONDS)
                return

    def _exit(self, code: int, verdict: dict[str, object]) -> NoReturn:
        """End as the command did, so that the keeper records a task's own exit code or signal."""
        with contextlib.suppress(OSError):
            os.unlink(self._config.socket)
        if self._task and verdict:
            with contextlib.suppress(OSError), open(self._task.note, "w") as note:
                json.dump(verdict, note)
        if code < 0:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            with contextlib.suppress(OSError):  # KILL has no handler to reset
                signal.signal(-code, signal.SIG_DFL)
            os.kill(os.getpid(), -code)
        os._exit(128 - code if code < 0 else code)


if __name__ == "__main__":
    Shim(ShimConfig(**json.load(sys.stdin))).run()
