"""The options with which squeue, sacct and scancel choose jobs."""

import getpass
import os
from collections.abc import Callable, Iterable
from contextlib import suppress

from rota.sdk.client import Client
from rota.slurm.listing.jobs import Job, parse_states
from rota.slurm.listing.nodes import DEFAULT_PARTITION
from rota.slurm.syntax import hostlists
from rota.slurm.syntax.arguments import Options, items

NAMES = ("account", "me", "name", "nodelist", "partition", "qos", "states", "user", "wckey")
_VALUES: dict[str, Callable[[Job], Iterable[str]]] = {
    "account": lambda job: [job.row.project],
    "name": lambda job: [job.row.name],
    "nodelist": lambda job: job.nodes,
    "partition": lambda job: [DEFAULT_PARTITION, *job.partition.split(",")],
    "qos": lambda job: [job.tags.get("qos", "normal")],
    "states": lambda job: [job.state],
    "user": lambda job: [job.row.user],
    "wckey": lambda job: [job.tags.get("wckey", "")],
}


class Filter:
    """A job passes if, for each option that was given, it has one of that option's values."""

    def __init__(self, client: Client, options: Options) -> None:
        self._wanted = wanted = {name: set(items(options, name)) for name in _VALUES if name in options}
        if "nodelist" in wanted:
            wanted["nodelist"] = set(hostlists.expand(options["nodelist"]))
        if "states" in wanted:
            wanted["states"] = parse_states(wanted["states"])
        # Scripts name their user by $USER or `id -u`, which need not be the name on their token.
        own = wanted.get("user", set()) & _own_names()
        if own or "me" in options:
            wanted["user"] = wanted.get("user", set()) - own | {client.status().user}

    @property
    def states(self) -> set[str] | None:
        return self._wanted.get("states")

    def only(self, name: str) -> str | None:
        """The option's value, if it has just one. The gateway can then narrow the list."""
        return next(iter(self._wanted[name]))[:256] if len(self._wanted.get(name, ())) == 1 else None

    def apply(self, jobs: Iterable[Job]) -> list[Job]:
        wanted = self._wanted.items()
        return [
            job for job in jobs if not any(values.isdisjoint(_VALUES[name](job)) for name, values in wanted)
        ]


def _own_names() -> set[str]:
    names = {str(os.getuid())}
    with suppress(KeyError, OSError):
        names.add(getpass.getuser())
    return names


def uid(user: str) -> str:
    """The number of the account with this name on this machine, or else that of nobody."""
    import pwd

    try:
        return str(pwd.getpwnam(user).pw_uid)
    except KeyError:
        return "65534"
