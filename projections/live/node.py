"""A node in the live state."""

import math
from typing import Literal

from msgspec import Struct

from rota.schemas.base.ids import NodeState
from rota.schemas.base.indices import Ranges
from rota.schemas.messages.file_operations import FileOperation
from rota.schemas.spec.experiment import WHOLE, Shape
from rota.schemas.spec.inventory import Inventory


class Evacuation(Struct):
    """The progress of copying a drained node's outputs off it, so that it can be removed."""

    actor: str
    errand: str | None = None
    """The id of the file operation that copies the files, once it has been sent to the node."""
    ended: bool = False
    error: str | None = None


class Drain(Struct):
    """A request that a node take no new jobs. `surplus` marks a drain by scale-down, and `done` that its jobs ended."""

    reason: str
    surplus: bool
    done: bool = False
    evacuation: Evacuation | None = None
    maintenance: bool = False
    """Whether a maintenance window began this drain, and so also ends it."""
    broken: bool = False
    """Whether the scheduler began it, because the node's health check fails or jobs fail to start there."""


class MaintenanceWindow(Struct):
    """A time for which a node is drained. With no `ends_at`, it lasts until the node is undrained."""

    starts_at: float
    ends_at: float | None
    evict: bool
    reason: str
    actor: str
    started: bool = False

    @property
    def end(self) -> float:
        return math.inf if self.ends_at is None else self.ends_at


class PrefetchedJob(Struct, array_like=True, gc=False):
    """A job that was sent to a node ahead of time, to start as soon as a running job there ends."""

    job: str
    attempt: int
    experiment: int
    group: str
    index: int
    actor: str = ""
    """The user who cancelled or paused the job, if any."""
    started: bool = False
    """Whether the job may have run although no report says so, because the node's report was rejected."""


class PrefetchQueue(Struct, gc=False):
    """The prefetched jobs that will take over one running job's allocation, one after another."""

    name: str
    prefetched_jobs: list[PrefetchedJob]


class FailedStart(Struct, array_like=True, gc=False):
    """A rank that failed to start, although the node failed its self-test too or other jobs of the experiment run."""

    experiment: int
    user: str
    failed_self_test: bool


class Node(Struct, gc=False):
    """A node's identity, inventory, liveness and current allocations."""

    name: str
    incarnation: str
    session: str
    starts: int
    inventory: Inventory
    contact: Literal["heard", "unreachable", "lost"] = "heard"
    drain: Drain | None = None
    taken: int = 0
    """The sequence number of the node's last report that is in the journal."""
    ordered: int = 0
    """The sequence number of the last order issued to the node."""
    errands: dict[str, FileOperation] = {}
    """The file operations that the node has yet to finish, by id."""
    ranks: dict[str, list[int]] = {}
    """The numbers of the ranks that are allocated here, by their job's reference."""
    cpu_millis: int = 0
    """Allocated CPU. `memory_bytes`, `gpu_millis` and `containers` are allocated amounts too."""
    memory_bytes: int = 0
    gpu_millis: dict[int, int] = {}
    containers: dict[str, int] = {}
    lines: dict[str, PrefetchQueue] = {}
    """The prefetch queues, keyed by the running job whose allocation each waits for. None of them is empty."""
    has_unreported: bool = False
    """True if, after the latest placement here, a rank was declared lost and the node has not reported its end."""
    windows: list[MaintenanceWindow] = []
    """The maintenance windows that have not ended, by their start. They may overlap."""
    resources: dict[str, int] = {}
    """The allocated amounts of countable resources, the cluster's included."""
    cluster_resources: tuple[str, ...] = ()
    """The names of the resources that the whole cluster shares, and that so do not limit any one node."""
    failed_starts: list[FailedStart] = []
    """The failures since a task last started here that may be the node's fault. Only the latest are kept."""

    def window_at(self, starts_at: float) -> MaintenanceWindow | None:
        return next((window for window in self.windows if window.starts_at == starts_at), None)

    @property
    def is_in_maintenance(self) -> bool:
        return any(window.started for window in self.windows)

    @property
    def is_out_only_for_maintenance(self) -> bool:
        """Whether the node is expected to take work again when its window ends. It may be switched off meanwhile."""
        return self.drain is not None and self.drain.maintenance

    @property
    def evicts_at(self) -> float:
        """When a maintenance window next evicts the jobs here. Infinity if none does."""
        return next((window.starts_at for window in self.windows if window.evict), math.inf)

    def meets_maintenance(self, ends_by: float) -> bool:
        """Whether a job that starts now, and may run until then, could be running when a window starts."""
        return bool(self.windows) and self.windows[0].starts_at < ends_by

    def is_outlasted(self, ends_by: float) -> bool:
        """Whether such a job must not start here, because of maintenance or because the node leaves the cluster."""
        return self.meets_maintenance(ends_by) or self.inventory.is_outlasted(ends_by)

    def clear_from(self, earliest: float, seconds: float) -> float:
        """The first time from `earliest` at which that many seconds meet no window. Infinity if there is none."""
        for window in self.windows:
            if window.starts_at < earliest + seconds:
                earliest = max(earliest, window.end)
        return earliest

    @property
    def evacuation(self) -> Evacuation | None:
        return self.drain.evacuation if self.drain else None

    @property
    def is_evacuated(self) -> bool:
        return self.evacuation is not None and self.evacuation.ended and self.evacuation.error is None

    def prefetched_jobs(self) -> list[PrefetchedJob]:
        return [prefetched for queue in self.lines.values() for prefetched in queue.prefetched_jobs]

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
    def takes_work(self) -> bool:
        """Whether new jobs may be placed here. A node that is short of disk is `ready`, and still takes none."""
        return self.contact == "heard" and self.drain is None and not self.inventory.short_of_disk

    @property
    def free_cpu_millis(self) -> int:
        return max(0, self.inventory.cpu_millis - self.cpu_millis)

    @property
    def free_memory_bytes(self) -> int:
        return max(0, self.inventory.memory_bytes - self.memory_bytes)

    def free_gpu_millis(self) -> dict[int, int]:
        """Free thousandths by GPU index, for the GPUs that are healthy and not in use outside Rota."""
        return {
            gpu.index: WHOLE - self.gpu_millis.get(gpu.index, 0)
            for gpu in self.inventory.gpus
            if gpu.healthy and not gpu.taken
        }

    def free_resources(self) -> dict[str, int]:
        """The unallocated amounts of the node's own countable resources."""
        offered = self.inventory.resources.items()
        return {name: max(0, count - self.resources.get(name, 0)) for name, count in offered}

    def allocate(self, shape: Shape, gpus: list[int], sign: Literal[1, -1]) -> None:
        """Allocate one rank's resources, or with a `sign` of -1 release them."""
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
        for name, count in shape.resources:
            self.resources[name] = self.resources.get(name, 0) + sign * count
            if not self.resources[name]:
                del self.resources[name]
