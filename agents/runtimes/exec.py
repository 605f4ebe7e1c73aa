"""Run a rank's tasks inside a container that is already running, one rank at a time in each container.

Such a container has its own mounts. Where they do not hold the job's folders, the code is copied in
before the first task, and the outputs and metrics are copied out after the last.
"""

import contextlib
import os
import tarfile
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rota.agents.errors import StartError
from rota.agents.keeper.family import inner_rank_id
from rota.agents.keeper.wire import Spawn
from rota.agents.owner import acting_as
from rota.agents.runtimes import inside
from rota.agents.runtimes.context import RankContext
from rota.agents.runtimes.copying import extract, replace_folder
from rota.agents.runtimes.docker import DockerEngine, explained
from rota.agents.runtimes.inside import NO_LEADER
from rota.agents.runtimes.relayed import RelayedRuntime, inner_ids
from rota.agents.samplers.gpu import Gpus
from rota.agents.samplers.sampler import Watch
from rota.schemas.messages.reports import MAX_WARNINGS

MAX_ARGUMENTS = 200


class ExecRuntime(RelayedRuntime):
    """The runtime of jobs with a `container` key."""

    def __init__(self, engine: DockerEngine, scratch: Path, gpus: Gpus) -> None:
        super().__init__(engine, scratch)
        self._gpus = gpus
        self._holders: dict[str, int] = {}
        """The rank id that occupies each container, by container id."""
        self._lock = threading.Lock()

    def prepare(self, context: RankContext, tell: Callable[[str], None]) -> None:
        name = context.start.shape.container or ""
        with acting_as(context.account.owner):
            os.makedirs(context.output_dir, exist_ok=True)
        Path(context.metrics_file).touch(0o600)
        with explained(f"prepare the container {name}"):
            container = self._claim_replica(context, name)
            if context.start.workspace.sync and not all(
                _has_mount(container, path) for path in context.mounts
            ):
                raise StartError(f"for `sync`, the container {name} must mount the node's state folder")
            if (
                context.account.owner
                and context.start.workspace.outputs
                and not _has_mount(container, context.output_dir)
            ):
                # Docker copies as root, so under an outputs path that the user chose it could follow their
                # symlinks.
                raise StartError(f"the container {name} does not mount {context.start.workspace.outputs}")
            code = context.rank_state.folder
            if code and not _has_mount(container, code) and not self._has_folder(context, code):
                self._copy_in(context, code)
            self._empty_earlier_copies(context, container)
            for path in (*context.copied_in, context.output_dir, context.metrics_file):
                if not _has_mount(container, path) and not self._is_read_only(container):
                    self._copy_in(context, path)
        can_warn = len(context.rank_state.warnings) < MAX_WARNINGS
        if context.start.launch.persist and not _has_mount(container, context.output_dir) and can_warn:
            context.rank_state.warnings.append(
                f"Its outputs are stored only when the job ends, because the container {name} does not mount "
                f"{context.outputs}. Mount it at the same path to have them stored while the job runs."
            )

    def recover(self, context: RankContext) -> None:
        if context.rank_state.container:
            self._holders[context.rank_state.container] = context.rank_id

    def spawn(self, context: RankContext, base: Spawn) -> Spawn:
        code, workdir = context.rank_state.folder, context.start.launch.workdir
        workdir = context.workdir_under(code) if code else workdir or ""
        if context.start.gpus:
            base.env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
            # A container that holds only some of the node's GPUs numbers them from 0.
            base.env["CUDA_VISIBLE_DEVICES"] = ",".join(self._gpus.uuids(context.start.gpus))
        return self._relay(context, base, own=False, workdir=workdir)

    def set_sample_targets(self, context: RankContext, watch: Watch, pids: dict[int, list[int]]) -> None:
        watch.pids = [pid for rank_id in inner_ids(context) for pid in pids.get(rank_id, [])]

    def suspend_execs(self, context: RankContext, stop: bool) -> None:
        arguments = (str(inner_ids(context)[1]), NO_LEADER, "STOP" if stop else "CONT", "rest")
        self._signaller.submit(self._try, context, inside.SIGNAL, *arguments)

    def kill_interactive(self, context: RankContext) -> None:
        for rank_id in inner_ids(context) if context.rank_state.container else ():
            self._try(context, inside.SIGNAL, str(rank_id), NO_LEADER, "KILL", "rest")

    def port_host(self, context: RankContext) -> str:
        """The container's own address, unless it shares the node's network."""
        with explained("find the container's address"):
            found = self._engine.client.inspect_container(context.rank_state.container or "")
        networks = (found["NetworkSettings"].get("Networks") or {}).values()
        return next((str(each["IPAddress"]) for each in networks if each.get("IPAddress")), "localhost")

    def enforces_memory(self, context: RankContext) -> bool:
        return False

    def release(self, context: RankContext) -> None:
        self._verdict_path(context).unlink(missing_ok=True)
        held = context.rank_state.container
        if held is None or self._holders.get(held) != context.rank_id:
            return
        try:
            began = context.rank_state.starts_reported or context.rank_state.reason == "node_lost"
            for container in self._engine.client.containers(filters={"id": held}) if began else []:
                # Its relay may have died and left the task running.
                if context.rank_state.reason == "node_lost":
                    self._run(
                        context, inside.SIGNAL, str(inner_rank_id(context.rank_id)), NO_LEADER, "KILL", "rest"
                    )
                for path in (context.output_dir, context.metrics_file):
                    if not _has_mount(container, path):
                        self._copy_out(context, container, path)
        except (OSError, tarfile.TarError) as error:
            raise StartError(f"its outputs could not be copied out of the container: {error}") from None
        finally:
            del self._holders[held]

    def _claim_replica(self, context: RankContext, name: str) -> dict[str, Any]:
        replicas = self._engine.replicas(name)
        with self._lock:
            for container in sorted(replicas, key=lambda each: each["Id"] != context.rank_state.container):
                if self._holders.setdefault(container["Id"], context.rank_id) == context.rank_id:
                    context.rank_state.container = container["Id"]
                    return container
        raise StartError(f"no container named {name} is {'free' if replicas else 'running'}")

    def _empty_earlier_copies(self, context: RankContext, container: dict[str, Any]) -> None:
        """Empty the container's old copies of these folders.

        Copying only adds files, so deleted ones would return.
        """
        folders = [*context.copied_in, context.output_dir] if context.start.attempt > 1 else context.copied_in
        folders = [path for path in folders if not _is_under_a_mount(container, path)]
        for first in range(0, len(folders), MAX_ARGUMENTS):
            self._run(context, inside.EMPTY_FOLDERS, *folders[first : first + MAX_ARGUMENTS])

    def _is_read_only(self, container: dict[str, Any]) -> bool:
        return bool(self._engine.client.inspect_container(container["Id"])["HostConfig"]["ReadonlyRootfs"])

    def _has_folder(self, context: RankContext, path: str) -> bool:
        return self._run(context, inside.HAS_FOLDER, path).startswith(b"yes")

    def _user(self, context: RankContext) -> str:
        """The job's account under --run-as, and otherwise the container's default user."""
        owner = context.account.owner
        return f"{owner.uid}:{owner.gid}" if owner else ""

    def _copy_in(self, context: RankContext, path: str) -> None:
        def make_writable(entry: tarfile.TarInfo) -> tarfile.TarInfo:
            # The container's user is unknown.
            entry.mode |= 0o777 if entry.isdir() or entry.mode & 0o100 else 0o666
            return entry

        with tempfile.TemporaryFile(dir=self._scratch) as archive:
            with acting_as(context.account.owner), tarfile.open(fileobj=archive, mode="w") as tar:
                tar.add(path, filter=None if context.account.owner else make_writable)
            archive.seek(0)
            self._engine.client.put_archive(context.rank_state.container or "", "/", archive)

    def _copy_out(self, context: RankContext, container: dict[str, Any], path: str) -> None:
        from docker.errors import NotFound

        with contextlib.suppress(NotFound), tempfile.TemporaryFile(dir=self._scratch) as archive:
            archive.writelines(self._engine.client.get_archive(container["Id"], path)[0])
            archive.seek(0)
            with acting_as(context.account.owner), tarfile.open(fileobj=archive, mode="r:") as tar:
                if path != context.output_dir:
                    extract(tar, Path(path))
                elif context.start.world_size > 1 or _is_under_a_mount(container, path):
                    extract(tar, Path(path), keep_links=True)  # other ranks may have written here
                else:
                    replace_folder(tar, Path(path))


def _is_under_a_mount(container: dict[str, Any], path: str) -> bool:
    """Whether the path is within any mount.

    It may then be a folder of the node, or shared with other containers.
    """
    return any(Path(path).is_relative_to(mount["Destination"]) for mount in container.get("Mounts") or [])


def _has_mount(container: dict[str, Any], path: str) -> bool:
    """Whether the container mounts this folder of the node at the same path."""
    return any(
        Path(path).is_relative_to(mount["Destination"])
        and (mount["Type"] == "volume" or mount.get("Source") == mount["Destination"])
        for mount in container.get("Mounts") or []
    )
