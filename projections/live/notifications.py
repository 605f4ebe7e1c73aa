"""The notifications that wait for each channel, and who wants which, as part of the live state."""

import math
from itertools import groupby

from msgspec import Struct

from rota.schemas.spec.experiment import ExperimentSpec
from rota.schemas.spec.notifications import ClusterEvent, Notify, WorkEvent

CLUSTER = ""
"""In place of a user, the owner of the notifications about the cluster."""
MAX_KEPT = 100
"""The most notifications in one outbox that keep their details. More are only counted."""
BURST_MESSAGES = 10
SECONDS_A_MESSAGE = 60.0
"""After a burst, a channel gets one message of each user in this time, which holds all that has gathered."""
PROBLEM_REPEAT_SECONDS = 3600.0
"""The least time between two notifications of the same problem."""


class Notification(Struct, omit_defaults=True, gc=False):
    """Something that a channel is to be told. The gateway that sends it looks up the rest."""

    event: str
    """A `ClusterEvent`, an experiment's outcome, `start`, `idle`, `deadline`, `outage`, or a schedule's `not_run`."""
    at: float
    experiment: int | None = None
    subject: str = ""
    """The job, schedule or node that it is about."""
    detail: str = ""
    due_at: float | None = None
    number: int = 0
    """Its place in its outbox, from 1."""

    @classmethod
    def of_problem(cls, kind: str, message: str, at: float) -> "Notification":
        return cls("disk_full" if kind == "disk" else "problem", at, None, kind, message)

    @property
    def is_good_news(self) -> bool:
        return self.event in ("succeeded", "start", "cancelled")

    @property
    def topic(self) -> tuple[str, int | str | None]:
        """Notifications with one topic that wait in a row are sent as one message."""
        return self.event, self.subject if self.event == "not_run" else self.experiment


class Allowance(Struct):
    """A token bucket of messages."""

    full_at: float = 0.0

    def left(self, now: float) -> int:
        return BURST_MESSAGES - math.ceil(max(0.0, self.full_at - now) / SECONDS_A_MESSAGE)

    def spend(self, now: float) -> None:
        self.full_at = max(self.full_at, now) + SECONDS_A_MESSAGE


class Outbox(Struct):
    """One user's notifications for one channel. Those numbered after `settled`, up to `added`, wait."""

    kept: list[Notification] = []
    added: int = 0
    settled: int = 0
    allowance: Allowance | None = None
    tried_at: float = 0.0

    @property
    def waiting(self) -> int:
        return self.added - self.settled

    def add(self, notification: Notification) -> None:
        if len(self.kept) >= MAX_KEPT:
            self.kept.remove(next((each for each in self.kept if each.is_good_news), self.kept[0]))
        self.added = notification.number = self.added + 1
        self.kept.append(notification)

    def settle(self, through: int) -> None:
        self.settled = max(self.settled, min(through, self.added))
        self.kept = [each for each in self.kept if each.number > self.settled]

    def messages_left(self, now: float) -> int:
        return self.allowance.left(now) if self.allowance else BURST_MESSAGES

    def next_message(self, now: float) -> int:
        """The number of the last notification in the next message: all of them, if the allowance would not last."""
        topics = [list(run) for _, run in groupby(self.kept, lambda each: each.topic)]
        if len(self.kept) < self.waiting or len(topics) > self.messages_left(now):
            return self.added
        return topics[0][-1].number


class Delivery(Struct):
    """The message that a gateway is sending."""

    gateway: str
    user: str
    through: int
    expires_at: float


class Channel(Struct):
    """What waits for one channel, and how delivery to it goes."""

    outboxes: dict[str, Outbox] = {}
    delivery: Delivery | None = None
    failures: int = 0
    """How many tries in a row have failed, the last of them with `error`."""
    error: str = ""
    retry_at: float = 0.0
    sent: int = 0
    sent_at: float | None = None
    dropped: int = 0

    @property
    def waiting(self) -> int:
        return sum(each.waiting for each in self.outboxes.values())

    @property
    def waiting_since(self) -> float | None:
        return min((each.kept[0].at for each in self.outboxes.values() if each.kept), default=None)

    def next_user(self, gateway: str, now: float) -> str | None:
        """Whose message this gateway may send now. Users take turns."""
        held = self.delivery
        if now < self.retry_at or (held and held.gateway != gateway and now < held.expires_at):
            return None
        ready = (user for user, each in self.outboxes.items() if each.kept and each.messages_left(now) > 0)
        return min(ready, key=lambda user: self.outboxes[user].tried_at, default=None)


class Default(Struct):
    """A user's default, and the projects that it is limited to, if any."""

    channel: str
    on: list[WorkEvent]
    projects: list[str]


class Notifications(Struct):
    """All that the live state holds about notifications."""

    channels: dict[str, Channel] = {}
    defaults: dict[str, Default] = {}
    subscriptions: dict[str, list[ClusterEvent]] = {}
    unstarted: dict[int, None] = {}
    """The experiments whose start is to be told, until one of their jobs has started."""
    deadlines: dict[int, float] = {}
    """The deadline of each unfinished experiment that has one, until it has been reported."""
    problems: dict[str, float] = {}
    """When each recent problem was raised, by its key."""

    def default_of(self, user: str, project: str) -> Default | None:
        found = self.defaults.get(user)
        return found if found and (not found.projects or project in found.projects) else None

    def told_of(self, user: str, spec: ExperimentSpec, *events: WorkEvent) -> list[str]:
        """The channels that are told of any of these events of a user's experiment."""
        default, chosen = self.default_of(user, spec.project), spec.notify
        if chosen is None:
            if default is None:
                return []
            chosen = [Notify(None, tuple(default.on))]
        wanted = (each for each in chosen if any(event in each.on for event in events))
        names = (each.channel or (default.channel if default else None) for each in wanted)
        return list(dict.fromkeys(filter(None, names)))

    def subscribed_to(self, *events: ClusterEvent) -> list[str]:
        return [name for name, on in self.subscriptions.items() if any(event in on for event in events)]

    def told_of_problem(self, kind: str, key: str) -> list[str]:
        """The subscribers, but for a channel whose own failure is the problem."""
        told = self.subscribed_to("problem", "disk_full") if kind == "disk" else self.subscribed_to("problem")
        return [name for name in told if (kind, key) != ("channel", f"channel {name}")]
