"""A node in the live state."""

from typing import Literal

from msgspec import Struct

from rota.schemas.base.ids import NodeState
from rota.schemas.base.indices import Ranges
from rota.schemas.messages.file_operations import FileOperation
from rota.schemas.spec.experiment import WHOLE, Shape
from rota.schemas.spec.inventory import Inventory


class Evacuation(Struct):
    actor: str
    errand: str | None = None
    """Set once the node has been told to copy its files."""
    ended: bool = False
    error: str | None = None


class Drain(Struct):
    reason: str
    surplus: bool
    done: bool = False
    evacuation: Evacuation | None = None


class PrefetchedJob(Struct, array_like=True, gc=False):
    """A job in line."""

    job: str
    attempt: int
    experiment: int
    group: str
    index: int
    actor: str = ""
    """Who has cancelled or paused it."""
    started: bool = False
    """It may have run, though no report of that could be taken."""


class PrefetchQueue(Struct, gc=False):
    name: str
    prefetched_jobs: list[PrefetchedJob]


class Node(Struct, gc=False):
    name: str
    incarnation: str
    session: str
    starts: int
    inventory: Inventory
    contact: Literal["heard", "unreachable", "lost"] = "heard"
    drain: Drain | None = None
    taken: int = 0
    """The number of its last report in the journal."""
    ordered: int = 0
    """The number of its last order."""
    errands: dict[str, FileOperation] = {}
    ranks: dict[str, list[int]] = {}
    """The ranks that hold room here, by their job's reference."""
    cpu_millis: int = 0
    """In use, as are the next three."""
    memory_bytes: int = 0
    gpu_millis: dict[int, int] = {}
    containers: dict[str, int] = {}
    lines: dict[str, PrefetchQueue] = {}
    """By the job that has the room. No line is empty."""
    has_unreported: bool = False
    """Ranks were given up without its word since it was last given work."""

    @property
    def evacuation(self) -> Evacuation | None:
        return self.drain.evacuation if self.drain else None

    @property
    def is_evacuated(self) -> bool:
        return self.evacuation is not None and self.evacuation.ended and self.evacuation.error is None

    def prefetched_jobs(self) -> list[PrefetchedJob]:
        return [prefetched for line in self.lines.values() for prefetched in line.prefetched_jobs]

    def find_prefetched(
        self, experiment: int, group: str, indices: Ranges
    ) -> list[tuple[str, PrefetchedJob]]:
        """Those of a group's jobs that are prefetched here, each after the running job that it waits behind."""
        return [
            (holder, prefetched)
            for holder, queue in self.lines.items()
            for prefetched in queue.prefetched_jobs
            if (prefetched.experiment, prefetched.group) == (experiment, group)
            and any(start <= prefetched.index < stop for start, stop in indices)
        ]

    @property
    def state(self) -> NodeState:
        if self.contact != "heard":
            return self.contact
        if self.drain is None:
            return "ready"
        return "drained" if self.drain.done else "draining"

    @property
    def free_cpu_millis(self) -> int:
        return max(0, self.inventory.cpu_millis - self.cpu_millis)

    @property
    def free_memory_bytes(self) -> int:
        return max(0, self.inventory.memory_bytes - self.memory_bytes)

    def free_gpu_millis(self) -> dict[int, int]:
        """By index, for the devices that can take work."""
        return {
            gpu.index: WHOLE - self.gpu_millis.get(gpu.index, 0)
            for gpu in self.inventory.gpus
            if gpu.healthy and not gpu.taken
        }

    def hold(self, shape: Shape, gpus: list[int], sign: Literal[1, -1]) -> None:
        """Take one rank's room, or give it back."""
        self.cpu_millis += sign * shape.cpu_millis
        self.memory_bytes += sign * shape.memory_bytes
        for index in gpus:
            self.gpu_millis[index] = self.gpu_millis.get(index, 0) + sign * shape.gpu_millis
            if not self.gpu_millis[index]:
                del self.gpu_millis[index]
        if shape.container is not None:
            self.containers[shape.container] = self.containers.get(shape.container, 0) + sign
            if not self.containers[shape.container]:
                del self.containers[shape.container]
