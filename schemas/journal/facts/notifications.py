"""Facts about notifications: who wants them, and how their delivery went.

No fact creates a notification. Each follows from the fact that it tells of: see `rota.projections.apply.notifications`.
"""

from rota.schemas.journal.facts.base import BaseFact
from rota.schemas.journal.facts.experiments import ExperimentFact
from rota.schemas.spec.notifications import ClusterEvent, WorkEvent


class NotifyDefaultSet(BaseFact, tag="notification.default_set.v1"):
    """A user chose the channel for their experiments that have no `notify`, or with None, no channel."""

    actor: str
    channel: str | None
    on: list[WorkEvent]
    projects: list[str] = []
    """The projects that the user's token was limited to. The default applies to no others."""


class ChannelSubscribed(BaseFact, tag="notification.subscribed.v1"):
    """These are now all the events of the cluster that a channel is told of."""

    actor: str
    channel: str
    on: list[ClusterEvent]


class DeadlinePassed(ExperimentFact, tag="notification.deadline_passed.v1"):
    """An experiment whose owner asked to be told was unfinished at its deadline."""


class ProblemRaised(BaseFact, tag="notification.problem_raised.v1"):
    """A gateway saw a lasting problem of `rota status`. `key` tells it from other problems of its kind."""

    kind: str
    key: str
    message: str


class DeliveryFact(BaseFact):
    """The base of facts about a channel's notifications for one user, or with an empty `user`, for the cluster."""

    channel: str
    user: str
    through: int
    """The number of the last notification that is meant. All earlier ones that still wait are meant too."""

    about_user = "user"


class DeliveryStarted(DeliveryFact, tag="notification.sending.v1"):
    """A gateway is sending these notifications as one message. No other may use the channel before `expires_at`."""

    gateway: str
    expires_at: float


class DeliverySucceeded(DeliveryFact, tag="notification.sent.v1"):
    """The channel took the message."""

    gateway: str


class DeliveryFailed(DeliveryFact, tag="notification.failed.v1"):
    """The channel did not take the message, and is not tried again before `retry_at`."""

    gateway: str
    error: str
    retry_at: float


class NotificationsDropped(DeliveryFact, tag="notification.dropped.v1"):
    """`count` notifications have waited too long for a failing channel, and will never be sent."""

    count: int


AboutNotifications = (
    NotifyDefaultSet
    | ChannelSubscribed
    | DeadlinePassed
    | ProblemRaised
    | DeliveryStarted
    | DeliverySucceeded
    | DeliveryFailed
    | NotificationsDropped
)
