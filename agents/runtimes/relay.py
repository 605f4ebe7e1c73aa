"""The keeper's child process that stands in for a task in a container, with the same output and exit code.

It reads its `RelayConfig` from standard input, and receives the agent's actions as real-time signals.
"""

import contextlib
import json
import signal
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rota.agents.errors import StartError
from rota.agents.runtimes import diagnosis, inside
from rota.agents.runtimes.actions import received_actions
from rota.agents.runtimes.docker import TIMEOUT_SECONDS, connect, explained
from rota.agents.runtimes.inside import Script


class RelayConfig(NamedTuple):
    """What a relay is told about its task, as JSON on its standard input."""

    address: str
    container: str
    own: bool
    """Whether the container was created for this rank, and so may be paused or killed as a whole."""
    user: str
    rank_id: int
    argv: list[str]
    env: dict[str, str]
    workdir: str
    stop_signal: str
    warn_signal: str
    grace_seconds: float
    note: str
    """The file in which to write the fields of a `Verdict`, when the exit code alone does not explain the end."""
    stop_target: str = "all"
    scripts: Sequence[tuple[str, bool]] = ()
    """The fields of each `diagnosis.Script` that could explain a failure."""


class Relay:
    """Runs one task in a container, copies its output, and carries out the agent's actions on it."""

    def __init__(self, config: RelayConfig) -> None:
        self._config = config
        self._leader = ""
        self._paused = False

    def run(self) -> tuple[int, dict[str, object]]:
        try:
            with explained("run the task"):
                self._client = connect(self._config.address, TIMEOUT_SECONDS)
                code = self._follow()
                if code and self._ran_out_of_memory():
                    return code, {"out_of_memory": True}
                return code, {"cause": cause} if (cause := self._diagnose(code)) else {}
        except StartError as error:
            return 127, {"lost" if self._leader else "start_error": str(error)}

    def _follow(self) -> int:
        config = self._config
        ticks = round(config.grace_seconds / inside.TICK_SECONDS)
        arguments = [str(config.rank_id), config.stop_signal, config.warn_signal, str(ticks), config.workdir]
        script = Script(
            self._client, config.container, inside.TASK, arguments + config.argv, config.user, config.env
        )
        status = b""
        for stream, data in script.frames():
            if stream == inside.OUTPUT:
                sys.stdout.buffer.write(data)
                sys.stdout.buffer.flush()
            elif not self._leader:
                status += data
                self._handle_status(status.split(b"\n")[:-1])
        if not self._leader:
            raise StartError(
                f"the container must be running, and have {inside.SHELL}, for a task to run in it"
            )
        return script.wait()

    def _handle_status(self, lines: list[bytes]) -> None:
        for line in lines:
            self._raise_start_error(line)
            if line.startswith(b"started "):
                self._leader = line.split()[1].decode()
                threading.Thread(target=self._handle_signals, daemon=True).start()

    def _raise_start_error(self, line: bytes) -> None:
        if line == b"no-workdir":
            raise StartError(f"cannot enter the working folder {self._config.workdir!r} in the container")
        if line == b"no-program":
            missing = f"cannot run {self._config.argv[0]!r}: the container has no such program"
            raise StartError(self._diagnose(None) or missing)

    def _handle_signals(self) -> None:
        for action in received_actions():
            with contextlib.suppress(StartError), explained(action):  # it fails if the task has just ended
                self._act(action)

    def _act(self, action: str) -> None:
        config = self._config
        if action in ("pause", "unpause"):
            self._pause(action == "pause")
        elif action == "kill" and config.own:
            self._client.kill(config.container)
        elif action == "kill":
            self._signal("KILL", "rest")
            self._signal("CONT", "group")  # resume the wrapper script, so that it can exit
        else:
            self._pause(False)
            if action == "warn":
                self._signal_chosen(inside.WARN, config.warn_signal)
            elif config.stop_target == "main":  # on a thread, as the script waits for the task's end
                arguments = (inside.STOP_MAIN, config.stop_signal)
                threading.Thread(target=self._signal_chosen, args=arguments, daemon=True).start()
            else:
                self._signal(config.stop_signal, "group")

    def _pause(self, wanted: bool) -> None:
        if wanted != self._paused:
            self._paused = wanted
            if self._config.own:
                (self._client.pause if wanted else self._client.unpause)(self._config.container)
            else:
                self._signal("STOP" if wanted else "CONT", "all")

    def _signal(self, name: str, scope: str) -> None:
        config = self._config
        arguments = [str(config.rank_id), self._leader, name, scope]
        Script(self._client, config.container, inside.SIGNAL, arguments, config.user).output()

    def _signal_chosen(self, script: str, name: str) -> None:
        config = self._config
        arguments = [str(config.rank_id), self._leader, name, str(signal.Signals[f"SIG{name}"].value)]
        with contextlib.suppress(StartError), explained("signal the task"):  # the task may have just ended
            Script(self._client, config.container, script, arguments, config.user).output()

    def _diagnose(self, code: int | None) -> str:
        scripts = diagnosis.suspects([diagnosis.Script(*fields) for fields in self._config.scripts], code)
        with contextlib.suppress(StartError), explained("read the task's script"):
            return diagnosis.diagnose(scripts, self._inspect)
        return ""

    def _inspect(self, path: str) -> diagnosis.FileHead | None:
        config = self._config
        arguments = [config.workdir, path, str(diagnosis.MAX_LINE_BYTES)]
        printed = Script(
            self._client, config.container, inside.FILE_HEAD, arguments, config.user, config.env
        ).output()
        kind, _, content = printed.partition(b"\n")
        return diagnosis.FileHead(content.partition(b"\n")[0], kind == b"executable") if kind else None

    def _ran_out_of_memory(self) -> bool:
        """Whether the task was OOM-killed.

        Docker's flag can stay false after a kill, so the cgroup is read first.
        """
        config = self._config
        if not config.own:
            return False
        with contextlib.suppress(StartError), explained("read its memory events"):
            if (
                Script(self._client, config.container, inside.HAS_KILLED, [], config.user)
                .output()
                .startswith(b"yes")
            ):
                return True
        return bool(self._client.inspect_container(config.container)["State"]["OOMKilled"])


def main() -> None:
    config = RelayConfig(**json.load(sys.stdin))
    code, verdict = Relay(config).run()
    if verdict:
        with contextlib.suppress(OSError):  # on a full disk, only the exit code is reported
            Path(config.note).write_text(json.dumps(verdict))
    sys.exit(code)


if __name__ == "__main__":
    main()
