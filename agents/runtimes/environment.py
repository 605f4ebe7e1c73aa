"""A task's command line and environment variables. The agent's own environment is not inherited."""

import os
import re
import signal

from rota.agents.errors import StartError
from rota.agents.runtimes.context import RankContext
from rota.agents.runtimes.inside import BASH_OR_SH
from rota.config.agent import AgentSettings
from rota.schemas.base.ids import is_name
from rota.schemas.messages.orders import Start
from rota.schemas.messages.reports import MASTER_PORT
from rota.schemas.spec import grid
from rota.schemas.spec.experiment import WHOLE, Launch

MAX_SECRET_BYTES = 64 * 1024


def check(launch: Launch) -> None:
    """Raise StartError for a missing command or an unknown signal. The gateway's machine may have other signals."""
    if not launch.tasks or not all(task.command for task in launch.tasks):
        raise StartError("the job has no command")
    for name in (launch.stop_signal, launch.warn_signal or "TERM"):
        if f"SIG{name}" not in signal.Signals.__members__:
            raise StartError(f"there is no signal {name!r}")


def task_command(start: Start, task: int) -> str | list[str]:
    return grid.substitute(start.launch.task_at(task)[0].command, start.params)


def command_line(context: RankContext, task: int, default_shell: list[str]) -> list[str]:
    launch = context.start.launch
    command = task_command(context.start, task)
    if not isinstance(command, str):
        return [context.shipped_path(word) for word in command]
    if launch.shell:
        return [*launch.shell.split(), "-c", command]
    if launch.warn_signal and re.search(r"\btrap\b.*\b(EXIT|0)\b", command, re.DOTALL):
        # With an EXIT trap, bash catches every fatal signal, so it would be sent the warning signal and then
        # exit. A no-op trap keeps it alive.
        command = f"trap : {launch.warn_signal}; {command}"
    return [*default_shell, "-c", command]


def exec_command_line(context: RankContext, command: str | list[str]) -> list[str]:
    """The arguments for a command of `rota exec`. An empty command stands for the job's shell."""
    shell = (context.start.launch.shell or "").split() or BASH_OR_SH
    if not command:
        return shell
    return [*shell, "-c", command] if isinstance(command, str) else list(map(context.shipped_path, command))


def variables(context: RankContext, node: str, settings: AgentSettings) -> dict[str, str]:
    """The variables that a task gets in every runtime. A job may override the first two, but not the ROTA_ ones."""
    start, rank_state = context.start, context.rank_state
    env = {
        "PYTHONUNBUFFERED": "1",
        "OMP_NUM_THREADS": str(max(1, start.shape.cpu_millis // WHOLE)),
        **start.launch.env,
        **start.params,
        **rank_state.variables,
        "ROTA_EXPERIMENT": context.experiment,
        "ROTA_JOB": context.job,
        "ROTA_TASK": start.launch.task_name(rank_state.task),
        "ROTA_INDEX": str(start.index),
        "ROTA_ATTEMPT": str(start.attempt),
        "ROTA_NODE": node,
        "ROTA_OUTPUT_DIR": context.output_dir,
        "ROTA_EXPERIMENT_DIR": context.experiment_dir,
        "ROTA_METRICS_FILE": context.metrics_file,
    }
    if start.previous_node:
        env["ROTA_PREVIOUS_NODE"] = start.previous_node
    for name in start.launch.secrets:
        env[name] = _secret(settings, start.user, name)
    ports = rank_state.ports or {}
    for name in start.launch.ports:
        env["ROTA_PORT_" + re.sub(r"\W", "_", name).upper()] = str(ports[name])
    if start.master_address:
        env.setdefault("NODE_RANK", str(start.rank))
        env |= _rendezvous(start, start.master_address, ports.get(MASTER_PORT, start.master_port))
    return env


def _rendezvous(start: Start, address: str, port: int | None) -> dict[str, str]:
    """The variables for PyTorch's `env://` rendezvous, and for torchrun, which reads only its own PET_ names.

    A rank with several GPUs gets no LOCAL_RANK. Lightning would take it to mean that its workers are started for it.
    """
    return {
        "RANK": str(start.rank),
        "WORLD_SIZE": str(start.world_size),
        **({"LOCAL_RANK": "0"} if len(start.gpus) <= 1 else {}),
        "MASTER_ADDR": address,
        "MASTER_PORT": str(port),
        "PET_NNODES": str(start.world_size),
        "PET_NODE_RANK": str(start.rank),
        "PET_NPROC_PER_NODE": str(max(1, len(start.gpus))),
        "PET_MASTER_ADDR": address,
        "PET_MASTER_PORT": str(port),
    }


def _secret(settings: AgentSettings, user: str, name: str) -> str:
    folder = settings.secrets_dir
    if folder is None:
        raise StartError(f"the job wants the secret {name}, and the agent has no --secrets-dir")
    if not (is_name(user) and re.fullmatch(r"\w+", name)):
        raise StartError(f"{name!r} is not the name of a secret")
    path = folder / user / name
    # Users may own their secrets folders, and with --run-as the agent is root, so a symlink could expose any
    # file.
    safe_flags = os.O_NONBLOCK | (os.O_NOFOLLOW if settings.run_as else 0)
    try:
        with open(path, "rb", opener=lambda path, flags: os.open(path, flags | safe_flags)) as file:
            data = file.read(MAX_SECRET_BYTES + 1) or b""
    except OSError as error:
        raise StartError(f"cannot read the secret {path}, a plain file: {error.strerror}") from None
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\0"
    if len(data) > MAX_SECRET_BYTES or "\0" in text:
        raise StartError(f"the secret {path} is not UTF-8 text of at most 64K; save it again as such")
    return text.replace("\r\n", "\n").rstrip("\r\n")
