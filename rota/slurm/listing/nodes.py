"""A node's partitions, features, state and resources, as Slurm names them."""

from collections import Counter
from collections.abc import Iterable

from rota.schemas.views import Node
from rota.slurm.syntax.values import MEGABYTE

CLUSTER = "rota"
PARTITION_LABEL = "partition"
DEFAULT_PARTITION = "all"
"""The partition that has every node."""
SHORT_STATES = {"allocated": "alloc", "mixed": "mix", "draining": "drng", "drained": "drain"}


def partitions(node: Node) -> list[str]:
    named = (name.strip() for name in node.labels.get(PARTITION_LABEL, "").split(","))
    return list(dict.fromkeys([DEFAULT_PARTITION, *filter(None, named)]))


def features(node: Node) -> list[str]:
    """The values of a node's labels, or the name of one that is only a flag, as in `ssd=true`."""
    found: list[str] = []
    for key, value in node.labels.items():
        if key != PARTITION_LABEL:
            found += [key] if value.lower() in ("", "true", "yes", "1") else map(str.strip, value.split(","))
    return list(dict.fromkeys(found))


def state(node: Node) -> str:
    """As sinfo writes it. A star marks a node that does not respond."""
    if node.state in ("draining", "drained"):
        return node.state
    if node.state == "ready" and node.short_of_disk:
        return "draining" if node.jobs else "drained"
    if node.state == "lost":
        return "down*"
    use = "idle" if node.free.cpus == node.cpus else "mixed" if node.free.cpus >= 1 else "allocated"
    return f"{use}*" if node.state == "unreachable" else use


def cpu_counts(node: Node) -> tuple[int, int, int, int]:
    """How many CPUs are allocated, idle and unusable, and their total."""
    total, free = int(node.cpus), int(node.free.cpus)
    is_usable = node.state == "ready" and not node.short_of_disk
    return (total - free, free, 0, total) if is_usable else (total - free, 0, free, total)


def gres(node: Node, *, used: bool = False) -> str:
    counts = Counter[str]()
    for gpu in node.gpus:
        counts["_".join(gpu.model.lower().replace(",", " ").replace(":", " ").split())] += (
            not used or gpu.free < 1
        )
    return ",".join(f"gpu:{model}:{count}" for model, count in counts.items()) or "(null)"


def free_megabytes(node: Node) -> str:
    """The memory that no process uses, by the last reading."""
    reading = None if node.stale else node.reading
    if reading is None or reading.memory_bytes is None or reading.memory_total_bytes is None:
        return "N/A"
    return str((reading.memory_total_bytes - reading.memory_bytes) // MEGABYTE)


def load(node: Node) -> str:
    """The CPU cores in use, by the last reading."""
    reading = None if node.stale else node.reading
    return "N/A" if reading is None or reading.cpu_cores is None else f"{reading.cpu_cores:.2f}"


def by_partition(nodes: Iterable[Node]) -> dict[str, list[Node]]:
    found: dict[str, list[Node]] = {DEFAULT_PARTITION: []}
    for node in nodes:
        for name in partitions(node):
            found.setdefault(name, []).append(node)
    return found
