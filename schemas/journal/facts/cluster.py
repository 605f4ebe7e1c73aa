"""Facts about the cluster as a whole: commands, policy, users' tokens and reservations."""

from typing import Literal

from msgspec import Struct

from rota.schemas.journal.facts.base import BaseFact
from rota.schemas.spec.policy import Policy, Token


class TimelineStarted(BaseFact, tag="timeline.started.v1"):
    """A journal was created or restored. Commands and reports meant for another timeline are not acted on."""

    timeline: str
    restored: bool = False
    """After a restore every unfinished experiment is held, until an admin unpauses it."""

    public = True


class Outcome(Struct, omit_defaults=True, gc=False):
    """The scheduler's answer to a command."""

    status: Literal["done", "invalid", "forbidden", "not_found", "conflict", "stale", "failed"]
    message: str = ""
    experiment: int | None = None
    changed: int = 0
    """How many jobs or nodes the command acted on."""
    nodes: list[str] = []
    fingerprint: str = ""


class CommandDone(BaseFact, tag="command.done.v1"):
    """A command was decided. This is its last fact, in the same batch as its effects."""

    command: str
    actor: str
    action: str
    outcome: Outcome

    about_experiment = "outcome.experiment"


class InputRejected(BaseFact, tag="input.rejected.v1"):
    """A node's report raised an exception in the scheduler, and was skipped. The job that it names may have run."""

    node: str
    error: str
    job: str | None = None

    about_node = "node"


class PolicySet(BaseFact, tag="policy.set.v1"):
    """The policy of a scope (`cluster`, `user:NAME` or `project:NAME`) was replaced by this one."""

    actor: str
    scope: str
    policy: Policy


class TokenCreated(BaseFact, tag="token.created.v1"):
    """An access token was issued. Only its hash is recorded."""

    actor: str
    token: Token


class TokenRevoked(BaseFact, tag="token.revoked.v1"):
    """The access token with this id no longer works."""

    actor: str
    id: str
    user: str | None = None
    """Whose token it was. Older releases did not record that."""


class UserRemoved(BaseFact, tag="user.removed.v1"):
    """A user was shut out. The facts before this revoked their tokens and cancelled their work."""

    actor: str
    user: str


class Reservation(Struct, omit_defaults=True):
    """Nodes reserved for the first queued job of a group, which does not fit yet."""

    experiment: int
    group: str
    nodes: list[str]
    since: float
    start: float | None = None
    """When the nodes are expected to be free, going by their jobs' time limits and estimates."""
    overdue: bool = False
    """The job has waited so long that only much smaller jobs may still start ahead of it (aging)."""


class ReservationsChanged(BaseFact, tag="reservations.changed.v1"):
    """These are now all the cluster's reservations."""

    reservations: list[Reservation]


AboutCluster = (
    TimelineStarted
    | CommandDone
    | InputRejected
    | PolicySet
    | TokenCreated
    | TokenRevoked
    | UserRemoved
    | ReservationsChanged
)
