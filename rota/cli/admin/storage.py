"""Disk space: `du`, `gc` and `keep`."""

import click

from rota.cli.display.output import json_option, note, print_json, print_table, say
from rota.cli.options import ref_argument, seconds
from rota.cli.work.controls import report
from rota.schemas.base.units import format_size, listed
from rota.schemas.http.storage import KINDS, DiskRow, Grouping
from rota.sdk.client import Client


@click.command()
@click.option(
    "--by",
    type=click.Choice(["place", "user", "project", "node"]),
    default="place",
    show_default=True,
    help="What each row stands for.",
)
@json_option
def du(by: Grouping, as_json: bool) -> None:
    """Show the disk space of outputs, code, environments, blobs, logs and the journal.

    \b
    Example:
      rota du --by user
    """
    usage = Client().disk_usage(by)
    if as_json:
        print_json(usage)
        return
    header = (by.upper(), *(f">{kind.upper()}" for kind in (*KINDS, "total")))
    print_table(header, map(_cells, [*usage.rows, usage.total]))
    for text in usage.notes:
        note(text)


def _cells(row: DiskRow) -> list[str]:
    sizes = (getattr(row, kind) for kind in (*KINDS, "total"))
    return [row.name or "(shared)", *(format_size(size) if size else "-" for size in sizes)]


@click.command()
@click.option("--dry-run", is_flag=True, help="Only say what would be deleted.")
@click.option(
    "--older-than",
    metavar="DURATION",
    callback=seconds,
    help="Spare the environments, unpacked code, old synced files and unnamed uploads that were in use this recently.",
)
@json_option
def gc(dry_run: bool, older_than: float | None, as_json: bool) -> None:
    """Delete what nothing needs: blobs, old versions of synced files, unused environments and expired outputs.

    It is safe while jobs run, and the cluster also does it by itself. For admins.

    \b
    Example:
      rota gc --dry-run --older-than 30d
    """
    collected = Client().collect_garbage(dry_run=dry_run, older_than=older_than)
    if as_json:
        print_json(collected)
        return
    if rows := [
        (each.what, each.count, format_size(each.size)) for each in collected.freed if each.size or each.count
    ]:
        print_table(("WHAT", ">COUNT", ">SIZE"), rows)
        say(f"{'Would free' if dry_run else 'Freed'} {format_size(collected.size)}.")
    else:
        say("There is nothing to delete.")
    if collected.expired:
        say(f"Outputs of {listed(map(str, collected.expired))} {'would expire' if dry_run else 'expired'}.")
    for text in collected.notes:
        note(text)


@click.command()
@ref_argument(required=False)
@click.option("--undo", is_flag=True, help="Lift the pin, so that the outputs can expire again.")
@json_option
def keep(ref: str | None, undo: bool, as_json: bool) -> None:
    """Pin the outputs of an experiment, a grid or a job, so that they do not expire. Without REF, list the pins.

    \b
    Example:
      rota keep 42/train.best
    """
    client = Client()
    if ref is not None:
        report(client.unpin(ref) if undo else client.keep(ref), as_json)
    elif undo:
        raise click.UsageError("--undo needs a reference; `rota keep` lists the pins.")
    elif as_json:
        print_json(client.pins())
    else:
        print_table(
            ("PINNED", "USER", "PROJECT"), [(pin.ref, pin.user, pin.project) for pin in client.pins()]
        )
