"""From Slurm's counts of tasks, CPUs, GPUs and memory to a number of nodes, and what a job needs on each."""

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rota.schemas.views import Node
from rota.slurm.errors import SlurmError, UsageError
from rota.slurm.syntax import values
from rota.slurm.syntax.arguments import Options


class Size(NamedTuple):
    """A job's resources. All its nodes get as much as the one with the most tasks."""

    nodes: int
    max_nodes: int
    tasks: int | None
    """None if no option decides it. A step then has one task on each node."""
    cpus: int
    megabytes: int | None
    gpus: int
    gpu_model: str | None

    def fits(self, node: Node) -> bool:
        memory = (self.megabytes or 0) * values.MEGABYTE
        return self.cpus <= node.cpus and self.gpus <= len(node.gpus) and memory <= node.memory


class Gpus(NamedTuple):
    """The GPU options. A count is 0 if its option was not given."""

    total: int
    per_node: int
    per_task: int
    model: str | None


def number(options: Options, name: str) -> int:
    """A positive option's value, or 0 if it was not given."""
    try:
        return values.whole(name, options[name]) if name in options else 0
    except UsageError as error:
        raise SlurmError(str(error)) from None  # Slurm exits with 1 for these, and with 255 for other options


def read_gpus(options: Options) -> Gpus:
    counts, model = {}, None
    for name in ("gpus", "gres", "gpus-per-node", "gpus-per-task"):
        text = options.get(name, "").strip()
        if name == "gres" and text.lower() not in ("", "none"):
            if not (match := re.fullmatch(r"(?:gres[:/])?gpu(?::([^,]+))?", text, re.IGNORECASE)):
                raise SlurmError(
                    f"Invalid generic resource (gres) specification {text[:100]!r}; Rota reads only gpu[:MODEL]:N"
                )
            text = match[1] or "1"
            text += "" if text.rpartition(":")[2].isdigit() else ":1"
        elif name == "gres":
            text = ""
        if not (match := re.fullmatch(r"(?:([^:,]+):)?([0-9]{1,6})", text or "0")):
            raise values.invalid(name, text, "2 or a100:2")
        counts[name], model = int(match[2]), (match[1] if int(match[2]) else None) or model
    return Gpus(counts["gpus"], counts["gpus-per-node"] or counts["gres"], counts["gpus-per-task"], model)


def node_range(options: Options) -> tuple[int, int] | None:
    if "nodes" not in options:
        return None
    low, _, high = options["nodes"].partition("-")
    least, most = values.whole("nodes", low), values.whole("nodes", high or low)
    if least > most:
        raise values.invalid("nodes", options["nodes"], "2 or 2-4")
    return least, most


def size(options: Options, least_nodes: int, candidates: Callable[[], Sequence[Node]]) -> Size:
    """Size a job. If that leaves its node count open, it takes the fewest of the `candidates` that can hold it."""
    gpus, tasks, per_node = read_gpus(options), number(options, "ntasks"), number(options, "ntasks-per-node")
    tasks = (
        tasks
        or gpus.total * number(options, "ntasks-per-gpu")
        or (gpus.per_task and gpus.total // gpus.per_task)
    )
    least, most = node_range(options) or (1, tasks or gpus.total or 1)
    needed = math.ceil(tasks / per_node) if per_node else 1
    if "nodes" in options and max(needed, least_nodes) > most:
        raise SlurmError(
            f"--nodes allows {most}, but --ntasks-per-node or --nodelist calls for {max(needed, least_nodes)}"
        )
    least, most = max(least, needed, least_nodes), max(most, least_nodes)
    if tasks:
        least, most = min(least, tasks), min(most, tasks)
    first = _on(least, options, gpus, tasks)
    if not (tasks or gpus.total):
        return first._replace(max_nodes=most, tasks=first.tasks if least == most else None)
    nodes = candidates() if least < most else ()
    sizes = (_on(count, options, gpus, tasks) for count in range(least, min(most, len(nodes)) + 1))
    return next((each for each in sizes if sum(map(each.fits, nodes)) >= each.nodes), first)


def _on(nodes: int, options: Options, wanted: Gpus, tasks: int) -> Size:
    per_gpu = number(options, "ntasks-per-gpu")
    tasks = tasks or nodes * (number(options, "ntasks-per-node") or wanted.per_node * per_gpu)
    most = math.ceil(tasks / nodes) or 1
    gpus = wanted.per_node or wanted.per_task * most or math.ceil(wanted.total / nodes)
    gpus = gpus or (per_gpu and math.ceil(most / per_gpu))
    per_task = number(options, "cpus-per-task") or 1
    cpus = max(
        per_task * (1 if "overcommit" in options else most),
        gpus * number(options, "cpus-per-gpu"),
        number(options, "mincpus"),
    )
    megabytes = None
    for name, count in (("mem", 1), ("mem-per-cpu", cpus), ("mem-per-gpu", gpus)):
        if name in options:
            megabytes = count * values.megabytes(name, options[name])
    return Size(nodes, nodes, tasks or None, cpus, megabytes, gpus, wanted.model)
