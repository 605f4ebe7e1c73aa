"""Run a rank's tasks in a new container. It idles under an init process, and each task is a `docker exec`."""

import os
import resource
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from rota.agents.errors import StartError
from rota.agents.keeper.wire import Spawn
from rota.agents.owner import Owner, acting_as
from rota.agents.runtimes import podman
from rota.agents.runtimes.context import RankContext
from rota.agents.runtimes.docker import RANK_ID_LABEL, DockerEngine, EngineKind, explained
from rota.agents.runtimes.inside import SHELL
from rota.agents.runtimes.pull import pull
from rota.agents.runtimes.relayed import RelayedRuntime, inner_ids
from rota.agents.samplers.gpu import Gpus
from rota.agents.samplers.sampler import Watch
from rota.config.agent import AgentSettings
from rota.schemas.spec.experiment import WHOLE

NOBODY = Owner(65534, 65534)
MIN_CPU_MILLIS = 10
INFINIBAND = Path("/dev/infiniband")
_SYSTEM_FOLDERS = {"/", "/bin", "/dev", "/etc", "/lib", "/proc", "/sbin", "/sys", "/usr", "/usr/bin", "/var"}


class ImageRuntime(RelayedRuntime):
    """The runtime of jobs with an `image` key."""

    def __init__(self, engine: DockerEngine, scratch: Path, settings: AgentSettings, gpus: Gpus) -> None:
        super().__init__(engine, scratch)
        self._settings = settings
        self._gpus = gpus

    def prepare(self, context: RankContext, tell: Callable[[str], None]) -> None:
        image = context.start.launch.image or ""
        mounts = [self._allowed(context, mount) for mount in context.start.launch.mounts]
        mounts = list({mount["Target"]: mount for mount in self._own_mounts(context) + mounts}.values())
        with explained(f"get the image {image}"):
            self._pull_if_missing(image, context, tell)
        if context.abandoned:
            return
        with explained(f"start a container of {image}"):
            config = container_config(
                context, mounts, self._gpus.uuids(context.start.gpus), self._engine.kind
            )
            self._start(context, config, tell)

    def _start(self, context: RankContext, config: dict[str, Any], tell: Callable[[str], None]) -> None:
        from docker.errors import APIError

        client: Any = self._engine.client
        self._engine.remove(
            _name(context)
        )  # left by an earlier try, or by an agent that died while preparing
        if self._engine.kind.is_podman and context.start.gpus:
            context.rank_state.container = podman.create_with_gpus(client, config, _name(context))
        else:
            context.rank_state.container = client.create_container_from_config(config, _name(context))["Id"]
        try:
            client.start(context.rank_state.container)
        except APIError as error:
            if "rlimit" not in str(error).lower() or not config["HostConfig"]["Ulimits"]:
                raise
            tell("the engine may not lift the limit on locked memory, so RDMA may fail")
            self._start(context, config | {"HostConfig": config["HostConfig"] | {"Ulimits": []}}, tell)

    def recover(self, context: RankContext) -> None:
        """Nothing needs restoring, because the container's name derives from the rank id."""

    def spawn(self, context: RankContext, base: Spawn) -> Spawn:
        base.env.pop("CUDA_VISIBLE_DEVICES", None)  # in the container, GPUs are renumbered from 0
        folder = context.rank_state.folder or _submitters_folder(context) or context.output_dir
        return self._relay(context, base, own=True, workdir=context.workdir_under(folder))

    def suspend_execs(self, context: RankContext, stop: bool) -> None:
        """Nothing to do: the whole container is paused."""

    def kill_interactive(self, context: RankContext) -> None:
        """Nothing to do: `release` removes the container."""

    def port_host(self, context: RankContext) -> str:
        return "localhost"

    def set_sample_targets(self, context: RankContext, watch: Watch, pids: dict[int, list[int]]) -> None:
        if self._engine.limits_memory:
            watch.container = context.rank_state.container
        else:  # the container has no cgroup of its own, so the engine's figures are the whole machine's
            watch.pids = [pid for rank_id in inner_ids(context) for pid in pids.get(rank_id, [])]

    def enforces_memory(self, context: RankContext) -> bool:
        return context.start.shape.memory_bytes == 0 or self._engine.limits_memory

    def release(self, context: RankContext) -> None:
        self._verdict_path(context).unlink(missing_ok=True)
        self._engine.remove(_name(context))

    def _pull_if_missing(self, image: str, context: RankContext, tell: Callable[[str], None]) -> None:
        from docker.errors import ImageNotFound

        client: Any = self._engine.client
        try:
            client.inspect_image(image)
        except ImageNotFound:
            pull(self._engine.address, image, self._settings.pull_timeout_s, tell, lambda: context.abandoned)

    def _own_mounts(self, context: RankContext) -> list[dict[str, Any]]:
        """The mounts of every job: its outputs, metrics file and code, each at the same path as on the node."""
        with acting_as(context.account.owner):
            os.makedirs(context.output_dir, exist_ok=True)
        Path(context.metrics_file).touch(0o600)
        if context.account.owner is None and os.geteuid() == 0:
            for folder in (context.experiment_dir, context.output_dir):
                os.chown(folder, NOBODY.uid, NOBODY.gid, follow_symlinks=False)
        folders = [_submitters_folder(context), context.experiment_dir, *context.mounts]
        mounts = [_bind(_reachable(context, folder), folder) for folder in folders if folder]
        return [*mounts, _bind(context.metrics_file, context.metrics_file)]

    def _allowed(self, context: RankContext, mount: str) -> dict[str, Any]:
        host, target, *mode = mount.split(":")
        real = Path(os.path.realpath(host))
        if not any(real.is_relative_to(folder.resolve()) for folder in self._settings.allow_mount):
            raise StartError(f"{real} may not be mounted; start the agent with --allow-mount {real}")
        return _bind(_reachable(context, str(real)), target, read_only=mode == ["ro"])


def container_user(context: RankContext) -> Owner:
    """The user that the container runs as: the job's account, or `nobody` in place of root."""
    if context.account.owner:
        return context.account.owner
    return Owner(os.geteuid(), os.getegid(), tuple(os.getgroups())) if os.geteuid() else NOBODY


def container_config(
    context: RankContext, mounts: list[dict[str, Any]], devices: list[str], engine: EngineKind
) -> dict[str, Any]:
    """The body of the engine's create-container request for this rank. `devices` names its GPUs."""
    start, user = context.start, container_user(context)
    memory_bytes = start.shape.memory_bytes
    cpu_millis = min(max(start.shape.cpu_millis, MIN_CPU_MILLIS), (os.cpu_count() or 1) * WHOLE)
    name = "nobody" if user == NOBODY else context.account.name
    if engine.is_rootless:
        user = Owner(0, 0)  # which is the agent's account outside
    limit_bytes = memory_bytes if engine.limits_memory else 0
    return {
        "Image": start.launch.image,
        "Entrypoint": [SHELL, "-c", "read -r never"],
        "OpenStdin": True,
        "User": f"{user.uid}:{user.gid}",
        # A CUDA image asks for every device by default.
        "Env": ["HOME=/tmp", f"USER={name}", *([] if devices else ["NVIDIA_VISIBLE_DEVICES=void"])],
        "Labels": {
            RANK_ID_LABEL: str(context.rank_id),
            "rota.job": start.job,
            "rota.attempt": str(start.attempt),
        },
        "Healthcheck": {"Test": ["NONE"]},
        "HostConfig": {
            "Init": True,
            "NetworkMode": "host",
            "Mounts": mounts,
            "GroupAdd": [str(group) for group in user.groups],
            "SecurityOpt": ["no-new-privileges"],
            "NanoCpus": cpu_millis * 10**9 // WHOLE if start.shape.cpu_millis and engine.limits_cpu else 0,
            "Memory": limit_bytes,
            "MemorySwap": limit_bytes,
            "ShmSize": start.launch.shm_size or memory_bytes or psutil.virtual_memory().total // 2,
            "UsernsMode": "host" if engine.remaps_users else "",
            **_hardware(devices, engine, communicates=bool(devices) or start.world_size > 1),
            "LogConfig": {"Type": "none"},
        },
    }


def _hardware(gpus: list[str], engine: EngineKind, *, communicates: bool) -> dict[str, Any]:
    """The container's GPUs and, for a job that may use NCCL or MPI, what RDMA needs."""
    paths = sorted(map(str, INFINIBAND.glob("*"))) if communicates else []
    paths = [path for path in paths if Path(path).is_char_device()]
    # A rootless engine cannot raise a limit above its account's.
    locked = resource.getrlimit(resource.RLIMIT_MEMLOCK)[1] if engine.is_rootless else -1
    return {
        "DeviceRequests": [{"DeviceIDs": gpus, "Capabilities": [["gpu"]]}] if gpus else [],
        "Devices": [
            {"PathOnHost": path, "PathInContainer": path, "CgroupPermissions": "rwm"} for path in paths
        ],
        "Ulimits": [{"Name": "memlock", "Soft": locked, "Hard": locked}] if communicates else [],
    }


def _submitters_folder(context: RankContext) -> str | None:
    """The submitter's folder, to be mounted for a job that ships no code.

    None if it is missing on this node, the job's user cannot enter it, or it would hide a system folder of the
    image.
    """
    workspace, user = context.start.workspace, container_user(context)
    if workspace.code or not workspace.folder or os.path.normpath(workspace.folder) in _SYSTEM_FOLDERS:
        return None
    try:
        found = os.stat(workspace.folder)
    except (OSError, ValueError):
        return None
    in_group = found.st_gid in (user.gid, *user.groups)
    right = stat.S_IXUSR if found.st_uid == user.uid else stat.S_IXGRP if in_group else stat.S_IXOTH
    return workspace.folder if found.st_mode & right else None


def _name(context: RankContext) -> str:
    return f"rota-{context.rank_id:x}"


def _reachable(context: RankContext, path: str) -> str:
    """Resolve a mount's source as the job's account, since Docker mounts it as root. StartError if unreachable."""
    try:
        with acting_as(context.account.owner):
            return os.path.realpath(path, strict=True)
    except OSError as error:
        raise StartError(f"cannot mount {path!r}: {error.strerror}") from None


def _bind(source: str, target: str, *, read_only: bool = False) -> dict[str, Any]:
    return {"Type": "bind", "Source": source, "Target": target, "ReadOnly": read_only}
