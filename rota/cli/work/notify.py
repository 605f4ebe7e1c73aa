"""`rota notify`: list and test channels, and choose what they are told of."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from rota.cli.display import words
from rota.cli.display.output import Styled, json_option, print_json, print_table, say
from rota.cli.errors import FAILED, Failure
from rota.cli.work.controls import report
from rota.schemas.base.units import listed
from rota.schemas.http.notifications import Channel, NotifyDefault
from rota.schemas.spec.notifications import CLUSTER_EVENTS, WORK_EVENTS
from rota.sdk.client import Client
from rota.sdk.errors import Refused

F = TypeVar("F", bound=Callable[..., Any])

_USUAL_SUBSCRIPTION = [event for event in CLUSTER_EVENTS if event != "seal"]


def _on_option(events: Sequence[str], default: str) -> Callable[[F], F]:
    def split(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> list[str]:
        typed = (word.strip() for text in given for word in text.split(","))
        return [click.Choice(events).convert(word, parameter, context) for word in typed]

    text = f"Any of {', '.join(events)}, joined by commas. Default: {default}."
    return click.option("--on", multiple=True, metavar="EVENTS", callback=split, help=text)


@click.group()
def notify() -> None:
    """List, test or choose the channels that tell you of your work. An admin names them in the setting `channel`.

    \b
    Example:
      rota notify ls
      rota run --notify ops -- python train.py
    """


@notify.command()
@json_option
def ls(as_json: bool) -> None:
    """List the channels, how delivery to each goes, and your default.

    \b
    Example:
      rota notify ls
    """
    found = Client().notifications()
    if as_json:
        print_json(found)
    elif found.channels:
        header = ("NAME", "SERVICE", "SUBSCRIBED TO", "SENT", "WAITING", "DROPPED", "LAST SENT", "STATE")
        print_table(header, map(_row, found.channels))
        say(_in_words(found.default))
    else:
        say("No channels. An admin names them in the gateway's setting `channel`, as ops=APPRISE_URL.")


@notify.command()
@click.argument("name")
@json_option
def test(name: str, as_json: bool) -> None:
    """Send a test message now. The exit status is 1 if the channel does not take it.

    \b
    Example:
      rota notify test ops
    """
    try:
        report(Client().test_channel(name), as_json)
    except Refused as error:
        if error.status != 424:
            raise
        raise Failure(str(error), FAILED) from None


@notify.command()
@click.argument("name", required=False)
@_on_option(WORK_EVENTS, "end")
@json_option
def default(name: str | None, on: list[str], as_json: bool) -> None:
    """Show or choose the channel for your experiments that have no `notify`. The NAME `none` clears it.

    \b
    Example:
      rota notify default ops --on failure,idle
    """
    if name is not None:
        report(Client().set_notify_default(None if name == "none" else name, on or "end"), as_json)
    elif on:
        raise click.UsageError("--on needs a channel, as in `rota notify default ops --on failure`")
    elif as_json:
        print_json(Client().notifications().default)
    else:
        say(_in_words(Client().notifications().default))


@notify.command()
@click.argument("name")
@_on_option(CLUSTER_EVENTS, "all but seal")
@json_option
def subscribe(name: str, on: list[str], as_json: bool) -> None:
    """Choose all that a channel is told of the cluster. For admins.

    \b
    Example:
      rota notify subscribe ops --on node_lost,problem
    """
    report(Client().subscribe_channel(name, on or _USUAL_SUBSCRIPTION), as_json)


@notify.command()
@click.argument("name")
@json_option
def unsubscribe(name: str, as_json: bool) -> None:
    """Tell a channel nothing more of the cluster. For admins.

    \b
    Example:
      rota notify unsubscribe ops
    """
    report(Client().subscribe_channel(name, []), as_json)


def _row(channel: Channel) -> list[object]:
    state = Styled(f"failing: {channel.error}", "red") if channel.error else Styled("ok", "green")
    if not (channel.error or channel.sent):
        state = Styled("unused", None)
    counts = (channel.sent, channel.waiting, channel.dropped)
    last = words.local(channel.last_sent_at)
    return [channel.name, channel.service, ",".join(channel.subscribed), *counts, last, state]


def _in_words(default: NotifyDefault | None) -> str:
    if default is None:
        return "You have no default channel; `rota notify default NAME` sets one."
    where = f", in {listed(default.projects)}" if default.projects else ""
    return f"Your default is {default.channel}, on {listed(default.on)}{where}."
