"""A shim's command as a `docker exec`."""

import contextlib
import socket
import threading
from collections.abc import Iterator

from rota.agents.errors import StartError
from rota.agents.runtimes import inside
from rota.agents.runtimes.docker import TIMEOUT_SECONDS, connect, explained
from rota.agents.runtimes.inside import NO_LEADER, Script
from rota.agents.runtimes.relay import Relay, RelayConfig
from rota.agents.shim.command import END_OF_FILE
from rota.schemas.http.tunnel_frames import MAX_DATA_BYTES, Kind


class ContainerCommand(Relay):
    """A command in a container. With `size` it runs on a terminal that Docker makes there.

    It has no wrapper script, which would take the terminal's signals. So actions find its processes by their rank id.
    """

    def __init__(self, config: RelayConfig, size: tuple[int, int] | None) -> None:
        super().__init__(config)
        self._has_terminal = size is not None
        self._leader, self._pid = NO_LEADER, ""
        arguments = [str(config.rank_id), config.workdir, *config.argv]
        with explained("run the command"):
            self._client = connect(config.address, TIMEOUT_SECONDS)
            self._script = Script(
                self._client, config.container, inside.INTERACTIVE, arguments, config.user, config.env, size
            )
            self._frames = self._script.frames(MAX_DATA_BYTES)
            self._first_output = self._read_status()

    def _read_status(self) -> bytes:
        """Wait until the command has started, and return the output that came with that news."""
        pending = b""
        for _, data in filter(lambda frame: frame[0] == inside.OUTPUT, self._frames):
            pending += data
            while b"\n" in pending:
                line, _, pending = pending.partition(b"\n")
                self._raise_start_error(line.strip())
                if line.startswith(b"started "):
                    self._pid = line.split()[1].decode()
                    return pending
        raise StartError(
            f"the container must be running, and have {inside.SHELL}, for a command to run in it"
        )

    def output(self) -> Iterator[tuple[Kind, bytes]]:
        yield Kind.STDOUT, self._first_output
        for stream, data in self._frames:
            yield Kind.STDOUT if stream == inside.OUTPUT else Kind.STDERR, data

    def ending(self) -> tuple[int, dict[str, object]]:
        try:
            with explained("follow the command"):
                code = self._script.wait()
                return code, {"out_of_memory": True} if code and self._ran_out_of_memory() else {}
        except StartError as error:
            return 137, {"lost": str(error)}

    def write(self, data: bytes) -> None:
        with contextlib.suppress(OSError):  # the command has ended
            if data or self._has_terminal:
                self._script.connection.sendall(data or END_OF_FILE)
            else:
                self._script.connection.shutdown(socket.SHUT_WR)

    def resize(self, rows: int, columns: int) -> None:
        if self._has_terminal:
            with contextlib.suppress(StartError), explained("resize the terminal"):
                self._script.resize(rows, columns)

    def signal(self, name: str) -> None:
        self._run(inside.SIGNAL, self._pid, name, "group")

    def act(self, action: str, signal_name: str) -> None:
        with contextlib.suppress(StartError), explained(action):  # it fails if the command has just ended
            if action != "stop":
                self._act(action)
                return
            self._pause(False)
            self._signal(signal_name, "rest")
        if action == "stop" and self._has_terminal:
            threading.Thread(target=self._run, args=(inside.HANG_UP_IDLE_SHELL,), daemon=True).start()

    def _run(self, script: str, *arguments: str) -> None:
        config = self._config
        with contextlib.suppress(StartError), explained("signal the command"):
            Script(
                self._client, config.container, script, [str(config.rank_id), *arguments], config.user
            ).output()
