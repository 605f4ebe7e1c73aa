"""What the two container runtimes share: each task is a `docker exec`, watched by a relay process."""

import contextlib
import json
import os
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import rota
from rota.agents.errors import StartError
from rota.agents.keeper.family import exec_rank_id, inner_rank_id
from rota.agents.keeper.wire import Exited, Signal, Spawn
from rota.agents.runtimes import diagnosis, environment, inside
from rota.agents.runtimes.actions import SIGNALS
from rota.agents.runtimes.base import Action, Verdict
from rota.agents.runtimes.context import RankContext
from rota.agents.runtimes.docker import DockerEngine, explained
from rota.agents.runtimes.inside import BASH_OR_SH, Script
from rota.agents.runtimes.relay import RelayConfig
from rota.agents.runtimes.signal_targets import Audience
from rota.schemas.spec.software import MAX_NAME_CHARACTERS, Software


def own_environment() -> dict[str, str]:
    """The variables of a Python process that runs a module of Rota."""
    paths = [str(Path(rota.__file__).parent.parent), os.environ.get("PYTHONPATH", "")]
    return {"PYTHONPATH": ":".join(filter(None, paths)), "HOME": os.environ.get("HOME", "/")}


def inner_ids(context: RankContext) -> tuple[int, int]:
    """The ids that the processes of the rank's tasks, and those of `rota exec`, carry in the container."""
    return inner_rank_id(context.rank_id), inner_rank_id(exec_rank_id(context.rank_id))


class RelayedRuntime:
    """The base class of the container runtimes. The keeper runs a relay in place of each task."""

    def __init__(self, engine: DockerEngine, scratch: Path) -> None:
        self._engine = engine
        self._scratch = scratch
        self._signaller = ThreadPoolExecutor(1)
        """One thread, so that signals arrive in the order in which they were asked for."""

    def is_slow(self, context: RankContext) -> bool:
        return True

    def self_test(self, context: RankContext) -> None:
        with explained("answer"):
            self._engine.client.ping()

    def signals(self, context: RankContext, action: Action) -> list[Signal]:
        return [Signal(context.rank_id, SIGNALS[action], "root")]

    def send_signal(self, context: RankContext, name: str, to: Audience) -> None:
        arguments = (str(inner_rank_id(context.rank_id)), name, str(signal.Signals[f"SIG{name}"].value), to)
        self._signaller.submit(self._try, context, inside.SEND, *arguments)

    def explain_exit(self, context: RankContext, exited: Exited) -> Verdict:
        if exited.code is not None and exited.code < 0:
            return Verdict(lost="the process that followed its container was killed")
        try:
            return Verdict(**json.loads(self._verdict_path(context).read_bytes()))
        except (OSError, ValueError):
            return Verdict(exited.error)

    def image_of(self, context: RankContext) -> Software:
        """The image of the rank's container, whose tag may have moved since. It blocks, and may raise StartError."""
        given = context.start.launch.image or ""
        client: Any = self._engine.client
        with explained("inspect the container's image"):
            image_id = client.inspect_container(context.rank_state.container)["Image"]
            digests = sorted(client.inspect_image(image_id).get("RepoDigests") or [])
        digests.sort(key=lambda each: not given.startswith(each.partition("@")[0]))
        return Software(image_id, next((each for each in digests if len(each) <= MAX_NAME_CHARACTERS), None))

    def _user(self, context: RankContext) -> str:
        """The user to exec as. Empty for the container's default user."""
        return ""

    def _run(self, context: RankContext, script: str, *arguments: str) -> bytes:
        container = context.rank_state.container or ""
        return Script(self._engine.client, container, script, list(arguments), self._user(context)).output()

    def _try(self, context: RankContext, script: str, *arguments: str) -> None:
        """Run a script that signals processes. It fails if the container has stopped, and those with it."""
        with contextlib.suppress(StartError), explained("signal the job"):
            self._run(context, script, *arguments)

    def _relay(self, context: RankContext, base: Spawn, *, own: bool, workdir: str) -> Spawn:
        launch = context.start.launch
        if context.rank_state.container is None:
            raise StartError("its container was never made")
        config = RelayConfig(
            self._engine.address,
            context.rank_state.container,
            own,
            self._user(context),
            inner_rank_id(base.rank_id),
            base.argv or environment.command_line(context, base.task, BASH_OR_SH),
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
        return base._replace(
            argv=[sys.executable, "-P", "-m", "rota.agents.runtimes.relay"],
            env=own_environment(),
            stdin=json.dumps(config._asdict()),
            blocked_signals=tuple(SIGNALS.values()),
        )

    def _verdict_path(self, context: RankContext) -> Path:
        return self._scratch / str(context.rank_id)
