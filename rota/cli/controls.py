"""Changing work: `cancel`, `pause`, `unpause`, `retry`, `rerun`, `set` and `rm`."""

import re
import sys

import click

from rota.cli.errors import Failure
from rota.cli.options import pair, ref_argument
from rota.cli.output import json_option, note, print_json, say
from rota.schemas.views import Changed
from rota.sdk.client import Client

wait_option = click.option("--wait", "-w", is_flag=True, help="Then do as `rota wait`.")


def report(changed: Changed, as_json: bool) -> None:
    if as_json:
        print_json(changed)
    else:
        say(changed.message)


@click.command()
@ref_argument()
@json_option
def cancel(ref: str, as_json: bool) -> None:
    """Stop an experiment, a grid or a job. What is running gets its stop signal, its grace, and then KILL.

    \b
    Example:
      rota cancel 42/train.3
    """
    report(Client().cancel(ref), as_json)


@click.command()
@ref_argument()
@json_option
def pause(ref: str, as_json: bool) -> None:
    """Freeze running jobs, which keep their resources, and hold back those that wait.

    \b
    Example:
      rota pause 42
    """
    report(Client().pause(ref), as_json)


@click.command()
@ref_argument()
@json_option
def unpause(ref: str, as_json: bool) -> None:
    """Let paused jobs go on. For an admin, it also releases an experiment that is held.

    \b
    Example:
      rota unpause 42
    """
    report(Client().unpause(ref), as_json)


@click.command()
@ref_argument()
@wait_option
@json_option
def retry(ref: str, wait: bool, as_json: bool) -> None:
    """Queue again what failed, was cancelled or was skipped, with the original code. Successes are kept.

    \b
    Example:
      rota retry last --wait
    """
    client = Client()
    changed = client.retry(ref)
    if not wait:
        report(changed, as_json)
        return
    from rota.cli.wait import follow

    note(changed.message)
    sys.exit(follow(client, ref, as_json=as_json))


@click.command()
@ref_argument()
@wait_option
@json_option
def rerun(ref: str, wait: bool, as_json: bool) -> None:
    """Run a whole experiment again, as a new one, with the original code.

    \b
    Example:
      rota rerun 42
    """
    from rota.cli.submit import conclude

    client = Client()
    conclude(client, client.rerun(ref), wait, None, as_json)


@click.command("set")
@ref_argument()
@click.argument("change", metavar="priority=N")
@json_option
def set_(ref: str, change: str, as_json: bool) -> None:
    """Change the priority of an experiment's jobs, or of one grid or job. Higher goes first.

    \b
    Example:
      rota set 42/train priority=10
    """
    key, value = pair(change, "priority=10")
    if key != "priority":
        raise Failure(
            f"Only `priority` can change after submission, not {key!r}; cancel it and submit it anew."
        )
    if not re.fullmatch("[-+]?[0-9]{1,9}", value):
        raise Failure(
            f"{value!r} is not a priority; write a whole number of up to nine digits, like priority=10."
        )
    report(Client().set_priority(ref, int(value)), as_json)


@click.command()
@ref_argument()
@json_option
def rm(ref: str, as_json: bool) -> None:
    """Delete a finished experiment's outputs and code from the nodes. Its history stays.

    \b
    Example:
      rota rm 42
    """
    report(Client().remove(ref), as_json)
