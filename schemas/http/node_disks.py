"""What a node answers when it is asked to measure its disk, or to drop what is unused. It is sent as a blob."""

from msgspec import Struct

from rota.schemas.base.bounds import Count, Name

MAX_REPORT_BYTES = 64 << 20
"""Enough for a node with the files of 400,000 experiments."""


class ExperimentUsage(Struct, omit_defaults=True):
    """The bytes that one experiment occupies on one node."""

    experiment: Count
    outputs: Count = 0
    """What its jobs wrote in the node's own outputs folder. A folder that the experiment names is not measured."""
    inputs: Count = 0
    """Copies of other jobs' outputs, and transfers under way."""
    code: Count = 0
    """The unpacked code, with what jobs and `setup` wrote into it."""
    logs: Count = 0
    """Output that has not been shipped yet, or belongs to a running job."""
    folder_users: list[Name] = []
    """The nodes that have used this very folder of outputs. There are several if it is on a shared disk."""

    @property
    def total(self) -> int:
        return self.outputs + self.inputs + self.code + self.logs


class DiskUsage(Struct, omit_defaults=True):
    """The bytes that Rota occupies on one node, as blocks on disk. A file with several links counts once."""

    experiments: list[ExperimentUsage] = []
    synced: dict[str, Count] = {}
    """Copies of synced folders, by project."""
    environments: dict[str, Count] = {}
    """Built environments, by the user for whose job each was built. The key is empty where that is not known."""
    package_cache: Count = 0
    """uv's downloads and interpreters."""
    other: Count = 0
    """The agent's own state, and what has no owner, such as outputs from before a restore."""
    free: Count | None = None
    size: Count | None = None
    """The free and total bytes of the file system that holds the state folder."""

    @property
    def total(self) -> int:
        named = sum(self.synced.values()) + sum(self.environments.values())
        return sum(each.total for each in self.experiments) + named + self.package_cache + self.other


class Dropped(Struct, omit_defaults=True):
    """The bytes that a collection freed on one node, or would free in a dry run."""

    environments: Count = 0
    package_cache: Count = 0
    code: Count = 0
    inputs: Count = 0
    leftovers: Count = 0
    """Interrupted transfers, and the folders of ended jobs and Slurm allocations."""
    errors: list[str] = []

    @property
    def total(self) -> int:
        return self.environments + self.package_cache + self.code + self.inputs + self.leftovers
