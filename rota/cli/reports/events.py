"""`rota events` and `audit`."""

import sys
from pathlib import Path
from typing import Any

import click

from rota.cli import errors
from rota.cli.display import words
from rota.cli.display.output import json_option, paint, print_json, safe, say, shorten
from rota.cli.options import filter_options, ref_argument
from rota.schemas.base.ids import JOB_STATES
from rota.schemas.base.seals import Seal
from rota.schemas.base.units import plural
from rota.schemas.views import Event
from rota.sdk.client import Client

# Event fields that have their own column, and are left out of the details.
_SHOWN_ELSEWHERE = {"experiment", "job", "group", "user", "actor", "project", "indices"}
_COUNTS = {"count", "rank_count", "group_count", "job_count", "attempt"}


@click.command()
@ref_argument(required=False)
@click.option("--follow", "-f", is_flag=True, help="Keep printing new events until Ctrl-C.")
@click.option(
    "--from", "start", type=click.IntRange(0), metavar="POSITION", help="Start at this journal position."
)
@click.option("--type", metavar="TYPE", help="Only of this type, such as attempt.started.")
@filter_options(JOB_STATES)
@json_option
def events(ref: str | None, as_json: bool, **query: Any) -> None:
    """Print the public events, oldest first: who did what, where and when.

    \b
    Example:
      rota events 42 -f
      rota events --since 1h --type attempt.placed --node gpu7
    """
    for event in Client().events(ref, **query):
        if as_json:
            print_json(event)
        else:
            click.echo(_line(event))


def _line(event: Event) -> str:
    kind = event.type.removeprefix("rota.").rpartition(".")[0]
    who = event.data.get("actor") or event.data.get("user") or ""
    start = paint(f"{int(event.sequence):>6}  {words.local(event.time)}", "dim")
    return (
        f"{start}  {safe(f'{kind:<20}  {event.subject or str():<14}  {who:<8}  {_details(event)}')}".rstrip()
    )


def _details(event: Event) -> str:
    data = event.data
    details = (
        {"user": data["user"]}
        if data.get("user") and data.get("actor", data["user"]) not in (None, data["user"])
        else {}
    )
    for key, value in data.items():
        plain = (
            key in _SHOWN_ELSEWHERE
            or (key in _COUNTS and value == 1)
            or value in (None, "", [], {}, event.subject)
        )
        if not plain:
            details[key] = _detail(key, value)
    return shorten(words.pairs(details), 300)


def _detail(key: str, value: Any) -> object:
    if key == "ranks":
        return ",".join(
            placement["node"] + (str(placement["gpus"]).replace(" ", "") if placement["gpus"] else "")
            for placement in value
        )
    if key == "groups":
        return repr("; ".join(group["command"] for group in value))
    if key.endswith("memory"):
        return words.size(value)
    if isinstance(value, list):
        return ",".join(
            str(item.get("model") or item.get("job")) if isinstance(item, dict) else str(item)
            for item in value
        )
    if isinstance(value, dict):
        return words.pairs(value).replace(" ", ",").replace("=", ":")
    return round(value, 3) if isinstance(value, float) else repr(value) if " " in str(value) else value


def _seal(_: click.Context, __: click.Parameter, typed: str | None) -> Seal | None:
    try:
        return None if typed is None else Seal.parse(typed)
    except ValueError as error:
        raise errors.Failure(f"Nothing was checked: {error}.") from None


@click.command()
@click.option(
    "--seal", metavar="SEAL", callback=_seal, help="Also check that the history begins with the sealed one."
)
@click.option(
    "--backup",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Audit this backup instead. It needs no cluster.",
)
@json_option
def audit(seal: Seal | None, backup: Path | None, as_json: bool) -> None:
    """Replay the whole journal, check every invariant, and print a seal to keep elsewhere.

    The exit status is 1 if anything is wrong, or the seal does not hold, and 2 if the seal is mistyped.

    \b
    Example:
      rota audit
      rota audit --seal "$(cat seal.txt)"
      rota audit --backup rota.zip --seal "$(cat seal.txt)"
    """
    if backup:
        from rota.local.backup_audit import audit_backup

        found = audit_backup(backup, seal)
    else:
        found = Client().audit(str(seal) if seal else None)
    if as_json:
        print_json(found)
    else:
        verdict = plural(len(found.violations), "violation") + ":" if found.violations else "no violations."
        say(f"Replayed {plural(found.facts, 'fact')} and found {verdict}")
        for violation in found.violations:
            say(f"  {violation}")
        if seal and found.seal_holds:
            say(f"The seal holds: the history up to fact {seal.position} is unchanged.")
        if found.seal and not found.violations:
            say(f"Seal: {found.seal}")
    sys.exit(errors.FAILED if found.violations else 0)
