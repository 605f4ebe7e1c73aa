"""Weights, quotas and limits, and who is acting."""

from typing import Annotated

from msgspec import Meta, Struct

from rota.schemas.base.bounds import Amount, Count, Digest, Name, Seconds, Whole
from rota.schemas.base.ids import Role
from rota.schemas.spec.inventory import Counts

CLUSTER = "cluster"
EVERYONE = "*"
MAX_MEMBERS = 1000


class Policy(Struct, frozen=True, omit_defaults=True):
    """The policy keys set for one scope. The cluster's values apply to each user who has not got their own."""

    weight: Annotated[float, Meta(ge=1e-6, le=1e6)] | None = None
    max_gpus: Amount | None = None
    max_cpus: Amount | None = None
    max_priority: Whole | None = None
    default_time_limit: Seconds | None = None
    max_time_limit: Seconds | None = None
    default_memory: Count | None = None
    keep: Seconds | None = None
    max_uploads: Count | None = None
    max_grace: Seconds | None = None
    max_queued_jobs: Count | None = None
    max_command_rate: Annotated[float, Meta(ge=0.001, le=1e6)] | None = None
    idle_gpu_timeout: Seconds | None = None
    cpu_hour_price: Amount | None = None
    gpu_hour_price: Amount | None = None
    members: Annotated[tuple[str, ...], Meta(min_length=1, max_length=MAX_MEMBERS)] | None = None
    """The users who may submit to a project. `EVERYONE` among them stands for all."""
    resources: Counts | None = None
    """The countable resources, such as licences, that belong to the whole cluster and to no node."""


def user_scope(user: str) -> str:
    return f"user:{user}"


def project_scope(project: str) -> str:
    return f"project:{project}"


class Actor(Struct, frozen=True, omit_defaults=True):
    """Who makes a request: a user, their role, and the projects to which their token is limited."""

    user: Name
    role: Role
    projects: tuple[Name, ...] = ()
    """The projects that the actor may see. Empty means all."""

    def sees(self, project: str) -> bool:
        return not self.projects or project in self.projects

    def owns(self, user: str, project: str) -> bool:
        """Whether this actor may change that user's work in that project, and see its `env` values."""
        return self.sees(project) and (self.role == "admin" or (self.role == "member" and self.user == user))


class Token(Struct, frozen=True, omit_defaults=True):
    """An access token as the journal stores it: a public id and the hash of its secret."""

    id: Name
    hash: Digest
    actor: Actor
    expires_at: float | None = None

    def has_expired(self, now: float) -> bool:
        return self.expires_at is not None and self.expires_at <= now

    @property
    def is_lasting_admin(self) -> bool:
        """Whether it is an admin's for the whole cluster, and never expires. A cluster always keeps one such token."""
        return self.actor.role == "admin" and not self.actor.projects and self.expires_at is None
