"""The resources of this machine that jobs run with: its hardware, its runtimes and its folders of code."""

import time
from collections.abc import Container

from msgspec.structs import replace

from rota.agents.files.disk.layout import Layout
from rota.agents.files.disk.manager import DiskManager
from rota.agents.files.gateway_client import GatewayClient
from rota.agents.files.outputs import Outputs
from rota.agents.files.workspace import Workspaces
from rota.agents.host.health_check import run_check
from rota.agents.host.inventory import detect
from rota.agents.host.job_account import job_account
from rota.agents.runtimes.base import Runtime
from rota.agents.runtimes.cgroup import Cgroups
from rota.agents.runtimes.docker import DockerEngine
from rota.agents.runtimes.exec import ExecRuntime
from rota.agents.runtimes.image import ImageRuntime
from rota.agents.runtimes.process import ProcessRuntime
from rota.agents.samplers.attribution import OutsideLimits
from rota.agents.samplers.gpu import Gpus
from rota.agents.samplers.sampler import Sampler
from rota.agents.samplers.steady_text import SteadyText
from rota.agents.state.directory import StateFolder
from rota.agents.state.store import StateStore
from rota.config.agent import AgentSettings
from rota.schemas.base.units import parse_duration
from rota.schemas.spec import experiment
from rota.schemas.spec.experiment import WHOLE
from rota.schemas.spec.inventory import Inventory

LEAVE_SECONDS = 60.0
"""How much of a temporary node's lifetime is kept for stopping its jobs and storing their outputs."""


class Machine:
    """Builds the node's sampler, runtimes and workspaces from the settings, and reports the node's inventory."""

    def __init__(self, settings: AgentSettings, folder: StateFolder) -> None:
        gpus = self.gpus = Gpus(settings.gpus, settings.gpu_model or None, settings.gpu_memory_bytes)
        cgroups = self.cgroups = Cgroups(settings.cgroup) if settings.cgroup else Cgroups.delegated()
        gateway = GatewayClient(settings.gateway_urls, settings.agent_token, settings.gateway_authority)
        outside = OutsideLimits(settings.gpu_taken_bytes, settings.gpu_taken_load)
        self.sampler = Sampler(
            settings.node_name, settings.sample_seconds, gpus, folder.path, outside=outside
        )
        self.workspaces = Workspaces(folder.path, gateway, settings.node_name, run_as=bool(settings.run_as))
        self.outputs = Outputs(settings)
        self.engine = DockerEngine(folder.rank_ids, switches_accounts=bool(settings.run_as))
        self.runtimes: dict[experiment.Runtime, Runtime] = {
            "process": ProcessRuntime(gpus, cgroups),
            "image": ImageRuntime(self.engine, folder.notes, settings, gpus),
            "container": ExecRuntime(self.engine, folder.notes, gpus),
        }
        self.disk: DiskManager | None = None
        """Set by `watch_disk`."""
        self._settings, self._folder = settings, folder
        self._account = job_account(settings)
        self._resources = settings.resources
        self.is_leaving = False
        self.ends_at: float | None = None
        """For a node with a `lifetime`, the Unix time at which it begins to leave."""
        if settings.lifetime:
            seconds = parse_duration(settings.lifetime)
            self.ends_at = time.time() + seconds - min(LEAVE_SECONDS, seconds / 4)
        self._failed_check = SteadyText()
        self._containers: list[str] | None = None
        self._fixed = detect(
            cpu_millis=None if settings.cpus is None else round(settings.cpus * WHOLE),
            memory_bytes=settings.memory_bytes,
            labels=settings.labels,
            address=settings.address or None,
            gpus=[],
            docker=False,
            containers=[],
            outputs=str(settings.outputs_folder),
        )

    def inventory(self) -> Inventory:
        """The node's inventory, as of the last sample and the last poll of Docker."""
        docker, containers = self._containers is not None, self._containers or []
        return replace(
            self._fixed,
            gpus=self.sampler.offered(),
            docker=docker,
            containers=containers,
            streams_files=True,
            ends_at=self.ends_at,
            leaving=self.is_leaving,
            manages_disk=self.disk is not None,
            short_of_disk=self.disk.short_of_disk if self.disk else "",
            job_account=self._account,
            resources=self._resources,
            gpu_links=self.gpus.links(),
            failed_check=self._failed_check.text,
        )

    def check_health(self) -> None:
        """Run the `health_check`, if there is one. Blocks."""
        if self._settings.health_check:
            self._failed_check.update(run_check(self._settings.health_check))

    async def watch_disk(self, state_store: StateStore) -> None:
        """Begin to watch the disk. The state store says which files the node's ranks are using."""
        layout = Layout(self._settings, self._folder, state_store, self.workspaces, self.outputs)
        self.disk = DiskManager(layout, self.ends_at)
        await self.disk.start()

    def poll_docker(self, known_rank_ids: Container[int]) -> None:
        """List the running containers, and remove those that this node made for ranks it no longer has. Blocks."""
        containers = self.engine.poll(known_rank_ids)
        if containers is not None:
            self.sampler.docker = self.engine.client
        self._containers = containers
