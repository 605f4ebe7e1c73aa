"""The answers of `rota provenance` and `rota diff`. What was not recorded is None: nothing here is inferred."""

from typing import Literal

from msgspec import Struct

DEFAULT_JOBS = 100
MAX_JOBS = 1000


class UsedGpu(Struct):
    """A GPU of a rank, as its node described it at the time."""

    index: int
    model: str | None = None
    uuid: str | None = None
    driver: str | None = None


class RankProvenance(Struct, kw_only=True):
    """Where one rank ran, and on what."""

    rank: int
    node: str
    gpus: list[UsedGpu]
    image_id: str | None = None
    image_digest: str | None = None
    """The name by which a registry serves exactly that image."""
    environment_hash: str | None = None
    """A hash of the Python version and the installed packages of the job's `environment`."""


class AttemptProvenance(Struct, kw_only=True):
    """One attempt of a job. `ranks` may be fewer than `rank_count`."""

    number: int
    placed_at: str
    ended_at: str | None
    reason: str | None
    exit_code: int | None
    rank_count: int
    ranks: list[RankProvenance]


class JobProvenance(Struct, kw_only=True):
    """What a job was asked to run, and its latest attempts."""

    id: str
    commands: list[str | list[str]]
    """One for each task."""
    params: dict[str, str]
    env: dict[str, str | None]
    """The values are None except for the owner and admins."""
    image: str | None
    container: str | None
    environment: str | None
    setup: str | list[str] | None
    inputs: list[str]
    """The jobs and grids whose outputs it reads."""
    attempts: list[AttemptProvenance]


class Code(Struct, kw_only=True):
    """An experiment's code: shipped, with a `hash`, or else whatever `folder` held when each job ran."""

    hash: str | None
    """The SHA-256 of the archive. It is enough to fetch the code, so only the owner and admins get all 64 digits."""
    folder: str | None
    git_commit: str | None
    """As the submitter's client reported it."""
    git_dirty: bool | None


class Origin(Struct, kw_only=True):
    """Who submitted an experiment, a grid or a job, and how its first jobs ran."""

    ref: str
    name: str
    user: str
    project: str
    submitted_at: str
    rerun_of: int | None
    schedule: str | None
    code: Code
    job_count: int
    jobs: list[JobProvenance]


class Provenance(Origin, kw_only=True):
    """An origin, with those of its inputs, and of their inputs in turn."""

    sources: list[Origin]
    """Nearest first, each with only the attempts that came before the job that read it."""
    notes: list[str]
    """What is left out, and why."""


class Change(Struct):
    """A setting or a result that differs, such as `jobs.train.env.LR`. None means that this side lacks it."""

    path: str
    a: str | None
    b: str | None


class FileChange(Struct):
    """A file that differs. `patch` has the hunks of a unified diff, and `note` says why any are missing."""

    path: str
    change: Literal["added", "removed", "changed"]
    patch: str = ""
    note: str = ""


class Diff(Struct, kw_only=True):
    """What differs between two experiments, grids or jobs."""

    a: str
    b: str
    changes: list[Change]
    files: list[FileChange]
    notes: list[str]
    """What was not compared, and why."""
