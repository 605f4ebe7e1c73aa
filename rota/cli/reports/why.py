"""`rota why`: explain why a job is waiting."""

import click

from rota.cli.display import words
from rota.cli.display.output import json_option, print_json, print_table, say
from rota.cli.options import at_option, ref_argument
from rota.sdk.client import Client


@click.command()
@ref_argument()
@at_option
@json_option
def why(ref: str, at: str | None, as_json: bool) -> None:
    """Say why a job is waiting, what each node lacks, and when it may start.

    \b
    Example:
      rota why 42/train.3
      rota why 42 --at 2h
    """
    found = Client().why(ref, at=at)
    if as_json:
        print_json(found)
        return
    say(found.summary)
    if found.estimated_start:
        say(f"Expected start: {words.moment(found.estimated_start)}.")
    nodes_by_reason: dict[str, list[str]] = {}
    for node in found.nodes:
        nodes_by_reason.setdefault(node.reason, []).append(node.name)
    if nodes_by_reason:
        say()
        print_table(
            ("NODE", "REASON"), [(words.some(names), reason) for reason, names in nodes_by_reason.items()]
        )
    if found.idle_gpus:
        say()
        for line in words.idle_gpus(found.idle_gpus):
            say(line)
