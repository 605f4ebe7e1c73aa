"""`rota get` and `rota sync`."""

import click

from rota.cli.errors import FAILED, UNREACHABLE, Failure
from rota.cli.output import json_option, note, print_json, say
from rota.schemas.units import format_size, plural
from rota.sdk.client import Client
from rota.sdk.files import get_outputs, sync_project

_NAMED = 5


@click.command()
@click.argument("ref")
@click.argument("dest", required=False, type=click.Path(file_okay=False))
@json_option
def get(ref: str, dest: str | None, as_json: bool) -> None:
    """Fetch the outputs of a job, a grid or an experiment, from whichever nodes hold them.

    A job's files go straight into DEST; a grid or an experiment gets a folder there for each job. DEST is
    42/train.3 or 42 by default. Files of the same name are replaced.

    \b
    Example:
      rota get 42/train.3 best
    """
    fetched = get_outputs(Client(), ref, dest)
    if as_json:
        print_json(fetched)
    elif fetched.files:
        size = format_size(sum(file.size for file in fetched.files))
        say(f"Fetched {plural(len(fetched.files), 'file')} ({size}) into {fetched.folder}.")
    elif not fetched.missing:
        say(f"{ref} has no outputs: a job keeps those that it writes to $ROTA_OUTPUT_DIR.")
    if fetched.links_left_out:
        note(f"Left out links that lead outside the folder: {_some(fetched.links_left_out)}.")
    if fetched.missing:
        first = next(iter(fetched.missing.values()))
        raise Failure(f"The outputs on {_some(list(fetched.missing))} are missing. {first}", UNREACHABLE)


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
    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
    return ", ".join(names[:_NAMED]) + more
