"""Arguments and options that several commands share."""

import os
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, get_args

import click
from click.core import Context, Parameter

from rota.schemas.base.ids import ExperimentState
from rota.schemas.base.units import parse_duration
from rota.sdk.client import Client
from rota.sdk.errors import RotaError

F = TypeVar("F", bound=Callable[..., Any])

COMPLETED_EXPERIMENTS = 20
COMPLETED_JOBS = 200


def _complete_ref(_: Context, __: Parameter, typed: str) -> list[str]:
    experiment, slash, _job = typed.partition("/")
    try:
        client = Client(patience=0)
        if slash:
            groups = client.experiment(experiment, limit=1).groups[:COMPLETED_JOBS]
            refs = [f"{experiment}/{group.name}" for group in groups]
        else:
            refs = ["last", *(str(found.id) for found in client.experiments(limit=COMPLETED_EXPERIMENTS))]
    except RotaError:
        return []
    return [ref for ref in refs if ref.startswith(typed)]


def complete_node(_: Context, __: Parameter, typed: str) -> list[str]:
    try:
        return [node.name for node in Client(patience=0).nodes() if node.name.startswith(typed)]
    except RotaError:
        return []


def ref_argument(required: bool = True) -> Callable[[F], F]:
    return click.argument("ref", required=required, shell_complete=_complete_ref)


refs_argument = click.argument("refs", metavar="[REF]...", nargs=-1, shell_complete=_complete_ref)


def seconds(_: Context, __: Parameter, typed: str | None) -> float | None:
    """The callback of an option that takes a duration, or a number of seconds."""
    try:
        return None if typed is None else parse_duration(typed, bare_seconds=True)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


at_option = click.option(
    "--at", metavar="TIME|POSITION", help="Show the state at this time, age (such as 1h) or journal position."
)
watch_option = click.option("--watch", "-w", is_flag=True, help="Keep it up to date until Ctrl-C.")
since_option = click.option("--since", metavar="TIME", help="From this time, or this long ago, such as 1h.")
until_option = click.option("--until", metavar="TIME", help="Up to this time, or this long ago.")


def filter_options(states: Sequence[str] = get_args(ExperimentState)) -> Callable[[F], F]:
    """A decorator that adds an option for each key of `rota.sdk.client.Filters`."""
    options = (
        since_option,
        until_option,
        click.option("--user", metavar="NAME", help="Only of this user."),
        click.option("--project", metavar="NAME", help="Only of this project."),
        click.option(
            "--state",
            type=click.Choice(states),
            metavar="STATE",
            help=f"Only {', '.join(states[:-1])} or {states[-1]}.",
        ),
        click.option("--node", metavar="NAME", help="Only on this node.", shell_complete=complete_node),
    )

    def add_options(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return add_options


def pair(text: str, example: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise click.UsageError(f"{text!r} has no value; write it like {example}", click.get_current_context())
    return key, value


def command_of(arguments: list[str]) -> str | list[str]:
    """A command as it was typed: a string for a shell if it is one argument with a shell's syntax, else a list."""
    for_shell = len(arguments) == 1 and re.search(r"[\s|&;<>$*]", arguments[0])
    return arguments[0] if for_shell and not os.path.exists(arguments[0][:200]) else arguments
