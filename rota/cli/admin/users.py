"""`rota user`: list users, and remove one."""

import click

from rota.cli.admin.tokens import expiry
from rota.cli.display import words
from rota.cli.display.output import json_option, print_json, print_table
from rota.cli.work.controls import report
from rota.schemas.views import User
from rota.sdk.client import Client


@click.group()
def user() -> None:
    """List users, or remove one. For admins. `rota token create` adds one.

    \b
    Example:
      rota user ls
    """


@user.command()
@json_option
def ls(as_json: bool) -> None:
    """List everyone who has a token or has submitted work.

    \b
    Example:
      rota user ls
    """
    found = Client().users()
    if as_json:
        print_json(found)
    else:
        header = (
            "USER",
            "ROLES",
            "TOKENS",
            "MEMBER OF",
            "ACTIVE",
            ">RUNNING",
            ">WAITING",
            ">CPUS",
            ">GPUS",
            ">DISK",
        )
        print_table(header, map(_row, found))


def _row(person: User) -> list[object]:
    expired = sum(expiry(token) == "expired" for token in person.tokens)
    return [
        person.name,
        "removed" if person.removed_at else ", ".join(person.roles) or "none",
        f"{len(person.tokens) - expired}" + f" (and {expired} expired)" * bool(expired),
        ", ".join(person.projects),
        words.relative(person.active_at) if person.active_at else "never",
        f"{person.running:,}",
        f"{person.waiting:,}",
        person.cpus,
        person.gpus,
        words.size(person.disk),
    ]


@user.command()
@click.argument("name")
@json_option
def remove(name: str, as_json: bool) -> None:
    """Revoke a user's tokens and cancel their work. Their files and history stay, and a new token lets them back in.

    \b
    Example:
      rota user remove ada
    """
    report(Client().remove_user(name), as_json)
