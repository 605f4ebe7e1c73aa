"""What a simulation is asked, and what it answers. Durations are seconds, and shares run from 0 to 1."""

from typing import Annotated

from msgspec import Meta, Struct

Words = Annotated[list[Annotated[str, Meta(max_length=512)]], Meta(max_length=1000)]


class Scenario(Struct, forbid_unknown_fields=True):
    """What to change about the past, each as it is typed after its flag."""

    since: str | None = None
    add_nodes: Words = []
    """Such as `2x8:A100`."""
    remove_nodes: Words = []
    policy: Words = []
    """Such as `max_gpus=8`, `user:ada:weight=2` or `project:vision:weight=2`."""


class Waits(Struct):
    """Of the jobs that started: from being ready to run until first being placed."""

    jobs: int
    mean: float | None
    median: float | None
    p95: float | None
    max: float | None


class Utilisation(Struct):
    """Allocated time over the ready nodes' time. None without any such hardware."""

    cpus: float | None
    gpus: float | None


class Point(Struct):
    """Means over one slice of time."""

    time: float
    """The slice's start, in seconds from the comparison's `since`."""
    queued: float
    running: float
    cpus_used: float
    cpus: float
    gpus_used: float
    gpus: float


class Summary(Struct, kw_only=True):
    jobs: int
    never_started: int
    """Still waiting at the end, or dropped, cancelled or skipped before they started."""
    waits: Waits
    users: dict[str, Waits]
    utilisation: Utilisation
    deadlines: int
    missed_deadlines: int
    preemptions: int
    makespan: float
    """From the start until the last job was placed or ended."""
    series: list[Point]


class Comparison(Struct, kw_only=True):
    """Both runs cover the same time, in the same slices. Files have no `actual` and no `since`."""

    since: str | None = None
    seconds: float
    changes: list[str] = []
    actual: Summary | None = None
    simulated: Summary


class Progress(Struct, omit_defaults=True):
    """One line of a streamed answer. The last has a result or an error."""

    progress: float
    result: Comparison | None = None
    error: str | None = None
