"""`--mail-type` and `--mail-user`, as the key `notify`."""

from rota.sdk.client import Client
from rota.sdk.errors import Refused
from rota.slurm.syntax.arguments import Options, items

_EVENTS = {"BEGIN": ("start",), "END": ("end",), "FAIL": ("failure",), "ALL": ("start", "end"), "NONE": ()}


def events(options: Options) -> tuple[list[str], list[str]]:
    """The events that `--mail-type` asks for, and the ignored part of it, which has no counterpart."""
    types = [each.upper() for each in items(options, "mail-type")]
    found = dict.fromkeys(event for each in types for event in _EVENTS.get(each, ()))
    others = [each for each in types if each not in _EVENTS]
    return list(found), [f"--mail-type={','.join(others)}"] if others else []


def notify(client: Client, options: Options, project: str) -> tuple[object, list[str]]:
    """The value of `notify`, and the options that are ignored.

    The channel is the one that `--mail-user` names, or else the user's default. With neither, the job still runs.
    """
    on, ignored = events(options)
    if not on:
        return "none" if options.get("mail-type", "").upper() == "NONE" else None, ignored
    try:
        found = client.notifications()
    except Refused:  # a gateway from before notifications
        return None, ["--mail-type"]
    names, default = [each.name for each in found.channels if each.service], found.default
    if (address := options.get("mail-user")) in names:
        return {"channel": address, "on": on}, ignored
    if default and default.channel in names and (not default.projects or project in default.projects):
        unused = [f"--mail-user (your default channel, {default.channel}, is told)"] if address else []
        return {"channel": default.channel, "on": on}, [*ignored, *unused]
    return None, ["--mail-type (`rota notify default` chooses a channel for it)"]
