"""What `GET /v1/cluster` and its socket add to `views.Cluster`, and the instant that a view is of."""

from msgspec import Struct

from rota.schemas.base.ids import JobState


class OtherProjects(Struct):
    """What a token that is limited to some projects does not see, as totals that name nothing."""

    counts: dict[JobState, int]
    idle_gpus: int


class Reserved(Struct):
    """What is free on one node, but withheld for a waiting job."""

    node: str
    job: str | None
    """The group that waits, such as `7/main`. None if it is in a project that the token does not see."""
    cpus: float
    gpus: list[int]


class Instant(Struct):
    """What a value of `at` stands for."""

    position: int
    time: str
