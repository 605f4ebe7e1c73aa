"""The agent's side of shims: where their sockets are, and how they are started for a task or for `rota exec`."""

import contextlib
import json
import shutil
import signal
import sys

from rota.agents.errors import StartError
from rota.agents.keeper.wire import Exited, Signal, Spawn
from rota.agents.runtimes.actions import SIGNALS
from rota.agents.runtimes.base import Action, Verdict
from rota.agents.runtimes.context import RankContext
from rota.agents.runtimes.relayed import own_environment
from rota.agents.shim.config import ShimConfig, TaskConfig
from rota.agents.state.directory import StateFolder

TASK_SOCKET = "task"


class Shims:
    """The shims of one rank. Their sockets are in a private folder, which exists from the first until the rank ends."""

    def __init__(self, state_folder: StateFolder, context: RankContext) -> None:
        self.folder = state_folder.shims / str(context.rank_id)
        self._context = context
        self._note = self.folder / "verdict"

    def create_folder(self) -> None:
        try:
            self.folder.mkdir(exist_ok=True)
        except OSError as error:
            raise StartError(f"cannot make {self.folder}: {error.strerror}") from None

    def remove_folder(self) -> None:
        """This also tells the shims of `rota exec` that the job has ended."""
        shutil.rmtree(self.folder, ignore_errors=True)

    def wrap(self, request: Spawn, socket_name: str, *, tty: bool, task: TaskConfig | None = None) -> Spawn:
        """The request for a shim that runs the runtime's `request`."""
        in_container = self._context.start.shape.runtime != "process"
        socket = str(self.folder / socket_name)
        config = ShimConfig(socket, tty, request._asdict(), in_container, task and task._asdict())
        # The shim has the agent's privileges, so the command's variables must not be in its own environment. It needs
        # installed packages only for Docker, and starts faster without them.
        return request._replace(
            argv=[sys.executable, "-P", *(() if in_container else ("-S",)), "-m", "rota.agents.shim"],
            env=own_environment() | {"PYTHONUTF8": "1"},
            workdir="/",
            folder=None,
            account=None,
            cgroup=None,
            stdin=json.dumps(config._asdict()),
            blocked_signals=tuple(SIGNALS.values()),
        )

    def wrap_task(self, request: Spawn) -> Spawn:
        launch = self._context.start.launch
        self.create_folder()
        task = TaskConfig(launch.stop_signal, launch.warn_signal or "", request.log, str(self._note))
        return self.wrap(request, TASK_SOCKET, tty=launch.tty, task=task)

    def task_signals(self, action: Action) -> list[Signal] | None:
        """The signals for an action on a task that runs in a shim. None where the runtime's own do the work."""
        context = self._context
        if action == "kill" or context.start.shape.runtime != "process":
            return None
        to_shim = Signal(context.rank_id, SIGNALS[action], "root")
        if action != "stop":
            return [to_shim]
        return [
            to_shim,
            Signal(context.rank_id, signal.Signals[f"SIG{context.start.launch.stop_signal}"], "strays"),
        ]

    def task_verdict(self, exited: Exited) -> Verdict | None:
        with contextlib.suppress(OSError, ValueError):
            return Verdict(**json.loads(self._note.read_bytes())) if exited.code else None
        return None
