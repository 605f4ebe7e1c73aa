"""`rota token`: create, list and revoke users' tokens."""

import time

import click

from rota.cli.display import words
from rota.cli.display.output import json_option, note, print_json, print_table, say
from rota.cli.options import seconds
from rota.cli.work.controls import report
from rota.schemas.base.ids import Role
from rota.schemas.views import TokenInfo
from rota.sdk.client import Client


@click.group()
def token() -> None:
    """Create, list or revoke users' tokens. For admins.

    \b
    Example:
      rota token create ada --role member
    """


@token.command()
@click.argument("user")
@click.option(
    "--role",
    type=click.Choice(["admin", "member", "viewer"]),
    default="member",
    show_default=True,
    help="Viewers read, members also change their own work, and admins change anything.",
)
@click.option(
    "--project", "projects", multiple=True, metavar="NAME", help="Limit it to this project; may repeat."
)
@click.option(
    "--expires",
    metavar="DURATION",
    callback=seconds,
    help="How long it is valid, such as 90d. Default: for ever.",
)
@json_option
def create(user: str, role: Role, projects: tuple[str, ...], expires: float | None, as_json: bool) -> None:
    """Print a new token. Rota keeps only its hash, so it is shown this once.

    \b
    Example:
      rota token create ada --role member --project vision --expires 90d
    """
    client = Client()
    created = client.create_token(user, role, projects, lifetime=expires)
    if as_json:
        print_json(created)
        return
    say(created.token)
    note(f"This token is shown only now. With it, {user} runs: rota login {client.http.login.url}")


@token.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List the tokens that have not been revoked.

    \b
    Example:
      rota token list
    """
    found = Client().tokens()
    if as_json:
        print_json(found)
    else:
        rows = [
            (each.id, each.user, each.role, ", ".join(each.projects) or "all", expiry(each)) for each in found
        ]
        print_table(("ID", "USER", "ROLE", "PROJECTS", "EXPIRES"), rows)


def expiry(info: TokenInfo) -> str:
    if info.expires_at is None:
        return ""
    return "expired" if words.unix(info.expires_at) <= time.time() else words.local(info.expires_at)


@token.command()
@click.argument("id")
@json_option
def revoke(id: str, as_json: bool) -> None:
    """Revoke a token by its id in `rota token list`. Its open streams close.

    \b
    Example:
      rota token revoke 3f9a1c2e
    """
    report(Client().revoke_token(id), as_json)
