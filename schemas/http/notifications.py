"""Views of notification channels. None holds a channel's URL."""

from msgspec import Struct


class Channel(Struct, kw_only=True):
    """A channel, and how delivery to it goes."""

    name: str
    service: str | None
    """What its URL is for, such as `E-Mail` or `Slack`. Null if this gateway has no usable URL for it."""
    subscribed: list[str]
    """The events of the cluster that it is told of."""
    waiting: int
    """The notifications that have yet to be sent."""
    sent: int
    """The messages that it has taken. One may hold many notifications."""
    dropped: int
    """The notifications that were given up."""
    last_sent_at: str | None
    error: str | None
    """Why it is failing. Null while it works."""
    retry_at: str | None


class NotifyDefault(Struct):
    """How a user is told of their experiments that have no `notify`."""

    channel: str
    on: list[str]
    projects: list[str]
    """The only projects that it applies to. Empty for all."""


class Notifications(Struct):
    """The channels, and the caller's default."""

    channels: list[Channel]
    default: NotifyDefault | None
