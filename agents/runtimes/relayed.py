"""What the two container runtimes share: each task is a `docker exec`, watched by a relay process."""

import json
import os
import sys
from pathlib import Path

import rota
from rota.agents.errors import StartError
from rota.agents.keeper.family import inner_rank_id
from rota.agents.keeper.wire import Exited, Signal, Spawn
from rota.agents.runtimes import diagnosis, environment
from rota.agents.runtimes.base import Action, Verdict
from rota.agents.runtimes.context import RankContext
from rota.agents.runtimes.docker import DockerEngine
from rota.agents.runtimes.inside import SHELL
from rota.agents.runtimes.relay import SIGNALS, RelayConfig

BASH_OR_SH = [SHELL, "-c", f'exec "$(command -v bash || echo {SHELL})" "$@"', "sh"]


class RelayedRuntime:
    """The base class of the container runtimes. The keeper runs a relay in place of each task."""

    def __init__(self, engine: DockerEngine, scratch: Path) -> None:
        self._engine = engine
        self._scratch = scratch

    def is_slow(self, context: RankContext) -> bool:
        return True

    def signals(self, context: RankContext, action: Action) -> list[Signal]:
        return [Signal(context.rank_id, SIGNALS[action], "root")]

    def explain_exit(self, context: RankContext, exited: Exited) -> Verdict:
        if exited.code is not None and exited.code < 0:
            return Verdict(lost="the process that followed its container was killed")
        try:
            return Verdict(**json.loads(self._verdict_path(context).read_bytes()))
        except (OSError, ValueError):
            return Verdict(exited.error)

    def _relay(self, context: RankContext, base: Spawn, *, own: bool, user: str, workdir: str) -> Spawn:
        launch = context.start.launch
        if context.rank_state.container is None:
            raise StartError("its container was never made")
        config = RelayConfig(
            self._engine.address,
            context.rank_state.container,
            own,
            user,
            inner_rank_id(context.rank_id),
            environment.command_line(context, base.task, BASH_OR_SH),
            base.env,
            workdir,
            launch.stop_signal,
            launch.warn_signal or "",
            launch.grace,
            str(self._verdict_path(context)),
            launch.stop_target,
            diagnosis.scripts_of(environment.task_command(context.start, base.task)),
        )
        # The task's variables are passed on standard input. The relay has the agent's privileges, so they must
        # not be in its own environment.
        paths = [str(Path(rota.__file__).parent.parent), os.environ.get("PYTHONPATH", "")]
        return base._replace(
            argv=[sys.executable, "-P", "-m", "rota.agents.runtimes.relay"],
            env={"PYTHONPATH": ":".join(filter(None, paths)), "HOME": os.environ.get("HOME", "/")},
            stdin=json.dumps(config._asdict()),
            blocked_signals=tuple(SIGNALS.values()),
        )

    def _verdict_path(self, context: RankContext) -> Path:
        return self._scratch / str(context.rank_id)
