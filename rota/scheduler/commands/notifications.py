"""Commands on notifications. The scheduler sends none itself: it only says which gateway may, and when."""

from collections.abc import Iterator

from rota.projections.live.notifications import PROBLEM_REPEAT_SECONDS, Channel
from rota.projections.live.state import State
from rota.scheduler.commands.outcomes import Decision
from rota.scheduler.commands.registry import for_admins, for_anyone
from rota.schemas.base.units import listed
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact, Outcome
from rota.schemas.messages import commands
from rota.schemas.messages.commands import Command

LEASE_SECONDS = 30.0
"""How long a gateway has to send a message, before another may send it too."""
FIRST_RETRY_SECONDS = 2.0
MAX_RETRY_SECONDS = 300.0
GIVE_UP_SECONDS = 86_400.0
"""A notification of this age is dropped when its channel next fails."""


@for_anyone
def set_default(state: State, command: Command, action: commands.SetNotifyDefault, now: float) -> Decision:
    actor, channel = command.actor, action.notify.channel
    on = list(dict.fromkeys(action.notify.on)) if channel else []
    yield facts.NotifyDefaultSet(now, actor.user, channel, on, list(actor.projects))
    if channel is None:
        return Outcome("done", "You have no default channel now.", changed=1)
    where = f" in {listed(actor.projects)}" if actor.projects else ""
    return Outcome("done", f"{channel} is told of your experiments{where}, on {listed(on)}.", changed=1)


@for_admins
def subscribe(state: State, command: Command, action: commands.SubscribeChannel, now: float) -> Decision:
    on = list(dict.fromkeys(action.on))
    if not on and action.channel not in state.notifications.subscriptions:
        return Outcome("done", f"{action.channel} has no subscription.")
    yield facts.ChannelSubscribed(now, command.actor.user, action.channel, on)
    told = f"is told of {listed(on)}" if on else "is no longer told of the cluster"
    return Outcome("done", f"{action.channel} {told}.", changed=1)


@for_admins
def report_deadline(state: State, command: Command, action: commands.ReportDeadline, now: float) -> Decision:
    if now < state.notifications.deadlines.get(action.experiment, float("inf")):
        return Outcome("conflict", "That deadline has not passed, or has been reported.")
    yield facts.DeadlinePassed(now, action.experiment)
    return Outcome("done", changed=1)


@for_admins
def raise_problem(state: State, command: Command, action: commands.RaiseProblem, now: float) -> Decision:
    raised_at = state.notifications.problems.get(action.key)
    if raised_at is not None and now - raised_at < PROBLEM_REPEAT_SECONDS:
        return Outcome("conflict", "That problem has been raised lately.")
    yield facts.ProblemRaised(now, action.kind, action.key, action.message)
    return Outcome("done", changed=1)


@for_admins
def start_delivery(state: State, command: Command, action: commands.StartDelivery, now: float) -> Decision:
    channel = state.notifications.channels.get(action.channel)
    if channel is None or (user := channel.next_user(action.gateway, now)) is None:
        return Outcome("conflict", "Nothing is due for that channel, or another gateway is sending it.")
    through = channel.outboxes[user].next_message(now)
    yield facts.DeliveryStarted(now, action.channel, user, through, action.gateway, now + LEASE_SECONDS)
    return Outcome("done", changed=1)


@for_admins
def finish_delivery(state: State, command: Command, action: commands.FinishDelivery, now: float) -> Decision:
    if (channel := state.notifications.channels.get(action.channel)) is None:
        return Outcome("conflict", "Nothing was ever due for that channel.")
    about = (now, action.channel, action.user, action.through, action.gateway)
    if action.error is None:
        yield facts.DeliverySucceeded(*about)
    else:
        pause_s = min(MAX_RETRY_SECONDS, FIRST_RETRY_SECONDS * 2 ** min(channel.failures, 16))
        yield facts.DeliveryFailed(*about, action.error, now + pause_s)
        yield from _drop_old(action.channel, channel, now)
    return Outcome("done", changed=1)


def _drop_old(name: str, channel: Channel, now: float) -> Iterator[Fact]:
    for user, outbox in channel.outboxes.items():
        if old := [each.number for each in outbox.kept if now - each.at >= GIVE_UP_SECONDS]:
            yield facts.NotificationsDropped(now, name, user, old[-1], old[-1] - outbox.settled)
