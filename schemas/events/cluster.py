"""Events about the cluster as a whole."""

from msgspec import Struct

from rota.schemas.base.ids import Role
from rota.schemas.events.base import Acted, Time


class TimelineStarted(Struct):
    """A new history began: the journal was created, or restored from a backup."""

    timeline: str
    restored: bool


class CommandDone(Acted):
    """The scheduler finished a command, whose effects are the events just before this one. `user` sent it."""

    action: str
    status: str
    message: str
    changed: int
    experiment: int | None
    user: str
    project: str | None


class PolicySet(Acted):
    """A policy changed. `scope` is `cluster`, `user:NAME` or `project:NAME`; `policy` has all its keys."""

    scope: str
    user: str | None
    project: str | None
    policy: dict[str, float]
    members: list[str] | None = None
    """The key `members` of a project, which `policy` leaves out."""
    resources: dict[str, int] | None = None
    """The key `resources` of the cluster, which `policy` leaves out too."""


class TokenCreated(Acted):
    """A token was created for `user`. An empty `projects` allows all projects."""

    id: str
    user: str
    role: Role
    projects: list[str]
    expires_at: Time | None = None


class TokenRevoked(Acted):
    """The token with this id was revoked. It was that of `user`, which older releases did not record."""

    id: str
    user: str | None = None


class UserRemoved(Acted):
    """The user `user` was removed, after their tokens were revoked and their work cancelled."""

    user: str


class Reservation(Struct):
    """Nodes reserved for a queued job that does not fit yet. `start` is when they are expected to be free."""

    job: str
    node_count: int
    start: Time | None


class ReservationsChanged(Struct):
    """The set of queued jobs for which nodes are reserved has changed."""

    count: int
    reservations: list[Reservation]


CLUSTER_DATA: dict[str, type[Struct]] = {
    "rota.timeline.started.v1": TimelineStarted,
    "rota.command.done.v1": CommandDone,
    "rota.policy.set.v1": PolicySet,
    "rota.token.created.v1": TokenCreated,
    "rota.token.revoked.v1": TokenRevoked,
    "rota.user.removed.v1": UserRemoved,
    "rota.reservations.changed.v1": ReservationsChanged,
}
