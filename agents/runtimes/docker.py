"""The node's Docker engine. The `docker` package is loaded only where there is one."""

import logging
import os
from collections.abc import Container, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from rota.agents.errors import StartError

if TYPE_CHECKING:
    from docker import APIClient

log = logging.getLogger(__name__)

RANK_ID_LABEL = "rota.mark"
"""The label that holds the rank id on each container that Rota creates."""
TIMEOUT_SECONDS = 120
CONNECT_TIMEOUT_SECONDS = 5
_NAME_LABELS = ("com.docker.swarm.service.name", "io.kubernetes.container.name")


class EngineKind(NamedTuple):
    """The ways in which engines that speak Docker's API differ."""

    is_podman: bool = False
    is_rootless: bool = False
    """Whether root in a container is the engine's own account, and every other uid a subordinate one."""
    remaps_users: bool = False
    """Whether Docker runs with `userns-remap`."""
    limits_cpu: bool = True
    limits_memory: bool = True
    version: str = ""

    @property
    def shortcomings(self) -> list[str]:
        """What jobs in this engine's containers cannot have."""
        found = [] if self.limits_cpu and self.limits_memory else ["limit containers' CPU or memory"]
        if self.is_rootless and not self.is_podman:
            found.append("give containers the node's network, which `ports` and gangs need")
        return found

    def __str__(self) -> str:
        return f"{'rootless ' * self.is_rootless}{'Podman' if self.is_podman else 'Docker'} {self.version}"


class DockerEngine:
    """The Docker engine on this machine; a remote one could not mount jobs' folders. Every call blocks."""

    def __init__(self, rank_ids: range, *, switches_accounts: bool = False) -> None:
        self.address = os.environ.get("DOCKER_HOST") or "unix:///var/run/docker.sock"
        self._rank_ids = rank_ids
        self._switches_accounts = switches_accounts
        self.problem = ""
        """Why the engine could not be used at the last poll."""
        if not self.address.startswith("unix://"):
            log.warning("DOCKER_HOST is not a unix:// address, so this node runs no containers.")

    @property
    def may_be_available(self) -> bool:
        """Whether Docker is worth polling: its socket exists, or the agent has connected to it before."""
        return "client" in vars(self) or os.path.exists(self.address.removeprefix("unix://"))

    @cached_property
    def client(self) -> "APIClient":
        return connect(self.address, CONNECT_TIMEOUT_SECONDS)

    @cached_property
    def kind(self) -> EngineKind:
        info, version = self.client.info(), self.client.version()
        options = " ".join(info.get("SecurityOptions") or ())
        is_podman = any("podman" in each["Name"].lower() for each in version.get("Components") or ())
        is_rootless = "name=rootless" in options
        has_cgroups = not is_rootless or (info.get("CgroupVersion"), info.get("CgroupDriver")) == (
            "2",
            "systemd",
        )
        # Podman says that it has no CPU quotas even where it has them.
        cpu, memory = (
            has_cgroups and (is_podman or info.get(key, True)) for key in ("CpuCfsQuota", "MemoryLimit")
        )
        kind = EngineKind(
            is_podman, is_rootless, "name=userns" in options, bool(cpu), bool(memory), version["Version"]
        )
        for shortcoming in kind.shortcomings:
            log.warning("The engine, %s, cannot %s.", kind, shortcoming)
        return kind

    @property
    def limits_memory(self) -> bool:
        """As far as is known without asking the engine, so that the agent's loop may call it."""
        return "kind" not in vars(self) or self.kind.limits_memory

    def poll(self, known_rank_ids: Container[int]) -> list[str] | None:
        """The names that jobs may give as `container`, or None if Docker is unavailable.

        Also removes the containers that this node made for ranks that are not in `known_rank_ids`.
        """
        if not self.may_be_available:
            return None
        try:
            with explained("list containers"):
                self._require_usable()
                containers = self.client.containers(all=True)
                for container in containers:
                    rank_id = _rank_id_of(container)
                    if rank_id in self._rank_ids and rank_id not in known_rank_ids:
                        self.remove(container["Id"])
        except StartError as problem:
            if not self.problem:
                log.warning("This node runs no containers for now: %s", problem)
            self.problem = str(problem)
            return None
        self.problem = ""
        return sorted(name_of(container) for container in containers if _is_offered(container))

    def _require_usable(self) -> None:
        if not self.kind.is_rootless:
            return
        if self._switches_accounts or os.stat(self.address.removeprefix("unix://")).st_uid != os.geteuid():
            raise StartError(
                f"{self.kind} runs containers only as its own account; "
                "start the agent as that account and without --run-as, or use an engine that runs as root"
            )

    def replicas(self, name: str) -> list[dict[str, Any]]:
        return [each for each in self.client.containers() if _is_offered(each) and name_of(each) == name]

    def remove(self, container: str) -> None:
        from docker.errors import APIError

        try:
            self.client.remove_container(container, v=True, force=True)
        except APIError as error:
            if error.status_code not in (404, 409):  # gone, or going
                raise


def connect(address: str, connect_timeout_seconds: int) -> "APIClient":
    from docker import APIClient

    client = APIClient(address, version="auto", timeout=connect_timeout_seconds)
    client.timeout = TIMEOUT_SECONDS
    return client


def name_of(container: dict[str, Any]) -> str:
    """The name by which jobs ask for a container: its Swarm service, else its Kubernetes name, else its own."""
    labels = container.get("Labels") or {}
    own: str = min(container.get("Names") or [container["Id"]], key=lambda name: name.count("/"))
    return next((labels[key] for key in _NAME_LABELS if labels.get(key)), own.removeprefix("/"))


@contextmanager
def explained(action: str) -> Iterator[None]:
    """Turn an error of Docker's client into a StartError that names the action."""
    from docker.errors import DockerException
    from urllib3.exceptions import HTTPError

    try:
        yield
    except (DockerException, HTTPError, OSError) as error:
        raise StartError(f"Docker cannot {action}: {getattr(error, 'explanation', None) or error}") from None


def _rank_id_of(container: dict[str, Any]) -> int:
    label = (container.get("Labels") or {}).get(RANK_ID_LABEL, "")
    return int(label) if label.isdecimal() else -1


def _is_offered(container: dict[str, Any]) -> bool:
    """Whether jobs may run in this container: it is running, and Rota did not create it for a job."""
    return container["State"] == "running" and _rank_id_of(container) < 0
