"""Commands for access to a cluster: `login`, `join-token` and `kafka-config`."""

import sys
from pathlib import Path

import click

from rota.cli.display import words
from rota.cli.display.output import json_option, note, print_json, print_table, say
from rota.cli.errors import Failure
from rota.cli.work.controls import report
from rota.config.join import Invitation, Ticket, TicketRequest, certificates_in
from rota.local.access import trust
from rota.local.home import OPERATOR, READER, Home
from rota.schemas import views
from rota.schemas.base.units import parse_duration
from rota.schemas.http.credentials import JoinTokenInfo
from rota.sdk.client import Client
from rota.sdk.login import Login, login_file, save_login
from rota.sdk.transport import Transport

MAX_AUTHORITY_BYTES = 1 << 20


@click.command()
@click.argument("url")
@click.option("--token", envvar="ROTA_TOKEN", help="Default: ROTA_TOKEN, or else it is read from stdin.")
@click.option(
    "--fingerprint",
    metavar="SHA256",
    help="The fingerprint of the certificate authority to trust, as `rota status` shows it.",
)
@click.option(
    "--authority",
    type=click.Path(dir_okay=False),
    help="The certificate authority's PEM file, instead of --fingerprint.",
)
@json_option
def login(url: str, token: str | None, fingerprint: str | None, authority: str | None, as_json: bool) -> None:
    """Log in to a remote cluster. URL may list several gateways, separated by commas.

    An admin makes your token with `rota token create`.

    \b
    Example:
      rota login https://10.0.0.1:8642 --fingerprint 5c1e…
    """
    url, _, linked_token = url.partition("/#token=")  # a dashboard link is accepted too
    urls = Transport(Login(url, "")).urls
    pem = _read_authority(authority) if authority else _pinned_authority(urls[0], fingerprint)
    saved = Login(",".join(urls), (token or linked_token or _ask_for_token()).strip(), pem)
    found = Transport(saved).call("GET", "/v1/status", views.Status)
    save_login(saved)
    if as_json:
        print_json({"url": saved.url, "user": found.user, "role": found.role})
    else:
        say(f"Logged in to {saved.url} as {found.user} ({found.role}); saved in {login_file()}.")


@click.group("join-token", invoke_without_command=True)
@click.option(
    "--expires", default="1d", show_default=True, metavar="DURATION", help="How long the token is valid."
)
@click.option("--single-use", is_flag=True, help="Admit only one node.")
@json_option
@click.pass_context
def join_token(context: click.Context, expires: str, single_use: bool, as_json: bool) -> None:
    """Print a token with which nodes may join until it expires. For admins.

    It contains the addresses of your gateways, and pins their certificate authority.

    \b
    Example:
      ssh node2 rota agent --join "$(rota join-token --single-use)"
    """
    if context.invoked_subcommand is not None:
        return
    try:
        request = TicketRequest(parse_duration(expires), single_use)
    except ValueError as error:
        raise Failure(f"--expires: {error}.") from None
    http = Client().http
    ticket = http.call("POST", "/v1/join-tokens", Ticket, request)
    token = Invitation(",".join(http.urls), _authority_text(http.login), ticket.secret).token()
    if as_json:
        print_json(
            {"token": token, "expires_at": ticket.expires_at, "id": ticket.id, "single_use": single_use}
        )
        return
    say(token)
    note(
        f"Until {ticket.expires_at}, {'one' if single_use else 'a'} machine joins with: rota agent --join TOKEN"
    )
    if http.urls[0].startswith("http://127."):
        note("Only this machine can reach the cluster; `rota up --listen ADDR` lets others in.")


@join_token.command("list")
@json_option
def list_join_tokens(as_json: bool) -> None:
    """List the join tokens that have not expired, and the nodes that joined with each.

    \b
    Example:
      rota join-token list
    """
    found = Client().join_tokens()
    if as_json:
        print_json(found)
    elif not found:
        say("There are no join tokens; `rota join-token` makes one.")
    else:
        rows = [
            (each.id, each.created_by, each.expires_at, _admits(each), words.some(each.nodes))
            for each in found
        ]
        print_table(("ID", "MADE BY", "EXPIRES", "ADMITS", "NODES"), rows)


@join_token.command("revoke")
@click.argument("id")
@json_option
def revoke_join_token(id: str, as_json: bool) -> None:
    """Revoke a join token by its id in `rota join-token list`. The nodes that joined with it stay.

    \b
    Example:
      rota join-token revoke 3f9a1c2e77b0
    """
    report(Client().revoke_join_token(id), as_json)


def _admits(token: JoinTokenInfo) -> str:
    if not token.single_use:
        return "any number"
    return "no more" if token.uses else "one"


@click.command("kafka-config")
@click.option(
    "--role",
    type=click.Choice([READER, OPERATOR]),
    default=READER,
    help="A reader sees events and resources; an operator sees every topic. Neither can write.",
)
@json_option
def kafka_config(role: str, as_json: bool) -> None:
    """Print a configuration file for `kcat -F` and any librdkafka client. It holds a password.

    \b
    Example:
      rota kafka-config > kcat.conf && kcat -F kcat.conf -C -t rota.events
    """
    from rota.local.kafka.client_config import outside_settings
    from rota.streams.kafka.config import connection

    config = connection(outside_settings(Home(), role))
    if as_json:
        print_json(config)
    else:
        click.echo("\n".join(f"{key}={value}" for key, value in config.items()))


def authority_fingerprint(saved: Login) -> str | None:
    pem = _authority_text(saved)
    return trust.fingerprint(pem) if pem else None


def _authority_text(saved: Login) -> str | None:
    if saved.authority is None or "-----BEGIN" in saved.authority:
        return saved.authority
    return _read_authority(saved.authority)


def _read_authority(path: str) -> str:
    with Path(path).open("rb") as file:
        pem = certificates_in(file.read(MAX_AUTHORITY_BYTES))
    if not pem:
        raise Failure(f"{path} holds no certificate; give the authority's PEM file.")
    return pem


def _pinned_authority(url: str, expected: str | None) -> str | None:
    """The certificate authority to save for `url`, or None if the system's are enough or it has no TLS.

    An unknown authority must match the expected fingerprint or be confirmed by the user, before a token is
    sent.
    """
    if not url.startswith("https") or (expected is None and trust.is_trusted(url)):
        return None
    pem = trust.offered_authority(url)
    found = trust.fingerprint(pem)
    if expected is not None:
        if expected.rpartition("=")[2].replace(":", "").strip().lower() != found:
            raise Failure(
                f"The authority of {url} has another fingerprint, {found}; check both with an admin."
            )
    elif not sys.stdin.isatty():
        raise Failure(
            f"The authority of {url} is not known here; if `rota status` on the server shows the same, "
            f"add --fingerprint {found}"
        )
    else:
        note(f"The authority of {url} has the fingerprint {found}")
        click.confirm("Does `rota status` on the server show the same?", abort=True, err=True)
    return pem


def _ask_for_token() -> str:
    token = (
        click.prompt("Token", hide_input=True, err=True) if sys.stdin.isatty() else sys.stdin.readline(1024)
    )
    if not token.strip():
        raise Failure("There is no token; set ROTA_TOKEN to one that `rota token create` printed.")
    return str(token)
