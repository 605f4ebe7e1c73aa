"""`rota get`, `ls-files` and `sync`."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from rota.cli.display import words
from rota.cli.display.output import json_option, note, print_json, print_table, say
from rota.cli.display.screen import Screen, is_terminal
from rota.cli.errors import FAILED, UNREACHABLE, Failure
from rota.cli.options import ref_argument
from rota.fs import windows
from rota.schemas.base.units import format_size, plural
from rota.sdk.client import Client
from rota.sdk.files import OutputFile, get_outputs, list_outputs, sync_project

REDRAW_SECONDS = 0.2
_MAX_SHOWN = 5

only_option = click.option(
    "--only",
    multiple=True,
    metavar="GLOB",
    help="Only files that match, such as '*.json' or logs/. May be repeated.",
)
attempt_option = click.option(
    "--attempt", type=click.IntRange(1, 2**31), metavar="N", help="Of this attempt, if its files still exist."
)


@click.command()
@ref_argument()
@click.argument("dest", required=False, type=click.Path(file_okay=False))
@only_option
@attempt_option
@json_option
def get(ref: str, dest: str | None, only: tuple[str, ...], attempt: int | None, as_json: bool) -> None:
    """Fetch the outputs of a job, a grid or an experiment, from whichever nodes hold them.

    A job's files go straight into DEST; a grid or an experiment gets a folder there for each job. DEST is
    42/train.3 or 42 by default. Files of the same name are replaced. If it is interrupted, run it again to resume.

    \b
    Example:
      rota get 42/train.3 best
      rota get 42/train --only '*.json'
    """
    with _progress_line() as progress:
        fetched = get_outputs(Client(), ref, dest, only=only, attempt=attempt, progress=progress)
    if as_json:
        print_json(fetched)
    elif fetched.files:
        size = format_size(sum(file.size for file in fetched.files))
        say(f"Fetched {plural(len(fetched.files), 'file')} ({size}) into {fetched.folder}.")
    elif not fetched.missing:
        say(_nothing(ref, only))
    if fetched.links_left_out:
        which = "links" if windows.is_windows() else "links that lead outside the folder"
        note(f"Left out {which}: {_some(fetched.links_left_out)}.")
    _end(fetched.notes, fetched.missing)


@click.command("ls-files")
@ref_argument()
@only_option
@attempt_option
@json_option
def ls_files(ref: str, only: tuple[str, ...], attempt: int | None, as_json: bool) -> None:
    """List the outputs of a job, a grid or an experiment, with their sizes and where they are.

    \b
    Example:
      rota ls-files 42/train.3
    """
    listing = list_outputs(Client(), ref, only=only, attempt=attempt)
    if as_json:
        print_json(listing)
    elif listing.files:
        print_table(("PATH", ">SIZE", "MODIFIED", "HELD BY"), map(_row, listing.files))
    elif not listing.missing:
        say(_nothing(ref, only))
    _end(listing.notes, listing.missing)


def _row(file: OutputFile) -> tuple[str, str, str, str]:
    held_by = "the blob store" if file.source == "store" else file.node
    if file.link:
        return f"{file.path} -> {file.link}", "", "", held_by
    return file.path, format_size(file.size), words.local(file.modified_at), held_by


@contextmanager
def _progress_line() -> Iterator[Callable[[int, int | None], None] | None]:
    if not is_terminal(sys.stderr):
        yield None
        return
    began_at = drawn_at = time.monotonic()

    def draw(received: int, total: int | None) -> None:
        nonlocal drawn_at
        if (now := time.monotonic()) - drawn_at >= REDRAW_SECONDS:
            drawn_at, of_total = now, f" of {format_size(total)}" if total else ""
            screen.draw(
                [f"{format_size(received)}{of_total}, {format_size(int(received / (now - began_at)))}/s"]
            )

    with Screen(sys.stderr) as screen:
        yield draw


def _nothing(ref: str, only: tuple[str, ...]) -> str:
    if only:
        return f"No output of {ref} matches {', '.join(only)}; `rota ls-files {ref}` lists them."
    return f"{ref} has no outputs: a job keeps those that it writes to $ROTA_OUTPUT_DIR."


def _end(notes: list[str], missing: dict[str, str]) -> None:
    for each in notes[:_MAX_SHOWN]:
        note(each)
    if missing:
        first = next(iter(missing.values()))
        raise Failure(f"The outputs on {_some(list(missing))} are missing. {first}", UNREACHABLE)


@click.command()
@click.argument("project")
@click.option(
    "--remove",
    metavar="PATH",
    help="Delete this file or folder from every node. For its publisher or an admin.",
)
@json_option
def sync(project: str, remove: str | None, as_json: bool) -> None:
    """Publish each node's changes to a project's synced folders, and bring every node up to date.

    \b
    Example:
      rota sync vision
      rota sync vision --remove data/old
    """
    synced = sync_project(Client(), project, remove)
    if as_json:
        print_json(synced)
    elif remove is None:
        say(f"{project} is in step on {plural(len(synced.done), 'node')}.")
    else:
        files, nodes = plural(synced.removed, "published file"), plural(len(synced.done), "node")
        say(f"Removed {remove} ({files}) from {project} on {nodes}.")
    if synced.away:
        note(f"Away, and will follow when back: {_some(synced.away)}.")
    if synced.failed:
        first = next(iter(synced.failed.values()))
        raise Failure(f"The sync failed on {_some(list(synced.failed))}. {first}", FAILED)


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MAX_SHOWN} more" if len(names) > _MAX_SHOWN else ""
    return ", ".join(names[:_MAX_SHOWN]) + more
