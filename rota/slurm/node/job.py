"""A Slurm job as its nodes know it: what was submitted, what was allocated, and the variables that follow from both."""

import os
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import TypedDict

from rota.slurm.syntax import hostlists

JOB_VARIABLE = "ROTA_SLURM_JOB"
"""The attachment that holds a `Submitted`. Its folder is private to the rank, and holds the rank's other files."""
ALLOCATION_VARIABLE = "ROTA_SLURM_ALLOCATION"
"""The file that holds an `Allocation`. Its presence tells srun that it is inside a job."""
COMMANDS_FOLDER = "slurm-commands"
WARNING_SIGNAL = "XCPU"
"""Rota's `warn_signal` for every job with `--signal`. The user's own may be TERM, which would look like a stop."""


def python_command(module: str) -> str:
    """The shell command that runs a module of this package inside a job. Skipping `site` makes it start sooner."""
    return f'PYTHONPATH=$ROTA_PYTHONPATH exec "$ROTA_PYTHON" -SP -m rota.slurm.node.{module}'


class Submitted(TypedDict):
    """What sbatch, salloc or srun knew. It holds the user's environment, so it travels only as an attachment."""

    script: str | None
    """None for a job of salloc or srun, which only holds its allocation."""
    arguments: list[str]
    env: dict[str, str]
    variables: dict[str, str]
    """The SLURM_ variables that do not depend on where the job runs."""
    umask: int
    input: str
    output: str
    error: str
    append: bool
    signal: str | None
    signals_shell: bool
    time_limit: int | None
    asks_gateway: bool
    """Whether the job may have several nodes or has GPUs, which its own node's variables do not describe."""
    corresponding: list[int]
    """The arrays whose task with the same id must have completed, for `--dependency=aftercorr`."""


class Allocation(TypedDict):
    """A running job's resources, which are the same on each node."""

    ref: str
    id: str
    nodes: list[str]
    cpus: int
    gpus: int
    rank: int | None
    """The rank that wrote this. None outside the job's nodes, as under salloc."""
    node_env: dict[str, str]
    """That rank's variables from Rota."""


def own_folder() -> str:
    return os.path.dirname(os.environ[JOB_VARIABLE])


def node_env() -> dict[str, str]:
    """The variables that Rota gave this rank, and that its script and tasks must keep."""
    kept = {name: value for name, value in os.environ.items() if name.startswith(("ROTA_", "CUDA_"))}
    return kept | {ALLOCATION_VARIABLE: f"{own_folder()}/allocation.json"}


def without_job_commands(path: str) -> str:
    return ":".join(entry for entry in path.split(":") if os.path.basename(entry) != COMMANDS_FOLDER)


def on_this_node(env: Mapping[str, str]) -> dict[str, str]:
    """An environment from elsewhere, with this rank's variables, and its copy of Slurm's commands first on PATH."""
    path = without_job_commands(env.get("PATH") or os.environ.get("PATH", os.defpath))
    account = {name: os.environ[name] for name in ("HOME", "USER") if name in os.environ}
    host = {"HOSTNAME": os.uname().nodename} if "HOSTNAME" in env else {}
    return {**account, **env, **host, **node_env(), "PATH": f"{own_folder()}/{COMMANDS_FOLDER}:{path}"}


def spread(tasks: int, nodes: int) -> list[int]:
    """How many tasks each node gets: as many as the others, or one more on the first nodes."""
    return [tasks // nodes + (at < tasks % nodes) for at in range(nodes)]


def counted(numbers: Sequence[int]) -> str:
    """Slurm's list of counts by node, such as `4(x3),2`."""
    runs = ((number, len(list(run))) for number, run in groupby(numbers))
    return ",".join(f"{number}(x{count})" if count > 1 else str(number) for number, count in runs)


def allocation_variables(submitted: Mapping[str, str], allocation: Allocation) -> dict[str, str]:
    """The variables of a job that has been placed, given those from its submission."""
    nodes, found = allocation["nodes"], dict(submitted)
    if "SLURM_NTASKS" not in found and "SLURM_NTASKS_PER_NODE" in found:
        found["SLURM_NTASKS"] = str(int(found["SLURM_NTASKS_PER_NODE"]) * len(nodes))
    if tasks := found.get("SLURM_NTASKS"):
        found["SLURM_NPROCS"] = tasks
    return found | {
        **dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), allocation["id"]),
        **dict.fromkeys(("SLURM_JOB_NODELIST", "SLURM_NODELIST"), hostlists.compress(nodes)),
        **dict.fromkeys(("SLURM_JOB_NUM_NODES", "SLURM_NNODES"), str(len(nodes))),
        "SLURM_JOB_CPUS_PER_NODE": counted([allocation["cpus"]] * len(nodes)),
        "SLURM_TASKS_PER_NODE": counted(spread(int(tasks or len(nodes)), len(nodes))),
    }
