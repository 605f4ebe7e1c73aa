"""The facts and commands about notifications, for the tests that cover every fact and command."""

from rota.scheduler.commands.notifications import GIVE_UP_SECONDS
from rota.schemas.messages import commands
from rota.schemas.spec.notifications import Notify

EXAMPLES = [
    ("anyone", commands.SetNotifyDefault(Notify("ops"))),
    ("admin", commands.SubscribeChannel("ops", ["node_lost"])),
    ("admin", commands.ReportDeadline(1)),
    ("admin", commands.RaiseProblem("lag", "lag", "The scheduler is behind.")),
    ("admin", commands.StartDelivery("ops", "gateway:8642")),
    ("admin", commands.FinishDelivery("ops", "gateway:8642", "ada", 1)),
]


def deliver(core, channel="ops", gateway="first", error=None):
    """Do as a gateway does for one message. Returns its notifications, or None if the scheduler allows none."""
    if core.command(commands.StartDelivery(channel, gateway)).status != "done":
        return None
    found = core.state.notifications.channels[channel]
    user, through = found.delivery.user, found.delivery.through
    message = [each for each in found.outboxes[user].kept if each.number <= through]
    assert core.command(commands.FinishDelivery(channel, gateway, user, through, error)).status == "done"
    return message


def add(core):
    """This moves the clock on by a day."""
    core.command(commands.SetNotifyDefault(Notify("ops", ("failure",))))
    core.command(commands.SetNotifyDefault(Notify()))
    core.command(commands.SubscribeChannel("ops", ["problem"]))
    core.command(commands.RaiseProblem("lag", "lag", "The scheduler is behind."))
    assert deliver(core)
    core.command(commands.SubscribeChannel("ops", []))
    number = core.submit(
        {"fit": {"paused": True}}, deadline="1s", notify={"channel": "ops", "on": "deadline"}
    )
    core.advance(2)
    assert core.command(commands.ReportDeadline(number)).status == "done"
    core.act(commands.Cancel, number)
    core.advance(GIVE_UP_SECONDS)
    assert deliver(core, error="it answered with the HTTP status 503")
