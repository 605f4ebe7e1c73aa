"""An experiment's shipped code, a project's synced folders, and jobs' outputs."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from rota.schemas.http.manifest import Current
from rota.schemas.http.transfers import File, SyncProgress, SyncRequest, SyncStarted
from rota.sdk.addresses import RefLike, experiment_path, name_part
from rota.sdk.outputs import Fetched, Listing, OutputFile, get_outputs, list_outputs

if TYPE_CHECKING:
    from rota.sdk.client import Client

__all__ = [
    "Fetched",
    "Listing",
    "OutputFile",
    "Synced",
    "get_outputs",
    "list_outputs",
    "shipped_code",
    "sync_project",
]


class Synced(SyncProgress, kw_only=True):
    """The result of `sync_project`: the outcome on each node, and how many published files were removed."""

    removed: int


def shipped_code(client: "Client", experiment: RefLike) -> Iterator[File]:
    """Iterate over the files of an experiment's shipped code."""
    return client.http.pages(f"/v1/{experiment_path(experiment)}/code", File)


def _text(path: str) -> str:
    return os.fsencode(path).decode(errors="replace")


def sync_project(client: "Client", project: str, remove: str | None = None) -> Synced:
    """Sync a project's folders across all nodes, or with `remove` delete that path from every node."""
    address = f"/v1/projects/{name_part(project)}/sync"
    before = client.http.call("GET", address, Current)
    synced = _sync_once(client, address, remove)
    if remove is None and client.http.call("GET", address, Current) != before:
        # A second pass gives the nodes that finished early the changes that slower nodes published later.
        return _sync_once(client, address, None)
    return synced


def _sync_once(client: "Client", address: str, remove: str | None) -> Synced:
    started = client.http.call("POST", address, SyncStarted, SyncRequest(remove and _text(remove)))
    while (now := client.http.call("GET", f"{address}/errands/{started.errand}", SyncProgress)).working:
        pass  # no sleep is needed: the gateway long-polls
    return Synced(done=now.done, working=[], away=now.away, failed=now.failed, removed=started.removed)
