"""The settings of a node."""

import re
import socket
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from rota.config import Settings, about
from rota.config.load import home_folder
from rota.schemas.base.ids import is_name
from rota.schemas.base.units import parse_duration, parse_size, quote
from rota.schemas.spec.inventory import MAX_GPUS, parse_counts

SUBMITTER = "submitter"
"""The value of `run_as` that runs each job under the account with its owner's name."""


class AgentSettings(Settings, frozen=True, kw_only=True):
    """Settings of an agent: the resources that its node offers, its folders, and how it runs jobs."""

    name: Annotated[str, about("The node's name. Default: the host name.")] = ""
    state_dir: Annotated[
        Path | None, about("The folder for the agent's state. Default: ROTA_HOME/agent.")
    ] = None
    cpus: Annotated[
        Annotated[float, Meta(ge=0, le=1_000_000)] | None, about("CPUs to offer. Default: all.")
    ] = None
    memory: Annotated[str, about("Memory to offer, such as 64G. Default: all.")] = ""
    gpus: Annotated[
        Annotated[int, Meta(ge=0, le=MAX_GPUS)] | None,
        about("Declare this many GPUs, which report no readings. Default: those that NVML sees."),
    ] = None
    gpu_model: Annotated[str, about("The model of the declared GPUs.")] = ""
    gpu_memory: Annotated[str, about("The memory of each declared GPU, such as 40G.")] = ""
    gpu_taken_memory: Annotated[
        str, about("A GPU gets no work while processes outside Rota use more of its memory than this.")
    ] = "1G"
    gpu_taken_load: Annotated[
        float,
        about("A GPU gets no work while processes outside Rota keep it busier than this."),
        Meta(ge=0, le=1),
    ] = 0.25
    resource: Annotated[
        tuple[str, ...], about("A countable resource to offer, as NAME=N, such as fpga=2. May be repeated.")
    ] = ()
    health_check: Annotated[
        str, about("A shell command. While it fails, the node is drained, with its output as the reason.")
    ] = ""
    health_check_seconds: Annotated[
        float, about("The interval between health checks."), Meta(ge=0.1, le=86_400)
    ] = 60.0
    label: Annotated[tuple[str, ...], about("A label, as KEY=VALUE. May be repeated.")] = ()
    address: Annotated[
        str, about("The address at which others reach this node. Default: that of its default route.")
    ] = ""
    outputs: Annotated[Path | None, about("The folder for jobs' outputs. Default: STATE_DIR/outputs.")] = None
    lifetime: Annotated[
        str,
        about(
            "Leave the cluster after this long, such as 4h, or when stopped. Default: never, or with a Slurm job."
        ),
    ] = ""
    run_as: Annotated[
        str, about("Run jobs under this account, or with `submitter` under their owner's. Needs root.")
    ] = ""
    secrets_dir: Annotated[Path | None, about("A folder of secrets, as files named USER/NAME.")] = None
    allow_mount: Annotated[
        tuple[Path, ...], about("A folder that containers may mount, with all below it. May be repeated.")
    ] = ()
    pull_timeout: Annotated[str, about("The longest that pulling an image may take.")] = "30m"
    cgroup: Annotated[
        Path | None, about("A memory cgroup to put jobs under. Default: one that systemd delegates.")
    ] = None
    log_cap: Annotated[
        str, about("Output kept from the start of each rank. Past it, only the last 1M is kept.")
    ] = "1G"
    min_free_disk: Annotated[
        str,
        about(
            "With less free disk, drop caches, and then take no new work. Default: 5%, up to 2G. 0 is off."
        ),
    ] = ""
    cache_age: Annotated[
        str, about("Drop environments, unpacked code and copies of inputs that are unused for this long.")
    ] = "30d"
    log_rate: Annotated[
        str,
        about("Output shipped each second for one user, after a burst. The rest waits on the node's disk."),
    ] = "4M"
    sample_seconds: Annotated[
        float, about("The interval between resource readings."), Meta(ge=0.1, le=3600)
    ] = 2.0
    max_streams: Annotated[
        int,
        about("The most open streams of `exec`, `attach` and `forward` into this node's jobs."),
        Meta(ge=0),
    ] = 256
    gateway: Annotated[str, about("The gateway's URL, for files and streams; several joined by commas.")] = ""
    gateway_authority: Annotated[Path | None, about("Trust this PEM file for the gateway's TLS.")] = None
    agent_token: Annotated[str, about("The token that agents send to the gateway.", secret=True)] = ""

    def __post_init__(self) -> None:
        if self.name and not is_name(self.name):
            raise ValueError(f"name is {quote(self.name)}; use up to 128 letters, digits, '.', '_' and '-'")
        for key, parsed in (
            ("memory", "memory_bytes"),
            ("log_cap", "log_cap_bytes"),
            ("log_rate", "log_rate_bytes"),
            ("min_free_disk", "min_free_disk_bytes"),
            ("cache_age", "cache_age_s"),
            ("gpu_memory", "gpu_memory_bytes"),
            ("gpu_taken_memory", "gpu_taken_bytes"),
            ("resource", "resources"),
            ("pull_timeout", "pull_timeout_s"),
        ):
            try:
                getattr(self, parsed)
            except ValueError as error:
                raise ValueError(f"{key}: {error}") from None
        try:
            if self.lifetime and not parse_duration(self.lifetime):
                raise ValueError("it must be longer than zero; leave it out for a node that stays")
        except ValueError as error:
            raise ValueError(f"lifetime: {error}") from None
        if not self.log_rate_bytes:
            raise ValueError("log_rate is zero, so no output would arrive; give a size such as 4M")
        for label in self.label:
            if not re.fullmatch(r"[^=\s][^=]*=.*", label):
                raise ValueError(f"label is {quote(label)}; write KEY=VALUE")
        if self.gpu_model and self.gpus is None:
            raise ValueError("gpu_model names declared GPUs; say how many with --gpus")
        if self.gpu_memory and self.gpus is None:
            raise ValueError("gpu_memory is that of declared GPUs; say how many with --gpus")
        if not self.pull_timeout_s:
            raise ValueError("pull_timeout is zero, so no image could be pulled; give a time such as 30m")

    def __repr__(self) -> str:
        return f"AgentSettings({self.node_name})"

    @property
    def node_name(self) -> str:
        return self.name or re.sub(r"[^\w.-]", "-", socket.gethostname()).lstrip(".-") or "node"

    @property
    def state_folder(self) -> Path:
        return (self.state_dir or home_folder() / "agent").resolve()

    @property
    def outputs_folder(self) -> Path:
        return self.outputs or self.state_folder / "outputs"

    @property
    def memory_bytes(self) -> int | None:
        return parse_size(self.memory) if self.memory else None

    @property
    def gpu_memory_bytes(self) -> int | None:
        return parse_size(self.gpu_memory) if self.gpu_memory else None

    @property
    def gpu_taken_bytes(self) -> int:
        return 0 if self.gpu_taken_memory == "0" else parse_size(self.gpu_taken_memory)

    @property
    def resources(self) -> dict[str, int]:
        return parse_counts(self.resource)

    @property
    def pull_timeout_s(self) -> float:
        return parse_duration(self.pull_timeout)

    @property
    def log_cap_bytes(self) -> int:
        return parse_size(self.log_cap)

    @property
    def min_free_disk_bytes(self) -> int | None:
        if self.min_free_disk == "0":
            return 0
        return parse_size(self.min_free_disk) if self.min_free_disk else None

    @property
    def cache_age_s(self) -> float:
        return parse_duration(self.cache_age)

    @property
    def log_rate_bytes(self) -> int:
        return parse_size(self.log_rate)

    @property
    def labels(self) -> dict[str, str]:
        return dict(label.split("=", 1) for label in self.label)

    @property
    def gateway_urls(self) -> list[str]:
        return [url.strip().rstrip("/") for url in self.gateway.split(",") if url.strip()]
