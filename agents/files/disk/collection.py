"""Drop what a node can fetch or build again, and what ended work has left behind.

Nothing that a job wrote is dropped: a folder of code or a copy of outputs stays once a job has changed it.
"""

import os
import stat
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rota.agents.files.disk import allocations
from rota.agents.files.disk.layout import Layout, Recorded
from rota.agents.files.folders import JobFolder
from rota.agents.files.leases import environments_lease, experiment_lease
from rota.agents.files.trees import Sizes, modified_at, names_in, walk
from rota.agents.files.workspace import UNPACKED_SUFFIX
from rota.agents.owner import acting_as
from rota.fs.removal import remove_tree
from rota.schemas.base.ids import Ref
from rota.schemas.http.node_disks import Dropped

MAX_ERRORS = 20
ENVIRONMENTS_WAIT_SECONDS = 2.0
"""How long to wait for the jobs that are looking up or building an account's environments."""


class Collection:
    """One pass over the node's caches. It drops those that no job has used for `older_than_s`."""

    def __init__(self, layout: Layout, older_than_s: float, *, dry_run: bool = False) -> None:
        self._layout = layout
        self._leases = layout.workspaces.leases
        self._used_before = time.time() - older_than_s
        self._dry_run = dry_run
        self._sizes = Sizes()
        self._dropped = Dropped()

    def run(self) -> Dropped:
        """Blocks. What cannot be deleted is named in the result's `errors`, and the rest still goes."""
        layout = self._layout
        code: dict[int, list[Path]] = defaultdict(list)
        for experiment, path in layout.code():
            code[experiment].append(path)
        for experiment, paths in code.items():
            with self._noting_errors(), self._if_idle(experiment) as is_idle:
                if is_idle:
                    self._drop_code(paths)
        for uid in names_in(layout.environments):
            lease = self._leases.exclusive(environments_lease(uid), ENVIRONMENTS_WAIT_SECONDS)
            with self._noting_errors(), lease as is_held:
                if is_held:
                    self._drop_environments(layout.environments / uid)
        for path in allocations.leftovers(layout.folder.path, self._used_before):
            with self._noting_errors():
                self._dropped.leftovers += self._drop(path)
        # These come last, because they are in folders of users, who can make a call block.
        for recorded in layout.recorded():
            with self._noting_errors(), self._if_idle(recorded.experiment) as is_idle:
                if is_idle:
                    with acting_as(recorded.owner):
                        self._drop_staged(recorded)
        return self._dropped

    @contextmanager
    def _if_idle(self, experiment: int) -> Iterator[bool]:
        with self._leases.exclusive(experiment_lease(experiment)) as is_held:
            yield is_held and not self._layout.is_running(experiment)

    @contextmanager
    def _noting_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, RecursionError) as error:
            if len(self._dropped.errors) < MAX_ERRORS:
                self._dropped.errors.append(ascii(str(error))[1:-1][:500])

    def _is_old(self, *paths: Path) -> bool:
        return max(map(modified_at, paths)) <= self._used_before

    def _drop(self, path: Path, *, moved_to: Path | None = None) -> int:
        """With `moved_to`, it is renamed first, so that a crash leaves no half of it under its own name."""
        size = self._sizes.freed(path)
        if not self._dry_run:
            if moved_to is not None and os.path.lexists(path):
                remove_tree(moved_to)
                path = path.rename(moved_to)
            remove_tree(path)
        return size

    def _drop_code(self, paths: list[Path]) -> None:
        for path in paths:
            if path.suffix == ".draft":
                self._dropped.leftovers += self._drop(path)
        for record in paths:
            folder = record.with_suffix("")
            if record.suffix != UNPACKED_SUFFIX or not self._is_old(record):
                continue
            if self._layout.workspaces.is_as_unpacked(folder) or not folder.exists():
                self._dropped.code += self._drop(folder, moved_to=folder.with_suffix(".draft"))
                self._dropped.code += self._drop(record)

    def _drop_staged(self, recorded: Recorded) -> None:
        """In a folder that several nodes share nothing goes, since another node's job may be reading it."""
        folder, own = recorded.folder, [self._layout.settings.node_name]
        last_staged = folder.records / f"node-{own[0]}"
        if recorded.nodes() != own or not self._is_old(last_staged):
            return
        for name in names_in(folder.records):
            if name.startswith(("draft-", "attachments-")) and recorded.nodes() == own:
                self._dropped.leftovers += self._drop(folder.records / name)
        for copy in list(recorded.copies()):
            origin, _, job = copy.name.rpartition(":")
            # Another node registers before it takes this lock to stage the same input.
            with folder.locked(f"inputs-{origin or recorded.experiment}-{Ref.of(0, job).group}"):
                if recorded.nodes() == own and _is_as_copied(copy):
                    self._drop_copy(recorded, copy)

    def _drop_copy(self, recorded: Recorded, copy: JobFolder) -> None:
        if not self._dry_run:
            self._layout.outputs.forget(recorded.experiment)
        draft = recorded.folder.records / f"draft-{copy.name}"
        self._dropped.inputs += self._drop(copy.path, moved_to=draft)
        if not self._dry_run:
            copy.forget_copy()

    def _drop_environments(self, account: Path) -> None:
        in_use = {state.variables.get("VIRTUAL_ENV") for _, state in self._layout.live_ranks()}
        kept = []
        for name in sorted({name.partition(".")[0] for name in names_in(account)} - {"cache"}):
            folder, record = account / name, account / f"{name}.ready"
            if str(folder / "venv") in in_use or not self._is_old(record):
                kept.append(folder)
            else:  # the record goes first, so that no job takes half an environment for a whole one
                for path in (record, record.with_suffix(".unfinished"), folder):
                    self._dropped.environments += self._drop(path)
        cache = account / "cache"
        if not self._is_old(cache):
            return
        if not kept:
            self._dropped.package_cache += self._drop(cache)
            if not self._dry_run:
                with suppress(OSError):
                    account.rmdir()
        elif (packages := cache / "packages").exists() and not any(
            _links_into(each, packages) for each in kept
        ):
            # The interpreters in the cache stay, since the environments link to them.
            self._dropped.package_cache += self._drop(packages, moved_to=cache / "packages.draft")


def _is_as_copied(copy: JobFolder) -> bool:
    copied_at = modified_at(copy.record_path)
    return all(status.st_mtime <= copied_at for _, status in walk(copy.path))


def _links_into(environment: Path, cache: Path) -> bool:
    """Whether the environment was built with uv's link mode `symlink`, and so needs the cache."""
    links = (path for path, status in walk(environment) if stat.S_ISLNK(status.st_mode))
    return any(os.readlink(path).startswith(f"{cache}/") for path in links)
