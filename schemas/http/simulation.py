"""The request and the result of a simulation. Durations are seconds, and shares run from 0 to 1."""

from typing import Annotated

from msgspec import Meta, Struct

Words = Annotated[list[Annotated[str, Meta(max_length=512)]], Meta(max_length=1000)]


class Scenario(Struct, forbid_unknown_fields=True):
    """What to change in the replayed history. Each value is written as for the flag of `rota simulate`."""

    since: str | None = None
    add_nodes: Words = []
    """Nodes to add, such as `2x8:A100`."""
    remove_nodes: Words = []
    policy: Words = []
    """Policy keys to change, such as `max_gpus=8`, `user:ada:weight=2` or `project:vision:weight=2`."""


class Waits(Struct):
    """Queue waits of the jobs that started: the time from being ready to run until the first placement."""

    jobs: int
    mean: float | None
    median: float | None
    p95: float | None
    max: float | None


class Utilisation(Struct):
    """Allocated time as a share of the ready nodes' capacity. None if the cluster has no such hardware."""

    cpus: float | None
    gpus: float | None


class Point(Struct):
    """The mean queue length, running jobs, allocation and capacity over one slice of time."""

    time: float
    """The slice's start, in seconds from the comparison's `since`."""
    queued: float
    running: float
    cpus_used: float
    cpus: float
    gpus_used: float
    gpus: float


class Summary(Struct, kw_only=True):
    """The statistics of one run, actual or simulated."""

    jobs: int
    never_started: int
    """Jobs that were still waiting at the end, or were dropped, cancelled or skipped before they started."""
    waits: Waits
    users: dict[str, Waits]
    utilisation: Utilisation
    deadlines: int
    missed_deadlines: int
    preemptions: int
    makespan: float
    """Seconds from the start until the last job was placed or ended."""
    series: list[Point]


class Comparison(Struct, kw_only=True):
    """The actual and the simulated run, over the same time slices. Files have no `since`, and only logs an `actual`."""

    since: str | None = None
    seconds: float
    changes: list[str] = []
    actual: Summary | None = None
    simulated: Summary


class Progress(Struct, omit_defaults=True):
    """One line of a streamed simulation. The last line has a result or an error."""

    progress: float
    result: Comparison | None = None
    error: str | None = None
