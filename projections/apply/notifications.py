"""Which facts put a notification in which channels' outboxes, and the effects of facts about their delivery.

A notification exists as soon as its fact does, in every reader of the journal, and stays until a fact settles it. So
none is lost in a crash, and a gateway that replays the journal finds nothing old to send.
"""

from collections.abc import Iterable

from msgspec.structs import replace

from rota.projections.apply import attempts, cluster, experiments, nodes, schedules, seals  # noqa: F401  (effects)
from rota.projections.apply.table import before_effect, effect
from rota.projections.live.notifications import (
    CLUSTER,
    PROBLEM_REPEAT_SECONDS,
    Allowance,
    Channel,
    Default,
    Delivery,
    Notification,
    Outbox,
)
from rota.projections.live.schedule import schedule_key
from rota.projections.live.state import State
from rota.schemas.base.units import listed
from rota.schemas.journal import facts
from rota.schemas.spec.notifications import ClusterEvent, WorkEvent

MAX_DETAIL_CHARACTERS = 1000

_EVENTS_OF_OUTCOME: dict[str, tuple[WorkEvent, ...]] = {
    "succeeded": ("end", "success"),
    "failed": ("end", "failure"),
    "cancelled": ("end",),
}


def _add(state: State, names: Iterable[str], user: str, notification: Notification) -> None:
    for name in names:
        outbox = state.notifications.channels.setdefault(name, Channel()).outboxes.setdefault(user, Outbox())
        outbox.add(replace(notification, detail=notification.detail[:MAX_DETAIL_CHARACTERS]))


def _tell_owner(state: State, notification: Notification, *events: WorkEvent) -> None:
    experiment = state.experiments[notification.experiment or 0]
    names = state.notifications.told_of(experiment.user, experiment.spec, *events)
    _add(state, names, experiment.user, notification)


def _tell_subscribers(state: State, event: ClusterEvent, at: float, subject: str, detail: str = "") -> None:
    names = state.notifications.subscribed_to(event)
    _add(state, names, CLUSTER, Notification(event, at, None, subject, detail))


# Experiments


@before_effect
def submitted(state: State, fact: facts.ExperimentSubmitted) -> None:
    if fact.spec.deadline is not None:
        state.notifications.deadlines[fact.experiment] = fact.at + fact.spec.deadline
    if state.notifications.told_of(fact.user, fact.spec, "start"):
        state.notifications.unstarted[fact.experiment] = None


@before_effect
def started(state: State, fact: facts.AttemptStarted) -> None:
    if fact.experiment in state.notifications.unstarted:
        del state.notifications.unstarted[fact.experiment]
        where = listed(dict.fromkeys(rank.node for rank in state.attempts[fact.job].ranks))
        _tell_owner(state, Notification("start", fact.at, fact.experiment, fact.job, where), "start")


@before_effect
def idle_warned(state: State, fact: facts.IdleWarned) -> None:
    _tell_owner(state, Notification("idle", fact.at, fact.experiment, fact.job, fact.message), "idle")


@effect
def deadline_passed(state: State, fact: facts.DeadlinePassed) -> None:
    del state.notifications.deadlines[fact.experiment]
    _tell_owner(state, Notification("deadline", fact.at, fact.experiment), "deadline")


@before_effect
def ended(state: State, fact: facts.ExperimentEnded) -> None:
    state.notifications.unstarted.pop(fact.experiment, None)
    # The deadline may have passed while no gateway was there to report it.
    if state.notifications.deadlines.pop(fact.experiment, fact.at) < fact.at:
        _tell_owner(state, Notification("deadline", fact.at, fact.experiment), "deadline")
    _tell_owner(state, Notification(fact.state, fact.at, fact.experiment), *_EVENTS_OF_OUTCOME[fact.state])


# Schedules


@before_effect
def skipped(state: State, fact: facts.ScheduleSkipped) -> None:
    if fact.reason in ("missed", "refused"):
        _tell_of_schedule(state, fact, fact.due_at, f"Its run was {fact.reason}. {fact.message}")


@before_effect
def paused(state: State, fact: facts.SchedulePaused) -> None:
    if fact.actor is None:
        _tell_of_schedule(state, fact, fact.at, f"The scheduler paused it: {fact.reason}")


def _tell_of_schedule(state: State, fact: facts.ScheduleFact, due_at: float, why: str) -> None:
    spec = state.schedules[schedule_key(fact.user, fact.schedule)].spec.experiment
    names = state.notifications.told_of(fact.user, spec, *_EVENTS_OF_OUTCOME["failed"])
    _add(state, names, fact.user, Notification("not_run", fact.at, None, fact.schedule, why, due_at))


# The cluster


@before_effect
def lost(state: State, fact: facts.NodeLost) -> None:
    _tell_subscribers(state, "node_lost", fact.at, fact.node)


@before_effect
def unreachable(state: State, fact: facts.NodeUnreachable) -> None:
    """The scheduler declares no node lost while most are silent, so tell of the moment when they become most."""
    if not (names := state.notifications.subscribed_to("node_lost")):
        return
    in_use = (node for node in state.nodes.values() if not (node.drain and node.drain.done))
    contacts = {node.name: node.contact for node in in_use if node.contact != "lost"}
    silent = sorted(name for name, contact in contacts.items() if contact != "heard" or name == fact.node)
    if len(contacts) > 1 and fact.node in contacts and len(silent) == len(contacts) // 2 + 1:
        _add(state, names, CLUSTER, Notification("outage", fact.at, None, "", listed(silent)))


@before_effect
def draining(state: State, fact: facts.NodeDraining) -> None:
    drain = state.nodes[fact.node].drain
    if fact.broken and not (drain and drain.broken):
        _tell_subscribers(state, "node_broken", fact.at, fact.node, fact.reason)


@before_effect
def joined(state: State, fact: facts.NodeJoined) -> None:
    _tell_of_gpus(state, fact)


@before_effect
def changed(state: State, fact: facts.NodeChanged) -> None:
    _tell_of_gpus(state, fact)


def _tell_of_gpus(state: State, fact: facts.NodeJoined | facts.NodeChanged) -> None:
    before = state.nodes[fact.node].inventory.gpus if fact.node in state.nodes else []
    known = {gpu.uuid for gpu in before if not gpu.healthy}
    if failed := [gpu for gpu in fact.inventory.gpus if not gpu.healthy and gpu.uuid not in known]:
        which = listed(
            f"GPU {gpu.index} ({', '.join(filter(None, (gpu.model, gpu.fault)))})" for gpu in failed
        )
        _tell_subscribers(state, "gpu_unhealthy", fact.at, fact.node, which)


@before_effect
def sealed(state: State, fact: facts.JournalSealed) -> None:
    _tell_subscribers(state, "seal", fact.at, str(fact.position), fact.seal)


@effect
def problem_raised(state: State, fact: facts.ProblemRaised) -> None:
    held = state.notifications
    recent = {key: at for key, at in held.problems.items() if fact.at - at < PROBLEM_REPEAT_SECONDS}
    held.problems = recent | {fact.key: fact.at}
    notification = Notification.of_problem(fact.kind, fact.message, fact.at)
    _add(state, held.told_of_problem(fact.kind, fact.key), CLUSTER, notification)


@before_effect
def timeline_started(state: State, fact: facts.TimelineStarted) -> None:
    """What waited at the time of a backup was most likely sent after it, so a restore sends none of it."""
    if fact.restored:
        state.notifications.channels = {}


# Choices


@effect
def default_set(state: State, fact: facts.NotifyDefaultSet) -> None:
    if fact.channel is None:
        state.notifications.defaults.pop(fact.actor, None)
    else:
        state.notifications.defaults[fact.actor] = Default(fact.channel, fact.on, fact.projects)


@before_effect
def user_removed(state: State, fact: facts.UserRemoved) -> None:
    state.notifications.defaults.pop(fact.user, None)


@effect
def subscribed(state: State, fact: facts.ChannelSubscribed) -> None:
    if fact.on:
        state.notifications.subscriptions[fact.channel] = fact.on
    else:
        state.notifications.subscriptions.pop(fact.channel, None)


# Delivery. A later release may derive other notifications from the same facts, so these effects assume none.


@effect
def delivery_started(state: State, fact: facts.DeliveryStarted) -> None:
    channel = _channel(state, fact)
    channel.delivery = Delivery(fact.gateway, fact.user, fact.through, fact.expires_at)
    channel.outboxes.setdefault(fact.user, Outbox()).tried_at = fact.at


@effect
def delivery_succeeded(state: State, fact: facts.DeliverySucceeded) -> None:
    channel = _released(state, fact)
    channel.failures, channel.error, channel.retry_at = 0, "", 0.0
    channel.sent, channel.sent_at = channel.sent + 1, fact.at
    if fact.through and (outbox := channel.outboxes.get(fact.user)):
        outbox.settle(fact.through)
        outbox.allowance = outbox.allowance or Allowance()
        outbox.allowance.spend(fact.at)


@effect
def delivery_failed(state: State, fact: facts.DeliveryFailed) -> None:
    channel = _released(state, fact)
    channel.failures, channel.error, channel.retry_at = channel.failures + 1, fact.error, fact.retry_at


@effect
def dropped(state: State, fact: facts.NotificationsDropped) -> None:
    channel = _channel(state, fact)
    channel.dropped += fact.count
    if outbox := channel.outboxes.get(fact.user):
        outbox.settle(fact.through)


def _channel(state: State, fact: facts.DeliveryFact) -> Channel:
    return state.notifications.channels.setdefault(fact.channel, Channel())


def _released(state: State, fact: facts.DeliverySucceeded | facts.DeliveryFailed) -> Channel:
    """End the gateway's lease. A report that comes after the lease has passed to another leaves that one's alone."""
    channel = _channel(state, fact)
    if fact.through and channel.delivery and channel.delivery.gateway == fact.gateway:
        channel.delivery = None
    return channel
