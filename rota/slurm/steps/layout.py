"""Where a step's tasks go within an allocation, and the record of which CPUs and GPUs the running steps hold."""

import fcntl
import json
import os
import time
from collections import Counter
from typing import NamedTuple, TypedDict

from rota.slurm.errors import SlurmError, note
from rota.slurm.node.job import Allocation, spread

RETRY_SECONDS = 0.1


class Demand(NamedTuple):
    """What a step needs."""

    tasks: int
    nodes: int
    candidates: list[str]
    required: list[str]
    cpus_per_task: int
    """0 if the step may overcommit its nodes."""
    gpus_per_node: int
    gpus_per_task: int
    overlaps: bool
    """Whether it may share CPUs and GPUs with other steps."""


class Share(TypedDict):
    """What a step has on one node."""

    tasks: int
    cpus: int
    gpus: list[int]


Layout = dict[str, Share]


def claim(folder: str, allocation: Allocation, demand: Demand, *, is_quiet: bool) -> tuple[int, Layout]:
    """Wait until the step fits beside the others, and return its number and layout. It holds them until it exits."""
    if _arrange(allocation, demand, []) is None:
        lacking = "processors" if _arrange(allocation, demand._replace(cpus_per_task=0), []) else "GPUs"
        raise SlurmError(
            f"Unable to create step for job {allocation['id']}: More {lacking} requested than permitted"
        )
    while not (claimed := _try_claim(folder, allocation, demand)):
        if not is_quiet:
            is_quiet = True
            note(
                f"Job {allocation['id']} step creation temporarily disabled, retrying (Requested nodes are busy)"
            )
        time.sleep(RETRY_SECONDS)
    return claimed


def _try_claim(folder: str, allocation: Allocation, demand: Demand) -> tuple[int, Layout] | None:
    with open(f"{folder}/steps.json", "a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        number, held = json.loads(file.read() or "[0, {}]")
        held = {pid: layout for pid, layout in held.items() if _is_running(int(pid))}
        if (layout := _arrange(allocation, demand, [] if demand.overlaps else list(held.values()))) is None:
            return None
        file.truncate(0)
        json.dump([number + 1, held if demand.overlaps else held | {os.getpid(): layout}], file)
    return number, layout


def _is_running(pid: int) -> bool:
    """False also for a zombie: a script may reap its background steps only after all have ended."""
    try:
        os.kill(pid, 0)
        with open(f"/proc/{pid}/stat", "rb") as file:
            return file.read().rpartition(b") ")[2][:1] != b"Z"
    except FileNotFoundError:
        return not os.path.exists("/proc")
    except OSError:
        return False


def _arrange(allocation: Allocation, demand: Demand, others: list[Layout]) -> Layout | None:
    used_cpus: Counter[str] = Counter()
    free_gpus = {name: list(range(allocation["gpus"])) for name in demand.candidates}
    for name, share in (each for layout in others for each in layout.items() if each[0] in free_gpus):
        used_cpus[name] += share["cpus"]
        free_gpus[name] = [gpu for gpu in free_gpus[name] if gpu not in share["gpus"]]

    def gpus_for(tasks: int) -> int:
        return demand.gpus_per_node or tasks * demand.gpus_per_task

    def takes(name: str, tasks: int) -> bool:
        has_cpus = used_cpus[name] + tasks * demand.cpus_per_task <= allocation["cpus"]
        return has_cpus and gpus_for(tasks) <= len(free_gpus[name])

    layout: Layout = {}
    left = [*demand.required, *(name for name in demand.candidates if name not in demand.required)]
    for tasks in spread(demand.tasks, demand.nodes):
        if (chosen := next((name for name in left if takes(name, tasks)), None)) is None:
            return None
        left.remove(chosen)
        layout[chosen] = Share(
            tasks=tasks, cpus=tasks * demand.cpus_per_task, gpus=free_gpus[chosen][: gpus_for(tasks)]
        )
    if not layout.keys() >= set(demand.required):
        return None
    return {name: layout[name] for name in allocation["nodes"] if name in layout}
