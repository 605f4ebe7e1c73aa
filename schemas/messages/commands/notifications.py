"""Actions on notifications. Users send the first two, and the gateways send the others for themselves."""

from msgspec import Struct

from rota.schemas.base.bounds import Count, Name, Positive, Sentence
from rota.schemas.spec.notifications import ClusterEvent, Notify


class SetNotifyDefault(Struct, tag="set_notify_default.v1"):
    """Choose how the actor is told of their experiments that have no `notify`. Without a channel, they are not."""

    notify: Notify


class SubscribeChannel(Struct, tag="subscribe_channel.v1"):
    """Replace the events of the cluster that a channel is told of."""

    channel: Name
    on: list[ClusterEvent]


class ReportDeadline(Struct, tag="report_deadline.v1"):
    """Tell an experiment's channels that its deadline has passed, unless that was done."""

    experiment: Positive


class RaiseProblem(Struct, tag="raise_problem.v1"):
    """Tell the subscribed channels of a problem, unless they were lately told of one with this `key`."""

    kind: Name
    key: Sentence
    message: Sentence


class StartDelivery(Struct, tag="start_delivery.v1"):
    """Ask for a channel's next message, and for the sole right to send it."""

    channel: Name
    gateway: Sentence


class FinishDelivery(Struct, tag="finish_delivery.v1"):
    """Record how a message went. With `through` 0 it was a test, which holds no notification."""

    channel: Name
    gateway: Sentence
    user: Sentence
    through: Count
    error: Sentence | None = None


NotificationAction = (
    SetNotifyDefault | SubscribeChannel | ReportDeadline | RaiseProblem | StartDelivery | FinishDelivery
)
