"""Keeping a node's copy of a project's folders in step with the project.

Each file has three versions: the project's, this copy's, and the one that both had when they last agreed.
The side that has changed gives its version to the other. When both have, the project's keeps the name
and this copy's is renamed as a conflict, to be published like any new file. A file that is missing here
is fetched again: only `rota sync --remove` takes one out of the project.
"""

import os
import random
import time
from collections.abc import Callable
from http import HTTPStatus
from pathlib import PurePosixPath

from rota.agents.files.gateway_client import FilesError, GatewayConnection, GatewayRefused
from rota.agents.files.replica import Replica, conflict_path
from rota.fs.atomic import replacing
from rota.schemas.base.paths import is_inside
from rota.schemas.http.manifest import MAX_SYNCED_FILES, Manifest, Shipped, Version

PUBLISH_TIMEOUT_SECONDS = 300.0
"""How long publishing is retried while other nodes keep changing the project's manifest first."""

Folders = dict[str, list[str]]
"""Synced folders, each with the patterns of the files that it ignores."""


def pull(connection: GatewayConnection, replica: Replica, manifest: Manifest, folders: Folders) -> None:
    record = replica.record
    for path, removal in manifest.removals.items():
        if removal not in record.removals:
            replica.remove(path)
    record.removals = set(manifest.removals.values())
    for folder in folders:
        replica.make_parents(f"{folder}/.")
        (replica.top / folder).mkdir(exist_ok=True)
    prefixes, ready = tuple(f"{folder}/" for folder in folders), set()
    for path, theirs in manifest.files.items():
        if path.startswith(prefixes):
            if (parent := path.rpartition("/")[0]) not in ready:
                replica.make_parents(path)
                ready.add(parent)
            _pull_file(connection, replica, path, theirs)


def _pull_file(connection: GatewayConnection, replica: Replica, path: str, theirs: Version) -> None:
    ours, agreed = replica.version(path), replica.record.agreed.get(path)
    if ours is None or theirs not in (ours, agreed):
        with replacing(replica.top / path, 0o777 if theirs.executable else 0o666) as file:
            connection.download(theirs.digest, file)
            os.fsync(file.fileno())  # or a power cut could leave an empty file, to be published as a change
            # The local file is checked again, since a running job may have written it during the download.
            if os.path.lexists(replica.top / path):
                ours = replica.version(path)
                if ours is None or ours not in (theirs, agreed):
                    replica.rename_as_conflict(path)
    replica.record.agreed[path] = theirs


def push(
    connection: GatewayConnection, replica: Replica, project: str, folders: Folders | None, user: str
) -> None:
    """Bring the copy up to date, and publish its changes as `user`'s: in these folders, or in all."""
    changes: dict[str, Version] = {}

    def add_changes(manifest: Manifest) -> None:
        manifest.folders |= folders or {}
        pull(connection, replica, manifest, folders or manifest.folders)
        changes.clear()
        for folder, ignore in (folders or manifest.folders).items():
            for path in replica.paths(folder, ignore):
                version = _upload_if_changed(connection, replica, path, manifest.files.get(path))
                if version is not None:
                    changes[path] = version
        for path, version in changes.items():
            manifest.put(path, version, user)

    _update_manifest(connection, project, add_changes)
    replica.record.agreed |= changes


def seed(
    connection: GatewayConnection, code: Replica, project: str, folders: Folders, experiment: int, user: str
) -> None:
    """Publish the files that came with the code inside its synced folders.

    Only files that are new or edited since they were last shipped are published, so that jobs' changes are not undone.
    """

    def add_shipped(manifest: Manifest) -> None:
        manifest.folders |= folders
        for path in (path for folder in folders for path in code.paths(folder, [])):
            last, version = manifest.shipped.get(path), code.version(path)
            if version is None or (last is not None and last.experiment >= experiment):
                continue
            if (last is None or last.digest != version.digest) and _upload_if_changed(
                connection, code, path, None
            ):
                _put_shipped(manifest, path, version, user)
            manifest.shipped[path] = Shipped(experiment, version.digest)

    _update_manifest(connection, project, add_shipped)


def _put_shipped(manifest: Manifest, path: str, shipped: Version, user: str) -> None:
    """Put a shipped file in the manifest. A version that a job wrote at that path is kept as a conflict."""
    present, last = manifest.files.get(path), manifest.shipped.get(path)
    if present is not None and present.digest not in (shipped.digest, last and last.digest):
        manifest.move(path, conflict_path(path, "job"))
    if present != shipped:
        manifest.put(path, shipped, user)


def _upload_if_changed(
    connection: GatewayConnection, replica: Replica, path: str, published: Version | None
) -> Version | None:
    """Upload a file that differs from `published`, and return its version. None if it changes meanwhile."""
    try:
        version = replica.version(path)
        if version is None or version == published:
            return None
        _check_name(path)
        with replica.open(path) as file:
            connection.upload(version.digest, file, version.size)
    except FileNotFoundError:
        return None
    except GatewayRefused as refusal:
        if refusal.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY):
            return None
        raise
    return version


def _check_name(path: str) -> None:
    if not is_inside(path) or path != os.fsencode(path).decode(errors="replace"):
        raise FilesError(f"The path {path!a} is too long or not UTF-8: rename it, or list it in sync.ignore.")


def _rename_files_named_as_folders(manifest: Manifest) -> None:
    """Rename each file that has the same path as a folder, since no copy could hold both."""
    parents = {path.rpartition("/")[0] for path in manifest.files}
    folders = {str(above) for parent in parents for above in PurePosixPath(parent, "file").parents}
    for path in folders & manifest.files.keys():
        manifest.move(path, conflict_path(path, "file"))


def _update_manifest(connection: GatewayConnection, project: str, change: Callable[[Manifest], None]) -> None:
    """Change the current manifest and publish it. If another node published first, start again from its one."""
    give_up_at, pause_s = None, 0.02
    while True:
        base, manifest = connection.manifest(project)
        change(manifest)
        _rename_files_named_as_folders(manifest)
        if len(manifest.files) > MAX_SYNCED_FILES:
            raise FilesError(
                f"Project {project} would have more than {MAX_SYNCED_FILES:,} synced files: "
                "pack some into an archive, or list them in sync.ignore."
            )
        if (base is None and manifest == Manifest()) or connection.publish(project, base, manifest):
            return
        give_up_at = give_up_at or time.monotonic() + PUBLISH_TIMEOUT_SECONDS
        if time.monotonic() > give_up_at:
            raise FilesError(f"Other nodes kept publishing {project} first: run `rota sync {project}` later.")
        time.sleep(random.uniform(0, pause_s))
        pause_s = min(2 * pause_s, 5.0)
