"""Events about notifications."""

from msgspec import Struct

from rota.schemas.events.base import Acted, Time
from rota.schemas.events.experiments import OfExperiment


class NotificationChoice(Acted):
    """A user chose their default channel, or an admin the events of the cluster that a channel is told of."""

    channel: str | None
    on: list[str]


class ProblemRaised(Struct):
    """A problem of `rota status` has lasted, and the channels that subscribe to it are told."""

    kind: str
    message: str


class OfDelivery(Struct):
    """An event about a channel's notifications for one user. `user` is empty for those about the cluster."""

    channel: str
    user: str


class Delivery(OfDelivery):
    """A gateway began to send a message to a channel, or has sent it."""

    gateway: str


class DeliveryFailed(Delivery):
    """A channel did not take a message, which is sent again at `retry_at`."""

    error: str
    retry_at: Time


class NotificationsDropped(OfDelivery):
    """This many notifications waited too long for a failing channel, and will never be sent."""

    count: int


NOTIFICATION_DATA: dict[str, type[Struct]] = {
    "rota.notification.default_set.v1": NotificationChoice,
    "rota.notification.subscribed.v1": NotificationChoice,
    "rota.notification.deadline_passed.v1": OfExperiment,
    "rota.notification.problem_raised.v1": ProblemRaised,
    "rota.notification.sending.v1": Delivery,
    "rota.notification.sent.v1": Delivery,
    "rota.notification.failed.v1": DeliveryFailed,
    "rota.notification.dropped.v1": NotificationsDropped,
}
