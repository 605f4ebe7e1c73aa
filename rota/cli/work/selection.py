"""Applying a command such as `cancel` or `rm` to several references, or to the filters of `ls`."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import click
from msgspec import Struct

from rota.cli.display import words
from rota.cli.display.output import json_option, note, print_json, say, shorten, table
from rota.cli.errors import FAILED, Failure
from rota.cli.options import F, filter_options, refs_argument
from rota.schemas.base.units import plural
from rota.schemas.views import Changed, ExperimentSummary
from rota.sdk.client import Client
from rota.sdk.errors import Refused

WIDE_EXPERIMENTS = 5
"""Filters that match more experiments than this, or any of another user's, need a confirmation."""
MAX_EXPERIMENTS = 10_000
ROWS_SHOWN = 20

Change = Callable[[Client, str], Changed]


class Action(NamedTuple):
    """What a command does to one reference, and which of the experiments that filters match it can change."""

    verb: str
    change: Change
    applies_to: Callable[[ExperimentSummary], bool]


class Result(Struct, kw_only=True):
    """The JSON for one of several references. `error` is set if it was refused."""

    ref: str
    message: str
    changed: int = 0
    position: int | None = None
    error: bool = False


def selection_options(command: F) -> F:
    """A decorator that adds the references, the filters of `ls`, `--dry-run`, `--yes` and `--json`."""
    options = (
        refs_argument,
        filter_options(),
        click.option(
            "--search", metavar="TEXT", help="Only with this text in the id, name, user or project."
        ),
        click.option("--dry-run", is_flag=True, help="List what it would act on, and change nothing."),
        click.option(
            "--yes", "-y", is_flag=True, help="Do not ask before acting on many, or on other users' work."
        ),
        json_option,
    )
    for option in reversed(options):
        command = option(command)
    return command


def apply(
    action: Action, refs: tuple[str, ...], dry_run: bool, yes: bool, as_json: bool, **query: Any
) -> None:
    """Act on what the options of `selection_options` select. One that is refused does not stop the others."""
    client, is_filtered = Client(), any(value is not None for value in query.values())
    if bool(refs) == is_filtered:
        raise Failure(
            f"Say what to {action.verb} by references, such as 42 43/train, or else by filters, such as --user."
        )
    if empty := [name for name, value in query.items() if value == ""]:
        raise Failure(f"--{empty[0]} is empty, and would match everything; give it a value.")
    if len(refs) == 1 and not dry_run:
        changed = action.change(client, refs[0])
        print_json(changed) if as_json else say(changed.message)
        return
    if refs:
        targets = [_target(client, ref) for ref in dict.fromkeys(refs)]
    else:
        targets = _matching(client, action, query, confirm=not (yes or dry_run))
    if dry_run or not targets:
        _show(action, targets, as_json)
        return
    results = [_change(client, action, ref, as_json) for ref, _ in targets]
    if as_json:
        print_json(results)
    if refused := sum(result.error for result in results):
        raise Failure(f"{refused:,} of {len(results):,} were refused; the others are done.", FAILED)


def _target(client: Client, ref: str) -> tuple[str, ExperimentSummary]:
    """Look a reference up, so that a mistyped one stops the command before anything has changed."""
    summary, job = client.poll(ref), ref.partition("/")[2]
    return f"{summary.id}/{job}" if job else str(summary.id), summary


def _matching(
    client: Client, action: Action, query: dict[str, Any], confirm: bool
) -> list[tuple[str, ExperimentSummary]]:
    caller = client.status()
    if caller.role != "admin" and query["user"] is None:
        query = query | {"user": caller.user}
    found = []
    for summary in filter(action.applies_to, client.experiments(**query)):
        found.append((str(summary.id), summary))
        if len(found) > MAX_EXPERIMENTS:
            raise Failure(
                f"Over {MAX_EXPERIMENTS:,} experiments match; take them in parts, with --since and --until."
            )
    if confirm and (len(found) > WIDE_EXPERIMENTS or any(each.user != caller.user for _, each in found)):
        _confirm(action, found)
    return found


def _confirm(action: Action, targets: list[tuple[str, ExperimentSummary]]) -> None:
    users = sorted({each.user for _, each in targets})
    whose = " and ".join(users) if len(users) <= 2 else plural(len(users), "user")
    what = f"{action.verb} {plural(len(targets), 'experiment')} of {whose}"
    if not sys.stdin.isatty():
        raise Failure(f"This would {what}; --dry-run lists them, and --yes goes ahead.")
    click.echo("\n".join(_table(targets[:ROWS_SHOWN])), err=True)
    if len(targets) > ROWS_SHOWN:
        note(f"And {len(targets) - ROWS_SHOWN:,} more.")
    if not click.confirm(f"{what[0].upper()}{what[1:]}?", err=True):
        raise Failure("Nothing was changed.", FAILED)


def _show(action: Action, targets: list[tuple[str, ExperimentSummary]], as_json: bool) -> None:
    if as_json:
        print_json([{"ref": ref, "experiment": summary} for ref, summary in targets])
    elif targets:
        click.echo("\n".join(_table(targets)))
        note(f"Without --dry-run, this would {action.verb} the {len(targets):,} above.")
    else:
        say(f"Nothing that matches is left to {action.verb}.")


def _table(targets: list[tuple[str, ExperimentSummary]]) -> list[str]:
    rows = [
        (
            ref,
            shorten(each.name, 32),
            each.user,
            each.project,
            words.state(each.state),
            words.counts(each.counts),
        )
        for ref, each in targets
    ]
    return table((">ID", "NAME", "USER", "PROJECT", "STATE", "JOBS"), rows)


def _change(client: Client, action: Action, ref: str, as_json: bool) -> Result:
    try:
        changed = action.change(client, ref)
    except Refused as refusal:
        note(f"rota: {ref}: {refusal}")
        return Result(ref=ref, message=str(refusal), error=True)
    if not as_json:
        say(changed.message)
    return Result(ref=ref, message=changed.message, changed=changed.changed, position=changed.position)
