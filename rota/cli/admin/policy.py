"""`rota policy`: show or set weights, quotas and limits."""

from collections.abc import Callable
from typing import Any

import click

from rota.cli.display import words
from rota.cli.display.output import json_option, print_json, print_table, say
from rota.cli.errors import Failure
from rota.cli.options import pair
from rota.cli.work.controls import report
from rota.schemas.spec.policy import Policy
from rota.schemas.views import Policies
from rota.sdk.client import Client

_SHOWN_AS: dict[str, Callable[[Any], str]] = {
    **dict.fromkeys(
        ("default_time_limit", "max_time_limit", "max_grace", "keep", "idle_gpu_timeout"), words.duration
    ),
    **dict.fromkeys(("default_memory", "max_uploads"), words.size),
    "members": ",".join,
    "resources": lambda counts: ",".join(f"{name}={count}" for name, count in counts.items()),
}

user_option = click.option("--user", metavar="NAME", help="For this user.")
project_option = click.option("--project", metavar="NAME", help="For this project.")


@click.group()
def policy() -> None:
    """Show or set weights, quotas and limits, for the cluster, a user or a project.

    \b
    Example:
      rota policy set max_gpus=8 --user ada
      rota policy show
    """


@policy.command()
@user_option
@project_option
@json_option
def show(user: str | None, project: str | None, as_json: bool) -> None:
    """Show the policy keys that are set. A cluster-wide key applies to each user who has no own value.

    \b
    Example:
      rota policy show --user ada
    """
    found = Client().policies()
    if user or project:
        found = Policies(
            found.cluster,
            {name: keys for name, keys in found.users.items() if name == user},
            {name: keys for name, keys in found.projects.items() if name == project},
        )
    if as_json:
        print_json(found)
        return
    scopes = {"cluster": found.cluster}
    scopes |= {f"user {name}": keys for name, keys in found.users.items()}
    scopes |= {f"project {name}": keys for name, keys in found.projects.items()}
    if rows := [(scope, _keys(keys)) for scope, keys in scopes.items() if keys != Policy()]:
        print_table(("FOR", "POLICY"), rows)
    else:
        say("No policy is set: all users have equal shares and no quota. See `rota policy set --help`.")


def _keys(keys: Policy) -> str:
    shown = {key: value for key in Policy.__struct_fields__ if (value := getattr(keys, key)) is not None}
    for key, value in shown.items():
        shown[key] = _SHOWN_AS[key](value) if key in _SHOWN_AS else value
    return words.pairs(shown)


@policy.command("set")
@click.argument("changes", nargs=-1, required=True, metavar="KEY=VALUE...")
@user_option
@project_option
@json_option
def set_(changes: tuple[str, ...], user: str | None, project: str | None, as_json: bool) -> None:
    """Set keys for a user, a project, or else the cluster. `KEY=` removes one. For admins.

    \b
    weight              the fair-share weight; 1 by default
    max_gpus, max_cpus  the most that may be allocated at once
    max_priority        the highest priority to ask for; 0 for members
    default_time_limit  for jobs that set no time limit
    max_time_limit      the longest time limit to ask for
    default_memory      for jobs that request no memory
    max_grace           the longest grace to ask for; 1h by default
    max_queued_jobs     a user's unfinished jobs; 20 million by default
    max_command_rate    a user's commands a second, on average; 20 by default
    max_uploads         a user's uploads that no experiment names yet
    keep                how long outputs are kept; for ever by default
    idle_gpu_timeout    how long a job may leave GPUs idle while others wait
    cpu_hour_price      with gpu_hour_price, what `rota usage` charges
    members             who may submit to a project, as in ada,bob
    resources           what the whole cluster shares, as in matlab=4,ansys=2

    \b
    Example:
      rota policy set max_gpus=8 weight=2 --user ada
      rota policy set default_time_limit=1d
    """
    if user is not None and project is not None:
        raise Failure("A policy is for a user or for a project; give only one of --user and --project.")
    pairs = (pair(change, "max_gpus=8") for change in changes)
    values = {key: None if value in ("", "none", "null") else value for key, value in pairs}
    report(Client().set_policy(values, user=user, project=project), as_json)
